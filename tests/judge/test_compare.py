import random
import statistics

import pytest
from msgspec.structs import replace

from reportgen.core.deltas import brief, from_to, movement
from reportgen.judge import judge
from reportgen.judge.parts import cause
from reportgen.judge.ranking import ranked_changes
from reportgen.model import Change, Metric
from reportgen.wording.changes import cause_clause
from reportgen.wording.summary import headline
from tests.judge.runs import (
    as_baseline,
    failed_section,
    finding,
    first_line,
    judged,
    parts,
    run,
    section,
    size,
    timed,
)


def change(old, new):
    return judged(section({"m": old}), section({"m": new})).changes("a").metrics["m"]


def moved_parts(old, new):
    document = judged(section(breakdowns={"ops": old}), section(breakdowns={"ops": new}))
    explanation = document.changes("a").explanations.get("ops")
    return explanation.parts if explanation else ()


@pytest.mark.parametrize(
    ("old", "new", "better", "outcome", "shown"),
    [
        (1000, 1250, "lower", "worse", "+25%"),
        (1000, 900, "lower", "better", "−10%"),
        (1000, 900, "higher", "worse", "−10%"),
        (1000, 3000, None, "changed", "+200%"),
        (1000, 1000, "lower", "same", "no change"),
        (0, 2048, "lower", "worse", "+2 KiB"),
        (10, 250, "lower", "worse", "×25"),
        (2**40, 2**40 + 1, "lower", "worse", "+1 B"),
        (0.1 + 0.2, 0.3, "lower", "same", "no change"),
    ],
)
def test_a_change_is_good_or_bad_by_its_metric(old, new, better, outcome, shown):
    found = change(size(old, better), size(new, better))
    assert (found.outcome, brief(found)) == (outcome, shown)


def test_a_share_moves_by_points():
    assert brief(change(Metric(20, "percent", "lower"), Metric(30, "percent", "lower"))) == "+10 pt"


def test_values_that_round_alike_get_more_digits():
    assert from_to(Change("", "flops", 240.6e9, 240.9e9, "worse")) == ("240.6 GFLOP", "240.9 GFLOP")
    assert from_to(Change("", "bytes", 2**20, 2**20 + 1, "worse")) == ("1,048,576 bytes", "1,048,577 bytes")


def test_noise_is_three_standard_errors_of_the_difference():
    # 60 and 80 over four steps are errors of 30 and 40, which make 50.
    within, beyond = (change(timed(1000, 60), timed(value, 80)) for value in (1150, 1151))
    assert (within.noise, within.outcome, beyond.outcome) == (150, "noise", "worse")


def test_a_single_step_borrows_the_other_runs_spread():
    assert change(timed(1000, 40, steps=16), timed(1100, steps=1)).noise == pytest.approx(3 * 1700**0.5)


def test_measured_times_within_a_percent_are_noise_and_estimates_are_exact():
    assert change(timed(1000, 0), timed(1009, 0)).outcome == "noise"
    assert change(timed(1000, steps=None), timed(1009, steps=None)).outcome == "worse"


def test_noise_is_rarely_called_a_change_and_a_real_one_rarely_missed():
    rng = random.Random(1)

    def measured(mean):
        steps = [rng.gauss(mean, 0.03 * mean) for _ in range(10)]
        return timed(statistics.median(steps), statistics.stdev(steps), 10)

    assert sum(change(measured(1000), measured(1000)).moved for _ in range(500)) < 25
    assert sum(change(measured(1000), measured(1100)).outcome == "worse" for _ in range(500)) > 490


def test_sums_over_different_numbers_of_steps_compare_per_step():
    document = judged(
        section({"m": timed(3000, 0, 3, total=True)}), section({"m": timed(6000, 0, 6, total=True)})
    )
    found = document.changes("a").metrics["m"]
    assert (found.old, found.new, found.outcome, found.per_step) == (1000, 1000, "same", True)
    assert document.changes("a").steps == (3, 6)
    fewer = change(timed(6000, 0, 6, total=True), timed(4500, 0, 3, total=True))
    assert movement(fewer) == "rose 50%, from 1 ms to 1.5 ms a step"


def test_the_noise_of_a_sum_grows_with_its_steps():
    found = change(timed(4000, 60, total=True), timed(4500, 80, total=True))
    assert (found.noise, found.outcome, found.per_step) == (600, "noise", False)


def test_a_metric_on_one_side_only_is_unknown_and_never_zero():
    metrics = judged(section({"gone": size(1)}), section({"came": size(2)})).changes("a").metrics
    assert {name: (each.old, each.new, brief(each)) for name, each in metrics.items()} == {
        "came": (None, 2, "not in the baseline"),
        "gone": (1, None, "no longer measured"),
    }
    assert change(size(5), timed(5)).outcome == "unknown"


def test_parts_that_grew_appeared_or_vanished_are_named_largest_first():
    found = moved_parts(
        parts({"mm": 100, "gone": 30, "relu": 50, "jumpy": 100}, spreads={"jumpy": 40}),
        parts({"mm": 300, "came": 70, "relu": 50, "jumpy": 150}, spreads={"jumpy": 40}),
    )
    assert [(part.label, part.old, part.new, part.outcome) for part in found] == [
        ("mm", 100, 300, "worse"),
        ("came", 0, 70, "worse"),
        ("gone", 30, 0, "better"),
    ]


def test_a_part_missing_from_a_capped_breakdown_is_not_called_new():
    (found,) = moved_parts(
        parts({"big": 900, "small": 100}, complete=False),
        parts({"big": 900, "small": 100, "grew": 500, "tiny": 90}),
    )
    assert (found.label, found.old, found.delta, found.at_least) == ("grew", 100, 400, True)


