"""What a type says: shape, element width and address."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from reportgen.collectors.mlir.attributes import leading_integer, split_commas
from reportgen.core.text import one_line

_DIMENSIONS = re.compile(r"(?:(?:[0-9]++|[?*])\s*+x\s*+)*+")
_STORAGE = re.compile(r"!quant\.\w+<\s*(\w+)")
_WIDTH = re.compile(r"(?:[su]?i|u|b?f)([1-9][0-9]{0,2})(?:E[0-9]\w*)?")
_OTHER_WIDTHS = {"index": 64, "tf32": 32}
_MOST_DIMENSIONS = 64
_ADDRESS_SPACE = 1 << 62

Shape = tuple[int | None, ...]
"""None stands for `?`."""


class TensorType(Struct, frozen=True, gc=False):
    shape: Shape
    dtype: str
    bits: int | None
    address: int | None
    unread_encoding: bool = False
    """Something other than an address stands where the address does."""

    def size_bytes(self, batch_in_words: bool = False) -> int | None:
        """`batch_in_words`: narrow elements of neighbouring samples fill a 32-bit word together."""
        return _size_bytes(self.shape, self.bits, batch_in_words)

    @property
    def shape_text(self) -> str:
        return _shape_text(self.shape)


def tensor_type(inside: str, aliases: Mapping[str, str]) -> TensorType:
    """From what stands in `tensor<…>`. Raises `ValueError` with the fault."""
    described, *encoding = split_commas(inside)
    shape, element = _shape(described)
    address = leading_integer(encoding[0]) if encoding else None
    dtype, bits = _element(aliases.get(element, element))
    found = TensorType(shape, dtype, bits, address, unread_encoding=bool(encoding) and address is None)
    if (found.size_bytes() or 0) >= _ADDRESS_SPACE or not 0 <= (address or 0) < _ADDRESS_SPACE:
        raise ValueError("this tensor's size or address is beyond any memory")
    return found


@lru_cache(maxsize=4096)
def _shape_text(shape: Shape) -> str:
    return "×".join("?" if extent is None else str(extent) for extent in shape) or "scalar"


@lru_cache(maxsize=4096)
def _size_bytes(shape: Shape, bits: int | None, batch_in_words: bool) -> int | None:
    extents = [extent for extent in shape if extent is not None]
    if bits is None or len(extents) < len(shape):
        return None
    if batch_in_words and extents and bits < 32:
        extents[0] += -extents[0] % (32 // bits)
    return (math.prod(extents) * bits + 7) // 8


@lru_cache(maxsize=4096)
def _shape(described: str) -> tuple[Shape, str]:
    """Also returns the element type, which follows it."""
    dimensions = _DIMENSIONS.match(described)
    assert dimensions
    extents = [extent.strip() for extent in dimensions[0].split("x")[:-1]]
    element = described[dimensions.end() :]
    if not re.match(r"[A-Za-z!]", element):
        raise ValueError("this tensor type has no element type")
    if len(extents) > _MOST_DIMENSIONS or any(len(extent) > 19 for extent in extents):
        raise ValueError("this tensor's shape is beyond any memory")
    return tuple(int(extent) if extent.isdigit() else None for extent in extents), element


@lru_cache(maxsize=4096)
def _element(text: str) -> tuple[str, int | None]:
    quantised = _STORAGE.match(text)
    storage = quantised[1] if quantised else text
    width = _WIDTH.fullmatch(storage)
    label = one_line(storage, 40)
    if quantised and not text.startswith("!quant.calibrated"):
        label += " quantised"
    return label, int(width[1]) if width else _OTHER_WIDTHS.get(storage)
