"""Turns the numbers that a collector returned into their stored form: plain, finite and of bounded size."""

import math
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from reportgen.collector import Collected, MetricSpec, Sampled, not_finite_finding, not_finite_word
from reportgen.core.text import stored_name
from reportgen.core.thinning import extremes
from reportgen.model import Breakdown, Curve, Finding, Metric

_MOST_CURVE_POINTS = 400


def plain_number(value: Any) -> int | float:
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def stored_metrics(specs: Mapping[str, MetricSpec], collected: Collected[Any]) -> dict[str, Metric]:
    """Without those that are None, and those that `not_finite_findings` reports."""
    return {
        stored_name(name): _metric(spec, sample)
        for name, spec in specs.items()
        if (sample := _sample(collected.metrics.get(name))) and _is_finite(sample.value)
    }


def not_finite_findings(collected: Collected[Any]) -> Iterator[Finding]:
    for name, measured in collected.metrics.items():
        if (sample := _sample(measured)) and not _is_finite(sample.value):
            yield not_finite_finding(name, not_finite_word(sample.value))
    for key, breakdown in collected.breakdowns.items():
        for name, value in breakdown.values.items():
            if not _is_finite(value):
                yield not_finite_finding(f"{key}[{name}]", not_finite_word(value))


def stored_breakdown(breakdown: Breakdown) -> Breakdown:
    values = {name: value for name, value in breakdown.values.items() if _is_finite(value)}
    spreads = {name: spread for name, spread in breakdown.spreads.items() if _is_finite(spread)}
    is_complete = breakdown.complete and len(values) == len(breakdown.values)
    return replace(breakdown, values=values, spreads=spreads, complete=is_complete)


def stored_curve(curve: Curve) -> Curve:
    points = [(x, y) for x, y in zip(curve.x, curve.y, strict=True) if _is_finite(x) and _is_finite(y)]
    kept = [points[index] for index in extremes([y for _, y in points], _MOST_CURVE_POINTS)]
    return replace(
        curve,
        x=tuple(plain_number(x) for x, _ in kept),
        y=tuple(plain_number(y) for _, y in kept),
        points=len(points) if len(kept) < len(points) else curve.points,
    )


def _is_finite(value: float) -> bool:
    """Unlike `math.isfinite`, it does not raise on a huge integer."""
    return bool(-math.inf < value < math.inf) and (type(value) is not int or abs(value) <= sys.float_info.max)


def _sample(measured: float | Sampled | None) -> Sampled | None:
    return measured if measured is None or isinstance(measured, Sampled) else Sampled(measured)


def _metric(spec: MetricSpec, sample: Sampled) -> Metric:
    """Each field of the two is the field of a `Metric` with the same name."""
    plain: dict[str, Any] = {
        "value": plain_number(sample.value),
        "outside_steps": plain_number(sample.outside_steps),
        "spread": sample.spread if sample.spread is not None and _is_finite(sample.spread) else None,
    }
    return Metric(**(vars(spec) | vars(sample) | plain))
