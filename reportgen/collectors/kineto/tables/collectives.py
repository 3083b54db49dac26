"""Collectives by name and size, and a rank's time in those of each process group and in a pipeline's transfers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import Collective, Share, Split
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.device import Use, any_busy
from reportgen.collectors.kineto.model.linked import COMMUNICATION, Linked
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.model.vocabulary import (
    is_collective_operator,
    is_device_collective_call,
    stated_names,
)
from reportgen.collectors.kineto.read.args import dims, element_bytes, listed, parsed, type_name
from reportgen.collectors.kineto.read.arrays import Array, grouped, largest, maxima, members, pick, sums, us
from reportgen.collectors.kineto.read.events import integer
from reportgen.collectors.kineto.tables.table import Table, summed
from reportgen.core.text import stored_name

MOST_CALLS = 10_000
"""Kept of a rank without steps. The first so many show a straggler as well as all of them would."""
_MOST_GROUPS = 32
_COLLECTIVE, _SEND, _RECEIVE, _EXCHANGE = range(4)
_TRANSFER = re.compile(r"(?i)(?:\w+::?|hcom_)?(?:i?(?P<send>send)|i?(?P<receive>recv|receive))(?![a-z])")
_BATCHED = re.compile(r"(?i)(?:\w+:)?coalesced$|hcom_batchSendRecv")


@once
def _collectives(rank: RankModel) -> list[Collective]:
    """Newer NCCL kernels carry their sizes. Otherwise the annotation around the launch has them."""
    run, host, work = rank.run, rank.trace.host, rank.trace.work
    found: list[Collective] = []
    if len(rows := np.flatnonzero(run.work_kind == COMMUNICATION)):
        call = pick(run.tree.nearest(rank.trace.named(host, is_device_collective_call)), run.work_host[rows])
        name = np.where(call >= 0, pick(host.name, call), work.name[rows])
        found += _groups(run, name, pick(host.inputs, call, 0), work.collective[rows], work.duration[rows])
    rows = np.flatnonzero(run.is_host_collective)
    return [
        *found,
        *_groups(run, host.name[rows], host.inputs[rows], np.zeros_like(rows), host.duration[rows]),
    ]


def _groups(run: Linked, name: Array, inputs: Array, stated: Array, time: Array) -> Iterator[Collective]:
    details = run.trace.details
    first, group = grouped(name, inputs, stated)
    count, total = (sums(group, values, len(first)) for values in (None, time))
    longest = time.max(initial=0)
    fastest = longest - maxima(group, longest - time, len(first))
    for each in largest(total, len(total)):
        row = first[each]
        label, elements_in, elements_out, dtype, group_size = parsed(details[stated[row]], 5)
        elements = max(integer(elements_in), integer(elements_out))
        if elements < 0:
            sizes, types, _ = map(listed, parsed(details[inputs[row]], 3))
            shapes = [dims(size) for size in sizes]
            elements = sum(prod(shape or ()) for shape in shapes) if shapes and None not in shapes else -1
            dtype = types[0] if types else None
        width = element_bytes(dtype)
        yield Collective(
            stored_name(str(label)) if label else run.trace.names[name[row]],
            int(count[each]),
            us(total[each]),
            elements * width if width and 0 <= elements < 2**56 else None,
            type_name(dtype) if dtype else "",
            integer(group_size) if integer(group_size) > 0 else None,
            us(fastest[each]),
        )


COLLECTIVES = Table(
    "collectives",
    _collectives,
    key="name size_bytes dtype group_size",
    merge=summed("count total_us", fastest_us=min),
    weight=attrgetter("total_us"),
    stored=30,
    per_rank=1000,
)
COLLECTIVE_TOTALS = Table(
    "collective_totals",
    lambda rank: (Share(each.name, each.total_us) for each in _collectives(rank)),
    key="name",
    merge=summed("time_us"),
    weight=attrgetter("time_us"),
    stored=5,
    per_rank=100_000,
)


class Calls(NamedTuple):
    """Of one collective in one group, in order of time."""

    end_ns: Array
    """On the trace's own clock."""
    time_us: Array


class Stage(NamedTuple):
    """How a rank sends and receives. Ranks that differ in it are different stages of a pipeline."""

    sends: bool
    receives: bool
    starts_with_send: bool
    calls: int


class Transfers(NamedTuple):
    stage: Stage
    waiting_us: float
    """Time in sends and receives with no compute beside it, beyond what the fastest call of each size needs."""
    idle_after_us: float
    """Idle time from the last send or receive of each step to the step's end."""
    collectives_after_us: float
    """Exposed communication in that time. A stage that is done waits for the others in their next collective."""


