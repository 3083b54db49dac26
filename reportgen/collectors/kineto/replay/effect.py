"""The form in which an action says what it does to the operations of the replayed steps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reportgen.collectors.kineto.facts import Place
from reportgen.collectors.kineto.replay import Change
from reportgen.collectors.kineto.replay.sequence import Operation

_MOST_PLACES = 12


class Proposal(NamedTuple):
    change: Change
    line: str
    """The code to write. It is empty where no one line does it."""
    where: str
    assumes: str
    at_best: bool = False
    """The change is more than the action can reach, so its gain is an upper limit."""
    places: Mapping[str, tuple[Place, ...]] = {}
    """By diagnosis."""


class Waste(NamedTuple):
    """Operations that a diagnosis found to be one case of its fault."""

    operations: Sequence[Operation]
    what: str
    traffic: tuple[float, float] | None = None
    """In bytes, today and without the fault."""
    reason: str = ""
    cause: str = ""
    op: str = ""
    """These go to its `Place`."""

    @property
    def time(self) -> float:
        return sum(each.time for each in self.operations)


@dataclass
class Effect:
    times: dict[int, float] = field(default_factory=dict)
    """The new time of each operation, by position. One with 0 is no longer launched."""
    host: dict[int, float] = field(default_factory=dict)
    """What the host's work for each is multiplied by."""
    cured: list[tuple[Waste, float]] = field(default_factory=list)

    def cure(self, waste: Waste, time: float, kept: Sequence[Operation] | None = None) -> None:
        """Its operations now take `time`. Those that are not `kept` are no longer called; by default all are kept."""
        group = waste.operations
        if kept is not None:
            for each in group:
                self.times[each.position] = 0
            # The first calls stay on the host, because the code that leads up to the group is theirs.
            for each in group[len(kept) :]:
                self.host[each.position] = 0
        kept = group if kept is None else kept
        before = sum(each.time for each in kept) or 1
        for each in kept:
            self.times[each.position] = time * each.time / before
        self.cured.append((waste, time))

    def places(self, steps: float) -> tuple[Place, ...]:
        """For one step, the largest savings first. The rest are summed in a last one."""
        alike: dict[tuple[str, str, str], list[tuple[Waste, float]]] = defaultdict(list)
        for waste, time in self.cured:
            at = waste.operations[0].at
            alike[at.module, at.source, waste.what].append((waste, time))
        ranked = sorted(alike.items(), key=lambda item: sum(time - waste.time for waste, time in item[1]))
        if len(rest := ranked[_MOST_PLACES:]) > 1:
            unnamed = [(Waste(*waste[:3]), time) for _, cured in rest for waste, time in cured]
            ranked[_MOST_PLACES:] = [(("", "", f"{len(rest):,} other places"), unnamed)]
        return tuple(_place(*key, cured, steps) for key, cured in ranked)


def _place(module: str, source: str, what: str, cured: Sequence[tuple[Waste, float]], steps: float) -> Place:
    def each_step(total: float) -> float:
        return round(total / steps, 3)

    first, traffic = cured[0][0], [waste.traffic for waste, _ in cured if waste.traffic]
    return Place(
        module,
        source,
        what,
        count=each_step(len(cured)),
        kernels=each_step(sum(each.kernels for waste, _ in cured for each in waste.operations)),
        time_us=each_step(sum(waste.time for waste, _ in cured) / 1000),
        fixed_us=each_step(sum(time for _, time in cured) / 1000),
        size_bytes=each_step(sum(before for before, _ in traffic)) if traffic else None,
        fixed_bytes=each_step(sum(after for _, after in traffic)) if traffic else None,
        reason=first.reason,
        cause=first.cause,
        op=first.op,
    )
