"""A trace with its events tied together: nesting, launches, backward operators and steps."""

from functools import cached_property

import numpy as np

from reportgen.collectors.kineto.facts import DeviceKind, WorkKind
from reportgen.collectors.kineto.model import vocabulary
from reportgen.collectors.kineto.model.spans import Forest, Intervals
from reportgen.collectors.kineto.model.steps import Hints, Launched, Steps, find_ranges, steps_of
from reportgen.collectors.kineto.read.arrays import Array, find, largest, members, pick, runs, sums
from reportgen.collectors.kineto.read.disk import InStages
from reportgen.collectors.kineto.read.trace import Kind, Trace

WORK_KINDS: tuple[WorkKind, ...] = ("compute", "communication", "copy", "wait")
COMPUTE, COMMUNICATION, COPY, WAIT = range(4)
_SLOW_LAUNCH_NS, _FOLLOWS_NS = 1_000_000, 100_000
MOST_THREADS = 8
_DEEPEST_RANGE = 100
_NO_REQUESTS_NS = 100_000_000
_OUTSIDE_WAIT_NS = 1_000_000
"""Work that starts this long after its launch on an idle device waited for work that is not in the file."""
_MOST_AUTOGRAD_THREADS = 64


class Linked(InStages):
    """Attributes named `host_…` and `work_…` are columns beside the trace's tables of that name."""

    def __init__(self, trace: Trace, hints: Hints) -> None:
        self.trace, self.hints = trace, hints
        host, calls, work = trace.host, trace.calls, trace.work
        self.tree, self.frame_tree = Forest(host), Forest(trace.frames)
        self.is_step = trace.named(host, vocabulary.step_number)
        self.is_operator = (host.kind == Kind.OPERATOR) & ~self.is_step
        self.host_self = self.tree.less_children(host.duration)
        self.host_operator = self.tree.nearest(self.is_operator)
        self.call_host = self.tree.holding(calls.lane, calls.start, calls.start + 1)

        self.work_call = find(calls.correlation, work.correlation)
        self.work_host = pick(self.call_host, self.work_call)
        self.work_operator = pick(self.host_operator, self.work_host)
        self.work_kind = self._work_kinds()
        self.work_time = np.where(self.work_kind == WAIT, 0, work.duration)
        self.work_launched = np.where(self.work_call >= 0, pick(calls.start, self.work_call), work.start)
        # A launch that first loads its kernel is the host's time, and the kernel follows at its end.
        call_end = pick(calls.end, self.work_call, 0)
        is_slow = (np.minimum(call_end, work.start) - self.work_launched > _SLOW_LAUNCH_NS) & (
            work.kind == Kind.KERNEL
        )
        is_slow &= (np.abs(work.start - call_end) < _FOLLOWS_NS) & ~pick(
            trace.named(calls, lambda name: "Graph" in name), self.work_call, True
        )
        self.work_launched[is_slow] = np.minimum(call_end, work.start)[is_slow] - 1
        self.host_device = sums(self.work_operator, self.work_time, len(host))
        """The time of the work that each operator launched itself."""

        self.steps = self._find_steps()
        self.is_annotation = (host.kind == Kind.ANNOTATION) & ~self.is_step
        self.host_step = self.steps.at(host.start)
        self.work_step = self.steps.at(self.work_launched)
        if self.steps.numbers:
            self.work_step[self.launched_before_the_trace] = -1

    def _find_steps(self) -> Steps:
        """Also adds the annotations that mark them to `is_step`."""
        trace, linked = self.trace, self.work_call >= 0
        operators = trace.host.start[self.is_operator]
        on_device = Launched(self.work_launched[linked], self.work_time[linked])
        work = on_device if on_device.time.any() else Launched(operators, self.host_self[self.is_operator])
        if ranges := find_ranges(trace, work, self.hints):
            self.is_step[ranges.host_rows] = ~self.is_operator[ranges.host_rows]
        launches = trace.calls.start[trace.named(trace.calls, vocabulary.is_kernel_launch)]
        # Old versions do not record Triton's launches. Such a kernel counts from its own start.
        launched = self.work_launched[(self.work_kind != WAIT) & ~self.launched_before_the_trace]
        active = np.concatenate((operators, launches, launched))
        return steps_of(trace, ranges, active, self.hints.phase)

    @cached_property
    def launched_before_the_trace(self) -> Array:
        """Correlation ids rise with each call."""
        known, ids = self.trace.calls.correlation, self.trace.work.correlation
        known = known[known > 0]
        return (ids > 0) & (ids < (known.min() if len(known) else 0))

    def _work_kinds(self) -> Array:
        trace, work = self.trace, self.trace.work
        kinds = np.where(np.isin(work.kind, (Kind.COPY, Kind.FILL)), COPY, COMPUTE).astype(np.int8)
        kinds[vocabulary.communicates(trace, self.work_host, self.hints.collectives)] = COMMUNICATION
        if (on_mtia := work.kind == Kind.MTIA).any():
            kinds[on_mtia & trace.named(work, vocabulary.is_mtia_copy)] = COPY
            kinds[on_mtia & trace.named(work, vocabulary.is_mtia_wait)] = WAIT
        return kinds

    @cached_property
    def device_kind(self) -> DeviceKind:
        kinds = self.trace.work.kind[self.work_kind != WAIT]
        return "cpu" if not len(kinds) else "mtia" if (kinds == Kind.MTIA).all() else "gpu"

    @cached_property
    def devices(self) -> dict[int | str, Array]:
        """The rows of each device's work, waits aside, in order of start."""
        work, ids = self.trace.work, list(dict.fromkeys(pid for pid, _ in self.trace.lanes))
        numbers = {pid: number for number, pid in enumerate(ids)}
        of_lane = np.array([numbers[pid] for pid, _ in self.trace.lanes])
        rows = np.flatnonzero(self.work_kind != WAIT)
        rows = rows[np.argsort(work.start[rows], kind="stable")]
        return {ids[device]: rows[own] for device, own in members(of_lane[work.lane[rows]])}

    @cached_property
    def step_end(self) -> Array:
        """When the last work that each step launched ends, or the step itself."""
        end = self.steps.host_end.copy()
        launched = (self.work_step >= 0) & (self.work_call >= 0) & (self.work_kind != WAIT)
        np.maximum.at(end, self.work_step[launched], self.trace.work.end[launched])
        return end

    @cached_property
    def outside_end(self) -> int:
        """A trace that was cut from a longer one lacks the work that its first launches queued behind.

        This is when that work ended, or 0.
        """
        work = self.trace.work
        if not self.work_time.any():
            return 0
        first = np.flatnonzero(work.lane == np.bincount(work.lane, self.work_time).argmax())[:1]
        start = work.start[first]
        # A slow launch of a kernel is the host's time, but a copy's call may itself wait for the device.
        sent = self.trace.calls.end if work.kind[first[0]] == Kind.KERNEL else self.trace.calls.start
        launched = np.minimum(pick(sent, self.work_call[first], start[0]), start)
        others = Intervals.of(work, np.flatnonzero((work.start < start) & (self.work_kind != WAIT)))
        (waited,), (busy,) = start - launched, others.within(launched, start)
        return int(start[0]) if waited - busy > max(_OUTSIDE_WAIT_NS, waited / 2) else 0

    @cached_property
    def step_turns(self) -> tuple[Array, Array]:
        """From the end of the step before to each step's own end. Its length is the step's pace.

        All shares of a step are shares of this time. A host that runs ahead starts a step earlier.
        """
        steps, end = self.steps, np.maximum.accumulate(self.step_end)
        earlier = self.launched_before_the_trace | (self.work_launched < steps.start[0])
        earlier_ends = self.trace.work.end[earlier & (self.work_step < 0) & (self.work_kind != WAIT)]
        if steps.numbers and self.outside_end:
            earlier_ends = np.append(earlier_ends, self.outside_end)
        before = np.append(min(earlier_ends.max(), end[0]) if len(earlier_ends) else steps.start[0], end[:-1])
        pause, wall = steps.start - before, self.step_end - steps.start
        # The time since a warm-up, or that in which a server had no requests, is no part of a step.
        follows = np.append(pause[0] <= wall[0], steps.follows[1:])
        if any(steps.phases):
            follows &= pause <= max(_NO_REQUESTS_NS, 10 * np.median(wall))
        return np.where(follows, before, np.maximum(before, steps.start)), end

    @cached_property
    def host_called(self) -> Array:
        """The operator as its caller knows it: the outermost `aten::` one, or else the nearest."""
        aten = self.tree.outermost(
            self.is_operator & self.trace.named(self.trace.host, lambda name: name.startswith("aten::"))
        )
        return np.where(aten >= 0, aten, self.host_operator)

    @cached_property
    def host_compiling(self) -> Array:
        """The outermost range of `torch.compile` at work that each event lies in."""
        marked = self.trace.named(self.trace.host, vocabulary.is_compiling)
        return self.tree.outermost(marked) if marked.any() else np.full(len(marked), -1, np.int8)

    @cached_property
    def host_range_time(self) -> Array:
        """Each event's duration, or 0 for an annotation inside another of the same name, which holds its time."""
        host, rows = self.trace.host, np.flatnonzero(self.is_annotation)
        time, above = host.duration, self.tree.nearest_above(rows, self.is_annotation)
        for _ in range(_DEEPEST_RANGE):
            is_same = pick(host.name, above) == host.name[rows]
            time[rows[is_same]] = 0
            if not len(rows := rows[unsure := ~is_same & (above >= 0)]):
                break
            above = self.tree.nearest_above(above[unsure], self.is_annotation)
        return time

    @cached_property
    def host_frame(self) -> Array:
        host = self.trace.host
        return self.frame_tree.holding(host.lane, host.start, host.end)

    @cached_property
    def _backward(self) -> tuple[Array, Array]:
        return forward_operators(self.trace, self.tree, self.is_operator)

    @property
    def host_backward(self) -> Array:
        """The backward operator that each event lies in."""
        return self._backward[0]

    @property
    def host_forward(self) -> Array:
        """The forward operator that gave rise to that one."""
        return self._backward[1]

    @cached_property
    def is_host_collective(self) -> Array:
        return self.trace.named(self.trace.host, vocabulary.is_host_collective)

    @cached_property
    def driving_lanes(self) -> list[int]:
        """The threads that mark steps, launch work or run the backward pass, the busiest first."""
        host, count = self.trace.host, len(self.trace.lanes)
        drives = sums(host.lane[self.is_step | (self.host_backward >= 0)], None, count) > 0
        drives[pick(self.trace.calls.lane, self.work_call[self.work_call >= 0])] = True
        events = sums(host.lane, None, count)
        events = events * drives if drives.any() else events
        return [lane for lane in largest(events, MOST_THREADS) if events[lane]]

    def host_name(self, row: int) -> str:
        return self.trace.names[self.trace.host.name[row]] if row >= 0 else ""


