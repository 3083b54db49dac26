"""Attribute dictionaries. Most are never asked for, so each is split into entries only when it is."""

import re

from reportgen.collectors.mlir.scanner import STRING, unquote

_LIST = r'\[[^"<>(){}\[\]]*+\]'
# Strings, and brackets that hold only lists, go by as one piece.
_PIECE = re.compile(rf"""{STRING}|->|{_LIST}|<(?:[^"<>(){{}}\[\]]++|{_LIST})*+(?<!-)>|[<>(){{}}\[\],]""")
_FIELD = re.compile(rf"(\w++) = ({_LIST}|-?\w++)(?:, |\Z)")
_BRACKET = re.compile(r'["<>(){}\[\]]')
_KEY = re.compile(rf"\s*+({STRING}|[\w$.-]++)\s*+=?")
_INTEGER = re.compile(r"(?<![\w.])(-?(?:0x[0-9A-Fa-f]{1,16}|[0-9]{1,19}))(?![\w.])")
_STRING = re.compile(STRING)


def split_commas(text: str) -> list[str]:
    """The parts of `text` between those commas that stand outside every bracket and string."""
    if not _BRACKET.search(text):
        return [part.strip() for part in text.split(",")]
    parts, depth, start = [], 0, 0
    for piece in _PIECE.finditer(text):
        mark = piece[0]
        if mark == "," and depth == 0:
            parts.append(text[start : piece.start()].strip())
            start = piece.end()
        elif len(mark) == 1 and mark != ",":
            depth += 1 if mark in "<([{" else -1
    return [*parts, text[start:].strip()]


def _number(digits: str) -> int:
    return int(digits, 16 if "x" in digits else 10)


def leading_integer(text: str) -> int | None:
    """The value of `4096` or `4096 : i64`."""
    found = _INTEGER.match(text)
    return _number(found[1]) if found else None


class Attributes:
    """The entries of `key = value, …`. One that is absent or of another kind reads as None or empty."""

    __slots__ = ("_entries", "_text")

    def __init__(self, text: str = "") -> None:
        self._text = text
        self._entries: dict[str, str] | None = None

    def raw(self, key: str) -> str:
        if self._entries is None:
            if key not in self._text:
                return ""
            self._entries = {}
            for entry in split_commas(self._text):
                if found := _KEY.match(entry):
                    self._entries[found[1].strip('"')] = entry[found.end() :].lstrip()
        return self._entries.get(key, "")

    def integer(self, key: str) -> int | None:
        return leading_integer(self.raw(key))

    def integers(self, key: str) -> list[int]:
        """Of `[1, 2]` or `array<i64: 1, 2>`."""
        return [_number(digits) for digits in _INTEGER.findall(self.raw(key))]

    def string(self, key: str) -> str | None:
        found = _STRING.match(self.raw(key))
        return unquote(found[0]) if found else None

    def nested(self, key: str) -> "Attributes":
        """The fields of a dialect's attribute, such as `#tpu.lg<out_addr = 0, …>`."""
        fields = Attributes(text := self.raw(key).partition("<")[2][:-1])
        if not _FIELD.sub("", text):  # Every op of a layer group has these.
            fields._entries = dict(_FIELD.findall(text))
        return fields

    def nested_word(self, key: str) -> str:
        """The last word of a dialect's enum, such as `#tpu<run_mode CPU>`."""
        return self.raw(key).rstrip("> ").rpartition(" ")[2]

    def over(self, defaults: "Attributes") -> "Attributes":
        return Attributes(f"{defaults._text}, {self._text}")
