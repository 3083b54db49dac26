"""Chooses a few typical steps of a rank, and finds what the device and the host waited for in them."""

import re
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.model.device import BACK_TO_BACK_NS, blocking_calls
from reportgen.collectors.kineto.model.linked import WAIT, Linked
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.arrays import Array, members, pick, sums
from reportgen.collectors.kineto.replay import NO_DELAY, Events, Schedule, Waits

_MOST_STEPS = 8
_MOST_TRIED = 100
_EVENTS_TO_AIM_FOR = 6000
_MOST_EVENTS = 60_000
_MOST_STREAMS = 16
_IS_STREAM_WAIT = re.compile(r"(cuda|cu|hip)StreamWaitEvent").match
_FULL_QUEUE = 250
_SLOW_LAUNCH_NS = 50_000
_ENDS_WITH_THE_DEVICE, _LONG_SILENCE, _NEAR, _SAME_WAIT = 0.05, 0.1, 0.25, 0.1
"""Shares of the step."""


class Window(NamedTuple):
    """The part of a trace that is replayed."""

    schedule: Schedule
    steps: Array
    share: float
    """Of those steps. It is below 1 only where one step has too many events."""
    outside: int
    """The wait, at its start, for device work that is not in the file."""
    work: Array
    """The row in the trace of each of the schedule's events."""


def choose_window(run: Linked, launched: Array, is_warm: Array, starved: Intervals) -> Window | None:
    """`launched` holds the times of the work that may be replayed, in order, and `is_warm` those steps.

    `starved` is when nothing ran while the host loaded input.
    """
    if not len(launched) or not is_warm.any():
        return None
    turn_start, turn_end = run.step_turns
    steps, free = _typical_steps(run, launched, is_warm, starved), run.outside_end
    first, last = steps[0], steps[-1]
    host_start = min(run.steps.start[first], turn_start[first])
    if run.steps.follows[first]:
        host_start = min(run.steps.start[first], run.steps.host_end[first - 1])
    host_end, begin, end = run.steps.host_end[last], turn_start[first], turn_end[last]
    if not run.steps.numbers:
        host_start = begin = launched[0]
        host_end, end = launched[-1] + 1, 0
    inside = launched[(launched >= host_start) & (launched < host_end)]
    share = min(_MOST_EVENTS / max(len(inside), 1), 1)
    if share < 1:
        host_end, end = inside[_MOST_EVENTS], 0

    work = run.trace.work
    counted = run.work_kind != WAIT
    earlier = counted & ((run.work_launched < host_start) | run.launched_before_the_trace)
    rows = np.flatnonzero(counted & ~earlier & (run.work_launched < host_end))
    rows = rows[np.lexsort((work.start[rows], run.work_launched[rows]))]
    end = end or max(host_end, work.end[rows].max(initial=0))
    outside = max(min(free, end) - begin, 0)
    if not run.steps.numbers:
        begin = max(begin, min(work.end[earlier].max(initial=0), end))
    if end <= begin + outside:
        return None
    events = _device_events(run, rows, np.flatnonzero(earlier), free)
    waits = _host_waits(run, rows, steps, max(free, work.end[earlier].max(initial=0)), host_start, host_end)
    schedule = Schedule(int(host_start), int(host_end), int(begin + outside), int(end), events, waits)
    return Window(schedule, steps, share, int(outside), rows)


def _typical_steps(run: Linked, launched: Array, is_warm: Array, starved: Intervals) -> Array:
    """Workers that load too slowly deliver their batches together, so that one step in several waits for all.

    The median step then has no wait. The steps that are replayed must have their share of it.
    """
    start, end = run.step_turns
    pace, waited = end - start, starved.within(start, end)
    sizes = sums(run.steps.at(launched), None, len(start))
    steps = _near_the_median(run, _distance(pace, is_warm), sizes)
    # The first step may wait for the workers to start.
    usual = (_distance(pace - waited, is_warm) <= _NEAR) & run.steps.follows
    if not usual.any():
        return steps
    mean_wait = waited[usual].mean()

    def error(chosen: Array) -> float:
        return float(abs(waited[chosen].mean() - mean_wait))

    if error(steps) <= _SAME_WAIT * pace[usual].mean():
        return steps
    others = (
        np.arange(first, min(first + count, len(pace)))
        for first in np.flatnonzero(usual)[:_MOST_TRIED].tolist()
        for count in range(1, _MOST_STEPS + 1)
    )
    whole = (each for each in others if usual[each].all() and sizes[each].sum() <= _MOST_EVENTS)
    return min((steps, *whole), key=error)


