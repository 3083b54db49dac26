"""The section of a team's own numbers: their curves, their table, and the files that they came from."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from reportgen.collectors.metrics.facts import MetricsFacts, Number
from reportgen.core.text import one_line
from reportgen.core.units import counted, human
from reportgen.model import Change, Metric
from reportgen.renderers import palette
from reportgen.renderers.axes import Mark
from reportgen.renderers.plots import Point
from reportgen.renderers.svg import Chart
from reportgen.views import changes
from reportgen.views.curves import over_baseline
from reportgen.views.kit import Cell, Column, Page, Table, Text

_CURVES_SHOWN_OPEN = 4


class Figure(NamedTuple):
    id: str
    chart: Callable[[], Chart]
    title: str
    caption: str


def view(facts: MetricsFacts, page: Page) -> dict[str, object]:
    figures = list(_figures(facts, page))
    return {
        "curves": figures[:_CURVES_SHOWN_OPEN],
        "more_curves": figures[_CURVES_SHOWN_OPEN:],
        "is_thinned": any(curve.points for curve in page.section.curves.values()),
        "unmatched": [each.subject for each in page.section.findings if each.code == "metrics.no_match"],
        "curves_left_out": facts.curves - len(figures),
        "numbers": _numbers(facts, page),
        "sources": Table(
            [
                Column("Input", code=True, field="name"),
                Column("Read as", field="format"),
                Column("Numbers", "count", field="numbers"),
            ],
            facts.sources,
        ),
        "left-out": Table(
            [Column("Name", code=True, field="name"), Column("Why it is not a metric", field="why")],
            facts.left_out,
            total_rows=facts.left_out_count,
        ),
        "sources_hint": counted(len(facts.sources), "input")
        + (f", {counted(facts.left_out_count, 'name')} left out" if facts.left_out else ""),
    }


def _figures(facts: MetricsFacts, page: Page) -> Iterator[Figure]:
    numbers = {number.name: number for number in facts.numbers}
    for index, (name, curve) in enumerate(page.section.curves.items()):
        number = numbers[name]
        metric = page.section.metrics.get(number.name)
        points, sentences = [], []
        if metric:
            sentences.append(f"{human(metric.value, metric.unit)} is the {number.method}.")
            if number.at_step is not None:
                points.append(Point(number.at_step, metric.value, sentences[0]))
        marks = []
        if number.problem:
            sentences.append(f"It is {number.problem}.")
            if number.problem_step is not None:
                marks.append(Mark("not finite", x=number.problem_step, colour=palette.RED))
        chart = partial(over_baseline, page, number.name, points, marks)
        yield Figure(f"curve{index}", chart, one_line(curve.label, 100), " ".join(sentences))


class _Row(NamedTuple):
    number: Number
    metric: Metric | None
    change: Change | None
    input_name: str | None

    def quantity(self, value: float | None) -> Cell:
        return changes.quantity(value, self.metric.unit if self.metric else "")


def _numbers(facts: MetricsFacts, page: Page) -> Table[_Row]:
    has_several_inputs = len({number.source for number in facts.numbers}) > 1
    compared = page.document.changes(page.section.id)
    rows = [
        _Row(
            number,
            page.section.metrics.get(number.name),
            compared.metrics.get(number.name) if compared else None,
            facts.sources[number.source].name if has_several_inputs else None,
        )
        for number in sorted(facts.numbers, key=lambda number: not number.problem)
    ]
    spread_help = "The standard deviation of the repeats, or the standard error in the input."
    return Table(
        [
            Column("Name", code=True, field="number.name"),
            Column("Value", "", field=_value),
            Column("Baseline", "", optional=True, field=_baseline),
            Column("Change", "", optional=True, field=_change),
            Column("Spread", "", optional=True, field=_spread, help=spread_help),
            Column("Lowest", "", optional=True, field=lambda row: row.quantity(row.number.lowest)),
            Column("Highest", "", optional=True, field=lambda row: row.quantity(row.number.highest)),
            Column("Better", optional=True, field="metric.better"),
            Column("Taken as", optional=True, field=_taken_as),
            Column("Input", code=True, optional=True, field="input_name"),
        ],
        rows,
    )


def _value(row: _Row) -> Cell:
    return row.quantity(row.metric.value) if row.metric else Text("not finite", "error")


def _baseline(row: _Row) -> Cell:
    return changes.quantity(row.change.old, row.change.unit) if row.change else None


def _change(row: _Row) -> Cell:
    return changes.brief_cell(row.change) if row.change else None


def _spread(row: _Row) -> Cell:
    return row.quantity(row.metric.spread) if row.metric else None


def _taken_as(row: _Row) -> Cell:
    return Text(row.number.problem, "error") if row.number.problem else row.number.method or None
