"""Each diagnosis, on a trace that has the fault and on one that has not."""

import pytest

from tests.kineto.writing import (
    EXAMPLES,
    NCCL,
    RECORDED,
    annotation,
    call,
    codes,
    finding,
    frame,
    inputs,
    launch,
    op,
    read,
    span,
    step,
)


@pytest.mark.parametrize(
    ("trace", "code", "named"),
    [
        ("input_stall", "input_stall", "DataLoader"),
        ("sync", "host_sync", "`aten::item`, 6 times a step"),
        ("tiny_kernels", "launch_bound", "300 kernels a step"),
        ("fp32", "fp32_matmul", "`aten::mm`"),
        ("pageable", "pageable_copy", "Pageable -> Device"),
        ("outlier", "outlier_step", "Step 4 takes"),
    ],
)
def test_a_recorded_run_shows_its_planted_fault_and_no_other(trace, code, named):
    only, *others = read(RECORDED / f"{trace}.json.gz").findings
    # Without the sync that ends each step, the tiny kernels would be launched while the large ones run.
    assert [each.code for each in others] == ["kineto.host_sync"] * (trace == "tiny_kernels")
    assert (only.code, only.severity) == (f"kineto.{code}", "warning")
    assert named in only.message and only.remedy and only.evidence


def test_the_same_run_without_a_fault_has_no_finding():
    assert codes(read(RECORDED / "healthy.json.gz")) == []


def test_findings_are_ranked_by_the_time_at_stake():
    assert codes(read(EXAMPLES / "train_slow.json.gz"))[:2] == ["fp32_matmul", "input_stall"]


def loading(load_us, name="load_batch", busy_meanwhile=False, kind=annotation):
    """A step of 1 ms that starts by loading."""
    start = 5 if busy_meanwhile else load_us
    return [step(1, 0, 1000), kind(name, 0, load_us), launch("gemm", start - 4, start, 1000 - start)]


def test_an_input_stall_is_the_idle_time_in_the_loader(collected):
    assert "400 µs a step (40%)" in finding(collected(loading(400)), "input_stall").message
    assert codes(collected(loading(400, busy_meanwhile=True))) == []
    assert "input_stall" not in codes(collected(loading(400, "log_metrics")))


def test_python_frames_show_a_loader_that_has_no_annotation(collected):
    found = collected(loading(400, "train.py(3): next_batch", kind=frame))
    assert finding(found, "input_stall").subject == "train.py(3): next_batch"
    assert "input_stall" not in codes(collected(loading(400, "dataloader.py(3): log", kind=frame)))


@pytest.mark.parametrize(
    ("function", "is_input"),
    [
        *((name, True) for name in ("get_batch", "get_batch_samples", "_next_data", "prefetch_data_async")),
        *((name, False) for name in ("get_batch_loss_metrics", "get_next_batch_to_run", "offload_data")),
        *((name, False) for name in ("get_data_parallel_group", "forward_target_batch")),
    ],
)
def test_a_name_that_only_holds_the_words_of_a_loader_is_none(collected, function, is_input):
    found = collected(loading(400, f"train.py(3): {function}", kind=frame))
    assert ("input_stall" in codes(found)) == is_input


def test_a_loader_on_a_background_thread_stalls_nothing(collected):
    events = [step(1, 0, 1000), op("aten::mm", 1, 990), annotation("load_batch", 0, 900, tid=2)]
    assert codes(collected(events)) == []


@pytest.mark.parametrize("blocking", ["cudaStreamSynchronize", "hipDeviceSynchronize", "cudaMemcpy"])
def test_a_sync_costs_the_idle_time_after_it(collected, blocking):
    def waits_then_launches_at(time):
        waiting = [op("aten::item", 10, 495), call(blocking, 11, 490)]
        return [step(1, 0, 1000), launch("a", 1, 4, 496), waiting, launch("b", time - 3, time, 1000 - time)]

    found = collected(waits_then_launches_at(800))
    assert codes(found) == ["host_sync"] and "299 µs a step" in found.findings[0].message
    assert codes(collected(waits_then_launches_at(510))) == []


