"""The cache's key, its entries and the hashing of inputs, each without a worker. test_cache.py has whole builds."""

import hashlib
import os
import stat
import sys
import threading
import time
from dataclasses import replace
from importlib import metadata

import pytest

from reportgen.collector import Job
from reportgen.core.limits import Limits
from reportgen.errors import InputError, UsageError
from reportgen.model import Input, Section
from reportgen.options import Options
from reportgen.pipeline import cache as caching
from reportgen.pipeline import digests
from reportgen.pipeline.cache import Cache, facts_key, user_cache
from reportgen.pipeline.digests import InputFiles
from reportgen.pipeline.worker import SectionResult, Task

INPUTS = [Input("a.txt", 3, "ab")]
RUNNING = threading.Event()


class Sized(Options, frozen=True):
    size: int = 1


def result(**versions):
    return SectionResult(Section("", "", "ok", (), {}, (), {"a": 1}), versions)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "deep" / "cache", 1 << 20)


@pytest.fixture
def task(tmp_path, monkeypatch):
    """Of a plug-in that is a package with a subpackage."""
    (tmp_path / "own" / "inner").mkdir(parents=True)
    for name in ("__init__.py", "inner/rules.py"):
        (tmp_path / "own" / name).write_bytes(b"")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("own")
    yield Task("own", "own.inner.rules:COLLECTOR", Sized(), Job(tmp_path))
    del sys.modules["own"]
    caching._code_digest.cache_clear()


def test_the_key_ignores_the_folder_and_the_number_of_cores(task, tmp_path):
    assert facts_key(replace(task, job=Job(tmp_path / "other", cores=8)), INPUTS) == facts_key(task, INPUTS)


def test_the_key_follows_the_inputs_the_options_the_limits_and_the_collector(task):
    keys = [
        facts_key(task, INPUTS),
        facts_key(task, [Input("a.txt", 3, "cd")]),
        facts_key(task, [Input("b.txt", 3, "ab")]),
        facts_key(replace(task, options=Sized(2)), INPUTS),
        facts_key(replace(task, job=replace(task.job, limits=Limits(items=5))), INPUTS),
        facts_key(replace(task, reference="own.inner.rules:OTHER"), INPUTS),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("package", ["own", "reportgen"])
def test_the_key_follows_the_code_of_the_plug_in_and_of_reportgen(task, tmp_path, monkeypatch, package):
    source = tmp_path / "own" / "inner" / "rules.py"
    if package == "reportgen":
        (tmp_path / "copy").mkdir()
        (source := tmp_path / "copy" / "rules.py").write_bytes(b"")
        monkeypatch.setattr(sys.modules["reportgen"], "__path__", [str(source.parent)])
    caching._code_digest.cache_clear()
    before = facts_key(task, INPUTS)
    source.write_bytes(b"LIMIT = 2")
    caching._code_digest.cache_clear()
    assert facts_key(task, INPUTS) != before


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [(caching, "__version__", "99"), (sys, "version", "4.0"), (metadata, "version", lambda name: "0.1")],
    ids=["reportgen", "Python", "numpy"],
)
def test_the_key_follows_versions(task, monkeypatch, module, name, value):
    before = facts_key(task, INPUTS)
    monkeypatch.setattr(module, name, value)
    assert facts_key(task, INPUTS) != before


@pytest.mark.parametrize(
    ("versions", "is_hit"),
    [
        ({}, True),
        ({"click": metadata.version("click")}, True),
        ({"click": metadata.version("click") + "+cpu"}, True),
        ({"click": "0.1"}, False),
        ({"click": metadata.version("click"), "jinja2": "0.1"}, False),
        ({"a-library-that-is-gone": "1"}, False),
    ],
)
def test_facts_are_used_only_with_the_libraries_that_made_them(cache, versions, is_hit):
    cache.keep_facts("key", result(**versions))
    assert cache.facts("key") == (result(**versions) if is_hit else None)