def forward_operators(trace: Trace, tree: Forest, is_operator: Array) -> tuple[Array, Array]:
    """For each host event: the outermost backward operator around it, and the forward one behind it."""
    backward = is_operator & trace.named(trace.host, vocabulary.is_backward)
    forward = _by_sequence(trace, is_operator & ~backward, backward)
    _by_flows(trace, tree, backward, forward)
    return tree.outermost(backward), pick(forward, tree.nearest(forward >= 0))


def _by_sequence(trace: Trace, forward: Array, backward: Array) -> Array:
    """Each thread numbers its own autograd nodes. Of the operators with one number, the last made the node.

    `Fwd thread id` is no `tid`, so it goes to the thread that has most of its numbers.
    """
    host = trace.host
    found = np.full(len(host), -1, np.int32)
    numbered = host.sequence >= 0
    makers, takers = np.flatnonzero(forward & numbered), np.flatnonzero(backward & numbered)
    threads = sorted((makers[rows] for _, rows in runs(host.lane[makers])), key=len, reverse=True)
    for _, rows in list(members(host.forward_thread[takers]))[: _MOST_AUTOGRAD_THREADS if threads else 0]:
        asking = takers[rows]
        matches = (
            pick(made, find(host.sequence[made], host.sequence[asking]))
            for made in threads[:_MOST_AUTOGRAD_THREADS]
        )
        earlier = (np.where(pick(host.start, match) <= host.start[asking], match, -1) for match in matches)
        found[asking] = max(earlier, key=lambda match: int((match >= 0).sum()))
    return found


def _by_flows(trace: Trace, tree: Forest, backward: Array, found: Array) -> None:
    """Where the trace has arrows, they settle it. Each end lies at the start of its operator."""
    flows, host = trace.flows, trace.host
    if not len(flows.id):
        return
    rows = tree.holding(flows.lane, flows.start, flows.start)
    starts, finishes = np.flatnonzero(~flows.finishes), np.flatnonzero(flows.finishes)
    source = pick(rows[starts], find(flows.id[starts], flows.id[finishes]))
    # With whole microseconds, a nested operator may start at the same moment.
    source = pick(tree.nearest(host.sequence >= 0), source)
    target = pick(tree.nearest(backward), rows[finishes])
    known = (source >= 0) & (target >= 0)
    source, target = source[known], target[known]
    found[target] = source
    wrapper = tree.parent[target]
    same = (wrapper >= 0) & backward[wrapper] & (host.sequence[wrapper] == host.sequence[target])
    found[wrapper[same]] = source[same]
