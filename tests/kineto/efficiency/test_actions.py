"""Each action, on a step that it helps and on one that it nearly helps."""

import pytest

from reportgen.roofline.hardware import OwnHardware
from reportgen.roofline.rates import HOST, RATES
from tests.kineto.efficiency.building import (
    BANDWIDTH,
    H100,
    HALF_PEAK,
    UNKNOWN,
    actions,
    busy_step,
    gain_us,
    outlook_of,
    product,
    work,
)
from tests.kineto.writing import (
    allocation,
    annotation,
    call,
    codes,
    finding,
    launch,
    numbered,
    op,
    report_of,
    save,
    step,
)
from tests.support import check_evidence

ROWS, OTHER_ROWS = [8192, 4096], [4096, 2560]
TENSOR = 2 * 8192 * 4096
BACKWARD = "autograd::engine::evaluate_function: MulBackward0"


def streaming_us(kernel, size_bytes):
    return 1e6 * size_bytes / BANDWIDTH / RATES[kernel].memory


def quick_gelu(**where):
    """Seven tensors of traffic, at 30 µs each."""
    return [
        work("aten::mul", 60, ROWS, [], **where),
        work("aten::sigmoid", 60, ROWS, **where),
        work("aten::mul", 90, ROWS, ROWS, **where),
    ]


def test_compiling_makes_one_kernel_of_each_run_and_sums_them_over_layers(collected):
    found = collected(busy_step([product(), *quick_gelu(module="Activation")] * 3), H100)
    (place,) = outlook_of(found).places["unfused_operators"]
    assert (place.module, place.what, place.count, place.kernels) == ("Activation", "mul, sigmoid, mul", 3, 9)
    # The trace does not show that the first and the last operator read the same tensor.
    assert (place.size_bytes, place.fixed_bytes) == (3 * 7 * TENSOR, 3 * 3 * TENSOR)
    assert gain_us(found, "compile") == pytest.approx(3 * (210 - streaming_us("compiled", 3 * TENSOR)), abs=6)
    (advice,) = found.opportunities
    assert (advice.code, advice.line) == ("kineto.unfused_operators", "model = torch.compile(model)")


@pytest.mark.parametrize(
    "operators",
    [
        [work("aten::relu", 45, ROWS), work("aten::relu", 15, OTHER_ROWS)],
        [
            work("aten::relu", 45, ROWS),
            work("aten::mm", 400, ROWS, [4096, 4096]),
            work("aten::tanh", 45, ROWS),
        ],
        [work("aten::relu", 45, ROWS), work("aten::tanh", 45, ROWS, inside=[BACKWARD])],
        [work(f"triton_poi_fused_mul_{number}", 200, ROWS, ROWS) for number in range(2)],
        quick_gelu(inside=["Torch-Compiled Region: 0/0"]),
    ],
    ids=[
        "other tensors",
        "a product between",
        "forward and backward",
        "Inductor's kernels",
        "in a compiled region",
    ],
)
def test_kernels_that_do_not_feed_each_other_are_not_a_run(collected, operators):
    assert codes(collected(busy_step([product(), *operators]), H100)) == []


def test_without_shapes_a_third_of_a_run_is_left(collected):
    found = collected(busy_step([work("aten::mm", 500), work("aten::add", 90), work("aten::relu", 60)]), H100)
    assert gain_us(found, "compile") == pytest.approx(100, abs=1)
    assert codes(collected(busy_step([work("aten::mm", 500), *[work("aten::add_", 60)] * 5]), H100)) == []


def test_on_a_cpu_compiling_is_not_advised(collected):
    shapes = {"Input Dims": [ROWS], "Input type": ["float"]}
    names = ("aten::neg", "aten::tanh", "aten::relu")
    assert (
        actions(
            collected(
                [step(1, 0, 300), [op(name, 100 * n, 100, args=shapes) for n, name in enumerate(names)]]
            )
        )
        == []
    )


def test_a_slow_host_gains_from_compiling_as_far_as_it_calls_fewer_kernels(collected):
    small = [work(name, 2, [64, 64]) for name in ("aten::neg", "aten::tanh", "aten::relu", "aten::exp")]
    found = collected(busy_step([work("my::kernel", 2), *small] * 20, host_us=30), H100, unprofiled_step=3000)
    assert outlook_of(found).gain("compile").alone_us == pytest.approx(
        3000 * 2 / 5 * HOST["compiled_inference"], rel=0.05
    )


