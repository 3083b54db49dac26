"""One baseline from several runs: the median of each number, with the scatter between runs as its noise."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import median, median_low

from msgspec.structs import replace

from reportgen.collector import MAD_TO_SIGMA
from reportgen.judge.noise import (
    Sample,
    comparable,
    for_ranks,
    in_unit_of,
    mismatch,
    ranks_of,
    same_definition,
    sample_of,
)
from reportgen.model import Breakdown, Metric, Section


def median_section(history: Sequence[Section]) -> Section:
    """Of one section over several runs, oldest first. Findings and conditions are those of the newest."""
    sections = [comparable(section) for section in history if section.status == "ok"]
    if len(sections) < 2:
        return sections[0] if sections else history[-1]
    newest = sections[-1]
    breakdowns = [for_ranks(each, ranks_of(newest)) for each in sections]
    return replace(
        newest,
        metrics={
            name: _median_metric([each.metrics[name] for each in sections if name in each.metrics])
            for name in newest.metrics
        },
        breakdowns={
            key: _median_breakdown([each[key] for each in breakdowns if key in each])
            for key in newest.breakdowns
        },
    )


def _median_metric(metrics: Sequence[Metric]) -> Metric:
    newest = metrics[-1]
    alike = [
        in_unit_of(newest, each)
        for each in metrics
        if same_definition(each, newest) and each.only == newest.only and not mismatch(each, newest)
    ]
    per_step = newest.total and len({each.steps for each in alike}) > 1
    # As if every run had the ranks of the newest.
    scales = [(each.ranks or 1) / (newest.ranks or 1) for each in alike]
    middle = _median_sample(
        [sample_of(each, per_step=per_step).divided(scale) for each, scale in zip(alike, scales, strict=True)]
    )
    if not (newest.total and middle.steps):
        # `sample_of` has already widened the spread of a median.
        return replace(newest, value=middle.value, steps=middle.steps, spread=middle.spread, is_median=False)
    outside = median_low(each.outside_steps for each in alike)
    value = middle.value * middle.steps + outside if per_step else middle.value
    spread = middle.spread if per_step or middle.spread is None else middle.spread / middle.steps
    return replace(newest, value=value, steps=middle.steps, spread=spread, outside_steps=outside)


def _median_breakdown(breakdowns: Sequence[Breakdown]) -> Breakdown:
    def definition(breakdown: Breakdown) -> object:
        return breakdown.unit, breakdown.revision, bool(breakdown.steps), breakdown.only

    newest = breakdowns[-1]
    alike = [each for each in breakdowns if definition(each) == definition(newest)]
    steps = median_low(each.steps or 0 for each in alike) or None

    def middles(
        figures: Callable[[Breakdown], Mapping[str, float]], absent_is_zero: bool
    ) -> dict[str, Sample]:
        return {
            name: _median_sample(
                [
                    Sample(figures(each).get(name, 0), steps, each.spreads.get(name))
                    for each in alike
                    if name in figures(each) or (absent_is_zero and each.complete)
                ]
            )
            for name in dict.fromkeys(name for each in alike for name in figures(each))
        }

    parts = {name: middle for name, middle in middles(lambda each: each.values, True).items() if middle.value}
    sums = middles(lambda each: each.sums, False)
    return replace(
        newest,
        values={name: middle.value for name, middle in parts.items()},
        sums={name: middle.value for name, middle in sums.items()},
        spreads={name: middle.spread for name, middle in (parts | sums).items() if middle.spread is not None},
        steps=steps,
        complete=all(each.complete for each in alike),
    )


def _median_sample(samples: Sequence[Sample]) -> Sample:
    value = median(sample.value for sample in samples)
    steps = median_low(sample.steps or 0 for sample in samples) or None
    spreads = [sample.spread for sample in samples if sample.spread is not None]
    within = median(spreads) if spreads else None
    between = MAD_TO_SIGMA * median(abs(sample.value - value) for sample in samples)
    # Restated as the spread of one step that would scatter whole runs this much.
    as_steps = between * math.sqrt(steps or 1)
    return Sample(value, steps, max(within or 0, as_steps) if between else within)
