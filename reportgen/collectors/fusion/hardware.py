"""The peaks and the memory of the hardware, and how much of both a real run gets."""

from collections import Counter
from collections.abc import Sequence

from reportgen.collectors.fusion.facts import Graph, Hardware
from reportgen.collectors.fusion.options import DEFAULT, FusionOptions
from reportgen.collectors.fusion.trace import Allocation
from reportgen.roofline import rates
from reportgen.roofline.hardware import PRESETS, OwnHardware, Preset, precision_of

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
