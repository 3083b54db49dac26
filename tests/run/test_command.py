"""`reportgen run` starts a script as a shell would, and reports however it ends."""

import json
import os
import signal
import subprocess
import sys

import pytest

import reportgen
from reportgen.wording.summary import Summary
from tests.support import build_section, check_page, run_cli


@pytest.fixture
def run(tmp_path):
    def run_script(text, *options, arguments=(), **keys):
        (tmp_path / "job.py").write_text(text, encoding="utf-8")
        done = run_cli("run", *options, "job.py", *arguments, cwd=tmp_path, **keys)
        return done, reportgen.load(tmp_path / "report.html")

    return run_script


def codes(report):
    return [each.code for each in report.section("run").findings]


def test_arguments_input_and_the_environments_own_start_up_are_untouched(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('own start-up')", encoding="utf-8")
    script = "import sys; print(sys.argv, input(), 'torch' in sys.modules)"
    arguments = ["0.003", "-o", "x", "--help", "--token", "hunter2", "model.depth=4", "--fast"]
    done, report = run(
        script, arguments=arguments, input="typed\n", env={"PYTHONPATH": str(tmp_path / "site")}
    )
    # The command's own Python prints it first.
    assert done.stdout.count("own start-up") == 2
    assert done.stdout.replace("own start-up\n", "") == f"{['job.py', *arguments]} typed False\n"
    assert (done.returncode, codes(report)) == (0, ["run.no_trace"])
    assert report.section("run").conditions == {
        "argument 1": "0.003",
        "--token": "REDACTED",
        "model.depth": "4",
        "options": "--fast, --help, --token, argument 1, model.depth",
    }
    assert "hunter2" not in check_page(report)


@pytest.mark.parametrize(
    ("script", "exit_code", "lead"),
    [
        ("raise SystemExit(7)", 7, "The script failed with exit code 7 before its first step ended."),
        ("import os; os.kill(os.getpid(), 9)", 137, "The script was killed by SIGKILL"),
    ],
)
def test_a_failure_leads_the_report_and_its_exit_code_is_passed_on(run, tmp_path, script, exit_code, lead):
    config = "fail_on: never\nbudgets: [{metric: kineto.steps, min: 1}]"
    (tmp_path / "b.yaml").write_text(config, encoding="utf-8")
    done, report = run(script, "--config", "b.yaml")
    assert (done.returncode, report.verdict) == (exit_code, "fail")
    assert Summary(report.document).lead.startswith(lead)


CRASH = """\
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        if step == 17:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return super().forward(x)

model = Net(2, 2)
for step in range(30):
    model(torch.ones(2))
"""


def test_running_out_of_memory_is_named_with_its_line_and_the_traceback_is_the_scripts(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "job.py").write_text(CRASH, encoding="utf-8")
    command = [sys.executable, "-m", "reportgen", "run", "--keep", "kept", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 1 and "line 6, in forward" in done.stderr and "hooks.py" not in done.stderr
    report = reportgen.load(tmp_path / "report.html")
    lead = Summary(report.document).lead
    assert lead.startswith("The script ran out of memory after 17 steps") and "job.py(6): forward" in lead
    assert report.section("kineto").status == "ok"
    assert sorted(path.name for path in (tmp_path / "kept").iterdir()) == ["rank0.json.gz", "run.json"]
    assert build_section({"collector": "run", "path": "kept"}, base=tmp_path).metrics["steps"].value == 17


COUNTS_SIGNALS = """\
import os, signal, sys, time
{start}
got = []
signal.signal(signal.{name}, lambda *_: got.append(1))
time.sleep(0.3)
print(flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.6)
sys.exit(10 + len(got))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("name", "send", "start"),
    [
        ("SIGTERM", "kill", ""),
        ("SIGUSR1", "kill", ""),
        ("SIGTERM", "killpg", ""),
        ("SIGINT", "killpg", ""),
        ("SIGTERM", "killpg", "os.setpgrp()"),
    ],
)
def test_a_signal_to_the_command_or_to_its_group_reaches_the_script_once(tmp_path, name, send, start):
    (tmp_path / "job.py").write_text(COUNTS_SIGNALS.format(name=name, start=start), encoding="utf-8")
    command = [sys.executable, "-m", "reportgen", "run", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as running:
        running.stdout.readline()
        getattr(os, send)(running.pid, getattr(signal, name))
        assert running.wait(timeout=120) == 10 + 1
    assert reportgen.load(tmp_path / "report.html").verdict == "fail"


def test_only_the_logs_that_this_run_wrote_become_metrics(run, tmp_path):
    (tmp_path / "old_results.json").write_text('{"loss": 9}', encoding="utf-8")
    (tmp_path / "b.yaml").write_text("budgets: [{metric: metrics.loss, max: 1}]", encoding="utf-8")
    script = """
import os
open("old_results.json").read()
for name, text in [("config.json", '{"layers": 2}'), ("part", "step,loss\\n1,3\\n2,2\\n")]:
    with open(name, "w") as stream:
        stream.write(text)
os.replace("part", "metrics.csv")
"""
    done, report = run(script, "--config", "b.yaml")
    assert [[file.path for file in each.inputs] for each in report.sections][1:] == [["metrics.csv"]]
    assert (done.returncode, report.document.budgets[0].change.new) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gone.py"], "gone.py: no such file"),
        (["--archiv", "a", "job.py"], "there is no option --archiv"),
        (["no-such-program"], "no such program"),
        (["-o", "job.py", "job.py"], "job.py is the script"),
        (["-o", "job.py/report.html", "job.py"], "cannot be written"),
        (["--config", "job.py", "job.py"], "job.py:1"),
    ],
)
def test_a_mistake_shows_before_the_script_starts(tmp_path, arguments, words):
    (tmp_path / "job.py").write_text("print('started')", encoding="utf-8")
    done = run_cli("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True), done.stderr


def test_a_damaged_log_fails_its_section(tmp_path):
    (tmp_path / "run.json").write_text('{"command": [', encoding="utf-8")
    assert (
        "run.json: not the log of a run"
        in build_section({"collector": "run", "path": "."}, base=tmp_path).error
    )


def test_open_can_still_be_pickled_and_copied(tmp_path):
    (tmp_path / "job.py").write_text(
        "import copy, os, pickle\n"
        "for each in open, os.replace:\n"
        "    assert pickle.loads(pickle.dumps(each)) is each is copy.deepcopy(each)\n",
        encoding="utf-8",
    )
    done = run_cli("run", "job.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("error", "device", "size_after", "is_leak"),
    [
        ("OutOfMemoryError", "cuda", lambda step: 1000 + step, True),
        ("MemoryError", "host", lambda step: 1000 + step, True),
        ("MemoryError", "host", lambda step: 1000 if step < 12 else 2000, False),
    ],
)
def test_a_slow_leak_is_told_from_one_rise(tmp_path, error, device, size_after, is_leak):
    """The first steps each have an entry, and later ones only now and then."""
    steps = [*range(1, 15), 300, 600, 900, 901]
    rank = {"rank": 0, "steps": [], "memory": [[step, device, size_after(step), 3000] for step in steps]}
    crash = {"error": error, "message": "", "place": "", "rank": 0}
    log = {"command": ["job.py"], "exit_code": 1, "duration_us": 1, "steps_by": "optimizer", "conditions": {}}
    (tmp_path / "run.json").write_text(json.dumps(log | {"ranks": [rank], "crash": crash}), encoding="utf-8")
    (finding,) = build_section({"collector": "run", "path": "."}, base=tmp_path).findings
    assert finding.remedy.startswith("Find the leak") == is_leak
