"""Reads each form of mask that a dump can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.archive import Archive
from reportgen.collectors.tree.facts import BLOCK
from reportgen.collectors.tree.masks.base import (
    Bits,
    Mask,
    MaskInMemory,
    bands,
    cells_of_blocks,
    first_of_repeats,
    listed_blocks,
)
from reportgen.collectors.tree.masks.find import BITS_KEY, BLOCK_SIZE_KEY, TRITON_FIELDS, fields_of
from reportgen.collectors.tree.masks.sparse import fill_from_sparse, sparse_shape
from reportgen.collectors.tree.tensors import Tensor, are_sizes, as_tensor
from reportgen.collectors.tree.trie import Layout
from reportgen.core.text import one_line
from reportgen.core.unpickle import Placeholder
from reportgen.errors import InputError

_WORD = 64
"""AReaL's Triton kernel keeps 64 cells in each integer."""
_HIDING_BIAS = -20
"""An additive mask hides a token only below this. A smaller penalty, as in `mask - 1`, leaves it visible."""


class _Reader:
    """Reads the parts of one mask, and checks their shapes against the micro-batch."""

    def __init__(self, archive: Archive, size: int, what: str) -> None:
        self.archive, self.size, self.what = archive, size, what

    def check_shape(self, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if found[-len(wanted) :] != wanted or set(found[: -len(wanted)]) - {1}:
            raise InputError(
                f"{self.archive.name}: {self.what} has the shape {one_line(str(list(found)), 80)}, but its "
                f"input_ids need {list(wanted)}"
            )

    def tensor(self, value: object, dimensions: int, shape: tuple[int, ...] = ()) -> Tensor:
        tensor = as_tensor(value)
        if tensor is None:
            raise ValueError
        if shape:
            tensor = first_of_repeats(tensor, tensor.strides)
            self.check_shape(tensor.shape, shape)
        if len((tensor := tensor.squeezed(dimensions)).shape) != dimensions:
            raise ValueError
        self.archive.admit(tensor, self.what)
        return tensor

    def integers(self, value: object, dimensions: int) -> NDArray[np.int64]:
        tensor = self.tensor(value, dimensions)
        self.archive.limits.check("loaded_bytes", 8 * tensor.count, f"{self.archive.name}: {self.what}")
        return self.archive.read(tensor).astype(np.int64)

    def empty_bits(self) -> Bits:
        self.archive.limits.check("loaded_bytes", self.size**2 // 8, f"{self.archive.name}: {self.what}")
        return np.zeros((self.size, -(-self.size // 8)), np.uint8)


class _Dense(Mask):
    def __init__(self, reader: _Reader, value: object) -> None:
        self.size, self._archive = reader.size, reader.archive
        self.tensor = reader.tensor(value, 2, (self.size, self.size))
        # An additive mask holds 0 where attention is allowed, and its first row forbids nearly everything.
        first_row = self.tensor.narrow(0, 0, 1)
        self._additive = "float" in self.tensor.dtype and bool((self._archive.read(first_row) < 0).any())

    def allowed(self, part: Tensor) -> NDArray[Any]:
        values = self._archive.read(part)
        if values.itemsize > 1:
            values = values >= _HIDING_BIAS if self._additive else values != 0
        return values

    def rows(self, top: int, stop: int) -> Bits:
        return np.packbits(self.allowed(self.tensor.narrow(0, top, stop)), axis=1)


def _dense(reader: _Reader, value: object) -> Mask:
    mask = _Dense(reader, value)
    if not 0 < mask.tensor.strides[0] < mask.tensor.strides[1]:
        return mask
    # It is stored by columns, so each band of rows would read the whole file. One pass gathers the bits.
    bits = reader.empty_bits()
    for left, stop in bands(mask.size):
        columns = np.ascontiguousarray(mask.allowed(mask.tensor.narrow(1, left, stop)))
        bits[:, left // 8 : -(-stop // 8)] = np.packbits(columns, axis=1)
    return MaskInMemory(bits)


class _StoredBits(Mask):
    def __init__(self, reader: _Reader, value: object) -> None:
        self.size, self._archive = reader.size, reader.archive
        self._tensor = reader.tensor(value, 2, (self.size, -(-self.size // 8)))

    def rows(self, top: int, stop: int) -> Bits:
        return self._archive.read(self._tensor.narrow(0, top, stop)).astype(np.uint8, copy=False)


class _Intervals(Mask):
    """AReaL's compact mask for Megatron: each token's number in pre-order, and the end of its subtree."""

    def __init__(self, reader: _Reader, value: object) -> None:
        self.size = reader.size
        self._number, self._end = reader.integers(value, 2).T.astype(np.int32, order="C")

    def rows(self, top: int, stop: int) -> Bits:
        number = self._number[top:stop, None]
        not_later = np.arange(self.size) <= np.arange(top, stop)[:, None]
        return np.packbits(
            not_later & (self._number >= 0) & (self._number <= number) & (number < self._end), axis=1
        )


class _TritonData(Mask):
    """AReaL's `TreeAttentionData`. The kernel reads a word of cells only if its block is listed."""

    def __init__(self, reader: _Reader, fields: Mapping[Any, Any], layout: Layout) -> None:
        self.size, self._archive, self._layout = reader.size, reader.archive, layout
        words = -(-self.size // _WORD)
        self._words = reader.tensor(fields["packed_mask"], 2, (self.size, words))
        indices, offsets = reader.integers(fields["kv_indices"], 1), reader.integers(fields["kv_offsets"], 1)
        self._listed = np.zeros((-(-self.size // BLOCK), words), np.bool_)
        for block, listed in enumerate(self._listed):
            listed[indices[offsets[block] : offsets[block + 1]]] = True

    def rows(self, top: int, stop: int) -> Bits:
        words = self._archive.read(self._words.narrow(0, top, stop)).astype("<u8", order="C")
        words[~self._listed[np.arange(top, stop) // BLOCK]] = 0
        cells = np.unpackbits(words.view(np.uint8), axis=1, count=self.size, bitorder="little")
        # In this form AReaL lets each padding token see itself, which harms no sequence.
        padding = np.flatnonzero(self._layout.owner[top:stop] < 0)
        cells[padding, top + padding] = 0
        return np.packbits(cells, axis=1)


class _PickledBlockMask(Mask):
    """Its full and empty blocks are data. Inside a partial block a function decides, and we run no code."""

    def __init__(self, reader: _Reader, fields: Mapping[Any, Any], layout: Layout) -> None:
        self.size, self._layout = reader.size, layout
        height, width = self._block_size = fields[BLOCK_SIZE_KEY]
        if not are_sizes(height, width, *fields["seq_lengths"]) or not height * width:
            raise ValueError
        reader.check_shape(tuple(fields["seq_lengths"]), (self.size, self.size))
        rows, columns = -(-self.size // height), -(-self.size // width)
        reader.archive.limits.check("loaded_bytes", rows * columns, f"{reader.archive.name}: {reader.what}")

        def grid(prefix: str) -> NDArray[np.bool_]:
            if fields.get(f"{prefix}_indices") is None:
                return np.zeros((rows, columns), np.bool_)
            counts = reader.integers(fields[f"{prefix}_num_blocks"], 1).reshape(rows)
            return listed_blocks(counts, reader.integers(fields[f"{prefix}_indices"], 2), columns)

        self._partial, self._full = grid("kv"), grid("full_kv")
        function = fields.get("mask_mod")
        self.complete = isinstance(function, Placeholder) and function.name.endswith(
            "flex_attention.noop_mask"
        )

    def rows(self, top: int, stop: int) -> Bits:
        partial = cells_of_blocks(self._partial, self._block_size, top, stop, self.size)
        if not self.complete:
            partial &= self._layout.sees(slice(top, stop), slice(None))
        return np.packbits(
            partial | cells_of_blocks(self._full, self._block_size, top, stop, self.size), axis=1
        )


def open_mask(archive: Archive, value: object, size: int, layout: Layout | None, what: str) -> Mask | None:
    """Returns None if the value is of no form that can be read, or of one that needs the missing trie."""
    archive.limits.check("expanded_bytes", size**2, f"{archive.name}: {what}")
    reader, fields = _Reader(archive, size, what), fields_of(value)
    try:
        if tensor := as_tensor(value):
            compact = size > 2 and tensor.shape == (size, 2) and tensor.dtype == "int32"
            return _Intervals(reader, value) if compact else _dense(reader, value)
        if (shape := sparse_shape(value)) is not None and isinstance(value, Placeholder):
            reader.check_shape(shape, (size, size))
            fill_from_sparse(bits := reader.empty_bits(), archive, value, what)
            return MaskInMemory(bits)
        if BITS_KEY in fields:
            return _StoredBits(reader, fields[BITS_KEY])
        if layout and all(name in fields for name in TRITON_FIELDS):
            return _TritonData(reader, fields, layout)
        if layout and "kv_num_blocks" in fields:
            return _PickledBlockMask(reader, fields, layout)
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f"{archive.name}: the parts of {what} do not fit together; dump it again with `reportgen.write_dump`"
        ) from None
    return None
