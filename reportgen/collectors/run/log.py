"""The file `run.json`, which `reportgen run` writes and this collector reads."""

from statistics import fmean
from typing import Literal

from reportgen.model import Record

Kind = Literal["plain", "first", "compile", "validation", "recorded"]
"""Only plain steps count for the step time. A recorded one ran under a profiler or with memory history."""


class RankLog(Record, frozen=True):
    rank: int
    steps: tuple[tuple[int, Kind, float], ...]
    """The number, the kind and the microseconds of each."""
    memory: tuple[tuple[int, str, int, int], ...]
    """After some steps: the number, the device, and the bytes in use then and at most so far."""
    workers: int = 0
    """Of its DataLoader."""
    waits_us: tuple[int, ...] = ()
    """How long each step waited for those."""

    def times_us(self, wanted: Kind) -> list[float]:
        return [us for _, kind, us in self.steps if kind == wanted]

    def waited_us(self, wanted: Kind) -> list[float]:
        return [us for (_, kind, _), us in zip(self.steps, self.waits_us, strict=False) if kind == wanted]

    def by_round(self, values: list[float]) -> list[float]:
        """Workers that are too slow deliver together, so one step waits for all. The median step would hide that.

        So each value here is the mean over one round of them. The first batches were ready early, and may be left out.
        """
        size = min(max(self.workers, 1), len(values) or 1)
        return [fmean(values[start : start + size]) for start in range(len(values) % size, len(values), size)]

    @property
    def paces_us(self) -> list[float]:
        return self.by_round(self.times_us("plain"))


class Trace(Record, frozen=True):
    first: int | None = None
    last: int | None = None
    is_settled: bool = True
    is_scripts: bool = False
    """It comes from the script's own profiler."""


class Crash(Record, frozen=True):
    error: str
    message: str
    place: str
    """The innermost line of the user's own code."""
    rank: int | None


class RunLog(Record, frozen=True):
    command: tuple[str, ...]
    exit_code: int
    """Minus the number of a signal that ended the script."""
    duration_us: int
    steps_by: str
    ranks: tuple[RankLog, ...]
    conditions: dict[str, str]
    trace: Trace | None = None
    crash: Crash | None = None
    faults: tuple[str, ...] = ()
    is_stopped: bool = False
    """`--stop` ended the script."""
    is_explained: bool = False
    """A memory snapshot has the history up to the failure, so its section gives the cure."""
