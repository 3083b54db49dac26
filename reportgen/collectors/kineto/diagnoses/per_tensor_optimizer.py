"""An optimiser that launches kernels for each parameter, where one could update many."""

from collections.abc import Iterator
from itertools import groupby

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
from reportgen.collectors.kineto.replay.sequence import Replayed, Waste
from reportgen.core.text import code
from reportgen.core.units import human

_FEWEST_CALLS = 24


def per_tensor_optimizer(evidence: Evidence) -> Iterator[Symptom]:
    if places := evidence.places.get("per_tensor_optimizer"):
        name, kernels = places[0].what, human(sum(each.kernels for each in places))
        time = evidence.time_in(places)
        message = f"{code(name)} updates one tensor at a time: {kernels} kernels, which take {time}."
        remedy = "Create the optimiser with `fused=True`, or with `foreach=True` if it has no fused form."
        # Its launches count too, so the time in its kernels may be small.
        yield evidence.wasted("per_tensor_optimizer", name, message, remedy)._replace(threshold=0)


def per_tensor_steps(steps: Replayed) -> Iterator[Waste]:
    operations, inside = steps.rank.operations, (each for each in steps.sequence if each.optimizer_step >= 0)
    for row, step in groupby(inside, lambda each: each.optimizer_step):
        group = [each for each in step if each.variant.name.startswith("aten::")]
        # On a CPU, the calls for each tensor lie inside those for the list.
        for_lists = any("_foreach" in each.called or "_fused" in each.called for each in group)
        if len(group) >= _FEWEST_CALLS and not for_lists:
            origin = operations.origins[operations.origin[steps.rows[group[0].position]]]
            yield Waste(group, origin.run.host_name(row))
