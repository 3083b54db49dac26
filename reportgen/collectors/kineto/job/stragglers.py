"""Finds the rank that holds up the others, and tells it from the bubble of a pipeline.

The rank that comes last to a collective spends the least time in it. That needs no common clock.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import Pipeline, RankBasis, Straggler
from reportgen.collectors.kineto.job.assemble import Balance, RankComparison
from reportgen.collectors.kineto.model.vocabulary import is_collective_operator, is_host_collective
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.tables.breakdowns import excesses
from reportgen.collectors.kineto.tables.collectives import MOST_CALLS, Calls, Stage
from reportgen.collectors.kineto.tables.files import File, Merged
from reportgen.collectors.kineto.tables.operators import KERNELS

STRAGGLER_SHARE = 0.1
_NEARLY_AS_LATE = 0.25
_FEWEST_CALLS = 3
_MOST_NAMED_RANKS = 8
Group = tuple[int, ...]
Delays = dict[int, float]
"""By rank, how much later it is than the others: in one step, or without steps in the whole trace."""


class _Late(NamedTuple):
    rank: int
    delay_us: float
    group: Group = ()
    """The ranks of the collectives that show it."""


def balance(merged: Merged, across: RankComparison) -> Balance:
    pipeline = _pipeline(merged)
    if len(across.ranks) < 2:
        return Balance(pipeline=pipeline)
    by_group: dict[Group, Delays] = defaultdict(lambda: defaultdict(float))
    for delays in _by_step(merged) if across.numbers else _by_call(merged):
        if not (pipeline and _spans_stages(merged, list(delays))):
            for rank, delay in delays.items():
                by_group[tuple(sorted(delays))][rank] += delay
    # Without steps the shortest trace serves, because the others include their wait for its rank to start.
    pace = float(np.median(across.pace_us)) if across.numbers else min(map(_length, merged.files))
    others = _computing(merged) if pipeline else _step_lengths(across)
    basis: RankBasis | None = (
        "stages" if pipeline else "collectives" if by_group else "steps" if others else None
    )
    in_collectives, in_steps = _latest(by_group), [_Late(*each) for each in others.items()]
    for candidates in (in_collectives, in_steps):
        late = [each for each in candidates if each.delay_us > 0 and each.delay_us >= STRAGGLER_SHARE * pace]
        if late:
            first, *further = _stragglers(merged, late, in_pipeline=bool(pipeline))
            return Balance(first, pipeline, basis, tuple(further))
    is_faint = any(3 * each.delay_us > STRAGGLER_SHARE * pace for each in (*in_collectives, *in_steps))
    return Balance(None, pipeline, basis, is_faint=is_faint)


def _stragglers(merged: Merged, late: list[_Late], *, in_pipeline: bool) -> Iterator[Straggler]:
    """The latest first."""
    on_time = merged.by_rank.keys() - {each.rank for each in late}
    for rank, delay_us, group in nlargest(_MOST_NAMED_RANKS, late, key=attrgetter("delay_us")):
        waiting = sorted(on_time.intersection(group))
        causes = excesses(_against_others(merged, rank, waiting or on_time), delay_us / 5)
        named = waiting[:_MOST_NAMED_RANKS] if len(group) < len(merged.by_rank) else ()
        yield Straggler(
            rank, round(delay_us, 3), bool(group) or in_pipeline, causes, tuple(named), len(waiting)
        )


def _length(file: File) -> float:
    return float(file.steps.pace_us.sum())


def _latest(by_group: dict[Group, Delays]) -> list[_Late]:
    """A rank that waits in one group comes late to the next. Its waiting cancels that in the sum."""
    net: Delays = defaultdict(float)
    for delays in by_group.values():
        for rank, delay in delays.items():
            net[rank] += delay
    found, most = [], max(net.values(), default=0)
    for rank in sorted(rank for rank in net if net[rank] >= min(most, most * _NEARLY_AS_LATE)):
        group = max(
            (each for each in by_group if rank in each), key=lambda each: (by_group[each][rank], -len(each))
        )
        delay_us = by_group[group][rank]
        found.append(_Late(rank, delay_us if net[rank] == most else min(delay_us, net[rank]), group))
    return found


def _above_the_others(values: Array) -> Array:
    """Each row less the median of the other rows, column by column."""
    count, ordered = len(values), np.sort(values, axis=0)
    position = np.argsort(np.argsort(values, axis=0, kind="stable"), axis=0, kind="stable")
    middle = [
        np.where(position > n, ordered[n], ordered[n + 1]) for n in ((count - 2) // 2, (count - 1) // 2)
    ]
    return np.asarray(values - (middle[0] + middle[1]) / 2)


def _peers(file: File, group: str) -> Hashable:
    """Where the trace names no group, the ranks of one stage and replica are taken to form one."""
    return (group, file.source.world) if group else file.source.replica


def _by_step(merged: Merged) -> Iterator[Delays]:
    groups: dict[Hashable, dict[int, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for file in merged.files:
        for group, times in file.waits.by_step.items():
            groups[_peers(file, group)][file.row.rank].update(zip(file.steps.numbers, times, strict=True))
    for by_rank in groups.values():
        common = sorted(set.intersection(*map(set, by_rank.values())))
        if len(by_rank) > 1 and common:
            waited = np.array([[times[step] for step in common] for times in by_rank.values()])
            yield dict(zip(by_rank, np.median(-_above_the_others(waited), axis=1).tolist(), strict=True))


def _by_call(merged: Merged) -> Iterator[Delays]:
    kinds: dict[Hashable, dict[int, tuple[Calls, float]]] = defaultdict(dict)
    for rank, files in merged.by_rank.items():
        for cycle, file in enumerate(files):
            kept = sum(len(calls.end_ns) for calls in file.waits.calls.values())
            ends = [end for calls in file.waits.calls.values() for end in calls.end_ns[[0, -1]].tolist()]
            scale = _length(file) * 1000 / max(max(ends) - min(ends), 1) if kept == MOST_CALLS else 1
            for (group, name), calls in file.waits.calls.items():
                kinds[_peers(file, group), name, cycle][rank] = calls, scale / len(files)
    for by_rank in kinds.values():
        waited = _matched([calls for calls, _ in by_rank.values()])
        if len(by_rank) > 1 and (count := waited.shape[1]) >= _FEWEST_CALLS:
            # The ranks start to record at different times, so the first call says nothing. One hiccup
            # makes no straggler either.
            late = np.sort(-_above_the_others(waited)[:, 1:], axis=1)[:, :-1].mean(axis=1) * count
            yield {
                rank: delay * scale
                for (rank, (_, scale)), delay in zip(by_rank.items(), late.tolist(), strict=True)
            }


def _matched(ranks: Sequence[Calls]) -> Array:
    """The durations of the calls that all ranks recorded, with a row for each rank."""
    reference = min(ranks, key=lambda calls: len(calls.end_ns)).end_ns
    offsets = [_offset(reference, calls.end_ns) for calls in ranks]
    low = max(0, *(-offset for offset in offsets))
    high = max(low, min(len(calls.end_ns) - offset for calls, offset in zip(ranks, offsets, strict=True)))
    return np.array([calls.time_us[low + n : high + n] for calls, n in zip(ranks, offsets, strict=True)])


def _offset(reference: Array, ends: Array) -> int:
    """Which call is the reference's first. A collective ends on all its ranks at about the same moment,
    so the right offset keeps the distance between the two clocks steady."""

    def unsteadiness(offset: int) -> float:
        low, high = max(0, -offset), min(len(reference), len(ends) - offset)
        distance = ends[low + offset : high + offset] - reference[low:high]
        if 2 * len(distance) <= len(reference):
            return np.inf
        distance = distance - distance[0]
        return float(np.abs(distance - np.median(distance)).mean())

    by_clock = int(np.abs(ends - reference[0]).argmin() - np.abs(reference - ends[0]).argmin())
    return min(dict.fromkeys((by_clock, 0, len(ends) - len(reference))), key=unsteadiness)


def _step_lengths(across: RankComparison) -> Delays:
    """A step's own time: without the wait behind the step before, and without the pause before its start."""
    pace = np.minimum(across.split_us.sum(axis=2), across.wall_us)
    common = ~np.isnan(pace).any(axis=0)
    if not common.any():
        return {}
    return dict(
        zip(across.ranks, np.median(_above_the_others(pace[:, common]), axis=1).tolist(), strict=True)
    )


