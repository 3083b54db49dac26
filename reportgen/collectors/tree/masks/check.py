"""Reads a mask band by band, counts its true cells, and compares every cell with the trie."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.facts import BLOCK, Blocks, Crop, Fault, FaultKind, Grid, MaskPicture
from reportgen.collectors.tree.masks.forms import Bits, Cells, Mask, bands, cells_of
from reportgen.collectors.tree.masks.runs import RunFinder
from reportgen.collectors.tree.trie import Integers, Layout, Trie

_CROP_SIDE = 32
_WRONGLY_TRUE, _WRONGLY_FALSE = 1, 2


class MaskCheck:
    """It needs a mask, a trie's layout, or both. Without a mask, it describes the one that the trie implies."""

    def __init__(self, mask: Mask | None, layout: Layout | None, granularity: int, tree: int = 0) -> None:
        known = layout or mask
        assert known
        # The squares of the picture, and the blocks that attention computes. They can be the same.
        cell = max(-(-known.size // granularity), 1)
        self._densities = {
            side: _Density(known.size, side, layout.trie if layout else ()) for side in {cell, BLOCK}
        }
        self.tokens = sum(node.size for node in layout.trie) if layout else 0
        """Without a trie, the rows that see anything."""
        self.faults: list[Fault] = []
        if mask and layout:
            self.faults = self._compare(mask, layout, tree)
        elif mask:
            for band in bands(mask.size):
                self._add(band, bits := mask.rows(band))
                self.tokens += int(bits.any(axis=1).sum())
        self.true_cells = int(self._densities[BLOCK].counts.sum())
        self.blocks = self._densities[BLOCK].blocks()
        self.picture = self._densities[cell].picture(dumped=bool(mask and (mask.complete or self.faults)))

    def _compare(self, mask: Mask, layout: Layout, tree: int) -> list[Fault]:
        """A correct band costs only one comparison of bits, because the trie already gives its density."""
        wrong: dict[FaultKind, _WrongCells] = defaultdict(lambda: _WrongCells(layout))
        real = layout.owner >= 0
        for band in bands(layout.size):
            found, correct = mask.rows(band), _band_bits(layout, band, layout.sees)
            if np.array_equal(found, correct):
                continue
            extra, missing = found & ~correct, correct & ~found
            self._add(band, extra, _WRONGLY_TRUE)
            self._add(band, missing, _WRONGLY_FALSE)
            between_tokens = extra & np.packbits(real)
            between_tokens[~real[band]] = 0
            future = between_tokens & _band_bits(layout, band, layout.seen_by)
            wrong["leak"].add(band, between_tokens ^ future)
            wrong["future"].add(band, future)
            wrong["padding"].add(band, extra ^ between_tokens)
            wrong["missing"].add(band, missing)
        return [cells.fault(kind, tree, layout, mask) for kind, cells in wrong.items() if cells.count]

    def _add(self, band: slice, bits: Bits, flaw: int = 0) -> None:
        if bits.any():
            cells = cells_of(bits, self._densities[BLOCK].size)
            for density in self._densities.values():
                density.add_band(band, cells, flaw)


def _band_bits(layout: Layout, band: slice, relation: Callable[[Integers | slice, slice], Cells]) -> Bits:
    """The rows of one node differ only in the band's own columns, so one row of each node is worked out."""
    begins_node = np.diff(layout.owner[band], prepend=-2) != 0
    first_rows = np.packbits(relation(band.start + np.flatnonzero(begins_node), slice(None)), axis=1)
    bits: Bits = first_rows[np.cumsum(begins_node) - 1]
    bits[:, band.start // 8 : -(-band.stop // 8)] = np.packbits(relation(band, band), axis=1)
    return bits


class _WrongCells:
    """Collects the wrong cells of one kind, band by band."""

    def __init__(self, layout: Layout) -> None:
        self.count, self.finder = 0, RunFinder(layout)
        self.rows, self.columns = np.zeros(layout.size, np.bool_), np.zeros(layout.size, np.bool_)
        self.first_column = 0

    def add(self, band: slice, bits: Bits) -> None:
        if bits.any():
            cells = cells_of(bits, len(self.columns))
            if not self.count:
                self.first_column = int(cells.argmax()) % len(self.columns)
            self.finder.add(band.start, bits)
            self.count += int(np.count_nonzero(cells))
            self.rows[band] = bits.any(axis=1)
            self.columns |= cells_of(np.bitwise_or.reduce(bits, keepdims=True), len(self.columns))[0]

    def fault(self, kind: FaultKind, tree: int, layout: Layout, mask: Mask) -> Fault:
        rows = np.flatnonzero(self.rows)
        return Fault(
            kind,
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


def _crop(mask: Mask, layout: Layout, row: int, column: int) -> Crop:
    top, left = (max(min(at - _CROP_SIDE // 3, mask.size - _CROP_SIDE), 0) for at in (row, column))
    rows, columns = (slice(start, min(start + _CROP_SIDE, mask.size)) for start in (top, left))
    found, correct = cells_of(mask.rows(rows), mask.size)[:, columns], layout.sees(rows, columns)
    marks = np.array(list(".+-#"))[found + 2 * correct]
    return Crop(top, left, tuple("".join(line) for line in marks))


class _Density:
    """Counts of true cells in squares of `cell` tokens. Those of the last row and column may be smaller."""

    def __init__(self, size: int, cell: int, trie: Trie) -> None:
        self.size, self.cell = size, cell
        self.edges = np.arange(0, size, cell)
        self.counts = np.zeros((len(self.edges),) * 2, np.int64)
        self.flaws = np.zeros(self.counts.shape, np.uint8)
        self._add_trie(trie)

    def _pieces(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """A range cut at the squares' edges: each piece's square, start and stop."""
        squares = range(start // self.cell, (stop - 1) // self.cell + 1)
        return [(at, max(start, at * self.cell), min(stop, (at + 1) * self.cell)) for at in squares]

    def add_band(self, band: slice, cells: Cells, flaw: int) -> None:
        """Counts at most 255 rows, so that their column sums fit in bytes. Wrongly false cells are taken away."""
        for square, start, stop in self._pieces(band.start, band.stop):
            columns = cells[start - band.start : stop - band.start].view(np.uint8).sum(axis=0, dtype=np.uint8)
            counts = np.add.reduceat(columns, self.edges, dtype=np.int64)
            self.counts[square] += -counts if flaw == _WRONGLY_FALSE else counts
            self.flaws[square, counts > 0] |= flaw

    def _add_trie(self, trie: Trie) -> None:
        """Counts the mask that a trie implies, without building it."""
        on_path = np.zeros(len(self.edges), np.int64)
        path: list[list[tuple[int, int, int]]] = []
        for node in trie:
            while len(path) > node.level:
                for square, start, stop in path.pop():
                    on_path[square] -= stop - start
            path.append(self._pieces(node.start, node.stop))
            for square, start, stop in path[-1]:
                rows = stop - start
                self.counts[square] += rows * on_path
                self.counts[square, square] += rows * (rows + 1) // 2
                on_path[square] += rows

    def _areas(self) -> NDArray[Any]:
        sides = np.diff(self.edges, append=self.size)
        return np.outer(sides, sides)

    def blocks(self) -> Blocks:
        empty, full = int((self.counts == 0).sum()), int((self.counts == self._areas()).sum())
        return Blocks(empty=empty, partial=self.counts.size - empty - full, full=full)

    def picture(self, dumped: bool) -> MaskPicture:
        areas = self._areas()
        # Rounding must not turn an almost empty square into an empty one, nor an almost full into a full.
        levels = np.clip(np.rint(255 * self.counts / areas), self.counts > 0, 254 + (self.counts == areas))
        return MaskPicture(
            self.size, self.cell, _grid(levels), dumped, _grid(self.flaws) if self.flaws.any() else None
        )


def _grid(values: NDArray[Any]) -> Grid:
    return Grid.of(len(values), values.astype(np.uint8).tobytes())
