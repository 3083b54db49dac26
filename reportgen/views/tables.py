"""Works out how each cell of a table is shown, so that the template only has to place it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reportgen.core.text import NAME_LIMIT, one_line, printable, shorten
from reportgen.core.units import exact, human, signed
from reportgen.outputs.templating import BAR_STEPS
from reportgen.views.evidence import Lead
from reportgen.views.kit import Cell, Column, Quantity, Table, Text

_LONGEST_SHOWN = 160
_DEEPEST_INDENT = 12
_LONGEST_WHOLE = 4000


class ShownCell(NamedTuple):
    text: str
    number: bool = False
    classes: str = ""
    tip: str = ""
    href: str = ""
    indent: str = ""
    layer: str = ""
    full: str = ""
    """The whole text, where neither `text` nor `tip` is."""
    also: str = ""
    leads: Sequence[Lead] = ()
    unit: str = ""
    """Where it is not the column's."""
    value: str = ""
    """The number that a text stands for."""
    counterpart: str = ""


class ShownRow(NamedTuple):
    cells: list[ShownCell]
    key: str
    lights: str
    marked: bool = False


def shown_rows(table: Table, most: int, marked: Mapping[int, Sequence[Lead]] | None = None) -> list[ShownRow]:
    """The first `most` rows, and any later one that a finding names."""
    marked = marked or {}
    indexes = sorted({*range(min(most, len(table.rows))), *marked})
    largest = [
        max((abs(_value(cells[index])) for index in indexes), default=0) if column.bar else 0
        for column, cells in table.filled
    ]
    keys = table.keys or [""] * len(table.rows)
    shown = []
    for index in indexes:
        cells = [
            _shown(own[index], column, top) for (column, own), top in zip(table.filled, largest, strict=True)
        ]
        if index in marked:
            # On a phone only the first column is sure to be on the screen.
            cells[0] = cells[0]._replace(leads=marked[index])
        shown.append(ShownRow(cells, keys[index], (table.lights or keys)[index], index in marked))
    return shown


def _value(cell: Cell) -> float:
    """The length of a cell's bar."""
    value = cell.value if isinstance(cell, Quantity) else cell if isinstance(cell, int | float) else 0
    return value if abs(value) < math.inf else 0


def _shown(cell: Cell, column: Column, largest: float) -> ShownCell:
    if cell is None:
        return ShownCell("–", column.unit is not None, "muted")
    if isinstance(cell, str | Text):
        return _text(Text(cell) if isinstance(cell, str) else cell, column)
    number = (
        cell if isinstance(cell, Quantity) else Quantity(cell, column.unit or "count", signed=column.signed)
    )
    text = (signed if number.signed else human)(number.value, number.unit)
    whole = exact(number.value, number.unit)
    bar = f"bar{round(abs(_value(number)) / largest * BAR_STEPS)}" if largest > 0 else ""
    return ShownCell(
        text,
        True,
        f"{number.tone} {bar}".strip(),
        "" if whole == text else whole,
        unit=_own_unit(number, column),
    )


def _own_unit(number: Quantity | None, column: Column) -> str:
    return one_line(number.unit, 40) if number and number.unit != column.unit else ""


def _text(cell: Text, column: Column) -> ShownCell:
    text = one_line(cell.text, _LONGEST_SHOWN if column.code or column.layer else NAME_LIMIT)
    whole = printable(shorten(cell.full or cell.text, _LONGEST_WHOLE))
    cut = bool(cell.full) or (len(cell.text) > _LONGEST_SHOWN and len(text) < len(cell.text))
    classes = [
        "code" if column.code or column.layer else "",
        "long" if len(text) > 40 else "",
        cell.tone,
        "words" if column.unit is not None and not text.isdecimal() else "",
        "cut" if cut and not cell.tip else "",
    ]
    return ShownCell(
        text,
        number=column.unit is not None,
        classes=" ".join(filter(None, classes)),
        tip=printable(shorten(cell.tip, NAME_LIMIT)) or (whole if cut else ""),
        href=cell.href,
        # Spaces rather than a style, so that a tree keeps its shape where styles are blocked.
        indent="\u00a0\u00a0" * min(cell.indent, _DEEPEST_INDENT),
        layer=one_line(cell.layer),
        full=whole if cut and cell.tip else "",
        also=_lines_within(cell.also, _LONGEST_WHOLE),
        counterpart=printable(shorten(" ".join(cell.counterpart or ()), _LONGEST_WHOLE)),
        unit=_own_unit(cell.number, column),
        value=repr(float(cell.number.value)) if cell.number else "",
    )


def _lines_within(names: Sequence[str], most_characters: int) -> str:
    """Whole names only. The search finds the others in the report's data."""
    joined = "\n".join(map(one_line, names[:most_characters]))
    return joined if len(joined) <= most_characters else joined[:most_characters].rpartition("\n")[0]
