"""Reports of format 1 that between them fill every stored field, and that every version must read whole."""

import gzip
import json
import shutil
from functools import cache
from pathlib import Path

import msgspec
import pytest

import reportgen
from reportgen.archive.baseline import baseline_of
from reportgen.archive.reader import series_catalog
from reportgen.collector import stored_facts
from reportgen.core.registry import working_collectors
from reportgen.core.upgrades import upgraded
from tests.archive.nights import list_runs
from tests.email.reading import written
from tests.formats.fields import declared, filled, read_json, undeclared
from tests.nightly.traces import write_trace
from tests.support import build_report, check_page, run_cli, write_config
from tools.schemas import RETIRED, path_of, schema_of

STORED = Path(__file__).with_name("format1")
EXTENDED = STORED / "extended"
FILLED = sorted(STORED.glob("*/*.json.gz"))
NEVER_SET = {"Curve.x_unit", "Section.facts_version", "Work.revision"}
"""The code that wrote `extended` stored these only with their defaults."""
each_report = pytest.mark.parametrize("path", FILLED, ids=lambda path: f"{path.parent.name}/{path.stem}")


@cache
def _stored(name):
    if name == "archive":
        return [read_json(path) for path in STORED.glob("**/catalogs/*.json")]
    documents = [read_json(path) for path in FILLED]
    sections = (section for document in documents for section in document["sections"])
    return documents if name == "document" else [s["data"] for s in sections if s["collector"] == name]


def _unpacked(path, folder):
    (target := folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return target


def _without_retired(content):
    keys = {name.partition(".")[2] for name in RETIRED}
    return json.loads(content, object_hook=lambda each: {key: each[key] for key in each.keys() - keys})


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "kineto": 322,
        "mlir": 167,
        "tree": 151,
        "fusion": 176,
        "metrics": 18,
        "document": 173,
        "archive": 28,
    }.items(),
)
def test_every_field_of_format_1_has_a_value_that_is_not_its_default(name, count):
    schema = read_json(path_of(name, 1, EXTENDED / "schemas"))
    assert len(declared(schema)) == count
    assert declared(schema).difference(*(filled(schema, data) for data in _stored(name))) <= NEVER_SET


@each_report
def test_no_stored_value_is_passed_over(path, tmp_path):
    report = reportgen.load(_unpacked(path, tmp_path))
    if report.document.format == 1:
        assert _without_retired(msgspec.json.encode(report.document)) == _without_retired(
            gzip.decompress(path.read_bytes())
        )
    for section in report.sections:
        if section.data:
            collector = working_collectors()[section.collector]
            data = upgraded(section.data, section.facts_version, collector.upgrades)
            assert undeclared(schema_of(collector.facts), data) == set()
            assert isinstance(stored_facts(section, collector.facts, collector.upgrades), collector.facts)


@each_report
def test_it_is_drawn_again_whole(path, tmp_path):
    report = reportgen.load(_unpacked(path, tmp_path))
    html = check_page(report)
    assert "could not be drawn" not in html
    assert all(f'id="{section.id}--' in html for section in report.sections if section.data)


def test_upgrades_give_the_views_what_the_first_release_did_not_store(tmp_path):
    report = reportgen.load(_unpacked(STORED / "filled" / "judged.json.gz", tmp_path))
    html, step = report.html(), report.section("step").data
    assert "step_times" not in step and "A step takes" in html and "ProfilerStep#N" in html
    launchers = [row["Launched by"] for row in report.table("step", "kernel-table")]
    assert launchers == [kernel.get("op") for kernel in step["kernels"]] and "aten::mm" in launchers
    peak = report.section("memory").data["modules"][0]["peak"]
    assert "ties" not in peak and f"\nstep {peak['step']} {peak['layer']}" in html


def test_the_archive_opens_with_its_missing_run(tmp_path):
    archive = shutil.copytree(STORED / "filled" / "archive", tmp_path / "archive")
    runs = json.loads(run_cli("archive", "list", "--json", "--dir", archive).stdout)
    assert [run["missing"] for run in runs] == [True, False, False]


