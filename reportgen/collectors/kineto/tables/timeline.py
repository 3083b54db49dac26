"""A timeline of bounded size. The longest events keep a bar of their own; the rest merge with neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import BAR_KINDS, LONGEST_BAR_NAME, Lane, Origin, StepSpan, Timeline
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.device import lane_name
from reportgen.collectors.kineto.model.linked import WAIT, Linked
from reportgen.collectors.kineto.model.spans import Forest, Intervals
from reportgen.collectors.kineto.read.args import Index
from reportgen.collectors.kineto.read.arrays import (
    Array,
    grouped,
    heaviest,
    largest,
    maxima,
    members,
    pick,
    runs,
    sums,
    us,
)
from reportgen.collectors.kineto.read.disk import set_aside
from reportgen.collectors.kineto.read.trace import Kind, Spans
from reportgen.collectors.kineto.tables.operators import inputs_of
from reportgen.core.text import shorten
from reportgen.roofline.calls import FAMILIES

_MOST_LANES = 16
_DEEPEST = 8
_MOST_NAMES = 2000
_MERGED_SHARE = 6
_BARS_FOR_AN_ORIGIN = 12
_NAME_CHARACTERS_A_BAR = 3
"""The room for the parts of long names that a short form would lose."""
_STEP, _ANNOTATION, _OPERATOR, _RUNTIME = range(4)
_OF_FAMILY = np.array([BAR_KINDS.index("compute" if each == "other" else each) for each in FAMILIES], np.int8)
_MOST_STEP_SPANS = 300
_LONGEST = 240
_CHARACTERS_EACH = 50
"""Of text that no other origin has, on average. Most of the text repeats, and then takes almost no room."""


@dataclass(frozen=True)
class Track:
    """The events of one table in one lane."""

    label: str
    on_device: bool
    lane: int
    spans: Spans
    rows: Array
    kinds: Array
    """For the whole table."""
    level: int
    """Tracks of one thread stack in this order."""


class Ties(NamedTuple):
    """Columns beside some events. Each holds -1 where it does not apply or is unknown."""

    host: Array
    """The host event that it is, or that launched it."""
    step: Array
    """The step's number."""
    launch_lane: Array
    launch_ns: Array


class _Bars(NamedTuple):
    """The columns of one lane, in order of time."""

    tracks: list[Track]
    start: Array
    end: Array
    row: Array
    label: Array
    merged: Array
    ties: Ties


