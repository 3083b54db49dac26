"""Makes a run's baseline from an archive: for each value, the last good runs that have it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Literal, NamedTuple

from msgspec.structs import replace

from reportgen.archive.catalog import per_rank, sections_of_trends
from reportgen.archive.good_runs import Holder, counts_as_passed, good_runs, in_commit_order
from reportgen.archive.records import Catalog, Run, Trend
from reportgen.core.redaction import redacted, redacted_text
from reportgen.core.text import one_line, stored_name
from reportgen.judge.baseline import has_value, with_values
from reportgen.judge.median import median_section
from reportgen.judge.noise import for_ranks, ranks_of, same_definition, unit_factor
from reportgen.judge.pairing import Pairing, pair_sections
from reportgen.judge.parts import sum_of_parts
from reportgen.model import Budget, Metric, Section

Choice = Literal["last_passing", "latest", "pinned"]
Line = list[Run]
"""The runs that make one baseline value, oldest first."""

# Each of these opens a report, so they bound the search for what no budget names.
_MOST_LAYOUTS = 12
_MOST_OLDER_RUNS = 8
_MOST_UNPAIRED = 20


class Chosen(NamedTuple):
    pairing: Pairing
    runs: Line
    """Those that most values come from."""
    origins: dict[str, Line]
    """By a budget's `key`."""


class _Lines(NamedTuple):
    """Where the baseline of one section comes from."""

    section: Section
    places: list[tuple[Run, str]]
    """Each run that has the section, and the section's id there."""
    main: Line
    budgeted: dict[Budget, Line]


def baseline_of(catalog: Catalog) -> Run | None:
    """The run that a build like the last one is compared with. This opens no report: the trends stand in for them."""
    if not (runs := in_commit_order(catalog.runs)):
        return None
    whole = [run for run in runs if run.verdict and "unmeasured" not in run.checks.values()] or runs
    # One run without budgets may be a stray one. After two, the series has none any more.
    last = next((run for run in reversed(whole[-2:]) if run.checks), whole[-1])
    budgets = [Budget(*key.partition(".")[::2], bound="unchanged", limit="") for key in last.checks]
    sections_of = partial(sections_of_trends, catalog)
    series = Series(catalog, runs, redacted(sections_of(last)), sections_of)
    return series.newest(series.lines(budgets))[-1]


