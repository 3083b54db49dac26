"""CSV that a spreadsheet opens without running or changing a name. static/tables.js does the same on the page."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from reportgen.core.text import printable

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
# Such as the layer `0.10`, the commit `12e3456` or `1-2`, which would become 0.1, infinity and a date.
_NUMBER_OR_DATE = re.compile(r"[0-9.][0-9.,:/ -]*(e[+-]?[0-9]+|%)?", re.IGNORECASE)


def to_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_field, columns))
    writer.writerows(map(_field, row) for row in rows)
    # Without the byte order mark Excel does not read UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _field(value: object) -> object:
    return _text(value) if isinstance(value, str) else value


@lru_cache(maxsize=4096)
def _text(value: str) -> str:
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) or _NUMBER_OR_DATE.fullmatch(text) else text
