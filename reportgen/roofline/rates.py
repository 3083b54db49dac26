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
    "unaligned_product",
    "convolution",
    "tf32_convolution",
    "depthwise_convolution",
    "attention",
    "attention_with_dropout",
    "masked_attention",
    "float32_attention",
    "batch_norm",
    "batch_statistics",
    "normalisation",
    "elementwise",
    "reduction",
    "copy",
    "transposing",
    "compiled",
    "list_operator",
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
    "product": Rate(0.82, 0.86),  # 16 bits or fewer, with aligned sizes
    "tf32_product": Rate(0.61, 0.85),
    "float32_product": Rate(0.75, 0.93),
    "unaligned_product": Rate(0.16, 0.35),
    "convolution": Rate(0.67, 0.71),  # channels last, like the next two
    "tf32_convolution": Rate(0.53, 0.73),
    "depthwise_convolution": Rate(1, 0.29),
    "attention": Rate(0.36, 0.75),  # of the FLOPs that a causal mask leaves
    "attention_with_dropout": Rate(0.19, 0.86),
    "masked_attention": Rate(0.28, 0.82),  # with the mask as a tensor
    "float32_attention": Rate(0.44, 0.89),
    "batch_norm": Rate(1, 0.64),  # in inference, channels last
    "batch_statistics": Rate(1, 0.26),  # a batch norm in training, channels last
    "normalisation": Rate(1, 0.49),
    "elementwise": Rate(1, 0.91),
    "reduction": Rate(1, 0.35),
    "copy": Rate(1, 0.59),
    "transposing": Rate(1, 0.30),  # reads or writes against the order of memory
    "compiled": Rate(1, 0.70),  # what Inductor makes of the memory-bound operators
    "list_operator": Rate(1, 0.82),  # `_foreach_*`
    "fused_optimizer": Rate(1, 0.68),
}

HOST = {
    "unprofiled": 0.56,
    "compiled_training": 0.86,
    "compiled_inference": 0.73,
    "cast": 0.65,
}
"""The host's time for one call, against that for an eager operator. `unprofiled` is against the same under the
profiler, and the compiled ones leave out the time inside a library's call."""

_KERNELS: dict[Kind, Kernel] = {
    "matmul": "product",
    "recurrent": "product",
    "convolution": "convolution",
    "attention": "attention",
    "batch_norm": "batch_norm",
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


def attention_kernel(precision: str, dropout: bool, mask: bool = False) -> Kernel:
    if precision == "float32":
        return "float32_attention"
    return "attention_with_dropout" if dropout else "masked_attention" if mask else "attention"


def realistic_us(kernel: Kernel, flops: float, size_bytes: float, peak: float, bandwidth: float) -> float:
    """The time of one such kernel. `peak` is in FLOP/s, for its precision, and `bandwidth` in bytes/s.

    Arithmetic and memory traffic overlap, but not fully, so a kernel that needs much of both is slower than either.
    """
    rate = RATES[kernel]
    return START_US + 1e6 * hypot(flops / (peak * rate.compute), size_bytes / (bandwidth * rate.memory))
