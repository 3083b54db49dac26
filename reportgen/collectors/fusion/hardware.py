"""The peaks and the memory of the hardware, and how much of both a real run gets."""

from collections import Counter
from collections.abc import Sequence

from reportgen.collectors.fusion.facts import Graph, Hardware
from reportgen.collectors.fusion.options import DEFAULT, LIVE, FusionOptions
from reportgen.collectors.fusion.trace import Allocation
from reportgen.roofline import rates
from reportgen.roofline.hardware import PRESETS, OwnHardware, Preset, PresetName, precision_of

_CONTEXT_BYTES = 3 * 2**29
"""What the driver, the CUDA context and the workspaces of libraries take of a GPU's nominal memory."""
_CACHED_SHARE = 0.2
"""What the allocator's segments hold beyond the tensors that a step makes and frees."""
_TPU_MEMORY_GIB = {"tpu-v5e": (16,), "tpu-v6e": (32,)}
_WIDER = {"float4": "float8", "float8": "bfloat16", "tf32": "float32"}


def precisions_of(graph: Graph) -> list[str]:
    """The precision in which most of the arithmetic is done, then those of the other products."""
    flops: Counter[str] = Counter()
    for operator in graph.operators:
        flops[operator.precision or precision_of(operator.dtype)] += operator.flops
    return [flops.most_common(1)[0][0], *sorted({operator.precision for operator in graph.operators} - {""})]


def hardware_for(
    chosen: PresetName | OwnHardware | None, precisions: Sequence[str], options: FusionOptions = LIVE
) -> Hardware:
    memory_bytes = memory_bytes_of(chosen, options)
    if isinstance(chosen, OwnHardware):
        peak, bandwidth = float(chosen.peak), float(chosen.bandwidth)
        return Hardware(
            chosen.name,
            peak,
            bandwidth,
            chosen.on_chip,
            memory_bytes=memory_bytes,
            launch_us=options.launch_cost,
        )
    preset = PRESETS[chosen or DEFAULT]
    main = _rated(precisions[0], preset)
    usual_launch_us = rates.START_US if preset.identity else None
    return Hardware(
        name=chosen or DEFAULT,
        peak_flops_per_s=preset.tflops[main] * 1e12,
        bytes_per_s=preset.gb_per_s * 1e9,
        on_chip_bytes=preset.on_chip_kib * 1024,
        dtype=main,
        source=preset.source,
        default=chosen is None,
        other_peaks={
            each: preset.tflops[_rated(each, preset)] * 1e12
            for each in precisions
            if _rated(each, preset) != main
        },
        memory_bytes=memory_bytes,
        memory_sizes=() if options.device_memory else _memory_sizes(chosen or DEFAULT),
        launch_us=usual_launch_us if options.launch_cost is None else options.launch_cost,
    )


def memory_bytes_of(chosen: PresetName | OwnHardware | None, options: FusionOptions) -> int | None:
    """None for a CPU and for the user's own hardware, unless `device_memory` gives it.

    Of a preset's sizes it is the smallest, so that what fits there runs on any such device.
    """
    if options.device_memory or isinstance(chosen, OwnHardware):
        return options.device_memory or None
    return min(_memory_sizes(chosen or DEFAULT), default=None)


def _memory_sizes(name: PresetName) -> tuple[int, ...]:
    identity = PRESETS[name].identity
    return tuple(gib * 2**30 for gib in (identity.memory_gib if identity else _TPU_MEMORY_GIB.get(name, ())))


def allowed_bytes(capacity: int, allocations: Sequence[Allocation], options: FusionOptions) -> int:
    """The part of a GPU's memory that tensors cannot use. `device_memory` alone does not say that it is a GPU's."""
    if not options.wants_gpu_kernels and (options.hardware or options.device_memory):
        return 0
    lasting = sum(each.size_bytes for each in allocations if each.role in ("weights", "optimizer"))
    rest = max(capacity - _CONTEXT_BYTES - lasting, 0)
    return min(_CONTEXT_BYTES + round(rest * _CACHED_SHARE / (1 + _CACHED_SHARE)), capacity)


def is_gpu(hardware: Hardware) -> bool:
    """The user's own hardware has no precision, whatever it is called."""
    return bool(hardware.dtype) and any(
        name == hardware.name and each.identity for name, each in PRESETS.items()
    )


def _rated(precision: str, preset: Preset) -> str:
    """Hardware without a precision runs it in the next wider one. Failing that, its first peak stands in."""
    while precision not in preset.tflops and precision in _WIDER:
        precision = _WIDER[precision]
    return precision if precision in preset.tflops else next(iter(preset.tflops))
