"""The rows of a table as markup. They come from the builder, as a template's loop over cells is far slower."""

import math
from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup

from reportgen.core.text import NAME_LIMIT, one_line, shorten
from reportgen.core.units import exact, human, signed
from reportgen.outputs.templating import BAR_STEPS
from reportgen.renderers.svg import Child, element
from reportgen.views.evidence import Lead
from reportgen.views.kit import Cell, Column, Quantity, Table, Text

_LONGEST_SHOWN = 160
_DEEPEST_INDENT = 12
_LONGEST_WHOLE = 4000


def shown_rows(
    table: Table, most: int, marked: Mapping[int, Sequence[Lead]], marks: Callable[[Sequence[Lead]], Markup]
) -> list[Markup]:
    """The first `most` rows, and any later one that a finding names. `marks` draws the findings of a row."""
    indexes = sorted({*range(min(most, len(table.rows))), *marked})
    columns: list[list[Markup]] = []
    for column, cells in table.filled:
        largest = max((_bar_length(cells[index]) for index in indexes), default=0) if column.bar else 0
        # On a phone only the first column is sure to be on the screen.
        after = {} if columns else {index: marks(leads) for index, leads in marked.items()}
        columns.append([_cell(cells[index], column, largest, after.get(index)) for index in indexes])
    keys = table.keys or [""] * len(table.rows)
    return [
        element(
            "tr",
            Markup("".join(cells)),
            class_="marked" if index in marked else None,
            data_key=shorten(keys[index], _LONGEST_WHOLE) or None,
            data_pick=shorten((table.lights or keys)[index], _LONGEST_WHOLE) or None,
        )
        for index, *cells in zip(indexes, *columns, strict=True)
    ]


def _bar_length(cell: Cell) -> float:
    value = cell.value if isinstance(cell, Quantity) else cell if isinstance(cell, int | float) else 0
    return abs(value) if abs(value) < math.inf else 0


def _cell(cell: Cell, column: Column, largest: float, after: Child) -> Markup:
    if cell is None:
        return element("td", "–", after, align=None if column.unit is None else "right", class_="muted")
    if isinstance(cell, str | Text):
        return _text(Text(cell) if isinstance(cell, str) else cell, column, after)
    if not isinstance(cell, Quantity):
        cell = Quantity(cell, column.unit or "count", signed=column.signed)
    text, whole = (signed if cell.signed else human)(cell.value, cell.unit), exact(cell.value, cell.unit)
    bar = f"bar{round(_bar_length(cell) / largest * BAR_STEPS)}" if largest > 0 else ""
    classes, tip = f"{cell.tone} {bar}".strip() or None, None if whole == text else whole
    return element(
        "td", text, after, align="right", class_=classes, title=tip, data_unit=_own_unit(cell, column)
    )


def _own_unit(number: Quantity | None, column: Column) -> str | None:
    return one_line(number.unit, 40) or None if number and number.unit != column.unit else None


def _text(cell: Text, column: Column, after: Child) -> Markup:
    is_code = column.code or column.layer
    text = one_line(cell.text, _LONGEST_SHOWN if is_code else NAME_LIMIT)
    is_cut = cell.full or (len(cell.text) > _LONGEST_SHOWN and len(text) < len(cell.text))
    whole = shorten(cell.full or cell.text, _LONGEST_WHOLE) if is_cut else None
    classes = [
        "code" if is_code else "",
        "long" if len(text) > 40 else "",
        cell.tone,
        "words" if column.unit is not None and not text.isdecimal() else "",
        "cut" if is_cut and not cell.tip else "",
    ]
    return element(
        "td",
        # Spaces rather than a style, so that a tree keeps its shape where styles are blocked.
        "\u00a0\u00a0" * min(cell.indent, _DEEPEST_INDENT) or None,
        element("a", text, href=cell.href) if cell.href else text,
        after,
        align=None if column.unit is None else "right",
        class_=" ".join(filter(None, classes)) or None,
        title=shorten(cell.tip, NAME_LIMIT) or whole,
        data_layer=one_line(cell.layer) if cell.layer else None,
        data_value=repr(float(cell.number.value)) if cell.number else None,
        data_unit=_own_unit(cell.number, column),
        data_full=whole if cell.tip else None,
        data_also=_lines_within(cell.also, _LONGEST_WHOLE) if cell.also else None,
        data_counterpart=shorten(" ".join(cell.counterpart), _LONGEST_WHOLE) if cell.counterpart else None,
    )


def _lines_within(names: Sequence[str], most_characters: int) -> str:
    """Whole names only. The search finds the others in the report's data."""
    joined = "\n".join(map(one_line, names[:most_characters]))
    return joined if len(joined) <= most_characters else joined[:most_characters].rpartition("\n")[0]
