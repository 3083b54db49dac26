"""Without activation checkpointing the forward pass runs once, and its results stay in memory."""

import numpy as np

from reportgen.collectors.kineto.diagnoses.repeated_work import recomputed_runs
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.replay.sequence import Effect, Proposal, Replayed, Waste
from reportgen.core.units import human

_USABLE_MEMORY = 0.9
"""The rest goes to the context, to libraries and to fragments."""


def no_checkpointing(steps: Replayed) -> Proposal | None:
    runs, effect = list(recomputed_runs(steps)), Effect()
    if not runs or steps.on_cpu:
        return None
    memory = steps.run.trace.allocations
    on_device = memory.device_type != 0 if len(memory.start) else np.zeros(0, bool)
    peak = int(memory.allocated[on_device].max(initial=0))
    needed = (_kept_bytes(steps, runs, on_device) if peak else _written_bytes(runs)) / steps.length
    capacity = min((size for _, size in steps.run.trace.header.device_sizes.values() if size), default=0)
    if capacity and peak + needed > _USABLE_MEMORY * capacity:
        return None
    for waste in runs:
        effect.cure(waste, 0, kept=[])
    assumes = "the memory holds the activations, which only a trace with `profile_memory=True` shows"
    if peak and capacity:
        sizes = (human(each, "bytes") for each in (peak, peak + needed, capacity))
        assumes = "the peak of memory may rise from {} to about {}, of {}".format(*sizes)
    return Proposal(
        steps.change(effect.times, effect.host),
        "model.gradient_checkpointing_disable()",
        "in Transformers; elsewhere, call the layers without `torch.utils.checkpoint`",
        assumes,
        at_best=not (peak and capacity),
        places={"recomputation": effect.places(steps.length)},
    )


def _kept_bytes(steps: Replayed, runs: list[Waste], on_device: np.ndarray) -> float:
    """What each run allocates and does not free is what its layers save for their backward pass."""
    first, last = (np.array([waste.operations[side].position for waste in runs]) for side in (0, -1))
    during, memory = Intervals.union(steps.turns[first], steps.turns[last + 1]), steps.run.trace.allocations
    return float(memory.size[on_device & (during.within(memory.start, memory.start + 1) > 0)].sum().clip(0))


def _written_bytes(runs: list[Waste]) -> float:
    """The results of the products alone, which is the least that autograd saves."""
    costs = (each.variant.cost for waste in runs for each in waste.operations)
    return sum(cost.call.result.size_bytes for cost in costs if cost and cost.macs)
