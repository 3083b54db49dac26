"""A trie from AReaL's `TrieNode`s, live or unpickled, and its layout in a micro-batch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.facts import Ids
from reportgen.core.unpickle import Placeholder

Integers = NDArray[np.int64]
ROOT = -1
_MAX_RUNS = 12


class InvalidTrie(ValueError):
    """The nodes contradict each other. The text never quotes a token."""


@dataclass(frozen=True)
class TrieNode:
    start: int
    tokens: Integers
    sequence_ids: Integers
    parent: int
    depth: int
    level: int

    @property
    def size(self) -> int:
        return len(self.tokens)

    @property
    def stop(self) -> int:
        return self.start + len(self.tokens)


Trie = tuple[TrieNode, ...]
"""In pre-order, with siblings by position. Empty for a dummy tree."""


def ids_of(ids: Iterable[int] | Integers) -> Ids:
    distinct = np.unique(ids if isinstance(ids, np.ndarray) else np.fromiter(ids, np.int64))
    if not len(distinct):
        return Ids()
    breaks = np.flatnonzero(np.diff(distinct) != 1)[:_MAX_RUNS]
    firsts, lasts = distinct[np.append(0, breaks + 1)], distinct[np.append(breaks, -1)]
    return Ids(len(distinct), tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))[:_MAX_RUNS])


def rows_through(nodes: Iterable[TrieNode]) -> Integers:
    """The sequences that pass through any of these nodes, in rising order."""
    return np.unique(np.concatenate([np.empty(0, np.int64), *(node.sequence_ids for node in nodes)]))


def sequences_through(nodes: Iterable[TrieNode]) -> Ids:
    return ids_of(rows_through(nodes))


def _field(node: object, name: str) -> Any:
    if not isinstance(node, Placeholder):
        return getattr(node, name, None)
    # A class with __slots__ pickles its state as (None, slots).
    state = node.state[-1] if isinstance(node.state, tuple) and node.state else node.state
    return state.get(name) if isinstance(state, dict) else None


def is_trie_node(value: object) -> bool:
    return isinstance(_field(value, "children"), Mapping) and isinstance(_field(value, "start_idx"), int)


def children_of(node: object) -> list[Any]:
    children = list(_field(node, "children").values())
    if not all(map(is_trie_node, children)):
        raise InvalidTrie("a node has a child that is not a trie node")
    return sorted(children, key=lambda child: _field(child, "start_idx"))


def _integers(node: object, name: str, place: str) -> Integers:
    values = _field(node, name)
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else set()
    if not kinds or not all(kind is int or issubclass(kind, np.integer) for kind in kinds):
        raise InvalidTrie(f"{place} has no list of integers as `{name}`")
    try:
        return np.array(values, np.int64)
    except OverflowError:
        raise InvalidTrie(f"{place} has a number beyond 64 bits in `{name}`") from None


def read_trie(root: object, size: int = 1 << 40, sequence_count: int = 1 << 40) -> Trie:
    """Follows `children` without recursion. The bounds are those of the micro-batch and of the input."""
    if not is_trie_node(root):
        raise InvalidTrie("the root is not a trie node")
    nodes: list[TrieNode] = []
    originals: list[object] = []
    starts: set[int] = set()
    token_count = 0
    pending = [(child, ROOT) for child in reversed(children_of(root))]
    while pending:
        original, parent = pending.pop()
        node = _read_node(original, parent, nodes, size, sequence_count)
        token_count += node.size
        if node.start in starts or token_count > size:
            raise InvalidTrie(f"the node at {node.start} overlaps another, or is reached twice")
        # The packer copies tokens, and the Triton kernel finds parents, through `ancestors`.
        ancestors = _field(original, "ancestors")
        if isinstance(ancestors, list) and ancestors:  # noqa: SIM102
            if len(ancestors) != node.level or ancestors[-1] is not originals[parent]:
                raise InvalidTrie(f"the `ancestors` of the node at {node.start} are not the nodes above it")
        pending += [(child, len(nodes)) for child in reversed(children_of(original))]
        starts.add(node.start)
        nodes.append(node)
        originals.append(original)
    listed = _field(root, "nodes")
    if isinstance(listed, list) and listed and set(map(id, listed)) != set(map(id, originals)):
        raise InvalidTrie("the root's `nodes` are not the nodes that its `children` lead to")
    by_place = sorted(nodes, key=lambda node: node.start)
    for before, after in zip(by_place, by_place[1:], strict=False):  # noqa: RUF007
        if before.stop > after.start:
            raise InvalidTrie(f"the nodes at {before.start} and {after.start} overlap")
    return tuple(nodes)


def _read_node(
    original: object, parent: int, nodes: list[TrieNode], size: int, sequence_count: int
) -> TrieNode:
    start, end = _field(original, "start_idx"), _field(original, "end_idx")
    if not isinstance(end, int) or not 0 <= start <= end < size:
        raise InvalidTrie("a node's `start_idx` and `end_idx` are not a range within its micro-batch")
    place = f"the node at {start}"
    tokens, sequence_ids = _integers(original, "tokens", place), _integers(original, "sequence_ids", place)
    if len(tokens) != end - start + 1:
        raise InvalidTrie(f"{place} has {len(tokens):,} tokens but ends at {end}, which is inclusive")
    sequence_ids.sort()
    if sequence_ids[0] < 0 or sequence_ids[-1] >= sequence_count:
        raise InvalidTrie(f"{place} names a sequence that is not a row of `input_data`")
    if (sequence_ids[1:] == sequence_ids[:-1]).any():
        raise InvalidTrie(f"{place} names a sequence twice")
    if parent == ROOT:
        return TrieNode(int(start), tokens, sequence_ids, ROOT, 0, 0)
    above = nodes[parent]
    return TrieNode(int(start), tokens, sequence_ids, parent, above.depth + above.size, above.level + 1)


class Layout:
    """A trie as columns over the positions of its micro-batch."""

    def __init__(self, trie: Trie, size: int) -> None:
        self.trie, self.size = trie, size
        self.owner = np.full(size, -1, np.int32)
        """Index of each position's node, or -1 for padding."""
        self.depth = np.zeros(size, np.int32)
        # Tokens are numbered in pre-order, so those at or below a token have the numbers first..after-1.
        self._first = np.full(size, -1, np.int32)
        self._after = np.full(size, -1, np.int32)
        below = [node.size for node in trie]
        for index in reversed(range(len(trie))):
            if trie[index].parent != ROOT:
                below[trie[index].parent] += below[index]
        number = 0
        for index, node in enumerate(trie):
            place, steps = slice(node.start, node.stop), np.arange(node.size)
            self.owner[place] = index
            self.depth[place] = node.depth + steps
            self._first[place] = number + steps
            self._after[place] = number + below[index]
            number += node.size

    def sees(self, rows: Integers | slice, columns: slice) -> NDArray[np.bool_]:
        """These rows and columns of the correct mask."""
        row = self._first[rows, None]
        return (self._first[columns] <= row) & (row < self._after[columns])

    def seen_by(self, rows: Integers | slice, columns: slice) -> NDArray[np.bool_]:
        """These rows and columns of the correct mask's transpose."""
        column = self._first[columns]
        return (self._first[rows, None] <= column) & (column < self._after[rows, None])

    def sequences_at(self, positions: Integers) -> Ids:
        return sequences_through(self.trie[index] for index in np.unique(self.owner[positions]) if index >= 0)