def test_a_page_with_a_comparison_and_variants_opens_as_its_json_does(tmp_path):
    page, data = (_unpacked(EXTENDED / f"judged.{kind}.gz", tmp_path) for kind in ("html", "json"))
    report = reportgen.load(page)
    assert report.document == reportgen.load(data).document and report.verdict == "fail"
    assert [each.state for each in report.document.budgets] == ["too_noisy", "broken"]
    assert "Batch went from 8 to 16." in report.html() and report.table(None, "variants-1--metrics-table")


def test_stored_work_and_curves_can_be_diffed(tmp_path):
    old, new = (_unpacked(EXTENDED / f"{name}.json.gz", tmp_path) for name in ("baseline", "judged"))
    told = run_cli("diff", old, new, "-o", tmp_path / "diff.json").stdout
    assert "Batch went from 8 to 16." in told
    curve = reportgen.load(tmp_path / "diff.json").document.changes("train").curves["norm"]
    assert curve == reportgen.load(old).section("train").curves["norm"]


def test_stored_numbers_are_the_baseline_of_a_new_run(tmp_path):
    (tmp_path / "results.json").write_text('{"accuracy": 0.5}', encoding="utf-8")
    report = build_report(
        {"id": "train", "collector": "metrics", "path": "results.json"},
        base=tmp_path,
        baseline=str(_unpacked(EXTENDED / "baseline.json.gz", tmp_path)),
        budgets=[{"metric": "train.accuracy", "max_decrease": "1%"}],
    )
    (budget,) = report.document.budgets
    assert (budget.status, budget.change.old, budget.change.new) == ("broken", 0.9, 0.5)


def test_a_pruned_archive_verifies_and_takes_a_new_run(tmp_path):
    archive = shutil.copytree(EXTENDED / "archive", tmp_path / "archive")
    write_trace(tmp_path / "trace.json", 5, regressed=True)
    step = {"id": "step", "collector": "kineto", "path": "trace.json"}
    config, new = write_config(tmp_path, step, series="main", baseline="archive"), tmp_path / "new.json"
    assert run_cli("build", config, "-o", new, env={"SOURCE_DATE_EPOCH": "1800000000"}).returncode == 0
    assert reportgen.load(new).document.comparison.baseline.commit == "4" * 40
    for command in (["verify"], ["add", new], ["rebuild"], ["verify"]):
        assert run_cli("archive", *command, "--dir", archive).returncode == 0
    listed = json.loads(run_cli("archive", "list", "--json", "--dir", archive).stdout)
    assert [run["pruned"] for run in listed] == [True, True, False, False, False]
    runs = list_runs(archive, "main")
    # The new run had no budget, so it does not replace the last one that held its own.
    assert runs[0].accepted.reason == "Meant" and baseline_of(series_catalog(archive, "main")) == runs[-2]


@pytest.fixture
def undrawable(tmp_path, monkeypatch):
    """A report that passed, with facts that no view can read."""
    monkeypatch.delenv("REPORTGEN_DEBUG")
    document = read_json(STORED / "baseline.json")
    document["sections"][0]["data"] = {"ops": "damaged"}
    (path := tmp_path / "report.json").write_text(json.dumps(document), encoding="utf-8")
    return path


def test_a_failed_redraw_says_so_and_keeps_the_verdict(undrawable, tmp_path):
    page = reportgen.load(undrawable).save(tmp_path / "again.html")
    assert "could not be drawn" in page.read_text(encoding="utf-8")
    assert reportgen.load(page).document == reportgen.load(undrawable).document
    run_cli("diff", STORED / "baseline.json", undrawable, "-o", page)
    assert reportgen.load(page).verdict == "pass"


def test_an_email_and_its_attachment_agree_after_a_failed_redraw(undrawable, tmp_path):
    message = written(undrawable)
    (attachment,) = message.iter_attachments()
    (page := tmp_path / "attached.html").write_bytes(attachment.get_payload(decode=True))
    assert message["Subject"].startswith("[MEASURED]") and reportgen.load(page).verdict == "pass"
