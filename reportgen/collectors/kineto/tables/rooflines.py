"""Measures each operator and shape against the peaks of its device."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from operator import add, attrgetter, itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from reportgen.collector import Sampled
from reportgen.collectors.kineto.facts import (
    Efficiency,
    GraphCapture,
    KindTime,
    Peaks,
    RooflineRow,
    Sizes,
    Uncosted,
)
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.operations import Operations, Variant
from reportgen.collectors.kineto.read.args import dims, listed
from reportgen.collectors.kineto.read.arrays import largest, maxima, sums, us
from reportgen.collectors.kineto.tables.table import Table, Tables, summed
from reportgen.core.text import shorten
from reportgen.model import Record
from reportgen.roofline.calls import FAMILIES
from reportgen.roofline.hardware import PRESETS, OwnHardware, recognise
from reportgen.roofline.recorded import has_rule

MULTIPLYING = ("product", "attention", "convolution")
_MOST_VARIANTS = 20_000
_MOST_INPUTS = 30
_LONGEST_PLACE = 120
_MOSTLY_KNOWN = 0.5


class Usage(Record, frozen=True):
    """Sums over steps and ranks."""

    peaks: Peaks | None
    """None also where the ranks ran on different devices."""
    device_steps: int
    flops: float = 0
    """Of multiply-adds, like `peak_us`."""
    peak_us: float = 0
    """The time that they would take at the peak."""
    size_bytes: float = 0
    multiplying_us: float = 0
    multiplying_costed_us: float = 0
    work_us: float = 0
    """Without collectives and transfers, which no roof applies to."""
    uncosted_us: float = 0


class _Measured(NamedTuple):
    rows: Sequence[RooflineRow] = ()
    kinds: Sequence[KindTime] = ()
    uncosted: Sequence[Uncosted] = ()
    usage: Sequence[Usage] = ()


class Roof(NamedTuple):
    time_us: float
    bound: Literal["compute", "memory"]
    precision: str


@once
def peaks_for(rank: RankModel) -> Peaks | None:
    """None where the config names no hardware and the trace's devices are unknown or differ."""
    run, header, chosen = rank.run, rank.trace.header, rank.options.hardware
    if isinstance(chosen, OwnHardware):
        units = next((units for units, _ in header.device_sizes.values() if units), 0)
        return Peaks(chosen.name, {"any": float(chosen.peak)}, float(chosen.bandwidth), "config", units=units)
    # ROCm numbers the devices of its events in another way than those of the header.
    used = [str(pid) for pid in run.devices if str(pid) in header.devices] or list(header.devices)
    found = {recognise(header.devices[each], *header.device_sizes.get(each, (None, None))) for each in used}
    name = chosen or (found.pop() if len(found) == 1 and run.device_kind == "gpu" else None)
    if name is None:
        return None
    preset = PRESETS[name]
    by_name = not chosen and recognise(header.devices[used[0]], None, None)
    return Peaks(
        name,
        {precision: tflops * 1e12 for precision, tflops in preset.tflops.items()},
        preset.gb_per_s * 1e9,
        origin="config" if chosen else "name" if by_name else "size",
        source=preset.source.partition(";")[0],
        cache_bytes=preset.cache_mib << 20,
        units=preset.identity.units if preset.identity else 0,
    )


def roof_of(variant: Variant, time_us: float, peaks: Peaks | None) -> Roof | None:
    """For one call that took `time_us`."""
    cost, precision = variant.cost, variant.precision
    if cost is None or peaks is None:
        return None
    # Not every kernel says in its name that it uses TF32, but nothing else beats the float32 peak.
    too_fast = cost.flops > (peaks.peak(precision) or 0) * time_us / 1e6
    if precision == "float32" and cost.macs and too_fast and "tf32" in peaks.flops_per_s:
        precision = "tf32"
    flops = cost.flops if cost.macs or peaks.peak(precision) else 0
    if (roof_us := peaks.roof_us(flops, cost.size_bytes, precision)) is None:
        return None
    by_memory = 1e6 * cost.size_bytes / peaks.bytes_per_s
    return Roof(roof_us, "compute" if roof_us > by_memory * 1.000001 else "memory", precision)


