"""What an archive adds to an email: since when the verdict stands, and the trends behind it."""

from pathlib import Path

from reportgen.archive import history, layout
from reportgen.archive.catalog import catalog_of, created_of, keeping, per_rank, with_entries
from reportgen.archive.good_runs import rebuilt
from reportgen.archive.reader import series_catalog
from reportgen.archive.records import Catalog, Run
from reportgen.core.text import code
from reportgen.core.units import counted, human
from reportgen.judge.ranking import ranked_changes
from reportgen.model import Document
from reportgen.outputs.email.content import Figure, History
from reportgen.renderers.axes import Mark
from reportgen.renderers.raster import trend_png
from reportgen.renderers.trend import OUTCOME_COLOURS

_MOST_TRENDS = 2
_CHARTED_RUNS = 90


def history_up_to(folder: Path, document: Document, data_digest: str) -> History:
    """The same whether or not the run has been added yet."""
    created = created_of(document, "the report")
    catalog = keeping(
        series_catalog(folder, document.series),
        lambda run: run.created <= created and run.data_digest != data_digest,
    )
    if not catalog.runs:
        return History()
    last = layout.run_id(created, len(catalog.runs), b"")
    catalog = per_rank(with_entries(catalog, [catalog_of(Run(last, f"{last}.html", created), document)]))
    measured = {trend.name: trend for trend in catalog.trends.values() if trend.values[-1] is not None}
    wanted = [
        *(f"{result.budget.section}.{result.budget.metric}" for result in document.budgets if result.failed),
        *(f"{moved.section.id}.{moved.name}" for moved in ranked_changes(document)),
        *(f"{result.budget.section}.{result.budget.metric}" for result in document.budgets),
        *sorted(measured, key=lambda name: (not measured[name].key, measured[name].place)),
    ]
    # The metrics of a section tend to move together, so each section gets one chart.
    by_section: dict[str, str] = {}
    for trend in filter(None, map(measured.get, wanted)):
        by_section.setdefault(trend.section, trend.identity)
    figures = [_figure(catalog, identity) for identity in list(by_section.values())[:_MOST_TRENDS]]
    streak = history.streak_text(catalog.runs)
    if last in rebuilt(catalog.runs):
        streak = f"This run built an old commit again. The newest commit: {streak[0].lower()}{streak[1:]}"
    return History(streak, figures)


def _figure(catalog: Catalog, name: str) -> Figure:
    trend, shifts = catalog.trends[name], history.shifts_of(catalog, name, rebuilt(catalog.runs))
    values, dates = trend.values[-_CHARTED_RUNS:], history.tick_dates(catalog.runs[-_CHARTED_RUNS:])
    marks = [
        Mark(dates[index], x=index, colour=OUTCOME_COLOURS[shift.direction])
        for shift in shifts
        if (index := shift.step.start - len(catalog.runs) + len(dates)) > 0
    ]
    caption = history.redefinition(catalog, trend)
    for shift in shifts[-1:]:
        began = f"{shift.levels} ({shift.amount}) began with the run of {history.when(shift.run)}."
        caption = f"{began} {history.origin(shift.previous, shift.run)}".rstrip()
    measured = [value for value in values if value is not None]
    low, high, now = (human(value, trend.unit) for value in (min(measured), max(measured), measured[-1]))
    return Figure(
        f"{history.title_of(trend)} in {code(trend.section)}",
        caption,
        f"Between {low} and {high} over {counted(len(values), 'run')}, and now {now}",
        trend_png(values, dates, trend.unit, marks),
    )
