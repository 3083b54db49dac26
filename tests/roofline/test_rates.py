"""The achieved rates, against kernels of public traces that they were not measured on."""

import pytest

from reportgen.roofline.hardware import PRESETS
from reportgen.roofline.rates import kernel_of, realistic_us


@pytest.mark.parametrize(
    ("device", "flops", "size_bytes", "measured_us"),
    [
        ("h100", 51_581_550_592, 74_457_088, 4055.251 / 48),  # Qwen 1.5: [8944, 1024] by [1024, 2816]
        ("mi300x", 6_442_450_944, 203_161_600, 2417.659 / 36),  # SGLang's decode: [32, 4096] by [4096, 24576]
    ],
)
def test_a_realistic_time_is_nearer_to_a_real_product_than_its_roof(device, flops, size_bytes, measured_us):
    peak, bandwidth = PRESETS[device].tflops["bfloat16"] * 1e12, PRESETS[device].gb_per_s * 1e9
    roof_us = 1e6 * max(flops / peak, size_bytes / bandwidth)
    assert (
        roof_us
        < realistic_us(kernel_of("matmul", "bfloat16"), flops, size_bytes, peak, bandwidth)
        < measured_us
    )


def test_the_precision_chooses_among_the_kernels_of_a_kind():
    chosen = [kernel_of("matmul", each) for each in ("float16", "tf32", "float32")]
    assert chosen == ["product", "tf32_product", "float32_product"]
    assert kernel_of("pointwise", "float32") == "elementwise"
