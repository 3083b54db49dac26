"""Names and other text from an input: made safe to show, listed and matched. Each output does its own escaping."""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import takewhile

from reportgen.core.redaction import redacted_text

NAME_LIMIT = 1000

# Control characters, bidirectional overrides, lone surrogates and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spells out characters that would act on a terminal or a page, as `\\x1b`. Tab and newline stay."""
    if type(text) is str and text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    """Cuts the middle out of long text, because similar names usually differ at the start or the end."""
    if len(text) > limit:
        # What a cut leaves of a password could not be recognised later.
        text = redacted_text(text)
    if len(text) <= limit:
        return text
    tail = (limit - 1) // 4
    return f"{text[: limit - 1 - tail]}…{text[len(text) - tail :]}"


def one_line(text: str, limit: int = NAME_LIMIT) -> str:
    return printable(shorten(text, limit)).replace("\n", "\\n").replace("\t", " ")


def stored_name(text: str) -> str:
    """A name of bounded length for facts. A shortened name ends with a hash, so different names stay different."""
    if len(text) > NAME_LIMIT:
        digest = sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:8]
        text = f"{shorten(text, NAME_LIMIT - 11)} [{digest}]"
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode("utf-8")


def code(name: str, limit: int = 70) -> str:
    """A name from an input, for a sentence in which backticks mark code."""
    return f"`{one_line(name, limit).replace('`', chr(39)) or ' '}`"


def shared_parts(paths: Iterable[Sequence[str]]) -> int:
    """How many parts all of these have in common at their start."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def and_more(names: Sequence[str], most: int, noun: str = "more", *, total: int | None = None) -> str:
    """`a, b and c`, or past `most` names `a, b and 5 more`. Give `total` if `names` holds only the first."""
    shown = list(names[:most])
    if (rest := (total or len(names)) - len(shown)) > 0:
        shown.append(f"{rest:,} {noun}")
    *first, last = shown or [""]
    return f"{', '.join(first)} and {last}" if first else last


def matches(pattern: str, name: str) -> bool:
    """Whether a name fits a typed pattern. Only * is special, as names of kernels are full of brackets."""
    first, *rest = pattern.split("*")
    if not rest or pattern == name:
        return pattern == name
    if not name.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (found := name.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return name.endswith(rest[-1], position)
