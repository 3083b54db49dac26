"""Sets of time, as sorted intervals that do not touch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reportgen.collectors.kineto.reading.tables import Array, Spans


@dataclass(frozen=True)
class Intervals:
    start: Array
    end: Array

    @classmethod
    def union(cls, start: Array, end: Array) -> "Intervals":
        start, end = np.asarray(start, np.int64), np.asarray(end, np.int64)
        if not len(start):
            return cls(start, end)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        first = np.append(True, start[1:] > reach[:-1])
        return cls(start[first], reach[np.append(first[1:], True)])

    @classmethod
    def of(cls, spans: Spans, rows: Array) -> "Intervals":
        return cls.union(spans.start[rows], spans.end[rows])

    @cached_property
    def _sums(self) -> Array:
        return np.append(0, np.cumsum(self.end - self.start))

    @property
    def total(self) -> int:
        return int(self._sums[-1])

    def before(self, times: Array) -> Array:
        """How much of the set lies before each time."""
        if not len(self.start):
            return np.zeros(len(times), np.int64)
        begun = np.searchsorted(self.start, times, "right")
        unfinished = np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        return np.asarray(self._sums[begun] - unfinished)

    def within(self, start: Array, end: Array) -> Array:
        """How much of the set lies in each window."""
        return np.asarray(self.before(end) - self.before(start))

    def shared_with(self, other: "Intervals") -> int:
        return int(self.within(other.start, other.end).sum())

    def gaps(self, low: int, high: int) -> "Intervals":
        """What the set leaves of the time from `low` to `high`."""
        start, end = np.append(low, self.end).clip(low, high), np.append(self.start, high).clip(low, high)
        return Intervals(start[end > start], end[end > start])

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.union(np.append(self.start, other.start), np.append(self.end, other.end))

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not len(self.start):
            return self
        low, high = int(self.start[0]), int(self.end[-1])
        return (self.gaps(low, high) | other).gaps(low, high)


NEVER = Intervals(np.zeros(0, np.int64), np.zeros(0, np.int64))
