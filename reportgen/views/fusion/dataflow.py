"""The picture of the dataflow graph: subgraphs as boxes, repeated blocks once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import eq
from typing import NamedTuple

from reportgen.collectors.fusion.facts import FusionFacts, heaviest
from reportgen.core.text import one_line, shared_parts
from reportgen.core.units import counted
from reportgen.renderers.dag import Box, Step, dag
from reportgen.renderers.svg import Chart
from reportgen.views.fusion import words

MOST_BOXES = 220
_LONGEST_TITLE = 28
_LONGEST_BLOCK = 400
_SHORTEST_RUN = 4


class Stretch(NamedTuple):
    """`length` subgraphs from `start`, which stand for `copies` such runs in a row."""

    start: int
    length: int
    copies: int = 1
    module: str = ""
    """The module that holds the first copy, if one does."""
    missing: int = 0
    """How many subgraphs the last copy lacks at its end, where it fuses with what follows."""

    @property
    def shown(self) -> range:
        return range(self.start, self.start + self.length)

    @property
    def end(self) -> int:
        return self.start + self.length * self.copies - self.missing


class _Run(NamedTuple):
    """Subgraphs that cost the same as those `length` further on."""

    start: int
    end: int
    length: int


def _feeders(facts: FusionFacts) -> list[set[int]]:
    """For each subgraph, the others that it reads from."""
    members = [[facts.graph.operators[index] for index in each.operators] for each in facts.subgraphs]
    writer = {
        write.tensor: position
        for position, own in enumerate(members)
        for each in own
        for write in each.writes
    }
    return [
        {writer.get(read.tensor, position) for each in own for read in each.reads} - {position}
        for position, own in enumerate(members)
    ]


def stretches(facts: FusionFacts) -> list[Stretch]:
    """All subgraphs in order, with the blocks that hide most folded."""
    fed_by = _feeders(facts)
    runs = list(_periodic_runs(facts))
    found, gaps = [], [(0, len(facts.subgraphs), runs)]
    while gaps:
        low, high, runs = gaps.pop()
        clipped = [_Run(max(start, low), min(end, high), length) for start, end, length in runs]
        runs = [run for run in clipped if run.end - run.start >= max(2 * run.length, _SHORTEST_RUN)]
        runs.sort(key=lambda run: (-((run.end - run.start) // run.length - 1) * run.length, run.length))
        blocks = (_aligned(facts, *run) for run in runs)
        if block := next((each for each in blocks if _wired_alike(each, fed_by)), None):
            found.append(block)
            gaps += [(low, block.start, runs), (block.end, high, runs)]
        elif high > low:
            found.append(Stretch(low, high - low))
    return sorted(found)


def _periodic_runs(facts: FusionFacts) -> Iterator[_Run]:
    numbers: dict[object, int] = {}
    marks = [
        numbers.setdefault((each.pattern, each.flops, each.external_bytes), len(numbers))
        for each in facts.subgraphs
    ]
    for length in range(1, min(len(marks) // 2, _LONGEST_BLOCK) + 1):
        for run in re.finditer(rb"\x01+", bytes(map(eq, marks, marks[length:]))):
            if run.end() - run.start() >= length:
                yield _Run(run.start(), run.end() + length, length)


def _aligned(facts: FusionFacts, start: int, end: int, length: int) -> Stretch:
    """Where a run leaves a choice, its block starts where a module does."""
    copies, slack = divmod(end - start, length)
    if slack >= 0.75 * length:
        module = _common_module(facts, range(start, start + length))
        return Stretch(start, length, copies + 1, module, missing=length - slack)
    blocks = [
        Stretch(first, length, copies, _common_module(facts, range(first, first + length)))
        for first in range(start, start + slack + 1)
    ]
    return max(blocks, key=lambda block: len(block.module))


def _common_module(facts: FusionFacts, positions: Sequence[int]) -> str:
    ends = (facts.subgraphs[position].operators[0] for position in (positions[0], positions[-1]))
    paths = [facts.graph.operators[index].module.split(".") for index in ends]
    return ".".join(paths[0][: shared_parts(paths)])


def _wired_alike(block: Stretch, fed_by: Sequence[set[int]]) -> bool:
    def wiring(first: int) -> list[set[int]]:
        inside = range(first, min(first + block.length, block.end))
        return [{source - first for source in fed_by[position] if source in inside} for position in inside]

    model = wiring(block.start)
    return all(all(map(eq, wiring(first), model)) for first in range(block.start, block.end, block.length))


def dataflow_chart(facts: FusionFacts, parts: Sequence[Stretch], keys: Mapping[object, str]) -> Chart:
    parts = _uncrossed(parts, fed_by := _feeders(facts))
    boxes: list[Box] = []
    box_of: dict[int, tuple[int, int]] = {}
    for band, part in enumerate(parts):
        for position in part.shown[: MOST_BOXES - len(boxes)]:
            for copy, same in enumerate(range(position, part.end, part.length)):
                box_of[same] = len(boxes), copy
            boxes.append(_box(facts, position, part.module, keys)._replace(band=band))
    edges = {
        (box_of[source][0], box)
        for position, (box, copy) in box_of.items()
        for source in fed_by[position]
        # What one copy hands the next is what the frame stands for.
        if source in box_of
        and (boxes[box_of[source][0]].band != boxes[box].band or box_of[source][1] == copy)
    }
    frames = {band: _heading(part) for band, part in enumerate(parts) if part.copies > 1}
    chart = dag(
        boxes, sorted(edges), frames, f"Dataflow between {counted(facts.totals.subgraphs, 'subgraph')}"
    )
    hidden = facts.totals.subgraphs - len(box_of)
    return replace(
        chart,
        legend=words.legend({box.colour for box in boxes}),
        note=f"The last {counted(hidden, 'subgraph')} did not fit; --dot writes them all." if hidden else "",
    )


def _heading(part: Stretch) -> str:
    remark = " (the last ends below)" if part.missing else ""
    return f"×{part.copies:,} {one_line(part.module, 40 - len(remark))}{remark}".strip()


def _uncrossed(parts: Sequence[Stretch], fed_by: Sequence[set[int]]) -> list[Stretch]:
    """Unfolds and merges parts until no edge leads back to an earlier one, as a join of far subgraphs can."""
    merged: list[Stretch] = []
    needed = -1
    for part in parts:
        if needed >= part.start:
            start = merged.pop().start
            merged.append(Stretch(start, part.end - start))
        else:
            merged.append(part)
        for position in range(part.start, part.end):
            needed = max([needed, *fed_by[position]])
    return merged


def _box(facts: FusionFacts, position: int, within: str, keys: Mapping[object, str]) -> Box:
    subgraph = facts.subgraphs[position]
    operators = [facts.graph.operators[index] for index in subgraph.operators]
    steps, written = [], set[int]()
    for operator in operators:
        steps.append(Step(operator.label, any(read.tensor in written for read in operator.reads)))
        written = {write.tensor for write in operator.writes}
    name = words.short(heaviest(operators).name)
    tail = name.removeprefix(f"{within}.")
    if len(tail) > _LONGEST_TITLE:
        tail = ".".join(tail.split(".")[-2:])
    tensors = facts.graph.tensors
    reads_input = any(tensors[read.tensor].role == "input" for each in operators for read in each.reads)
    ends = ["input"] * reads_input + ["output"] * (subgraph.ending.cause == "output")
    return Box(
        title=" · ".join([f"#{position + 1} {tail}", *ends]),
        steps=steps,
        colour=words.BOUNDS[subgraph.bound].colour,
        tip=words.hover(name, subgraph) + f"\nResult: {words.result_of(operators[-1])}",
        key=keys.get(subgraph.likeness, ""),
    )