def test_compiled_attention_gets_the_mask_that_eager_code_found_to_be_needless(collected):
    heads = [4, 16, 2048, 128]
    attend = work("aten::_cudnn_attention_forward", 140, heads, heads, heads)
    check = work("aten::_local_scalar_dense", 2, [1], inside=["aten::is_nonzero"])
    plain, checked = (
        gain_us(collected(busy_step([*first, attend, *quick_gelu() * 3]), H100), "compile")
        for first in ([], [check])
    )
    masked_us = 1e6 * 4 * 4 * 16 * 2048**2 * 128 / HALF_PEAK / RATES["masked_attention"].compute
    assert plain - checked == pytest.approx(masked_us - 140, rel=0.03)


def attention(tokens=4096, inside=(), softmax_over=None):
    heads, scores = [16, tokens, 64], [16, tokens, tokens]
    return [
        work("aten::bmm", 300, heads, [16, 64, tokens], inside=inside),
        work(
            "aten::_softmax", 500, softmax_over or scores, [], [], concrete=["", "-1", "False"], inside=inside
        ),
        work("aten::bmm", 300, scores, heads, inside=inside),
    ]


def test_attention_by_hand_is_priced_at_the_rate_of_a_fused_kernel(collected):
    found = collected(busy_step(attention()), H100)
    assert codes(found) == ["unfused_attention"]
    fused_us = 1e6 * 4 * 16 * 4096**2 * 64 / HALF_PEAK / RATES["attention"].compute
    assert gain_us(found, "fused_attention") == pytest.approx(1100 - fused_us, abs=3)
    assert gain_us(collected(busy_step(attention()), UNKNOWN), "fused_attention") == pytest.approx(500, abs=1)


def test_the_math_path_has_its_own_cause_and_remedy(collected):
    found = collected(busy_step(attention(inside=["aten::_scaled_dot_product_attention_math"])), H100)
    assert "math path" in finding(found, "unfused_attention").message
    assert "sdpa_kernel" in found.opportunities[0].line


def test_the_backward_pass_of_attention_is_fused_too(collected):
    forward = attention(inside=["aten::_scaled_dot_product_attention_math"])
    to_scores, _, from_scores = attention()
    gradient = work("aten::_softmax_backward_data", 700, *[[16, 4096, 4096]] * 2, [], concrete=["", "", "-1"])
    found = collected(busy_step([*forward, from_scores, to_scores, gradient, from_scores, from_scores]), H100)
    backward, first = outlook_of(found).places["unfused_attention"]
    assert (backward.what, backward.time_us) == ("math path, backward", 1900)
    assert backward.fixed_us == pytest.approx(2.5 * first.fixed_us, rel=0.01)


def test_a_softmax_over_something_else_is_no_attention(collected):
    assert "unfused_attention" not in codes(collected(busy_step(attention(softmax_over=[4096, 8])), H100))


def test_gains_that_overlap_are_not_added_twice(collected):
    found = collected(
        busy_step([work("aten::bmm", 900, [16, 4097, 64], [16, 64, 4097]), *attention(4097)[1:]]), H100
    )
    fused, padded = outlook_of(found).gains
    assert (fused.action, padded.action) == ("fused_attention", "pad_sizes")
    assert padded.alone_us < outlook_of(found).step_us and padded.together_us == fused.together_us


IMAGE = [64, 256, 56, 56]


def convolution(time=900, channels=256, dtype="c10::Half", **more):
    sizes = ([64, channels, 56, 56], [256, channels, 3, 3], [], [], [])
    settings = ["", "", "[1, 1]", "[1, 1]", "[1, 1]"]
    return work(
        "aten::cudnn_convolution",
        time,
        *sizes,
        concrete=settings,
        dtype=[dtype] * 2 + ["ScalarList"] * 3,
        **more,
    )


def test_channels_last_brings_a_convolution_to_the_usual_rate(collected):
    found = collected(busy_step([convolution()]), H100)
    assert (codes(found), actions(found)) == (["channels_first"], ["channels_last"])
    # 237 GFLOP, which cuDNN did at 500 to 730 TFLOP/s.
    assert 325 < outlook_of(found).gain("channels_last").alone_us < 475


@pytest.mark.parametrize(
    "operators",
    [
        [convolution(strides=[[802816, 1, 14336, 256], [2304, 1, 768, 256], [], [], []])],
        [convolution(channels=3)],
        [convolution(), work("aten::native_group_norm", 150, IMAGE, [256], [256])],
    ],
    ids=["already so", "a first layer", "a group norm turns them back"],
)
def test_channels_last_is_not_advised_where_it_does_not_help(collected, operators):
    assert actions(collected(busy_step(operators), H100)) == []


def test_a_sequence_has_no_other_layout(collected):
    sequence = convolution()
    sequence["args"] |= {"Input Dims": ([64, 256, 1, 3136], [256, 256, 1, 3], [], [], [])}
    assert actions(collected(busy_step([sequence]), H100)) == []


