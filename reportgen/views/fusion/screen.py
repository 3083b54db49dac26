"""Text for a terminal of some width, with or without colour and Unicode."""

import shutil
import sys
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import click
from rich.cells import cell_len, set_cell_size

from reportgen.core.text import one_line, shorten
from reportgen.core.units import human
from reportgen.views.kit import Cell, Table, Text

_ASCII = str.maketrans("│─┐┤┘┌├└┼█×µ…", "|-+++++++#xu~")
_ROOMY = 100
_LONGEST_CELL = 100
_NARROWEST_COLUMN = 8


class Span(NamedTuple):
    text: str
    colour: str | None = None


@dataclass(frozen=True)
class Screen:
    width: int
    ascii: bool
    colour: bool

    def show(self, span: Span, width: int | None = None, right: bool = False) -> str:
        """Cut or padded to `width`."""
        text = self.spelt(span.text)
        if width is not None:
            text = text.rjust(width) if right else set_cell_size(self.spelt(shorten(text, width)), width)
        if not (self.colour and span.colour and text.strip()):
            return text
        return click.style(text, dim=True) if span.colour == "dim" else click.style(text, fg=span.colour)

    def spelt(self, text: str) -> str:
        return text.translate(_ASCII).encode("ascii", "backslashreplace").decode() if self.ascii else text

    def heading(self, title: str) -> str:
        return self.spelt(f"── {title} ".ljust(self.width, "─"))

    def paragraph(self, text: str) -> str:
        return textwrap.fill(self.spelt(text.replace("`", "")), self.width)


def standard_output(ascii: bool | None, narrowest: int, *, colour: bool = False) -> Screen:
    """By default it is in ASCII only if its encoding lacks a character that is drawn."""
    width = max(shutil.get_terminal_size((120, 24)).columns, narrowest)
    return Screen(
        width, _needs_ascii(getattr(sys.stdout, "encoding", None)) if ascii is None else ascii, colour
    )


def _needs_ascii(encoding: str | None) -> bool:
    try:
        "".join(map(chr, _ASCII)).encode(encoding or "utf-8")
    except (UnicodeError, LookupError):
        return True
    return False


def table_lines(table: Table, screen: Screen, most_rows: int | None = None) -> list[str]:
    if not table.rows:
        return []
    columns = [column for column, _ in table.filled]
    cells = [[column.header for column in columns]]
    cells += [
        [screen.spelt(_cell(cell, column.unit)) for cell, column in zip(row, columns, strict=True)]
        for row in zip(*(own[:most_rows] for _, own in table.filled), strict=True)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    texts = [place for place, column in enumerate(columns) if column.unit is None]
    gap = "  " if screen.width >= _ROOMY else " "
    while sum(widths) + len(gap) * (len(widths) - 1) > screen.width:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] -= 1
    cells.insert(1, ["─" * width for width in widths])
    rows = [
        gap.join(
            screen.show(Span(text), width, column.unit is not None)
            for text, width, column in zip(row, widths, columns, strict=True)
        ).rstrip()
        for row in cells
    ]
    hidden = len(table.rows[most_rows:]) if most_rows else 0
    return rows + [screen.spelt(f"… and {hidden} more")] * (hidden > 0)


def _cell(cell: Cell, unit: str | None) -> str:
    if isinstance(cell, str | Text):
        return one_line(cell if isinstance(cell, str) else cell.text, _LONGEST_CELL)
    return human(cell[0] if isinstance(cell, tuple) else cell, unit or "count")
