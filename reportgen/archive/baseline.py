"""Makes a run's baseline from an archive: for each value, the last good runs that have it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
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
from reportgen.judge.noise import unit_factor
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
    """The runs that can be one run's baseline."""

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
        self._folder, self._runs, self._sections = folder, runs, sections
        self._choice, self._median_of = choice, median_of
        self._column = {run.id: index for index, run in enumerate(catalog.runs)}
        self._place = {run.id: index for index, run in enumerate(runs)}
        self._trends: dict[str, list[Trend]] = defaultdict(list)
        for trend in catalog.trends.values():
            self._trends[redacted_text(trend.name)].append(trend)
        self._pairing = cache(self._pair)

    def choose(self, budgets: Sequence[Budget]) -> Chosen:
        """Raises `InputError` if a run that it needs is damaged."""
        before, bases = {}, []
        origins: dict[str, list[Run]] = {}
        for section in self._sections:
            gated = [each for each in budgets if each.section == section.id and each.needs_baseline]
            if found := self._counterpart(section, gated):
                before[section.id] = found.pairing.before[section.id]
                bases.append(found.runs)
                origins |= found.origins
        newest = max(bases, key=lambda runs: self._place[runs[-1].id], default=None)
        # Nothing in the series is like this run. Its last good run still tells what is there instead.
        runs = newest or self._last(self._good([Holder(run) for run in self._runs]))
        for run in self._runs[self._place[runs[0].id] :]:
            if run.verdict is None:
                self._pairing(run.id)
        removed = self._pairing(runs[-1].id)
        if not newest:
            before = removed.before
        return Chosen(Pairing(before, removed.removed), runs, origins)

    def _counterpart(self, section: Section, budgets: Sequence[Budget]) -> Chosen | None:
        ids = dict(self._ids(section))
        lines = {
            budget: self._paired(section, self._good(self._holders(section, budget, ids)), budget.metric)
            for budget in budgets
        }
        # What no budget names follows the values that one does, so that it explains them.
        end = max((self._place[line[-1].id] for line in lines.values() if line), default=len(self._runs))
        runs = [run for run in self._runs[: end + 1] if run.id in ids]
        holders = [Holder(run) for run in runs if run.accepted or "unmeasured" not in run.checks.values()]
        newest_line = [line for line in lines.values() if line and self._place[line[-1].id] == end]
        if not (base := next(iter(newest_line), None) or self._paired(section, self._good(holders))):
            return None
        merged = self._median(section, base)

        missing: dict[str, list[str]] = defaultdict(list)
        older: dict[str, list[Run]] = {}
        for name in section.metrics.keys() - merged.metrics.keys():
            having = [each for each in holders if self._value(section, name, each.run, ids) is not None]
            if line := self._good(having):
                missing[line[-1].id].append(name)
                older[line[-1].id] = line
        for run_id in sorted(missing, key=self._place.__getitem__)[-_MOST_OLDER_RUNS:]:
            if line := self._paired(section, older[run_id]):
                merged = with_values(merged, self._median(section, line), missing[run_id])
        for budget, line in lines.items():
            if line and line != base:
                merged = _with_budgeted(merged, self._median(section, line), budget)
        origins = {budget.key: line for budget, line in lines.items() if line}
        return Chosen(Pairing({section.id: merged}, ()), base, origins)

    def _holders(self, section: Section, budget: Budget, ids: dict[str, str]) -> list[Holder]:
        metric = section.metrics.get(budget.metric) if budget.part is None else None
        holders = []
        for run in self._runs:
            if run.id in ids:
                key = stored_name(replace(budget, section=ids[run.id]).key)
                if not metric:
                    holders.append(Holder(run, key))
                elif (value := self._value(section, budget.metric, run, ids)) is not None:
                    better = {"max_increase": "lower", "max_decrease": "higher"}.get(budget.bound)
                    holders.append(Holder(run, key, cost_of(value, better), is_known=True))
        return holders

    def _value(self, section: Section, name: str, run: Run, ids: dict[str, str]) -> float | None:
        """None unless that run measured the metric as this one does."""
        metric = section.metrics[name]
        for trend in self._trends.get(stored_name(f"{ids[run.id]}.{name}"), ()):
            value, per_step = trend.values[self._column[run.id]], bool(metric.total and metric.steps)
            if value is not None and (trend.revision, trend.per_step) == (metric.revision, per_step):
                unit = metric.unit if trend.unit == one_line(metric.unit, 20) else trend.unit
                if factor := unit_factor(Metric(value, unit, None), metric):
                    return value * factor
        return None

    def _good(self, holders: Sequence[Holder]) -> list[Run]:
        if self._choice == "latest":
            return [each.run for each in holders]
        good = good_runs(holders)
        if self._choice == "pinned" and holders and holders[-1].run is self._runs[-1]:
            return [
                *(run for run in good if counts_as_passed(run) and run is not self._runs[-1]),
                self._runs[-1],
            ]
        return good

    def _last(self, runs: Sequence[Run]) -> list[Run]:
        """Those for a median. It never reaches behind an accepted run, as what came before is no longer normal."""
        last = list(runs[-self._median_of :])
        return last[max((index for index, run in enumerate(last) if run.accepted), default=0) :]

    def _paired(self, section: Section, runs: Sequence[Run], name: str = "") -> list[Run]:
        """The last of `runs` in which the section really has a counterpart, with the value `name` in it."""

        def has_it(run: Run) -> bool:
            old = self._pairing(run.id).before.get(section.id)
            return bool(old and (not name or has_value(old, name)))

        candidates = reversed(runs[-self._median_of - _MOST_UNPAIRED :])
        return self._last([*islice(filter(has_it, candidates), self._median_of)][::-1])

    def _median(self, section: Section, runs: Sequence[Run]) -> Section:
        return median_section([self._pairing(run.id).before[section.id] for run in runs])

    def _pair(self, run_id: str) -> Pairing:
        collectors = {each.id: each.collector for each in self._sections}
        stored = redacted(judged_sections(self._folder, self._runs[self._place[run_id]]))
        known = [replace(each, collector=each.collector or collectors.get(each.id, "")) for each in stored]
        return pair_sections(self._sections, known)

    def _ids(self, section: Section) -> Iterator[tuple[str, str]]:
        """For each run that has the section, the section's id there. It may have been renamed since."""
        layouts = self._layouts
        has_own_id = False
        newest = {layouts[run.id]: run for run in self._runs if run.verdict and not run.missing}
        searched = dict(sorted(newest.items(), key=lambda each: self._place[each[1].id])[-_MOST_LAYOUTS:])
        for run in self._runs:
            layout = layouts[run.id]
            is_settled = section.pair_by == "id" and (has_own_id or section.id in layout)
            paired = None if is_settled or layout not in searched else self._pairing(searched[layout].id)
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
            for run in self._runs
        }


def _with_budgeted(section: Section, source: Section, budget: Budget) -> Section:
    """Two budgets on parts of one breakdown can have different baselines, so only this one's sum is taken."""
    own, other = section.breakdowns.get(budget.metric), source.breakdowns.get(budget.metric)
    if budget.part is None or not (own and other) or (own.revision, own.unit) != (other.revision, other.unit):
        return with_values(section, source, [budget.metric])
    sums = {name: value for name, value in other.sums.items() if name == budget.part}
    return replace(
        section, breakdowns=section.breakdowns | {budget.metric: replace(own, sums=own.sums | sums)}
    )
