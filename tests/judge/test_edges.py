"""The exact figures and orders of a comparison, at the edges where a small mistake would not show elsewhere."""

import math

import pytest
from msgspec.structs import replace

import reportgen
from reportgen.judge.findings import MOST_LISTED
from reportgen.judge.median import median_section
from reportgen.judge.noise import sample_of
from reportgen.judge.ranking import ranked_changes
from reportgen.judge.throughput import with_throughput
from reportgen.judge.work import compare_work
from reportgen.model import Breakdown, Metric, Operation, Work, WorkChanges
from tests.judge.runs import finding, first_line, judged, parts, run, section, size, timed


def test_the_scatter_between_nights_is_restated_for_one_step():
    middle = median_section([section({"time": timed(value, 1, steps=9)}) for value in (90, 100, 110)])
    assert middle.metrics["time"].spread == pytest.approx(1.4826 * 10 * math.sqrt(9))


def test_a_median_has_the_sections_and_findings_of_its_newest_run():
    nights = [
        [section({"time": size(night)}, findings=[finding(f"night {night}")], id=name)]
        for night, name in enumerate("aab", 1)
    ]
    middle = median_section([only for (only,) in nights])
    assert (middle.id, middle.findings[0].subject, middle.metrics["time"].value) == ("b", "night 3", 2)


def test_a_median_of_parts_without_steps_has_none():
    middle = median_section([section(breakdowns={"ops": parts({"a": 5}, "bytes")})] * 3)
    assert middle.breakdowns["ops"].steps is None


@pytest.mark.parametrize(("steps", "factor"), [(2, 1), (3, math.sqrt(math.pi / 2))])
def test_the_median_of_two_steps_is_their_mean(steps, factor):
    assert sample_of(Metric(100, "us", "lower", spread=10, steps=steps, is_median=True)).spread == 10 * factor


def test_a_throughput_has_the_relative_spread_of_its_time():
    rate = with_throughput(section({"time": timed(2000, 100)}), {"samples": 8}, ["time"]).metrics[
        "samples_per_second"
    ]
    assert (rate.value, rate.spread) == (4000, 200)


def test_a_part_is_good_or_bad_as_the_metric_with_its_unit():
    def side(saved):
        metrics = {"time": timed(1000), "saved": size(saved, better="higher")}
        return section(
            metrics, breakdowns={"by_rank": parts({"0": saved}, "bytes", explains=("time", "saved"))}
        )

    assert judged(side(100), side(200)).changes("a").explanations["by_rank"].parts[0].outcome == "better"


def test_numbered_parts_of_different_layers_are_not_summed():
    def side(value):
        names = ("layers.1.softmax", "layers.2.norm", "layers.3.linear")
        return section(breakdowns={"ops": parts(dict.fromkeys(names, value), "bytes")})

    assert [part.members for part in judged(side(100), side(200)).changes("a").explanations["ops"].parts] == [
        1
    ] * 3


def test_a_part_as_small_as_what_the_baseline_left_out_is_not_called_new():
    old = section(breakdowns={"ops": Breakdown("Parts", "bytes", {"a": 50}, complete=False)})
    new = section(breakdowns={"ops": Breakdown("Parts", "bytes", {"a": 50, "b": 50}, complete=False)})
    assert judged(old, new).changes("a").explanations == {}


def test_among_other_metrics_the_largest_move_comes_first():
    def side(small, large):
        return section(
            {name: replace(size(value), key=False) for name, value in (("small", small), ("large", large))}
        )

    assert [moved.name for moved in ranked_changes(judged(side(100, 100), side(110, 300)))] == [
        "large",
        "small",
    ]


@pytest.mark.parametrize(
    ("more", "last_message"),
    [
        (1, "Found `20`."),
        (2, "2 more findings of this kind: `20` and `21`."),
        (6, "6 more findings of this kind: `20`, `21`, `22`, `23`, `24` and 1 more."),
    ],
)
def test_findings_are_summed_up_from_two_too_many(more, last_message):
    document = judged(None, section(findings=[finding(str(n)) for n in range(MOST_LISTED + more)]))
    assert document.sections[0].findings[-1].message == last_message


def test_variants_are_ranked_by_a_metric_in_which_they_really_differ():
    def variant(title, peak, time):
        return reportgen.Report(run(section({"peak": size(peak), "time": timed(time)}), title=title))

    report = reportgen.compare(variant("x", 1_000_000, 1000), variant("y", 1_000_004, 500))
    assert first_line(report.document).startswith("MEASURED: Step time is lowest in y")


def _work(*operations):
    calls = {}
    for each in operations:
        calls[each.name] = calls.get(each.name, 0) + each.count
    return section(work=Work(repr(operations), repr(calls), operations, calls, steps=(1, 1)))


def test_operators_that_grew_alike_share_a_sentence_that_names_the_main_place():
    added = [
        Operation(name, count, place=place) for name in "abc" for count, place in ((3, "main"), (1, "side"))
    ]
    assert compare_work(_work(), _work(*added)).sentences == ("4 more `a`, `b` and `c` a step, in `main`.",)


def test_two_numbers_in_a_row_are_not_read_as_one():
    changes = WorkChanges(
        same=False, sentences=("1 region, not 0.", "3 more `a`.", "Batch went from 1 to 2.")
    )
    assert changes.summary(3) == "1 region, not 0; 3 more `a`. Batch went from 1 to 2."


def test_a_place_that_holds_only_some_of_the_new_calls_is_an_example():
    added = Operation("a", 3, shapes="[1]", place="main"), Operation("a", 1, shapes="[2]", place="side")
    assert compare_work(_work(), _work(*added)).sentences == ("4 more `a` a step, such as in `main`.",)
