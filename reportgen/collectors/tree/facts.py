"""What a report keeps of tree-packing dumps. None stands for "unknown"; positions count from 0."""

import zlib
from base64 import b64decode, b64encode
from typing import Literal

from msgspec.structs import replace

from reportgen.model import Record

BLOCK = 128
"""Side of the blocks that block-sparse attention skips or computes whole."""

FaultKind = Literal[
    "leak", "future", "padding", "missing", "position", "packed_token", "left_padding", "trie_token", "path"
]
Check = Literal["mask", "positions", "tokens"]

FAULT_NAMES: dict[FaultKind, str] = {
    "leak": "leak between branches",
    "future": "sees a later token",
    "padding": "padding is attended",
    "missing": "missing edge",
    "position": "wrong position id",
    "packed_token": "wrong packed token",
    "left_padding": "left padding",
    "trie_token": "wrong token in the trie",
    "path": "sequence not packed whole",
}


class Ids(Record, frozen=True):
    """A set of sequence ids."""

    count: int = 0
    runs: tuple[tuple[int, int], ...] = ()
    """Its first runs of consecutive ids, both ends inclusive."""

    def __str__(self) -> str:
        shown = ", ".join(
            f"{first}" if first == last else f"{first}, {last}" if first + 1 == last else f"{first}-{last}"
            for first, last in self.runs
        )
        more = self.count - sum(last - first + 1 for first, last in self.runs)
        return f"{shown} and {more:,} more" if more else shown or "none"


class Grid(Record, frozen=True):
    """A square of bytes, row by row."""

    side: int
    zlib_base64: str

    @classmethod
    def of(cls, side: int, cells: bytes) -> "Grid":
        return cls(side, b64encode(zlib.compress(cells)).decode("ascii"))

    def cells(self) -> bytes:
        # The stated side bounds what a stored report can make us inflate.
        return zlib.decompressobj().decompress(
            b64decode(self.zlib_base64), max(min(self.side, 1 << 15) ** 2, 1)
        )


class Crop(Record, frozen=True):
    """Single cells around a wrong one: `.` false, `#` true, `+` wrongly true, `-` wrongly false."""

    top: int
    left: int
    rows: tuple[str, ...]


class Fault(Record, frozen=True):
    """Everything of one kind that is wrong in one tree, with the first instance."""

    kind: FaultKind
    tree: int | None
    count: int
    """Mask cells, positions, or for `path` sequences."""
    position: int | None
    last_position: int | None
    sequences: Ids
    """Those whose result it changes."""
    column: int | None = None
    seen_sequences: Ids = Ids()
    """Those that own the wrong columns."""
    found: int | None = None
    expected: int | None = None
    crop: Crop | None = None

    def without_crop(self) -> "Fault":
        return replace(self, crop=None)


class Blocks(Record, frozen=True):
    empty: int = 0
    partial: int = 0
    full: int = 0

    @property
    def total(self) -> int:
        return self.empty + self.partial + self.full


class Totals(Record, frozen=True):
    """Of one dump, or of all."""

    micro_batches: int
    sequences: int
    input_tokens: int
    ideal_packed_tokens: int
    padded_tokens: int
    trees: int | None = None
    nodes: int | None = None
    packed_tokens: int | None = None
    dummy_tokens: int | None = None
    mask_true_cells: int | None = None
    mask_wrong_cells: int | None = None
    wrong_positions: int | None = None
    wrong_tokens: int | None = None
    blocks: Blocks | None = None

    @property
    def saved_tokens(self) -> int | None:
        return None if self.packed_tokens is None else self.input_tokens - self.packed_tokens

    @property
    def lost_tokens(self) -> int | None:
        return None if self.packed_tokens is None else max(self.packed_tokens - self.ideal_packed_tokens, 0)

    @property
    def padding_tokens(self) -> int | None:
        if self.packed_tokens is None or self.dummy_tokens is None:
            return None
        return self.padded_tokens - self.packed_tokens - self.dummy_tokens

    @property
    def compression_ratio(self) -> float | None:
        return self.input_tokens / self.packed_tokens if self.packed_tokens else None


class Unchecked(Record, frozen=True):
    check: Check
    reason: str


class DumpRow(Record, frozen=True):
    name: str
    call: int | None
    rank: int | None
    totals: Totals
    faulty: bool = False
    unchecked: tuple[Unchecked, ...] = ()

    @property
    def unchecked_names(self) -> list[Check]:
        return [each.check for each in self.unchecked]

    def anchor(self, tree: int | None = None) -> str:
        """The id of its block on the page, or of one of its trees. It is the same from run to run."""
        plain = self.name == f"call {self.call} rank {self.rank}"
        dump = f"call{self.call}-rank{self.rank}" if plain else f"dump-{zlib.crc32(self.name.encode()):08x}"
        return dump if tree is None else f"{dump}-tree{tree}"


