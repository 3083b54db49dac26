"""The strategy `compile`. The expected kernels are Inductor's own, recorded by benchmarks/inductor.py."""

import pytest

from benchmarks.inductor import HELD_OUT, MODELS, score
from benchmarks.inductor_recordings import FOLDERS, load
from reportgen.collectors.fusion import findings
from reportgen.collectors.fusion.analyse import Analysis
from reportgen.collectors.fusion.capture.live import trace_live_model
from reportgen.collectors.fusion.capture.model import on_a_copy
from reportgen.collectors.fusion.eager.fake_copy import Example, Subject
from reportgen.collectors.fusion.eager.run import run
from reportgen.collectors.fusion.options import LIVE, FusionOptions
from reportgen.collectors.fusion.prediction import rules
from reportgen.collectors.fusion.prediction.layouts import prefers_channels_last
from reportgen.errors import ReportgenError
from reportgen.fusion import checked_options, partition
from tests.fusion.building import Fn, nn, patterns, resnet, torch
from tests.support import build_report, check_page

CPU, GPU = "xeon-8480", "h100"


def recording(name):
    return load(FOLDERS["cpu"] / f"{name}.jsonl.gz")


@pytest.mark.parametrize("folder", FOLDERS.values(), ids=list(FOLDERS))
@pytest.mark.parametrize("name", MODELS)
def test_it_predicts_the_edges_and_the_kernel_count_of_inductor(name, folder):
    result = score(load(folder / f"{name}.jsonl.gz"))
    assert result.percents["compile"] >= 99
    assert result.predicted_kernels == pytest.approx(result.kernels, rel=0.15 if name in HELD_OUT else 0.02)
    assert result.percents["subgraphs"] > result.percents["epilogue"]


def test_libraries_keep_convolutions_and_copies_of_their_operands_are_kernels():
    result = partition(*resnet(1), strategy="compile", hardware=CPU)
    assert patterns(result) == ["Conv", "Conv", "BN_ReLU", "Conv", "BN_Add_ReLU"]
    assert result.subgraphs[0].ending.cause == "library"
    # The image and the two 3×3 weights are copied to have their channels last. The 1×1 weight needs no copy.
    assert (result.facts.prediction.kernels, result.facts.prediction.library_calls) == (5 + 3, 3)


@pytest.mark.parametrize("hardware", [CPU, GPU])
def test_no_kernel_of_a_training_step_spans_both_passes(hardware):
    # No library call stands between the last loop of one pass and the first of the other.
    model = Fn(lambda model, x: (x * model.scale).tanh(), scale=nn.Parameter(torch.zeros(4)))
    result = partition(model, torch.zeros(4), strategy="compile", mode="train", hardware=hardware)
    phases = [{result.operators[index].phase for index in each.operators} for each in result.subgraphs]
    assert all(len(each) == 1 for each in phases) and {"backward"} in phases


def test_the_thresholds_are_inductors_own():
    pytest.importorskip("torch", "2.13", reason="the rules follow that version")
    from torch._inductor import config

    assert config.realize_reads_threshold == rules.MOST_LOADS_WHEN_REUSED
    assert {
        "cpu": config.realize_cpu_acc_reads_threshold,
        "gpu": config._realize_acc_reads_threshold_default,
    } == rules.MOST_LOADS
    assert {
        "cpu": config.realize_cpu_opcount_threshold,
        "gpu": config._realize_opcount_threshold_default,
    } == rules.MOST_STEPS
    assert config.max_complex_pointwise_cat_inputs == rules.MOST_PARTS_OF_AN_INLINED_CAT
    assert config.unroll_reductions_threshold == rules.SHORTEST_REDUCTION
    assert config.cpp.max_horizontal_fusion_size == rules.MOST_SIBLINGS["cpu"]
    assert config.max_fusion_size == rules.MOST_LOOPS_IN_A_KERNEL
    assert config.max_fusion_buffer_group_pairwise_attempts == rules.FARTHEST_SIBLING


def _added(tensors):
    return sum(tensors[1:], tensors[0])


def _chain(x, steps):
    for _ in range(steps):
        x = x.sin()
    return x


def _siblings(count, x, other):
    first = x.sin()
    for _ in range(count):
        other = other @ other
    return first, other, x.cos()


SQUARE = (8, 8)
AT_THE_LIMITS = {
    # A result that is stored and then read in part makes a second kernel.
    "loads of a reused result": (4, lambda n, *x: (y := _added(x[:n])[1:]) * 2 + y.sin(), SQUARE),
    "loads": ({CPU: 12, GPU: 8}, lambda n, *x: _added(x[:n])[1:].sin(), SQUARE),
    # A load is a step too.
    "steps": ({CPU: 47, GPU: 27}, lambda n, *x: _chain(x[0] + x[1], n)[1:].neg(), SQUARE),
    "steps on one load": (99, lambda n, *x: _chain(x[0], n)[1:].neg(), SQUARE),
    "an unrolled reduction": (7, lambda n, *x: x[0][:n].sum(0)[1:].sin(), (8, 8, 8)),
    "loops of a kernel": (
        {CPU: 16, GPU: 64},
        lambda n, *x: [x[0] * (scale + 2) for scale in range(n)],
        SQUARE,
    ),
    "kernels between siblings": (63, lambda n, *x: _siblings(n, *x[:2]), SQUARE),
    "parts of a concatenation": ({GPU: 8}, lambda n, *x: torch.cat(x[:n]).sin(), SQUARE),
    "a row that is split": ({GPU: 8192}, lambda n, *x: x[0][:, :n].sum(1), (4, 2**14)),
    "a column that is split": ({GPU: 128}, lambda n, *x: x[0][:n].sum(0), (2**8, 4)),
    "rows that fill the GPU": ({GPU: 263}, lambda n, *x: x[0][:n].sum(1), (2**9, 2**14)),
    "columns that fill the GPU": ({GPU: 8447}, lambda n, *x: x[0][:, :n].sum(0), (2**8, 2**14)),
}
"""The last count before Inductor does something else, from its source. It does so on a CPU in torch 2.13."""


