"""Runs torch's profiler over some steps."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from reportgen.capture.devices import cupti_teardown, devices, devices_in_use, synchronize

# Python stacks are left out, because tracing every call makes a step much slower.
_ARGUMENTS = {"record_shapes": True, "profile_memory": True}
_LOG_LEVEL, _NO_LOG = "KINETO_LOG_LEVEL", "6"


def is_profiling() -> bool:
    return bool(torch._C._autograd._profiler_enabled() or torch.autograd.profiler._is_profiler_enabled)


def rank_and_world_size() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)


class StepProfiler:
    """It starts at once, with the step `number`. `is_warm` says that earlier steps show which device is in use."""

    def __init__(
        self, number: int, arguments: dict[str, Any], *, is_warm: bool = True, is_quiet: bool = False
    ) -> None:
        self.number, self.steps_done = number, 0
        kinds = torch.profiler.ProfilerActivity
        used = devices("is_initialized" if is_warm else "is_available")
        activities = [kinds.CPU, *(getattr(kinds, name.upper()) for name in used)]
        self._profiler: Any = torch.profiler.profile(**{"activities": activities, **_ARGUMENTS, **arguments})
        with warnings.catch_warnings(), _quiet_kineto() if is_quiet else nullcontext():
            # torch warns about cycles after the first. There are none.
            warnings.simplefilter("ignore", UserWarning)
            self._profiler.prepare_trace()
        # The first range and the first launch under a profiler are slow, and must not be the step's.
        with torch.profiler.record_function("warm-up"):
            for name in devices_in_use():
                torch.zeros(1, device=name)
        synchronize()
        older = [torch.empty(1, device="cpu")] if is_quiet else []
        self._profiler.start_trace()
        if older:
            # torch warns of the first block that it sees freed but not allocated, and then of one in a thousand.
            with _without_error_output():
                older.clear()
        self._begin_step()

    def step(self) -> None:
        self._end_step()
        self.number, self.steps_done = self.number + 1, self.steps_done + 1
        self._begin_step()

    def stop(self, *, step_is_done: bool) -> None:
        # On a GPU that has failed, the teardown would crash the process at its exit.
        teardown: AbstractContextManager[None] = nullcontext()
        try:
            synchronize()
            teardown = cupti_teardown()
        finally:
            self._end_step()
            self.steps_done += step_is_done
            with teardown:
                self._profiler.stop_trace()

    def export(self, path: Path) -> None:
        """As plain JSON, because torch compresses at the slowest level."""
        self._profiler.export_chrome_trace(str(path))

    def _begin_step(self) -> None:
        self._range: Any = torch.profiler.record_function(f"ProfilerStep#{self.number}")
        self._range.__enter__()  # type: ignore[no-untyped-call]

    def _end_step(self) -> None:
        self._range.__exit__(None, None, None)


@contextmanager
def _quiet_kineto() -> Iterator[None]:
    """Kineto reads its level when it is first prepared."""
    is_ours = _LOG_LEVEL not in os.environ
    os.environ.setdefault(_LOG_LEVEL, _NO_LOG)
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_LOG_LEVEL]


@contextmanager
def _without_error_output() -> Iterator[None]:
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
