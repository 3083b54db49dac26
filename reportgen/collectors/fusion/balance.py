"""How even a partition is, what its fusions save, and which neighbours could still be joined."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from statistics import mean, median
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collectors.fusion.dataflow import Dataflow, Group, grouped, owners
from reportgen.collectors.fusion.edits import Pair, shortened
from reportgen.collectors.fusion.facts import (
    LARGE_SUBGRAPH,
    Alike,
    Balance,
    Gain,
    Hardware,
    MissedFusion,
    Pattern,
    Subgraph,
    heaviest,
)

Edge = tuple[int, int]
TOP_PATTERNS = 10
LISTED = 30
_LONGEST_LINE = 900
"""Characters of a `fuse` line."""
_ROUNDING = 1e-9
"""Two sums of times that differ by less than this share are the same."""


def balance_of(subgraphs: Sequence[Subgraph], missed: tuple[MissedFusion, ...]) -> Balance:
    sizes = [len(subgraph.operators) for subgraph in subgraphs]
    return Balance(
        smallest=min(sizes),
        largest=max(sizes),
        mean=float(mean(sizes)),
        median=float(median(sizes)),
        histogram=tuple(sorted(Counter(sizes).items())),
        singles=patterns_of(each for each in subgraphs if len(each.operators) == 1)[:LISTED],
        large=patterns_of(each for each in subgraphs if len(each.operators) > LARGE_SUBGRAPH)[:LISTED],
        patterns=patterns_of(subgraphs)[:TOP_PATTERNS],
        missed=missed,
    )


def patterns_of(subgraphs: Iterable[Subgraph]) -> tuple[Pattern, ...]:
    """The most frequent first."""
    patterns = [
        Pattern(
            pattern=pattern,
            subgraphs=len(members),
            unfused_bytes=sum(member.unfused_bytes for member in members),
            external_bytes=sum(member.external_bytes for member in members),
            time_us=sum(member.time_us for member in members),
        )
        for pattern, members in grouped(subgraphs, lambda each: each.pattern).items()
    ]
    return tuple(sorted(patterns, key=lambda each: (-each.subgraphs, -each.unfused_bytes)))


def alike_subgraphs(flow: Dataflow, subgraphs: Sequence[Subgraph]) -> list[Alike]:
    """Those with an unknown operator first, then by the time that all of their sort take."""
    found = []
    for same in grouped(range(len(subgraphs)), lambda position: subgraphs[position].likeness).values():
        first = subgraphs[same[0]]
        name = heaviest(flow.operators[index] for index in first.operators).name
        found.append(Alike(replace(first, operators=()), same[0], name, len(first.operators), len(same)))
    return sorted(found, key=lambda each: (each.first.bound != "unknown", -each.first.time_us * each.count))


def fusion_gains(flow: Dataflow, subgraphs: Iterable[Subgraph], hardware: Hardware) -> list[Gain]:
    """What each pattern saves against running its operators one by one. The most time first."""

    def saved_us(subgraph: Subgraph) -> float:
        return (
            sum(hardware.operator_us(flow.operators[index]) for index in subgraph.operators)
            - subgraph.time_us
        )

    fused = grouped((each for each in subgraphs if each.saved_bytes), lambda each: each.pattern)
    gains = (
        Gain(pattern, len(same), sum(map(saved_us, same)), sum(each.saved_bytes for each in same))
        for pattern, same in fused.items()
    )
    return sorted(gains, key=lambda each: -(each.saved_us or 0))


class _Place(NamedTuple):
    """Two neighbouring subgraphs, and an edge between their operators."""

    positions: Edge
    operators: Edge
    first: Subgraph
    second: Subgraph
    saved_us: float
    saved_bytes: int


def missed_fusions(
    flow: Dataflow, subgraphs: Sequence[Subgraph], hardware: Hardware, compiled: Sequence[Group]
) -> tuple[MissedFusion, ...]:
    """By the time that all pairs of two patterns would save, then by the traffic. `compiled` is the
    prediction of `torch.compile`."""
    owner, kernel = owners(subgraphs), owners(compiled)
    edges: dict[Edge, Edge] = {}
    for producer, user in flow.edges():
        if owner[producer] != owner[user]:
            edges.setdefault((owner[producer], owner[user]), (producer, user))
    places = _places(flow, subgraphs, hardware, edges)
    sorts = grouped(places, lambda each: (each.first.pattern, each.second.pattern, each.first.ending.cause))
    ranked = sorted(map(_apart, sorts.values()), key=_saved, reverse=True)
    found = [_missed(flow, places, kernel) for places in ranked[:LISTED]]
    if found:
        line, joined = _line(ranked[0], flow, edges)
        found[0] = replace(found[0], fuse=line, fuse_gain=_gain(joined))
    return tuple(found)


def _places(
    flow: Dataflow, subgraphs: Sequence[Subgraph], hardware: Hardware, edges: Mapping[Edge, Edge]
) -> Iterator[_Place]:
    """The pairs that can be joined without a cycle, and would then move less."""
    indirect = _indirect_edges(edges)
    flops = [
        sum(hardware.flops_at_peak(flow.operators[index]) for index in each.operators) for each in subgraphs
    ]
    for pair, operators in edges.items():
        first, second = subgraphs[pair[0]], subgraphs[pair[1]]
        if pair in indirect or "unknown" in (first.bound, second.bound):
            continue
        joined_bytes = flow.external_bytes(first.operators + second.operators)
        joined_us = hardware.time_us(flops[pair[0]] + flops[pair[1]], joined_bytes)
        if (saved_us := first.time_us + second.time_us - joined_us) <= _ROUNDING * joined_us:
            saved_us = 0
        if saved_bytes := first.external_bytes + second.external_bytes - joined_bytes:
            yield _Place(pair, operators, first, second, saved_us, saved_bytes)


def _apart(places: Iterable[_Place]) -> list[_Place]:
    """Places that share no subgraph, so that their savings add up. The best come first."""
    taken: set[int] = set()
    apart = []
    for place in sorted(places, key=lambda each: -each.saved_us):
        if taken.isdisjoint(place.positions):
            taken.update(place.positions)
            apart.append(place)
    return apart


def _saved(places: Sequence[_Place]) -> tuple[float, int]:
    return float(sum(each.saved_us for each in places)), sum(each.saved_bytes for each in places)


def _gain(places: Sequence[_Place]) -> Gain:
    return Gain(f"{places[0].first.pattern} + {places[0].second.pattern}", len(places), *_saved(places))


def _missed(flow: Dataflow, places: Sequence[_Place], kernel: Mapping[int, int]) -> MissedFusion:
    _, (producer, consumer), first, second, _, saved_bytes = min(places)
    is_one_kernel = len({kernel[each] for each in first.operators + second.operators}) == 1
    return MissedFusion(
        producer=flow.operators[producer].name,
        consumer=flow.operators[consumer].name,
        producer_pattern=first.pattern,
        consumer_pattern=second.pattern,
        ending=first.ending,
        saved_bytes=saved_bytes,
        pairs=len(places),
        gain=_gain(places),
        by_compile="all" if is_one_kernel else "edge" if kernel[producer] == kernel[consumer] else "nothing",
    )


def _line(
    places: Sequence[_Place], flow: Dataflow, edges: Iterable[Edge]
) -> tuple[tuple[Pair, ...], list[_Place]]:
    """The entries of `fuse`, and the places that they join. That is all of them, unless the line would be too
    long or the joins together would make a cycle."""
    if _make_a_cycle(places, edges):
        places = places[:1]
    names = [operator.name for operator in flow.operators]
    named = {(names[each.operators[0]], names[each.operators[1]]): each for each in places}
    line: list[Pair] = []
    joined: list[_Place] = []
    for entry, pairs in shortened(list(named), set(names)):
        if line and len(str([*line, entry])) > _LONGEST_LINE:
            break
        line.append(entry)
        joined += [named[pair] for pair in pairs]
    return tuple(line), joined


def _make_a_cycle(places: Iterable[_Place], edges: Iterable[Edge]) -> bool:
    merged = {second: first for first, second in (place.positions for place in places)}
    order: TopologicalSorter[int] = TopologicalSorter()
    for edge in edges:
        source, target = (merged.get(end, end) for end in edge)
        if source != target:
            order.add(target, source)
    try:
        order.prepare()
    except CycleError:
        return True
    return False


def _indirect_edges(edges: Iterable[Edge]) -> set[Edge]:
    """The edges whose ends are also linked by a longer path, which joining them would turn into a cycle."""
    successors: defaultdict[int, list[int]] = defaultdict(list)
    unread: Counter[int] = Counter()
    for source, target in edges:
        successors[source].append(target)
        unread[target] += 1
    # Descendants as bits, numbered from the end of the graph, and dropped once every predecessor has them.
    descendants: dict[int, int] = {}
    bit: dict[int, int] = {}
    indirect = set()
    for source in TopologicalSorter(successors).static_order():
        further = nearest = 0
        for target in successors[source]:
            unread[target] -= 1
            further |= descendants[target] if unread[target] else descendants.pop(target)
            nearest |= 1 << bit[target]
        indirect |= {(source, target) for target in successors[source] if further >> bit[target] & 1}
        descendants[source], bit[source] = further | nearest, len(bit)
    return indirect
