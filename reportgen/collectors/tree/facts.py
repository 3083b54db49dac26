"""What a report keeps of tree-packing dumps. None stands for "unknown"; positions count from 0."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import astuple, replace

from reportgen.core.text import and_more
from reportgen.model import Record

BLOCK = 128
"""Side of the blocks that block-sparse attention skips or computes whole."""

FaultKind = Literal[
    "leak",
    "future",
    "padding",
    "missing",
    "position",
    "packed_token",
    "left_padding",
    "trie_token",
    "path",
    "replaced_positions",
    "value",
    "shape",
    "not_finite",
    "not_finite_input",
]
Check = Literal["mask", "positions", "tokens", "values"]
CHECK_NAMES: dict[Check, str] = {
    "mask": "Mask",
    "positions": "Position ids",
    "tokens": "Tokens",
    "values": "Other tensors",
}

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
    "replaced_positions": "position ids replaced by the input's",
    "value": "wrong value",
    "shape": "wrong shape",
    "not_finite": "NaN or infinity",
    "not_finite_input": "the input's NaN or infinity",
}


def sum_if_known(values: Iterable[int | None]) -> int | None:
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


class Ids(Record, frozen=True):
    """A set of sequence ids."""

    count: int = 0
    runs: tuple[tuple[int, int], ...] = ()
    """Its first runs of consecutive ids, both ends inclusive."""

    def __str__(self) -> str:
        """Such as `#3, #7-#9`. The mark keeps an id from being read as a count."""
        return self.listed("#")

    @property
    def owners(self) -> str:
        """For the ids that own some positions. Only padding has none."""
        return str(self) if self.count else "padding"

    def listed(self, mark: str) -> str:
        shown = ", ".join(
            f"{mark}{first}" + ("" if first == last else f"{', ' if first + 1 == last else '-'}{mark}{last}")
            for first, last in self.runs
        )
        more = self.count - sum(last - first + 1 for first, last in self.runs)
        return and_more([shown or "none"], 1, total=1 + more)


class Grid(Record, frozen=True):
    """A square of bytes, row by row."""

    side: int
    zlib_base64: str

    @classmethod
    def of(cls, side: int, cells: bytes) -> "Grid":
        return cls(side, b64encode(zlib.compress(cells)).decode("ascii"))

    def cells(self) -> bytes:
        # The stated side limits how much a stored report can make us decompress.
        return zlib.decompressobj().decompress(
            b64decode(self.zlib_base64), max(min(self.side, 1 << 15) ** 2, 1)
        )


class Crop(Record, frozen=True):
    """Single cells around a wrong one: `.` false, `#` true, `+` wrongly true, `-` wrongly false."""

    top: int
    left: int
    rows: tuple[str, ...]


class CellRun(Record, frozen=True):
    """Wrong cells that touch each other. Their rows lie in one trie node, and so do their columns."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    """The first and the last, as for `rows`. Not every cell between them need be wrong."""
    cells: int
    sequences: Ids
    """The sequences that own the rows. There are none in padding."""
    seen_sequences: Ids

    @property
    def place(self) -> str:
        return ", ".join(
            f"{name} {first}" if first == last else f"{name}s {first}-{last}"
            for name, (first, last) in (("row", self.rows), ("column", self.columns))
        )


class Fault(Record, frozen=True):
    """Everything of one kind that is wrong in one tree, with the first instance."""

    kind: FaultKind
    tree: int | None
    count: int
    """Mask cells, positions or values. For `path`, sequences."""
    position: int | None
    last_position: int | None
    sequences: Ids
    """The sequences whose result it changes."""
    column: int | None = None
    seen_sequences: Ids = Ids()
    """The sequences that own the wrong columns."""
    found: int | None = None
    expected: int | None = None
    crop: Crop | None = None
    runs: tuple[CellRun, ...] = ()
    """The first runs of wrong mask cells."""
    key: str = ""
    """The tensor with wrong values, such as `loss_mask`."""
    example: str = ""
    """Where its first wrong value is and what it holds, or how its shape is wrong."""

    @property
    def name(self) -> str:
        return f"{FAULT_NAMES[self.kind]} in {self.key}" if self.key else FAULT_NAMES[self.kind]

    def without_crop(self) -> "Fault":
        return replace(self, crop=None)


class Blocks(Record, frozen=True):
    empty: int = 0
    partial: int = 0
    full: int = 0

    @property
    def total(self) -> int:
        return self.empty + self.partial + self.full

    @property
    def computed(self) -> int:
        return self.partial + self.full

    @classmethod
    def summed(cls, parts: Sequence["Blocks | None"]) -> "Blocks | None":
        columns = zip(*(astuple(part) for part in parts if part), strict=True)
        return None if None in parts else cls(*map(sum, columns))


class Totals(Record, frozen=True):
    """The sums of one dump, or of all dumps."""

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
    wrong_values: int | None = None
    not_finite_values: int | None = None

    @property
    def dummy_trees(self) -> int | None:
        return None if self.trees is None else self.micro_batches - self.trees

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
    def padding_percent(self) -> float | None:
        """It includes the dummy trees."""
        if self.packed_tokens is None or not self.padded_tokens:
            return None
        return 100 * (self.padded_tokens - self.packed_tokens) / self.padded_tokens

    @property
    def compression_ratio(self) -> float | None:
        return self.input_tokens / self.packed_tokens if self.packed_tokens else None

    @property
    def effective_ratio(self) -> float | None:
        return self.input_tokens / self.padded_tokens if self.padded_tokens else None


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
    replicas: Ids = Ids()
    """The other ranks that dumped exactly the same. They have no row of their own."""
    replica_of: str = ""
    """The dump that is counted in its place. Such a replica has a row only if it differs or is damaged."""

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
    """The row of its first sequence in the picture. The sequences of a node have adjacent lanes."""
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
    """A prefix that one tree computes although another tree already holds it."""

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
    """The lengths of the shortest, the median and the longest sequence."""
    micro_batches: tuple[MicroBatch, ...]
    splits: tuple[Split, ...] = ()


class DumpFault(Record, frozen=True):
    dump: str
    fault: Fault


class Unreadable(Record, frozen=True):
    dump: str
    reason: str


class ReplicaDifference(Record, frozen=True):
    dump: str
    reference: str
    """The dump that it should equal."""
    agreeing: int
    """How many ranks dumped the same as the reference, which is one of them."""
    parts: tuple[str, ...]
    """What differs, with tensor names in backticks."""


class BetweenRanks(Record, frozen=True):
    """Prefixes that several ranks of one call hold, summed over the calls."""

    lost_tokens: int
    avoidable_tokens: int
    """The part that regrouping removes. A prefix that all sequences share must stay on every rank."""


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
    regrouped: bool = False
    """The rows of each call were sorted across its ranks, and each rank got one part of them."""

    @property
    def padded_tokens(self) -> int:
        return (self.trees + self.dummy_trees) * self.capacity

    @property
    def padding_tokens(self) -> int:
        return self.trees * self.capacity - self.packed_tokens

    @property
    def dummy_tokens(self) -> int:
        return self.dummy_trees * self.capacity


class WhatIf(Record, frozen=True):
    capacity: int
    dumps: int
    """How many were replayed: those with the most common capacity."""
    padded_tokens: int
    """What those dumps really computed."""
    longest_sequence: int
    repackings: tuple[Repacking, ...]
    too_small: tuple[int, ...] = ()
    block_size: int = BLOCK
    """Only its multiples were tried, as the packer refuses other capacities."""

    @property
    def present(self) -> Repacking:
        return next(
            each for each in self.repackings if each.capacity == self.capacity and not each.sorted_rows
        )

    @property
    def reproduces_dumps(self) -> bool:
        """False if another packer made them, or if their dummy trees were added for ranks that were not read."""
        return self.present.padded_tokens == self.padded_tokens

    @property
    def best(self) -> Repacking:
        return self.best_of(self.repackings)

    def label(self, repacking: Repacking) -> str:
        if repacking.sorted_rows:
            return f"{repacking.capacity:,}, rows {'regrouped across ranks' if repacking.regrouped else 'sorted'}"
        return f"{repacking.capacity:,}" + (", as now" if repacking.capacity == self.capacity else "")

    def best_of(self, repackings: Iterable[Repacking]) -> Repacking:
        """The one that computes the least. Among equals, the one that needs the smallest change."""
        return min(
            (self.present, *repackings),
            key=lambda r: (r.padded_tokens, abs(r.capacity - self.capacity), r.regrouped, r.sorted_rows),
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
    replica_count: int | None = None
    """Dumps that are left out of the totals, because another rank packed the same batch."""
    differences: tuple[ReplicaDifference, ...] = ()
    difference_count: int = 0
    between_ranks: BetweenRanks | None = None
    checked_keys: tuple[str, ...] = ()
    """The first names of the other tensors that were checked, such as `loss_mask`."""

    incomplete: str = ""
    """Which dumps the totals lack, as a clause."""

    @property
    def counted_dumps(self) -> int:
        """`dump_count` also includes the replicas that have a row of their own."""
        return self.dump_count - sum(bool(row.replica_of) for row in self.dumps)
