"""Allocated memory: over time on each device, who holds it at the peak, and whether it grows from step to step."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import Holder, KeptMemory, Memory, MemoryGrowth
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.vocabulary import does_cpu_work
from reportgen.collectors.kineto.read.arrays import Array, grouped, largest, members, pick, sums, us
from reportgen.collectors.kineto.read.trace import Allocations
from reportgen.collectors.kineto.tables.table import Table
from reportgen.core.thinning import extremes
from reportgen.model import Record

_DEVICE_TYPES = {
    0: "cpu",
    1: "cuda",
    6: "hip",
    9: "xla",
    12: "xpu",
    13: "mps",
    14: "meta",
    15: "hpu",
    19: "mtia",
}
_MOST_DEVICES = 4
_MOST_HOLDERS = 15
BEFORE_THE_TRACE = "(allocated before the trace)"
_OUTSIDE = "(outside operators)"
_MOST_KEPT = 8
_MOST_POINTS = 600


class _Device(NamedTuple):
    name: str
    rows: Array
    """Its events."""
    allocated: Array
    """After each of them."""
    live: Array
    """The allocations that are in use at the peak. The next two columns lie beside it; see `_owners`."""
    inside: Array
    owner: Array

    @property
    def peak_bytes(self) -> int:
        return int(self.allocated.max())


class Peak(Record, frozen=True):
    size_bytes: int
    parts: dict[str, int]
    """By the operator that allocated them. They add up to the peak."""
    on_host: bool


@once
def _devices(rank: RankModel) -> list[_Device]:
    """The fullest accelerator first, and the host last."""
    events, found = rank.trace.allocations, []
    for _, rows in members(events.device_type.astype(np.int64) << 16 | events.device_id.astype(np.uint16)):
        kind, number = int(events.device_type[rows[0]]), int(events.device_id[rows[0]])
        name = _DEVICE_TYPES.get(kind, f"device type {kind}") + (f":{number}" if kind and number >= 0 else "")
        stated = events.allocated[rows]
        allocated = stated if kind and (stated >= 0).all() else _newly_allocated(events, rows)
        live = _live_after(events, rows[: allocated.argmax() + 1])
        found.append(_Device(name, rows, allocated, live, *_owners(rank.run, live)))
    return sorted(found, key=lambda each: (each.name == "cpu", -each.peak_bytes))[:_MOST_DEVICES]


def _newly_allocated(events: Allocations, rows: Array) -> Array:
    """What the trace's own allocations add up to.

    The host's stated total is no use: it holds what earlier profiles of the process allocated, and nothing else.
    """
    size, address = events.size[rows], events.address[rows]
    is_first = np.zeros(len(rows), bool)
    is_first[np.unique(address, return_index=True)[1]] = True
    frees_older = is_first & (size < 0) & (address != -1)
    return np.asarray(np.cumsum(np.where(frees_older, 0, size)).clip(0))


def _live_after(events: Allocations, rows: Array) -> Array:
    """The allocations among these events that none of them frees."""
    latest_first = rows[::-1]
    live = latest_first[np.unique(events.address[latest_first], return_index=True)[1]]
    return np.asarray(live[(events.size[live] > 0) & (events.address[live] != -1)])


def _owners(run: Linked, live: Array) -> tuple[Array, Array]:
    """For each allocation, the innermost host event around it, and the operator or range that the user knows."""
    events = run.trace.allocations
    inside = run.tree.holding(events.lane[live], events.start[live], events.start[live])
    called = pick(run.host_called, inside)
    owner = np.where(called >= 0, called, inside)
    return inside, np.where(pick(run.is_step, owner, False), -1, owner)


def _peak(rank: RankModel) -> Iterator[Peak]:
    for device in _devices(rank)[:1]:
        first, group = grouped(pick(rank.trace.host.name, device.owner))
        sizes = sums(group, rank.trace.allocations.size[device.live], len(first))
        names = (rank.run.host_name(row) or _OUTSIDE for row in device.owner[first].tolist())
        parts = dict(zip(names, map(int, sizes), strict=True))
        earlier = device.peak_bytes - sum(parts.values())
        yield Peak(
            device.peak_bytes,
            parts | ({BEFORE_THE_TRACE: earlier} if earlier > 0 else {}),
            device.name == "cpu",
        )


def memory_over_time(rank: RankModel) -> Iterator[Memory]:
    events = rank.trace.allocations
    for device in _devices(rank):
        holders, held = tuple(_holders(rank, device)), int(events.size[device.live].sum())
        times, reserved = events.start[device.rows], events.reserved[device.rows]
        kept = telling_points(times, device.allocated, _MOST_POINTS)
        yield Memory(
            device.name,
            peak_bytes=device.peak_bytes,
            peak_at_us=us(times[device.allocated.argmax()]),
            holders=holders,
            unlisted_bytes=held - sum(holder.size_bytes for holder in holders),
            earlier_bytes=max(device.peak_bytes - held, 0),
            times_us=tuple(map(us, times[kept].tolist())),
            allocated_bytes=tuple(device.allocated[kept].tolist()),
            reserved_bytes=tuple(np.maximum.reduceat(reserved, kept).tolist()) if reserved.any() else (),
        )


def telling_points(times: Array, levels: Array, most: int) -> Array:
    """The positions to keep of a level that holds until the next time: its extremes, and where it stays longest."""
    if len(times) <= most:
        return np.arange(len(times))
    return np.union1d(extremes(levels, most // 2), largest(np.diff(times), most // 4))


def _holders(rank: RankModel, device: _Device) -> Iterator[Holder]:
    modules = rank.origin.modules
    module = pick(modules.host_module, device.inside)
    first, group = grouped(pick(rank.trace.host.name, device.owner), module)
    blocks, size = (
        sums(group, values, len(first)) for values in (None, rank.trace.allocations.size[device.live])
    )
    for each in largest(size, _MOST_HOLDERS):
        op, name = rank.run.host_name(device.owner[first[each]]), modules.name(module[first[each]])
        yield Holder(op, name, int(blocks[each]), int(min(size[each], 2**62)))


def _growth(rank: RankModel) -> Iterator[MemoryGrowth]:
    run, events = rank.run, rank.trace.allocations
    for name, rows, allocated, *_ in _devices(rank)[:1] if len(run.steps.numbers) > 1 else ():
        last = np.searchsorted(events.start[rows], run.steps.host_end, "right") - 1
        levels = np.where(last >= 0, allocated[last], allocated[0] - events.size[rows[0]])
        rises = np.diff(levels)
        step_bytes = float(np.median(rises))
        yield MemoryGrowth(
            rank=rank.source.rank,
            device=name,
            step_bytes=step_bytes,
            rising_steps=int((rises > 0).sum()),
            compared_steps=len(rises),
            allocated_bytes=int(levels[-1]),
            capacity_bytes=run.trace.header.device_sizes.get(name.partition(":")[2], (None, None))[1],
            kept=_kept(rank.origin, rows) if step_bytes > 0 else (),
        )


def _kept(origin: Origin, rows: Array) -> tuple[KeptMemory, ...]:
    """The first step makes lasting state, and the next step may free what the last one made. Neither counts."""
    run, events = origin.run, origin.run.trace.allocations
    live = _live_after(events, rows)
    first_step, end = int(len(run.steps) > 2), len(run.steps) - 1
    step = run.steps.at(events.start[live])
    live = live[(step >= first_step) & (step < end)]
    inside, called = _owners(run, live)
    maker = pick(run.tree.nearest(run.is_operator & run.trace.named(run.trace.host, does_cpu_work)), inside)
    maker = np.where(maker >= 0, maker, called)
    names = run.trace.host.name
    first, group = grouped(pick(names, maker), pick(names, called), pick(origin.stacks.host_source, maker))
    sizes = sums(group, events.size[live], len(first))
    kept = []
    for each in largest(sizes, _MOST_KEPT):
        row, outer = int(maker[first[each]]), run.host_name(int(called[first[each]]))
        kept.append(
            KeptMemory(
                op=run.host_name(row) or _OUTSIDE,
                called=outer if outer != run.host_name(row) else "",
                size_bytes=round(sizes[each] / (end - first_step)),
                place=origin.place_of(row) if row >= 0 else "",
            )
        )
    return tuple(kept)


PEAK = Table("peak", _peak, key="size_bytes", weight=attrgetter("size_bytes"), held=1)
GROWTH = Table("growth", _growth, key="step_bytes", weight=attrgetter("step_bytes"), held=1)
