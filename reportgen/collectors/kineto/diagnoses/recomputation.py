"""Activation checkpointing, which runs the forward pass a second time, although the memory could hold its results."""

from collections.abc import Iterator
from itertools import groupby

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
from reportgen.collectors.kineto.replay.effect import Waste
from reportgen.collectors.kineto.replay.sequence import Replayed
from reportgen.core.units import human

_NEARLY_ALL = 0.9


def recomputation(evidence: Evidence) -> Iterator[Symptom]:
    if places := evidence.places.get("recomputation"):
        kernels = human(sum(each.kernels for each in places))
        yield evidence.wasted(
            "recomputation",
            "checkpointing",
            f"The backward pass runs {kernels} kernels of the forward pass again, in {evidence.time_in(places)}.",
            "If memory gets short, keep it only for some layers.",
        )


def recomputed_runs(steps: Replayed) -> Iterator[Waste]:
    """A backward pass with `create_graph=True` is recorded by autograd too, but repeats no forward operators."""
    again = [each for each in steps.sequence if each.at.is_recomputed]
    forward = {
        (each.variant.name, str(each.variant.dims))
        for each in steps.sequence
        if again and not each.at.is_backward
    }
    repeated = sum(each.time for each in again if (each.variant.name, str(each.variant.dims)) in forward)
    if again and repeated >= _NEARLY_ALL * sum(each.time for each in again):
        for is_recomputed, run in groupby(steps.sequence, lambda each: each.at.is_recomputed):
            if is_recomputed:
                yield Waste(list(run), "the forward pass, again")
