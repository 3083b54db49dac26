"""How much of a region is in use at each timestep."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct


class Box(Struct, frozen=True, gc=False):
    """The bytes from `start` up to `end`, from `first_step` through `last_step`."""

    first_step: int
    last_step: int
    start: int
    end: int


class Ranges:
    """Byte ranges that may overlap. Their starts and their ends are each kept in order."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        insort(self.starts, start)
        insort(self.ends, end)

    def remove(self, start: int, end: int) -> None:
        del self.starts[bisect_left(self.starts, start)]
        del self.ends[bisect_left(self.ends, end)]

    def touching(self, start: int, end: int) -> int:
        """How many of them share a byte with this range."""
        return bisect_left(self.starts, end) - bisect_right(self.ends, start)

    def free_bytes(self, start: int, end: int) -> int:
        """How much of this range none of them covers. A gap lies wherever as many have ended as have started."""
        starts, ends = self.starts, self.ends
        if not ends or ends[-1] <= start:
            return end - start
        free = 0
        for count in range(bisect_right(starts, start), bisect_left(ends, end) + 1):
            low = ends[count - 1] if count and ends[count - 1] > start else start
            high = starts[count] if count < len(starts) and starts[count] < end else end
            if low < high:
                free += high - low
        return free


class Occupancy(NamedTuple):
    """Each list has a value for every step."""

    live_bytes: list[int]
    """The size of the union of the live byte ranges."""
    highest_ends: list[int]


def occupancy(boxes: Iterable[Box], steps: int) -> Occupancy:
    born: defaultdict[int, list[Box]] = defaultdict(list)
    gone: defaultdict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        if box.start < box.end:
            born[box.first_step].append(box)
            gone[box.last_step + 1].append(box)
    live, size, sizes, highest = Ranges(), 0, [0] * steps, [0] * steps
    for step, next_change in pairwise(sorted({*born, *gone})):
        for box in gone.get(step, ()):
            live.remove(box.start, box.end)
            size -= live.free_bytes(box.start, box.end)
        for box in born.get(step, ()):
            size += live.free_bytes(box.start, box.end)
            live.add(box.start, box.end)
        top = live.ends[-1] if live.ends and live.ends[-1] > 0 else 0
        for unchanged in range(step, next_change):
            sizes[unchanged], highest[unchanged] = size, top
    return Occupancy(sizes, highest)


def round_up(size: int, alignment: int) -> int:
    return size + -size % alignment
