"""How a device's time divides, why it was idle, and what the host did meanwhile."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import OUTSIDE_OPERATORS, Idle
from reportgen.collectors.kineto.model import vocabulary
from reportgen.collectors.kineto.model.linked import COMMUNICATION, COMPUTE, MOST_THREADS, Linked
from reportgen.collectors.kineto.model.spans import NEVER, Intervals
from reportgen.collectors.kineto.read.arrays import Array, pick, sums, us
from reportgen.collectors.kineto.read.trace import Kind, Trace

BACK_TO_BACK_NS = 30_000
"""A shorter gap between queued kernels is the cost of switching. Holistic Trace Analysis draws the same line."""
_LONG_COPY_WAIT_NS = 50_000


@dataclass(frozen=True)
class Use:
    """When one device, or the host in a trace without any, did what."""

    compute: Intervals
    communication: Intervals
    busy: Intervals

    @cached_property
    def _either(self) -> Intervals:
        return self.compute | self.communication

    def split(self, start: Array, end: Array) -> Array:
        """The parts of `facts.Split`, in nanoseconds, with a row for each window."""
        compute, communication, either, busy = (
            each.within(start, end) for each in (self.compute, self.communication, self._either, self.busy)
        )
        both = compute + communication - either
        return np.column_stack(
            (compute - both, both, communication - both, busy - either, end - start - busy)
        )

    @property
    def whole(self) -> Array:
        return np.asarray(self.split(self.busy.start[:1], self.busy.end[-1:]).sum(axis=0))


@dataclass(frozen=True)
class Gaps:
    """Between events that are in order of start."""

    start: Array
    end: Array
    next_work: Array
    for_host: Array
    """The next event had not been launched when the gap began."""

    @property
    def idle(self) -> Idle:
        length = self.end - self.start
        short = length < BACK_TO_BACK_NS
        causes = (self.for_host, ~self.for_host & short, ~self.for_host & ~short)
        return Idle(*(us(length[cause].sum()) for cause in causes))


def device_uses(run: Linked) -> list[Use]:
    if run.device_kind == "cpu":
        # What a collective does on its worker thread is part of it.
        inside = run.tree.nearest(run.is_host_collective) >= 0
        compute = Intervals.of(run.trace.host, run.is_operator & ~inside)
        communication = Intervals.of(run.trace.host, run.is_host_collective)
        return [Use(compute, communication, compute | communication)]
    work, kind = run.trace.work, run.work_kind
    return [
        Use(
            *(
                Intervals.of(work, part)
                for part in (rows[kind[rows] == COMPUTE], rows[kind[rows] == COMMUNICATION], rows)
            )
        )
        for rows in run.devices.values()
    ]


def any_busy(devices: list[Use]) -> Intervals:
    if len(devices) == 1:
        return devices[0].busy
    parts = [NEVER, *(device.busy for device in devices)]
    return Intervals.union(
        np.concatenate([part.start for part in parts]), np.concatenate([part.end for part in parts])
    )


def gaps_between(run: Linked, rows: Array) -> Gaps:
    work = run.trace.work
    free, following = np.maximum.accumulate(work.end[rows])[:-1], rows[1:]
    open_ = work.start[following] > free
    free, following = free[open_], following[open_]
    for_host = (run.work_call[following] >= 0) & (run.work_launched[following] > free)
    return Gaps(free, work.start[following], following, for_host)


class IdleTime(NamedTuple):
    """When one device was idle in the steps, or without steps between its first event and its last."""

    whole: Intervals
    for_host: Intervals
    between_queued: Intervals

    @property
    def causes(self) -> Idle:
        host, queued = self.for_host.total, self.between_queued.total
        return Idle(us(host), us(queued), us(self.whole.total - host - queued))


def idle_time(run: Linked, rows: Array, busy: Intervals, gaps: Gaps) -> IdleTime:
    """Unlike the gaps, it includes the time before the device's first event and after its last."""
    first, last = int(busy.start[0]), int(busy.end[-1])
    span = (
        Intervals.union(*run.step_turns)
        if run.steps.numbers
        else Intervals.union(busy.start[:1], busy.end[-1:])
    )
    low, high = int(span.start[0]), int(span.end[-1])
    whole, is_short = span - busy, gaps.end - gaps.start < BACK_TO_BACK_NS
    starts_late = run.work_call[rows[0]] >= 0 and run.work_launched[rows[0]] > low
    start = np.concatenate(([low if starts_late else first], gaps.start[gaps.for_host], [last]))
    end = np.concatenate(([first], gaps.end[gaps.for_host], [high]))
    for_host = Intervals(start[end > start], end[end > start])
    queued = Intervals(gaps.start[is_short & ~gaps.for_host], gaps.end[is_short & ~gaps.for_host])
    return IdleTime(whole, whole & for_host, whole & queued)


