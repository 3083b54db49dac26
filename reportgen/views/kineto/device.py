"""Why the device was idle, what it communicated, and its memory."""

from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collectors.kineto.facts import Collective, Detail, Idle, KinetoFacts, Memory, Rank, Sync
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.renderers import palette, svg
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.plots import Series, from_zero, plot
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import HOST, a_step, brief, named, share, table, total_rows
from reportgen.views.kit import Column, Table, Text

_CAUSES = {"host_us": "Waiting for the CPU", "kernel_us": "Between queued kernels", "other_us": "Other"}
_MOST_MEMORIES = 4
_MOSTLY_IN_STEPS = 1.1


class DrawnMemory(NamedTuple):
    title: str
    peak_bytes: int
    chart: Chart


def view(facts: KinetoFacts) -> dict[str, object]:
    memories = [(detail, each) for detail in facts.details for each in detail.memory]
    memories = sorted(memories, key=lambda pair: pair[1].device == "cpu")[:_MOST_MEMORIES]
    return {
        "idle_causes": _idle_causes(facts, facts.idle) if facts.idle else None,
        "idle_lead": _idle_lead(facts, facts.idle) if facts.idle else "",
        "idle_during": _idle_during(facts) if facts.idle_during else None,
        "launch-table": _launches(facts) if any(rank.launches for rank in facts.ranks) else None,
        "queue": _queue(facts),
        "streams": _streams(facts) if facts.idle else None,
        "sync-table": _syncs(facts) if facts.syncs else None,
        "collective-table": _collectives(facts) if facts.collectives else None,
        "collective_lead": _collective_lead(facts) if facts.collectives else "",
        "kernel_lead": _kernel_lead(facts) if facts.kernels else "",
        "memories": [_memory(facts, *pair) for pair in memories],
        **{f"holders-{number}": _holders(memory) for number, (_, memory) in enumerate(memories, 1)},
    }


def _idle_samples(facts: KinetoFacts) -> int:
    """Idle time is shown for one step of one rank, unless an older report counted much of it outside the steps."""
    gaps = facts.idle.host_us + facts.idle.kernel_us + facts.idle.other_us if facts.idle else 0
    return facts.samples if gaps <= _MOSTLY_IN_STEPS * facts.split.idle_us else facts.rank_count


def _kernel_lead(facts: KinetoFacts) -> str:
    largest = facts.kernels[0]
    part = human(share(largest.total_us, facts.device_us) or 0, "percent")
    return f"{code(brief(largest.name, 50))} takes most: {part} of the GPU time, over all steps and ranks."


def _collective_lead(facts: KinetoFacts) -> str:
    largest, sized = facts.collective_totals[0], any(each.size_bytes for each in facts.collectives)
    lead = f"{code(brief(largest.name, 50))} takes most: {human(largest.time_us, 'us')} over all steps and ranks."
    return lead if sized else f"{lead} This trace does not give sizes; `record_shapes=True` can add them."


def _idle_lead(facts: KinetoFacts, idle: Idle) -> str:
    gaps = idle.host_us + idle.kernel_us + idle.other_us
    if not gaps:
        return "The GPU is never idle."
    samples = _idle_samples(facts)
    span = "a step" if facts.step_count and samples == facts.samples else "over the whole trace"
    return (
        f"The GPU is idle for {human(gaps / samples, 'us')} {span}. "
        f"In {human(share(idle.host_us, gaps), 'percent')} of that time it waits for the CPU."
    )


def _idle_causes(facts: KinetoFacts, idle: Idle) -> Chart:
    rows = [Row(cause, [getattr(idle, field) / _idle_samples(facts)]) for field, cause in _CAUSES.items()]
    return stacked_bars(rows, [Kind("Idle", palette.GREY)], "us", "Idle time by cause", width=svg.HALF)


def _idle_during(facts: KinetoFacts) -> Chart:
    rows = [
        Row(
            brief(each.name).removeprefix("evaluate_function: "),
            [each.time_us / _idle_samples(facts)],
            each.name,
        )
        for each in facts.idle_during
    ]
    return stacked_bars(rows, [Kind("GPU idle", HOST)], "us", "What the CPU did meanwhile", width=svg.HALF)


