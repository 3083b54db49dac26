"""Which parts of a breakdown moved, such as operators or tensors, and which of them explain a metric's change."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.core.deltas import presence
from reportgen.core.text import matches
from reportgen.judge.noise import Sample, change_between, for_ranks, ranks_of, sums_ranks
from reportgen.model import Better, Breakdown, Budget, Change, Explanation, Metric, Section, SectionChanges

_MOST_PARTS = 25
_MOST_ARRIVALS = 10
# Among a thousand timed parts some pass any test of noise by chance. Those are small ones.
_SMALLEST_SHARE_OF_TIME = 0.002
_INDEX = re.compile(r"(?<=[._/])([0-9]+)(?![0-9A-Za-z])")
_SMALLEST_FAMILY = 3
_MOST_CAUSES = 3
# Parts that together moved less than this share of the metric's move are no cause of it.
_SMALLEST_SHARE = 0.1
_SHARE_OF_A_CAUSE = 0.2
# Parts are means. Far beyond the move of a median, they show an odd step that the median ignores.
_LARGEST_NET_SHARE = 5


def explanations(old: Section, new: Section) -> dict[str, Explanation]:
    """Like the totals that they explain, parts compare per rank if the runs differ in their ranks."""
    per_rank = ranks_of(old) != ranks_of(new)
    before, after = (for_ranks(each, 1) if per_rank else each.breakdowns for each in (old, new))
    return {
        key: found
        for key, parts in after.items()
        if key in before
        and (found := _explain(before[key], parts, new.metrics, per_rank and sums_ranks(parts)))
    }


def _explain(
    old: Breakdown, new: Breakdown, metrics: Mapping[str, Metric], per_rank: bool
) -> Explanation | None:
    if (old.unit, old.revision, bool(old.steps)) != (new.unit, new.revision, bool(new.steps)):
        return None
    better = direction(new, metrics)
    ceilings = _ceiling(old), _ceiling(new)
    floor = _SMALLEST_SHARE_OF_TIME * sum(old.values.values()) if new.unit == "us" and new.steps else 0
    changes = (_part(name, old, new, ceilings, better) for name in {**new.values, **old.values})
    joined = _join_families([replace(part, per_rank=per_rank) for part in changes if part and part.moved])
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
    is_in_both = name in old.values and name in new.values
    unlisted, ceiling, listed = (old, before, after) if name in new.values else (new, after, before)
    at_least = not (is_in_both or unlisted.complete)
    if at_least and not 0 < ceiling.value < listed.value:
        return None
    if not (is_in_both or at_least):
        # That a part is there at all is no matter of noise.
        before, after = Sample(before.value), Sample(after.value)
    change = change_between(name, new.unit, better, before, after, per_step=bool(new.steps))
    return replace(change, at_least=at_least)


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


class Cause(NamedTuple):
    key: str
    """Of the breakdown."""
    explanation: Explanation
    parts: list[Change]
    share: float | None
    """Of the metric's change, which the first part explains. None where their units differ."""

    @property
    def is_spread(self) -> bool:
        """No one part explains enough to be called the cause."""
        return self.share is not None and self.share < _SHARE_OF_A_CAUSE


def cause(changes: SectionChanges, name: str) -> Cause | None:
    """The parts behind a metric's move. Collectors list their most specific breakdown first, so it wins
    unless a later one accounts for twice as much, or only a later one has a single large part."""
    change = changes.metrics.get(name)
    if change is None or not change.moved or not change.delta:
        return None
    candidates = []
    for key, explanation in changes.explanations.items():
        parts = [
            part for part in explanation.parts if name in explanation.explains and _share(part, change) > 0
        ]
        net = sum(_share(part, change) for part in explanation.parts if part.unit == change.unit)
        if sum(_share(part, change) for part in parts) >= _SMALLEST_SHARE and net <= _LARGEST_NET_SHARE:
            notable = [part for part in parts if abs(part.delta) >= _SMALLEST_SHARE * abs(parts[0].delta)]
            share = _share(parts[0], change) if parts[0].unit == change.unit else None
            candidates.append(Cause(key, explanation, notable[:_MOST_CAUSES], share))
    shares = [_accounted(candidate.explanation, change) for candidate in candidates]
    fitting = [each for each, share in zip(candidates, shares, strict=True) if share >= max(shares) / 2]
    return min(fitting, key=lambda each: each.is_spread, default=None)


def _accounted(explanation: Explanation, whole: Change) -> float:
    """All parts together, so that one host operator which only waited does not outrank many slower kernels."""
    net = sum(_share(part, whole) for part in explanation.parts if part.unit == whole.unit)
    return min(1, max(_SMALLEST_SHARE, net))


def _share(part: Change, whole: Change) -> float:
    if part.unit != whole.unit:
        return _SMALLEST_SHARE if part.outcome == whole.outcome != "changed" else 0
    steps = whole.summed_steps if part.per_step and whole.summed_steps else 1
    return part.delta * steps / whole.delta