def timeline(rank: RankModel, window: Intervals, bars: int) -> Timeline:
    """Of the events that touch `window`."""
    run = rank.run
    tracks = list(_tracks_in(run, window, rank.operations.work_family))
    events = sum(len(track.rows) for track in tracks)
    weights: dict[tuple[bool, int], int] = {}
    for track in tracks:
        key, time = (track.on_device, track.lane), int(track.spans.duration[track.rows].sum())
        weights[key] = max(weights.get(key, 0), time)
    shown = _shown_lanes(weights)
    tracks = [track for track in tracks if (track.on_device, track.lane) in shown]
    # Device events are fewer and matter more, so they get their share even where they are shorter.
    device_events = sum(len(track.rows) for track in tracks if track.on_device)
    alone = bars - bars // _MERGED_SHARE
    for_device = min(device_events, max(alone // 2, alone - (events - device_events)))
    shortest = {
        side: _shortest_kept([track for track in tracks if track.on_device == side], most)
        for side, most in ((True, for_device), (False, alone - for_device))
    }
    low, high = int(window.start[0]), int(window.end[-1])
    drawing = _Drawing(
        run, low, high, bars // _MERGED_SHARE // max(len(tracks), 1), bars * _NAME_CHARACTERS_A_BAR
    )
    lanes = [
        drawing.lane([track for track in tracks if (track.on_device, track.lane) == key], shortest[key[0]])
        for key in shown
    ]
    stored, kept = _stored(rank, [lane for lane in lanes if len(lane.row)], bars // _BARS_FOR_AN_ORIGIN)
    return Timeline(
        stored,
        tuple(name for name, _ in drawing.labels),
        tuple(kind for _, kind in drawing.labels),
        events,
        drawing.single,
        drawing.merged,
        us(drawing.longest_merged),
        us(low),
        us(high),
        len(weights) - len(shown),
        kept,
    )


def _stored(
    rank: RankModel, lanes: list[_Bars], most_origins: int
) -> tuple[tuple[Lane, ...], tuple[Origin, ...]]:
    if not lanes:
        return (), ()
    # A kernel's origin cannot be seen from the bars above it, so it is kept before an operator's.
    weights = [(lane.end - lane.start + 1) * (1e6 if lane.tracks[0].on_device else 1.0) for lane in lanes]
    kept, indexes = _origins(
        rank, np.concatenate([lane.ties.host for lane in lanes]), np.concatenate(weights), most_origins
    )
    place_of_thread = np.full(len(rank.trace.lanes), -1)
    for place, lane in enumerate(lanes):
        if not lane.tracks[0].on_device:
            place_of_thread[lane.tracks[0].lane] = place
    stored = []
    for lane, origin in zip(
        lanes, np.split(indexes, np.cumsum([len(lane.row) for lane in lanes])[:-1]), strict=True
    ):
        launch_lane = pick(place_of_thread, lane.ties.launch_lane)
        lead = np.where(launch_lane >= 0, lane.start - lane.ties.launch_ns, 0)
        on_device = lane.tracks[0].on_device
        stored.append(
            Lane(
                lane.tracks[0].label,
                gaps_ns=tuple(np.diff(lane.start, prepend=0).tolist()),
                durations_ns=tuple((lane.end - lane.start).tolist()),
                rows=tuple(lane.row.tolist()),
                labels=tuple(lane.label.tolist()),
                merged=tuple(lane.merged.tolist()),
                origins=tuple(origin.tolist()),
                steps=tuple(lane.ties.step.tolist()),
                launch_lanes=tuple(launch_lane.tolist()) if on_device else (),
                launch_leads_ns=tuple(lead.tolist()) if on_device else (),
                step_spans=tuple(span for track in lane.tracks for span in _step_spans(rank.run, track)),
            )
        )
    return tuple(stored), kept


def _shown_lanes(weights: dict[tuple[bool, int], int]) -> list[tuple[bool, int]]:
    """Threads, then streams, each the busiest first."""
    ranked = sorted(weights, key=lambda key: -weights[key])
    threads, streams = ([key for key in ranked if key[0] == side] for side in (False, True))
    streams = streams[: max(_MOST_LANES // 2, _MOST_LANES - len(threads))]
    return threads[: _MOST_LANES - len(streams)] + streams


def _shortest_kept(tracks: list[Track], most: int) -> int:
    durations = np.concatenate(
        [np.zeros(0, np.int64), *(track.spans.duration[track.rows] for track in tracks)]
    )
    return 0 if len(durations) <= most else int(np.partition(durations, -most - 1)[-most - 1]) + 1


class _Drawing:
    def __init__(self, run: Linked, low: int, high: int, merged_bars: int, characters: int) -> None:
        self.run, self.low, self.high, self.merged_bars = run, low, high, max(merged_bars, 1)
        self.labels = Index()
        self.characters = characters
        self.single = self.merged = self.longest_merged = 0

    def lane(self, tracks: list[Track], shortest: int) -> _Bars:
        columns, first_row = [], 0
        for track in tracks:
            set_aside(tracks)
            start, end, row, label, merged, event = self._bars(track, shortest)
            inside = (start.clip(self.low, self.high), end.clip(self.low, self.high))
            columns.append((*inside, row + first_row, label, merged, *_ties(self.run, track, event)))
            first_row += int(row.max(initial=-1)) + 1
        start, end, row, label, merged, *tied = (
            np.concatenate(parts) for parts in zip(*columns, strict=True)
        )
        order = np.lexsort((row, start))
        in_order = Ties(*(each[order] for each in tied))
        return _Bars(tracks, start[order], end[order], row[order], label[order], merged[order], in_order)

    def _bars(self, track: Track, shortest: int) -> tuple[Array, ...]:
        spans = track.spans
        long = spans.end[track.rows] - spans.start[track.rows] >= shortest
        kept, rest = track.rows[long], track.rows[~long]
        tree = Forest(Spans(spans.start[kept], spans.end[kept], spans.lane[kept]))
        depth, above = np.zeros(len(kept), np.int64), tree.parent
        for _ in range(_DEEPEST):
            depth, above = depth + (above >= 0), pick(tree.parent, above)
        drawn = kept[depth < _DEEPEST]
        labels = list(map(cache(self._label), spans.name[drawn].tolist(), track.kinds[drawn].tolist()))
        self.single += len(drawn)
        own = (
            spans.start[drawn],
            spans.end[drawn],
            depth[depth < _DEEPEST],
            np.array(labels, np.int64),
            0 * drawn,
            drawn,
        )
        return tuple(map(np.concatenate, zip(own, *self._merged(track, rest, tree, depth), strict=True)))

    def _label(self, name: int, kind: int) -> int:
        key = (self.run.trace.names[name], kind)
        if key not in self.labels and len(key[0]) > LONGEST_BAR_NAME:
            self.characters -= len(key[0]) - LONGEST_BAR_NAME
            if self.characters < 0:
                key = (shorten(key[0], LONGEST_BAR_NAME), kind)
        if key not in self.labels and len(self.labels) >= _MOST_NAMES:
            key = ("(one of many names)", kind)
        return self.labels[key]

    def _merged(self, track: Track, rest: Array, tree: Forest, depth: Array) -> Iterator[tuple[Array, ...]]:
        """Short events join up across the shortest gaps, but never across a bar of their own row."""
        if not len(rest):
            return
        spans = track.spans
        holder = tree.holding(spans.lane[rest], spans.start[rest], spans.end[rest])
        row = pick(depth.astype(np.int8), holder) + 1
        order = np.concatenate([own for each, own in members(row) if each < _DEEPEST] or [rest[:0]])
        if not len(order):
            return
        rest, holder, row = rest[order], holder[order], row[order]
        start, end = spans.start[rest], spans.end[rest]
        set_aside(track)
        apart = self._bar_starts(start, end, holder, row, tree)
        first = np.flatnonzero(apart)
        ends, counts = np.maximum.reduceat(end, first), np.diff(first, append=len(start))
        # Of too many, those go that are narrow or lie under another bar anyway.
        worth = (ends - start[first]) * np.where(row[first] == 0, 8.0, 1.0)
        best = np.argsort(-worth, kind="stable")[: self.merged_bars]
        self.merged += int(counts[best].sum())
        self.longest_merged = max(self.longest_merged, int((end - start).max()))
        kinds = heaviest(np.cumsum(apart) - 1, track.kinds[rest], end - start, len(first))
        labels = self.labels.of(("", kind) for kind in kinds[best].tolist())
        yield start[first][best], ends[best], row[first][best], labels, counts[best], np.full(len(best), -1)

    def _bar_starts(self, start: Array, end: Array, holder: Array, row: Array, tree: Forest) -> Array:
        neighbour = np.searchsorted(tree.spans.start, start, "right")
        apart = np.append(True, (neighbour[1:] != neighbour[:-1]) | (holder[1:] != holder[:-1]))
        reach = np.concatenate([np.maximum.accumulate(end[own]) for _, own in runs(row)])
        gap = np.append(0, start[1:] - reach[:-1])
        gap[apart] = 0
        spare = max(self.merged_bars - int(apart.sum()), self.merged_bars // 2)
        widest = np.array(largest(gap, spare), np.int64)
        apart[widest[gap[widest] > 0]] = True
        return apart


def _tracks_in(run: Linked, window: Intervals, work_family: Array) -> Iterator[Track]:
    trace = run.trace
    host_kinds = np.where(run.is_step, _STEP, np.where(run.is_operator, _OPERATOR, _ANNOTATION)).astype(
        np.int8
    )
    host_kinds[run.is_host_collective] = BAR_KINDS.index("communication")
    other_kinds = np.where(trace.others.kind == Kind.WAIT, BAR_KINDS.index("wait"), BAR_KINDS.index("other"))
    processes = {trace.lanes[lane][0] for spans in (trace.host, trace.frames) for lane, _ in runs(spans.lane)}
    tables = (
        (trace.host, host_kinds),
        (trace.calls, np.broadcast_to(_RUNTIME, len(trace.calls))),
        (trace.work, np.where(run.work_kind == WAIT, BAR_KINDS.index("wait"), _OF_FAMILY[work_family])),
        (trace.others, other_kinds),
    )
    for level, (spans, kinds) in enumerate(tables):
        following = np.searchsorted(window.end, spans.start, "right")
        touches = np.append(window.start, np.iinfo(np.int64).max)[following] < np.maximum(
            spans.end, spans.start + 1
        )
        for lane, own in runs(spans.lane):
            on_device = spans is trace.work or (
                spans is trace.others and trace.lanes[lane][0] not in processes
            )
            if len(rows := np.flatnonzero(touches[own]) + own.start):
                yield Track(lane_name(trace, lane, on_device), on_device, lane, spans, rows, kinds, level)


def _ties(run: Linked, track: Track, rows: Array) -> Ties:
    """Of `rows` of the track's table. A row of -1 stands for a bar of several events."""
    trace, none = run.trace, np.full(len(rows), -1)
    if track.spans is trace.work:
        call, around = pick(run.work_call, rows), pick(run.work_host, rows)
        operator = pick(run.work_operator, rows)
        host = np.where(operator >= 0, operator, np.where(pick(run.is_step, around, True), -1, around))
        step = _numbers(run, pick(run.work_step, rows))
        return Ties(host, step, pick(trace.calls.lane, call), pick(trace.calls.start, call))
    step = _numbers(run, np.where(rows >= 0, run.steps.at(pick(track.spans.start, rows)), -1))
    if track.spans is trace.host:
        return Ties(np.where(pick(run.is_operator, rows, False), rows, -1), step, none, none)
    if track.spans is trace.calls:
        return Ties(pick(run.host_operator, pick(run.call_host, rows)), step, none, none)
    return Ties(none, none, none, none)


def _step_spans(run: Linked, track: Track) -> tuple[StepSpan, ...]:
    """When the work of each step ran on a stream. Of very many steps, the longest."""
    if track.spans is not run.trace.work or not run.steps.numbers:
        return ()
    rows = track.rows[(run.work_step[track.rows] >= 0) & (run.work_kind[track.rows] != WAIT)]
    step, count = run.work_step[rows], len(run.steps)
    end = maxima(step, track.spans.end[rows], count)
    start = end.copy()
    np.minimum.at(start, step, track.spans.start[rows])
    kept = sorted(each for each in largest(end - start, _MOST_STEP_SPANS) if end[each] > start[each])
    return tuple(StepSpan(run.steps.numbers[each], int(start[each]), int(end[each])) for each in kept)


def _numbers(run: Linked, steps: Array) -> Array:
    return pick(np.array(run.steps.numbers, np.int64), steps)


def _origins(rank: RankModel, hosts: Array, weights: Array, most: int) -> tuple[tuple[Origin, ...], Array]:
    """The `most` distinct origins with the most weight, and the index of each host event's among them.

    The index is -1 where there is no host event, and -2 where its origin was left out.
    """
    run, host, modules, known = rank.run, rank.trace.host, rank.origin.modules, np.flatnonzero(hosts >= 0)
    rows = hosts[known]
    called = np.where(run.host_called[rows] >= 0, run.host_called[rows], rows)
    module, source = modules.host_module[rows], rank.origin.stacks.host_source[rows]
    first, group = grouped(host.name[rows], host.name[called], host.inputs[rows], module, source)
    kept: list[Origin] = []
    seen: set[str] = set()
    characters, index_of_group = most * _CHARACTERS_EACH, np.full(len(first), -2)
    for each in largest(sums(group, weights[known], len(first)), most):
        row, outer = int(rows[first[each]]), run.host_name(called[first[each]])
        name, place = run.host_name(row), (modules.name(module[first[each]]), rank.origin.source_of(row))
        texts = [
            shorten(text, _LONGEST)
            for text in (name, inputs_of(run.trace, row), *place, outer * (outer != name))
        ]
        if (characters := characters - sum(map(len, set(texts) - seen))) < 0:
            break
        seen.update(texts)
        index_of_group[each] = len(kept)
        kept.append(Origin(*texts))
    indexes = np.full(len(hosts), -1)
    indexes[known] = pick(index_of_group, group)
    return tuple(kept), indexes