def _launches(facts: KinetoFacts) -> Table:
    columns: list[Column[Rank]] = [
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
    drawn = {detail.rank for detail in facts.details}
    ranks = [rank for rank in facts.ranks if rank.launches and (len(facts.ranks) <= 16 or rank.rank in drawn)]
    return Table(columns, ranks, total_rows(facts, "ranks"))


def _queue(facts: KinetoFacts) -> Chart | None:
    lines = [
        Series(
            f"Rank {detail.rank}",
            detail.queue_times_us,
            detail.queue_depths,
            colour,
            stepped=True,
            filled=True,
        )
        for detail, colour in zip(facts.details, palette.SERIES, strict=False)
        if detail.queue_depths
    ]
    if not lines:
        return None
    time = Axis(min(line.x[0] for line in lines), max(line.x[-1] for line in lines), "us")
    return plot(
        lines,
        time,
        from_zero(max(max(line.y) for line in lines), "count"),
        "Depth of the launch queue",
        height=120,
    )


def _streams(facts: KinetoFacts) -> Table:
    columns = [
        Column("Stream", field="name"),
        Column("Events", "count", field="events"),
        Column("Busy", "us", field="busy_us", bar=True),
        *(Column(cause, "us", field=f"idle.{field}") for field, cause in _CAUSES.items()),
        Column("Deepest queue", "count", field="max_queue"),
    ]
    streams = [
        replace(stream, name=f"rank {detail.rank}, {stream.name}") if facts.rank_count > 1 else stream
        for detail in facts.details
        for stream in detail.streams[: 24 // len(facts.details)]
    ]
    return Table(columns, streams, sum(len(detail.streams) for detail in facts.details))


def _syncs(facts: KinetoFacts) -> Table:
    columns: list[Column[Sync]] = [
        Column("Blocking call", field="call", code=True),
        Column("In", field=lambda each: named(each.op), code=True),
        Column("Source", field=lambda each: named(each.source), code=True),
        Column("Calls", "count", field="count"),
        Column("Host blocked", "us", field="blocked_us"),
        Column(
            "Device idle after",
            "us",
            field="stake_us",
            bar=True,
            help="Counted for at most as long as the CPU was blocked.",
        ),
        Column(
            "Idle a step",
            "us",
            field=lambda each: a_step(facts, each.stake_us),
            help="In one step of one rank.",
        ),
    ]
    return table(columns, facts.syncs, total_rows(facts, "syncs"), lit_by="call")


def _collectives(facts: KinetoFacts) -> Table:
    def rate(header: str, field: str, meaning: str) -> Column[Collective]:
        return Column(
            header,
            "bytes/s",
            field=lambda each: (value := getattr(each, field)) and round(value),
            help=meaning,
        )

    columns: list[Column[Collective]] = [
        Column("Collective", field=lambda each: named(each.name), code=True),
        Column("Size", "bytes", field="size_bytes"),
        Column("Type", field=lambda each: each.dtype or None),
        Column("Group", "count", field="group_size"),
        Column("Calls", "count", field="count"),
        Column("Time", "us", field="total_us", bar=True),
        rate(
            "Bandwidth",
            "bytes_per_second",
            "Size over the mean time, which includes waiting for other ranks.",
        ),
        rate("Best", "best_bytes_per_second", "The bandwidth of the fastest call."),
        rate(
            "Best on the bus",
            "bus_bytes_per_second",
            "Corrected for the number of ranks, as nccl-tests does.",
        ),
    ]
    return table(columns, facts.collectives, total_rows(facts, "collectives"))


def _memory(facts: KinetoFacts, detail: Detail, memory: Memory) -> DrawnMemory:
    lines = [Series("Allocated", memory.times_us, memory.allocated_bytes, stepped=True, filled=True)]
    if memory.reserved_bytes:
        lines.append(
            Series(
                "Reserved", memory.times_us, memory.reserved_bytes, palette.GREY, stepped=True, dashed=True
            )
        )
    chart = plot(
        lines,
        Axis(memory.times_us[0], memory.times_us[-1], "us"),
        from_zero(max(max(line.y) for line in lines), "bytes"),
        f"Memory of {memory.device} over time",
        marks=[Mark(f"Peak {human(memory.peak_bytes, 'bytes')}", x=memory.peak_at_us)],
        height=160,
    )
    title = f"Rank {detail.rank}, {memory.device}" if facts.rank_count > 1 else memory.device
    return DrawnMemory(title, memory.peak_bytes, chart)


class _Held(NamedTuple):
    by: Text
    size_bytes: int
    module: str | None = None
    blocks: int | None = None


def _holders(memory: Memory) -> Table:
    columns: list[Column[_Held]] = [
        Column("Allocated by", field="by", code=True),
        Column("Module", field="module", code=True),
        Column("Blocks", "count", field="blocks"),
        Column("Size", "bytes", field="size_bytes", bar=True),
        Column("Of the peak", "percent", field=lambda each: share(each.size_bytes, memory.peak_bytes)),
    ]
    outside = Text("outside any operator", "muted")
    rows = [
        _Held(named(each.op) or outside, each.size_bytes, each.module or None, each.blocks)
        for each in memory.holders
    ]
    rest = {"other operators": memory.unlisted_bytes, "allocated before the trace": memory.earlier_bytes}
    return table(
        columns, rows + [_Held(Text(label, "muted"), size) for label, size in rest.items() if size > 0]
    )
