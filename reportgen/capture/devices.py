"""What recording asks of an accelerator: waiting for it, letting go of it, and the state of its memory."""

import mmap
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_DEVICES = ("cuda", "xpu", "mtia")
_TEARDOWN = "TEARDOWN_CUPTI"
_TEARDOWN_CALLS = 10
_TEARDOWN_PAUSE_SECONDS = 0.03
_MOST_MEMORY_EVENTS = 200_000


def devices(question: str = "is_initialized") -> list[str]:
    """The kinds of device that torch can profile, and whose module answers yes. ROCm goes by `cuda`."""
    activities = torch.profiler.supported_activities()  # type: ignore[no-untyped-call]
    supported = {activity.name.lower() for activity in activities}
    return [name for name in _DEVICES if name in supported and getattr(getattr(torch, name), question)()]


def devices_in_use() -> list[str]:
    """By torch's names, such as `cuda:1`."""
    return [
        name for kind in devices() for name in (map("cuda:{}".format, gpus()) if kind == "cuda" else [kind])
    ]


def synchronize() -> None:
    for name in devices_in_use():
        getattr(torch, name.partition(":")[0]).synchronize(name)


def uses_cuda() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def gpus() -> list[int]:
    """Those with tensors, the fullest first.

    After `model.to("cuda:1")` the current device is still the first. A call there would take memory on that GPU too.
    """
    indexes = range(torch.cuda.device_count() if _allocator() != "pluggable" else 0)
    peaks = {index: _allocated(index)["peak"] for index in indexes}
    return sorted(filter(peaks.get, peaks), key=lambda index: -peaks[index]) or [torch.cuda.current_device()]


def _allocator() -> str:
    """Only torch's native one has a history, and one that the user plugs in has no figures at all."""
    return torch.cuda.get_allocator_backend() if uses_cuda() else ""


def _allocated(index: int) -> dict[str, int]:
    return dict(torch.cuda.memory_stats_as_nested_dict(index)["allocated_bytes"]["all"])


def is_capturing_graph() -> bool:
    return uses_cuda() and torch.cuda.is_current_stream_capturing()


def memory_in_use() -> tuple[str, int, int]:
    """Whose memory, with its bytes now and at most so far. Without a GPU it is the process's, where Linux tells."""
    if _allocator() not in ("", "pluggable"):
        allocated = _allocated(gpus()[0])
        return "cuda", allocated["current"], allocated["peak"]
    with suppress(OSError):
        size = int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
        return "host", size, size
    return "host", 0, 0


@contextmanager
def cupti_teardown() -> Iterator[None]:
    """Goes around the profiler's stop. CUPTI otherwise stays attached, and slows every later kernel launch."""
    # Before CUDA 12.6 a teardown can crash CUDA graphs. If the variable is set, the user or torch has chosen.
    version = tuple(map(int, (torch.version.cuda or "0").split(".")[:2]))
    if not uses_cuda() or version < (12, 6) or _TEARDOWN in os.environ:
        yield
        return
    os.environ[_TEARDOWN] = "1"
    try:
        yield
        # CUPTI detaches at a later CUDA call. Without one, the process hangs at exit, or the next trace is empty.
        for _ in range(_TEARDOWN_CALLS):
            synchronize()
            time.sleep(_TEARDOWN_PAUSE_SECONDS)
    finally:
        del os.environ[_TEARDOWN]


def has_history() -> bool:
    return _allocator() == "native" and torch._C._cuda_isHistoryEnabled()


class MemoryHistory:
    """The allocator's events and their stacks. It slows the host, so no timed or traced step may have it on."""

    def __init__(self) -> None:
        self.is_on = False

    def start(self) -> None:
        # A history that the user's code started is not ours to change or to stop.
        if _allocator() == "native" and not has_history():
            torch.cuda.memory._record_memory_history(stacks="python", max_entries=_MOST_MEMORY_EVENTS)
            self.is_on = True

    def stop(self) -> None:
        if self.is_on:
            self.is_on = False
            torch.cuda.memory._record_memory_history(enabled=None)


def is_out_of_memory(error: BaseException | None) -> bool:
    return isinstance(error, torch.OutOfMemoryError)


def write_snapshot(path: Path) -> bool:
    """Writes what `torch.cuda.memory._dump_snapshot` would, and each card's size. False if there is none to write."""
    if _allocator() != "native":
        return False
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    snapshot = torch.cuda.memory._snapshot()
    temporary = path.with_name(f".{path.name}")
    temporary.write_bytes(pickle.dumps(snapshot | {"device_capacity": [each.total_memory for each in cards]}))
    temporary.replace(path)
    return True
