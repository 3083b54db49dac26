"""Tensors that are live together and share bytes without being in place."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import islice

from reportgen.collectors.mlir.in_place import Families
from reportgen.collectors.mlir.program import Tensor

NAMED_PAIRS = 50


@dataclass(frozen=True)
class Overlaps:
    count: int
    pairs: list[tuple[Tensor, Tensor]]
    """The first `NAMED_PAIRS`, each with the older tensor first."""


def find_overlaps(tensors: Sequence[Tensor], families: Families) -> Overlaps:
    """Counts without listing, so a file in which all tensors overlap takes no longer than a clean one."""
    born = sorted((tensor for tensor in tensors if tensor.size_bytes), key=lambda tensor: tensor.first_step)
    dying = sorted(born, key=lambda tensor: tensor.last_step, reverse=True)
    ranges: defaultdict[Hashable, _Ranges] = defaultdict(_Ranges)
    live: dict[Tensor, None] = {}
    count = 0
    pairs: list[tuple[Tensor, Tensor]] = []
    for tensor in born:
        while dying[-1].last_step < tensor.first_step:
            dead = dying.pop()
            del live[dead]
            for key, _ in _circles(dead, families):
                ranges[key].remove(dead)
        circles = _circles(tensor, families)
        clashes = sum(sign * ranges[key].touching(tensor) for key, sign in circles)
        count += clashes
        if clashes and len(pairs) < NAMED_PAIRS:
            others = (other for other in live if clash(other, tensor, families))
            pairs += [(other, tensor) for other in islice(others, NAMED_PAIRS - len(pairs))]
        live[tensor] = None
        for key, _ in circles:
            ranges[key].add(tensor)
    return Overlaps(count, pairs)


def clash(one: Tensor, other: Tensor, families: Families) -> bool:
    """Whether two live tensors harm each other. Two parts of one concatenation can, too."""
    if max(one.address, other.address) >= min(one.end, other.end):
        return False
    if families.family[one.index] != families.family[other.index]:
        return True
    writers = {families.writer[one.index], families.writer[other.index]}
    return None not in writers and len(writers) == 2


def _circles(tensor: Tensor, families: Families) -> list[tuple[Hashable, int]]:
    """`clash` as a sum: all, less its family, plus the family's written tensors, less its own writer's."""
    circles: list[tuple[Hashable, int]] = [("all", 1)]
    if families.shared(tensor):
        family, writer = families.family[tensor.index], families.writer[tensor.index]
        circles.append((("family", family), -1))
        if writer is not None:
            circles += [(("written", family), 1), (("writer", writer), -1)]
    return circles


class _Ranges:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, tensor: Tensor) -> None:
        insort(self._starts, tensor.address)
        insort(self._ends, tensor.end)

    def remove(self, tensor: Tensor) -> None:
        del self._starts[bisect_left(self._starts, tensor.address)]
        del self._ends[bisect_left(self._ends, tensor.end)]

    def touching(self, tensor: Tensor) -> int:
        return bisect_left(self._starts, tensor.end) - bisect_right(self._ends, tensor.address)
