"""Findings about waste. Each remedy is a change that the replay of the packer shows to help."""

from collections.abc import Callable

from reportgen.collectors.tree.facts import Repacking, TreeFacts, WhatIf
from reportgen.core.units import counted, human
from reportgen.model import Finding, Severity

_PADDING_SHARE = 0.2
_DUMMY_SHARE = 0.05
_LOST_SHARE = 0.05
_IMBALANCE = 0.15
_WORTHWHILE_SAVING = 0.1
_LITTLE_SHARING = 0.05
_REGROUP = (
    "Keep the samples of one prompt on one rank: sort each call's rows by `input_ids`, and give each rank one "
    "consecutive part with about the same number of packed tokens."
)

Addresses = Callable[[Repacking, Repacking], bool]
"""Whether a replayed change, given first, reduces a finding's kind of waste against the present packing."""


def _share(part: int, whole: int) -> str:
    return human(100 * part / whole, "percent")


def _change(trial: WhatIf, best: Repacking) -> str:
    if best.regrouped:
        return _REGROUP
    if best.sorted_rows:
        return "Sort each batch by `input_ids` before packing."
    size = human(best.capacity / trial.capacity, "ratio")
    price = (
        f" Each micro-batch is then {size} as long, and needs more memory."
        if best.capacity > trial.capacity
        else ""
    )
    return f"Try `max_tokens_per_mb: {best.capacity}`, if it holds your longest sequence.{price}"


def _gain(trial: WhatIf, best: Repacking) -> str:
    saving = _share(trial.padded_tokens - best.padded_tokens, trial.padded_tokens)
    return f"{best.padded_tokens:,} tokens instead of {trial.padded_tokens:,}: {saving} fewer"


def _advice(facts: TreeFacts, addresses: Addresses, untested: str) -> tuple[Severity, str]:
    """Waste that no replayed change reduces is a note, because a warning asks the reader to act."""
    trial = facts.what_if
    if trial is None or not trial.reproduces_dumps:
        why = (
            "these dumps could not be replayed" if trial is None else "the replay does not match these dumps"
        )
        return "warning", f"{untested} The gain is unknown, because {why}."
    best = trial.best_of(each for each in trial.repackings if addresses(each, trial.present))
    if best.padded_tokens < trial.padded_tokens:
        return "warning", f"{_change(trial, best)} The replay then computes {_gain(trial, best)}."
    remedy = (
        "No change is advised. In the replay, nothing that reduces this computes fewer than the present "
        f"{trial.padded_tokens:,} tokens, because every tree is padded to the capacity."
    )
    return "info", remedy


def _waste(
    code: str, subject: str, message: str, advice: tuple[Severity, str], part: str, figure: str
) -> Finding:
    """A finding about one part of the bar of computed tokens."""
    severity, remedy = advice
    return Finding(severity, code, subject, message, remedy, "waste", about=("Computed", part), figure=figure)


def lost_between_ranks(facts: TreeFacts, leeway: float) -> Finding | None:
    between, packed = facts.between_ranks, facts.totals.packed_tokens
    if not between or not packed or between.avoidable_tokens < leeway * _LOST_SHARE * packed:
        return None
    message = (
        f"Sequences with a common prefix went to different ranks, so {between.lost_tokens:,} tokens "
        f"({_share(between.lost_tokens, packed)} of those packed) are computed again on another rank."
    )
    advice = _advice(facts, lambda change, _: change.regrouped, _REGROUP)
    return _waste(
        "tree.lost_between_ranks",
        "split over ranks",
        message,
        advice,
        "repeated on another rank",
        f"{between.lost_tokens:,} tokens",
    )


def padding(facts: TreeFacts, leeway: float) -> Finding | None:
    wasted, computed = facts.totals.padding_tokens, facts.totals.padded_tokens
    if not wasted or wasted < leeway * _PADDING_SHARE * computed:
        return None
    message = (
        f"Padding is {_share(wasted, computed)} of what the device computes ({wasted:,} of {computed:,} "
        "tokens): every tree is padded to the capacity."
    )
    untested = "Choose a `max_tokens_per_mb` that the trees fill, or give each call more sequences."
    advice = _advice(facts, lambda change, now: change.padding_tokens < now.padding_tokens, untested)
    return _waste("tree.padding", "padding", message, advice, "padding", _share(wasted, computed))


