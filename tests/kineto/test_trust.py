"""Figures that a verdict rests on: bounds, whole breakdowns, lingering causes, and traces that hold nothing."""

import subprocess
import sys
from dataclasses import replace

import pytest

from reportgen.collectors.kineto.facts import Share
from reportgen.collectors.kineto.tables.operators import OPS
from reportgen.collectors.kineto.tables.table import Rows
from reportgen.pipeline.discover import discover
from reportgen.roofline.hardware import OwnHardware
from tests.kineto.writing import (
    NCCL,
    allocation,
    annotation,
    call,
    codes,
    inputs,
    launch,
    op,
    read,
    report_of,
    save,
    step,
    text_of,
    values,
)
from tests.support import build_report, check_evidence

ZSTD = b"\x28\xb5\x2f\xfd" + bytes(40)


def busy(steps=3, extra=lambda at: []):
    return [
        [step(n, 1000 * n, 1000), launch("gemm", 1000 * n + 1, 1000 * n + 4, 990), extra(1000 * n)]
        for n in range(steps)
    ]


def bounds(found):
    return {name: each.only for name, each in found.metrics.items() if getattr(each, "only", None)}


def test_a_budget_on_a_pattern_sees_the_parts_that_are_not_stored(tmp_path):
    for rank in range(2):
        kernels = [launch(f"tiny_{rank}_{n}", n, 10 + 20 * n, 15) for n in range(750)]
        save(tmp_path, [step(1, 0, 16_000), kernels], f"traces/rank{rank}.json", rank=rank, world_size=2)
    section = {"id": "k", "collector": "kineto", "path": "traces"}
    budget = {"metric": "k.kernels", "name": "tiny_*", "max": "11 ms"}
    report = build_report(section, base=tmp_path, budgets=[budget])
    assert (report.document.budgets[0].status, report.document.budgets[0].change.new) == ("broken", 750 * 15)
    assert len(report.sections[0].breakdowns["kernels"].values) == 300


def test_a_table_that_had_to_drop_rows_says_so():
    rows = Rows(replace(OPS, key="name", merge={}, weight=lambda row: row.time_us, held=2))
    rows.add(Share(str(n), n) for n in range(4))
    assert rows.complete
    rows.add([Share("4", 4)])
    assert not rows.complete and [row.name for row in rows] == ["4", "3"]


def test_a_sound_trace_has_no_bounds_even_if_ranks_are_missing(collected):
    found = collected(busy(), {"rank": 0, "world_size": 8})
    assert not bounds(found) and not any(each.only for each in found.breakdowns.values())


@pytest.mark.parametrize(("steps", "step_time"), [(3, "at_least"), (30, None)])
def test_with_kernels_missing_device_figures_are_bounds(collected, steps, step_time):
    found = collected([busy(steps), call("cudaLaunchKernel", 500, 2)])
    marked = bounds(found)
    assert (marked["gpu_kernel_us"], marked["gpu_idle_us"]) == ("at_least", "at_most")
    assert (marked.get("step_pace_us"), marked.get("cpu_self_us")) == (step_time, None)
    assert (found.breakdowns["kernels"].only, found.breakdowns["ops"].only) == ("at_least", None)
    assert "device" not in found.breakdowns


def test_with_kernels_missing_the_time_of_each_phase_is_a_bound(collected):
    events = busy(extra=lambda at: annotation("Optimizer.step#SGD.step", at, 10))
    assert collected(events).breakdowns["phases"].only is None
    assert collected([events, call("cudaLaunchKernel", 500, 2)]).breakdowns["phases"].only == "at_least"


def test_with_kernels_missing_the_overlap_of_communication_is_unknown(collected):
    events = busy(extra=lambda at: launch(NCCL, at + 5, at + 8, 100, stream=9))
    assert "exposed_comm_us" in values(collected(events))
    found = values(collected([events, call("cudaLaunchKernel", 500, 2)]))
    assert "comm_us" in found and not {"exposed_comm_us", "comm_overlap_percent"} & found.keys()


def test_a_share_of_the_peak_that_may_be_too_low_or_too_high_is_absent(collected):
    events = busy(extra=lambda at: op("aten::mm", at + 0.5, 3, args=inputs([64, 64], [64, 64])))
    lost, hardware = op("aten::mm", None, 1), OwnHardware(1e12, 1e12)
    assert bounds(collected([events, lost], hardware=hardware))["mfu_percent"] == "at_least"
    without_kernels = [call("cudaLaunchKernel", 500 + 10 * n, 2) for n in range(2)]
    assert bounds(collected([events, without_kernels], hardware=hardware))["mfu_percent"] == "at_most"
    assert "mfu_percent" not in values(collected([events, lost, without_kernels], hardware=hardware))


def test_the_totals_of_a_trace_that_breaks_off_are_bounds(collected):
    found = collected(text_of(busy())[:-30])
    assert (
        bounds(found)["cpu_ops"] == bounds(found)["gpu_kernels"] == found.breakdowns["ops"].only == "at_least"
    )
    assert "gpu_idle_us" not in values(found)


