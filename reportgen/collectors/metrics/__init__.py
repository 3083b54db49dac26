"""A team's own numbers, such as accuracy, loss and throughput, from the files that its jobs already write."""

from reportgen.collector import Collector, lazy
from reportgen.collectors.metrics import sniff
from reportgen.collectors.metrics.facts import MetricsFacts
from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.collectors.metrics.upgrades import UPGRADES
from reportgen.files import find_files
from reportgen.model import NOT_FINITE

COLLECTOR = Collector(
    title="Results",
    options=MetricsOptions,
    facts=MetricsFacts,
    upgrades=UPGRADES,
    metrics={},
    names_from_input=True,
    findings={
        NOT_FINITE: "A value is NaN or infinite, or was due and is missing.",
        "metrics.unreadable": "A file, a line or a cell could not be read.",
        "metrics.incomplete_repeat": "One of the files that are repeats lacks a number that the others have.",
        "metrics.no_step": "Some rows of a curve have no step, and were left out.",
        "metrics.repeated_steps": "A step comes more than once, and its later rows replaced the earlier ones.",
        "metrics.averaged_trend": "Values that look like a curve have no step, so their mean was taken.",
        "metrics.ends_early": "A curve ends before its rows do, or before its other repeats.",
        "metrics.no_match": "A name in `metrics` or `include` matches no number.",
    },
    inputs=lambda options, base: find_files(base, options.path, sniff.is_results_file, "file of results"),
    collect=lazy("reportgen.collectors.metrics.collect:collect"),
    view=lazy("reportgen.views.metrics:view"),
    template="sections/metrics.html",
    recognise=sniff.recognise,
    suspect=sniff.is_named_as_results,
    group_files=sniff.group_files,
    fallback=True,
    cacheable=lambda options: True,
)
