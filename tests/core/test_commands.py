"""`quick`, `init`, `check`, `schema`, `--help` and the Python interface."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reportgen
from tests.support import ROOT, run_cli, write_config

INPUTS = ROOT / "configs" / "inputs"


@pytest.fixture
def mixed(tmp_path):
    """One input of three kinds, two of them under names that do not give them away."""
    (folder := tmp_path / "run ü").mkdir()
    shutil.copy(INPUTS / "kineto" / "train.json.gz", folder / "a.dat")
    shutil.copy(min((INPUTS / "mlir").rglob("*.mlir")), folder / "b.txt")
    shutil.copytree(INPUTS / "tree" / "multi_turn", folder / "dumps")
    (folder / "notes.json").write_text('{"loss": 1}', encoding="ascii")
    (folder / "net.py").write_text("open('ran', 'w')", encoding="ascii")
    return folder


def test_quick_recognises_inputs_by_content_and_runs_no_code(mixed, tmp_path):
    done = run_cli("quick", mixed.name, cwd=tmp_path)
    report = reportgen.load(tmp_path / "report.html")
    assert done.returncode == 0
    assert {section.collector for section in report.sections} == {"kineto", "mlir", "tree"}
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent.json", "no such file or folder"),
        ("empty.json", "the file is empty"),
        ("words.json", "of no known kind"),
        ("net.py", "run only when asked"),
    ],
)
def test_quick_says_why_it_cannot_use_a_file(mixed, name, words):
    (mixed / "empty.json").touch()
    (mixed / "words.json").write_text('{"model": "small"}', encoding="ascii")
    done = run_cli("quick", name, cwd=mixed)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 3 and message.startswith(f"error: {name}: ") and words in message
    assert not (mixed / "report.html").exists()


EVENT = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1, "dur": 5}
TRACE = json.dumps({"distributedInfo": {"rank": 0, "world_size": 2}, "traceEvents": [EVENT]})


@pytest.mark.parametrize("damaged", [b"", bytes(500), TRACE[:30].encode()], ids=["empty", "zeros", "cut"])
def test_quick_and_init_keep_a_damaged_rank_with_its_job(tmp_path, damaged):
    (tmp_path / "rank0.json").write_text(TRACE, encoding="ascii")
    (tmp_path / "rank0_log.json").write_text('{"loss": 2}\n{"loss": 1}\n', encoding="ascii")
    (tmp_path / "rank1.json").write_bytes(damaged)
    done = run_cli("quick", ".", cwd=tmp_path)
    assert done.returncode == 1 and "[kineto.unreadable]" in done.stdout and "rank1.json" in done.stdout
    run_cli("init", "*.json", cwd=tmp_path)
    config = (tmp_path / "config.yaml").read_text(encoding="utf-8")
    assert "rank1.json" in config and "rank0_log" not in config


@pytest.mark.parametrize("name", ["b_final.mlir", "call1_rank0.pt", "model.pt2", "other.json.gz"])
@pytest.mark.parametrize(
    "make", [Path.touch, lambda path: path.symlink_to("absent")], ids=["empty", "dangling"]
)
def test_quick_passes_over_no_lost_input(tmp_path, name, make):
    (tmp_path / "a.json").write_text(TRACE, encoding="ascii")
    make(tmp_path / name)
    done = run_cli("quick", ".", cwd=tmp_path)
    assert done.returncode == 3 and name in done.stdout


def test_an_output_named_json_is_json(tmp_path):
    (tmp_path / "a.dat").write_text(TRACE, encoding="ascii")
    run_cli("quick", "a.dat", "-o", "report.json", cwd=tmp_path)
    assert json.loads((tmp_path / "report.json").read_bytes())["format"] == 1


@pytest.mark.parametrize(
    ("command", "name", "text", "said"),
    [
        ("check", "report.html", "\n{% if %}", "config.yaml:4: templates: report.html:2: "),
        ("check", "reprot.html", "", 'did you mean "report.html"?'),
        ("build", "parts/header.html", "\n\n{{ nope }}", "header.html:3: UndefinedError"),
    ],
)
def test_a_wrong_template_is_named_with_its_line(tmp_path, command, name, text, said):
    (tmp_path / "a.json").write_text(TRACE, encoding="ascii")
    (tmp_path / "ours" / "parts").mkdir(parents=True)
    (tmp_path / "ours" / name).write_text(text, encoding="ascii")
    write_config(tmp_path, {"collector": "kineto", "path": "a.json"}, templates="ours")
    done = run_cli(command, "config.yaml", cwd=tmp_path)
    assert done.returncode == 2 and said in done.stderr


def test_init_writes_a_config_that_builds_and_replaces_none(mixed, tmp_path):
    assert run_cli("init", mixed.name, "-o", "ci/config.yaml", cwd=tmp_path).returncode == 0
    assert "is valid: 3 sections" in run_cli("check", "ci/config.yaml", cwd=tmp_path).stdout
    assert run_cli("build", "ci/config.yaml", cwd=tmp_path).returncode == 0
    again = run_cli("init", "-o", "ci/config.yaml", cwd=tmp_path)
    assert again.returncode == 2 and "--force" in again.stderr


def test_init_without_inputs_writes_a_config_that_lacks_only_them(tmp_path):
    run_cli("init", cwd=tmp_path)
    done = run_cli("check", "config.yaml", cwd=tmp_path)
    assert done.returncode == 3 and "traces/*.json.gz: no trace is there" in done.stderr


def test_the_schema_covers_the_built_in_collectors():
    assert set(json.loads(run_cli("schema").stdout)["$defs"]) == {
        "fusion",
        "kineto",
        "memory",
        "metrics",
        "mlir",
        "run",
        "tree",
    }


def test_version_and_wrong_usage():
    assert run_cli("--version").stdout == f"reportgen {reportgen.__version__}\n"
    assert [run_cli(*words).returncode for words in (["biuld"], ["build"], ["build", "absent.yaml"])] == [
        2
    ] * 3


def _imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "reportgen", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_imports_nothing_heavy():
    imported = _imported_by("--help")
    assert "click" in imported
    assert not imported & {"numpy", "jinja2", "yaml", "msgspec", "rich", "PIL", "torch"}


def test_checking_a_fusion_config_does_not_import_torch():
    imported = _imported_by("check", ROOT / "configs" / "fusion.yaml")
    assert "yaml" in imported and "torch" not in imported


def test_a_report_saves_loads_and_redraws_the_same(probe, tmp_path):
    report = reportgen.build({"title": "T", "sections": [{"collector": "probe", "count": 30}]})
    assert (report.verdict, report.exit_code, [section.id for section in report.sections]) == (
        "pass",
        0,
        ["probe"],
    )
    for name in ("report.html", "report.json"):
        assert reportgen.load(report.save(tmp_path / name)).html() == report.html()


def test_a_wrong_config_raises_in_python():
    with pytest.raises(reportgen.ConfigError, match='did you mean "kineto"'):
        reportgen.build({"sections": [{"collector": "kinteo"}]})


def test_every_public_name_can_be_imported():
    assert [name for name in reportgen.__all__ if getattr(reportgen, name) is None] == []