def test_a_missing_or_damaged_entry_is_a_miss(cache, tmp_path):
    assert (cache.facts("key"), cache.digest("key")) == (None, None)
    cache.keep_facts("key", result())
    (entry,) = (tmp_path / "deep" / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.facts("key") is None


def test_a_cache_that_cannot_be_written_raises_nothing(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file", 0)
    cache.keep_facts("key", result())
    cache.trim()
    assert cache.facts("key") is None


def test_only_its_owner_can_read_the_cache(cache, tmp_path):
    cache.keep_digest("stamp", "ab")
    assert stat.S_IMODE((tmp_path / "deep" / "cache").stat().st_mode) == 0o700


def test_trimming_keeps_what_was_used_last_and_exactly_fits(tmp_path):
    cache = Cache(tmp_path, 2 * 4096)
    (tmp_path / "notes.txt").write_bytes(b"x" * 50_000)
    for age, name in enumerate("abc"):
        known = set(tmp_path.iterdir())
        cache.keep_digest(name, name)
        (entry,) = set(tmp_path.iterdir()) - known
        os.utime(entry, (age, age))
    cache.digest("a")
    cache.trim()
    assert [cache.digest(name) for name in "abc"] == ["a", None, "c"] and (tmp_path / "notes.txt").exists()


def test_the_environment_places_and_sizes_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPORTGEN_CACHE_DIR", str(tmp_path))
    user_cache().keep_digest("stamp", "ab")
    user_cache().trim()
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setenv("REPORTGEN_CACHE_SIZE", "0")
    user_cache().trim()
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setenv("REPORTGEN_CACHE_SIZE", "large")
    with pytest.raises(UsageError, match="REPORTGEN_CACHE_SIZE"):
        user_cache()


@pytest.fixture
def job(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one")
    return Job(tmp_path, [tmp_path / "a.txt"])


def seconds_later(monkeypatch, seconds):
    now_ns = time.time_ns()
    monkeypatch.setattr(digests.time, "time_ns", lambda: now_ns + int(seconds * 1e9))


@pytest.mark.parametrize("size", [0, 3, (512 << 10) + 1])
def test_an_input_is_recorded_with_its_size_and_sha256(job, size):
    content = os.urandom(size)
    job.files[0].write_bytes(content)
    assert InputFiles(job, None).read(RUNNING) == (Input("a.txt", size, hashlib.sha256(content).hexdigest()),)


def test_a_missing_input_or_a_cancelled_build_gives_no_digest(job, cache, monkeypatch):
    seconds_later(monkeypatch, 60)
    (cancelled := threading.Event()).set()
    assert InputFiles(job, cache).read(cancelled) == (Input("a.txt", 3, ""),)
    assert InputFiles(job, cache).remembered() is None
    job.files[0].unlink()
    assert InputFiles(job, cache).read(RUNNING) == (Input("a.txt", 0, ""),)


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe: a pipe or device"):
        InputFiles(Job(tmp_path, [tmp_path / "pipe"]), None)


@pytest.mark.parametrize(("age_s", "is_remembered"), [(0, False), (60, True)])
def test_the_digest_of_a_file_that_was_just_written_is_not_trusted_later(
    job, cache, monkeypatch, age_s, is_remembered
):
    os.utime(job.files[0], (0, 0))
    seconds_later(monkeypatch, age_s)
    inputs = InputFiles(job, cache).read(RUNNING)
    assert InputFiles(job, cache).remembered() == (inputs if is_remembered else None)


def rewrite_with_the_old_date(path):
    before = path.stat()
    # The clock of a file system can be coarse.
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_is_hashed_again_only_if_it_was_touched(job, cache, monkeypatch):
    seconds_later(monkeypatch, 60)
    inputs = InputFiles(job, cache).read(RUNNING)
    with monkeypatch.context() as patch:
        patch.setattr(digests, "sha256", None)
        files = InputFiles(job, cache)
        assert files.read(RUNNING) == inputs and files.changed(inputs, RUNNING) is None
    rewrite_with_the_old_date(job.files[0])
    assert InputFiles(job, cache).remembered() is None
    assert InputFiles(job, cache).read(RUNNING)[0].sha256 == hashlib.sha256(b"two").hexdigest()


def test_a_change_is_noticed_in_any_input_and_whenever_it_happened(job, tmp_path):
    (second := tmp_path / "b.txt").write_bytes(b"one")
    job = replace(job, files=[*job.files, second])
    files = InputFiles(job, None)
    inputs = files.read(RUNNING)
    job.files[0].chmod(0o600)
    assert files.changed(inputs, RUNNING) is None
    rewrite_with_the_old_date(second)
    assert files.changed(inputs, RUNNING) == second

    # A worker may have read the old content before the new content was hashed.
    files = InputFiles(job, None)
    second.write_bytes(b"three")
    assert files.changed(files.read(RUNNING), RUNNING) == second
