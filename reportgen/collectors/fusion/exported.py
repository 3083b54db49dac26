"""Capture by `torch.export`, whose nodes are ATen calls that already carry their shapes."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from reportgen.collectors.fusion.facts import Node
from reportgen.collectors.fusion.fake_copy import FakeCopy
from reportgen.collectors.fusion.tensors import known, named_arguments, registered_cost, tensors_in, value_of
from reportgen.collectors.fusion.trace import GRAPH_WRAPPERS, Source, Trace, operands_of
from reportgen.roofline.aten import works_without_result
from reportgen.roofline.calls import Call, Declared, Opaque, Value, values_in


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


def read_program(program: ExportedProgram, root: str = "") -> Trace:
    trace = Trace("export", caveats=["exported"])
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    operands = [_described(node.meta.get("val")) for node in placeholders]
    parameters: dict[str, int] = {}
    for spec, node, value in zip(program.graph_signature.input_specs, placeholders, operands, strict=True):
        if not isinstance(value, Value):
            continue
        if spec.kind == InputKind.USER_INPUT:
            trace.sources[value] = Source("input", node.name)
            trace.nodes.append(Node(node.name, "input"))
        elif spec.kind == InputKind.PARAMETER:
            identity = str(id(program.state_dict[spec.target]))
            trace.sources[value] = Source("weight", identity)
            parameters[identity] = value.elements
    trace.parameters = sum(parameters.values())
    trace.outputs = list(values_in(_walk(program.graph_module, operands, trace, root)))
    trace.nodes.append(Node("output", "output"))
    return trace


def _walk(module: fx.GraphModule, operands: Sequence[object], trace: Trace, root: str) -> Any:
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
        elif node.target.__name__ in GRAPH_WRAPPERS:
            block, *inner = (argument for argument in node.args if isinstance(argument, fx.Node))
            subgraph = getattr(module, str(block.target))
            results[node] = _walk(subgraph, [results[each] for each in inner], trace, root)
        elif node.target is torch.ops.higher_order.cond:
            trace.take_true_branch(node.name)
            _, if_true, _, inner = node.args
            branch_operands = fx.node.map_arg(inner, results.__getitem__)
            results[node] = _walk(getattr(module, if_true.target), branch_operands, trace, root)
        else:
            results[node] = _described(node.meta.get("val"))
            outputs = tuple(values_in(results[node]))
            is_operator = isinstance(node.target, torch._ops.OpOverload)
            target = str(node.target) if is_operator else f"higher_order.{node.target.__name__}"
            args = operands_of(
                target, named_arguments(node.target, node.args, node.kwargs, results.__getitem__)
            )
            if outputs or works_without_result(target, args):
                cost = _registered_cost(node) if is_operator and all(each.sized for each in outputs) else None
                trace.calls.append(
                    Call(target, args, outputs, _module(node, root, trace), len(trace.nodes), cost)
                )
                trace.nodes.append(Node(node.name, target))
    return ()


def _registered_cost(node: fx.Node) -> Declared | None:
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
    return registered_cost(node.target, args, kwargs, node.meta.get("val"))


def _described(example: object) -> object:
    if isinstance(example, torch.Tensor):
        return value_of(example)
    if isinstance(example, list | tuple):
        return [_described(item) for item in example]
    number = known(example)
    return number if isinstance(number, int | float) else Opaque()


def _module(node: fx.Node, root: str, trace: Trace) -> str:
    stack = node.meta.get("nn_module_stack", {}).values()
    return trace.enter((path.removeprefix(root).removeprefix("."), str(kind)) for path, kind in stack)
