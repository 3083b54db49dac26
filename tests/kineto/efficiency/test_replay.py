"""The replay, against steps whose answer is simple arithmetic, a plain simulation and real runs."""

import random

import pytest

from tests.kineto.efficiency.building import H100, busy_step, gain_us, outlook_of, work
from tests.kineto.random_traces import random_events
from tests.kineto.writing import (
    NCCL,
    RECORDED,
    annotation,
    call,
    codes,
    finding,
    launch,
    op,
    read,
    report_of,
    save,
    step,
    values,
)


def test_with_nothing_changed_it_gives_the_step_of_each_public_trace(real):
    for path in sorted((real / "public").glob("*.json.gz")):
        found = read(path)
        if not (outlook := outlook_of(found)):
            assert "warm_up" in codes(found), path.name
            continue
        assert outlook.replayed_us == pytest.approx(outlook.measured_us, rel=0.02), path.name
        if found.facts.step_count:
            assert outlook.replayed_us == pytest.approx(values(found)["step_pace_us"], rel=0.02), path.name


@pytest.mark.parametrize(
    ("trace", "action"),
    [("input_stall", "loader_workers"), ("sync", "remove_syncs"), ("pageable", "pin_memory")],
)
def test_a_prediction_is_near_the_gain_measured_on_an_h200(trace, action):
    before, after = (outlook_of(read(RECORDED / f"{name}.json.gz")) for name in (trace, "healthy"))
    assert before.percent(before.gain(action).alone_us) == pytest.approx(
        before.percent(after.step_us), rel=0.2
    )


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


def with_waits_for_input(waits_us):
    events, now = [], 0
    for number, wait in enumerate(waits_us):
        events += [step(number, now, wait + 1000), launch("gemm", now + wait + 5, now + wait + 10, 990)]
        events += [annotation("load_batch", now, wait)] * bool(wait)
        now += wait + 1000
    return events


@pytest.mark.parametrize("workers", [2, 3, 4, 8])
def test_workers_that_deliver_their_batches_together_cost_their_mean_wait(collected, workers):
    waits = [6000 * (number % workers == 0) for number in range(1 + 3 * workers)]
    outlook = outlook_of(collected(with_waits_for_input(waits)))
    assert outlook.step_us == pytest.approx(1000 + 6000 / workers, rel=0.01)
    assert outlook.gain("loader_workers").alone_us == pytest.approx(1000, rel=0.01)


def test_a_wait_for_the_first_batch_alone_is_no_gain(collected):
    outlook = outlook_of(collected(with_waits_for_input([6000] + [0] * 7)))
    assert outlook.step_us == 1000 and not outlook.gain("loader_workers")


@pytest.mark.parametrize("seed", range(20))
def test_a_prediction_equals_a_simulation_of_the_fixed_program(collected, seed):
    pick = random.Random(seed)
    program = [(pick.randint(30, 200), pick.randint(30, 300), pick.random() < 0.3) for _ in range(30)]
    events, length = simulated(program, 2000)
    outlook = outlook_of(collected(events))
    assert outlook.replayed_us == length
    assert outlook.gain("loader_workers").alone_us == simulated(program, 0)[1]
    if without_syncs := outlook.gain("remove_syncs"):
        fixed = simulated([(host_us, kernel_us, False) for host_us, kernel_us, _ in program], 2000)[1]
        assert without_syncs.alone_us == pytest.approx(fixed, abs=30)


@pytest.mark.parametrize("seed", range(40))
def test_on_a_random_trace_the_replay_is_right_and_each_fix_only_helps(collected, seed):
    outlook = outlook_of(collected(random_events(random.Random(seed))))
    assert outlook.replayed_us == pytest.approx(outlook.measured_us, rel=0.02)
    together = [outlook.step_us, *(gain.together_us for gain in outlook.gains), 0]
    assert together == sorted(together, reverse=True)
    assert all(gain.together_us <= gain.alone_us for gain in outlook.gains)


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
    assert outlook_of(collected(events, H100)).gain("tf32").alone_us == pytest.approx(5 + 165 + 900, abs=25)


