"""The life of every block and segment, worked out backwards from the last state."""

from bisect import bisect_left, insort
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from reportgen.collectors.memory.snapshot import (
    ALLOC,
    FREE_COMPLETED,
    FREE_REQUESTED,
    OUT_OF_MEMORY,
    RESERVE,
    Events,
    Mask,
    Numbers,
    Recording,
    Settings,
)
from reportgen.collectors.memory.stacks import NO_STACK, Call

Gap = Literal["", "no_history", "events_missing", "stopped_early"]


@dataclass(frozen=True)
class Lives:
    """Blocks or segments as columns. Each is alive from the moment `start` until just before `end`."""

    address: Numbers
    size: Numbers
    start: Numbers
    end: Numbers

    def alive(self, moment: int) -> Mask:
        return (self.start <= moment) & (moment < self.end)

    def bytes_at(self, moments: Numbers, chosen: Mask | Numbers | slice = slice(None)) -> Numbers:
        """At each of the ascending `moments`."""
        first, after = (np.searchsorted(moments, edge[chosen]) for edge in (self.start, self.end))
        return _running_total(first, after, self.size[chosen], len(moments))


@dataclass(frozen=True)
class Blocks(Lives):
    """In the order of their allocation."""

    stack: Numbers


@dataclass(frozen=True)
class Segments(Lives):
    stream: Numbers
    private: Numbers
    expandable: Numbers


@dataclass(frozen=True)
class History:
    recording: Recording
    events: int
    blocks: Blocks
    segments: Segments
    gap: Gap

    @property
    def calls(self) -> list[Call]:
        return self.recording.calls

    @cached_property
    def live(self) -> Numbers:
        """Requested bytes at each moment."""
        return _running_total(self.blocks.start, self.blocks.end, self.blocks.size, self.events + 1)

    @cached_property
    def reserved(self) -> Numbers:
        return _running_total(self.segments.start, self.segments.end, self.segments.size, self.events + 1)

    @cached_property
    def failures(self) -> list[int]:
        """The moments just before the allocations that failed."""
        return [
            int(each) for each in np.flatnonzero(self.recording.events.action[: self.events] == OUT_OF_MEMORY)
        ]

    @cached_property
    def phase(self) -> Numbers:
        """Of each block's allocation."""
        return np.array([call.phase for call in self.calls], np.int64)[self.blocks.stack]

    @cached_property
    def line(self) -> Numbers:
        """A number for each block's source line."""
        return numbered([call.stack.site for call in self.calls])[self.blocks.stack]


