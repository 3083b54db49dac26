"""Capture by `torch.export`, whose nodes are ATen calls that already carry their shapes."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from reportgen.collectors.fusion.capture.program import WITH_SUBGRAPH, Program
from reportgen.collectors.fusion.eager.decompositions import declared_cost
from reportgen.collectors.fusion.eager.fake_copy import FakeCopy
from reportgen.collectors.fusion.eager.tensors import known, memory_of, named_arguments, tensors_in, value_of
from reportgen.collectors.fusion.trace import Trace
from reportgen.roofline.calls import Call, Opaque, Value, values_in


class _TensorsOnly(nn.Module):
    """Takes and returns flat tensors, as export refuses objects such as a Hugging Face cache."""

    def __init__(self, twin: FakeCopy) -> None:
        super().__init__()
        self.model = twin.model
        self._example = twin.example.with_tensors

    def forward(self, *x: torch.Tensor) -> list[torch.Tensor]:
        example = self._example(x)
        return list(tensors_in(self.model(*example.args, **example.kwargs)))


def trace_by_export(twin: FakeCopy) -> Trace:
    program = torch.export.export(_TensorsOnly(twin), tuple(twin.inputs), strict=False)
    trace = read_program(program, root="model")
    trace.classes = twin.classes
    return trace


def read_program(exported: ExportedProgram, root: str = "") -> Trace:
    program, placeholders = Program("export"), exported.graph.find_nodes(op="placeholder")
    operands = [_described(node.meta.get("val")) for node in placeholders]
    for spec, node, value in zip(exported.graph_signature.input_specs, placeholders, operands, strict=True):
        if isinstance(value, Value):
            identity = node.name
            if spec.kind == InputKind.PARAMETER:
                # Tied weights share their memory.
                identity = f"{memory_of(exported.state_dict[spec.target])} {value.offset} {value.elements}"
            program.declare(value, spec.kind.name.lower(), identity)
    return program.finish(_walk(program, root, exported.graph_module, operands))


def _walk(program: Program, root: str, module: fx.GraphModule, operands: Sequence[object]) -> Any:
    results: dict[fx.Node, Any] = {}
    remaining = iter(operands)
    for node in module.graph.nodes:
        if node.op == "placeholder":
            results[node] = next(remaining)
        elif node.op == "get_attr":
            results[node] = Opaque()
        elif node.op == "output":
            return fx.node.map_arg(node.args[0], results.__getitem__)
        elif node.target is operator.getitem:
            results[node] = results[node.args[0]][node.args[1]]
        else:
            results[node] = _result(program, root, node, results)
    return ()


def _result(program: Program, root: str, node: Any, results: Mapping[fx.Node, Any]) -> Any:
    described = _described(node.meta.get("val"))
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    stack = node.meta.get("nn_module_stack", {}).values()
    call = Call(
        str(node.target) if is_operator else f"higher_order.{node.target.__name__}",
        named_arguments(node.target, node.args, node.kwargs, results.__getitem__),
        tuple(values_in(described)),
        program.module((path.removeprefix(root).removeprefix("."), str(kind)) for path, kind in stack),
    )
    if call.target in WITH_SUBGRAPH:
        place = next(at for at, each in enumerate(node.args) if getattr(each, "op", "") == "get_attr")
        block = partial(_walk, program, root, getattr(node.graph.owning_module, node.args[place].target))
        return program.follow(node.name, call, list(call.args.values())[place + 1 :], block)
    if is_operator and all(each.sized for each in (*call.inputs, *call.outputs)):
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
        call = replace(call, declared=declared_cost(node.target, args, kwargs, node.meta.get("val")))
    outputs = iter(program.add(node.name, call))
    return pytree.tree_map_only(Value, lambda _: next(outputs), described)


def _described(example: object) -> object:
    if isinstance(example, torch.Tensor):
        return value_of(example)
    if isinstance(example, list | tuple):
        return [_described(item) for item in example]
    number = known(example)
    return number if isinstance(number, int | float) else Opaque()
