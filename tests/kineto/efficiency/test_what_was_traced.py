"""Phases, first calls, generated text and slow links."""

import pytest

from tests.kineto.efficiency.building import H100, actions, outlook_of
from tests.kineto.writing import (
    NCCL,
    allocation,
    annotation,
    by_name,
    call,
    codes,
    finding,
    flat,
    inputs,
    launch,
    op,
    report_of,
    save,
    step,
    values,
)
from tests.support import check_evidence


def training_step(number, start):
    return [
        *(step(number, start, 1000), annotation("load_batch", start, 100)),
        *(op("aten::mm", start + 100, 10), launch("gemm", start + 101, start + 105, 200)),
        annotation("backward", start + 200, 100),
        op("autograd::engine::evaluate_function: MmBackward0", start + 210, 20, tid=2),
        launch("gemm", start + 215, start + 305, 500, tid=2),
        annotation("Optimizer.step#SGD.step", start + 400, 50),
        *(op("aten::_fused_sgd_", start + 410, 10), launch("sgd", start + 411, start + 805, 70)),
    ]


def test_device_time_goes_to_the_phase_that_launched_it(collected):
    found = collected([training_step(number, 1000 * number) for number in range(3)])
    assert found.breakdowns["phases"].values == {"backward": 500, "forward": 200, "optimizer": 70}
    assert by_name(found.facts.phases)["input"].time_us == 100


def test_passes_that_run_as_the_closure_of_the_optimizer_are_not_its_work(collected):
    def with_closure(number, start):
        others = [each for each in flat(training_step(number, start)) if "Optimizer" not in each["name"]]
        return [*others, annotation("Optimizer.step#SGD.step", start + 100, 350)]

    found = collected([with_closure(number, 1000 * number) for number in range(3)])
    assert found.breakdowns["phases"].values == {"backward": 500, "forward": 200, "optimizer": 70}


def test_beside_a_real_step_time_the_traced_one_says_that_it_is_traced(collected):
    events = [training_step(number, 1000 * number) for number in range(3)]
    assert (
        collected(events, unprofiled_step=900).specs["step_pace_us"].label == "Step time under the profiler"
    )
    assert "step_pace_us" not in collected(events).specs


def test_a_range_around_backward_has_the_work_of_the_autograd_thread(collected):
    ranges = by_name(collected(training_step(1, 0)).facts.annotations)
    assert (ranges["backward"].device_us, ranges["load_batch"].device_us) == (500, 0)


def test_inference_has_no_phases(collected):
    assert "phases" not in collected([step(1, 0, 10), launch("gemm", 1, 4, 100)]).breakdowns


def convolving(host_times, inside="cudaMalloc"):
    """One step for each time that the host takes before it launches a convolution of 1 ms."""
    events, at = [], 0
    for number, host_us in enumerate(host_times):
        events += [step(number, at, host_us + 1010), op("aten::cudnn_convolution", at, host_us + 5)]
        events += [call(inside, at, host_us), launch("fprop", at + host_us, at + host_us + 4, 1000)]
        at += host_us + 1010
    return events


def test_a_first_call_is_no_slow_step_and_the_warm_steps_are_diagnosed(collected):
    found = collected(convolving([90_000, 10, 10, 10]), H100)
    assert (codes(found), outlook_of(found).steps) == (["warm_up"], (1, 2, 3))
    assert finding(found, "warm_up").severity == "info"


def test_a_cold_step_hides_no_later_slow_step(collected):
    found = collected(convolving([90_000, 10, 10, 10, 20_000, 10]), H100)
    assert finding(found, "outlier_step").about == ("Step 4",)


def test_first_calls_on_one_rank_are_not_spread_over_all(collected_ranks):
    found = collected_ranks([convolving([10] * 4), convolving([90_000, 10, 10, 10])])
    assert "take 90 ms of the 91 ms of 1 step in `rank1.json`" in finding(found, "warm_up").message


def test_without_a_warm_part_the_only_advice_is_to_record_again(tmp_path):
    report = report_of(save(tmp_path, convolving([90_000]), **H100))
    check_evidence(report)
    (section,) = report.sections
    assert [(each.code, each.severity) for each in section.findings] == [("kineto.warm_up", "warning")]
    assert section.opportunities == ()


