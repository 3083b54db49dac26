"""Variants side by side, for templates/parts/variants.html. Each table has a column for each variant."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial

from reportgen.core.registry import from_facts
from reportgen.core.text import matches, one_line
from reportgen.judge.parts import cause, sum_of_parts
from reportgen.judge.variants import Group, Variant, ratio_of
from reportgen.model import SEVERITIES, Curve, Section
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.plots import Series
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.changes import bounded_figure, figure, tone, work_table
from reportgen.views.curves import curve_chart
from reportgen.views.kit import Cell, Column, Quantity, Table, Text, Tone
from reportgen.wording.summary import Summary
from reportgen.wording.variants import against_first, reasons, row_label, shown_values

_MOST_PARTS = 25
_MOST_COLOURS = 5
_MOST_OVERLAYS = 6
_LONGEST_LABEL = 40
_TONES: dict[str, Tone] = {"error": "error", "warning": "warning", "info": "muted"}


class VariantsView:
    def __init__(self, summary: Summary, group: Group, anchor: str) -> None:
        self.group, self.variants, self.anchor = group, group.variants, anchor
        self.reasons = reasons(group)
        own = summary.conclusions.get(group, "")
        self.conclusion = "" if own in summary.lead else own
        """Empty where the verdict or an earlier group gives it."""

    @cached_property
    def tables(self) -> dict[str, Table]:
        """By id. A variant's work is numbered by its place after the first."""
        found: dict[str, Table] = {
            "metrics-table": self._metrics_table(differing=True),
            "rest-table": self._metrics_table(differing=False),
            "conditions-table": self._conditions_table(),
            "findings-table": self._findings_table(),
        }
        for number, variant in enumerate(self.variants[1:], 1):
            if (work := variant.changes.work) and work.operations:
                found[f"work-{number}-table"] = work_table(work)
        for number, key in enumerate(self.breakdowns, 1):
            found[f"parts-{number}-table"] = self._parts_table(key)
        return found

    @cached_property
    def breakdowns(self) -> dict[str, str]:
        """The labels of those with parts that differ, by key. The one that best explains the result is first."""
        compared = [variant.changes for variant in self.variants]
        names = (self.group.deciding, *self.group.first.metrics)
        main = next((found.key for name in names for each in compared if (found := cause(each, name))), None)
        labels = {key: found.label for changes in compared for key, found in changes.explanations.items()}
        return dict(sorted(labels.items(), key=lambda item: item[0] != main))

    def parts_chart(self, key: str) -> Chart | None:
        """A bar for each variant, split into the parts that differ most."""
        own = [(each.label, parts) for each in self.variants if (parts := each.section.breakdowns.get(key))]
        # The parts must add up to a metric. Times that include nested operators do not.
        is_signed = any(value < 0 for _, parts in own for value in parts.values.values())
        if is_signed or not any(parts.explains for _, parts in own):
            return None
        # A name with * overlaps the names that it matches, and the parts of a bar must not overlap.
        names: list[str] = []
        for name in self._differing_parts(key):
            if len(names) < _MOST_COLOURS and not any(matches(name, n) or matches(n, name) for n in names):
                names.append(name)
        rows = []
        for label, parts in own:
            values = [found.value if (found := sum_of_parts(parts, name)) else 0 for name in names]
            rows.append(Row(label, [*values, max(sum(parts.values.values()) - sum(values), 0)]))
        kinds = [
            Kind(one_line(name, 60), colour) for name, colour in zip(names, palette.SERIES, strict=False)
        ]
        kinds.append(Kind("other parts", palette.GREY))
        return stacked_bars(rows, kinds, own[0][1].unit, f"{self.breakdowns[key]}, in each variant")

    def overlays(self) -> list[tuple[str, Chart]]:
        """A curve is drawn if at least two variants have it."""
        curves = [_curves(variant.section) for variant in self.variants]
        charts: list[tuple[str, Chart]] = []
        for name in dict.fromkeys(name for own in curves for name in own):
            first = next(own[name] for own in curves if name in own)
            lines = [
                Series(
                    variant.label,
                    curve.x,
                    curve.y,
                    palette.SERIES[place % len(palette.SERIES)],
                    dashed=place >= len(palette.SERIES),
                )
                for place, (variant, own) in enumerate(zip(self.variants, curves, strict=True))
                if (curve := own.get(name))
                and len(curve.x) > 1
                and (curve.unit, curve.x_label) == (first.unit, first.x_label)
            ]
            if len(lines) > 1 and len(charts) < _MOST_OVERLAYS:
                charts.append((first.label, curve_chart(first, lines)))
        return charts

    def _columns(self, unit: str | None, field: Callable[[int, str], Cell]) -> list[Column[str]]:
        """`field` takes a variant's place and a row's name."""
        return [
            Column(one_line(variant.label, _LONGEST_LABEL), unit, field=partial(field, place))
            for place, variant in enumerate(self.variants)
        ]

    def _metrics_table(self, *, differing: bool) -> Table[str]:
        """With `differing`, the metrics on a card and those that differ. Otherwise the rest."""
        group, shown = self.group, cache(partial(shown_values, self.group))

        def value(place: int, name: str) -> Cell:
            metric, (number, text) = self.variants[place].section.metrics.get(name), shown(name)[place]
            return figure(text, number, metric.unit) if metric else None

        def label(name: str) -> Cell:
            return Text(row_label(group, name), tip=group.metrics[name].help)

        first, *others = self._columns("", value)
        columns = [Column("Metric", field=label), first]
        for variant, column in zip(self.variants[1:], others, strict=True):
            header = "Ratio" if len(others) == 1 else f"Ratio, {column.header}"
            meaning = f"{column.header} divided by {first.header}."
            columns += [column, Column(header, "ratio", help=meaning, field=partial(_ratio, variant))]
        rows = [
            name
            for name, metric in group.metrics.items()
            if differing == (metric.key or any(each.moved for each in group.changes(name)))
        ]
        return Table(columns, rows)

    def _differing_parts(self, key: str) -> list[str]:
        """The names in one breakdown that moved in any variant, the largest move first."""
        explained = filter(None, (variant.changes.explanations.get(key) for variant in self.variants))
        parts = sorted((part for each in explained for part in each.parts), key=lambda part: -abs(part.delta))
        return list(dict.fromkeys(part.label for part in parts))

    def _parts_table(self, key: str) -> Table[str]:
        breakdowns = [variant.section.breakdowns.get(key) for variant in self.variants]
        unit, names = next(each.unit for each in breakdowns if each), self._differing_parts(key)

        def value(place: int, name: str) -> Cell:
            if not (parts := breakdowns[place]) or not (found := sum_of_parts(parts, name)):
                return 0 if parts and parts.complete else None
            return bounded_figure(found.value, unit, found.only)

        columns: list[Column[str]] = [Column("Name", code=True, field=str), *self._columns(unit, value)]
        return Table(columns, names[:_MOST_PARTS], total_rows=len(names))

    def _conditions_table(self) -> Table[str]:
        settings = [
            {f"{item} a step": f"{amount:,g}" for item, amount in each.section.per_step.items()}
            | each.section.conditions
            for each in self.variants
        ]
        names = dict.fromkeys(name for each in settings for name in each)
        return Table(
            [
                Column("Condition", field=str.capitalize),
                *self._columns(None, lambda place, name: settings[place].get(name)),
            ],
            [name for name in names if len({each.get(name) for each in settings}) > 1],
        )

    def _findings_table(self) -> Table[str]:
        """Which variant has which kind of finding. A cell gives the first one's figure, and its message on hover."""
        found = sorted(
            (finding for variant in self.variants for finding in variant.section.findings),
            key=lambda finding: SEVERITIES.index(finding.severity),
        )

        def cell(place: int, code: str) -> Cell:
            if not (
                own := [finding for finding in self.variants[place].section.findings if finding.code == code]
            ):
                return None
            count = sum(finding.stands_for or 1 for finding in own)
            text = (own[0].figure or own[0].severity) + (f", and {count - 1:,} more" if count > 1 else "")
            return Text(text, _TONES[own[0].severity], tip=own[0].message.replace("`", ""))

        codes = dict.fromkeys(finding.code for finding in found)
        return Table([Column("Finding", code=True, field=str), *self._columns(None, cell)], list(codes))


def variant_views(summary: Summary) -> list[VariantsView]:
    numbered = enumerate(summary.groups, 1)
    return [
        VariantsView(summary, group, f"_variants-{n}") for n, group in numbered if len(group.variants) > 1
    ]


def _ratio(variant: Variant, name: str) -> Cell:
    if not (change := variant.changes.metrics.get(name)):
        return None
    value, text = ratio_of(change), against_first(change)
    return (
        Text(text, tone(change), number=None if value is None else Quantity(value, "ratio")) if text else None
    )


def _curves(section: Section) -> Mapping[str, Curve]:
    return {**section.curves, **(from_facts(section, lambda collector: collector.overlay) or {})}
