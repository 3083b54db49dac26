"""The contents of a dump's two files, checked against the layout that the packer writes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.archive import Archive, read_whole
from reportgen.collectors.tree.facts import BLOCK, Entry
from reportgen.collectors.tree.masks.find import BLOCK_SIZE_KEY, fields_of, find_mask
from reportgen.collectors.tree.masks.sparse import sparse_shape
from reportgen.collectors.tree.nested import Flattener
from reportgen.collectors.tree.tensors import Tensor, are_sizes, as_tensor
from reportgen.collectors.tree.trie import Integers, is_trie_node
from reportgen.core.limits import MIB, Limits
from reportgen.core.text import one_line
from reportgen.core.unpickle import Placeholder, unpickle
from reportgen.core.wrappers import wrapper_problem_in
from reportgen.errors import InputError

_MAX_ENTRIES = 24
_BYTES_PER_POSITION = 48
_BYTES_PER_SEQUENCE = 256
_BYTES_PER_MICRO_BATCH = 16_384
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

    def __getitem__(self, row: int) -> Integers:
        return self.tokens[self.offsets[row] : self.offsets[row] + self.lengths[row]]


@dataclass(frozen=True)
class PackedBatch:
    entries: tuple[Entry, ...]
    input_ids: Tensor
    position_ids: Tensor | None
    """None if they were not dumped, or if the input's replaced them and do not fit the tree."""
    replacing_positions: Tensor | None
    """The micro-batch's `position_ids`, if their shape shows that they were taken from the input."""
    mask: object
    """As it was unpickled, or None."""
    root: object
    """The trie that the micro-batch itself holds, if any."""
    others: Mapping[str, Tensor]
    """The remaining values, such as `loss_mask`, by their paths."""

    @property
    def size(self) -> int:
        return self.input_ids.shape[0]


@dataclass(frozen=True)
class Dump:
    inputs: tuple[Entry, ...]
    input_count: int
    input_ids: Tensor
    valid: Tensor
    """The input's `attention_mask`."""
    sequences: Sequences
    batches: tuple[PackedBatch, ...]
    others: Mapping[str, Tensor]
    block_size: int
    """The packer takes only capacities that are multiples of it."""


def read_dump(archive: Archive) -> Dump:
    match contents := archive.contents():
        case {"input_data": dict() as inputs, "output_mbs": list() | tuple() as batches}:
            input_ids = _required(archive, inputs, "input_ids", "input_data", 2)
            valid = _required(archive, inputs, "attention_mask", "input_data", 2)
            _same_shape(archive, valid, input_ids.shape, "input_data.attention_mask")
            archive.limits.check(
                "loaded_bytes",
                len(batches) * _BYTES_PER_MICRO_BATCH,
                f"{archive.name}: its list of micro-batches",
            )
            has_positions = inputs.get("position_ids") is not None
            flattener = Flattener(archive.name, archive.limits)
            others = flattener.others(inputs)
            packed = tuple(
                _batch(archive, batch, f"output_mbs[{at}]", has_positions, flattener)
                for at, batch in enumerate(batches)
            )
            sequences = _sequences(archive, input_ids, valid)
            return Dump(
                _entries(inputs),
                len(inputs),
                input_ids,
                valid,
                sequences,
                packed,
                others,
                _block_size(contents, packed),
            )
    raise InputError(
        f"{archive.name}: this is not a tree-packing dump, which is a dict with the dict `input_data` and "
        "the list `output_mbs`; write one with `reportgen.write_dump`"
    )


def _block_size(contents: dict[Any, Any], batches: Sequence[PackedBatch]) -> int:
    """As a BlockMask or `write_dump` recorded it, or else the packer's default."""
    capacity = max((batch.size for batch in batches), default=0)
    for record in (*(batch.mask for batch in batches), contents):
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


