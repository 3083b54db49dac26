"""Finds where a metric moved to a new level and stayed. docs/archive.md states the rule."""

import math
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reportgen.judge.noise import SMALLEST_TIME_CHANGE

_Floats = NDArray[np.float64]
_Levels = tuple[list[int], Container[int]]
"""The edges between levels, with both ends, and the places among them that count as steps."""

_SIGMAS = 4.5
_SPIKE_SIGMAS = 3.5
_SMALLEST_JUMP_SIGMAS = 2.5
_FEWEST_NOISY_RUNS = 6
_SHORT_SERIES = 20
_RUNS_FOR_EACH_TICK = 8
_WINDOWS = (1, 2, 4, 8, 16, 32, 64)
# Three quarters of the differences between two normal draws lie within this many deviations.
_UPPER_QUARTILE = 1.1503 * math.sqrt(2)


class Step(NamedTuple):
    start: int
    """The index of the first run at the new level."""
    before: float
    after: float
    """The medians of the two levels."""
    runs: int
    """How many runs the new level held for, of those that measured it."""


def find_steps(values: Sequence[float | None], *, is_timed: bool = True) -> list[Step]:
    """Oldest first. Noise, a single odd night and a steady drift are not steps."""
    measured = np.array(values, dtype=np.float64)
    places = np.flatnonzero(~np.isnan(measured))
    measured = measured[places]
    if len(measured) < 3 or measured.min() == measured.max():
        return []
    exact = _is_exact(measured)
    if not exact and len(measured) < _FEWEST_NOISY_RUNS:
        return []
    if not exact and _is_one_tick(measured) and len(measured) <= _SHORT_SERIES:
        return []
    edges, wanted = _exact_levels(measured) if exact else _noisy_levels(measured)
    levels = [float(np.median(measured[start:end])) for start, end in pairwise(edges)]
    least = SMALLEST_TIME_CHANGE if is_timed and not exact else 0
    return [
        Step(int(places[edges[place]]), before, after, edges[place + 1] - edges[place])
        for place, (before, after) in enumerate(pairwise(levels), 1)
        if place in wanted and abs(after - before) > least * abs(before)
    ]


