"""Peaks of common processors: dense figures for one chip or socket, as their makers state them."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from reportgen.options import Bytes, Options, quantity

PresetName = Literal[
    "a100", "a100-40gb", "a100-pcie", "h100", "h100-pcie", "h100-nvl", "h200", "h200-nvl", "b200", "l40s", "l4",
    "v100", "v100-pcie", "v100s", "t4", "rtx4090", "mi250", "mi250x", "mi300x", "mi325x", "mi355x",
    "tpu-v5e", "tpu-v6e", "xeon-8480", "epyc-9654",
]  # fmt: skip


class OwnHardware(Options, frozen=True):
    peak: Annotated[float, quantity("flops/s"), Meta(ge=1, le=1e30, description="Such as `312 TFLOP/s`.")]
    bandwidth: Annotated[float, quantity("bytes/s"), Meta(ge=1, le=1e30, description="Such as `1.5 TB/s`.")]
    on_chip: Annotated[
        Bytes | None,
        Meta(
            description="One core's fast memory, for the tiles and rows of `epilogue`. By default unlimited."
        ),
    ] = None
    name: Annotated[str, Meta(max_length=80, description="What the report calls it.")] = "custom"


class Identity(NamedTuple):
    """How a trace describes the device."""

    name: str
    """A pattern for its name."""
    units: int
    """Streaming multiprocessors or compute units."""
    memory_gib: tuple[int, ...]


class Preset(NamedTuple):
    tflops: Mapping[str, float]
    """By precision: a dtype, `tf32`, `float8` or `float4`."""
    gb_per_s: float
    on_chip_kib: int
    """Of one core. For NVIDIA, the shared memory of a thread block, as CUTLASS lists it."""
    source: str
    identity: Identity | None = None
    cache_mib: int = 0
    """The last cache before memory. A tensor that fits in it can be read faster than the bandwidth allows."""


def _peaks(single: float, half: float, **others: float) -> dict[str, float]:
    return {"float32": single, "float16": half, "bfloat16": half, **others}


def _nvidia(part: str) -> str:
    return f"NVIDIA's {part} figures; shared memory"


_A100 = _peaks(19.5, 312, float64=19.5, tf32=156, int8=624)
_HOPPER_SXM = _peaks(67, 989.5, float64=67, tf32=494.5, float8=1979, int8=1979)
_HOPPER_PCIE = _peaks(51, 756.5, float64=51, tf32=378, float8=1513, int8=1513)
_HOPPER_NVL = _peaks(60, 835.5, float64=60, tf32=417.5, float8=1670.5, int8=1670.5)
_B200 = _peaks(75, 2250, float64=37, tf32=1125, float8=4500, int8=4500, float4=9000)
_L40S = _peaks(91.6, 362.05, tf32=183, float8=733, int8=733)
_L4 = _peaks(30.3, 121, tf32=60, float8=242.5, int8=242.5)
_RTX4090 = _peaks(82.6, 165.2, tf32=82.6, float8=330.3, int8=660.6)
_V100 = {"float32": 15.7, "float16": 125, "float64": 7.8}
_V100_PCIE = {"float32": 14, "float16": 112, "float64": 7.0}
_V100S = {"float32": 16.4, "float16": 130, "float64": 8.2}
_T4 = {"float32": 8.1, "float16": 65, "int8": 130}
_MI250 = _peaks(45.3, 181, float64=45.3, int8=181)
_MI250X = _peaks(47.9, 191.5, float64=47.9, int8=191.5)
_CDNA3 = _peaks(163.4, 1307.4, float64=163.4, tf32=653.7, float8=2614.9, int8=2614.9)
_MI355X = _peaks(157.3, 2516.6, float64=78.6, float8=5033.2, int8=5033.2, float4=10066.3)

# Where two parts have the same units and memory, the more common one comes first.
# CUDA reports a cache of 60 MiB for the Hopper parts with 94 GB or more, though many tables give them 50.
PRESETS: dict[PresetName, Preset] = {
    "a100": Preset(_A100, 2039, 163, _nvidia("A100 80GB SXM"), Identity("A100(?!.*(PCIe|40GB))", 108, (80,)), 40),
    "a100-40gb": Preset(_A100, 1555, 163, _nvidia("A100 40GB"), Identity("A100(?!.*80GB)", 108, (40,)), 40),
    "a100-pcie": Preset(_A100, 1935, 163, _nvidia("A100 80GB PCIe"), Identity("A100.*PCIe", 108, (80,)), 40),
    "h100": Preset(_HOPPER_SXM, 3350, 227, _nvidia("H100 SXM"), Identity("H100(?!.*(PCIe|NVL))", 132, (80,)), 50),
    "h100-pcie": Preset(_HOPPER_PCIE, 2000, 227, _nvidia("H100 PCIe"), Identity("H100.*PCIe", 114, (80,)), 50),
    "h100-nvl": Preset(_HOPPER_NVL, 3900, 227, _nvidia("H100 NVL"), Identity("H100.*NVL", 132, (94,)), 60),
    "h200": Preset(_HOPPER_SXM, 4800, 227, _nvidia("H200 SXM"), Identity("H200(?!.*NVL)", 132, (141,)), 60),
    "h200-nvl": Preset(_HOPPER_NVL, 4800, 227, _nvidia("H200 NVL"), Identity("H200.*NVL", 132, (141,)), 60),
    "b200": Preset(_B200, 7700, 227, _nvidia("HGX B200"), Identity("B200", 148, (180,)), 126),
    "l40s": Preset(_L40S, 864, 99, _nvidia("L40S"), Identity("L40S", 142, (45, 48)), 96),
    "l4": Preset(_L4, 300, 99, _nvidia("L4"), Identity("L4", 58, (22, 24)), 48),
    "v100": Preset(_V100, 900, 96, _nvidia("V100 SXM2"), Identity("V100(?!.*PCIe)", 80, (16, 32)), 6),
    "v100-pcie": Preset(_V100_PCIE, 900, 96, _nvidia("V100 PCIe"), Identity("V100(?!S).*PCIe", 80, (16, 32)), 6),
    "v100s": Preset(_V100S, 1134, 96, _nvidia("V100S PCIe"), Identity("V100S", 80, (32,)), 6),
    "t4": Preset(_T4, 320, 64, _nvidia("T4"), Identity("T4", 40, (15, 16)), 4),
    "rtx4090": Preset(
        _RTX4090, 1008, 99, "NVIDIA's RTX 4090 figures, FP32 accumulation; shared memory",
        Identity("RTX 4090(?! (D|Laptop))", 128, (24,)), 72,
    ),
    "mi250": Preset(
        _MI250, 1638, 64, "AMD's MI250 figures, halved for the one die that is a device; LDS",
        Identity("MI250|MI210", 104, (64,)), 8,
    ),
    # ROCm may call either part "MI250X/MI250". Then the units tell them apart.
    "mi250x": Preset(
        _MI250X, 1638, 64, "AMD's MI250X figures, halved for the one die that is a device; LDS",
        Identity("MI250X", 110, (64,)), 8,
    ),
    "mi300x": Preset(_CDNA3, 5300, 64, "AMD's MI300X figures; LDS", Identity("MI300X", 304, (192,)), 256),
    "mi325x": Preset(_CDNA3, 6000, 64, "AMD's MI325X figures; LDS", Identity("MI325X", 304, (256,)), 256),
    "mi355x": Preset(_MI355X, 8000, 160, "AMD's MI355X figures; LDS", Identity("MI355X", 256, (288,)), 256),
    "tpu-v5e": Preset({"bfloat16": 197, "int8": 393}, 819, 128 * 1024, "Cloud TPU v5e documentation; VMEM from JAX"),
    "tpu-v6e": Preset({"bfloat16": 920, "int8": 1840}, 1640, 128 * 1024, "JAX's table of TPU v6e figures; VMEM"),
    "xeon-8480": Preset(
        {"float32": 7.168, "bfloat16": 114.688, "float64": 3.584}, 307.2, 2048,
        "Derived: 56 cores × 2.0 GHz × 64 FLOP (AVX-512) or 1,024 (AMX); 8 channels of DDR5-4800; L2",
    ),
    "epyc-9654": Preset(
        {"float32": 7.3728, "bfloat16": 14.7456, "float64": 3.6864}, 460.8, 1024,
        "Derived: 96 cores × 2.4 GHz × 32 FLOP (64 in bfloat16); 12 channels of DDR5-4800; L2",
    ),
}  # fmt: skip

_LINKS = ((("h100", "h200", "b200", "mi3"), 55), (("v100", "t4"), 12))
"""PCIe 5.0, as measured on an H100, and PCIe 3.0. Each has 16 lanes."""
_NAMES_NO_PART = ("", "AMD Radeon Graphics")
_MEMORY_TOLERANCE = 0.04
"""The driver keeps a little of the memory for itself."""


def link_gb_per_s(device: str) -> int:
    """What a copy between pinned memory and the device reaches. An unknown device is given PCIe 4.0."""
    return next((rate for names, rate in _LINKS if device.startswith(names)), 25)


def precision_of(dtype: str) -> str:
    """The key of `Preset.tflops` for a dtype: all the 8-bit floats have one peak."""
    family = dtype.partition("_")[0]
    return "int8" if family in ("uint8", "qint8", "quint8") else family


def recognise(name: str, units: int | None, memory_bytes: int | None) -> PresetName | None:
    """The preset for a device of a trace. A slice of a GPU has fewer units than its name says, and gets none."""
    nameless = name.strip() in _NAMES_NO_PART
    if nameless and not (units and memory_bytes):
        return None
    for preset_name, preset in PRESETS.items():
        if (known := preset.identity) is None or units not in (None, known.units):
            continue
        fits = not memory_bytes or any(
            abs(memory_bytes / 2**30 / size - 1) < _MEMORY_TOLERANCE for size in known.memory_gib
        )
        if fits and (nameless or re.search(rf"\b({known.name})\b", name, re.IGNORECASE)):
            return preset_name
    return None
