"""Times steps without waiting for the device."""

import time
from collections import deque
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from reportgen.capture.devices import gpus, uses_cuda

T = TypeVar("T")


class _Moment(NamedTuple):
    host_ns: int
    event: Any
    """On a GPU, an event in its queue. The host can be several steps ahead of the device."""
    device: int | None


class StepClock(Generic[T]):
    def __init__(self) -> None:
        self._start = _now(None)
        self._pending: deque[tuple[T, _Moment, _Moment]] = deque()

    def restart(self) -> None:
        """The next step begins now, so that our own work does not count."""
        self._start = _now(None)

    def end_step(self, step: T) -> None:
        start, self._start = self._start, _now(self._start.device)
        self._pending.append((step, start, self._start))

    def finished(self) -> list[tuple[T, float]]:
        """Each step that the device has finished since the last call, with its microseconds."""
        steps = []
        while self._pending:
            step, start, end = self._pending[0]
            on_device = start.event is not None
            if on_device and not (end.event.query() and start.event.query()):
                break
            self._pending.popleft()
            steps.append(
                (step, 1000 * start.event.elapsed_time(end.event) if on_device else _host_us(start, end))
            )
        return steps

    def rest(self) -> list[tuple[T, float]]:
        """At the end it waits for the device. If that has failed, the host's times must do."""
        with suppress(RuntimeError):
            if self._start.event is not None:
                self._start.event.synchronize()
            return self.finished()
        return [(step, _host_us(start, end)) for step, start, end in self._pending]


def _host_us(start: _Moment, end: _Moment) -> float:
    return (end.host_ns - start.host_ns) / 1000


def _now(device: int | None) -> _Moment:
    """Without a device it looks for one, which takes too long to do in every step."""
    if not uses_cuda():
        return _Moment(time.perf_counter_ns(), None, None)
    device = gpus()[0] if device is None else device
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(torch.cuda.current_stream(device))
    return _Moment(time.perf_counter_ns(), event, device)
