"""An optimiser that launches kernels for each parameter, or that passes over all of them many times."""

from collections.abc import Iterator
from itertools import groupby

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
from reportgen.collectors.kineto.replay.sequence import Replayed, Waste
from reportgen.core.text import code

_FEWEST_CALLS = 24


def per_tensor_optimizer(evidence: Evidence) -> Iterator[Symptom]:
    if evidence.places:
        name = evidence.places[0].what
        message = f"{code(name)} updates one tensor at a time: {evidence.wasted_kernels} kernels take {evidence.waste}."
        remedy = "It then updates all parameters in a few kernels."
        # Its launches count too, so the time in its kernels may be small.
        yield evidence.wasted(name, message, remedy)._replace(threshold=0)


def unfused_optimizer(evidence: Evidence) -> Iterator[Symptom]:
    if evidence.places:
        name = evidence.places[0].what
        message = (
            f"{code(name)} takes {evidence.waste}, because each part of its formula is a separate pass "
            "over the parameters or their states."
        )
        yield evidence.wasted(name, message, "It then makes one pass.")._replace(threshold=0)


def unfused_steps(steps: Replayed) -> Iterator[Waste]:
    """Each has the name of its diagnosis as its cause, and the optimiser's class as its operator."""
    for (name, _), step in groupby(steps.sequence, lambda each: (each.at.optimizer, each.step)):
        group = [each for each in step if each.variant.name.startswith("aten::") and not each.at.is_compiled]
        # On a CPU, the calls for each tensor lie inside those for the list.
        called = {each.at.called for each in group}
        if name and not any(each.startswith("aten::_fused") for each in called):
            for_lists = any("_foreach" in each for each in called)
            if for_lists or len(group) >= _FEWEST_CALLS:
                cause = "unfused_optimizer" if for_lists else "per_tensor_optimizer"
                yield Waste(group, name, cause=cause, op=name.partition("#")[2].removesuffix(".step"))
