"""Groups wrong cells into runs, so that each can be listed with its own pair of sequences."""

from dataclasses import dataclass

import numpy as np

from reportgen.collectors.tree.facts import CellRun
from reportgen.collectors.tree.masks.forms import Bits, cells_of
from reportgen.collectors.tree.trie import Layout

MAX_RUNS = 16
"""For each kind of fault in one mask."""


@dataclass
class _Run:
    top: int
    bottom: int
    left: int
    right: int
    cells: int
    last_row: tuple[int, int, int]
    """The first and last column of its cells in the bottom row, and how many they are."""


class RunFinder:
    """A run is a set of touching cells whose rows lie in one trie node, and whose columns do too."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._begins_node = np.diff(layout.owner, prepend=-2) != 0
        self._runs: list[_Run] = []
        self._previous = b""

    def add(self, top: int, bits: Bits) -> None:
        for row in (top + np.flatnonzero(bits.any(axis=1))).tolist():
            above = [] if self._begins_node[row] else [run for run in self._runs if run.bottom == row - 1]
            if not above and len(self._runs) == MAX_RUNS:
                continue
            line = bits[row - top]
            if above and line.tobytes() == self._previous:
                for run in above:
                    run.bottom, run.cells = row, run.cells + run.last_row[2]
            else:
                self._add_row(row, line, above)
            self._previous = line.tobytes()

    def _add_row(self, row: int, line: Bits, above: list[_Run]) -> None:
        cells = cells_of(line[None], self._layout.size)[0]
        joined = cells[1:] & cells[:-1] & ~self._begins_node[1:]
        firsts = np.flatnonzero(cells & np.append(True, ~joined))
        lasts = np.flatnonzero(cells & np.append(~joined, True))
        owners, free = self._layout.owner[firsts], np.ones(len(firsts), np.bool_)
        for run in above:
            first, last, _ = run.last_row
            touching = (
                free & (firsts <= last + 1) & (lasts >= first - 1) & (owners == self._layout.owner[first])
            )
            if touching.any():
                free &= ~touching
                first, last = int(firsts[touching][0]), int(lasts[touching][-1])
                count = int((lasts - firsts + 1)[touching].sum())
                run.left, run.right, run.bottom = min(run.left, first), max(run.right, last), row
                run.cells, run.last_row = run.cells + count, (first, last, count)
        for at in np.flatnonzero(free)[: MAX_RUNS - len(self._runs)]:
            first, last = int(firsts[at]), int(lasts[at])
            self._runs.append(_Run(row, row, first, last, last - first + 1, (first, last, last - first + 1)))

    def runs(self) -> tuple[CellRun, ...]:
        return tuple(
            CellRun(
                rows=(run.top, run.bottom),
                columns=(run.left, run.right),
                cells=run.cells,
                sequences=self._layout.sequences_at(np.array([run.top])),
                seen_sequences=self._layout.sequences_at(np.array([run.left])),
            )
            for run in self._runs
        )
