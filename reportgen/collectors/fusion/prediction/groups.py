"""From predicted kernels to subgraphs, in which each operator stands once, and what their fusions gain."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reportgen.collectors.fusion.agreement import Holders, Kernel, holders_of
from reportgen.collectors.fusion.dataflow import Dataflow, Group
from reportgen.collectors.fusion.facts import (
    Backend,
    Ending,
    Gain,
    Hardware,
    MissedFusion,
    Prediction,
    Subgraph,
)
from reportgen.collectors.fusion.lower import Operands
from reportgen.collectors.fusion.prediction.lowering import loops_of
from reportgen.collectors.fusion.prediction.scheduler import kernels_of

_LISTED = 6


class Predicted(NamedTuple):
    groups: list[Group]
    holders: Holders
    """For each operator, the kernels that compute it. Inductor computes a cheap result again for each reader."""
    kernels: int
    library_calls: int
    backend: Backend


def predict(flow: Dataflow, operands: Sequence[Operands], backend: Backend) -> Predicted:
    kernels = [
        Kernel(frozenset[int]().union(*(loop.operators for loop in loops)), loops[0].runs == "library")
        for loops in kernels_of(loops_of(flow, operands, backend), backend)
        if loops[0].runs != "nothing"
    ]
    holders = holders_of(kernels)
    calls = [kernel for kernel in kernels if kernel.library]
    in_library = {index for call in calls for index in call.operators}
    members: defaultdict[int, list[int]] = defaultdict(list)
    homes: list[int] = []
    for index, producers in enumerate(flow.producers):
        # An operator that several kernels compute belongs to the first, and one that is folded away belongs
        # to its producer. It never comes before a producer, so no cycle can form.
        homes.append(max([holders.get(index, [-1])[0], *(homes[each] for each in producers)]))
        members[homes[-1] if homes[-1] >= 0 else -1 - index].append(index)
    groups = [Group(tuple(each), _ending(flow, each[-1], in_library)) for each in members.values()]
    return Predicted(groups, holders, len(kernels), len(calls), backend)


def _ending(flow: Dataflow, last: int, in_library: set[int]) -> Ending:
    if flow.kept[last]:
        return Ending("output")
    if not flow.users[last]:
        return Ending("unused")
    if last in in_library:
        return Ending("library", flow.operators[last].label)
    user = flow.users[last][0]
    return Ending("heavy" if user in in_library else "kind", flow.operators[user].label)


def prediction_of(
    flow: Dataflow,
    predicted: Predicted,
    subgraphs: Sequence[Subgraph],
    missed: Sequence[MissedFusion],
    hardware: Hardware,
) -> Prediction:
    """`subgraphs` and `missed` are those of the strategy `compile`."""
    free = (
        Gain(
            each.pattern,
            1,
            sum(hardware.operator_us(flow.operators[index]) for index in each.operators) - each.time_us,
            each.saved_bytes,
        )
        for each in subgraphs
        if each.saved_bytes
    )
    by_hand = [each.gain for each in missed[:_LISTED] if each.gain and each.gain.saved_us]
    return Prediction(
        predicted.kernels, predicted.library_calls, _by_pattern(free), tuple(by_hand), predicted.backend
    )


def _by_pattern(gains: Iterable[Gain]) -> tuple[Gain, ...]:
    sums: dict[str, Gain] = {}
    for gain in gains:
        before = sums.get(gain.pattern, Gain(gain.pattern, 0, 0, 0))
        sums[gain.pattern] = Gain(
            gain.pattern,
            before.places + gain.places,
            before.saved_us + gain.saved_us,
            before.saved_bytes + gain.saved_bytes,
        )
    return tuple(sorted(sums.values(), key=lambda each: -each.saved_us)[:_LISTED])
