"""What templates/archive/ shows of one series."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reportgen.archive import history, layout
from reportgen.archive.baseline import baseline_of
from reportgen.archive.catalog import name_of, per_rank
from reportgen.archive.good_runs import rebuilt
from reportgen.archive.history import Direction, Shift, short_commit, when
from reportgen.archive.records import Catalog, Run, Trend
from reportgen.core.text import one_line
from reportgen.core.units import human
from reportgen.renderers import palette, svg
from reportgen.renderers.axes import Mark
from reportgen.renderers.trend import OUTCOME_COLOURS, Cell, Link, strip, trend
from reportgen.views.kit import Column, Table, Text

_STRIP_RUNS = 60
_MOST_MARKS = 8
_MOST_LINKS = 60
_CHARTS_IN_A_ROW = 3
_COLOURS = {"good": palette.GREEN, "error": palette.RED, "warning": palette.ORANGE, "info": palette.GREY}


class Extent(NamedTuple):
    """How much of a series a page shows, from its newest run back."""

    runs: int
    charts: int
    charted_runs: int
    nights: int
    links: int
    """Points of its trends that are links without scripts, over all its charts."""


class Night(NamedTuple):
    """The step changes that began with one run, the gravest first."""

    run: Run
    previous: Run
    """The last in which they were all still at the old level."""
    shifts: list[Shift]
    accepted: Run | None

    @property
    def direction(self) -> Direction:
        return self.shifts[0].direction


class Panel(NamedTuple):
    anchor: str
    trend: Trend
    chart: svg.Chart
    latest: float | None
    shift: Shift | None
    """The most recent."""


class Group(NamedTuple):
    section: str
    open: list[Panel]
    folded: list[Panel]


class Series:
    """The analysis, which is done once however many pages show it."""

    def __init__(self, catalog: Catalog, drawn: Collection[str] = ()) -> None:
        """`drawn` holds the paths of the pages of its JSON runs."""
        self.catalog, self._stored, self._drawn = per_rank(catalog), catalog, drawn
        self.slug = layout.slug(catalog.series)
        self.head = history.head(catalog.runs)
        self.sections = len({each.section for each in catalog.trends.values()})

    def href(self, run: Run) -> str:
        """From the archive's folder. The fragment makes the report show its link back to the index."""
        page = layout.drawn_path(run.path)
        return f"{page if page in self._drawn else run.path}#_archive" if run.has_report else ""

    @cached_property
    def baseline(self) -> Run | None:
        return baseline_of(self._stored)

    @cached_property
    def shifts(self) -> dict[str, list[Shift]]:
        left_out = rebuilt(self.catalog.runs)
        return {name: history.shifts_of(self.catalog, name, left_out) for name in self.catalog.trends}

    @cached_property
    def nights(self) -> list[Night]:
        """Newest first."""
        by_index = defaultdict(list)
        for shifts in self.shifts.values():
            for shift in shifts:
                by_index[shift.step.start].append(shift)
        runs = self.catalog.runs
        accepted = history.acceptances(runs, [shift for shifts in by_index.values() for shift in shifts])
        return [
            Night(
                runs[index],
                min((shift.previous for shift in shifts), key=name_of),
                sorted(shifts, key=_gravity),
                accepted.get(runs[index].id),
            )
            for index, shifts in sorted(by_index.items(), reverse=True)
        ]


def _gravity(shift: Shift) -> tuple[int, bool, int]:
    order = ("worse", "better", "changed").index(shift.direction)
    return order, not shift.trend.key, shift.trend.place


