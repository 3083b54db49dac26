"""The cost of a call that the profiler recorded. It goes through the same rules as an operator of a graph."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

from reportgen.roofline import aten, costs, results
from reportgen.roofline.calls import Call, Kind, Value, values_in
from reportgen.roofline.declared import OwnCost, operator_name, with_declared_cost
from reportgen.roofline.signatures import signature_of

_INDUCTOR_KERNEL = re.compile(r"triton_(poi|red|per|tem|for)_")
_LARGEST = 2**63
_FUSED_OPTIMIZERS = {
    "aten::_fused_adam_": (2, 11),
    "aten::_fused_adamw_": (2, 11),
    "aten::_fused_sgd_": (0, 4),
    "aten::_fused_adagrad_": (1, None),
}
"""The states that each keeps for a parameter, and the argument that adds one: `amsgrad` or `momentum`."""
_EXPERTS = aten.names("""
    vllm::inplace_fused_experts vllm::outplace_fused_experts vllm::rocm_aiter_fused_moe aiter::fused_moe_
    sglang::inplace_fused_experts sglang::outplace_fused_experts
""")
"""They all take the tokens, both layers' weights, and the shares and numbers of the chosen experts."""


@dataclass(frozen=True)
class Cost:
    call: Call
    kind: Kind
    macs: int
    flops: int
    """Twice the multiply-adds where there are any, and otherwise the pointwise work."""
    reads: tuple[tuple[Value, int], ...]
    """Each tensor that it reads, with how many of its bytes."""

    @cached_property
    def size_bytes(self) -> int:
        return sum(size for _, size in self.reads) + sum(output.size_bytes for output in self.call.outputs)


def has_rule(operator: str) -> bool:
    return _rule_of(operator) is not None


def _rule_of(operator: str) -> Callable[[str, Sequence[Any]], Cost | None] | None:
    if works_on_lists(operator):
        return _on_lists
    if _INDUCTOR_KERNEL.match(operator):
        return _inductor_kernel
    return _experts if operator in _EXPERTS else _aten if signature_of(operator) else None


def works_on_lists(operator: str) -> bool:
    return operator.startswith(("aten::_foreach_", "aten::_amp_foreach_")) or operator in _FUSED_OPTIMIZERS


def may_multiply_add(operator: str) -> bool:
    """Whether it is a product, a convolution, attention or a recurrent layer."""
    if signature := signature_of(operator):
        kind = aten.kind_of_name(aten.split_target(signature.target)[0])
        return kind in ("matmul", "convolution", "attention", "recurrent")
    return operator.startswith("triton_tem_") or operator in _EXPERTS


def cost_of(operator: str, arguments: Sequence[Any], declared: OwnCost | None = None) -> Cost | None:
    """`arguments` are in order: a `Value` for a tensor, and None where the trace has no value.

    Gives None for an operator without a rule, and where the trace does not say enough for its rule.
    """
    rule = _rule_of(operator)
    with suppress(LookupError, ValueError, TypeError, AttributeError, ArithmeticError, StopIteration):
        cost = rule(operator, arguments) if rule else declared and _declared(operator, arguments, declared)
        if cost and 0 <= cost.flops < _LARGEST and 0 < cost.size_bytes < _LARGEST:
            return cost
    return None


def _aten(operator: str, arguments: Sequence[Any]) -> Cost | None:
    if (signature := signature_of(operator)) is None:
        return None
    args = {name: value for name, value in zip(signature.arguments, arguments, strict=False) if name != "_"}
    if not _lengths_are_known(args):
        return None
    outputs = tuple(signature.results(args))
    if any(size < 0 for output in outputs for size in output.shape):
        return None
    # Packed sequences lie as they do for flash attention, whichever library gets them.
    target = (
        signature.target.replace("_cudnn_", "_flash_") if costs.sequence_offsets(args) else signature.target
    )
    return _cost(Call(target, args, outputs))


