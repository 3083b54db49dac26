"""All that is known of one device, and the bounded part of it that a report stores."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reportgen.collectors.memory.facts import (
    ROLES,
    AddressMap,
    Box,
    Contents,
    Device,
    DeviceDetail,
    Failure,
    Growth,
    LineShare,
    Pool,
    Stack,
    Timeline,
)
from reportgen.collectors.memory.growth import Pile, find_piles
from reportgen.collectors.memory.replay import History, Lives, numbered, replay, sums
from reportgen.collectors.memory.roles import find_roles
from reportgen.collectors.memory.shortage import Holes, Shortage, last_shortage, wasteful_holes
from reportgen.collectors.memory.snapshot import Numbers, Recording
from reportgen.collectors.memory.stacks import Phase
from reportgen.collectors.memory.steps import Steps, find_steps

MOST_PILES = 10
_STRETCHES = 240
_MOST_STEP_MARKS = 60
_MOST_LINES = 60
_MOST_POOLS = 50
_MOST_BLOCKS = 2000
_MOST_SEGMENTS = 600
_MOST_HOLES = 12
_MOST_STACKS = 150


@dataclass(frozen=True)
class Analysis:
    name: str
    history: History
    steps: Steps
    piles: list[Pile]
    small_piles: list[Pile]
    roles: Numbers
    shortage: Shortage | None
    fragmentation: Holes | None

    @cached_property
    def peak_moment(self) -> int:
        return int(self.history.live.argmax())

    @property
    def step_growths(self) -> list[int]:
        live, ends, calls = self.history.live, self.steps.ends, self.steps.optimizer_calls[1]
        growths = np.diff(live[ends])
        # A history that stops with the optimizer still holds the gradients, as the step before did at that point.
        if len(growths) and len(calls) > 1 and calls[-1] == self.history.events:
            growths[-1] = live[-1] - live[calls[calls <= ends[-2]].max(initial=0)]
        return [int(each) for each in growths]

    def role_bytes(self, moment: int) -> Numbers:
        alive = self.history.blocks.alive(moment)
        return sums(self.roles[alive], self.history.blocks.size[alive], len(ROLES))

    def shares(self, moment: int) -> list[LineShare]:
        """By source line and role, the largest first. Their stacks index the history's calls."""
        blocks = self.history.blocks
        alive = np.flatnonzero(blocks.alive(moment))
        alive = alive[np.argsort(-blocks.size[alive], kind="stable")]
        keys = self.history.line[alive] * len(ROLES) + self.roles[alive]
        _, first, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        rows = np.array(
            [blocks.stack[alive[first]], self.roles[alive[first]], sums(group, blocks.size[alive]), counts]
        )
        return sorted((LineShare(*row) for row in rows.T.tolist()), key=lambda share: -share.size_bytes)

    def stack_of(self, pile: Pile) -> Stack:
        """For a graph, the line that calls the model."""
        history, blocks = self.history, pile.blocks
        if pile.kind == "graph":
            blocks = blocks[history.phase[blocks] == Phase.FORWARD]
        call = history.calls[sums(history.blocks.stack[blocks], history.blocks.size[blocks]).argmax()]
        return call.outer_stack if pile.kind == "graph" else call.stack


def analyse(name: str, recording: Recording, capacity: int | None) -> Analysis:
    history = replay(recording)
    steps = find_steps(history)
    found, peak = find_piles(history, steps.ends), int(history.live.max())
    piles = [pile for pile in found if pile.matters(peak)]
    roles = find_roles(history, steps, piles)
    shortage = last_shortage(history, steps, roles, piles, capacity or recording.capacity)
    if shortage:
        holes = shortage.holes if shortage.cause == "fragmentation" else None
    else:
        holes = None if history.gap else wasteful_holes(history)
    small = [pile for pile in found if not pile.matters(peak)]
    return Analysis(name, history, steps, piles, small, roles, shortage, holes)


def _summary(analysis: Analysis) -> Device:
    history, recording, growths = analysis.history, analysis.history.recording, analysis.step_growths
    return Device(
        name=analysis.name,
        events=history.events,
        steps=len(analysis.steps.ends),
        steps_from=analysis.steps.source,
        live_bytes=int(recording.last_blocks[1].sum()),
        reserved_bytes=sum(segment.total_size for segment in recording.segments),
        peak_bytes=int(history.live.max()) if history.events else None,
        # Segments may have come and gone between the history's end and the snapshot.
        peak_reserved_bytes=None if history.gap else int(history.reserved.max()),
        growth_bytes=float(np.median(growths)) if growths else None,
        failed_allocations=len(history.failures),
    )


