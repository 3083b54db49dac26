"""Replays the dependencies of a few steps, to tell how long they would take after a change.

Device work starts after its launch, after the work before it on its stream, and after the work on another
stream that it waited for. The host takes as long as it did between its calls, and waits for the device where it
did. The host's threads count as one, because they take turns.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.model.spans import NEVER, Intervals
from reportgen.collectors.kineto.read.arrays import Array

NO_DELAY = -1e18
"""The delay of a dependency that an event does not have."""
_GRAPH_GAP_NS = 200
"""The time between two kernels of a CUDA graph."""


class HostFactors(NamedTuple):
    """What each stretch of the host's recorded time is multiplied by."""

    edges: Array = np.zeros(0, np.int64)
    factors: Array = np.ones(1)
    """The one before each edge, and the one after the last."""

    @classmethod
    def within(cls, stretches: Intervals, factor: float) -> "HostFactors":
        edges = np.column_stack((stretches.start, stretches.end)).ravel()
        return cls(edges, np.where(np.arange(len(edges) + 1) % 2, factor, 1.0))

    def joined(self, other: "HostFactors", rule: Callable[[Array, Array], Array]) -> "HostFactors":
        edges = np.sort(np.append(self.edges, other.edges), kind="stable")
        own, others = (each.factors[np.searchsorted(each.edges, edges, "right")] for each in (self, other))
        return HostFactors(edges, np.append(1, rule(own, others)))

    def clock(self, times: Array) -> Array:
        """The host's time at each recorded moment."""
        if not len(self.edges):
            return times.astype(float)
        saved = np.append(0, np.cumsum(np.diff(self.edges) * (1 - self.factors[1:-1])))
        return np.asarray(times - np.interp(times, self.edges, saved))


@dataclass(frozen=True)
class Change:
    """What an action does to the replayed steps."""

    device: Array | None = None
    """What the duration of each device event is multiplied by. An event with 0 is no longer launched."""
    host: HostFactors = field(default_factory=HostFactors)
    waits_removed: frozenset[int] = frozenset()
    in_graph: Array | None = None
    """The device events that a CUDA graph launches."""
    hidden: Array | None = None
    """The device events that run beside the others. They hold up nothing, but still take their time in turn."""


def _once(first: Array, second: Array) -> Array:
    """Where both change the same thing, only the better one counts."""
    return np.where((first != 1) & (second != 1), np.minimum(first, second), first * second)


def combined(changes: Iterable[Change]) -> Change:
    total = Change()
    for change in changes:
        devices = [each for each in (total.device, change.device) if each is not None]
        total = Change(
            reduce(_once, devices) if devices else None,
            total.host.joined(change.host, _once),
            total.waits_removed | change.waits_removed,
            change.in_graph if total.in_graph is None else total.in_graph,
            change.hidden if total.hidden is None else total.hidden,
        )
    return total


class Events(NamedTuple):
    """Device events in the order of their launches. Each refers only to earlier ones; -1 is none."""

    launched: Array
    duration: Array
    launch_delay: Array
    previous: Array
    """On its stream."""
    previous_delay: Array
    other: Array
    """On another stream."""
    other_delay: Array
    not_before: Array
    """Set by work from before these steps, which no change moves."""


class Waits(NamedTuple):
    """Where the host waited for a device event, in order of time."""

    call: Array
    """The row in the trace; -1 for a wait that was not recorded as a call."""
    is_sync: Array
    """Whether it is a blocking call. A launch into a full queue also waits."""
    event: Array
    """-1 for work from before these steps."""
    ready: Array
    """When the event ended, or the wait began if that is later."""
    blocked: Intervals


@dataclass(frozen=True)
class Schedule:
    """Times are the trace's nanoseconds."""

    host_start: int
    host_end: int
    begin: int
    """When the device became free for these steps. The replayed time counts from here."""
    end: int
    events: Events
    waits: Waits
    dispatch: Intervals = NEVER
    """The host's time that goes into calling operators, which is what a profiler slows."""

    @property
    def measured(self) -> int:
        return self.end - self.begin

    def replay(self, change: Change, host_scale: float = 1) -> float:
        """`host_scale` is the share of `dispatch` that is left without the profiler."""
        unprofiled = HostFactors.within(self.dispatch, host_scale)
        host = change.host.joined(HostFactors.within(self.waits.blocked, 0), np.multiply)
        host = host.joined(unprofiled, np.multiply) if host_scale != 1 else host
        first, last = host.clock(np.array([self.host_start, self.host_end]))
        length = (
            self._finish(change, lambda times: host.clock(times) + (self.host_start - first)) - self.begin
        )
        durations = self.events.duration * (1 if change.device is None else change.device)
        beside = 0 if change.hidden is None else durations[change.hidden].sum()
        # The host may be far ahead now. In a long run it cannot be faster than its own work allows.
        return float(max(length, min(max(last - first, beside), self.measured)))

    def _finish(self, change: Change, own_time: Callable[[Array], Array]) -> float:
        """`own_time` is the host's clock, without its waits."""
        events, waits = self.events, self.waits
        durations, gaps = events.duration, events.previous_delay
        if change.device is not None:
            durations = durations * change.device
            gaps = np.where(change.device == 0, np.minimum(gaps, 0), gaps)
        if change.hidden is not None:
            durations = durations * ~change.hidden
        if change.in_graph is not None:
            gaps = np.where(change.in_graph, np.minimum(gaps, _GRAPH_GAP_NS), gaps)
        columns = (
            own_time(events.launched) + events.launch_delay,
            durations,
            events.previous,
            gaps,
            *events[5:],
        )
        rows = zip(*(column.tolist() for column in columns), strict=True)
        launched_by_then = np.searchsorted(events.launched, waits.ready, "left").tolist()
        stops = zip(
            launched_by_then,
            own_time(waits.ready).tolist(),
            waits.event.tolist(),
            waits.ready.tolist(),
            strict=True,
        )
        # Index -1 reads the last entry, which stands for no event.
        ends, done, waited = [0.0] * len(durations) + [NO_DELAY], 0, 0.0
        for number, (count, clock, event, recorded) in enumerate(
            [*stops, (len(durations), NO_DELAY, -1, NO_DELAY)]
        ):
            for _ in range(count - done):
                launch, duration, previous, previous_delay, other, other_delay, not_before = next(rows)
                start = max(
                    launch + waited, ends[previous] + previous_delay, ends[other] + other_delay, not_before
                )
                ends[done] = start + duration
                done += 1
            if number not in change.waits_removed:
                waited = max(waited, (ends[event] if event >= 0 else recorded) - clock)
        return max(*ends, float(own_time(np.array([self.host_end]))[0]) + waited)
