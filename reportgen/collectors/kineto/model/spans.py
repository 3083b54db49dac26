"""Spans as sets of time, and as a forest in which one lies inside another of its lane."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reportgen.collectors.kineto.read.arrays import Array, members, pick, runs, sums
from reportgen.collectors.kineto.read.trace import Spans

_SHALLOW = 12


@dataclass(frozen=True)
class Intervals:
    """Sorted, and they do not touch."""

    start: Array
    end: Array

    @classmethod
    def union(cls, start: Array, end: Array) -> "Intervals":
        start, end = np.asarray(start, np.int64), np.asarray(end, np.int64)
        if not len(start):
            return cls(start, end)
        # Sorted apart, they show a gap wherever as many have ended as have started.
        start, end = np.sort(start, kind="stable"), np.sort(np.maximum(start, end), kind="stable")
        gaps = np.flatnonzero(start[1:] > end[:-1])
        return cls(start.take(np.append(0, gaps + 1)), end.take(np.append(gaps, -1)))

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
        kept = np.flatnonzero(end > start)
        return Intervals(start.take(kept), end.take(kept))

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.union(np.append(self.start, other.start), np.append(self.end, other.end))

    def __and__(self, other: "Intervals") -> "Intervals":
        return self - other.gaps(*self._extent)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return (self.gaps(*self._extent) | other).gaps(*self._extent)

    @property
    def _extent(self) -> tuple[int, int]:
        return (int(self.start[0]), int(self.end[-1])) if len(self.start) else (0, 0)


NEVER = Intervals(np.zeros(0, np.int64), np.zeros(0, np.int64))


class Forest:
    """Rows are in depth-first order."""

    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self._lanes = dict(runs(spans.lane))
        self.parent = self._parents()

    def _parents(self) -> Array:
        """The nearest earlier span that has not ended, by pointer jumping. As in torch, it must hold all."""
        end = self.spans.end
        needed = np.maximum(end, self.spans.start + 1)
        parent = np.arange(-1, len(end) - 1)
        parent[[rows.start for rows in self._lanes.values()]] = -1
        unsure = np.flatnonzero((parent >= 0) & (np.roll(end, 1) < needed))
        while len(unsure):
            parent[unsure] = above = parent.take(parent.take(unsure))
            unsure = unsure.compress((above >= 0) & (end.take(above) < needed.take(unsure)))
        return parent.astype(np.int32)

    def holding(self, lane: Array, start: Array, end: Array) -> Array:
        """The innermost span around each of these stretches."""
        found = np.full(len(lane), -1, np.int32)
        for each, asked in members(lane) if self._lanes else ():
            if rows := self._lanes.get(each):
                latest = np.searchsorted(self.spans.start[rows], start[asked], "right") - 1
                found[asked] = np.where(latest >= 0, latest + rows.start, -1)
        unsure = np.flatnonzero(found >= 0)
        while len(unsure := unsure.compress(self.spans.end.take(found.take(unsure)) < end.take(unsure))):
            found[unsure] = above = self.parent.take(found.take(unsure))
            unsure = unsure.compress(above >= 0)
        return found

    def nearest(self, marked: Array) -> Array:
        """For each row, itself if it is marked, or else its nearest marked ancestor."""
        return _followed(np.where(marked, np.arange(len(marked), dtype=np.int32), self.parent))

    def nearest_above(self, rows: Array, marked: Array) -> Array:
        """The nearest marked ancestor of only these rows. Most trees are shallow, so it first walks up."""
        found = self.parent[rows]
        unsure = np.flatnonzero(found >= 0)
        for _ in range(_SHALLOW):
            if not len(unsure := unsure[~marked[found[unsure]]]):
                return found
            found[unsure] = self.parent[found[unsure]]
            unsure = unsure[found[unsure] >= 0]
        return pick(self.nearest(marked), found)

    def outermost(self, marked: Array) -> Array:
        """For each row, the marked ancestor (or itself) that has no marked ancestor."""
        rows, top = np.flatnonzero(marked), np.zeros(len(marked), bool)
        top[rows] = self.nearest_above(rows, marked) < 0
        return self.nearest(top)

    @cached_property
    def _last_descendant(self) -> Array:
        last = np.arange(len(self.parent), dtype=np.int32)
        children = np.flatnonzero(self.parent >= 0)
        np.maximum.at(last, self.parent[children], children.astype(np.int32))
        return _followed(last)

    def with_descendants(self, values: Array) -> Array:
        running = np.append(0, np.cumsum(values))
        return np.asarray(running[self._last_descendant + 1] - running[:-1])

    def less_children(self, values: Array) -> Array:
        return np.asarray(values - sums(self.parent, values, len(values)))


def _followed(pointer: Array) -> Array:
    """Where each chain of pointers ends: at a row that points to itself, or at -1."""
    # numpy would convert narrower row numbers for every look-up.
    wide = np.append(pointer, -1).astype(np.intp, copy=False)
    while not np.array_equal(further := wide.take(wide), wide):
        wide = further
    return wide[:-1].astype(pointer.dtype)
