"""Reduces the values under one name to a metric with its spread, and to a curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple, get_args

import numpy as np

from reportgen.collector import MetricSpec, Sampled
from reportgen.collectors.metrics.directions import direction_of
from reportgen.collectors.metrics.options import MetricRule, Take
from reportgen.collectors.metrics.reading.readings import Reading, Run, is_finite
from reportgen.core.matching import matches
from reportgen.core.text import one_line
from reportgen.core.units import counted, exact, parse_quantity
from reportgen.errors import InputError
from reportgen.model import Better, Curve

_UNIT_SPELLINGS = {
    "%": "percent",
    "x": "ratio",
    "×": "ratio",
    "b": "bytes",
    "byte": "bytes",
    "µs": "us",
    "μs": "us",
    **dict.fromkeys(["sec", "secs", "second", "seconds"], "s"),
    **dict.fromkeys(["msec", "millisecond", "milliseconds"], "ms"),
    **dict.fromkeys(["usec", "microsecond", "microseconds"], "us"),
    **dict.fromkeys(["minute", "minutes"], "min"),
}
_BUILT_IN_UNITS = ("percent", "ratio", "bytes", "us", "count", "flops")


@dataclass(frozen=True)
class Reduced:
    spec: MetricSpec
    sample: Sampled | None
    """None if the value is not finite."""
    method: str
    lowest: float | None = None
    highest: float | None = None
    at_step: float | None = None
    runs: Sequence[Run] = ()
    """In the metric's unit. They have steps if they make a curve."""
    step_name: str = ""


class _Taken(NamedTuple):
    value: float
    at_step: float | None = None


def rule_for(name: str, rules: Sequence[MetricRule]) -> MetricRule:
    """Each key comes from the first matching rule that sets it."""
    matching = [rule for rule in rules if matches(rule.name, name)]
    keys: dict[str, Any] = {
        key: next((value for rule in matching if (value := getattr(rule, key)) is not None), None)
        for key in ("unit", "better", "take", "label", "key")
    }
    if keys["better"] == "neither" and keys["take"] == "best":
        raise _no_direction(name)
    return MetricRule(name=name.replace("*", ""), **keys)


def reduced(name: str, reading: Reading, rule: MetricRule) -> Reduced:
    better = None if rule.better == "neither" else rule.better or reading.better or direction_of(name)
    usual: Take = "last" if reading.step_name else "mean"
    take = rule.take or usual
    if take == "best" and better is None:
        raise _no_direction(name)
    unit, factor = _unit(name, reading, rule)
    runs = [_prepared(run, factor, as_curve=take in ("last", "best")) for run in reading.runs]
    finite = [value for run in runs for value in run.values if is_finite(value)]
    taken = [_taken(run, take, better) for run in runs]
    step_name = reading.step_name or "position"

    if len(runs) > 1:
        scattered = [each.value for each in taken]
        is_plain = all(len(run.values) == 1 for run in runs)
        value, at_step = fmean(scattered) if all(map(is_finite, scattered)) else math.nan, None
        method = f"mean of {counted(len(runs), 'run')}" + ("" if is_plain else f", the {take} of each")
    else:
        (value, at_step), count = taken[0], len(runs[0].values)
        scattered = runs[0].values if take in ("mean", "median") else []
        method = reading.method if count == 1 else f"{take} of {count:,}"
        if at_step is not None and reading.step_name:
            method = f"{method}{', ' if method else ''}at {step_name} {exact(at_step)}"

    sample = None
    if is_finite(value) and len(scattered) > 1:
        sample = Sampled(value, len(scattered), float(np.std(np.array(scattered, float), ddof=1)))
    elif is_finite(value):
        stated = (
            reading.spread
            if reading.spread is not None and reading.spread >= 0 and is_finite(reading.spread)
            else None
        )
        sample = Sampled(value, reading.repeats, stated and stated * factor)
    spec = MetricSpec(
        label=one_line(rule.label or name, 200),
        unit=unit,
        better=better,
        help=_help(method, better),
        # The best of a curve cannot be compared with a baseline that took the last.
        revision=1 if take == usual or len(finite) == 1 else 2 + get_args(Take).index(take),
    )
    lowest, highest = (min(finite), max(finite)) if len(finite) > 1 else (None, None)
    return Reduced(spec, sample, method, lowest, highest, at_step, runs, step_name)


def has_curve(number: Reduced) -> bool:
    return number.lowest is not None and any(len(set(run.steps or ())) > 1 for run in number.runs)


def curve_of(number: Reduced) -> Curve:
    """With several runs, their mean at each step."""
    points = [
        point
        for run in number.runs
        for point in zip(run.steps or (), run.values, strict=False)
        if is_finite(point[1])
    ]
    if len(number.runs) > 1:
        by_step: dict[float, list[float]] = {}
        for step, value in points:
            by_step.setdefault(step, []).append(value)
        points = [(step, fmean(values)) for step, values in sorted(by_step.items())]
    x, y = zip(*points, strict=True)
    return Curve(number.spec.label, number.spec.unit, one_line(number.step_name, 60), x, y)


def _no_direction(name: str) -> InputError:
    return InputError(
        f'`take: best` needs to know which direction is good for "{one_line(name, 80)}"; '
        "add `better: lower` or `better: higher` to its entry in `metrics`"
    )


def _unit(name: str, reading: Reading, rule: MetricRule) -> tuple[str, float]:
    """The metric's unit, and the factor to it from the unit that the input itself states."""
    stated, wanted = (_spelled(unit) for unit in (reading.unit, rule.unit or ""))
    if not (stated and wanted) or stated == wanted:
        return wanted or stated, 1
    try:
        return wanted, parse_quantity(f"1 {'B' if stated == 'bytes' else stated}", wanted)
    except ValueError:
        raise InputError(
            f'the input gives "{one_line(name, 80)}" in {stated}, which cannot be converted to {wanted}; '
            "remove `unit` from its entry in `metrics`"
        ) from None


def _spelled(unit: str) -> str:
    bare = unit.strip().lower()
    return bare if bare in _BUILT_IN_UNITS else _UNIT_SPELLINGS.get(bare, one_line(unit.strip(), 20))


def _prepared(run: Run, factor: float, *, as_curve: bool) -> Run:
    """A list whose last or best value counts is a curve, even without steps."""
    values = (
        run.values if factor == 1 else [value * factor if is_finite(value) else value for value in run.values]
    )
    numbered = as_curve and run.steps is None and len(values) > 1
    return Run(values, list(range(1, len(values) + 1)) if numbered else run.steps)


def _taken(run: Run, take: Take, better: Better) -> _Taken:
    values = run.values
    if take in ("mean", "median") and len(values) > 1:
        average = fmean if take == "mean" else median
        return _Taken(average(values) if all(map(is_finite, values)) else math.nan)
    index = len(values) - 1
    if take in ("best", "min", "max"):
        pick = min if take == "min" or (take == "best" and better == "lower") else max
        finite = (each for each, value in enumerate(values) if is_finite(value))
        index = pick(finite, key=values.__getitem__, default=index)
    return _Taken(values[index], run.steps[index] if run.steps else None)


def _help(method: str, better: Better) -> str:
    direction = f"{better.capitalize()} is better." if better else "No direction is set as better."
    return f"{method[0].upper()}{method[1:]}. {direction}" if method else direction
