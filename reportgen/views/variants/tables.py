"""The tables of a comparison of variants. Each has a column for each variant."""

from collections.abc import Iterable, Sequence

from reportgen.core.matching import matches
from reportgen.core.text import one_line
from reportgen.judge.variants import Variant, metrics_of, ratio_of
from reportgen.model import SEVERITIES, Breakdown, Change, Metric, Variants
from reportgen.views.changes import tone
from reportgen.views.kit import Cell, Column, Quantity, Table, Text, Tone
from reportgen.wording.variants import against_first

_MOST_PARTS = 25
_LONGEST_LABEL = 40
_TONES: dict[str, Tone] = {"error": "error", "warning": "warning", "info": "muted"}


def _columns(variants: Iterable[Variant], unit: str | None) -> list[Column]:
    return [Column(one_line(variant.label, _LONGEST_LABEL), unit) for variant in variants]


def metrics_table(variants: Sequence[Variant], *, differing: bool) -> Table:
    """With `differing`, the metrics on a card and those that differ. Otherwise the rest."""
    first, *others = variants
    columns = [Column("Metric"), *_columns([first], "")]
    for column in _columns(others, ""):
        name = "Ratio" if len(others) == 1 else f"Ratio, {column.header}"
        columns += [column, Column(name, "ratio", help=f"{column.header} divided by {columns[1].header}.")]
    rows = []
    for name, metric in metrics_of(variants).items():
        changes = [other.changes.get(name) for other in others]
        if differing != (metric.key or any(change and change.moved for change in changes)):
            continue
        per_step = any(change and change.per_step for change in changes)
        label = Text((metric.label or name) + (", a step" if per_step else ""), tip=metric.help)
        row: list[Cell] = [label, _value(first.section.metrics.get(name), per_step)]
        for other, change in zip(others, changes, strict=True):
            row.append(_value(other.section.metrics.get(name), per_step))
            row.append(_ratio(change) if change else None)
        rows.append(row)
    return Table(columns, rows)


def _ratio(change: Change) -> Cell:
    value, text = ratio_of(change), against_first(change)
    return (
        Text(text, tone(change), number=None if value is None else Quantity(value, "ratio")) if text else None
    )


def _value(metric: Metric | None, per_step: bool) -> Cell:
    return Quantity(metric.per_step if per_step else metric.value, metric.unit) if metric else None


def differing_parts(group: Variants, key: str) -> list[str]:
    """The names in one breakdown that moved in any variant, the largest move first."""
    moves: dict[str, float] = {}
    for changes in group.changes.values():
        for part in changes.explanations[key].parts if key in changes.explanations else ():
            moves[part.label] = max(moves.get(part.label, 0), abs(part.delta))
    return sorted(moves, key=lambda name: -moves[name])


def part_value(breakdown: Breakdown | None, name: str) -> float | None:
    """None if it is unknown. A name with `*` is the sum of numbered parts."""
    if breakdown is None:
        return None
    if name in breakdown.values:
        return breakdown.values[name]
    members = [value for each, value in breakdown.values.items() if "*" in name and matches(name, each)]
    return sum(members) if members or breakdown.complete else None


def parts_table(variants: Sequence[Variant], group: Variants, key: str) -> Table:
    breakdowns = [variant.section.breakdowns.get(key) for variant in variants]
    unit = next(breakdown.unit for breakdown in breakdowns if breakdown)
    names = differing_parts(group, key)
    return Table(
        [Column("Name", code=True), *_columns(variants, unit)],
        [[name, *(part_value(breakdown, name) for breakdown in breakdowns)] for name in names[:_MOST_PARTS]],
        total_rows=len(names),
    )


def conditions_table(variants: Sequence[Variant]) -> Table:
    settings = [
        {f"{item} a step": f"{amount:,g}" for item, amount in each.section.per_step.items()}
        | each.section.conditions
        for each in variants
    ]
    names = dict.fromkeys(name for each in settings for name in each)
    rows = [[name.capitalize(), *(each.get(name) for each in settings)] for name in names]
    return Table(
        [Column("Condition"), *_columns(variants, None)], [row for row in rows if len(set(row[1:])) > 1]
    )


def findings_table(variants: Sequence[Variant]) -> Table:
    """Which variant has which kind of finding. A cell gives the first one's figure, and its message on hover."""
    found = sorted(
        (finding for variant in variants for finding in variant.section.findings),
        key=lambda finding: SEVERITIES.index(finding.severity),
    )

    def cell(variant: Variant, code: str) -> Cell:
        if not (own := [finding for finding in variant.section.findings if finding.code == code]):
            return None
        count = sum(finding.stands_for or 1 for finding in own)
        text = (own[0].figure or own[0].severity) + (f", and {count - 1:,} more" if count > 1 else "")
        return Text(text, _TONES[own[0].severity], tip=own[0].message.replace("`", ""))

    codes = dict.fromkeys(finding.code for finding in found)
    return Table(
        [Column("Finding", code=True), *_columns(variants, None)],
        [[code, *(cell(variant, code) for variant in variants)] for code in codes],
    )
