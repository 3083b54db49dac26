"""Finds the blocks of subgraphs that a model repeats, so that a picture can show each once."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from reportgen.collectors.fusion.facts import FusionFacts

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


def feeders(facts: FusionFacts) -> list[dict[int, int]]:
    """For each subgraph, the bytes that it reads from each other one."""
    operators = facts.graph.operators
    writer = {
        write.tensor: position
        for position, subgraph in enumerate(facts.subgraphs)
        for index in subgraph.operators
        for write in operators[index].writes
    }
    found: list[dict[int, int]] = []
    for position, subgraph in enumerate(facts.subgraphs):
        found.append({})
        for read in dict.fromkeys(read for index in subgraph.operators for read in operators[index].reads):
            if (source := writer.get(read.tensor, position)) != position:
                found[-1][source] = found[-1].get(source, 0) + read.size_bytes
    return found


def stretches(facts: FusionFacts) -> list[Stretch]:
    """All subgraphs in order, with the blocks that hide most folded."""
    fed_by = feeders(facts)
    runs = list(_periodic_runs(facts))
    found, gaps = [], [(0, len(facts.subgraphs), runs)]
    while gaps:
        low, high, runs = gaps.pop()
        clipped = [(max(start, low), min(end, high), length) for start, end, length in runs]
        runs = [
            (start, end, length)
            for start, end, length in clipped
            if end - start >= max(2 * length, _SHORTEST_RUN)
        ]
        runs.sort(key=lambda run: (-((run[1] - run[0]) // run[2] - 1) * run[2], run[2]))
        blocks = (_aligned(facts, *run) for run in runs)
        if block := next((each for each in blocks if _wired_alike(each, fed_by)), None):
            found.append(block)
            gaps += [(low, block.start, runs), (block.end, high, runs)]
        elif high > low:
            found.append(Stretch(low, high - low))
    return sorted(found)


def _periodic_runs(facts: FusionFacts) -> Iterator[tuple[int, int, int]]:
    """(start, end, length) wherever subgraphs cost the same as those `length` further on."""
    numbers: dict[object, int] = {}
    marks = [
        numbers.setdefault((each.pattern, each.flops, each.external_bytes), len(numbers))
        for each in facts.subgraphs
    ]
    for length in range(1, min(len(marks) // 2, _LONGEST_BLOCK) + 1):
        for run in re.finditer(rb"\x01+", bytes(map(eq, marks, marks[length:]))):
            if run.end() - run.start() >= length:
                yield run.start(), run.end() + length, length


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
    paths = (facts.graph.operators[index].module.split(".") for index in ends)
    return ".".join(part for part, _ in takewhile(lambda pair: eq(*pair), zip(*paths, strict=False)))


def _wired_alike(block: Stretch, fed_by: Sequence[dict[int, int]]) -> bool:
    def wiring(first: int) -> list[set[int]]:
        inside = range(first, min(first + block.length, block.end))
        return [{source - first for source in fed_by[position] if source in inside} for position in inside]

    model = wiring(block.start)
    return all(all(map(eq, wiring(first), model)) for first in range(block.start, block.end, block.length))
