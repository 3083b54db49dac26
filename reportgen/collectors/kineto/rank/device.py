"""How a device's time divides, why it was idle, and how far ahead of it the host was."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reportgen.collectors.kineto.facts import Idle, Launches, Stream
from reportgen.collectors.kineto.rank.arrays import members, pick, us
from reportgen.collectors.kineto.rank.intervals import NEVER, Intervals
from reportgen.collectors.kineto.rank.linked import COMMUNICATION, COMPUTE, WAIT, Linked
from reportgen.collectors.kineto.reading.tables import Array, Trace

BACK_TO_BACK_NS = 30_000
"""A shorter gap between queued kernels is the cost of switching. Holistic Trace Analysis draws the same line."""
_MOST_STREAMS = 24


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


def uses(run: Linked) -> list[Use]:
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


def gaps(run: Linked, rows: Array) -> Gaps:
    work = run.trace.work
    free, following = np.maximum.accumulate(work.end[rows])[:-1], rows[1:]
    open_ = work.start[following] > free
    free, following = free[open_], following[open_]
    for_host = (run.work_call[following] >= 0) & (run.work_launched[following] > free)
    return Gaps(free, work.start[following], following, for_host)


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


def launches(run: Linked) -> Launches | None:
    rows = np.flatnonzero((run.work_call >= 0) & (run.work_kind != WAIT))
    if not len(rows):
        return None
    median, p95 = np.percentile(launch_delays(run, rows), (50, 95))
    _, depths, is_launch = queue(run, rows)
    return Launches(
        len(rows), us(median), us(p95), round(float(depths[is_launch].mean()), 2), int(depths.max())
    )


def lane_name(trace: Trace, lane: int, on_device: bool) -> str:
    pid, tid = trace.lanes[lane]
    if on_device:
        return f"device {pid}, stream {str(tid).removeprefix('stream ')}"[:100]
    return trace.tallies.thread_names.get((pid, tid), f"thread {tid}")[:100].strip()


def streams(run: Linked) -> tuple[Stream, ...]:
    work, counted = run.trace.work, np.flatnonzero(run.work_kind != WAIT)
    lanes = [(lane, counted[rows]) for lane, rows in members(work.lane[counted])]
    lanes.sort(key=lambda each: -int(run.work_time[each[1]].sum()))
    return tuple(
        Stream(
            lane_name(run.trace, lane, on_device=True),
            len(rows),
            us(Intervals.of(work, rows).total),
            gaps(run, rows).idle,
            int(queue(run, rows)[1].max(initial=0)),
        )
        for lane, rows in lanes[:_MOST_STREAMS]
    )
