"""Makes a run's baseline from an archive: for each value, the last good runs that have it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from reportgen.archive.good_runs import Holder, cost_of, counts_as_passed, good_runs
from reportgen.archive.reader import judged_sections
from reportgen.archive.records import Catalog, Run, Trend
from reportgen.core.redaction import redacted, redacted_text
from reportgen.core.text import one_line, stored_name
from reportgen.judge.baseline import has_value, with_values
from reportgen.judge.median import median_section
from reportgen.judge.noise import same_definition, unit_factor
from reportgen.judge.pairing import Pairing, pair_sections
from reportgen.model import Budget, Metric, Section

Choice = Literal["last_passing", "latest", "pinned"]

# Each of these opens a report, so they bound the search for what no budget names.
_MOST_LAYOUTS = 12
_MOST_OLDER_RUNS = 8
_MOST_UNPAIRED = 20


class Chosen(NamedTuple):
    pairing: Pairing
    runs: Sequence[Run]
    """Those that most values come from, oldest first."""
    origins: dict[str, list[Run]]
    """By a budget's `key`."""


class Series:
    """The runs that can be one run's baseline, and what they hold."""

    def __init__(
        self,
        folder: Path,
        catalog: Catalog,
        runs: Sequence[Run],
        sections: Sequence[Section],
        choice: Choice,
        median_of: int,
    ) -> None:
        """`runs` are in commit order, and end with the pinned one, if any. `sections` are those of this run."""
        self._folder, self.runs, self._sections = folder, runs, sections
        self._choice, self.median_of = choice, median_of
        self._column = {run.id: index for index, run in enumerate(catalog.runs)}
        self._place = {run.id: index for index, run in enumerate(runs)}
        self._pairings: dict[str, Pairing] = {}
        self._trends: dict[str, list[Trend]] = defaultdict(list)
        for trend in catalog.trends.values():
            self._trends[redacted_text(trend.name)].append(trend)

    def choose(self, budgets: Sequence[Budget]) -> Chosen:
        """Raises `InputError` if a run that it needs is damaged."""
        before, lines = {}, []
        origins: dict[str, list[Run]] = {}
        for section in self._sections:
            history = _SectionHistory(self, section)
            relative = [each for each in budgets if each.section == section.id and each.needs_baseline]
            budgeted = {budget: line for budget in relative if (line := history.line_of(budget))}
            # What no budget names follows the values that one does, so that it explains them.
            line = max(budgeted.values(), key=self.end_of) if budgeted else history.line_of_section()
            if line:
                before[section.id] = history.counterpart(line, budgeted)
                origins |= {budget.key: own for budget, own in budgeted.items()}
                lines.append(line)
        # If nothing in the series is like this run, its last good run still tells what is there instead.
        newest = max(lines, key=self.end_of) if lines else self.last(self.good([*map(Holder, self.runs)]))
        for run in self.runs[self._place[newest[0].id] :]:
            if run.verdict is None:
                self.pairing(run)  # This raises: an unreadable run may have been the baseline.
        paired = self.pairing(newest[-1])
        return Chosen(Pairing(before if lines else paired.before, paired.removed), newest, origins)

    def end_of(self, line: Sequence[Run]) -> int:
        return self._place[line[-1].id]

    def good(self, holders: Sequence[Holder]) -> list[Run]:
        if self._choice == "latest":
            return [each.run for each in holders]
        good, pinned = good_runs(holders), self.runs[-1]
        if self._choice == "pinned" and holders and holders[-1].run is pinned:
            return [*(run for run in good if counts_as_passed(run) and run is not pinned), pinned]
        return good

    def last(self, runs: Sequence[Run]) -> list[Run]:
        """Those for a median. It never reaches behind an accepted run, as what came before is no longer normal."""
        last = list(runs[-self.median_of :])
        return last[max((index for index, run in enumerate(last) if run.accepted), default=0) :]

    def value(self, run: Run, full_name: str, metric: Metric) -> float | None:
        """In the unit of `metric`. None unless that run measured it in the same way."""
        for trend in self._trends.get(stored_name(full_name), ()):
            value = trend.values[self._column[run.id]]
            if value is not None and trend.per_step == bool(metric.total and metric.steps):
                unit = metric.unit if trend.unit == one_line(metric.unit, 20) else trend.unit
                old = Metric(value, unit, None, revision=trend.revision, take=trend.take)
                if same_definition(old, metric) and (factor := unit_factor(old, metric)):
                    return value * factor
        return None

    def pairing(self, run: Run) -> Pairing:
        """This opens the run's report, once."""
        if run.id not in self._pairings:
            collectors = {each.id: each.collector for each in self._sections}
            stored = redacted(judged_sections(self._folder, run))
            known = [
                replace(each, collector=each.collector or collectors.get(each.id, "")) for each in stored
            ]
            self._pairings[run.id] = pair_sections(self._sections, known)
        return self._pairings[run.id]

    def ids_of(self, section: Section) -> Iterator[tuple[str, str]]:
        """For each run that has the section, the section's id there. It may have been renamed since."""
        layouts = self._layouts
        has_own_id = False
        # Runs with the same sections pair alike, so only the newest of them is opened.
        newest = {layouts[run.id]: run for run in self.runs if run.verdict and not run.missing}
        searched = dict(sorted(newest.items(), key=lambda each: self._place[each[1].id])[-_MOST_LAYOUTS:])
        for run in self.runs:
            layout = layouts[run.id]
            is_settled = section.pair_by == "id" and (has_own_id or section.id in layout)
            paired = None if is_settled or layout not in searched else self.pairing(searched[layout])
            if paired and section.id in paired.before:
                yield run.id, paired.before[section.id].id
            elif section.id in layout:
                has_own_id = True
                yield run.id, section.id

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
            for run in self.runs
        }