def test_an_unaligned_size_is_named_with_the_size_to_write(collected):
    found = collected(busy_step([work("aten::mm", 900, [4096, 4090], [4090, 4096])]), H100)
    assert "4,090 is not a multiple of 8" in finding(found, "slow_product").message
    assert [(each.action, each.line) for each in found.opportunities] == [
        ("pad_sizes", "size = 4096  # was 4090")
    ]
    assert 139 < outlook_of(found).gain("pad_sizes").alone_us < 200


@pytest.mark.parametrize(
    ("operator", "reason", "remedy"),
    [
        (work("aten::mm", 300, [64, 65536], [65536, 256]), "too small to fill the GPU", "larger batch"),
        (work("aten::mm", 900, [4096, 4096], [4096, 4096]), "15% of the compute roof.", "max-autotune"),
    ],
)
def test_another_slow_product_gets_its_likely_reason_and_no_promise(collected, operator, reason, remedy):
    found = collected(busy_step([operator]), H100)
    assert (
        reason in finding(found, "slow_product").message and remedy in finding(found, "slow_product").remedy
    )
    assert actions(found) == []


def test_a_slow_product_is_found_against_peaks_from_the_config(collected):
    events = busy_step([work("aten::mm", 900, [4096, 4095], [4095, 4096])])
    assert codes(collected(events, UNKNOWN, hardware=OwnHardware(peak=1e15, bandwidth=3e12))) == [
        "slow_product"
    ]
    assert codes(collected(events, UNKNOWN)) == []


def test_a_product_near_its_roof_is_not_slow_whatever_its_sizes(collected):
    assert codes(collected(busy_step([work("aten::mm", 220, [4096, 4095], [4095, 4096])]), H100)) == []


def in_float32(time=2800, kernel="sgemm"):
    return work("aten::mm", time, [4096, 4096], [4096, 4096], dtype="float", kernel=kernel)


def test_float32_has_two_cures_and_one_finding(collected):
    found = collected(busy_step([in_float32()]), H100)
    assert (codes(found), actions(found)) == (["fp32_matmul"], ["mixed_precision", "tf32"])
    v100 = {"deviceProperties": [{"id": 0, "name": "Tesla V100-SXM2-16GB", "numSms": 80}]}
    (advice,) = collected(busy_step([in_float32(11_000)]), v100).opportunities
    assert "torch.float16" in advice.line and "GradScaler" in advice.where


def test_a_lower_precision_gains_less_on_unaligned_sizes_and_nothing_on_a_recurrent_layer(collected):
    def after(operator):
        return outlook_of(collected(busy_step([operator]), H100)).gain("tf32")

    odd = work("aten::mm", 2800, [4096, 4096], [4096, 4097], dtype="float", kernel="sgemm")
    assert after(odd).alone_us > 2 * after(in_float32()).alone_us
    assert after(work("aten::_cudnn_rnn", 2800, kernel="sgemm")) is None


def test_tf32_can_still_be_halved_but_a_model_in_16_bits_is_left_alone(collected):
    found = collected(busy_step([in_float32(450, "gemm_tf32")]), H100)
    assert (codes(found), actions(found)) == (["float32_tensors"], ["mixed_precision"])
    assert actions(collected(busy_step([in_float32(450, "gemm_tf32"), product()]), H100)) == []


def test_a_faster_kernel_is_not_advised_where_the_host_is_the_limit(collected):
    assert codes(collected(busy_step([in_float32(900)] * 4, host_us=3000), H100)) == ["host_bound"]


def copy(time, target="c10::BFloat16", strides=((4096, 1), (4096, 1), ()), inside=("aten::to",)):
    types = [target, "c10::BFloat16", "Scalar"]
    return work("aten::copy_", time, ROWS, ROWS, [], dtype=types, strides=strides, inside=inside)


def test_casts_and_layout_copies_are_further_evidence_for_compiling(collected):
    turned = copy(80, strides=([4096, 1], [1, 8192], []), inside=["aten::contiguous"])
    found = collected(busy_step([product(), turned, copy(100, "float"), *quick_gelu()]), H100)
    assert (codes(found), actions(found)) == (["unfused_operators", "casts_and_copies"], ["compile"])
    assert "cast in `aten::to`" in finding(found, "casts_and_copies").message
    assert codes(collected(busy_step([product(), copy(100, "float"), *quick_gelu()]), H100)) == [
        "unfused_operators"
    ]


def optimizer(name, operators):
    return [
        busy_step([product(), *operators]),
        annotation(f"Optimizer.step#{name}.step", 6, 6 * len(operators)),
    ]


LOOP = [work("aten::mul_", 30), work("aten::add_", 2)] * 20
LISTS = [work("aten::_foreach_mul_", 500), work("aten::_foreach_add_", 500)]


