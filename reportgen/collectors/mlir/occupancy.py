"""How much of a region is in use at each timestep."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    """The bytes from `start` up to `end`, from `first_step` through `last_step`."""

    first_step: int
    last_step: int
    start: int
    end: int


class Ranges:
    """Byte ranges that may overlap. Their starts and their ends are each kept in order."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        insort(self._starts, start)
        insort(self._ends, end)

    def remove(self, start: int, end: int) -> None:
        del self._starts[bisect_left(self._starts, start)]
        del self._ends[bisect_left(self._ends, end)]

    @property
    def highest_end(self) -> int:
        return max(self._ends[-1], 0) if self._ends else 0

    def touching(self, start: int, end: int) -> int:
        """How many of them share a byte with this range."""
        return bisect_left(self._starts, end) - bisect_right(self._ends, start)

    def free_bytes(self, start: int, end: int) -> int:
        """How much of this range none of them covers. A gap lies wherever as many have ended as have started."""
        starts, ends = self._starts, self._ends
        first, last = bisect_right(starts, start), bisect_left(ends, end)
        if (
            first == last
            and (not first or ends[first - 1] <= start)
            and (first == len(starts) or starts[first] >= end)
        ):
            return end - start
        free = 0
        for count in range(first, last + 1):
            low = max(ends[count - 1], start) if count else start
            high = min(starts[count], end) if count < len(starts) else end
            free += max(high - low, 0)
        return free


class Occupancy(NamedTuple):
    """Each list has a value for every step."""

    live_bytes: list[int]
    """The size of the union of the live byte ranges."""
    highest_ends: list[int]

    @property
    def peak_bytes(self) -> int:
        return max(self.live_bytes)

    @property
    def peak_step(self) -> int:
        return self.live_bytes.index(self.peak_bytes)


def occupancy(boxes: Sequence[Box], steps: int) -> Occupancy:
    born: list[list[Box]] = [[] for _ in range(steps)]
    dying: list[list[Box]] = [[] for _ in range(steps)]
    for box in boxes:
        if box.start < box.end:
            born[box.first_step].append(box)
            dying[box.last_step].append(box)
    live, size, sizes, highest = Ranges(), 0, [], []
    for new, old in zip(born, dying, strict=True):
        for _, _, start, end in new:
            size += live.free_bytes(start, end)
            live.add(start, end)
        sizes.append(size)
        highest.append(live.highest_end)
        for _, _, start, end in old if len(sizes) < steps else ():
            live.remove(start, end)
            size -= live.free_bytes(start, end)
    return Occupancy(sizes, highest)


def round_up(size: int, alignment: int) -> int:
    return size + -size % alignment
