"""Costs that a config declares for custom operators."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta

from reportgen.options import Options
from reportgen.roofline.calls import Call, Declared


class OwnCost(Options, frozen=True):
    macs: Annotated[float, Meta(ge=0, le=1e24, description="Multiply-adds of its matmuls.")] = 0
    flops: Annotated[float, Meta(ge=0, le=1e24, description="Its other arithmetic.")] = 0
    per: Annotated[
        Literal["call", "output_element", "input_element"],
        Meta(description="What the figures are for: a call, or an element of its first output or input."),
    ] = "call"


def operator_name(spelling: str) -> str:
    """`mylib.op`, from `mylib::op`, `mylib.op.default` or `torch.ops.mylib.op`."""
    return ".".join(spelling.strip().removeprefix("torch.ops.").replace("::", ".").split(".")[:2])


def with_declared_cost(call: Call, costs: Mapping[str, OwnCost]) -> Call:
    """`costs` is keyed by `operator_name`. An operator with products counts as one, and any other as pointwise."""
    if (cost := costs.get(operator_name(call.target))) is None:
        return call
    first_input = (call.inputs or [call.result])[0]
    count = {"call": 1, "output_element": call.result.elements, "input_element": first_input.elements}[
        cost.per
    ]
    kind: Literal["matmul", "pointwise"] = "matmul" if cost.macs else "pointwise"
    return replace(call, declared=Declared(kind, round(cost.macs * count), round(cost.flops * count)))
