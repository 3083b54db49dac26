"""First calls, in which the host loads kernels, makes plans, allocates memory or compiles. They are no slow step."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, quoted
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.arrays import Array, sums, us
from reportgen.collectors.kineto.tables.table import Table
from reportgen.core.text import code
from reportgen.core.units import counted, human
from reportgen.model import Record

_SHORTEST_NS = 2_000_000
_SLOWER_THAN_LATER = 5
_COLD_SHARE = 0.3
_FEWEST_WARM = 0.25
"""Of the work of a trace without steps."""
_MOST_CALLS = 1000
_IS_WAIT = re.compile(r"Synchronize|Memcpy|GraphLaunch").search


class WarmUp(Record, frozen=True):
    file: str
    time_us: float
    length_us: float
    """Of the steps that it spoils, or of the whole trace."""
    culprit: str
    steps: tuple[int, ...]
    """Their positions in the file. A trace without steps has none."""
    has_warm_part: bool


class Warmth(NamedTuple):
    is_warm: Array
    """Each step."""
    launched: Array
    """When the operations that can be diagnosed were launched, in order."""
    cold: WarmUp | None = None


def warm_up(evidence: Evidence) -> Iterator[Symptom]:
    if not (cold := evidence.merged[WARM_UP].heaviest):
        return
    time, length = human(cold.time_us, "us"), human(cold.length_us, "us")
    spoilt = counted(len(cold.steps), "step") if cold.steps else "the trace"
    spoilt += f" in {code(cold.file)}" if len(evidence.merged.files) > 1 else ""
    rest = (
        "The advice is for the warm part."
        if cold.has_warm_part
        else "No part is warm, so there is no advice on speed."
    )
    yield Symptom(
        "first calls",
        f"First calls take {time} of the {length} of {spoilt}, most of it in "
        f"{quoted(cold.culprit)}. In them the CPU loads kernels, makes plans or compiles. {rest}",
        "Run the same shapes a few times, and then record again. If the shapes never repeat, pad them to a few sizes.",
        "step-split",
        about=("Idle", "Outside operators"),
        figure=time,
        severity="info" if cold.has_warm_part else "warning",
        completeness=True,
    )


@once
def warmth(rank: RankModel) -> Warmth:
    run, launched = rank.run, np.sort(rank.operations.launched)
    start, end = run.step_turns
    everything = Warmth(np.ones(len(start), bool), launched)
    if not len(launched):
        return everything
    rows, stalls = _first_calls(rank, end[0] if run.steps.numbers else launched[len(launched) // 2])
    in_step = sums(run.host_step[rows], stalls, len(start))
    if not (is_cold := in_step > _COLD_SHARE * (end - start)).any():
        return everything
    is_warm = ~is_cold
    if not run.steps.numbers:
        launched = _after(run, launched, int(run.trace.host.end[rows].max()))
        is_warm[0] = len(launched) >= _FEWEST_WARM * len(everything.launched)
    culprit = run.trace.names[int(sums(run.trace.host.name[rows], stalls, len(run.trace.names)).argmax())]
    time_us, length_us = us(in_step[is_cold].sum()), us((end - start)[is_cold].sum())
    steps = tuple(np.flatnonzero(is_cold).tolist()) if run.steps.numbers else ()
    cold = WarmUp(rank.source.name, time_us, length_us, culprit, steps, bool(is_warm.any()))
    return Warmth(is_warm, launched, cold)


def _first_calls(rank: RankModel, first_pass_end: int) -> tuple[Array, Array]:
    """Host events, with the time in which they kept the device waiting."""
    run, host, calls = rank.run, rank.trace.host, rank.trace.calls
    is_compiling = (run.host_compiling == np.arange(len(host))) & (host.start < first_pass_end)
    rows = np.flatnonzero(run.is_operator & (run.host_self >= _SHORTEST_NS) & (run.host_compiling < 0))[
        :_MOST_CALLS
    ]
    if run.device_kind == "cpu" or not len(rows):
        return np.flatnonzero(is_compiling), host.duration[is_compiling]
    is_wait = rank.trace.named(calls, _IS_WAIT)
    waiting, setting_up = (
        sums(run.call_host, calls.duration * chosen, len(host))[rows] for chosen in (is_wait, ~is_wait)
    )
    # A launch is also slow when the device's queue is full, but then the device has work.
    busy = rank.busy | Intervals(np.array([0]), np.array([run.outside_end]))
    stalls = run.host_self[rows] - np.maximum(waiting, busy.within(host.start[rows], host.end[rows]))
    is_cold = stalls >= _SHORTEST_NS
    calls_of = cache(lambda name, inputs: np.flatnonzero((host.name == name) & (host.inputs == inputs)))
    for index in np.flatnonzero(is_cold).tolist():
        row = rows[index]
        alike = calls_of(host.name[row], host.inputs[row])
        later = run.host_self[alike[host.start[alike] > host.start[row]]]
        is_early = len(later) == len(alike) - 1 or host.start[row] < first_pass_end
        shows_set_up = setting_up[index] >= _COLD_SHARE * stalls[index]
        is_quick_later = len(later) and stalls[index] > _SLOWER_THAN_LATER * np.median(later)
        is_cold[index] = is_early and (
            (shows_set_up or run.host_device[row] > 0) if is_quick_later else shows_set_up and not len(later)
        )
    return np.append(rows[is_cold], np.flatnonzero(is_compiling)), np.append(
        stalls[is_cold], host.duration[is_compiling]
    )


def _after(run: Linked, launched: Array, cold_end: int) -> Array:
    """The later work. Where a range of the user's holds most of it, the shortest such range is one warm pass."""
    host, launched = run.trace.host, launched[launched >= cold_end]
    rows = np.flatnonzero(run.is_annotation & (host.start >= cold_end))
    held = np.searchsorted(launched, host.end[rows]) - np.searchsorted(launched, host.start[rows])
    if not len(rows := rows[2 * held > len(launched)]):
        return np.asarray(launched)
    row = rows[host.duration[rows].argmin()]
    return np.append(host.start[row], launched[(launched >= host.start[row]) & (launched < host.end[row])])


WARM_UP: Table[WarmUp] = Table(
    "warm-up",
    lambda rank: filter(None, [warmth(rank).cold]),
    key="file",
    weight=lambda cold: (not cold.has_warm_part, cold.time_us),
)
TABLES = (WARM_UP,)