@pytest.mark.parametrize(("time", "state"), [(40, "found"), (25, "lingering"), (2, "gone")])
def test_a_cause_under_its_threshold_lingers(collected, time, state):
    name = "Memcpy HtoD (Pageable -> Device)"
    found = collected(
        busy(extra=lambda at: launch(name, at + 5, at + 8, time, stream=9, category="gpu_memcpy"))
    )
    assert ("pageable_copy" in codes(found)) == (state == "found")
    assert found.lingering == ["kineto.pageable_copy"] * (state == "lingering")


@pytest.mark.parametrize(("last", "lingers"), [(14_000, True), (11_000, False)])
def test_a_step_that_is_nearly_an_outlier_lingers(collected, last, lingers):
    found = collected([step(1, 0, 10_000), step(2, 10_000, 10_000), step(3, 20_000, last)])
    assert (codes(found), found.lingering) == ([], ["kineto.outlier_step"] * lingers)


@pytest.mark.parametrize(("size", "lingers"), [(40 << 10, True), (1 << 10, False)])
def test_slow_growth_of_memory_lingers(collected, size, lingers):
    found = collected(busy(4, lambda at: allocation(at + 5, size, at, 10**9 + size * at // 1000)))
    assert (codes(found), found.lingering) == ([], ["kineto.memory_growth"] * lingers)


def test_a_trace_without_any_work_fails(tmp_path):
    report = report_of(save(tmp_path, [annotation(f"ProfilerStep#{n}", 100 * n, 100) for n in range(3)]))
    assert [(each.severity, each.code) for each in report.sections[0].findings] == [
        ("error", "kineto.no_work")
    ]
    check_evidence(report)


@pytest.mark.parametrize("calls", [(5, 3, 3, 2, 5), (2, 5, 3, 3, 2), (3, 3, 2, 5, 3)])
def test_the_typical_step_does_not_depend_on_where_a_short_epoch_starts(collected, calls):
    steps = [
        [step(n, 100 * n, 100), [op("aten::mm", 100 * n + 1 + 9 * k, 5) for k in range(count)]]
        for n, count in enumerate(calls)
    ]
    assert collected(steps).work.calls["aten::mm"] == 3


def test_work_that_a_step_hands_to_another_thread_is_its_work(collected):
    steps = [
        [annotation(f"ProfilerStep#{n}", 100 * n, 100), op("aten::mm", 100 * n + 5, 80, tid=2 + n)]
        for n in range(3)
    ]
    assert collected(steps).work.calls == {"aten::mm": 1}


@pytest.mark.parametrize("packed", ["rank1.json.zst", "rank1.json.xz"])
@pytest.mark.parametrize("plain", ["rank0.json", "rank0.json.gz"])
def test_a_rank_that_is_packed_in_another_way_is_unreadable(tmp_path, packed, plain):
    save(tmp_path, busy(), plain)
    for name in (packed, "results.json.zst", "rank0.json.zst"):
        save(tmp_path, ZSTD, name)
    for sections in (discover([str(tmp_path)], tmp_path), [{"collector": "kineto", "path": "."}]):
        section = build_report(*sections, base=tmp_path).sections[0]
        (found,) = section.findings
        assert (found.code, found.subject) == ("kineto.unreadable", packed) and "decompress" in found.message


def test_a_packed_file_that_is_named_like_the_trace_beside_it_is_unreadable(tmp_path):
    save(tmp_path, busy(), "worker0.json")
    save(tmp_path, ZSTD, "worker1.json.zst")
    assert codes(read(tmp_path)) == ["unreadable"]


PROFILED_FOUR_TIMES = """
import sys, torch
weights, kept = torch.zeros(1 << 22), []
for number in range(4):
    with torch.profiler.profile(profile_memory=True) as profiler:
        result = torch.ones(1 << 20)
    profiler.export_chrome_trace(f"{sys.argv[1]}/{number}.json")
    del result
"""


def test_the_peak_on_the_host_is_what_each_trace_itself_allocated(tmp_path):
    pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", PROFILED_FOUR_TIMES, tmp_path], check=True, capture_output=True)
    assert b'"Total Allocated": 16777216' in (tmp_path / "3.json").read_bytes().replace(b'":1', b'": 1')
    assert [values(read(tmp_path / f"{number}.json"))["peak_memory_bytes"] for number in range(4)] == [
        4 << 20
    ] * 4
    assert (
        report_of(tmp_path / "3.json").sections[0].metrics["peak_memory_bytes"].label
        == "Peak of new host memory"
    )


def test_freeing_an_older_block_does_not_lower_the_peak_on_the_host(collected):
    events = [allocation(1, 100, 1, 600, -1), allocation(2, -500, 2, 100, -1), allocation(3, 100, 2, 200, -1)]
    assert values(collected([op("aten::empty", 0, 5), events]))["peak_memory_bytes"] == 200
