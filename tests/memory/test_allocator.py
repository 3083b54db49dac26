"""The replay, holes, causes, devices and ranks, against a model of the allocator."""

import random
from contextlib import suppress

import pytest

from tests.memory.allocator import GIB, MIB, Allocator, OutOfMemoryError, at, codes, read, save, snapshot_of
from tests.support import build_report, check_evidence, check_page


def churn(device, rng, turns, alive):
    for _ in range(turns):
        if rng.random() < 0.03:
            device.empty_cache()
        elif alive and rng.random() < 0.45:
            device.free(alive.pop(rng.randrange(len(alive))))
        else:
            with suppress(OutOfMemoryError):
                size = rng.randrange(1, rng.choice([2000, 3 * MIB, 60 * MIB]))
                pool = rng.choice([(0, 0)] * 9 + [(1, 0)])
                alive.append(device.malloc(size, at(rng.randrange(5)), rng.choice([0, 0, 7]), pool))


def counters(device):
    return {
        "peak_bytes": device.peak,
        "peak_reserved_bytes": device.peak_reserved,
        "live_bytes": device.live,
        "reserved_bytes": device.reserved,
        "failed_allocations": sum(event["action"] == "oom" for event in device.events),
    }


@pytest.mark.parametrize("expandable", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_history_that_starts_anywhere_gives_the_allocators_counters(analysed, seed, expandable):
    device, rng, alive = Allocator(capacity=500 * MIB, expandable=expandable), random.Random(seed), []
    churn(device, rng, seed * 20, alive)
    device.start_history()
    churn(device, rng, 250, alive)
    result = analysed(device)
    assert result.metrics.items() >= counters(device).items()
    assert sum(result.breakdowns["peak_lines"].values.values()) == device.peak


@pytest.mark.parametrize("skipped", ["free_requested", "free_completed"])
def test_either_kind_of_free_is_enough(analysed, skipped):
    churn(device := Allocator(), random.Random(1), 200, [])
    device.events = [event for event in device.events if event["action"] != skipped]
    assert analysed(device).metrics["peak_bytes"] == device.peak


@pytest.mark.parametrize("skipped", ["free", "alloc"])
def test_a_history_without_frees_or_allocations_gives_no_peak(analysed, skipped):
    churn(device := Allocator(), random.Random(1), 200, [])
    device.events = [event for event in device.events if not event["action"].startswith(skipped)]
    result = analysed(device)
    assert (codes(result), result.metrics["peak_bytes"]) == (["incomplete"], None)
    assert result.metrics["live_bytes"] == device.live


def test_a_history_that_was_switched_off_gives_a_lower_bound(analysed):
    device, rng, alive = Allocator(), random.Random(2), []
    churn(device, rng, 200, alive)
    events, peak = list(device.events), device.peak
    churn(device, rng, 200, alive)
    result = analysed(snapshot_of(device) | {"device_traces": [events]})
    assert (result.metrics["peak_bytes"].value, result.metrics["peak_bytes"].only) == (peak, "at_least")
    assert (codes(result), result.metrics["peak_reserved_bytes"]) == (["incomplete"], None)


def with_holes(dropped=slice(None, None, 2), asked=300, **settings):
    device = Allocator(**settings)
    device.free(device.malloc(1200 * MIB, at(1)))
    device.free(*[device.malloc(100 * MIB, at(2)) for _ in range(12)][dropped])
    with suppress(OutOfMemoryError):
        device.malloc(asked * MIB, at(3))
    return device


def failure_of(result):
    return result.facts.details[0].failure


@pytest.mark.parametrize("setting", ["capacity", "limit"])
def test_holes_are_the_cause_exactly_where_expandable_segments_help(analysed, setting):
    for asked in (300, 560, 800):
        result = analysed(with_holes(asked=asked, **{setting: 1300 * MIB}))
        is_cured = not codes(analysed(with_holes(asked=asked, expandable=True, **{setting: 1300 * MIB})))
        assert (failure_of(result).cause == "fragmentation") == is_cured == ("fragmentation" in codes(result))


def test_the_holes_are_those_of_the_allocator(analysed):
    result = analysed(with_holes(capacity=1300 * MIB))
    holes = result.facts.details[0].address_map.holes
    assert sorted((hole.offset, hole.size_bytes) for hole in holes) == [
        (200 * MIB * n, 100 * MIB) for n in range(6)
    ]
    assert "frees up to 600 MiB" in result.findings[0].remedy


def test_holes_that_make_the_allocator_grow_are_a_warning(analysed):
    assert codes(analysed(with_holes())) == ["fragmentation"]
    assert codes(analysed(with_holes(slice(6)))) == []
    assert codes(analysed(with_holes(slice(None), asked=1500))) == []


def test_a_few_holes_in_a_full_device_are_not_the_cause(analysed):
    device = with_holes(asked=1, capacity=40 * GIB)
    with pytest.raises(OutOfMemoryError):
        while True:
            device.malloc(300 * MIB, at(4))
    assert (failure_of(analysed(device)).cause, codes(analysed(device))) == ("too_large", ["out_of_memory"])


def test_rounding_is_not_taken_for_holes(analysed):
    device = Allocator(capacity=1040 * MIB)
    device.free(device.malloc(1024 * MIB, at(1)))
    blocks = [device.malloc(128 * MIB, at(2)) for _ in range(8)]
    for each in [*blocks]:
        each.requested = 100 * MIB
    for event in device.events[-8:]:
        event["size"] = 100 * MIB
    with suppress(OutOfMemoryError):
        device.malloc(128 * MIB, at(3))
    settings = {"allocator_settings": {"roundup_power2_divisions": {"64": 2}}}
    assert failure_of(analysed(snapshot_of(device) | settings)).cause == "too_large"


def test_free_memory_in_a_private_pool_is_named(analysed):
    device = Allocator(capacity=1000 * MIB)
    device.free(device.malloc(800 * MIB, at(1), stream=9, pool=(1, 0)))
    with suppress(OutOfMemoryError):
        device.malloc(500 * MIB, at(2))
    failure = analysed(device).findings[0]
    assert "private pools" in failure.message and "expandable" not in failure.remedy


def filled(**settings):
    device = Allocator(**settings)
    with suppress(OutOfMemoryError):
        while True:
            device.malloc(GIB, at(1))
    return device


def test_another_process_is_blamed_only_on_evidence(analysed):
    crowded = filled(others=50 * GIB)
    result = analysed(crowded, capacity=80 * GIB)
    assert failure_of(result).cause == "other_process" and "holds 50 GiB" in result.findings[0].message
    assert (
        failure_of(analysed(snapshot_of(crowded) | {"device_capacity": [80 * GIB]})).cause == "other_process"
    )
    assert "PyTorch could use 30 GiB in all" in analysed(crowded).findings[0].remedy
    for device in (filled(others=GIB), filled(others=50 * GIB, limit=10 * GIB)):
        result = analysed(device, capacity=80 * GIB)
        assert "another process" not in result.findings[0].message + result.findings[0].remedy


def test_a_process_that_arrives_later_is_seen_without_the_capacity(analysed):
    device = Allocator()
    device.free(device.malloc(60 * GIB, at(1)))
    device.empty_cache()
    device.others = 40 * GIB
    with suppress(OutOfMemoryError):
        device.malloc(60 * GIB, at(1))
    assert failure_of(analysed(device)).cause == "other_process"


def test_a_failure_that_the_program_survives_is_a_warning(analysed):
    device = Allocator()
    with suppress(OutOfMemoryError):
        device.malloc(100 * GIB, at(1))
    device.malloc(MIB, at(2))
    assert [each.severity for each in analysed(device).findings] == ["error"]
    for _ in range(4):
        device.free(device.malloc(MIB, at(3)), device.malloc(MIB, at(4)))
    assert [each.severity for each in analysed(device).findings] == ["warning"]


def leaking(step_bytes):
    device = Allocator()
    for _ in range(5):
        work = device.malloc(100 * MIB, at(1))
        device.malloc(step_bytes, at(2))
        device.free(work)
    return device


def test_the_fullest_device_gives_the_figures(analysed):
    devices = leaking(MIB), Allocator(), leaking(3 * MIB)
    result = analysed(snapshot_of(*devices))
    assert result.metrics.items() >= (counters(devices[2]) | {"devices": 2, "ranks": 1}).items()
    (leak,) = result.findings
    assert "3 MiB a step" in leak.message and "`GPU 2`, and likewise on 1 other device" in leak.message


def test_a_folder_is_the_ranks_of_one_job(tmp_path):
    ranks = [leaking(MIB), with_holes(capacity=1300 * MIB), filled(), Allocator(), leaking(2 * MIB)]
    ranks[3].malloc(MIB)
    ranks[3].start_history()
    for rank, device in enumerate(ranks):
        save(tmp_path / f"rank{rank}.pickle", snapshot_of(*[Allocator()] * rank, device))
    report = build_report({"collector": "memory", "path": "."}, base=tmp_path)
    section = report.sections[0]
    assert (section.metrics["ranks"].value, section.metrics["peak_bytes"].value) == (5, 80 * GIB)
    assert "rank2.pickle, GPU 2" in section.findings[0].message
    check_evidence(report, check_page(report))


def test_a_damaged_rank_is_an_error_and_the_figures_are_bounds(tmp_path):
    whole = save(tmp_path / "rank0.pickle", leaking(MIB))
    (cut := tmp_path / "rank1.pickle").write_bytes(whole.read_bytes()[:-40])
    result = read(whole, cut)
    assert {(each.code, each.severity) for each in result.findings} >= {("memory.unreadable", "error")}
    assert result.metrics["peak_bytes"].only == "at_least"
    check_evidence(build_report({"collector": "memory", "path": "."}, base=tmp_path))


@pytest.mark.parametrize("folder", ["/opt/reportgen", "/venv/lib/python3.12/site-packages/reportgen"])
def test_the_wrappers_of_reportgen_run_are_not_the_users_line(analysed, folder):
    allocator = Allocator()
    allocator.malloc(MIB, at(52, "call", f"{folder}/run/hooks.py") + at(7, "forward"))
    (line,) = analysed(allocator).breakdowns["peak_lines"].values
    assert "train.py:7" in line and "hooks" not in line
