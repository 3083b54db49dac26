"""`reportgen.quick` takes paths and live objects, and any of them as its baseline."""

import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

import reportgen
from reportgen.api import as_report
from reportgen.api.inputs import Against, judged_report
from reportgen.collector import largest_parts
from reportgen.config import config_from_mapping
from reportgen.errors import InputError, UsageError
from reportgen.model import Document, Metric, Section
from reportgen.pipeline.collect import Outcome
from tests.judge.runs import SEGMENTER
from tests.support import ROOT, check_page, run_cli

LOG = ROOT / "configs" / "inputs" / "metrics" / "log.jsonl"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def values(section):
    return {name: metric.value for name, metric in section.metrics.items()}


def test_a_dict_can_hold_tensors_arrays_and_rows(torch):
    loss = torch.tensor(1.5, requires_grad=True, dtype=torch.bfloat16)
    numbers = {
        "loss": loss,
        "top": {5: np.float32(0.5)},
        "time": np.array([1, 3]),
        "cost": Decimal("2.5"),
        "net": object(),
    }
    report = reportgen.quick(numbers, [{"step": 1, "acc": 0.25}, {"step": 2, "acc": torch.tensor(0.75)}])
    assert values(report.section("metrics")) == {"loss": 1.5, "top.5": 0.5, "time": 2, "cost": 2.5}
    assert values(report.section("metrics-2")) == {"acc": 0.75}
    assert reportgen.quick({"loss": torch.tensor(float("nan"))}).exit_code == 1


def test_paths_a_profiler_a_partition_and_numbers_make_one_report(torch):
    model, batch = torch.nn.Linear(8, 4), torch.ones(2, 8)
    with torch.profiler.profile() as profiler:
        for _ in range(3):
            model(batch)
    report = reportgen.quick(
        profiler,
        reportgen.partition(model, batch),
        {"latency": 30},
        LOG,
        title="Night",
        metrics=[{"name": "latency", "unit": "ms"}],
        budgets=[{"metric": "metrics-2.latency", "max": "0.02 s"}, {"metric": "fusion.macs", "max": 64}],
    )
    assert [(each.id, each.status) for each in report.sections] == [
        (name, "ok") for name in ("metrics", "kineto", "fusion", "metrics-2")
    ]
    assert [result.status for result in report.document.budgets] == ["broken", "held"]
    assert values(report.section("fusion"))["macs"] == 2 * 8 * 4
    assert {op["name"]: op["count"] for op in report.section("kineto").data["ops"]}["aten::addmm"] == 3
    assert [file.path for file in report.section("kineto").inputs] == ["profile.json"]
    check_page(report)

    again = reportgen.quick(profiler, baseline=profiler)
    assert again.document.changes("kineto").metrics["cpu_ops"].outcome == "same"


def test_a_profiler_that_is_not_finished_is_refused(torch):
    with pytest.raises(InputError, match="recorded nothing"):
        reportgen.quick(torch.profiler.profile())
    with torch.profiler.profile() as profiler, pytest.raises(InputError, match="still running"):
        reportgen.quick(profiler)


def test_a_profiler_that_was_exported_is_read_again_or_refused_with_the_cause(torch, tmp_path):
    with torch.profiler.profile() as profiler:
        torch.ones(2).neg()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    try:
        section = reportgen.quick(profiler).section("kineto")
    except InputError as error:
        assert "give the path of that file" in str(error)
    else:
        assert values(section)["cpu_ops"] == len(profiler.events())


@pytest.mark.parametrize("kind", ["report", "dict", "stored", "json", "input", "folder", "choice"])
def test_any_input_can_be_the_baseline(kind, tmp_path):
    before = reportgen.quick({"acc": 0.9})
    (tmp_path / "old_results.yaml").write_text("acc: 0.9", encoding="utf-8")
    baseline = {
        "report": lambda: before,
        "dict": lambda: {"acc": 0.9},
        "stored": lambda: before.save(tmp_path / "old.html"),
        "json": lambda: str(before.save(tmp_path / "old.json")),
        "input": lambda: tmp_path / "old_results.yaml",
        "folder": lambda: tmp_path,
        "choice": lambda: {"path": before.save(tmp_path / "old.json")},
    }[kind]()
    report = reportgen.quick(
        {"acc": 0.8}, baseline=baseline, budgets={"metric": "metrics.acc", "max_decrease": "5%"}
    )
    (result,) = report.document.budgets
    assert (result.status, result.change.old, report.exit_code) == ("broken", 0.9, 1)
    assert str(tmp_path) not in repr(report.document)


