"""What every view is made of, so that all sections look and behave alike. templates/ui.html draws these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from reportgen.model import Document, Section

if TYPE_CHECKING:
    import typing_extensions

    Row = typing_extensions.TypeVar("Row", default=Any)
else:
    # Before Python 3.13, a type variable has no default.
    Row = TypeVar("Row")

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

    @property
    def named(self) -> set[str]:
        """What the section's findings are about. A view that leaves rows out should keep these."""
        return {name for finding in self.section.findings for name in finding.about or (finding.subject,)}


class Quantity(NamedTuple):
    """A number with its own unit or tone, for a column whose rows differ."""

    value: float
    unit: str
    tone: Tone = ""
    signed: bool = False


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
    full: str = ""
    """The whole name, where `text` is a short form. CSV, the filter, the search and findings go by it."""
    also: Sequence[str] = ()
    """Other names that lead to this row: those that it folds into one, or an operator's FX name."""
    number: Quantity | None = None
    """In a column of numbers, the one that the text puts in words. Sorting and CSV go by it."""
    counterpart: tuple[str, str] | None = None
    """The id of another section, and one of the `also` names of a cell there. The two cells link to each other."""


Cell = str | float | Text | Quantity | None
"""None is shown as a dash."""


@dataclass(frozen=True)
class Column(Generic[Row]):
    header: str
    unit: str | None = None
    """Makes it a column of numbers, humanised, with the exact value on hover. See `units`."""
    _: KW_ONLY
    field: str | Callable[[Row], Cell] | None = None
    """What it shows of a row: an attribute, such as `count` or `idle.host_us`, or a function of the row.

    A path through None gives None. The default is the row's item at the column's own position,
    for rows such as `dict.items()`.
    """
    optional: bool = False
    """Leaves the column out if every cell is None, empty or zero."""
    bar: bool = False
    """Shades each cell by its share of the column's largest."""
    code: bool = False
    """Names and shapes, in a fixed-width font."""
    layer: bool = False
    """Names of a model's layers, which link to their namesakes in other sections."""
    signed: bool = False
    help: str = ""

    def reader(self, position: int) -> Callable[[Any], Cell]:
        if self.field is None:
            return itemgetter(position)
        return partial(attribute, self.field) if isinstance(self.field, str) else self.field


def attribute(path: str, value: Any) -> Any:
    """Such as `idle.host_us`. A path through None gives None."""
    for name in path.split("."):
        value = None if value is None else getattr(value, name)
    return value


@dataclass(frozen=True)
class Table(Generic[Row]):
    columns: Sequence[Column[Row]]
    rows: Sequence[Row]
    """Records of any kind. Each column picks its cell from them."""
    total_rows: int | None = None
    """How many there are in all, when `rows` holds only the first. The page says so."""
    keys: Sequence[str] = ()
    """For each row, words by which a choice elsewhere in the section highlights it."""
    lights: Sequence[str] = ()
    """For each row, the keys that choosing it highlights. The default is its own."""
    empty: str = "None."
    """Shown in place of a table without rows."""

    @cached_property
    def filled(self) -> list[tuple[Column[Row], list[Cell]]]:
        """The columns that are shown, each with its cells."""
        read = (
            (column, list(map(column.reader(position), self.rows)))
            for position, column in enumerate(self.columns)
        )
        return [(column, cells) for column, cells in read if not column.optional or any(cells)]


def prefixed(prefix: str, tables: Mapping[str, Table | None]) -> dict[str, Table | None]:
    """The tables of a part that a section has several times, such as a device, under ids of their own."""
    return {prefix + name: table for name, table in tables.items()}


def plain(cell: Cell) -> str | float | None:
    """What a cell holds for a program: its whole text, or its number without a unit."""
    if isinstance(cell, Text):
        return cell.number.value if cell.number else cell.full or cell.layer or cell.text
    return cell.value if isinstance(cell, Quantity) else cell


def _cell_names(cell: Cell) -> set[str]:
    if isinstance(cell, Text):
        return {cell.text, cell.full, cell.layer, *cell.also} - {""}
    return {cell} if isinstance(cell, str) else set()


def row_names(table: Table, index: int) -> set[str]:
    """All by which a finding can name a row: the texts of its cells, and its keys."""
    keys = table.keys[index].split() if index < len(table.keys) else []
    return set(keys).union(*(_cell_names(cells[index]) for _, cells in table.filled))
