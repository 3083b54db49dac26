"""What both readers of an exported program share: its module stacks, branches, loops and `vmap`. It needs no torch."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal

from reportgen.collectors.fusion.facts import Decision, Node
from reportgen.collectors.fusion.trace import Source, Trace
from reportgen.roofline import aten, costs
from reportgen.roofline.calls import Call, Declared, Value, values_in

Block = Callable[[Sequence[Any]], Sequence[Any]]
"""Records the calls of a subgraph on these operands, and gives its results."""

_LOOPS = ("higher_order.scan", "higher_order.map_impl")
WITH_SUBGRAPH = (
    "higher_order.wrap_with_set_grad_enabled",
    "higher_order.wrap_with_autocast",
    "higher_order.cond",
    *_LOOPS,
)


class Program:
    """Fills a trace, node by node."""

    def __init__(self, method: Literal["export", "pt2"]) -> None:
        self.trace = Trace(method, caveats=["exported"])
        self._parameters: dict[str, int] = {}
        self._mapped: dict[Value, dict[int, int]] = {}
        """For a tensor inside `vmap`, the size of each level. The graph leaves these out of its shape."""

    def declare(self, value: Value, role: str, identity: str) -> None:
        """`role` is as the program's signature names it. Tied weights have one `identity`."""
        self.trace.sources[value] = Source("input" if role == "user_input" else "weight", identity)
        if role == "user_input":
            self.trace.nodes.append(Node(identity, "input"))
        elif role == "parameter":
            self._parameters[identity] = value.elements

    def finish(self, outputs: object) -> Trace:
        self.trace.parameters, self.trace.outputs = sum(self._parameters.values()), list(values_in(outputs))
        self.trace.nodes.append(Node("output", "output"))
        return self.trace

    def module(self, stack: Iterable[tuple[str, str]]) -> str:
        """Notes the paths and classes of a node's module stack, and gives the innermost path."""
        innermost = ""
        for path, qualified_class in stack:
            if not path.startswith("_empty_nn_module_stack"):
                # torch 2.5 starts each path with the variable that held the model.
                path = re.sub(r"^L\['\w+'\]\.?", "", path)
                self.trace.classes.setdefault(path, qualified_class.rpartition(".")[2])
                innermost = path
        return innermost

    def add(self, name: str, call: Call) -> tuple[Value, ...]:
        """Gives the outputs that later nodes must read."""
        if call.target == "higher_order.flex_attention":
            # It has no schema, so the graph gives its arguments no names.
            call = replace(call, args=dict(zip(("query", "key", "value"), call.inputs, strict=False)))
        if call.outputs or aten.works_without_result(call.target, call.args):
            self.trace.calls.append(replace(self._at_full_size(call), node=len(self.trace.nodes)))
            self.trace.nodes.append(Node(name, call.target))
            return self.trace.calls[-1].outputs
        return ()

    def follow(self, name: str, call: Call, after_block: Sequence[Any], block: Block) -> Sequence[Any]:
        """A call of `WITH_SUBGRAPH`. `block` is its first subgraph, and `after_block` the arguments after it."""
        if call.target in _LOOPS:
            return self._loop(name, call, after_block, block)
        if call.target == "higher_order.cond":
            # It holds both branches and no values to choose by.
            self.trace.decisions.append(Decision(name, "torch.cond", "branch", ("True",), "assumed"))
            return block(after_block[-1])
        return block(after_block)

    def _loop(self, name: str, call: Call, operands: Sequence[Any], block: Block) -> list[Value]:
        """A `scan` carries a state from round to round, and a `map` does not. Both stack their other results."""
        state, stacked, fixed = operands[:3] if call.target == "higher_order.scan" else ([], *operands[:2])
        rounds = []
        for index in range(stacked[0].shape[0]):
            rows = [self._row(name, each, index, call.module) for each in stacked]
            results = block([*state, *rows, *fixed])
            state = results[: len(state)]
            rounds.append(results[len(state) :])
        outputs = list(state)
        for place, whole in enumerate(call.outputs[len(state) :]):
            parts = {"tensors": [each[place] for each in rounds]}
            outputs += self.add(name, Call("aten.stack.default", parts, (whole,), call.module))
        return outputs

    def _row(self, name: str, whole: Value, index: int, module: str) -> Value:
        row = Value(whole.shape[1:], whole.strides[1:], whole.dtype, whole.offset + index * whole.strides[0])
        return self.add(
            name, Call("aten.select.int", {"self": whole, "dim": 0, "index": index}, (row,), module)
        )[0]

    def _at_full_size(self, call: Call) -> Call:
        """Inside `vmap` the graph shows the work on one member, which is done for all."""
        levels = {level: size for each in call.inputs for level, size in self._mapped.get(each, {}).items()}
        if call.target.endswith(("._add_batch_dim", "._remove_batch_dim")):
            source, *numbers = call.args.values()
            if call.target.endswith("._add_batch_dim"):
                levels[numbers[1]] = source.shape[numbers[0]]
            else:
                levels.pop(numbers[0], None)
            call = replace(call, target="aten.alias.default", args={"self": source})
        if not levels:
            return call
        members, kind = prod(levels.values()), aten.kind_of(call)
        outputs = tuple(replace(each, stored_bytes=each.size_bytes * members) for each in call.outputs)
        self._mapped.update(dict.fromkeys(outputs, levels))
        cost = Declared(
            kind, members * costs.macs_of(call, kind), members * costs.pointwise_flops_of(call, kind)
        )
        return replace(call, outputs=outputs, declared=cost)