@dataclass(frozen=True)
class Waits:
    """A group is the text that names it in the trace, and is empty where the trace names none."""

    by_step: dict[str, Array]
    calls: dict[tuple[str, str], Calls]
    """By group and collective, only for a trace without steps."""
    transfers: Transfers | None


class _Events(NamedTuple):
    start: Array
    end: Array
    name: Array
    stated: Array
    group: Array
    role: Array


def waits(run: Linked, uses: list[Use]) -> Waits:
    events = _events(run)
    collective = np.flatnonzero(events.role == _COLLECTIVE)
    by_step, calls = {}, {}
    if run.steps.numbers:
        for group, own in list(members(events.group[collective]))[:_MOST_GROUPS]:
            time = Intervals.union(events.start[collective[own]], events.end[collective[own]])
            by_step[run.trace.details[group]] = time.within(*run.step_turns) / 1000
    else:
        kept = collective[:MOST_CALLS]
        for _, own in members(grouped(events.group[kept], events.name[kept])[1]):
            rows = kept[own]
            key = (run.trace.details[events.group[rows[0]]], run.trace.names[events.name[rows[0]]])
            calls[key] = Calls(events.end[rows] + run.trace.origin, (events.end - events.start)[rows] / 1000)
    return Waits(by_step, calls, _transfers(run, events, uses))


def _events(run: Linked) -> _Events:
    """Collective kernels, or without a device the collectives of the host, in order of start."""
    trace, host = run.trace, run.trace.host
    on_host = run.device_kind == "cpu"
    spans = host if on_host else trace.work
    rows = np.flatnonzero(run.is_host_collective if on_host else run.work_kind == COMMUNICATION)
    rows = rows[np.argsort(spans.start[rows], kind="stable")]
    if not len(rows):
        return _Events(*[rows] * 6)
    name, inside = spans.name[rows], rows if on_host else run.work_host[rows]
    # ROCm's kernels say nothing of their collective, but the operator that launches them does.
    described = pick(run.tree.nearest(host.collective > 0), inside)
    stated, group = (
        np.where(own[rows] > 0, own[rows], pick(of_host, described, 0))
        for own, of_host in ((spans.collective, host.collective), (spans.group, host.group))
    )
    operator = pick(run.tree.nearest(trace.named(host, is_collective_operator)), inside)
    labels = stated_names(trace, stated)
    first, kind = grouped(name, stated, pick(host.name, operator))
    roles = [
        _role(labels.get(stated[row], ""), run.host_name(operator[row]), trace.names[name[row]])
        for row in first.tolist()
    ]
    return _Events(spans.start[rows], spans.end[rows], name, stated, group, np.array(roles)[kind])


def _role(stated: str, operator: str, kernel: str) -> int:
    """The kernel's name alone cannot tell: NCCL runs an all-to-all as `SendRecv` too."""
    for name in (stated, operator, kernel):
        if found := _TRANSFER.match(name):
            return _SEND if found["send"] else _RECEIVE
        if _BATCHED.match(name) and re.search("SendRecv|Generic", kernel):
            return _EXCHANGE
    return _COLLECTIVE


def _transfers(run: Linked, events: _Events, uses: list[Use]) -> Transfers | None:
    rows = np.flatnonzero(events.role != _COLLECTIVE)
    if not len(rows):
        return None
    role, start, end = events.role[rows], events.start[rows], events.end[rows]
    first, size = grouped(events.stated[rows], events.name[rows])
    fastest = np.full(len(first), (end - start).max())
    np.minimum.at(fastest, size, end - start)
    busy = any_busy(uses)
    turns = run.step_turns if run.steps.numbers else (busy.start[:1], busy.end[-1:])
    waiting = Intervals.union(start, end - fastest[size])
    for use in uses:
        waiting -= use.compute
    ends = np.sort(end)
    last = pick(ends, np.searchsorted(ends, turns[1], "right") - 1)
    last = np.where(last >= turns[0], last, turns[1])
    after = Split(*np.mean([use.split(last, turns[1]).sum(axis=0) for use in uses], axis=0) / 1000)
    return Transfers(
        Stage(bool((role == _SEND).any()), bool((role == _RECEIVE).any()), bool(role[0] == _SEND), len(rows)),
        float(waiting.within(*turns).sum()) / 1000 / len(uses),
        float(after.idle_us),
        float(after.exposed_us),
    )
