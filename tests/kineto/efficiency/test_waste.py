"""Each diagnosis of a busy device, on a step that has the fault and on one that nearly has it."""

import pytest

from reportgen.roofline.hardware import OwnHardware
from reportgen.wording.summary import main_cause
from tests.kineto.efficiency.building import (
    H100,
    HALF_PEAK,
    UNKNOWN,
    busy_step,
    gain_us,
    outlook_of,
    product,
    work,
)
from tests.kineto.writing import annotation, codes, finding, op, report_of, save, step
from tests.support import build_report, check_evidence

ROWS, OTHER_ROWS = [8192, 4096], [4096, 2048]
TENSOR = 2 * 8192 * 4096


def quick_gelu(module="Activation"):
    """Seven tensors of traffic, at 30 µs each."""
    return [
        work("aten::mul", 60, ROWS, [], module=module),
        work("aten::sigmoid", 60, ROWS, module=module),
        work("aten::mul", 90, ROWS, ROWS, module=module),
    ]


def test_a_run_of_memory_bound_kernels_is_summed_over_layers(collected):
    found = collected(busy_step([product(), *quick_gelu()] * 3), H100)
    (place,) = outlook_of(found).gain("unfused_operators").places
    assert (place.module, place.what, place.count, place.kernels) == ("Activation", "mul, sigmoid, mul", 3, 9)
    # The trace does not show that the first and the last operator read the same tensor.
    assert (place.size_bytes, place.fixed_bytes) == (3 * 7 * TENSOR, 3 * 3 * TENSOR)
    assert gain_us(found, "unfused_operators") == pytest.approx(3 * 4 * 30)
    assert "torch.compile" in finding(found, "unfused_operators").remedy


@pytest.mark.parametrize(
    "operators",
    [
        [work("aten::relu", 200, ROWS), work("aten::relu", 200, OTHER_ROWS)],
        [work("aten::relu", 200, ROWS, module="First"), work("aten::tanh", 200, ROWS, module="Second")],
        [
            work("aten::relu", 200, ROWS),
            work("aten::mm", 400, ROWS, [4096, 4096]),
            work("aten::tanh", 200, ROWS),
        ],
        [work(f"triton_poi_fused_mul_{number}", 200, ROWS, ROWS) for number in range(2)],
    ],
    ids=["other tensors", "other modules", "a product between", "compiled"],
)
def test_kernels_that_do_not_feed_each_other_are_not_a_run(collected, operators):
    assert codes(collected(busy_step([product(), *operators]), H100)) == []


def test_a_gate_is_found_across_its_second_projection(collected):
    projection = work("aten::mm", 100, [8192, 1024], [1024, 4096])
    gated = [projection, work("aten::silu", 60, ROWS), projection, work("aten::mul", 90, ROWS, ROWS)]
    assert gain_us(collected(busy_step(gated), H100), "unfused_operators") == pytest.approx(2 * 30)


def test_without_shapes_a_run_takes_as_long_as_its_longest_kernel(collected):
    found = collected(busy_step([work("aten::mm", 500), work("aten::add", 90), work("aten::relu", 60)]), H100)
    assert gain_us(found, "unfused_operators") == pytest.approx(60)
    assert "no shapes" in finding(found, "unfused_operators").remedy
    assert codes(collected(busy_step([work("aten::mm", 500), *[work("aten::add_", 60)] * 5]), H100)) == []


def test_on_a_cpu_fusing_saves_the_traffic_and_not_the_arithmetic(collected):
    """`neg` moves two tensors in 100 µs. Fusing spares four of the six, and `tanh` still has to be computed."""
    shapes = {"Input Dims": [ROWS], "Input type": ["float"]}
    times = {"aten::neg": (0, 100), "aten::tanh": (100, 1000), "aten::relu": (1100, 100)}
    found = collected([step(1, 0, 1200), [op(name, *span, args=shapes) for name, span in times.items()]])
    assert gain_us(found, "unfused_operators") == pytest.approx(4 * 50, abs=0.01)


def test_other_host_work_inside_a_run_is_not_saved_by_fusing(collected):
    def at(start, operators):
        return busy_step(operators, start=start)[1]

    chain = [work("aten::tanh", 100, ROWS), work("aten::relu", 100, ROWS), work("aten::neg", 100, ROWS)]
    found = collected([step(1, 0, 1020), at(0, chain), at(1000, quick_gelu(module=""))], H100)
    assert outlook_of(found).gain("unfused_operators").alone_us > 1000


