"""Tensor-parallel ranks dump the same batch. They count once, and one that differs is reported."""

import pytest
import torch

from tests.tree.packing import FORK, Packed, run_of, trie_file
from tests.tree.running import codes, collect, errors, report_of


def batch(number, **options):
    shift = 1000 * number
    rows = [[token + shift for token in row] for row in FORK] + [run_of(shift + 500, 1 + 9 * number)]
    return Packed(rows, **options).with_loss_inputs()


def save(folder, batches, call=1):
    """A number stands for that batch, and None for a rank whose dump was not kept."""
    for rank, each in enumerate(batches):
        if each is not None:
            (batch(each) if isinstance(each, int) else each).save(folder, call, rank)
    return collect(folder)


def differing(result):
    return [finding.subject for finding in errors(result) if finding.code == "tree.replica_mismatch"]


@pytest.mark.parametrize(
    "layout",
    [
        [0, 0, 0, 0, 1, 1, 1, 1],
        [0, 1, 0, 1],
        [0, 0, 1, 1, 0, 0, 1, 1],
        [0, 0, 0, 0, 1],
        [0, None, 1, 1],
        [0, 0, 1],
    ],
    ids=["dp 2 tp 4", "pipeline", "pipeline and tp", "ranks missing", "one missing", "last missing"],
)
def test_replicas_give_the_figures_and_findings_of_one_rank_each(tmp_path, layout):
    plain, result = save(tmp_path / "plain", [0, 1]), save(tmp_path / "replicated", layout)
    replicas = len(layout) - layout.count(None) - 2
    assert result.metrics == plain.metrics | {"replicas": replicas}
    assert (plain.metrics["replicas"], plain.metrics["input_tokens"]) == (0, 86 + 95)
    assert codes(result) == codes(plain) and not errors(result)
    assert (result.conditions, len(result.facts.details)) == (plain.conditions, 2)
    assert result.facts.what_if == plain.facts.what_if and result.facts.replica_count == replicas


def test_equal_batches_of_other_calls_runs_or_idle_ranks_are_not_replicas(tmp_path):
    save(tmp_path / "a", [0], call=1)
    assert save(tmp_path / "a", [None, 0], call=2).metrics["dumps"] == 2
    save(tmp_path / "b", [None, 0], call=1)
    assert collect(tmp_path, path="*/*.pt").metrics["dumps"] == 3
    idle = Packed([[]], dummies=0)
    result = save(tmp_path / "idle", [0, idle, idle])
    assert (result.metrics["dumps"], result.metrics["replicas"]) == (3, 0)


def test_a_fault_that_all_replicas_share_is_reported_once(tmp_path):
    packed = batch(0)
    packed.mbs[0]["attention_mask"][31, 22] = True
    result = save(tmp_path, [packed] * 4)
    (finding,) = errors(result)
    assert "The same holds for its 3 replicas" in finding.message and result.metrics["mask_wrong_cells"] == 1


def with_wrong(key, place):
    packed = batch(0)
    packed.mbs[0][key][place] = 1
    return packed


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("odd", "part", "wrong_cells"),
    [
        (lambda: with_wrong("attention_mask", (31, 22)), "the masks", 1),
        (lambda: with_wrong("position_ids", (0, 9)), "`position_ids`", 0),
        (lambda: with_wrong("input_ids", (0, 100)), "the packed `input_ids`", 0),
        (lambda: with_wrong("loss_mask", 0), "`loss_mask`", 0),
        (lambda: batch(0).add("rewards", torch.ones(4)), "`rewards`", 0),
        (lambda: batch(7), "the input's tokens", 0),
    ],
)
def test_a_replica_that_differs_is_named_and_adds_its_faults_but_no_tokens(
    tmp_path, rank, odd, part, wrong_cells
):
    layout = [0, 0, 0, 0, 1, 1, 1, 1]
    layout[rank] = odd()
    result = save(tmp_path, layout)
    (finding,) = [each for each in errors(result) if each.code == "tree.replica_mismatch"]
    assert finding.subject == f"call 1 rank {rank}"
    assert f"of call 1 rank {int(rank == 0)} and 2 other ranks, but it differs in {part}." in finding.message
    counts = [result.metrics[name] for name in ("dumps", "replicas", "input_tokens", "mask_wrong_cells")]
    assert counts == [2, 6, 86 + 95, wrong_cells]
    assert (result.facts.faulty_count, result.facts.details[0].row.rank) == (1, rank)


def test_half_of_a_block_of_ranks_is_no_majority(tmp_path):
    result = save(tmp_path, [0, 0, 0, 0, 1, 1, 2, 2])
    assert not errors(result) and result.metrics["dumps"] == 3


def changed_rows(count, rows=4):
    return Packed([[*run_of(100 * row, 5), row < count] for row in range(rows)])


def test_in_pairs_a_replica_with_another_input_is_found_from_the_other_pairs_or_its_rows(tmp_path):
    assert differing(save(tmp_path / "pairs", [0, 0, 1, 2])) == ["call 1 rank 3"]
    assert differing(save(tmp_path / "one pair of three", [0, 0, 1, 2, 3, 4])) == []
    assert differing(save(tmp_path / "data parallel", [0, 1, 2, 3])) == []
    for name, (count, rows, found) in enumerate([(1, 4, 1), (2, 4, 0), (1, 2, 0), (2, 20, 1), (3, 20, 0)]):
        result = save(tmp_path / str(name), [changed_rows(0, rows), changed_rows(count, rows)])
        assert (len(differing(result)), result.metrics["dumps"]) == (found, 2 - found)


def test_a_replica_that_dumped_less_or_is_damaged_does_not_differ(tmp_path):
    save(tmp_path, [batch(0, masks=False), 0, 0])
    trie_file(tmp_path / "call1_rank2.pt").write_bytes(b"")
    result = collect(tmp_path)
    assert [(each.code, each.subject) for each in errors(result)] == [("tree.unreadable", "call 1 rank 2")]
    assert [row.rank for row in result.facts.dumps if not row.replica_of] == [1]
    assert (result.metrics["dumps"], result.metrics["packed_tokens"]) == (1, 46)


def test_a_rank_with_the_batch_of_another_group_is_blamed_alone(tmp_path):
    result = save(tmp_path, [0, 0, 0, 0, 1, 0, 1, 1])
    assert differing(result) == ["call 1 rank 5"]
    assert result.metrics["input_tokens"] == 86 + 95


def test_the_page_says_when_replicas_are_left_out(tmp_path):
    for name, layout in (("replicated", [0, 0]), ("plain", [0, 1])):
        save(tmp_path / name, layout)
        assert ("1 dump is left out of the totals" in report_of(tmp_path / name).html()) == (
            name == "replicated"
        )


def test_a_replica_that_differs_is_drawn_before_a_wasteful_dump(tmp_path):
    Packed([run_of(1, 5)]).save(tmp_path, call=1)
    for rank in range(3):
        Packed(FORK).add("rewards", torch.full((3,), rank // 2)).save(tmp_path, call=2, rank=rank)
    (detail,) = collect(tmp_path, max_detailed=1).facts.details
    assert (detail.row.name, detail.row.faulty) == ("call 2 rank 2", True)
