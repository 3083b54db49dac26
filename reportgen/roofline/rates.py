"""What kernels of each kind really achieve, as shares of the device's peaks, so that they scale with the device.

The source of every figure is the same: traces of 25 workloads on an H100 80GB with torch 2.11, each before and
after its fixes. `python -m benchmarks.predictions --rates` measures them again.
"""

from math import hypot
from typing import Literal, NamedTuple

from reportgen.roofline.calls import Kind

Kernel = Literal[
    "product",
    "tf32_product",
    "float32_product",
    "convolution",
    "tf32_convolution",
    "depthwise_convolution",
    "attention",
    "attention_with_dropout",
    "float32_attention",
    "batch_statistics",
    "normalisation",
    "elementwise",
    "reduction",
    "copy",
    "compiled",
    "fused_optimizer",
]


class Rate(NamedTuple):
    compute: float
    """The share of the peak for its precision that it reaches where arithmetic alone limits it."""
    memory: float
    """Likewise, of the memory's bandwidth."""


START_US = 3.0
"""What a kernel takes on a GPU, with the gap before it, however little it does."""

RATES: dict[Kernel, Rate] = {
    "product": Rate(0.85, 0.90),  # 16 bits or fewer, with aligned sizes
    "tf32_product": Rate(0.64, 0.90),
    "float32_product": Rate(0.73, 0.90),
    "convolution": Rate(0.79, 0.84),  # channels last, like the next two
    "tf32_convolution": Rate(0.61, 0.84),
    "depthwise_convolution": Rate(1, 0.38),
    "attention": Rate(0.40, 0.85),  # of the FLOPs that a causal mask leaves
    "attention_with_dropout": Rate(0.18, 0.85),
    "float32_attention": Rate(0.41, 0.85),
    "batch_statistics": Rate(1, 0.30),  # a batch norm in training, channels last
    "normalisation": Rate(1, 0.54),
    "elementwise": Rate(1, 0.91),
    "reduction": Rate(1, 0.54),
    "copy": Rate(1, 0.75),
    "compiled": Rate(1, 0.78),  # what Inductor makes of the memory-bound operators
    "fused_optimizer": Rate(1, 0.77),
}

_KERNELS: dict[Kind, Kernel] = {
    "matmul": "product",
    "recurrent": "product",
    "convolution": "convolution",
    "attention": "attention",
    "batch_norm": "normalisation",
    "normalisation": "normalisation",
    "pointwise": "elementwise",
    "reduction": "reduction",
    "pooling": "reduction",
    "sort": "reduction",
}
_BY_PRECISION: dict[tuple[Kernel, str], Kernel] = {
    ("product", "tf32"): "tf32_product",
    ("product", "float32"): "float32_product",
    ("convolution", "tf32"): "tf32_convolution",
    ("convolution", "float32"): "tf32_convolution",
    ("attention", "float32"): "float32_attention",
}


def kernel_of(kind: Kind, precision: str) -> Kernel:
    """The usual kernel for an operator of this kind. `precision` is a key of `Preset.tflops`."""
    kernel = _KERNELS.get(kind, "copy")
    return _BY_PRECISION.get((kernel, precision), kernel)


def realistic_us(kernel: Kernel, flops: float, size_bytes: float, peak: float, bandwidth: float) -> float:
    """The time of one such kernel. `peak` is in FLOP/s, for its precision, and `bandwidth` in bytes/s.

    Arithmetic and memory traffic overlap, but not fully, so a kernel that needs much of both is slower than either.
    """
    rate = RATES[kernel]
    return START_US + 1e6 * hypot(flops / (peak * rate.compute), size_bytes / (bandwidth * rate.memory))