def detail(analysis: Analysis) -> DeviceDetail:
    stacks = {Stack("stack not stored"): 0}

    def stored(stack: Stack) -> int:
        return stacks.setdefault(stack, len(stacks))

    def contents(moment: int) -> Contents:
        shares = analysis.shares(moment)
        lines = tuple(
            LineShare(stored(calls[each.stack].stack), each.role, each.size_bytes, each.blocks)
            for each in shares[:_MOST_LINES]
        )
        roles, reserved = tuple(analysis.role_bytes(moment).tolist()), int(analysis.history.reserved[moment])
        return Contents(moment, analysis.steps.number_at(moment), roles, reserved, lines, len(shares))

    calls, failure = analysis.history.calls, None
    if shortage := analysis.shortage:
        holes = shortage.holes
        stack = stored(calls[holes.stack].stack)
        failure = Failure(stack, holes.asked_bytes, shortage.cause, contents(holes.moment), shortage.survived)
    growths = tuple(
        Growth(pile.kind, stored(analysis.stack_of(pile)), pile.step_bytes, pile.steps, pile.held_bytes)
        for pile in analysis.piles[:MOST_PILES]
    )
    at_peak, address_map = contents(analysis.peak_moment), _address_map(analysis, stacks)
    timeline = _timeline(analysis) if analysis.history.events else None
    pools = tuple(_pools(analysis.history.recording))[:_MOST_POOLS]
    return DeviceDetail(
        _summary(analysis), tuple(stacks), at_peak, timeline, address_map, pools, growths, failure
    )


def _timeline(analysis: Analysis) -> Timeline:
    history = analysis.history
    width = -(-len(history.live) // _STRETCHES)
    stretches = np.pad(history.live, (0, -len(history.live) % width), "edge").reshape(-1, width)
    firsts = np.arange(len(stretches)) * width
    special = [0, history.events, history.reserved.argmax(), *history.failures[-1:]]
    moments = np.unique([*(firsts + stretches.argmax(1)), *(firsts + stretches.argmin(1)), *special])
    by_role = (history.blocks.bytes_at(moments, analysis.roles == role) for role in range(len(ROLES)))
    ends = analysis.steps.ends.tolist()
    return Timeline(
        tuple(moments.tolist()),
        tuple(tuple(each.tolist()) for each in by_role),
        tuple(history.reserved[moments].tolist()),
        tuple(ends) if len(ends) <= _MOST_STEP_MARKS else (),
    )


def _address_map(analysis: Analysis, stacks: dict[Stack, int]) -> AddressMap:
    """Of the step with the failure, the holes or the peak."""
    history, ends = analysis.history, analysis.steps.ends
    holes = analysis.fragmentation
    failed = analysis.shortage.holes if analysis.shortage else holes
    step = np.searchsorted(ends, failed.moment if failed else analysis.peak_moment)
    start, end = np.concatenate([[0], ends + 1, [history.events + 1]])[step : step + 2].tolist()

    def largest(lives: Lives, most: int) -> tuple[Numbers, int]:
        length = np.minimum(lives.end, end) - np.maximum(lives.start, start)
        shown = np.flatnonzero(length > 0)
        return shown[np.argsort(-1.0 * length[shown] * lives.size[shown], kind="stable")[:most]], len(shown)

    segments, blocks = history.segments, history.blocks
    (shown_segments, _), (shown, count) = largest(segments, _MOST_SEGMENTS), largest(blocks, _MOST_BLOCKS)
    low = np.append(segments.address[shown_segments], blocks.address[shown])
    high = low + np.append(segments.size[shown_segments], blocks.size[shown])
    low, high = np.sort(low), np.maximum.accumulate(high[np.argsort(low, kind="stable")])
    skipped = np.cumsum(np.maximum(low - np.append(0, high)[:-1], 0))

    def offsets(addresses: Numbers) -> Numbers:
        return np.asarray(addresses - skipped[np.searchsorted(low, addresses, "right") - 1])

    def boxes(lives: Lives, chosen: Numbers, *more: Numbers) -> tuple[Box, ...]:
        edges = np.maximum(lives.start[chosen], start), np.minimum(lives.end[chosen], end)
        rows = np.array([*edges, offsets(lives.address[chosen]), lives.size[chosen], *more])
        return tuple(Box(*row) for row in rows.T.tolist())

    own = [history.calls[each].stack for each in blocks.stack[shown].tolist()]
    for stack in list(dict.fromkeys(own))[:_MOST_STACKS]:
        stacks.setdefault(stack, len(stacks))
    stored = np.array([stacks.get(stack, 0) for stack in own], np.int64)
    hole_boxes: tuple[Box, ...] = ()
    if holes:
        moments = np.full(len(holes.size), holes.moment)
        lives = Lives(holes.address, holes.size, moments, moments + 1)
        hole_boxes = boxes(lives, np.arange(len(moments))[:_MOST_HOLES])
    block_boxes = boxes(blocks, shown, analysis.roles[shown], stored)
    return AddressMap(start, end, boxes(segments, shown_segments), block_boxes, count, hole_boxes)


def _pools(recording: Recording) -> Iterator[Pool]:
    _, sizes, _, owners = recording.last_blocks
    live = sums(owners, sizes, len(recording.segments))
    # A stream's handle is an address, which differs from run to run. 0 is the default stream.
    streams = numbered([0, *(segment.stream for segment in recording.segments)])[1:]
    groups: dict[tuple[int, tuple[int, int]], list[int]] = defaultdict(list)
    for number, segment in enumerate(recording.segments):
        groups[int(streams[number]), segment.segment_pool_id].append(number)
    for (stream, pool), numbers in sorted(groups.items()):
        reserved = sum(recording.segments[each].total_size for each in numbers)
        yield Pool(stream, str(pool) if any(pool) else "", len(numbers), reserved, int(live[numbers].sum()))
