"""How many true cells each block of a mask holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.tree.facts import Blocks, Grid, MaskPicture
from reportgen.collectors.tree.trie import Trie


class Density:
    """Counts of true cells in squares of `cell` tokens. Those of the last row and column may be smaller."""

    def __init__(self, size: int, cell: int) -> None:
        self.size, self.cell = size, cell
        self.edges = np.arange(0, size, cell)
        self.counts = np.zeros((len(self.edges),) * 2, np.int64)

    def _pieces(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """A range cut at the squares' edges: each piece's square, start and stop."""
        squares = range(start // self.cell, (stop - 1) // self.cell + 1)
        return [(at, max(start, at * self.cell), min(stop, (at + 1) * self.cell)) for at in squares]

    def add_band(self, top: int, band: NDArray[np.bool_]) -> None:
        """Counts at most 255 rows, so that their column sums fit in bytes."""
        for square, start, stop in self._pieces(top, top + len(band)):
            columns = band[start - top : stop - top].view(np.uint8).sum(axis=0, dtype=np.uint8)
            self.counts[square] += np.add.reduceat(columns, self.edges, dtype=np.int64)

    def add_trie(self, trie: Trie) -> None:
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

    def picture(self, dumped: bool, wrong: NDArray[Any] | None = None) -> MaskPicture:
        areas = self._areas()
        # Rounding must not turn an almost empty square into an empty one, nor an almost full into a full.
        levels = np.clip(np.rint(255 * self.counts / areas), self.counts > 0, 254 + (self.counts == areas))
        return MaskPicture(
            self.size, self.cell, _grid(levels), dumped, None if wrong is None else _grid(wrong)
        )


def _grid(values: NDArray[Any]) -> Grid:
    return Grid.of(len(values), values.astype(np.uint8).tobytes())
