"""Which operator reads from which, and what a group costs. static/sections/fusion-model.js mirrors this."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from reportgen.collectors.fusion.facts import Ending, Graph, Hardware, Subgraph
from reportgen.core.text import shorten
from reportgen.roofline.aten import overwritten_by
from reportgen.roofline.calls import Call, Value

Key = TypeVar("Key")
Item = TypeVar("Item")
PATTERN_LIMIT = 240


class Group(NamedTuple):
    """A subgraph before it is costed. Groups sort by their first operators."""

    operators: tuple[int, ...]
    ending: Ending


class Dataflow:
    def __init__(
        self, graph: Graph, calls: Sequence[Call], positions: Sequence[int], views: Sequence[dict[Value, int]]
    ) -> None:
        """For each operator: its call, the call's position in the trace, and the tensor behind each view."""
        self.graph, self.operators, self.tensors = graph, graph.operators, graph.tensors
        self.calls, self.positions, self.views = calls, positions, views
        self.writer = {
            write.tensor: index for index, each in enumerate(self.operators) for write in each.writes
        }
        self.readers: list[set[int]] = [set() for _ in self.tensors]
        for index, operator in enumerate(self.operators):
            for read in operator.reads:
                self.readers[read.tensor].add(index)
        self.producers = [
            sorted({self.writer[read.tensor] for read in each.reads if read.tensor in self.writer})
            for each in self.operators
        ]
        self.users = [
            sorted(set().union(*(self.readers[write.tensor] for write in each.writes)))
            for each in self.operators
        ]
        self.kept = [any(self.tensors[write.tensor].kept for write in each.writes) for each in self.operators]
        self._external: dict[tuple[int, ...], int] = {}

    def edges(self) -> Iterator[tuple[int, int]]:
        """Each operator with each that reads its result."""
        return ((producer, user) for producer, users in enumerate(self.users) for user in users)

    def why_kept(self, index: int) -> Ending:
        """Its result is an output, unless it stays in memory for an operator that overwrites a part of it."""
        writers = [
            each
            for each in self.users[index]
            if self.operators[each].kind == "scatter" and overwritten_by(self.calls[each])
        ]
        return Ending("kind", self.operators[writers[0]].label) if writers else Ending("output")

    def external_bytes(self, members: tuple[int, ...]) -> int:
        """Weights and whatever crosses the boundary, each once however many members read it."""
        if members not in self._external:
            inside = set(members)
            read: defaultdict[int, dict[int, int]] = defaultdict(dict)
            total = 0
            for index in members:
                for access in self.operators[index].reads:
                    if self.writer.get(access.tensor) not in inside:
                        read[access.tensor][access.part] = access.size_bytes
                for access in self.operators[index].writes:
                    readers = self.readers[access.tensor]
                    if self.tensors[access.tensor].kept or not readers or not readers <= inside:
                        total += access.size_bytes
            total += sum(
                min(sum(parts.values()), self.tensors[key].size_bytes) for key, parts in read.items()
            )
            self._external[members] = total
        return self._external[members]

    def cost_key(self, group: Group) -> object:
        """Groups with the same key cost the same on any hardware."""
        members = map(self.operators.__getitem__, group.operators)
        work = tuple((each.kind, each.macs, each.flops, each.precision) for each in members)
        return work, self.external_bytes(group.operators)

    def subgraph(self, group: Group, hardware: Hardware) -> Subgraph:
        members = [self.operators[index] for index in group.operators]
        flops = sum(member.flops for member in members)
        external = self.external_bytes(group.operators)
        at_peak = sum(map(hardware.flops_at_peak, members))
        known = all(member.kind != "unknown" for member in members)
        return Subgraph(
            operators=group.operators,
            pattern=shorten("_".join(member.label for member in members), PATTERN_LIMIT),
            macs=sum(member.macs for member in members),
            flops=flops,
            unfused_bytes=sum(member.size_bytes for member in members),
            external_bytes=external,
            bound=hardware.bound(at_peak, external) if known else "unknown",
            time_us=hardware.time_us(at_peak, external),
            ending=group.ending,
        )


def owners(groups: Iterable[Group | Subgraph]) -> dict[int, int]:
    """For each operator, the position of its group."""
    return {operator: position for position, group in enumerate(groups) for operator in group.operators}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """In the order of each group's first item."""
    groups: defaultdict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
