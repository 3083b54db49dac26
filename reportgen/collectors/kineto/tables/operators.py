"""Operators, annotations and kernels by name, and operators by their inputs, with the FLOPs that follow from those."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from reportgen.collectors.kineto.facts import MOST_LAUNCHERS, Annotation, Kernel, Op, Shape, Share
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.linked import WORK_KINDS, Linked
from reportgen.collectors.kineto.model.operations import cost_at
from reportgen.collectors.kineto.read.args import dims, is_contiguous, listed, parsed, type_name
from reportgen.collectors.kineto.read.arrays import Array, grouped, heaviest, largest, maxima, pick, sums, us
from reportgen.collectors.kineto.read.trace import Trace
from reportgen.collectors.kineto.tables.table import Table, inner, summed
from reportgen.core.text import shorten
from reportgen.roofline.recorded import may_multiply_add

_LAUNCH = ("grid {}", "block {}", "{} registers", "{} B shared", "{}% occupancy", "{} bytes")
_LONGEST = 240
_SIZING = {"aten::mm", "aten::addmm", "aten::convolution"}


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


@once
def host_flops(rank: RankModel) -> Array:
    """Of each host event: two FLOPs for each multiply-add of a product, a convolution, attention or a recurrent
    layer. Where one such operator calls another, only the outer one counts.
    """
    run, trace, host = rank.run, rank.trace, rank.trace.host
    rows = np.flatnonzero(run.is_operator & (host.inputs > 0) & trace.named(host, may_multiply_add))
    found = np.zeros(len(host))
    if len(rows):
        first, group = grouped(host.name[rows], host.inputs[rows], host.concrete[rows])
        # The dtype of a list of tensors changes no FLOPs.
        known = (cost_at(trace, row, list_dtype="float32") for row in rows[first].tolist())
        found[rows] = np.array([2.0 * cost.macs if cost else 0.0 for cost in known])[group]
        found[run.tree.outermost(found > 0) != np.arange(len(host))] = 0
    return found


class ShapeGroups:
    """Attributes are columns with a row for each operator and set of inputs."""

    def __init__(self, rank: RankModel) -> None:
        self._trace, host = rank.trace, rank.trace.host
        rows = np.flatnonzero(rank.run.is_operator & (host.inputs > 0))
        first, group = grouped(host.name[rows], host.inputs[rows])
        self.row, time, size = rows[first], host.duration[rows], len(first)
        self.count, self.host, self.device, self.flops = (
            sums(group, values, size)
            for values in (None, time, rank.inclusive_device[rows], host_flops(rank)[rows])
        )
        self.concrete, self.extra = (
            heaviest(group, each[rows], time, size) for each in (host.concrete, host.extra)
        )
        ids = host.record_id[rows].clip(0)
        self.first_id, self.last_id = ids[first], maxima(group, ids, size)
        self.order = largest(self.device + self.host / 1000 if self.device.any() else self.host, size)

    def described(self, each: int) -> Shape:
        trace, row, low, high = self._trace, self.row[each], self.first_id[each], self.last_id[each]
        sizes, _, strides = map(listed, parsed(trace.details[trace.host.inputs[row]], 3))
        values = listed(parsed(trace.details[self.concrete[each]], 1)[0])
        layouts = enumerate(zip(sizes[:20], strides, strict=False))
        return Shape(
            trace.names[trace.host.name[row]],
            inputs=inputs_of(trace, row),
            count=int(self.count[each]),
            host_us=us(self.host[each]),
            device_us=us(self.device[each]),
            strides=shorten(", ".join(str(stride) for stride in strides if stride), _LONGEST),
            non_contiguous=tuple(index for index, pair in layouts if _is_scattered(*pair)),
            concrete=shorten(", ".join(str(value) for value in values if value != ""), _LONGEST),
            flops=float(self.flops[each]) or None,
            extra=trace.details[self.extra[each]],
            record_ids="" if not high else str(low) if low == high else f"{low}…{high}",
        )


shape_groups = once(ShapeGroups)


def _shapes(rank: RankModel) -> Iterator[Shape]:
    groups = shape_groups(rank)
    return map(groups.described, groups.order)


def _products(rank: RankModel) -> Iterator[Shape]:
    groups = shape_groups(rank)
    return (groups.described(each) for each in groups.order if groups.flops[each])


def input_shapes(run: Linked) -> frozenset[str]:
    """The shapes of the forward products. They change with the batch, but not with precision or backend."""
    trace = run.trace
    sizing = trace.named(trace.host, _SIZING.__contains__) & (trace.host.inputs > 0) & (run.host_backward < 0)
    sizes = (
        listed(parsed(trace.details[each], 3)[0]) for each in np.unique(trace.host.inputs[sizing]).tolist()
    )
    return frozenset(shorten(str([size for size in each if size]), _LONGEST) for each in sizes)


def inputs_of(trace: Trace, row: int) -> str:
    """The input tensors of one host event, or nothing if the trace did not record them."""
    return _inputs_text(trace.details[trace.host.inputs[row]])


@lru_cache(maxsize=2048)
def _inputs_text(detail: str) -> str:
    """Only the tensors, as in `float[32, 64], float[10]`."""
    sizes, types, _ = map(listed, parsed(detail, 3))
    names = [*map(type_name, types), *[""] * len(sizes)]
    tensors = (
        f"{name}{size}"
        for size, name in zip(sizes, names, strict=False)
        if size or name not in ("", "scalar", "scalarlist")
    )
    return shorten(", ".join(tensors), _LONGEST)


def _is_scattered(sizes: Any, strides: Any) -> bool:
    shape, steps = dims(sizes), dims(strides)
    return bool(shape and steps and len(shape) == len(steps) and not is_contiguous(shape, steps))


SHAPES = Table(
    "shapes",
    _shapes,
    key="op inputs strides",
    merge=summed("count host_us device_us flops"),
    weight=lambda shape: shape.device_us + shape.host_us / 1000,
    stored=60,
    per_rank=600,
)
PRODUCTS = dataclasses.replace(SHAPES, name="products", compute=_products, stored=30)