class Series:
    """The runs that can be one run's baseline, and what they hold."""

    def __init__(
        self,
        catalog: Catalog,
        runs: Sequence[Run],
        sections: Sequence[Section],
        sections_of: Callable[[Run], Sequence[Section]],
        choice: Choice = "last_passing",
        median_of: int = 1,
    ) -> None:
        """`runs` are in commit order, and end with the pinned one, if any. `sections` are those of this run."""
        self._runs, self._sections, self._sections_of = runs, sections, sections_of
        self._choice, self._median_of = choice, median_of
        self._column = {run.id: index for index, run in enumerate(catalog.runs)}
        self._place = {run.id: index for index, run in enumerate(runs)}
        self._pairings: dict[str, Pairing] = {}
        self._trends: dict[str, list[Trend]] = defaultdict(list)
        for trend in per_rank(catalog).trends.values():
            self._trends[redacted_text(trend.name)].append(trend)

    def choose(self, budgets: Sequence[Budget]) -> Chosen:
        """Raises `InputError` if a run that it needs is damaged."""
        lines = self.lines(budgets)
        newest = self.newest(lines)
        for run in self._runs[self._place[newest[0].id] :]:
            if run.verdict is None:
                self._pairing(run)  # This raises: an unreadable run may have been the baseline.
        paired = self._pairing(newest[-1])
        before = {each.section.id: self._counterpart(each) for each in lines} or paired.before
        origins = {budget.key: line for each in lines for budget, line in each.budgeted.items()}
        return Chosen(Pairing(before, paired.removed), newest, origins)

    def lines(self, budgets: Sequence[Budget]) -> list[_Lines]:
        """For each section that an earlier run has."""
        found = []
        for section in self._sections:
            places = list(self._places(section))
            budgeted = {
                budget: line
                for budget in budgets
                if budget.section == section.id and budget.needs_baseline
                for name in [budget.key.removeprefix(f"{section.id}.")]
                if (line := self._line(section, self._holders(section, places, name), budget.metric))
            }
            # What no budget names follows the values that one does, so that it explains them.
            main = max(budgeted.values(), key=self._end, default=[])
            if main := main or self._line(section, _without_budget(self._holders(section, places))):
                found.append(_Lines(section, places, main, budgeted))
        return found

    def newest(self, lines: Sequence[_Lines]) -> Line:
        # If nothing in the series is like this run, its last good run still tells what is there instead.
        newest = max((each.main for each in lines), key=self._end, default=[])
        return newest or _since_acceptance(self._good([*map(Holder, self._runs)])[-self._median_of :])

    def _end(self, line: Line) -> int:
        return self._place[line[-1].id]

    def _holders(self, section: Section, places: Iterable[tuple[Run, str]], name: str = "") -> list[Holder]:
        """The runs that have the metric `name`, measured in the same way. For any other name, all of `places`."""
        named = [(run, stored_name(f"{section_id}.{name}")) for run, section_id in places]
        if not (metric := section.metrics.get(name)):
            return [Holder(run, key) for run, key in named]
        holders = (Holder(run, key, self._value(run, key, metric)) for run, key in named)
        return [each for each in holders if each.value is not None]

    def _value(self, run: Run, full_name: str, metric: Metric) -> float | None:
        """In the unit of `metric`. None unless that run measured it in the same way."""
        for trend in self._trends.get(full_name, ()):
            value = trend.values[self._column[run.id]]
            if value is not None and trend.per_step == bool(metric.total and metric.steps):
                unit = metric.unit if trend.unit == one_line(metric.unit, 20) else trend.unit
                old = Metric(value, unit, None, revision=trend.revision, take=trend.take)
                if same_definition(old, metric) and (factor := unit_factor(old, metric)):
                    return value * factor
        return None

    def _good(self, holders: Sequence[Holder]) -> list[Run]:
        if self._choice == "latest":
            return [each.run for each in holders]
        good, pinned = good_runs(holders), self._runs[-1]
        if self._choice == "pinned" and holders and holders[-1].run is pinned:
            return [*(run for run in good if counts_as_passed(run) and run is not pinned), pinned]
        return good

    def _line(self, section: Section, holders: Sequence[Holder], name: str = "") -> Line:
        """The last good ones in which the section really has a counterpart, with the value `name` in it."""

        def has_it(run: Run) -> bool:
            old = self._pairing(run).before.get(section.id)
            # Where only trends are at hand, nothing names the collector, and nothing tells of parts or work.
            return bool(old and (not name or not old.collector or has_value(old, name)))

        candidates = reversed(self._good(holders)[-self._median_of - _MOST_UNPAIRED :])
        return _since_acceptance([*islice(filter(has_it, candidates), self._median_of)][::-1])

    def _counterpart(self, lines: _Lines) -> Section:
        """The section as its main line has it, with the values that come from other runs."""

        def median(line: Line) -> Section:
            return median_section([self._pairing(run).before[lines.section.id] for run in line])

        merged = median(lines.main)
        for names, older in self._older_lines(lines, lines.section.metrics.keys() - merged.metrics.keys()):
            merged = with_values(merged, median(older), names)
        for budget, own in lines.budgeted.items():
            if own != lines.main:
                merged = _with_budgeted(merged, median(own), budget)
        return merged

    def _older_lines(self, lines: _Lines, names: Iterable[str]) -> Iterator[tuple[list[str], Line]]:
        """The last good runs that have these metrics. Names whose last run is the same share a line."""
        end = self._end(lines.main) if lines.budgeted else len(self._runs)
        places = [each for each in lines.places if self._place[each[0].id] <= end]
        by_end: dict[int, tuple[list[str], list[Holder]]] = {}
        for name in sorted(names):
            holders = _without_budget(self._holders(lines.section, places, name))
            if good := self._good(holders):
                by_end.setdefault(self._end(good), ([], holders))[0].append(name)
        for _, (own, holders) in sorted(by_end.items())[-_MOST_OLDER_RUNS:]:
            if line := self._line(lines.section, holders):
                yield own, line

    def _pairing(self, run: Run) -> Pairing:
        """This may open the run's report, once."""
        if run.id not in self._pairings:
            collectors = {each.id: each.collector for each in self._sections}
            stored = redacted(self._sections_of(run))
            known = [
                replace(each, collector=each.collector or collectors.get(each.id, "")) for each in stored
            ]
            self._pairings[run.id] = pair_sections(self._sections, known)
        return self._pairings[run.id]

    def _places(self, section: Section) -> Iterator[tuple[Run, str]]:
        """Each run that has the section, and the section's id there. It may have been renamed since."""
        layouts = self._layouts
        has_own_id = False
        # Runs with the same sections pair alike, so only the newest of them is opened.
        newest = {layouts[run.id]: run for run in self._runs if run.verdict and not run.missing}
        searched = dict(sorted(newest.items(), key=lambda each: self._place[each[1].id])[-_MOST_LAYOUTS:])
        for run in self._runs:
            layout = layouts[run.id]
            is_settled = section.pair_by == "id" and (has_own_id or section.id in layout)
            paired = None if is_settled or layout not in searched else self._pairing(searched[layout])
            if paired and section.id in paired.before:
                yield run, paired.before[section.id].id
            elif section.id in layout:
                has_own_id = True
                yield run, section.id

    @cached_property
    def _layouts(self) -> dict[str, frozenset[str]]:
        """The ids of each run's sections."""
        columns: dict[str, list[list[float | None]]] = defaultdict(list)
        for trends in self._trends.values():
            for trend in trends:
                columns[trend.section].append(trend.values)
        return {
            run.id: frozenset(
                name
                for name, own in columns.items()
                if any(each[self._column[run.id]] is not None for each in own)
            )
            for run in self._runs
        }


def _since_acceptance(line: Line) -> Line:
    """A median never reaches behind an accepted run, as what came before is no longer normal."""
    return line[max((index for index, run in enumerate(line) if run.accepted), default=0) :]


def _without_budget(holders: Iterable[Holder]) -> list[Holder]:
    """For values that no budget names. A run that could not check a budget may be incomplete, so it is left out."""
    return [Holder(run) for run, *_ in holders if run.accepted or "unmeasured" not in run.checks.values()]


def _with_budgeted(section: Section, source: Section, budget: Budget) -> Section:
    """Two budgets on parts of one breakdown can have different baselines, so only this one's sum is taken."""
    own, other, part = (
        section.breakdowns.get(budget.metric),
        for_ranks(source, ranks_of(section)).get(budget.metric),
        budget.part,
    )
    if part is None or not (own and other) or (own.revision, own.unit) != (other.revision, other.unit):
        return with_values(section, source, [budget.metric])
    if not (found := sum_of_parts(other, part)) or found.only != own.only:
        return with_values(section, source, [budget.metric])
    spreads = own.spreads if found.spread is None else own.spreads | {part: found.spread}
    taken = replace(own, sums=own.sums | {part: found.value}, spreads=spreads)
    return replace(section, breakdowns=section.breakdowns | {budget.metric: taken})
