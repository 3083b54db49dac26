"""The operations of the replayed steps, one by one, and how an action's effect on them becomes a change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from reportgen.collectors.kineto.facts import Place
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.operations import Operations, Variant
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.arrays import Array, members, pick
from reportgen.collectors.kineto.replay import Change, Proposal
from reportgen.collectors.kineto.replay.window import Window, choose_window
from reportgen.collectors.kineto.tables.rooflines import peaks_for

SHORTEST_KERNEL_NS = 4000
"""What a product takes on a GPU however small it is."""
_LONGEST_PAUSE = 4
_MOST_PLACES = 12
_FIGURES = ("count", "kernels", "time_us", "fixed_us", "size_bytes", "fixed_bytes")


class Operation(NamedTuple):
    position: int
    variant: Variant
    time: float
    """In nanoseconds, like the other times."""
    kernels: int
    host_start: int
    """It includes the Python code that led to the call."""
    host_end: int
    called: str
    """The operator as the user's code called it: `aten::to`, where `variant` has `aten::copy_`."""
    module: str
    """The class of the innermost module that is not one of torch's own layers."""
    source: str
    scope: tuple[int, ...]
    """Equal for operations of one module, thread and pass."""
    optimizer_step: int
    math_attention: int
    """The host row of the call that it lies in, or -1. Likewise `optimizer_step`."""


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


@dataclass
class Effect:
    """What an action does to operations."""

    assumes: str
    at_best: bool = False
    times: dict[int, float] = field(default_factory=dict)
    """The new time of each, by position."""
    unlaunched: list[Operation] = field(default_factory=list)
    """Those that the host no longer calls."""
    places: dict[tuple[str, str, str], list[Place]] = field(default_factory=lambda: defaultdict(list))

    def merge(self, waste: Waste, time: float) -> None:
        """Its operations become one kernel that takes `time`, and only their longest call stays on the host."""
        self.shorten(waste, time)
        self.unlaunched += sorted(waste.operations, key=lambda each: each.host_end - each.host_start)[:-1]

    def shorten(self, waste: Waste, time: float) -> None:
        group = waste.operations
        before = sum(each.time for each in group)
        time = min(time, before)
        # The copies in a fused kernel keep none of its time, so that dropping them is not a second saving.
        computing = sum(each.time for each in group if each.variant.kind != "copy")
        for each in group:
            share = each.time / (before or 1)
            if 0 < time <= computing:
                share = 0 if each.variant.kind == "copy" else each.time / computing
            self.times[each.position] = time * share
        key, (size_bytes, fixed_bytes) = (
            (group[0].module, group[0].source, waste.what),
            waste.traffic or (0, 0),
        )
        figures = (
            1,
            sum(each.kernels for each in group),
            before / 1000,
            time / 1000,
            size_bytes,
            fixed_bytes,
        )
        self.places[key].append(Place(*key, *figures, waste.reason, waste.cause, waste.op))

    def places_per_step(self, steps: float) -> tuple[Place, ...]:
        """The largest savings first. The rest are summed in a last one."""
        ranked = sorted(
            map(_summed, self.places.values()), key=lambda place: (-place.saved_us, -place.kernels)
        )
        if len(rest := ranked[_MOST_PLACES:]) > 1:
            ranked[_MOST_PLACES:] = [
                _summed([Place("", "", f"{len(rest):,} other places", 0, 0, 0, 0), *rest])
            ]
        return tuple(
            replace(
                place,
                **{name: round(value / steps, 3) for name in _FIGURES if (value := getattr(place, name))},
            )
            for place in ranked
        )


def _summed(places: Sequence[Place]) -> Place:
    totals = {name: float(sum(getattr(place, name) or 0 for place in places)) for name in _FIGURES}
    return replace(places[0], **(totals if totals["size_bytes"] else totals | dict.fromkeys(_FIGURES[-2:])))


