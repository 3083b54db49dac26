"""One call of an operator, with the shapes of its tensors. The cost rules read this, from a graph or a trace."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal, get_args

Kind = Literal[
    "convolution",
    "matmul",
    "attention",
    "recurrent",
    "batch_norm",
    "normalisation",
    "pointwise",
    "reduction",
    "copy",
    "pooling",
    "resampling",
    "gather",
    "scatter",
    "sort",
    "unknown",
]
Family = Literal[
    "product",
    "attention",
    "convolution",
    "normalisation",
    "elementwise",
    "reduction",
    "copy",
    "communication",
    "other",
]
"""The coarser kinds into which a trace's device time is split."""
FAMILIES: tuple[Family, ...] = get_args(Family)

_WIDE = {
    16: ("complex128",),
    8: ("float64", "int64", "uint64", "complex64"),
    4: ("float32", "int32", "uint32", "complex32", "qint32"),
    2: ("float16", "bfloat16", "int16", "uint16"),
}
_ITEM_BYTES = {name: size for size, names in _WIDE.items() for name in names}


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One tensor or view. Two that look alike are still two."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    offset: int = 0
    sized: bool = True
    """False when a size depends on the data. It then stands in `shape` as 0."""
    stored_bytes: int | None = None
    """What a sparse tensor or a packed weight occupies, which its shape does not tell."""
    entries: int | None = None
    """The elements that a sparse tensor stores."""

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def stored_elements(self) -> int:
        return self.elements if self.entries is None else self.entries

    @property
    def span(self) -> int:
        """The elements of memory from its first to its last."""
        return 1 + sum((size - 1) * stride for size, stride in self.layout) if self.elements else 0

    @property
    def item_bytes(self) -> int:
        return _ITEM_BYTES.get(self.dtype, 1)

    @property
    def layout(self) -> list[tuple[int, int]]:
        """The size and stride of each dimension that has more than one element."""
        return [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]

    @property
    def size_bytes(self) -> int:
        """What it occupies: a broadcast dimension is stored once."""
        if self.stored_bytes is not None:
            return self.stored_bytes
        if 0 not in self.strides:
            return self.elements * self.item_bytes
        stored = (
            size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return prod(stored) * self.item_bytes

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class Constant:
    """An argument that is an attribute of `torch`: a dtype, layout or memory format."""

    name: str


@dataclass(frozen=True, slots=True)
class Opaque:
    """An argument that cannot be written down, such as a subgraph or a size that depends on the data."""


@dataclass(frozen=True, slots=True)
class Declared:
    """The cost of a call that has no rule: from its FLOP formula, its decomposition or the config."""

    kind: Kind
    macs: int = 0
    flops: int = 0
    """The work besides multiply-adds."""


@dataclass(frozen=True)
class Call:
    target: str
    """Namespace, name and overload, as in `aten.add.Tensor`."""
    args: Mapping[str, Any]
    """By the names of the operator's schema. Defaults may be missing."""
    outputs: tuple[Value, ...]
    module: str = ""
    node: int = -1
    declared: Declared | None = None

    @cached_property
    def inputs(self) -> list[Value]:
        return list(values_in(tuple(self.args.values())))

    @property
    def result(self) -> Value:
        """Its first output; of a call that only changes its arguments, the first of those."""
        return (self.outputs or self.inputs)[0]


def values_in(argument: object) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from values_in(item)
