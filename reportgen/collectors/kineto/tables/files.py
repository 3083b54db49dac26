"""What stays of each file while the ranks are merged: its figures step by step, and what it lacks."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple

from reportgen.collectors.kineto.discover import Role
from reportgen.collectors.kineto.facts import Idle, Launches, Phase, Rank, Split, StepMarks
from reportgen.collectors.kineto.model import RankModel, Source, vocabulary
from reportgen.collectors.kineto.model.device import launch_delays, queue
from reportgen.collectors.kineto.model.linked import COMMUNICATION, WAIT, Linked
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.arrays import Array, find, sums, us
from reportgen.collectors.kineto.read.impossible import Corrections
from reportgen.collectors.kineto.read.trace import Header, Kind, Tallies
from reportgen.collectors.kineto.tables.breakdowns import activities, step_splits
from reportgen.collectors.kineto.tables.collectives import Waits, waits
from reportgen.collectors.kineto.tables.operators import host_flops
from reportgen.collectors.kineto.tables.table import Part, Table, Tables
from reportgen.errors import InputError

_ACTIVITIES = 60
_STILL_QUEUED_NS = 100_000


@dataclass(frozen=True)
class StepTable:
    """Without `numbers`, one row stands for the whole trace."""

    numbers: list[int]
    marked: frozenset[int]
    wall_us: Array
    split_us: Array
    phases: tuple[Phase | None, ...]
    marks: StepMarks | None

    @property
    def pace_us(self) -> Array:
        return np.asarray(self.split_us.sum(axis=1))

    @property
    def computing_us(self) -> Array:
        return np.asarray(self.split_us[:, :2].sum(axis=1))

    @property
    def busy_percent(self) -> Array:
        *_, idle = self.split_us.T
        return np.asarray(100 - 100 * idle / self.pace_us.clip(1e-3))

    @property
    def has_own_numbers(self) -> bool:
        """The numbers come from the trace. Otherwise they only count the steps of this file."""
        return self.marks is not None and self.marks.source == "profiler"


class Total(NamedTuple):
    whole: float
    by_step: Array


@dataclass
class JobTotal:
    """Of all files."""

    whole: float = 0
    outside_steps: float = 0
    by_step: Counter[int] = field(default_factory=Counter)

    def add(self, total: Total, steps: list[int]) -> None:
        self.whole += total.whole
        self.outside_steps += total.whole - float(total.by_step.sum())
        self.by_step.update(dict(zip(steps, total.by_step.tolist(), strict=False)))


class Activities(NamedTuple):
    """The time per step of a file's largest operators, kernels and annotations."""

    names: tuple[str, ...]
    times_us: Array


class MissingKernels(NamedTuple):
    lost: int
    launches: int
    steps: tuple[int, ...]
    """Positions among the file's steps."""


@dataclass(frozen=True)
class File:
    """This is all that grows with the number of ranks, so it is kept small."""

    row: Rank
    source: Source
    header: Header
    steps: StepTable
    whole: Split
    """From its first device event to its last, summed over its devices."""
    has_operators: bool
    activities: Activities
    waits: Waits
    outside_us: float
    """The wait of its first step for earlier device work that is not in the file."""
    cut_off: bool
    tallies: Tallies
    """Only the counts of events."""
    corrections: Corrections
    missing: MissingKernels | None


class Unreadable(NamedTuple):
    name: str
    error: InputError


class Merged(Tables):
    """All ranks, folded together one at a time."""

    def __init__(self, tables: Iterable[Table[Any]]) -> None:
        super().__init__(tables)
        self.files: list[File] = []
        self.by_rank: dict[int, list[File]] = {}
        self.totals: dict[str, JobTotal] = defaultdict(JobTotal)
        self.unreadable: list[Unreadable] = []
        self.skipped: list[tuple[str, Role]] = []
        """Files that are no rank of the job, and were not read."""
        self.duplicates: list[Rank] = []
        """Traces that were left out, as an earlier one has their rank and steps."""

    @property
    def samples(self) -> int:
        return sum(len(file.steps.wall_us) for file in self.files)

    def add(self, file: File, totals: Mapping[str, Total], parts: Mapping[str, Part]) -> None:
        earlier = self.by_rank.setdefault(file.row.rank, [])
        if not all(_is_another_cycle(file, each) for each in earlier):
            self.duplicates.append(file.row)
            return
        steps, before = file.steps, max((max(each.steps.marked, default=0) for each in earlier), default=0)
        if before and steps.numbers and not steps.has_own_numbers:
            # Steps that are only counted go on from those of the rank's earlier files.
            numbers, marked = ([before + number for number in each] for each in (steps.numbers, steps.marked))
            file = replace(file, steps=replace(steps, numbers=numbers, marked=frozenset(marked)))
        for name, total in totals.items():
            self.totals[name].add(total, file.steps.numbers)
        # Every rank has much the same long kernel names, and each arrives as a copy.
        names, times = file.activities
        file = replace(file, activities=Activities(tuple(map(sys.intern, names)), times))
        self.files.append(file)
        earlier.append(file)
        for name, part in parts.items():
            self.by_name[name].add(*part)


