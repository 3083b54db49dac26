"""The largest batch that fits in a device's memory, from runs at a few small batches."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from reportgen.collectors.fusion.facts import BatchFit
from reportgen.collectors.fusion.hardware import allowed_bytes, capacity_of
from reportgen.collectors.fusion.memory.lifetimes import alive_bytes, allocations_of
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.trace import Allocation, Trace
from reportgen.errors import InputError

Shape = tuple[int, ...]
TraceAt = Callable[[Sequence[Shape]], Trace | None]
"""Runs the model on inputs of other shapes, and gives None if that fails."""
_LARGEST = 2**40
_LONGEST_STEP = 8
_ROLES_OF_ANY_BATCH = ("weights", "optimizer", "gradients")


class _Run(NamedTuple):
    size: int
    """That of the dimension that grows."""
    trace: Trace
    allocations: Sequence[Allocation]


class _Growth(NamedTuple):
    """How memory grows with one dimension of the inputs."""

    larger: _Run
    peak_at: Callable[[int], float]
    is_exact: bool = True
    """False if the model does other work at other sizes. `peak_at` then errs on the high side."""
    is_linear: bool = False


def find_largest_batch(
    trace: Trace, shapes: Sequence[Shape], trace_at: TraceAt, options: FusionOptions
) -> None:
    """Notes it in `trace`. It stays unknown if the model takes no other batch."""
    capacity, shape = capacity_of(options), next(filter(None, shapes), ())
    if options.batch_dim is not None and options.batch_dim >= len(shape):
        raise InputError(
            f"batch_dim: the first input has the shape {list(shape)}, and dimensions count from 0"
        )
    if not capacity or not shape:
        return
    allocations = allocations_of(trace, options)

    def larger_runs(dim: int, step: int) -> Iterator[_Run]:
        for size in count(shape[dim] + step, step):
            if (
                larger := next(filter(None, map(trace_at, _resized(shapes, dim, shape[dim], size))), None)
            ) is None:
                return
            yield _Run(size, larger, allocations_of(larger, options))

    @cache
    def growth(dim: int) -> _Growth | None:
        given = _Run(shape[dim], trace, allocations)
        # Models halve their batch or round it up, and a power of two as the step keeps the remainder.
        step = min(2 ** max(given.size.bit_length() - 1, 0), _LONGEST_STEP)
        return _growth(given, larger_runs(dim, step)) or (
            _growth(given, larger_runs(dim, 1)) if step > 1 else None
        )

    usable = capacity - allowed_bytes(capacity, allocations, options)
    fixed = [
        each for each in allocations if each.role in _ROLES_OF_ANY_BATCH or each.born == len(trace.calls)
    ]
    dim = _batch_dimension(trace, shape, growth) if options.batch_dim is None else options.batch_dim
    if sum(each.size_bytes for each in fixed) > usable:
        trace.batch = BatchFit(shape[dim or 0], 0, dimension=dim or 0)
    elif dim is None:
        trace.batch_is_unclear = True
    elif grown := growth(dim):
        largest = bisect_right(range(1, _LARGEST), float(usable), key=grown.peak_at)
        trace.batch = BatchFit(shape[dim], largest, grown.is_exact, dim) if largest < _LARGEST - 1 else None


def _batch_dimension(trace: Trace, shape: Shape, growth: Callable[[int], _Growth | None]) -> int | None:
    """0 or 1, from the sizes that recurrent layers and attention take for their batch. None if it is unclear."""
    if len(shape) < 2:
        return 0
    sizes, sequences = list(shape[:2]), _sequences(trace)
    if sizes[0] == sizes[1] and tuple(sizes) in sequences:
        # A run in which the two sizes differ tells them apart.
        dim = 0 if growth(0) else 1
        if grown := growth(dim):
            sizes[dim], sequences = grown.larger.size, _sequences(grown.larger.trace)
    is_first, is_second = tuple(sizes) in sequences, tuple(reversed(sizes)) in sequences
    if is_first or is_second:
        return None if is_first and is_second else int(is_second)
    # A loop over time, or attention that is written out, shows in how the memory grows.
    if len(shape) > 2 and (first := growth(0)) and not first.is_linear:
        return None if (second := growth(1)) and second.is_linear else 0
    return 0


def _sequences(trace: Trace) -> set[tuple[int, int]]:
    queries = (call.args["query"].shape for call in trace.calls if "scaled_dot_product" in call.target)
    return trace.sequences | {(shape[0], shape[2]) for shape in queries if len(shape) == 4}


def _resized(shapes: Sequence[Shape], dim: int, given: int, size: int) -> Iterable[tuple[Shape, ...]]:
    """The shapes to try. Other inputs may have the batch elsewhere, as the state of a recurrent layer does."""

    def resized(shape: Shape, dims: Sequence[int]) -> Shape:
        at = next((each for each in dims if shape[each : each + 1] == (given,)), None)
        return shape if at is None else (*shape[:at], size, *shape[at + 1 :])

    return dict.fromkeys(tuple(resized(each, dims) for each in shapes) for dims in ([dim], [dim, 0, 1]))


def _growth(given: _Run, larger_runs: Iterator[_Run]) -> _Growth | None:
    """None if the model does not run at enough larger sizes."""
    runs = [given]
    for run in larger_runs:
        before, after = ([(each.born, each.died) for each in one.allocations] for one in (runs[-1], run))
        runs.append(run)
        if before == after and (fitted := _fitted(runs)):
            return fitted
        if before != after and run.size != 2:
            return _at_most(given, run, larger_runs)
        if runs[0] is given:
            # It can be the odd one: a batch of one takes shorter ways, and an input may be a slice.
            del runs[0]
    return None


def _fitted(runs: Sequence[_Run]) -> _Growth | None:
    """From the same allocations at evenly spaced sizes. None asks for a third run."""
    sizes = np.array([[each.size_bytes for each in run.allocations] for run in runs], np.float64)
    first, last, larger = sizes[0], sizes[-1], runs[-1]
    # Two runs show only what stays as it is and what grows in proportion.
    if len(runs) == 2 and not np.all((last == first) | (last * runs[0].size == first * larger.size)):
        return None
    slope, bend = (last - first) / (len(runs) - 1), np.diff(sizes, 2, axis=0).sum(axis=0)
    # A matrix of all pairs of samples bends upwards. If anything bends downwards, the cause is rounding.
    is_linear = not bend.any() or bend.min() < 0
    parts = (last, slope, 0 * bend) if is_linear else (last, slope + bend, bend / 2)
    alive, rise, curve = (alive_bytes(larger.allocations, len(larger.trace.calls), each) for each in parts)
    step = larger.size - runs[-2].size

    def peak_at(size: int) -> float:
        steps = (size - larger.size) / step
        return float((alive + rise * steps + curve * steps**2).max())

    return _Growth(larger, peak_at, is_linear=is_linear)


def _at_most(given: _Run, larger: _Run, others: Iterator[_Run]) -> _Growth:
    """All that is no weight, state or gradient is taken to grow in proportion, and to shrink only as it was seen to."""
    # A loop over experts has its most rounds once all are reached. A loop over the samples needs a third run.
    is_routed = any(each.grounds == "routing" for each in given.trace.decisions)
    runs = [given, larger, *islice(others, 0 if is_routed else 1)]
    growing = [
        [each for each in run.trace.allocations if each.role not in _ROLES_OF_ANY_BATCH] for run in runs
    ]
    most, later, *_ = (
        float(alive_bytes(own, len(run.trace.calls)).max()) for own, run in zip(growing, runs, strict=True)
    )
    lasting = sum(each.size_bytes for each in given.allocations if each.role in _ROLES_OF_ANY_BATCH)
    # Each round may handle all samples, which shows in the sum of what is allocated.
    sizes = [run.size for run in runs]
    slopes = np.diff([float(sum(each.size_bytes for each in own)) for own in growing]) / np.diff(sizes)
    per_pair = max(float(slopes[-1] - slopes[0]), 0) / (sizes[-1] - given.size)

    def peak_at(size: int) -> float:
        if size < given.size:
            return lasting + most - max(later - most, 0) * (given.size - size) / (larger.size - given.size)
        return lasting + most * size / max(given.size, 1) + per_pair * size * (size - given.size)

    return _Growth(larger, peak_at, is_exact=False)