def test_a_missing_baseline_is_a_first_run_and_a_damaged_one_fails(tmp_path):
    (tmp_path / "cut.html").write_text(reportgen.quick({"acc": 1}).html()[:500], encoding="utf-8")
    (tmp_path / "cut.json").write_text('{"acc": 1, "lo', encoding="utf-8")
    reports = [
        reportgen.quick({"acc": 1}, baseline=tmp_path / name) for name in ("archive", "cut.html", "cut.json")
    ]
    assert [(each.verdict, each.document.findings[0].code) for each in reports] == [
        ("pass", "baseline.missing"),
        ("fail", "baseline.damaged"),
        ("fail", "baseline.damaged"),
    ]


def test_an_error_page_in_place_of_the_baseline_fails_the_run(tmp_path):
    (page := tmp_path / "last.json").write_text('{"message": "Not Found", "status": 404}')
    report = reportgen.quick(SEGMENTER, baseline=page)
    assert (report.verdict, report.document.findings[0].code) == ("fail", "baseline.damaged")


def test_build_takes_a_report_as_its_baseline():
    config = {"sections": [{"collector": "metrics", "path": LOG}]}
    before = reportgen.quick({"loss": 7})
    for report in (reportgen.build(config, baseline=before), reportgen.build(config | {"baseline": before})):
        assert report.document.changes("metrics").metrics["loss"].old == 7


def test_a_report_stays_as_it_is_and_a_stored_one_is_loaded(tmp_path):
    report = reportgen.quick({"acc": 1}, title="Kept")
    assert as_report(report) is report
    assert as_report(report.save(tmp_path / "r.json")).document == report.document
    assert values(reportgen.quick(tmp_path / "r.json", {"loss": 2}).section("metrics")) == {"acc": 1}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "there is no input"),
        ((print,), "reportgen.profile"),
        ((3,), "a dict of numbers"),
        (({"sections": []},), "reportgen.build"),
    ],
)
def test_what_is_no_input_is_refused_with_advice(inputs, message):
    with pytest.raises(UsageError, match=message):
        reportgen.quick(*inputs)


def test_numbers_need_no_torch():
    code = "import sys, reportgen; reportgen.quick({'acc': 1}).html(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda path: reportgen.quick(path),
        lambda path: reportgen.quick(path.parent),
        lambda path: reportgen.quick(reportgen.quick(path), {"n": 1}),
        lambda path: reportgen.quick({"acc": 1}, baseline=path),
        lambda path: reportgen.build({"sections": [{"collector": "metrics", "path": path}]}),
        lambda path: reportgen.diff(path, {"acc": 1}),
        lambda path: reportgen.diff({"acc": 1}, path),
        lambda path: reportgen.compare({"acc": 1}, path),
    ],
)
def test_a_report_is_not_saved_over_its_input(make, tmp_path):
    (path := tmp_path / "results.json").write_text('{"acc": 0.5}', encoding="utf-8")
    report = make(path)
    (tmp_path / "link.json").symlink_to(path)
    with pytest.raises(UsageError, match="is an input of this report"):
        report.save(tmp_path / "link.json")
    assert path.read_text("utf-8") == '{"acc": 0.5}'


def test_a_report_may_replace_its_baseline_or_itself(tmp_path):
    path = reportgen.quick({"acc": 1}).save(tmp_path / "r.json")
    reportgen.quick({"acc": 2}, baseline=path).save(path)
    reportgen.load(path).save(path)
    assert values(reportgen.load(path).section("metrics")) == {"acc": 2}


def test_the_files_of_a_folder_that_no_section_reads_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results.json").write_text('{"acc": 0.5}', encoding="utf-8")
    reportgen.quick(".").save("report.html")
    assert reportgen.quick(".").document.findings == ()
    for name in ("a.txt", "config.json"):
        (tmp_path / name).write_text('{"model_type": "bert", "layers": 2}', encoding="utf-8")
    report = reportgen.quick(".")
    (finding,) = report.document.findings
    assert (report.verdict, finding.code) == ("pass", "quick.passed_over")
    assert finding.message == "No section reads 2 files: `config.json` and `a.txt`."
    assert finding.message in run_cli("quick", ".", cwd=tmp_path).stdout
    assert finding.message in run_cli("init", ".", cwd=tmp_path).stdout


