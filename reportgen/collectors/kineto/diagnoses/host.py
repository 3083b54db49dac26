"""Why the device waits for the host. The four diagnoses divide that time, so that none of it is blamed twice."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE, Evidence, Symptom, quoted, stakes
from reportgen.collectors.kineto.diagnoses.warm_up import WARM_UP
from reportgen.collectors.kineto.facts import Share, Sync
from reportgen.collectors.kineto.model import RankModel, once
from reportgen.collectors.kineto.model.device import (
    BACK_TO_BACK_NS,
    blocking_calls,
    blocking_copies,
    host_activity,
    launch_delays,
)
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.spans import NEVER, Intervals
from reportgen.collectors.kineto.read.arrays import Array, grouped, largest, pick, sums, us
from reportgen.collectors.kineto.read.trace import Spans
from reportgen.collectors.kineto.tables.table import Table, summed
from reportgen.core.units import human

TINY_NS = 20_000
_LONGEST_LAUNCH_GAP_NS = 250_000
SHORTEST_RUN = 10
_HOST_BOUND_SHARE = 0.15
# Other words after `get_batch` or `next_batch` make it something else, such as `get_batch_loss_metrics`.
_is_input_pipeline = re.compile(
    r"data_?load(er|ing)?\b|enumerate\(Data|DataLoaderIter|train_dataloader_next"
    r"|(?<![a-z])((pre)?(load|fetch)[_ -](batch|data)|(get|next)[_ -](batch|data)(es|_samples)?(?!_?[a-z]))",
    re.IGNORECASE,
).search


class Stall(NamedTuple):
    name: Array
    """With `time`, a column for each event at fault."""
    time: Array
    during: Intervals


_NO_STALL = Stall(NEVER.start, NEVER.start, NEVER)


def input_stall(evidence: Evidence) -> Iterator[Symptom]:
    facts, worst = evidence.facts, evidence.culprit(LOADING)
    who = {"cpu": "Computation", "gpu": "The GPU"}.get(facts.device_kind, "The device")
    mean = ", as the mean of the ranks" if facts.rank_count > 1 else ""
    listed = any(each.name == worst.name for each in facts.annotations)
    yield evidence.timed(
        worst.time_us,
        worst.name,
        f"{who} waits {evidence.cost(worst.time_us)} for input, in {quoted(worst.name)}{mean}.",
        "Load ahead of the step: raise the DataLoader's `num_workers` and `prefetch_factor`, and decode "
        "in its workers.",
        *(("annotations",) if listed else ("step-split", "Idle", "Outside operators")),
    )._replace(is_idle_time=True)


@once
def loading(rank: RankModel) -> Stall:
    """When the input pipeline ran, and for how long the device did not."""
    spans, rows = _outermost_inputs(rank.run)
    start, end, busy = spans.start[rows], spans.end[rows], rank.busy
    if not rank.run.steps.numbers and busy.total:
        # Without steps, shares are of the time from the first work to the last.
        start, end = (times.clip(busy.start[0], busy.end[-1]) for times in (start, end))
    time = (rank.idle[0].whole - busy).within(start, end) if rank.idle and len(rows) else end - start
    return Stall(spans.name[rows], time, Intervals.union(start, end))


def _outermost_inputs(run: Linked) -> tuple[Spans, Array]:
    """The ranges that load input: annotations, or Python frames where no annotation does."""
    for spans, tree in ((run.trace.host, run.tree), (run.trace.frames, run.frame_tree)):
        named = run.trace.named(spans, lambda name: _is_input_pipeline(name.rpartition("): ")[2]))
        named[named] = np.isin(spans.lane[named], run.driving_lanes) & (run.steps.at(spans.start[named]) >= 0)
        if named.any():
            return spans, np.flatnonzero(tree.outermost(named) == np.arange(len(spans)))
    return run.trace.host, np.zeros(0, np.int64)


def launch_bound(evidence: Evidence) -> Iterator[Symptom]:
    worst = evidence.culprit(LAUNCHING)
    yield evidence.timed(
        worst.time_us,
        worst.name,
        f"The GPU idles for {evidence.cost(worst.time_us)} between kernels under {human(TINY_NS / 1000, 'us')} "
        f"that finish faster than the CPU launches them. There are {evidence.many(worst.calls, 'kernel')} of "
        f"this kind, and those of {quoted(worst.name)} cost the most.",
        "`torch.compile(mode='reduce-overhead')` makes CUDA graphs of the model alone. A larger batch also helps.",
        "idle-causes",
        "Waiting for the CPU",
    )._replace(is_idle_time=True)


@once
def launching(rank: RankModel) -> Stall:
    """The gaps in runs of short kernels, each of which started as soon as it was launched."""
    run, work, rows, idle = rank.run, rank.trace.work, [], []
    for order, gaps in zip(run.devices.values(), rank.gaps, strict=True):
        gap = np.zeros(len(work), np.int64)
        gap[gaps.next_work] = gaps.end - gaps.start
        bound = (work.duration[order] < TINY_NS) & (run.work_call[order] >= 0) & (run.work_step[order] >= 0)
        bound &= (launch_delays(run, order) < BACK_TO_BACK_NS) & (gap[order] < _LONGEST_LAUNCH_GAP_NS)
        # The kernels of a CUDA graph share one launch, so none of them waits for its own.
        bound &= np.diff(run.work_call[order], prepend=-1) != 0
        stretch = np.cumsum(~bound)
        rows.append(order[bound & (np.bincount(stretch, bound)[stretch] >= SHORTEST_RUN)])
        idle.append(gap[rows[-1]])
    if not rows:
        return _NO_STALL
    found, before = np.concatenate(rows), np.concatenate(idle)
    operator = pick(run.trace.host.name, pick(run.host_called, run.work_host[found]))
    start, end = work.start[found] - before, work.start[found]
    time = (before - loading(rank).during.within(start, end)) / len(rows)
    return Stall(np.where(operator >= 0, operator, work.name[found]), time, Intervals.union(start, end))


def host_sync(evidence: Evidence) -> Iterator[Symptom]:
    if syncs := evidence.facts.syncs:
        stake, worst = sum(sync.stake_us for sync in syncs), syncs[0]
        place = f" in {quoted(worst.source)}" if worst.source else ""
        yield evidence.timed(
            stake,
            worst.op or worst.call,
            f"The CPU stops to wait for the GPU, which then idles for {evidence.cost(stake)}. "
            f"The costliest wait is {quoted(worst.op or worst.call)}{place}, {evidence.many(worst.count, 'time')}.",
            "Keep results on the GPU, and read them every few steps.",
            "syncs",
            *filter(None, (worst.call, worst.op, worst.source)),
        )._replace(is_idle_time=True)


@once
def _after_syncs(rank: RankModel) -> tuple[Array, Stall]:
    """The blocking calls, and the idle time that each causes.

    Without a wait, the host could have worked ahead for as long as the wait took. So the stake is the device's
    idle time in a stretch of that length after the wait, except what other faults are blamed for.
    """
    run, calls = rank.run, rank.trace.calls
    if not rank.idle or not len(rows := blocking_calls(run)):
        return NEVER.start, _NO_STALL
    end, blocked = calls.end[rows], calls.duration[rows]
    # torch follows a blocking copy with a synchronise. That returns at once, and takes over no idle time.
    after_copy = np.append(False, np.isin(rows[:-1], blocking_copies(run))) & (blocked < BACK_TO_BACK_NS)
    waits = np.append(end[~after_copy], run.trace.length)
    limit = waits[np.searchsorted(waits[:-1], end, "right")]
    reach = np.maximum.accumulate(np.minimum(end + blocked, limit.clip(end)))
    start = np.where(run.steps.at(calls.start[rows]) >= 0, np.maximum(end, np.append(0, reach[:-1])), reach)
    idle = rank.idle[0].whole - rank.busy - loading(rank).during - launching(rank).during
    return rows, Stall(calls.name[rows], idle.within(start, reach), Intervals.union(start, reach))


def _syncs(rank: RankModel) -> list[Sync]:
    run, stacks, calls, (rows, stall) = rank.run, rank.origin.stacks, rank.trace.calls, _after_syncs(rank)
    inside = run.call_host[rows]
    called = pick(run.host_called, inside)
    source = pick(stacks.host_source, called)
    first, group = grouped(pick(run.trace.host.name, called), stall.name, source)
    count, waited, lost = (
        sums(group, values, len(first)) for values in (None, calls.duration[rows], stall.time)
    )
    return [
        Sync(
            run.host_name(called[first[each]]),
            run.trace.names[calls.name[rows[first[each]]]],
            int(count[each]),
            us(waited[each]),
            us(lost[each]),
            stacks.source_name(source[first[each]]),
        )
        for each in largest(lost + waited / 1000, SYNCS.per_rank)
    ]


def host_bound(evidence: Evidence) -> Iterator[Symptom]:
    """The waiting for the host that no narrower diagnosis accounts for."""
    facts, rows = evidence.facts, evidence.merged[UNEXPLAINED]
    if facts.idle and (worst := rows.heaviest):
        rest = sum(each.time_us for each in rows)
        stake = rest - (facts.pipeline.draining_us if facts.pipeline else 0)
        stake -= sum(each.time_us for each in evidence.merged[WARM_UP])
        has_others = evidence.share(facts.idle.host_us - rest) >= MENTIONED_SHARE
        yield evidence.timed(
            stake,
            "host",
            f"The GPU waits for the CPU for {evidence.cost(stake)}"
            f"{', besides the causes that other findings name' * has_others}. "
            f"Meanwhile the CPU spends the most time in {quoted(worst.name)}.",
            "Take CPU work out of the step or compile it (`torch.compile`, CUDA graphs), or give "
            "each launch more work with a larger batch.",
            "idle-during",
            worst.name,
        )._replace(threshold=_HOST_BOUND_SHARE, is_idle_time=True)


def _idle_during(rank: RankModel, apart_from: Intervals = NEVER) -> Iterator[Share]:
    """What the host did while a device waited for it, as the mean of the devices."""
    times = sum((host_activity(rank.run, each.for_host - apart_from) for each in rank.idle), Counter[str]())
    return (Share(name, us(time / len(rank.idle))) for name, time in times.most_common())


def _unexplained(rank: RankModel) -> Iterator[Share]:
    return _idle_during(rank, loading(rank).during | launching(rank).during | _after_syncs(rank)[1].during)


LOADING = stakes("loading", lambda rank: loading(rank)[:2])
LAUNCHING = stakes("launching", lambda rank: launching(rank)[:2])
SYNCS: Table[Sync] = Table(
    "syncs",
    _syncs,
    key="op call source",
    merge=summed("count blocked_us stake_us"),
    weight=lambda sync: sync.stake_us + sync.blocked_us / 1000,
    stored=15,
    per_rank=200,
)
IDLE_DURING = Table(
    "idle_during", _idle_during, "name", summed("time_us"), attrgetter("time_us"), stored=10, per_rank=500
)
UNEXPLAINED = replace(IDLE_DURING, name="unexplained waits", compute=_unexplained, per_rank=5000)
TABLES = (LOADING, LAUNCHING, SYNCS, IDLE_DURING, UNEXPLAINED)
