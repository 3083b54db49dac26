"""Inductor's lowering: which results are stored by a loop, and which are computed again by each reader."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

from reportgen.collectors.fusion.dataflow import Dataflow
from reportgen.collectors.fusion.facts import Backend
from reportgen.collectors.fusion.lower import Operands
from reportgen.collectors.fusion.prediction import rules
from reportgen.collectors.fusion.prediction.layouts import (
    BY_ROW,
    ELSEWHERE,
    SAME,
    Index,
    channel_strides,
    composed,
    folds_into_matrix,
    has_channels_first,
    index_of,
    innermost,
    is_contiguous,
    prefers_channels_last,
    reduced_dims,
)
from reportgen.collectors.fusion.prediction.rules import written_out
from reportgen.roofline.aten import is_fused_on_a_gpu
from reportgen.roofline.calls import Value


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
        return self._replace(
            loads=frozenset(Load(each, composed(index, order)) for each, order in self.loads)
        )

    def unrolled(self, taps: int) -> "Formula":
        """Read at several places, as by a window."""
        return combined(self.read_at((("tap", tap),)) for tap in range(taps))


@dataclass
class Loop:
    """One step of Inductor's schedule before fusion."""

    runs: Literal["pointwise", "reduction", "alone", "library", "nothing"]
    """`alone` is a generated loop that fuses with no other. `nothing` is a tensor that others fill."""
    operators: frozenset[int]
    loads: frozenset[Load]
    elements: int
    """For a reduction, those that it reads."""
    backward: bool
    row: int = 1
    """The elements that a reduction turns into one."""
    in_cat: bool = False


def combined(formulas: Iterable[Formula], *operators: int, costly: bool = False) -> Formula:
    parts = list(formulas)
    return Formula(
        frozenset(operators).union(*(each.operators for each in parts)),
        frozenset[Load]().union(*(each.loads for each in parts)),
        costly or any(each.costly for each in parts),
    )


def loading(buffer: int, order: Index = SAME) -> Formula:
    return Formula(loads=frozenset([Load(buffer, order)]))


def loops_of(flow: Dataflow, operands: Sequence[Operands], backend: Backend) -> list[Loop]:
    return _Lowering(flow, operands, backend).loops


