"""Reads a mask band by band, and compares every cell with the trie."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.facts import BLOCK, Blocks, Crop, Fault, FaultKind, MaskPicture
from reportgen.collectors.tree.masks.base import BAND_ROWS, Bits, Cells, Mask, bands, cells_of
from reportgen.collectors.tree.masks.density import Density
from reportgen.collectors.tree.masks.runs import RunFinder
from reportgen.collectors.tree.trie import Integers, Layout, Trie

CROP_SIDE = 32


@dataclass(frozen=True)
class MaskSummary:
    true_cells: int
    blocks: Blocks
    picture: MaskPicture
    faults: tuple[Fault, ...] = ()


def _crop(mask: Mask, layout: Layout, row: int, column: int) -> Crop:
    top, left = (max(min(at - CROP_SIDE // 3, mask.size - CROP_SIDE), 0) for at in (row, column))
    found = cells_of(mask.rows(top, min(top + CROP_SIDE, mask.size)), mask.size)[:, left : left + CROP_SIDE]
    correct = layout.sees(slice(top, top + CROP_SIDE), slice(left, left + CROP_SIDE))
    marks = np.array(list(".+-#"))[found + 2 * correct]
    return Crop(top, left, tuple("".join(line) for line in marks))


def _band_bits(layout: Layout, top: int, relation: Callable[[Integers | slice, slice], Cells]) -> Bits:
    """The rows of one node differ only in the band's own columns, so one row of each node is worked out."""
    band = slice(top, top + BAND_ROWS)
    begins_node = np.diff(layout.owner[band], prepend=-2) != 0
    first_rows = np.packbits(relation(top + np.flatnonzero(begins_node), slice(None)), axis=1)
    bits: Bits = first_rows[np.cumsum(begins_node) - 1]
    bits[:, top // 8 : band.stop // 8] = np.packbits(relation(band, band), axis=1)
    return bits


class _Densities:
    """Counts true cells in the blocks that attention computes, and in the squares of the picture."""

    def __init__(self, size: int, granularity: int, trie: Trie = ()) -> None:
        self.drawn = Density(size, max(-(-size // granularity), 1))
        self.paid = self.drawn if self.drawn.cell == BLOCK else Density(size, BLOCK)
        self._distinct = dict.fromkeys((self.drawn, self.paid))
        for density in self._distinct:
            density.add_trie(trie)

    def add_band(self, top: int, bits: Bits) -> None:
        if bits.any():
            cells = cells_of(bits, self.paid.size)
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
    """Collects the wrong cells of one kind, band by band."""

    def __init__(self, kind: FaultKind, layout: Layout) -> None:
        self.kind, self.count, self.finder = kind, 0, RunFinder(layout)
        self.rows, self.columns = np.zeros(layout.size, np.bool_), np.zeros(layout.size, np.bool_)
        self.first_column = 0

    def add(self, top: int, bits: Bits) -> None:
        if bits.any():
            cells = cells_of(bits, len(self.columns))
            if not self.count:
                self.first_column = int(cells.argmax()) % len(self.columns)
            self.finder.add(top, bits)
            self.count += int(np.count_nonzero(cells))
            self.rows[top : top + len(bits)] = bits.any(axis=1)
            self.columns |= cells_of(np.bitwise_or.reduce(bits, keepdims=True), len(self.columns))[0]

    def fault(self, tree: int, layout: Layout, mask: Mask) -> Fault:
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
            crop=_crop(mask, layout, int(rows[0]), self.first_column),
            runs=self.finder.runs(),
        )


def _by_kind(layout: Layout, top: int, extra: Bits, missing: Bits) -> dict[FaultKind, Bits]:
    real = layout.owner >= 0
    between_tokens = extra & np.packbits(real)
    between_tokens[~real[top : top + BAND_ROWS]] = 0
    future = between_tokens & _band_bits(layout, top, layout.seen_by)
    return {
        "leak": between_tokens ^ future,
        "future": future,
        "padding": extra ^ between_tokens,
        "missing": missing,
    }


def check_mask(mask: Mask, layout: Layout, tree: int, granularity: int) -> MaskSummary:
    """A correct band costs only one comparison of bits, because the trie already gives its density."""
    size = layout.size
    densities = _Densities(size, granularity, layout.trie)
    too_many, too_few = _Densities(size, granularity), _Densities(size, granularity)
    wrong: dict[FaultKind, _WrongCells] = {}
    for top, stop in bands(size):
        found, correct = mask.rows(top, stop), _band_bits(layout, top, layout.sees)
        if np.array_equal(found, correct):
            continue
        extra, missing = found & ~correct, correct & ~found
        too_many.add_band(top, extra)
        too_few.add_band(top, missing)
        for kind, bits in _by_kind(layout, top, extra, missing).items():
            if kind not in wrong:
                wrong[kind] = _WrongCells(kind, layout)
            wrong[kind].add(top, bits)
    if not wrong:
        return densities.summary(dumped=mask.complete)
    densities.correct(too_many, too_few)
    faults = [cells.fault(tree, layout, mask) for cells in wrong.values() if cells.count]
    return densities.summary(True, (too_many.drawn.counts > 0) + 2 * (too_few.drawn.counts > 0), *faults)


def implied_mask(layout: Layout, granularity: int) -> MaskSummary:
    """For a micro-batch whose mask was not dumped."""
    return _Densities(layout.size, granularity, layout.trie).summary(dumped=False)


def survey_mask(mask: Mask, granularity: int) -> tuple[MaskSummary, int]:
    """For a micro-batch without a trie. Also counts the rows that see anything, which are its tokens."""
    densities = _Densities(mask.size, granularity)
    tokens = 0
    for top, stop in bands(mask.size):
        bits = mask.rows(top, stop)
        densities.add_band(top, bits)
        tokens += int(bits.any(axis=1).sum())
    return densities.summary(dumped=True), tokens
