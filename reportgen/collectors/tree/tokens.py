"""Compares position ids with the trie, and the tokens of the trie and the packed batch with the input."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from reportgen.collectors.tree.dump import Dump, PackedBatch
from reportgen.collectors.tree.facts import Fault, FaultKind
from reportgen.collectors.tree.trie import ROOT, Integers, Layout, TrieNode, ids_of, sequences_through


def check_positions(
    batch: PackedBatch, ids: Integers | None, layout: Layout | None, tree: int
) -> list[Fault]:
    wrong = np.flatnonzero(ids != layout.depth) if layout and ids is not None else np.empty(0, np.int64)
    if batch.replacing_positions and (ids is None or len(wrong)):
        # All of the tree's position ids are gone, so all count as wrong.
        example = f"the shape {list(batch.replacing_positions.shape)} instead of {[1, batch.size]}"
        sequences = sequences_through(layout.trie if layout else ())
        return [Fault("replaced_positions", tree, batch.size, None, None, sequences, example=example)]
    if ids is None or not layout or not len(wrong):
        return []
    first, last, sequences = int(wrong[0]), int(wrong[-1]), layout.sequences_at(wrong)
    found, expected = int(ids[first]), int(layout.depth[first])
    return [Fault("position", tree, len(wrong), first, last, sequences, found=found, expected=expected)]


@dataclass
class _WrongTokens:
    positions: list[Integers] = field(default_factory=list)
    sequences: list[Integers] = field(default_factory=list)
    examples: list[tuple[int, int, int]] = field(default_factory=list)
    """Position, token found and token expected: the first of each node."""

    def add(self, start: int, tokens: Integers, ids: Integers, expected: Integers) -> None:
        differs = tokens != expected
        if differs.any():
            steps = np.flatnonzero(differs.any(axis=0))
            self.positions.append(start + steps)
            self.sequences.append(ids[differs.any(axis=1)])
            step = int(steps[0])
            self.examples.append(
                (start + step, int(tokens[step]), int(expected[differs[:, step].argmax(), step]))
            )

    def fault(self, kind: FaultKind, tree: int) -> Fault:
        positions = np.concatenate(self.positions)
        first, found, expected = min(self.examples)
        sequences = ids_of(np.concatenate(self.sequences))
        return Fault(
            kind, tree, len(positions), first, int(positions.max()), sequences, found=found, expected=expected
        )


class TokenCheck:
    """Follows every sequence down the trees of one dump."""

    def __init__(self, dump: Dump, show_tokens: bool) -> None:
        self._dump, self._sequences, self._show_tokens = dump, dump.sequences, show_tokens
        self.tree_of = np.full(len(dump.sequences), -1)
        """The first tree that each sequence was met in."""
        self.wrong_positions = 0

    def check_tree(self, layout: Layout, packed: Integers, tree: int) -> list[Fault]:
        lengths = self._sequences.lengths
        last_node, reached = np.full(len(lengths), ROOT), np.zeros(len(lengths), np.int64)
        broken_at = np.full(len(lengths), -1)
        in_trie, in_packed = _WrongTokens(), _WrongTokens()
        copied_padding = True
        for index, node in enumerate(layout.trie):
            ids, end = node.sequence_ids, node.depth + node.size
            fits = lengths[ids] >= end
            astray = ~fits | (last_node[ids] != node.parent) | (self.tree_of[ids] >= 0)
            broken_at[ids[astray & (broken_at[ids] < 0)]] = node.start
            last_node[ids], reached[ids] = index, end
            if fits.any():
                ids, tokens = ids[fits], packed[node.start : node.stop]
                windows = sliding_window_view(self._sequences.tokens, node.size)
                expected = windows[self._sequences.offsets[ids] + node.depth]
                in_trie.add(node.start, node.tokens, ids, expected)
                in_packed.add(node.start, tokens, ids, expected)
                if copied_padding and (tokens != expected).any():
                    copied_padding = self._copied_with_padding(node, tokens)
        for row in np.flatnonzero((last_node != ROOT) & (reached < lengths) & (broken_at < 0)):
            broken_at[row] = layout.trie[last_node[row]].stop - 1
        self.tree_of[(last_node != ROOT) & (self.tree_of < 0)] = tree
        if either := in_trie.positions + in_packed.positions:
            self.wrong_positions += len(np.unique(np.concatenate(either)))
        wrong: dict[FaultKind, _WrongTokens] = {
            "left_padding" if copied_padding else "packed_token": in_packed,
            "trie_token": in_trie,
        }
        faults = [tokens.fault(kind, tree) for kind, tokens in wrong.items() if tokens.positions]
        if not self._show_tokens:
            faults = [replace(fault, found=None, expected=None) for fault in faults]
        if len(broken := np.flatnonzero(broken_at >= 0)):
            places = broken_at[broken]
            faults.append(
                Fault("path", tree, len(broken), int(places.min()), int(places.max()), ids_of(broken))
            )
        return faults

    def _copied_with_padding(self, node: TrieNode, tokens: Integers) -> bool:
        """Whether the node holds what the packer takes from its first row when it ignores the row's mask."""
        row = int(node.sequence_ids[0])
        if not self._sequences.displaced[row]:
            return False
        padded = self._dump.archive.read(self._dump.input_ids, slice(row, row + 1))[0]
        return np.array_equal(tokens, padded[node.depth : node.depth + node.size])

    def dropped(self) -> list[Fault]:
        """The sequences that no tree holds. Call this after the last tree."""
        rows = np.flatnonzero((self.tree_of < 0) & (self._sequences.lengths > 0))
        return [Fault("path", None, len(rows), None, None, ids_of(rows))] if len(rows) else []
