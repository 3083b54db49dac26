"""One tree: its trie, its mask, the cells around a fault, and its nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from reportgen.collectors.tree.facts import FAULT_NAMES, Fault, MaskPicture, MicroBatch, Node, TrieShape
from reportgen.core.text import one_line
from reportgen.core.units import counted, human
from reportgen.model import Finding
from reportgen.renderers import mask, trie
from reportgen.renderers.palette import GREY, RED, ramp
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kit import Cell, Column, Table, Text

_GREENS = ((0xE3, 0xF3, 0xEC), (0x5C, 0xC4, 0xA0), (0x00, 0x63, 0x47))
"""Sharing is green here as in the chart of tokens; blue is the mask's."""
_MOST_CROPS = 2


class Figure(NamedTuple):
    title: str
    chart: Callable[[], Chart]
    caption: str = ""
    shows_fault: bool = False


class TreeView:
    def __init__(self, batch: MicroBatch, anchor: str, prefix: str, findings: Sequence[Finding]) -> None:
        self.id, self.batch, self.hint = anchor, batch, _hint(batch)
        self.findings = [finding for finding in findings if finding.evidence == anchor]
        self.trie = _Drawing(batch.trie, batch.index, prefix) if batch.trie and batch.trie.nodes else None
        self.figures = [_mask(batch.mask, batch.index, self.trie)] if batch.mask else []
        self.figures += islice(filter(None, map(_crop, batch.faults)), _MOST_CROPS)


def _hint(batch: MicroBatch) -> str:
    faults = ", ".join(fault.name for fault in batch.faults[:6])
    parts = [f"Wrong: {faults}"] if faults else []
    if batch.trie and batch.trie.node_count:
        parts += [counted(batch.trie.sequences.count, "sequence"), counted(batch.trie.node_count, "node")]
    return " · ".join([*parts, f"{human(batch.tokens)} of {batch.size:,} positions filled"])


def _mask(picture: MaskPicture, index: int, drawing: "_Drawing | None") -> Figure:
    densities = mask.Densities(
        picture.size,
        picture.cell,
        picture.density.side,
        picture.density.cells(),
        picture.wrong.cells() if picture.wrong else b"",
    )
    chart = partial(
        mask.density_map,
        densities,
        f"The attention mask of tree {index}, {picture.size:,} by {picture.size:,}",
        drawing.segments() if drawing else (),
        drawing.rows() if drawing else (),
    )
    caption = f"Each square is {picture.cell:,} × {picture.cell:,} cells."
    if not picture.dumped:
        caption = f"This is the mask that the trie implies, not a dumped one. {caption}"
    if drawing:
        caption += " The strips on its edges are the trie's nodes."
    if picture.wrong:
        caption += " A ring points at the first wrong cells."
    return Figure("Mask" if picture.dumped else "Implied mask", chart, caption)


def _crop(fault: Fault) -> Figure | None:
    if not fault.crop:
        return None
    place = f"row {fault.position:,}, column {fault.column:,}"
    chart = partial(
        mask.cell_map,
        fault.crop.rows,
        fault.crop.top,
        fault.crop.left,
        f"Single cells around {place}",
        name=fault.name,
    )
    return Figure(
        "Close view", chart, f"{FAULT_NAMES[fault.kind].capitalize()}, first at {place}.", shows_fault=True
    )


def _range(node: Node) -> str:
    return f"{node.start}–{node.start + node.size - 1}"


def _tokens(node: Node) -> str:
    more = "…" if node.size > len(node.tokens) > 0 else ""
    return (node.text or " ".join(map(str, node.tokens)) + (" " if more else "")) + more


def _opening(node: Node, length: int) -> str:
    text = _tokens(node)
    return text if len(text) <= length else f"{text[: length - 1]}…"


@dataclass(frozen=True)
class LaneKeys:
    """Keys by which a chosen sequence lights its nodes.

    Listing every node of every sequence would grow with the square of a chain. A node's sequences lie in
    adjacent lanes, so it names the few aligned runs of 1, 2, 4, … lanes that make up its range, and a sequence
    names the runs that hold its lane.
    """

    prefix: str
    """Sets one tree's keys apart from the others in its section."""
    lanes: int

    def of_range(self, first: int, count: int) -> list[str]:
        keys, stop = [], first + count
        while first < stop:
            power = min((stop - first).bit_length(), (first & -first).bit_length() or stop) - 1
            keys.append(self._run(first, power))
            first += 1 << power
        return keys

    def of_lane(self, lane: int) -> str:
        """What lights with this lane's sequence and no other."""
        return self._run(lane, 0)

    def lit_by(self, lane: int) -> str:
        return " ".join(self._run(lane, power) for power in range(self.lanes.bit_length()))

    def _run(self, lane: int, power: int) -> str:
        return f"{self.prefix}{power}.{lane >> power}"


def _sharing_class(sequences: int) -> int:
    """1, 2, 3 to 4, 5 to 8 and so on."""
    return (sequences - 1).bit_length()