def test_a_sync_that_returns_at_once_is_not_blamed_for_a_slow_host(collected):
    events = [step(1, 0, 1000), launch("a", 1, 4, 96), call("cudaDeviceSynchronize", 101, 2)]
    found = collected([events, op("aten::index", 105, 790), launch("b", 897, 900, 100)])
    assert codes(found) == ["host_bound"] and "`aten::index`" in found.findings[0].message


def test_tiny_kernels_are_a_fault_only_when_the_device_waits_for_them(collected):
    starved = [launch("add", 20 * n + 1, 20 * n + 5, 4) for n in range(50)]
    queued = [launch("gemm", 1, 4, 800), [launch("add", 5 + 3 * n, 804 + 4 * n, 4) for n in range(49)]]
    found = collected([step(1, 0, 1000), starved])
    assert codes(found) == ["launch_bound"] and f"{49 * 16} µs a step" in found.findings[0].message
    assert codes(collected([step(1, 0, 1000), queued])) == []


def test_a_cuda_graph_of_tiny_kernels_is_not_launch_bound(collected):
    replay = call("cudaGraphLaunch", 1, 290)
    kernels = [span("kernel", "add", 10 + 3 * n, 2, 7, 0, replay["args"]) for n in range(100)]
    assert codes(collected([step(1, 0, 300), replay, kernels])) == []


def test_communication_is_a_fault_only_when_exposed(collected):
    def reduces_at(time):
        return [step(1, 0, 700), launch("gemm", 1, 4, 696), launch(NCCL, 4, time, 400, stream=9)]

    message = finding(collected(reduces_at(600)), "exposed_communication").message
    assert "300 µs a step (30%); 25% of it is hidden" in message
    assert codes(collected(reduces_at(200))) == []


@pytest.mark.parametrize(
    ("kernel", "major", "is_fault"),
    [
        ("ampere_sgemm_128x64_tn", 8, True),
        ("Cijk_Ailk_Bljk_SB_MT64x64x16", 9, True),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n", 9, True),
        ("sm80_xmma_gemm_f32f32_tf32f32_f32_tn_n", 8, False),
        ("ampere_bf16_s16816gemm_bf16_128x128", 8, False),
        ("maxwell_sgemm_128x64_nn", 6, False),
    ],
)
def test_fp32_products_are_known_by_kernel_and_device(collected, kernel, major, is_fault):
    header = {"deviceProperties": [{"id": 0, "name": "GPU", "computeMajor": major}]}
    found = collected([step(1, 0, 1000), launch(kernel, 1, 4, 996)], header)
    assert codes(found) == ["fp32_matmul"] * is_fault


@pytest.mark.parametrize(("memory", "expected"), [("Pageable", ["pageable_copy"]), ("Pinned", [])])
def test_only_a_pageable_copy_is_a_fault(collected, memory, expected):
    copy = launch(f"Memcpy HtoD ({memory} -> Device)", 1, 4, 996, category="gpu_memcpy")
    assert codes(collected([step(1, 0, 1000), copy])) == expected


def steps_with_pauses(pauses, length=1000, name="checkpoint"):
    events, now = [], 0
    for number, pause in enumerate(pauses):
        events += [step(number, now, length + pause), op("aten::mm", now + 1, length - 10)]
        events += [annotation(name, now + length - 5, pause)] if pause else []
        now += length + pause
    return events


def test_an_outlier_is_named_with_its_cause_however_many_steps_there_are(collected):
    found = finding(collected(steps_with_pauses([0] * 150 + [2500] + [0] * 149)), "outlier_step")
    assert "Step 150 takes 3.5 ms" in found.message and "2.5 ms in `checkpoint`" in found.message


