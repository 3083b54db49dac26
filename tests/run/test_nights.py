"""Real jobs, unchanged, for three nights: the second is like the first, and the third has a fault."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reportgen
from reportgen.wording.summary import Summary
from tests.support import check_page, run_cli

pytest.importorskip("torch")
SCRIPTS = Path(__file__).with_name("scripts")
SAME_WORK = "{metric: kineto.work, unchanged: true}"


@pytest.fixture
def night(tmp_path):
    shutil.copytree(SCRIPTS, tmp_path, dirs_exist_ok=True)

    def run(*command, budgets=SAME_WORK, fault=""):
        (tmp_path / "budgets.yaml").write_text(f"budgets: [{budgets}]", encoding="utf-8")
        environment = {"FAULT": fault, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
        options = ("--archive", "archive", "--config", "budgets.yaml")
        done = run_cli("run", *options, *command, cwd=tmp_path, env=environment)
        report = reportgen.load(tmp_path / "report.html")
        assert done.returncode == report.exit_code, done.stderr
        assert [each.code for each in report.section("run").findings if each.severity != "info"] == []
        return report, done

    return run


def two_good_nights(night, *command, **keys):
    first, _ = night(*command, **keys)
    report, done = night(*command, **keys)
    assert report.section("run").data["traced"] == first.section("run").data["traced"]
    assert (done.returncode, {result.status for result in report.document.budgets}) == (0, {"held"}), (
        done.stderr
    )
    assert report.document.findings == ()
    assert not report.document.changes("run").fixed
    return report, done


def test_a_plain_loop_prints_the_same_and_its_new_graph_break_is_named(night, tmp_path):
    report, done = two_good_nights(night, "plain.py")
    alone = subprocess.run(
        [sys.executable, "plain.py"],
        cwd=tmp_path,
        env=os.environ | {"FAULT": ""},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert (done.stdout, done.stderr.partition("run: collecting")[0]) == (alone.stdout, alone.stderr)
    assert report.section("metrics").metrics["loss"].value == float(alone.stdout.split()[0])
    assert report.section("run").metrics["steps"].value == 22
    assert report.section("kineto").metrics["steps"].value == 5
    check_page(report)

    report, done = night("plain.py", fault="1")
    line = 1 + (SCRIPTS / "plain.py").read_text("utf-8").splitlines().index(
        "        if fault and hidden.sum() < 0:"
    )
    assert done.returncode == 1
    assert f"Graph breaks went from 0 to 1, in `plain.py:{line}`" in Summary(report.document).lead


def test_a_trainer_job_whose_learning_rate_fell(night):
    pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    budgets = SAME_WORK + ", {metric: metrics.loss, max_increase: 10%}"
    report, _ = two_good_nights(night, "with_trainer.py", "--lr", "0.02", budgets=budgets)
    assert report.section("run").metrics["steps"].value == 22
    assert report.section("run").conditions["batch size"] == "4"
    assert [file.path for file in report.section("metrics").inputs] == [
        "out/checkpoint-22/trainer_state.json"
    ]

    report, done = night("with_trainer.py", "--lr", "0.002", budgets=budgets)
    lead = Summary(report.document).lead
    assert done.returncode == 1
    assert "loss in `metrics` rose" in lead and "`learning rate` fell 10-fold" in lead
    assert lead.count("10-fold") == 1


def test_a_lightning_fit_whose_loader_became_slow(night):
    pytest.importorskip("lightning")
    budgets = SAME_WORK + ", {metric: metrics.val_loss, max_increase: 1%}"
    report, _ = two_good_nights(night, "-m", "with_lightning", budgets=budgets)
    assert report.section("run").metrics["steps"].value == 22
    first, last = report.section("run").data["traced"]
    assert not first <= 12 <= last  # Validation lies between steps 11 and 12.

    budgets += ", {metric: run.step_pace_us, max_increase: 100 ms}"
    report, done = night("-m", "with_lightning", budgets=budgets, fault="1")
    assert done.returncode == 1 and "DataLoader" in Summary(report.document).lead


def test_two_ranks_record_the_same_steps_and_a_new_item_is_named(night):
    pytest.importorskip("accelerate")
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [
        "--",
        sys.executable,
        "-m",
        "torch.distributed.run",
        *rendezvous,
        "--nproc-per-node=2",
        "with_ranks.py",
    ]
    report, _ = two_good_nights(night, *command)
    trace = report.section("kineto")
    assert (trace.metrics["ranks"].value, trace.metrics["steps"].value) == (2, 5)
    assert [each["steps"] for each in report.section("run").data["ranks"]] == [22, 22]

    report, done = night(*command, fault="1")
    assert done.returncode == 1 and "`aten::item`" in Summary(report.document).lead
