"""Why the device was idle, what it communicated, and its memory."""

from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collectors.kineto.facts import Detail, Holder, Idle, KinetoFacts, Memory, Rank
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.renderers import palette, svg
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.plots import Series, from_zero, plot
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import (
    HOST,
    brief,
    name_column,
    named,
    per_step,
    percent,
    share,
    stored,
    table,
    total_rows,
    unless_empty,
)
from reportgen.views.kit import Column, Table, Text

_CAUSES = {"host_us": "Waiting for the CPU", "kernel_us": "Between queued kernels", "other_us": "Other"}
_MOST_MEMORIES = 4
_LAUNCHES: list[Column[Rank]] = [
    Column("Rank", field=lambda rank: str(rank.rank)),
    Column("Launches", "count", field="launches.count"),
    Column(
        "Median delay",
        "us",
        field="launches.median_delay_us",
        help="From the return of the launch call to the start on the GPU.",
    ),
    Column("95th percentile", "us", field="launches.p95_delay_us"),
    Column(
        "Mean queue",
        "count",
        field="launches.mean_queue",
        help="Launched but not yet started, at each launch.",
    ),
    Column("Deepest queue", "count", field="launches.max_queue"),
]
_STREAMS = (
    Column("Stream", field="name"),
    Column("Events", "count", field="events"),
    Column("Busy", "us", field="busy_us", bar=True),
    *(Column(cause, "us", field=f"idle.{field}") for field, cause in _CAUSES.items()),
    Column("Deepest queue", "count", field="max_queue"),
)
_COLLECTIVES = (
    name_column("Collective", "name"),
    Column("Size", "bytes", field="size_bytes"),
    Column("Type", field=unless_empty("dtype")),
    Column("Group", "count", field="group_size"),
    Column("Calls", "count", field="count"),
    Column("Time", "us", field="total_us", bar=True),
    Column(
        "Bandwidth",
        "bytes/s",
        field="mean_bytes_per_s",
        help="Size over the mean time, which includes waiting for other ranks.",
    ),
    Column("Best", "bytes/s", field="best_bytes_per_s", help="The bandwidth of the fastest call."),
    Column(
        "Best on the bus",
        "bytes/s",
        field="bus_bytes_per_s",
        help="Corrected for the number of ranks, as nccl-tests does.",
    ),
)


class DrawnMemory(NamedTuple):
    title: str
    peak_bytes: int
    chart: Chart


def view(facts: KinetoFacts) -> dict[str, object]:
    memories = [(detail, each) for detail in facts.details for each in detail.memory]
    memories = sorted(memories, key=lambda pair: pair[1].device == "cpu")[:_MOST_MEMORIES]
    return {
        **(_idle(facts, facts.idle) if facts.idle else {"idle_causes": None}),
        "collective-table": stored(facts, "collectives", _COLLECTIVES),
        "collective_lead": _collective_lead(facts) if facts.collectives else "",
        "memories": [_memory(facts, *pair) for pair in memories],
        **{f"holders-{number}": _holders(memory) for number, (_, memory) in enumerate(memories, 1)},
    }


def _idle(facts: KinetoFacts, idle: Idle) -> dict[str, object]:
    samples = facts.rank_count if facts.idle_ignores_steps else facts.samples
    causes = [Row(cause, [getattr(idle, field) / samples]) for field, cause in _CAUSES.items()]
    during = [
        Row(brief(each.name).removeprefix("evaluate_function: "), [each.time_us / samples], each.name)
        for each in facts.idle_during
    ]
    span = (
        "a step" if facts.step_count and not facts.idle_ignores_steps else "between its first and last event"
    )
    lead = f"The GPU is idle for {human(idle.total_us / samples, 'us')} {span}."
    if idle.total_us:
        lead += f" In {percent(idle.host_us, idle.total_us)} of that time it waits for the CPU."
    return {
        "idle_lead": lead,
        "idle_causes": _half_chart(causes, Kind("Idle", palette.GREY), "Idle time by cause"),
        "idle_during": during and _half_chart(during, Kind("GPU idle", HOST), "What the CPU did meanwhile"),
        "queue": _queue(facts),
        "sync-table": _syncs(facts),
        "launch-table": _launches(facts),
        "streams": _streams(facts),
    }


