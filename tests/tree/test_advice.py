"""Advice follows the replay, and its gain is what packing again really gives."""

import random
from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest
import torch

import reportgen
from reportgen.collectors.tree.sharing import Prefixes, even_cuts
from reportgen.core.limits import Limits
from tests.support import ROOT
from tests.tree.mask_forms import block_mask, pickled_block_mask
from tests.tree.packing import Packed, pack, random_sequences, run_of
from tests.tree.running import collect, report_of

INPUTS = ROOT / "configs" / "inputs" / "tree"


def by_code(result):
    return {finding.code: finding for finding in result.findings}


def distinct_tokens(sequences):
    return len({tuple(row[: end + 1]) for row in sequences for end in range(len(row))})


def regrouped(sequences, ranks):
    cuts = even_cuts(Prefixes.of([np.array(row, ">u4").tobytes() for row in sequences]), ranks)
    return [sorted(sequences)[start:stop] for start, stop in pairwise(cuts)]


def save_call(folder, shares, capacity, call=1):
    trees = [len(pack(share, capacity)) for share in shares]
    for rank, share in enumerate(shares):
        Packed(share, capacity, dummies=max(trees) - trees[rank], masks=False).save(folder, call, rank)


def test_on_grpo_no_change_is_advised_because_none_helps():
    result = collect(INPUTS / "grpo")
    assert min(each.padded_tokens for each in result.facts.what_if.repackings) == 8192
    assert set(by_code(result)) == {"tree.dummy_trees", "tree.lost_sharing", "tree.rank_imbalance"}
    for finding in result.findings:
        assert finding.severity == "info" and finding.remedy.startswith("No change is advised")
    assert result.metrics["lost_between_ranks_tokens"] == 0


def test_on_scattered_the_cause_is_the_ranks_and_the_remedy_gains_what_it_says(tmp_path):
    result = collect(INPUTS / "scattered")
    # grpo holds the same sequences, and no prompt of it is on two ranks.
    assert result.metrics["lost_between_ranks_tokens"] == 6705 - 5551
    first = result.findings[0]
    assert (first.code, first.severity) == ("tree.lost_between_ranks", "warning")
    assert (
        "one prompt on one rank" in first.remedy
        and "8,192 tokens instead of 10,240: 20% fewer" in first.remedy
    )
    assert by_code(result)["tree.lost_sharing"].remedy == first.remedy
    for call in (1, 2):
        inputs = [torch.load(path)["input_data"] for path in (INPUTS / "scattered").glob(f"call{call}*.pt")]
        rows = [ids[kept].tolist() for each in inputs for ids, kept in zip(*each.values(), strict=True)]
        save_call(tmp_path, regrouped(rows, 2), 1024, call)
    after = collect(tmp_path)
    assert after.metrics["padded_tokens"] == 8192 and "tree.lost_between_ranks" not in by_code(after)


@pytest.mark.parametrize("seed", range(12))
def test_the_regrouped_replay_equals_packing_again_with_the_best_cuts(tmp_path, seed):
    rng, ranks = random.Random(seed), 2 + seed % 2
    shares = [random_sequences(rng, 100)[:5] for _ in range(ranks)]
    rows = sorted(row for share in shares for row in share)
    save_call(tmp_path, shares, 128)
    Packed(shares[0], masks=False).save(tmp_path, call=2)
    result = collect(tmp_path)
    assert result.metrics["lost_between_ranks_tokens"] == sum(map(distinct_tokens, shares)) - distinct_tokens(
        rows
    )
    parts = regrouped(rows, ranks)
    assert [row for part in parts for row in part] == rows
    assert max(map(distinct_tokens, parts)) == min(
        max(distinct_tokens(rows[start:stop]) for start, stop in pairwise([0, *cuts, len(rows)]))
        for cuts in combinations_with_replacement(range(len(rows) + 1), ranks - 1)
    )
    forests, alone = [pack(part, 128) for part in parts], pack(sorted(shares[0]), 128)
    (replay,) = [each for each in result.facts.what_if.repackings if each.regrouped]
    assert replay.padded_tokens == 128 * (ranks * max(map(len, forests)) + len(alone))
    assert replay.packed_tokens == sum(len(tree.places) for forest in [*forests, alone] for tree in forest)


