"""What a series' runs add up to: its step changes and its streak. The index and the email share them."""

from collections.abc import Container, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from reportgen.archive.good_runs import in_commit_order, rebuilt
from reportgen.archive.records import Catalog, Run, Trend
from reportgen.archive.steps import Step, find_steps
from reportgen.core.deltas import bounded, from_to, relative
from reportgen.core.text import code, one_line
from reportgen.core.units import counted, is_timed
from reportgen.model import Change
from reportgen.wording.summary import PASS

Direction = Literal["worse", "better", "changed"]


class Shift(NamedTuple):
    """A step change of one metric."""

    trend: Trend
    step: Step
    run: Run
    """The first at the new level."""
    previous: Run
    """The last that measured the old level."""

    @property
    def measured_differently(self) -> bool:
        return self.trend.name in self.run.measured_differently

    @property
    def direction(self) -> Direction:
        if self.trend.better is None or self.measured_differently:
            return "changed"
        return "worse" if (self.step.after > self.step.before) == (self.trend.better == "lower") else "better"

    @property
    def amount(self) -> str:
        """`+19.7%`."""
        return "measured differently" if self.measured_differently else relative(self._change)

    @property
    def levels(self) -> str:
        return "{} → {}".format(*from_to(self._change))

    @property
    def _change(self) -> Change:
        return Change(self.trend.label, self.trend.unit, self.step.before, self.step.after, self.direction)


def shifts_of(catalog: Catalog, name: str, left_out: Container[str]) -> list[Shift]:
    """`left_out` holds the ids of the runs that built an old commit again, which say nothing of today's level."""
    trend, runs = catalog.trends[name], catalog.runs
    values = [None if run.id in left_out else value for run, value in zip(runs, trend.values, strict=True)]
    return [
        Shift(
            trend,
            step,
            run=runs[step.start],
            previous=next(runs[index] for index in reversed(range(step.start)) if values[index] is not None),
        )
        for step in find_steps(values, is_timed=is_timed(trend.unit))
    ]


def acceptances(runs: Sequence[Run], shifts: Sequence[Shift]) -> dict[str, Run]:
    """By the id of a step's first run, the run whose acceptance is about that step.

    An acceptance is about the last step of each metric that broke its budget, or else about the last step of all.
    """
    found: dict[str, Run] = {}
    for index, run in enumerate(runs):
        if not run.accepted:
            continue
        broken = {key for key, check in run.checks.items() if check == "exceeded"}
        # A run that failed was accepted for something that began after the last pass.
        passed = [place for place in range(index) if runs[place].verdict == "pass" or runs[place].accepted]
        since = passed[-1] + 1 if passed and run.verdict == "fail" else 0
        earlier = [shift for shift in shifts if since <= shift.step.start <= index]
        for own in [[each for each in earlier if each.trend.name == key] for key in broken] or [earlier]:
            if own:
                found.setdefault(max(own, key=lambda shift: shift.step.start).run.id, run)
    return found


def commit_range(previous: Run, first: Run) -> str:
    """The commits in which a step began, as `git log` takes them. Empty if a run has no commit, or both the same."""
    if not (previous.commit and first.commit) or previous.commit == first.commit:
        return ""
    return f"{short_commit(previous.commit)}..{short_commit(first.commit)}"


def origin(previous: Run, first: Run) -> str:
    """A sentence on where to look for the cause of a step, or nothing."""
    if commits := commit_range(previous, first):
        return f"It began in the commits {code(commits)}."
    if first.commit and previous.commit == first.commit:
        return f"Both runs have commit {code(short_commit(first.commit))}, so look for the cause outside the code."
    return f"Its first run has commit {code(short_commit(first.commit))}." if first.commit else ""


def title_of(trend: Trend) -> str:
    per = " and ".join(["step"] * trend.per_step + ["rank"] * trend.per_rank)
    return ", ".join(filter(None, [trend.label, per and f"per {per}", bounded("", trend.only).strip()]))


def redefinition(catalog: Catalog, trend: Trend) -> str:
    """A sentence for a metric that the series holds in several definitions or units, or nothing."""
    own = _span(trend)
    others = [_span(each) for each in catalog.trends.values() if each.name == trend.name]
    if own[1] < max(last for _, last in others):
        return f"Measured differently after {catalog.runs[own[1]].created[:10]}."
    return f"Measured differently before {catalog.runs[own[0]].created[:10]}." if own > min(others) else ""


def _span(trend: Trend) -> tuple[int, int]:
    """The first and the last run that measured it."""
    measured = [index for index, value in enumerate(trend.values) if value is not None]
    return measured[0], measured[-1]


def when(run: Run) -> str:
    return f"{run.created[:10]} {run.created[11:16]}"


def short_commit(commit: str) -> str:
    """The start of a hash; a tag or a branch stays as it is."""
    return commit[:12] if not commit.strip("0123456789abcdef") else one_line(commit, 40)


def tick_dates(runs: Sequence[Run]) -> list[str]:
    """Days, or times where all the runs are of one day."""
    one_day = runs[0].created[:10] == runs[-1].created[:10]
    return [run.created[11:16] if one_day else run.created[:10] for run in runs]


def head(runs: Sequence[Run]) -> Run:
    """The last run of the newest commit. Its verdict is the series'."""
    return in_commit_order(runs)[-1]


def streak_text(runs: Sequence[Run]) -> str:
    """`Failing since 2026-01-19, 12 runs in a row`."""
    left_out = rebuilt(runs)
    runs = [run for run in runs if run.id not in left_out]
    verdict = runs[-1].verdict
    alike = [*takewhile(lambda run: run.verdict == verdict, reversed(runs))][::-1]
    if verdict is None:
        return "The latest report cannot be read"
    if len(runs) == 1:
        return "The first run"
    if verdict == "fail":
        newly, doing = "Newly failing", "Failing"
    elif all(run.state.word == PASS.word for run in alike):
        newly, doing = "Passing again", "Passing"
    else:
        newly, doing = "No longer failing", "Without a failure"
    if len(alike) == 1:
        return newly
    return f"{doing} since {alike[0].created[:10]}, {counted(len(alike), 'run')} in a row"