class _Drawing:
    """The parts of one trie, with the colours and keys that tie them together."""

    def __init__(self, shape: TrieShape, index: int, prefix: str) -> None:
        self._shape, self._index = shape, index
        self._lanes = LaneKeys(prefix, shape.sequences.count)
        self._widest = max(_sharing_class(shape.sequences.count), 1)
        self._ends = {(path.lane, path.length) for path in shape.paths}
        self._lane_ends = {
            at.id: trie.LaneEnd(
                at.lane, at.length, f"#{at.id}", self._lanes.of_lane(at.lane), self._lanes.lit_by(at.lane)
            )
            for at in shape.paths
        }
        self.choices = [end for _, end in sorted(self._lane_ends.items())]

    def _colour(self, sharing_class: int) -> str:
        return ramp(0.2 + 0.8 * sharing_class / self._widest if sharing_class else 0, _GREENS)

    def _node_colour(self, node: Node) -> str:
        return self._colour(_sharing_class(node.sequences.count))

    def _own_key(self, node: Node) -> str:
        return f"{self._lanes.prefix}n{node.start}"

    def _key(self, node: Node) -> str:
        return " ".join([self._own_key(node), *self._lanes.of_range(node.lane, node.sequences.count)])

    def _lights(self, node: Node) -> str:
        """Choosing the node in which a sequence ends chooses that sequence."""
        ends_here = (node.lane, node.depth + node.size) in self._ends
        return self._lanes.lit_by(node.lane) if ends_here else self._own_key(node)

    def _box(self, node: Node) -> trie.Box:
        sharers = node.sequences.count
        amount = f"{node.size:,} × {sharers:,}" if sharers > 1 else f"{node.size:,}"
        lines = [
            f"Positions {_range(node)}",
            f"{counted(node.size, 'token')} × {counted(sharers, 'sequence')}, saving {node.saved_tokens:,}",
            f"Sequences: {node.sequences}",
            *([f"Tokens: {one_line(_tokens(node), 200)}"] if node.tokens else []),
            *(["A fault begins here."] if node.faulty else []),
        ]
        texts = [f"{amount}: {_opening(node, length)}" for length in (64, 32, 16, 8) if node.text]
        return trie.Box(
            node.depth,
            node.size,
            node.lane,
            sharers,
            self._node_colour(node),
            [*texts, amount],
            "\n".join(lines),
            self._key(node),
            self._lights(node),
            node.faulty,
        )

    def chart(self) -> Chart:
        shape = self._shape
        folded = shape.node_count - len(shape.nodes)
        legend = [
            Kind(_class_label(each, shape.sequences.count), self._colour(each))
            for each in sorted({_sharing_class(node.sequences.count) for node in shape.nodes})
        ]
        legend += [Kind("folded", GREY)] if folded else []
        legend += (
            [Kind("outlined: where a fault begins", RED)] if any(node.faulty for node in shape.nodes) else []
        )
        chart = trie.icicle(
            [self._box(node) for node in shape.nodes],
            list(self._lane_ends.values()),
            shape.outline if folded else (),
            shape.sequences.count,
            f"The trie of tree {self._index}: {counted(shape.node_count, 'node')}",
            axis="tokens from the start of the sequence",
            legend=legend,
        )
        note = f"Of its {shape.node_count:,} nodes, the {folded:,} with the fewest input tokens are folded."
        return replace(chart, note=note) if folded else chart

    def segments(self) -> list[mask.Segment]:
        folded = [mask.Segment(0, self._shape.packed_tokens, GREY, "Folded nodes")]
        return (folded if self._shape.node_count > len(self._shape.nodes) else []) + [
            mask.Segment(
                node.start,
                node.start + node.size,
                self._node_colour(node),
                f"Positions {_range(node)}\nSequences: {node.sequences}",
                self._key(node),
                self._lights(node),
            )
            for node in self._shape.nodes
        ]

    def rows(self) -> list[mask.Rows]:
        return [mask.Rows(path.spans, self._lanes.of_lane(path.lane)) for path in self._shape.paths]

    def table(self) -> Table:
        def positions(node: Node) -> Text:
            return Text(_range(node), "error" if node.faulty else "", indent=min(node.level, 6))

        def tokens(node: Node) -> Cell:
            return Text(_tokens(node), tip=" ".join(map(str, node.tokens))) if node.text else _tokens(node)

        columns: list[Column[Node]] = [
            Column("Positions", field=positions, help="In the flat tree; both ends are inclusive."),
            Column("Tokens", "count", field="size"),
            Column("Sequences", field=lambda node: str(node.sequences)),
            Column("Saved", "count", field="saved_tokens", help="Its tokens, for each sequence but one."),
            Column("First tokens", field=tokens, optional=True, code=True),
        ]
        nodes = self._shape.nodes
        return Table(columns, nodes, keys=list(map(self._key, nodes)), lights=list(map(self._lights, nodes)))


def _class_label(sharing_class: int, most: int) -> str:
    low, high = (1 << sharing_class >> 1) + 1, min(1 << sharing_class, most)
    return counted(high, "sequence") if low >= high else f"{low:,}–{high:,} sequences"
