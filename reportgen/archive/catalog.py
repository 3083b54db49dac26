"""A series' catalog: a digest of its reports, which spares opening a thousand of them every night."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.records import Catalog, Check, Run, Trend
from reportgen.core.text import one_line, stored_name
from reportgen.errors import InputError
from reportgen.model import Better, Bound, BudgetResult, Document, Metric, Section
from reportgen.wording.summary import Summary

_LARGEST_VALUE = 1e24
_FREE: dict[Bound, Better] = {"max_increase": "lower", "max_decrease": "higher"}


def series_of(document: Document) -> str:
    return stored_name(document.series or layout.DEFAULT_SERIES)


def created_of(document: Document, name: str) -> str:
    try:
        return layout.timestamp(layout.moment(document.created))
    except (ValueError, OverflowError):
        raise InputError(
            f'{name}: its "created" is "{one_line(document.created, 40)}", not a time such as '
            "2026-01-31T02:00:00Z; rebuild the report"
        ) from None


def catalog_of(run: Run, document: Document) -> Catalog:
    """Of this one run."""
    summary = Summary(document)
    relative = defaultdict(list)
    for result in document.budgets:
        if result.budget.needs_baseline:
            relative[stored_name(result.budget.key)].append(result)
    described = replace(
        run,
        verdict=document.verdict,
        commit=document.commit and one_line(document.commit, 100),
        headline=one_line(summary.lead, 260),
        word=summary.state.word,
        tone=summary.state.tone,
        measured_differently=tuple(
            stored_name(f"{section_id}.{name}")
            for section_id, changes in (document.comparison.sections if document.comparison else {}).items()
            for name, change in changes.metrics.items()
            if change.measured_differently
        ),
        # Of several budgets on one value, the worst result counts.
        checks={key: max(map(_check, own), key=get_args(Check).index) for key, own in relative.items()},
        free={key: way for key, own in relative.items() if (way := _free(own))},
        against=document.comparison.baseline.runs if document.comparison else (),
        others={
            stored_name(each.budget.key): each.baseline.runs for each in document.budgets if each.baseline
        },
        is_late=any(each.code == "baseline.later_runs" for each in document.findings),
    )
    metrics = ((section, *named) for section in document.sections for named in section.metrics.items())
    trends = (
        _trend(section, name, metric, place)
        for place, (section, name, metric) in enumerate(metrics)
        if all(abs(value) < _LARGEST_VALUE for value in (metric.value, metric.outside_steps))
        and not (metric.total and metric.only)
    )
    return Catalog(series_of(document), (described,), {trend.identity: trend for trend in trends})


def _free(results: Iterable[BudgetResult]) -> Better:
    ways = {_FREE.get(each.budget.bound) for each in results}
    return ways.pop() if len(ways) == 1 else None


def _check(result: BudgetResult) -> Check:
    if result.status == "broken" or result.over_limit:
        return "exceeded"
    return "held" if result.too_noisy else "revised" if result.revised else result.status


def _trend(section: Section, name: str, metric: Metric, place: int) -> Trend:
    # A night that profiled more steps is not a slower night.
    steps = metric.steps if metric.total and metric.steps and 0 < metric.steps < _LARGEST_VALUE else None
    return Trend(
        name=stored_name(f"{section.id}.{name}"),
        section=one_line(section.id, 100),
        label=one_line(metric.label or name, 100),
        unit=one_line(metric.unit, 20),
        better=metric.better,
        values=[metric.per_step if steps else metric.value],
        per_step=steps is not None,
        key=metric.key,
        help=one_line(metric.help, 300),
        place=place,
        revision=metric.revision,
        take=metric.take,
        only=metric.only,
        total=metric.total,
    )


def with_entries(catalog: Catalog, entries: Iterable[Catalog]) -> Catalog:
    """Each entry is the catalog of one run. They may arrive in any order, and the outcome is the same."""
    by_path = {entry.runs[0].path: entry for entry in entries}
    if not by_path:
        return catalog
    catalog = keeping(catalog, lambda run: run.path not in by_path)
    added = list(by_path.values())
    runs = [*catalog.runs, *(entry.runs[0] for entry in added)]
    order = sorted(range(len(runs)), key=lambda index: (name_of(runs[index]), runs[index].path))
    trends = {}
    for name in sorted({*catalog.trends, *(name for entry in added for name in entry.trends)}):
        old = catalog.trends.get(name)
        new = [entry.trends.get(name) for entry in added]
        values = [
            *(old.values if old else [None] * len(catalog.runs)),
            *(trend.values[0] if trend else None for trend in new),
        ]
        newest = next(index for index in reversed(order) if values[index] is not None)
        described = old if newest < len(catalog.runs) else new[newest - len(catalog.runs)]
        assert described
        trends[name] = replace(described, values=[values[index] for index in order])
    series = next((entry.series for entry in added if entry.series), catalog.series)
    return Catalog(series, tuple(runs[index] for index in order), trends)


def keeping(catalog: Catalog, wanted: Callable[[Run], bool]) -> Catalog:
    kept = [index for index, run in enumerate(catalog.runs) if wanted(run)]
    if len(kept) == len(catalog.runs):
        return catalog
    columns = {name: [trend.values[index] for index in kept] for name, trend in catalog.trends.items()}
    trends = {
        name: replace(catalog.trends[name], values=values)
        for name, values in columns.items()
        if any(value is not None for value in values)
    }
    return Catalog(catalog.series, tuple(catalog.runs[index] for index in kept), trends)


def name_of(run: Run) -> layout.ReportName:
    name = layout.parse_name(run.path.rpartition("/")[2])
    assert name
    return name


def per_rank(catalog: Catalog) -> Catalog:
    """The totals of a section are per rank if its runs differ in their ranks, as in a comparison of two runs."""
    ranks: dict[str, dict[int, float]] = defaultdict(dict)
    for trend in catalog.trends.values():
        if trend.name == f"{trend.section}.ranks":
            ranks[trend.section] |= {index: max(n, 1) for index, n in enumerate(trend.values) if n}

    def divided(trend: Trend) -> Trend:
        own = ranks[trend.section]
        if not (trend.total or trend.per_step) or len(set(own.values())) < 2:
            return trend
        values = [value and value / own.get(index, 1) for index, value in enumerate(trend.values)]
        return replace(trend, values=values, per_rank=True)

    return replace(catalog, trends={name: divided(trend) for name, trend in catalog.trends.items()})


def sections_of_trends(catalog: Catalog, run: Run) -> tuple[Section, ...]:
    """What the trends know of a run's sections. They do not name the collector."""
    metrics: dict[str, dict[str, Metric]] = {}
    for trend in keeping(catalog, lambda each: each.path == run.path).trends.values():
        metrics.setdefault(trend.section, {})[trend.name.removeprefix(f"{trend.section}.")] = Metric(
            trend.values[0] or 0,
            trend.unit,
            trend.better,
            trend.label,
            steps=1 if trend.per_step else None,
            total=trend.total or trend.per_step,
            revision=trend.revision,
            take=trend.take,
            only=trend.only,
        )
    return tuple(Section(name, "", "ok", (), each, (), {}) for name, each in metrics.items())


def read_catalog(folder: Path, slug: str, path: str | None = None) -> Catalog | None:
    """The series' catalog, or the one at `path`. None if it is absent or damaged."""
    try:
        content = (folder / (path or layout.catalog_path(slug))).read_bytes()
        catalog = msgspec.json.decode(content, type=Catalog)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    sound = all(_belongs(run, slug) for run in catalog.runs) and all(
        len(trend.values) == len(catalog.runs) > trend.values.count(None) for trend in catalog.trends.values()
    )
    return catalog if sound and layout.slug(catalog.series) == slug else None


def _belongs(run: Run, slug: str) -> bool:
    """A path from a catalog gets linked to and deleted, so it must be one that the archive gave."""
    parent, _, file_name = run.path.rpartition("/")
    name = layout.parse_name(file_name)
    return parent == f"{layout.RUNS}/{slug}" and name is not None and name[::3] == (run.created, run.id)