def row_chunks(tensor: Tensor) -> Iterator[slice]:
    """Ranges of its first axis that hold about a million values each."""
    rows = tensor.shape[0]
    step = max(MIB * rows // max(tensor.count, 1), 1)
    return (slice(top, min(top + step, rows)) for top in range(0, rows, step))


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


def _optional(
    archive: Archive, values: dict[Any, Any], key: str, where: str, dimensions: int
) -> Tensor | None:
    tensor = as_tensor(values.get(key))
    if tensor is None:
        return None
    tensor = tensor.squeezed(dimensions)
    if len(tensor.shape) != dimensions:
        shape = one_line(str(list(tensor.shape)), 80)
        raise InputError(
            f"{archive.name}: {where}.{key} has the shape {shape}, which the packer never writes"
        )
    if key.endswith("_ids") and "int" not in tensor.dtype:
        raise InputError(f"{archive.name}: {where}.{key} is {one_line(tensor.dtype, 40)}, not integers")
    archive.admit(tensor, f"{where}.{key}")
    return tensor


def _required(archive: Archive, values: dict[Any, Any], key: str, where: str, dimensions: int) -> Tensor:
    tensor = _optional(archive, values, key, where, dimensions)
    if tensor is None:
        raise InputError(
            f"{archive.name}: {where} has no tensor `{key}`; dump the packer's whole input and output"
        )
    return tensor


def _same_shape(archive: Archive, tensor: Tensor | None, shape: tuple[int, ...], what: str) -> None:
    if tensor and tensor.shape != shape:
        raise InputError(
            f"{archive.name}: {what} has the shape {list(tensor.shape)}, but its input_ids need {list(shape)}"
        )


def _batch(
    archive: Archive, batch: object, where: str, input_has_positions: bool, flattener: Flattener
) -> PackedBatch:
    if not isinstance(batch, dict):
        raise InputError(
            f"{archive.name}: {where} is not a dict of tensors; dump the `mbs` of the packer's output"
        )
    input_ids = _required(archive, batch, "input_ids", where, 1)
    size = input_ids.shape[0]
    # The packer writes the tree's ids as [1, N]. It then adds every key of the input, which overwrites them.
    positions = as_tensor(batch.get("position_ids"))
    replacing = positions if input_has_positions and positions and positions.shape != (1, size) else None
    fits = replacing is None or replacing.shape == (size,)
    position_ids = _optional(archive, batch, "position_ids", where, 1) if fits else None
    if not size:
        raise InputError(f"{archive.name}: {where}.input_ids is empty, which the packer never writes")
    working_bytes = size * _BYTES_PER_POSITION + (size // BLOCK) ** 2 * 8
    archive.limits.check("loaded_bytes", working_bytes, f"{archive.name}: the length of {where}")
    _same_shape(archive, position_ids, (size,), f"{where}.position_ids")
    root = batch.get("trie_node")
    return PackedBatch(
        entries=_entries(batch),
        input_ids=input_ids,
        position_ids=position_ids,
        replacing_positions=replacing,
        mask=find_mask(batch),
        root=root if is_trie_node(root) else None,
        others=flattener.others(batch),
    )


def _sequences(archive: Archive, input_ids: Tensor, valid: Tensor) -> Sequences:
    rows, width = input_ids.shape
    what = f"{archive.name}: input_data.input_ids"
    held_bytes = rows * _BYTES_PER_SEQUENCE + width * 8
    archive.limits.check("loaded_bytes", held_bytes, what)
    pieces = [np.empty(0, np.int64)]
    lengths, displaced = np.zeros(rows, np.int64), np.zeros(rows, np.bool_)
    for chunk in row_chunks(input_ids):
        kept = archive.read(valid.narrow(0, chunk.start, chunk.stop)) != 0
        lengths[chunk] = kept.sum(axis=1)
        displaced[chunk] = (kept[:, 1:] > kept[:, :-1]).any(axis=1)
        tokens = archive.read(input_ids.narrow(0, chunk.start, chunk.stop))
        pieces.append(tokens[kept].astype(np.int64, copy=False))
        held_bytes += pieces[-1].nbytes
        archive.limits.check("loaded_bytes", held_bytes, what)
    return Sequences(np.concatenate(pieces), np.cumsum(lengths) - lengths, lengths, displaced)


class Fingerprint:
    """Short hashes of a dump's parts, so that ranks can be compared without keeping their data."""

    def __init__(self) -> None:
        self.parts: dict[str, bytes] = {}
        """By the words that name the part in a finding."""

    def add(self, part: str, *pieces: NDArray[Any] | bytes) -> None:
        digest = sha256(self.parts.get(part, b""))
        for piece in pieces:
            digest.update(piece if isinstance(piece, bytes) else piece.tobytes())
        self.parts[part] = digest.digest()[:12]
