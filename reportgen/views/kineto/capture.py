"""What the profiler recorded and what it did not, faults in the files, and all that has no other place."""

from typing import NamedTuple

from reportgen.collectors.kineto.facts import Counter, Feature, KinetoFacts
from reportgen.views.kineto.common import name_column, stored, table
from reportgen.views.kit import Column, Table


class _Addition(NamedTuple):
    views: str
    argument: str
    cost: str


_STACKS = "High where the CPU is the limit: every Python call is traced"
_ADDITIONS: dict[Feature, _Addition] = {
    "steps": _Addition(
        "Time per step, outliers, stragglers",
        "schedule=schedule(wait=1, warmup=1, active=5)",
        "None; call the profiler's step() after each step",
    ),
    "device": _Addition(
        "Kernels, idle time, launches",
        "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]",
        "A few microseconds for each launch",
    ),
    "shapes": _Addition(
        "Operators by shape, strides, FLOP/s", "record_shapes=True", "A few microseconds for each operator"
    ),
    "stacks": _Addition("Flame graph, source lines", "with_stack=True", _STACKS),
    "modules": _Addition("Time by module", "with_stack=True", _STACKS),
    "memory": _Addition(
        "Memory over time and at its peak", "profile_memory=True", "A few microseconds for each allocation"
    ),
    "counters": _Addition(
        "Hardware counters",
        'experimental_config=torch.profiler._ExperimentalConfig(performance_events=["cycles", "instructions"])',
        "The highest",
    ),
}
_OVERHEAD = {"minimal": "1–3%", "standard": "5–10%", "maximal": "15–60%"}
_MISSING = (
    Column("Missing view", field="views"),
    Column("Argument of torch.profiler.profile", field="argument", code=True),
    Column("Cost", field="cost"),
)
_CATEGORIES = (Column("Category", code=True), Column("Events", "count", bar=True))
_FAULTS = (
    Column("File", field="file", code=True),
    Column("State", field="state"),
    Column("Events", "count", field="events"),
    Column("Left out", "count", field="lost", help="They could not be read, or have no valid time."),
    Column("Repaired", "count", field="repaired"),
    Column("Duration cut", "count", field="overlong"),
    Column("Kernel missing", "count", field="missing_kernels", help="Launches without a kernel."),
    Column("Before launch", "count", field="early", help="GPU events that start before their launch."),
    Column("Unknown kind", "count", field="unknown", help="Events of no category that reportgen knows."),
)
_COUNTERS: list[Column[Counter]] = [
    Column("Counter", field="counter", code=True),
    name_column("Operator or kernel", "owner"),
    Column("Calls", "count", field="count"),
    Column("Total", "count", field="total"),
    Column("Per call", "count", field=lambda each: round(each.total / each.count, 3)),
]
_ARGUMENTS = (
    Column("Key", field="key", code=True),
    Column("Category", field="category", code=True),
    Column("Events", "count", field="count"),
    Column("First values", field="values", code=True),
    name_column("First seen on", "example", 50),
)


def view(facts: KinetoFacts) -> dict[str, object]:
    capture = facts.capture
    missing = [each for feature, each in _ADDITIONS.items() if feature not in capture.features]
    return {
        "overhead": _OVERHEAD[capture.level],
        "missing": table(_MISSING, missing),
        "category-table": Table(_CATEGORIES, list(capture.categories.items())),
        "file-table": stored(facts, "faults", _FAULTS),
        "counter-table": stored(facts, "counters", _COUNTERS),
        "argument-table": stored(facts, "arguments", _ARGUMENTS),
    }
