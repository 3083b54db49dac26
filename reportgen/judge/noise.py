"""Whether two measurements differ by more than their own scatter explains."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.core.units import conversion, is_timed
from reportgen.model import Better, Breakdown, Change, Metric, Only, Outcome, Section

STANDARD_ERRORS = 3
SMALLEST_TIME_CHANGE = 0.01
"""Two runs differ by this share even when the steps inside each agree."""
# The standard error of a median over that of a mean, for normal noise.
_MEDIAN_OVER_MEAN = math.sqrt(math.pi / 2)
_LARGEST_NUMBER = 1e100
_SAME_SIZE = 5


class Sample(NamedTuple):
    value: int | float
    steps: int | None = None
    spread: float | None = None
    """Of one step, on the scale of `value`."""
    only: Only = None

    def divided(self, count: float) -> "Sample":
        if count == 1:
            return self
        return self._replace(value=self.value / count, spread=self.spread and self.spread / count)


def comparable(section: Section) -> Section:
    """Each total knows its ranks. Numbers that no measurement gives are left out, as arithmetic would overflow."""

    def sound(value: float, *others: float | None) -> bool:
        return abs(value) < _LARGEST_NUMBER and all(0 <= (each or 0) < _LARGEST_NUMBER for each in others)

    return replace(
        section,
        metrics={
            name: replace(metric, ranks=metric.ranks or ranks_of(section)) if metric.total else metric
            for name, metric in section.metrics.items()
            if sound(metric.value, metric.spread, metric.steps, metric.ranks) and sound(metric.outside_steps)
        },
        breakdowns={
            key: parts
            for key, parts in section.breakdowns.items()
            if all(
                sound(value, parts.spreads.get(name), parts.steps)
                for name, value in (parts.values | parts.sums).items()
            )
        },
    )


def ranks_of(section: Section) -> int:
    ranks = section.metrics.get("ranks")
    return int(ranks.value) if ranks and 1 <= ranks.value < _LARGEST_NUMBER else 1


def sums_ranks(breakdown: Breakdown) -> bool:
    """Times are per step and rank, unless the run has no steps."""
    return breakdown.unit == "us" and not breakdown.steps


def for_ranks(section: Section, ranks: int) -> dict[str, Breakdown]:
    """Its breakdowns as if it had run on that many ranks."""
    if (factor := ranks / ranks_of(section)) == 1:
        return section.breakdowns

    def scaled(figures: Mapping[str, float]) -> dict[str, float]:
        return {name: figure * factor for name, figure in figures.items()}

    return section.breakdowns | {
        key: replace(each, values=scaled(each.values), spreads=scaled(each.spreads), sums=scaled(each.sums))
        for key, each in section.breakdowns.items()
        if sums_ranks(each)
    }


def same_definition(old: Metric, new: Metric) -> bool:
    """A release or a config can change a definition. An input that changes its form must not escape its budgets."""
    return old.revision == new.revision or old.take == new.take != ""


def unit_factor(old: Metric, new: Metric) -> float | None:
    """What turns the old value into the new one's unit. None if nothing does."""
    if not old.unit and new.unit:
        # The number was given a unit. It had that unit before too, if its name says so or its size is the same.
        is_in_name = new.unit.lower() in re.split(r"[\W_]", new.label.lower())
        low, high = sorted((abs(old.value), abs(new.value)))
        return 1 if is_in_name or not low or high <= _SAME_SIZE * low else None
    return conversion(old.unit, new.unit)


def mismatch(old: Metric, new: Metric) -> str:
    """Why two values of one metric say nothing about each other, as a clause. Empty if they do."""
    if unit_factor(old, new) is None:
        return f"its unit is {new.unit or 'none'}, and in the baseline {old.unit or 'none'}"
    if old.total and new.total and bool(old.steps) != bool(new.steps):
        return "it is a sum, and only one of the two runs has steps"
    return ""


def in_unit_of(new: Metric, metric: Metric) -> Metric:
    factor, unit = unit_factor(metric, new), new.unit
    if factor is None or metric.unit == unit:
        return metric
    return replace(
        metric,
        unit=unit,
        value=metric.value * factor,
        spread=metric.spread and metric.spread * factor,
        outside_steps=metric.outside_steps * factor,
    )


