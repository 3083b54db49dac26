"""The dumps that the ranks wrote in one call, and the sums over calls: totals, loads and replays of the packer."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from reportgen.collectors.tree import sharing
from reportgen.collectors.tree.audit import Audit
from reportgen.collectors.tree.facts import (
    BetweenRanks,
    Blocks,
    Check,
    RankLoad,
    Repacking,
    Totals,
    WhatIf,
    sum_if_known,
)
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.replicas import separate_replicas

FAULT_COUNTS: dict[str, Check | None] = {
    "mask_wrong_cells": "mask",
    "wrong_positions": "positions",
    "wrong_tokens": "tokens",
    "wrong_values": "values",
    "not_finite_values": None,
}
"""With the check that must have run on every dump for the count to be whole."""


class Call:
    def __init__(self, audits: Sequence[Audit], rows: Mapping[bytes, Sequence[bytes]] | None) -> None:
        """`rows` holds the input of each `Audit.batch`. It is None if they did not fit in memory together."""
        self.listed, self.vacancies = separate_replicas(audits)
        self.counted = ranks = [audit for audit in self.listed if not audit.row.replica_of]
        self.replica_count = len(audits) - len(ranks)
        self.between_ranks: BetweenRanks | None = None
        self.regrouped: Repacking | None = None
        """The replay of its rows, sorted and given to its ranks again."""
        if len(ranks) < 2 or rows is None:
            return
        prefixes = sharing.Prefixes.of([row for audit in ranks for row in rows[audit.batch]])
        shares = [prefixes.sorted_part(*cut) for cut in pairwise(sharing.even_cuts(prefixes, len(ranks)))]
        now = sum(audit.totals.ideal_packed_tokens for audit in ranks)
        avoidable = max(now - sum(share.distinct_tokens for share in shares), 0)
        self.between_ranks = BetweenRanks(now - prefixes.distinct_tokens, avoidable)
        capacity, most_rows = ranks[0].capacity, max(len(share.lengths) for share in shares)
        replayed = all(audit.capacity == capacity and audit.repackings for audit in ranks)
        if replayed and most_rows <= sharing.MAX_REPLAYED_SEQUENCES:
            packed = [sharing.repack(share, [capacity])[0] for share in shares]
            self.regrouped = replace(_summed(packed, ranks), sorted_rows=True, regrouped=True)


def in_step(ranks: Sequence[Audit]) -> bool:
    """Whether every rank runs as many micro-batches."""
    return len({audit.totals.micro_batches for audit in ranks}) == 1


def with_several_ranks(calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if len(call.counted) > 1]


def grand_totals(calls: Sequence[Call]) -> Totals:
    """A replica that differs adds its faults, but not its tokens. Faults count wherever their check ran."""
    every = [audit.totals for call in calls for audit in call.listed]
    parts = [audit.totals for call in calls for audit in call.counted]
    sums: dict[str, Any] = {"blocks": Blocks.summed([part.blocks for part in parts])}
    for name in FAULT_COUNTS:
        known = [count for part in every if (count := getattr(part, name)) is not None]
        sums[name] = sum(known) if known else None
    for name in set(Totals.__struct_fields__) - sums.keys():
        sums[name] = sum_if_known(getattr(part, name) for part in parts)
    return Totals(**sums)


def between_ranks(calls: Sequence[Call]) -> BetweenRanks | None:
    """None if there is no call with several ranks, or if one was too large to compare."""
    known = [call.between_ranks for call in calls if call.between_ranks]
    if not known or len(known) < len(with_several_ranks(calls)):
        return None
    return BetweenRanks(sum(each.lost_tokens for each in known), sum(each.avoidable_tokens for each in known))


def rank_loads(calls: Sequence[Call]) -> tuple[list[RankLoad], float | None]:
    """Each rank's load, and the busiest rank's tokens over the mean, in calls with several ranks.

    There is neither if the tokens of one of those ranks are unknown, as it may be the busiest.
    """
    loads: dict[int, Counter[str]] = defaultdict(Counter)
    busiest_sum = mean_sum = 0.0
    for call in with_several_ranks(calls):
        tokens = [packed for audit in call.counted if (packed := audit.totals.packed_tokens) is not None]
        if len(tokens) < len(call.counted):
            return [], None
        most, least = max(tokens), min(tokens)
        busiest_sum, mean_sum = busiest_sum + most, mean_sum + fmean(tokens)
        for audit, packed in zip(call.counted, tokens, strict=True):
            loads[audit.row.rank or 0].update(
                packed_tokens=packed,
                dummy_trees=audit.totals.dummy_trees or 0,
                computed_blocks=audit.totals.blocks.computed if audit.totals.blocks else 0,
                busiest_calls=int(least < packed == most),
            )
    ranks = [RankLoad(rank, **load) for rank, load in sorted(loads.items())]
    return ranks, busiest_sum / mean_sum if mean_sum else None


def what_if(calls: Sequence[Call], options: TreeOptions) -> WhatIf | None:
    capacities = Counter(audit.capacity for call in calls for audit in call.counted if audit.repackings)
    if not capacities:
        return None
    capacity = capacities.most_common(1)[0][0]
    ranks_of = {
        call: ranks
        for call in calls
        if (ranks := [audit for audit in call.counted if audit.repackings and audit.capacity == capacity])
    }
    trials = {
        audit: {(each.capacity, each.sorted_rows): each for each in audit.repackings}
        for ranks in ranks_of.values()
        for audit in ranks
    }
    repackings = [
        _summed([_summed([trials[audit][trial] for audit in ranks], ranks) for ranks in ranks_of.values()])
        for trial in sorted(set.intersection(*map(set, trials.values())))
    ]
    # Regrouping is offered only if it was replayed for every call with several ranks. One rank is only sorted.
    several = [call.regrouped for call, ranks in ranks_of.items() if len(ranks) > 1]
    if several and all(several):
        alone = [trials[ranks[0]][capacity, True] for ranks in ranks_of.values() if len(ranks) == 1]
        place = sum(each.capacity <= capacity for each in repackings)
        repackings.insert(place, _summed([*filter(None, several), *alone]))
    longest = max(audit.longest_sequence for audit in trials)
    block_size = math.lcm(*(audit.block_size for audit in trials))
    tried = sharing.capacities_to_try(capacity, block_size, options.capacities)
    return WhatIf(
        capacity,
        dumps=len(trials),
        padded_tokens=sum(audit.totals.padded_tokens for audit in trials),
        longest_sequence=longest,
        repackings=tuple(repackings),
        too_small=tuple(each for each in tried if each < longest),
        block_size=block_size,
    )


def _summed(parts: Sequence[Repacking], ranks: Sequence[Audit] = ()) -> Repacking:
    """If the parts are those of `ranks` that run in step, each adds dummy trees until it has as many as the busiest."""
    trees = [part.trees for part in parts]
    added = max(trees) * len(trees) - sum(trees) if in_step(ranks) else 0
    dummy_trees = added + sum(part.dummy_trees for part in parts)
    packed_tokens = sum(part.packed_tokens for part in parts)
    return replace(parts[0], trees=sum(trees), dummy_trees=dummy_trees, packed_tokens=packed_tokens)
