"""Which runs of a series a value may be compared with. docs/baselines.md states the rule."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from reportgen.archive.records import Run
from reportgen.judge.noise import outcome_of


class Holder(NamedTuple):
    """A run that has a certain value."""

    run: Run
    key: str = ""
    """What that run's budgets call the value. Empty where no budget is asked about."""
    value: float | None = None
    """Of a metric. The catalog does not know a part or the work, nor whether the run really has it."""


def good_runs(holders: Sequence[Holder]) -> list[Run]:
    """Those that were accepted, or that passed without avoiding the value's budget. Oldest first.

    If there is none, it is the first run, so that a regression since then keeps failing.
    """
    good: list[Holder] = []
    doubted: set[str] = set()
    has_budget = False
    # A run that was put before the value's first run afterwards must not become what the series is held to.
    for holder in [*dropwhile(lambda each: each.run.is_late and not each.run.accepted, holders)] or holders:
        if _is_good(holder, good[-1] if good else None, doubted, has_budget):
            good.append(holder)
        else:
            doubted.add(holder.run.mark)
        has_budget = has_budget or holder.run.checks.get(holder.key, "unmeasured") != "unmeasured"
    return [each.run for each in good if counts_as_passed(each.run)] or [each.run for each in good]


def _is_good(holder: Holder, last: Holder | None, doubted: set[str], had_budget: bool) -> bool:
    run, check = holder.run, holder.run.checks.get(holder.key)
    if run.accepted:
        return True
    if check == "unmeasured" or not last:
        return check != "unmeasured"
    if run.verdict == "fail" or check == "exceeded":
        return False
    if check == "held":
        # Its baseline may have failed, or have lost its acceptance since.
        return _is_no_worse(holder, last) or doubted.isdisjoint(run.others.get(holder.key, run.against))
    # The first budget on a part or on the work may have found nothing in the runs before it.
    return check == "revised" or not (had_budget or (check and last.value is not None))


def _is_no_worse(holder: Holder, other: Holder) -> bool:
    if holder.value is None or other.value is None:
        return False
    return outcome_of(other.value, holder.value, holder.run.free.get(holder.key)) in ("same", "better")


def counts_as_passed(run: Run) -> bool:
    """An unreadable run may have passed, so it is not passed over."""
    return run.verdict != "fail" or run.accepted is not None


def in_commit_order(runs: Sequence[Run]) -> list[Run]:
    """A run that builds an old commit again follows that commit's other runs, unless it was accepted.

    It is not compared with later commits, so its verdict says nothing about them.
    """
    places: list[int] = []
    place_of: dict[str | None, int] = {}
    newest_commit = None
    for index, run in enumerate(runs):
        if not run.commit:
            place_of[run.commit] = index
        elif run.commit not in place_of or run.commit == newest_commit or run.accepted:
            place_of[run.commit], newest_commit = index, run.commit
        places.append(place_of[run.commit])
    return [runs[index] for index in sorted(range(len(runs)), key=places.__getitem__)]


def rebuilt(runs: Sequence[Run]) -> set[str]:
    """The ids of the runs that built an old commit again."""
    place = {run.id: index for index, run in enumerate(in_commit_order(runs))}
    found, newest = set(), -1
    for run in runs:
        if place[run.id] < newest:
            found.add(run.id)
        newest = max(newest, place[run.id])
    return found
