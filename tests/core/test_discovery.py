"""Which sections `quick` and `init` make of a folder."""

import dataclasses
import shutil
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from reportgen.cli import cli
from reportgen.collector import Collector, FileGroup
from reportgen.files import find_files
from reportgen.model import Record
from reportgen.options import Options, Paths
from reportgen.pipeline import discover as discovery
from tests.support import ROOT, run_cli


class PathOptions(Options, frozen=True):
    path: Paths


def collector_for(suffix, **hooks):
    def wanted(path):
        return path.name.endswith(suffix)

    return Collector(
        title="Kind",
        options=PathOptions,
        facts=Record,
        metrics={},
        findings={},
        inputs=lambda options, base: find_files(base, options.path, wanted, "file"),
        collect=None,
        recognise=wanted,
        **hooks,
    )


@pytest.fixture
def discover(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def with_collectors(files, paths=(".",), base=tmp_path, **collectors):
        for name in files:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(name, encoding="ascii")
        monkeypatch.setattr(discovery, "working_collectors", lambda: collectors)
        return {section["id"]: section["path"] for section in discovery.discover(paths, base)}

    return with_collectors


def test_sections_for_gets_the_typed_paths_of_one_folder_at_a_time(discover, tmp_path):
    calls = []

    def one_each(paths):
        calls.append(paths)
        return [{"path": [path]} for path in paths]

    logs = collector_for(".log", sections_for=one_each)
    found = discover(["a/2.log", "a/10.log", "b/1.log"], base=tmp_path / "ci", log=logs)
    assert calls == [["../a/2.log", "../a/10.log"], ["../b/1.log"]]
    assert found == {"log": ["../a/2.log"], "log-2": ["../a/10.log"], "log-3": ["../b/1.log"]}


def by_top_folder(found):
    groups = {}
    for path in found.files:
        groups.setdefault(path.read_text(encoding="ascii").partition("/")[0], []).append(path)
    return [FileGroup(files, claims=[Path(top)]) for top, files in groups.items()]


def test_sections_are_numbered_in_the_order_of_their_folders(discover):
    files = ["a/1.log", "job/x/1.log", "job/y/1.log", "z/1.log"]
    apart = discover(files, log=collector_for(".log"))
    merged = discover(files, log=collector_for(".log", group_files=by_top_folder))
    assert list(apart) == ["log", "log-2", "log-3", "log-4"]
    assert merged == {"log": ["a/1.log"], "log-2": ["job/x/1.log", "job/y/1.log"], "log-3": ["z/1.log"]}


def test_a_fallback_collector_gets_only_what_no_other_wants(discover):
    logs = collector_for(".log", group_files=by_top_folder, suspect=lambda path: path.name == "broken")
    collectors = {"any": collector_for("", fallback=True), "log": logs}
    files = ["job/1.log", "job/broken", "job/deep/settings.json", "results.json"]
    assert discover(files, **collectors)["any"] == ["results.json"]
    named = discover(files, ["job", "job/deep/settings.json"], **collectors)
    assert named["any"] == ["job/deep/settings.json"]


def test_a_folder_is_named_only_where_it_gives_the_same_files(discover):
    logs = collector_for(".log")
    files = ["a/1.log", "a/2.log", "a/notes.txt"]
    assert discover(files, log=logs) == {"log": "a"}
    assert discover(files, files[:2], log=logs) == {"log": files[:2]}
    picky = dataclasses.replace(logs, recognise=lambda path: path.stem in "12")
    assert discover([*files, "a/3.log"], log=picky) == {"log": files[:2]}


def test_the_work_grows_in_step_with_the_files(discover, monkeypatch):
    compared = []
    equal = Path.__eq__
    monkeypatch.setattr(Path, "__eq__", lambda *paths: compared.append(1) or equal(*paths))
    assert discover([f"a/{number}.log" for number in range(500)], log=collector_for(".log")) == {"log": "a"}
    assert len(compared) < 500 * 20


def test_init_names_a_folder_of_dumps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs" / "inputs" / "tree" / "grpo", "dumps")
    assert CliRunner().invoke(cli, ["init", "dumps", "-o", "ci/config.yaml"]).exit_code == 0
    sections = yaml.safe_load(Path("ci/config.yaml").read_bytes())["sections"]
    assert sections == [{"id": "tree", "collector": "tree", "path": "../dumps"}]


def test_a_folder_that_a_link_leads_out_to_is_named_as_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("runs/first", "elsewhere"):
        Path(folder).mkdir(parents=True)
    Path("runs/latest").symlink_to("first")
    Path("runs/second").symlink_to("../elsewhere")
    (finding,) = discovery.passed_over(["runs"], [])
    assert finding.message == "No section reads 1 file: `runs/second`."


def test_a_folder_that_cannot_be_read_is_named_as_passed_over(tmp_path, unprivileged):
    (tmp_path / "runs" / "closed").mkdir(parents=True, mode=0)
    (tmp_path / "runs" / "results.json").write_bytes(b'{"loss": 1}')
    done = run_cli("quick", "runs", cwd=tmp_path, preexec_fn=unprivileged)
    (tmp_path / "runs" / "closed").chmod(0o700)
    assert done.returncode == 0 and "`runs/closed`" in done.stdout
