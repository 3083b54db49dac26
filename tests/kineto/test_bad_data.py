"""Data that cannot be right, each kind beside a healthy trace that looks like it."""

import gzip
import json

import pytest

from reportgen.collectors.kineto.read import pieces
from tests.kineto.writing import (
    NCCL,
    call,
    codes,
    finding,
    flat,
    launch,
    op,
    report_of,
    save,
    span,
    step,
    text_of,
    values,
)
from tests.support import check_evidence

EPOCH = 1_700_000_000_000_000


def healthy(steps=4, clock=EPOCH):
    """Each step of 1 ms has two kernels, and the device is busy for 990 µs."""
    return flat(
        [step(n, at, 1000), launch("gemm", at + 1, at + 10, 600), launch("relu", at + 4, at + 610, 390)]
        for n, at in enumerate(range(clock, clock + 1000 * steps, 1000))
    )


def kernels(events):
    return [each for each in events if each["cat"] == "kernel"]


def notes(found):
    return [each.code.removeprefix("kineto.") for each in found.findings if each.completeness]


@pytest.mark.parametrize("clock", [EPOCH, 600 * 10**6])
@pytest.mark.parametrize(
    "stray", [{"ts": 0, "dur": 0}, {"ts": 0, "dur": 5 * 10**8}, {"ts": -5}, {"ts": 3 * 10**15}]
)
def test_a_kernel_without_a_true_start_is_left_out(collected, clock, stray):
    events = healthy(clock=clock)
    kernels(events)[2].update(stray)
    found = collected(events)
    assert values(found).items() >= {"gpu_kernels": 7, "gpu_idle_us": 630, "step_p95_us": 1000}.items()
    assert notes(found) == ["damaged"] and found.findings[0].severity == "error"
    assert "`gemm`" in found.findings[0].message and found.facts.details[0].timeline.end_us < 4001


def test_an_operator_at_time_zero_is_left_out_too(collected):
    found = collected([healthy(), op("aten::lost", 0, 0)])
    assert notes(found) == ["damaged"] and values(found)["cpu_ops"] == 4


def test_a_trace_may_start_at_zero_and_may_be_long(collected):
    assert codes(collected(healthy(clock=0))) == []
    assert (
        notes(collected([op("aten::a", 0, 9), op("aten::b", 20 * 10**6, 9), op("aten::c", 50 * 10**6, 9)]))
        == []
    )


@pytest.mark.parametrize(
    ("index", "claimed", "kernel_us"),
    [(1, 3 * 10**6, 3970), (1, 2500, 3970), (6, 10**6, 3960), (7, 10**7, 3960)],
)
def test_a_duration_that_later_events_contradict_is_cut(collected, index, claimed, kernel_us):
    events = healthy()
    kernels(events)[index]["dur"] = claimed
    found = collected(events)
    assert codes(found) == ["impossible_duration"]
    assert values(found).items() >= {"gpu_kernel_us": kernel_us, "step_median_us": 1000}.items()


def test_an_operator_that_lasts_for_days_counts_no_time(collected):
    found = collected([healthy(), op("aten::endless", EPOCH + 20, 10**12, tid=2)])
    assert codes(found) == ["impossible_duration"] and values(found)["cpu_self_us"] == 0


@pytest.mark.parametrize(
    "extra",
    [
        launch("long", EPOCH + 7, EPOCH + 10, 3900, stream=9),
        launch("long and last", EPOCH + 3007, EPOCH + 4000, 5 * 10**6),
        [
            replay := call("cudaGraphLaunch", EPOCH + 3007, 1),
            [
                span("kernel", "branch", EPOCH + 4000 + n, 10 if n else 5000, 7, 0, replay["args"])
                for n in range(5)
            ],
        ],
    ],
    ids=["on another stream", "the last", "branches of a graph"],
)
def test_a_long_kernel_that_nothing_contradicts_stays(collected, extra):
    assert notes(collected([healthy(), extra])) == []


def test_streams_that_share_a_lane_may_overlap(collected):
    beside = [launch(NCCL, EPOCH + 4000 * n + 7, EPOCH + 4000 * n + 9, 3500) for n in range(3)]
    assert notes(collected([healthy(12), beside])) == []


def without(events, lost):
    return [each for each in events if not any(each is other for other in lost)]


def test_launches_without_kernels_are_counted_and_stop_the_diagnosis_of_idle_time(collected):
    events = healthy()
    found = collected(without(events, kernels(events)[2:6]))
    assert codes(found) == ["missing_kernels"] and found.findings[0].severity == "warning"
    assert "4 of 8 kernel launches in `trace.json` (steps 1 and 2)" in found.findings[0].message


@pytest.mark.parametrize(("steps", "severity"), [(10, "warning"), (11, "info")])
def test_under_a_twentieth_of_lost_kernels_is_only_a_note(collected, steps, severity):
    events = healthy(steps)
    found = collected(without(events, kernels(events)[2:3]))
    assert finding(found, "missing_kernels").severity == severity


def test_a_profiler_that_recorded_no_kernel_at_all_is_said_to(collected):
    events = healthy()
    assert (
        "no GPU work at all"
        in finding(collected(without(events, kernels(events))), "missing_kernels").message
    )


