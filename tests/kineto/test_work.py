"""The work of a step: what a comparison says of it, and the faults that need no timing."""

import json
import re

import pytest
from msgspec.structs import replace

import reportgen
from reportgen.collectors.kineto import COLLECTOR
from reportgen.errors import ConfigError
from reportgen.judge import judge
from reportgen.model import Budget
from reportgen.outputs.markdown import to_markdown
from reportgen.pipeline.worker import stored_result
from reportgen.wording.summary import Summary
from tests.judge.runs import as_baseline, first_line, run
from tests.kineto.writing import (
    NCCL,
    allocation,
    call,
    codes,
    finding,
    frame,
    inputs,
    launch,
    op,
    read,
    save,
    step,
    values,
)
from tests.support import build_report, check_case, check_evidence, check_page, expected_cases

UNCHANGED = Budget("step", "work", "unchanged", "true")
MIB = 1 << 20


def section_of(path):
    return stored_result(COLLECTOR, read(path)).section("step", "kineto", COLLECTOR)


def against(old, new, *budgets):
    return judge(run(new), as_baseline(old), budgets or [UNCHANGED])


@pytest.mark.parametrize(
    "case",
    [*expected_cases("kineto", "runs/expected.json"), *expected_cases("kineto", "field/expected.json")],
)
def test_a_planted_change_or_a_case_from_the_field_gives_its_known_answers(case):
    report = check_case(case)
    check_evidence(report)
    if "baseline" in case:
        old = section_of(case["folder"] / case["baseline"])
        document = against(old, replace(report.sections[0], id="step"))
        assert document.budgets[0].status == ("held" if case["same_work"] else "broken")
        for budgets in (document.budgets, ()):
            summary = to_markdown(Summary(replace(document, budgets=budgets))).decode()[:1500]
            assert all(re.search(pattern, summary) for pattern in case.get("names", [])), summary
        check_page(reportgen.Report(document))


def layer(at, batch=8, dtype="float", width=32):
    return [
        frame("model.py(12): forward", at, 90),
        frame("nn.Module: Block_0", at + 1, 80),
        op("aten::linear", at + 2, 50, args=inputs([batch, 16], [width, 16], dtype=dtype)),
        op("aten::t", at + 3, 2, args=inputs([width, 16], dtype=dtype)),
        op("aten::mm", at + 6, 40, args=inputs([batch, 16], [16, width], dtype=dtype)),
    ]


@pytest.fixture
def traced(tmp_path):
    """`traced(body)` is the section of a trace in which each step holds `body(start, number)`."""

    def make(body=lambda at, n: layer(at), steps=4, length=1000, collected=False, **header):
        events = [[step(n, n * length, length), body(n * length + 10, n)] for n in range(steps)]
        return (read if collected else section_of)(save(tmp_path, events, **header))

    return make


def sentences(old, new):
    return list(against(old, new).changes("step").work.sentences)


def test_a_new_type_a_new_batch_and_a_new_width_are_told_apart(traced):
    where = "in `Block at model.py(12): forward`"
    base = traced()
    assert sentences(base, traced(lambda at, n: layer(at, dtype="double"))) == [
        f"Matmuls went from float32 to float64, {where}."
    ]
    assert sentences(base, traced(lambda at, n: layer(at, batch=16))) == ["Batch went from 8 to 16."]
    assert sentences(base, traced(lambda at, n: layer(at, width=64))) == [
        f"The inputs of `aten::linear` went from `[8, 16], [32, 16]` to `[8, 16], [64, 16]`, {where}. "
        "So did those of 1 other operator."
    ]


def test_more_calls_are_counted_and_placed(traced):
    def with_clones(at, n):
        return [
            layer(at),
            frame("model.py(40): head", at + 100, 90),
            [op("aten::clone", at + 101 + 9 * k, 5) for k in range(4)],
        ]

    base, cloning = traced(), traced(with_clones)
    assert sentences(base, cloning) == ["4 more `aten::clone` a step, in `model.py(40): head`."]
    assert sentences(cloning, base) == ["4 fewer `aten::clone` a step, in `model.py(40): head`."]


