"""The contents of a dump's two files, checked against the layout that the packer writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.archive import Archive, read_whole
from reportgen.collectors.tree.facts import BLOCK, Entry
from reportgen.collectors.tree.masks.forms import BLOCK_SIZE_KEY, fields_of, find_mask
from reportgen.collectors.tree.nested import Flattener
from reportgen.collectors.tree.tensors import Tensor, are_sizes, as_tensor, sparse_shape
from reportgen.collectors.tree.trie import Integers, is_trie_node
from reportgen.core.limits import Limits
from reportgen.core.text import one_line
from reportgen.core.unpickle import Placeholder, unpickle
from reportgen.core.wrappers import wrapper_problem_in
from reportgen.errors import InputError

_MAX_ENTRIES = 24
_BYTES_PER_POSITION = 48
_BYTES_PER_SEQUENCE = 256
_BYTES_PER_MICRO_BATCH = 16_384
TOKEN = np.dtype(">u4")
"""32 bits hold the ids of any vocabulary."""
INPUT = "the input's tokens"


@dataclass(frozen=True)
class Sequences:
    """The rows of `input_data` under its mask, end to end."""

    tokens: Integers
    offsets: Integers
    lengths: Integers
    displaced: NDArray[np.bool_]
    """Rows with padding before or between their tokens."""

    def __len__(self) -> int:
        return len(self.lengths)

    def sortable_rows(self) -> list[bytes]:
        """Each row's tokens as big-endian bytes, which sort as the lists of tokens would."""
        return [row.astype(TOKEN).tobytes() for row in np.split(self.tokens, self.offsets)[1:]]