@dataclass(frozen=True)
class SeriesView:
    series: Series
    extent: Extent
    root: str = ""
    """The way from the page to the archive's folder."""

    @property
    def runs(self) -> Sequence[Run]:
        return self.series.catalog.runs

    @property
    def whole(self) -> bool:
        return (
            len(self.runs) <= min(self.extent.runs, self.extent.charted_runs)
            and len(self.series.catalog.trends) <= self.extent.charts
            and len(self.series.nights) <= self.extent.nights
        )

    @property
    def charted(self) -> Sequence[Run]:
        return self.runs[-self.extent.charted_runs :]

    @property
    def recent(self) -> Sequence[Run]:
        return self.runs[-min(_STRIP_RUNS, self.extent.runs) :]

    def href(self, run: Run) -> str:
        return self.root + self.series.href(run) if run.has_report else ""

    @cached_property
    def anchors(self) -> dict[str, str]:
        """Of the metrics that get a chart: those that vary first, and of them the key ones."""
        shifts, start = self.series.shifts, len(self.runs) - len(self.charted)
        ranks = {
            name: (len(values) == 1, not each.key, not shifts[name], each.place)
            for name, each in self.series.catalog.trends.items()
            if (values := set(each.values[start:]) - {None})
        }
        return {
            name: f"{self.series.slug}--trend-{layout.slug(name.replace('.', '-').replace(' ', '-'))}"
            for name in sorted(ranks, key=ranks.__getitem__)[: self.extent.charts]
        }

    def groups(self) -> list[Group]:
        dates = history.tick_dates(self.charted)
        trends = sorted(
            (self.series.catalog.trends[name] for name in self.anchors), key=lambda each: each.place
        )
        by_section: dict[str, list[Panel]] = {each.section: [] for each in trends}
        for name in self.anchors:
            by_section[self.series.catalog.trends[name].section].append(self._panel(name, dates))
        return [_group(name, panels) for name, panels in by_section.items()]

    def _panel(self, name: str, dates: list[str]) -> Panel:
        each, shifts = self.series.catalog.trends[name], self.series.shifts[name]
        start = len(self.runs) - len(dates)
        marks = [
            Mark(dates[index], x=index, colour=OUTCOME_COLOURS[shift.direction])
            for shift in reversed(shifts[-_MOST_MARKS:])
            if (index := shift.step.start - start) > 0
        ]
        label = f"{history.title_of(each)} over {len(dates):,} runs"
        values = each.values[start:]
        linked = self._linked(values, [shift.step.start - start for shift in shifts])
        links = [
            Link(
                index,
                self.href(self.runs[start + index]),
                f"{dates[index]}: {human(values[index], each.unit)}",
            )
            for index in linked
        ]
        chart = trend(values, dates, each.unit, label, marks, links, self._without_report)
        return Panel(self.anchors[name], each, chart, each.values[-1], shifts[-1] if shifts else None)

    @cached_property
    def _without_report(self) -> list[int]:
        return [index for index, run in enumerate(self.charted) if not run.has_report]

    def _linked(self, values: Sequence[float | None], steps: Sequence[int]) -> list[int]:
        """All points where there is room. Otherwise those that began a step, and others at even distances."""
        most = min(max(self.extent.links // len(self.anchors), 2), _MOST_LINKS)
        charted = self.charted
        points = [
            index for index, value in enumerate(values) if value is not None and charted[index].has_report
        ]
        stepped = sorted(set(steps).intersection(points))[-(most // 2) :] if len(points) > most else []
        return sorted({*stepped, *points[:: -max(math.ceil(len(points) / (most - len(stepped))), 1)]})

    def hover_runs(self) -> list[tuple[str, str, str]]:
        """For the script: each charted run's tick, hover text and link."""
        dates = history.tick_dates(self.charted)
        return [(date, _tip(run), self.href(run)) for date, run in zip(dates, self.charted, strict=True)]

    def strip(self) -> svg.Child:
        cells = [
            Cell(_tip(run), self.href(run), _COLOURS[run.state.tone], run.verdict != "pass")
            for run in self.recent
        ]
        return strip(cells, "The verdicts of the latest runs, oldest first")

    def table(self) -> Table[Run]:
        stepped = {night.run.path: len(night.shifts) for night in self.series.nights}
        return Table(
            [
                Column("Built (UTC)", field=lambda run: Text(when(run), href=self.href(run))),
                Column("Verdict", field=verdict_cell),
                Column("Commit", code=True, field=lambda run: run.commit and short_commit(run.commit)),
                Column("Summary", field=self._summary),
                Column(
                    "Step changes",
                    "count",
                    help="How many metrics moved to a new level with this run.",
                    field=lambda run: stepped.get(run.path),
                ),
            ],
            self.runs[-self.extent.runs :][::-1],
            total_rows=len(self.runs),
        )

    def _summary(self, run: Run) -> str:
        parts = [] if run.has_report else ["Its report was pruned" if run.pruned else "Its report is missing"]
        if run is self.series.baseline:
            parts.append("The baseline")
        if run.accepted:
            parts.append(": ".join(filter(None, ["Accepted", one_line(run.accepted.reason, 200)])))
        return " · ".join([*parts, run.headline.replace("`", "")])


def _group(section: str, panels: list[Panel]) -> Group:
    """One row of charts is open, or two where there is movement to fill the second."""
    moving = sum(len(set(panel.trend.values) - {None}) > 1 for panel in panels[: _CHARTS_IN_A_ROW + 1])
    count = _CHARTS_IN_A_ROW * (2 if moving > _CHARTS_IN_A_ROW else 1)
    return Group(section, panels[:count], panels[count:])


def verdict_cell(run: Run) -> Text:
    word, tone = state = run.state
    return Text(f"{state.sign}\u00a0{word}".lstrip(), "" if tone == "info" else tone)


def overview(everything: Sequence[Series], linked: Sequence[Series]) -> Table[Series]:
    """Those that are not `linked` to a section of the index lead to their own page."""

    def name(each: Series) -> Text:
        href = f"#{each.slug}" if each in linked else layout.series_page_path(each.slug)
        return Text(one_line(each.catalog.series, 100), href=href)

    return Table(
        [
            Column("Series", field=name),
            Column("Verdict", field=lambda each: verdict_cell(each.head)),
            Column("Latest (UTC)", field=lambda each: Text(when(each.head), href=each.href(each.head))),
            Column("Status", field=lambda each: history.streak_text(each.catalog.runs)),
            Column("Runs", "count", field=lambda each: len(each.catalog.runs)),
        ],
        everything,
    )


def _tip(run: Run) -> str:
    return " · ".join(filter(None, [when(run), run.commit and short_commit(run.commit), run.state.word]))
