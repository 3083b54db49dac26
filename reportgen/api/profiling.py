"""A report of a step function, in one call."""

import gzip
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from reportgen.api.inputs import quick
from reportgen.api.recording import Recording
from reportgen.api.report import Report
from reportgen.config.settings import Settings
from reportgen.errors import UsageError

_QUICK_KEYS = {"metrics", *Settings.__struct_fields__}
# Other threads matter if they use this share of the CPU time, or run this share of the operators.
_SHARE_OF_OTHER_THREADS = 0.1


def profile(
    step: Callable[[], object], steps: int = 5, *, warmup: int = 2, snapshot: bool = False, **keys: Any
) -> Report:
    """Calls `step()` `warmup` times, profiles `steps` more calls, and returns their report.

    `snapshot` adds a section on CUDA's memory, from `steps` further calls.
    `keys` are those of `quick`, such as `baseline` and `budgets`, or arguments of `torch.profiler.profile`,
    such as `with_stack`. Under `torchrun` each rank gets a report of itself; `record` gives one of all ranks.
    """
    if not callable(step):
        raise UsageError(f"step must be a function, not a {type(step).__name__}; pass `step`, not `step()`")
    settings = {key: keys.pop(key) for key in _QUICK_KEYS & keys.keys()}
    folder = Path(tempfile.mkdtemp(prefix="reportgen-"))

    def recorded(name: str, arguments: dict[str, Any]) -> Recording:
        with Recording(
            folder / name, steps, warmup, arguments, snapshot=snapshot, all_ranks=False
        ) as recording:
            for _ in range(warmup + steps * (2 if snapshot else 1)):
                step()
                recording.step()
        return recording

    is_kept = False
    try:
        with _OtherThreads() as others:
            recording = recorded("own", keys)
        if (others.have_worked or not _operators(recording)) and "experimental_config" not in keys:
            # torch can follow all threads, but then records no memory. So that is only the second choice.
            from torch._C._profiler import _ExperimentalConfig

            config = _ExperimentalConfig(profile_all_threads=True)
            whole = recorded("all", keys | {"experimental_config": config, "profile_memory": False})
            if _operators(recording) < (1 - _SHARE_OF_OTHER_THREADS) * _operators(whole):
                recording = whole
        return quick(recording, **settings)
    except BaseException:
        # The error's note names the snapshot.
        is_kept = any(folder.glob("*/*.pickle"))
        raise
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)


def _operators(recording: Recording) -> int:
    return gzip.decompress(recording.path.read_bytes()).count(b'"cpu_op"')


class _OtherThreads:
    """Notices whether Python threads other than the caller's start or work."""

    def __enter__(self) -> "_OtherThreads":
        self.have_worked = False
        self._before, self._own_before = _cpu_seconds(), time.thread_time()
        self._trace = threading.gettrace()
        threading.settrace(self._started)
        return self

    def __exit__(self, *_: object) -> None:
        threading.settrace(self._trace)
        others = sum(seconds - self._before.get(thread, 0) for thread, seconds in _cpu_seconds().items())
        self.have_worked |= others > _SHARE_OF_OTHER_THREADS * (time.thread_time() - self._own_before)

    def _started(self, *event: Any) -> Any:
        self.have_worked = True
        sys.settrace(self._trace)
        return self._trace and self._trace(*event)


def _cpu_seconds() -> dict[threading.Thread, float]:
    seconds = {}
    for thread in threading.enumerate():
        # macOS and Windows have no such clock.
        with suppress(AttributeError, OSError):
            if thread.ident and thread is not threading.current_thread() and thread.is_alive():
                seconds[thread] = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return seconds
