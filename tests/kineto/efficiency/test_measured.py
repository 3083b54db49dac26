"""Advice against workloads whose fixes were timed on an H100."""

import pytest

from benchmarks import predictions
from reportgen.roofline.rates import RATES
from tests.kineto.efficiency.building import actions, outlook_of
from tests.kineto.writing import codes, finding, read, values
from tests.support import check_case, check_evidence, expected_cases


@pytest.fixture(scope="module")
def workloads(real):
    return {each.name: each for each in predictions.workloads(real / "h100")}


@pytest.fixture(scope="module")
def predicted(workloads):
    return [(each, predictions.predict(each)) for each in workloads.values()]


@pytest.mark.parametrize("case", expected_cases("kineto", "h100/expected.json"))
def test_a_trace_gives_its_known_answers(case):
    check_evidence(check_case(case))


@pytest.mark.parametrize(
    "case",
    [
        each
        for each in expected_cases("kineto", "h100/expected_gains.json")
        if "breakdowns" in (each.values[0] or "breakdowns")
    ],
)
def test_the_phases_are_those_of_the_launches(case):
    check_evidence(check_case({key: value for key, value in case.items() if key != "gains"}))


def test_enough_gains_are_right(predicted):
    shares = {name: right / count for name, (right, count) in predictions.score(predicted).items()}
    assert (
        shares["large gains"] >= 0.85 and shares["small gains"] >= 0.9 and shares["best action first"] >= 0.9
    )


def test_nothing_is_advised_that_made_a_workload_slower(predicted):
    harmful = [
        (each.name, action)
        for each, advice in predicted
        for action in advice
        if each.gains.get(action, 0) < 0
    ]
    assert harmful == []


def test_the_table_has_the_rates_that_the_traces_show(workloads):
    kernels, _ = predictions.calibrated([predictions.measure(each) for each in workloads.values()])
    assert {name: rate.memory for name, rate in kernels.items()} == pytest.approx(
        {name: rate.memory for name, rate in RATES.items()}, rel=0.05
    )


def test_logging_with_item_is_named(workloads):
    each = workloads["bert_logged_norms"]
    found = read(each.path, unprofiled_step=each.step_us)
    assert "`aten::item`" in finding(found, "host_sync").message and "remove_syncs" in actions(found)


@pytest.mark.parametrize("trace", ["llama_short", "llama_short.fused_optimizer"])
def test_an_optimizer_on_long_lists_has_its_bytes(real, trace):
    """The trace gives no sizes. The model has two tables of 32,000 rows, four layers and a last norm."""
    parameters = 2 * 32_000 * 2048 + 4 * (2 * 2048 * (2048 + 512) + 3 * 2048 * 5632 + 2 * 2048) + 2048
    found = read(real / "h100" / f"{trace}.json.gz")
    moved = {row.op: row.bytes for row in found.facts.roofline}
    name, passes = ("aten::_fused_adamw_", 7) if "fused" in trace else ("aten::_foreach_lerp_", 3)
    assert moved[name] == passes * 4 * parameters and values(found)["no_cost_rule_percent"] < 1


def test_the_warm_pass_of_alexnet_is_what_is_replayed(real):
    assert outlook_of(read(real / "public" / "alexnet.json.gz")).step_us == pytest.approx(36_000, rel=0.05)


def test_a_slow_launch_is_the_hosts_time_and_a_first_call(real):
    found = read(real / "public" / "amd_mi250.json.gz")
    assert codes(found) == ["warm_up"] and values(found)["gpu_host_wait_us"] > 6500


def test_slow_collectives_lead_and_are_no_part_of_the_floor(real):
    found = read(real / "public" / "resnet_ddp_mi300x.json.gz")
    assert codes(found)[0] == "slow_collective" and outlook_of(found).floor_us < 4000
    assert "slow_collective" not in codes(read(real / "public" / "nccl.json.gz"))


@pytest.mark.parametrize(("name", "needs_it"), [("resnet18_small_batch", True), ("decode", False)])
def test_a_graph_around_adam_needs_it_capturable(workloads, name, needs_it):
    places = {each.action: each.where for each in read(workloads[name].path).opportunities}
    assert ("capturable=True" in places["cuda_graph"]) == needs_it


@pytest.mark.parametrize("keys", [{}, {"step_range": "aten::embedding"}])
def test_for_generate_the_forward_method_is_compiled_whatever_marks_the_steps(real, keys):
    found = read(real / "h100" / "generate.json.gz", **keys)
    lines = {each.action: each.line for each in found.opportunities}
    assert lines["compile"].startswith("model.forward = ") and "static" in lines["cuda_graph"]
