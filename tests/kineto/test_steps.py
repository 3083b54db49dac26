"""Which ranges are steps, and how long a step takes."""

import pytest

from tests.kineto.writing import (
    annotation,
    call,
    codes,
    finding,
    frame,
    launch,
    op,
    report_of,
    save,
    span,
    step,
    values,
)

PREFILL, DECODE = "execute_context_2(900)_generation_0(0)", "execute_context_0(0)_generation_8(8)"


def ranges(*named_lengths, gap=0, kind=annotation):
    """One range after the other, each with a kernel that fills it."""
    events, now = [], 0
    for name, length in named_lengths:
        events += [
            kind(name, now, length),
            op("aten::mm", now + 1, 5),
            launch("gemm", now + 2, now + 4, length - 4),
        ]
        now += length + gap
    return events


def marks(found):
    return found.facts.step_marks and (found.facts.step_marks.source, found.facts.step_marks.name)


def test_a_step_that_only_launches_is_a_step_and_an_empty_one_is_a_stub(collected):
    triton = span("cuda_driver", "cuLaunchKernel", 101, 2, args={"correlation": 10**9})
    events = [
        [annotation(f"ProfilerStep#{number}", 100 * number, 100) for number in range(4)],
        [replay := call("cudaGraphLaunch", 1, 2), span("kernel", "a", 5, 50, 7, 0, replay["args"])],
        [triton, span("kernel", "b", 105, 50, 7, 0, triton["args"])],
        span("kernel", "without a recorded launch", 205, 50, 7, 0, {"correlation": 10**9 + 1}),
        call("cudaDeviceSynchronize", 301, 2),
    ]
    found = collected(events)
    assert ([each.number for each in found.facts.steps], values(found)["steps"]) == ([0, 1, 2], 4)


def test_a_range_that_repeats_and_holds_the_work_is_the_step(collected):
    inner = [annotation("optimizer", 100 * n + 50, 10) for n in range(3)]
    found = collected([ranges(*[("train", 100)] * 3), inner])
    assert marks(found) == ("repeated", "train")
    assert values(found).items() >= {"steps": 3, "step_median_us": 100}.items()
    assert [each.name for each in found.facts.annotations] == ["optimizer"]


@pytest.mark.parametrize(
    "events",
    [
        ranges(*[("train", 100)] * 2),
        ranges(*[("train", 100)] * 3, ("evaluate", 100)),
        [ranges(*[("train", 100)] * 3), annotation("train", 50, 100, tid=2)],
        ranges(("layer_0", 100), ("layer_1", 100), ("layer_2", 100)),
    ],
    ids=["twice", "three quarters of the work", "overlaps itself", "numbered layers"],
)
def test_other_ranges_are_no_steps(collected, events):
    assert values(collected(events))["steps"] == 0


def test_a_numbered_range_repeats_too(collected):
    assert marks(collected(ranges(*[(f"iteration {n}", 100) for n in range(9, 12)]))) == (
        "repeated",
        "iteration N",
    )


def test_of_nested_ranges_the_one_called_a_step_wins(collected):
    epochs = [annotation("epoch", 200 * n, 200) for n in range(3)]
    assert values(collected([epochs, ranges(*[("train_step", 100)] * 6)]))["steps"] == 6


@pytest.mark.parametrize(
    ("prefill", "decode", "source"),
    [
        (PREFILL, DECODE, "vllm"),
        (
            "execute_9_context_1(sq8sk8)_generation_1(sq1sk5)",
            "execute_1_context_0(sq0)_generation_1(sq1)",
            "vllm",
        ),
        ("step[EXTEND bs=2 toks=900]", "step[DECODE bs=8]", "sglang"),
        ("step[MIXED bs=2]", "step[TARGET_VERIFY bs=8]", "sglang"),
    ],
)
def test_a_servers_steps_have_phases_and_a_prefill_is_no_outlier(collected, prefill, decode, source):
    found = collected(
        ranges((prefill, 9000), (decode, 1000), (decode, 1200), (decode, 1100), (prefill, 7000))
    )
    expected = {"steps": 5, "prefill_step_us": 8000, "decode_step_us": 1100, "step_median_us": 1200}
    assert values(found).items() >= expected.items()
    assert marks(found)[0] == source and codes(found) == []
    assert [(each.phase, each.count) for each in found.facts.step_times] == [
        (None, 5),
        ("prefill", 2),
        ("decode", 3),
    ]


def test_a_slow_decode_step_is_an_outlier(collected):
    found = collected(ranges((PREFILL, 9000), (DECODE, 1000), (DECODE, 4000), (DECODE, 1000)))
    assert "Step 3 takes 4 ms, where the others take 1 ms" in finding(found, "outlier_step").message


def test_the_profilers_steps_take_their_phases_from_the_server(collected):
    found = collected([step(7, 0, 900), step(8, 900, 100), ranges((PREFILL, 900), (DECODE, 100))])
    assert [(each.number, each.phase) for each in found.facts.steps] == [(7, "prefill"), (8, "decode")]


