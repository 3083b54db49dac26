"""Every version must open what format 1 stored. When one of these fails, mend the code, not the fixtures."""

import json
import shutil
from pathlib import Path

import pytest

import reportgen
from reportgen.archive.baseline import baseline_of
from reportgen.archive.reader import load_run, series_catalog
from reportgen.model import FORMAT
from tests.archive.nights import files_in, list_runs
from tests.email.reading import body, written
from tests.nightly.traces import CULPRIT, write_trace
from tests.support import check_page, run_cli, write_config

STORED = Path(__file__).with_name("format1")
MIB = 1 << 20


@pytest.fixture
def archive(tmp_path):
    return shutil.copytree(STORED / "archive", tmp_path / "archive")


def test_every_format_has_fixtures():
    for number in range(1, FORMAT + 1):
        assert reportgen.load(STORED.with_name(f"format{number}") / "report.html").document.format == number


def test_the_report_opens_with_its_figures_and_its_judgement():
    report = reportgen.load(STORED / "report.html")
    assert [section.collector for section in report.sections] == ["kineto", "mlir", "tree", "fusion"]
    peak = report.document.changes("memory").metrics["peak_live_bytes"]
    assert (peak.old, peak.new, peak.outcome) == (4.75 * MIB, 6.75 * MIB, "worse")
    assert (report.verdict, report.document.budgets[0].status) == ("fail", "broken")
    assert json.loads(run_cli("extract", STORED / "report.html").stdout)["created"] == "2026-01-02T02:00:00Z"


@pytest.mark.parametrize("name", ["report.html", "baseline.json"])
def test_every_section_is_drawn_again_from_its_stored_facts(name):
    report = reportgen.load(STORED / name)
    html = check_page(report)
    assert all(f'<section class="block" id="{section.id}--' in html for section in report.sections)


def test_it_can_be_diffed():
    told = run_cli("diff", STORED / "baseline.json", STORED / "report.html").stdout
    assert CULPRIT in told and "6.75 MiB" in told


def test_it_can_be_mailed(tmp_path):
    first = body(written(Path(shutil.copy(STORED / "report.html", tmp_path))), "plain").splitlines()[0]
    assert first.startswith("FAIL") and CULPRIT in first


def test_the_archive_opens_and_verifies(archive):
    runs = list_runs(archive, "main")
    assert [load_run(archive, run).verdict for run in runs] == ["pass", "pass", "fail"]
    assert (
        baseline_of(series_catalog(archive, "main")).accepted.reason == "Meant"
        and len(list_runs(archive, "Dev")) == 1
    )
    assert run_cli("archive", "verify", "--dir", archive).returncode == 0


def test_the_archive_is_the_baseline_of_a_new_run_and_takes_it(tmp_path, archive):
    before = {name: content for name, content in files_in(archive).items() if "/2026-" in name}
    write_trace(tmp_path / "trace.json", 5, regressed=True)
    config = write_config(
        tmp_path,
        {"id": "step", "collector": "kineto", "path": "trace.json"},
        series="main",
        baseline="archive",
        budgets=[{"metric": "step.step_median_us", "max_increase": "8%"}],
    )
    new = tmp_path / "new.html"
    assert run_cli("build", config, "-o", new, env={"SOURCE_DATE_EPOCH": "1800000000"}).returncode == 0
    assert reportgen.load(new).document.comparison.baseline.commit == "3" * 40
    for command in (["add", new], ["verify"], ["rebuild"], ["verify"]):
        assert run_cli("archive", *command, "--dir", archive).returncode == 0
    index = (archive / "index.html").read_text(encoding="utf-8")
    assert [run.path in index for run in list_runs(archive, "main")] == [True] * 4
    assert len(before) == 5 and before.items() <= files_in(archive).items()
