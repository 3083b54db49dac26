"""What every view is made of, so that all sections look and behave alike. templates/ui.html draws these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reportgen.model import Document, Section

Tone = Literal["", "error", "warning", "good", "muted"]


@dataclass(frozen=True)
class Detail:
    """How much a page shows. `max_size` lowers it."""

    zoom_data: bool = True
    table_rows: int = 1000
    charts: bool = True
    bodies: bool = True


@dataclass(frozen=True)
class Page:
    """Where a view is being drawn."""

    document: Document
    section: Section
    detail: Detail = Detail()

    def anchor(self, local_id: str) -> str:
        """The page-wide id of one of this section's blocks, tables or charts."""
        return f"{self.section.id}--{local_id}"


class Column(NamedTuple):
    header: str
    unit: str | None = None
    """Makes it a column of numbers, humanised, with the exact value on hover. See `units`."""
    bar: bool = False
    """Shades each cell by its share of the column's largest."""
    code: bool = False
    """Names and shapes, in a fixed-width font."""
    layer: bool = False
    """Names of a model's layers, which link to their namesakes in other sections."""
    signed: bool = False
    help: str = ""


class Text(NamedTuple):
    """A cell of text with more to it than a plain string has."""

    text: str
    tone: Tone = ""
    indent: int = 0
    tip: str = ""
    href: str = ""
    """`#` and an anchor, or a relative link."""
    layer: str = ""
    """In a layer column, the layer's full name where `text` is only its last part."""


class Quantity(NamedTuple):
    """A number with its own unit or tone, for a column whose rows differ."""

    value: float
    unit: str
    tone: Tone = ""
    signed: bool = False


Cell = str | float | Text | Quantity | None
"""None is shown as a dash."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    total_rows: int | None = None
    """How many there are in all, when `rows` holds only the first. The page says so."""
    keys: Sequence[str] = ()
    """For each row, words by which a choice elsewhere in the section lights it."""
    lights: Sequence[str] = ()
    """For each row, the keys that choosing it lights. The default is its own."""
    empty: str = "None."
    """Shown in place of a table without rows."""
