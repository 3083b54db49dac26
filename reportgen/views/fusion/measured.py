"""Measured times over the estimates."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from reportgen.collectors.fusion.facts import Alike, FusionFacts
from reportgen.core.units import human
from reportgen.renderers.axes import Axis
from reportgen.renderers.palette import GREY
from reportgen.renderers.plots import Point, Series, plot
from reportgen.renderers.svg import Chart
from reportgen.views.fusion import words
from reportgen.views.fusion.charts import alike_key, alike_title
from reportgen.views.fusion.profiled import Timings, profiled_timings
from reportgen.views.kit import Column, Page, Table

_ROWS = 60
_LEAST_SHARE = 1e-4
"""Of the longest estimate. Smaller ones would squeeze the chart, and are in the table alone."""


class _Timed(NamedTuple):
    alike: Alike
    measured_us: float
    unfused_us: float
    """The estimate for its operators one by one, which is how they ran."""


def timings_of(facts: FusionFacts, page: Page) -> Timings | None:
    if facts.measured_from:
        return profiled_timings(facts, page.document.section(facts.measured_from))
    if not (run := facts.measurement):
        return None
    return Timings(
        [operator.measured_us for operator in facts.graph.operators],
        f"On {words.short(run.device)} the operators took {human(run.total_us, 'us')} "
        f"± {human(run.spread_us, 'us')}, unfused and with made-up weights: the median of {run.runs} runs. The "
        f"estimates are for `{words.short(facts.hardware.name)}`, and compare only if that is what was measured.",
    )


def measured(facts: FusionFacts, timings: Timings | None) -> dict[str, object]:
    timed = _timed(facts, timings.operators_us) if timings and timings.operators_us else []
    return {
        "measured_lead": timings and timings.about,
        "measured_chart": _chart(timed) if timed else None,
        "measured-table": _table(timed) if timed else None,
    }


def _timed(facts: FusionFacts, operators_us: Sequence[float | None]) -> list[_Timed]:
    """Only subgraphs of which every operator was measured. Those that are alike give their mean."""
    times: defaultdict[object, list[float]] = defaultdict(list)
    unfused = {}
    # In an excerpt, a subgraph can lack its last operators.
    sizes = {alike.first.likeness: alike.size for alike in facts.costliest}
    for subgraph in facts.subgraphs:
        known = [time for index in subgraph.operators if (time := operators_us[index]) is not None]
        if len(known) == sizes.get(subgraph.likeness):
            times[subgraph.likeness].append(sum(known))
            operators = (facts.graph.operators[index] for index in subgraph.operators)
            unfused[subgraph.likeness] = sum(facts.hardware.operator_us(each) for each in operators)
    timed = [
        _Timed(alike, fmean(times[key]), unfused[key])
        for alike in facts.costliest
        if (key := alike.first.likeness) in times
    ]
    return sorted(timed, key=lambda each: -each.measured_us * each.alike.count)


def _chart(timed: Sequence[_Timed]) -> Chart | None:
    least_us = max(each.alike.first.time_us for each in timed) * _LEAST_SHARE
    points = [
        Point(
            alike.first.time_us,
            measured_us,
            f"{alike_title(alike)}\n{words.short(alike.first.pattern)}\nMeasured {human(measured_us, 'us')}, "
            f"estimated {human(alike.first.time_us, 'us')}",
            words.BOUNDS[alike.first.bound].colour,
            radius=5,
            shape="circle" if alike.first.bound == "compute" else "diamond",
            key=alike_key(alike),
        )
        for alike, measured_us, _ in timed
        if measured_us > 0 and alike.first.time_us > least_us
    ]
    if not points:
        return None
    low, high = min(point.x for point in points) / 2, max(point.x for point in points) * 2
    heights = [low, high, *(point.y for point in points)]
    return plot(
        [Series("as estimated", (low, high), (low, high), GREY, dashed=True)],
        Axis(low, high, "us", "Estimated time of the fused subgraph", log=True),
        Axis(min(heights) / 1.5, max(heights) * 2, "us", log=True),
        "Measured against estimated time",
        points=points,
        legend=[
            kind for kind in words.BOUNDS.values() if any(point.colour == kind.colour for point in points)
        ],
        zoom="xy",
        height=260,
    )


def _table(timed: Sequence[_Timed]) -> Table:
    def excess(each: _Timed) -> float | None:
        return each.measured_us / each.alike.first.time_us if each.alike.first.time_us else None

    columns: list[Column[_Timed]] = [
        Column("Subgraph", field="alike.name", layer=True, help=words.NAMED_AFTER),
        Column("Pattern", field="alike.first.pattern", code=True),
        Column("Alike", "count", field="alike.count"),
        Column(
            "Measured",
            "us",
            field="measured_us",
            bar=True,
            help="Its operators' times, summed; the mean of those that are alike.",
        ),
        Column(
            "Estimate unfused",
            "us",
            field="unfused_us",
            help="Each operator at its roofline, which is how they ran.",
        ),
        Column("Estimate fused", "us", field="alike.first.time_us"),
        Column("Over the estimate", "ratio", field=excess, help="Measured over the fused estimate."),
    ]
    return Table(columns, timed[:_ROWS], len(timed), keys=[alike_key(each.alike) for each in timed])