def test_a_system_prompt_that_every_rank_needs_is_counted_but_is_no_finding(tmp_path):
    save_call(
        tmp_path,
        [[run_of(1, 64) + run_of(1000 * rank + at, 32) for at in (100, 200)] for rank in (1, 2)],
        128,
    )
    result = collect(tmp_path)
    assert result.metrics["lost_between_ranks_tokens"] == 64
    assert set(by_code(result)) == {"tree.unchecked"}


def test_samples_dealt_one_to_each_rank_are_not_called_little_sharing(tmp_path):
    save_call(tmp_path, [[[*run_of(1000 * prompt, 100), rank] for prompt in (1, 2)] for rank in (1, 2)], 128)
    findings = by_code(collect(tmp_path))
    assert "tree.little_sharing" not in findings
    assert "200 tokens (49.5% of those packed)" in findings["tree.lost_between_ranks"].message
    assert "256 tokens instead of 512" in findings["tree.lost_between_ranks"].remedy


def test_a_call_too_large_to_hold_has_no_figure_between_ranks(tmp_path):
    save_call(tmp_path, [[run_of(rank, 500)] * 10 for rank in range(8)], 512)
    assert collect(tmp_path).metrics["lost_between_ranks_tokens"] == 0
    result = collect(tmp_path, Limits(loaded_bytes=150_000))
    assert (result.metrics["dumps"], result.metrics["lost_between_ranks_tokens"]) == (8, None)
    assert not any(each.regrouped for each in result.facts.what_if.repackings)


def test_sorting_is_advised_where_it_helps_and_a_larger_capacity_has_its_price(tmp_path):
    mixed = [
        run_of(1000 * prompt, 50) + run_of(100 * answer, 10) for answer in range(1, 8) for prompt in (1, 2)
    ]
    Packed(mixed).save(tmp_path / "mixed")
    finding = by_code(collect(tmp_path / "mixed", capacities=(128,)))["tree.lost_sharing"]
    assert finding.severity == "warning" and finding.remedy.startswith("Sort each batch")
    assert f"256 tokens instead of {128 * len(pack(mixed, 128))}" in finding.remedy
    Packed([run_of(1000, 100) + run_of(100 * answer, 20) for answer in range(1, 5)]).save(tmp_path / "long")
    remedy = by_code(collect(tmp_path / "long"))["tree.lost_sharing"].remedy
    assert "`max_tokens_per_mb: 256`" in remedy and "as long, and needs more memory" in remedy
    assert "256 tokens instead of 512: 50% fewer" in remedy


def test_advice_that_the_replay_cannot_test_says_so(tmp_path):
    Packed([run_of(1, 128)] * 2, dummies=1).save(tmp_path)
    finding = by_code(collect(tmp_path))["tree.dummy_trees"]
    assert (
        finding.severity == "warning"
        and "The gain is unknown, because the replay does not match" in finding.remedy
    )


@pytest.mark.parametrize("source", ["pickled BlockMask", "live BlockMask", "environment", "nothing"])
def test_only_capacities_that_the_packer_takes_are_advised(tmp_path, monkeypatch, source):
    packed = Packed([run_of(1, 300)], 512)
    mask = packed.mbs[0].pop("attention_mask")
    monkeypatch.setenv("AREAL_FLEX_ATTENTION_BLOCK_SIZE", "256" if source == "environment" else "")
    if source.endswith("BlockMask"):
        packed.mbs[0]["block_mask"] = block_mask(mask, 256)
    if source == "pickled BlockMask":
        packed.mbs[0]["block_mask"].mask_mod = pickled_block_mask(mask).mask_mod
        packed.save(tmp_path)
    else:
        reportgen.write_dump(tmp_path, packed.input_data, packed.mbs)
    for options in ({}, {"capacities": (384, 1024)}):
        result = collect(tmp_path, **options)
        assert result.facts.what_if.best.capacity == (384 if source == "nothing" else 512)
        assert any("384" in each.remedy for each in result.findings) == (source == "nothing")


def test_the_card_counts_the_sharing_lost_between_ranks_too(tmp_path):
    rows = [run_of(1, 60) + run_of(1000 * row, 40) for row in range(1, 5)]
    save_call(tmp_path, [rows[:2], rows[2:]], 128)
    metrics = report_of(tmp_path).sections[0].metrics
    (card,) = [each for each in metrics.values() if each.key and each.label == "Sharing lost"]
    # Each row is a tree of its own, so the prompt is computed four times.
    assert (card.value, metrics["lost_tokens"].value) == (3 * 60, 2 * 60)
