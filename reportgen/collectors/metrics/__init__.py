"""A team's own numbers, such as accuracy, loss and throughput, from the files that its jobs already write."""

from reportgen.collector import Collector, lazy
from reportgen.collectors.metrics import sniff
from reportgen.collectors.metrics.facts import MetricsFacts
from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.files import find_files
from reportgen.model import NOT_FINITE

COLLECTOR = Collector(
    title="Results",
    options=MetricsOptions,
    facts=MetricsFacts,
    metrics={},
    names_from_input=True,
    findings={
        NOT_FINITE: (
            "Error. A value at any step is NaN, infinite, above 1e100 or `#DIV/0!`, or was due and is "
            "missing."
        ),
        "metrics.unreadable": (
            "Error. A file, a line or a cell is unreadable or cut off, or a benchmark in it failed."
        ),
        "metrics.incomplete_repeat": "Error. With `repeats: true`, a file lacks a number that the others have.",
        "metrics.no_step": "Warning. Some rows of a curve have no step, and were left out.",
        "metrics.repeated_steps": "Warning. A step goes back, as after a restart. A note if it only repeats.",
        "metrics.averaged_trend": (
            "Warning. Values were averaged, although they differ in `date`, `commit` or a setting, or six "
            "or more show a trend."
        ),
        "metrics.ends_early": "Warning. A curve stops although its rows go on, or is over 10% shorter than a repeat.",
        "metrics.no_match": "Warning. A name in `metrics` or `include` matches no number.",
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
