"""From a training script and a pytest suite to two nights in an archive, and the email of the second."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

import reportgen
from reportgen.cli import cli
from tests.api.suites import run_pytest
from tests.archive.nights import list_runs
from tests.email.reading import body, written

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")

# On the second night the learning rate has the wrong sign, and loading a batch takes half a second.
MODEL = """
import os, time
import torch

IS_BAD_NIGHT = os.environ["NIGHT"] == "2"
torch.manual_seed(0)
torch.set_num_threads(1)
points = torch.randn(256, 2)
labels = (points.sum(1) > 0).long()
model = torch.nn.Linear(2, 2)

def accuracy():
    return (model(points).argmax(1) == labels).float().mean()

def learn():
    loss = torch.nn.functional.cross_entropy(model(points), labels)
    model.zero_grad()
    loss.backward()
    for weight in model.parameters():
        weight.data -= (-1 if IS_BAD_NIGHT else 1) * weight.grad
    return loss

def step():
    with torch.profiler.record_function("load_batch"):
        time.sleep(0.5 if IS_BAD_NIGHT else 0)
    learn()
"""
SCRIPT = """
import reportgen
from model import accuracy, learn, step

log = [{"step": number, "loss": learn(), "accuracy": accuracy()} for number in range(50)]
budgets = [
    {"metric": "metrics.accuracy", "max_decrease": "5%"},
    {"metric": "kineto.step_median_us", "max_increase": "200 ms"},
]
report = reportgen.quick(
    reportgen.profile(step, steps=3, warmup=1), log, series="script", baseline="archive", budgets=budgets
)
report.save("script.html")
raise SystemExit(report.exit_code)
"""
SUITE = {
    "test_model.py": """
from model import accuracy, learn, step

def test_step(reportgen):
    reportgen.profile(step, steps=3, warmup=1)

def test_training(reportgen):
    for _ in range(50):
        learn()
    reportgen.record(accuracy=accuracy())
""",
    "budgets.yaml": """
series: suite
budgets:
  - {metric: metrics.test_training.accuracy, max_decrease: 5%}
  - {metric: test_step.step_median_us, max_increase: 200 ms}
""",
}
BUDGETS = {
    "script": ["metrics.accuracy", "kineto.step_median_us"],
    "suite": ["metrics.test_training.accuracy", "test_step.step_median_us"],
}


def play(folder, night):
    """The exit codes of the script and of pytest."""
    env = {"NIGHT": str(night), "SOURCE_DATE_EPOCH": str(1_769_824_800 + night * 86_400)}
    script = subprocess.run([sys.executable, "train.py"], cwd=folder, env=os.environ | env, check=False)
    options = ("--reportgen=suite.html", "--reportgen-baseline=archive", "--reportgen-config=budgets.yaml")
    suite = run_pytest(folder, SUITE, *options, env=env)
    assert "2 passed" in suite.stdout, suite.stdout
    for series in BUDGETS:
        added = CliRunner().invoke(
            cli, ["archive", "add", str(folder / f"{series}.html"), "--dir", str(folder / "archive")]
        )
        assert added.exit_code == 0, added.output
    return script.returncode, suite.returncode


def test_a_fall_in_accuracy_and_a_slower_step_each_break_their_budget_and_reach_the_email(tmp_path):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    (tmp_path / "train.py").write_text(SCRIPT, encoding="utf-8")
    assert [play(tmp_path, night) for night in (1, 2)] == [(0, 0), (1, 1)]

    for series, targets in BUDGETS.items():
        assert [run.verdict for run in list_runs(tmp_path / "archive", series)] == ["pass", "fail"]
        results = reportgen.load(tmp_path / f"{series}.html").document.budgets
        assert [(each.budget.target, each.status) for each in results] == [
            (each, "broken") for each in targets
        ]
        accuracy, step = (result.change for result in results)
        assert accuracy.old > 0.9 > 0.6 > accuracy.new and step.new > 500_000

        message = written(tmp_path / f"{series}.html", "--archive", tmp_path / "archive")
        assert "FAIL" in message["Subject"]
        text = " ".join(body(message, "plain").replace("`", "").split())
        for result in results:
            assert result.message.replace("`", "") in text
        assert "load_batch" in text
        assert all(
            words in body(message, "html")
            for words in ("accuracy", "its budget is −5%", "its budget is +200 ms")
        )

    curves = reportgen.load(tmp_path / "script.html").document.changes("metrics").curves
    assert len(curves["accuracy"].x) == 50
