"""The pytest plug-in: its fixture, its one report, and its effect on pytest's exit code."""

import pytest

import reportgen
from tests.api.suites import run_pytest
from tests.support import ROOT

SUITE = {
    "test_a.py": f"""
import pytest

@pytest.mark.parametrize("size", [1, 2])
def test_eval(reportgen, size):
    reportgen.record(accuracy=0.5 * size)

def test_speed(reportgen):
    reportgen.record({{"wait": [10, 30]}}, unit="ms", better="lower", name="serving")

@pytest.mark.parametrize("kind", ["a/b"])
def test_log(reportgen, kind):
    assert reportgen.add({str(ROOT / "configs/inputs/metrics/log.jsonl")!r}).verdict == "pass"

def test_same(reportgen):
    reportgen.record(loss=1)
""",
    "test_b.py": "def test_same(reportgen):\n    reportgen.record(loss=2)\n",
}


def test_the_installed_plug_in_imports_nothing_until_it_is_used(tmp_path):
    test = """
import sys

def test_light(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("reportgen")
    ours = sorted(name for name in sys.modules if name.startswith("reportgen"))
    assert ours == ["reportgen", "reportgen.core", "reportgen.core.version", "reportgen.pytest_plugin"]
    assert not {"torch", "numpy", "msgspec", "jinja2"} & set(sys.modules)

def test_used_without_the_option(reportgen):
    reportgen.record(accuracy=1)
    assert "torch" not in sys.modules
"""
    done = run_pytest(tmp_path, {"test_light.py": test}, plugins=None)
    assert done.returncode == 0, done.stdout
    assert list(tmp_path.glob("*.html")) == []


def test_one_report_holds_all_tests_with_or_without_xdist(tmp_path):
    pytest.importorskip("xdist")
    budgets = "title: Suite\noutput: one.json\nbudgets: [{metric: metrics.serving.wait, max: 0.1 s}]"
    env = {"SOURCE_DATE_EPOCH": "0"}
    done = run_pytest(tmp_path, SUITE | {"b.yaml": budgets}, "--reportgen-config=b.yaml", env=env)
    assert (done.returncode, "PASS: no findings" in done.stdout) == (0, True), done.stdout
    report = reportgen.load(tmp_path / "one.json")
    assert [section.id for section in report.sections] == ["metrics", "test_log-a-b"]
    assert {
        name: (metric.value, metric.unit) for name, metric in report.section("metrics").metrics.items()
    } == {
        "test_eval[1].accuracy": (0.5, ""),
        "test_eval[2].accuracy": (1, ""),
        "serving.wait": (20, "ms"),
        "test_a.test_same.loss": (1, ""),
        "test_b.test_same.loss": (2, ""),
    }

    arguments = ("--reportgen-config=b.yaml", "--reportgen=two.json", "-n2")
    run_pytest(tmp_path, {}, *arguments, plugins=("reportgen.pytest_plugin", "xdist.plugin"), env=env)
    assert (tmp_path / "two.json").read_bytes() == (tmp_path / "one.json").read_bytes()


def test_a_budget_or_a_nan_fails_a_run_whose_tests_pass(tmp_path):
    reportgen.quick({"test_eval": {"acc": 0.9}}).save(tmp_path / "old.json")
    files = {
        "test_a.py": "def test_eval(reportgen):\n    reportgen.record(acc=0.8, loss=float('nan'))",
        "b.yaml": "budgets: [{metric: metrics.test_eval.acc, max_decrease: 1%}, {metric: gone.steps, max: 1}]",
    }
    done = run_pytest(
        tmp_path, files, "--reportgen=r.html", "--reportgen-baseline=old.json", "--reportgen-config=b.yaml"
    )
    assert (done.returncode, "1 passed" in done.stdout) == (1, True)
    for words in ("from 0.9 to 0.8", "this run has no such section", "`test_eval.loss` is NaN", "Report: "):
        assert words in done.stdout


def test_a_failed_test_that_measures_fails_the_report(tmp_path):
    test = """
def test_a(reportgen):
    reportgen.record(acc=1)
    assert False

def test_other():
    assert False
"""
    run_pytest(tmp_path, {"test_a.py": test}, "--reportgen=r.json")
    report = reportgen.load(tmp_path / "r.json")
    assert [(each.code, each.subject) for each in report.document.findings] == [
        ("pytest.failed", "test_a.py::test_a")
    ]
    assert report.verdict == "fail"


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--reportgen", "test_a.py"], 4, "must end in .html or .json"),
        (["--reportgen-config=typo.yaml"], 4, 'typo.yaml:1: unknown key "budget"'),
        (["--reportgen-config=b.yaml"], 1, "the budgets cannot be checked"),
        (["--reportgen=report.html"], 0, "no test measured anything"),
    ],
)
def test_without_a_report_the_cause_is_given(tmp_path, arguments, code, words):
    files = {
        "test_a.py": "def test_a(): pass",
        "typo.yaml": "budget: []",
        "b.yaml": "budgets: [{metric: a.b, max: 1}]",
    }
    done = run_pytest(tmp_path, files, *arguments)
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True), done.stdout + done.stderr
    assert (list(tmp_path.glob("*.html")), (tmp_path / "test_a.py").read_text("utf-8")) == (
        [],
        files["test_a.py"],
    )


def test_a_unit_on_a_curve_gives_no_warning_about_its_steps(tmp_path):
    test = (
        "def test_a(reportgen):\n    reportgen.record({'step': [1, 2], 'the  wait': [30, 10]}, unit='ms')\n"
    )
    done = run_pytest(tmp_path, {"test_a.py": test}, "--reportgen=r.json")
    assert "MEASURED: no findings" in done.stdout
    metric = reportgen.load(tmp_path / "r.json").section("metrics").metrics["test_a.the wait"]
    assert (metric.value, metric.unit) == (10, "ms")


