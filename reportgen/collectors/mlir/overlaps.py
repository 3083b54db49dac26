"""Tensors that are live together and share bytes without being in place."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from reportgen.collectors.mlir.in_place import Families
from reportgen.collectors.mlir.occupancy import Ranges
from reportgen.collectors.mlir.program import Span, Tensor

MOST_LISTED = 2_000
"""A file can have billions of pairs. Past this number they are only counted."""


class Overlap(NamedTuple):
    victim: Tensor
    writer: Tensor
    step: int


@dataclass(frozen=True)
class Overlaps:
    count: int
    pairs: list[Overlap]
    """The first `MOST_LISTED`."""


def find_overlaps(
    spans: Iterable[tuple[Span, Tensor]],
    families: Families,
    may_overwrite: Callable[[Tensor], Collection[Tensor]] = lambda writer: (),
) -> Overlaps:
    """Finds each write to the bytes of a live tensor, except to those that `may_overwrite` gives for it.

    It counts without listing, so a file in which all tensors overlap takes no longer than a clean one.
    """
    # What is there already comes before what is written in the same step.
    starting = sorted((pair for pair in spans if pair[1].size_bytes), key=lambda p: (p[0][0], p[0].written))
    ending = sorted(starting, key=lambda pair: pair[0].last_step, reverse=True)
    live = _LiveTensors(families)
    count = 0
    pairs: dict[frozenset[Tensor], Overlap] = {}
    for span, tensor in starting:
        while ending[-1][0].last_step < span.first_step:
            live.remove(ending.pop()[1])
        if (clashes := live.add(tensor)) and span.written:
            allowed = set(may_overwrite(tensor)) if span.first_step == tensor.first_step else set()
            clashes -= sum(other in live.tensors and clash(other, tensor, families) for other in allowed)
            victims = (each for each in live.tensors if clash(each, tensor, families) and each not in allowed)
            for victim in islice(victims, max(min(clashes, MOST_LISTED - len(pairs)), 0)):
                # A tensor that is copied in for each subnet can meet the same one again.
                clashes -= frozenset((victim, tensor)) in pairs
                pairs.setdefault(frozenset((victim, tensor)), Overlap(victim, tensor, span.first_step))
            count += clashes
    return Overlaps(count, list(pairs.values()))


def by_victim(overlaps: Iterable[Overlap]) -> list[list[Overlap]]:
    groups: dict[Tensor, list[Overlap]] = {}
    for overlap in overlaps:
        groups.setdefault(overlap.victim, []).append(overlap)
    return list(groups.values())


def clash(one: Tensor, other: Tensor, families: Families) -> bool:
    """Whether two live tensors harm each other. Two parts of one concatenation can, too."""
    if not one.shares_bytes(other):
        return False
    if families.family[one.index] != families.family[other.index]:
        return True
    writers = {families.writer[one.index], families.writer[other.index]}
    return None not in writers and len(writers) == 2


class _LiveTensors:
    def __init__(self, families: Families) -> None:
        self.tensors: dict[Tensor, Sequence[tuple[Ranges, int]]] = {}
        self._families = families
        self._ranges: defaultdict[Hashable, Ranges] = defaultdict(Ranges)

    def add(self, tensor: Tensor) -> int:
        """Returns how many of the others it clashes with."""
        start, end, clashes = tensor.address, tensor.end, 0
        self.tensors[tensor] = sets = self._sets(tensor)
        for ranges, sign in sets:
            clashes += sign * ranges.touching(start, end)
            ranges.add(start, end)
        return clashes

    def remove(self, tensor: Tensor) -> None:
        for ranges, _ in self.tensors.pop(tensor):
            ranges.remove(tensor.address, tensor.end)

    def _sets(self, tensor: Tensor) -> Sequence[tuple[Ranges, int]]:
        """`clash` as a sum: its memory, less its family, plus the family's written tensors, less its own writer's."""
        ranges = self._ranges
        sets = [(ranges[tensor.in_weight_memory], 1)]
        if self._families.shared(tensor):
            family, writer = self._families.family[tensor.index], self._families.writer[tensor.index]
            sets.append((ranges["family", family], -1))
            if writer is not None:
                sets += [(ranges["written", family], 1), (ranges["writer", writer], -1)]
        return sets
