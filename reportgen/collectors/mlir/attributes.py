"""What an op says about itself: its attributes, the types of its results, and its location, which names its layer."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from reportgen.collectors.mlir.scanner import STRING, unquote
from reportgen.core.text import one_line, stored_name

ADDRESS_SPACE = 1 << 62
_LIST = r'\[[^"<>(){}\[\]]*+\]'
# Strings, and brackets that hold only lists, go by as one piece.
_PIECE = re.compile(rf"""{STRING}|->|{_LIST}|<(?:[^"<>(){{}}\[\]]++|{_LIST})*+(?<!-)>|[<>(){{}}\[\],]""")
_BRACKET = re.compile(r'["<>(){}\[\]]')
_KEY = re.compile(rf"\s*+({STRING}|[\w$.-]++)\s*+=?")
_INTEGER = re.compile(r"(?<![\w.])(-?(?:0x[0-9A-Fa-f]{1,16}|[0-9]{1,19}))(?![\w.])")
_STRING = re.compile(STRING)
_GROUP_INFO = re.compile(rf'(?:[^"g]++|{STRING}|g)*?\bginfo\s*+=\s*+#[\w.]++<([^>]*+)')

_DIMENSIONS = re.compile(r"(?:(?:[0-9]++|[?*])\s*+x\s*+)*+")
_STORAGE = re.compile(r"!quant\.\w+<\s*(\w+)")
_WIDTH = re.compile(r"(?:[su]?i|u|b?f)([1-9][0-9]{0,2})(?:E[0-9]\w*)?")
_OTHER_WIDTHS = {"index": 64, "tf32": 32}
_MOST_DIMENSIONS = 64
_BEYOND_MEMORY = "this tensor's size or address is beyond any memory"

_FUSED = re.compile(rf'fused\s*+(?:<(?:{STRING}|[^">]|>(?!\s*\[))*+>\s*+)?\[(.*)\]', re.DOTALL)
# A string followed by a colon is a file and line, not a name.
_FIRST_NAME = re.compile(rf"({STRING})(\s*+:)?|(#[\w$.-]++)")
_PLAIN_NAME = re.compile(r'"[ !#-\[\]-~]{0,200}+"')
_LONGEST_CHAIN = 16


def split_commas(text: str) -> list[str]:
    """The parts of `text` between those commas that stand outside every bracket and string."""
    if not _BRACKET.search(text):
        return list(map(str.strip, text.split(",")))
    parts, depth, start = [], 0, 0
    for piece in _PIECE.finditer(text):
        mark = piece[0]
        if mark == "," and depth == 0:
            parts.append(text[start : piece.start()].strip())
            start = piece.end()
        elif len(mark) == 1 and mark != ",":
            depth += 1 if mark in "<([{" else -1
    return [*parts, text[start:].strip()]


def leading_integer(text: str) -> int | None:
    """The value of `4096` or `4096 : i64`."""
    found = _INTEGER.match(text)
    return int(found[1], 16 if "x" in found[1] else 10) if found else None


def integers(text: str) -> list[int]:
    """Of `[1, 2]` or `array<i64: 1, 2>`."""
    return [int(digits, 16 if "x" in digits else 10) for digits in _INTEGER.findall(text)]


@lru_cache(maxsize=256)
def _entries(text: str) -> dict[str, str]:
    keys = filter(None, map(_KEY.match, split_commas(text)))
    return {found[1].strip('"'): found.string[found.end() :].lstrip() for found in keys}


class Attributes(Struct, frozen=True, gc=False):
    """The entries of `key = value, …`. One that is absent or of another kind reads as None or empty."""

    text: str = ""

    def raw(self, key: str) -> str:
        # Most are never asked for, so the text is split only for a key that it may have.
        return _entries(self.text).get(key, "") if key in self.text else ""

    def integer(self, key: str) -> int | None:
        return leading_integer(self.raw(key))

    def string(self, key: str) -> str | None:
        found = _STRING.match(self.raw(key))
        return unquote(found[0]) if found else None

    def group_info(self) -> str:
        """The fields of `ginfo = #tpu.lg<…>`. Every op of a layer group has it, so the text is not split for it."""
        found = _GROUP_INFO.match(self.text)
        return found[1] if found else ""

    def nested_word(self, key: str) -> str:
        """The last word of a dialect's enum, such as `#tpu<run_mode CPU>`."""
        return self.raw(key).rstrip("> ").rpartition(" ")[2]

    def over(self, defaults: "Attributes") -> "Attributes":
        return Attributes(f"{defaults.text}, {self.text}")


class TensorType(Struct, frozen=True, gc=False):
    shape: tuple[int | None, ...]
    """None stands for `?`."""
    shape_text: str
    dtype: str
    bits: int | None
    size_bytes: int | None
    address: int | None = None
    unread_encoding: bool = False
    """Something other than an address stands where the address does."""

    def size_in_words(self) -> int | None:
        """Its bytes where narrow elements of neighbouring samples fill a 32-bit word together."""
        if not self.size_bytes or not self.shape or not self.bits or self.bits >= 32:
            return self.size_bytes
        batch, *others = filter(None, self.shape)
        return ((batch + -batch % (32 // self.bits)) * math.prod(others) * self.bits + 7) // 8


class TensorTypes(dict[str, TensorType]):
    """By what stands in `tensor<…>`. Each is read when it is first asked for, which can raise `ValueError`."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases

    def __missing__(self, inside: str) -> TensorType:
        described, *encoding = split_commas(inside)
        if not encoding:
            return self.setdefault(inside, self._without_address(described))
        address = leading_integer(encoding[0])
        if not 0 <= (address or 0) < ADDRESS_SPACE:
            raise ValueError(_BEYOND_MEMORY)
        self[inside] = placed = replace(self[described], address=address, unread_encoding=address is None)
        return placed

    def _without_address(self, described: str) -> TensorType:
        dimensions = _DIMENSIONS.match(described)
        assert dimensions
        extents = [extent.strip() for extent in dimensions[0].split("x")[:-1]]
        element = described[dimensions.end() :]
        if not re.match(r"[A-Za-z!]", element):
            raise ValueError("this tensor type has no element type")
        if len(extents) > _MOST_DIMENSIONS or any(len(extent) > 19 for extent in extents):
            raise ValueError("this tensor's shape is beyond any memory")
        shape = tuple(int(extent) if extent.isdigit() else None for extent in extents)
        dtype, bits = _element(self._aliases.get(element, element))
        size = None if bits is None or None in shape else (math.prod(map(int, extents)) * bits + 7) // 8
        if (size or 0) >= ADDRESS_SPACE:
            raise ValueError(_BEYOND_MEMORY)
        text = "×".join("?" if extent is None else str(extent) for extent in shape) or "scalar"
        return TensorType(shape, text, dtype, bits, size)


def _element(text: str) -> tuple[str, int | None]:
    quantised = _STORAGE.match(text)
    storage = quantised[1] if quantised else text
    width = _WIDTH.fullmatch(storage)
    label = one_line(storage, 40)
    if quantised and not text.startswith("!quant.calibrated"):
        label += " quantised"
    return label, int(width[1]) if width else _OTHER_WIDTHS.get(storage)


def alias_of(location: str) -> str:
    """`#loc685`, to search the file for; empty for a location that is written in place."""
    return location if location.startswith("#") and len(location) <= 40 else ""


class Locations:
    """Resolves what stands in `loc(…)`. Each is read once, so aliases cannot multiply the work."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases
        self._parts: dict[str, list[str]] = {}
        self._names: dict[str, str] = {}

    def of_result(self, location: str, index: int) -> str:
        """For an op with several results. A fused location with a part for each names them in turn."""
        if location not in self._parts:
            fused = _FUSED.fullmatch(self._aliases.get(location, location))
            self._parts[location] = split_commas(fused[1]) if fused else []
        parts = self._parts[location]
        return parts[index] if index < len(parts) else location

    def name(self, location: str, depth: int = 0) -> str:
        """The first name in a location; empty when it has none."""
        if location not in self._names and depth < _LONGEST_CHAIN:
            text = self._aliases.get(location, location)
            if _PLAIN_NAME.fullmatch(text):  # As nearly all are.
                return text[1:-1]
            fused = _FUSED.fullmatch(text)
            found = _FIRST_NAME.search(fused[1] if fused else text)
            literal, colon, alias = found.groups() if found else (None, None, None)
            self._names[location] = stored_name(unquote(literal)) if literal and not colon else ""
            if alias:
                self._names[location] = self.name(alias, depth + 1)
        return self._names.get(location, "")
