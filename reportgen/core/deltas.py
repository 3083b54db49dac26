"""A change between two values as text, such as `+23%` or `rose from 40 ms to 49 ms`."""

import math
from collections.abc import Sequence
from itertools import pairwise

from reportgen.core.units import SCALES, exact, human, signed
from reportgen.model import Change, Metric, Only

_MOST_PLACES = 3


def amount(change: Change) -> str:
    """`+8.1 ms`. A percentage changes by points, so that it is not mistaken for a relative change."""
    if change.unit == "percent":
        return f"{signed(change.delta)} pt"
    return signed(change.delta, change.unit)


def relative(change: Change) -> str:
    """`+23%`, or the amount where a percentage would say nothing or mislead."""
    percent = change.percent
    if percent is None or change.unit == "percent" or abs(percent) < 0.05:
        return amount(change)
    if percent >= 900:
        # From below zero, no factor leads to the new value.
        return f"×{human(percent / 100 + 1)}" if (change.old or 0) > 0 else amount(change)
    return signed(round(percent) if percent >= 100 else percent, "percent")


def a_step(change: Change) -> str:
    if change.per_rank:
        return " a step and rank" if change.per_step else " a rank"
    return " a step" if change.per_step else ""


def labelled(change: Change) -> str:
    """`GPU busy, a step`."""
    return change.label + (f",{a_step(change)}" if a_step(change) else "")


def bounded(figure: str, only: Only) -> str:
    """`at most 3.31 GiB`."""
    return f"{only.replace('_', ' ')} {figure}" if only else figure


def shown(metric: Metric) -> str:
    return bounded(human(metric.value, metric.unit), metric.only)


def brief(change: Change) -> str:
    """The short text that is shown beside a value, such as `+23%` or `no change`."""
    if change.measured_differently:
        return "measured differently"
    if change.outcome == "unknown":
        lacking = "not in the baseline" if change.old is None else "no longer measured"
        return lacking if None in (change.old, change.new) else "unknown, as a value is only a bound"
    if change.outcome == "same":
        return "no change"
    noise = ", within noise" if change.outcome == "noise" else ""
    return f"{relative(change)}{a_step(change)}{noise}"


def from_to(change: Change) -> tuple[str, str]:
    """Both values, with more digits where rounding would make them look equal."""
    old, new = told_apart([change.old, change.new], change.unit)
    return bounded(old, change.old_only), bounded(new, change.new_only)


def told_apart(values: Sequence[float | None], unit: str) -> list[str]:
    """The values, all with more digits if rounding would make two of them look equal."""
    known = sorted({value for value in values if value is not None})
    gaps = [high - low for low, high in pairwise(known) if human(low, unit) == human(high, unit)]
    if not gaps:
        return [human(value, unit) for value in values]
    return [_with_digits(value, unit, min(gaps)) if value is not None else human(None) for value in values]


def in_full(limit: float, unit: str) -> str:
    """A limit as it was typed: `76.15%` is not rounded. One that was worked out gets five digits."""
    factor, name = _scale_of(limit, unit)
    if not limit or abs(limit / factor) >= 1e5:
        return human(limit, unit)
    number = float(f"{limit / factor:.5g}")
    return f"{exact(number)} {name}" if name else exact(number, unit)


def _scale_of(value: float, unit: str) -> tuple[float, str]:
    text = human(value, unit)
    return next((step for step in SCALES.get(unit, ()) if text.endswith(f" {step[1]}")), (1, ""))


def _with_digits(value: float, unit: str, gap: float) -> str:
    factor, name = _scale_of(value, unit)
    if name and (places := _places(gap, factor)) <= _MOST_PLACES:
        return f"{value / factor:,.{places}f} {name}"
    return exact(round(value, _places(gap)), unit)


def _places(difference: float, factor: float = 1) -> int:
    """How many decimals are needed to show a difference."""
    return max(0, -math.floor(math.log10(abs(difference)) - math.log10(factor)))


def movement(change: Change) -> str:
    """`rose 23% from 40 ms to 49.2 ms a step`."""
    old, new = from_to(change)
    if change.new is None:
        return "is no longer measured"
    if not change.delta:
        return f"stayed at {new}{a_step(change)}"
    size = relative(change).lstrip("+−") if change.percent is not None else ""
    size = f"{size[1:]}-fold" if size.startswith("×") else size
    verb = "rose" if change.delta > 0 else "fell"
    return f"{verb} {size}{', ' if size else ''}from {old} to {new}{a_step(change)}"


def presence(part: Change) -> str:
    """`appeared`, `vanished` or nothing."""
    return "appeared" if part.old == 0 else "vanished" if part.new == 0 else ""


def copies(part: Change) -> str:
    """What follows the name of a sum of numbered parts."""
    return f" ×{part.members:,}" if part.members > 1 else ""


def part_movement(part: Change) -> str:
    """`(+8.1 ms a step)`, `(appeared, +3 MiB)`."""
    lead = "at least " if part.at_least else f"{presence(part)}, " if presence(part) else ""
    return f"({lead}{amount(part)}{a_step(part)})"
