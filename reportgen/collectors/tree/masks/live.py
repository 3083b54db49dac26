"""Reads the masks of a running program: torch tensors, BlockMasks, and numpy or scipy arrays."""

from typing import Any

import numpy as np

from reportgen.collectors.tree.masks.base import Bits, Cells, Mask, cells_of_blocks, listed_blocks


def is_block_mask(value: object) -> bool:
    return hasattr(value, "mask_mod") and hasattr(value, "kv_num_blocks")


def live_mask(value: Any) -> Mask:
    """Raises ValueError if the value is not a square mask."""
    return _BlockMask(value) if is_block_mask(value) else _Array(value)


def _side(shape: Any) -> int:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"an attention mask is square, but this has the shape {list(shape)}")
    return int(shape[-1])


class _Array(Mask):
    """A cell is true if it is not 0."""

    def __init__(self, value: Any) -> None:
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
        self.size, self._value = _side(value.shape), value

    def rows(self, top: int, stop: int) -> Bits:
        band = self._value[top:stop] != 0
        band = band.toarray() if hasattr(band, "toarray") else band.cpu() if hasattr(band, "cpu") else band
        return np.packbits(np.asarray(band), axis=1)


class _BlockMask(Mask):
    """The cells as compiled flex attention uses them.

    It skips a block that is not listed, takes a full block whole, and calls `mask_mod` in a partial one.
    `BlockMask.to_dense` gives only the blocks, so it would hide a leak inside a partial block.
    """

    def __init__(self, mask: Any) -> None:
        self.size, self._mask = _side(mask.shape), mask
        self._partial = self._grids(mask.kv_num_blocks, mask.kv_indices)
        self._full = np.zeros_like(self._partial)
        if mask.full_kv_indices is not None:
            self._full = self._grids(mask.full_kv_num_blocks, mask.full_kv_indices)

    def _grids(self, counts: Any, indices: Any) -> Cells:
        """One grid of blocks for each batch entry and head."""
        columns = -(-self.size // self._mask.BLOCK_SIZE[1])
        counts, indices = counts.cpu().numpy(), indices.cpu().numpy()
        grid = listed_blocks(counts.reshape(-1), indices.reshape(-1, indices.shape[-1]), columns)
        return grid.reshape((1, 1, *counts.shape, columns)[-4:])

    def rows(self, top: int, stop: int) -> Bits:
        from torch.nn.attention.flex_attention import create_mask

        mask, (batches, heads) = self._mask, self._partial.shape[:2]

        def in_band(batch: Any, head: Any, row: Any, column: Any) -> Any:
            return mask.mask_mod(batch, head, row + top, column)

        decided = (
            create_mask(in_band, batches, heads, stop - top, self.size, mask.kv_indices.device).cpu().numpy()
        )
        found = []
        for head in np.ndindex(batches, heads):
            partial = cells_of_blocks(self._partial[head], mask.BLOCK_SIZE, top, stop, self.size)
            full = cells_of_blocks(self._full[head], mask.BLOCK_SIZE, top, stop, self.size)
            found.append(np.packbits(full | (partial & decided[head]), axis=1))
        if any(not np.array_equal(bits, found[0]) for bits in found):
            raise ValueError("this BlockMask differs between heads or batch entries, but a tree has one mask")
        return found[0]
