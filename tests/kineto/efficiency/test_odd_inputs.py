"""Actions on operators whose recorded inputs make no sense."""

import random

import pytest

from tests.kineto.efficiency.building import H100, UNKNOWN, busy_step, outlook_of, work

OPERATORS = """
    mm bmm addmm cudnn_convolution convolution_backward _conv_depthwise2d native_batch_norm cudnn_batch_norm
    native_batch_norm_backward native_group_norm native_layer_norm _softmax _softmax_backward_data copy_ add mul sum
    max_pool2d_with_indices_backward _cudnn_attention_forward embedding argmax cat _foreach_add_ _fused_adamw_
"""
KERNELS = ["sgemm", "gemm_tf32", "conv_depthwise2d", "nchwToNhwc", "vectorized", "multi_tensor_apply_kernel"]
AROUND = [
    [],
    ["aten::matmul"],
    ["autograd::engine::evaluate_function: MmBackward0"],
    ["Optimizer.step#AdamW.step"],
]


def odd_operator(pick):
    shapes = [[pick.choice([0, 1, 8, 64, 257]) for _ in range(pick.randint(0, 5))] for _ in range(2)]
    sizes = [pick.choice(shapes) for _ in range(pick.randint(1, 3))] + [[]] * 8
    types = [pick.choice(["float", "c10::Half", "bool"]) if size else "Scalar" for size in sizes]
    values = [pick.choice(["1", "[1, 1]", "True", "[True, True, False]"])] * len(sizes)
    name, time = f"aten::{pick.choice(OPERATORS.split())}", pick.choice([0, 3, 500])
    return work(
        name,
        time,
        *sizes,
        dtype=types,
        concrete=values,
        kernel=pick.choice(KERNELS),
        inside=pick.choice(AROUND),
    )


@pytest.mark.parametrize("seed", range(8))
def test_no_action_fails_or_promises_more_than_the_step(collected, seed):
    pick = random.Random(seed)
    found = collected(busy_step([odd_operator(pick) for _ in range(300)]), pick.choice([H100, H100, UNKNOWN]))
    assert all(0 <= gain.together_us <= gain.alone_us for gain in outlook_of(found).gains)
    assert all(0 <= each.percent <= 100 for each in found.opportunities)