def sample_of(metric: Metric, *, per_step: bool = False) -> Sample:
    value, steps, spread = metric.value, metric.steps or None, metric.spread
    if metric.is_median and spread and (steps or 0) > 2:
        spread *= _MEDIAN_OVER_MEAN
    elif metric.total and steps and per_step:
        value = metric.per_step
    elif metric.total and steps and spread:
        spread *= steps
    return Sample(value, steps, spread, metric.only)


def noise_between(old: Sample, new: Sample, unit: str) -> float | None:
    """Three standard errors of the difference. A run with a single step borrows the other's spread."""
    known = [sample.spread for sample in (old, new) if sample.spread is not None]
    errors = [
        (max(known) if sample.spread is None else sample.spread) / math.sqrt(sample.steps or 1)
        for sample in (old, new)
        if known
    ]
    floor = SMALLEST_TIME_CHANGE * abs(old.value) if is_timed(unit) and (old.steps or new.steps) else 0
    # One wild sample makes a spread as large as it likes. So twice the value, or half of it, is never noise.
    ceiling = min(abs(old.value), abs(new.value)) if old.value * new.value > 0 else math.inf
    return float(min(max(STANDARD_ERRORS * math.hypot(*errors), floor), ceiling)) or None


def outcome_of(old: float, new: float, better: Better, noise: float | None = None) -> Outcome:
    # Sums of floats differ in their last digits with the order of their terms.
    if old == new or (isinstance(old - new, float) and math.isclose(old, new, rel_tol=1e-9)):
        return "same"
    if abs(new - old) <= (noise or 0):
        return "noise"
    if better is None:
        return "changed"
    return "better" if (new < old) == (better == "lower") else "worse"


def change_between(
    label: str, unit: str, better: Better, old: Sample | None, new: Sample | None, *, per_step: bool = False
) -> Change:
    outcome: Outcome = "unknown"
    noise = None
    if old and new:
        noise = noise_between(old, new, unit)
        outcome = outcome_of(old.value, new.value, better, noise)
    change = Change(
        label,
        unit,
        old and old.value,
        new and new.value,
        outcome,
        noise,
        per_step,
        old_only=old and old.only,
        new_only=new and new.only,
    )
    is_unsure = (may_be_higher(change) and change.delta <= (noise or 0)) or (
        may_be_lower(change) and change.delta >= -(noise or 0)
    )
    return replace(change, outcome="unknown", noise=None) if is_unsure else change


def may_be_higher(change: Change) -> bool:
    """Whether the true change can be above the one that the figures give, because one is only a bound."""
    return change.new_only == "at_least" or change.old_only == "at_most"


def may_be_lower(change: Change) -> bool:
    return change.new_only == "at_most" or change.old_only == "at_least"


def metric_change(name: str, old: Metric | None, new: Metric | None, *, per_step: bool = False) -> Change:
    """Of two metrics of `comparable` sections. Totals compare per step and per rank, where those differ."""
    described = new or old
    assert described
    is_unlike = old and new and (mismatch(old, new) or not same_definition(old, new))
    if old and new:
        old = None if mismatch(old, new) else in_unit_of(new, old)
    if old and new and old.only == new.only and not new.total:
        # Two estimates that leave out the same thing still show a change.
        old, new = replace(old, only=None), replace(new, only=None)
    totals = [metric for metric in (old, new) if metric and metric.total]
    steps = {metric.steps for metric in totals if metric.steps}
    per_step = len(steps) == 2 or (per_step and bool(steps))
    per_rank = len({metric.ranks for metric in totals}) == 2
    before, after = (
        sample_of(each, per_step=per_step).divided(each.ranks or 1 if per_rank else 1) if each else None
        for each in (old, new)
    )
    change = replace(
        change_between(described.label or name, described.unit, described.better, before, after),
        per_step=per_step,
        per_rank=per_rank,
        summed_steps=steps.pop() if steps and len(totals) == 2 and not per_step else None,
    )
    return not_comparable(change) if is_unlike else change


def not_comparable(change: Change) -> Change:
    """For two values that follow different definitions."""
    return replace(change, outcome="unknown", noise=None, measured_differently=True)
