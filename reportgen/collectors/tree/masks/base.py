"""What the forms of mask have in common: rows as bits, and the lists of blocks of a BlockMask."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

BAND_ROWS = 128
Cells = NDArray[np.bool_]
Bits = NDArray[np.uint8]
"""Cells, eight in each byte."""


def cells_of(bits: Bits, size: int) -> Cells:
    return np.unpackbits(bits, axis=1, count=size).view(np.bool_)


def bands(size: int) -> Iterator[tuple[int, int]]:
    """The start and stop of each band of rows. A mask is read one band at a time."""
    return ((top, min(top + BAND_ROWS, size)) for top in range(0, size, BAND_ROWS))


class Mask(ABC):
    size: int
    complete = True
    """False if the dump gives only some of its cells. The others are then taken from the trie."""

    @abstractmethod
    def rows(self, top: int, stop: int) -> Bits:
        """A bit is set where attention is allowed."""


class MaskInMemory(Mask):
    """For forms that cannot be read row by row."""

    def __init__(self, bits: Bits) -> None:
        self.size, self._bits = len(bits), bits

    def rows(self, top: int, stop: int) -> Bits:
        return self._bits[top:stop]


def first_of_repeats(mask: Any, strides: Sequence[int]) -> Any:
    """A mask that was expanded over the heads stores one square for all. It takes a live or a stored tensor."""
    for axis, stride in enumerate(strides[:-2]):
        mask = mask if stride else mask.narrow(axis, 0, 1)
    return mask


def listed_blocks(counts: NDArray[Any], indices: NDArray[Any], columns: int) -> Cells:
    """A grid of the blocks that are listed. Row r lists the first `counts[r]` values of `indices[r]`."""
    listed = (np.arange(indices.shape[1]) < counts[:, None]) & (indices >= 0) & (indices < columns)
    grid = np.zeros((len(counts), columns), np.bool_)
    grid[np.nonzero(listed)[0], indices[listed]] = True
    return grid


def cells_of_blocks(grid: Cells, block_size: tuple[int, int], top: int, stop: int, size: int) -> Cells:
    """These rows of the mask that is true in the grid's blocks."""
    cells: Cells = grid[np.arange(top, stop) // block_size[0]][:, np.arange(size) // block_size[1]]
    return cells
