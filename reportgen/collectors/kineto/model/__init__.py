"""What belongs to what in one rank's trace: nesting, launches, steps, modules, source lines and operations."""

from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.device import (
    Gaps,
    IdleTime,
    Use,
    any_busy,
    device_uses,
    gaps_between,
    idle_time,
)
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.operations import Operations
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.model.steps import Hints
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.read.arrays import Array, pick, sums
from reportgen.collectors.kineto.read.disk import InStages, set_aside
from reportgen.collectors.kineto.read.impossible import corrected
from reportgen.collectors.kineto.read.trace import Trace

Result = TypeVar("Result")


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
    ) -> None:
        self.trace, self.corrections = corrected(trace)
        self.source, self.options = source, options
        self.run = Linked(self.trace, hints)
        self.origin = Origin.of(self.run, source.file)
        self._captures = captures
        self.known: dict[object, Any] = {}

    # These wait for their first use, so that two threads can share the work.
    @cached_property
    def operations(self) -> Operations:
        graphs = [
            Origin.of(Linked(corrected(each)[0], Hints()), file) for file, each in self._captures.items()
        ]
        return Operations(self.origin, graphs, self.options.costs)

    @cached_property
    def uses(self) -> list[Use]:
        return device_uses(self.run)

    @cached_property
    def busy(self) -> Intervals:
        return any_busy(self.uses)

    @cached_property
    def gaps(self) -> list[Gaps]:
        return [gaps_between(self.run, rows) for rows in self.run.devices.values()]

    @cached_property
    def idle(self) -> list[IdleTime]:
        return [
            idle_time(self.run, rows, use.busy, gaps)
            for rows, use, gaps in zip(self.run.devices.values(), self.uses, self.gaps, strict=False)
        ]

    @cached_property
    def inclusive_device(self) -> Array:
        """For each host event, the time of the work that was launched anywhere inside it."""
        return _inclusive_device(self.run)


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
