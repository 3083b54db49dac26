"""Holds a run to its budgets. A budget judges a metric as the report states it, and a named part per step."""

import math
from collections.abc import Collection, Mapping
from difflib import get_close_matches

from msgspec.structs import replace

from reportgen.core.deltas import a_step, distinct, movement, relative
from reportgen.core.matching import matches
from reportgen.core.text import code
from reportgen.core.units import counted, exact, human
from reportgen.judge.noise import (
    Sample,
    change_between,
    comparable,
    not_comparable,
    sample_of,
    sample_of_parts,
)
from reportgen.judge.parts import direction, renamed_like
from reportgen.judge.rules import RELATIVE, Limit, read_limit
from reportgen.judge.unchanged import WORK, check_value, check_work
from reportgen.model import NOT_FINITE, Breakdown, Budget, BudgetResult, Change, Document, Section

_MOST_NAMES_SEARCHED = 2000


class _UnmeasuredError(Exception):
    """Its arguments are why, and what to do."""


def check_budget(budget: Budget, document: Document, before: Mapping[str, Section] | None) -> BudgetResult:
    """`before` holds each section's counterpart in the baseline, or is None without a baseline."""
    section, old = document.section(budget.section), (before or {}).get(budget.section)
    try:
        if section is None:
            ids = [each.id for each in document.sections]
            raise _UnmeasuredError("this run has no such section", _nearest(budget.section, ids))
        if section.status == "failed":
            raise _UnmeasuredError("its section could not be collected", "")
        if budget.bound == "unchanged" and budget.metric == WORK and WORK not in section.metrics:
            return check_work(budget, section, old, document.changes(section.id))
        measure = _metric if budget.part is None else _part
        change = measure(budget, old and comparable(old), comparable(section))
        limit = None if budget.bound == "unchanged" else _limit(budget, change.unit)
    except _UnmeasuredError as error:
        why, remedy = error.args
        message = f"The budget on {_target(budget)} cannot be checked: {why}."
        return BudgetResult(budget, "unmeasured", message, remedy=remedy)

    subject = f"{change.label if budget.part is None else code(budget.part)} in {code(budget.section)}"
    if budget.part is not None:
        # An operator has several times, and the label says which this is.
        subject += f" ({section.breakdowns[budget.metric].label})"
    if limit and budget.bound not in RELATIVE:
        result = _absolute(budget, subject, change, limit)
    elif change.outcome == "unknown":
        why = "there is no baseline" if before is None else "the baseline lacks it"
        if change.measured_differently:
            why = "the baseline measured it differently"
        return BudgetResult(
            budget, "skipped", f"The budget on {_target(budget)} was not checked: {why}.", change
        )
    else:
        result = _relative(budget, subject, change, limit) if limit else check_value(budget, subject, change)
    caveat = _steps_caveat(budget, document) if budget.part is None else _parts_caveat(budget, section)
    return replace(result, remedy=f"{result.remedy} {caveat}".strip())


def _target(budget: Budget) -> str:
    whole = code(f"{budget.section}.{budget.metric}")
    return whole if budget.part is None else f"{code(budget.part)} in {whole}"


def _limit(budget: Budget, unit: str) -> Limit:
    try:
        return read_limit(budget.limit, budget.bound, unit)
    except ValueError as error:
        raise _UnmeasuredError(str(error), "Correct the limit.") from None


def _metric(budget: Budget, old: Section | None, new: Section) -> Change:
    if not (metric := new.metrics.get(budget.metric)):
        raise _missing_metric(budget, new)
    per_step = budget.per_step and metric.total and bool(metric.steps)
    if budget.per_step and not metric.steps:
        raise _UnmeasuredError("`per_step` is set, and this metric has no steps", "Remove `per_step`.")
    earlier = old.metrics.get(budget.metric) if old else None
    if earlier and (earlier.unit != metric.unit or (per_step and not earlier.steps)):
        earlier = None
    change = change_between(
        metric.label or budget.metric,
        metric.unit,
        metric.better,
        sample_of(earlier, per_step=per_step) if earlier else None,
        sample_of(metric, per_step=per_step),
        per_step=per_step,
    )
    return not_comparable(change) if earlier and earlier.revision != metric.revision else change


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