class Entry(Record, frozen=True):
    """A value of `input_data` or of a micro-batch."""

    key: str
    type: str
    """A tensor's dtype, or the class of anything else."""
    shape: tuple[int, ...] | None = None
    device: str = ""


class Node(Record, frozen=True):
    start: int
    size: int
    depth: int
    """Tokens before it on its path."""
    level: int
    """Nodes before it on its path."""
    lane: int
    """Where its sequences begin, in an order of the tree's sequences that keeps every node's together."""
    sequences: Ids
    tokens: tuple[int, ...] = ()
    text: str = ""
    faulty: bool = False

    @property
    def saved_tokens(self) -> int:
        return self.size * (self.sequences.count - 1)


class SequencePath(Record, frozen=True):
    id: int
    lane: int
    length: int
    spans: tuple[tuple[int, int], ...]
    """Its places in the flat tree, as start and stop."""


class TrieShape(Record, frozen=True):
    sequences: Ids
    node_count: int
    levels: int
    input_tokens: int
    packed_tokens: int
    nodes: tuple[Node, ...] = ()
    """In pre-order. Fewer than `node_count` when the trie is folded."""
    paths: tuple[SequencePath, ...] = ()
    outline: tuple[int, ...] = ()
    """Sequence length by lane, or the longest of each equal share of the lanes."""


class MaskPicture(Record, frozen=True):
    size: int
    cell: int
    """Tokens per side of one cell of the grids."""
    density: Grid
    """0 is empty, 255 is full, and every other share lies between."""
    dumped: bool
    """False when it is the mask that the trie implies."""
    wrong: Grid | None = None
    """Bit 0: holds a wrongly true cell. Bit 1: holds a wrongly false one."""


class MicroBatch(Record, frozen=True):
    index: int
    size: int
    tokens: int | None
    entries: tuple[Entry, ...]
    blocks: Blocks | None = None
    trie: TrieShape | None = None
    mask: MaskPicture | None = None
    faults: tuple[Fault, ...] = ()


class Split(Record, frozen=True):
    """A prefix that one tree computes although another holds it already."""

    sequence: int
    tree: int
    other_sequence: int
    other_tree: int
    tokens: int


class DumpDetail(Record, frozen=True):
    row: DumpRow
    inputs: tuple[Entry, ...]
    input_count: int
    lengths: tuple[int, int, int]
    """Of the shortest, median and longest sequence."""
    micro_batches: tuple[MicroBatch, ...]
    splits: tuple[Split, ...] = ()


class DumpFault(Record, frozen=True):
    dump: str
    fault: Fault


class Unreadable(Record, frozen=True):
    dump: str
    reason: str


class RankLoad(Record, frozen=True):
    """Summed over the calls that have several ranks."""

    rank: int
    packed_tokens: int
    dummy_trees: int
    computed_blocks: int
    busiest_calls: int


class Repacking(Record, frozen=True):
    capacity: int
    sorted_rows: bool
    trees: int
    dummy_trees: int
    packed_tokens: int

    @property
    def padded_tokens(self) -> int:
        return (self.trees + self.dummy_trees) * self.capacity


class WhatIf(Record, frozen=True):
    capacity: int
    dumps: int
    """How many were replayed: those with the commonest capacity."""
    padded_tokens: int
    """What those dumps really computed."""
    longest_sequence: int
    repackings: tuple[Repacking, ...]
    too_small: tuple[int, ...] = ()

    @property
    def present(self) -> Repacking:
        return next(
            each for each in self.repackings if each.capacity == self.capacity and not each.sorted_rows
        )

    @property
    def reproduces_dumps(self) -> bool:
        """False when another packer made them, or their dummy trees answer to ranks that were not read."""
        return self.present.padded_tokens == self.padded_tokens

    @property
    def best(self) -> Repacking:
        """Of those that compute the least, the one that needs the smallest change."""
        return min(
            self.repackings, key=lambda r: (r.padded_tokens, abs(r.capacity - self.capacity), r.sorted_rows)
        )


class TreeFacts(Record, frozen=True):
    dump_count: int
    faulty_count: int
    totals: Totals
    checked: dict[Check, int]
    """How many dumps each check ran on."""
    dumps: tuple[DumpRow, ...]
    details: tuple[DumpDetail, ...]
    faults: tuple[DumpFault, ...] = ()
    fault_count: int = 0
    unreadable: tuple[Unreadable, ...] = ()
    unreadable_count: int = 0
    ranks: tuple[RankLoad, ...] = ()
    rank_count: int = 0
    rank_imbalance: float | None = None
    what_if: WhatIf | None = None
    tokens_shown: bool = True