def test_attention_that_falls_back_is_named_first(traced):
    def attention(inner):
        return traced(lambda at, n: [op("aten::scaled_dot_product_attention", at, 50), op(inner, at + 1, 40)])

    fused, plain = map(
        attention, ("aten::_scaled_dot_product_flash_attention", "aten::_scaled_dot_product_attention_math")
    )
    assert sentences(fused, plain)[0] == "Attention went from a fused kernel to separate operators."


def on_device(at, kernels=1, syncs=0, copied=64, name="aten::mm", collectives=0):
    return [
        op(name, at, 100),
        [launch("gemm", at + 1 + 5 * k, at + 200 + 20 * k, 10) for k in range(kernels)],
        op("aten::copy_", at + 110, 10),
        launch("Memcpy HtoD", at + 111, at + 300, 10, category="gpu_memcpy", args={"bytes": copied}),
        op("c10d::allreduce_", at + 130, 20),
        [launch(NCCL, at + 131 + 5 * k, at + 400 + 20 * k, 10) for k in range(collectives)],
        [call("cudaStreamSynchronize", at + 500 + 9 * k, 5) for k in range(syncs)],
    ]


@pytest.mark.parametrize(
    ("change", "sentence", "metric", "value"),
    [
        ({"kernels": 3}, "4 kernel launches a step, not 2.", "launches_per_step", 4),
        ({"syncs": 1}, "1 wait for the device a step, not 0.", "syncs_per_step", 1),
        ({"copied": MIB}, "1 MiB copied a step, not 64 B.", "copied_bytes_per_step", MIB),
        ({"collectives": 2}, "2 collectives a step, not 0.", "collectives_per_step", 2),
    ],
)
def test_launches_syncs_copies_and_collectives_are_work_and_metrics(traced, change, sentence, metric, value):
    old, new = traced(lambda at, n: on_device(at)), traced(lambda at, n: on_device(at, **change))
    assert sentences(old, new)[0] == sentence and new.metrics[metric].value == value


@pytest.mark.parametrize(
    "variation",
    [
        {"steps": 7, "length": 3000},
        {"body": lambda at, n: [layer(at), [op("aten::zeros", at + 100, 5)] * (n == 0)]},
        {"body": lambda at, n: [layer(at), [op("aten::select", at + 7 + k, 0.5) for k in range(n)]]},
        {"body": lambda at, n: [layer(at), [op("aten::pin_memory", at + 9 * k, 5, tid=9) for k in range(n)]]},
        {
            "body": lambda at, n: [
                {**each, "name": each["name"].replace("(12)", "(97)")} for each in layer(at)
            ]
        },
        {
            "body": lambda at, n: [
                layer(at),
                [op("dynamo", at + 100, 99), op("aten::mm", at + 101, 5)] * (n == 0),
            ]
        },
    ],
    ids=[
        "more and slower steps",
        "warm-up",
        "loop inside an operator",
        "helper thread",
        "moved code",
        "first compile",
    ],
)
def test_what_differs_between_recordings_of_one_program_is_no_change(traced, variation):
    assert against(traced(), traced(**variation)).budgets[0].status == "held"


def test_a_recompile_is_a_change_of_the_work(traced):
    def recompiling(*steps):
        return traced(lambda at, n: [layer(at), [op("dynamo", at + 100, 99)] * (n in steps)])

    for old, new, said in (((), (2,), "0 to 1"), ((2,), (1, 3), "1 to 2")):
        (budget,) = against(recompiling(*old), recompiling(*new)).budgets
        assert budget.status == "broken" and f"Recompiles went from {said}" in budget.message


