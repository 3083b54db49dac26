"""A budget holds only on what is known, and the headline says what is true."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import reportgen
from reportgen.cli.verdict import print_verdict
from reportgen.collector import largest_parts
from reportgen.judge import judge
from reportgen.judge.baseline import Found, bare, with_values
from reportgen.judge.median import median_section
from reportgen.model import Curve, Metric, Operation, Work
from reportgen.outputs.junit import to_junit
from reportgen.outputs.markdown import to_markdown
from reportgen.wording.summary import Summary
from tests.email.reading import written
from tests.judge.runs import (
    as_baseline,
    budget,
    finding,
    first_line,
    judged,
    parts,
    run,
    section,
    size,
    timed,
)
from tests.support import check_page

GIB = 1 << 30


def status(old, new, *limit, **more):
    return judged(old, new, budget(*limit, **more)).budgets[0].status


def kernels(each_us, steps, ranks, **more):
    total = replace(timed(each_us * (steps or 1) * ranks, 0, steps, total=True), **more)
    return section({"time": total, "ranks": Metric(ranks, "count", None)})


@pytest.mark.parametrize(("steps", "ranks"), [(2, 4), (5, 2), (1, 1), (20, 8)])
def test_a_total_is_compared_per_step_and_rank(steps, ranks):
    old = kernels(300, 5, 4)
    assert [status(old, kernels(each, steps, ranks), "max_increase", "5%") for each in (300, 500)] == [
        "held",
        "broken",
    ]
    assert status(old, kernels(300, steps, ranks), "unchanged", "true") == "held"


def test_a_total_without_steps_is_compared_per_rank_and_never_with_one_that_has_steps():
    assert status(kernels(300, None, 4), kernels(500, None, 2), "max_increase", "5%") == "broken"
    assert status(kernels(300, 5, 1), kernels(900, None, 1), "max_increase", "5%") == "unmeasured"


def test_a_total_with_kernels_missing_can_break_a_budget_and_cannot_hold_one():
    old, lacking = kernels(300, 5, 1), {"only": "at_least", "only_because": "kernels are missing"}
    document = judged(old, kernels(200, 5, 1, **lacking), budget("max_increase", "5%"))
    assert first_line(document).endswith(
        "cannot be checked: it is at least 1 ms, because kernels are missing."
    )
    assert document.changes("a").metrics["time"].outcome == "unknown"
    assert status(old, kernels(500, 5, 1, **lacking), "max_increase", "5%") == "broken"
    assert status(*[kernels(200, 5, 1, **lacking)] * 2, "max_increase", "5%") == "unmeasured"


@pytest.mark.parametrize(
    ("only", "bound", "limit", "expected"),
    [
        ("at_most", "max", "4 GiB", "held"),
        ("at_most", "max", "2 GiB", "unmeasured"),
        ("at_most", "min", "4 GiB", "broken"),
        ("at_most", "min", "2 GiB", "unmeasured"),
        ("at_least", "max", "4 GiB", "unmeasured"),
        ("at_least", "max", "2 GiB", "broken"),
        ("at_least", "min", "2 GiB", "held"),
    ],
)
def test_a_bound_decides_only_on_its_own_side(only, bound, limit, expected):
    document = judged(None, section({"time": replace(size(3 * GIB), only=only)}), budget(bound, limit))
    words = f"{only.replace('_', ' ')} 3 GiB"
    assert document.budgets[0].status == expected and words in document.budgets[0].message
    assert f"`a`: Size {words}\n" in to_markdown(Summary(document)).decode()


def test_two_estimates_that_are_the_same_kind_of_bound_still_compare():
    old, new = (section({"time": replace(size(value), only="at_most")}) for value in (100, 200))
    assert [status(old, each, "max_increase", "5%") for each in (old, new)] == ["held", "broken"]


def many(each_us):
    named = [*((f"big{n}", 100) for n in range(300)), *((f"gemm{n}", each_us) for n in range(1500))]
    return section(breakdowns={"ops": largest_parts("Parts", "us", named, most=300)})


def test_a_star_sums_the_parts_that_a_report_does_not_store():
    limits = budget("max", "10 ms", "ops", part="gemm*"), budget("max_increase", "5%", "ops", part="gemm*")
    first = judged(None, many(5), *limits)
    assert len(first.sections[0].breakdowns["ops"].values) == 300 and first.verdict == "pass"
    results = judged(first.sections[0], many(15), *limits).budgets
    assert [(each.status, each.change.new) for each in results] == [("broken", 22_500)] * 2
    assert results[1].change.old == 7_500


def test_a_star_does_not_hold_on_parts_that_were_cut_before_it_saw_them():
    cut = judged(None, many(15)).sections[0]
    assert [status(None, cut, "max", limit, "ops", part="*") for limit in ("40 ms", "20 ms")] == [
        "unmeasured",
        "broken",
    ]
    assert status(cut, many(15), "max_increase", "5%", "ops", part="*") == "skipped"


def test_a_share_of_a_negative_baseline_is_taken_of_its_size():
    old = section({"time": Metric(-100, "", "higher")})
    nights = [section({"time": Metric(value, "", "higher")}) for value in (-104, -106, -96, -94)]
    assert [status(old, new, "max_decrease", "5%") for new in nights] == ["held", "broken", "held", "held"]
    assert [status(old, new, "max_increase", "5%") for new in nights] == ["held", "held", "held", "broken"]


@pytest.mark.parametrize(
    ("unit", "outcome"), [*((unit, "noise") for unit in ("us", "ms", "s", "tokens/s")), ("percent", "worse")]
)
def test_half_a_percent_is_noise_in_whatever_a_clock_measures(unit, outcome):
    old, new = (section({"time": Metric(value, unit, "lower", spread=0, steps=5)}) for value in (100, 100.5))
    assert judged(old, new).changes("a").metrics["time"].outcome == outcome


@pytest.mark.parametrize(("old_spread", "new_spread"), [(1, 3000), (3000, 1)])
def test_no_noise_excuses_an_eighteenfold_rise(old_spread, new_spread):
    old, new = section({"time": timed(100, old_spread)}), section({"time": timed(1800, new_spread)})
    assert status(old, new, "max_increase", "5%", allow_noise=True) == "broken"


def test_a_short_name_means_a_number_of_a_log_and_nothing_else():
    metrics = {"history.loss": size(5), "mmlu.acc": size(5)}
    curves = {"history.loss": Curve("", "", "step", (1, 2), (6, 5))}
    logged = section(metrics, curves=curves, names_from_input=True)
    assert [status(None, logged, "max", "4", name) for name in ("loss", "acc")] == ["broken", "unmeasured"]


def test_every_output_of_a_first_night_leads_with_not_compared(tmp_path, capsys):
    report = reportgen.quick({"loss": 1.0}, baseline=tmp_path / "archive")
    document, lead = report.document, "Not compared. There is no baseline yet"
    print_verdict(Summary(document), None, 0)
    assert report.exit_code == 0 and capsys.readouterr().out.startswith(f"Summary: {lead}")
    assert to_markdown(Summary(document)).decode().startswith("## ⚠️ Measured, not compared")
    assert lead in written(report.save(tmp_path / "r.html"))["Subject"]
    assert (
        ElementTree.fromstring(to_junit(Summary(document))).find(".//skipped").get("message").startswith(lead)
    )
    assert f'<div class="verdict warning">\n<strong>? Measured</strong>\n<div>\n<p>{lead}' in check_page(
        report
    )


def test_a_run_that_was_not_meant_to_be_compared_does_not_say_so():
    assert (
        first_line(judge(run(section({"time": size(1)})), Found(), [budget("max", "2")]))
        == "PASS: 1 budget held."
    )


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"mmlu": 0.3, "accuracy": 0.9, "latency_ms": 10}, "mmlu in metrics fell 50%, from 0.6 to 0.3."),
        ({"mmlu": 0.3, "accuracy": 0.9, "latency_ms": 5}, "mmlu in metrics fell 50%, from 0.6 to 0.3."),
        ({"mmlu": 0.3, "accuracy": 0.9, "latency_ms": 11}, "mmlu in metrics fell 50%, from 0.6 to 0.3."),
        ({"mmlu": 0.6, "latency_ms": 10}, "accuracy in metrics is no longer measured."),
    ],
)
def test_a_change_without_a_direction_and_a_metric_that_is_gone_are_said(new, words, capsys):
    document = reportgen.diff({"mmlu": 0.6, "accuracy": 0.9, "latency_ms": 10}, new).document
    assert words in first_line(document) and "No metric got worse" not in first_line(document)
    print_verdict(Summary(document), None, 0)
    assert words.replace(" in metrics", "") in capsys.readouterr().out


def test_a_setting_that_changed_is_named_beside_what_got_worse():
    old, new = (
        section({"time": size(n)}, conditions={"lr": lr}) for n, lr in ((10, "0.001"), (14, "0.0001"))
    )
    assert first_line(judged(old, new)).endswith("lr fell 10-fold, from 0.001 to 0.0001.")


def _work(**calls):
    operations = tuple(Operation(name, count) for name, count in calls.items())
    return Work(repr(calls), repr(calls), operations, calls, steps=(3, 3))


def test_a_finding_is_fixed_only_when_its_cause_has_gone():
    old = section({"time": timed(1000, 20)}, findings=[finding("x", "warning")], work=_work(mm=1))

    def fixed(time, **changes):
        return len(
            judged(old, replace(old, findings=(), metrics={"time": timed(time, 20)}, **changes))
            .changes("a")
            .fixed
        )

    assert [fixed(990), fixed(700), fixed(990, work=_work(mm=2))] == [0, 1, 1]
    assert fixed(700, lingering=("probe.found",)) == 0
    assert fixed(700, work=replace(old.work, has_shapes=False)) == 0


def test_the_change_of_work_that_cost_most_comes_first():
    old = section(work=_work(unbind=100), breakdowns={"ops": parts({"unbind": 9000})})
    new = section(
        work=_work(unbind=108, item=2834), breakdowns={"ops": parts({"unbind": 9700, "item": 5000})}
    )
    assert judged(old, new).changes("a").work.sentences == (
        "2,834 more `item` a step.",
        "8 more `unbind` a step.",
    )


def test_a_limit_and_a_value_have_the_digits_that_tell_them_apart():
    def message(value, bound, limit):
        return (
            judged(None, section({"time": Metric(value, "percent", None, "X")}), budget(bound, limit))
            .budgets[0]
            .message
        )

    assert message(0.9, "max", "0.85%") == "X in `a` is 0.9%, over its budget of 0.85%."
    assert message(76.08, "min", "76.13%") == "X in `a` is 76.08%, under its minimum of 76.13%."
    assert message(70, "min", "76.13%") == "X in `a` is 70%, under its minimum of 76.13%."


F32 = {"size_bytes": 4000, "top1": 0.698}
F16 = {"size_bytes": 2000, "top1": 0.698}
INT8 = {"size_bytes": 1000, "top1": 0.412}


def verdict(**variants):
    return first_line(reportgen.compare(*variants.values(), names=list(variants)).document)


@pytest.mark.parametrize("order", [1, -1])
def test_the_variant_that_leads_is_named_with_what_it_loses_in_any_order_of_keys(order):
    f32, f16, int8 = (dict(list(each.items())[::order]) for each in (F32, F16, INT8))
    line = verdict(f32=f32, f16=f16, int8=int8)
    assert "size_bytes is lowest in int8" in line and "but top1 fell from 0.698 to 0.412." in line
    assert "Of those that lose nothing, f16 is best" in line


def test_a_loss_in_another_section_counts(tmp_path):
    for name, numbers in {"f32": F32, "int8": INT8}.items():
        sections = [
            replace(reportgen.quick({key: value}).sections[0], id=key) for key, value in numbers.items()
        ]
        reportgen.Report(run(*sections)).save(tmp_path / f"{name}.json")
    line = first_line(reportgen.compare(tmp_path / "f32.json", tmp_path / "int8.json").document)
    assert "lowest in int8" in line and "top1 fell from 0.698 to 0.412" in line


def test_a_missing_value_is_not_the_same():
    assert "but top1 is missing" in verdict(f32=F32, int8={"size_bytes": 1000})
    assert verdict(a={"top1": 0.7, "n": 1}, b={"n": 1}) == "MEASURED: In b, top1 is missing."


def test_a_variant_that_broke_its_own_budget_is_named_and_is_not_the_best():
    limit = [{"metric": "metrics.size_bytes", "min": 1500}]
    small, half = (reportgen.quick(F32 | {"size_bytes": n}, budgets=limit) for n in (1000, 2000))
    line = verdict(f32=F32, small=small, half=half)
    assert (
        "small fails: size_bytes in metrics is 1,000 B, under its minimum" in line and "half is best" in line
    )


def test_a_lead_within_the_noise_is_no_lead():
    made = {
        name: reportgen.Report(run(section({"t": timed(n, 30)})))
        for name, n in [("x", 1000), ("y", 500), ("z", 510)]
    }
    assert "lowest in y and z, which differ only within the noise" in verdict(**made)


def test_variants_have_the_digits_that_tell_them_apart():
    report = reportgen.compare({"top1": 76.13}, {"top1": 76.08})
    assert "76.13, against 76.08" in first_line(report.document)
    assert "| top1 | 76.13 | 76.08 (0.999×, worse) |" in to_markdown(Summary(report.document)).decode()
    assert ">76.08<" in check_page(report)


def test_a_faster_variant_loses_by_more_memory_and_not_by_a_less_busy_device():
    def traced(time, busy, peak):
        metrics = {"t": timed(time), "busy": Metric(busy, "percent", "higher", key=True), "peak": size(peak)}
        return reportgen.Report(run(section(metrics)))

    assert "but" not in verdict(x=traced(1000, 95, 10), y=traced(500, 50, 10))
    assert "but Size rose" in verdict(x=traced(1000, 95, 10), y=traced(500, 50, 20))


def test_a_gain_in_the_last_digit_is_no_lead_beside_a_real_loss():
    said = verdict(a={"latency": 40, "top1": 0.7}, b={"latency": 400, "top1": 0.7001})
    assert "latency is lowest in a" in said and "highest" not in said


def test_a_variant_that_gains_in_another_metric_is_named_too():
    a = {"latency": 40, "top1": 0.5}
    said = verdict(a=a, b=a | {"latency": 20}, c=a | {"top1": 0.7})
    assert "latency is lowest in b" in said and "In c, top1 rose from 0.5 to 0.7." in said


def test_a_number_that_could_not_be_weighed_is_named():
    fast = {"latency": 10, "top1": "41%"}
    assert "but top1 was measured differently" in verdict(a={"latency": 40, "top1": 0.7}, b=fast)
    assert "a lacks top1" in verdict(a={"latency": 40}, b=fast)


@pytest.mark.parametrize(("slower", "is_said"), [({"mm": 100, "compiling": 400}, False), ({"mm": 500}, True)])
def test_the_machine_is_not_blamed_for_a_part_that_appeared(slower, is_said):
    def step(times):
        metrics = {"time": timed(sum(times.values()), 1)}
        return section(metrics, breakdowns={"ops": parts(times, steps=4)}, work=_work(mm=1))

    assert ("look at the machine" in first_line(judged(step({"mm": 100}), step(slower)))) == is_said


def test_a_cause_that_grew_over_its_threshold_is_a_new_finding():
    new = section(findings=[finding("x", "warning")])
    assert judged(section(lingering=("probe.found",)), new).sections[0].findings[0].history == "new"


@pytest.mark.parametrize(
    ("others", "words"),
    [({}, "No metric could be compared."), ({"b": size(1)}, "No metric that could be compared moved")],
)
def test_a_metric_that_was_measured_differently_is_called_neither_steady_nor_moved(others, words):
    document = judged(
        section({"a": size(1), **others}), section({"a": replace(size(9), revision=2), **others})
    )
    assert words in to_markdown(Summary(document)).decode()
    assert "moved, and 1 could not be compared" in reportgen.Report(document).html()


@pytest.mark.parametrize(("traced", "is_cause"), [(1500, True), (500, False)])
def test_a_trace_explains_its_run_only_if_it_moved_the_same_way(traced, is_cause):
    def sides(whole, traced):
        trace = section({"time": timed(traced)}, id="trace", breakdowns={"ops": parts({"mm": traced})})
        return section({"time": timed(whole)}, covers_run=True), trace

    document = judge(
        run(*sides(2000, traced)), as_baseline(*sides(1000, 1000)), [budget("max_increase", "5%")]
    )
    assert ("Largest cause: mm" in first_line(document)) == is_cause


def without_steps(mm_us, ranks):
    summed = parts({"mm": mm_us * ranks, "copy": 1000 * ranks}, steps=None)
    return replace(kernels(mm_us + 1000, None, ranks), breakdowns={"kernels": summed})


def test_the_causes_of_a_total_are_per_rank_as_it_is():
    changes = judged(without_steps(100, 2), without_steps(300, 8)).changes("a")
    (part,) = changes.explanations["kernels"].parts
    assert (part.label, part.old, part.new, part.per_rank) == ("mm", 100, 300, True)


def test_a_baseline_from_runs_with_other_ranks_has_the_parts_of_its_own():
    two, eight = without_steps(100, 2), without_steps(100, 8)
    kept = with_values(bare(eight), eight, ["kernels"])
    for baseline in (median_section([eight, eight, two]), with_values(two, kept, ["kernels"])):
        assert baseline.breakdowns["kernels"].values == {"mm": 200, "copy": 2000}
