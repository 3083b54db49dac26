"""What can be wrong with a team's numbers. The readers report what is wrong with the files."""

from collections.abc import Collection, Iterator

import numpy as np
from msgspec.structs import replace

from reportgen.collector import not_finite_finding
from reportgen.collectors.metrics.metrics import WIDEST_REPEATS, Reduced, has_trend
from reportgen.collectors.metrics.names import is_setting
from reportgen.collectors.metrics.options import MetricRule, MetricsOptions
from reportgen.collectors.metrics.reading.readings import Reading
from reportgen.core.text import and_more, code, matches, one_line
from reportgen.core.units import exact, human
from reportgen.errors import did_you_mean
from reportgen.model import Finding

_FEWEST_IN_A_TREND = 6
"""Values in random order all rise or all fall in 1 of 360 lists of this length."""
_SAME_LENGTH = 0.9
"""Repeats whose last steps are at least this close count as equally long."""
_EMPTY_IS_NAN = "A value was due there, and pandas and others write NaN as an empty cell or as null."


def about_number(metric: Reduced) -> Iterator[Finding]:
    name, reading, rule = metric.number.name, metric.reading, metric.rule
    is_unclear = metric.sample and metric.sample.doubt
    if problem := metric.number.problem:
        finding = not_finite_finding(name, problem, evidence="numbers")
        remedy = f"{_EMPTY_IS_NAN} {finding.remedy}" if reading.has_empty_cells else finding.remedy
        yield replace(finding, about=(name,), figure=problem.partition(" (")[0], remedy=remedy)
    elif (is_trend := _is_averaged_trend(reading, rule)) or (is_unclear and _ends_far_from_mean(reading)):
        values, columns = reading.runs[0].values, and_more(list(map(code, reading.differs_in)), 3)
        how = f"differ in {columns}, and go" if columns else "go steadily" if is_trend else "go"
        yield Finding(
            "warning" if is_trend else "info",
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
            "Check whether the job stopped or diverged there.",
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
    ends = [run.steps[-1] for run in reading.runs if run.steps is not None]
    if ends and min(ends) < min(_SAME_LENGTH * max(ends), max(ends)):
        rest = f" in one repeat, and at {exact(max(ends))} in another. The metric is the mean of their last values."
        return f"ends at {step} {exact(min(ends))}", rest
    return None


def _is_averaged_trend(reading: Reading, rule: MetricRule) -> bool:
    values = reading.runs[0].values
    if rule.take or reading.step_name or reading.layout == "repeats" or values.min() == values.max():
        return False
    if reading.layout in ("history", "sweep") or any(map(is_setting, reading.differs_in)):
        return True
    moves = np.diff(values)
    return len(values) >= _FEWEST_IN_A_TREND and bool(
        (moves > 0).all() or (moves < 0).all() or has_trend(values)
    )


def _ends_far_from_mean(reading: Reading) -> bool:
    values = reading.runs[0].values
    is_list = not reading.step_name and len(values) > 2
    return is_list and bool(abs(values[-1] - values.mean()) > WIDEST_REPEATS * abs(values.mean()))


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
