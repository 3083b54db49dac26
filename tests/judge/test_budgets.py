import pytest

from reportgen.core.text import matches
from reportgen.judge.rules import IgnoreRule
from reportgen.model import Metric
from reportgen.wording.summary import headline
from tests.judge.runs import budget, failed_section, finding, first_line, judged, parts, section, size, timed


def result(old, new, bound, limit, **more):
    document = judged(old and section({"time": old}), section({"time": new}), budget(bound, limit, **more))
    (outcome,) = document.budgets
    assert document.exit_code == outcome.failed
    return outcome


def on_part(old, new, name, bound, limit):
    sections = (side and section(breakdowns={"ops": side}) for side in (old, new))
    return judged(*sections, budget(bound, limit, "ops", part=name)).budgets[0]


@pytest.mark.parametrize(
    ("bound", "limit", "last_held", "first_broken"),
    [
        ("max", "1 KiB", 1024, 1025),
        ("max", "1kB", 1000, 1001),
        ("min", "900", 900, 899),
        ("max_increase", "5%", 1050, 1051),
        ("max_increase", "0.7 %", 1007, 1008),
        ("max_increase", "0", 1000, 1001),
        ("max_increase", "1 KiB", 2024, 2025),
        ("max_decrease", "10%", 900, 899),
        ("max_decrease", "30 B", 970, 969),
    ],
)
def test_a_budget_holds_up_to_its_limit_exactly(bound, limit, last_held, first_broken):
    assert result(size(1000), size(last_held), bound, limit).status == "held"
    assert result(size(1000), size(first_broken), bound, limit).status == "broken"


def test_one_byte_over_a_huge_limit_breaks_it_and_shows():
    broken = result(None, size(2**42 + 1), "max", "4 TiB")
    assert (
        broken.message
        == "Size in `a` is 4,398,046,511,105 bytes, over its budget of 4,398,046,511,104 bytes."
    )


def test_a_move_the_other_way_never_breaks_a_relative_budget():
    assert result(size(1000), size(1), "max_increase", "1%").status == "held"
    assert result(size(1000), size(9000), "max_decrease", "1%").status == "held"


def test_any_rise_from_zero_passes_a_percentage():
    assert result(size(0), size(1), "max_increase", "500%").status == "broken"
    assert result(size(0), size(0), "max_increase", "5%").status == "held"


def test_on_a_share_a_percent_sign_is_relative_and_a_bare_number_is_points():
    old, new = Metric(20, "percent", "lower"), Metric(24, "percent", "lower")
    statuses = [result(old, new, "max_increase", limit).status for limit in ("5%", "5", "5 points", "3 pt")]
    assert statuses == ["broken", "held", "held", "broken"]
    assert result(None, new, "max", "23%").status == "broken"


def test_a_broken_budget_fails_whatever_fail_on_says():
    assert judged(None, section({"time": size(2)}), budget("max", "1"), fail_on="never").exit_code == 1


def test_a_metric_that_this_run_lacks_fails_its_budget():
    for old in (None, section({"time": timed(5)})):
        document = judged(old, section(), budget("max_increase", "5%"))
        assert (document.budgets[0].status, document.exit_code) == ("unmeasured", 1)
    assert first_line(document) == "FAIL: The budget on a.time cannot be checked: this run lacks that metric."
    failed = judged(None, failed_section(), budget("max", "1"))
    assert (failed.budgets[0].status, failed.exit_code) == ("unmeasured", 3)


def test_without_a_baseline_value_a_relative_budget_is_skipped_and_says_so():
    for old in (None, section()):
        document = judged(old, section({"time": size(5)}), budget("max_increase", "5%"), budget("max", "9"))
        assert [each.status for each in document.budgets] == ["skipped", "held"]
        assert first_line(document).endswith("1 budget held, 1 skipped.")


def test_a_break_within_the_noise_says_so_and_can_be_allowed():
    old, noisy, real = timed(1000, 60), timed(1100, 80), timed(1200, 80)
    strict = result(old, noisy, "max_increase", "5%")
    assert strict.status == "broken" and "within the runs' noise of ±150 µs" in strict.message
    assert result(old, noisy, "max_increase", "5%", allow_noise=True).status == "skipped"
    assert result(old, real, "max_increase", "5%", allow_noise=True).status == "broken"