@pytest.mark.parametrize("pauses", [[0, 0, 4000, 0], [0, 30_000], [0, 9000, 18_000, 27_000, 36_000]])
def test_a_small_bump_two_steps_or_a_wide_spread_make_no_outlier(collected, pauses):
    assert codes(collected(steps_with_pauses(pauses, 10_000))) == []


def gpu_steps(pauses, name, waits=False):
    """Steps of 10 ms. The CPU pauses before its launch, or else the GPU `waits` in a collective."""
    events, at = [], 0
    for number, pause in enumerate(pauses):
        own, end = 0 if waits else pause, at + 10_000 + pause
        events += [step(number, at, end - at), annotation(name, at, own + 1)]
        events += [launch("gemm", at + own + 2, at + own + 6, 9900)]
        events += [launch(NCCL, at + own + 5, at + own + 9906, end - at - own - 9910, stream=9)]
        events += [call("cudaDeviceSynchronize", at + own + 10, end - at - own - 12)]
        at = end
    return events


def test_the_idle_time_of_a_slow_step_is_blamed_once_and_is_something_to_fix(collected):
    found = collected(gpu_steps([0, 0, 50_000, 0, 0], "save"))
    assert (codes(found), found.opportunities) == (["outlier_step"], [])


@pytest.mark.parametrize("options", [{}, {"unprofiled_step": 10_000}])
def test_a_loader_that_delivers_in_bursts_is_a_stall(collected, options):
    found = collected(gpu_steps([0, 0, 30_000, 0] * 3, "load_batch"), **options)
    stall = finding(found, "input_stall")
    assert stall.severity == "warning" and "7.5 ms a step" in stall.message and "hardly" not in stall.message
    assert "loader_workers" in [each.action for each in found.opportunities]


def test_the_wait_for_the_very_first_batch_is_no_stall(collected):
    assert codes(collected(gpu_steps([30_000, 0, 0, 0], "load_batch"))) == ["outlier_step"]


def test_a_slow_step_is_shown_on_the_rank_that_causes_it(collected_ranks):
    job = [gpu_steps([0, 0, 50_020, 0, 0], "save", waits=True), gpu_steps([0, 0, 50_000, 0, 0], "save")]
    message = finding(collected_ranks(job), "outlier_step").message
    assert "on rank 1" in message and "50 ms in `save`" in message


def test_a_host_that_runs_ahead_makes_no_outlier(collected):
    events = [[step(n, 10 * n, 10), launch("gemm", 10 * n + 1, 4 + 1000 * n, 1000)] for n in range(5)]
    assert codes(collected(events)) == []


def test_python_tracing_is_heavy_only_where_the_host_sets_the_pace(collected):
    traced = [step(1, 0, 1000), frame("train.py(1): main", 0, 1000)]
    assert codes(collected([traced, op("aten::mm", 1, 990)])) == ["heavy_capture"]
    assert codes(collected([traced, launch("gemm", 1, 4, 996)])) == []