def _is_exact(values: _Floats) -> bool:
    """An exact metric repeats itself. Noise in whole numbers does too, but it keeps returning to old values."""
    gaps = len(values) - 1
    if _is_one_tick(values):
        return bool(np.count_nonzero(np.diff(values)) <= max(1, len(values) // _RUNS_FOR_EACH_TICK))
    if np.count_nonzero(np.diff(values) == 0) > (gaps - 1) * 3 // 4:
        return True
    odd_nights = np.count_nonzero((values[:-2] == values[2:]) & (values[1:-1] != values[2:]))
    levels = _without_spikes(values, 0)
    changes = np.count_nonzero(np.diff(levels))
    returns = changes - (len(np.unique(levels)) - 1)
    repeats = np.count_nonzero(np.diff(values) == 0) + 2 * odd_nights
    return bool(2 * repeats >= gaps and odd_nights + returns <= 1 + len(values) // 12)


def _is_one_tick(values: _Floats) -> bool:
    """Two neighbouring values, between which chance or rounding can choose."""
    low, high = values.min(), values.max()
    return len(np.unique(values)) == 2 and bool(high - low == 1 or high - low <= 0.01 * abs(low))


def _exact_levels(values: _Floats) -> _Levels:
    edges = [0, *(np.flatnonzero(np.diff(_without_spikes(values, 0))) + 1).tolist(), len(values)]
    return edges, range(len(edges))


def _noisy_levels(values: _Floats) -> _Levels:
    # Noise grows with the level, and is even on a log scale.
    scaled = np.log(values) if values.min() > 0 else values
    # A machine stays slow for days, so neighbours agree better than the noise would have it.
    noise = max(_noise(scaled, 1), _noise(scaled, min(1 + len(scaled) // 40, 6)))
    if not noise:
        return _exact_levels(values)
    cleaned = _without_spikes((scaled - scaled.mean()) / noise, _SPIKE_SIGMAS)
    edges = [0, *_cuts(cleaned), len(values)]
    abrupt = [place for place in range(1, len(edges) - 1) if _is_abrupt(cleaned, edges, place)]
    if not abrupt and len(values) <= _SHORT_SERIES and (cut := _single_cut(cleaned)):
        return [0, cut, len(values)], [1]
    return edges, abrupt


def _single_cut(values: _Floats) -> int | None:
    """In a short series a step itself inflates the estimate of the noise. This takes the noise from what is
    left once one step is fitted, as a t-test does, and wants the step to fit better than a straight line."""
    count = len(values)
    cuts = np.arange(2, count - 1)
    strengths = _strength(np.concatenate(([0.0], np.cumsum(values))), 0, cuts, count)
    strength, total = float(strengths.max()), float(values.var()) * count
    left_by_step = max(total - strength**2, 1e-12)
    left_by_line = total * (1 - float(np.corrcoef(np.arange(count), values)[0, 1]) ** 2)
    # The null distribution has heavy tails with few runs. benchmarks/detectors.py measures the rates.
    least = _SIGMAS + 35 / (count - 2) ** 1.8
    stands_out = strength >= least * math.sqrt(left_by_step / (count - 2))
    return int(cuts[strengths.argmax()]) if stands_out and left_by_step < left_by_line else None


def _noise(values: _Floats, lag: int) -> float:
    """The standard deviation, unmoved by steps. Zero for an exact metric, which mostly repeats itself."""
    distances = np.sort(np.abs(values[lag:] - values[:-lag]))
    return float(distances[(len(distances) - 1) * 3 // 4]) / _UPPER_QUARTILE


def _without_spikes(values: _Floats, tolerance: float) -> _Floats:
    """A value far beyond both of its neighbours takes that of the nearer one."""
    left, middle, right = values[:-2], values[1:-1], values[2:]
    between = np.clip(middle, np.minimum(left, right), np.maximum(left, right))
    cleaned = values.copy()
    # In order, as the run between two spikes looks like one itself until the first is gone.
    for index in np.flatnonzero(np.abs(middle - between) > tolerance) + 1:
        low, high = sorted((cleaned[index - 1], cleaned[index + 1]))
        if not low - tolerance <= cleaned[index] <= high + tolerance:
            cleaned[index] = min(max(cleaned[index], low), high)
    return cleaned


def _cuts(values: _Floats) -> list[int]:
    """`values` are in deviations. Windows of every size propose cuts; the weakest goes until all stand out."""
    sums = np.concatenate(([0.0], np.cumsum(values)))
    # Few runs give a poor idea of the noise, and many give chance many tries.
    threshold = max(_SIGMAS * (1 + 8 / len(values)), math.log(len(values)))
    edges = [0, *sorted(_proposals(sums, threshold * 0.8)), len(values)]
    for _ in range(2):
        while len(edges) > 2:
            at = np.array(edges)
            strengths = _strength(sums, at[:-2], at[1:-1], at[2:])
            if strengths.min() >= threshold:
                break
            del edges[int(strengths.argmin()) + 1]
        for place in range(1, len(edges) - 1):
            start, end = edges[place - 1], edges[place + 1]
            edges[place] = start + 1 + int(_strength(sums, start, np.arange(start + 1, end), end).argmax())
    return edges[1:-1]


def _proposals(sums: _Floats, least: float) -> set[int]:
    count = len(sums) - 1
    cuts = np.arange(1, count)
    found: set[int] = set()
    for window in _WINDOWS:
        # The longer look back lets the newest run stand out alone.
        starts, ends = np.maximum(cuts - 2 * window, 0), np.minimum(cuts + window, count)
        strengths = np.concatenate(([0], _strength(sums, starts, cuts, ends), [0]))
        inner = strengths[1:-1]
        found.update(cuts[(inner >= least) & (inner >= strengths[:-2]) & (inner > strengths[2:])].tolist())
    return found


def _strength(
    sums: _Floats, start: NDArray[np.intp] | int, cut: NDArray[np.intp], end: NDArray[np.intp] | int
) -> _Floats:
    """The difference between the means on either side of each cut, in standard errors."""
    left, right = cut - start, end - cut
    difference = (sums[end] - sums[cut]) / right - (sums[cut] - sums[start]) / left
    strengths: _Floats = np.abs(difference) * np.sqrt(left * right / (left + right))
    return strengths


def _is_abrupt(values: _Floats, edges: list[int], place: int) -> bool:
    """Cuts also fall along a slope or a slow wave. This tells a jump from those."""
    sides = [values[start:end] for start, end in pairwise(edges[place - 1 : place + 2])]
    jump = float(sides[1].mean() - sides[0].mean())
    scatter = float(np.concatenate([side - side.mean() for side in sides]).std())
    offsets = [np.arange(len(side)) - (len(side) - 1) / 2 for side in sides]
    if not (spread := sum(float(offset @ offset) for offset in offsets)):
        return True
    # What is left of the jump once both sides may share a slope, and its standard error.
    slope = sum(float(offset @ side) for offset, side in zip(offsets, sides, strict=True)) / spread
    distance = (len(sides[0]) + len(sides[1])) / 2
    left = (jump - slope * distance) * math.copysign(1, jump)
    error = math.sqrt(1 / len(sides[0]) + 1 / len(sides[1]) + distance**2 / spread)
    if left >= _SIGMAS * error * max(scatter, 1) and left >= _SMALLEST_JUMP_SIGMAS * max(scatter, 1):
        return True
    # A jump too small to prove itself so gets the benefit of the doubt only where it stands alone.
    return len(edges) == 3 and left > abs(jump) * 0.6 and abs(jump) >= _SMALLEST_JUMP_SIGMAS * max(scatter, 1)