def test_a_sum_is_compared_per_step_and_held_to_a_maximum_as_reported():
    old, new = timed(3000, 0, 3, total=True), timed(6120, 0, 6, total=True)
    assert [result(old, new, "max_increase", limit).status for limit in ("5%", "1.5%")] == ["held", "broken"]
    assert [result(old, new, "max_increase", limit).status for limit in ("120us", "119us")] == [
        "held",
        "broken",
    ]
    assert result(old, new, "max_increase", "5%", per_step=True).status == "held"
    assert result(None, new, "max", "1.02 ms", per_step=True).status == "held"
    assert result(None, new, "max", "6 ms").status == "broken"
    assert result(None, size(1), "max", "9", per_step=True).status == "unmeasured"


def test_a_budget_on_one_operator_is_per_step():
    old, new = parts({"aten::mm": 1000, "relu": 5}, steps=3), parts({"aten::mm": 1300, "relu": 5}, steps=9)
    assert on_part(old, new, "aten::mm", "max_increase", "10%").message == (
        "`aten::mm` in `a` (Parts) rose 30%, from 1 ms to 1.3 ms a step; its budget is +10%."
    )
    assert [on_part(None, new, "aten::mm", "max", limit).status for limit in ("1.3ms", "1.2ms")] == [
        "held",
        "broken",
    ]


def test_a_star_sums_kernels_unless_it_is_part_of_a_name():
    kernels = parts({"gemm<float*>": 10, "gemm<float*, half>": 20, "relu": 40})
    assert on_part(None, kernels, "gemm*", "max", "1 s").change.new == 30
    assert on_part(None, kernels, "gemm<float*>", "max", "1 s").change.new == 10


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("a[0]", "a[0]", True),
        ("a[0]", "a0", False),
        ("a*a", "a", False),
        ("*b*b", "abab", True),
        ("a", "ab", False),
    ],
)
def test_only_the_star_is_special_in_a_pattern(pattern, name, expected):
    assert matches(pattern, name) is expected


def test_an_operator_that_this_run_lacks_fails_with_the_nearest_name():
    missing = on_part(None, parts({"aten::addmm": 1, "aten::relu": 1}), "aten::admm", "max", "1 s")
    assert (missing.status, missing.remedy) == ("unmeasured", "Did you mean `aten::addmm`?")


def test_an_operator_new_since_the_baseline_rose_from_zero_unless_the_baseline_was_capped():
    new = parts({"copy": 5})
    assert on_part(parts({"mm": 9}), new, "copy", "max_increase", "50%").status == "broken"
    assert on_part(parts({"mm": 9}, complete=False), new, "copy", "max_increase", "50%").status == "skipped"


def test_a_limit_in_the_wrong_unit_for_its_part_fails():
    wrong = on_part(None, parts({"mm": 1}), "mm", "max", "5 MiB")
    assert wrong.status == "unmeasured" and '"5 MiB" is not a quantity' in wrong.message


def ignoring(*rules):
    return judged(None, section(findings=[finding("conv1"), finding("conv2")]), ignores=rules)


def test_ignore_by_code_accepts_every_subject_and_keeps_the_reason():
    document = ignoring(IgnoreRule(code="probe.found", reason="Known"))
    assert [each.ignored for each in document.sections[0].findings] == ["Known", "Known"]
    assert (document.verdict, headline(document)) == ("pass", "2 accepted findings")


def test_ignore_by_subject_leaves_the_others_failing():
    document = ignoring(IgnoreRule(code="probe.found", subject="conv1", reason="Known"))
    assert [each.ignored for each in document.sections[0].findings] == ["Known", None]
    assert first_line(document) == "FAIL: Found conv2."
    assert ignoring(IgnoreRule(code="probe.found", subject="conv*", reason="Known")).verdict == "pass"


def test_an_ignore_that_matches_nothing_is_noted():
    document = ignoring(IgnoreRule(code="probe.found", section="other", reason="Known"))
    assert (document.verdict, [each.code for each in document.findings]) == ("fail", ["ignore.unused"])


def test_an_unlike_baseline_can_be_accepted_for_one_section():
    rule = IgnoreRule(code="baseline.unlike", section="a", reason="Mixed fleet")
    old, new = (section(conditions={"hardware": device}) for device in ("A100", "H100"))
    assert judged(old, new, ignores=[rule], fail_on="warning").verdict == "pass"
