"""Streams a dumped mask in bands and holds every cell against the trie."""

from collections.abc import Iterator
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

    def bands(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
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


def _cells(bits: NDArray[np.uint8], size: int) -> Cells:
    return np.unpackbits(bits, axis=1, count=size).view(np.bool_)


def _correct_bits(layout: Layout, top: int) -> NDArray[np.uint8]:
    """The rows of one node differ only in the band's own columns, so one row of each node is worked out."""
    band = slice(top, top + _BAND_ROWS)
    begins_node = np.diff(layout.owner[band], prepend=-2) != 0
    first_rows = np.packbits(layout.sees(top + np.flatnonzero(begins_node)), axis=1)
    bits: NDArray[np.uint8] = first_rows[np.cumsum(begins_node) - 1]
    bits[:, top // 8 : band.stop // 8] = np.packbits(layout.sees(band, band), axis=1)
    return bits


class _Densities:
    """The blocks that attention pays for, and the squares of the picture. Often they are the same."""

    def __init__(self, size: int, granularity: int, trie: Trie = ()) -> None:
        self.drawn = Density.for_picture(size, granularity)
        self.paid = self.drawn if self.drawn.cell == BLOCK else Density(size, BLOCK)
        self._distinct = dict.fromkeys((self.drawn, self.paid))
        for density in self._distinct:
            density.add_trie(trie)

    def add_band(self, top: int, band: Cells, sign: int = 1) -> None:
        for density in self._distinct:
            density.add_band(top, band, sign)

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

    def add(self, rows: Integers, cells: Cells) -> None:
        if count := int(np.count_nonzero(cells)):
            if not self.count:
                self.first_column = int(cells.argmax()) % len(self.columns)
            self.count += count
            self.rows[rows] = cells.any(axis=1)
            self.columns |= cells.any(axis=0)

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


def _by_kind(layout: Layout, rows: Integers, extra: Cells, missing: Cells) -> dict[FaultKind, Cells]:
    real = layout.owner >= 0
    between_tokens = extra & real & real[rows, None]
    future = between_tokens & layout.seen_by(rows)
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
    too_many, too_few = (Density.for_picture(size, granularity) for _ in range(2))
    wrong: dict[FaultKind, _WrongCells] = {}
    for top, found in mask.bands():
        correct = _correct_bits(layout, top)
        if np.array_equal(found, correct):
            continue
        extra, missing = _cells(found & ~correct, size), _cells(correct & ~found, size)
        for cells, sign, marked in ((extra, 1, too_many), (missing, -1, too_few)):
            densities.add_band(top, cells, sign)
            marked.add_band(top, cells)
        rows = np.flatnonzero((found != correct).any(axis=1))
        for kind, cells in _by_kind(layout, top + rows, extra[rows], missing[rows]).items():
            wrong.setdefault(kind, _WrongCells(kind, size)).add(top + rows, cells)
    faults = [cells.fault(tree, layout, mask) for cells in wrong.values() if cells.count]
    return densities.summary(
        True, (too_many.counts > 0) + 2 * (too_few.counts > 0) if faults else None, *faults
    )


def implied_mask(layout: Layout, granularity: int) -> MaskSummary:
    """For a micro-batch whose mask was not dumped."""
    return _Densities(layout.size, granularity, layout.trie).summary(dumped=False)


def survey_mask(mask: DumpedMask, granularity: int) -> tuple[MaskSummary, int]:
    """For a micro-batch without a trie. Also counts the rows that see anything, which are its tokens."""
    densities = _Densities(mask.size, granularity)
    tokens = 0
    for top, bits in mask.bands():
        densities.add_band(top, _cells(bits, mask.size))
        tokens += int(bits.any(axis=1).sum())
    return densities.summary(dumped=True), tokens
