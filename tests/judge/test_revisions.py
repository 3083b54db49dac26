"""A metric whose definition changed is not compared with its older values."""

from msgspec.structs import replace

import reportgen
from reportgen.judge.median import median_section
from tests.judge.runs import budget, first_line, judged, parts, section, size
from tests.support import check_page

OLD = section({"time": size(0), "other": size(5)}, breakdowns={"ops": parts({"a": 1})})
NEW = section(
    {"time": replace(size(900), revision=2), "other": size(5)},
    breakdowns={"ops": parts({"a": 900}, revision=2)},
)


def test_it_is_no_regression_and_the_page_says_why():
    document = judged(OLD, NEW)
    changes = document.changes("a")
    assert (changes.metrics["time"].moved, changes.metrics["other"].outcome) == (False, "same")
    assert changes.explanations == {} and first_line(document).startswith("PASS: Not compared. In section a")
    assert [(each.severity, each.code) for each in document.findings] == [
        ("info", "baseline.measured_differently")
    ]
    assert "measured differently" in check_page(reportgen.Report(document))


def test_its_relative_budgets_are_skipped_and_its_absolute_ones_still_count():
    relative = budget("max_increase", "5%"), budget("max_increase", "5%", "ops", part="a")
    results = judged(OLD, NEW, *relative, budget("max", "100")).budgets
    assert [each.status for each in results] == ["skipped", "skipped", "broken"]
    assert all("measured it differently" in each.message for each in results[:2])


def test_the_same_revision_is_compared():
    worse = replace(NEW, metrics={"time": replace(size(1000), revision=2)})
    assert judged(NEW, worse, budget("max_increase", "5%")).budgets[0].status == "broken"


def test_a_median_takes_only_runs_of_the_newest_definition():
    middle = median_section([OLD, OLD, NEW])
    assert (middle.metrics["time"].value, middle.breakdowns["ops"].values) == (900, {"a": 900})
