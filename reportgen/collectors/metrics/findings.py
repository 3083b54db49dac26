"""What can be wrong with a team's numbers. The readers report what is wrong with the files."""

import math
from collections.abc import Collection, Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collector import not_finite_finding, not_finite_word
from reportgen.collectors.metrics.options import MetricRule, MetricsOptions
from reportgen.collectors.metrics.reading.readings import Reading, is_finite
from reportgen.core.matching import matches
from reportgen.core.text import code, one_line
from reportgen.core.units import exact, human
from reportgen.errors import did_you_mean
from reportgen.model import Finding

_FEWEST_IN_A_TREND = 6
"""Values in random order all rise or all fall in 1 of 360 lists of this length."""
_MOST_COMPARED = 40
_LEAST_AGREEMENT = 0.6
_SAME_LENGTH = 0.9
"""Repeats whose last steps are at least this close count as equally long."""


class NotFinite(NamedTuple):
    text: str = ""
    """Such as "NaN at step 40". It is empty if all values are finite."""
    step: float | None = None


def not_finite_values(reading: Reading) -> NotFinite:
    wrong = [
        (run, index) for run in reading.runs for index, value in enumerate(run.values) if not is_finite(value)
    ]
    if not wrong:
        return NotFinite()
    run, index = wrong[0]
    text = not_finite_word(run.values[index])
    if run.steps:
        text += f" at {one_line(reading.step_name, 60)} {exact(run.steps[index])}"
    count = sum(len(each.values) for each in reading.runs)
    if count > 1:
        text += f" ({len(wrong):,} of its {count:,} values {'are' if wrong[1:] else 'is'} not finite)"
    return NotFinite(text, run.steps[index] if run.steps else None)


def about_number(name: str, reading: Reading, rule: MetricRule, problem: str) -> Iterator[Finding]:
    if problem:
        finding = not_finite_finding(name, problem, evidence="numbers")
        yield replace(finding, about=(name,), figure=problem.partition(" (")[0])
    elif _is_averaged_trend(reading, rule):
        values = reading.runs[0].values
        how = f"differ in {code(reading.differs_in)}, and go" if reading.differs_in else "go steadily"
        yield Finding(
            "warning",
            "metrics.averaged_trend",
            name,
            f"The {len(values):,} values of {code(name)} {how} from {human(values[0])} to "
            f"{human(values[-1])}. They have no step, so their mean is the metric.",
            "If they are a curve, name its column in `step`, or set `take: last` in `metrics`. "
            "If they are variants, name the column that tells them apart in `by`. "
            "If they are repeats, set `take: mean`.",
            "numbers",
            about=(name,),
            figure=f"from {human(values[0])} to {human(values[-1])}",
        )
    elif rule.take in (None, "last") and (early := _early_end(reading)):
        figure, rest = early
        yield Finding(
            "warning",
            "metrics.ends_early",
            name,
            f"{code(name)} {figure}{rest}",
            "Check whether the job stopped or diverged there: some libraries write NaN as null or as an empty cell.",
            "numbers",
            about=(name,),
            figure=figure,
        )


def _early_end(reading: Reading) -> tuple[str, str] | None:
    """The figure and the rest of a sentence, if the last value is not from the end of the run."""
    step = one_line(reading.step_name, 60)
    if reading.lost_from is not None:
        rest = ", although the rows go on. The metric is an earlier value."
        return f"has no value from {step} {exact(reading.lost_from)}", rest
    ends = [run.steps[-1] for run in reading.runs if run.steps]
    if ends and min(ends) < _SAME_LENGTH * max(ends):
        rest = f" in one repeat, and at {exact(max(ends))} in another. The metric is the mean of their last values."
        return f"ends at {step} {exact(min(ends))}", rest
    return None


def _is_averaged_trend(reading: Reading, rule: MetricRule) -> bool:
    values = reading.runs[0].values
    if rule.take or reading.step_name:
        return False
    if reading.differs_in or len(values) < _FEWEST_IN_A_TREND:
        return bool(reading.differs_in)
    is_steady = all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))
    return is_steady or _has_trend(values)


def _has_trend(values: list[float]) -> bool:
    """Whether nearly all pairs of values are in the same order, as in a loss that falls with some noise."""
    some = values[:: 1 + len(values) // _MOST_COMPARED]
    count = len(some)
    agreement = abs(sum((a < b) - (a > b) for a, b in combinations(some, 2)))
    # Kendall's test: this is the standard deviation of the agreement among values in random order.
    by_chance = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    return agreement > max(3 * by_chance, _LEAST_AGREEMENT * math.comb(count, 2))


def unused_patterns(options: MetricsOptions, names: Collection[str]) -> Iterator[Finding]:
    for key, patterns in (("metrics", [rule.name for rule in options.metrics]), ("include", options.include)):
        for pattern in dict.fromkeys(patterns):
            if not any(matches(pattern, name) for name in names):
                hint = one_line(did_you_mean(pattern, names)) or "."
                yield Finding(
                    "warning",
                    "metrics.no_match",
                    pattern,
                    f"{code(pattern)} in `{key}` matches no number{hint}",
                    "Write the name as the section lists it, without the section's id.",
                    "no-match",
                )
