"""Streams a dumped mask in bands and holds every cell against the trie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.density import Density
from reportgen.collectors.tree.facts import BLOCK, Blocks, Crop, Fault, FaultKind, MaskPicture
from reportgen.collectors.tree.tensors import Archive, Tensor
from reportgen.collectors.tree.trie import Integers, Layout, Trie

CROP_SIDE = 32
_BAND_ROWS = 128
Cells = NDArray[np.bool_]
Bits = NDArray[np.uint8]
"""Cells, eight to a byte."""


@dataclass(frozen=True)
class MaskSummary:
    true_cells: int
    blocks: Blocks
    picture: MaskPicture
    faults: tuple[Fault, ...] = ()


class DumpedMask:
    def __init__(self, archive: Archive, tensor: Tensor) -> None:
        self.archive, self.tensor, self.size = archive, tensor, tensor.shape[0]
        # An additive mask holds 0 where attention is allowed, and its first row forbids nearly all.
        self._additive = "float" in tensor.dtype and bool((archive.read(tensor.narrow(0, 0, 1)) < 0).any())

    def _read(self, part: Tensor) -> NDArray[Any]:
        """Bytes that are non-zero where attention is allowed."""
        values = self.archive.read(part)
        if values.itemsize > 1:
            values = values == 0 if self._additive else values != 0
        return values

    def bands(self) -> Iterator[tuple[int, Bits]]:
        """The first row of each band, and its cells as bits."""
        tops = range(0, self.size, _BAND_ROWS)
        if not 0 < self.tensor.strides[0] < self.tensor.strides[1]:
            for top in tops:
                yield top, np.packbits(self._read(self.tensor.narrow(0, top, top + _BAND_ROWS)), axis=1)
            return
        # Stored by columns, so every band of rows would read the whole file. One pass gathers the bits.
        self.archive.limits.check(
            "loaded_bytes", self.size**2 // 8, f"{self.archive.name}: a transposed mask"
        )
        bits = np.empty((self.size, -(-self.size // 8)), np.uint8)
        for left in tops:
            columns = np.ascontiguousarray(self._read(self.tensor.narrow(1, left, left + _BAND_ROWS)))
            bits[:, left // 8 : (left + _BAND_ROWS) // 8] = np.packbits(columns, axis=1)
        for top in tops:
            yield top, bits[top : top + _BAND_ROWS]

    def crop(self, layout: Layout, row: int, column: int) -> Crop:
        top, left = (max(min(at - CROP_SIDE // 3, self.size - CROP_SIDE), 0) for at in (row, column))
        found = self._read(self.tensor.narrow(0, top, top + CROP_SIDE).narrow(1, left, left + CROP_SIDE)) != 0
        correct = layout.sees(slice(top, top + CROP_SIDE), slice(left, left + CROP_SIDE))
        marks = np.array(list(".+-#"))[found + 2 * correct]
        return Crop(top, left, tuple("".join(line) for line in marks))


def _cells(bits: Bits, size: int) -> Cells:
    return np.unpackbits(bits, axis=1, count=size).view(np.bool_)


def _band_bits(layout: Layout, top: int, relation: Callable[[Integers | slice, slice], Cells]) -> Bits:
    """The rows of one node differ only in the band's own columns, so one row of each node is worked out."""
    band = slice(top, top + _BAND_ROWS)
    begins_node = np.diff(layout.owner[band], prepend=-2) != 0
    first_rows = np.packbits(relation(top + np.flatnonzero(begins_node), slice(None)), axis=1)
    bits: Bits = first_rows[np.cumsum(begins_node) - 1]
    bits[:, top // 8 : band.stop // 8] = np.packbits(relation(band, band), axis=1)
    return bits


class _Densities:
    """The blocks that attention pays for, and the squares of the picture. Often they are the same."""

    def __init__(self, size: int, granularity: int, trie: Trie = ()) -> None:
        self.drawn = Density.for_picture(size, granularity)
        self.paid = self.drawn if self.drawn.cell == BLOCK else Density(size, BLOCK)
        self._distinct = dict.fromkeys((self.drawn, self.paid))
        for density in self._distinct:
            density.add_trie(trie)

    def add_band(self, top: int, bits: Bits) -> None:
        if bits.any():
            cells = _cells(bits, self.paid.size)
            for density in self._distinct:
                density.add_band(top, cells)

    def correct(self, too_many: "_Densities", too_few: "_Densities") -> None:
        for own, more, fewer in zip(self._distinct, too_many._distinct, too_few._distinct, strict=True):
            own.counts += more.counts - fewer.counts

    def summary(self, dumped: bool, wrong: NDArray[Any] | None = None, *faults: Fault) -> MaskSummary:
        return MaskSummary(
            int(self.paid.counts.sum()), self.paid.blocks(), self.drawn.picture(dumped, wrong), faults
        )


class _WrongCells:
    """The cells of one kind of fault, as they stream by."""

    def __init__(self, kind: FaultKind, size: int) -> None:
        self.kind, self.count = kind, 0
        self.rows, self.columns = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
        self.first_column = 0

    def add(self, top: int, bits: Bits) -> None:
        if bits.any():
            cells = _cells(bits, len(self.columns))
            if not self.count:
                self.first_column = int(cells.argmax()) % len(self.columns)
            self.count += int(np.count_nonzero(cells))
            self.rows[top : top + len(bits)] = bits.any(axis=1)
            self.columns |= _cells(np.bitwise_or.reduce(bits, keepdims=True), len(self.columns))[0]

    def fault(self, tree: int, layout: Layout, mask: DumpedMask) -> Fault:
        rows = np.flatnonzero(self.rows)
        return Fault(
            self.kind,
            tree,
            self.count,
            position=int(rows[0]),
            last_position=int(rows[-1]),
            sequences=layout.sequences_at(rows),
            column=self.first_column,
            seen_sequences=layout.sequences_at(np.flatnonzero(self.columns)),
            crop=mask.crop(layout, int(rows[0]), self.first_column),
        )


def _by_kind(layout: Layout, top: int, extra: Bits, missing: Bits) -> dict[FaultKind, Bits]:
    real = layout.owner >= 0
    between_tokens = extra & np.packbits(real)
    between_tokens[~real[top : top + _BAND_ROWS]] = 0
    future = between_tokens & _band_bits(layout, top, layout.seen_by)
    return {
        "leak": between_tokens ^ future,
        "future": future,
        "padding": extra ^ between_tokens,
        "missing": missing,
    }


def check_mask(mask: DumpedMask, layout: Layout, tree: int, granularity: int) -> MaskSummary:
    """A band that matches costs one comparison of bits: the trie already tells its density."""
    size = layout.size
    densities = _Densities(size, granularity, layout.trie)
    too_many, too_few = _Densities(size, granularity), _Densities(size, granularity)
    wrong: dict[FaultKind, _WrongCells] = {}
    for top, found in mask.bands():
        correct = _band_bits(layout, top, layout.sees)
        if np.array_equal(found, correct):
            continue
        extra, missing = found & ~correct, correct & ~found
        too_many.add_band(top, extra)
        too_few.add_band(top, missing)
        for kind, bits in _by_kind(layout, top, extra, missing).items():
            wrong.setdefault(kind, _WrongCells(kind, size)).add(top, bits)
    if not wrong:
        return densities.summary(dumped=True)
    densities.correct(too_many, too_few)
    faults = [cells.fault(tree, layout, mask) for cells in wrong.values() if cells.count]
    return densities.summary(True, (too_many.drawn.counts > 0) + 2 * (too_few.drawn.counts > 0), *faults)


def implied_mask(layout: Layout, granularity: int) -> MaskSummary:
    """For a micro-batch whose mask was not dumped."""
    return _Densities(layout.size, granularity, layout.trie).summary(dumped=False)


def survey_mask(mask: DumpedMask, granularity: int) -> tuple[MaskSummary, int]:
    """For a micro-batch without a trie. Also counts the rows that see anything, which are its tokens."""
    densities = _Densities(mask.size, granularity)
    tokens = 0
    for top, bits in mask.bands():
        densities.add_band(top, bits)
        tokens += int(bits.any(axis=1).sum())
    return densities.summary(dumped=True), tokens
