"""What belongs to what in one rank's trace: nesting, launches, steps, modules, source lines and operations."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.device import any_busy, device_uses, gaps_between, idle_time
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.operations import Operations
from reportgen.collectors.kineto.model.steps import Hints
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.read.arrays import Array, pick, sums
from reportgen.collectors.kineto.read.disk import InStages, set_aside, uses_disk
from reportgen.collectors.kineto.read.impossible import corrected
from reportgen.collectors.kineto.read.trace import Trace

Result = TypeVar("Result")
Other = TypeVar("Other")
_WORTH_A_THREAD_EVENTS = 500_000
"""From here on most of the time goes to numpy, which lets another thread run."""


class Source(NamedTuple):
    """Where one rank's events come from, and its place in the job."""

    file: str
    label: str
    """Of the rank within a merged file."""
    rank: int
    cycle: str
    replica: tuple[int, int]
    """Its pipeline stage and data-parallel replica, as far as names tell."""
    world: int
    """Tells apart replicas that each number their process groups alike."""

    @property
    def name(self) -> str:
        return f"{self.file} [{self.label}]" if self.label else self.file


class RankModel(InStages):
    """What every table is computed from."""

    def __init__(
        self,
        trace: Trace,
        source: Source,
        hints: Hints,
        options: KinetoOptions,
        captures: Mapping[str, Trace],
        cores: int = 1,
    ) -> None:
        self.trace, self.corrections = corrected(trace)
        self.source, self.options, self._cores = source, options, cores
        self.run = Linked(self.trace, hints)
        self.known: dict[object, Any] = {}
        self.together(self._measure_devices, lambda: self._find_operations(captures))

    def _measure_devices(self) -> None:
        run = self.run
        self.uses = device_uses(run)
        self.busy = any_busy(self.uses)
        self.gaps = [gaps_between(run, rows) for rows in run.devices.values()]
        self.idle = [
            idle_time(run, rows, use.busy, gaps)
            for rows, use, gaps in zip(run.devices.values(), self.uses, self.gaps, strict=False)
        ]
        self.inclusive_device = _inclusive_device(run)
        """For each host event, the time of the work that was launched anywhere inside it."""

    def _find_operations(self, captures: Mapping[str, Trace]) -> None:
        self.origin = Origin.of(self.run, self.source.file)
        graphs = [Origin.of(Linked(corrected(each)[0], Hints()), file) for file, each in captures.items()]
        self.operations = Operations(self.origin, graphs, self.options.costs)

    def together(self, first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
        """For two that need nothing from each other. With columns on disk, only one at a time may hold its own."""
        if self._cores < 2 or self.trace.tallies.events < _WORTH_A_THREAD_EVENTS or uses_disk():
            return first(), second()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(first)
            other = second()
            return running.result(), other


def _inclusive_device(run: Linked) -> Array:
    """While a range waits in `backward()`, autograd launches its work from a thread of its own."""
    host = run.trace.host
    time = run.tree.with_descendants(sums(run.work_host, run.work_time, len(host)))
    backward = np.flatnonzero(pick(run.host_backward, run.work_host) >= 0)
    backward = backward[np.argsort(run.work_launched[backward], kind="stable")]
    callers = [lane for lane in run.driving_lanes if lane not in host.lane[run.work_host[backward]]]
    rows = np.flatnonzero(run.is_annotation & np.isin(host.lane, callers))
    so_far, launched = np.append(0, np.cumsum(run.work_time[backward])), run.work_launched[backward]
    time[rows] += (
        so_far[np.searchsorted(launched, host.end[rows])]
        - so_far[np.searchsorted(launched, host.start[rows])]
    )
    return time


def once(compute: Callable[[RankModel], Result]) -> Callable[[RankModel], Result]:
    """For what several tables need. The result must not refer to the model, or the cycle would keep it in memory."""

    @wraps(compute)
    def remembered(rank: RankModel) -> Result:
        if compute not in rank.known:
            rank.known[compute] = compute(rank)
            set_aside(rank)
        found: Result = rank.known[compute]
        return found

    return remembered