def test_a_budget_sees_all_parts_of_a_report_that_is_judged_again(tmp_path):
    times = largest_parts("Time", "us", ((f"op{number}", 5) for number in range(10)), most=2)
    section = Section(
        "step", "kineto", "ok", (), {"steps": Metric(1, "count", None)}, (), {}, breakdowns={"ops": times}
    )
    config = config_from_mapping({}, tmp_path, {})
    first = judged_report(Against(config), [Outcome(section, {})], "2026-01-31T02:00:00Z")
    assert len(first.section("step").breakdowns["ops"].values) == 2
    again = reportgen.quick(
        first, baseline=first, budgets={"metric": "step.ops", "name": "op*", "max_increase": "1%"}
    )
    (result,) = again.document.budgets
    assert (result.change.old, result.change.new) == (50, 50)


RISE = {"metric": "metrics.time", "max_increase": "5%"}


@pytest.mark.parametrize(("name", "opened"), [("r.html", str), ("r.json", reportgen.load)])
def test_a_failed_run_that_replaces_its_baseline_still_fails_on_a_retry(tmp_path, name, opened):
    path = reportgen.quick({"time": 100}).save(tmp_path / name)
    for _ in range(2):
        reportgen.quick({"time": 900}, baseline=opened(path), budgets=RISE).save(path)
        assert reportgen.load(path).verdict == "fail"


@pytest.mark.parametrize("way", ["quick", "build", "key", "option"])
def test_an_archive_is_compared_with_and_then_added_to(tmp_path, way, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"sections": [{"collector": "metrics", "path": "results.json"}], "budgets": [RISE]}
    (tmp_path / "a.yaml").write_text(json.dumps(config), encoding="utf-8")
    (tmp_path / "b.yaml").write_text(json.dumps(config | {"archive": "nights"}), encoding="utf-8")
    night = {
        "quick": lambda: reportgen.quick("results.json", archive=tmp_path / "nights", budgets=RISE).exit_code,
        "build": lambda: reportgen.build("a.yaml", archive="nights").exit_code,
        "key": lambda: run_cli("build", "b.yaml", "-o", "r.json").returncode,
        "option": lambda: run_cli("build", "a.yaml", "--archive", "nights").returncode,
    }[way]
    codes = []
    for time in (100, 900, 901):
        (tmp_path / "results.json").write_text(json.dumps({"time": time}), encoding="utf-8")
        codes.append(night())
    assert codes == [0, 1, 1]
    assert len(list((tmp_path / "nights" / "runs").rglob("*.html"))) == 3


def test_the_exit_code_counts_a_page_that_is_too_large(tmp_path):
    report = reportgen.quick({"acc": 1}, max_size="1 kB", fail_on="warning")
    assert (report.verdict, report.exit_code) == ("fail", 1)
    assert [reportgen.load(report.save(tmp_path / name)).verdict for name in ("r.html", "r.json")] == [
        "fail"
    ] * 2


def test_a_model_keeps_the_trace_of_its_own_report():
    sections = (
        Section("step", "kineto", "ok", (), {}, (), {}),
        Section("model", "fusion", "ok", (), {}, (), {"measured_from": "step"}),
    )
    own = reportgen.Report(Document(1, "", "", "", None, None, "pass", sections))
    both = reportgen.quick(own, own)
    assert [both.section(each).data["measured_from"] for each in ("model", "model-2")] == ["step", "step-2"]


def test_a_report_as_the_baseline_has_the_values_that_it_kept():
    budgets = [{"metric": "metrics.latency_ms", "max_increase": "10%"}]
    gap = reportgen.quick({"x": 1}, baseline={"latency_ms": 100, "x": 1}, budgets=budgets)
    assert reportgen.quick({"latency_ms": 900, "x": 1}, baseline=gap, budgets=budgets).exit_code == 1


def test_a_glob_is_a_baseline(tmp_path):
    (tmp_path / "results.json").write_text('{"acc": 0.9}')
    report = reportgen.quick({"acc": 0.5}, baseline=tmp_path / "*.json")
    assert report.table("metrics", "metrics")[0]["baseline"] == 0.9
