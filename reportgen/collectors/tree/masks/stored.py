"""Reads each form of mask that a dump can hold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reportgen.collectors.tree.archive import Archive
from reportgen.collectors.tree.facts import BLOCK
from reportgen.collectors.tree.masks import forms
from reportgen.collectors.tree.masks.forms import Bits, Cells, Mask
from reportgen.collectors.tree.tensors import Tensor, are_sizes, as_tensor, sparse_shape
from reportgen.collectors.tree.trie import Integers, Layout
from reportgen.core.text import one_line
from reportgen.core.unpickle import Placeholder

_WORD = 64
"""AReaL's Triton kernel keeps 64 cells in each integer."""
_HIDING_BIAS = -20
"""An additive mask hides a token only below this. A smaller penalty, as in `mask - 1`, leaves it visible."""
_CELLS_PER_READ = 1 << 18
_COMPRESSED_LAYOUTS = ("csr", "csc", "bsr", "bsc")


@dataclass(frozen=True)
class MaskReader:
    """For the mask of one micro-batch. Its private methods raise ValueError if parts do not fit together."""

    archive: Archive
    size: int
    what: str

    def open(self, value: object, layout: Layout | None) -> Mask | None:
        """Returns None if the value is of no form that can be read, or of one that needs the missing trie."""
        size, fields = self.size, forms.fields_of(value)
        self.archive.limits.check("expanded_bytes", size**2, f"{self.archive.name}: {self.what}")
        try:
            if tensor := as_tensor(value):
                compact = size > 2 and tensor.shape == (size, 2) and tensor.dtype == "int32"
                return self._intervals(value) if compact else self._dense(value)
            if (shape := sparse_shape(value)) is not None and isinstance(value, Placeholder):
                self._check_shape(shape, (size, size))
                return self._sparse(*value.arguments)
            if forms.BITS_KEY in fields:
                bits = self._tensor(fields[forms.BITS_KEY], 2, (size, -(-size // 8)))
                return Mask(size, lambda band: self.archive.read(bits, band).astype(np.uint8, copy=False))
            if layout and all(name in fields for name in forms.TRITON_FIELDS):
                return self._triton_data(fields, layout)
            if layout and "kv_num_blocks" in fields:
                return self._block_mask(fields, layout)
        except (ValueError, LookupError, TypeError):
            self.archive.fail(
                f"the parts of {self.what} do not fit together; dump it again with `reportgen.write_dump`"
            )
        return None

    def _dense(self, value: object) -> Mask:
        tensor = self._tensor(value, 2, (self.size, self.size))
        # An additive mask holds 0 where attention is allowed, and its first row forbids nearly everything.
        # Among integers, -1 can also be true.
        first_row = self.archive.read(tensor, slice(0, 1)).astype(np.float64)
        is_additive = (first_row < (0 if "float" in tensor.dtype else _HIDING_BIAS)).any()

        def bits_of(axis: int, band: slice) -> Bits:
            values = self.archive.read(tensor.narrow(axis, band.start, band.stop))
            if is_additive or values.itemsize > 1:
                values = values >= _HIDING_BIAS if is_additive else values != 0
            return np.packbits(np.ascontiguousarray(values), axis=1)

        if not 0 < tensor.strides[0] < tensor.strides[1]:
            return Mask(self.size, lambda band: bits_of(0, band))
        # It is stored by columns, so each band of rows would read the whole file. One pass gathers the bits.
        bits = self._empty_bits()
        for band in forms.bands(self.size):
            bits[:, band.start // 8 : -(-band.stop // 8)] = bits_of(1, band)
        return Mask(self.size, bits.__getitem__)

    def _intervals(self, value: object) -> Mask:
        """AReaL's compact mask for Megatron: each token's number in pre-order, and the end of its subtree."""
        numbers, ends = self._integers(value, 2).T.astype(np.int32, order="C")

        def rows(band: slice) -> Bits:
            own, not_later = numbers[band, None], np.arange(self.size) <= np.r_[band][:, None]
            return np.packbits(not_later & (numbers >= 0) & (numbers <= own) & (own < ends), axis=1)

        return Mask(self.size, rows)

    def _triton_data(self, fields: Mapping[Any, Any], layout: Layout) -> Mask:
        """AReaL's `TreeAttentionData`. The kernel reads a word of cells only if its block is listed."""
        packed = self._tensor(fields["packed_mask"], 2, (self.size, -(-self.size // _WORD)))
        indices, offsets = self._integers(fields["kv_indices"], 1), self._integers(fields["kv_offsets"], 1)
        listed = np.zeros((-(-self.size // BLOCK), packed.shape[1]), np.bool_)
        for block in range(len(listed)):
            listed[block, indices[offsets[block] : offsets[block + 1]]] = True

        def rows(band: slice) -> Bits:
            words = self.archive.read(packed, band).astype("<u8", order="C")
            words[~listed[np.r_[band] // BLOCK]] = 0
            cells = np.unpackbits(words.view(np.uint8), axis=1, count=self.size, bitorder="little")
            # In this form AReaL lets each padding token see itself, which harms no sequence.
            padding = np.flatnonzero(layout.owner[band] < 0)
            cells[padding, band.start + padding] = 0
            return np.packbits(cells, axis=1)

        return Mask(self.size, rows)

    def _block_mask(self, fields: Mapping[Any, Any], layout: Layout) -> Mask:
        """Its full and empty blocks are data. Inside a partial block a function decides, and we run no code."""
        height, width = fields[forms.BLOCK_SIZE_KEY]
        if not are_sizes(height, width, *fields["seq_lengths"]) or not height * width:
            raise ValueError
        self._check_shape(tuple(fields["seq_lengths"]), (self.size, self.size))
        down, across = -(-self.size // height), -(-self.size // width)
        self.archive.check_memory(down * across, self.what)

        def grid(prefix: str) -> Cells:
            if fields.get(f"{prefix}_indices") is None:
                return np.zeros((down, across), np.bool_)
            counts = self._integers(fields[f"{prefix}_num_blocks"], 1).reshape(down)
            return forms.listed_blocks(counts, self._integers(fields[f"{prefix}_indices"], 2), across)

        grids, function = (grid("kv"), grid("full_kv")), fields.get("mask_mod")
        complete = isinstance(function, Placeholder) and function.name.endswith("flex_attention.noop_mask")

        def rows(band: slice) -> Bits:
            partial, full = (forms.cells_of_blocks(each, (height, width), band, self.size) for each in grids)
            return np.packbits(
                full | (partial if complete else partial & layout.sees(band, slice(None))), axis=1
            )

        return Mask(self.size, rows, complete)

    def _sparse(self, layout: object, parts: Sequence[object]) -> Mask:
        """A torch tensor in any of the five layouts. A stored value that is not 0 is true."""
        bits, tensors = self._empty_bits(), list(filter(None, map(as_tensor, parts)))
        for tensor in tensors:
            self.archive.admit(tensor, self.what)
        match layout:
            case Placeholder(_, ("torch.sparse_coo",)):
                places = self._coordinates(*tensors)
            case Placeholder(_, (str(name),)) if name[-3:] in _COMPRESSED_LAYOUTS:
                places = self._compressed(name.endswith("c"), *tensors)
            case _:
                raise ValueError
        for rows, columns in places:
            if len(rows) and (
                min(rows.min(), columns.min()) < 0 or max(rows.max(), columns.max()) >= self.size
            ):
                raise ValueError
            bit = (128 >> columns % 8).astype(np.uint8)
            np.bitwise_or.at(bits.reshape(-1), rows * bits.shape[1] + columns // 8, bit)
        return Mask(self.size, bits.__getitem__)

    def _coordinates(self, indices: Tensor, values: Tensor) -> Iterator[Sequence[Integers]]:
        dimensions, count = indices.shape
        if values.shape[:1] != (count,):
            raise ValueError
        last_two = indices.narrow(0, max(dimensions - 2, 0), dimensions)
        for part in values.row_chunks(_CELLS_PER_READ):
            # In a hybrid tensor, each value is itself a row, and its own axes follow the indexed ones.
            entries, *inner = np.nonzero(self.archive.read(values, part))
            indexed = self.archive.read(last_two.narrow(1, part.start, part.stop)).astype(np.int64)
            yield [*indexed[:, entries], *inner][-2:]

    def _compressed(
        self, by_columns: bool, offsets: Tensor, indices: Tensor, values: Tensor
    ) -> Iterator[Sequence[Integers]]:
        values = values.squeezed(len(values.shape) - len(indices.shape) + 1)
        offsets, indices = offsets.squeezed(1), indices.squeezed(1)
        height, width = values.shape[1:] or (1, 1)
        if len(offsets.shape) != 1 or not values.shape or values.shape[:1] != indices.shape:
            raise ValueError
        self.archive.check_memory(8 * offsets.count, "a sparse mask")
        starts = self.archive.read(offsets)
        for part in values.row_chunks(_CELLS_PER_READ):
            entries, down, across = np.nonzero(self.archive.read(values, part).reshape(-1, height, width))
            major = np.searchsorted(starts, part.start + entries, side="right") - 1
            minor = self.archive.read(indices, part).astype(np.int64)[entries]
            rows, columns = (minor, major) if by_columns else (major, minor)
            yield rows * height + down, columns * width + across

    def _check_shape(self, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if found[-len(wanted) :] != wanted or set(found[: -len(wanted)]) - {1}:
            shape = one_line(str(list(found)), 80)
            self.archive.fail(f"{self.what} has the shape {shape}, but its input_ids need {list(wanted)}")

    def _tensor(self, value: object, dimensions: int, shape: tuple[int, ...] = ()) -> Tensor:
        tensor = as_tensor(value)
        if tensor is None:
            raise ValueError
        if shape:
            tensor = forms.first_of_repeats(tensor, tensor.strides)
            self._check_shape(tensor.shape, shape)
        if len((tensor := tensor.squeezed(dimensions)).shape) != dimensions:
            raise ValueError
        self.archive.admit(tensor, self.what)
        return tensor

    def _integers(self, value: object, dimensions: int) -> Integers:
        tensor = self._tensor(value, dimensions)
        self.archive.check_memory(8 * tensor.count, self.what)
        return self.archive.read(tensor).astype(np.int64)

    def _empty_bits(self) -> Bits:
        self.archive.check_memory(self.size**2 // 8, self.what)
        return np.zeros((self.size, -(-self.size // 8)), np.uint8)
