"""What must hold for every trace, on seeded random jobs with and without damage."""

import random

import pytest

from tests.kineto.random_traces import random_events
from tests.kineto.writing import read, save_ranks, values

CLOCK = 6_200_000_000_000
ROUNDING = 0.05
COLLECTIVES = ("rccl_main_kernel", "void vllm::cross_device_reduce_1stage<half>(int)", "hcom_allReduce_1")


def damaged(events, generator):
    work = [each for each in events if each["cat"] in ("kernel", "gpu_memcpy")]
    for each in events:
        each["ts"] += CLOCK
    for each in generator.sample(work, len(work) // 4):
        each["name"] = generator.choice(COLLECTIVES)
        each["args"] |= generator.choice([{}, {"Collective name": "send"}, {"Collective name": "recv"}])
    victim, fault = generator.choice(work), generator.randrange(7)
    if fault == 0:
        victim.update(ts=0, dur=generator.choice([0, CLOCK]))
    elif fault == 1:
        victim["dur"] = 10**11
    elif fault == 2:
        events.remove(victim)
    elif fault == 3:
        skew = generator.choice([50, 10**7])
        for each in work:
            each["ts"] -= skew
    elif fault == 4:
        return [each for each in events if not each["name"].startswith("ProfilerStep")]
    return events


def check_invariants(found, longest_us):
    facts, figures = found.facts, values(found)
    assert all(value >= 0 for value in figures.values()), figures
    assert all(
        value <= 100 for name, value in figures.items() if name.endswith("_percent") and "mfu" not in name
    )
    for split in (facts.split, *(each.split for each in (*facts.ranks, *facts.steps))):
        assert min(split.parts) >= 0
    for rank in facts.ranks:
        assert sum(rank.split.parts) <= 2 * longest_us, "the time of its two devices lies within the window"
    if "gpu_busy_us" in figures and all(rank.launches for rank in facts.ranks):
        busy, idle, exposed = figures["gpu_busy_us"], facts.split.idle_us, figures.get("exposed_comm_us", 0)
        assert sum(facts.split.parts) == pytest.approx(sum(sum(rank.split.parts) for rank in facts.ranks))
        assert idle == pytest.approx(
            facts.idle.host_us + facts.idle.kernel_us + facts.idle.other_us, abs=0.01
        )
        assert figures["gpu_host_wait_us"] <= figures["gpu_idle_us"]
        assert exposed <= figures["comm_us"] <= figures["gpu_kernel_us"]
        assert exposed <= busy <= figures["gpu_kernel_us"] + figures["gpu_copy_us"]
        assert figures["comm_us"] == pytest.approx(sum(each.total_us for each in facts.collectives))
        assert facts.device_us == pytest.approx(figures["gpu_kernel_us"] + figures["gpu_copy_us"])
        assert sum(each.stake_us for each in facts.syncs) <= idle + ROUNDING
    if facts.steps:
        assert figures["step_median_us"] <= figures["step_p95_us"] <= longest_us
        assert figures["step_pace_us"] <= longest_us
    if facts.pipeline:
        assert facts.pipeline.waiting_us <= facts.split.exposed_us + ROUNDING
        assert facts.pipeline.draining_us <= facts.split.idle_us + ROUNDING
    for detail in facts.details:
        path = detail.critical_path
        assert sum(path.by_kind.values()) == pytest.approx(path.length_us)


def test_fuzzed_jobs_keep_the_invariants(tmp_path, fuzz_seeds):
    for seed in fuzz_seeds:
        generator = random.Random(seed)
        job = [random_events(generator) for _ in range(generator.randint(1, 3))]
        # Moving a skewed clock can add the longest delay of a launch to the window.
        longest = 2 * max(each["ts"] + each["dur"] for events in job for each in events)
        found = read(save_ranks(tmp_path / str(seed), [damaged(events, generator) for events in job]))
        try:
            check_invariants(found, longest)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
