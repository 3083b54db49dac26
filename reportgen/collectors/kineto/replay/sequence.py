"""The operations of the replayed steps, what an action does to them, and how that becomes a change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import Place
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.operations import Variant
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.arrays import Array, members, pick, sums
from reportgen.collectors.kineto.replay import Change, HostFactors
from reportgen.collectors.kineto.replay.window import Window
from reportgen.collectors.kineto.tables.rooflines import peaks_for
from reportgen.roofline import rates

GAP_NS = 1500
"""Between two kernels that are queued. The replay keeps it apart from their own time."""
_LONGEST_DISPATCH_NS = 100_000
"""A longer stretch in which no operator starts or ends is other work of the host."""
_MOST_PLACES = 12


class Context(NamedTuple):
    """Where an operation was called."""

    called: str = ""
    """The operator as the user's code called it: `aten::to`, where the variant has `aten::copy_`."""
    module: str = ""
    """The class of the innermost module that is not one of torch's own layers."""
    source: str = ""
    optimizer: str = ""
    """The name of the range of `optimizer.step()` that it lies in."""
    is_backward: bool = False
    is_recomputed: bool = False
    is_compiled: bool = False
    in_math_attention: bool = False


class Operation(NamedTuple):
    position: int
    variant: Variant
    time: float
    """In nanoseconds."""
    kernels: int
    kernel: str
    """The name of its longest."""
    step: int
    at: Context


class Replayed:
    """The steps of one rank that are replayed. Diagnoses search them, and actions change them."""

    def __init__(self, rank: RankModel, window: Window, loading: Intervals) -> None:
        self.rank, self.run, self.window, self.peaks = rank, rank.run, window, peaks_for(rank)
        operations, schedule = rank.operations, window.schedule
        self.host = Intervals(np.array([schedule.host_start]), np.array([schedule.host_end]))
        self.loading = self.host & loading
        self.schedule = replace(schedule, dispatch=self._dispatch())
        rows = np.flatnonzero(
            (operations.launched >= schedule.host_start) & (operations.launched < schedule.host_end)
        )
        self.rows = rows[np.lexsort((operations.started[rows], operations.launched[rows]))]
        """The row in `rank.operations` of each operation of the sequence."""
        self.sequence = self._in_order()
        self.length = len(window.steps) * window.share
        """In steps."""
        self.on_cpu = rank.run.device_kind == "cpu"
        self.turns = np.append(schedule.host_start, operations.launched[self.rows])
        """The host works for each operation from the launch before to its own."""

    def _dispatch(self) -> Intervals:
        host, is_operator, schedule = self.run.trace.host, self.run.is_operator, self.window.schedule
        marks = np.concatenate((host.start[is_operator], host.end[is_operator], self.run.trace.calls.start))
        marks = marks[(marks >= schedule.host_start) & (marks < schedule.host_end)]
        return (self.host & Intervals.union(marks, marks + _LONGEST_DISPATCH_NS)) - self.loading

    def _in_order(self) -> list[Operation]:
        operations, rows, names = self.rank.operations, self.rows, [*self.run.trace.names, ""]
        contexts = [Context()] * len(rows)
        for number, own in members(operations.origin[rows]):
            own = own[operations.row[rows[own]] >= 0]
            found = _contexts(operations.origins[number], operations.row[rows[own]])
            for position, context in zip(own.tolist(), found, strict=True):
                contexts[position] = context
        columns = (
            operations.variant,
            operations.time,
            operations.kernels,
            operations.kernel,
            operations.step,
        )
        return [
            Operation(position, operations.variant_of(variant), time, kernels, names[kernel], step, context)
            for position, (context, variant, time, kernels, kernel, step) in enumerate(
                zip(contexts, *(column[rows].tolist() for column in columns), strict=True)
            )
        ]

    @cached_property
    def in_graph(self) -> Array:
        """Which operations a CUDA graph replays. They cost the host nothing."""
        run = self.run
        launches = run.trace.named(run.trace.calls, lambda name: "GraphLaunch" in name)
        return self.time_of(pick(launches, run.work_call, False)) > 0

    def time_of(self, is_chosen: Array) -> Array:
        """For each operation, the time of those of its device events that are chosen."""
        operations = self.rank.operations
        return np.asarray(
            sums(operations.work_operation, self.run.work_time * is_chosen, len(operations.time))[self.rows]
        )

    def realistic(
        self, kernel: rates.Kernel, size_bytes: float, flops: float = 0, precision: str = ""
    ) -> float | None:
        """The nanoseconds of such a kernel on this device. None where a peak that it needs is not known."""
        if (
            not self.peaks
            or self.run.device_kind == "cpu"
            or not (peak := self.peaks.peak(precision) if flops else 1)
        ):
            return None
        return 1000 * rates.realistic_us(kernel, flops, size_bytes, peak, self.peaks.bytes_per_s) - GAP_NS

    def waits_in(self, group: Iterable[Operation]) -> frozenset[int]:
        """The host's waits inside the operators that launched these operations."""
        run, rows = self.run, self.rank.operations.row[self.rows[[each.position for each in group]]]
        called = pick(run.host_called, pick(run.call_host, self.schedule.waits.call))
        return frozenset(np.flatnonzero(np.isin(called, run.host_called[rows[rows >= 0]])).tolist())

    def change(self, times: dict[int, float], host: dict[int, float], waits: Iterable[int] = ()) -> Change:
        """`times` has the new time of operations, and `host` the factor for the host's work on them, by position."""
        operations, rows = self.rank.operations, self.rows
        before, started = operations.time[rows], operations.started[rows]
        after, factors = before.copy(), np.ones(len(rows))
        after[list(times)], factors[list(host)] = list(times.values()), list(host.values())
        dispatch = self.schedule.dispatch
        if self.on_cpu:
            dispatch -= Intervals.union(started, started + before)
        calling = HostFactors(self.turns, np.concatenate(([1], factors, [1]))).joined(
            HostFactors.within(dispatch, 0), lambda own, outside: np.where(outside, 1, own)
        )
        if self.on_cpu:
            shortened = Intervals.union(started + np.minimum(after, before), started + before)
            return Change(host=calling.joined(HostFactors.within(shortened, 0), np.multiply))
        # The last entry is for events that belong to no operation.
        factor = np.ones(len(operations.time) + 1)
        factor[rows] = np.divide(after, before, out=np.ones(len(rows)), where=before > 0)
        return Change(factor[operations.work_operation[self.window.work]], calling, frozenset(waits))


def _contexts(origin: Origin, rows: Array) -> Iterable[Context]:
    run, modules, names = origin.run, origin.modules, [*origin.run.trace.names, ""]
    called, optimizer = (
        pick(run.trace.host.name, each[rows]) for each in (run.host_called, origin.optimizer_step)
    )
    return map(
        Context,
        map(names.__getitem__, called.tolist()),
        map(modules.class_name, modules.owners(modules.host_module[rows]).tolist()),
        map(origin.stacks.source_name, origin.stacks.host_source[rows].tolist()),
        map(names.__getitem__, optimizer.tolist()),
        (run.host_backward[rows] >= 0).tolist(),
        origin.is_recomputed[rows].tolist(),
        (origin.compiled_region[rows] >= 0).tolist(),
        (origin.math_attention[rows] >= 0).tolist(),
    )


def traffic_of(group: Sequence[Operation]) -> int:
    return sum(each.variant.cost.size_bytes for each in group if each.variant.cost)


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
