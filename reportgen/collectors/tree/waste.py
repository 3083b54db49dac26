"""Sums over dumps: the load of each rank, the sharing lost between ranks, and the replays of the packer."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from reportgen.collectors.tree.audit import Audit
from reportgen.collectors.tree.facts import BetweenRanks, RankLoad, Repacking, WhatIf
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.sharing import MAX_REPLAYED_SEQUENCES, Prefixes, capacities_to_try, repack


def by_call(audits: Iterable[Audit]) -> list[list[Audit]]:
    """The dumps that the ranks of one run wrote in the same step."""
    calls: dict[object, list[Audit]] = defaultdict(list)
    for audit in audits:
        calls[audit.source.step].append(audit)
    return list(calls.values())


def in_step(call: Sequence[Audit]) -> bool:
    """Whether every rank runs as many micro-batches."""
    return len({audit.row.totals.micro_batches for audit in call}) == 1


def rank_loads(audits: Sequence[Audit]) -> tuple[list[RankLoad], float | None]:
    """Each rank's load, and the busiest rank's tokens over the mean, in calls with several ranks."""
    loads: dict[int, Counter[str]] = defaultdict(Counter)
    busiest_sum = mean_sum = 0.0
    for call in by_call(audit for audit in audits if audit.row.totals.packed_tokens is not None):
        tokens = [audit.row.totals.packed_tokens or 0 for audit in call]
        if len(call) < 2:
            continue
        most, least = max(tokens), min(tokens)
        busiest_sum, mean_sum = busiest_sum + most, mean_sum + fmean(tokens)
        for audit, packed in zip(call, tokens, strict=True):
            totals = audit.row.totals
            loads[audit.row.rank or 0].update(
                packed_tokens=packed,
                dummy_trees=totals.micro_batches - (totals.trees or 0),
                computed_blocks=totals.blocks.partial + totals.blocks.full if totals.blocks else 0,
                busiest_calls=int(least < packed == most),
            )
    ranks = [RankLoad(rank, **load) for rank, load in sorted(loads.items())]
    return ranks, busiest_sum / mean_sum if mean_sum else None


def what_if(
    audits: Sequence[Audit], regrouped: Mapping[object, Repacking], options: TreeOptions
) -> WhatIf | None:
    """`regrouped` holds the replay of each call whose rows could be given to its ranks again, by step."""
    capacities = Counter(audit.capacity for audit in audits if audit.repackings)
    if not capacities:
        return None
    capacity = capacities.most_common(1)[0][0]
    replayed = [audit for audit in audits if audit.repackings and audit.capacity == capacity]
    longest = max(audit.longest_sequence for audit in replayed)
    block_size = math.lcm(*(audit.block_size for audit in replayed))
    calls = by_call(replayed)
    trials = {audit.source: {(r.capacity, r.sorted_rows): r for r in audit.repackings} for audit in replayed}
    repackings = [
        Repacking.summed(
            [
                Repacking.summed([trials[audit.source][trial] for audit in call], in_step=in_step(call))
                for call in calls
            ]
        )
        for trial in sorted(set.intersection(*map(set, trials.values())))
    ]
    if across := _regrouped(calls, regrouped):
        repackings.insert(sum(each.capacity <= capacity for each in repackings), across)
    return WhatIf(
        capacity,
        dumps=len(replayed),
        padded_tokens=sum(audit.row.totals.padded_tokens for audit in replayed),
        longest_sequence=longest,
        repackings=tuple(repackings),
        too_small=tuple(
            sorted(
                each for each in capacities_to_try(capacity, block_size, options.capacities) if each < longest
            )
        ),
        block_size=block_size,
    )


def _regrouped(calls: Sequence[Sequence[Audit]], regrouped: Mapping[object, Repacking]) -> Repacking | None:
    """None unless every call with several ranks was regrouped. A call with one rank is only sorted."""
    several = [call[0].source.step for call in calls if len(call) > 1]
    if not several or not all(step in regrouped for step in several):
        return None
    parts = [regrouped[step] for step in several]
    parts += [each for call in calls if len(call) == 1 for each in call[0].repackings if each.sorted_rows]
    return Repacking.summed(parts)


@dataclass(frozen=True)
class CallSharing:
    between_ranks: BetweenRanks
    regrouped: Repacking | None


def summed_sharing(calls: Sequence[CallSharing | None]) -> BetweenRanks | None:
    """None if there is no call with several ranks, or if one was too large to compare."""
    known = [call.between_ranks for call in calls if call]
    if not known or len(known) < len(calls):
        return None
    return BetweenRanks(sum(each.lost_tokens for each in known), sum(each.avoidable_tokens for each in known))


class CallRows:
    """Keeps the input rows of one call, as long as they fit in `max_bytes`. Replicas share theirs."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._by_batch: dict[bytes, list[bytes]] = {}

    def add(self, audit: Audit, rows: list[bytes]) -> None:
        if audit.batch not in self._by_batch:
            self._free_bytes -= sum(map(len, rows))
            self._by_batch[audit.batch] = rows if self._free_bytes >= 0 else []

    def sharing(self, ranks: Sequence[Audit]) -> CallSharing | None:
        if self._free_bytes < 0:
            return None
        prefixes = Prefixes.of([row for audit in ranks for row in self._by_batch[audit.batch]])
        shares = [
            prefixes.sorted_part(start, stop) for start, stop in pairwise(even_cuts(prefixes, len(ranks)))
        ]
        now = sum(audit.row.totals.ideal_packed_tokens for audit in ranks)
        avoidable = max(now - sum(share.distinct_tokens for share in shares), 0)
        return CallSharing(BetweenRanks(now - prefixes.distinct_tokens, avoidable), _replay(shares, ranks))


def even_cuts(prefixes: Prefixes, ranks: int) -> list[int]:
    """Where to cut the sorted rows into one part for each rank, so that the largest trie is smallest."""
    lengths = prefixes.lengths[list(prefixes.order)]
    # The size of one trie over the sorted rows up to each place.
    sizes = np.cumsum(lengths - np.append(0, prefixes.neighbours)[: len(lengths)])

    def cuts_within(limit: int) -> list[int]:
        cuts = [0]
        for _ in range(ranks):
            if (start := cuts[-1]) < len(lengths):
                start = max(
                    int(np.searchsorted(sizes, sizes[start] - lengths[start] + limit, side="right")), start
                )
            cuts.append(start)
        return cuts

    limits = range(prefixes.distinct_tokens + 1)
    return cuts_within(bisect_left(limits, True, key=lambda limit: cuts_within(limit)[-1] == len(lengths)))


def _replay(shares: Sequence[Prefixes], ranks: Sequence[Audit]) -> Repacking | None:
    capacity = ranks[0].capacity
    if any(audit.capacity != capacity or not audit.repackings for audit in ranks):
        return None
    if any(len(share.lengths) > MAX_REPLAYED_SEQUENCES for share in shares):
        return None
    packed = [repack(share, [capacity])[0] for share in shares]
    return replace(Repacking.summed(packed, in_step=in_step(ranks)), sorted_rows=True, regrouped=True)
