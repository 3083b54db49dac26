import random

import pytest

import reportgen
from reportgen.archive.records import Acceptance
from reportgen.core.limits import Limits
from reportgen.core.stored import to_json
from reportgen.errors import UsageError
from reportgen.judge import judge
from reportgen.judge.median import median_section
from reportgen.judge.rules import BaselineChoice
from reportgen.pipeline import archiving
from reportgen.pipeline.baseline import ThisRun, find_baseline
from tests.judge.runs import budget, keep, parts, run, section, size, timed


def find(folder, path="archive", own_series=None, **choice):
    this = ThisRun(own_series, sections=[section({"time": size(1)})], budgets=[budget("max_increase", "5%")])
    return find_baseline(BaselineChoice(path=path, **choice), folder, this, Limits())


def value(found):
    return found.run.sections[0].metrics["time"].value


def notices(found):
    return [(finding.severity, finding.code) for finding in found.findings]


def archive(folder, *nights, **more):
    """A negative value is a night that failed."""
    return [
        keep(
            folder / "archive",
            run(
                section({"time": size(abs(each))}),
                night=night,
                verdict="pass" if each > 0 else "fail",
                **more,
            ),
        )
        for night, each in enumerate(nights)
    ]


@pytest.mark.parametrize("name", ["old.html", "old.json"])
def test_a_report_or_its_json_is_a_baseline(tmp_path, name):
    reportgen.Report(run(section({"time": size(7)}))).save(tmp_path / name)
    found = find(tmp_path, name)
    assert (value(found), found.run.identity.source, found.run.identity.commit) == (7, name, "c0ffee00")


@pytest.mark.parametrize("choice", [{}, {"median_of": 7}, {"run": "2026-01-31"}, {"series": "main"}], ids=str)
def test_choosing_among_the_runs_of_one_report_is_a_warning(tmp_path, choice):
    reportgen.Report(run(section({"time": size(7)}))).save(tmp_path / "old.json")
    found = find(tmp_path, "old.json", **choice)
    assert (value(found), notices(found)) == (7, [("warning", "baseline.no_choice")] * len(choice))


def test_a_missing_file_or_an_empty_folder_is_a_notice(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "index.html").write_text("<p>Coming soon", encoding="utf-8")
    for path in ("old.html", "no/such/folder", "empty"):
        found = find(tmp_path, path)
        assert (found.run, notices(found)) == (None, [("info", "baseline.missing")])
    assert 'did you mean "empty"?' in find(tmp_path, "emptyy").findings[0].message


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda whole: b"", "the file is empty"),
        (lambda whole: whole[:-40], "not a whole reportgen report"),
        (lambda whole: b"<html>Sign in</html>", "holds no reportgen data"),
        (lambda whole: b'{"message": "404 Not found"}', "not a whole reportgen report"),
        (lambda whole: whole.replace(b'"format": 1', b'"format": 99'), "upgrade reportgen"),
    ],
)
def test_a_damaged_baseline_is_an_error_without_the_machines_path(tmp_path, damage, words):
    (tmp_path / "old.json").write_bytes(damage(to_json(run(section()))))
    document = judge(run(section()), find(tmp_path, "old.json"))
    (finding,) = document.findings
    assert (finding.code, document.exit_code) == ("baseline.damaged", 1)
    assert words in finding.message and str(tmp_path) not in finding.message


def test_a_folder_that_holds_a_report_is_not_taken_for_a_first_night(tmp_path):
    reportgen.Report(run(section())).save(tmp_path / "previous" / "report.json")
    (finding,) = find(tmp_path, "previous").findings
    assert finding.severity == "error" and "such as report.json" in finding.message


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, 30),
        ({"run": "Last passing"}, 30),
        ({"run": "latest"}, 91),
        ({"run": "2026-01-01"}, 10),
        ({"run": "c0ffee02"}, 80),
        ({"median_of": 3}, 20),
        ({"median_of": 50}, 20),
        ({"median_of": 2}, 25),
        ({"run": "latest", "median_of": 3}, 90),
        ({"run": "2026-01-02", "median_of": 3}, 15),
    ],
)
def test_each_choice_among_an_archives_runs(tmp_path, choice, expected):
    archive(tmp_path, 10, 20, -80, 30, -90, -91)
    found = find(tmp_path, **choice)
    assert (value(found), found.findings) == (expected, ())


def test_an_accepted_run_is_the_new_normal_even_for_a_median(tmp_path):
    runs = archive(tmp_path, 10, 11, 12, -90, -91)
    archiving.accept(tmp_path / "archive", runs[3], Acceptance("2026-01-05", "A larger model"))
    assert [value(find(tmp_path, median_of=count)) for count in (1, 5)] == [90, 90]
    assert find(tmp_path).run.identity.description == "the accepted run"


