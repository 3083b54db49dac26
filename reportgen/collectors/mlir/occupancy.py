"""How much of a region is in use at each timestep."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple


class Box(NamedTuple):
    """The bytes from `start` up to `end`, from `first_step` through `last_step`."""

    first_step: int
    last_step: int
    start: int
    end: int


def live_bytes(boxes: Sequence[Box], steps: int) -> list[int]:
    """At each step, the size of the union of the live byte ranges."""
    edges = sorted({edge for box in boxes for edge in (box.start, box.end)})
    rank = {edge: index for index, edge in enumerate(edges)}
    changes: list[list[tuple[int, int, int]]] = [[] for _ in range(steps + 1)]
    for box in boxes:
        if box.start < box.end:
            changes[box.first_step].append((rank[box.start], rank[box.end], 1))
            changes[box.last_step + 1].append((rank[box.start], rank[box.end], -1))
    union = _Union(edges)
    sizes = []
    for step in range(steps):
        for change in changes[step]:
            union.cover(*change)
        sizes.append(union.size)
    return sizes


def highest_ends(boxes: Sequence[Box], steps: int) -> list[int]:
    """At each step, where the highest live range ends."""
    waiting = sorted(boxes, reverse=True)
    live: list[tuple[int, int]] = []
    ends = []
    for step in range(steps):
        while waiting and waiting[-1].first_step <= step:
            box = waiting.pop()
            heappush(live, (-box.end, box.last_step))
        while live and live[0][1] < step:
            heappop(live)
        ends.append(max(-live[0][0], 0) if live else 0)
    return ends


def round_up(size: int, alignment: int) -> int:
    return size + -size % alignment


class _Union:
    """A segment tree over the gaps between `edges` that knows how many bytes are covered at least once."""

    def __init__(self, edges: Sequence[int]) -> None:
        self._leaves = leaves = 1 << len(edges).bit_length()
        self._width = [0] * (2 * leaves)
        for gap in range(len(edges) - 1):
            self._width[leaves + gap] = edges[gap + 1] - edges[gap]
        for node in range(leaves - 1, 0, -1):
            self._width[node] = self._width[2 * node] + self._width[2 * node + 1]
        self._count = [0] * (2 * leaves)
        # Twice as long, so that leaves have children of size zero.
        self._covered = [0] * (4 * leaves)

    @property
    def size(self) -> int:
        return self._covered[1]

    def cover(self, first_edge: int, last_edge: int, change: int) -> None:
        width, count, covered = self._width, self._count, self._covered
        low, high = first_edge + self._leaves, last_edge + self._leaves
        left, right = low, high - 1
        while left:
            touched = [left, right]
            if low < high:
                if low & 1:
                    count[low] += change
                    touched.append(low)
                if high & 1:
                    count[high - 1] += change
                    touched.append(high - 1)
                low, high = (low + 1) >> 1, high >> 1
            for node in touched:
                covered[node] = width[node] if count[node] else covered[2 * node] + covered[2 * node + 1]
            left, right = left >> 1, right >> 1
