"""The metrics and breakdowns that two runs are compared by. A call of the packer counts as a step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import stdev

from reportgen.collector import Sampled
from reportgen.collectors.tree import METRICS
from reportgen.collectors.tree.audit import Audit
from reportgen.collectors.tree.replicas import Ranks
from reportgen.collectors.tree.totals import FAULT_COUNTS, grand_totals, sum_if_known
from reportgen.collectors.tree.waste import CallSharing, by_call, rank_loads, summed_sharing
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


def _percent(part: int | None, whole: int) -> float | None:
    return 100 * part / whole if part is not None and whole else None


def _values(listed: Sequence[Audit], sharing: Sequence[CallSharing | None]) -> dict[str, float | None]:
    audits = [audit for audit in listed if not audit.row.replica_of]
    totals, between_ranks = grand_totals([audit.row for audit in listed]), summed_sharing(sharing)
    values = {
        "dumps": len(audits),
        "replicas": len(listed) - len(audits) + sum(audit.row.replicas.count for audit in listed),
        "all_lost_tokens": sum_if_known(
            [totals.lost_tokens, between_ranks.lost_tokens if between_ranks else 0]
        ),
        "lost_between_ranks_tokens": between_ranks.lost_tokens if between_ranks else None,
        **{name: getattr(totals, name) for name in METRICS if hasattr(totals, name)},
        "dummy_trees": None if totals.trees is None else totals.micro_batches - totals.trees,
        "padding_percent": _percent(
            sum_if_known([totals.padding_tokens, totals.dummy_tokens]), totals.padded_tokens
        ),
        "rank_imbalance": rank_loads(audits)[1],
    }
    if blocks := totals.blocks:
        values["computed_blocks"] = blocks.partial + blocks.full
        for kind in ("empty", "partial", "full"):
            values[f"{kind}_blocks_percent"] = _percent(getattr(blocks, kind), blocks.total)
    return values


def metrics(
    ranks: Ranks, sharing: Mapping[object, CallSharing | None], incomplete: str
) -> dict[str, Sampled | None]:
    calls = [
        _values(call, [sharing[step]] if (step := call[0].source.step) in sharing else [])
        for call in by_call(ranks.listed)
    ]

    unchecked = {check for audit in ranks.listed for check in audit.row.unchecked_names}
    too_low = {
        name: "its check did not run on every dump"
        for name, check in FAULT_COUNTS.items()
        if check in unchecked
    }
    if None in sharing.values():
        too_low["all_lost_tokens"] = "a call is too large to compare its ranks"

    def sampled(name: str, value: float) -> Sampled:
        total = METRICS[name].unit == "count"
        why = (incomplete if total and name != "dumps" else "") or too_low.get(name, "")
        found = Sampled(value, only="at_least" if why else None, only_because=why)
        # One fault is never noise, however many calls there are.
        if name in FAULT_COUNTS:
            return found
        return replace(
            found, steps=len(calls), spread=_spread([call.get(name) for call in calls]), total=total
        )

    values = _values(ranks.listed, list(sharing.values()))
    if incomplete:  # The rank that is missing may be the busiest.
        values["rank_imbalance"] = None
    found = {name: None if value is None else sampled(name, value) for name, value in values.items()}
    return found | {"ranks": Sampled(max(map(len, by_call(ranks.counted))))}


def _causes(audit: Audit) -> Parts:
    totals = audit.row.totals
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
    return lambda audit: {f"rank {audit.row.rank or 0}": getattr(audit.row.totals, field)}


def breakdowns(ranks: Ranks, incomplete: str) -> dict[str, Breakdown]:
    totals, calls = grand_totals([audit.row for audit in ranks.counted]), by_call(ranks.counted)

    def per_call(label: str, parts_of: Callable[[Audit], Parts], *explains: str) -> Breakdown:
        parts: dict[str, list[int]] = defaultdict(lambda: [0] * len(calls))
        for step, call in enumerate(calls):
            for audit in call:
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


def conditions(audits: Sequence[Audit]) -> dict[str, str]:
    capacities = sorted({audit.capacity for audit in audits})
    return {
        "tree capacity": and_more([str(capacity) for capacity in capacities], 8),
        "ranks": str(len({audit.row.rank for audit in audits})),
    }