@pytest.mark.parametrize(("name", "passes"), [("AdamW", 7 / 20), ("SGD", 5 / 8)])
def test_a_fused_optimizer_passes_over_its_tensors_once(collected, name, passes):
    found = collected(optimizer(name, LISTS), H100)
    left_us = 1000 * passes * RATES["list_operator"].memory / RATES["fused_optimizer"].memory
    assert codes(found) == ["unfused_optimizer"]
    assert gain_us(found, "fused_optimizer") == pytest.approx(1000 - left_us, abs=1)


@pytest.mark.parametrize(
    ("name", "operators", "line"),
    [
        ("AdamW", LOOP, "torch.optim.AdamW(parameters, fused=True)"),
        ("RMSprop", LOOP, "torch.optim.RMSprop(parameters, foreach=True)"),
        ("RMSprop", LISTS, None),
        ("Muon", LOOP, None),
        ("SGD", LISTS[1:], None),
        ("AdamW", [work("aten::_foreach_add_", 2), work("aten::_fused_adamw_", 900)], None),
    ],
)
def test_an_optimizer_is_told_only_of_a_form_that_it_has(collected, name, operators, line):
    found = collected(optimizer(name, operators), H100)
    assert [each.line for each in found.opportunities if each.action] == [line] * bool(line)


def checkpointed(kept_bytes, again=ROWS):
    """The product runs in the forward pass, and once more in the backward pass, where autograd records it."""
    repeated = work("aten::mm", 400, again, [4096, 4096], inside=[BACKWARD], args=numbered(7))
    gradient = work("aten::mm", 400, ROWS, [4096, 4096], inside=[BACKWARD])
    memory = [allocation(1, 40 * 10**9, 1, 40 * 10**9), allocation(7, kept_bytes, 2, 40 * 10**9)]
    return [busy_step([work("aten::mm", 400, ROWS, [4096, 4096]), repeated, gradient]), memory]


def test_checkpointing_is_turned_off_only_where_the_memory_allows(collected):
    found = collected(checkpointed(10**9), H100)
    assert codes(found) == ["recomputation"] and gain_us(found, "no_checkpointing") == pytest.approx(
        400, abs=1
    )
    assert actions(collected(checkpointed(40 * 10**9), H100)) == []


def test_a_backward_pass_that_autograd_records_is_no_checkpointing(collected):
    assert actions(collected(checkpointed(10**9, again=[8000, 4096]), H100)) == []


def test_a_graph_holds_only_the_kernels_that_no_sync_divides(collected):
    def after(syncs):
        waits = [call("cudaStreamSynchronize", 20 * each + 12, 4) for each in syncs]
        found = collected(
            [busy_step([work("aten::mm", 5)] * 100, host_us=20), waits], H100, unprofiled_step=2000
        )
        return outlook_of(found).gain("cuda_graph")

    assert after([]).alone_us == pytest.approx(500, abs=15)
    assert after([39]).alone_us == pytest.approx(40 * 20 + 60 * 5, abs=30)
    assert after(range(0, 100, 5)) is None


def test_pinned_copies_run_at_the_rate_of_the_devices_link(collected):
    copying = launch(
        "Memcpy HtoD (Pageable -> Device)", 1, 4, 10_000, category="gpu_memcpy", args={"bytes": 110 * 10**6}
    )
    times = [
        outlook_of(collected([step(1, 0, 10), copying], each)).gain("pin_memory").alone_us
        for each in (H100, UNKNOWN)
    ]
    assert times == pytest.approx([2000, 4400], abs=10)


@pytest.mark.parametrize(
    "events",
    [
        busy_step([*attention(), *quick_gelu(), copy(300, "float")]),
        busy_step([convolution(), work("aten::mm", 900, [4096, 4090], [4090, 4096])]),
        busy_step([in_float32(450, "gemm_tf32")]),
        optimizer("AdamW", LOOP),
        optimizer("AdamW", LISTS),
        checkpointed(10**9),
    ],
)
def test_the_page_has_each_line_to_write_and_the_evidence(tmp_path, events):
    report = report_of(save(tmp_path, events, **H100))
    check_evidence(report)
    assert "What to do" in report.html() and report.sections[0].opportunities[0].line


def test_a_convolution_with_few_channels_stays_below_the_usual_rate(collected):
    def after(channels):
        return (
            outlook_of(collected(busy_step([convolution(channels=channels)]), H100))
            .gain("channels_last")
            .alone_us
        )

    assert after(32) > 0.8 * after(128) and after(128) < 0.6 * after(256)


def test_a_recurrent_layer_is_faster_in_16_bits(collected):
    """On an H100, an LSTM's kernels went from 9.6 to 3.8 ms."""
    found = collected(busy_step([work("aten::_cudnn_rnn", 2800, kernel="sgemm")]), H100)
    assert 0.39 * 2800 < outlook_of(found).gain("mixed_precision").alone_us < 0.6 * 2800
