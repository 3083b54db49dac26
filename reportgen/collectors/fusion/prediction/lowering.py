"""Inductor's lowering: which results are stored by a loop, and which are computed again by each reader."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from reportgen.collectors.fusion.dataflow import Dataflow
from reportgen.collectors.fusion.facts import Backend
from reportgen.collectors.fusion.prediction import layouts, rules
from reportgen.collectors.fusion.prediction.layouts import BY_ROW, ELSEWHERE, SAME, Index
from reportgen.roofline.aten import is_fused_on_a_gpu
from reportgen.roofline.calls import Value

Runs = Literal["pointwise", "reduction", "alone", "library", "nothing"]
"""`alone` is a generated loop that fuses with no other. `nothing` is a tensor that others fill."""


class Load(NamedTuple):
    buffer: int
    """The position of the loop that stores it. A weight or an input has a negative number."""
    order: Index


class Formula(NamedTuple):
    """How to compute one element of a tensor from what is in memory."""

    operators: frozenset[int] = frozenset()
    loads: frozenset[Load] = frozenset()
    costly: bool = False

    def read_at(self, index: Index) -> "Formula":
        if index == SAME:
            return self
        loads = (Load(each, layouts.composed(index, order)) for each, order in self.loads)
        return self._replace(loads=frozenset(loads))

    def unrolled(self, taps: int) -> "Formula":
        """Read at several places, as by a window."""
        return combined(self.read_at((("tap", tap),)) for tap in range(taps))


@dataclass
class Loop:
    """One step of Inductor's schedule before fusion."""

    runs: Runs
    operators: frozenset[int]
    loads: frozenset[Load]
    elements: int
    """For a reduction, those that it reads."""
    backward: bool
    row: int = 1
    """The elements that a reduction turns into one."""
    in_cat: bool = False

    @property
    def sources(self) -> set[int]:
        """The loops whose results it loads."""
        return {load.buffer for load in self.loads if load.buffer >= 0}


def combined(formulas: Iterable[Formula], *operators: int, costly: bool = False) -> Formula:
    parts = list(formulas)
    return Formula(
        frozenset(operators).union(*(each.operators for each in parts)),
        frozenset[Load]().union(*(each.loads for each in parts)),
        costly or any(each.costly for each in parts),
    )


def loading(buffer: int) -> Formula:
    return Formula(loads=frozenset([Load(buffer, SAME)]))