def _part(budget: Budget, old: Section | None, new: Section) -> Change:
    assert budget.part is not None
    if not (breakdown := new.breakdowns.get(budget.metric)):
        raise _UnmeasuredError(
            "this run lacks that breakdown", "Capture what it needs, or remove the budget."
        )
    if not (names := _named(budget.part, breakdown)):
        where = "this run" if breakdown.complete else f"the {len(breakdown.values):,} largest of this run"
        raise _UnmeasuredError(f"nothing in {where} has that name", _nearest(budget.part, breakdown.values))
    earlier = old.breakdowns.get(budget.metric) if old else None
    before: Sample | None = None
    if earlier and (earlier.unit, bool(earlier.steps)) == (breakdown.unit, bool(breakdown.steps)):
        earlier = renamed_like(earlier, breakdown)
        found = _named(budget.part, earlier)
        before = sample_of_parts(earlier, found) if found or earlier.complete else None
    better = direction(breakdown, new.metrics)
    after = sample_of_parts(breakdown, names)
    change = change_between(
        budget.part, breakdown.unit, better, before, after, per_step=bool(breakdown.steps)
    )
    return not_comparable(change) if earlier and earlier.revision != breakdown.revision else change


def _named(pattern: str, breakdown: Breakdown) -> list[str]:
    """A kernel's own name can hold a *, as in `float*`, and then means only itself."""
    spellings = {name: {name, breakdown.former_names.get(name, name)} for name in breakdown.values}
    return [name for name, both in spellings.items() if pattern in both] or [
        name for name, both in spellings.items() if any(matches(pattern, each) for each in both)
    ]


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


def _absolute(budget: Budget, subject: str, change: Change, limit: Limit) -> BudgetResult:
    assert change.new is not None
    upper = budget.bound == "max"
    broken = _exceeds(change.new, limit.number) if upper else _exceeds(limit.number, change.new)
    value, allowed = distinct(change.new, limit.number, change.unit)
    relation = ("over" if upper else "under") if broken else ("within" if upper else "not under")
    noun = "budget" if upper else "minimum"
    message = f"{subject} is {value}{a_step(change)}, {relation} its {noun} of {allowed}."
    return BudgetResult(budget, "broken" if broken else "held", message, change)


def _relative(budget: Budget, subject: str, change: Change, limit: Limit) -> BudgetResult:
    assert change.old is not None and change.new is not None
    allowance = abs(change.old) * limit.number / 100 if limit.of_baseline else limit.number
    if budget.bound == "max_increase":
        broken, sign = _exceeds(change.new, change.old + allowance), "+"
    else:
        broken, sign = _exceeds(change.old - allowance, change.new), "−"
    if limit.of_baseline:
        allowed = exact(limit.number, "percent")
    else:
        allowed = (
            f"{exact(limit.number)} pt" if change.unit == "percent" else human(limit.number, change.unit)
        )
    message = f"{subject} {movement(change)}; its budget is {sign}{allowed}."
    towards_limit = change.delta if budget.bound == "max_increase" else -change.delta
    noise = change.noise or 0
    if not (noise > allowance and towards_limit + noise > allowance and towards_limit <= noise):
        return BudgetResult(budget, "broken" if broken else "held", message, change)
    width = f"the noise of ±{human(noise, change.unit)} is wider than the limit"
    remedy = (
        "Measure more steps, use a quieter machine, widen the limit, or give the budget to an exact metric."
    )
    if budget.allow_noise:
        return BudgetResult(
            budget, "skipped", f"{message} It is too noisy to tell: {width}.", change, remedy, too_noisy=True
        )
    if broken:
        within = f"The change is within the runs' noise of ±{human(noise, change.unit)}."
        remedy += " With `allow_noise: true` such a run does not fail."
        return BudgetResult(budget, "broken", f"{message} {within}", change, remedy)
    return BudgetResult(
        budget,
        "held",
        message,
        change,
        f"The runs are too noisy to tell a real change of that size: {width}.",
    )


def _steps_caveat(budget: Budget, document: Document) -> str:
    compared = document.changes(budget.section)
    if budget.per_step or not (compared and compared.steps and compared.metrics[budget.metric].per_step):
        return ""
    return (
        f"This is a sum over {counted(compared.steps[1], 'step')}, and over {compared.steps[0]:,} in the baseline; "
        f"per step the change is {relative(compared.metrics[budget.metric])}. "
        "Give the budget `per_step: true` to judge that."
    )


def _parts_caveat(budget: Budget, section: Section) -> str:
    breakdown = section.breakdowns[budget.metric]
    if breakdown.complete or budget.part in (*breakdown.values, *breakdown.former_names.values()):
        return ""
    return (
        f"The report keeps the {len(breakdown.values):,} largest parts, so smaller matches are not counted."
    )
