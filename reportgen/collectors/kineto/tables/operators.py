"""Operators, annotations and device work, by name."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from reportgen.collectors.kineto.facts import MOST_LAUNCHERS, Annotation, Kernel, Op, Share
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.linked import WORK_KINDS, Linked
from reportgen.collectors.kineto.model.operations import Operations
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
    count, total, device = (
        sums(host.name[rows], values, len(names))
        for values in (None, host.duration[rows], rank.inclusive_device[rows])
    )
    for each in _ranked(count, total):
        yield Annotation(names[each], int(count[each]), us(total[each]), us(device[each]))


def _kernels(rank: RankModel) -> Iterator[Kernel]:
    run, work, names = rank.run, rank.trace.work, rank.trace.names
    duration = work.duration
    count, total = (sums(work.name, values, len(names)) for values in (None, duration))
    longest, kind = maxima(work.name, duration, len(names)), maxima(work.name, run.work_kind, len(names))
    launchers, in_graphs = _launchers(run), _graph_operators(rank.operations)
    launch = heaviest(work.name, work.launch, duration, len(names))
    for each in _ranked(count, total):
        yield Kernel(
            names[each],
            kind=WORK_KINDS[kind[each]],
            count=int(count[each]),
            total_us=us(total[each]),
            max_us=us(longest[each]),
            op=in_graphs.get(each, launchers[each][0].name if launchers[each] else ""),
            launch=_launch_text(rank.trace.details[launch[each]]),
            launchers=tuple(launchers[each]),
        )


def _launchers(run: Linked) -> dict[int, list[Share]]:
    """By the kernel's name: the operators that launched it, those with the most time first."""
    trace, rows = run.trace, np.flatnonzero(run.work_operator >= 0)
    kernel, operator = trace.work.name[rows], trace.host.name[run.work_operator[rows]]
    first, pair = grouped(kernel, operator)
    time = sums(pair, trace.work.duration[rows], len(first))
    launchers: dict[int, list[Share]] = defaultdict(list)
    for each in largest(time, KERNELS.per_rank * MOST_LAUNCHERS):
        if len(own := launchers[int(kernel[first[each]])]) < MOST_LAUNCHERS:
            own.append(Share(trace.names[operator[first[each]]], us(time[each])))
    return launchers


def _launch_text(detail: str) -> str:
    values = ("×".join(map(str, listed(value))) or value for value in parsed(detail, len(_LAUNCH)))
    return shorten(
        ", ".join(form.format(value) for form, value in zip(_LAUNCH, values, strict=True) if value), 200
    )


def _graph_operators(operations: Operations) -> dict[int, str]:
    """By the kernel's name: the operator that launched it while its graph was captured."""
    trace, operation = operations.run.trace, operations.work_operation
    rows = np.flatnonzero(operation >= 0)
    rows = rows[(operations.origin[operation[rows]] > 0) & (operations.row[operation[rows]] >= 0)]
    variant = operations.variant[operation[rows]]
    found = heaviest(trace.work.name[rows], variant, trace.work.duration[rows], len(trace.names))
    return {name: operations.variant_of(found[name]).name for name in np.flatnonzero(found >= 0).tolist()}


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
