"""Layer names, which MLIR carries as locations."""

import re
from collections.abc import Mapping

from reportgen.collectors.mlir.attributes import split_commas
from reportgen.collectors.mlir.scanner import STRING, unquote
from reportgen.core.text import stored_name

_FUSED = re.compile(rf'fused\s*+(?:<(?:{STRING}|[^">]|>(?!\s*\[))*+>\s*+)?\[(.*)\]', re.DOTALL)
# A string followed by a colon is a file and line, not a name.
_FIRST_NAME = re.compile(rf"({STRING})(\s*+:)?|(#[\w$.-]++)")
_PLAIN_NAME = re.compile(r'"[ !#-\[\]-~]{0,200}+"')
_LONGEST_CHAIN = 16


def alias_of(location: str) -> str:
    """`#loc685`, to search the file for; empty for a location that is written in place."""
    return location if location.startswith("#") and len(location) <= 40 else ""


class Locations:
    """Resolves what stands in `loc(…)`. Each is read once, so aliases cannot multiply the work."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases
        self._parts: dict[str, list[str]] = {}
        self._names: dict[str, str] = {}

    def of_result(self, location: str, index: int, results: int) -> str:
        """A fused location with a part for each result names them in turn."""
        if results == 1:
            return location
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
