"""The section's views as text for a terminal."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from rich.cells import cell_len, set_cell_size

from reportgen.collectors.fusion.facts import LARGE_SUBGRAPH, FusionFacts
from reportgen.core.text import shorten
from reportgen.core.units import counted, human
from reportgen.views.fusion import memory, tables, words
from reportgen.views.fusion.listing import Line, entries
from reportgen.views.fusion.screen import Screen, Span, table_lines

_COLOURS = {"compute": "cyan", "memory": "yellow", "unknown": "magenta"}
_BAR = 40
_WIDE = 110


def capture_text(facts: FusionFacts, screen: Screen) -> str:
    capture = facts.capture
    why = f" ({words.why_this_method(capture)})" if capture.fallback_reason else ""
    lines = [
        f"{words.short(capture.model)} on {words.short(', '.join(capture.inputs)) or 'no inputs'}: "
        f"{human(capture.parameters)} parameters, {human(facts.totals.macs, 'macs')}.",
        f"Captured a {words.step(capture)} by {words.METHODS[capture.method]}{why}.",
        *(
            f"{each.place}: `{each.source}` got {each.outcome}, from {words.GROUNDS[each.grounds]}."
            for each in capture.decisions
        ),
        *(text for _, text in words.differences(capture)),
        f"Hardware {words.hardware_line(facts.hardware)}.",
        *(
            f"Unknown, so its work is in no total: {words.short(each.target)} ×{each.count} "
            f"({words.why_unknown(each)})."
            for each in facts.unknown
        ),
    ]
    return "\n".join(map(screen.paragraph, lines))


def peak_text(facts: FusionFacts, screen: Screen) -> str:
    return screen.paragraph(
        memory.peak_line(facts, facts.memory) if facts.memory else words.why_no_peak(facts)
    )


def memory_text(facts: FusionFacts, screen: Screen) -> str:
    rows = [screen.heading("Memory"), peak_text(facts, screen)]
    if facts.memory:
        rows += ["", "Alive at the peak", *table_lines(memory.holders(facts.memory), screen, most_rows=10)]
    if facts.memory and facts.memory.checkpoints:
        rows += ["", "Checkpointing", *table_lines(memory.checkpoints(facts, facts.memory), screen)]
    return "\n".join(rows)


def partition_text(facts: FusionFacts, screen: Screen, max_nodes: int | None) -> str:
    """FX nodes on the left, each subgraph beside its bracket."""
    listed = entries(facts, max_nodes)
    left = min(
        max(cell_len(_node_text(line).text) for lines in listed for line in lines), screen.width // 2 - 2
    )
    rows = [screen.heading(f"FX graph and its subgraphs under {facts.strategy}")]
    for lines in listed:
        colour = _COLOURS[lines[0].subgraph.bound]
        first = next((place for place, line in enumerate(lines) if line.operator), None)
        about = (
            [] if first is None else [Span("")] * first + _about(lines[0], max(screen.width - left - 4, 20))
        )
        for line, said in zip_longest(lines, about):
            node = screen.show(_node_text(line) if line else Span(""), left)
            bracket = screen.show(Span(line.bracket if line else " ", colour))
            rows.append(f"{node} {bracket}  {screen.show(said or Span(''))}".rstrip())
    return "\n".join([*rows, *_rest(facts, listed, screen, max_nodes)])


def _node_text(line: Line) -> Span:
    if line.operator is None:
        return Span(words.call_of(line.node), "dim")
    # FX names a module's node after its path, so the operator's name would only repeat it.
    name = words.short(line.operator.name)
    same = name.replace(".", "_") == line.node.name
    return Span(
        f"{name}: {words.short(line.node.target)}" if same else f"{name}  ({words.call_of(line.node)})"
    )


def _about(line: Line, width: int) -> list[Span]:
    subgraph = line.subgraph
    title = f"{line.title}, {words.BOUNDS[subgraph.bound].label}"
    details = (
        words.work_line(subgraph),
        f"{words.traffic_line(subgraph)}; ends: {words.why_it_ended(subgraph.ending)}",
    )
    return [
        *(Span(piece, _COLOURS[subgraph.bound]) for piece in textwrap.wrap(title, width)),
        *(Span(f"  {piece}") for detail in details for piece in textwrap.wrap(detail, width - 2)),
    ]


def _rest(
    facts: FusionFacts, listed: Sequence[list[Line]], screen: Screen, max_nodes: int | None
) -> list[str]:
    """How many operators are left out, or else the nodes after the last."""
    lines = list(chain(*listed))
    if hidden := facts.operator_count - sum(line.operator is not None for line in lines):
        texts = [f"… and {counted(hidden, 'more operator')}, after the first {max_nodes} nodes."]
    else:
        last = facts.graph.nodes[facts.graph.operators[-1].node + 1 :][: max_nodes and max_nodes - len(lines)]
        texts = [shorten(words.call_of(node), screen.width) for node in last]
    return [screen.show(Span(text, "dim")) for text in texts]


def columns_text(facts: FusionFacts, screen: Screen, max_nodes: int | None) -> str:
    """FX, unfused and fused side by side."""
    listed = entries(facts, max_nodes)
    width = max((screen.width - 6) // 3, 16)

    def costed(name: str, size_bytes: int, colour: str) -> Span:
        size = human(size_bytes, "bytes")
        return Span(f"{set_cell_size(shorten(screen.spelt(name), width - 10), width - 10)}{size:>10}", colour)

    def row(*cells: Span) -> str:
        return screen.spelt(" │ ").join(screen.show(cell, width) for cell in cells).rstrip()

    fused_title = f"Fused ({facts.strategy}): {facts.totals.subgraphs:,}"
    rows = [
        row(Span("FX graph"), Span(f"Unfused: {facts.operator_count:,}"), Span(fused_title)),
        screen.spelt("─┼─".join(["─" * width] * 3)),
    ]
    for line in chain(*listed):
        operator, colour = line.operator, _COLOURS[line.subgraph.bound]
        unfused = Span("")
        if operator:
            bound = facts.hardware.bound(facts.hardware.flops_at_peak(operator), operator.size_bytes)
            own_colour = _COLOURS["unknown" if operator.kind == "unknown" else bound]
            unfused = costed(words.short(operator.name), operator.size_bytes, own_colour)
        fused = (
            costed(line.fused, line.subgraph.external_bytes, colour)
            if line.opens
            else Span(line.fused, colour)
        )
        rows.append(row(Span(words.call_of(line.node), None if operator else "dim"), unfused, fused))
    return "\n".join([*rows, *_rest(facts, listed, screen, max_nodes)])


def strategies_text(facts: FusionFacts, screen: Screen) -> str:
    table = tables.strategies(facts)
    if screen.width < _WIDE:
        # The headline gives the last column too.
        table = replace(table, columns=table.columns[:-1])
    return "\n".join([screen.heading("Strategies"), *table_lines(table, screen)])


def balance_text(facts: FusionFacts, screen: Screen) -> str:
    balance = facts.balance
    most = max(count for _, count in balance.histogram)
    bar = min(_BAR, screen.width - 20)
    rows = [
        screen.heading(f"Balance under {facts.strategy}"),
        screen.paragraph(
            f"Operators in a subgraph: minimum {balance.smallest}, maximum {balance.largest}, "
            f"mean {human(balance.mean)}, median {human(balance.median)}."
        ),
        *(
            screen.spelt(f"{size:>5} │{'█' * max(round(bar * count / most), 1)} {count:,}")
            for size, count in balance.histogram
        ),
    ]
    parts = [
        (f"Single-operator subgraphs: {balance.single_count:,}", tables.patterns(balance.singles)),
        (
            f"Subgraphs of over {LARGE_SUBGRAPH} operators: {balance.large_count:,}",
            tables.patterns(balance.large),
        ),
        ("The most frequent patterns", tables.patterns(balance.patterns)),
        (
            "Missed fusions, by the time they would save" + ("" if balance.missed else ": none"),
            tables.missed(facts),
        ),
    ]
    for title, table in parts:
        rows += ["", title, *table_lines(table, screen, most_rows=10)]
    return "\n".join(rows)