@pytest.mark.parametrize(
    ("name", "hardware", "limit"),
    [
        (name, hardware, limit)
        for name, (limits, _, _) in AT_THE_LIMITS.items()
        for hardware, limit in (limits if isinstance(limits, dict) else {CPU: limits}).items()
    ],
)
def test_the_kernels_change_just_past_each_threshold(name, hardware, limit):
    _, forward, shape = AT_THE_LIMITS[name]

    def loops(count):
        inputs = [torch.empty(shape, device="meta") for _ in range(13)]
        trace = on_a_copy(
            Subject(Fn(lambda model, *x: forward(count, *x)), Example(inputs, {}), LIVE, str), run
        ).trace
        kernels = Analysis("model", trace, FusionOptions(model="live", hardware=hardware)).kernels
        return sum(not kernel.library for kernel in kernels)

    assert loops(limit - 1) == loops(limit) != loops(limit + 1)


@pytest.mark.parametrize(("steps", "kernels"), [(30, 1), (40, 2)])
def test_norms_count_as_about_ten_steps(steps, kernels):
    model = Fn(lambda model, x: _chain(model.norm(x), steps)[1:].neg(), norm=nn.BatchNorm1d(8))
    assert partition(model, torch.zeros(SQUARE), hardware=CPU).facts.prediction.kernels == kernels


@pytest.mark.parametrize(
    ("channels", "groups", "mode", "is_last"),
    [(64, 1, "eval", True), (64, 2, "eval", False), (64, 1, "train", False), (65, 1, "train", True)],
)
def test_a_gpu_puts_the_channels_last_only_where_that_pays(channels, groups, mode, is_last):
    model = nn.Conv2d(channels, channels, 3, groups=groups, bias=False)
    trace = trace_live_model(
        model, [torch.zeros(1, channels, 4, 4)], {}, FusionOptions(model="live", mode=mode)
    )
    analysis = Analysis("model", trace)
    assert prefers_channels_last(analysis.flow, "gpu") == is_last


@pytest.mark.parametrize(
    ("options", "backend"),
    [
        ({}, "gpu"),
        ({"hardware": CPU}, "cpu"),
        ({"hardware": GPU, "inductor": True}, "cpu"),
        ({"hardware": {"peak": 1e12, "bandwidth": 1e9}, "device": "cuda"}, "gpu"),
    ],
)
def test_the_rules_are_those_of_the_hardware_or_of_the_device_that_compiles(options, backend):
    assert checked_options({"model": "live", **options}).backend == backend


def test_inductor_is_not_asked_about_a_training_step():
    with pytest.raises(ReportgenError, match="forward pass only"):
        build_report({"collector": "fusion", "model": "resnet18", "mode": "train", "inductor": True})


def test_the_gains_that_are_free_add_up_to_the_saving_of_the_strategy():
    facts = Analysis(
        "resnet18", recording("resnet18").trace, FusionOptions(model="live", hardware=GPU)
    ).facts("compile")
    saved_us = facts.unfused.time_us - facts.totals.time_us
    assert sum(gain.saved_us for gain in facts.prediction.free) == pytest.approx(saved_us)
    assert not any("Conv" in gain.pattern for gain in facts.prediction.free)
    assert "Conv" in facts.prediction.by_hand[0].pattern


@pytest.mark.parametrize(
    ("model", "example", "strategy", "said"),
    [
        (Fn(lambda model, x: x.tanh() * x.sin()), torch.zeros(64, 64), "fusion", "does this by itself"),
        (*resnet(1), "fusion", "does only a part"),
        (nn.Sequential(nn.Linear(8, 64), nn.ReLU()), torch.zeros(64, 8), "compile", "needs a hand-written"),
    ],
)
def test_a_missed_fusion_says_whether_torch_compile_does_it(model, example, strategy, said):
    (finding,) = findings.missed_fusions(partition(model, example, strategy=strategy).facts)
    assert said in finding.remedy


def test_the_page_tells_free_fusions_from_hand_written_ones(resnet_archive):
    html = check_page(build_report({"id": "m", "collector": "fusion", "model": str(resnet_archive)}))
    free, by_hand = (
        html.partition(f'id="m--{table}"')[2].partition("</table>")[0] for table in ("free", "by-hand")
    )
    assert "BN_Add_ReLU" in free and "Conv" not in free
    assert "Conv + BN_Add_ReLU" in by_hand
    assert "GPU back end" in html and "CPU back end" not in html
