"""From ATen calls to operators and the memory between them. Views are dropped here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from math import prod
from typing import Literal

from msgspec.structs import replace

from reportgen.collectors.fusion.dataflow import Dataflow, grouped
from reportgen.collectors.fusion.facts import Access, Graph, Kind, Node, Operator, Phase, Tensor, Unknown
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.trace import Tf32, Trace, bases_of
from reportgen.core.text import NAME_LIMIT, one_line, printable, stored_name
from reportgen.errors import InputError, did_you_mean
from reportgen.roofline import aten, costs
from reportgen.roofline.calls import Call, Value
from reportgen.roofline.declared import OwnCost, operator_name, with_declared_cost
from reportgen.roofline.hardware import precision_of

# Their further outputs (statistics, random state, offsets) serve the backward pass, and inference skips them.
_ONE_RESULT = ("batch_norm", "normalisation", "attention", "gather")


@dataclass
class _Storage:
    """Memory that views share."""

    tensor: int
    """Its present content."""
    from_outside: bool = False
    parts: dict[object, int] = field(default_factory=dict)


class _Memory:
    def __init__(self, trace: Trace) -> None:
        self.tensors: list[Tensor] = []
        self._sources = trace.sources
        self._storages: dict[Value, _Storage] = {}
        self._named: dict[str, _Storage] = {}

    def storage(self, value: Value) -> _Storage:
        if value not in self._storages:
            # A tensor that nothing made or declared is a constant of the model's code.
            source = self._sources.get(value)
            if source is None:
                self.allocate(value, "weight")
            elif source.name in self._named:
                self._storages[value] = self._named[source.name]
            else:
                self._named[source.name] = self.allocate(value, source.role)
        return self._storages[value]

    def allocate(self, value: Value, role: Literal["result", "weight", "input"] = "result") -> _Storage:
        self.tensors.append(Tensor(value.size_bytes, role))
        self._storages[value] = _Storage(len(self.tensors) - 1, from_outside=role != "result")
        return self._storages[value]

    def alias(self, view: Value, base: Value) -> None:
        self._storages[view] = self.storage(base)

    def keep(self, tensor: int) -> None:
        self.tensors[tensor] = replace(self.tensors[tensor], kept=True)

    def read(self, reads: Sequence[tuple[Value, int]]) -> list[Access]:
        """One access for each different slice, or one for the whole when the slices add up to it."""
        by_tensor: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for value, size_bytes in reads:
            storage = self.storage(value)
            extent = sorted(value.layout)
            # Which rows a lookup takes is unknown, so no two count as the same.
            place = (value.offset, *extent) if size_bytes == value.size_bytes else object()
            by_tensor[storage.tensor][storage.parts.setdefault(place, len(storage.parts) + 1)] = size_bytes
        accesses = []
        for tensor, parts in by_tensor.items():
            whole = self.tensors[tensor].size_bytes
            if sum(parts.values()) >= whole:
                accesses.append(Access(tensor, whole))
            else:
                accesses += [Access(tensor, size_bytes, part) for part, size_bytes in parts.items()]
        return accesses

    def overwrite(self, target: Value, output: Value, size_bytes: int) -> tuple[Access, int | None]:
        """Returns the write, and the earlier tensor if the write covers only a part of it."""
        storage = self._storages[output] = self.storage(target)
        earlier = storage.tensor
        whole = self.tensors[earlier].size_bytes
        partial = size_bytes < whole
        if partial:
            self.keep(earlier)
        storage.tensor = len(self.tensors)
        self.tensors.append(Tensor(max(whole, size_bytes), kept=partial or storage.from_outside))
        return Access(storage.tensor, size_bytes), earlier if partial else None


def lower(trace: Trace, options: FusionOptions) -> Dataflow:
    memory, own_costs = _Memory(trace), _own_costs(trace, options)
    used = {value for call in trace.calls for value in call.inputs}.union(trace.outputs)
    operators, calls, positions, views = [], [], [], []
    for position, call in enumerate(trace.calls):
        if aten.is_view(call):
            for view, base in bases_of(call).items():
                memory.alias(view, base)
        elif aten.split_target(call.target)[0] in aten.ALLOCATIONS:
            memory.allocate(call.outputs[0])
        else:
            calls.append(with_declared_cost(call, own_costs) if own_costs else call)
            positions.append(position)
            views.append(
                {} if aten.is_creation(call) else {view: memory.storage(view).tensor for view in call.inputs}
            )
            tf32 = trace.tf32.get(position, Tf32()) if options.tf32 is None else Tf32(*[options.tf32] * 3)
            operators.append(_operator(calls[-1], memory, used, trace.phases.get(position, "forward"), tf32))
    if not operators:
        raise InputError("the model computes nothing on these inputs, so there is nothing to fuse")
    for output in trace.outputs:
        memory.keep(memory.storage(output).tensor)
    named = tuple(replace(each, name=name) for each, name in zip(operators, _names(operators), strict=True))
    nodes = tuple(Node(stored_name(node.name), stored_name(node.target)) for node in trace.nodes)
    return Dataflow(
        Graph(nodes, named, tuple(memory.tensors), _classes(trace, calls)), calls, positions, views
    )


def _own_costs(trace: Trace, options: FusionOptions) -> dict[str, OwnCost]:
    called = {operator_name(call.target) for call in trace.calls} if options.costs else set()
    for typed in options.costs:
        if operator_name(typed) not in called:
            hint = did_you_mean(operator_name(typed), called) or "; the report lists its unknown operators"
            raise InputError(one_line(f'costs: the model calls no operator "{one_line(typed, 200)}"{hint}'))
    return {operator_name(typed): cost for typed, cost in options.costs.items()}


def _operator(call: Call, memory: _Memory, used: set[Value], phase: Phase, tf32: Tf32) -> Operator:
    kind: Kind = aten.kind_of(call)
    macs = costs.macs_of(call, kind)
    flops = 2 * macs + costs.pointwise_flops_of(call, kind)
    result, target, read = call.result, aten.overwritten_by(call), costs.reads_of(call, kind)
    written_bytes = result.size_bytes
    if target and (elements := _indexed_elements(call, target)) is not None:
        written_bytes = min(elements * result.item_bytes, written_bytes)
        # What it replaces it need not read.
        read = [(target, written_bytes)] * _reads_what_it_writes(call) + [
            each for each in read if each[0] is not target
        ]
    reads = memory.read(read)
    if target:
        write, surrounding = memory.overwrite(target, result, written_bytes)
        writes = [write]
        if surrounding is not None:
            kind = "unknown" if kind == "unknown" else "scatter"
            if all(each.tensor != surrounding for each in reads):
                reads.append(Access(surrounding, 0, part=-1))
    else:
        outputs = [
            value for value in call.outputs if value is result or value in used or kind not in _ONE_RESULT
        ]
        writes = [Access(memory.allocate(value).tensor, value.size_bytes) for value in outputs]
    return Operator(
        name="",
        label=stored_name(aten.label_of(call)),
        kind=kind,
        target=stored_name(".".join(call.target.split(".")[:2])),
        module=stored_name(call.module),
        node=call.node,
        shape=result.shape,
        dtype=result.dtype,
        reads=tuple(reads),
        writes=tuple(writes),
        macs=macs,
        flops=flops,
        row_bytes=costs.row_bytes_of(call, kind),
        phase=phase,
        precision=_precision(call, kind, tf32),
    )


def _indexed_elements(call: Call, target: Value) -> int | None:
    """How many a call writes in place at given indices, as into a key-value cache. None for other calls."""
    (name, in_place), args = aten.split_target(call.target), call.args
    if not in_place or not all(each.sized for each in call.inputs):
        return None
    if name in ("scatter", "scatter_add", "scatter_reduce"):
        return int(args["index"].elements)
    if name in ("index_add", "index_copy", "index_fill", "index_reduce"):
        rows = target.shape[args["dim"]] if target.shape else 1
        return int(target.elements // max(rows, 1) * args["index"].elements)
    if name == "embedding_renorm":
        return int(args["indices"].elements * target.shape[-1])
    if "index_put" not in name:
        return None
    indices = {dim: each for dim, each in enumerate(args["indices"]) if each}
    if any(each.item_bytes == 1 for each in indices.values()):
        # A mask may choose every element.
        return None
    places = zip_longest(*(each.shape[::-1] for each in indices.values()), fillvalue=1)
    return prod(map(max, places)) * prod(size for dim, size in enumerate(target.shape) if dim not in indices)


def _reads_what_it_writes(indexed: Call) -> bool:
    combines = aten.split_target(indexed.target)[0].endswith(("_add", "_reduce", "_renorm"))
    return combines or bool(indexed.args.get("accumulate") or indexed.args.get("reduce"))


def _precision(call: Call, kind: Kind, tf32: Tf32) -> str:
    dtype = costs.product_dtype(call, kind)
    allowed = {"convolution": tf32.convolution, "recurrent": tf32.recurrent}.get(kind, tf32.matmul)
    return "tf32" if dtype == "float32" and allowed else precision_of(dtype or "")


def _names(operators: Sequence[Operator]) -> list[str]:
    """Names that survive a change elsewhere in the model, unlike FX's `add_37`."""
    labels: defaultdict[str, set[str]] = defaultdict(set)
    for operator in operators:
        if operator.phase == "forward":
            labels[operator.module].add(operator.label)
    parents = {parent for module in labels for parent in _parents(module)} | {""}
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for operator in operators:
        module = operator.module
        function = operator.label.lower()
        if operator.phase != "forward":
            path = f"{module}.{operator.phase}.{function.removesuffix('backward')}".removeprefix(".")
        elif len(labels[module]) == 1 and module not in parents:
            path = module
        else:
            path = f"{module}.{function}".removeprefix(".")
        # The name is stored as the page shows it, so that it can be typed into a config.
        name = stem = printable(stored_name(path))
        while name in names:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        names[name] = None
    return [stored_name(name) for name in names]


def _classes(trace: Trace, calls: Sequence[Call]) -> dict[str, str]:
    paths = {"": None}
    for module in dict.fromkeys(call.module for call in calls):
        paths.update(dict.fromkeys([*_parents(module), module]))
    return {stored_name(path): stored_name(trace.classes[path]) for path in paths if path in trace.classes}


def _parents(module: str) -> list[str]:
    return [module[:end] for end, letter in enumerate(module[:NAME_LIMIT]) if letter == "."]


def unknown_operators(flow: Dataflow) -> tuple[Unknown, ...]:
    unknown = (pair for pair in zip(flow.operators, flow.calls, strict=True) if pair[0].kind == "unknown")
    found = [
        Unknown(
            target=target,
            count=len(pairs),
            first=pairs[0][0].name,
            size_bytes=sum(operator.size_bytes for operator, _ in pairs),
            sized=all(value.sized for _, call in pairs for value in (*call.inputs, *call.outputs)),
            may_multiply=any(sum(len(value.shape) > 1 for value in call.inputs) > 1 for _, call in pairs),
        )
        for target, pairs in grouped(unknown, lambda pair: pair[0].target).items()
    ]
    return tuple(sorted(found, key=lambda each: -each.size_bytes))
