"""Times steps without waiting for the device."""

import time
from collections import deque
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from reportgen.capture.devices import uses_cuda

T = TypeVar("T")


class _Moment(NamedTuple):
    host_ns: int
    event: Any
    """On a GPU, an event in its queue. The host can be several steps ahead of the device."""
    device: int


class StepClock(Generic[T]):
    def __init__(self) -> None:
        self._start = _now()
        self._pending: deque[tuple[T, _Moment, _Moment]] = deque()

    def restart(self) -> None:
        """The next step begins now, so that our own work does not count."""
        self._start = _now()

    def end_step(self, step: T) -> None:
        start, self._start = self._start, _now()
        self._pending.append((step, start, self._start))

    def finished(self, *, all_steps: bool = False) -> list[tuple[T, float]]:
        """Each step that the device has finished since the last call, with its microseconds.

        With `all_steps`, the others follow with the host's time. The device is not asked, as it may have failed.
        """
        steps = []
        while self._pending:
            step, start, end = self._pending[0]
            on_device = start.event is not None and start.device == end.device and not all_steps
            if on_device and not (end.event.query() and start.event.query()):
                break
            self._pending.popleft()
            host_us = (end.host_ns - start.host_ns) / 1000
            steps.append((step, 1000 * start.event.elapsed_time(end.event) if on_device else host_us))
        return steps


def _now() -> _Moment:
    if not uses_cuda():
        return _Moment(time.perf_counter_ns(), None, -1)
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return _Moment(time.perf_counter_ns(), event, torch.cuda.current_device())
