"""Reduces the values under one name to a metric with its spread, and to a curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean
from typing import Any, get_args

import numpy as np

from reportgen.collector import MetricSpec, Sampled, not_finite_word
from reportgen.collectors.metrics.facts import Number
from reportgen.collectors.metrics.names import (
    direction_of,
    is_best_so_far,
    is_gradient_norm,
    is_sampled,
    is_setting,
    spelled,
    unit_in,
)
from reportgen.collectors.metrics.options import MetricRule, Take
from reportgen.collectors.metrics.reading.readings import Reading, Run, are_finite, is_finite
from reportgen.collectors.metrics.reading.table import Numbers
from reportgen.core.text import and_more, code, matches, one_line
from reportgen.core.thinning import extremes
from reportgen.core.units import conversion, counted, exact, human, is_timed
from reportgen.errors import InputError
from reportgen.model import Better, Curve, Doubt

WIDEST_REPEATS = 0.2
"""Values that differ by a smaller share may be repeats, whatever the other columns look like."""
_LEAST_AGREEMENT = 0.8
_FEWEST_TO_RULE_OUT_A_TREND = 20
_MOST_COLUMNS_NAMED = 12
_MOST_POINTS_PASSED_ON = 10_000


@dataclass(frozen=True)
class Reduced:
    """All that is known of one name."""

    reading: Reading
    rule: MetricRule
    number: Number
    spec: MetricSpec
    sample: Sampled | None
    """None if the value is not finite."""
    runs: Sequence[Run]
    """In the metric's unit. They have steps if they make a curve."""


def _rule_for(name: str, reading: Reading, rules: Sequence[MetricRule]) -> tuple[MetricRule, Better]:
    """Each key comes from the first matching rule that sets it."""
    matching = [rule for rule in rules if matches(rule.name, name)]
    keys: dict[str, Any] = {
        key: next((value for rule in matching if (value := getattr(rule, key)) is not None), None)
        for key in ("unit", "better", "take", "label", "key")
    }
    better = None if keys["better"] == "neither" else keys["better"] or reading.better or direction_of(name)
    if keys["take"] == "best" and better is None:
        raise InputError(
            f'`take: best` needs to know which direction is good for "{one_line(name, 80)}"; '
            "add `better: lower` or `better: higher` to its entry in `metrics`"
        )
    return MetricRule(name=name.replace("*", ""), **keys), better


def without_harmless_overflows(name: str, reading: Reading) -> Reading:
    """Loss scaling overflows now and then and skips that step. A best value so far starts as infinite."""
    if not (is_gradient_norm(name) or is_best_so_far(name)):
        return reading

    def cleaned(run: Run) -> Run:
        finite = are_finite(run.values)
        if is_gradient_norm(name):
            is_harmless = finite[-1] and finite.mean() >= 0.5
        else:
            is_harmless = finite[finite.argmax() :].all() and np.isinf(run.values[: finite.argmax()]).all()
        return (
            Run(run.values[finite], None if run.steps is None else run.steps[finite]) if is_harmless else run
        )

    return replace(reading, runs=[cleaned(run) for run in reading.runs])


def reduced(name: str, reading: Reading, rules: Sequence[MetricRule]) -> Reduced:
    rule, better = _rule_for(name, reading, rules)
    take = rule.take or ("last" if reading.step_name else "mean")
    unit, factor = _unit(name, reading, rule)
    runs = [_prepared(run, factor, as_curve=take in ("last", "best")) for run in reading.runs]
    finite = np.concatenate([run.values[are_finite(run.values)] for run in runs])

    if len(runs) > 1:
        sample, at_step = _mean_of(np.array([_taken(run, take, better)[0].value for run in runs])), None
        is_plain = all(len(run.values) == 1 for run in runs)
        method = f"mean of {counted(len(runs), 'run')}" + ("" if is_plain else f", the {take} of each")
    else:
        (sample, at_step), count = _taken(runs[0], take, better), len(runs[0].values)
        method = reading.method if count == 1 else f"{take} of {count:,}"
        if at_step is not None and reading.step_name:
            method = f"{method}{', ' if method else ''}at {reading.step_name} {exact(at_step)}"
        sample = sample if sample.steps else _as_stated(sample.value, reading, factor)

    # The best of a curve cannot be compared with a baseline that took the last.
    usual = "last" if reading.step_name and not reading.has_implied_steps else "mean"
    revision = 1 if take == usual else 2 + get_args(Take).index(take)
    label, help_text = one_line(rule.label or name, 200), _help(method, better)
    spec = MetricSpec(label, unit, better, help_text, revision=revision, take=rule.take or "default")
    lowest, highest = (_plain(finite.min()), _plain(finite.max())) if len(finite) > 1 else (None, None)
    number = Number(name, reading.source, method, lowest, highest, at_step, *_first_not_finite(reading))
    doubt = _doubt(name, reading, runs, unit) if is_finite(sample.value) and not rule.take else None
    sound = replace(sample, doubt=doubt) if is_finite(sample.value) else None
    return Reduced(reading, rule, number, spec, sound, runs)


