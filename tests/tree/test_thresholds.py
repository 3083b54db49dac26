"""Each finding about waste appears exactly at its documented threshold, and the metrics of several calls."""

from statistics import stdev

import pytest
from msgspec.structs import replace

from reportgen.collector import Job
from reportgen.collectors.tree import COLLECTOR
from reportgen.collectors.tree.advice import waste_findings
from reportgen.collectors.tree.facts import (
    BetweenRanks,
    DumpRow,
    RankLoad,
    Repacking,
    Totals,
    TreeFacts,
    WhatIf,
)
from tests.tree.packing import Packed, run_of
from tests.tree.running import collect

PERFECT = Totals(11, 9, 20_000, 10_000, 10_000, trees=10, packed_tokens=10_000, dummy_tokens=0)
RANKS = (RankLoad(0, 9, 0, 0, busiest_calls=1), RankLoad(1, 8, 0, 0, busiest_calls=2))


def findings(totals=None, **facts):
    totals = replace(PERFECT, **totals or {})
    rows = (DumpRow("perfect", 1, 0, PERFECT), DumpRow("worst", 1, 1, totals))
    return waste_findings(TreeFacts(2, 0, totals, {}, rows, (), ranks=RANKS, **facts))


def trial(smaller_capacity):
    repackings = (Repacking(smaller_capacity, False, 1, 0, 5000), Repacking(10_000, False, 1, 0, 5000))
    return WhatIf(10_000, 1, 10_000, 1, repackings)


def packed(tokens, **more):
    return {"packed_tokens": tokens, "ideal_packed_tokens": tokens, **more}


@pytest.mark.parametrize(
    ("code", "words", "with_less"),
    [
        ("padding", "is 20% of", lambda less: findings(packed(8000 + less))),
        (
            "dummy_trees",
            "ran 1 dummy tree to keep in step: 5% of",
            lambda less: findings(packed(9500 + less, dummy_tokens=500 - less)),
        ),
        (
            "lost_sharing",
            "(5% of those packed) are computed again. The most, 500, are in worst",
            lambda less: findings({"ideal_packed_tokens": 9500 + less}),
        ),
        (
            "lost_between_ranks",
            "900 tokens (9% of",
            lambda less: findings(between_ranks=BetweenRanks(900, 500 - less)),
        ),
        (
            "rank_imbalance",
            "Rank 1 is the busiest in 2 calls",
            lambda less: findings(rank_imbalance=1.15 - less / 1000),
        ),
        (
            "better_capacity",
            "capacity of 9,000, the packer would have computed 9,000 tokens instead of 10,000: 10% fewer",
            lambda less: findings(what_if=trial(9000 + less)),
        ),
        ("little_sharing", "saves 4.8% of", lambda less: findings({"input_tokens": 10_499 + less})),
    ],
)
def test_a_finding_appears_at_its_threshold_and_not_just_below(code, words, with_less):
    (finding,) = with_less(0)
    assert finding.code == f"tree.{code}" and words in finding.message and finding.figure in finding.message
    assert with_less(1) == []


@pytest.mark.parametrize("calls", [3, 4])
def test_calls_are_steps_and_four_of_them_give_a_spread(tmp_path, calls):
    lengths = [10, 20, 40, 80][:calls]
    for call, length in enumerate(lengths):
        Packed([run_of(1, length)] * 5).save(tmp_path, call)
    result = COLLECTOR.collect(COLLECTOR.options(path=(".",)), Job(tmp_path))
    tokens, ratio, wrong = (
        result.metrics[name] for name in ("packed_tokens", "effective_ratio", "wrong_tokens")
    )
    spread = stdev(lengths) if calls == 4 else None
    assert (tokens.value, tokens.steps, tokens.total, tokens.spread) == (sum(lengths), calls, True, spread)
    assert (ratio.value, ratio.total) == (5 * sum(lengths) / (128 * calls), False)
    assert (wrong.steps, wrong.spread) == (None, None)
    causes, sharers = result.breakdowns["computed_by_cause"], result.breakdowns["saved_by_sharers"]
    assert (causes.spreads.get("distinct tokens"), causes.steps, causes.complete) == (spread, calls, True)
    assert sharers.values == {"prefixes of 5 to 8 sequences": 4 * sum(lengths) / calls}
    assert result.conditions == {"tree capacity": "128", "ranks": "1"}


def test_blocks_padding_and_rank_loads_of_one_call(tmp_path):
    Packed([run_of(1, 256), run_of(1000, 256)], 256).save(tmp_path, rank=0)
    Packed([run_of(2000, 64)] * 2, 256, dummies=1).save(tmp_path, rank=1)
    result = collect(tmp_path)
    # A causal mask of 256 tokens has one full and two partial blocks, and one of 64 tokens has one partial block.
    shares = [result.metrics[f"{kind}_blocks_percent"] for kind in ("full", "partial", "empty")]
    assert (shares, result.metrics["computed_blocks"]) == ([100 * count / 16 for count in (2, 5, 9)], 7)
    assert result.metrics["padding_percent"] == 100 * (192 + 256) / 1024
    assert result.facts.ranks == (RankLoad(0, 512, 0, 6, 1), RankLoad(1, 64, 1, 1, 0))
    assert result.breakdowns["saved_by_rank"].values == {"rank 0": 0, "rank 1": 64}
    assert result.breakdowns["saved_by_sharers"].values == {"prefixes of 2 sequences": 64}


@pytest.mark.parametrize(("tokens", "lingers"), [(104, True), (120, False)])
def test_waste_just_under_its_threshold_has_not_gone(tmp_path, tokens, lingers):
    Packed([run_of(1, tokens)] * 2).save(tmp_path)
    result = collect(tmp_path)
    assert result.findings == [] and ("tree.padding" in result.lingering) == lingers