def test_a_lost_last_step_is_missing_but_a_last_kernel_may_be_queued(collected):
    events = healthy()
    assert notes(collected(without(events, kernels(events)[-2:]))) == ["missing_kernels"]
    assert notes(collected(without(events, kernels(events)[-1:]))) == []


@pytest.mark.parametrize(
    "calls",
    [
        [("cudaStreamBeginCapture", 100, 1), ("cudaLaunchKernel", 102, 1), ("cudaStreamEndCapture", 104, 1)],
        [("cudaLaunchKernel", 102, 1), ("cudaStreamEndCapture", 104, 1)],
        [("cuLaunchKernel", 1.5, 1)],
        [("cudaLaunchHostFunc", 100, 1)],
    ],
    ids=["a capture", "the end of a capture", "inside another launch", "a host function"],
)
def test_a_launch_that_runs_no_kernel_of_its_own_is_not_missed(collected, calls):
    events = healthy(clock=0)
    assert codes(collected([events, [call(*each) for each in calls]])) == []


@pytest.mark.parametrize("skew", [300, 5 * 10**6, 10**13])
def test_a_device_clock_that_is_behind_is_moved(collected, skew):
    events = healthy()
    for each in kernels(events):
        each["ts"] -= skew
    found = collected(events)
    assert codes(found) == ["clock_skew"] and found.findings[0].severity == "warning"
    assert [each.split.compute_us for each in found.facts.steps] == [990] * 4


@pytest.mark.parametrize(("lead", "expected"), [(20, []), (21, ["clock_skew"]), (10**6, ["damaged"])])
def test_one_early_kernel_moves_no_other(collected, lead, expected):
    events = healthy()
    kernels(events)[0]["ts"] = EPOCH + 1 - lead
    found = collected(events)
    assert notes(found) == expected and found.facts.steps[-1].wall_us == 1000


def two_writers(indent=None, pack=bytes, **trailer):
    """A short trace written over a long one."""
    short, long = (
        pack(
            json.dumps(
                {"traceEvents": healthy(steps), "distributedInfo": {"rank": rank}, **trailer}, indent=indent
            ).encode()
        )
        for rank, steps in ((1, 2), (0, 30))
    )
    return short, long


@pytest.mark.parametrize("piece_bytes", [300, 1 << 17])
@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"pack": gzip.compress}, {"traceName": "a]}.json"}])
def test_only_the_first_of_two_writers_counts(collected, monkeypatch, piece_bytes, style):
    monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
    short, long = two_writers(**style)
    for rest in (long[len(short) :], long[len(short) + 37 :], long[-60:], long):
        found = collected(short + rest)
        assert (values(found)["gpu_kernels"], found.facts.ranks[0].rank) == (4, 1)
        assert codes(found) == ["damaged"] and "two processes" in found.findings[0].message


def test_a_bare_list_can_be_overwritten_too(collected):
    short, long = (json.dumps(healthy(steps)).encode() for steps in (2, 9))
    found = collected(short + long[len(short) :])
    assert (values(found)["gpu_kernels"], codes(found)) == (4, ["damaged"])


def test_blank_lines_after_a_trace_are_no_second_writer(collected):
    assert codes(collected(text_of(healthy()) + b"\r\n\n")) == []


@pytest.mark.parametrize(("count", "severity"), [(1, "info"), (2, "warning")])
def test_events_of_an_unknown_category_are_counted(collected, count, severity):
    found = collected([healthy(), [span("hpu_op", "gemm", EPOCH + n, 1, 3, 9) for n in range(count)]])
    assert finding(found, "unread_events").severity == severity and "`hpu_op`" in found.findings[0].message
    assert codes(collected([healthy(), span("overhead", "Buffer Flush", EPOCH, 1, 0, -1)])) == []


def test_a_wait_for_work_that_is_not_in_the_trace_is_not_the_hosts_fault(collected):
    def runs_at(time):
        copying = call("hipMemcpyWithStream", 1, time)
        copy = span("gpu_memcpy", "Memcpy HtoD", time, 1, 7, 0, copying["args"])
        return [step(1, 0, 50_000), copying, copy, launch("b", 49_001, 49_004, 996)]

    assert codes(collected(runs_at(49_000))) == ["unseen_work"]
    assert codes(collected(runs_at(5))) == ["host_bound"]


def test_the_cause_leads_and_notes_stand_apart_unless_they_are_errors(tmp_path):
    slow = [step(1, 0, 1000), launch("sgemm", 1, 4, 50), launch("b", 5, 54, 946)]
    path = save(tmp_path, slow, rank=0, world_size=2)
    report = report_of(path)
    html = report.html()
    assert [each.severity for each in report.sections[0].findings] == ["info", "warning"]
    assert html.index("run in full float32") < html.index('id="_completeness"') < html.index("1 of 2 ranks")
    check_evidence(report)
    html = report_of(path, expect_ranks=2).html()
    assert html.index("1 of 2 ranks") < html.index("run in full float32") and 'id="_completeness"' not in html