def _distance(times: Array, is_warm: Array) -> Array:
    """From the median, as a share of it."""
    usual = np.median(times[is_warm])
    return np.where(is_warm, np.abs(times - usual) / max(usual, 1), np.inf)


def _near_the_median(run: Linked, distance: Array, sizes: Array) -> Array:
    """The longest run of such steps, within the limits."""
    if len(sizes) > 1 and run.outside_end > run.steps.start[0]:
        distance[0] = np.inf
    low = high = int(distance.argmin())
    while high - low + 1 < _MOST_STEPS:
        options = [(low - 1, low), (high + 1, high + 1)]
        nearby = [
            step for step, later in options if step >= 0 and later < len(sizes) and run.steps.follows[later]
        ]
        step = min(nearby, key=distance.__getitem__, default=None)
        if (
            step is None
            or distance[step] > _NEAR
            or sizes[low : high + 1].sum() + sizes[step] > _EVENTS_TO_AIM_FOR
        ):
            break
        low, high = min(low, step), max(high, step)
    return np.arange(low, high + 1)


def _device_events(run: Linked, rows: Array, earlier: Array, free: int) -> Events:
    """`rows` are in the order of their launch. `earlier` was launched before them, and nothing ran before `free`."""
    work, count = run.trace.work, len(rows)
    start, end, lane, launched = work.start[rows], work.end[rows], work.lane[rows], run.work_launched[rows]
    previous, not_before = np.full(count, -1), np.full(count, NO_DELAY)
    streams = sorted(members(lane), key=lambda each: -len(each[1]))
    for stream, own in streams:
        previous[own[1:]] = own[:-1]
        backlog = work.end[earlier[work.lane[earlier] == stream]].max(initial=0)
        not_before[own[0]] = min(max(backlog, free), start[own[0]])
    # Threads that share a stream can launch in one order and run in another.
    previous[pick(start, previous) > start] = -1
    # The kernels of a graph share one launch. Only the first on each stream waits for it.
    has_launch = (run.work_call[rows] >= 0) & (pick(run.work_call[rows], previous) != run.work_call[rows])
    ready = np.maximum.reduce(
        [np.where(has_launch, launched, NO_DELAY), pick(end, previous, NO_DELAY), not_before]
    )
    other = _other_streams(run, rows, [own for _, own in streams[:_MOST_STREAMS]], ready)

    causes = np.array(
        [
            np.where(has_launch, launched, NO_DELAY),
            *(pick(end, each, NO_DELAY) for each in (previous, other)),
            not_before,
        ]
    )
    delays, last = start - causes, causes.argmax(axis=0)
    # The dependency that was met last keeps its recorded delay. The others get the usual one of their kind.
    for kind, delay in enumerate(delays[:3]):
        usual = np.median(delay[last == kind]) if (last == kind).any() else 0
        delay[:] = np.where(last == kind, delay, np.minimum(delay, min(usual, BACK_TO_BACK_NS)))
    delays[causes == NO_DELAY] = NO_DELAY
    not_before = np.where(last == 3, start, not_before)
    not_before = np.where((causes == NO_DELAY).all(axis=0), start, not_before)
    return Events(
        launched, (end - start).astype(float), delays[0], previous, delays[1], other, delays[2], not_before
    )


