"""What the archive says of the past stays true after pruning, accepting and building a night again."""

import errno
import json
import os
import re
import shutil

import pytest
from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.records import Acceptance
from reportgen.core.limits import Limits
from reportgen.errors import ReportgenError
from reportgen.judge import judge
from reportgen.judge.baseline import BaselineRun, Found
from reportgen.judge.rules import BaselineChoice
from reportgen.model import Baseline, Metric
from reportgen.pipeline import archiving
from reportgen.pipeline.baseline import ThisRun, find_baseline
from reportgen.pipeline.pruning import Policy, prune
from reportgen.views.archive.mail import history_up_to
from tests.archive.nights import document, files_in, fill, list_runs, save
from tests.support import run_cli

RANGE = "0004cccccccc..0005cccccccc"


def night(number, **changes):
    """Night 5 is a fifth slower, and so are those after it."""
    return document(number, {"time_us": 1200 if number >= 5 else 1000}, **changes)


@pytest.fixture
def archive(tmp_path):
    return fill(tmp_path / "archive", map(night, range(1, 11)))


def index_text(archive):
    html = (archive / "index.html").read_text(encoding="utf-8")
    return re.sub(r"<[^>]*>", "", re.sub(r"<(script|style)\b.*?</\1>", "", html, flags=re.S))


def baseline_of(archive, this=None, **choice):
    found = find_baseline(
        BaselineChoice(path=archive.name, **choice), archive.parent, this or ThisRun(None), Limits()
    )
    return found.run and int(found.run.identity.commit[:4]), [finding.code for finding in found.findings]


def listed(archive):
    return json.loads(run_cli("archive", "list", "--json", "--dir", archive).stdout)


def test_after_pruning_the_index_and_the_email_still_name_the_night_of_a_step(archive):
    prune(archive, Policy(keep=3))
    assert len(list(archive.glob("runs/*/*.json"))) == 3
    for _ in range(2):
        assert f"the run of 2026-01-05 02:00. It began in the commits {RANGE}." in index_text(archive)
        (figure,) = history_up_to(archive, night(11), "").figures
        assert "2026-01-05" in figure.caption and RANGE in figure.caption
        assert archiving.verify(archive) == (3, [])
        (archive / "catalogs" / "default.json").unlink()
        archiving.rebuild(archive)
    links = re.findall(r'href="(runs/[^"#]+)', (archive / "index.html").read_text(encoding="utf-8"))
    assert links and all((archive / link).exists() for link in links)


def test_a_pruned_run_keeps_its_verdict_and_can_be_the_baseline(tmp_path):
    archive = fill(tmp_path / "archive", [night(n, verdict="pass" if n < 3 else "fail") for n in range(1, 6)])
    prune(archive, Policy(keep=2, spare_baseline=False))
    assert [(run["verdict"], run["pruned"], run["baseline"]) for run in listed(archive)] == [
        ("pass", True, False),
        ("pass", True, True),
        ("fail", True, False),
        ("fail", False, False),
        ("fail", False, False),
    ]
    assert baseline_of(archive, median_of=5) == (2, [])
    assert baseline_of(archive, run="0001c") == (1, [])
    assert run_cli("archive", "accept", "0003c", "--dir", archive).returncode == 0
    assert baseline_of(archive) == (3, [])


def test_pruning_again_counts_reports_and_dropping_a_series_leaves_nothing(archive):
    prune(archive, Policy(keep=5))
    assert len(prune(archive, Policy(keep=4))) == 1
    prune(archive, Policy(keep=0, spare_baseline=False))
    assert set(files_in(archive)) == {"index.html", "reportgen-archive.json"}


def test_adding_a_pruned_report_again_brings_it_back(tmp_path):
    archive, reports = tmp_path / "archive", [save(tmp_path, number) for number in (1, 2)]
    for report in reports:
        archiving.add(archive, report)
    before = files_in(archive)
    prune(archive, Policy(keep=1))
    assert archiving.add(archive, reports[0]).new and files_in(archive) == before


def test_a_damaged_record_of_a_pruned_run_is_reported(archive):
    prune(archive, Policy(keep=9))
    next(archive.glob(f"runs/*/*{layout.PRUNED}")).write_bytes(b"{")
    (problem,) = archiving.verify(archive)[1]
    assert "is damaged" in problem


def test_a_failed_write_never_damages_a_report_or_its_hard_linked_backup(archive, tmp_path, monkeypatch):
    before = files_in(archive)
    backup = shutil.copytree(archive, tmp_path / "backup", copy_function=os.link)

    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ReportgenError, match="no space left"):
        prune(archive, Policy(keep=3))
    assert files_in(backup) == files_in(archive) == before


