"""Holds a run to its budgets. A budget that cannot be judged never holds."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.core.deltas import a_step, bounded, in_full, movement, told_apart
from reportgen.core.text import code
from reportgen.core.units import exact, human, is_timed
from reportgen.judge.baseline import WORK, has_value
from reportgen.judge.noise import (
    Sample,
    change_between,
    comparable,
    may_be_higher,
    may_be_lower,
    metric_change,
    mismatch,
    not_comparable,
    ranks_of,
    same_definition,
    sums_ranks,
)
from reportgen.judge.pairing import Pairing
from reportgen.judge.parts import direction, sum_of_parts
from reportgen.judge.rules import Limit, read_limit
from reportgen.model import NOT_FINITE, Budget, BudgetResult, Change, Document, Section

_MOST_NAMES_SEARCHED = 2000
_ACCEPT = "If the change is intended, make this run the new baseline."


class _UnmeasuredError(Exception):
    """Its arguments are why, and what to do."""


class _Measured(NamedTuple):
    change: Change
    subject: str
    why_bound: str
    """Why this run's value is only a bound, if it is."""
    divisor: int = 1
    """What the value that the budget names was divided by, to compare it with the baseline's."""


def with_full_name(budget: Budget, document: Document) -> Budget:
    """A budget can say `loss` for `log_history.loss`, if only one log has it.

    Other names are never shortened: if `acc` were gone, its budget must not go on to hold `mmlu.acc`.
    """
    section = document.section(budget.section)
    if not (section and section.names_from_input) or budget.metric in section.metrics or budget.part:
        return budget
    names = {*section.metrics, *(each.subject for each in section.findings if each.code == NOT_FINITE)}
    logs = {"log_history", *(name.rpartition(".")[0] for name in section.curves)}
    ending = list(names & {budget.metric, *(f"{log}.{budget.metric}" for log in logs)})
    return replace(budget, metric=ending[0]) if len(ending) == 1 else budget


def check_budget(budget: Budget, document: Document, pairing: Pairing | None) -> BudgetResult:
    """`pairing` is None without a baseline."""
    try:
        if not (section := document.section(budget.section)):
            ids = [each.id for each in document.sections]
            raise _UnmeasuredError("this run has no such section", _nearest(budget.section, ids))
        if section.status == "failed":
            raise _UnmeasuredError("its section could not be collected", "")
        old = _counterpart(budget, section, pairing) if pairing else None
        lacking = "the baseline lacks it" if pairing else "there is no baseline"
        if budget.bound == "unchanged" and budget.metric == WORK and WORK not in section.metrics:
            return _work(budget, document, section, old, lacking)
        return _value(budget, section, old, lacking)
    except _UnmeasuredError as error:
        why, remedy = error.args
        message = f"The budget on {_target(budget)} cannot be checked: {why}."
        return BudgetResult(budget, "unmeasured", message, remedy=remedy)


def fails(budget: Budget, section: Section, old: Section | None) -> bool:
    """Whether a budget on a metric would fail the run, given the section's counterpart in the baseline."""
    try:
        return _value(budget, section, old and comparable(old), "").failed
    except _UnmeasuredError:
        return True


def _value(budget: Budget, section: Section, old: Section | None, lacking: str) -> BudgetResult:
    """`lacking` says why there is no baseline value, if there is none."""
    measured = (_metric if budget.part is None else _part)(budget, old, comparable(section))
    if not budget.needs_baseline:
        return _absolute(budget, measured)
    limit = Limit(0, False) if budget.bound == "unchanged" else _limit(budget, measured.change.unit)
    if measured.change.measured_differently or measured.change.old is None:
        return _skipped(budget, lacking, measured.change, revised=measured.change.measured_differently)
    return _relative(budget, measured, limit)


def _counterpart(budget: Budget, section: Section, pairing: Pairing) -> Section | None:
    if old := pairing.before.get(section.id):
        return comparable(old)
    for gone in pairing.removed if budget.needs_baseline and section.pair_by == "id" else ():
        if gone.collector == section.collector and has_value(gone, budget.metric):
            raise _UnmeasuredError(
                f"the baseline has no section {code(section.id)}, and it may be the former {code(gone.id)}",
                "Rename one section at a time, or keep its inputs' paths. Or make this run the new baseline.",
            )
    return None


def _target(budget: Budget) -> str:
    whole = code(f"{budget.section}.{budget.metric}")
    return whole if budget.part is None else f"{code(budget.part)} in {whole}"


def _skipped(
    budget: Budget, why: str, change: Change | None = None, *, revised: bool = False
) -> BudgetResult:
    why = "the baseline measured it differently" if revised else why
    message = f"The budget on {_target(budget)} was not checked: {why}."
    return BudgetResult(budget, "skipped", message, change, revised=revised)


def _limit(budget: Budget, unit: str) -> Limit:
    try:
        return read_limit(budget.limit, budget.bound, unit)
    except ValueError as error:
        raise _UnmeasuredError(str(error), "Correct the limit.") from None


