"""Reads the masks of a running program: torch tensors, BlockMasks, and numpy or scipy arrays."""

from typing import Any

import numpy as np

from reportgen.collectors.tree.masks.forms import Bits, Cells, Mask, cells_of_blocks, listed_blocks


def is_block_mask(value: object) -> bool:
    return hasattr(value, "mask_mod") and hasattr(value, "kv_num_blocks")


def live_mask(value: Any) -> Mask:
    """Raises ValueError if the value is not a square mask."""
    return _block_mask(value) if is_block_mask(value) else _array(value)


def _side(shape: Any) -> int:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"an attention mask is square, but this has the shape {list(shape)}")
    return int(shape[-1])


def _array(value: Any) -> Mask:
    """A cell is true if it is not 0."""
    if hasattr(value, "tocsr"):
        value = value.tocsr()
    elif "sparse" in str(getattr(value, "layout", "")):
        value = value.to_dense()
    elif not hasattr(value, "shape"):
        value = np.asarray(value)
    while len(value.shape) > 2 and value.shape[0] == 1:
        value = value[0]
    if len(value.shape) > 2:
        raise ValueError(f"an attention mask is one square, but this has the shape {list(value.shape)}")

    def rows(band: slice) -> Bits:
        cells = value[band] != 0
        cells = (
            cells.toarray() if hasattr(cells, "toarray") else cells.cpu() if hasattr(cells, "cpu") else cells
        )
        return np.packbits(np.asarray(cells), axis=1)

    return Mask(_side(value.shape), rows)


def _block_mask(mask: Any) -> Mask:
    """The cells as compiled flex attention uses them.

    It skips a block that is not listed, takes a full block whole, and calls `mask_mod` in a partial one.
    `BlockMask.to_dense` gives only the blocks, so it would hide a leak inside a partial block.
    """
    from torch.nn.attention.flex_attention import create_mask

    size = _side(mask.shape)

    def grids(counts: Any, indices: Any) -> Cells:
        """One grid of blocks for each batch entry and head."""
        columns = -(-size // mask.BLOCK_SIZE[1])
        counts, indices = counts.cpu().numpy(), indices.cpu().numpy()
        grid = listed_blocks(counts.reshape(-1), indices.reshape(-1, indices.shape[-1]), columns)
        return grid.reshape((1, 1, *counts.shape, columns)[-4:])

    partial = grids(mask.kv_num_blocks, mask.kv_indices)
    has_full = mask.full_kv_indices is not None
    full = grids(mask.full_kv_num_blocks, mask.full_kv_indices) if has_full else np.zeros_like(partial)

    def rows(band: slice) -> Bits:
        def in_band(batch: Any, head: Any, row: Any, column: Any) -> Any:
            return mask.mask_mod(batch, head, row + band.start, column)

        batches, heads, height = *partial.shape[:2], band.stop - band.start
        decided = create_mask(in_band, batches, heads, height, size, mask.kv_indices.device).cpu().numpy()
        found = []
        for head in np.ndindex(batches, heads):
            asked, whole = (
                cells_of_blocks(grid[head], mask.BLOCK_SIZE, band, size) for grid in (partial, full)
            )
            found.append(np.packbits(whole | (asked & decided[head]), axis=1))
        if any(not np.array_equal(bits, found[0]) for bits in found):
            raise ValueError("this BlockMask differs between heads or batch entries, but a tree has one mask")
        return found[0]

    return Mask(size, rows)
