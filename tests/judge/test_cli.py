import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import reportgen
from tests.judge.runs import SEGMENTER, WORSE_SEGMENTER, eventful, run, section, size
from tests.support import HOSTILE, check_page, run_cli, write_config

SECTION = {"id": "memory", "collector": "mlir", "path": "final.mlir"}
BUDGET = {"metric": "memory.peak_live_bytes", "max_increase": "5%"}


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """A first night and a worse second one, with their inputs gone."""
    folder = tmp_path_factory.mktemp("nights")
    write_config(folder, SECTION, budgets=[BUDGET], baseline="old.html")
    shutil.copy(SEGMENTER, folder / "final.mlir")
    first = run_cli("build", "config.yaml", "-o", "old.html", "--json", "old.json", cwd=folder)
    shutil.copy(WORSE_SEGMENTER, folder / "final.mlir")
    outputs = ["-o", "new.html", "--json", "new.json", "--markdown", "out/new.md", "--junit", "out/new.xml"]
    second = run_cli("build", "config.yaml", *outputs, cwd=folder)
    (folder / "final.mlir").unlink()
    return folder, first, second


def test_the_first_night_passes_with_a_notice(nights):
    _, first, _ = nights
    assert first.returncode == 0
    assert "There is no baseline yet: `old.html` does not exist." in first.stdout
    assert "was not checked" in first.stdout


def test_a_regression_fails_and_every_output_names_its_cause(nights):
    folder, _, second = nights
    assert second.returncode == 1
    failure = ElementTree.parse(folder / "out/new.xml").find(".//failure").text
    for text in (second.stdout, (folder / "out/new.md").read_text("utf-8"), failure):
        assert "from 4.75 MiB to 6.75 MiB" in text and "stem.act_Relu" in text
    assert json.loads((folder / "new.json").read_bytes())["verdict"] == "fail"
    assert str(folder) not in (folder / "new.json").read_text("utf-8")
    check_page(reportgen.load(folder / "new.html"))


def test_diff_gives_the_same_report_as_the_build_without_inputs(nights, tmp_path):
    folder, _, _ = nights
    done = run_cli("diff", "old.html", "new.json", "-o", tmp_path / "diff.html", cwd=folder)
    assert done.returncode == 0 and "+2 MiB (appeared)" in done.stdout
    assert (tmp_path / "diff.html").read_bytes() == (folder / "new.html").read_bytes()


def test_diff_judges_the_budgets_against_the_report_that_it_is_given(nights, tmp_path):
    folder, _, _ = nights
    run_cli("diff", "new.html", "new.html", "-o", tmp_path / "same.json", cwd=folder)
    assert reportgen.load(tmp_path / "same.json").verdict == "pass"
    backwards = run_cli("diff", "new.html", "old.html", cwd=folder).stdout
    assert "better" in backwards and "no baseline yet" not in backwards


def test_diff_does_not_import_torch(nights):
    script = (
        "import sys; sys.modules['torch'] = None; from reportgen.cli import main; "
        "sys.argv[1:] = 'diff old.html new.html -o d.html'.split(); main()"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=nights[0], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("none.html new.html", 3, "none.html: no such file"),
        ("old.html none.html", 3, "none.html: no such file"),
        ("config.yaml new.html", 3, "for a config use"),
        ("old.html new.html -o new.html", 2, "is one of the two reports"),
        ("old.html new.html -o x --junit x", 2, "named for two outputs"),
    ],
)
def test_diff_refuses_with_one_line(nights, arguments, code, words):
    done = run_cli("diff", *arguments.split(), cwd=nights[0])
    assert (done.returncode, done.stderr.count("\n")) == (code, 1) and words in done.stderr


def test_diff_keeps_text_from_acting_on_a_terminal_or_a_runner(tmp_path):
    text = f"\n::error::x\n{HOSTILE[4]}"
    reportgen.Report(eventful(text)).save(tmp_path / "new.json")
    reportgen.Report(run(section({text: size(1)}))).save(tmp_path / "old.json")
    printed = run_cli("diff", "old.json", "new.json", cwd=tmp_path).stdout
    assert "\\x1b" in printed and "\x1b" not in printed
    assert not any(line.strip().startswith("::") for line in printed.splitlines())


def test_the_flag_is_relative_to_the_working_folder_and_wins_over_the_config(nights, tmp_path):
    config = write_config(
        tmp_path, SECTION | {"path": str(WORSE_SEGMENTER)}, budgets=[BUDGET], baseline="none"
    )
    assert run_cli("build", config, "--baseline", "old.json", cwd=nights[0]).returncode == 1


def test_a_report_can_replace_its_own_baseline_and_a_summary_cannot(nights, tmp_path):
    shutil.copy(nights[0] / "old.html", tmp_path / "report.html")
    refused = run_cli(
        "quick",
        WORSE_SEGMENTER,
        "--baseline",
        "report.html",
        "-o",
        "x",
        "--markdown",
        "report.html",
        cwd=tmp_path,
    )
    assert refused.returncode == 2 and "is the baseline" in refused.stderr
    run_cli("quick", WORSE_SEGMENTER, "--baseline", "report.html", cwd=tmp_path)
    changes = reportgen.load(tmp_path / "report.html").document.changes("mlir")
    assert changes.metrics["peak_live_bytes"].delta == 2 << 20


def test_a_damaged_baseline_fails_check_and_build_and_the_report_is_still_written(nights, tmp_path):
    (tmp_path / "old.html").write_bytes((nights[0] / "old.html").read_bytes()[:-200])
    config = write_config(tmp_path, SECTION | {"path": str(SEGMENTER)}, baseline="old.html")
    assert [run_cli(command, config).returncode for command in ("check", "build")] == [3, 1]
    assert reportgen.load(tmp_path / "report.html").document.findings[0].code == "baseline.damaged"


@pytest.mark.parametrize("command", ["diff", "compare"])
def test_an_output_never_replaces_a_file_that_was_read_in_a_folder(tmp_path, command):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_bytes(b'{"loss": 1}')
    done = run_cli(command, "a", "b", "--json", "b/results.json", cwd=tmp_path)
    assert done.returncode == 2 and (tmp_path / "b" / "results.json").read_bytes() == b'{"loss": 1}'