def test_time_without_requests_is_no_part_of_a_step(collected):
    assert values(collected(ranges(*[(DECODE, 1000)] * 3, gap=500)))["step_pace_us"] == 1500
    assert values(collected(ranges(*[(DECODE, 1000)] * 3, gap=500_000)))["step_pace_us"] == 1000


@pytest.mark.parametrize("kind", [annotation, op, frame])
def test_the_config_names_the_range(collected, kind):
    events = [step(1, 0, 300), ranges(("batch[0]", 100), ("batch[1]", 200), kind=kind)]
    found = collected(events, step_range="batch[*]")
    assert marks(found) == ("config", "batch[*]")
    assert [each.wall_us for each in found.facts.steps] == [100, 200]


def test_steps_that_the_config_does_not_choose_stay_out_of_the_pace(collected):
    found = collected(ranges((DECODE, 100), (PREFILL, 900), (DECODE, 100)), step_range=DECODE)
    assert [sum(each.split.parts) for each in found.facts.steps] == [100, 100]


def test_a_range_that_is_not_there_is_said_so(collected):
    found = collected([step(1, 0, 100), op("aten::mm", 1, 99)], step_range="trian")
    assert marks(found)[0] == "profiler" and "`trian`" in finding(found, "not_in_trace").message


def running_ahead():
    """The host needs 100 µs for a step and the device 1000, of which 400 are a float32 product."""
    return [
        [
            step(n, 100 * n, 100),
            launch("sgemm", 100 * n + 1, 1000 * n + 3, 400),
            launch("b", 100 * n + 5, 1000 * n + 403, 600),
        ]
        for n in range(5)
    ]


def test_the_pace_is_the_time_between_ends_and_the_basis_of_shares(collected):
    found = collected(running_ahead())
    assert values(found).items() >= {"step_pace_us": 1000, "step_median_us": 2803}.items()
    assert "400 µs a step (40%)" in finding(found, "fp32_matmul").message


def test_the_page_leads_with_the_pace_and_says_which_ranges_it_used(tmp_path):
    report = report_of(save(tmp_path, running_ahead()))
    on_the_card = [name for name, metric in report.sections[0].metrics.items() if metric.key]
    assert on_the_card[0] == "step_pace_us" and "step_median_us" not in on_the_card
    assert "A step takes 1 ms." in report.html() and ">ProfilerStep#N</code>.</p>" in report.html()


def test_what_happens_between_steps_counts_in_the_pace(collected):
    loading = [annotation("load_batch", 1000 * n + 600, 400) for n in range(3)]
    found = collected([ranges(*[("train", 600)] * 4, gap=400), loading])
    assert values(found).items() >= {"step_pace_us": 1000, "step_median_us": 600}.items()
    assert "300 µs a step (33.3%)" in finding(found, "input_stall").message


@pytest.mark.parametrize(("earlier_end", "pace"), [(10_300, 700), (9_900, 1100), (100, 1000)])
def test_the_first_step_counts_from_earlier_work_unless_that_is_long_past(collected, earlier_end, pace):
    events = [
        launch("earlier", 0, 5, earlier_end - 5),
        step(1, 10_000, 1000),
        launch("a", 10_001, 10_300, 700),
    ]
    assert values(collected(events))["step_pace_us"] == pace


def test_skipped_steps_are_no_part_of_the_next(collected):
    events = [
        [step(number, at, 100), op("aten::mm", at, 100)] for number, at in ((1, 0), (9, 5000), (17, 9000))
    ]
    assert values(collected(events))["step_pace_us"] == 100


def test_a_step_number_that_a_thread_marks_again_is_another_step(collected):
    """Lightning's profiler starts its count anew after the sanity check."""
    events = [step(number, 1000 * position, 990) for position, number in enumerate((2, 1, 2, 3, 4))]
    found = collected([events, annotation("ProfilerStep#3", 3005, 900, tid=2)])
    assert [(each.number, each.wall_us) for each in found.facts.steps] == [(n, 990) for n in range(5)]


@pytest.mark.parametrize(
    ("draft", "target", "catch_up"),
    [("DRAFT", "VERIFY", "DRAFT"), ("DECODE", "TARGET_VERIFY", "DRAFT_EXTEND_V2")],
)
def test_a_speculative_step_holds_its_drafts(collected, draft, target, catch_up):
    iteration = [(draft, 100), (draft, 100), (target, 2000), (catch_up, 300)]
    events, at = [], 0
    for mode, length in [("EXTEND", 9000), (catch_up, 900), *iteration * 3, (draft, 100)]:
        events += [annotation(f"step[{mode} bs=4]", at, length), op("aten::mm", at, length)]
        at += length
    steps = collected(events).facts.steps
    assert [(each.phase, each.wall_us) for each in steps] == [("prefill", 9900), *[("decode", 2500)] * 3]
