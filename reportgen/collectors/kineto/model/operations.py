"""The work of one rank as operations: each is one call of an operator with the device work that it launched.

A kernel that no operator launched is an operation of its own. Without a device, the operators are the work.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.graphs import attribute
from reportgen.collectors.kineto.model.linked import COMMUNICATION, WAIT
from reportgen.collectors.kineto.model.vocabulary import does_cpu_work
from reportgen.collectors.kineto.read.args import dims, dtype_name, listed, parsed, type_name
from reportgen.collectors.kineto.read.arrays import Array, grouped, heaviest, members, pick, sums
from reportgen.collectors.kineto.read.trace import Kind, Spans, Trace
from reportgen.roofline import results
from reportgen.roofline.calls import FAMILIES, Family, Value
from reportgen.roofline.costs import product_dtype
from reportgen.roofline.declared import OwnCost, operator_name
from reportgen.roofline.families import family_of_kernel, family_of_operator
from reportgen.roofline.hardware import precision_of
from reportgen.roofline.recorded import Cost, cost_of, has_rule, works_on_lists

_IS_TRANSFER = re.compile(r"Memcpy.*(HtoD|DtoH|PtoP|Host)|CopyHostTo|CopyDeviceToHost|dma").match
_USES_TF32 = re.compile(r"tf32|xf32|s1688").search
# A trace gives no dtype for a list of tensors, but the kernel's template arguments do.
_LIST_DTYPES = (
    (re.compile(r"c10::BFloat16|OpaqueType<2u?>"), "bfloat16"),
    (re.compile(r"c10::Half"), "float16"),
    (re.compile(r"OpaqueType<1u?>"), "uint8"),
    (re.compile(r"OpaqueType<8u?>|(Functor|Copy\w*)<(double|long)"), "float64"),
    (re.compile(r"OpaqueType<4u?>|(Functor|Copy\w*)<(float|int)"), "float32"),
)
_IS_FOR_LISTS = re.compile("multi_tensor_apply_kernel").search
_CHUNK = 65_536
_NEARLY_FULL_LAUNCH = 280
"""torch puts at most 320 chunks into one launch."""
_WHOLE_NUMBER = re.compile(r"-?\d{1,18}$")
_NO_TENSOR = ("", "scalar", "scalarlist", "genericlist")


class Variant(NamedTuple):
    """What the operations of one operator with the same inputs share."""

    name: str
    """The operator, or without one the kernel."""
    has_operator: bool
    kind: Family
    dims: list[Any]
    dtypes: str
    cost: Cost | None
    precision: str
    is_transfer: bool
    """It copies between the host and a device, so the device's memory does not limit it."""