def test_when_no_run_passed_the_first_is_the_baseline(tmp_path):
    archive(tmp_path, -10, -50)
    found = find(tmp_path)
    assert (value(found), notices(found)) == (10, [("info", "baseline.none_passed")])


def test_a_pinned_run_that_is_not_there_is_an_error(tmp_path):
    assert notices(find(tmp_path, run="2025-01-01")) == [("error", "baseline.damaged")]
    archive(tmp_path, 10)
    assert notices(find(tmp_path, run="2025-01-01")) == [("error", "baseline.damaged")]
    assert 'did you mean "latest"' in find(tmp_path, run="lastest").findings[0].message


def test_a_damaged_run_is_an_error_and_no_older_one_stands_in(tmp_path):
    runs = archive(tmp_path, 10, 20)
    (tmp_path / "archive" / runs[1].path).write_bytes(b"{}")
    found = find(tmp_path)
    assert (found.run, notices(found)) == (None, [("error", "baseline.damaged")])
    assert str(tmp_path) not in found.findings[0].message


def test_series_keep_apart_and_one_can_be_judged_against_another(tmp_path):
    archive(tmp_path, 10, series="resnet-main")
    archive(tmp_path, 77, series="bert")
    assert value(find(tmp_path, own_series="resnet-main")) == 10
    assert value(find(tmp_path, own_series="my-branch", series="bert")) == 77


@pytest.mark.parametrize("typed", ["resnet18-mian", "ResNet18_main", "resnet-18-main", "resnet18-mai"])
def test_a_series_with_a_near_namesake_is_a_config_error(tmp_path, typed):
    archive(tmp_path, 10, series="resnet18-main")
    with pytest.raises(UsageError, match='did you mean "resnet18-main"'):
        find(tmp_path, own_series=typed)
    assert notices(find(tmp_path, own_series=typed, new_series=True)) == [("info", "baseline.missing")]


@pytest.mark.parametrize("new", ["resnet19-main", "resnet50-main", "resnet18-dev", "bert"])
def test_another_number_or_word_is_a_new_series(tmp_path, new):
    archive(tmp_path, 10, series="resnet18-main")
    assert notices(find(tmp_path, own_series=new)) == [("info", "baseline.missing")]


def test_a_mistyped_path_of_an_archive_is_a_config_error(tmp_path):
    archive(tmp_path, 10)
    with pytest.raises(UsageError, match='did you mean the archive "archive"'):
        find(tmp_path, "archvie")


def verdicts(folder, values, **choice):
    seen = ""
    for night, each in enumerate(values):
        tonight = run(section({"time": size(each)}), night=night)
        document = judge(
            tonight, find(folder, **choice) if night else find(folder), [budget("max_increase", "5%")]
        )
        keep(folder / "archive", document)
        seen += document.verdict[0]
    return seen


def test_a_lasting_regression_stays_red_unless_the_baseline_is_the_latest(tmp_path):
    nights = [100, 101, 120, 120, 121, 100]
    for name in "ab":
        (tmp_path / name).mkdir()
    assert verdicts(tmp_path / "a", nights) == "ppfffp"
    assert verdicts(tmp_path / "b", nights, run="latest") == "ppfppp"


def test_only_a_pinned_run_catches_slow_drift(tmp_path):
    drift = [100, 102, 104, 106, 108]
    for name in "ab":
        (tmp_path / name).mkdir()
    assert verdicts(tmp_path / "a", drift) == "ppppp"
    assert verdicts(tmp_path / "b", drift, run="2026-01-01") == "pppff"


def test_a_median_takes_sums_per_step_and_counts_an_absent_part_as_zero():
    nights = [
        section({"time": timed(total, 0, steps, total=True)}, breakdowns={"ops": parts(values)})
        for total, steps, values in [(200, 2, {"mm": 1, "once": 9}), (880, 8, {"mm": 5}), (480, 4, {"mm": 2})]
    ]
    middle = median_section(nights)
    assert middle.metrics["time"].value / middle.metrics["time"].steps == 110
    assert middle.breakdowns["ops"].values == {"mm": 2}


def test_a_median_knows_the_noise_between_nights_that_one_run_cannot(tmp_path):
    rng = random.Random(0)
    for night in range(15):
        keep(tmp_path / "archive", run(section({"time": timed(rng.gauss(1000, 40), 1)}), night=night))

    def outcome(tonight):
        document = judge(run(section({"time": timed(tonight, 1)})), find(tmp_path, median_of=15))
        return document.changes("a").metrics["time"].outcome

    assert [outcome(1050), outcome(1250)] == ["noise", "worse"]
