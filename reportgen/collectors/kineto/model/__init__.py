"""What belongs to what in one rank's trace: nesting, launches, steps, modules, source lines and operations."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.device import any_busy, device_uses, gaps_between, idle_time
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.operations import Operations
from reportgen.collectors.kineto.model.steps import Hints
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.read.arrays import sums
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


class RankModel:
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
        self.run = run = Linked(self.trace, hints)
        self.origin = Origin.of(run, source.file)
        self.uses = device_uses(run)
        self.busy = any_busy(self.uses)
        self.gaps = [gaps_between(run, rows) for rows in run.devices.values()]
        self.idle = [
            idle_time(run, rows, use.busy, gaps)
            for rows, use, gaps in zip(run.devices.values(), self.uses, self.gaps, strict=False)
        ]
        self.inclusive_device = run.tree.with_descendants(
            sums(run.work_host, run.work_time, len(run.trace.host))
        )
        """For each host event, the time of the work that was launched anywhere inside it."""
        graphs = [Origin.of(Linked(corrected(each)[0], Hints()), file) for file, each in captures.items()]
        self.operations = Operations(self.origin, graphs, options.costs)
        self.known: dict[object, Any] = {}


def once(compute: Callable[[RankModel], Result]) -> Callable[[RankModel], Result]:
    """For what several tables need. The result must not refer to the model, or the cycle would keep it in memory."""

    @wraps(compute)
    def remembered(rank: RankModel) -> Result:
        if compute not in rank.known:
            rank.known[compute] = compute(rank)
        found: Result = rank.known[compute]
        return found

    return remembered
