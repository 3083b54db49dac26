"""`quick`, `init`, `check`, `schema`, `--help` and the Python interface."""

import json
import shutil
import subprocess
import sys

import pytest

import reportgen
from tests.support import ROOT, run_cli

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
        ("notes.json", "of no known kind"),
        ("net.py", "run only when asked"),
    ],
)
def test_quick_says_why_it_cannot_use_a_file(mixed, name, words):
    (mixed / "empty.json").touch()
    done = run_cli("quick", name, cwd=mixed)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 3 and message.startswith(f"error: {name}: ") and words in message
    assert not (mixed / "report.html").exists()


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


def test_the_schema_covers_the_four_collectors():
    assert set(json.loads(run_cli("schema").stdout)["$defs"]) == {"fusion", "kineto", "mlir", "tree"}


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
