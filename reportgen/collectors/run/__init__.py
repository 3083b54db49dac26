"""A whole run of a script under `reportgen run`: how it ended, and the time and memory of its steps."""

from typing import Annotated

from msgspec import Meta

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.run.facts import RunFacts
from reportgen.files import find_files
from reportgen.options import Options


class RunOptions(Options, frozen=True):
    path: Annotated[str, Meta(description="The `run.json` that `reportgen run --keep` wrote.")]


COLLECTOR = Collector(
    title="The run",
    options=RunOptions,
    facts=RunFacts,
    metrics={
        "step_pace_us": MetricSpec(
            "Step time",
            "us",
            "lower",
            "The median step without a profiler, compiling or validation. "
            "A round of loader workers counts as its mean.",
            True,
        ),
        "steps": MetricSpec("Steps", "count", None, "The steps of the whole run.", True),
        "peak_memory_bytes": MetricSpec(
            "Peak GPU memory", "bytes", "lower", "The most that tensors took on any rank's GPU.", True
        ),
    },
    findings={
        "run.crashed": "Error. The script failed, was killed or ran out of memory.",
        "run.no_trace": "Warning. No step was seen, or the run ended before any was recorded.",
        "run.input_stall": "Warning. The steps wait for the DataLoader's workers, far longer than in the trace.",
        "run.unsettled": "Note. The steps were recorded while their time was still changing.",
        "run.fault": "Warning. reportgen failed to watch the script, which went on without it.",
    },
    inputs=lambda options, base: find_files(
        base, [options.path], lambda path: path.name == "run.json", "run.json"
    ),
    collect=lazy("reportgen.collectors.run.collect:collect"),
    view=lazy("reportgen.views.run:view"),
    template="sections/run.html",
    covers_run=True,
    step_times=("step_pace_us",),
    cacheable=lambda options: True,
)
