"""Inputs that change during a build, that stand in for the real file, or whose paths are private."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

import reportgen
from reportgen.core.redaction import with_short_source_paths
from reportgen.core.stored import to_json
from reportgen.errors import InputError
from reportgen.files import display_name, display_names
from reportgen.pipeline.discover import discover
from reportgen.pipeline.process import Worker
from tests.support import ROOT, build_report, build_section

MLIR = ROOT / "configs" / "inputs" / "mlir" / "segmenter_final.mlir"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def event(name, category="cpu_op", start=10, duration=5, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def write_trace(path, *events):
    path.write_text(json.dumps({"traceEvents": events or [event("aten::mm")]}), encoding="ascii")


def grow(path):
    with path.open("ab") as stream:
        stream.write(b" and more")


def replace(path):
    path.with_name("next").write_bytes(b"two")
    path.with_name("next").replace(path)


def rewrite_with_the_old_date(path):
    before = path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def build_while(probe, tmp_path, monkeypatch):
    """Builds a section, and does something to its input after it was hashed and before the worker is done."""

    def build(action):
        (tmp_path / "input.txt").write_bytes(b"one")
        wait = Worker.wait
        monkeypatch.setattr(Worker, "wait", lambda *args: (action(tmp_path / "input.txt"), wait(*args))[1])
        return build_report({"collector": "probe", "path": "input.txt"}, base=tmp_path)

    return build


def test_a_task_is_pickled_before_another_thread_can_change_it():
    threads = []

    class Task:
        def __reduce__(self):
            threads.append(threading.current_thread())
            return str, ("json",)

    with Worker() as worker:
        worker.start(Task(), print)
        assert threads == [threading.current_thread()]


@pytest.mark.parametrize("action", [grow, replace, rewrite_with_the_old_date, Path.unlink])
def test_an_input_that_changes_during_the_build_fails_its_section(build_while, action):
    report = build_while(action)
    (section,) = report.sections
    assert report.exit_code == 3 and (section.metrics, section.inputs) == ({}, ())
    assert section.error.startswith("input.txt: the file changed while it was being read")


def test_a_new_hard_link_to_an_input_is_no_change(build_while):
    assert build_while(lambda path: path.with_name("link").hardlink_to(path)).exit_code == 0


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(MLIR, MLIR.name)


def tarred(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(MLIR, MLIR.name)


def pointer(path):
    path.write_text(LFS_POINTER, encoding="ascii")


STAND_INS = [
    ("run.zip", zipped, "this is a zip archive; unpack it"),
    ("run.tar.gz", tarred, "this is a tar archive; unpack it"),
    ("run.dat", pointer, "this is a Git LFS pointer, not the file itself; run `git lfs pull`"),
]


@pytest.mark.parametrize(("name", "write", "cause"), STAND_INS, ids=["zip", "tar", "lfs"])
def test_an_archive_or_pointer_is_named_as_the_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    sections = [{"collector": kind, "path": name} for kind in ("kineto", "mlir", "tree")]
    sections.append({"id": "folder", "collector": "kineto", "path": "."})
    for section in build_report(*sections, base=tmp_path, jobs=2).sections:
        assert f"{name}: {cause}" in section.error
    for refuse in (
        lambda: discover([str(tmp_path / name)], tmp_path),
        lambda: discover([str(tmp_path)], tmp_path),
        lambda: reportgen.load(tmp_path / name),
    ):
        with pytest.raises(InputError, match=f"{name}: {cause}"):
            refuse()


def test_one_pointer_among_several_files_is_named_in_its_finding(tmp_path):
    write_trace(tmp_path / "rank0.json")
    pointer(tmp_path / "rank1.json")
    section = build_section({"collector": "kineto", "path": "."}, base=tmp_path)
    (finding,) = (each for each in section.findings if each.code == "kineto.unreadable")
    assert finding.message.startswith("`rank1.json`: this is a Git LFS pointer")


def test_a_damaged_torch_file_is_not_called_an_archive(tmp_path):
    zipped(tmp_path / "call1_rank0.pt")
    assert "unzip" not in build_section({"collector": "tree", "path": "."}, base=tmp_path).error


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("out/f.mlir", "out/f.mlir"),
        ("out/../f.mlir", "f.mlir"),
        ("../configs/f.mlir", "f.mlir"),
        ("../build/f.mlir", "build/f.mlir"),
        ("../../someone/f.mlir", "f.mlir"),
        ("../../../someone/secret/build/f.mlir", "build/f.mlir"),
        ("/data/runs/f.mlir", "runs/f.mlir"),
        ("/home/someone/f.mlir", "f.mlir"),
        ("/Users/someone/f.mlir", "f.mlir"),
    ],
)
def test_a_file_outside_the_configs_folder_is_named_by_the_end_of_its_path(typed, name):
    base = Path("/home/me/project/configs")
    assert display_name(base / typed, base) == name


def test_files_whose_paths_end_alike_keep_names_that_differ():
    paths = [Path("/data/a/net/final.mlir"), Path("/data/b/net/final.mlir"), Path("/data/c/other.mlir")]
    names = display_names(paths, Path("/project"))
    assert [names[path] for path in paths] == ["a/net/final.mlir", "b/net/final.mlir", "c/other.mlir"]


def test_a_path_that_leaves_the_configs_folder_is_not_stored(tmp_path):
    (tmp_path / "someone").mkdir()
    (base := tmp_path / "me" / "project").mkdir(parents=True)
    shutil.copy(MLIR, tmp_path / "someone" / "f.mlir")
    report = build_report({"collector": "mlir", "path": "../../someone/f.mlir"}, base=base)
    assert [file.path for file in report.sections[0].inputs] == ["f.mlir"]
    assert b"someone" not in to_json(report.document)


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("/home/ann/project/net.py(12): forward", "project/net.py(12): forward"),
        ("/home/ann/train.py(3): <module>", "train.py(3): <module>"),
        ("/root/train.py(3): main", "train.py(3): main"),
        ("/Users/Ann Lee/train.py(3): main", "train.py(3): main"),
        ("C:\\Users\\ann\\project\\net.py(1): f", "project/net.py(1): f"),
        ("/home/ann/.venv/lib/python3.12/site-packages/a/b/c.py(1): f", "a/b/c.py(1): f"),
        ("/usr/lib/python3.12/threading.py(9): run", "threading.py(9): run"),
        ("/home/ann/pytorch/torch/nn/functional.py(1): f", "torch/nn/functional.py(1): f"),
        ("/home/ann/a/x.py(1): f;/home/ann/b/y.py(2): g;", "a/x.py(1): f;b/y.py(2): g;"),
        ("kernel_file=/tmp/torchinductor_ann/ab/cabc.py, grid=4", "kernel_file=ab/cabc.py, grid=4"),
        ("models/deep/er/net.py(12): forward", "models/deep/er/net.py(12): forward"),
        ("load / save in io.py", "load / save in io.py"),
        ("/encoder/layer.0/MatMul", "/encoder/layer.0/MatMul"),
    ],
)
def test_absolute_source_paths_are_shortened_and_nothing_else(text, short):
    assert with_short_source_paths(text) == short


def test_no_absolute_source_path_of_a_trace_reaches_the_report(tmp_path):
    write_trace(
        tmp_path / "trace.json",
        event("/home/ann/project/net.py(12): forward", "python_function", 1, 50, odd=1),
        event("aten::mm", kernel_file="/home/ann/cache/ab/cabc.py", own_file="/home/ann/project/mine.py"),
        event("aten::add", start=100, **{"Call stack": "/home/ann/project/loss.py(3): loss;"}),
    )
    report = build_report({"collector": "kineto", "path": "trace.json"}, base=tmp_path)
    stored = to_json(report.document).decode()
    assert "project/net.py(12): forward" in stored and "project/loss.py(3): loss" in stored
    assert "/ann" not in stored + report.html()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no device that is always full")
@pytest.mark.parametrize(
    "arguments", [["schema"], ["--version"], ["quick", str(MLIR)]], ids=lambda each: each[0]
)
def test_standard_output_on_a_full_disk_is_named(tmp_path, arguments):
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(
            [sys.executable, "-m", "reportgen", *arguments],
            cwd=tmp_path,
            stdout=full,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            check=False,
        )
    assert done.returncode == 3 and "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert "error: standard output cannot be written: no space left on device" in done.stderr
