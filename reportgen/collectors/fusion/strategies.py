"""The strategies that need only the graph. Each group says why it ended. `compile` is in prediction/."""

from heapq import heappop, heappush
from math import prod

from reportgen.collectors.fusion.dataflow import Dataflow, Group, owners
from reportgen.collectors.fusion.facts import Ending, Kind, Operator, Strategy

_HEAVY: set[Kind] = {"convolution", "matmul", "attention"}
# In eval mode a batch norm is a scale and a shift.
_TAIL: set[Kind] = {"pointwise", "batch_norm"}
_LIGHT: set[Kind] = _TAIL | {"normalisation", "reduction", "copy"}
_CHAINED: set[Kind] = _LIGHT | {"convolution", "matmul"}
_LONGEST_DETOUR = 64
"""How many operators the branches of a fork may take to meet again. It keeps the search linear."""
_TILE_ELEMENTS = 64 * 64
"""A small tile of a GPU's matrix kernels. A fused kernel hands results on tile by tile."""


def partition(flow: Dataflow, strategy: Strategy, on_chip_bytes: float) -> list[Group]:
    """Groups in the order of their first operators."""
    if strategy == "unfused":
        return [Group((index,), Ending("unfused")) for index in range(len(flow.operators))]
    if strategy == "fusion":
        return _chains(flow)
    return _Epilogues(flow, on_chip_bytes).groups()


def held_bytes(flow: Dataflow, source: int, target: int) -> int:
    """What must be on chip at once for `target` to take the result of `source` inside one kernel.

    That is a tile, however large the tensor, unless a row is passed over twice: by a normalisation, or by
    what follows a reduction. A reduction itself only accumulates.
    """
    producer, user = flow.operators[source], flow.operators[target]
    elements = max(prod(producer.shape), _TILE_ELEMENTS)
    tile = sum(write.size_bytes for write in producer.writes) * _TILE_ELEMENTS // elements
    return max(
        tile,
        user.row_bytes if user.kind == "normalisation" else 0,
        producer.row_bytes if producer.kind == "reduction" else 0,
    )


def _dead_end(flow: Dataflow, index: int, fusing: set[Kind]) -> Ending | None:
    """What ends a group at this operator whichever comes next."""
    operator = flow.operators[index]
    if flow.kept[index] and operator.kind != "scatter":
        return flow.why_kept(index)
    if operator.kind not in fusing:
        return Ending("alone", operator.label)
    if not flow.users[index]:
        return Ending("unused")
    return Ending("fork") if len(flow.users[index]) > 1 else None


def _chains(flow: Dataflow) -> list[Group]:
    groups = []
    open_chains: dict[int, list[int]] = {}
    for index in range(len(flow.operators)):
        chain = open_chains.pop(index, [])
        chain.append(index)
        if ending := _dead_end(flow, index, _CHAINED) or _why_not_chained(flow, flow.users[index][0]):
            groups.append(Group(tuple(chain), ending))
        else:
            open_chains[flow.users[index][0]] = chain
    return sorted(groups)


def _why_not_chained(flow: Dataflow, user: int) -> Ending | None:
    operator = flow.operators[user]
    if operator.kind not in _CHAINED:
        return Ending("kind", operator.label)
    inputs = {read.tensor for read in operator.reads if flow.tensors[read.tensor].role != "weight"}
    return Ending("join", operator.label) if len(inputs) > 1 else None


def _could_end_in(producer: Operator, join: Operator) -> bool:
    """Whether a heavy operator's tail could reach the join this way, as it cannot from a scale or a lookup."""
    return producer.kind in _HEAVY | _TAIL and prod(producer.shape) >= prod(join.shape)


class _Epilogues:
    """A heavy operator takes its pointwise tail; the light operators left over fuse among themselves.

    Only a group's last operator is read outside it, so no cycle can form.
    """

    def __init__(self, flow: Dataflow, on_chip_bytes: float) -> None:
        self._flow = flow
        self._on_chip_bytes = on_chip_bytes
        self._placed: set[int] = set()

    def groups(self) -> list[Group]:
        groups = []
        for head in range(len(self._flow.operators)):
            if head not in self._placed:
                groups.append(self._grow(head))
                self._placed.update(groups[-1].operators)
        return self._inline_feeders(groups)

    def _grow(self, head: int) -> Group:
        """The longest run from `head` in which every fork meets again, so that one result leaves."""
        flow = self._flow
        kind = flow.operators[head].kind
        members = {head: None}
        closed = 1
        refusal = None
        waiting = list(flow.users[head]) if kind in _HEAVY | _LIGHT and not flow.kept[head] else []
        while waiting and len(members) - closed < _LONGEST_DETOUR:
            candidate = heappop(waiting)
            if refusal := self._why_not(candidate, members, kind):
                break
            members[candidate] = None
            while waiting and waiting[0] == candidate:
                heappop(waiting)
            if not waiting:
                closed = len(members)
            if flow.kept[candidate]:
                break
            for user in flow.users[candidate]:
                heappush(waiting, user)
        taken = tuple(members)[:closed]
        ending = _dead_end(flow, taken[-1], _HEAVY | _LIGHT)
        if ending is None or (ending.cause == "fork" and refusal == Ending("on_chip")):
            ending = refusal
        return Group(taken, ending or Ending("fork"))

    def _why_not(self, candidate: int, members: dict[int, None], head: Kind) -> Ending | None:
        flow = self._flow
        operator = flow.operators[candidate]
        if operator.kind in _HEAVY:
            return Ending("heavy", operator.label)
        if operator.kind not in (_TAIL if head in _HEAVY else _LIGHT):
            return Ending("kind", operator.label)
        inside = [producer for producer in flow.producers[candidate] if producer in members]
        later = [
            each for each in flow.producers[candidate] if each not in members and each not in self._placed
        ]
        if candidate in self._placed or any(
            head not in _HEAVY or _could_end_in(flow.operators[each], operator) for each in later
        ):
            return Ending("join", operator.label)
        if head in _HEAVY and any(prod(flow.operators[each].shape) < prod(operator.shape) for each in inside):
            return Ending("broadcast", operator.label)
        return None if all(self._fits(each, candidate) for each in inside) else Ending("on_chip")

    def _fits(self, producer: int, user: int) -> bool:
        return held_bytes(self._flow, producer, user) <= self._on_chip_bytes

    def _inline_feeders(self, groups: list[Group]) -> list[Group]:
        """A light group that feeds just one other light group is computed inside it."""
        flow = self._flow
        owner = owners(groups)
        members = [list(group.operators) for group in groups]
        light = [flow.operators[group.operators[0]].kind in _LIGHT for group in groups]
        for position, group in enumerate(groups):
            last = group.operators[-1]
            fed = {owner[user] for user in flow.users[last]}
            inlinable = (
                light[position] and flow.operators[last].kind in _TAIL | {"copy"} and not flow.kept[last]
            )
            fits = all(self._fits(last, user) for user in flow.users[last])
            if inlinable and fits and len(fed) == 1 and light[target := fed.pop()]:
                members[target] += members[position]
                members[position] = []
        merged = zip(members, groups, strict=True)
        return sorted(Group(tuple(sorted(each)), group.ending) for each, group in merged if each)
