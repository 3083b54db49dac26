"""Finds where a metric moved to a new level and stayed. docs/archive.md states the rule."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

_SIGMAS = 4.5
_SPIKE_SIGMAS = 3.5
_FEWEST_NOISY_RUNS = 6
_SMALLEST_NOISY_CHANGE = 0.01
_WINDOWS = (1, 2, 4, 8, 16, 32, 64)
# Three quarters of the differences between two normal draws lie within this many deviations.
_UPPER_QUARTILE = 1.1503 * math.sqrt(2)


class Step(NamedTuple):
    index: int
    """Of the first run at the new level."""
    before: float
    after: float
    """The medians of the two levels."""
    runs: int
    """How many runs the new level held for."""


def find_steps(values: Sequence[float | None]) -> list[Step]:
    """Oldest first. Noise, a single odd night and a steady drift are not steps."""
    measured = np.array(values, dtype=np.float64)
    places = np.flatnonzero(~np.isnan(measured))
    measured = measured[places]
    if len(measured) < 3 or measured.min() == measured.max():
        return []
    # Noise grows with the level, and is even on a log scale.
    scaled = np.log(measured) if measured.min() > 0 else measured
    noise = float(np.sort(np.abs(np.diff(scaled)))[(len(scaled) - 2) * 3 // 4]) / _UPPER_QUARTILE
    if noise and len(measured) < _FEWEST_NOISY_RUNS:
        return []
    if noise:
        cuts = _cuts(_without_spikes((scaled - scaled.mean()) / noise, _SPIKE_SIGMAS))
    else:
        cuts = (np.flatnonzero(np.diff(_without_spikes(measured, 0))) + 1).tolist()
    edges = [0, *cuts, len(measured)]
    levels = [float(np.median(measured[start:end])) for start, end in pairwise(edges)]
    return [
        Step(int(places[cut]), before, after, end - cut)
        for cut, end, (before, after) in zip(cuts, edges[2:], pairwise(levels), strict=True)
        if abs(after - before) > (_SMALLEST_NOISY_CHANGE * abs(before) if noise else 0)
        and not (noise and _is_drift(scaled, edges, cut))
    ]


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
    # Few runs give a poor idea of the noise.
    threshold = _SIGMAS * (1 + 8 / len(values))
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


def _is_drift(values: _Floats, edges: list[int], cut: int) -> bool:
    """Whether, once both sides may slope, little of the jump between their levels is left."""
    place = edges.index(cut)
    sides = values[edges[place - 1] : cut], values[cut : edges[place + 1]]
    offsets = [np.arange(len(side)) - (len(side) - 1) / 2 for side in sides]
    if not (spread := sum(float(offset @ offset) for offset in offsets)):
        return False
    slope = sum(float(offset @ side) for offset, side in zip(offsets, sides, strict=True)) / spread
    jump = float(sides[1].mean() - sides[0].mean())
    return bool(jump and slope * (len(sides[0]) + len(sides[1])) / 2 / jump > 0.55)
