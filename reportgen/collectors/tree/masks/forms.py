"""What masks have in common, live or unpickled: where a micro-batch holds one, and its rows as bits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reportgen.core.unpickle import Placeholder

MASK_KEYS = (
    "tree_triton_data",
    "triton_data",
    "tree_block_mask",
    "block_mask",
    "tree_attn_meta",
    "attention_mask",
    "full_attention",
)
"""The names that AReaL's engines and Hugging Face models use. AReaL's kernels prefer them in this order."""
BITS_KEY = "mask_bits"
"""`write_dump` stores a BlockMask in a dict under this key, with eight cells in each byte."""
BLOCK_SIZE_KEY = "BLOCK_SIZE"
"""The field of a BlockMask. `write_dump` stores it beside the bits, and beside the batches."""
TRITON_FIELDS = ("packed_mask", "kv_indices", "kv_offsets")
_MAX_DEPTH = 3

BAND_ROWS = 128
Cells = NDArray[np.bool_]
Bits = NDArray[np.uint8]
"""Cells, eight in each byte."""


class Mask(NamedTuple):
    size: int
    rows: Callable[[slice], Bits]
    """Gives a band of rows. A bit is set where attention is allowed."""
    complete: bool = True
    """False if the dump gives only some of its cells. The others are then taken from the trie."""


def fields_of(value: object) -> Mapping[Any, Any]:
    """The items of a dict, or the fields of a dataclass or an unpickled object. Otherwise it is empty."""
    if isinstance(value, Placeholder):
        value = value.state
    elif is_dataclass(value):
        value = getattr(value, "__dict__", None)
    return value if isinstance(value, Mapping) else {}


def mask_keys(values: Mapping[Any, Any]) -> list[str]:
    """The keys that may hold the mask: the known names, then dicts of attention arguments."""
    others = [
        key
        for key, value in values.items()
        if isinstance(key, str)
        and key not in MASK_KEYS
        and ("attn" in key or "attention" in key or "kwargs" in key)
        if any(name in fields_of(value) for name in MASK_KEYS)
    ]
    return [key for key in MASK_KEYS if key in values] + others[: len(MASK_KEYS)]


def find_mask(values: Mapping[Any, Any], depth: int = 0) -> Any:
    """The mask that attention would use, or None."""
    masks = (unwrapped(values[key], depth + 1) for key in mask_keys(values))
    return next((mask for mask in masks if mask is not None), None)


def unwrapped(value: object, depth: int = 0) -> Any:
    """The mask inside a dict of attention arguments. Any other value is returned as it is."""
    fields = fields_of(value)
    return find_mask(fields, depth) if depth < _MAX_DEPTH and mask_keys(fields) else value


def cells_of(bits: Bits, size: int) -> Cells:
    return np.unpackbits(bits, axis=1, count=size).view(np.bool_)


def bands(size: int) -> Iterator[slice]:
    """A mask is read one band of rows at a time."""
    return (slice(top, min(top + BAND_ROWS, size)) for top in range(0, size, BAND_ROWS))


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


def cells_of_blocks(grid: Cells, block_size: tuple[int, int], band: slice, size: int) -> Cells:
    """These rows of the mask that is true in the grid's blocks."""
    cells: Cells = grid[np.r_[band] // block_size[0]][:, np.arange(size) // block_size[1]]
    return cells