def test_thousands_of_new_calls_of_item_lead_the_changes(traced):
    def logging(at, n):
        items = [op("aten::item", at + 200 + 3 * k, 2) for k in range(2834)]
        return [layer(at), [op("aten::unbind", at + 100 + 10 * k, 8) for k in range(8)], items]

    changes = against(traced(length=10_000), traced(logging, length=10_000)).changes("step")
    assert changes.work.sentences == ("2,834 more `aten::item` a step.", "8 more `aten::unbind` a step.")


def test_the_kernels_that_cudnn_picks_by_timing_are_no_change(traced):
    old, new = (traced(lambda at, n, k=k: on_device(at, k, name="aten::conv2d")) for k in (1, 3))
    assert against(old, new).budgets[0].status == "held"


def test_with_accumulated_gradients_the_optimiser_counts_whichever_step_comes_first(traced):
    def accumulating(phase, name="aten::add_"):
        return traced(lambda at, n: [layer(at), [op(name, at + 100, 5)] * (n % 2 == phase)])

    assert against(accumulating(0), accumulating(1)).budgets[0].status == "held"
    assert against(accumulating(0), accumulating(1, "aten::addcdiv_")).budgets[0].status == "broken"


def test_a_change_on_one_rank_is_a_change(tmp_path):
    def job(name, extra):
        for rank in range(2):
            events = [
                [
                    step(n, 1000 * n, 1000),
                    layer(1000 * n + 10),
                    [op("aten::clone", 1000 * n + 200, 5)] * (extra * rank),
                ]
                for n in range(2)
            ]
            save(tmp_path / name, events, f"rank{rank}.json", rank=rank, world_size=2)
        return section_of(tmp_path / name)

    assert sentences(job("old", 0), job("new", 1)) == ["1 more `aten::clone` a step."]


def test_the_stored_work_is_bounded_and_still_notices_its_smallest_part(traced):
    def crowded(last):
        return traced(
            lambda at, n: [
                op("aten::add", at + 3 * k, 2 if k else 0.1, args=inputs([k + 2 if k else last]))
                for k in range(3000)
            ],
            steps=2,
            length=10_000,
        )

    old, new = crowded(1), crowded(9999)
    assert len(new.work.operations) == 1000 and len(json.dumps(new.work.calls)) < 100
    assert against(old, new).budgets[0].status == "broken" and against(new, new).budgets[0].status == "held"


def test_a_change_of_the_work_leads_even_when_no_time_moved(traced):
    document = judge(run(traced(lambda at, n: layer(at, batch=16))), as_baseline(traced()))
    assert first_line(document).startswith("PASS: The work of step changed. Batch went from 8 to 16.")


def test_the_same_work_in_more_time_points_to_the_libraries(traced):
    old, new = traced(cuda_runtime_version=12010), traced(length=2000, cuda_runtime_version=12040)
    assert "The work is the same, and these differ: cuda runtime version 12010, now 12040." in first_line(
        judge(run(new), as_baseline(old))
    )


def test_a_baseline_without_its_work_or_its_shapes_gives_a_notice(traced):
    new = traced()
    (skipped,) = against(replace(new, work=None), new).budgets
    assert skipped.status == "skipped" and "did not store its work" in skipped.message
    (partial,) = against(traced(lambda at, n: [{**each, "args": {}} for each in layer(at)]), new).budgets
    assert partial.status == "held" and "record_shapes" in partial.remedy


def test_unchanged_holds_any_exact_metric(traced):
    budget = Budget("step", "operators_per_step", "unchanged", "true")
    fewer = traced(lambda at, n: layer(at)[:3])
    assert [against(traced(), new, budget).budgets[0].status for new in (traced(steps=6), fewer)] == [
        "held",
        "broken",
    ]
    assert "must not change" in check_page(reportgen.Report(against(traced(), fewer, budget)))


@pytest.mark.parametrize(
    ("collector", "budget", "message"),
    [
        ("kineto", {"metric": "a.work", "max": 3}, "is no number"),
        ("kineto", {"metric": "a.work", "unchanged": False}, "has no limit"),
        ("mlir", {"metric": "a.work", "unchanged": True}, "no metric"),
    ],
)
def test_a_wrong_budget_on_the_work_is_refused(collector, budget, message):
    with pytest.raises(ConfigError, match=message):
        build_report({"id": "a", "collector": collector, "path": "x"}, budgets=[budget])


