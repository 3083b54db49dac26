"""Rooflines of common processors: dense peaks of one chip or socket, as their makers state them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from reportgen.collectors.fusion.facts import Graph, Hardware
from reportgen.collectors.fusion.options import OwnHardware, PresetName

DEFAULT: PresetName = "a100"


class Preset(NamedTuple):
    tflops: Mapping[str, float]
    """By dtype. The first stands in for those that have no figure."""
    gb_per_s: float
    on_chip_kib: int
    """Of one core. For NVIDIA, the shared memory of a thread block, as CUTLASS lists it."""
    source: str


def _peaks(single: float, half: float, **others: float) -> dict[str, float]:
    return {"float32": single, "float16": half, "bfloat16": half, **others}


PRESETS: dict[PresetName, Preset] = {
    "a100": Preset(
        _peaks(19.5, 312, float64=19.5, int8=624), 2039, 163, "NVIDIA's A100 80GB SXM figures; shared memory"
    ),
    "h100": Preset(
        _peaks(67, 989.5, float64=67, int8=1979), 3350, 227, "NVIDIA's H100 SXM figures; shared memory"
    ),
    "h200": Preset(
        _peaks(67, 989.5, float64=67, int8=1979), 4800, 227, "NVIDIA's H200 SXM figures; shared memory"
    ),
    "v100": Preset(
        {"float32": 15.7, "float16": 125, "float64": 7.8},
        900,
        96,
        "NVIDIA's V100 SXM2 figures; shared memory",
    ),
    "t4": Preset({"float32": 8.1, "float16": 65, "int8": 130}, 320, 64, "NVIDIA's T4 figures; shared memory"),
    "rtx4090": Preset(
        _peaks(82.6, 165.2), 1008, 99, "NVIDIA's RTX 4090 figures, FP32 accumulation; shared memory"
    ),
    "mi300x": Preset(
        _peaks(163.4, 1307.4, float64=163.4, int8=2614.9), 5300, 64, "AMD's MI300X figures; LDS"
    ),
    "tpu-v5e": Preset(
        {"bfloat16": 197, "int8": 393}, 819, 128 * 1024, "Cloud TPU v5e documentation; VMEM from JAX"
    ),
    "tpu-v6e": Preset(
        {"bfloat16": 920, "int8": 1840}, 1640, 128 * 1024, "JAX's table of TPU v6e figures; VMEM"
    ),
    "xeon-8480": Preset(
        {"float32": 7.168, "bfloat16": 114.688, "float64": 3.584},
        307.2,
        2048,
        "Derived: 56 cores × 2.0 GHz × 64 FLOP (AVX-512) or 1,024 (AMX); 8 channels of DDR5-4800; L2",
    ),
    "epyc-9654": Preset(
        {"float32": 7.3728, "bfloat16": 14.7456, "float64": 3.6864},
        460.8,
        1024,
        "Derived: 96 cores × 2.4 GHz × 32 FLOP (64 in bfloat16); 12 channels of DDR5-4800; L2",
    ),
}


def working_dtype(graph: Graph) -> str:
    """The dtype in which most of the arithmetic is done."""
    flops: Counter[str] = Counter()
    for operator in graph.operators:
        flops[operator.dtype] += operator.flops
    dtype = flops.most_common(1)[0][0]
    # Products of int8 matrices accumulate into int32.
    return "int8" if dtype == "int32" else dtype


def hardware_for(chosen: PresetName | OwnHardware | None, dtype: str) -> Hardware:
    if isinstance(chosen, OwnHardware):
        return Hardware(chosen.name, float(chosen.peak), float(chosen.bandwidth), chosen.on_chip)
    preset = PRESETS[chosen or DEFAULT]
    rated = dtype if dtype in preset.tflops else next(iter(preset.tflops))
    return Hardware(
        name=chosen or DEFAULT,
        peak_flops_per_s=preset.tflops[rated] * 1e12,
        bytes_per_s=preset.gb_per_s * 1e9,
        on_chip_bytes=preset.on_chip_kib * 1024,
        dtype=rated,
        source=preset.source,
        default=chosen is None,
    )