def test_copies_of_a_block_that_moved_alike_are_summed_and_an_outlier_stays_apart():
    old = {f"layers.{index}.fc_1": 100 for index in range(12)}
    new = dict.fromkeys(old, 150) | {"layers.7.fc_1": 400}
    found = moved_parts(parts(old, "bytes"), parts(new, "bytes"))
    assert [(part.label, part.members, part.delta) for part in found] == [
        ("layers.*.fc_1", 11, 550),
        ("layers.7.fc_1", 1, 300),
    ]


def test_the_list_of_parts_is_bounded_and_still_names_a_small_arrival():
    old = {f"op{index}": 1000 for index in range(5000)}
    new = {name: 2000 + index for index, name in enumerate(old)} | {"tiny": 1}
    found = moved_parts(parts(old, "bytes"), parts(new, "bytes"))
    assert (len(found), found[0].label, found[-1].label) == (26, "op4999", "tiny")


def test_parts_per_step_are_not_compared_with_parts_of_a_whole_run():
    assert moved_parts(parts({"mm": 100}), parts({"mm": 400}, steps=None)) == ()


def test_the_cause_comes_from_the_breakdown_that_accounts_for_the_change():
    def step(time, operator, kernel):
        breakdowns = {"operators": parts({"add": operator}), "kernels": parts({"gemm": kernel})}
        return section({"time": timed(time, 0)}, breakdowns=breakdowns)

    on_device = judged(step(1000, 100, 800), step(2000, 250, 1800))
    assert (
        cause_clause(on_device.changes("a"), "time")
        == "Largest cause: `gemm` (+1 ms a step), all of the change."
    )
    assert first_line(on_device) == (
        "MEASURED: Step time in a rose 100%, from 1 ms to 2 ms. Largest cause: gemm (+1 ms a step), all of the change."
    )
    assert cause(judged(step(1000, 100, 800), step(2000, 1100, 1900)).changes("a"), "time").key == "operators"
    assert cause(judged(step(1000, 100, 800), step(2000, 130, 700)).changes("a"), "time") is None


def test_an_operator_that_only_waits_is_not_blamed_for_many_slower_kernels():
    def step(each):
        kernels = parts(dict.fromkeys(["gemm", "conv", "norm", "softmax"], each))
        breakdowns = {"kernels": kernels, "ops": parts({"aten::item": 4 * each})}
        return section({"time": timed(4 * each, 0)}, breakdowns=breakdowns)

    assert cause(judged(step(100), step(200)).changes("a"), "time").key == "kernels"


def test_the_first_metric_of_the_card_leads_unless_it_barely_moved():
    def lead(first):
        document = judged(
            section({"x": size(100), "y": size(100)}), section({"x": size(first), "y": size(900)})
        )
        return ranked_changes(document)[0].name

    assert (lead(120), lead(101)) == ("x", "y")


def test_a_sum_is_explained_by_parts_per_step():
    def steps(total, operator):
        metrics = {"time": timed(total, 0, 100, total=True)}
        return section(metrics, breakdowns={"ops": parts({"mm": operator}, steps=100)})

    assert cause(judged(steps(1000, 10), steps(2000, 20)).changes("a"), "time").parts[0].label == "mm"


def test_findings_are_new_persisting_or_fixed_by_code_and_subject():
    document = judged(
        section(findings=[finding("old"), finding("gone")]),
        section(findings=[finding("old"), finding("came"), finding("old", "warning", "other.code")]),
    )
    assert [each.history for each in document.sections[0].findings] == ["persisting", "new", "new"]
    assert [each.subject for each in document.changes("a").fixed] == ["gone"]
    assert headline(document) == "2 errors (1 new), 1 new warning, 1 finding fixed"
    assert first_line(document) == "FAIL: Found came."


def test_a_section_that_failed_fixes_nothing_and_one_that_had_failed_has_nothing_new():
    assert judged(section(findings=[finding("x")]), failed_section()).comparison.sections == {}
    recovered = judged(failed_section(), section(findings=[finding("x")]))
    assert recovered.sections[0].findings[0].history is None
    assert "the baseline could not collect it" in recovered.findings[0].message


def test_unlike_conditions_warn():
    old, new = (section(conditions={"hardware": device, "ranks": "2"}) for device in ("A100", "H100"))
    (warning,) = judged(old, new).findings
    assert (warning.severity, warning.code, warning.subject) == ("warning", "baseline.unlike", "a")
    assert "hardware `A100`, now `H100`." in warning.message
    slower = replace(new, metrics={"m": size(2)})
    assert first_line(judged(replace(old, metrics={"m": size(1)}), slower)).endswith(
        "The runs differ in hardware."
    )
    assert judged(old, new).verdict == "pass"
    assert judged(old, new, fail_on="warning").verdict == "fail"
    assert judged(old, old).findings == ()


def test_a_renamed_section_is_compared_unless_that_would_be_a_guess():
    renamed = judged(section({"m": size(1)}, id="before"), section({"m": size(2)}, id="after"))
    assert (renamed.changes("after").metrics["m"].old, renamed.findings) == (1, ())
    unclear = judge(run(section(id="c")), as_baseline(section(id="a"), section(id="b")))
    assert (unclear.comparison.sections, unclear.comparison.removed) == ({}, ("a", "b"))
    assert [each.code for each in unclear.findings] == ["baseline.not_compared"] * 3
    assert judged(section(collector="mlir"), section(collector="tree")).comparison.sections == {}


def test_a_rise_from_below_zero_is_no_factor():
    change = (
        judged(section({"reward": size(-1)}), section({"reward": size(100)})).changes("a").metrics["reward"]
    )
    assert movement(change) == "rose 101 B, from -1 B to 100 B"
