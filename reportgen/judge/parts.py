"""Which parts of a breakdown moved: the operators, kernels, tensors or subgraphs behind a change."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high

from msgspec.structs import replace

from reportgen.core.deltas import presence
from reportgen.core.text import matches
from reportgen.judge.noise import Sample, change_between
from reportgen.model import Better, Breakdown, Budget, Change, Explanation, Metric, Section

_MOST_PARTS = 25
_MOST_ARRIVALS = 10
# Among a thousand timed parts some pass any test of noise by chance. Those are small ones.
_SMALLEST_SHARE_OF_TIME = 0.002
_INDEX = re.compile(r"(?<=[._/])([0-9]+)(?![0-9A-Za-z])")
_SMALLEST_FAMILY = 3


def explain(old: Breakdown, new: Breakdown, metrics: Mapping[str, Metric]) -> Explanation | None:
    if (old.unit, old.revision, bool(old.steps)) != (new.unit, new.revision, bool(new.steps)):
        return None
    better = direction(new, metrics)
    ceilings = _ceiling(old), _ceiling(new)
    floor = _SMALLEST_SHARE_OF_TIME * sum(old.values.values()) if new.unit == "us" and new.steps else 0
    changes = (_part(name, old, new, ceilings, better) for name in {**new.values, **old.values})
    joined = _join_families([part for part in changes if part and part.moved])
    moved = [part for part in joined if abs(part.delta) >= floor or presence(part)]
    if not moved:
        return None
    moved.sort(key=lambda part: (-abs(part.delta), part.label))
    # What came or went is worth naming even when it is small.
    arrivals = [part for part in moved[_MOST_PARTS:] if presence(part)][:_MOST_ARRIVALS]
    return Explanation(new.label, (*moved[:_MOST_PARTS], *arrivals), len(moved), new.explains)


def with_largest_parts(section: Section, budgets: Sequence[Budget]) -> Section:
    """The section as a report stores it. The sums that its budgets need are taken first, from all parts."""

    def stored(key: str, breakdown: Breakdown) -> Breakdown:
        sums = {
            budget.part: sample
            for budget in budgets
            if budget.part is not None and (budget.section, budget.metric) == (section.id, key)
            if (sample := sum_of_parts(breakdown, budget.part)) and sample.only == breakdown.only
            if all(math.isfinite(each or 0) for each in (sample.value, sample.spread))
        }
        values = breakdown.values
        if breakdown.keep is not None and len(values) > breakdown.keep:
            values = dict(sorted(values.items(), key=lambda part: -part[1])[: breakdown.keep])
        return replace(
            breakdown,
            values=values,
            spreads={name: spread for name, spread in breakdown.spreads.items() if name in values}
            | {name: sample.spread for name, sample in sums.items() if sample.spread is not None},
            sums={name: sample.value for name, sample in sums.items()},
            complete=breakdown.complete and len(values) == len(breakdown.values),
            keep=None,
        )

    return replace(section, breakdowns={key: stored(key, each) for key, each in section.breakdowns.items()})


def sum_of_parts(breakdown: Breakdown, pattern: str) -> Sample | None:
    """None if no part has that name. A kernel's own name can hold a *, as in `float*`, and then means itself."""
    for known in (breakdown.sums, breakdown.values):
        if pattern in known:
            return Sample(known[pattern], breakdown.steps, breakdown.spreads.get(pattern), breakdown.only)
    if not (names := [name for name in breakdown.values if matches(pattern, name)]):
        return None
    # Spreads add as if the parts moved together, which is the widest that they can.
    spreads = [breakdown.spreads[name] for name in names if name in breakdown.spreads]
    return Sample(
        sum(breakdown.values[name] for name in names),
        breakdown.steps,
        sum(spreads) if spreads else None,
        breakdown.only if breakdown.complete else "at_least",
    )


def direction(breakdown: Breakdown, metrics: Mapping[str, Metric]) -> Better:
    """A part is good or bad as the metric is that it adds up to."""
    explained = [metrics[name] for name in breakdown.explains if name in metrics]
    alike = (metric.better for metric in explained if metric.unit == breakdown.unit)
    return next(alike, "lower" if breakdown.unit in ("us", "bytes") else None)


def _ceiling(breakdown: Breakdown) -> int | float:
    """The most that a part which is not listed can be."""
    return 0 if breakdown.complete else min(breakdown.values.values(), default=0)


def _part(
    name: str, old: Breakdown, new: Breakdown, ceilings: tuple[float, float], better: Better
) -> Change | None:
    before, after = (
        Sample(side.values.get(name, ceiling), side.steps, side.spreads.get(name))
        for side, ceiling in zip((old, new), ceilings, strict=True)
    )
    if name in old.values and name in new.values:
        return change_between(name, new.unit, better, before, after, per_step=bool(new.steps))
    unlisted, ceiling, listed = (old, before, after) if name in new.values else (new, after, before)
    if unlisted.complete:
        # That a part is there at all is no matter of noise.
        change = change_between(name, new.unit, better, Sample(before.value), Sample(after.value))
        return replace(change, per_step=bool(new.steps))
    if not 0 < ceiling.value < listed.value:
        return None
    return replace(
        change_between(name, new.unit, better, before, after, per_step=bool(new.steps)), at_least=True
    )


def _join_families(parts: Sequence[Change]) -> Iterator[Change]:
    """One edit to a repeated block moves every copy a little. Their sum is the cause, and one that stands out
    from its copies stays apart."""
    families: dict[object, list[Change]] = defaultdict(list)
    for part in parts:
        shape = tuple(_INDEX.split(part.label)[::2])
        families[shape, part.delta > 0, presence(part), part.at_least].append(part)
    for family in families.values():
        typical = median_high(abs(part.delta) for part in family)
        alike = [part for part in family if typical / 2 <= abs(part.delta) <= typical * 2]
        if len(alike) < _SMALLEST_FAMILY:
            yield from family
        else:
            yield _sum(alike)
            members = {part.label for part in alike}
            yield from (part for part in family if part.label not in members)


def _sum(family: Sequence[Change]) -> Change:
    pieces = zip(*(_INDEX.split(part.label) for part in family), strict=True)
    return replace(
        family[0],
        label="".join(each[0] if len(set(each)) == 1 else "*" for each in pieces),
        old=sum(part.old or 0 for part in family),
        new=sum(part.new or 0 for part in family),
        noise=math.hypot(*(part.noise or 0 for part in family)) or None,
        members=len(family),
    )