def dummy_trees(facts: TreeFacts, leeway: float) -> Finding | None:
    totals = facts.totals
    if not totals.dummy_tokens or totals.dummy_tokens < leeway * _DUMMY_SHARE * totals.padded_tokens:
        return None
    message = (
        f"Ranks with fewer trees ran {counted(totals.dummy_trees or 0, 'dummy tree')} to "
        f"keep in step: {_share(totals.dummy_tokens, totals.padded_tokens)} of what the device computes."
    )
    advice = _advice(facts, lambda change, now: change.dummy_tokens < now.dummy_tokens, _REGROUP)
    return _waste(
        "tree.dummy_trees",
        "dummy trees",
        message,
        advice,
        "dummy trees",
        _share(totals.dummy_tokens, totals.padded_tokens),
    )


def lost_sharing(facts: TreeFacts, leeway: float) -> Finding | None:
    lost, packed = facts.totals.lost_tokens, facts.totals.packed_tokens
    if not lost or not packed or lost < leeway * _LOST_SHARE * packed:
        return None
    worst = max(facts.dumps, key=lambda row: row.totals.lost_tokens or 0)
    most = f" The most, {worst.totals.lost_tokens:,}, are in {worst.name}." if facts.dump_count > 1 else ""
    message = (
        f"Sequences with a common prefix went to different trees of one rank, so {lost:,} tokens "
        f"({_share(lost, packed)} of those packed) are computed again.{most}"
    )
    untested = "Keep the rows of one prompt next to each other in the batch, or raise `max_tokens_per_mb`."
    advice = _advice(facts, lambda change, now: change.packed_tokens < now.packed_tokens, untested)
    return _waste(
        "tree.lost_sharing",
        "split into trees",
        message,
        advice,
        "repeated in another tree",
        f"{lost:,} tokens",
    )


def rank_imbalance(facts: TreeFacts, leeway: float) -> Finding | None:
    if facts.rank_imbalance is None or facts.rank_imbalance < 1 + leeway * _IMBALANCE:
        return None
    busiest = max(facts.ranks, key=lambda load: (load.busiest_calls, load.packed_tokens))
    message = (
        f"The busiest rank of a call packs {human(facts.rank_imbalance, 'ratio')} the mean, and the others "
        f"wait for it or compute padding. Rank {busiest.rank} is the busiest in "
        f"{counted(busiest.busiest_calls, 'call')}."
    )
    severity, remedy = _advice(facts, lambda change, _: change.regrouped, _REGROUP)
    return Finding(
        severity,
        "tree.rank_imbalance",
        "ranks",
        message,
        remedy,
        "ranks",
        about=(f"rank {busiest.rank}",),
        figure=human(facts.rank_imbalance, "ratio"),
    )


def better_capacity(facts: TreeFacts, leeway: float) -> Finding | None:
    trial = facts.what_if
    if trial is None or not trial.reproduces_dumps:
        return None
    best = trial.best_of(each for each in trial.repackings if not each.regrouped)
    if trial.padded_tokens - best.padded_tokens < leeway * _WORTHWHILE_SAVING * trial.padded_tokens:
        return None
    change = "its rows sorted by their tokens" if best.sorted_rows else f"a capacity of {best.capacity:,}"
    message = f"With {change}, the packer would have computed {_gain(trial, best)}."
    return Finding(
        "info",
        "tree.better_capacity",
        "capacity",
        message,
        _change(trial, best),
        "capacity-table",
        about=(trial.label(best),),
        figure=f"{best.padded_tokens:,} tokens",
    )


def little_sharing(facts: TreeFacts, leeway: float) -> Finding | None:
    tokens, between = facts.totals.input_tokens, facts.between_ranks
    ideal = facts.totals.ideal_packed_tokens - (between.avoidable_tokens if between else 0)
    if not tokens or tokens >= (1 + _LITTLE_SHARING / leeway) * ideal:
        return None
    message = f"The sequences share little: at best, packing saves {_share(tokens - ideal, tokens)} of their tokens."
    place = "call" if between else "rank and call"
    remedy = f"Send the samples of one prompt to the same {place}, or turn tree training off."
    return Finding(
        "info",
        "tree.little_sharing",
        "input",
        message,
        remedy,
        "waste",
        about=("Input",),
        figure=_share(tokens - ideal, tokens),
    )


def waste_findings(facts: TreeFacts, leeway: float = 1) -> list[Finding]:
    """A `leeway` below 1 makes each threshold that much easier to reach."""
    checks = (
        lost_between_ranks,
        padding,
        dummy_trees,
        lost_sharing,
        rank_imbalance,
        better_capacity,
        little_sharing,
    )
    return [finding for check in checks if (finding := check(facts, leeway))]
