"""Describes the tensors and numpy arrays of a pickle, without reading their values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from reportgen.core.limits import MIB
from reportgen.core.unpickle import Placeholder

_STORAGE_DTYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_NUMPY_DTYPES = {
    "b1": "bool",
    **{f"{kind[0]}{size}": f"{kind}{8 * size}" for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    **{f"f{size}": f"float{8 * size}" for size in (2, 4, 8)},
}
_MAX_DIMENSIONS = 32


@dataclass(frozen=True)
class ArrayData:
    """The values of a numpy array. They lie in the pickle itself, not in a storage of the zip."""

    data: str | bytes
    """Pickle protocol 2, which torch uses, writes bytes as Latin-1 text."""
    byte_order: Literal["<", ">"]

    def part(self, start: int, count: int) -> bytes:
        piece = self.data[start : start + count]
        return piece.encode("latin-1") if isinstance(piece, str) else piece


@dataclass(frozen=True)
class Tensor:
    """Where a tensor's values lie in the zip. Offset and strides count elements."""

    storage: str
    dtype: str
    device: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    array: ArrayData | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """Elements of the storage from its first value to its last."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def narrow(self, axis: int, start: int, stop: int) -> "Tensor":
        shape = (*self.shape[:axis], min(stop, self.shape[axis]) - start, *self.shape[axis + 1 :])
        return replace(self, offset=self.offset + start * self.strides[axis], shape=shape)

    def row_chunks(self, values: int = MIB) -> Iterator[slice]:
        """Ranges of its first axis that hold about this many values each."""
        rows = self.shape[0]
        step = max(values * rows // max(self.count, 1), 1)
        return (slice(top, min(top + step, rows)) for top in range(0, rows, step))

    def squeezed(self, dimensions: int) -> "Tensor":
        """Without leading axes of size 1, down to that many dimensions."""
        first = 0
        while len(self.shape) - first > dimensions and self.shape[first] == 1:
            first += 1
        return replace(self, shape=self.shape[first:], strides=self.strides[first:])


def as_tensor(value: object) -> Tensor | None:
    """The dense tensor or numpy array that a pickled value describes, if it is one."""
    match value:
        case Placeholder(name, _, (_, shape, dtype, by_columns, data)) if name.endswith("._reconstruct"):
            return _numpy_array(shape, dtype, by_columns is True, data)
        case Placeholder(name, (data, dtype, shape, "C" | "F" as order)) if name.endswith("._frombuffer"):
            return _numpy_array(shape, dtype, order == "F", data)
        case Placeholder(name, (dtype, data)) if name.endswith("multiarray.scalar"):
            return _numpy_array((), dtype, False, data)
        case Placeholder("torch._utils._rebuild_parameter", (Placeholder(name, arguments), *_)):
            return _dense_tensor(name, arguments)
        case Placeholder("torch._tensor._rebuild_from_type_v2", (Placeholder(name), _, tuple(arguments), *_)):
            return _dense_tensor(name, arguments)
        case Placeholder(name, arguments):
            return _dense_tensor(name, arguments)
    return None


def _dense_tensor(function: str, arguments: tuple[Any, ...]) -> Tensor | None:
    if not function.startswith("torch._utils._rebuild_tensor"):
        return None
    match arguments[:4]:
        case (
            Placeholder(_, ("storage", Placeholder(storage_class), str(key), str(device), *_)),
            int(offset),
            tuple(shape),
            tuple(strides),
        ) if len(shape) == len(strides) <= _MAX_DIMENSIONS:
            if are_sizes(offset, *shape, *strides):
                stated = arguments[6] if function.endswith("v3") and len(arguments) > 6 else None
                kind = (stated.name if isinstance(stated, Placeholder) else storage_class).rpartition(".")[2]
                dtype = _STORAGE_DTYPES.get(kind.removesuffix("Storage"), kind)
                return Tensor(key, dtype, device, offset, shape, strides)
    return None


def _numpy_array(shape: object, dtype: object, by_columns: bool, data: object) -> Tensor | None:
    match data:
        case Placeholder("_codecs.encode", (str(text), _)):
            data = text
        case Placeholder("__builtin__.bytes", ()):
            data = b""
    match shape, dtype, data:
        case (
            tuple(sizes),
            Placeholder(_, (str(code), *_), (_, order, *_)),
            str() | bytes() | bytearray() as raw,
        ):
            if len(sizes) <= _MAX_DIMENSIONS and are_sizes(*sizes) and code in _NUMPY_DTYPES:
                steps = (sizes[:axis] if by_columns else sizes[axis + 1 :] for axis in range(len(sizes)))
                values = ArrayData(raw if isinstance(raw, str) else bytes(raw), ">" if order == ">" else "<")
                return Tensor(
                    "", _NUMPY_DTYPES[code], "numpy", 0, sizes, tuple(map(math.prod, steps)), values
                )
    return None


def sparse_shape(value: object) -> tuple[int, ...] | None:
    """The shape of a pickled sparse tensor, or None for anything else."""
    match value:
        case Placeholder("torch._utils._rebuild_sparse_tensor", (_, tuple(parts))):
            for part in parts:
                match part:
                    case Placeholder("torch.Size", (tuple(shape),)) if are_sizes(*shape):
                        return shape[:32]
    return None


def are_sizes(*numbers: object) -> bool:
    return all(type(number) is int and 0 <= number < 1 << 53 for number in numbers)
