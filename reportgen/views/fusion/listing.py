"""The FX graph line by line, each line under the subgraph that computes it, and the data of its editor."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import NamedTuple

from reportgen.collectors.fusion.facts import Ending, FusionFacts, Node, Operator, Subgraph
from reportgen.views.fusion import words
from reportgen.views.kit import Column, Table, Text

MOST_LINES = 260
_IDLE_SHOWN = 12
_MIRRORED = str.maketrans("┐┤┘", "┌├└")


class Line(NamedTuple):
    position: int
    subgraph: Subgraph
    node: Node
    bracket: str
    """Its piece of the bracket around the subgraph's operators."""
    operator: Operator | None = None
    """None for an input, a view or shape arithmetic."""

    @property
    def title(self) -> str:
        return f"#{self.position + 1} {words.short(self.subgraph.pattern)}"

    @property
    def opens(self) -> bool:
        return self.bracket in "┐─"

    @property
    def fused(self) -> str:
        """The piece of the bracket that faces the other way, and on the first the subgraph's title."""
        return self.bracket.translate(_MIRRORED) + (f" {self.title}" if self.opens else "")


def _idle_nodes(facts: FusionFacts) -> list[range]:
    """For each operator, the nodes just before it that compute nothing."""
    nodes = [operator.node for operator in facts.graph.operators]
    return [range(before + 1, node) for before, node in zip([-1, *nodes], nodes, strict=False)]


def entries(facts: FusionFacts, most_lines: int | None) -> list[list[Line]]:
    """The lines of each subgraph. The last are cut short where `most_lines` ends."""
    lines = _lines(facts, range(len(facts.subgraphs)))
    return [list(own) for _, own in groupby(islice(lines, most_lines), lambda line: line.position)]


def _lines(facts: FusionFacts, positions: Iterable[int]) -> Iterator[Line]:
    nodes, idle = facts.graph.nodes, _idle_nodes(facts)
    for position in positions:
        subgraph = facts.subgraphs[position]
        size = len(subgraph.operators)
        for index, bracket in zip(
            subgraph.operators, "─" if size == 1 else f"┐{'┤' * (size - 2)}┘", strict=True
        ):
            yield from (
                Line(position, subgraph, nodes[node], " " if bracket in "┐─" else "│") for node in idle[index]
            )
            operator = facts.graph.operators[index]
            yield Line(position, subgraph, nodes[operator.node], bracket, operator)


def three_columns(facts: FusionFacts, copies: Mapping[int, int], keys: Mapping[object, str]) -> Table:
    """`copies` has the subgraphs to list, each with how many it stands for."""

    def fused(line: Line) -> str:
        return line.fused + (
            f" ×{copies[line.position]:,}" if line.opens and copies[line.position] > 1 else ""
        )

    lines = list(islice(_lines(facts, copies), MOST_LINES))
    columns: list[Column[Line]] = [
        Column(
            "FX node",
            field=lambda at: Text(words.call_of(at.node), "" if at.operator else "muted"),
            code=True,
        ),
        Column("Unfused: operator", field=lambda at: at.operator.name if at.operator else "", layer=True),
        Column("Result", field=lambda at: words.result_of(at.operator) if at.operator else "", code=True),
        Column("Moves", "bytes", field=lambda at: at.operator.size_bytes if at.operator else ""),
        Column("Fused: subgraph", field=fused, code=True),
        Column("External", "bytes", field=lambda at: at.subgraph.external_bytes if at.opens else ""),
    ]
    return Table(columns, lines, keys=[keys.get(line.subgraph.likeness, "") for line in lines])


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
            for operator, idle in zip(graph.operators, _idle_nodes(facts), strict=True)
        ],
        "subgraphs": [
            [each.operators, words.why_it_ended(each.ending), keys.get(each.likeness, "")]
            for each in facts.subgraphs
        ],
        "unedited": facts.unedited,
        "splitEnding": words.why_it_ended(Ending("split")),
    }