def _metric(budget: Budget, old: Section | None, new: Section) -> _Measured:
    if not (metric := new.metrics.get(budget.metric)):
        raise _missing_metric(budget, new)
    if budget.per_step and not metric.steps:
        raise _UnmeasuredError("`per_step` is set, and this metric has no steps", "Remove `per_step`.")
    earlier = old.metrics.get(budget.metric) if old and budget.needs_baseline else None
    if earlier and same_definition(earlier, metric) and (why := mismatch(earlier, metric)):
        raise _UnmeasuredError(why, _ACCEPT)
    change = metric_change(budget.metric, earlier, metric, per_step=budget.per_step)
    steps = metric.steps or 1 if change.per_step and not budget.per_step else 1
    ranks = metric.ranks or 1 if change.per_rank else 1
    return _Measured(change, f"{change.label} in {code(new.id)}", metric.only_because, steps * ranks)


def _missing_metric(budget: Budget, section: Section) -> _UnmeasuredError:
    if any((each.code, each.subject) == (NOT_FINITE, budget.metric) for each in section.findings):
        return _UnmeasuredError("its value is not a finite number", "See the finding about it.")
    if not (section.names_from_input and section.metrics):
        return _UnmeasuredError("this run lacks that metric", "Capture what it needs, or remove the budget.")
    nearest = code(f"{section.id}.{_nearest_name(budget.metric, section.metrics, cutoff=0)}", 200)
    return _UnmeasuredError(
        f"the input has no number with that name; the nearest name is {nearest}",
        "Correct the name in the budget, or make the job write that number.",
    )


def _part(budget: Budget, old: Section | None, new: Section) -> _Measured:
    assert budget.part is not None
    if not (breakdown := new.breakdowns.get(budget.metric)):
        raise _UnmeasuredError(
            "this run lacks that breakdown", "Capture what it needs, or remove the budget."
        )
    if not (after := sum_of_parts(breakdown, budget.part)):
        where = "this run" if breakdown.complete else f"the {len(breakdown.values):,} largest of this run"
        raise _UnmeasuredError(f"nothing in {where} has that name", _nearest(budget.part, breakdown.values))
    earlier = old.breakdowns.get(budget.metric) if old and budget.needs_baseline else None
    before, ranks = None, 1
    if old and earlier and earlier.revision == breakdown.revision:
        if (earlier.unit, bool(earlier.steps)) != (breakdown.unit, bool(breakdown.steps)):
            raise _UnmeasuredError("only one of the two runs has steps, or their units differ", _ACCEPT)
        absent = Sample(0, earlier.steps, only=earlier.only if earlier.complete else "at_least")
        before = sum_of_parts(earlier, budget.part) or absent
        if sums_ranks(breakdown) and ranks_of(old) != ranks_of(new):
            before, after = before.divided(ranks_of(old)), after.divided(ranks := ranks_of(new))
    better = direction(breakdown, new.metrics)
    change = change_between(
        budget.part, breakdown.unit, better, before, after, per_step=bool(breakdown.steps)
    )
    change = replace(change, per_rank=bool(old and ranks > 1))
    return _Measured(
        not_comparable(change) if earlier and not before else change,
        # An operator has several times, and the label says which this is.
        f"{code(budget.part)} in {code(new.id)} ({breakdown.label})",
        "the input is incomplete" if breakdown.only else "only the largest parts were kept",
        ranks,
    )


def _nearest(pattern: str, names: Collection[str]) -> str:
    nearest = _nearest_name(pattern, names)
    return f"Did you mean {code(nearest, 200)}?" if nearest else "Check the name, or remove the budget."


def _nearest_name(pattern: str, names: Collection[str], cutoff: float = 0.6) -> str:
    bare = pattern.strip("*").lower()[:200]
    if holding := [name for name in names if bare in name.lower()]:
        return min(holding, key=len)
    by_start = {name[:200].lower(): name for name in list(names)[:_MOST_NAMES_SEARCHED]}
    return next((by_start[name] for name in get_close_matches(bare, by_start, n=1, cutoff=cutoff)), "")


def _exceeds(value: float, limit: float) -> bool:
    """Exactly at the limit holds, whatever binary fractions make of 5%."""
    return value > limit and (isinstance(value - limit, int) or not math.isclose(value, limit, rel_tol=1e-12))


def _only_a_bound(measured: _Measured) -> _UnmeasuredError:
    change = measured.change
    value = bounded(human(change.new, change.unit), change.new_only) + a_step(change)
    because = f", because {measured.why_bound}" if measured.why_bound else ""
    return _UnmeasuredError(f"it is {value}{because}", "Give a complete input, so that the value is known.")


def _is_sure(change: Change, *, is_above: bool) -> bool:
    """Whether the true figure lies on the same side of a limit as the one that we have."""
    return not (may_be_lower(change) if is_above else may_be_higher(change))


