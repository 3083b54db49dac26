"""Tables as flat records, for programs: full names, and exact values with their units."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from reportgen.model import Document, Section
from reportgen.views.kit import Cell, Column, Quantity, Table, Text, attribute, plain

Value = str | int | float | bool | None
FlatRecord = dict[str, Value]

_UNITS_WITHOUT_NAME = (None, "", "count", "index")


class Records(NamedTuple):
    columns: Sequence[str]
    rows: list[FlatRecord]
    left_out: int = 0
    """Rows that the report does not hold, because its size is bounded."""


def records(columns: Sequence[str], rows: Iterable[Iterable[Value]], left_out: int = 0) -> Records:
    return Records(columns, [dict(zip(columns, row, strict=True)) for row in rows], left_out)


def table_records(table: Table) -> Records:
    """A heading names its column's unit. Where the rows differ in unit, a column of units follows."""
    columns: dict[str, list[Value]] = {}
    for column, cells in table.filled:
        for heading, values in _flat_columns(column, cells):
            unique, number = heading, 1
            while unique in columns:
                number += 1
                unique = f"{heading} {number}"
            columns[unique] = values
    left_out = max((table.total_rows or 0) - len(table.rows), 0)
    return records(list(columns), zip(*columns.values(), strict=True), left_out)


def _flat_columns(column: Column, cells: Sequence[Cell]) -> Iterator[tuple[str, list[Value]]]:
    heading = column.header or "Name"
    values: list[Value] = [_python_value(plain(cell)) for cell in cells]
    numbers = (cell.number if isinstance(cell, Text) else cell for cell in cells)
    units = [number.unit if isinstance(number, Quantity) else None for number in numbers]
    if any(unit is not None and unit != column.unit for unit in units):
        yield heading, values
        yield f"{heading} unit", [unit or column.unit or None for unit in units]
    else:
        yield heading if column.unit in _UNITS_WITHOUT_NAME else f"{heading} ({column.unit})", values


def _python_value(value: str | float | None) -> Value:
    """Views also pass numpy scalars and marked-up text. An empty cell is None, so that numbers stay numbers."""
    if isinstance(value, str):
        return str(value) if value.strip() else None
    return value.item() if value is not None and hasattr(value, "item") else value


def metric_records(document: Document, sections: Sequence[Section]) -> Records:
    own = ("value", "unit", "better", "spread", "steps")
    rows = []
    for section in sections:
        changes = document.changes(section.id)
        for name, metric in section.metrics.items():
            change = changes.metrics.get(name) if changes else None
            # A sum over another number of steps or ranks is not a baseline for `value`.
            earlier = change.old if change and not (change.per_step or change.per_rank) else None
            compared = (earlier, change.outcome if change else None)
            rows.append(
                (section.id, name, *attrgetter(*own)(metric), *compared, metric.label or name, metric.only)
            )
    return records(("section", "name", *own, "baseline", "outcome", "label", "only"), rows)


def finding_records(document: Document, section: Section | None) -> Records:
    """Of one section, or of the whole run."""
    owners = [(each.id, each.findings) for each in ([section] if section else document.sections)]
    own = ("severity", "code", "subject", "message", "remedy", "history", "ignored")
    rows = (
        (owner, *attrgetter(*own)(finding), finding.stands_for or 1)
        for owner, findings in [(None, () if section else document.findings), *owners]
        for finding in findings
    )
    return records(("section", *own, "count"), rows)


def budget_records(document: Document, section: Section | None) -> Records:
    fields = {name: f"budget.{name}" for name in ("section", "metric", "part", "bound", "limit")}
    fields |= {"status": "status", "value": "change.new", "baseline": "change.old", "unit": "change.unit"}
    fields |= {"message": "message"}
    results = (each for each in document.budgets if section is None or each.budget.section == section.id)
    return records(list(fields), ([attribute(path, each) for path in fields.values()] for each in results))