def _is_another_cycle(file: File, earlier: File) -> bool:
    """The cycles of one profiler schedule have different steps. Without step numbers, the names must tell."""
    if file.steps.has_own_numbers and earlier.steps.has_own_numbers:
        return set(file.steps.numbers).isdisjoint(earlier.steps.numbers)
    return "" != file.source.cycle != earlier.source.cycle != ""


def file_of(rank: RankModel) -> File:
    run, trace, found = rank.run, rank.trace, rank.run.steps
    wall, split = (run.step_end - found.start) / 1000, step_splits(rank) / 1000
    steps = StepTable(found.numbers, found.marked, wall, split, found.phases, found.marks)
    largest_us: dict[str, float] = defaultdict(float)
    for times in activities(rank):
        for each in islice(times, _ACTIVITIES):
            largest_us[each.name] += each.total_us / len(found)
    unread = Counter(dict(trace.tallies.unread.most_common(100)))
    return File(
        row=_row(rank, steps),
        source=rank.source,
        header=trace.header,
        steps=steps,
        whole=Split(*map(us, np.sum([use.whole for use in rank.uses], axis=0))),
        has_operators=bool(run.is_operator.any()),
        activities=Activities(tuple(largest_us), np.fromiter(largest_us.values(), float)),
        waits=waits(run, rank.uses),
        outside_us=max(run.outside_end - found.start[0], 0) / 1000 if found.numbers else 0,
        cut_off=trace.cut_off,
        tallies=replace(
            trace.tallies, categories=Counter(), unread=unread, arguments={}, counters={}, thread_names={}
        ),
        corrections=rank.corrections,
        missing=_missing_kernels(run, rank.corrections.untimed),
    )


def _row(rank: RankModel, steps: StepTable) -> Rank:
    run, known = rank.run, rank.trace.header.devices
    names = dict.fromkeys(known[str(pid)] for pid in run.devices if str(pid) in known)
    idle = [astuple(each.causes) for each in rank.idle]
    return Rank(
        rank.source.rank,
        rank.source.name,
        events=run.trace.tallies.events,
        device=", ".join(list(names)[:3]) or run.device_kind.upper(),
        split=Split(*steps.split_us.sum(axis=0).round(3).tolist()),
        idle=Idle(*np.mean(idle, axis=0).round(3).tolist()) if idle else None,
        launches=_launches(run),
        step_median_us=round(float(np.median(steps.wall_us)), 3) if steps.numbers else None,
        step_pace_us=round(float(np.median(steps.pace_us)), 3) if steps.numbers else None,
    )


def _launches(run: Linked) -> Launches | None:
    rows = np.flatnonzero((run.work_call >= 0) & (run.work_kind != WAIT))
    if not len(rows):
        return None
    median, p95 = np.percentile(launch_delays(run, rows), (50, 95))
    _, depths, is_launch = queue(run, rows)
    return Launches(
        len(rows), us(median), us(p95), round(float(depths[is_launch].mean()), 2), int(depths.max())
    )


