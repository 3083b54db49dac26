"""The time of a partition on a GPU, at the rates that real kernels reach."""

from collections.abc import Sequence
from typing import NamedTuple

from reportgen.collectors.fusion.dataflow import Dataflow, Group
from reportgen.collectors.fusion.facts import Hardware, Operator
from reportgen.collectors.fusion.trace import Trace
from reportgen.roofline import rates
from reportgen.roofline.calls import Call
from reportgen.roofline.costs import recomputed_macs_of

# How much longer than at its rate a kernel takes, from the traces that gave the rates, before and after each fix.
_CHANNELS_FIRST: dict[rates.Kernel, float] = {
    "convolution": 1.7,
    "tf32_convolution": 1.3,
    "depthwise_convolution": 4.0,
}
_BATCH_NORM_WITHOUT_CUDNN = 2.2
"""With its channels first, in bfloat16."""


class Work(NamedTuple):
    """How a GPU runs one operator."""

    kernel: rates.Kernel
    share: float = 1
    """Of its counted FLOPs, how many the kernel does."""
    slowdown: float = 1


def work_of(trace: Trace, operator: Operator, call: Call) -> Work:
    kernel = rates.kernel_of(operator.kind, operator.precision)
    if operator.kind == "attention":
        share = 1 + recomputed_macs_of(call, operator.kind) / max(operator.macs, 1)
        has_mask = any(map(call.args.get, ("attn_mask", "attn_bias")))
        has_dropout = call.module in trace.attention_with_dropout
        kernel = rates.attention_kernel(operator.precision, has_dropout, has_mask)
        return Work(kernel, share / 2 if call.args.get("is_causal") else share)
    if operator.kind == "convolution":
        if call.args.get("groups", 1) > 1 and call.args["weight"].shape[1] == 1:
            kernel = "depthwise_convolution"
        return Work(kernel, slowdown=_CHANNELS_FIRST.get(kernel, 1) if _has_channels_first(call) else 1)
    if operator.kind == "normalisation" and "batch_norm" in call.target:
        is_slow = operator.dtype == "bfloat16" and _has_channels_first(call)
        return Work("batch_statistics", slowdown=_BATCH_NORM_WITHOUT_CUDNN if is_slow else 1)
    if kernel == "product" and operator.kind == "matmul" and call.result.item_bytes == 2:
        # The side that runs along memory counts. A vector has kernels of its own.
        matrices = [each.layout for each in (*call.inputs, call.result) if len(each.layout) > 1]
        if any(size % 8 for layout in matrices for size, stride in layout if stride == 1):
            return Work("unaligned_product")
    return Work(kernel)


def _has_channels_first(call: Call) -> bool:
    """A convolution runs with its channels last if its input or its weight has them so."""
    images = [each for each in call.inputs if len(each.shape) > 3]
    return not any(each.strides[1] == 1 < min(each.shape[1], max(each.shape[2:])) for each in images)


def achieved_us(
    flow: Dataflow, work: Sequence[Work], groups: Sequence[Group], hardware: Hardware, *, is_compiled: bool
) -> float:
    """Without the cost of starting the kernels. A fused group runs as its heaviest product, or as compiled code."""
    total, peaks = 0.0, (hardware.peak_flops_per_s, hardware.bytes_per_s)
    for members in (group.operators for group in groups):
        main = max(members, key=lambda index: flow.operators[index].macs)
        kernel, _, slowdown = (
            work[main] if len(members) == 1 or flow.operators[main].macs else Work("compiled")
        )
        if is_compiled:
            # Inductor chooses the layouts and pads the products.
            kernel, slowdown = "product" if kernel == "unaligned_product" else kernel, 1
        flops = sum(hardware.flops_at_peak(flow.operators[index]) * work[index].share for index in members)
        time_us = rates.realistic_us(kernel, flops, flow.external_bytes(members), *peaks)
        total += slowdown * (time_us - rates.START_US)
    return total
