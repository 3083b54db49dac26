"""The replay, against steps whose answer is simple arithmetic, a plain simulation and real runs."""

import random

import pytest

from benchmarks.predictions import gpu_pairs
from tests.kineto.efficiency.building import H100, busy_step, gain_us, outlook_of, work
from tests.kineto.random_traces import random_events
from tests.kineto.writing import NCCL, annotation, call, codes, finding, launch, op, read, step, values


def test_with_nothing_changed_it_gives_the_step_of_each_public_trace(real):
    for path in sorted((real / "public").glob("*.json.gz")):
        found = read(path)
        outlook = outlook_of(found)
        assert outlook.replayed_us == pytest.approx(outlook.measured_us, rel=0.02), path.name
        if found.facts.step_count:
            assert outlook.replayed_us == pytest.approx(values(found)["step_pace_us"], rel=0.02), path.name


def test_predictions_are_near_the_gains_measured_on_a_gpu():
    errors = {name: predicted / measured - 1 for name, predicted, measured in gpu_pairs()}
    # The fixed run of this pair also has a smaller batch.
    assert -0.35 < errors.pop("pageable batch") < 0
    assert all(abs(error) < 0.2 for error in errors.values()), errors


def simulated(program, loader_us):
    """Runs (host time, kernel time, whether the host then waits) on one stream. Gives the events and the length."""
    events, host, device = [annotation("load_batch", 0, loader_us)], loader_us, 0
    for host_us, kernel_us, waits in program:
        device = max(device, host + 5)
        events.append(launch("gemm", host, device, kernel_us))
        device, host = device + kernel_us, host + host_us
        if waits:
            events.append(call("cudaStreamSynchronize", host, max(device - host, 0) + 1))
            host = max(device, host) + 1
    return [step(1, 0, host), events], max(host, device)


@pytest.mark.parametrize("seed", range(20))
def test_a_prediction_equals_a_simulation_of_the_fixed_program(collected, seed):
    pick = random.Random(seed)
    program = [(pick.randint(30, 200), pick.randint(30, 300), pick.random() < 0.3) for _ in range(30)]
    events, length = simulated(program, 2000)
    outlook = outlook_of(collected(events))
    assert outlook.replayed_us == length
    assert outlook.gain("input_stall").alone_us == simulated(program, 0)[1]
    if without_syncs := outlook.gain("host_sync"):
        fixed = simulated([(host_us, kernel_us, False) for host_us, kernel_us, _ in program], 2000)[1]
        assert without_syncs.alone_us == pytest.approx(fixed, abs=30)


@pytest.mark.parametrize("seed", range(40))
def test_on_a_random_trace_the_replay_is_right_and_each_fix_only_helps(collected, seed):
    outlook = outlook_of(collected(random_events(random.Random(seed))))
    assert outlook.replayed_us == pytest.approx(outlook.measured_us, rel=0.02)
    together = [outlook.step_us, *(gain.together_us for gain in outlook.gains), 0]
    assert together == sorted(together, reverse=True)
    assert all(gain.together_us <= gain.alone_us <= outlook.step_us for gain in outlook.gains)


def test_work_that_waited_for_another_stream_still_does(collected):
    """The all-reduce is hidden today. Once the products are faster, the last kernel waits for it."""
    first, second = (op("aten::mm", at, 5) for at in (0, 20))
    events = [
        *(step(1, 0, 60), first, second, launch("sgemm", 1, 5, 1000)),
        *(
            call("cudaStreamWaitEvent", 8, 1),
            launch(NCCL, 10, 1005, 800, stream=9),
            launch("sgemm", 21, 1005, 1000),
        ),
        *(call("cudaStreamWaitEvent", 30, 1), launch("update", 40, 2005, 100)),
    ]
    fast_us = 4 + 1000 * 67 / 989.5
    assert outlook_of(collected(events, H100)).gain("fp32_matmul").alone_us == pytest.approx(
        5 + fast_us + 900, abs=1
    )


def test_a_host_that_is_ahead_today_limits_the_gain_in_a_long_run(collected):
    """Each step takes the host 800 µs and the device 1,000 µs, behind a queue of 5 ms."""
    events = [launch("earlier", 0, 4, 5000)]
    for number in range(3):
        start = 100 + 800 * number
        events += [step(number, start, 800), launch("sgemm", start + 1, 5004 + 1000 * number, 1000)]
    assert gain_us(collected(events, H100), "fp32_matmul") == pytest.approx(200)


def test_a_wait_for_work_outside_the_file_is_no_gain(collected):
    events = [step(1, 0, 50_020), launch("gemm", 10, 50_000, 1000), call("cudaStreamSynchronize", 20, 49_990)]
    found = collected(events, H100)
    assert (values(found)["step_pace_us"], outlook_of(found).step_us) == (1000, 1000)
    assert codes(found) == ["unseen_work"] and "50 ms" in found.findings[0].message


def test_the_public_trace_that_was_cut_from_a_longer_one_promises_no_gain_from_that(real):
    found = read(real / "public" / "sglang_decode.json.gz")
    assert "463 ms" in finding(found, "unseen_work").message
    assert all(each.percent < 5 for each in found.opportunities)


def test_diagnoses_are_ranked_by_their_gain(collected):
    """More time is in float32 than is lost to the loader, but faster products would soon wait for the host."""
    products = busy_step([work("aten::mm", 500, kernel="sgemm")] * 4, start=600, host_us=450)[1]
    found = collected([step(1, 0, 2400), annotation("load_batch", 0, 600), products], H100)
    assert codes(found) == ["input_stall", "fp32_matmul"]
    assert "a step would take 2 ms instead of 2.6 ms (23% less)" in finding(found, "input_stall").message