def numbered(keys: list[object]) -> Numbers:
    """Equal keys get equal numbers."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def sums(groups: Numbers, sizes: Numbers, count: int = 0) -> Numbers:
    return np.bincount(groups, sizes, count).astype(np.int64)


def _running_total(first: Numbers, after: Numbers, sizes: Numbers, count: int) -> Numbers:
    return np.cumsum(sums(first, sizes, count + 1) - sums(after, sizes, count + 1))[:count]


def replay(recording: Recording) -> History:
    events = recording.events
    _name_the_backward_pass(events, recording.calls)
    blocks, gap = _blocks(events, recording.last_blocks)
    if gap == "events_missing":
        events = Events(*(column[:0] for column in events))
        blocks, _ = _blocks(events, recording.last_blocks)
    count = len(events.action)
    return History(
        recording, count, blocks, _segments(recording, count), gap or ("" if count else "no_history")
    )


def _name_the_backward_pass(events: Events, calls: list[Call]) -> None:
    """The backward pass has a thread of its own, with no Python frames. Its blocks get the line that started it."""
    asking = np.flatnonzero((events.action == ALLOC) | (events.action == OUT_OF_MEMORY))
    stacks = events.stack[asking]
    has_frames = np.array([bool(call.outer_stack.line) for call in calls])[stacks]
    if not has_frames.any():
        return
    last_known = np.maximum.accumulate(np.where(has_frames, np.arange(len(stacks)), -1))
    before = np.where(last_known < 0, NO_STACK, stacks[last_known])
    pairs, pair = np.unique((before * len(calls) + stacks)[~has_frames], return_inverse=True)
    events.stack[asking[~has_frames]] = len(calls) + pair
    for starter, own in [map(calls.__getitem__, divmod(each, len(calls))) for each in pairs.tolist()]:
        calls.append(starter.starting(own))


def _blocks(events: Events, last_blocks: Numbers) -> tuple[Blocks, Gap]:
    """At one address, allocations and frees take turns. A block of the last state is freed after the history."""
    count = len(events.action)
    # `skip_actions` can leave out either kind of free.
    has_completed = (events.action == FREE_COMPLETED).any()
    never_completed = not has_completed and (events.action == FREE_REQUESTED).any()
    if never_completed:
        asked = events.address[events.action == FREE_REQUESTED]
        never_completed = not np.isin(asked, last_blocks[0]).all() or len(np.unique(asked)) < len(asked)
    used = np.flatnonzero(
        (events.action == ALLOC) | (events.action == (FREE_REQUESTED if never_completed else FREE_COMPLETED))
    )
    last_address, last_size, last_stack, _ = last_blocks
    order = np.argsort(np.concatenate([events.address[used], last_address]), kind="stable")

    def column(own: Numbers, last: Numbers | int) -> Numbers:
        return np.concatenate([own, np.broadcast_to(last, last_address.shape)])[order]

    address, size = column(events.address[used], last_address), column(events.size[used], last_size)
    moment, stack = column(used + 1, count + 1), column(events.stack[used], last_stack)
    is_alloc = column(events.action[used], FREE_COMPLETED) == ALLOC
    is_last = moment > count
    follows = np.append(False, address[1:] == address[:-1])[: len(address)]
    after_alloc = follows & np.roll(is_alloc, 1)
    if (follows & ~is_last & (is_alloc == after_alloc)).any():
        return Blocks(*np.zeros((5, 0), np.int64)), "events_missing"

    closes = after_alloc & ~is_alloc
    is_closed = np.roll(closes, -1)
    # Recording can be switched off before the snapshot is taken. The last state then says nothing of the history.
    stopped = (is_alloc & ~is_closed).any() or (
        is_last & follows & (~closes | (size != np.roll(size, 1)))
    ).any()
    older = ~is_alloc & ~closes & ~(is_last & stopped)
    start = np.where(is_alloc, moment, 0)
    end = np.where(is_alloc, np.where(is_closed, np.roll(moment, -1), count + 1), moment)
    kept = np.flatnonzero(is_alloc | older)
    kept = kept[np.argsort(start[kept], kind="stable")]
    # With `context="state"`, only the blocks of the last state have stacks.
    stack = np.where(is_closed & (stack == NO_STACK), np.roll(stack, -1), stack)
    blocks = Blocks(address[kept], size[kept], start[kept], end[kept], stack[kept])
    return blocks, "stopped_early" if stopped else ""


class _Piece(NamedTuple):
    address: int
    size: int
    end: int
    stream: int
    private: bool
    expandable: bool


def _segments(recording: Recording, count: int) -> Segments:
    """An expandable segment is mapped and unmapped in any pieces, so an event can cut a piece in three."""
    held = sorted(
        _Piece(
            each.address,
            each.total_size,
            count + 1,
            each.stream,
            any(each.segment_pool_id),
            each.is_expandable,
        )
        for each in recording.segments
    )
    done: list[tuple[_Piece, int]] = []
    for index, event in reversed(recording.rare.items() if count else ()):
        action, low, high = recording.events.action[index], event.addr, event.addr + event.size
        if action == OUT_OF_MEMORY:
            continue
        if action != RESERVE:
            expandable = event.action == "segment_unmap"
            insort(held, _Piece(low, event.size, index + 1, event.stream, any(event.pool_id), expandable))
            continue
        first, after = max(bisect_left(held, (low,)) - 1, 0), bisect_left(held, (high,))
        left = []
        for piece in held[first:after]:
            edges = [
                piece.address,
                *(min(max(each, piece.address), piece.address + piece.size) for each in (low, high)),
            ]
            below, inside, above = (
                piece._replace(address=start, size=end - start)
                for start, end in zip(edges, [*edges[1:], piece.address + piece.size], strict=True)
            )
            left += [each for each in (below, above) if each.size]
            done += [(inside, index + 1)] if inside.size else []
        held[first:after] = left
    rows = [(*piece, start) for piece, start in [*done, *((piece, 0) for piece in held)]]
    address, size, end, stream, private, expandable_pieces, start = (
        np.array(sorted(rows), np.int64).reshape(-1, 7).T
    )
    return Segments(address, size, start, end, stream, private, expandable_pieces)


def block_sizes(requested: Numbers, settings: Settings) -> Numbers:
    """As the allocator rounds them: to 512 bytes, or to a part of a power of two if it is set to."""
    power = np.log2(np.maximum(requested, 1)).astype(np.int64)
    # The settings name their ranges by MiB, from 1 to 32768.
    by_range = np.array([settings.roundup_power2_divisions.get(str(1 << each), 0) for each in range(16)])
    divisions = by_range[np.clip(power - 20, 0, 15)]
    unit = np.where(divisions > 1, np.maximum((1 << power) // np.maximum(divisions, 1), 512), 512)
    return np.asarray(-(-requested // unit) * unit, np.int64)