def allocating(levels, size=MIB):
    """After step n, `levels[n]` blocks are kept."""

    def body(at, n):
        before = levels[n - 1] if n else 0
        made = [allocation(at + 7 + k, size, 100 + k, size * (k + 1)) for k in range(before, levels[n])]
        freed = [allocation(at + 200 - k, -size, 100 + k, size * k) for k in range(levels[n], before)]
        return [layer(at), made, freed]

    return body


def test_memory_that_grows_names_the_operator_that_made_it(traced):
    device = [{"id": 0, "name": "GPU", "totalGlobalMem": 104 * MIB}]
    found = traced(allocating([1, 2, 3, 4]), collected=True, deviceProperties=device)
    assert values(found)["memory_growth_bytes"] == MIB
    assert finding(found, "memory_growth").message == (
        "Allocated memory on `cuda:0` grows by 1 MiB a step, in 3 of 3 steps. `aten::mm` (in `aten::linear`), in "
        "`Block at model.py(12): forward`, makes 1 MiB a step that is never freed. "
        "At this rate the device is full within 100 steps."
    )


@pytest.mark.parametrize(
    ("levels", "size"),
    [([1, 5, 5, 5], MIB), ([1, 2, 1, 2], MIB), ([1, 2], MIB), ([1, 2, 3, 4], 4)],
    ids=["optimiser state", "up and down", "two steps", "four bytes"],
)
def test_memory_that_settles_or_barely_grows_is_no_finding(traced, levels, size):
    assert "memory_growth" not in codes(traced(allocating(levels, size), len(levels), collected=True))


def test_a_rise_of_the_peak_has_a_cause(traced):
    old, new = traced(allocating([1, 1]), 2), traced(allocating([3, 3]), 2)
    assert (
        sum(new.breakdowns["peak_memory"].values.values())
        == new.metrics["peak_memory_bytes"].value
        == 3 * MIB
    )
    budget = Budget("step", "peak_memory_bytes", "max_increase", "5%")
    assert "Largest cause: aten::linear (+2 MiB), all of the change." in first_line(against(old, new, budget))


def compiling(in_step, compile_id):
    def body(at, n):
        events = [
            op("dynamo", at + 100, 700),
            op(f"dynamo_data: compile_id={compile_id}", at + 101, 1),
            op("PythonDispatchMode", at + 110, 600),
        ]
        return [layer(at), events * (n == in_step)]

    return body


@pytest.mark.parametrize(
    ("in_step", "compile_id", "repeats"),
    [(2, "0/1", True), (0, "0/1", True), (2, "3/0", True), (0, "0/0", False)],
)
def test_compiling_after_the_warm_up_is_a_finding_with_its_step(traced, in_step, compile_id, repeats):
    found = traced(compiling(in_step, compile_id), collected=True)
    assert ("recompile" in codes(found)) == repeats and "PythonDispatchMode" not in found.breakdowns[
        "ops"
    ].values
    if repeats:
        assert f"in step {in_step}, which takes 700 µs" in finding(found, "recompile").message


def regions(second_start):
    return lambda at, n: [
        op("Torch-Compiled Region: 0/0", at, 300),
        op("CompiledFunction", at + 1, 50),
        op("aten::item", at + 60, 5),
        op("Torch-Compiled Region: 1/0", at + second_start, 100),
    ]


def test_a_region_that_resumes_another_is_a_break_and_two_side_by_side_are_none(traced):
    broken, apart = (traced(regions(start), collected=True) for start in (100, 400))
    assert values(broken)["compiled_regions_per_step"] == values(apart)["compiled_regions_per_step"] == 2
    assert "1 graph break a step" in finding(broken, "graph_break").message
    assert "`aten::item` runs outside" in finding(
        broken, "graph_break"
    ).message and "graph_break" not in codes(apart)
