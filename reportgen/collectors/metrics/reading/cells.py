"""From the text of one cell to a number, as programs, people and spreadsheets write it."""

import math
import re
import unicodedata
from typing import NamedTuple

from reportgen.collectors.metrics.options import DecimalMark
from reportgen.core.units import parse_quantity


class WithUnit(NamedTuple):
    """From a cell such as `91%` or `12 ms`. Times are in µs and sizes in bytes, so that all rows agree."""

    value: float
    unit: str


Value = int | float | WithUnit | str | None
"""Text stays a `str`. None means that the cell holds no value."""


class AmbiguousNumberError(ValueError):
    """The text is one number with a decimal point and another with a decimal comma, as `1,250` is."""


_NO_VALUE = {"", "-", "--", "–", "—", "~", "n/a", "na", "n.a.", "#n/a", "<na>", "null", "none"}
_NOT_FINITE = {
    **dict.fromkeys(["nan", "-nan", ".nan", "#div/0!", "#num!", "#value!", "#ref!"], math.nan),
    **dict.fromkeys(["inf", "+inf", ".inf", "+.inf", "infinity", "+infinity", "∞"], math.inf),
    **dict.fromkeys(["-inf", "-.inf", "-infinity", "-∞"], -math.inf),
}
_UNITS = {
    "%": "percent",
    **dict.fromkeys(["ns", "us", "µs", "μs", "ms", "s", "sec", "min"], "us"),
    **dict.fromkeys(["bytes", "kb", "mb", "gb", "tb", "kib", "mib", "gib", "tib"], "bytes"),
}
_SPELLED_OUT = {"secs": "s", "seconds": "s", "msec": "ms", "usec": "us", "mins": "min", "minutes": "min"}
_MINUTES = {"h": 60, "hours": 60}
_LONGEST_NUMBER = 80
_LARGEST_NUMBER = 1e100
_PLAIN = re.compile(r"-?[0-9]{1,18}((?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?)")
_PRINTED_SCALAR = re.compile(
    r"(?:tensor|array|np\.(?:float|int)[0-9]+)\(\[?([^,()\[\]]+)\]?(?:, ?\w+=[^()]*)?\)"
)
_PARTS = re.compile(
    rf"([+-]?)([0-9.,'’_ ]*[0-9][.,]?)(e[+-]?[0-9]{{1,3}})? ?({'|'.join([*_UNITS, *_SPELLED_OUT, *_MINUTES])})?"
)
_DIGITS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(
        r"([0-9]*|[1-9][0-9]{0,2}(?:[,'’_ ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.([0-9]*))?"
    ),
    "comma": re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[.'’_ ][0-9]{3})+)(?:,([0-9]*))?"),
}


def read_cell(text: str, decimal: DecimalMark | None) -> Value:
    """`decimal` settles only what is ambiguous. Without it, such a cell raises `AmbiguousNumberError`."""
    if decimal == "point" and (plain := _PLAIN.fullmatch(text)):
        return float(text) if plain[1] else int(text)
    if printed := _PRINTED_SCALAR.fullmatch(text.strip()):
        # A script that forgets `.item()` writes `tensor(0.5, device='cuda:0')`.
        return read_cell(printed[1], "point")
    bare = _bare(text)
    if bare in _NO_VALUE:
        return None
    if bare in _NOT_FINITE:
        return _NOT_FINITE[bare]
    meanings = _meanings(bare)
    if len(set(meanings.values())) < 2:
        return next(iter(meanings.values()), text.strip())
    if decimal is None:
        raise AmbiguousNumberError(text.strip())
    return meanings[decimal]


def read_text_value(text: str) -> Value:
    """A string of JSON or YAML. A comma there separates the items of a list, so it makes no number."""
    return text if "," in text and not _PRINTED_SCALAR.fullmatch(text) else read_cell(text, "point")


def decimal_mark_shown(text: str) -> DecimalMark | None:
    """The mark that the cell proves: `0,5` is a number only with a decimal comma."""
    meanings = _meanings(_bare(text)) if "." in text or "," in text else {}
    return next(iter(meanings)) if len(meanings) == 1 else None


def _bare(text: str) -> str:
    """Spreadsheets keep a number as text with `'5` or `="5"`, and accountants write `(5)` for -5."""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    bare = " ".join(text.replace("\u200b", "").replace("−", "-").lower().split()).removeprefix("'")
    if bare.startswith('="') and bare.endswith('"'):
        return bare[2:-1]
    return f"-{bare[1:-1]}" if bare.startswith("(") and bare.endswith(")") else bare


def _meanings(bare: str) -> dict[DecimalMark, float | WithUnit]:
    if len(bare) > _LONGEST_NUMBER or not (parts := _PARTS.fullmatch(bare)):
        return {}
    sign, digits, exponent, suffix = parts.groups("")
    meanings: dict[DecimalMark, float | WithUnit] = {}
    for mark, pattern in _DIGITS.items():
        if found := pattern.fullmatch(digits):
            whole = re.sub("[^0-9]", "", found[1]) or "0"
            is_whole = found[2] is None and not exponent
            number = int(sign + whole) if is_whole else float(f"{sign}{whole}.{found[2] or 0}{exponent}")
            # A short commit hash such as 12e345 is text, not an infinite number.
            if abs(number) < _LARGEST_NUMBER:
                meanings[mark] = _with_unit(number, suffix) if suffix else number
    return meanings


def _with_unit(number: float, suffix: str) -> WithUnit:
    typed = "min" if suffix in _MINUTES else _SPELLED_OUT.get(suffix, suffix)
    return WithUnit(
        parse_quantity(f"{number} {typed}", _UNITS[typed]) * _MINUTES.get(suffix, 1), _UNITS[typed]
    )