def attention(tokens=4096, inside=(), softmax_over=None):
    heads, scores = [16, tokens, 64], [16, tokens, tokens]
    return [
        work("aten::bmm", 300, heads, [16, 64, tokens], inside=inside),
        work(
            "aten::_softmax", 500, softmax_over or scores, [], [], concrete=["", "-1", "False"], inside=inside
        ),
        work("aten::bmm", 300, scores, heads, inside=inside),
    ]


def test_attention_by_hand_is_priced_at_a_share_of_the_peak(collected):
    found = collected(busy_step(attention()), H100)
    assert codes(found) == ["unfused_attention"]
    fused_us = 4 + 1e6 * 4 * 16 * 4096**2 * 64 / HALF_PEAK / 0.3
    assert gain_us(found, "unfused_attention") == pytest.approx(1100 - fused_us, abs=1)
    assert gain_us(collected(busy_step(attention()), UNKNOWN), "unfused_attention") == pytest.approx(
        500, abs=1
    )


def test_the_math_path_has_its_own_cause_and_remedy(collected):
    found = collected(busy_step(attention(inside=["aten::_scaled_dot_product_attention_math"])), H100)
    assert "math path" in finding(found, "unfused_attention").message
    assert "sdpa_kernel" in finding(found, "unfused_attention").remedy


def test_the_backward_pass_of_attention_is_fused_too(collected):
    forward = attention(inside=["aten::_scaled_dot_product_attention_math"])
    to_scores, _, from_scores = attention()
    gradient = work("aten::_softmax_backward_data", 700, *[[16, 4096, 4096]] * 2, [], concrete=["", "", "-1"])
    found = collected(busy_step([*forward, from_scores, to_scores, gradient, from_scores, from_scores]), H100)
    backward, first = outlook_of(found).gain("unfused_attention").places
    assert (backward.what, backward.time_us) == ("math path, backward", 1900)
    assert backward.fixed_us - 4 == pytest.approx(2.5 * (first.fixed_us - 4), rel=1e-3)


def test_a_softmax_over_something_else_is_no_attention(collected):
    assert "unfused_attention" not in codes(collected(busy_step(attention(softmax_over=[4096, 8])), H100))


CONVOLUTION = {
    "concrete": ["", "", "[1, 1]", "[1, 1]", "[1, 1]"],
    "dtype": ["c10::Half"] * 2 + ["ScalarList"] * 3,
}


@pytest.mark.parametrize(
    ("operator", "reason", "remedy"),
    [
        (work("aten::mm", 900, [4096, 4095], [4095, 4096]), "4,095 is not a multiple of 8", "Pad"),
        (work("aten::mm", 300, [64, 65536], [65536, 256]), "too small to fill the device", "larger batch"),
        (
            work(
                "aten::cudnn_convolution", 900, [64, 256, 56, 56], [256, 256, 3, 3], [], [], [], **CONVOLUTION
            ),
            "channels first",
            "channels_last",
        ),
        (work("aten::mm", 900, [4096, 4096], [4096, 4096]), "15% of the compute roof.", "max-autotune"),
    ],
)
def test_a_slow_product_gets_its_likely_reason(collected, operator, reason, remedy):
    found = finding(collected(busy_step([operator]), H100), "slow_product")
    assert reason in found.message and remedy in found.remedy


def test_a_slow_product_is_found_against_peaks_from_the_config(collected):
    events, own = (
        busy_step([work("aten::mm", 900, [4096, 4095], [4095, 4096])]),
        OwnHardware(peak=1e15, bandwidth=3e12),
    )
    assert codes(collected(events, UNKNOWN, hardware=own)) == ["slow_product"]


def test_a_product_near_its_roof_is_not_slow_whatever_its_sizes(collected):
    assert codes(collected(busy_step([work("aten::mm", 300, [4096, 4095], [4095, 4096])]), H100)) == []
    assert codes(collected(busy_step([work("aten::mm", 900, [4096, 4095], [4095, 4096])]), UNKNOWN)) == []


def test_a_faster_kernel_is_not_advised_where_the_host_is_the_limit(collected):
    slow = [work("aten::mm", 900, [4096, 4095], [4095, 4096], dtype="float", kernel="sgemm")] * 4
    assert codes(collected(busy_step(slow, host_us=3000), H100)) == ["host_bound"]
    assert "fp32_matmul" in codes(collected(busy_step(slow), H100))