class Operations:
    """Attributes are columns with a row for each operation, except `work_…`, which lie beside the device work."""

    def __init__(self, own: Origin, captures: Sequence[Origin], costs: Mapping[str, OwnCost]) -> None:
        self._costs = {operator_name(name): cost for name, cost in costs.items()}
        self.origins, self.run = (own, *captures), own.run
        attribution = attribute(self.run, captures)
        self.graphs = attribution.summary
        self.work_operation = np.full(len(self.run.trace.work), -1)
        self.work_family = np.full(len(self.run.trace.work), FAMILIES.index("other"), np.int8)
        if self.run.device_kind == "cpu":
            self._from_host()
        else:
            self._from_device(attribution.origin, attribution.operator)
        names, inputs, concrete = (self.host_column(name) for name in ("name", "inputs", "concrete"))
        names = np.where(self.row >= 0, names, self.kernel)
        flags = (self.origin * 2 + (self.row >= 0)) * 2 + self.is_transfer
        self.first, self.variant = grouped(names, inputs, concrete, flags * len(FAMILIES) + self.family)
        self._variants: dict[int, Variant] = {}

    def variant_of(self, variant: int) -> Variant:
        # A cached method would refer to `self`, and the cycle would keep each rank's trace in memory.
        # Two threads that ask at once must get the same object.
        return self._variants.get(variant) or self._variants.setdefault(variant, self._describe(variant))

    def _from_device(self, origin: Array, operator: Array) -> None:
        run, trace, work = self.run, self.run.trace, self.run.trace.work
        self.work_family = self._work_families(origin, operator)
        rows = np.flatnonzero((run.work_kind != WAIT) & ~run.launched_before_the_trace)
        origin, operator, family = origin[rows], operator[rows], self.work_family[rows]
        # A captured operator is called anew by each launch of its graph.
        instance = np.where(operator < 0, rows, np.where(origin > 0, run.work_call[rows], -1))
        transfers = (work.kind != Kind.KERNEL)[rows] & trace.named(work, _IS_TRANSFER)[rows]
        first, self.work_operation[rows] = grouped(
            operator, instance, (origin * 2 + transfers) * len(FAMILIES) + family
        )
        group = self.work_operation[rows]
        self.origin, self.row, self.family = origin[first], operator[first], family[first]
        self.is_transfer = transfers[first]
        self.time = sums(group, run.work_time[rows], len(first))
        self.kernels = sums(group, None, len(first))
        self.kernel = heaviest(group, work.name[rows], run.work_time[rows], len(first))
        self.step, self.launched = run.work_step[rows[first]], run.work_launched[rows[first]]
        self.started = work.start[rows[first]]

    def _family_of(self, operator: str) -> Family | None:
        family = family_of_operator(operator)
        if cost := self._costs.get(operator_name(operator)):
            # All its kernels then make one operation, which has the cost once.
            return family or ("product" if cost.macs else "elementwise")
        return family

    def _work_families(self, origin: Array, operator: Array) -> Array:
        trace = self.run.trace
        family = np.full(len(trace.work), -1, np.int8)
        for number, rows in members(origin):
            source = self.origins[number].run.trace
            family[rows] = _families(source, pick(source.host.name, operator[rows]), self._family_of)
        unnamed = np.flatnonzero(family < 0)
        family[unnamed] = _families(trace, trace.work.name[unnamed], family_of_kernel)
        family[unnamed[np.isin(trace.work.kind[unnamed], (Kind.COPY, Kind.FILL))]] = FAMILIES.index("copy")
        family[self.run.work_kind == COMMUNICATION] = FAMILIES.index("communication")
        return family

    def _from_host(self) -> None:
        run, trace, host = self.run, self.run.trace, self.run.trace.host
        ruled = run.is_operator & trace.named(host, has_rule)
        others = run.is_operator & trace.named(host, does_cpu_work) & (run.tree.with_descendants(ruled) == 0)
        outermost = run.tree.outermost(ruled | others | run.is_host_collective)
        self.row = np.flatnonzero((outermost == np.arange(len(host))) & ~run.is_host_collective)
        family = _families(trace, host.name[self.row], self._family_of)
        self.family = np.where(family < 0, FAMILIES.index("other"), family)
        self.origin, self.is_transfer = np.zeros(len(self.row), np.int16), np.zeros(len(self.row), bool)
        self.time, self.kernels = host.duration[self.row].astype(float), np.ones(len(self.row), int)
        self.kernel, self.step = np.full(len(self.row), -1), run.host_step[self.row]
        self.launched = self.started = host.start[self.row]

    def host_column(self, name: str) -> Array:
        """A column of the host's table, for the operator of each operation."""
        column = np.zeros(len(self.row), np.int64)
        for number, rows in members(self.origin):
            host: Spans = self.origins[number].run.trace.host
            column[rows] = pick(getattr(host, name), self.row[rows], 0)
        return column

    def _describe(self, variant: int) -> Variant:
        first = self.first[variant]
        row, family, transfer = (
            int(self.row[first]),
            FAMILIES[self.family[first]],
            bool(self.is_transfer[first]),
        )
        kernel = self.run.trace.names[self.kernel[first]] if self.kernel[first] >= 0 else ""
        if row < 0:
            return Variant(kernel, False, family, [], "", None, "", transfer)
        trace = self.origins[self.origin[first]].run.trace
        dims, types, _ = map(listed, parsed(trace.details[trace.host.inputs[row]], 3))
        list_dtype = next((dtype for pattern, dtype in _LIST_DTYPES if pattern.search(kernel)), None)
        name = trace.names[trace.host.name[row]]
        declared = self._costs.get(operator_name(name))
        cost = None if transfer or family == "communication" else cost_at(trace, row, list_dtype, declared)
        if cost is None and dims and works_on_lists(name) and (elements := self._list_elements(variant)):
            cost = cost_at(trace, row, list_dtype, list_elements=elements)
        dtypes = dict.fromkeys(type_name(name) for name, size in zip(types, dims, strict=False) if size)
        return Variant(name, True, family, dims, ", ".join(dtypes), cost, _precision(cost, kernel), transfer)

    def _list_elements(self, variant: int) -> int:
        """A trace leaves out the sizes of a long list. But its kernels have a block for each chunk of a tensor.

        That is exact if the gradients have as many chunks, and near enough if the launches are full. Otherwise 0.
        """
        trace, is_own = self.run.trace, self.variant == variant
        rows = np.flatnonzero(
            pick(is_own, self.work_operation, False) & trace.named(trace.work, _IS_FOR_LISTS)
        )
        grids = [
            (len(own), dims(parsed(trace.details[launch], 6)[0]))
            for launch, own in members(trace.work.launch[rows])
        ]
        blocks, calls = sum(count * grid[0] for count, grid in grids if grid), int(is_own.sum())
        if not blocks:
            return 0
        elements, chunks = self._gradients
        if chunks and blocks % chunks == 0:
            return round(elements * (blocks // chunks) / calls)
        return round(blocks * _CHUNK / calls) if blocks >= _NEARLY_FULL_LAUNCH * len(rows) else 0

    @cached_property
    def _gradients(self) -> tuple[int, int]:
        """The elements and the chunks of all gradients in the last step that has any."""
        trace, run = self.run.trace, self.run
        rows = np.flatnonzero(trace.named(trace.host, "torch::autograd::AccumulateGrad".__eq__))
        inputs = trace.host.inputs[rows[run.host_step[rows] == run.host_step[rows].max(initial=0)]]
        sizes = [
            prod(dims(_at(listed(parsed(trace.details[each], 3)[0]), 0)) or ()) for each in inputs.tolist()
        ]
        return sum(sizes), sum(-(-size // _CHUNK) for size in sizes)


def _families(trace: Trace, names: Array, family_of: Callable[[str], Family | None]) -> Array:
    """Indices into `FAMILIES`, asking once for each name. -1 is none."""
    table = np.full(len(trace.names), -1, np.int8)
    for name in np.flatnonzero(sums(names, None, len(table))).tolist():
        if family := family_of(trace.names[name]):
            table[name] = FAMILIES.index(family)
    return pick(table, names)


def _precision(cost: Cost | None, kernel: str) -> str:
    """Work other than multiply-adds runs on the vector units, at the float32 peak whatever its dtype."""
    if cost is None:
        return ""
    if not cost.macs or (dtype := product_dtype(cost.call, cost.kind)) is None:
        return "float32"
    return "tf32" if dtype == "float32" and _USES_TF32(kernel) else precision_of(dtype)


def cost_at(
    trace: Trace,
    row: int,
    list_dtype: str | None = None,
    declared: OwnCost | None = None,
    list_elements: int = 0,
) -> Cost | None:
    """A trace gives no dtype for a list of tensors. Without `list_dtype`, an operator on a list has no cost."""
    host = trace.host
    sizes, types, strides = map(listed, parsed(trace.details[host.inputs[row]], 3))
    values = listed(parsed(trace.details[host.concrete[row]], 1)[0])
    arguments = [
        _argument(size, _at(types, place, "float"), _at(strides, place), _at(values, place), list_dtype)
        for place, size in enumerate(sizes)
    ]
    if list_elements and list_dtype:
        whole = (results.dense((list_elements,), list_dtype),)
        arguments = [
            whole if _at(types, place) == "TensorList" else each for place, each in enumerate(arguments)
        ]
    return cost_of(trace.names[host.name[row]], arguments, declared)


def _at(items: list[Any], place: int, default: Any = None) -> Any:
    return items[place] if place < len(items) else default


def _argument(size: Any, type_text: Any, strides: Any, text: Any, list_dtype: str | None) -> Any:
    dtype = dtype_name(type_text)
    if dtype == "tensorlist":
        parts = [
            _tensor(part, _at(listed(strides), place), list_dtype) for place, part in enumerate(listed(size))
        ]
        return tuple(parts) if parts and all(parts) else None
    return _literal(text) if dtype in _NO_TENSOR and not size else _tensor(size, strides, dtype)


def _tensor(size: Any, strides: Any, dtype: str | None) -> Value | None:
    shape, steps = dims(size), dims(strides)
    if shape is None or dtype is None:
        return None
    return Value(shape, steps, dtype) if steps and len(steps) == len(shape) else results.dense(shape, dtype)


def _literal(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    if text.startswith("["):
        return listed(text)
    if _WHOLE_NUMBER.match(text):
        return int(text)
    with suppress(ValueError):
        return float(text) if text else None
    return {"True": True, "False": False}.get(text)