def _as_stated(value: float, reading: Reading, factor: float) -> Sampled:
    """One value, with what the input says of it."""
    spread = reading.spread
    return Sampled(
        reading.whole if reading.whole is not None and factor == 1 else _plain(value),
        reading.repeats,
        spread * factor if spread is not None and spread >= 0 and is_finite(spread) else None,
        is_median=reading.is_median,
    )


def _first_not_finite(reading: Reading) -> tuple[str, float | None]:
    """Such as "NaN at step 40", and that step. The text is empty if all values are finite."""
    wrong = [(run, np.flatnonzero(~are_finite(run.values))) for run in reading.runs]
    if not (count := sum(len(positions) for _, positions in wrong)):
        return "", None
    run, index = next((run, positions[0]) for run, positions in wrong if len(positions))
    is_missing = reading.has_empty_cells and math.isnan(run.values[index])
    text = "missing" if is_missing else not_finite_word(run.values[index])
    step = None if run.steps is None else float(run.steps[index])
    if step is not None:
        text += f" at {one_line(reading.step_name, 60)} {exact(step)}"
    if (total := sum(len(each.values) for each in reading.runs)) > 1:
        text += f" ({count:,} of its {total:,} values {'are' if count > 1 else 'is'} not finite)"
    return text, step


def _last_written(run: Run) -> float:
    return float(run.values[-1] if run.may_end_at is None else run.values[run.steps == run.may_end_at][0])


def _doubt(name: str, reading: Reading, runs: Sequence[Run], unit: str) -> Doubt | None:
    """The other ways to read the values, where the input does not say which is right."""
    if reading.lost_from is not None:
        return Doubt(
            f"{code(name)} has no value from {one_line(reading.step_name, 60)} {exact(reading.lost_from)}, "
            "although the rows go on; if it is meant to end there, set `take: last` for it in `metrics`",
            {"missing": None},
        )
    if ends := [run.may_end_at for run in runs if run.may_end_at is not None]:
        return Doubt(
            f"the last row of {code(name)} has {one_line(reading.step_name, 60)} {exact(ends[0])}, which is not the "
            "highest; if the job was restarted, remove the rows that it gave up, and if the highest counts, "
            "set `take: last` for it in `metrics`",
            {"restarted": fmean(map(_last_written, runs))},
        )
    if reading.step_name or reading.layout == "repeats" or not any(np.ptp(run.values) for run in runs):
        return None
    layout, values = reading.layout, runs[0].values
    is_long = len(values) >= _FEWEST_TO_RULE_OUT_A_TREND
    if layout == "variants" and is_long and np.ptp(values) and not has_trend(values):
        # The values do not follow the column, so it only counts them.
        layout = "variants" if any(map(is_setting, reading.differs_in)) else "unstated"
    if layout == "unstated" and (is_sampled(name) or is_timed(unit)):
        return None
    mean, last, lowest, highest = (
        fmean(pick(run.values) for run in runs) for pick in (np.mean, itemgetter(-1), np.min, np.max)
    )
    what = f"the {len(values):,} values of {code(name)}"
    if layout in ("unstated", "history"):
        return Doubt(
            f"{what} could be repeats with a mean of {human(mean, unit)}, or a curve that ends at {human(last, unit)}; "
            "set `take: mean` or `take: last` for it in `metrics`",
            {"last": last},
        )
    columns = [one_line(column, 60) for column in reading.differs_in[:_MOST_COLUMNS_NAMED]]
    question = (
        f"{what} go from {human(lowest, unit)} to {human(highest, unit)} on rows that differ in "
        f"{and_more(list(map(code, columns)), _MOST_COLUMNS_NAMED)}; set `by: [{', '.join(columns)}]` if the rows are "
        f"a sweep, `step: {columns[0]}` if they are a curve, or `by: []` if they are repeats"
    )
    if layout == "sweep" and highest - lowest > WIDEST_REPEATS * max(abs(lowest), abs(highest)):
        raise InputError(question)
    return Doubt(question, {"last": last, "lowest": lowest, "highest": highest})