def test_where_no_run_has_passed_everything_agrees_on_the_first(tmp_path):
    archive = fill(tmp_path / "archive", [night(number, verdict="fail") for number in range(1, 8)])
    prune(archive, Policy(keep=1))
    assert [run.created[8:10] for run in list_runs(archive, None)] == ["01", "07"]
    assert baseline_of(archive) == (1, ["baseline.none_passed"])
    assert [run["created"][8:10] for run in listed(archive) if run["baseline"]] == ["01"]
    assert "Baseline, as no run has passed2026-01-01" in index_text(archive)


def test_accepting_a_later_night_shows_on_the_card_of_its_step(archive):
    archiving.accept(archive, list_runs(archive, None)[6], Acceptance("2026-01-08T00:00:00Z", "A wider head"))
    assert "Accepted as the new normal with the run of 2026-01-07 02:00: A wider head" in index_text(archive)


def test_a_step_without_a_new_commit_says_so(tmp_path):
    archive = fill(tmp_path, [night(number, commit="abcdef12") for number in range(1, 8)])
    assert "Both runs have commit abcdef12" in index_text(archive)


@pytest.mark.parametrize(
    ("this", "choice", "expected"),
    [
        (ThisRun(None, "2026-01-03T01:00:00Z"), {}, (2, ["baseline.later_runs"])),
        (ThisRun(None, "2026-01-03T01:00:00Z"), {"run": "latest"}, (2, ["baseline.later_runs"])),
        (ThisRun(None, "2026-02-01T00:00:00Z", night(3).commit), {}, (3, ["baseline.later_runs"])),
        (ThisRun(None, "2025-01-01T00:00:00Z"), {}, (None, ["baseline.later_runs"])),
        (ThisRun(None, "2026-01-03T01:00:00Z"), {"run": "2026-01-09"}, (9, [])),
        (ThisRun("branch", "2026-01-03T01:00:00Z"), {"series": "default"}, (10, [])),
        (ThisRun(None, "2026-02-01T00:00:00Z", night(10).commit), {}, (10, [])),
    ],
)
def test_a_night_built_again_meets_a_later_one_only_when_asked(archive, this, choice, expected):
    assert baseline_of(archive, this, **choice) == expected


def test_a_pruned_night_built_again_meets_no_later_one(archive):
    prune(archive, Policy(keep=3))
    again = ThisRun(None, "2026-02-01T00:00:00Z", night(3).commit)
    assert baseline_of(archive, again) == (3, ["baseline.later_runs"])


def test_an_old_commit_built_again_does_not_become_the_baseline_of_newer_ones(tmp_path):
    again = night(11, commit=night(3).commit)
    archive = fill(tmp_path / "archive", [*map(night, range(1, 11)), again])
    for _ in range(2):
        assert baseline_of(archive, ThisRun(None, "2026-02-01T00:00:00Z", night(12).commit)) == (10, [])
        assert [run["created"][8:10] for run in listed(archive) if run["baseline"]] == ["10"]
        assert "Baseline2026-01-10" in index_text(archive)
        third_time = ThisRun(None, "2026-02-01T00:00:00Z", again.commit)
        assert baseline_of(archive, third_time) == (3, ["baseline.later_runs"])
        prune(archive, Policy(keep=1))

    assert run_cli("archive", "accept", "latest", "--dir", archive).returncode == 0
    assert baseline_of(archive) == (3, [])
    assert [run["created"][8:10] for run in listed(archive) if run["baseline"]] == ["11"]


def test_a_new_definition_starts_a_new_trend_and_is_no_step(tmp_path):
    def measured(number):
        return {"comm_us": Metric(0, "us", "lower") if number < 5 else Metric(900, "us", "lower", revision=2)}

    text = index_text(fill(tmp_path, [document(number, measured(number)) for number in range(1, 9)]))
    assert "No metric has moved" in text
    assert (
        "Measured differently after 2026-01-04" in text and "Measured differently before 2026-01-05" in text
    )


def test_a_step_that_its_run_could_not_compare_is_not_called_worse(tmp_path):
    baseline = Found(BaselineRun(Baseline("archive", "", ""), night(4).sections))
    fifth = judge(night(5), baseline)
    changes = fifth.changes("step")
    marked = replace(changes.metrics["time_us"], outcome="unknown", measured_differently=True)
    comparison = replace(fifth.comparison, sections={"step": replace(changes, metrics={"time_us": marked})})
    nights = [*map(night, range(1, 5)), replace(fifth, comparison=comparison), night(6)]
    text = index_text(fill(tmp_path, nights))
    assert "measured differently" in text and "Worse" not in text


def test_an_old_commit_that_passes_again_does_not_hide_that_the_head_fails(tmp_path):
    nights = [night(number, verdict="fail" if number >= 5 else "pass") for number in range(1, 9)]
    again = document(9, {"time_us": 1000}, commit=night(2).commit)
    archive = fill(tmp_path, [*nights, again])
    text = index_text(archive)
    assert "✕ Fail\n" in text and "Failing since 2026-01-05, 4 runs in a row" in text
    assert "Passing again" not in text and text.count("Began with") == 1
    assert history_up_to(archive, document(10, commit=night(3).commit), "").streak.endswith("4 runs in a row")