def copy(
    time,
    target="c10::BFloat16",
    source="c10::BFloat16",
    strides=((4096, 1), (4096, 1), ()),
    inside=("aten::to",),
):
    return work(
        "aten::copy_",
        time,
        ROWS,
        ROWS,
        [],
        dtype=[target, source, "Scalar"],
        strides=strides,
        inside=inside,
    )


def test_casts_and_layout_copies_count_when_they_are_a_large_share(collected):
    turned = copy(80, strides=([4096, 1], [1, 8192], []), inside=["aten::contiguous"])
    found = collected(busy_step([copy(100, "float"), product(), turned]), H100)
    assert gain_us(found, "casts_and_copies") == pytest.approx(180, abs=3)
    assert "cast in `aten::to`" in finding(found, "casts_and_copies").message
    assert codes(collected(busy_step([copy(100, "float"), product()]), H100)) == []
    assert codes(collected(busy_step([copy(300, inside=()), product()]), H100)) == []


@pytest.mark.parametrize(
    ("name", "expected"), [("aten::mul_", ["per_tensor_optimizer"]), ("aten::_foreach_mul_", [])]
)
def test_an_optimizer_that_launches_a_kernel_for_each_tensor(collected, name, expected):
    events = [busy_step([product(), *[work(name, 30)] * 40]), annotation("Optimizer.step#AdamW.step", 6, 240)]
    assert codes(collected(events, H100)) == expected


def test_gains_that_overlap_are_not_added_twice(collected):
    found = collected(
        busy_step([work("aten::bmm", 900, [16, 4097, 64], [16, 64, 4097]), *attention(4097)[1:]]), H100
    )
    fused, padded = outlook_of(found).gains
    assert (fused.fix, padded.fix) == ("unfused_attention", "slow_product")
    assert padded.alone_us < outlook_of(found).step_us and padded.together_us == fused.together_us


def test_a_cast_inside_a_fused_run_is_saved_once(collected):
    found = collected(busy_step([copy(300, source="float"), *quick_gelu(module="")]), H100)
    first, second = outlook_of(found).gains
    assert (first.fix, second.fix) == ("unfused_operators", "casts_and_copies")
    assert second.together_us == pytest.approx(first.together_us, abs=5)


def test_the_verdict_gives_the_largest_gain_unless_it_is_accepted(tmp_path):
    path = save(tmp_path, busy_step([*attention(), *quick_gelu()]), **H100)
    report = report_of(path)
    check_evidence(report)
    assert report.document.verdict == "pass"
    assert "Use fused attention, and a step would take 449 µs instead of 1.31 ms" in main_cause(
        report.document
    )
    ignore = [{"code": "kineto.unfused_attention", "reason": "we need the scores"}]
    accepted = build_report(
        {"id": "k", "collector": "kineto", "path": path.name}, base=tmp_path, ignore=ignore
    )
    assert "Fuse the memory-bound operators" in main_cause(accepted.document)


@pytest.mark.parametrize(("optimizer", "left"), [("AdamW", 7 / 20), ("SGD", 5 / 8)])
def test_a_fused_optimizer_keeps_only_the_traffic_that_its_update_needs(collected, optimizer, left):
    """Fused Adam reads four tensors and writes three, of 20. SGD with momentum touches five, of eight."""
    updates = [work("aten::add_", 10), *[work("aten::mul_", 110)] * 30]
    events = [busy_step(updates), annotation(f"Optimizer.step#{optimizer}.step", 0.5, 6 * len(updates) - 1)]
    (place,) = outlook_of(collected(events, H100)).gain("per_tensor_optimizer").places
    assert (place.time_us, place.fixed_us) == (3310, pytest.approx(10 + 3000 * left))


def test_fixes_of_different_kernels_add_up(collected):
    updates, start = [work("aten::mul_", 110)] * 30, 6 * 2
    in_fp32 = work("aten::mm", 3000, [4096, 4096], [4096, 4096], dtype="float", kernel="sgemm")
    events = [busy_step([in_fp32, in_fp32, *updates]), annotation("Optimizer.step#Adam.step", start, 6 * 30)]
    found = collected(events, H100)
    first, second = (gain_us(found, fix) for fix in ("fp32_matmul", "per_tensor_optimizer"))
    outlook = outlook_of(found)
    assert first > second > 3000
    assert outlook.gains[-1].together_us == pytest.approx(outlook.step_us - first - second)
