"""FLOPs of one call from its input shapes, counted as `torch.utils.flop_counter` does: two for each
multiply-add, and attention in full even where it is causal.

Only one operator of each chain of calls is listed (`addmm`, not the `linear` round it), so sums count once.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any

from reportgen.collectors.kineto.rank.values import Dims, listed

Rule = Callable[[Sequence[Dims], Sequence[Any]], int]
_ATTENTION = re.compile(
    r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?$"
)


def _product(first: int) -> Rule:
    return lambda inputs, concrete: 2 * prod(inputs[first]) * inputs[first + 1][-1]


def _convolution(inputs: Sequence[Dims], concrete: Sequence[Any]) -> int:
    image, weight = inputs[:2]
    sides = image[2:]
    if concrete[6] != "True":
        stride, padding, dilation = ((listed(value) * len(sides))[: len(sides)] for value in concrete[3:6])
        sides = tuple(
            (side + 2 * int(pad) - int(gap) * (kernel - 1) - 1) // int(step) + 1
            for side, kernel, step, pad, gap in zip(sides, weight[2:], stride, padding, dilation, strict=True)
        )
    return 2 * image[0] * prod(weight) * prod(sides)


def _convolution_backward(inputs: Sequence[Dims], concrete: Sequence[Any]) -> int:
    gradient, image, weight = inputs[:3]
    for_image, for_weight, _ = listed(concrete[10])
    sides = (image if concrete[7] == "True" else gradient)[2:]
    return 2 * image[0] * prod(weight) * prod(sides) * (bool(for_image) + bool(for_weight))


def _attention(inputs: Sequence[Dims], concrete: Sequence[Any]) -> int:
    query, key, value = inputs[:3]
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward(inputs: Sequence[Dims], concrete: Sequence[Any]) -> int:
    query, key, value = inputs[1:4]
    return 2 * prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"), _product(0)),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::_addmm_activation"), _product(1)),
    "aten::convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
}


def rule_for(operator: str) -> Rule | None:
    if found := _ATTENTION.match(operator):
        return _attention_backward if found[3] else _attention
    return _RULES.get(operator)


def flops(operator: str, inputs: Sequence[Dims | None], concrete: Sequence[Any]) -> float | None:
    """None where the trace does not say enough, as for a convolution without its strides."""
    if rule := rule_for(operator):
        with suppress(LookupError, ValueError, TypeError, ArithmeticError):
            count = float(rule([each or () for each in inputs], concrete))
            return count if 0 < count < 1e30 else None
    return None
