"""Profiles some steps of a loop that the user owns, and writes one trace for each rank."""

import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reportgen.capture.trace_file import write_trace
from reportgen.core.units import counted
from reportgen.errors import InputError, ReportgenError, UsageError, reason

if TYPE_CHECKING:
    from reportgen.capture.profiler import StepProfiler

_OUR_FILES = re.compile(r"rank([0-9]+)\.(json\.gz|snapshot\.pickle)")
_SECONDS_TO_WAIT_FOR_RANKS = 120
# A step that took longer than this many times a profiled one was still warming up.
_SLOWEST_WARM_STEP = 1.1


def record(
    folder: str | PathLike[str], steps: int = 5, *, warmup: int = 2, snapshot: bool = False, **arguments: Any
) -> "Recording":
    """For `with reportgen.record("traces") as recording:` around a loop. End each step with `recording.step()`.

    It times `warmup` steps, records the next `steps`, writes `folder/rankN.json.gz`, and then stays idle.
    With `snapshot`, it follows CUDA's memory for `steps` more, and writes `folder/rankN.snapshot.pickle`.
    `arguments` go to `torch.profiler.profile`, such as `with_stack=True`.
    """
    return Recording(Path(folder), steps, warmup, arguments, snapshot=snapshot)


class Recording:
    """After its steps it is an input of `quick`, which then reads the traces of all ranks."""

    def __init__(
        self,
        folder: Path,
        steps: int,
        warmup: int,
        arguments: dict[str, Any],
        *,
        snapshot: bool = False,
        all_ranks: bool = True,
    ) -> None:
        for name, value, least in (("steps", steps, 1), ("warmup", warmup, 0)):
            if not isinstance(value, int) or value < least:
                raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}")
        if own := arguments.keys() & {"schedule", "on_trace_ready"}:
            raise UsageError(f"reportgen sets `{min(own)}` itself; use `steps` and `warmup`")
        if not find_spec("torch"):
            raise InputError("profiling needs torch, which is not installed; run `pip install torch`")
        self.folder = folder.expanduser().absolute()
        self.rank, self.ranks = 0, 1
        self._steps, self._warmup, self._arguments = steps, warmup, arguments
        self._wants_snapshot, self._all_ranks = snapshot, all_ranks
        self._steps_done = 0
        self._profiler: StepProfiler | None = None
        self._is_open = self._is_written = self._has_snapshot = False

    @property
    def path(self) -> Path:
        """The trace of this rank."""
        return self._path_of(self.rank)

    @property
    def snapshot(self) -> Path | None:
        """The memory snapshot of this rank, if one was written."""
        return self._snapshot_path if self._has_snapshot else None

    def __enter__(self) -> Self:
        from reportgen.capture import clock, compiles, devices, profiler

        if self._all_ranks:
            self.rank, self.ranks = profiler.rank_and_world_size()
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            # It tells the other ranks that a trace which is there now comes from an earlier run.
            self._mark_of(self.rank).touch()
        self._steps_done, self._is_open, self._is_written, self._has_snapshot = 0, True, False, False
        self._compile_log, self._history = compiles.CompileLog(), devices.MemoryHistory()
        self._earlier_compiles = self._compile_log.news(None)
        self._compiles: list[dict[str, Any]] = []
        self._clock = clock.StepClock[str]()
        if self._warmup:
            # The first step is never timed, and is where memory most often runs out.
            self._history.start()
        else:
            self._start()
        return self

    def step(self) -> None:
        if not self._is_open:
            raise UsageError("call step() inside the block `with reportgen.record(folder) as recording:`")
        self._steps_done = done = self._steps_done + 1
        last = self._warmup + self._steps
        if done <= last:
            news = self._compile_log.news(self._profiler.number if self._profiler else None)
            self._compiles += news
            self._clock.end_step("profiled" if self._profiler else "cold" if news or done == 1 else "plain")
        if done == 1:
            self._history.stop()
            self._clock.restart()
        if done == self._warmup:
            self._start()
        elif self._profiler and done < last:
            self._profiler.step()
        elif done == last:
            self._finish(step_is_done=True)
            if self._wants_snapshot:
                self._history.start()
        elif done == last + self._steps and self._wants_snapshot:
            self._write_snapshot()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        from reportgen.capture.devices import has_history, is_out_of_memory

        self._is_open = False
        try:
            # A last state without a history would say less than the snapshot that is there.
            is_wanted = self._wants_snapshot or is_out_of_memory(error)
            if is_wanted and (not self._has_snapshot or (is_out_of_memory(error) and has_history())):
                self._write_snapshot()
            if self._profiler:
                self._finish(step_is_done=False)
        except Exception as own:
            if error is None:
                raise
            error.add_note(f"reportgen could not write what it had recorded: {own}")
        finally:
            self._history.stop()
            if self.ranks == 1:
                self._mark_of(self.rank).unlink(missing_ok=True)
        if error and is_out_of_memory(error) and self.snapshot:
            error.add_note(f"reportgen wrote a memory snapshot; see `reportgen quick {self.snapshot}`")
        if error is None and self._steps_done < self._warmup + self._steps:
            what = counted(self._steps_done - self._warmup, "step") if self._is_written else "no trace"
            warnings.warn(f"reportgen wrote {what}: {self._why_too_few_steps()}", stacklevel=2)

    def traces(self) -> list[Path]:
        """Those of all ranks. It waits for ranks that are still writing, without using the process group."""
        if not self._is_written:
            raise InputError(f"there is no trace: {self._why_too_few_steps()}")
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_RANKS
        while len(ready := list(filter(self._is_ready, range(self.ranks)))) < self.ranks:
            if time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        return list(map(self._path_of, ready))

    def _is_ready(self, rank: int) -> bool:
        return rank == self.rank or (self._path_of(rank).exists() and not self._mark_of(rank).exists())

    def _start(self) -> None:
        from reportgen.capture.profiler import StepProfiler, is_profiling

        if is_profiling():
            raise UsageError("another profiler is running, and torch allows only one; end it first")
        self._profiler = StepProfiler(min(self._warmup, 1), self._arguments, is_warm=self._warmup > 0)
        self._clock.restart()

    def _finish(self, *, step_is_done: bool) -> None:
        profiler, self._profiler = self._profiler, None
        assert profiler
        profiler.stop(step_is_done=step_is_done)
        if not profiler.steps_done:
            return
        times = self._clock.finished()
        profiled_us = max((us for kind, us in times if kind == "profiled"), default=0)
        plain_us = [us for kind, us in times if kind == "plain" and us <= _SLOWEST_WARM_STEP * profiled_us]
        with self._writing(), tempfile.TemporaryDirectory(prefix=".reportgen-", dir=self.folder) as scratch:
            profiler.export(export := Path(scratch, "trace.json"))
            write_trace(
                export,
                self.path,
                unprofiled_us=plain_us,
                compiles=self._compiles,
                earlier_compiles=self._earlier_compiles,
                unfinished_step=None if step_is_done else profiler.number,
            )
            self._is_written = True
            self._remove_old_files()

    def _write_snapshot(self) -> None:
        from reportgen.capture.devices import write_snapshot

        with self._writing():
            self._has_snapshot = write_snapshot(self._snapshot_path)
        self._history.stop()

    def _remove_old_files(self) -> None:
        """What an earlier run left of this rank, or of a rank that no longer exists, would join this run's."""
        for path in self.folder.iterdir():
            found = _OUR_FILES.fullmatch(path.name)
            if found and (int(found[1]) >= self.ranks or (path == self._snapshot_path and not self.snapshot)):
                path.unlink(missing_ok=True)
        self._mark_of(self.rank).unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ReportgenError(f"{self.folder}: cannot be written: {reason(error)}") from None

    def _path_of(self, rank: int) -> Path:
        return self.folder / f"rank{rank}.json.gz"

    def _mark_of(self, rank: int) -> Path:
        return self.folder / f".rank{rank}.recording"

    @property
    def _snapshot_path(self) -> Path:
        return self.folder / f"rank{self.rank}.snapshot.pickle"

    def _why_too_few_steps(self) -> str:
        return (
            f"step() was called {counted(self._steps_done, 'time')}, and warmup={self._warmup} with "
            f"steps={self._steps} needs {self._warmup + self._steps}; run more steps, or lower those two"
        )