class Lowering:
    """Takes the operators in order. Each method for a form gives the formula of the current one's result."""

    def __init__(self, flow: Dataflow, backend: Backend) -> None:
        self.loops: list[Loop] = []
        self._flow, self._backend, self._on_gpu = flow, backend, backend == "gpu"
        self._forms = list(map(rules.form_of, flow.operators, flow.calls))
        self._steps = list(map(rules.steps_of, flow.operators, flow.calls))
        self._reads_twice = list(map(rules.reads_twice, flow.operators, flow.calls))
        self._channels_last = layouts.prefers_channels_last(flow, backend)
        self._channel_strides = layouts.channel_strides(flow) if self._channels_last else {}
        self._formulas: dict[int, Formula] = {}
        self._attended: set[int] = set()
        lowerings: dict[rules.Form, Callable[[], Formula]] = {
            "library": self._library,
            "pointwise": self._pointwise,
            "reduction": self._reduction,
            "normalisation": self._normalisation,
            "window": self._window,
            "lookup": self._lookup,
            "cat": self._cat,
            "scatter": self._scatter,
        }
        chains = {index: chain for chain in rules.written_out(flow, backend) for index in chain}
        for index, operator in enumerate(flow.operators):
            self._index, self._operator, self._backward = index, operator, operator.phase != "forward"
            self._call, self._tensors = flow.calls[index], flow.views[index]
            if index not in chains:
                formula = lowerings[self._forms[index]]()
            elif index == chains[index][-1]:
                formula = self._attention(chains[index])
            else:
                continue
            for write in operator.writes:
                self._formulas[write.tensor] = formula
                if formula.operators and self._must_store(write.tensor):
                    self._store(write.tensor)

    def _must_store(self, tensor: int) -> bool:
        flow, formula = self._flow, self._formulas[tensor]
        readers = flow.readers[tensor]
        is_saved = not self._backward and any(flow.operators[each].phase != "forward" for each in readers)
        if flow.tensors[tensor].kept or is_saved or len(formula.loads) > rules.MOST_LOADS[self._backend]:
            return True
        is_reused = len(readers) > 1 or any(self._reads_twice[each] for each in readers)
        is_simple = len(formula.loads) <= 1 and not is_reused
        most_steps = rules.MOST_STEPS_ON_ONE_LOAD if is_simple else rules.MOST_STEPS[self._backend]
        if len(formula.loads) + sum(self._steps[each] for each in formula.operators) > most_steps:
            return True
        return is_reused and (formula.costly or len(formula.loads) > rules.MOST_LOADS_WHEN_REUSED)

    def _formula(self, tensor: int) -> Formula:
        return self._formulas.get(tensor) or loading(-1 - tensor)

    def _loop(self, runs: Runs, formula: Formula, elements: int, row: int = 1) -> Formula:
        """Adds a loop that stores the formula, and gives the formula that loads its result."""
        self.loops.append(Loop(runs, formula.operators, formula.loads, elements, self._backward, row))
        return loading(len(self.loops) - 1)

    def _in_library(self, operands: Iterable[Formula], *operators: int) -> Formula:
        return self._loop("library", Formula(frozenset(operators), combined(operands).loads), 0)

    def _store(self, tensor: int) -> Formula:
        if (formula := self._formula(tensor)).operators:
            elements = prod(self._flow.operators[self._flow.writer[tensor]].shape)
            self._formulas[tensor] = self._loop("pointwise", formula, elements)
        return self._formula(tensor)

    def _channel_stride(self) -> int | None:
        return self._channel_strides.get(self._operator.writes[0].tensor)

    def _read(self, value: Value, result: Value, channel_stride: int | None = None) -> Formula:
        tensor = self._tensors[value]
        index = layouts.index_of(value, self._flow.tensors[tensor].size_bytes, result, channel_stride)
        if self._formula(tensor).costly and value.size_bytes < result.elements * value.item_bytes:
            self._store(tensor)
        return self._formula(tensor).read_at(index)

    def _pointwise(self) -> Formula:
        call = self._call
        attended = self._attended & set(self._tensors.values())
        if attended and rules.name_of(call) in ("contiguous", "reshape"):
            # The library has written the heads side by side already.
            return self._formula(attended.pop())
        channel_stride = self._channel_stride()
        costly = rules.name_of(call) in rules.COSTLY or call.args.get("approximate") == "tanh"
        operands = [self._read(value, call.result, channel_stride) for value in self._tensors]
        return combined(operands, self._index, costly=costly and not self._on_gpu)

    def _lookup(self) -> Formula:
        place: Index = (("lookup", self._index),)
        return combined((self._formula(each).read_at(place) for each in self._tensors.values()), self._index)

    def _window(self) -> Formula:
        sources = [
            self._store(each) if len(self._formula(each).loads) > 1 else self._formula(each)
            for each in self._tensors.values()
        ]
        return combined((each.unrolled(rules.taps_of(self._call)) for each in sources), self._index)

    def _statistic(self, values: Collection[Value]) -> tuple[Formula, Formula, bool]:
        """The values, what the reduction over them gives, and whether a loop over the values can follow it."""
        source = max(values, key=lambda value: value.elements)
        dims = layouts.reduced_dims(self._call, source)
        row = prod(source.shape[dim] for dim in dims)
        along_rows = layouts.innermost(source, dims, self._channel_strides.get(self._tensors[source]))
        operands = combined((self._read(value, source) for value in values), self._index)
        if row < rules.SHORTEST_REDUCTION:
            return operands, combined([operands.unrolled(row)], self._index), True
        is_split = self._on_gpu and rules.is_split(source.elements // row, row, along_rows)
        # A GPU reorders its loops to fuse them, unless it has cut the rows into pieces.
        in_order = not is_split if self._on_gpu else along_rows
        total = self._loop(
            "reduction", operands if in_order else operands.read_at(ELSEWHERE), source.elements, row
        )
        if is_split:
            total = self._loop(
                "reduction", combined([total.read_at(ELSEWHERE)], self._index), source.elements, row
            )
        return operands, total, in_order

    def _reduction(self) -> Formula:
        _, total, _ = self._statistic(self._tensors)
        divides = "mean" in self._call.target or "avg_pool" in self._call.target
        return combined([total], self._index) if divides else total

    def _normalisation(self) -> Formula:
        channel_stride = self._channel_stride()
        largest = max(value.elements for value in self._tensors)
        operands, statistic, along_rows = self._statistic(
            [each for each in self._tensors if each.elements == largest]
        )
        by_row = BY_ROW if along_rows else ELSEWHERE
        if rules.name_of(self._call) in rules.SOFTMAXES and not self._on_gpu:
            # The exponentials are read twice, so a CPU stores them.
            shifted = combined([operands, statistic.read_at(by_row)])
            # A mask gives their loop more dimensions than the loop that sums them, so the two do not fuse.
            is_masked = any(self._is_broadcast(each) for each in operands.operators - {self._index})
            stored = self._loop("pointwise", shifted, self._call.result.elements)
            exponentials = stored.read_at(ELSEWHERE if is_masked else SAME)
            return combined([exponentials, statistic.read_at(by_row)], self._index)
        scales = [self._read(value, self._call.result, channel_stride) for value in self._tensors]
        # A mean and a variance are two loads.
        statistics = [statistic.read_at(by_row), statistic.read_at(by_row + BY_ROW)]
        return combined([*scales, *statistics], self._index)

    def _is_broadcast(self, index: int) -> bool:
        return 1 < prod(self._flow.operators[index].shape) < self._call.result.elements

    def _scatter(self) -> Formula:
        whole = combined(map(self._formula, self._tensors.values()), self._index)
        return self._loop("alone", whole, self._call.result.elements)

    def _cat(self) -> Formula:
        """Each part is written straight into the result where that is possible, and else copied there."""
        result = self._call.result
        parts = [value for value in self._tensors if value.elements]
        if len(parts) == 1:
            # The others are empty, as a new cache is, or they are the same tensor.
            is_folded = parts[0].elements == result.elements and self._is_whole(parts[0])
            return self._formula(self._tensors[parts[0]]) if is_folded else self._lookup()
        if self._on_gpu and self._is_inlined(parts):
            pieces = (self._read(part, part).read_at((("piece", place),)) for place, part in enumerate(parts))
            return combined(pieces, self._index)
        return self._loop("nothing", combined(map(self._fill, parts)).read_at(ELSEWHERE), result.elements)

    def _is_inlined(self, parts: Sequence[Value]) -> bool:
        """Whether a GPU computes the concatenation as a choice between its parts, in place of copying them."""
        formulas = [self._formula(self._tensors[part]) for part in parts]
        copied = [
            bool(formula.operators)
            or not self._is_whole(part)
            or not self._can_fill(min(formula.loads).buffer)
            for part, formula in zip(parts, formulas, strict=True)
        ]
        sources = {load.buffer for formula in formulas for load in formula.loads if load.buffer >= 0}
        follows_reduction = any(self.loops[buffer].runs == "reduction" for buffer in sources)
        return len(parts) <= rules.MOST_PARTS_OF_AN_INLINED_CAT and (
            (any(copied) and self._is_read_only_by("pointwise", "cat"))
            or (all(copied) and not follows_reduction)
        )

    def _is_read_only_by(self, *forms: rules.Form) -> bool:
        users = self._flow.users[self._index]
        return not self._flow.kept[self._index] and all(self._forms[each] in forms for each in users)

    def _can_fill(self, buffer: int) -> bool:
        """Whether its loop can write straight into a concatenation."""
        loop = self.loops[buffer] if buffer >= 0 else None
        return loop is not None and loop.runs in ("pointwise", "reduction", "nothing") and not loop.in_cat

    def _is_whole(self, view: Value) -> bool:
        whole_bytes = self._flow.tensors[self._tensors[view]].size_bytes
        return view.size_bytes == view.elements * view.item_bytes == whole_bytes

    def _fill(self, part: Value) -> Formula:
        tensor = self._tensors[part]
        if self._is_whole(part):
            for buffer, _ in self._store(tensor).loads:
                if self._can_fill(buffer):
                    loop = self.loops[buffer]
                    loop.in_cat = True
                    loop.operators |= {self._index} if loop.runs != "nothing" else set()
                    return loading(buffer)
        return self._loop("pointwise", combined([self._read(part, part)], self._index), part.elements)

    def _library(self) -> Formula:
        is_attention = rules.name_of(self._call) == "scaled_dot_product_attention"
        if self._on_gpu and is_attention and not is_fused_on_a_gpu(self._call.args):
            return self._math_attention()
        operands = self._tensors.items()
        arguments = [
            self._copy(value) if self._needs_copy(value) else self._store(tensor)
            for value, tensor in operands
        ]
        result = self._in_library(arguments, self._index)
        bias = self._on_gpu and rules.added_bias(
            self._operator, self._call, self._is_read_only_by("pointwise")
        )
        if bias:
            return combined([result, self._formula(self._tensors[bias]).read_at(ELSEWHERE)], self._index)
        return result

    def _math_attention(self) -> Formula:
        """Loops scale the queries and the keys, and a softmax stands between two library products."""
        query, key, value, *mask = self._call.inputs
        product = self._in_library([self._copy(query), self._copy(key)], self._index)
        rows, row = prod(query.shape[:-1]), key.shape[-2]
        weights = self._loop("reduction", combined([product, *map(self._laid_out, mask)]), rows * row, row)
        # It computes in float32, with a key and a value for each head.
        is_ready = (
            value.item_bytes > 2 and value.shape[:-2] == query.shape[:-2] and layouts.folds_into_matrix(value)
        )
        values = self._store(self._tensors[value]) if is_ready else self._copy(value)
        result = self._in_library([weights, values], self._index)
        # A fused kernel would have written the heads side by side, in the dtype of the operands.
        is_final = value.item_bytes > 2 and layouts.is_contiguous(self._call.result)
        return result if is_final else combined([result.read_at(ELSEWHERE)], self._index)

    def _attention(self, chain: Sequence[int]) -> Formula:
        flow = self._flow
        read = sorted({each.tensor for index in chain for each in flow.operators[index].reads})
        operands = [self._store(tensor) for tensor in read if flow.writer.get(tensor) not in chain]
        self._attended.update(write.tensor for write in self._operator.writes)
        return self._in_library(operands, *chain)

    def _laid_out(self, value: Value) -> Formula:
        return self._read(value, value).read_at(("laid out",))

    def _copy(self, value: Value) -> Formula:
        return self._loop("pointwise", self._laid_out(value), value.elements)

    def _needs_copy(self, value: Value) -> bool:
        """Whether the library wants the operand in another layout or dtype than it has."""
        kind, tensor = self._operator.kind, self._tensors[value]
        if kind == "convolution":
            # A loop can write any layout. An input, a weight and a concatenation have theirs already.
            ((buffer, _),) = self._store(tensor).loads
            is_fixed = buffer < 0 or self.loops[buffer].runs == "nothing"
            is_wrong = self._channels_last and is_fixed and tensor not in self._channel_strides
            return layouts.has_channels_first(value) and (is_wrong or not self._is_whole(value))
        if kind == "attention":
            # A slice of a result that is not stored yet gets a loop of its own.
            is_unstored_slice = bool(self._formula(tensor).operators) and not self._is_whole(value)
            return value.dtype == "bool" or is_unstored_slice
        return kind == "matmul" and not layouts.folds_into_matrix(value)
