"""Tables as flat records, for programs: full names, and exact values with their units."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reportgen.model import Document, Section
from reportgen.views.kit import Cell, Column, Quantity, Table, plain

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
    units: list[Value] = [cell.unit if isinstance(cell, Quantity) else None for cell in cells]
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
    columns = (
        "section",
        "name",
        "value",
        "unit",
        "better",
        "spread",
        "steps",
        "baseline",
        "outcome",
        "label",
    )
    rows: list[tuple[Value, ...]] = []
    for section in sections:
        changes = document.changes(section.id)
        for name, metric in section.metrics.items():
            change = changes.metrics.get(name) if changes else None
            # A sum over another number of steps was compared per step, and is not a baseline for `value`.
            earlier = change.old if change and not change.per_step else None
            described = (metric.value, metric.unit, metric.better, metric.spread, metric.steps)
            rows.append(
                (
                    section.id,
                    name,
                    *described,
                    earlier,
                    change.outcome if change else None,
                    metric.label or name,
                )
            )
    return records(columns, rows)


def finding_records(document: Document, section: Section | None) -> Records:
    """Of one section, or of the whole run."""
    owners = [(each.id, each.findings) for each in ([section] if section else document.sections)]
    fields = ("severity", "code", "subject", "message", "remedy", "history", "ignored")
    return records(
        ("section", *fields, "count"),
        (
            (owner, *(getattr(finding, field) for field in fields), finding.stands_for or 1)
            for owner, findings in [(None, () if section else document.findings), *owners]
            for finding in findings
        ),
    )


def budget_records(document: Document, section: Section | None) -> Records:
    return records(
        ("section", "metric", "part", "bound", "limit", "status", "value", "baseline", "unit", "message"),
        (
            (
                *(budget.section, budget.metric, budget.part, budget.bound, budget.limit, result.status),
                *(
                    (result.change.new, result.change.old, result.change.unit)
                    if result.change
                    else (None,) * 3
                ),
                result.message,
            )
            for result in document.budgets
            if (budget := result.budget) and (section is None or budget.section == section.id)
        ),
    )