@once
def _measured(rank: RankModel) -> _Measured:
    """Nothing for a trace without a device, unless the config names its hardware."""
    operations, peaks = rank.operations, peaks_for(rank)
    if rank.run.device_kind == "cpu" and not peaks:
        return _Measured()
    count, in_steps = len(operations.first), operations.step >= 0
    calls, time = (sums(operations.variant, values, count) for values in (None, operations.time))
    step_calls, step_time = (
        sums(operations.variant, each * in_steps, count) for each in (1, operations.time)
    )
    longest = np.flatnonzero(
        operations.time == maxima(operations.variant, operations.time, count)[operations.variant]
    )
    example = np.zeros(count, np.int64)
    example[operations.variant[longest]] = longest

    rows: list[RooflineRow] = []
    usage, uncosted = defaultdict[str, float](float), defaultdict[tuple[str, Any], float](float)
    lost, judged = np.zeros(len(FAMILIES)), np.zeros(len(FAMILIES))
    for each in largest(time, _MOST_VARIANTS):
        variant = operations.variant_of(each)
        spent_us, times = float(step_time[each]) / 1000, int(step_calls[each])
        if variant.kind == "communication" or variant.is_transfer:
            continue
        cost, roof = variant.cost, roof_of(variant, float(time[each] / calls[each]) / 1000, peaks)
        if variant.has_operator and len(rows) < ROOFLINE.per_rank:
            rows.append(_row(operations, int(example[each]), int(calls[each]), us(time[each]), roof))
        usage["work_us"] += spent_us
        usage["multiplying_us"] += spent_us * (variant.kind in MULTIPLYING)
        if cost is None:
            why = "no shapes" if has_rule(variant.name) else "no rule"
            uncosted[variant.name, why if variant.has_operator else "no operator"] += spent_us
            continue
        # What came from a cache, or was never read, did not use the memory's bandwidth.
        most_bytes = peaks.bytes_per_s * spent_us / 1e6 if peaks else 0
        usage["size_bytes"] += min(cost.size_bytes * times, most_bytes)
        usage["multiplying_costed_us"] += spent_us * bool(cost.macs)
        if peaks and roof:
            lost[FAMILIES.index(variant.kind)] += max(spent_us - roof.time_us * times, 0)
            judged[FAMILIES.index(variant.kind)] += spent_us
            if cost.macs and (peak := peaks.peak(roof.precision)):
                usage["flops"] += cost.flops * times
                usage["peak_us"] += 1e6 * cost.flops * times / peak
    by_kind = sums(operations.family[in_steps], operations.time[in_steps], len(FAMILIES)) / 1000
    device_steps = max(len(rank.run.devices), 1) * len(rank.run.steps)
    return _Measured(
        rows,
        [
            KindTime(kind, round(total, 3), round(above, 3), max(round(total - known, 3), 0))
            for kind, total, above, known in zip(
                FAMILIES, by_kind.tolist(), lost.tolist(), judged.tolist(), strict=True
            )
            if total
        ],
        [
            Uncosted(*key, round(float(each), 3))
            for key, each in nlargest(UNCOSTED.per_rank, uncosted.items(), key=itemgetter(1))
            if each
        ],
        [Usage(peaks, device_steps, **usage, uncosted_us=sum(uncosted.values()))],
    )


def _row(operations: Operations, example: int, calls: int, time_us: float, roof: Roof | None) -> RooflineRow:
    variant = operations.variant_of(operations.variant[example])
    origin = operations.origins[operations.origin[example]]
    cost, row = variant.cost, operations.row[example]
    return RooflineRow(
        variant.name,
        stored_dims(variant),
        calls,
        time_us,
        cost.flops if cost else None,
        cost.size_bytes if cost else None,
        variant.kind,
        dtypes=variant.dtypes,
        precision=roof.precision if roof else variant.precision,
        roof_us=round(roof.time_us, 6) if roof else None,
        bound=roof.bound if roof else None,
        causal=bool(cost and cost.call.args.get("is_causal")),
        module=shorten(origin.module_of(row), _LONGEST_PLACE),
        source=shorten(origin.source_of(row), _LONGEST_PLACE),
    )


