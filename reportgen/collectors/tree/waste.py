"""Sums over dumps: totals, the load of each rank, and other capacities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from reportgen.collectors.tree.audit import Audit, sum_if_known, sum_of_blocks
from reportgen.collectors.tree.facts import RankLoad, Repacking, Totals, WhatIf
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.sharing import capacities_around


def _sum_of_checked(values: Iterable[int | None]) -> int | None:
    """Faults count wherever a check ran, although it did not run everywhere."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def grand_totals(audits: Sequence[Audit]) -> Totals:
    parts = [audit.row.totals for audit in audits]
    return Totals(
        micro_batches=sum(part.micro_batches for part in parts),
        sequences=sum(part.sequences for part in parts),
        input_tokens=sum(part.input_tokens for part in parts),
        ideal_packed_tokens=sum(part.ideal_packed_tokens for part in parts),
        padded_tokens=sum(part.padded_tokens for part in parts),
        trees=sum_if_known(part.trees for part in parts),
        nodes=sum_if_known(part.nodes for part in parts),
        packed_tokens=sum_if_known(part.packed_tokens for part in parts),
        dummy_tokens=sum_if_known(part.dummy_tokens for part in parts),
        mask_true_cells=sum_if_known(part.mask_true_cells for part in parts),
        mask_wrong_cells=_sum_of_checked(part.mask_wrong_cells for part in parts),
        wrong_positions=_sum_of_checked(part.wrong_positions for part in parts),
        wrong_tokens=_sum_of_checked(part.wrong_tokens for part in parts),
        blocks=sum_of_blocks([part.blocks for part in parts]),
    )


def by_call(audits: Iterable[Audit]) -> list[list[Audit]]:
    """The dumps that the ranks of one run wrote in the same step."""
    calls: dict[object, list[Audit]] = defaultdict(list)
    for audit in audits:
        source = audit.source
        calls[source.tensors if source.call is None else (source.tensors.parent, source.call)].append(audit)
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


def what_if(audits: Sequence[Audit], options: TreeOptions) -> WhatIf | None:
    capacities = Counter(audit.capacity for audit in audits if audit.repackings)
    if not capacities:
        return None
    capacity = capacities.most_common(1)[0][0]
    replayed = [audit for audit in audits if audit.repackings and audit.capacity == capacity]
    longest = max(audit.longest_sequence for audit in replayed)
    sums: dict[tuple[int, bool], Counter[str]] = defaultdict(Counter)
    for call in by_call(replayed):
        possible = [[each for each in audit.repackings if each.capacity >= longest] for audit in call]
        for ranks in zip(*possible, strict=True):
            trees = [each.trees for each in ranks]
            sums[ranks[0].capacity, ranks[0].sorted_rows].update(
                trees=sum(trees),
                dummy_trees=max(trees) * len(trees) - sum(trees) if in_step(call) else 0,
                packed_tokens=sum(each.packed_tokens for each in ranks),
            )
    return WhatIf(
        capacity,
        dumps=len(replayed),
        padded_tokens=sum(audit.row.totals.padded_tokens for audit in replayed),
        longest_sequence=longest,
        repackings=tuple(
            Repacking(tried, sorted_rows, **counts) for (tried, sorted_rows), counts in sorted(sums.items())
        ),
        too_small=tuple(
            sorted({each for each in options.capacities or capacities_around(capacity) if each < longest})
        ),
    )
