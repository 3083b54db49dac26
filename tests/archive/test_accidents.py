"""Concurrent writers, a kill at every point, and a disk that fills at every write."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys

import pytest
from filelock import FileLock

from reportgen.archive.reader import load_run
from reportgen.archive.records import Acceptance
from reportgen.errors import ReportgenError
from reportgen.pipeline import archiving
from reportgen.pipeline.archiving import verify
from reportgen.pipeline.pruning import Policy, prune
from tests.archive.nights import document, files_in, fill, list_runs, save
from tests.support import run_cli

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


def test_twenty_concurrent_adds_lose_nothing(tmp_path):
    reports = [
        save(tmp_path, night // 2 + 1, {"n": night}, series="ab"[night % 3 == 0]) for night in range(20)
    ]
    archive = tmp_path / "archive"
    # Each waits, with everything imported, until all are ready.
    code = (
        "import sys, reportgen.cli, reportgen.cli.archive; print(flush=True); sys.stdin.read(); "
        "reportgen.cli.main()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    adders = [
        subprocess.Popen([sys.executable, "-c", code, "archive", "add", report, "--dir", archive], **pipes)
        for report in reports
    ]
    for adder in adders:
        adder.stdout.readline()
    for adder in adders:
        adder.stdin.close()
    for adder in adders:
        with adder:
            assert adder.wait() == 0
    runs = [*list_runs(archive, "a"), *list_runs(archive, "b")]
    assert {(archive / run.path).read_bytes() for run in runs} == {report.read_bytes() for report in reports}
    index = (archive / "index.html").read_text(encoding="utf-8")
    assert all(run.path in index for run in runs) and verify(archive) == (20, [])


def test_a_lock_that_is_never_released_ends_in_a_message(tmp_path, monkeypatch):
    archive = fill(tmp_path / "archive", [document(1)])
    monkeypatch.setattr(archiving, "LOCK_WAIT_S", 0.05)
    with FileLock(archive / ".reportgen.lock"), pytest.raises(ReportgenError, match="another reportgen"):
        archiving.add(archive, save(tmp_path, 2))


@pytest.fixture(params=["first add", "add", "accept", "prune", "rebuild"])
def change(request, tmp_path):
    """An archive, a change to it, and the files that it must end with."""
    start, report = tmp_path / "start", save(tmp_path, 4, series="a")
    start.mkdir()
    if request.param != "first add":
        fill(start, [document(1, series="b"), *(document(night, series="a") for night in (1, 2, 3))])
    if request.param == "rebuild":
        shutil.rmtree(start / "catalogs")

    def accept(archive):
        archiving.accept(archive, list_runs(archive, "a")[-1], Acceptance("2026-01-05T00:00:00Z"))

    actions = {
        "accept": accept,
        "prune": lambda archive: prune(archive, Policy(1)),
        "rebuild": archiving.rebuild,
    }
    action = actions.get(request.param, lambda archive: archiving.add(archive, report))
    action(shutil.copytree(start, tmp_path / "end"))
    return start, action, files_in(tmp_path / "end")


def check_sound(archive, start, end):
    """Each file is whole, no report or page that should last is gone, and every listed run opens."""
    before, now = files_in(start), files_in(archive)
    for name, content in now.items():
        assert name.endswith(".tmp") or content in (before.get(name), end.get(name)), name
    assert all(name in now or name.startswith("catalogs") for name in before.keys() & end.keys())
    for series in "ab":
        assert all(load_run(archive, run).series == series for run in list_runs(archive, series))


def die_at(point, archive):
    """Just before the `point`th call that touches the archive."""
    calls = itertools.count()

    def count(*_):
        if next(calls) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.rmdir")) and str(archive) in str(arguments[0]):
            count()

    os.fsync = count
    sys.addaudithook(audit)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_point_loses_nothing_and_leaves_no_lock(tmp_path, change):
    start, action, end = change
    for point in itertools.count():
        archive = shutil.copytree(start, tmp_path / f"killed{point}")
        if (child := os.fork()) == 0:
            try:
                die_at(point, archive)
                action(archive)
                os._exit(0)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        check_sound(archive, start, end)
        action(archive)
        assert files_in(archive) == end
        if code == 0:
            break
    assert point > 8


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, change, monkeypatch):
    start, action, end = change
    for point in itertools.count():
        archive, writes = shutil.copytree(start, tmp_path / f"full{point}"), itertools.count()

        def fsync(descriptor, writes=writes, point=point):
            if next(writes) >= point:
                os.ftruncate(descriptor, 10)
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                action(archive)
                break
            except ReportgenError as error:
                assert "no space left on device" in str(error)
        assert not list(archive.rglob("*.tmp"))
        check_sound(archive, start, end)
        action(archive)
        assert files_in(archive) == end
    assert point > 2


def test_pruning_makes_room_on_a_full_disk(tmp_path, monkeypatch):
    archive = fill(tmp_path, map(document, (1, 2, 3)))
    oldest = archive / list_runs(archive, None)[0].path

    def fsync(_):
        if oldest.exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    prune(archive, Policy(keep=1))
    assert verify(archive) == (1, [])


@posix
@pytest.mark.parametrize(("room", "kept"), [(100, 1), (5000, 2)])
def test_a_write_that_the_system_cuts_short_is_reported(tmp_path, room, kept):
    import resource

    archive = fill(tmp_path / "archive", [document(1)])
    index = (archive / "index.html").read_bytes()
    done = run_cli(
        *("archive", "add", save(tmp_path, 2), "--dir", archive),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert done.returncode == 3 and "cannot be written" in done.stderr
    assert ("The report itself is kept" in done.stderr) == (kept == 2)
    assert len(list_runs(archive, None)) == kept and (archive / "index.html").read_bytes() == index
