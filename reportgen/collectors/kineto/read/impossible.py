"""Leaves out or bounds the times that cannot be right, and counts what it changed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.read.arrays import Array, find, members, runs
from reportgen.collectors.kineto.read.trace import SPAN_TABLES, TABLES, Kind, Spans, Trace

_MS = 1_000_000
_SECOND = 1000 * _MS
_HOUR = 3600 * _SECOND
SKEW_NS = 20_000
"""Healthy traces show kernels that start a few microseconds before their launch."""
_WITNESSES = 3
"""So many early kernels show that the device's clock is wrong, and not just their own times."""


class Overlong(NamedTuple):
    name: str
    claimed_ns: int
    kept_ns: int


@dataclass(frozen=True)
class Corrections:
    untimed: int = 0
    """Events that were left out because their start cannot be right."""
    untimed_example: str = ""
    overlong: int = 0
    longest: Overlong | None = None
    early: int = 0
    """Device events that start before their launch."""
    lead_ns: int = 0
    """The most by which one does."""
    shift_ns: int = 0
    """How much later a device's events were moved."""
    shared_ids: bool = False
    """Several processes use the same correlation ids, so device work cannot be tied to its launch."""


def corrected(trace: Trace) -> tuple[Trace, Corrections]:
    trace, dropped = _without_strays(trace)
    shared_ids = _shares_ids(trace)
    leads, shift = np.zeros(0, np.int64), 0
    if not shared_ids:
        trace, leads, shift, too_early = _with_aligned_clocks(trace)
        dropped += too_early
    trace, overlong = _with_bounded_durations(trace)
    return _from_zero(trace), Corrections(
        untimed=len(dropped),
        untimed_example=trace.names[dropped[0]] if dropped else "",
        overlong=len(overlong),
        longest=max(overlong, key=lambda each: each.claimed_ns, default=None),
        early=len(leads),
        lead_ns=int(leads.max(initial=0)),
        shift_ns=shift,
        shared_ids=shared_ids,
    )


def _without_strays(trace: Trace) -> tuple[Trace, list[int]]:
    """A time of 0 means that none was taken. Other strays lie more than a day from the rest."""
    starts = [getattr(trace, table).start.astype(np.int64, copy=False) for table in TABLES]
    if max(int(each.max(initial=0)) for each in starts) < 10 * _SECOND:
        return trace, []
    has_zero = trace.origin <= 0
    if not has_zero and max(int(each.max(initial=0)) for each in starts) < 24 * _HOUR:
        return trace, []
    times = np.sort(np.concatenate(starts))
    positive = times[times > -trace.origin]
    low, high = int(times[0]), int(times[-1])
    if has_zero and len(positive) and positive[0] + trace.origin > max(10 * _SECOND, high - positive[0]):
        times, low = positive, int(positive[0])
    clusters = np.split(times, np.flatnonzero(np.diff(times) > 24 * _HOUR) + 1)
    if 4 * len(largest := max(clusters, key=len)) >= 3 * len(times):
        low, high = int(largest[0]), int(largest[-1])
    kept = {table: (start >= low) & (start <= high) for table, start in zip(TABLES, starts, strict=True)}
    if not kept["work"].any():
        # A device whose events are all elsewhere has another clock, which its launches will show.
        kept["work"] = trace.work.start > -trace.origin
    names = [name for table in SPAN_TABLES for name in getattr(trace, table).name[~kept[table]].tolist()]
    tables = {table: getattr(trace, table).only(rows) for table, rows in kept.items() if not rows.all()}
    return replace(trace, **tables), names


def _shares_ids(trace: Trace) -> bool:
    calls = trace.calls
    lanes = [lane for lane, _ in runs(calls.lane)]
    if len({trace.lanes[lane][0] for lane in lanes}) < 2:
        return False
    launching = np.flatnonzero(
        (find(trace.work.correlation, calls.correlation) >= 0) & (calls.correlation > 0)
    )
    process = _process_numbers(trace)[calls.lane[launching]]
    ids = calls.correlation[launching]
    return bool((process[find(ids, ids)] != process).any())


def _process_numbers(trace: Trace) -> Array:
    numbers: dict[int | str, int] = {}
    return np.array([numbers.setdefault(pid, len(numbers)) for pid, _ in trace.lanes], np.int32)


