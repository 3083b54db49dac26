"""MLIR text as tokens."""

import re
from typing import NoReturn

from reportgen.core.limits import Limits
from reportgen.core.text import one_line
from reportgen.errors import InputError

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_BLANK = r"(?:\s++|//[^\n]*+)*+"
_TOKEN = re.compile(
    rf"""{_BLANK}(?:
        (?P<punctuation>->|\{{-\#|[()\[\]{{}}<>,:=*?+|-])
      | (?P<value>%[\w$.-]++(?:\#[0-9]{{1,9}})?)
      | (?P<word>[A-Za-z_][\w$.]*+)
      | (?P<string>{STRING})
      | (?P<attribute>\#[\w$.-]++)
      | (?P<type>![\w$.-]++)
      | (?P<symbol>@(?:[\w$.-]++|{STRING}))
      | (?P<label>\^[\w$.-]++)
      | (?P<number>[0-9][\w.]*+)
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# Runs to the next bracket that holds another. Innermost pairs, the bulk of a file, go by in the same match.
_FLAT = r'[^"<>(){}\[\]]*+'
_TO_BRACKET = re.compile(rf'(?:[^"<>(){{}}\[\]-]++|->?|{STRING}|\[{_FLAT}\]|<{_FLAT}(?<!-)>)*+')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t"}


def unquote(literal: str) -> str:
    """The text of a string literal. MLIR writes quotes and every byte beyond ASCII as `\\XX`."""
    text = literal[1:-1]
    if "\\" not in text:
        return text

    def unescape(found: re.Match[bytes]) -> bytes:
        code = found[1]
        return bytes([int(code, 16)]) if len(code) == 2 else _NAMED_ESCAPES.get(code, code)

    return _ESCAPE.sub(unescape, text.encode()).decode(errors="backslashreplace")


class Scanner:
    """Stands on one token: `text`, from `start`. `kind` names its class, or is the punctuation itself."""

    def __init__(self, content: str, name: str, limits: Limits) -> None:
        self.content = content
        self.name = name
        self.limits = limits
        self.kind = self.text = ""
        self.start = self.end = self.previous_end = 0
        self._line, self._line_counted_to = 1, 0
        self.advance()

    def advance(self) -> str:
        """Moves on, and returns the token that was left."""
        left = self.text
        found = _TOKEN.match(self.content, self.end)
        assert found and found.lastgroup  # `stray` and `end` leave nothing unmatched.
        kind = found.lastgroup
        self.previous_end = self.end
        self.start, self.end = found.span(kind)
        self.text = found[kind]
        self.kind = self.text if kind == "punctuation" else kind
        if kind == "stray":
            self._reject_character(self.start)
        return left

    def jump(self, position: int) -> None:
        self.end = position
        self.advance()

    def accept(self, text: str) -> bool:
        if self.text != text:
            return False
        self.advance()
        return True

    def expect(self, kind: str, wanted: str = "") -> str:
        if self.kind != kind:
            self.unexpected(wanted or f"'{kind}'")
        return self.advance()

    def bracketed(self) -> str:
        """From the bracket it stands on to the one that closes it, checking all that nest between."""
        content, start = self.content, self.start
        opened = [start]
        position = start + 1
        while opened:
            skipped = _TO_BRACKET.match(content, position)
            assert skipped
            position = skipped.end()
            character, opener = content[position : position + 1], content[opened[-1]]
            if character == _CLOSERS[opener]:
                opened.pop()
            elif character in _CLOSERS:
                opened.append(position)
                self.check_nesting(len(opened), position)
            elif character == '"':
                self._reject_character(position)
            elif not character:
                self.fail(f"the file ends before this '{opener}' is closed", opened[-1])
            elif not content.startswith(">=", position):  # A comparison in an integer set.
                line = content.count("\n", 0, opened[-1]) + 1
                self.fail(f"'{character}' does not close the '{opener}' on line {line}", position)
            position += 1
        self.jump(position)
        return content[start:position]

    def on_new_line(self) -> bool:
        return self.content.find("\n", self.previous_end, self.start) >= 0

    def line(self, position: int) -> int:
        """For positions in rising order."""
        self._line += self.content.count("\n", self._line_counted_to, position)
        self._line_counted_to = position
        return self._line

    def place(self, position: int) -> str:
        line = self.content.count("\n", 0, position) + 1
        column = position - self.content.rfind("\n", 0, position)
        return f"{self.name}:{line}:{column}"

    def check_nesting(self, depth: int, position: int) -> None:
        if depth > self.limits.nesting:
            self.limits.check("nesting", depth, f"{self.place(position)}: the nesting")

    def unexpected(self, wanted: str) -> NoReturn:
        found = "the end of the file" if self.kind == "end" else f"'{one_line(self.text, 40)}'"
        self.fail(f"expected {wanted}, found {found}")

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        place = self.place(self.start if position is None else position)
        raise InputError(f"{place}: {problem}; use an intact final.mlir, as model_deploy wrote it")

    def _reject_character(self, position: int) -> NoReturn:
        character = self.content[position]
        if character == '"':
            self.fail("this string is not closed on its line", position)
        self.fail(f"the character {character!a} does not belong here", position)
