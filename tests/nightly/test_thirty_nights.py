"""A month of a nightly job, through the commands that it would run."""

import re
import shutil
from datetime import timedelta
from hashlib import sha1

import pytest
from click.testing import CliRunner

import reportgen
from reportgen.cli import cli
from tests.archive.nights import FIRST_NIGHT, list_runs
from tests.email.reading import body, parse, pictures
from tests.nightly.traces import CULPRIT, write_trace

NIGHTS, PLANTED = 30, 19
CONFIG = """\
title: Nightly training
series: main
baseline: archive
sections:
  - {id: step, collector: kineto, path: trace.json}
budgets:
  - {metric: step.step_median_us, max_increase: 8%}
"""


def commit(night):
    return sha1(b"%d" % night).hexdigest()


def run(*arguments, night=NIGHTS):
    epoch = int((FIRST_NIGHT + timedelta(days=night - 1)).timestamp())
    env = {"SOURCE_DATE_EPOCH": str(epoch), "GIT_SHA": commit(night)}
    return CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)


def play(folder, night):
    """The exit code of that night's build."""
    report, archive = folder / f"{night}.html", folder / "archive"
    write_trace(folder / "trace.json", night, regressed=night >= PLANTED)
    built = run("build", folder / "nightly.yaml", "-o", report, night=night)
    assert run("archive", "add", report, "--dir", archive, night=night).exit_code == 0
    mail = (
        "--to",
        "team@example.com",
        "--archive",
        archive,
        "--only-on-failure",
        "-o",
        folder / f"{night}.eml",
    )
    assert run("email", report, *mail, night=night).exit_code == 0
    return built.exit_code


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    folder = tmp_path_factory.mktemp("month")
    (folder / "nightly.yaml").write_text(CONFIG, encoding="utf-8")
    return folder, [play(folder, night) for night in range(1, NIGHTS + 1)]


def test_the_budget_holds_before_the_night_and_breaks_from_it_on(month):
    folder, codes = month
    assert codes == [0] * (PLANTED - 1) + [1] * (NIGHTS - PLANTED + 1)
    reports = [reportgen.load(folder / f"{night}.html").document for night in range(1, NIGHTS + 1)]
    statuses = [report.budgets[0].status for report in reports]
    assert statuses == ["skipped"] + ["held"] * (PLANTED - 2) + ["broken"] * (NIGHTS - PLANTED + 1)
    assert {report.comparison.baseline.commit for report in reports[PLANTED - 1 :]} == {commit(PLANTED - 1)}
    assert len({report.sections[0].metrics["step_median_us"].value for report in reports}) == NIGHTS


def test_the_diff_names_the_cause(month):
    folder, _ = month
    told = run("diff", folder / f"{PLANTED - 1}.html", folder / f"{PLANTED}.html").output
    assert re.search(r"aten::\w+", told)[0] == CULPRIT


def test_the_trend_marks_that_night_and_no_other(month, open_page):
    folder, _ = month
    planted = list_runs(folder / "archive", "main")[PLANTED - 1]
    page = open_page(folder / "archive" / "index.html")
    (night,) = page.locator(".night").all()
    assert "Worse" in night.inner_text() and commit(PLANTED)[:12] in night.inner_text()
    chart = page.locator(".trend", has=page.locator("[title^='step.step_median_us']"))
    assert chart.locator(".pins text").all_text_contents() == [planted.created[:10]] == ["2026-01-19"]
    chart.locator(".caption a").click()
    page.wait_for_url(f"**/{planted.path}#_archive")
    assert CULPRIT in page.inner_text(".verdict")


def test_the_email_says_it_in_its_first_line(month):
    folder, _ = month
    assert sorted(int(path.stem) for path in folder.glob("*.eml")) == list(range(PLANTED, NIGHTS + 1))
    for night in range(PLANTED, NIGHTS + 1):
        message = parse((folder / f"{night}.eml").read_bytes())
        first = body(message, "plain").splitlines()[0]
        rise = re.fullmatch(rf"FAIL: .* rose ([\d.]+)%.*{CULPRIT}.*", first)
        # 4 ms on 18.25.
        assert rise and float(rise[1]) == pytest.approx(22, abs=6), first
        assert "began with the run of 2026-01-19" in body(message, "html") and len(pictures(message)) == 2


def test_once_accepted_the_slower_step_is_the_new_normal(month, tmp_path):
    folder = shutil.copytree(month[0], tmp_path / "copy")
    assert play(folder, NIGHTS + 1) == 1
    assert run("archive", "accept", "--dir", folder / "archive", "--reason", "A wider head").exit_code == 0
    assert play(folder, NIGHTS + 2) == 0