def _with_aligned_clocks(trace: Trace) -> tuple[Trace, Array, int, list[int]]:
    """Moves a device's events later by the least that their launches demand.

    Also returns by how much each early event leads its launch, the largest move, and the names of those
    that still lead by far and were left out.
    """
    work = trace.work
    call = find(trace.calls.correlation, work.correlation)
    linked = np.flatnonzero((call >= 0) & (work.correlation > 0))
    lead = np.zeros(len(work), np.int64)
    lead[linked] = trace.calls.start[call[linked]] - work.start[linked]
    if not (early := lead > SKEW_NS).any():
        return trace, lead[early], 0, []
    device, shift = _process_numbers(trace)[work.lane], np.zeros(len(work), np.int64)
    for number, rows in members(device[linked]):
        leads = np.sort(lead[linked[rows]])
        if (witnessed := leads[-min(_WITNESSES, len(leads))]) > SKEW_NS:
            shift[device == number] = leads[leads <= witnessed + _MS].max()
    kept = lead - shift <= _MS
    moved = replace(work, start=work.start + shift, end=work.end + shift).only(kept)
    return replace(trace, work=moved), lead[early & kept], int(shift.max()), work.name[~kept].tolist()


def _with_bounded_durations(trace: Trace) -> tuple[Trace, list[Overlong]]:
    latest_start = max(int(getattr(trace, table).start.max(initial=0)) for table in SPAN_TABLES)
    ends = {"work": _device_ends(trace, latest_start)}
    for table in ("host", "frames", "calls", "others"):
        spans: Spans = getattr(trace, table)
        if spans.end.max(initial=0) > latest_start + 24 * _HOUR:
            ends[table] = np.where(spans.end > latest_start + 24 * _HOUR, spans.start, spans.end)
    found, tables = [], {}
    for table, end in ends.items():
        spans = getattr(trace, table)
        if len(rows := np.flatnonzero(end < spans.end)):
            columns = (spans.name, spans.duration, end - spans.start)
            for name, claimed, kept in zip(*(column[rows].tolist() for column in columns), strict=True):
                found.append(Overlong(trace.names[name], claimed, kept))
            changed = replace(spans, end=end)
            tables[table] = changed.only(np.lexsort((-end, spans.start, spans.lane)))
    return replace(trace, **tables), found


def _device_ends(trace: Trace, latest_start: int) -> Array:
    """A stream runs one event at a time, so each must end at about the start of the next launch's."""
    work = trace.work
    end, suspects = work.end.copy(), []
    for _, rows in runs(work.lane):
        own = np.arange(rows.start, rows.stop)
        own = own[work.kind[own] != Kind.MTIA]
        # The branches of one graph may run side by side. Neighbours overlap a little in healthy traces.
        is_new = np.diff(work.correlation[own], prepend=-2) != 0
        launches = np.flatnonzero(is_new | (work.correlation[own] < 0))
        following = np.searchsorted(launches, np.arange(len(own)), "right")
        first, second = (own[launches[(following + n).clip(max=len(launches) - 1)]] for n in (0, 1))
        overrun = np.where(following < len(launches), work.end[own] - work.end[first], 0)
        holds_two = (second != first) & (work.end[second] < work.end[own])
        wrong = (overrun > 100 * _MS) | ((overrun > _MS) & holds_two)
        suspects.append(own[wrong])
        end[own[wrong]] = work.start[first[wrong]]
    suspect = np.concatenate([*suspects, np.zeros(0, np.int64)])
    for name, alike in members(work.name[suspect]):
        # Several streams can share a lane, as on ROCm. Then a kernel overlaps others in most of its calls.
        usual = np.median(work.duration[work.name == name])
        if len(alike) >= _WITNESSES and usual < _HOUR:
            habitual = suspect[alike][work.duration[suspect[alike]] < 3 * usual]
            end[habitual] = work.end[habitual]
    return _within_the_trace(trace, end, latest_start)


def _within_the_trace(trace: Trace, end: Array, latest_start: int) -> Array:
    """The last event of a stream has no neighbour to contradict it, but its other calls can."""
    work = trace.work
    window = max(latest_start, int(trace.host.end.max(initial=0)), int(trace.calls.end.max(initial=0)))
    beyond = end > window + max(_SECOND, window)
    for row in np.flatnonzero(beyond)[:1000].tolist():
        others = work.duration[(work.name == work.name[row]) & ~beyond]
        if end[row] - work.start[row] > (min(100 * int(others.max()), _HOUR) if len(others) else _HOUR):
            end[row] = window
    return end


def _from_zero(trace: Trace) -> Trace:
    first = min(
        (int(start.min()) for table in TABLES if len(start := getattr(trace, table).start)), default=0
    )
    if not first:
        return trace
    tables = {}
    for name in TABLES:
        if len((table := getattr(trace, name)).start):
            times = {key: getattr(table, key) - first for key in ("start", "end") if hasattr(table, key)}
            tables[name] = replace(table, **times)
    return replace(trace, origin=trace.origin + first, **tables)
