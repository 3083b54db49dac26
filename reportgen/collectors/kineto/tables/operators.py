"""Operators, annotations and device work, by name."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from reportgen.collectors.kineto.facts import MOST_LAUNCHERS, Annotation, Kernel, Op, Share
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.linked import WORK_KINDS
from reportgen.collectors.kineto.read.args import listed, parsed
from reportgen.collectors.kineto.read.arrays import Array, grouped, heaviest, largest, maxima, pick, sums, us
from reportgen.collectors.kineto.tables.table import Table, inner, summed
from reportgen.core.text import shorten

_LAUNCH = ("grid {}", "block {}", "{} registers", "{} B shared", "{}% occupancy", "{} bytes")


def _ranked(count: Array, weight: Array) -> list[int]:
    return largest(np.where(count > 0, weight, -np.inf), int((count > 0).sum()))


def _operators(rank: RankModel) -> Iterator[Op]:
    run, stacks, host, names = rank.run, rank.origin.stacks, rank.trace.host, rank.trace.names
    rows = np.flatnonzero(run.is_operator)
    name, own, launched = host.name[rows], run.host_self[rows], run.host_device[rows]
    count, self_ns, total, device = (
        sums(name, values, len(names)) for values in (None, own, host.duration[rows], launched)
    )
    forward = pick(host.name, run.host_forward[rows])
    backward_host, backward_device = (sums(forward, values, len(names)) for values in (own, launched))
    source = heaviest(name, stacks.host_source[rows], own + launched, len(names))
    for each in _ranked(count, self_ns + device):
        yield Op(
            names[each],
            count=int(count[each]),
            self_us=us(self_ns[each]),
            total_us=us(total[each]),
            device_us=us(device[each]),
            backward_host_us=us(backward_host[each]),
            backward_device_us=us(backward_device[each]),
            source=stacks.source_name(source[each]),
        )


def _annotations(rank: RankModel) -> Iterator[Annotation]:
    host, names, rows = rank.trace.host, rank.trace.names, np.flatnonzero(rank.run.is_annotation)
    time = rank.run.host_range_time[rows]
    count, total, device = (
        sums(host.name[rows], values, len(names))
        for values in (None, time, rank.inclusive_device[rows] * (time > 0))
    )
    for each in _ranked(count, total):
        yield Annotation(names[each], int(count[each]), us(total[each]), us(device[each]))


def _kernels(rank: RankModel) -> Iterator[Kernel]:
    run, work, names = rank.run, rank.trace.work, rank.trace.names
    duration = work.duration
    count, total = (sums(work.name, values, len(names)) for values in (None, duration))
    longest, kind = maxima(work.name, duration, len(names)), maxima(work.name, run.work_kind, len(names))
    launchers = _launchers(rank)
    launch = heaviest(work.name, work.launch, duration, len(names))
    for each in _ranked(count, total):
        grid, whole_launch = _launch_texts(rank.trace.details[launch[each]])
        yield Kernel(
            names[each],
            kind=WORK_KINDS[kind[each]],
            count=int(count[each]),
            total_us=us(total[each]),
            max_us=us(longest[each]),
            grid=grid,
            launch=whole_launch,
            launchers=tuple(
                Share(name, us(time)) for name, time in launchers[each].most_common(MOST_LAUNCHERS)
            ),
        )


def _launchers(rank: RankModel) -> dict[int, Counter[str]]:
    """By the kernel's name, its time by launching operator. In a graph, that is the one which was captured."""
    trace, operations = rank.trace, rank.operations
    operation, operator = operations.work_operation, pick(trace.host.name, rank.run.work_operator)
    captured = pick((operations.origin > 0) & (operations.row >= 0), operation, False)
    variant = np.where(captured, pick(operations.variant, operation), -1)
    first, pair = grouped(trace.work.name, operator, variant)
    launchers: dict[int, Counter[str]] = defaultdict(Counter)
    for row, time in zip(first.tolist(), sums(pair, trace.work.duration, len(first)).tolist(), strict=True):
        if captured[row] or operator[row] >= 0:
            name = operations.variant_of(variant[row]).name if captured[row] else trace.names[operator[row]]
            launchers[int(trace.work.name[row])][name] += time
    return launchers


def _launch_texts(detail: str) -> tuple[str, str]:
    """The grid, and the whole launch."""
    values = ["×".join(map(str, listed(value))) or value for value in parsed(detail, len(_LAUNCH))]
    launch = ", ".join(form.format(value) for form, value in zip(_LAUNCH, values, strict=True) if value)
    return shorten(str(values[0] or ""), 60), shorten(launch, 200)


OPS = Table(
    "ops",
    _operators,
    key="name",
    merge=summed("count self_us total_us device_us backward_host_us backward_device_us"),
    weight=lambda op: op.self_us + op.device_us,
    stored=400,
)
ANNOTATIONS = Table(
    "annotations",
    _annotations,
    key="name",
    merge=summed("count total_us device_us"),
    weight=attrgetter("total_us"),
    stored=40,
)
KERNELS: Table[Kernel] = Table(
    "kernels",
    _kernels,
    key="name",
    merge=summed(
        "count total_us",
        max_us=max,
        launchers=inner("name", summed("time_us"), MOST_LAUNCHERS, attrgetter("time_us")),
    ),
    weight=attrgetter("total_us"),
    stored=150,
)
