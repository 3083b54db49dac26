"""CUDA memory snapshots: what fills the memory, and why did it run out?"""

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.memory.facts import SnapshotFacts
from reportgen.collectors.memory.options import MemoryOptions, input_files, named_like_a_snapshot, recognise

METRICS = {
    "peak_bytes": MetricSpec(
        "Peak memory",
        "bytes",
        "lower",
        "The most requested bytes alive at once. torch's max_memory_allocated counts whole blocks, so it is higher.",
        True,
    ),
    "peak_reserved_bytes": MetricSpec(
        "Peak reserved", "bytes", "lower", "The most that the allocator held, in use or cached.", True
    ),
    "live_bytes": MetricSpec(
        "Alive at the end", "bytes", "lower", "Requested bytes alive when the snapshot was taken.", True
    ),
    "reserved_bytes": MetricSpec(
        "Reserved at the end", "bytes", "lower", "What the allocator held when the snapshot was taken.", True
    ),
    "growth_bytes": MetricSpec(
        "Growth a step",
        "bytes",
        "lower",
        "The median rise from the end of one step to the end of the next.",
        True,
    ),
    "failed_allocations": MetricSpec(
        "Failed allocations", "count", "lower", "Out-of-memory errors in the history, caught or not."
    ),
    "steps": MetricSpec("Steps", "count", None, "Steps that end within the history.", True),
    "devices": MetricSpec("Devices", "count", None, "Devices that hold memory, in all snapshots."),
    "ranks": MetricSpec("Ranks", "count", None, "Snapshots that could be read."),
}

FINDINGS = {
    "memory.out_of_memory": "Error. An allocation failed. A warning if the program caught that and went on.",
    "memory.leak": "Warning. A line's tensors, or whole autograd graphs, are kept from every step.",
    "memory.freed_late": "Warning. A line's tensors pile up for several steps, and are then freed at once.",
    "memory.fragmentation": "Warning. Much memory is free, but in holes that a request could not use.",
    "memory.incomplete": "Note or warning. The history is missing, or does not lead to the last state.",
    "memory.unreadable": "Error. One of several snapshots is damaged or of another kind.",
}

COLLECTOR = Collector(
    title="GPU memory",
    options=MemoryOptions,
    facts=SnapshotFacts,
    metrics=METRICS,
    findings=FINDINGS,
    inputs=input_files,
    collect=lazy("reportgen.collectors.memory.collect:collect"),
    view=lazy("reportgen.views.memory.page:view"),
    brief=lazy("reportgen.views.memory.page:brief"),
    overlay=lazy("reportgen.views.memory.charts:overlay"),
    template="sections/memory.html",
    breakdowns=("peak_lines", "peak_roles"),
    recognise=recognise,
    suspect=named_like_a_snapshot,
    cacheable=lambda options: True,
)