class Replayed:
    """The steps of one rank that are replayed. Diagnoses search them, and actions change them."""

    def __init__(self, rank: RankModel, window: Window, order: Array) -> None:
        """`order` holds all operations in the order of their launch."""
        self.rank, self.run, self.window, self.peaks = rank, rank.run, window, peaks_for(rank)
        self.schedule = schedule = window.schedule
        launched = rank.operations.launched[order]
        self.rows = order[(launched >= schedule.host_start) & (launched < schedule.host_end)]
        """The row in `rank.operations` of each operation of the sequence."""
        self.sequence = _in_order(rank.operations, self.rows)
        self.length = len(window.steps) * window.share
        """In steps."""
        self.host = Intervals(np.array([schedule.host_start]), np.array([schedule.host_end]))
        self.on_cpu = rank.run.device_kind == "cpu"

    @classmethod
    def of(cls, rank: RankModel) -> "Replayed | None":
        """None where no step has any work."""
        order = np.lexsort((rank.operations.started, rank.operations.launched))
        window = choose_window(rank.run, rank.operations.launched[order])
        return window and cls(rank, window, order)

    def proposal(self, effect: Effect) -> Proposal | None:
        if not effect.times:
            return None
        return Proposal(
            self.change(effect), effect.assumes, effect.at_best, effect.places_per_step(self.length)
        )

    def change(self, effect: Effect) -> Change:
        """From the new times of operations to those of the events that the replay knows."""
        operations, rows = self.rank.operations, self.rows
        before, started = operations.time[rows], operations.started[rows]
        time = before.copy()
        time[list(effect.times)] = list(effect.times.values())
        # The operators of a graph cost the host nothing when it is replayed.
        gone = [each for each in effect.unlaunched if operations.origin[rows[each.position]] == 0]
        unlaunched = Intervals.union(
            np.array([each.host_start for each in gone]), np.array([each.host_end for each in gone])
        )
        if self.on_cpu:
            kept, shortened = (
                Intervals.union(started, started + time),
                Intervals.union(started + time, started + before),
            )
            return Change(host_saved=shortened | (unlaunched - kept))
        # The last entry is for events that belong to no operation.
        factor = np.ones(len(operations.time) + 1)
        factor[rows] = np.divide(time, before, out=np.ones(len(time)), where=before > 0)
        return Change(
            self.schedule.events.duration * factor[operations.work_operation[self.window.work]], unlaunched
        )


def _in_order(operations: Operations, rows: Array) -> list[Operation]:
    """`rows` are operations in the order of their launch."""
    described: list[tuple[str, str, str, tuple[int, ...], int, int]] = [("", "", "", (), -1, -1)] * len(rows)
    called, host_end = operations.launched[rows].copy(), operations.launched[rows].copy()
    for number, own in members(operations.origin[rows]):
        origin, own = operations.origins[number], own[operations.row[rows[own]] >= 0]
        host_rows = operations.row[rows[own]]
        if number == 0:
            host, outermost = origin.run.trace.host, origin.run.host_called[host_rows]
            called[own], host_end[own] = host.start[outermost], host.end[outermost]
        for position, description in zip(own.tolist(), _descriptions(origin, number, host_rows), strict=True):
            described[position] = description
    host_end = np.maximum.accumulate(host_end)
    before = np.append(called[:1], host_end[:-1])
    # A long pause before an operator is other work, which stays when the operator goes.
    usual_pause = np.median((called - before).clip(0)) if len(rows) else 0
    host_start = np.maximum(before, called - int(_LONGEST_PAUSE * usual_pause))
    figures = (operations.variant[rows], operations.time[rows], operations.kernels[rows])
    return [
        Operation(position, operations.variant_of(variant), time, kernels, start, end, *described[position])
        for position, (variant, time, kernels, start, end) in enumerate(
            zip(*(each.tolist() for each in (*figures, host_start, host_end)), strict=True)
        )
    ]


def _descriptions(
    origin: Origin, number: int, rows: Array
) -> Iterable[tuple[str, str, str, tuple[int, ...], int, int]]:
    run, modules, host = origin.run, origin.modules, origin.run.trace.host
    module, source = modules.owners(modules.host_module[rows]), origin.stacks.host_source[rows]
    scopes = zip(
        [number] * len(rows),
        module.tolist(),
        np.where(module < 0, source, -1).tolist(),
        host.lane[rows].tolist(),
        (run.host_backward[rows] >= 0).tolist(),
        strict=True,
    )
    return zip(
        map(run.trace.names.__getitem__, pick(host.name, run.host_called[rows]).tolist()),
        map(modules.class_name, module.tolist()),
        map(origin.stacks.source_name, source.tolist()),
        scopes,
        origin.optimizer_step[rows].tolist(),
        origin.math_attention[rows].tolist(),
        strict=True,
    )


def traffic_of(group: Iterable[Operation]) -> int:
    return sum(each.variant.cost.size_bytes for each in group if each.variant.cost)