class PackedBatch:
    def __init__(
        self, archive: Archive, batch: object, where: str, has_positions: bool, flattener: Flattener
    ) -> None:
        """`has_positions` says whether the input has `position_ids`."""
        if not isinstance(batch, dict):
            archive.fail(f"{where} is not a dict of tensors; dump the `mbs` of the packer's output")
        self.input_ids = _tensor(archive, batch, where, "input_ids", 1)
        self.size = size = self.input_ids.shape[0]
        if not size:
            archive.fail(f"{where}.input_ids is empty, which the packer never writes")
        archive.check_memory(size * _BYTES_PER_POSITION + (size // BLOCK) ** 2 * 8, f"the length of {where}")
        # The packer writes the tree's ids as [1, N]. It then adds every key of the input, which overwrites them.
        positions = as_tensor(batch.get("position_ids"))
        self.replacing_positions = (
            positions if has_positions and positions and positions.shape != (1, size) else None
        )
        """Its `position_ids`, if their shape shows that they were taken from the input."""
        fits = positions and (not self.replacing_positions or positions.shape == (size,))
        self.position_ids = _tensor(archive, batch, where, "position_ids", 1, (size,)) if fits else None
        """None if they were not dumped, or if the input's replaced them and do not fit the tree."""
        self.entries = _entries(batch)
        self.mask = find_mask(batch)
        """As it was unpickled, or None."""
        self.root = root if is_trie_node(root := batch.get("trie_node")) else None
        self.others = flattener.others(batch)
        """The remaining values, such as `loss_mask`, by their paths."""


class Dump:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        match contents := archive.contents():
            case {"input_data": dict() as inputs, "output_mbs": list() | tuple() as batches}:
                self.inputs, self.input_count = _entries(inputs), len(inputs)
            case _:
                archive.fail(
                    "this is not a tree-packing dump, which is a dict with the dict `input_data` and the list "
                    "`output_mbs`; write one with `reportgen.write_dump`"
                )
        self.input_ids = _tensor(archive, inputs, "input_data", "input_ids", 2)
        self.valid = _tensor(archive, inputs, "input_data", "attention_mask", 2, self.input_ids.shape)
        archive.check_memory(len(batches) * _BYTES_PER_MICRO_BATCH, "its list of micro-batches")
        has_positions, flattener = inputs.get("position_ids") is not None, Flattener(archive)
        self.others = flattener.others(inputs)
        self.batches = [
            PackedBatch(archive, batch, f"output_mbs[{at}]", has_positions, flattener)
            for at, batch in enumerate(batches)
        ]
        self.sequences = _sequences(archive, self.input_ids, self.valid)
        self.has_all_masks = all(batch.mask is not None for batch in self.batches)
        self.capacity = max((batch.size for batch in self.batches), default=0)
        self.block_size = _block_size([*(batch.mask for batch in self.batches), contents], self.capacity)
        """The packer takes only capacities that are multiples of it."""


def _block_size(records: Sequence[object], capacity: int) -> int:
    """As a BlockMask or `write_dump` recorded it, or else the packer's default."""
    for record in records:
        match fields_of(record).get(BLOCK_SIZE_KEY):
            case (_, size) | size if are_sizes(size) and size and capacity % size == 0:
                return int(size)
    return math.gcd(capacity, BLOCK)


def read_roots(path: Path, name: str, limits: Limits, batch_count: int) -> list[object]:
    data = read_whole(path, name, limits)
    if problem := wrapper_problem_in(data[:512], path.name) if data else "the file is empty; dump it again":
        raise InputError(f"{name}: {problem}")
    roots = unpickle(data, name, limits)
    if not isinstance(roots, list | tuple) or not all(map(is_trie_node, roots)):
        raise InputError(f"{name}: this is not a list of trie nodes; write it with `reportgen.write_dump`")
    if len(roots) != batch_count:
        raise InputError(
            f"{name}: the number of tries, {len(roots):,}, is not that of the micro-batches, "
            f"{batch_count:,}; both files must come from one call"
        )
    return list(roots)


def _entries(values: dict[Any, Any]) -> tuple[Entry, ...]:
    return tuple(_entry(key, value) for key, value in islice(values.items(), _MAX_ENTRIES))


def _entry(key: object, value: object) -> Entry:
    """Says what a value is and never what it holds, which may be a prompt."""
    label = one_line(key if isinstance(key, str) else f"({type(key).__name__} key)", 80)
    if tensor := as_tensor(value):
        return Entry(label, one_line(tensor.dtype, 40), tensor.shape, one_line(tensor.device, 40))
    if (shape := sparse_shape(value)) is not None:
        return Entry(label, "sparse tensor", shape)
    return Entry(label, one_line(value.name, 80) if isinstance(value, Placeholder) else type(value).__name__)


def _tensor(
    archive: Archive,
    values: dict[Any, Any],
    where: str,
    key: str,
    dimensions: int,
    shape: tuple[int, ...] = (),
) -> Tensor:
    if (tensor := as_tensor(values.get(key))) is None:
        archive.fail(f"{where} has no tensor `{key}`; dump the packer's whole input and output")
    tensor, what = tensor.squeezed(dimensions), f"{where}.{key}"
    if len(tensor.shape) != dimensions:
        archive.fail(
            f"{what} has the shape {one_line(str(list(tensor.shape)), 80)}, which the packer never writes"
        )
    if key.endswith("_ids") and "int" not in tensor.dtype:
        archive.fail(f"{what} is {one_line(tensor.dtype, 40)}, not integers")
    archive.admit(tensor, what)
    if shape and tensor.shape != shape:
        archive.fail(f"{what} has the shape {list(tensor.shape)}, but its input_ids need {list(shape)}")
    return tensor


def _sequences(archive: Archive, input_ids: Tensor, valid: Tensor) -> Sequences:
    rows, width = input_ids.shape
    held_bytes = rows * _BYTES_PER_SEQUENCE + width * 8
    archive.check_memory(held_bytes, "input_data.input_ids")
    pieces = [np.empty(0, np.int64)]
    lengths, displaced = np.zeros(rows, np.int64), np.zeros(rows, np.bool_)
    for chunk in input_ids.row_chunks():
        kept = archive.read(valid, chunk) != 0
        lengths[chunk] = kept.sum(axis=1)
        displaced[chunk] = (kept[:, 1:] > kept[:, :-1]).any(axis=1)
        pieces.append(archive.read(input_ids, chunk)[kept].astype(np.int64, copy=False))
        held_bytes += pieces[-1].nbytes
        archive.check_memory(held_bytes, "input_data.input_ids")
    return Sequences(np.concatenate(pieces), np.cumsum(lengths) - lengths, lengths, displaced)


class Fingerprint(dict[str, bytes]):
    """Short hashes of a dump's parts, by their names in a finding. They compare ranks without their data."""

    def add(self, part: str, *pieces: NDArray[Any] | bytes) -> None:
        digest = sha256(self.get(part, b""))
        for piece in pieces:
            digest.update(piece if isinstance(piece, bytes) else piece.tobytes())
        self[part] = digest.digest()[:12]