def launch_delays(run: Linked, rows: Array) -> Array:
    return np.asarray(
        np.maximum(run.trace.work.start[rows] - pick(run.trace.calls.end, run.work_call[rows]), 0)
    )


def queue(run: Linked, rows: Array) -> tuple[Array, Array, Array]:
    """Times, the depth of the queue after each, and which of them are launches."""
    rows = rows[run.work_call[rows] >= 0]
    launched = run.work_launched[rows]
    times = np.append(launched, np.maximum(run.trace.work.start[rows], launched))
    order = np.argsort(times, kind="stable")
    is_launch = order < len(rows)
    return times[order], np.cumsum(np.where(is_launch, 1, -1)), is_launch


def lane_name(trace: Trace, lane: int, on_device: bool) -> str:
    pid, tid = trace.lanes[lane]
    if on_device:
        return f"device {pid}, stream {str(tid).removeprefix('stream ')}"[:100]
    return trace.tallies.thread_names.get((pid, tid), f"thread {tid}")[:100].strip()


def blocking_calls(run: Linked) -> Array:
    """On the threads that drive the device, in order of their end. A call inside another counts once."""
    calls = run.trace.calls
    blocks = run.trace.named(calls, vocabulary.is_blocking_call)
    blocks[blocking_copies(run)] = True
    rows = np.flatnonzero(blocks & np.isin(calls.lane, run.driving_lanes))
    nested = (np.diff(calls.lane[rows], prepend=-1) == 0) & (np.diff(calls.end[rows], prepend=-1) < 0)
    rows = rows[~nested]
    return np.asarray(rows[np.argsort(calls.end[rows], kind="stable")])


def blocking_copies(run: Linked) -> Array:
    """The calls that waited for earlier device work and then for their own copy, whatever their name."""
    calls, work = run.trace.calls, run.trace.work
    within_the_device = run.trace.named(work, lambda name: "DtoD" in name)
    copies = np.flatnonzero((work.kind == Kind.COPY) & (run.work_call >= 0) & ~within_the_device)
    call = run.work_call[copies]
    waited = (work.start[copies] - calls.start[call] > _LONG_COPY_WAIT_NS) & (
        calls.end[call] >= work.start[copies]
    )
    return np.asarray(call[waited & ~run.trace.named(calls, vocabulary.is_kernel_launch)[call]])


def host_activity(run: Linked, during: Intervals) -> Counter[str]:
    """Nanoseconds by name. Each moment counts once: for an operator, else a collective, else an annotation."""
    host, lanes = run.trace.host, run.driving_lanes
    if not during.total:
        return Counter()
    near = (host.end > during.start[0]) & (host.start < during.end[-1])
    called = run.is_operator & (run.host_called == np.arange(len(host)))
    layers = [
        *(called & (host.lane == lane) for lane in lanes),
        *(
            run.is_host_collective & (host.lane == lane)
            for lane in np.unique(host.lane[run.is_host_collective])[:MOST_THREADS]
        ),
        *(run.is_annotation & (host.lane == lane) for lane in lanes),
    ]
    totals = np.zeros(len(run.trace.names))
    for layer in layers:
        if during.total and len(rows := np.flatnonzero(layer & near)):
            totals += sums(host.name[rows], _innermost_shares(run, rows, during), len(totals))
            during -= Intervals.of(host, rows)
    found = Counter(
        {run.trace.names[name]: int(totals[name]) for name in np.flatnonzero(totals > 0).tolist()}
    )
    return found + Counter({OUTSIDE_OPERATORS: during.total})


def _innermost_shares(run: Linked, rows: Array, during: Intervals) -> Array:
    host = run.trace.host
    place = np.full(len(host), -1)
    place[rows] = np.arange(len(rows))
    covered = during.within(host.start[rows], host.end[rows])
    return np.asarray(
        covered - sums(pick(place, run.tree.nearest_above(rows, place >= 0)), covered, len(rows))
    )
