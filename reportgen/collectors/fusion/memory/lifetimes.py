"""When each piece of memory is alive, and how many bytes that makes during each call."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.fusion.facts import Backend
from reportgen.collectors.fusion.options import FusionOptions, OptimizerName
from reportgen.collectors.fusion.trace import Allocation, Trace, bases_of
from reportgen.roofline import aten
from reportgen.roofline.calls import Value


class _Copies(NamedTuple):
    """What an optimiser of `torch.optim` allocates, as multiples of a parameter's size."""

    state: int
    in_a_loop: int = 0
    """During its step on a CPU, which takes one parameter after another."""
    all_at_once: int | None = 0
    """During its step on a GPU, for all the parameters together. None if it loops there too."""


_OPTIMIZERS: dict[OptimizerName, _Copies] = {
    "sgd": _Copies(0),
    "sgd_momentum": _Copies(1),
    "rmsprop": _Copies(1, 1, 1),
    "adagrad": _Copies(1, 1, 2),
    "adam": _Copies(2, 2, 1),
    "adamw": _Copies(2, 2, 1),
    "adafactor": _Copies(1, 1, None),
}


def allocations_of(trace: Trace, options: FusionOptions) -> list[Allocation]:
    allocations = list(trace.allocations or _until_last_use(trace))
    if optimizer := options.optimizer:
        state = sum(_state_bytes(parameter, optimizer) for parameter in trace.trained)
        step = 0 if options.fused_optimizer else _step_bytes(trace.trained, optimizer, options.backend)
        added = Allocation(state, "optimizer", "", 0), Allocation(step, "temporaries", "", len(trace.calls))
        allocations += [each for each in added if each.size_bytes]
    return allocations


def alive_bytes(
    allocations: Sequence[Allocation], calls: int, sizes: Iterable[float] | None = None
) -> NDArray[np.float64]:
    """For each call, and last for the time after them, when an optimiser takes its step.

    `sizes` stand in for the allocations' own. Floats are exact up to 8 PiB, and do not overflow.
    """
    weights = np.fromiter((each.size_bytes for each in allocations) if sizes is None else sizes, np.float64)
    born = np.array([each.born for each in allocations], np.int64)
    died = np.array([calls + 1 if each.died is None else each.died for each in allocations], np.int64)
    changes = np.bincount(born, weights, calls + 2) - np.bincount(died, weights, calls + 2)
    return np.cumsum(changes[:-1], dtype=np.float64)


def _step_bytes(parameters: Sequence[Value], optimizer: OptimizerName, backend: Backend) -> int:
    copies, sizes = _OPTIMIZERS[optimizer], [0, *(each.size_bytes for each in parameters)]
    if backend == "gpu" and copies.all_at_once is not None:
        return copies.all_at_once * sum(sizes)
    # One temporary of the previous parameter is still alive.
    steps = (before + copies.in_a_loop * size for before, size in pairwise(sizes))
    return max(steps, default=0) if copies.in_a_loop else 0


def _state_bytes(parameter: Value, optimizer: OptimizerName) -> int:
    """As `torch.optim` keeps it, in the parameter's own dtype."""
    if optimizer == "adafactor" and len(parameter.shape) > 1:
        *stacked, rows, columns = parameter.shape
        return prod(stacked) * (rows + columns) * parameter.item_bytes
    return _OPTIMIZERS[optimizer].state * parameter.size_bytes


def _until_last_use(trace: Trace) -> list[Allocation]:
    """For an exported graph, whose generated code frees each tensor after its last reader."""
    named: dict[str, Allocation] = {}
    memory = {
        value: named.setdefault(source.name, Allocation(value.size_bytes, f"{source.role}s", "", 0))  # type: ignore[arg-type]
        for value, source in trace.sources.items()
    }
    for position, call in enumerate(trace.calls):
        for value in call.inputs:
            read = memory.setdefault(value, Allocation(value.size_bytes, "weights", "", 0))
            read.died = position + 1 if read.role == "activations" else None
            read.module = read.module or (call.module if read.role == "weights" else "")
        bases = (
            bases_of(call) if aten.is_view(call) else dict.fromkeys(call.outputs, aten.overwritten_by(call))
        )
        for value, base in bases.items():
            made = Allocation(value.size_bytes, "activations", call.module, position, position + 1)
            memory[value] = memory[base] if base else made
    for value in trace.outputs:
        if value in memory:
            memory[value].died = None
    return list(dict.fromkeys(memory.values()))
