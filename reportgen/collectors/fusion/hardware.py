"""The peaks and the memory of the hardware, and how much of both a real run gets."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reportgen.collectors.fusion.dataflow import Dataflow, Group
from reportgen.collectors.fusion.facts import Graph, Hardware, Operator
from reportgen.collectors.fusion.options import DEFAULT, FusionOptions
from reportgen.collectors.fusion.trace import Allocation, Trace
from reportgen.roofline import rates
from reportgen.roofline.calls import Call
from reportgen.roofline.costs import recomputed_macs_of
from reportgen.roofline.hardware import PRESETS, OwnHardware, Preset, precision_of

_CONTEXT_BYTES = 3 * 2**29
"""What the driver, the CUDA context and the workspaces of libraries take of a GPU's nominal memory."""
_CACHED_SHARE = 0.2
"""What the allocator's segments hold beyond the tensors that a step makes and frees."""
_TPU_MEMORY_GIB = {"tpu-v5e": (16,), "tpu-v6e": (32,)}
_WIDER = {"float4": "float8", "float8": "bfloat16", "tf32": "float32"}
# How much longer than at its rate a kernel takes, from the traces that gave the rates, before and after each fix.
_CHANNELS_FIRST: dict[rates.Kernel, float] = {
    "convolution": 1.7,
    "tf32_convolution": 1.3,
    "depthwise_convolution": 4.0,
}
_BATCH_NORM_WITHOUT_CUDNN = 2.2
"""With its channels first, in bfloat16."""


def precisions_of(graph: Graph) -> list[str]:
    """The precision in which most of the arithmetic is done, then those of the other products."""
    flops: Counter[str] = Counter()
    for operator in graph.operators:
        flops[operator.precision or precision_of(operator.dtype)] += operator.flops
    return [flops.most_common(1)[0][0], *sorted({operator.precision for operator in graph.operators} - {""})]


def hardware_for(options: FusionOptions, precisions: Sequence[str]) -> Hardware:
    chosen, capacity, launch_us = options.hardware or DEFAULT, capacity_of(options), options.launch_cost
    if isinstance(chosen, OwnHardware):
        peaks = float(chosen.peak), float(chosen.bandwidth)
        return Hardware(chosen.name, *peaks, chosen.on_chip, memory_bytes=capacity, launch_us=launch_us)
    preset = PRESETS[chosen]
    rated = {each: _rated(each, preset) for each in precisions}
    main = rated[precisions[0]]
    return Hardware(
        name=chosen,
        peak_flops_per_s=preset.tflops[main] * 1e12,
        bytes_per_s=preset.gb_per_s * 1e9,
        on_chip_bytes=preset.on_chip_kib * 1024,
        dtype=main,
        source=preset.source,
        default=options.hardware is None,
        other_peaks={each: preset.tflops[own] * 1e12 for each, own in rated.items() if own != main},
        memory_bytes=capacity,
        memory_sizes=_memory_sizes(options),
        launch_us=rates.START_US if launch_us is None and preset.identity else launch_us,
    )


def capacity_of(options: FusionOptions) -> int | None:
    """Of a preset's sizes it is the smallest, so that what fits there runs on any such device."""
    return options.device_memory or min(_memory_sizes(options), default=None)


def _memory_sizes(options: FusionOptions) -> tuple[int, ...]:
    """There are none for a CPU and for the user's own hardware."""
    name = options.hardware or DEFAULT
    if options.device_memory or isinstance(name, OwnHardware):
        return ()
    identity = PRESETS[name].identity
    return tuple(gib * 2**30 for gib in (identity.memory_gib if identity else _TPU_MEMORY_GIB.get(name, ())))


def allowed_bytes(capacity: int, allocations: Sequence[Allocation], options: FusionOptions) -> int:
    """The part of a GPU's memory that tensors cannot use. `device_memory` alone does not say that it is a GPU's."""
    if not options.wants_gpu_kernels and (options.hardware or options.device_memory):
        return 0
    lasting = sum(each.size_bytes for each in allocations if each.role in ("weights", "optimizer"))
    rest = max(capacity - _CONTEXT_BYTES - lasting, 0)
    return min(_CONTEXT_BYTES + round(rest * _CACHED_SHARE / (1 + _CACHED_SHARE)), capacity)


def _rated(precision: str, preset: Preset) -> str:
    """Hardware without a precision runs it in the next wider one. Failing that, its first peak stands in."""
    while precision not in preset.tflops and precision in _WIDER:
        precision = _WIDER[precision]
    return precision if precision in preset.tflops else next(iter(preset.tflops))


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
