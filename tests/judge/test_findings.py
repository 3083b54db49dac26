"""Findings are followed from run to run before their number is capped."""

import pytest

from reportgen.judge import judge_again
from reportgen.judge.findings import MOST_LISTED
from reportgen.judge.rules import IgnoreRule
from reportgen.wording.summary import headline
from tests.judge.runs import as_baseline, finding, judged, section
from tests.support import build_report


def stored(subjects, old=None, **options):
    return judged(old, section(findings=map(finding, subjects)), **options)


def names(numbers):
    return [f"file{number:03}" for number in numbers]


def histories(document):
    return {each.subject: each.history for each in document.sections[0].findings}


def test_the_rest_are_counted_in_one_finding():
    document = stored(names(range(50)))
    *listed, rest = document.sections[0].findings
    assert [each.subject for each in listed] == names(range(MOST_LISTED))
    assert (rest.stands_for, rest.severity, headline(document)) == (50 - MOST_LISTED, "error", "50 errors")


@pytest.mark.parametrize("count", [10, MOST_LISTED, MOST_LISTED + 1, 50])
def test_one_more_finding_fixes_none(count):
    document = stored(names(range(count + 1)), stored(names(range(1, count + 1))).sections[0])
    assert document.changes("a").fixed == ()
    assert [subject for subject, history in histories(document).items() if history != "persisting"] == [
        "file000"
    ]


def test_a_new_finding_is_listed_wherever_it_comes():
    document = stored(names(range(51)), stored(names(range(50))).sections[0])
    assert histories(document)["file050"] == "new" and headline(document) == "51 errors (1 new)"


def test_findings_that_the_baseline_only_counted_can_be_fixed():
    document = stored(names(range(1, 45)), stored(names(range(50))).sections[0])
    assert [(each.subject, each.stands_for) for each in document.changes("a").fixed] == [
        ("file000", 0),
        ("others", 5),
    ]


def test_two_stored_runs_compare_by_what_they_only_counted_too():
    old, new = stored(names(range(30, 60))), stored(names(range(60)))
    assert judge_again(new, as_baseline(*old.sections)).changes("a").fixed == ()


def test_accepted_findings_do_not_hide_one_that_fails_the_run():
    rule = IgnoreRule(code="probe.found", reason="Known", subject="file*")
    document = stored([*names(range(50)), "weights"], ignores=[rule])
    assert (document.verdict, headline(document)) == ("fail", "1 error, 50 accepted findings")
    assert stored(names(range(50)), ignores=[rule]).verdict == "pass"


def test_an_eleventh_empty_trace_fixes_none_of_the_ten(tmp_path):
    from tests.kineto.writing import save, step

    save(tmp_path / "traces", [step(1, 0, 10)])
    traces = {"id": "k", "collector": "kineto", "path": "traces/*.json"}
    for name in names(range(1, 11)):
        (tmp_path / "traces" / f"{name}.json").touch()
    build_report(traces, base=tmp_path).save(tmp_path / "old.json")
    (tmp_path / "traces" / "file000.json").touch()
    report = build_report(traces, base=tmp_path, baseline="old.json")
    assert report.document.changes("k").fixed == () and "11 errors (1 new)" in headline(report.document)
