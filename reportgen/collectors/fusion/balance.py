"""How even a partition is, and what it leaves unfused."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from statistics import mean, median

from msgspec.structs import replace

from reportgen.collectors.fusion.dataflow import Dataflow, owners
from reportgen.collectors.fusion.facts import LARGE_SUBGRAPH, Alike, Balance, MissedFusion, Pattern, Subgraph

TOP_PATTERNS = 10
LISTED = 30


def balance_of(flow: Dataflow, subgraphs: Sequence[Subgraph]) -> Balance:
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
        missed=missed_fusions(flow, subgraphs),
    )


def patterns_of(subgraphs: Iterable[Subgraph]) -> tuple[Pattern, ...]:
    """The most frequent first."""
    alike: defaultdict[str, list[Subgraph]] = defaultdict(list)
    for subgraph in subgraphs:
        alike[subgraph.pattern].append(subgraph)
    patterns = [
        Pattern(
            pattern=pattern,
            subgraphs=len(members),
            unfused_bytes=sum(member.unfused_bytes for member in members),
            external_bytes=sum(member.external_bytes for member in members),
            time_us=sum(member.time_us for member in members),
        )
        for pattern, members in alike.items()
    ]
    return tuple(sorted(patterns, key=lambda each: (-each.subgraphs, -each.unfused_bytes)))


def alike_subgraphs(flow: Dataflow, subgraphs: Sequence[Subgraph]) -> list[Alike]:
    """Those with an unknown operator first, then by the time that all of their sort take."""
    positions: defaultdict[object, list[int]] = defaultdict(list)
    for position, subgraph in enumerate(subgraphs):
        positions[subgraph.likeness].append(position)
    found = []
    for same in positions.values():
        first = subgraphs[same[0]]
        name = flow.operators[first.operators[0]].name
        found.append(Alike(replace(first, operators=()), same[0], name, len(first.operators), len(same)))
    return sorted(found, key=lambda each: (each.first.bound != "unknown", -each.first.time_us * each.count))


def missed_fusions(flow: Dataflow, subgraphs: Sequence[Subgraph]) -> tuple[MissedFusion, ...]:
    """Neighbours that could be joined without a cycle, by what all pairs of their sort would save."""
    owner = owners(subgraphs)
    edges: dict[tuple[int, int], tuple[int, int]] = {}
    for producer, users in enumerate(flow.users):
        for user in users:
            if owner[producer] != owner[user]:
                edges.setdefault((owner[producer], owner[user]), (producer, user))
    indirect = _indirect_edges(edges)
    alike: defaultdict[object, list[MissedFusion]] = defaultdict(list)
    for pair, (producer, user) in edges.items():
        first, second = subgraphs[pair[0]], subgraphs[pair[1]]
        if pair in indirect or "unknown" in (first.bound, second.bound):
            continue
        joined = flow.external_bytes(first.operators + second.operators)
        if saved := first.external_bytes + second.external_bytes - joined:
            names = flow.operators[producer].name, flow.operators[user].name
            missed = MissedFusion(*names, first.pattern, second.pattern, first.ending, saved, pairs=1)
            alike[first.pattern, second.pattern, first.ending.cause, saved].append(missed)
    ranked = sorted(alike.values(), key=lambda pairs: -pairs[0].saved_bytes * len(pairs))
    return tuple(replace(pairs[0], pairs=len(pairs)) for pairs in ranked[:LISTED])


def _indirect_edges(edges: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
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