@pytest.mark.parametrize(("blocked", "expected"), [(490, ["host_sync"]), (5, ["host_bound"])])
def test_a_copy_that_blocks_is_a_sync_whatever_its_name(collected, blocked, expected):
    copying = call("cudaMemcpyAsync", 11, blocked)
    copy = span("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 499, 1, 7, 0, copying["args"])
    waiting = [op("aten::item", 10, 495), copying, copy, call("cudaStreamSynchronize", 502, 2)]
    found = collected([step(1, 0, 1000), launch("a", 1, 4, 495), waiting, launch("b", 797, 800, 200)])
    assert codes(found) == expected
    if blocked > 5:
        assert (found.facts.syncs[0].call, found.facts.syncs[0].stake_us) == ("cudaMemcpyAsync", 299)


@pytest.mark.parametrize(
    ("kernel", "dtype", "is_fault"),
    [
        ("void implicit_convolve_sgemm<float, float, 1024>(int)", "float", True),
        ("void implicit_convolve_sgemm<__half, __half, 1024>(int)", "", False),
        ("void implicit_convolve_sgemm<__nv_bfloat16, 128>(int)", "", False),
        ("volta_sgemm_128x64_nn", "c10::Half", False),
    ],
)
def test_a_half_precision_sgemm_is_no_float32_product(collected, kernel, dtype, is_fault):
    product = op("aten::_product", 1, 3, args=inputs([8, 8], dtype=dtype) if dtype else None)
    assert (
        "fp32_matmul" in codes(collected([step(1, 0, 1000), product, launch(kernel, 1, 4, 996)]))
    ) == is_fault


@pytest.mark.parametrize(
    ("load_us", "severities"), [(29, []), (31, ["info"]), (99, ["info"]), (105, ["warning"])]
)
def test_a_diagnosis_starts_at_three_percent_and_warns_from_ten(collected, load_us, severities):
    assert [each.severity for each in collected(loading(load_us)).findings] == severities


@pytest.mark.parametrize(("pause", "expected"), [(149, []), (151, ["host_bound"])])
def test_the_host_is_blamed_from_fifteen_percent(collected, pause, expected):
    events = [step(1, 0, 1000), launch("a", 0, 0, 400), launch("b", 398 + pause, 400 + pause, 600 - pause)]
    assert codes(collected(events)) == expected


@pytest.mark.parametrize(("pause", "expected"), [(4999, []), (5001, ["outlier_step"])])
def test_an_outlier_takes_half_as_long_again(collected, pause, expected):
    assert codes(collected(steps_with_pauses([0, 0, pause, 0], 10_000))) == expected


@pytest.mark.parametrize(("pause", "expected"), [(19_999, []), (20_001, ["outlier_step"])])
def test_among_many_steps_an_outlier_takes_three_times_as_long(collected, pause, expected):
    assert codes(collected(steps_with_pauses([0] * 99 + [pause], 10_000))) == expected


@pytest.mark.parametrize(("pause", "expected"), [(1999, []), (2001, ["outlier_step"])])
def test_a_delay_under_two_milliseconds_is_noise_however_short_the_steps(collected, pause, expected):
    assert codes(collected(steps_with_pauses([0, 0, pause, 0], 200))) == expected


@pytest.mark.parametrize(
    ("pauses", "timed_us", "severity"),
    [
        ([0, 9000, 0, 0], [], "warning"),
        ([9000, 0, 0, 0], [], "info"),
        ([9000, 0, 0, 0, 8000, 0, 0, 0], [], "warning"),
        ([0, 9000, 0, 0], [900, 950, 900], "info"),
        ([0, 9000, 0, 0], [900, 8000, 900], "warning"),
    ],
)
def test_a_slow_step_warns_only_if_the_real_run_may_have_more(collected, pauses, timed_us, severity):
    header = {"reportgen_unprofiled_step_us": 900, "reportgen_unprofiled_steps_us": timed_us}
    found = collected(steps_with_pauses(pauses), header if timed_us else {})
    assert finding(found, "outlier_step").severity == severity


def test_all_slow_steps_are_named_and_count_in_the_mean(collected):
    message = finding(collected(steps_with_pauses([0, 0, 0, 4000] * 2 + [0, 7000])), "outlier_step").message
    assert "Step 9 takes 8 ms, where most take 1 ms" in message and "Steps 3 and 7 are slow too" in message
    assert "would take 1 ms instead of 2.5 ms" in message


def test_the_optimizers_step_after_accumulated_batches_is_no_outlier(collected):
    events = steps_with_pauses([0, 0, 0, 4000] * 3, name="Optimizer.step#AdamW.step")
    assert codes(collected(events)) == []


@pytest.mark.parametrize(("idle", "expected"), [(99, []), (101, ["heavy_capture"])])
def test_python_tracing_counts_from_a_tenth_of_idle_time(collected, idle, expected):
    traced = [step(1, 0, 1000), frame("train.py(1): main", 0, 1000), launch("gemm", 1, idle, 1000 - idle)]
    assert codes(collected(traced)) == expected