def totals_of(rank: RankModel) -> dict[str, Total]:
    """By metric. Those that this trace cannot measure are missing."""
    run, uses, gaps, work, turns = rank.run, rank.uses, rank.gaps, rank.trace.work, rank.run.step_turns

    def total(step: Array, rows: Array, values: Array | None = None, scale: float = 1000) -> Total:
        if values is None:
            return Total(int(rows.sum()), sums(step[rows], None, len(run.steps)))
        return Total(
            float(values[rows].sum()) / scale, sums(step[rows], values[rows], len(run.steps)) / scale
        )

    def covered(sets: list[Intervals]) -> Total:
        return Total(
            sum(each.total for each in sets) / 1000,
            np.sum([each.within(*turns) for each in sets], axis=0) / 1000,
        )

    is_op = run.is_operator
    found = {
        "cpu_ops": total(run.host_step, is_op),
        "cpu_self_us": total(run.host_step, is_op, run.host_self),
    }
    flops = np.append(host_flops(rank), _further_flops(rank))
    if flops.any():
        found["flops"] = total(np.append(run.host_step, rank.operations.step), flops > 0, flops, scale=1)
    if run.device_kind == "gpu":
        is_kernel = work.kind == Kind.KERNEL
        found |= {
            "gpu_kernels": total(run.work_step, is_kernel),
            "gpu_kernel_us": total(run.work_step, is_kernel, run.work_time),
            "gpu_busy_us": covered([use.busy for use in uses]),
            "gpu_idle_us": covered([Intervals(each.start, each.end) for each in gaps]),
            "gpu_host_wait_us": covered(
                [Intervals(each.start[each.for_host], each.end[each.for_host]) for each in gaps]
            ),
            "gpu_copy_us": total(run.work_step, np.isin(work.kind, (Kind.COPY, Kind.FILL)), run.work_time),
            "comm_us": total(run.work_step, run.work_kind == COMMUNICATION, run.work_time),
        }
    if run.device_kind == "gpu" or any(len(use.communication.start) for use in uses):
        found["exposed_comm_us"] = covered([use.communication - use.compute for use in uses])
    return found


def _further_flops(rank: RankModel) -> Array:
    """Of each operation that a graph replays, or whose cost the config gives."""
    operations = rank.operations
    flops = np.zeros(len(operations.first))
    for variant in np.flatnonzero(
        (operations.origin[operations.first] > 0) | bool(rank.options.costs)
    ).tolist():
        cost = operations.variant_of(variant).cost
        if cost and (cost.call.declared or operations.origin[operations.first[variant]]):
            flops[variant] = 2 * cost.macs
    return np.asarray(flops[operations.variant])


def _missing_kernels(run: Linked, left_out: int) -> MissingKernels | None:
    """`left_out` events had no valid time. They have a finding already, and may be the missing kernels."""
    trace, calls = run.trace, run.trace.calls
    # A file that breaks off has its own finding, and a run with hardware counters records no kernels.
    if trace.cut_off or "cuda_profiler_range" in trace.tallies.categories:
        return None
    launches = np.flatnonzero(trace.named(calls, vocabulary.is_kernel_launch) & (calls.correlation > 0))
    ran = find(trace.work.correlation, calls.correlation[launches]) >= 0
    lost = launches[~ran]
    if len(lost):
        rightly = _captured(run, lost) | _nested(run, lost, launches[ran])
        lost = lost[~(rightly | _after_the_end(run, lost, launches[ran]))]
    if len(lost) <= left_out + trace.tallies.lost:
        return None
    steps = np.unique(run.steps.at(calls.start[lost])).tolist() if run.steps.numbers else []
    return MissingKernels(len(lost), len(lost) + int(ran.sum()), tuple(step for step in steps if step >= 0))


def _captured(run: Linked, lost: Array) -> Array:
    """While a graph is captured, launches are recorded and nothing runs."""
    calls = run.trace.calls
    begun, ended = (
        np.sort(calls.start[run.trace.named(calls, re.compile(rf"\w*Stream{side}Capture").match)])
        for side in ("Begin", "End")
    )
    # The trace may start in the middle of a capture.
    open_at_first = int(len(ended) > 0 and (not len(begun) or ended[0] < begun[0]))
    times = calls.start[lost]
    return np.asarray(open_at_first + np.searchsorted(begun, times) > np.searchsorted(ended, times))


def _nested(run: Linked, lost: Array, ran: Array) -> Array:
    """A runtime's launch calls the driver's, and only one of the two need have the kernel's id."""
    calls, found = run.trace.calls, np.zeros(len(lost), bool)
    for lane in np.unique(calls.lane[lost]).tolist():
        own = calls.lane[lost] == lane
        successful = Intervals.of(calls, ran[calls.lane[ran] == lane])
        found[own] = successful.within(calls.start[lost[own]], calls.end[lost[own]]) > 0
    return found


def _after_the_end(run: Linked, lost: Array, ran: Array) -> Array:
    """The last kernels are rightly missing if the device had not reached them when the trace ended."""
    trace, launched = run.trace, run.trace.calls.start[lost]
    if not len(ran):
        return np.zeros(len(lost), bool)
    host_end = max(trace.host.end.max(initial=0), trace.calls.end.max())
    # The kernel that ran as the trace ended is missing too, and may have been as long as any other.
    could_start = np.maximum(launched, trace.work.end.max() + trace.work.duration.max())
    return np.asarray(
        (launched > trace.calls.start[ran].max()) & (could_start + _STILL_QUEUED_NS >= host_end)
    )
