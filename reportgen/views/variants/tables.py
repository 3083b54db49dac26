"""The tables of a comparison of variants. Each has a column for each variant."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from reportgen.core.text import matches, one_line
from reportgen.judge.variants import Variant, metrics_of, ratio_of
from reportgen.model import SEVERITIES, Breakdown, Variants
from reportgen.views.changes import figure, tone
from reportgen.views.kit import Cell, Column, Quantity, Table, Text, Tone
from reportgen.wording.variants import against_first, is_per_step, shown_values

_MOST_PARTS = 25
_LONGEST_LABEL = 40
_TONES: dict[str, Tone] = {"error": "error", "warning": "warning", "info": "muted"}


def _columns(
    variants: Sequence[Variant], unit: str | None, field: Callable[[int, str], Cell]
) -> list[Column[str]]:
    """`field` takes a variant's place and a row's name."""
    return [
        Column(one_line(variant.label, _LONGEST_LABEL), unit, field=partial(field, place))
        for place, variant in enumerate(variants)
    ]


def metrics_table(variants: Sequence[Variant], *, differing: bool) -> Table[str]:
    """With `differing`, the metrics on a card and those that differ. Otherwise the rest."""
    metrics = metrics_of(variants)
    changes = {name: [each.changes[name] for each in variants if name in each.changes] for name in metrics}
    shown = cache(partial(shown_values, variants))

    def label(name: str) -> Cell:
        suffix = ", a step" * is_per_step(variants, name)
        return Text((metrics[name].label or name) + suffix, tip=metrics[name].help)

    def value(place: int, name: str) -> Cell:
        metric, per_step = variants[place].section.metrics.get(name), is_per_step(variants, name)
        text = shown(name)[place]
        return figure(text, metric.per_step if per_step else metric.value, metric.unit) if metric else None

    first, *others = _columns(variants, "", value)
    columns = [Column("Metric", field=label), first]
    for variant, column in zip(variants[1:], others, strict=True):
        header = "Ratio" if len(others) == 1 else f"Ratio, {column.header}"
        meaning = f"{column.header} divided by {first.header}."
        columns += [column, Column(header, "ratio", help=meaning, field=partial(_ratio, variant))]
    leads = {
        name for name, metric in metrics.items() if metric.key or any(each.moved for each in changes[name])
    }
    return Table(columns, [name for name in metrics if differing == (name in leads)])


def _ratio(variant: Variant, name: str) -> Cell:
    if not (change := variant.changes.get(name)):
        return None
    value, text = ratio_of(change), against_first(change)
    return (
        Text(text, tone(change), number=None if value is None else Quantity(value, "ratio")) if text else None
    )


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


def parts_table(variants: Sequence[Variant], group: Variants, key: str) -> Table[str]:
    breakdowns = [variant.section.breakdowns.get(key) for variant in variants]
    unit = next(breakdown.unit for breakdown in breakdowns if breakdown)
    names = differing_parts(group, key)
    return Table(
        [
            Column("Name", code=True, field=str),
            *_columns(variants, unit, lambda place, name: part_value(breakdowns[place], name)),
        ],
        names[:_MOST_PARTS],
        total_rows=len(names),
    )


def conditions_table(variants: Sequence[Variant]) -> Table[str]:
    settings = [
        {f"{item} a step": f"{amount:,g}" for item, amount in each.section.per_step.items()}
        | each.section.conditions
        for each in variants
    ]
    names = dict.fromkeys(name for each in settings for name in each)
    return Table(
        [
            Column("Condition", field=str.capitalize),
            *_columns(variants, None, lambda place, name: settings[place].get(name)),
        ],
        [name for name in names if len({each.get(name) for each in settings}) > 1],
    )


def findings_table(variants: Sequence[Variant]) -> Table[str]:
    """Which variant has which kind of finding. A cell gives the first one's figure, and its message on hover."""
    found = sorted(
        (finding for variant in variants for finding in variant.section.findings),
        key=lambda finding: SEVERITIES.index(finding.severity),
    )

    def cell(place: int, code: str) -> Cell:
        if not (own := [finding for finding in variants[place].section.findings if finding.code == code]):
            return None
        count = sum(finding.stands_for or 1 for finding in own)
        text = (own[0].figure or own[0].severity) + (f", and {count - 1:,} more" if count > 1 else "")
        return Text(text, _TONES[own[0].severity], tip=own[0].message.replace("`", ""))

    codes = dict.fromkeys(finding.code for finding in found)
    return Table([Column("Finding", code=True, field=str), *_columns(variants, None, cell)], list(codes))
