"""Wall time and peak memory of a command with every process that it starts."""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

REPORTGEN = (sys.executable, "-m", "reportgen")
_SAMPLE_SECONDS = 0.02


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    """The largest sum of resident memory over the process tree, in 10^6 bytes. Shared pages count in each."""
    output: str
    cpu_seconds: float
    """Of all its processes, in user and system mode."""
    parents_mb: float
    """The peak of the command and its sections' workers, without the processes that those start."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.peak_mb:,.0f} MB"


def measure(
    command: Sequence[object],
    *,
    repeat: int = 1,
    ok: Sequence[int] = (0,),
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    memory: bool = True,
) -> Run:
    """The median time and the highest peak of `repeat` runs. `ok` lists the exit codes that are no failure.

    Watching the memory takes some of a core, which shows in a short run. Without `memory`, the peak is 0.
    """
    words = [str(part) for part in command]
    runs = [_once(words, ok, os.environ | dict(env or {}), cwd, memory) for _ in range(repeat)]
    return Run(
        statistics.median(run.seconds for run in runs),
        max(run.peak_mb for run in runs),
        runs[-1].output,
        statistics.median(run.cpu_seconds for run in runs),
        max(run.parents_mb for run in runs),
    )


def machine() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = psutil.virtual_memory().total / 2**30
    return f"{name}, {os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}"


def _once(command: list[str], ok: Sequence[int], env: dict[str, str], cwd: Path | None, memory: bool) -> Run:
    peak = parents_peak = 0
    done = threading.Event()
    start, cpu_before = time.perf_counter(), _children_cpu_seconds()
    process = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", env=env, cwd=cwd
    )

    def watch() -> None:
        nonlocal peak, parents_peak
        tree, parents, samples = [process], [process], 0
        while memory and not done.wait(_SAMPLE_SECONDS):
            # Listing children costs far more than reading their memory.
            if (samples := samples + 1) % 5 == 1:
                with suppress(psutil.Error):
                    tree = [process, *process.children(recursive=True)]
                    parents = [process, *process.children()]
            peak = max(peak, sum(map(_resident, tree)))
            parents_peak = max(parents_peak, sum(map(_resident, parents)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    output, _ = process.communicate()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    if process.returncode not in ok:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}:\n{output}")
    return Run(seconds, peak / 1e6, output, _children_cpu_seconds() - cpu_before, parents_peak / 1e6)


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _resident(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def run_from_options(run: Callable[[Path, int], None], description: str | None) -> None:
    """Gives `run` the folder for its inputs and the number of repeats, as the command line asks."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--folder", type=Path, help="keep the inputs here, and reuse them")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run((options.folder or Path(scratch)).resolve(), options.repeat)