def _computing(merged: Merged) -> Delays:
    """In a pipeline every stage waits, and the one that computes longest sets the pace."""
    computing = [
        [np.median(np.concatenate([file.steps.computing_us for file in files]))]
        for files in merged.by_rank.values()
    ]
    return dict(zip(merged.by_rank, _above_the_others(np.array(computing))[:, 0].tolist(), strict=True))


def _stage(merged: Merged, rank: int) -> Stage | None:
    transfers = merged.by_rank[rank][0].waits.transfers
    return transfers.stage if transfers else None


def _spans_stages(merged: Merged, ranks: list[int]) -> bool:
    """The first stage ends its backward pass last, so it is always late to a collective of all stages."""
    stages = {(_stage(merged, rank), merged.by_rank[rank][0].source.replica[0]) for rank in ranks}
    return len(stages) > 1 or len(ranks) == len(merged.by_rank)


def _pipeline(merged: Merged) -> Pipeline | None:
    sending = [(file, file.waits.transfers) for file in merged.files if file.waits.transfers]
    stages = {transfers.stage for _, transfers in sending}
    # In a ring, as in ring attention, all ranks send and receive alike.
    is_ring = (
        len(merged.by_rank) > 1 and len(stages) == 1 and all(each.sends and each.receives for each in stages)
    )
    if not sending or is_ring:
        return None
    steps = np.array([len(file.steps.wall_us) for file, _ in sending])

    def beyond_the_last_stage(times_us: list[float]) -> float:
        """What even the last stage to finish spends at the end of a step is no bubble."""
        each_step = np.array(times_us) / steps
        return float((each_step - each_step.min()) @ steps)

    waiting = sum(transfers.waiting_us for _, transfers in sending)
    waiting += beyond_the_last_stage([transfers.collectives_after_us for _, transfers in sending])
    draining = beyond_the_last_stage([transfers.idle_after_us for _, transfers in sending])
    return Pipeline(round(waiting, 3), round(draining, 3))


def _activities(files: list[File]) -> dict[str, float]:
    mean: dict[str, float] = defaultdict(float)
    for file in files:
        for name, time in zip(*file.activities, strict=True):
            mean[name] += float(time) / len(files)
    return mean


def _against_others(merged: Merged, rank: int, peers: Collection[int]) -> dict[str, tuple[float, float]]:
    kernels = merged[KERNELS].by_key
    others = [_activities(merged.by_rank[other]) for other in peers or merged.by_rank if other != rank]
    return {
        name: (time, float(np.median([each[name] for each in others])))
        for name, time in _activities(merged.by_rank[rank]).items()
        if not (name in kernels and kernels[name].kind == "communication")
        and not (is_collective_operator(name) or is_host_collective(name))
    }