def has_trend(values: Numbers) -> bool:
    """Whether the values are nearly in order, as a loss is that falls with some noise. This is Spearman's test."""
    ranks = np.searchsorted(np.sort(values), values)
    agreement = abs(np.corrcoef(ranks, np.arange(len(values)))[0, 1])
    return bool(agreement > max(_LEAST_AGREEMENT, 3 / math.sqrt(len(values) - 1)))


def has_curve(metric: Reduced) -> bool:
    moves = any(run.steps is not None and np.ptp(run.steps) for run in metric.runs)
    return moves and metric.number.lowest is not None


def curve_of(metric: Reduced) -> Curve:
    """With several runs, their mean at each step."""
    x, y = np.concatenate([(run.steps, run.values) for run in metric.runs if run.steps is not None], axis=1)
    x, y = x[are_finite(y)], y[are_finite(y)]
    if len(metric.runs) > 1:
        x, step_of_point = np.unique(x, return_inverse=True)
        y = np.bincount(step_of_point, y) / np.bincount(step_of_point)
    kept = extremes(y.tolist(), _MOST_POINTS_PASSED_ON)
    return Curve(
        metric.spec.label,
        metric.spec.unit,
        one_line(metric.reading.step_name or "position", 60),
        tuple(map(_plain, x[kept].tolist())),
        tuple(map(_plain, y[kept].tolist())),
        points=len(x) if len(kept) < len(x) else 0,
    )


def _plain(number: float) -> int | float:
    """Python's own number, and a whole one without its point."""
    return int(number) if abs(number) <= 2**53 and number == int(number) else float(number)


def _unit(name: str, reading: Reading, rule: MetricRule) -> tuple[str, float]:
    """The metric's unit, and the factor to it from the unit that the input states. A name only suggests one."""
    stated, wanted = spelled(reading.unit), spelled(rule.unit or "")
    if not (stated and wanted):
        return wanted or stated or unit_in(name), 1
    if (factor := conversion(stated, wanted)) is None:
        raise InputError(
            f'the input gives "{one_line(name, 80)}" in {stated}, which cannot be converted to {wanted}; '
            "remove `unit` from its entry in `metrics`"
        )
    return wanted, factor


def _prepared(run: Run, factor: float, *, as_curve: bool) -> Run:
    """A list whose last or best value counts is a curve, even without steps."""
    values = run.values
    if factor != 1:
        values = np.multiply(values, factor, out=values.copy(), where=are_finite(values))
    numbered = as_curve and run.steps is None and len(values) > 1
    return Run(values, np.arange(1.0, len(values) + 1) if numbered else run.steps, run.may_end_at)


def _mean_of(values: Numbers) -> Sampled:
    if not are_finite(values).all():
        return Sampled(math.nan)
    return Sampled(fmean(values.tolist()), len(values), float(values.std(ddof=1)))


def _taken(run: Run, take: Take, better: Better) -> tuple[Sampled, float | None]:
    """The value that counts, and its step if it is one of the run's values."""
    values, finite = run.values, are_finite(run.values)
    if take in ("mean", "median") and len(values) > 1:
        is_median = take == "median" and finite.all()
        return Sampled.median_of(values.tolist()) if is_median else _mean_of(values), None
    index = len(values) - 1
    if take in ("best", "min", "max") and finite.any():
        sign = 1 if take == "min" or (take == "best" and better == "lower") else -1
        index = int(np.where(finite, sign * values, math.inf).argmin())
    return Sampled(float(values[index])), None if run.steps is None else _plain(run.steps[index])


def _help(method: str, better: Better) -> str:
    direction = f"{better.capitalize()} is better." if better else "No direction is set as better."
    return f"{method[0].upper()}{method[1:]}. {direction}" if method else direction
