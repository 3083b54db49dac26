"""What the sequences of a dump could share, and a replay of the packer at other capacities."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from reportgen.collectors.tree.dump import Sequences
from reportgen.collectors.tree.facts import BLOCK, Repacking, Split
from reportgen.collectors.tree.trie import Integers

MAX_REPLAYED_SEQUENCES = 8192
"""Replaying takes time in the square of a dump's sequences."""
_FACTORS = (0.25, 0.5, 0.75, 1.25, 1.5, 2, 4)


class Prefixes:
    """In sorted order, two sequences share the least of what the neighbours between them share."""

    def __init__(self, sequences: Sequences) -> None:
        self.lengths = sequences.lengths
        # Big-endian bytes sort as the lists of tokens would.
        self.order = sorted(range(len(sequences)), key=lambda row: sequences[row].astype(">i8").tobytes())
        self._place = np.argsort(self.order)
        self._neighbours = np.array(
            [_common_length(sequences[a], sequences[b]) for a, b in pairwise(self.order)], np.int64
        )

    @property
    def distinct_tokens(self) -> int:
        """The size of one trie over all the sequences."""
        return int(self.lengths.sum() - self._neighbours.sum())

    def shared_with(self, row: int) -> Integers:
        """The length of the prefix that each row has in common with this one; 0 for itself."""
        place = self._place[row]
        before = np.minimum.accumulate(self._neighbours[:place][::-1])[::-1]
        shared: Integers = np.concatenate([before, [0], np.minimum.accumulate(self._neighbours[place:])])
        return shared[self._place]


def _common_length(first: Integers, second: Integers) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


def capacities_around(capacity: int) -> list[int]:
    return [max(round(capacity * factor / BLOCK), 1) * BLOCK for factor in _FACTORS]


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