def _declared(operator: str, arguments: Sequence[Any], cost: OwnCost) -> Cost:
    """A trace does not list results, so the operator is taken to write one that is like its first input."""
    inputs, name = list(values_in(arguments)), operator_name(operator)
    return _cost(with_declared_cost(Call(name, {"inputs": inputs}, (results.like(inputs[0]),)), {name: cost}))


def _cost(call: Call) -> Cost:
    kind = aten.kind_of(call)
    macs = costs.macs_of(call, kind) + costs.recomputed_macs_of(call, kind)
    return Cost(
        call, kind, macs, 2 * macs or costs.pointwise_flops_of(call, kind), tuple(costs.reads_of(call, kind))
    )


def _lengths_are_known(args: dict[str, Any]) -> bool:
    """Packed sequences keep their lengths in a tensor. They are known only when all have the greatest length."""
    offsets = costs.sequence_offsets(args)
    if offsets is None:
        return True
    longest = args.get("max_k") or args["max_seqlen_k"]
    return bool((offsets.elements - 1) * longest == args["key"].shape[-3])


def _on_lists(operator: str, arguments: Sequence[Any]) -> Cost | None:
    """The operator of the same name, on all the tensors of each list at once."""
    joined = [
        results.dense((sum(part.elements for part in values_in(each)),), each[0].dtype)
        if isinstance(each, tuple)
        else each
        for each in arguments
    ]
    if not isinstance(arguments[0], tuple) or operator == "aten::_foreach_mm":
        return None
    if operator in _FUSED_OPTIMIZERS:
        states, switch = _FUSED_OPTIMIZERS[operator]
        written = (joined[0],) * (1 + states + bool(switch and arguments[switch]))
        reads = tuple((each, each.size_bytes) for each in (*written, joined[1]))
        return Cost(Call(operator, {"self": joined[0]}, written), "pointwise", 0, joined[0].elements, reads)
    return _aten(operator.replace("::_foreach_", "::").replace("_foreach_", "_"), joined)


def _experts(operator: str, arguments: Sequence[Any]) -> Cost:
    """Gated experts. Quantised weights are packed along their last dimension, so the others give the sizes."""
    tokens, first, second, shares = arguments[:4]
    experts, gate_and_up = first.shape[:2]
    macs = shares.elements * tokens.shape[-1] * gate_and_up * 3 // 2
    used = min(shares.elements, experts)
    reads = (
        (tokens, tokens.size_bytes),
        *((each, each.size_bytes // experts * used) for each in (first, second)),
    )
    call = Call(operator, {"inputs": [tokens, first, second]}, (results.like(tokens),))
    return Cost(call, "matmul", macs, 2 * macs, reads)


def _inductor_kernel(operator: str, arguments: Sequence[Any]) -> Cost | None:
    """Its arguments are buffers and then the sizes of its loops. The trace does not say which buffers it writes,
    so each counts once, and one that is both read and written counts too little.
    """
    *inputs, output = buffers = list(values_in(arguments))
    if operator.startswith("triton_tem_"):
        return _product_template(inputs, output) if re.search(r"_(add|b)?mm_", operator + "_") else None
    loops = [each for each in arguments if type(each) is int]
    if not loops and len({each.elements for each in buffers}) > 1:
        return None
    elements = prod(loops) if loops else output.elements
    # A kernel that looks up rows is given the whole table.
    reads = tuple((each, min(each.size_bytes, elements * each.item_bytes)) for each in inputs)
    written = results.dense((min(output.elements, elements),), output.dtype)
    steps = sum(aten.kind_of_name(word) in ("pointwise", "reduction") for word in operator.split("_")[3:])
    kind: Kind = "reduction" if operator.startswith(("triton_red", "triton_per")) else "pointwise"
    return Cost(Call(operator, {"inputs": inputs}, (written,)), kind, 0, elements * steps, reads)


def _product_template(inputs: Sequence[Value], output: Value) -> Cost | None:
    for left, right in pairwise(inputs):
        fits = len(left.shape) == len(right.shape) >= 2 and left.shape[-1] == right.shape[-2]
        if fits and results.product(left, right, None).elements == output.elements:
            return _aten("aten::bmm", [left, right])
    return None
