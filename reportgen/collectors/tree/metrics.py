"""The metrics and breakdowns that two runs are compared by. A call of the packer counts as a step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import stdev

from reportgen.collector import Sampled
from reportgen.collectors.tree import METRICS
from reportgen.collectors.tree.audit import Audit
from reportgen.collectors.tree.calls import (
    FAULT_COUNTS,
    Call,
    between_ranks,
    grand_totals,
    rank_loads,
    with_several_ranks,
)
from reportgen.collectors.tree.facts import TreeFacts, sum_if_known
from reportgen.core.text import and_more
from reportgen.model import Breakdown

_MAX_PARTS = 1000
_LEAST_CALLS_FOR_SPREAD = 4
"""With fewer calls the spread is unreliable, and a real loss could pass as noise."""
_SHARING = ("saved_tokens", "compression_ratio")

Parts = Mapping[str, int]


def _spread(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return stdev(known) if len(known) >= _LEAST_CALLS_FOR_SPREAD else None


def _values(calls: Sequence[Call]) -> dict[str, float | None]:
    totals, between = grand_totals(calls), between_ranks(calls)
    values = {
        "dumps": sum(len(call.counted) for call in calls),
        "replicas": sum(call.replica_count for call in calls),
        "all_lost_tokens": sum_if_known([totals.lost_tokens, between.lost_tokens if between else 0]),
        "lost_between_ranks_tokens": between.lost_tokens if between else None,
        **{name: getattr(totals, name) for name in METRICS if hasattr(totals, name)},
        "rank_imbalance": rank_loads(calls)[1],
    }
    if blocks := totals.blocks:
        values["computed_blocks"] = blocks.computed
        for kind in ("empty", "partial", "full"):
            values[f"{kind}_blocks_percent"] = (
                100 * getattr(blocks, kind) / blocks.total if blocks.total else None
            )
    return values


def metrics(calls: Sequence[Call], incomplete: str) -> dict[str, Sampled | None]:
    of_each_call = [_values([call]) for call in calls]
    unchecked = {check for call in calls for audit in call.listed for check in audit.row.unchecked_names}
    too_low = {
        name: "its check did not run on every dump"
        for name, check in FAULT_COUNTS.items()
        if check in unchecked
    }
    if not all(call.between_ranks for call in with_several_ranks(calls)):
        too_low["all_lost_tokens"] = "a call is too large to compare its ranks"

    def sampled(name: str, value: float) -> Sampled:
        total = METRICS[name].unit == "count"
        why = (incomplete if total and name != "dumps" else "") or too_low.get(name, "")
        found = Sampled(value, only="at_least" if why else None, only_because=why)
        # One fault is never noise, however many calls there are.
        if name in FAULT_COUNTS:
            return found
        return replace(
            found, steps=len(calls), spread=_spread([each.get(name) for each in of_each_call]), total=total
        )

    values = _values(calls)
    if incomplete:  # The rank that is missing may be the busiest.
        values["rank_imbalance"] = None
    found = {name: None if value is None else sampled(name, value) for name, value in values.items()}
    return found | {"ranks": Sampled(max(len(call.counted) for call in calls))}


def _causes(audit: Audit) -> Parts:
    totals = audit.totals
    return {
        "distinct tokens": (totals.packed_tokens or 0) - (totals.lost_tokens or 0),
        "prefixes repeated in another tree": totals.lost_tokens or 0,
        "padding": totals.padding_tokens or 0,
        "dummy trees": totals.dummy_tokens or 0,
    }


def _sharers(audit: Audit) -> Parts:
    saved: Counter[str] = Counter()
    for sharers, tokens in audit.saved_by_sharers.items():
        top = 1 << (sharers - 1).bit_length()
        saved[f"prefixes of {f'{top // 2 + 1} to {top}' if top > 2 else 2} sequences"] += tokens
    return saved


def _by_rank(field: str) -> Callable[[Audit], Parts]:
    return lambda audit: {f"rank {audit.row.rank or 0}": getattr(audit.totals, field)}


def breakdowns(calls: Sequence[Call], facts: TreeFacts) -> dict[str, Breakdown]:
    totals, incomplete = facts.totals, facts.incomplete

    def per_call(label: str, parts_of: Callable[[Audit], Parts], *explains: str) -> Breakdown:
        parts: dict[str, list[int]] = defaultdict(lambda: [0] * len(calls))
        for step, call in enumerate(calls):
            for audit in call.counted:
                for name, tokens in parts_of(audit).items():
                    parts[name][step] += tokens
        names = sorted(parts, key=lambda name: -sum(parts[name]))
        return Breakdown(
            label,
            "count",
            {name: sum(parts[name]) / len(calls) for name in names},
            {name: spread for name in names if (spread := _spread(parts[name])) is not None},
            steps=len(calls),
            complete=not incomplete,
            explains=explains,
            revision=2,
            keep=_MAX_PARTS,
            only="at_least" if incomplete else None,
        )

    found = {}
    if totals.nodes is not None:
        found["saved_by_sharers"] = per_call("Tokens saved, by how widely shared", _sharers, *_SHARING)
    if totals.packed_tokens is not None:
        found |= {
            "computed_by_cause": per_call(
                "Computed tokens by cause", _causes, "padded_tokens", "packed_tokens", "effective_ratio"
            ),
            "lost_by_rank": per_call("Sharing lost, by rank", _by_rank("lost_tokens"), "lost_tokens"),
            "saved_by_rank": per_call("Tokens saved, by rank", _by_rank("saved_tokens"), *_SHARING),
        }
    return found


def conditions(calls: Sequence[Call]) -> dict[str, str]:
    audits = [audit for call in calls for audit in call.counted]
    capacities = sorted({audit.capacity for audit in audits})
    return {
        "tree capacity": and_more([str(capacity) for capacity in capacities], 8),
        "ranks": str(len({audit.row.rank for audit in audits})),
    }
