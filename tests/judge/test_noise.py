"""Noise never decides the verdict without saying so, and a small cause or change is not called large."""

from statistics import stdev
from xml.etree import ElementTree

import pytest

import reportgen
from benchmarks.detectors import comparison_says_worse, rate
from reportgen.collector import Sampled
from reportgen.judge.median import median_section
from reportgen.judge.noise import sample_of
from reportgen.model import Metric
from reportgen.outputs.junit import to_junit
from reportgen.outputs.markdown import to_markdown
from reportgen.wording.changes import cause_clause
from reportgen.wording.summary import Summary
from tests.judge.runs import budget, first_line, judged, parts, section, size, timed
from tests.support import build_report, check_page


def test_one_slow_step_does_not_widen_the_spread_of_a_median():
    usual = [114, 105, 102, 121, 103]
    assert Sampled.median_of([*usual, 2722]) == Sampled(109.5, 6, stdev(usual), is_median=True)


@pytest.mark.parametrize("values", [[100, 100.01, 104], [100, 140], [40, 55, 88, 89, 105, 48]])
def test_steps_that_are_not_far_out_all_count(values):
    assert Sampled.median_of(values).spread == stdev(values)


def test_a_median_is_less_sure_than_a_mean_once_and_not_twice():
    metric = Metric(100, "us", "lower", spread=10, steps=9, is_median=True)
    merged = median_section([section({"time": metric})] * 3)
    assert (
        sample_of(metric).spread
        == sample_of(merged.metrics["time"]).spread
        == pytest.approx(12.533, abs=1e-3)
    )


def test_the_comparison_finds_a_fifth_more_beside_a_slow_step_and_seldom_errs():
    assert rate(comparison_says_worse(5, 0.2, slow_step=True), 300) >= 0.95
    assert rate(comparison_says_worse(5, 0), 1000) <= 0.01


def test_a_recompile_does_not_let_three_ever_slower_nights_pass(shared, tmp_path):
    results = []
    for name in ("base", "compiled_recompile", "float64"):
        report = build_report(
            {
                "id": "step",
                "collector": "kineto",
                "path": str(shared / "kineto" / "runs" / f"{name}.json.gz"),
            },
            base=tmp_path,
            baseline="last.json",
            budgets=[{"metric": "step.step_median_us", "max_increase": "10%", "allow_noise": True}],
        )
        report.save(tmp_path / "last.json")
        results.append(report.document.budgets[0].status)
    assert results == ["skipped", "broken", "broken"]


def _against(new, limit="5%", *, spread=100, bound="max_increase", **options):
    """The noise is 3 × 100 × √(2/4) = 212."""
    old = section({"time": timed(1000, spread)})
    return judged(old, section({"time": timed(new, spread)}), budget(bound, limit, **options))


@pytest.mark.parametrize(
    ("new", "limit", "state"),
    [
        (1000, "5%", "too_noisy"),
        (1200, "5%", "too_noisy"),
        (1220, "5%", "broken"),
        (830, "5%", "held"),
        (1200, "22%", "held"),
        (1230, "22%", "broken"),
    ],
)
def test_a_budget_narrower_than_the_noise_is_not_said_to_hold(new, limit, state):
    document = _against(new, limit, allow_noise=True)
    assert (document.budgets[0].state, document.verdict) == (state, "fail" if state == "broken" else "pass")
    mirrored = _against(2000 - new, limit, bound="max_decrease", allow_noise=True)
    assert mirrored.budgets[0].state == state


def test_every_output_says_too_noisy():
    document = _against(1100, allow_noise=True)
    outputs = (
        first_line(document),
        to_markdown(Summary(document)).decode(),
        check_page(reportgen.Report(document)),
    )
    assert all("too noisy to tell" in text.lower() for text in outputs) and ">Held<" not in outputs[2]
    assert "too noisy" in ElementTree.fromstring(to_junit(Summary(document))).find(".//skipped").get(
        "message"
    )


def test_a_budget_on_the_bare_value_holds_and_warns_of_the_noise():
    assert "too noisy to tell" in _against(1010).budgets[0].remedy
    quiet = _against(1010, spread=5).budgets[0]
    assert (quiet.status, quiet.remedy) == ("held", "")


def _spread_over(rises):
    names = "abcdefghijklmnop"

    def side(total, extra):
        return section(
            {"time": timed(total)},
            breakdowns={"ops": parts({n: 100 + e for n, e in zip(names, extra, strict=False)})},
        )

    return judged(side(2000, [0] * len(rises)), side(3000, rises)).changes("a")


def test_a_cause_comes_with_its_share():
    assert (
        cause_clause(_spread_over([720, 280]), "time")
        == "Largest cause: `a` (+720 µs a step), 72% of the change."
    )


def test_a_tenth_of_a_change_is_not_called_its_cause():
    clause = cause_clause(_spread_over([100] + [90] * 10), "time")
    assert clause == "No single part explains it: the largest is `a` (+100 µs a step), 10% of the change."


def test_four_bytes_more_is_no_headline_unless_a_budget_forbids_it():
    old, new = (section({"time": size(1_000_000 + more)}) for more in (0, 4))
    assert first_line(judged(old, new)) == "PASS: No metric got worse by 0.5% or more."
    assert first_line(judged(old, new, budget("max_increase", "0%"))).startswith("FAIL: Size in a rose")
    assert "rose 0.6%" in first_line(judged(old, section({"time": size(1_006_000)})))


def test_a_large_gain_comes_before_a_tiny_loss():
    old = section({"peak": size(1_000_000), "time": timed(1000)})
    assert "Step time in a fell 50%" in first_line(
        judged(old, section({"peak": size(1_000_004), "time": timed(500)}))
    )