def stored_dims(variant: Variant) -> tuple[Sizes, ...]:
    return tuple(map(_sizes, variant.dims[:_MOST_INPUTS]))


def _sizes(value: Any) -> Sizes:
    return dims(value) or tuple(dims(each) or () for each in listed(value)[:_MOST_INPUTS])


def stored_efficiency(tables: Tables) -> Efficiency:
    usage = tables[USAGE].heaviest or Usage(None, 0)
    return Efficiency(
        usage.peaks,
        kinds=tables[KINDS].stored(),
        uncosted=tables[UNCOSTED].stored(),
        uncosted_us=round(usage.uncosted_us, 3),
        graphs=tables[GRAPHS].heaviest,
    )


def beats_the_peak(tables: Tables) -> bool:
    """Whether a graph capture gave its kernels more FLOPs than they can have done in their time."""
    graphs, usage = tables[GRAPHS].heaviest, tables[USAGE].heaviest
    return bool(graphs and graphs.matched and usage and usage.peak_us > usage.multiplying_costed_us)


def usage_metrics(tables: Tables, pace: Sampled | None, flops_in_steps: float) -> dict[str, float | Sampled]:
    """A share that would miss most of its work is left out."""
    usage, found = tables[USAGE].heaviest or Usage(None, 0), dict[str, float | Sampled]()
    if all_us := sum(kind.time_us for kind in tables[KINDS]):
        found["no_cost_rule_percent"] = round(100 * usage.uncosted_us / all_us, 1)
    if not (usage.peaks and pace and pace.value) or beats_the_peak(tables):
        return found
    if usage.flops and flops_in_steps and usage.multiplying_costed_us >= _MOSTLY_KNOWN * usage.multiplying_us:
        found["mfu_percent"] = _share_of(pace, usage, flops_in_steps * usage.peak_us / usage.flops)
    if usage.size_bytes and usage.uncosted_us <= _MOSTLY_KNOWN * usage.work_us:
        found["bandwidth_percent"] = _share_of(pace, usage, 1e6 * usage.size_bytes / usage.peaks.bytes_per_s)
    return found


def _share_of(pace: Sampled, usage: Usage, time_us: float) -> Sampled:
    """It scatters from step to step as the pace does."""
    percent = 100 * time_us / (pace.value * usage.device_steps)
    spread = pace.spread and round(percent * pace.spread / pace.value, 4)
    return dataclasses.replace(pace, value=round(percent, 4), spread=spread)


ROOFLINE: Table[RooflineRow] = Table(
    "roofline",
    lambda rank: _measured(rank).rows,
    key="op dims dtypes kind flops bytes causal roof_us",
    merge=summed("calls device_us"),
    weight=attrgetter("device_us"),
    stored=300,
    per_rank=1000,
)
KINDS = Table(
    "kinds",
    lambda rank: _measured(rank).kinds,
    key="kind",
    merge=summed("time_us lost_us unjudged_us"),
    weight=attrgetter("time_us"),
)
UNCOSTED: Table[Uncosted] = Table(
    "uncosted",
    lambda rank: _measured(rank).uncosted,
    key="name why",
    merge=summed("time_us"),
    weight=attrgetter("time_us"),
    stored=10,
    per_rank=50,
)
USAGE = Table(
    "usage",
    lambda rank: _measured(rank).usage,
    merge=dict.fromkeys(Usage.__struct_fields__, add)
    | {"peaks": lambda one, other: one if one == other else None},
)
GRAPHS: Table[GraphCapture] = Table(
    "graphs",
    lambda rank: filter(None, [rank.operations.graphs]),
    merge=summed("launches matched", mismatch=lambda first, later: first or later),
)
