"""The profiler's steps, and how to sum things by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.rank.arrays import grouped, largest, pick, sums
from reportgen.collectors.kineto.rank.vocabulary import step_number
from reportgen.collectors.kineto.reading.tables import Array, Trace


class Moments(NamedTuple):
    """Of one name's time in each step. Both add up over ranks."""

    total_us: float
    squares: float
    """The sum of squared distances from the rank's own mean."""


@dataclass(frozen=True)
class Steps:
    """Those that ran an operator, in order of time. Without any, the whole trace stands in for one."""

    numbers: list[int]
    marked: frozenset[int]
    """Stubs too."""
    start: Array
    host_end: Array

    def __len__(self) -> int:
        return len(self.start)

    def at(self, times: Array) -> Array:
        latest = np.searchsorted(self.start, times, "right") - 1
        return np.where(times < pick(self.host_end, latest), latest, -1).astype(np.int32)


def find_steps(trace: Trace, is_step: Array, is_operator: Array) -> Steps:
    windows: dict[int, tuple[int, int]] = {}
    host = trace.host
    for name, start, end in zip(
        *(column[is_step].tolist() for column in (host.name, host.start, host.end)), strict=True
    ):
        found = step_number(trace.names[name])
        assert found
        before = windows.get(int(found[1]), (start, end))
        windows[int(found[1])] = (min(before[0], start), max(before[1], end))
    numbers = sorted(windows, key=windows.__getitem__)
    start, end = (np.array([windows[number][side] for number in numbers], np.int64) for side in (0, 1))
    marked = Steps(numbers, frozenset(numbers), start, end)
    ran = np.flatnonzero(sums(marked.at(host.start[is_operator]), None, len(numbers)))
    if not len(ran):
        return Steps([], marked.marked, np.array([0]), np.array([trace.length + 1]))
    return Steps([numbers[index] for index in ran.tolist()], marked.marked, start[ran], end[ran])


class ByStep:
    """The time of each name in each step, kept sparse."""

    def __init__(self, names: Sequence[str], name: Array, step: Array, time: Array, steps: int) -> None:
        counted = (step >= 0) & (name >= 0)
        name, step = name[counted], step[counted]
        first, pair = grouped(name, step)
        self._names, self._steps = names, steps
        self._name, self._step = name[first], step[first]
        self._us = sums(pair, time[counted], len(first)) / 1000
        self._totals = sums(self._name, self._us, len(names))

    def rolled_up(self, parents: Array) -> "ByStep":
        """Each name with all that lie below it. A root's parent is -1."""
        levels = [(self._name, self._step, self._us * 1000)]
        while len(levels[-1][0]):
            name, step, time = levels[-1]
            below = parents[name] >= 0
            levels.append((parents[name][below], step[below], time[below]))
        name, step, time = map(np.concatenate, zip(*levels, strict=True))
        return ByStep(self._names, name, step, time, self._steps)

    def moments(self, most: int) -> dict[str, Moments]:
        count, mean = len(self._names), self._totals / self._steps
        present = sums(self._name, None, count)
        squares = (
            sums(self._name, (self._us - mean[self._name]) ** 2, count) + (self._steps - present) * mean**2
        )
        return {
            self._names[name]: Moments(float(self._totals[name]), float(squares[name]))
            for name in largest(np.where(present > 0, self._totals, -1), most)
            if present[name]
        }

    def in_step(self, step: int) -> dict[str, tuple[float, float]]:
        """Each name's time in this step, and its mean in the others."""
        rows = np.flatnonzero(self._step == step)
        return {
            self._names[name]: (time, float(self._totals[name] - time) / max(self._steps - 1, 1))
            for name, time in zip(self._name[rows].tolist(), self._us[rows].tolist(), strict=True)
        }