@pytest.mark.parametrize(
    ("events", "code"),
    [
        (convolving([9000] * 4), "host_bound"),
        (convolving([10, 10, 90_000, 10]), "outlier_step"),
        (convolving([90_000, 10, 10, 10], inside="cudaStreamSynchronize"), "outlier_step"),
    ],
    ids=["always slow", "slow later", "a wait"],
)
def test_other_slow_calls_are_no_warm_up(collected, events, code):
    found = codes(collected(events, H100))
    assert code in found and "warm_up" not in found


def generating(lengths, shapes=True, appends=True):
    """Each pass takes 1 µs a token, and 100 µs at least."""
    events, at = [], 0
    for tokens in lengths:
        time = max(tokens, 100)
        events += [op("aten::embedding", at, 5, args=inputs([32000, 64], [8, tokens]) if shapes else None)]
        events += [
            op("aten::embedding", at + 5, 2),
            op("aten::mm", at + 10, 5),
            launch("gemm", at + 11, at + 15, time),
        ]
        events += [
            op("aten::argmax", at + 20, 5),
            op("aten::cat" if appends else "aten::eq", at + 30, time - 10),
        ]
        at += time + 20
    return events


@pytest.mark.parametrize("shapes", [True, False])
def test_the_passes_of_generate_are_its_steps(collected, shapes):
    found = collected(generating([2000, 1, 1, 1, 1], shapes), H100)
    assert [values(found)[name] for name in ("steps", "prefill_step_us", "decode_step_us")] == [5, 2020, 120]
    assert "no_kv_cache" not in codes(found)


@pytest.mark.parametrize(
    "events", [generating([128] * 5), generating([128] * 5, shapes=False, appends=False)]
)
def test_a_classifier_that_runs_batch_after_batch_does_not_generate(collected, events):
    assert values(collected(events, H100))["steps"] == 0


def test_passes_that_grow_by_a_token_have_no_cache(collected, tmp_path):
    events = generating(range(2000, 2005))
    found = collected(events, H100)
    assert "from 2,001 to 2,004 tokens" in finding(found, "no_kv_cache").message
    check_evidence(report_of(save(tmp_path, events, **H100)))


@pytest.mark.parametrize(("passes_a_step", "severity"), [(1, "info"), (4, "warning")])
def test_a_cache_grows_from_token_to_token_but_not_from_text_to_text(collected, passes_a_step, severity):
    length = 120 * passes_a_step
    steps = [
        [step(n, length * n, length), allocation(length * n + 40, 1 << 20, n, n + 1 << 20)] for n in range(4)
    ]
    found = collected([generating([1] * 4 * passes_a_step), steps], H100)
    assert finding(found, "memory_growth").severity == severity


def reducing(times, name="allreduce"):
    """All-reduces of 40 MB among four ranks, each of which sends 60 MB."""
    sizes = {
        "Collective name": name,
        "In msg nelems": 10**7,
        "Out msg nelems": 10**7,
        "dtype": "Float",
        "Group size": 4,
    }
    events, at = [], 0
    for number, time in enumerate(times):
        events += [
            step(number, 20 * number, 20),
            launch("gemm", 20 * number + 1, at + 4, 1000),
            launch(NCCL, 20 * number + 10, at + 1004, time, args=sizes),
        ]
        at += 1004 + time
    return events


def test_collectives_far_below_any_link_are_named(collected, tmp_path):
    found = collected(reducing([30_000] * 3), H100)
    assert "1.33 GB/s" in finding(found, "slow_collective").message and "faster_link" in actions(found)
    assert outlook_of(found).gain("faster_link").alone_us == pytest.approx(1004 + 60e6 / 55e3, rel=0.02)
    check_evidence(report_of(save(tmp_path, reducing([30_000] * 3), **H100)))


@pytest.mark.parametrize(("time", "is_slow"), [(7900, False), (8100, True)])
def test_a_broadcast_sends_all_its_bytes(collected, time, is_slow):
    found = collected(reducing([time] * 3, "broadcast"), H100)
    assert ("slow_collective" in codes(found)) == is_slow


def test_one_fast_call_shows_that_the_link_is_sound(collected):
    assert "slow_collective" not in codes(collected(reducing([30_000, 2000, 30_000]), H100))