def _half_chart(rows: list[Row], kind: Kind, title: str) -> Chart:
    return stacked_bars(rows, [kind], "us", title, width=svg.HALF)


def _launches(facts: KinetoFacts) -> Table | None:
    drawn = {detail.rank for detail in facts.details}
    ranks = [rank for rank in facts.ranks if rank.launches and (len(facts.ranks) <= 16 or rank.rank in drawn)]
    return Table(_LAUNCHES, ranks, total_rows(facts, "ranks")) if ranks else None


def _queue(facts: KinetoFacts) -> Chart | None:
    lines = [
        Series(f"Rank {each.rank}", each.queue_times_us, each.queue_depths, colour, stepped=True, filled=True)
        for each, colour in zip(facts.details, palette.SERIES, strict=False)
        if each.queue_depths
    ]
    return plot(lines, *_axes(lines, "count"), "Depth of the launch queue", height=120) if lines else None


def _axes(lines: list[Series], unit: str) -> tuple[Axis, Axis]:
    """For levels over time."""
    time = Axis(min(line.x[0] for line in lines), max(line.x[-1] for line in lines), "us")
    return time, from_zero(max(max(line.y) for line in lines), unit)


def _streams(facts: KinetoFacts) -> Table:
    streams = [
        replace(stream, name=f"rank {detail.rank}, {stream.name}") if facts.rank_count > 1 else stream
        for detail in facts.details
        for stream in detail.streams[: 24 // len(facts.details)]
    ]
    return Table(_STREAMS, streams, sum(len(detail.streams) for detail in facts.details))


def _syncs(facts: KinetoFacts) -> Table | None:
    a_step = Column("Idle a step", "us", field=per_step(facts, "stake_us"), help="In one step of one rank.")
    columns = [
        Column("Blocking call", field="call", code=True),
        name_column("In", "op"),
        name_column("Source", "source"),
        Column("Calls", "count", field="count"),
        Column("Host blocked", "us", field="blocked_us"),
        Column(
            "Device idle after",
            "us",
            field="stake_us",
            bar=True,
            help="Counted for at most as long as the CPU was blocked.",
        ),
        *([a_step] if facts.step_count else []),
    ]
    return stored(facts, "syncs", columns, lit_by="call")


def _collective_lead(facts: KinetoFacts) -> str:
    largest, sized = facts.collective_totals[0], any(each.size_bytes for each in facts.collectives)
    lead = f"{code(brief(largest.name, 50))} takes most: {human(largest.time_us, 'us')} over all steps and ranks."
    return lead if sized else f"{lead} This trace does not give sizes; `record_shapes=True` can add them."


def _memory(facts: KinetoFacts, detail: Detail, memory: Memory) -> DrawnMemory:
    lines = [Series("Allocated", memory.times_us, memory.allocated_bytes, stepped=True, filled=True)]
    if reserved := memory.reserved_bytes:
        lines.append(Series("Reserved", memory.times_us, reserved, palette.GREY, stepped=True, dashed=True))
    peak = Mark(f"Peak {human(memory.peak_bytes, 'bytes')}", x=memory.peak_at_us)
    chart = plot(
        lines, *_axes(lines, "bytes"), f"Memory of {memory.device} over time", marks=[peak], height=160
    )
    title = f"Rank {detail.rank}, {memory.device}" if facts.rank_count > 1 else memory.device
    return DrawnMemory(title, memory.peak_bytes, chart)


def _holders(memory: Memory) -> Table | None:
    def name(holder: Holder) -> Text | None:
        return (
            named(holder.op)
            if holder.op and holder.blocks
            else Text(holder.op or "outside any operator", "muted")
        )

    columns: list[Column[Holder]] = [
        Column("Allocated by", field=name, code=True),
        Column("Module", field=unless_empty("module"), code=True),
        Column("Blocks", "count", field=unless_empty("blocks")),
        Column("Size", "bytes", field="size_bytes", bar=True),
        Column("Of the peak", "percent", field=lambda each: share(each.size_bytes, memory.peak_bytes)),
    ]
    rest = {"other operators": memory.unlisted_bytes, "allocated before the trace": memory.earlier_bytes}
    return table(
        columns, [*memory.holders, *(Holder(by, "", 0, size) for by, size in rest.items() if size > 0)]
    )
