"""`executor: dask`, against a scheduler and workers that these tests start on the loopback address."""

import random
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from reportgen.collectors.kineto.job import cluster
from reportgen.errors import ReportgenError
from tests.kineto.random_traces import random_events
from tests.kineto.writing import read, report_of, save_ranks

distributed = pytest.importorskip("distributed")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None}

DIES_IN_ITS_SECOND_TASK = """
import os
from reportgen.collectors.kineto.job import tasks

def summarise(*arguments, first=[tasks.summarise]):
    return first.pop()(*arguments) if first else os.kill(os.getpid(), 9)

tasks.summarise = summarise
"""
SEES_NO_TRACES = """
from pathlib import Path
Path.exists = lambda path, exists=Path.exists: path.suffix != ".json" and exists(path)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    return save_ranks(tmp_path / "job", [random_events(random.Random(rank)) for rank in range(24)])


@pytest.fixture
def scheduler():
    options = {"protocol": "tcp", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, **LOOPBACK, **options) as running:
        yield running


@pytest.fixture
def start_workers(scheduler, tmp_path):
    """`start_workers(code, …)` starts a worker process for each, which runs that code first."""
    with ExitStack() as stack:

        def start(*preloads):
            command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
            command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
            command += ["--no-nanny", "--nthreads", "1", "--local-directory", str(tmp_path)]
            workers = []
            for number, code in enumerate(preloads):
                (script := tmp_path / f"preload{number}.py").write_text(code, encoding="utf-8")
                workers.append(stack.enter_context(subprocess.Popen([*command, "--preload", script])))
                stack.callback(workers[-1].kill)
            scheduler.wait_for_workers(len(workers), timeout=120)
            return workers

        yield start


def test_a_cluster_that_loses_a_worker_midway_gives_the_same_bytes(folder, scheduler, start_workers):
    imported = "import reportgen.collectors.kineto.job.tasks"
    survivor, victim = start_workers(imported, DIES_IN_ITS_SECOND_TASK)
    report = report_of(folder, executor="dask", scheduler=scheduler.scheduler_address)
    assert (survivor.poll(), victim.poll()) == (None, -signal.SIGKILL)
    assert report.html() == report_of(folder).html()


def test_without_an_address_a_local_cluster_gives_the_same_bytes(folder):
    assert report_of(folder, jobs=2, executor="dask").html() == report_of(folder).html()


@pytest.mark.parametrize(
    ("preload", "said"),
    [
        (DIES_IN_ITS_SECOND_TASK, "had no worker for 2 s"),
        ("import reportgen; reportgen.__version__ = '0.0'", "has reportgen 0.0; install"),
        (SEES_NO_TRACES, "rank0.json: a Dask worker cannot see it; put"),
    ],
    ids=["dead", "other version", "no shared disk"],
)
def test_a_cluster_that_cannot_do_the_work_says_why(folder, scheduler, start_workers, preload, said):
    start_workers(preload)
    with pytest.raises(ReportgenError, match=said):
        read(folder, executor="dask", scheduler=scheduler.scheduler_address, worker_timeout=2)


def test_an_adaptive_cluster_without_workers_starts_one(folder):
    options = {"protocol": "tcp", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, processes=False, **LOOPBACK, **options) as adaptive:
        adaptive.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        assert not adaptive.workers
        report = report_of(
            folder, executor="dask", scheduler=adaptive.scheduler_address, worker_timeout="1 min"
        )
    assert report.html() == report_of(folder).html()


def test_a_cluster_that_never_gets_a_worker_names_the_timeout(folder, scheduler):
    with pytest.raises(
        ReportgenError, match=r"had no worker for 0\.2 s; start some, or raise `worker_timeout`"
    ):
        read(folder, executor="dask", scheduler=scheduler.scheduler_address, worker_timeout=0.2)


def test_a_scheduler_that_does_not_answer_is_named(folder, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ReportgenError, match=f"{address} did not answer"):
            read(folder, executor="dask", scheduler=address)


def test_without_dask_the_error_names_the_library(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ReportgenError, match="pip install distributed"):
        read(folder, executor="dask")
