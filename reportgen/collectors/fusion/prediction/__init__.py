"""Predicts the kernels of default `torch.compile`, and compares a prediction with the real ones. It needs no torch.

It follows the two steps of Inductor, for a CPU or a GPU: `lowering` decides which results are stored, and
`scheduler` fuses the loops that store them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from reportgen.collectors.fusion.dataflow import Dataflow, Group, grouped, owners
from reportgen.collectors.fusion.facts import Agreement, Backend, Ending, Strategy, Subgraph
from reportgen.collectors.fusion.prediction.lowering import Lowering
from reportgen.collectors.fusion.prediction.scheduler import fused_loops

Holders = Mapping[int, Sequence[int]]
"""For each operator, the kernels that compute it. Inductor computes a cheap result again for each reader."""


class Kernel(NamedTuple):
    operators: frozenset[int]
    library: bool


def predict(flow: Dataflow, backend: Backend) -> list[Kernel]:
    return [
        Kernel(frozenset[int]().union(*(loop.operators for loop in loops)), loops[0].runs == "library")
        for loops in fused_loops(Lowering(flow, backend).loops, backend)
        if loops[0].runs != "nothing"
    ]


def groups_of(flow: Dataflow, kernels: Sequence[Kernel]) -> list[Group]:
    """Subgraphs, in which each operator stands once."""
    holders, in_library = holders_of(kernels), _in_library(kernels)
    homes: list[int] = []
    for index, producers in enumerate(flow.producers):
        # An operator that several kernels compute belongs to the first, and one that is folded away belongs
        # to its producer. It never comes before a producer, so no cycle can form.
        homes.append(max([holders.get(index, [-1])[0], *(homes[each] for each in producers)]))
    members = grouped(range(len(homes)), lambda index: homes[index] if homes[index] >= 0 else -1 - index)
    return [Group(tuple(each), _ending(flow, each[-1], in_library)) for each in members.values()]


def _ending(flow: Dataflow, last: int, in_library: set[int]) -> Ending:
    if flow.kept[last]:
        return flow.why_kept(last)
    if not flow.users[last]:
        return Ending("unused")
    if last in in_library:
        return Ending("library", flow.operators[last].label)
    user = flow.users[last][0]
    return Ending("heavy" if user in in_library else "kind", flow.operators[user].label)


def _in_library(kernels: Iterable[Kernel]) -> set[int]:
    return {index for kernel in kernels if kernel.library for index in kernel.operators}


def holders_of(kernels: Sequence[Kernel]) -> Holders:
    # A product whose bias is added in the next loop has still written its result to memory.
    in_library = _in_library(kernels)
    holders: defaultdict[int, list[int]] = defaultdict(list)
    for number, kernel in enumerate(kernels):
        for index in kernel.operators if kernel.library else kernel.operators - in_library:
            holders[index].append(number)
    return dict(holders)


def as_kernels(groups: Sequence[Group | Subgraph]) -> Holders:
    return {index: [position] for index, position in owners(groups).items()}


def agreement(strategy: Strategy, flow: Dataflow, predicted: Holders, real: Holders) -> Agreement:
    """An edge is fused when some kernel computes both of its operators. An edge counts only if both were
    found in real kernels."""

    def fuses(holders: Holders, producer: int, user: int) -> bool:
        return not set(holders.get(producer, ())).isdisjoint(holders.get(user, ()))

    edges = Counter(
        (fuses(predicted, producer, user), fuses(real, producer, user))
        for producer, user in flow.edges()
        if producer in real and user in real
    )
    return Agreement(strategy, edges[True, True], edges[True, False], edges[False, True], edges[False, False])