class _SectionHistory:
    """One section of this run, through the series. A line is the runs that make one baseline value, oldest first."""

    def __init__(self, series: Series, section: Section) -> None:
        self._series, self._section = series, section
        self._ids = dict(series.ids_of(section))
        self._runs = [run for run in series.runs if run.id in self._ids]

    def line_of(self, budget: Budget) -> list[Run]:
        is_metric = budget.part is None and budget.metric in self._section.metrics
        better = {"max_increase": "lower", "max_decrease": "higher"}.get(budget.bound)
        holders = []
        for run in self._runs:
            key = stored_name(replace(budget, section=self._ids[run.id]).key)
            if not is_metric:
                holders.append(Holder(run, key))
            elif (value := self._value(run, budget.metric)) is not None:
                holders.append(Holder(run, key, cost_of(value, better), is_known=True))
        return self._line(self._series.good(holders), budget.metric)

    def line_of_section(self) -> list[Run]:
        return self._line(self._series.good(_without_budget(self._runs)))

    def counterpart(self, line: list[Run], budgeted: Mapping[Budget, list[Run]]) -> Section:
        """The section as `line` has it, with the values that come from other runs."""
        merged = self._median(line)
        end = self._series.end_of(line) if budgeted else len(self._series.runs)
        for names, older in self._older_lines(self._section.metrics.keys() - merged.metrics.keys(), end):
            merged = with_values(merged, self._median(older), names)
        for budget, own in budgeted.items():
            if own != line:
                merged = _with_budgeted(merged, self._median(own), budget)
        return merged

    def _older_lines(self, names: Iterable[str], end: int) -> Iterator[tuple[list[str], list[Run]]]:
        """The last good runs up to `end` that have these metrics. Names whose last run is the same share a line."""
        holders = _without_budget([run for run in self._series.runs[: end + 1] if run.id in self._ids])
        by_end: dict[int, tuple[list[str], list[Run]]] = {}
        for name in sorted(names):
            if good := self._series.good(
                [each for each in holders if self._value(each.run, name) is not None]
            ):
                by_end.setdefault(self._series.end_of(good), ([], good))[0].append(name)
        for _, (own, good) in sorted(by_end.items())[-_MOST_OLDER_RUNS:]:
            if line := self._line(good):
                yield own, line

    def _value(self, run: Run, name: str) -> float | None:
        return self._series.value(run, f"{self._ids[run.id]}.{name}", self._section.metrics[name])

    def _line(self, good: Sequence[Run], name: str = "") -> list[Run]:
        """The last of them in which the section really has a counterpart, with the value `name` in it."""

        def has_it(run: Run) -> bool:
            old = self._series.pairing(run).before.get(self._section.id)
            return bool(old and (not name or has_value(old, name)))

        count = self._series.median_of
        candidates = reversed(good[-count - _MOST_UNPAIRED :])
        return self._series.last([*islice(filter(has_it, candidates), count)][::-1])

    def _median(self, line: Sequence[Run]) -> Section:
        return median_section([self._series.pairing(run).before[self._section.id] for run in line])


def _without_budget(runs: Sequence[Run]) -> list[Holder]:
    """For values that no budget names. A run that could not check a budget may be incomplete, so it is left out."""
    return [Holder(run) for run in runs if run.accepted or "unmeasured" not in run.checks.values()]


def _with_budgeted(section: Section, source: Section, budget: Budget) -> Section:
    """Two budgets on parts of one breakdown can have different baselines, so only this one's sum is taken."""
    own, other = section.breakdowns.get(budget.metric), source.breakdowns.get(budget.metric)
    if budget.part is None or not (own and other) or (own.revision, own.unit) != (other.revision, other.unit):
        return with_values(section, source, [budget.metric])
    sums = {name: value for name, value in other.sums.items() if name == budget.part}
    return replace(
        section, breakdowns=section.breakdowns | {budget.metric: replace(own, sums=own.sums | sums)}
    )
