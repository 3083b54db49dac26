"""The parts of a step's time, by name. Each part has its scatter from step to step, so that noise can be told."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import add, attrgetter

import numpy as np

from reportgen.collectors.kineto.facts import OUTSIDE_OPERATORS, Excess
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.linked import COMMUNICATION, COMPUTE, COPY, Linked
from reportgen.collectors.kineto.read.arrays import Array, grouped, largest, maxima, pick, sums
from reportgen.collectors.kineto.tables.table import Table
from reportgen.model import Record
from reportgen.roofline.calls import FAMILIES

COMPILING = "(torch.compile, compiling)"
PHASES = ("forward", "backward", "optimizer")
_DEVICE_PARTS = ("compute", "compute beside communication", "exposed communication", "copies", "idle")


class TimeInSteps(Record, frozen=True):
    name: str
    total_us: float
    squares: float
    """The sum of squared distances from each rank's own mean."""


class ByStep:
    """The time of each name in each step, kept sparse."""

    def __init__(self, names: Sequence[str], name: Array, step: Array, time: Array, steps: int) -> None:
        counted = (step >= 0) & (name >= 0)
        name, step = name[counted], step[counted]
        first, pair = grouped(name, step)
        self._names, self._steps = names, steps
        self._name, self._step = name[first], step[first]
        self._us = sums(pair, time[counted], len(first)) / 1000

    def __iter__(self) -> Iterator[TimeInSteps]:
        """The longest first."""
        count = len(self._names)
        totals, present = sums(self._name, self._us, count), sums(self._name, None, count)
        mean = totals / self._steps
        squares = (
            sums(self._name, (self._us - mean[self._name]) ** 2, count) + (self._steps - present) * mean**2
        )
        for name in largest(np.where(present > 0, totals, -1), int((present > 0).sum())):
            yield TimeInSteps(self._names[name], float(totals[name]), float(squares[name]))

    def rolled_up(self, parents: Array) -> "ByStep":
        """Each name with all that lie below it. A root's parent is -1."""
        levels = [(self._name, self._step, self._us * 1000)]
        while len(levels[-1][0]):
            name, step, time = levels[-1]
            below = parents[name] >= 0
            levels.append((parents[name][below], step[below], time[below]))
        name, step, time = map(np.concatenate, zip(*levels, strict=True))
        return ByStep(self._names, name, step, time, self._steps)

    def in_step(self, step: int, others: Array) -> dict[str, tuple[float, float]]:
        """Each name's time in this step, and its mean in the `others`."""
        rows, compared = np.flatnonzero(self._step == step), np.isin(self._step, others)
        usual = sums(self._name[compared], self._us[compared], len(self._names)) / len(others)
        return {
            self._names[name]: (time, float(usual[name]))
            for name, time in zip(self._name[rows].tolist(), self._us[rows].tolist(), strict=True)
        }


def _of_work(run: Linked, name: Array) -> ByStep:
    return ByStep(run.trace.names, name, run.work_step, run.work_time, len(run.steps))


def _device_ops(rank: RankModel) -> ByStep:
    """Kernels change their names with precision and library version; their operators do not.

    Copies and collectives keep their own names, which say more.
    """
    run, operator = rank.run, pick(rank.trace.host.name, rank.run.work_operator)
    return _of_work(
        run, np.where((operator >= 0) & (run.work_kind == COMPUTE), operator, run.trace.work.name)
    )


def _kernels(*kinds: int) -> Callable[[RankModel], ByStep]:
    def compute(rank: RankModel) -> ByStep:
        name = rank.trace.work.name
        kind = maxima(name, rank.run.work_kind, len(rank.trace.names))[name]
        return _of_work(rank.run, np.where(np.isin(kind, kinds), name, -1))

    return compute


def _kinds(rank: RankModel) -> Iterable[TimeInSteps]:
    run, each = rank.run, rank.operations
    return (
        ByStep(FAMILIES, each.family, each.step, each.time, len(run.steps))
        if run.device_kind != "cpu"
        else ()
    )


def _phases(rank: RankModel) -> Iterable[TimeInSteps]:
    """By the launch. Without a device, by the operators' own time."""
    run, in_optimizer = rank.run, rank.origin.optimizer_step >= 0
    phase = np.where(run.host_backward >= 0, 1, 2 * in_optimizer)
    if not phase.any():
        return ()
    if run.device_kind == "cpu":
        return ByStep(PHASES, phase, run.host_step, run.host_self * run.is_operator, len(run.steps))
    launched_in = np.where(run.launched_before_the_trace, -1, pick(phase, run.work_host, 0))
    return ByStep(PHASES, launched_in, run.work_step, run.work_time, len(run.steps))


