"""Replays the dependencies of a few steps, to tell how long they would take after a change.

Device work starts after its launch, after the work before it on its stream, and after the work on another
stream that it waited for. The host takes as long as it did between its calls, and waits for the device where it
did. The host's threads count as one, because they take turns.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import Place
from reportgen.collectors.kineto.model.spans import NEVER, Intervals
from reportgen.collectors.kineto.read.arrays import Array

NO_DELAY = -1e18
"""The delay of a dependency that an event does not have."""


@dataclass(frozen=True)
class Change:
    """What a fix does to the replayed steps."""

    durations: Array | None = None
    """The new duration of each device event."""
    host_saved: Intervals = NEVER
    """The stretches of the host's recorded time that vanish."""
    waits_removed: frozenset[int] = frozenset()
    at_least: float = 0
    """A limit that no replay goes below."""


class Proposal(NamedTuple):
    change: Change
    assumes: str
    at_best: bool = False
    """The change is more than a fix can reach, so its gain is an upper limit."""
    places: tuple[Place, ...] = ()


def combined(changes: Iterable[Change]) -> Change:
    """Where two changes shorten the same event, only the larger saving counts."""
    total = Change()
    for change in changes:
        durations = [each for each in (total.durations, change.durations) if each is not None]
        total = Change(
            np.minimum.reduce(durations) if durations else None,
            total.host_saved | change.host_saved,
            total.waits_removed | change.waits_removed,
            max(total.at_least, change.at_least),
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

    @property
    def measured(self) -> int:
        return self.end - self.begin

    def replay(self, change: Change) -> float:
        saved = change.host_saved - self.waits.blocked
        length = self._finish(change, saved) - self.begin
        # The host may be far ahead now. In a long run it cannot be faster than its own work allows.
        own = self.host_end - self.host_start - self.waits.blocked.total
        own -= saved.within(np.array([self.host_start]), np.array([self.host_end]))[0]
        return float(max(length, min(max(own, change.at_least), self.measured)))

    def _finish(self, change: Change, saved: Intervals) -> float:
        events, waits = self.events, self.waits

        def own_time(times: Array) -> Array:
            """The host's clock, without its waits and without the time that the change saves."""
            first = np.array([self.host_start])
            gone = saved.before(times) + waits.blocked.before(times)
            return np.asarray(times - gone + saved.before(first) + waits.blocked.before(first))

        durations = events.duration if change.durations is None else change.durations
        columns = (own_time(events.launched) + events.launch_delay, durations, *events[3:])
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
