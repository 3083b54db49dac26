"""What only the few drawn ranks get: a timeline, streams, the queue, a critical path and memory over time."""

from collections import Counter

import numpy as np

from reportgen.collectors.kineto.facts import CriticalPath, Detail, PathKind, PathPart, Stream
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.device import (
    BACK_TO_BACK_NS,
    blocking_calls,
    gaps_between,
    host_activity,
    lane_name,
    queue,
)
from reportgen.collectors.kineto.model.linked import WAIT, Linked
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.model.vocabulary import is_host_collective
from reportgen.collectors.kineto.read.arrays import members, pick, us
from reportgen.collectors.kineto.read.disk import set_aside
from reportgen.collectors.kineto.tables.memory import memory_over_time, telling_points
from reportgen.collectors.kineto.tables.timeline import timeline

_MOST_STREAMS = 24
_QUEUE_POINTS = 500
_MOST_PARTS = 25
_OF_WORK: tuple[PathKind, ...] = ("compute", "communication", "copy")
_LAUNCHING = "(from launch to start)"
_BETWEEN = "(between device events)"


def detail(rank: RankModel, bars: int) -> Detail:
    run, steps = rank.run, rank.run.steps
    chosen = np.flatnonzero(np.isin(steps.numbers, rank.options.steps))
    if len(chosen):
        window = Intervals.union(steps.start[chosen], run.step_end[chosen])
    else:
        chosen, window = np.arange(len(steps)), Intervals(np.array([0]), np.array([run.trace.length + 1]))
    by_length = chosen[np.argsort((run.step_end - steps.start)[chosen], kind="stable")]
    drawn = timeline(rank, window, bars)
    set_aside(rank)
    streams, (queue_times, queue_depths) = _streams(run), _queue_in(run, window)
    set_aside(rank)
    path = _critical_path(run, int(by_length[(len(by_length) - 1) // 2]))
    set_aside(rank)
    return Detail(
        rank.source.rank, drawn, streams, queue_times, queue_depths, path, tuple(memory_over_time(rank))
    )


def _queue_in(run: Linked, window: Intervals) -> tuple[tuple[float, ...], tuple[int, ...]]:
    times, depths, _ = queue(run, np.flatnonzero(run.work_kind != WAIT))
    inside = (times >= window.start[0]) & (times <= window.end[-1])
    kept = np.flatnonzero(inside)[telling_points(times[inside], depths[inside], _QUEUE_POINTS)]
    return tuple(map(us, times[kept].tolist())), tuple(depths[kept].tolist())


def _streams(run: Linked) -> tuple[Stream, ...]:
    work, counted = run.trace.work, np.flatnonzero(run.work_kind != WAIT)
    lanes = [(lane, counted[rows]) for lane, rows in members(work.lane[counted])]
    lanes.sort(key=lambda each: -int(run.work_time[each[1]].sum()))
    return tuple(
        Stream(
            lane_name(run.trace, lane, on_device=True),
            len(rows),
            us(Intervals.of(work, rows).total),
            gaps_between(run, rows).idle,
            int(queue(run, rows)[1].max(initial=0)),
        )
        for lane, rows in lanes[:_MOST_STREAMS]
    )


def _critical_path(run: Linked, step: int) -> CriticalPath:
    """The chain of events that decided how long a step took, found by walking back from its end.

    A device event waited for whichever came last: its launch, the event before it on its stream, or, after a
    longer pause, an event on another stream. The host waited for the device only in blocking calls. The host's
    threads count as one, as they take turns.
    """
    begin, end = int(run.steps.start[step]), int(run.step_end[step])
    walk = _Walk(run, begin, end)
    walk.back_from(end, on_device=end > run.steps.host_end[step] or not len(run.trace.host))
    parts = walk.parts
    for name, time in host_activity(
        run, Intervals.union(*np.array(walk.on_host, np.int64).reshape(-1, 2).T)
    ).items():
        parts["communication" if is_host_collective(name) else "host", name] += time
    by_kind: Counter[PathKind] = Counter()
    for (kind, _), time in parts.items():
        by_kind[kind] += time
    return CriticalPath(
        run.steps.numbers[step] if run.steps.numbers else None,
        us(end - begin),
        {kind: us(time) for kind, time in by_kind.most_common() if time},
        tuple(
            PathPart(kind, name, us(time)) for (kind, name), time in parts.most_common(_MOST_PARTS) if time
        ),
    )


class _Walk:
    """Events are numbered in order of their end, so each step of the walk goes to a lower number."""

    def __init__(self, run: Linked, begin: int, end: int) -> None:
        work, calls = run.trace.work, run.trace.calls
        self.run, self.begin = run, begin
        self.parts: Counter[tuple[PathKind, str]] = Counter()
        self.on_host: list[tuple[int, int]] = []
        near = np.flatnonzero(
            (work.end > begin) & (work.end <= end) & (work.end > work.start) & (run.work_kind != WAIT)
        )
        order = np.argsort(work.end[near], kind="stable")
        self.rows, self.ends = near[order], work.end[near[order]]
        start = work.start[self.rows]
        follows = (order > 0) & (work.lane[near[order - 1]] == work.lane[self.rows])
        on_stream = np.where(follows, np.argsort(order)[order - 1], -1)
        on_stream = np.where(pick(self.ends, on_stream) <= start + BACK_TO_BACK_NS, on_stream, -1)
        on_stream = np.where(on_stream < np.arange(len(order)), on_stream, -1)
        self.launched = np.minimum(pick(calls.end, run.work_call[self.rows]), start)
        ready = np.maximum(self.launched, pick(self.ends, on_stream))
        anywhere = np.searchsorted(self.ends, start, "right") - 1
        elsewhere = (start - ready > BACK_TO_BACK_NS) & (pick(self.ends, anywhere) > ready)
        self.before = np.where(elsewhere, anywhere, np.where(ready > self.launched, on_stream, -1))

        waits = blocking_calls(run)
        awaited = np.searchsorted(self.ends, calls.end[waits], "right") - 1
        blocked = pick(self.ends, awaited) > calls.start[waits]
        self.wait_ends, self.awaited = calls.end[waits][blocked], awaited[blocked]

    def back_from(self, now: int, on_device: bool) -> None:
        event = len(self.rows) - 1 if on_device else -1
        while now > self.begin:
            now, event = self._through_host(now) if event < 0 else self._through_event(now, event)

    def _through_host(self, now: int) -> tuple[int, int]:
        wait = int(np.searchsorted(self.wait_ends, now, "right")) - 1
        event = int(self.awaited[wait]) if wait >= 0 else -1
        since = int(self.ends[event]) if event >= 0 else self.begin
        self.on_host.append((since, now))
        return since, event

    def _through_event(self, now: int, event: int) -> tuple[int, int]:
        trace, row = self.run.trace, self.rows[event]
        end = min(int(self.ends[event]), now)
        start = min(max(int(trace.work.start[row]), self.begin), end)
        self.parts["gap", _BETWEEN] += now - end
        self.parts[_OF_WORK[self.run.work_kind[row]], trace.names[trace.work.name[row]]] += end - start
        if (before := int(self.before[event])) >= 0:
            return start, before
        launched = min(max(int(self.launched[event]), self.begin), start)
        self.parts[("launch", _LAUNCHING) if self.launched[event] >= 0 else ("gap", _BETWEEN)] += (
            start - launched
        )
        return launched, -1
