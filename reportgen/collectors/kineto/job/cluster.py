"""Runs the ranks' tasks on a Dask cluster."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from reportgen.core.processes import in_order
from reportgen.core.version import __version__
from reportgen.errors import ReportgenError

Task = TypeVar("Task")
Result = TypeVar("Result")
PATIENCE_SECONDS = 30
"""How long the scheduler may take to answer."""
# An adaptive cluster sizes itself by the tasks that are waiting, so it must see more than it can run now.
_FEWEST_IN_FLIGHT = 64
_POLL_SECONDS = 1


def on_cluster(
    work: Callable[[Task], Result], tasks: Sequence[Task], scheduler: str, cores: int, worker_timeout_s: float
) -> Iterator[Result]:
    """The scheduler gives the tasks of a worker that dies to another."""
    try:
        import distributed
    except ImportError:
        raise ReportgenError("`executor: dask` needs Dask; run `pip install distributed`") from None
    dask: Any = distributed
    where = f"the Dask scheduler at {scheduler}" if scheduler else "the local Dask cluster"
    with ExitStack() as stack:
        try:
            address = scheduler or stack.enter_context(
                dask.LocalCluster(
                    n_workers=min(cores, len(tasks)),
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    memory_limit=0,
                    silence_logs=logging.ERROR,
                )
            )
            client = stack.enter_context(dask.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise ReportgenError(f"{where} did not answer ({error}); check `scheduler:`") from None
        cluster = _Cluster(client, where, worker_timeout_s)
        try:
            cluster.start()
            window = max(2 * sum(client.nthreads().values()), _FEWEST_IN_FLIGHT)
            yield from in_order(lambda task: cluster.submit(work, task), tasks, window)
        except dask.KilledWorker:
            raise ReportgenError(
                f"one trace killed several workers of {where}; give them more memory"
            ) from None
        except (OSError, dask.CancelledError) as error:
            raise ReportgenError(f"the connection to {where} was lost ({error}); run again") from None


@dataclass(frozen=True)
class _Cluster:
    client: Any
    where: str
    worker_timeout_s: float

    def start(self) -> None:
        """Waits for a first worker. An adaptive cluster starts none until there is a task, so this submits one."""
        self.wait_for(self.client.submit(int, pure=False))
        # A lambda is sent by value, so it also runs where reportgen is missing.
        found = self.client.run(lambda: __import__("reportgen").__version__, on_error="return")
        for version in found.values():
            self.check_version(version)

    def submit(self, work: Callable[[Task], Result], task: Task) -> "_Future":
        # A worker that joins later has not been checked, so each result says which version made it.
        future = self.client.submit(
            lambda work, task: (__import__("reportgen").__version__, work(task)), work, task, pure=False
        )
        return _Future(self, future)

    def check_version(self, version: object) -> None:
        if version != __version__:
            has = f"has reportgen {version}" if isinstance(version, str) else "cannot import reportgen"
            raise ReportgenError(
                f"a worker of {self.where} {has}; install reportgen {__version__} on every worker, "
                "from the same checkout or wheel as here"
            )

    def wait_for(self, future: Any) -> Any:
        """Gives up if the cluster stays without a worker. Dask itself would wait for ever."""
        while True:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
            try:
                self.client.wait_for_workers(1, timeout=self.worker_timeout_s)
            except TimeoutError:
                if not future.done():
                    raise ReportgenError(
                        f"{self.where} had no worker for {self.worker_timeout_s:g} s; start some, "
                        "or raise `worker_timeout` if the cluster is slow to start them"
                    ) from None


@dataclass(frozen=True)
class _Future:
    cluster: _Cluster
    future: Any

    def result(self) -> Any:
        version, result = self.cluster.wait_for(self.future)
        self.cluster.check_version(version)
        return result