def test_a_host_that_is_ahead_today_limits_the_gain_in_a_long_run(collected):
    """Each step takes the host 800 µs and the device 1,000 µs, behind a queue of 5 ms."""
    events = [launch("earlier", 0, 4, 5000)]
    for number in range(3):
        start = 100 + 800 * number
        events += [step(number, start, 800), launch("sgemm", start + 1, 5004 + 1000 * number, 1000)]
    assert gain_us(collected(events, H100), "tf32") == pytest.approx(200)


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
    assert "2.6 ms → 2 ms a step (23% less)" in finding(found, "input_stall").message


def calls_of_the_host(count=100, host_us=20, kernel_us=5):
    return busy_step([work("aten::mm", kernel_us)] * count, host_us=host_us)


def test_the_host_is_scaled_to_the_step_that_was_timed_without_the_profiler(collected):
    """The trace takes 2 ms, the program 1.2 ms, and its kernels 0.5 ms."""
    found = collected(calls_of_the_host(), H100, unprofiled_step=1200)
    outlook = outlook_of(found)
    assert (outlook.step_us, outlook.traced_us, values(found)["unprofiled_step_us"]) == (1200, 2000, 1200)
    assert outlook.gain("cuda_graph").alone_us == pytest.approx(500, rel=0.03)
    assert finding(found, "launch_bound").message.startswith("Under the profiler")


def test_the_trace_may_carry_that_time_and_the_option_wins(collected):
    header = H100 | {"reportgen_unprofiled_step_us": 1200.5}
    assert outlook_of(collected(calls_of_the_host(), header)).step_us == 1200.5
    assert outlook_of(collected(calls_of_the_host(), header, unprofiled_step=1500)).step_us == 1500


@pytest.mark.parametrize("stored", ["soon", -1, 0, None, [1200], "nan", 1e300])
def test_a_stored_time_that_is_none_is_not_used(collected, stored):
    found = collected(calls_of_the_host(), H100 | {"reportgen_unprofiled_step_us": stored})
    assert outlook_of(found).step_us == 2000 and "unprofiled_step_us" not in values(found)


def test_a_time_that_cannot_be_that_of_this_trace_is_not_used(tmp_path):
    report = report_of(save(tmp_path, calls_of_the_host(), **H100), unprofiled_step="100 us")
    assert report.sections[0].data["efficiency"]["outlook"]["step_us"] == 2000
    assert "does not fit this trace" in report.html()


def test_the_overhead_of_the_profiler_is_no_finding(collected):
    events = calls_of_the_host(kernel_us=15)
    assert codes(collected(events, H100)) == ["launch_bound"]
    assert codes(collected(events, H100, unprofiled_step=1510)) == []


def test_without_that_time_a_gain_on_the_host_is_a_range(collected):
    found = collected(calls_of_the_host(), H100)
    outlook, (advice,) = outlook_of(found), found.opportunities
    least, most = outlook.percents(outlook.gain("cuda_graph"))
    assert most == pytest.approx(75, abs=1) and least == pytest.approx(
        100 - 100 * 500 / outlook.likely_us, abs=1
    )
    assert f"{least:.0f} to {most:.0f}% shorter" in advice.sentence and least < advice.percent < most


def test_actions_in_turn_keep_the_gains_of_those_before(collected):
    products = busy_step([work("aten::mm", 2000, kernel="sgemm")], start=1000)[1]
    copy = launch(
        "Memcpy HtoD (Pageable -> Device)", 1010, 3004, 1500, category="gpu_memcpy", args={"bytes": 55}
    )
    outlook = outlook_of(
        collected([step(1, 0, 1020), annotation("load_batch", 0, 1000), products, copy], H100)
    )
    assert [gain.action for gain in outlook.gains] == [
        "mixed_precision",
        "tf32",
        "pin_memory",
        "loader_workers",
    ]
    savings = [outlook.step_us - gain.alone_us for gain in outlook.gains if gain.action != "tf32"]
    assert outlook.gains[-1].together_us == pytest.approx(outlook.step_us - sum(savings), abs=15)