class _Lowering:
    """Takes the operators in order. Each method for a form gives the formula of the current one's result."""

    def __init__(self, flow: Dataflow, operands: Sequence[Operands], backend: Backend) -> None:
        self.loops: list[Loop] = []
        self._flow, self._backend, self._on_gpu = flow, backend, backend == "gpu"
        self._forms = [
            rules.form_of(each, call) for each, (call, _) in zip(flow.operators, operands, strict=True)
        ]
        self._formulas: dict[int, Formula] = {}
        self._channels_last = prefers_channels_last(flow, operands, backend)
        self._channel_strides = channel_strides(flow, operands) if self._channels_last else {}
        self._attended: set[int] = set()
        self._steps = [
            rules.steps_of(each, call) for each, (call, _) in zip(flow.operators, operands, strict=True)
        ]
        self._index, self._backward = 0, False
        self._call, self._tensors = operands[0]
        self._reads_twice = [
            each.kind == "normalisation" or rules.name_of(call) in rules.READ_TWICE
            for each, (call, _) in zip(flow.operators, operands, strict=True)
        ]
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
        chains = {index: chain for chain in written_out(flow, operands, backend) for index in chain}
        for index, (call, tensors) in enumerate(operands):
            operator = flow.operators[index]
            self._backward = operator.phase != "forward"
            self._index, self._call, self._tensors = index, call, tensors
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

    def _add(self, loop: Loop) -> int:
        self.loops.append(loop)
        return len(self.loops) - 1

    def _pointwise_loop(self, formula: Formula, elements: int) -> int:
        return self._add(Loop("pointwise", formula.operators, formula.loads, elements, self._backward))

    def _store(self, tensor: int) -> Formula:
        if (formula := self._formula(tensor)).operators:
            elements = prod(self._flow.operators[self._flow.writer[tensor]].shape)
            self._formulas[tensor] = loading(self._pointwise_loop(formula, elements))
        return self._formula(tensor)

    def _channel_stride(self) -> int | None:
        return self._channel_strides.get(self._flow.operators[self._index].writes[0].tensor)

    def _read(self, value: Value, result: Value, channel_stride: int | None = None) -> Formula:
        tensor = self._tensors[value]
        index = index_of(value, self._flow.tensors[tensor].size_bytes, result, channel_stride)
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
        dims = reduced_dims(self._call, source)
        row = prod(source.shape[dim] for dim in dims)
        along_rows = innermost(source, dims, self._channel_strides.get(self._tensors[source]))
        operands = combined((self._read(value, source) for value in values), self._index)
        if row < rules.SHORTEST_REDUCTION:
            return operands, combined([operands.unrolled(row)], self._index), True
        is_split = self._on_gpu and rules.is_split(source.elements // row, row, along_rows)
        # A GPU reorders its loops to fuse them, unless it has cut the rows into pieces.
        in_order = not is_split if self._on_gpu else along_rows
        loads = (operands if in_order else operands.read_at(ELSEWHERE)).loads
        loop = Loop("reduction", operands.operators, loads, source.elements, self._backward, row)
        if is_split:
            pieces = loading(self._add(loop), ELSEWHERE).loads
            loop = replace(loop, operators=frozenset([self._index]), loads=pieces)
        return operands, loading(self._add(loop)), in_order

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
            stored = self._pointwise_loop(shifted, self._call.result.elements)
            exponentials = loading(stored, ELSEWHERE if is_masked else SAME)
            return combined([exponentials, statistic.read_at(by_row)], self._index)
        scales = [self._read(value, self._call.result, channel_stride) for value in self._tensors]
        # A mean and a variance are two loads.
        statistics = [statistic.read_at(by_row), statistic.read_at(by_row + BY_ROW)]
        return combined([*scales, *statistics], self._index)

    def _is_broadcast(self, index: int) -> bool:
        return 1 < prod(self._flow.operators[index].shape) < self._call.result.elements

    def _scatter(self) -> Formula:
        whole = combined(map(self._formula, self._tensors.values()), self._index)
        loop = Loop("alone", whole.operators, whole.loads, self._call.result.elements, self._backward)
        return loading(self._add(loop))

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
        filled = frozenset(Load(self._fill(part), ELSEWHERE) for part in parts)
        return loading(self._add(Loop("nothing", frozenset(), filled, result.elements, self._backward)))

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

    def _fill(self, part: Value) -> int:
        tensor = self._tensors[part]
        if self._is_whole(part):
            for buffer, _ in self._store(tensor).loads:
                if self._can_fill(buffer):
                    loop = self.loops[buffer]
                    loop.in_cat = True
                    loop.operators |= {self._index} if loop.runs != "nothing" else set()
                    return buffer
        return self._pointwise_loop(combined([self._read(part, part)], self._index), part.elements)

    def _library(self) -> Formula:
        is_attention = rules.name_of(self._call) == "scaled_dot_product_attention"
        if self._on_gpu and is_attention and not is_fused_on_a_gpu(self._call.args):
            return self._math_attention()
        arguments = [
            loading(self._pointwise_loop(self._copied(value), value.elements))
            if self._needs_copy(value)
            else self._store(tensor)
            for value, tensor in self._tensors.items()
        ]
        loads = combined(arguments).loads
        result = loading(self._add(Loop("library", frozenset([self._index]), loads, 0, self._backward)))
        operator = self._flow.operators[self._index]
        if self._on_gpu and (
            bias := rules.added_bias(operator, self._call, self._is_read_only_by("pointwise"))
        ):
            return combined([result, self._formula(self._tensors[bias]).read_at(ELSEWHERE)], self._index)
        return result

    def _math_attention(self) -> Formula:
        """Loops scale the queries and the keys, and a softmax stands between two library products."""
        call, own = self._call, frozenset([self._index])
        query, key, value, *mask = call.inputs

        def product(*operands: Formula) -> Formula:
            return loading(self._add(Loop("library", own, combined(operands).loads, 0, self._backward)))

        def copy(operand: Value) -> Formula:
            return loading(self._pointwise_loop(self._copied(operand), operand.elements))

        scores = combined([product(copy(query), copy(key)), *map(self._copied, mask)])
        rows, row = prod(query.shape[:-1]), key.shape[-2]
        weights = loading(
            self._add(Loop("reduction", scores.operators, scores.loads, rows * row, self._backward, row))
        )
        # It computes in float32, with a key and a value for each head.
        is_ready = value.item_bytes > 2 and value.shape[:-2] == query.shape[:-2] and folds_into_matrix(value)
        result = product(weights, self._store(self._tensors[value]) if is_ready else copy(value))
        # A fused kernel would have written the heads side by side, in the dtype of the operands.
        is_final = value.item_bytes > 2 and is_contiguous(call.result)
        return result if is_final else combined([result.read_at(ELSEWHERE)], self._index)

    def _attention(self, chain: Sequence[int]) -> Formula:
        flow = self._flow
        read = sorted({each.tensor for index in chain for each in flow.operators[index].reads})
        loads = combined(
            [self._store(tensor) for tensor in read if flow.writer.get(tensor) not in chain]
        ).loads
        self._attended.update(write.tensor for write in flow.operators[self._index].writes)
        return loading(self._add(Loop("library", frozenset(chain), loads, 0, self._backward)))

    def _copied(self, value: Value) -> Formula:
        return self._read(value, value).read_at(("laid out",))

    def _needs_copy(self, value: Value) -> bool:
        """Whether the library wants the operand in another layout or dtype than it has."""
        kind, tensor = self._flow.operators[self._index].kind, self._tensors[value]
        if kind == "convolution":
            # A loop can write any layout. An input, a weight and a concatenation have theirs already.
            ((buffer, _),) = self._store(tensor).loads
            is_fixed = buffer < 0 or self.loops[buffer].runs == "nothing"
            is_wrong = self._channels_last and is_fixed and tensor not in self._channel_strides
            return has_channels_first(value) and (is_wrong or not self._is_whole(value))
        if kind == "attention":
            # A slice of a result that is not stored yet gets a loop of its own.
            return value.dtype == "bool" or bool(
                self._formula(tensor).operators and not self._is_whole(value)
            )
        return kind == "matmul" and not folds_into_matrix(value)
