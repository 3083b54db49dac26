"""Operators grouped by the shapes, types and strides of their inputs, and the FLOPs that follow from those."""

import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from reportgen.collectors.kineto.facts import Shape
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.operations import cost_at
from reportgen.collectors.kineto.read.args import dims, is_contiguous, listed, parsed, type_name
from reportgen.collectors.kineto.read.arrays import Array, grouped, heaviest, largest, maxima, sums, us
from reportgen.collectors.kineto.read.trace import Trace
from reportgen.collectors.kineto.tables.table import Table, summed
from reportgen.core.text import shorten
from reportgen.roofline.recorded import may_multiply_add

_LONGEST = 240
_SIZING = {"aten::mm", "aten::addmm", "aten::convolution"}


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