def _other_streams(run: Linked, rows: Array, streams: list[Array], ready: Array) -> Array:
    """The event of another stream that each one waited for.

    A trace does not name it. It is taken to be the last that was launched before and ended before, where the
    launch follows a call that makes a stream wait, or where nothing else explains a late start.
    """
    work, calls = run.trace.work, run.trace.calls
    start, end, lane = work.start[rows], work.end[rows], work.lane[rows]
    after_wait = np.zeros(len(rows) + 1, bool)
    after_wait[
        np.searchsorted(run.work_launched[rows], calls.start[run.trace.named(calls, _IS_STREAM_WAIT)])
    ] = True
    asked = np.flatnonzero(after_wait[:-1] | (start - ready > BACK_TO_BACK_NS))
    other = np.full(len(rows), -1)
    for own in streams if len(streams) > 1 else ():
        ended = np.searchsorted(np.maximum.accumulate(end[own]), start[asked], "right")
        candidate = pick(own, np.minimum(ended, np.searchsorted(own, asked)) - 1)
        later = (lane[asked] != lane[own[0]]) & (pick(end, candidate) > pick(end, other[asked]))
        other[asked[later]] = candidate[later]
    return np.where(after_wait[:-1] | (pick(end, other) > ready), other, -1)


def _host_waits(run: Linked, rows: Array, steps: Array, backlog_end: int, low: int, high: int) -> Waits:
    """Between `low` and `high`. `rows` are the device events launched then, in the order of their launch."""
    calls, launched, ends = run.trace.calls, run.work_launched[rows], run.trace.work.end[rows]
    syncs = blocking_calls(run)
    chosen = np.union1d(syncs, _launches_into_a_full_queue(run, rows, backlog_end))
    chosen = chosen[(calls.start[chosen] >= low) & (calls.start[chosen] < high)]
    silent = _silent_waits(run, steps, high)
    start = np.append(calls.start[chosen], silent.start).astype(np.int64)
    end = np.append(np.minimum(calls.end[chosen], high), silent.end).astype(np.int64)
    call = np.append(chosen, np.full(len(silent.start), -1)).astype(np.int64)

    by_end = np.argsort(ends, kind="stable")
    event = pick(by_end, np.searchsorted(ends[by_end], end, "right") - 1)
    ready = np.maximum(np.where(event >= 0, pick(ends, event), np.minimum(backlog_end, end)), start)
    is_sync = np.isin(call, syncs)
    # A wait for an event that had already passed does not say which work it was for.
    for_all_work = is_sync & ~pick(run.trace.named(calls, lambda name: "Event" in name), call, False)
    kept = ((ready > start) | (for_all_work & (event >= 0))) & (pick(launched, event) < ready)
    # While another thread launches work, the host as a whole does not wait.
    kept &= np.searchsorted(launched, ready) <= np.searchsorted(launched, start, "right")
    order = np.flatnonzero(kept)[np.argsort(ready[kept], kind="stable")]
    blocked = Intervals.union(start[order], ready[order])
    return Waits(call[order], is_sync[order], event[order], ready[order], blocked)


def _launches_into_a_full_queue(run: Linked, rows: Array, backlog_end: int) -> Array:
    calls, call = run.trace.calls, run.work_call[rows]
    slow = np.unique(call[pick(calls.duration, call, 0) > _SLOW_LAUNCH_NS])
    at = calls.start[slow]
    queued = np.searchsorted(run.work_launched[rows], at) - np.searchsorted(
        np.sort(run.trace.work.end[rows]), at
    )
    # Launching a graph is slow by itself.
    is_graph = run.trace.named(calls, lambda name: "Graph" in name)[slow]
    full = ((queued >= _FULL_QUEUE) | (at < backlog_end)) & ~is_graph
    return np.asarray(slow[full & np.isin(calls.lane[slow], run.driving_lanes)])


def _silent_waits(run: Linked, steps: Array, high: int) -> Intervals:
    """A host that is silent for long, until just after the step's device work ends, waited for that work."""
    trace, found = run.trace, []
    for step in steps.tolist() if run.steps.numbers and run.device_kind != "cpu" else ():
        first, last = int(run.steps.start[step]), min(int(run.steps.host_end[step]), high)
        done = int(trace.work.end[run.work_step == step].max(initial=0))
        if 0 <= last - done <= _ENDS_WITH_THE_DEVICE * (last - first):
            tables = ((trace.host, ~run.is_step), (trace.calls, True), (trace.frames, True))
            active = max(
                spans.end[counted & (spans.start >= first) & (spans.start < done)].max(initial=first)
                for spans, counted in tables
            )
            found += [(active, last)] if done - active > _LONG_SILENCE * (last - first) else []
    return Intervals.union(*np.array(found, np.int64).reshape(-1, 2).T)
