"""The largest batch that fits in a device's memory, from runs at a few small batches."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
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


class _Growth(NamedTuple):
    """How memory grows with one dimension of the inputs."""

    larger: Trace
    size: int
    """That of the dimension in `larger`."""
    peak_at: Callable[[int], float] | None = None
    """None if the model does other work at another size."""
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

    @cache
    def growth(dim: int) -> _Growth | None:
        # Models halve their batch or round it up, and a power of two as the step keeps the remainder.
        step = min(2 ** max(shape[dim].bit_length() - 1, 0), _LONGEST_STEP)
        tries = (
            _growth(allocations, shapes, dim, each, trace_at, options) for each in dict.fromkeys((step, 1))
        )
        return next(filter(None, tries), None)

    usable = capacity - allowed_bytes(capacity, allocations, options)
    fixed = [
        each for each in allocations if each.role in _ROLES_OF_ANY_BATCH or each.born == len(trace.calls)
    ]
    dim = _batch_dimension(trace, shape, growth) if options.batch_dim is None else options.batch_dim
    if sum(each.size_bytes for each in fixed) > usable:
        trace.batch = BatchFit(shape[dim or 0], 0, dimension=dim or 0)
    elif dim is None:
        trace.batch_is_unclear = True
    elif (grown := growth(dim)) and grown.peak_at:
        largest = bisect_right(range(1, _LARGEST), float(usable), key=grown.peak_at)
        trace.batch = BatchFit(shape[dim], largest, dimension=dim) if largest < _LARGEST - 1 else None
    elif grown:
        room = usable - sum(each.size_bytes for each in allocations if each.role in _ROLES_OF_ANY_BATCH)
        growing = [each for each in trace.allocations if each.role not in _ROLES_OF_ANY_BATCH]
        if most := int(alive_bytes(growing, len(trace.calls)).max()):
            trace.batch = BatchFit(shape[dim], room * shape[dim] // most, exact=False, dimension=dim)


def _batch_dimension(trace: Trace, shape: Shape, growth: Callable[[int], _Growth | None]) -> int | None:
    """0 or 1, from the sizes that recurrent layers and attention take for their batch. None if it is unclear."""
    if len(shape) < 2:
        return 0
    sizes, sequences = list(shape[:2]), _sequences(trace)
    if sizes[0] == sizes[1] and tuple(sizes) in sequences:
        # A run in which the two sizes differ tells them apart.
        dim = 0 if growth(0) else 1
        if grown := growth(dim):
            sizes[dim], sequences = grown.size, _sequences(grown.larger)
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


def _growth(
    allocations: Sequence[Allocation],
    shapes: Sequence[Shape],
    dim: int,
    step: int,
    trace_at: TraceAt,
    options: FusionOptions,
) -> _Growth | None:
    """None if the model does not run at a larger size."""
    size = given = next(filter(None, shapes))[dim]
    runs = [allocations]
    while True:
        size += step
        # Other inputs may have the batch elsewhere, as the state of a recurrent layer and a padding mask do.
        ways = dict.fromkeys(
            tuple(_resized(each, dims, given, size) for each in shapes) for dims in ([dim], [dim, 0, 1])
        )
        if (larger := next(filter(None, map(trace_at, ways)), None)) is None:
            return None
        later = allocations_of(larger, options)
        is_alike = [(each.born, each.died) for each in runs[-1]] == [(each.born, each.died) for each in later]
        runs.append(later)
        if is_alike and (fitted := _fitted(_Growth(larger, size), step, runs)):
            return fitted
        if not is_alike and size != 2:
            return _Growth(larger, size)
        if size == given + step:
            # The given run can be the odd one: a batch of one takes shorter ways, and an input may be a slice.
            del runs[0]


def _resized(shape: Shape, dims: Sequence[int], given: int, size: int) -> Shape:
    """In the first of `dims` that has the given size."""
    dim = next((each for each in dims if shape[each : each + 1] == (given,)), None)
    return shape if dim is None else (*shape[:dim], size, *shape[dim + 1 :])


def _fitted(growth: _Growth, step: int, runs: Sequence[Sequence[Allocation]]) -> _Growth | None:
    """`runs` hold the same allocations at sizes `step` apart, up to that of `growth`. None asks for a third."""
    sizes = np.array([[each.size_bytes for each in run] for run in runs], np.float64)
    first, last = sizes[0], sizes[-1]
    # Two runs show only what stays as it is and what grows in proportion.
    if len(runs) == 2 and not np.all((last == first) | (last * (growth.size - step) == first * growth.size)):
        return None
    slope, bend = (last - first) / (len(runs) - 1), np.diff(sizes, 2, axis=0).sum(axis=0)
    # A matrix of all pairs of samples bends upwards. If anything bends downwards, the cause is rounding.
    is_linear = not bend.any() or bend.min() < 0
    parts = (last, slope, 0 * bend) if is_linear else (last, slope + bend, bend / 2)
    alive, rise, curve = (alive_bytes(runs[-1], len(growth.larger.calls), each) for each in parts)

    def peak_at(size: int) -> float:
        steps = (size - growth.size) / step
        return float((alive + rise * steps + curve * steps**2).max())

    return growth._replace(peak_at=peak_at, is_linear=is_linear)
