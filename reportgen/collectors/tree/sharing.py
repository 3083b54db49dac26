"""What the sequences of a dump could share, and a replay of the packer at other capacities."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.dump import TOKEN
from reportgen.collectors.tree.facts import Repacking, Split
from reportgen.collectors.tree.trie import Integers, Trie

MAX_REPLAYED_SEQUENCES = 8192
"""The time of a replay grows with the square of the number of sequences."""
_FACTORS = (0.25, 0.5, 0.75, 1.25, 1.5, 2, 4)


class Prefixes:
    """What any two sequences share: the shortest prefix shared by neighbours between them in sorted order."""

    def __init__(self, lengths: Integers, order: Sequence[int], neighbours: Integers) -> None:
        self.lengths, self.order, self.neighbours = lengths, order, neighbours
        self._place = np.argsort(order)

    @classmethod
    def of(cls, rows: Sequence[bytes]) -> "Prefixes":
        order = sorted(range(len(rows)), key=rows.__getitem__)
        tokens = [np.frombuffer(row, TOKEN) for row in rows]
        neighbours = [_common_length(tokens[a], tokens[b]) for a, b in pairwise(order)]
        return cls(np.array([len(row) for row in tokens], np.int64), order, np.array(neighbours, np.int64))

    def sorted_part(self, start: int, stop: int) -> "Prefixes":
        """The sequences at these places of the sorted order."""
        lengths = self.lengths[list(self.order[start:stop])]
        return Prefixes(lengths, range(len(lengths)), self.neighbours[start : max(stop - 1, start)])

    @property
    def distinct_tokens(self) -> int:
        """The size of one trie over all the sequences."""
        return int(self.lengths.sum() - self.neighbours.sum())

    def shared_with(self, row: int) -> Integers:
        """The length of the prefix that each row has in common with this one; 0 for itself."""
        place = self._place[row]
        before = np.minimum.accumulate(self.neighbours[:place][::-1])[::-1]
        shared: Integers = np.concatenate([before, [0], np.minimum.accumulate(self.neighbours[place:])])
        return shared[self._place]


def _common_length(first: NDArray[Any], second: NDArray[Any]) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


def capacities_to_try(capacity: int, block_size: int, wanted: Sequence[int]) -> list[int]:
    """The packer refuses a capacity that is no multiple of its block size."""
    around = (max(round(capacity * factor / block_size), 1) * block_size for factor in _FACTORS)
    return sorted({capacity, *(each for each in wanted or around if each % block_size == 0)})


def trials(prefixes: Prefixes, capacity: int, block_size: int, wanted: Sequence[int]) -> list[Repacking]:
    """The replays of one dump: at each capacity that holds its rows, and sorted. Empty if it cannot be replayed."""
    longest = prefixes.lengths.max(initial=1)
    if capacity < longest or len(prefixes.lengths) > MAX_REPLAYED_SEQUENCES:
        return []
    possible = [each for each in capacities_to_try(capacity, block_size, wanted) if each >= longest]
    return repack(prefixes, possible) + repack(prefixes, [capacity], sorted_rows=True)


def repack(prefixes: Prefixes, capacities: Sequence[int], sorted_rows: bool = False) -> list[Repacking]:
    """Replays AReaL: row by row, each goes into the first tree with room for the tokens that it would add.

    Every capacity must hold the longest sequence. Dummy trees depend on the other ranks, and are left at 0.
    """
    count = len(prefixes.lengths)
    tree_of = np.full((len(capacities), count), -1)
    sizes: list[list[int]] = [[] for _ in capacities]
    for row in prefixes.order if sorted_rows else range(count):
        shared = prefixes.shared_with(row)
        relatives = np.flatnonzero((shared > 0) & (tree_of[0] >= 0))
        for capacity, trees, used in zip(capacities, tree_of, sizes, strict=True):
            # The last entry is a new tree, which always has room.
            present = np.zeros(len(used) + 1, np.int64)
            np.maximum.at(present, trees[relatives], shared[relatives])
            grown = np.array([*used, 0]) + prefixes.lengths[row] - present
            trees[row] = tree = int((grown <= capacity).argmax())
            used[tree : tree + 1] = [int(grown[tree])]
    return [
        Repacking(capacity, sorted_rows, trees=len(used), dummy_trees=0, packed_tokens=sum(used))
        for capacity, used in zip(capacities, sizes, strict=True)
    ]


def saved_by_sharers(tries: Sequence[Trie]) -> Counter[int]:
    """Tokens saved, by how many sequences share them."""
    saved: Counter[int] = Counter()
    for node in chain.from_iterable(tries):
        if (sharers := len(node.sequence_ids)) > 1:
            saved[sharers] += node.size * (sharers - 1)
    return saved


def find_splits(prefixes: Prefixes, tree_of: Integers) -> list[Split]:
    """Each row that shares more with an earlier row of another tree than with any of its own, largest first.

    Their tokens add up to the sharing that the split into trees lost.
    """
    splits = []
    for row in range(1, len(tree_of)):
        shared = prefixes.shared_with(row)[:row] * (tree_of[:row] >= 0)
        other = int(shared.argmax())
        lost = int(shared[other] - shared[tree_of[:row] == tree_of[row]].max(initial=0))
        if lost and tree_of[row] >= 0:
            splits.append(Split(row, int(tree_of[row]), other, int(tree_of[other]), lost))
    return sorted(splits, key=lambda split: -split.tokens)


def even_cuts(prefixes: Prefixes, ranks: int) -> list[int]:
    """Where to cut the sorted rows into one part for each rank, so that the largest trie is smallest."""
    lengths = prefixes.lengths[list(prefixes.order)]
    # The size of one trie over the sorted rows up to each place.
    sizes = np.cumsum(lengths - np.append(0, prefixes.neighbours)[: len(lengths)])

    def cuts_within(limit: int) -> list[int]:
        cuts = [0]
        for _ in range(ranks):
            if (start := cuts[-1]) < len(lengths):
                start = max(
                    int(np.searchsorted(sizes, sizes[start] - lengths[start] + limit, side="right")), start
                )
            cuts.append(start)
        return cuts

    limits = range(prefixes.distinct_tokens + 1)
    return cuts_within(bisect_left(limits, True, key=lambda limit: cuts_within(limit)[-1] == len(lengths)))