def _absolute(budget: Budget, measured: _Measured) -> BudgetResult:
    change = measured.change
    assert change.new is not None
    limit, upper = _limit(budget, change.unit).number, budget.bound == "max"
    broken = _exceeds(change.new, limit) if upper else _exceeds(limit, change.new)
    if not _is_sure(change, is_above=broken == upper):
        raise _only_a_bound(measured)
    value, allowed = told_apart([change.new, limit], change.unit)
    if allowed == human(limit, change.unit):
        allowed = in_full(limit, change.unit)
    relation = ("over" if upper else "under") if broken else ("within" if upper else "not under")
    noun = "budget" if upper else "minimum"
    shown = bounded(value, change.new_only) + a_step(change)
    message = f"{measured.subject} is {shown}, {relation} its {noun} of {allowed}."
    return BudgetResult(budget, "broken" if broken else "held", message, change)


def _relative(budget: Budget, measured: _Measured, limit: Limit) -> BudgetResult:
    change, subject = measured.change, measured.subject
    assert change.old is not None and change.new is not None
    allowance = abs(change.old) * limit.number / 100 if limit.of_baseline else limit.number / measured.divisor
    upper = budget.bound == "max_increase"
    if budget.bound == "unchanged":
        broken, is_sure = change.outcome != "same", change.outcome != "unknown"
    else:
        pair = (change.new, change.old + allowance) if upper else (change.old - allowance, change.new)
        broken = _exceeds(*pair)
        is_sure = _is_sure(change, is_above=broken == upper)
    if not is_sure and change.new_only:
        raise _only_a_bound(measured)
    if not is_sure:
        return replace(_skipped(budget, "the baseline's value is only a bound", change), revised=True)
    if budget.bound == "unchanged":
        return _unchanged(budget, subject, change)
    if limit.of_baseline:
        allowed = exact(limit.number, "percent")
    else:
        allowed = f"{exact(allowance)} pt" if change.unit == "percent" else in_full(allowance, change.unit)
    message = f"{subject} {movement(change)}; its budget is {'+' if upper else '−'}{allowed}."
    result = BudgetResult(budget, "broken" if broken else "held", message, change)
    towards_limit, noise = change.delta if upper else -change.delta, change.noise or 0
    is_hidden = noise > allowance and towards_limit + noise > allowance and towards_limit <= noise
    return _within_noise(result, human(noise, change.unit)) if is_hidden else result


def _within_noise(result: BudgetResult, noise: str) -> BudgetResult:
    width = f"the noise of ±{noise} is wider than the limit"
    remedy = (
        "Measure more steps, use a quieter machine, widen the limit, or give the budget to an exact metric."
    )
    if result.budget.allow_noise:
        message = f"{result.message} It is too noisy to tell: {width}."
        return replace(
            result, status="skipped", message=message, remedy=remedy, too_noisy=True, over_limit=result.failed
        )
    if result.failed:
        message = f"{result.message} The change is within the runs' noise of ±{noise}."
        return replace(
            result, message=message, remedy=f"{remedy} With `allow_noise: true` such a run does not fail."
        )
    return replace(result, remedy=f"The runs are too noisy to tell a real change of that size: {width}.")


def _unchanged(budget: Budget, subject: str, change: Change) -> BudgetResult:
    if change.outcome == "same":
        return BudgetResult(budget, "held", f"{subject} is unchanged.", change)
    varies = is_timed(change.unit) and change.noise
    remedy = "A measured time never repeats exactly. Give it `max_increase` instead." if varies else ""
    return BudgetResult(
        budget, "broken", f"{subject} {movement(change)}; it must not change.", change, remedy
    )


def _work(
    budget: Budget, document: Document, new: Section, old: Section | None, lacking: str
) -> BudgetResult:
    where, changes = code(budget.section), document.changes(new.id)
    if not new.work:
        raise _UnmeasuredError("this run did not store its work", "Build the report again from its inputs.")
    if not (old and old.work):
        return _skipped(budget, "the baseline did not store its work" if old else lacking)
    if old.work.revision != new.work.revision:
        return _skipped(budget, lacking, revised=True)
    if not (changes and changes.work):
        raise _UnmeasuredError("only one of the two runs has steps", _ACCEPT)
    if changes.work.same:
        remedy = "Profile both runs with `record_shapes=True` to hold types and shapes too."
        message = f"The work of {where} is unchanged."
        return BudgetResult(budget, "held", message, remedy="" if changes.work.with_shapes else remedy)
    remedy = _ACCEPT
    if any(work.steps and 2 * work.steps[0] <= work.steps[1] for work in (new.work, old.work)):
        remedy = (
            "The steps of this run differ among themselves. If that is by design, give a budget to a count such "
            f"as {code(f'{budget.section}.operators_per_step')}."
        )
    message = f"The work of {where} changed. {changes.work.summary(3)}"
    return BudgetResult(budget, "broken", message, remedy=remedy)