def test_a_small_step_of_an_accuracy_is_found_and_that_of_a_time_is_noise(tmp_path):
    values = [76.13, 76.11, 76.15, 76.12, 76.14, 76.13, 75.45, 75.47, 75.44]
    for unit, found in (("percent", True), ("ms", False)):
        nights = [document(n, {"top1": Metric(value, unit, "higher")}) for n, value in enumerate(values, 1)]
        assert ("Began with the run of 2026-01-07" in index_text(fill(tmp_path / unit, nights))) == found


def test_an_acceptance_shows_only_on_the_step_that_it_accepts(tmp_path):
    nights = [
        document(n, {"old": 1 + (n >= 4), "new": 1 + (n >= 8)}, verdict="fail" if n >= 8 else "pass")
        for n in range(1, 11)
    ]
    archive = fill(tmp_path, nights)
    archiving.accept(archive, list_runs(archive, None)[8], Acceptance("2026-01-10T00:00:00Z", "A wider head"))
    newer, older = index_text(archive).partition("Trends in")[0].split("Began with")[1:]
    assert "A wider head" in newer and "A wider head" not in older


def test_without_scripts_a_pruned_point_opens_no_other_night(archive):
    prune(archive, Policy(keep=3))
    html = (archive / "index.html").read_text(encoding="utf-8")
    spans = [(int(left), int(right)) for left, right in re.findall(r'd="M(\d+) 0H(\d+)V', html)]
    widths = [right - left for left, right in spans]
    assert len(spans) == 3 and max(widths) < 1.2 * min(widths)


def test_the_archive_says_pass_only_where_the_report_does(tmp_path):
    first = night(1)
    earlier = Found(BaselineRun(Baseline("a", "", first.created), first.sections))
    archive = fill(tmp_path, [first])
    assert "Pass" not in index_text(archive) and index_text(archive).lstrip().startswith("MEASURED:")
    assert "MEASURED" in run_cli("archive", "list", "--dir", archive).stdout
    text = index_text(fill(archive, [judge(night(2), earlier)]))
    assert text.lstrip().startswith("PASS:") and "Without a failure since 2026-01-01, 2 runs in a row" in text
    assert "in 1 of 2 the latest run was only measured" in index_text(fill(archive, [night(1, series="b")]))


@pytest.mark.parametrize("steps", [None, 4])
def test_more_ranks_that_each_take_as_long_are_no_step_change_of_a_total(tmp_path, steps):
    def job(number, each_rank=1000):
        ranks = 2 if number < 5 else 8
        total = Metric(
            each_rank * ranks * (steps or 1), "us", "lower", "Busy", steps=steps, total=True, key=True
        )
        return document(number, {"busy_us": total, "ranks": Metric(ranks, "count", None, "Ranks")})

    archive = fill(tmp_path, map(job, range(1, 9)))
    title = "Busy, per step and rank" if steps else "Busy, per rank"
    assert f"{title} 1 ms" in index_text(archive) and "Worse" not in index_text(archive)
    (figure,) = history_up_to(archive, job(9, 1500), "").figures
    assert figure.title.startswith(title) and "1 ms → 1.5 ms" in figure.caption


def test_a_definition_is_older_by_its_dates_and_not_by_its_number(tmp_path):
    nights = [document(n, {"m": Metric(5, "us", "lower", revision=3 if n < 3 else 1)}) for n in range(1, 5)]
    text = index_text(fill(tmp_path, nights))
    assert "Measured differently after 2026-01-02" in text and "differently before 2026-01-03" in text


def test_the_json_of_a_pruned_page_is_the_same_night(tmp_path):
    archive = tmp_path / "archive"
    for number in (1, 2):
        archiving.add(archive, save(tmp_path, number, suffix=".html"))
    prune(archive, Policy(keep=1))
    archiving.add(archive, save(tmp_path, 1))
    assert [(run["created"][8:10], run["pruned"]) for run in listed(archive)] == [
        ("01", False),
        ("02", False),
    ]
    assert archiving.verify(archive) == (2, [])


def test_nights_that_know_only_a_bound_are_no_step_change(tmp_path):
    nights = [
        document(
            n, {"m": Metric(900, "bytes", "lower") if n < 6 else Metric(5, "bytes", "lower", only="at_least")}
        )
        for n in range(1, 9)
    ]
    text = index_text(fill(tmp_path, nights))
    assert "No metric has moved" in text and "m, at least 5 B" in text


def test_a_diff_against_an_archive_does_not_compare_a_run_with_itself(tmp_path):
    archive, reports = (
        tmp_path / "archive",
        [save(tmp_path, n, {"time_us": 1000 * n}, suffix=".html") for n in (1, 2)],
    )
    for report in reports:
        archiving.add(archive, report)
    assert "rose 100%, from 1 ms to 2 ms" in run_cli("diff", archive, reports[1]).stdout
    assert "no earlier run" in run_cli("diff", archive, reports[0]).stderr