def run_findings(path):
    return [(each.subject, each.message) for each in reportgen.load(path).document.findings]


def test_the_budgets_and_the_baseline_that_a_test_gives_are_kept(tmp_path):
    pytest.importorskip("torch")
    test = """
import torch
from reportgen import quick

def test_step(reportgen):
    report = reportgen.profile(lambda: torch.ones(2), 3, budgets=[{"metric": "kineto.steps", "max": 2}])
    assert report.verdict == "fail"

def test_own(reportgen):
    reportgen.add(quick({"n": 9}, baseline={"n": 1}, budgets={"metric": "metrics.n", "max_increase": "5%"}))
"""
    done = run_pytest(tmp_path, {"test_a.py": test}, "--reportgen=r.json")
    assert (done.returncode, "2 passed" in done.stdout) == (1, True), done.stdout
    (result,) = reportgen.load(tmp_path / "r.json").document.budgets
    assert (result.budget.target, result.status) == ("test_step.steps", "broken")
    ((subject, message),) = run_findings(tmp_path / "r.json")
    assert subject == "test_a.py::test_own" and "from 1 to 9" in message


def test_without_a_report_a_broken_budget_fails_its_test(tmp_path):
    test = """
from reportgen import quick

def test_a(reportgen):
    reportgen.add(quick({"n": 9}, budgets={"metric": "metrics.n", "max": 5}))
"""
    done = run_pytest(tmp_path, {"test_a.py": test})
    assert "1 failed" in done.stdout and "over its budget of 5" in done.stdout


MEASURES = "def test_a(reportgen):\n    reportgen.record(n=1)\n"
DIES = "def test_b(reportgen):\n    import os\n    os._exit(1)\n"


@pytest.mark.parametrize(
    ("files", "arguments", "subject"),
    [
        ({"test_a.py": MEASURES + DIES}, ["-pxdist.plugin", "-n1"], "test_a.py::test_b"),
        ({"test_a.py": DIES}, ["-pxdist.plugin", "-n1"], "test_a.py::test_b"),
        ({"test_a.py": MEASURES + "def test_b(): 1 / 0\ndef test_c(reportgen): pass"}, ["-x"], "the run"),
        ({"test_a.py": MEASURES, "test_b.py": "1 / 0"}, ["--continue-on-collection-errors"], "test_b.py"),
    ],
)
def test_a_run_that_lost_tests_leaves_no_passing_report(tmp_path, files, arguments, subject):
    pytest.importorskip("xdist")
    reportgen.quick({"n": 1}).save(tmp_path / "r.html")
    run_pytest(tmp_path, files, "--reportgen=r.html", *arguments)
    assert [each for each, _ in run_findings(tmp_path / "r.html")] == [subject]
    assert reportgen.load(tmp_path / "r.html").verdict == "fail"


@pytest.mark.parametrize(
    "files",
    [
        {"test_a.py": "def test_a(reportgen):\n    reportgen.add('results.json')", "b.yaml": "title: A"},
        {"test_a.py": MEASURES, "b.yaml": "sections: [{collector: metrics, path: results.json}]"},
    ],
)
def test_the_report_does_not_replace_an_input(tmp_path, files):
    files |= {"results.json": '{"n": 1}'}
    done = run_pytest(tmp_path, files, "--reportgen=results.json", "--reportgen-config=b.yaml")
    assert done.returncode and "results.json is an input" in done.stdout + done.stderr
    assert (tmp_path / "results.json").read_text("utf-8") == '{"n": 1}'


def test_a_home_folder_in_a_tests_id_is_not_stored(tmp_path):
    test = """
import pytest

@pytest.mark.parametrize("path", ["/home/ann/a", "/home/bob/a"])
def test_a(reportgen, path):
    reportgen.record(n=len(path))
    reportgen.add({"n": 1})
    assert "bob" in path
"""
    run_pytest(tmp_path, {"test_a.py": test}, "--reportgen=r.json")
    report = reportgen.load(tmp_path / "r.json")
    assert [len(each.metrics) for each in report.sections] == [2, 1, 1]
    assert not any(name in (tmp_path / "r.json").read_text("utf-8") for name in ("/ann", "-ann", "bob"))


def test_700_tests_of_three_numbers_fit_one_report(tmp_path):
    test = """
import pytest

@pytest.mark.parametrize("case", range(700))
def test_a(reportgen, case):
    reportgen.record(wait=case, unit="ms")
    reportgen.record(loss=1, accuracy=0.5)
"""
    assert run_pytest(tmp_path, {"test_a.py": test}, "--reportgen=r.json").returncode == 0
    metrics = reportgen.load(tmp_path / "r.json").section("metrics").metrics
    assert (len(metrics), metrics["test_a[699].wait"].unit, metrics["test_a[699].loss"].unit) == (
        2100,
        "ms",
        "",
    )


def test_a_unit_reaches_the_cells_of_a_table_and_no_other_number(tmp_path):
    test = """
def test_a(reportgen):
    reportgen.record(batch_size=[1, 8])
    reportgen.record(wait=[2, 4], unit="ms")

def test_b(reportgen):
    reportgen.record(wait=1, unit="ms")
    reportgen.record(queue={"wait": 2})
"""
    assert "no findings" in run_pytest(tmp_path, {"test_a.py": test}, "--reportgen=r.json").stdout
    metrics = reportgen.load(tmp_path / "r.json").section("metrics").metrics
    assert [name for name, metric in metrics.items() if metric.unit != "ms"] == ["test_b.queue.wait"]