@once
def _ops(rank: RankModel) -> ByStep:
    # The compiler runs operators on fake tensors. Their time is that of compiling, whatever their names.
    run, names = rank.run, rank.trace.names
    name = np.where(run.host_compiling >= 0, len(names), np.where(run.is_operator, run.trace.host.name, -1))
    return ByStep([*names, COMPILING], name, run.host_step, run.host_self, len(run.steps))


def _op_totals(rank: RankModel) -> ByStep:
    run, host = rank.run, rank.trace.host
    name = np.where(run.is_operator, host.name, -1)
    return ByStep(run.trace.names, name, run.host_step, host.duration, len(run.steps))


@once
def _annotations(rank: RankModel) -> ByStep:
    """A step's own time, outside all that is named, counts among them.

    A range that crosses the end of a step is divided there. One that goes on for more steps is no part of any.
    """
    run, host, names, steps = rank.run, rank.trace.host, rank.trace.names, rank.run.steps
    rows = np.flatnonzero(run.is_annotation & (run.host_compiling < 0) & (run.host_step >= 0))
    last = np.searchsorted(steps.start, host.end[rows], "left") - 1
    rows, last = (each[last <= run.host_step[rows] + 1] for each in (rows, last))
    first, start, end = run.host_step[rows], host.start[rows], host.start[rows] + run.host_range_time[rows]
    cut, own = steps.host_end[first], np.flatnonzero(run.is_step)
    later = (last > first) & (end > cut)
    parts = (
        (np.full(len(own), len(names)), run.host_step[own], run.host_self[own]),
        (host.name[rows], first, np.minimum(end, cut) - start),
        (host.name[rows[later]], last[later], (np.minimum(end, steps.host_end[last]) - cut)[later]),
    )
    name, step, time = map(np.concatenate, zip(*parts, strict=True))
    return ByStep([*names, OUTSIDE_OPERATORS], name, step, time, len(steps))


@once
def _modules(rank: RankModel) -> ByStep:
    """Without submodules, so that the parts add up. Device time, where there is a device."""
    run, modules = rank.run, rank.origin.modules
    time = run.host_self * run.is_operator if run.device_kind == "cpu" else run.host_device
    names = [modules.name(module) for module in range(len(modules.paths.nodes))]
    return ByStep(names, modules.host_module, run.host_step, time, len(run.steps))


def _module_totals(rank: RankModel) -> ByStep:
    return _modules(rank).rolled_up(np.array([parent for parent, _ in rank.origin.modules.paths.nodes]))


@once
def step_splits(rank: RankModel) -> Array:
    """The parts of `facts.Split` in nanoseconds, with a row for each step, as the mean of the rank's devices."""
    if rank.run.steps.numbers:
        return np.asarray(np.mean([use.split(*rank.run.step_turns) for use in rank.uses], axis=0))
    return np.asarray(np.mean([use.whole for use in rank.uses], axis=0, keepdims=True))


def _device(rank: RankModel) -> ByStep:
    splits = step_splits(rank)
    step, part = np.indices(splits.shape).reshape(2, -1)
    return ByStep(_DEVICE_PARTS, part, step, splits.ravel(), len(splits))


@once
def activities(rank: RankModel) -> list[ByStep]:
    """Where to look for the cause of a slow step or rank: operators, device work and annotations."""
    return [_ops(rank), _of_work(rank.run, rank.trace.work.name), _annotations(rank)]


def excesses(times: dict[str, tuple[float, float]], at_least: float) -> tuple[Excess, ...]:
    """The few names whose time most exceeds their usual one."""
    ranked = sorted(times.items(), key=lambda item: item[1][1] - item[1][0])[:3]
    return tuple(
        Excess(name, round(time, 3), round(usual, 3))
        for name, (time, usual) in ranked
        if time - usual >= at_least
    )


def _table(
    key: str, compute: Callable[[RankModel], Iterable[TimeInSteps]], stored: int
) -> Table[TimeInSteps]:
    merge = {"total_us": add, "squares": add}
    return Table(
        f"{key} by step", compute, "name", merge, attrgetter("total_us"), stored, per_rank=20_000, held=20_000
    )


BREAKDOWNS = {
    key: _table(key, compute, stored)
    for key, compute, stored in (
        ("device_ops", _device_ops, 300),
        ("kernels", _kernels(COMPUTE, COMMUNICATION), 300),
        ("kinds", _kinds, 100),
        ("phases", _phases, 100),
        ("copies", _kernels(COPY), 100),
        ("collectives", _kernels(COMMUNICATION), 100),
        ("ops", _ops, 1000),
        ("modules", _modules, 500),
        ("annotations", _annotations, 100),
        ("device", _device, 100),
        ("op_totals", _op_totals, 500),
        ("module_totals", _module_totals, 500),
    )
}
"""By the key of the breakdown."""
