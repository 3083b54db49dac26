"""Reads a sparse torch tensor, in any of its five layouts, into bits."""

from collections.abc import Iterator, Sequence

import numpy as np

from reportgen.collectors.tree.archive import Archive
from reportgen.collectors.tree.masks.base import Bits
from reportgen.collectors.tree.tensors import Tensor, are_sizes, as_tensor
from reportgen.collectors.tree.trie import Integers
from reportgen.core.unpickle import Placeholder

_CELLS_PER_READ = 1 << 18
_COMPRESSED_LAYOUTS = ("csr", "csc", "bsr", "bsc")


def sparse_shape(value: object) -> tuple[int, ...] | None:
    """The shape of a pickled sparse tensor, or None for anything else."""
    match value:
        case Placeholder("torch._utils._rebuild_sparse_tensor", (_, tuple(parts))):
            for part in parts:
                match part:
                    case Placeholder("torch.Size", (tuple(shape),)) if are_sizes(*shape):
                        return shape[:32]
    return None


def fill_from_sparse(bits: Bits, archive: Archive, value: Placeholder, what: str) -> None:
    """Sets the bit of each stored value that is not 0. Raises ValueError if the parts do not fit together."""
    layout, parts = value.arguments
    tensors = [tensor for part in parts if (tensor := as_tensor(part))]
    for tensor in tensors:
        archive.admit(tensor, what)
    match layout:
        case Placeholder(_, ("torch.sparse_coo",)):
            places = _coordinates(archive, tensors)
        case Placeholder(_, (str(name),)) if name[-3:] in _COMPRESSED_LAYOUTS:
            places = _compressed(archive, tensors, by_columns=name.endswith("c"))
        case _:
            raise ValueError
    for rows, columns in places:
        if len(rows) and not 0 <= min(rows.min(), columns.min()) <= max(rows.max(), columns.max()) < len(
            bits
        ):
            raise ValueError
        np.bitwise_or.at(
            bits.reshape(-1), rows * bits.shape[1] + columns // 8, (128 >> columns % 8).astype(np.uint8)
        )


def _coordinates(archive: Archive, tensors: Sequence[Tensor]) -> Iterator[tuple[Integers, Integers]]:
    indices, values = tensors
    dimensions, count = indices.shape
    if values.shape[:1] != (count,):
        raise ValueError
    step = max(_CELLS_PER_READ * count // max(values.count, 1), 1)
    for start in range(0, count, step):
        # In a hybrid tensor, each value is itself a row, and its own axes follow the indexed ones.
        entries, *inner = np.nonzero(archive.read(values.narrow(0, start, start + step)))
        last_two = indices.narrow(0, max(dimensions - 2, 0), dimensions).narrow(1, start, start + step)
        places: list[Integers] = [*archive.read(last_two).astype(np.int64)[:, entries], *inner]
        rows, columns = places[-2:]
        yield rows, columns


def _compressed(
    archive: Archive, tensors: Sequence[Tensor], by_columns: bool
) -> Iterator[tuple[Integers, Integers]]:
    offsets, indices, values = tensors
    values = values.squeezed(len(values.shape) - len(indices.shape) + 1)
    offsets, indices = offsets.squeezed(1), indices.squeezed(1)
    (count,), (_,) = indices.shape, offsets.shape
    height, width = values.shape[1:] or (1, 1)
    if values.shape[:1] != (count,):
        raise ValueError
    archive.limits.check("loaded_bytes", 8 * offsets.count, f"{archive.name}: a sparse mask")
    starts = archive.read(offsets)
    step = max(_CELLS_PER_READ // max(height * width, 1), 1)
    for start in range(0, count, step):
        blocks = archive.read(values.narrow(0, start, start + step)).reshape(-1, height, width)
        entries, down, across = np.nonzero(blocks)
        major = np.searchsorted(starts, start + entries, side="right") - 1
        minor = archive.read(indices.narrow(0, start, start + step)).astype(np.int64)[entries]
        rows, columns = (minor, major) if by_columns else (major, minor)
        yield rows * height + down, columns * width + across
