"""The largest batch that fits in a device's memory, from runs at two small batches."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from reportgen.collectors.fusion.facts import BatchFit
from reportgen.collectors.fusion.hardware import allowed_bytes, memory_bytes_of
from reportgen.collectors.fusion.lifetimes import alive_bytes, allocations_of
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.trace import Allocation, Trace
from reportgen.errors import InputError

Shape = tuple[int, ...]
_LARGEST = 2**40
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
    trace: Trace,
    shapes: Sequence[Shape],
    trace_at: Callable[[Sequence[Shape]], Trace | None],
    options: FusionOptions,
) -> None:
    """Notes it in `trace`. `trace_at` runs the model on inputs of other shapes, and gives None if that fails."""
    capacity, shape = memory_bytes_of(options.hardware, options), next(filter(None, shapes), ())
    if options.batch_dim is not None and options.batch_dim >= len(shape):
        raise InputError(
            f"batch_dim: the first input has the shape {list(shape)}, and dimensions count from 0"
        )
    if not capacity or not shape:
        return
    growth = cache(lambda dim: _growth(trace, shapes, dim, trace_at, options))
    allocations = allocations_of(trace, options)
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
    trace: Trace,
    shapes: Sequence[Shape],
    dim: int,
    trace_at: Callable[[Sequence[Shape]], Trace | None],
    options: FusionOptions,
) -> _Growth | None:
    """None if the model does not run at another size."""
    given = next(filter(None, shapes))[dim]
    earlier, found = allocations_of(trace, options), None
    # A batch of one often takes a shorter way, such as a reshape that copies nothing.
    for size in (given + 1, given + 2) if given == 1 else (given + 1,):
        # Other inputs may have the batch elsewhere, as the state of a recurrent layer and a padding mask do.
        ways = dict.fromkeys(
            tuple(_resized(each, dims, given, size) for each in shapes) for dims in ([dim], [dim, 0, 1])
        )
        if (larger := next(filter(None, map(trace_at, ways)), None)) is None:
            return None
        later, found = allocations_of(larger, options), _Growth(larger, size)
        if [(each.born, each.died) for each in earlier] == [(each.born, each.died) for each in later]:
            return _with_peaks(found, earlier, later)
        earlier = later
    return found


def _resized(shape: Shape, dims: Sequence[int], given: int, size: int) -> Shape:
    """In the first of `dims` that has the given size."""
    dim = next((each for each in dims if shape[each : each + 1] == (given,)), None)
    return shape if dim is None else (*shape[:dim], size, *shape[dim + 1 :])


def _with_peaks(growth: _Growth, earlier: Sequence[Allocation], later: Sequence[Allocation]) -> _Growth:
    """`later` are the allocations of the larger run, and `earlier` the same ones at one sample fewer."""
    batch, calls = growth.size, len(growth.larger.calls)
    before, after = (np.array([each.size_bytes for each in run], np.float64) for run in (earlier, later))
    # Each grows in a straight line, or with the square of the batch, as a matrix of all pairs does.
    square = (after * (batch - 1) ** 2 == before * batch**2) & (after > 0)
    per_pair = alive_bytes(later, calls, np.where(square, after / batch**2, 0))
    per_sample = alive_bytes(later, calls, np.where(square, 0, after - before))
    at_batch = alive_bytes(later, calls, np.where(square, 0, after))
    return growth._replace(
        peak_at=lambda size: float(
            (at_batch + per_sample * (size - batch) + per_pair * float(size) ** 2).max()
        ),
        is_linear=not square.any(),
    )
