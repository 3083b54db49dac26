"""The FX graph line by line, each line under the subgraph that computes it, and the data of its editor."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from reportgen.collectors.fusion.facts import Ending, FusionFacts, Node, Operator, Subgraph
from reportgen.views.fusion import words

_IDLE_SHOWN = 12


class Line(NamedTuple):
    node: Node
    operator: Operator | None = None
    """None for an input, a view or shape arithmetic."""


class Entry(NamedTuple):
    position: int
    subgraph: Subgraph
    lines: list[Line]


def idle_nodes(facts: FusionFacts) -> list[range]:
    """For each operator, the nodes just before it that compute nothing."""
    nodes = [operator.node for operator in facts.graph.operators]
    return [range(before + 1, node) for before, node in zip([-1, *nodes], nodes, strict=False)]


def last_nodes(facts: FusionFacts) -> tuple[Node, ...]:
    """Those after the last operator."""
    return facts.graph.nodes[facts.graph.operators[-1].node + 1 :] if facts.complete else ()


def entries(facts: FusionFacts, positions: Iterable[int], most_lines: int | None) -> Iterator[Entry]:
    """The last entry is cut short where `most_lines` ends."""
    graph, idle, left = facts.graph, idle_nodes(facts), most_lines
    for position in positions:
        if left is not None and left <= 0:
            return
        lines = []
        for index in facts.subgraphs[position].operators:
            lines += [Line(graph.nodes[node]) for node in idle[index]]
            lines.append(Line(graph.nodes[graph.operators[index].node], graph.operators[index]))
        yield Entry(position, facts.subgraphs[position], lines[:left])
        left = None if left is None else left - len(lines)


def brackets(entry: Entry) -> list[str]:
    """For each line, its piece of the bracket around the subgraph's operators."""
    size, seen, pieces = len(entry.subgraph.operators), 0, []
    for line in entry.lines:
        if line.operator is None:
            pieces.append("│" if seen else " ")
        else:
            seen += 1
            pieces.append("─" if size == 1 else "┐" if seen == 1 else "┘" if seen == size else "┤")
    return pieces


def opening(piece: str) -> str:
    """The piece of a bracket that faces the other way."""
    return piece.translate(str.maketrans("┐┤┘", "┌├└"))


def editor_data(facts: FusionFacts, keys: Mapping[object, str]) -> dict[str, object]:
    """What static/sections/fusion-model.js needs to split, join and cost subgraphs in the page."""
    graph = facts.graph
    return {
        "peak": facts.hardware.peak_flops_per_s,
        "bandwidth": facts.hardware.bytes_per_s,
        "tensors": [[tensor.size_bytes, int(tensor.kept)] for tensor in graph.tensors],
        "operators": [
            {
                "name": operator.name,
                "shown": None if (shown := words.short(operator.name)) == operator.name else shown,
                "label": words.short(operator.label),
                "known": operator.kind != "unknown",
                "macs": operator.macs,
                "flops": operator.flops,
                "atPeak": None
                if (at_peak := facts.hardware.flops_at_peak(operator)) == operator.flops
                else at_peak,
                "reads": [[read.tensor, read.size_bytes, read.part] for read in operator.reads],
                "writes": [[write.tensor, write.size_bytes] for write in operator.writes],
                "nodes": [words.call_of(graph.nodes[node]) for node in (*idle[-_IDLE_SHOWN:], operator.node)],
                "unlisted": len(idle[:-_IDLE_SHOWN]),
            }
            for operator, idle in zip(graph.operators, idle_nodes(facts), strict=True)
        ],
        "subgraphs": [
            [each.operators, words.why_it_ended(each.ending), keys.get(each.likeness, "")]
            for each in facts.subgraphs
        ],
        "unedited": facts.unedited,
        "splitEnding": words.why_it_ended(Ending("split")),
    }
