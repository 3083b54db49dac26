"""Each fault is found, named and told from the others."""

import pytest
import torch

from tests.tree.packing import FORK, Packed, padded, run_of, trie_file
from tests.tree.running import codes, collect, errors, faults, only_error


@pytest.mark.parametrize(
    ("cell", "kind", "words"),
    [
        ((31, 22), "leak", "Leak between branches: tokens of sequence #1 attend to tokens of sequence #0"),
        ((31, 5), "missing", "Missing edge: tokens of sequence #1 cannot see"),
        ((5, 31), "future", "later tokens of their own path: tokens of sequences #0-#2"),
        ((100, 100), "padding", "true in padding"),
    ],
)
def test_a_wrong_cell_names_dump_tree_position_and_sequences(tmp_path, cell, kind, words):
    packed = Packed(FORK)
    packed.mbs[0]["attention_mask"][cell] ^= True
    finding, result = only_error(tmp_path, packed)
    assert (finding.code, finding.subject) == ("tree.mask_mismatch", "call 1 rank 0, tree 0")
    assert words in finding.message and f"row {cell[0]}, column {cell[1]}" in finding.message
    assert list(faults(result)) == [kind]


def test_a_true_cell_in_a_dummy_tree_is_wrong(tmp_path):
    packed = Packed(FORK, dummies=1)
    packed.mbs[1]["attention_mask"][0, 0] = True
    assert only_error(tmp_path, packed)[0].subject == "call 1 rank 0, tree 1"


@pytest.mark.parametrize(("place", "words"), [(30, "holds 7 instead of 20"), (127, "(padding)")])
def test_a_wrong_position_id_is_found_in_tokens_and_in_padding(tmp_path, place, words):
    packed = Packed(FORK)
    packed.mbs[0]["position_ids"][0, place] = 7
    finding, result = only_error(tmp_path, packed)
    assert finding.code == "tree.position_mismatch"
    assert f"position {place}" in finding.message and words in finding.message
    assert result.metrics["wrong_positions"] == 1


def test_a_changed_packed_token_is_not_blamed_on_padding(tmp_path):
    packed = Packed(FORK)
    packed.mbs[0]["input_ids"][0, 32] = 9
    finding, result = only_error(tmp_path, packed)
    assert "(sequence #1), first at position 32, which holds 9 instead of 302" in finding.message
    assert list(faults(result)) == ["packed_token"]


def test_a_changed_trie_token_is_found(tmp_path):
    packed = Packed(FORK)
    packed.roots[0].nodes[0].tokens[3] = 9
    assert list(faults(only_error(tmp_path, packed)[1])) == ["trie_token"]


def test_a_row_that_differs_inside_a_shared_prefix_is_named_alone(tmp_path):
    packed = Packed(FORK)
    packed.input_data["input_ids"][1, 4] = 9
    packed.save(tmp_path)
    result = collect(tmp_path)
    assert {str(fault.sequences) for fault in faults(result).values()} == {"#1"}
    assert result.metrics["wrong_tokens"] == 1


@pytest.mark.parametrize("rows", [[*FORK, [7, 8]], [FORK[0] + [7], *FORK[1:]], [FORK[0][:-1], *FORK[1:]]])
def test_a_dropped_cut_or_lengthened_sequence_is_found(tmp_path, rows):
    packed = Packed(FORK)
    packed.input_data = padded(rows)
    finding, result = only_error(tmp_path, packed)
    assert finding.code == "tree.token_mismatch"
    assert str(faults(result)["path"].sequences) == ("#3" if len(rows) == 4 else "#0")


def test_a_sequence_in_two_trees_is_found(tmp_path):
    packed = Packed(FORK)
    packed.mbs, packed.roots = packed.mbs * 2, packed.roots * 2
    assert only_error(tmp_path, packed)[0].subject == "call 1 rank 0, tree 1"


def test_left_padding_is_recognised_and_only_where_it_did_harm(tmp_path):
    packed = Packed(FORK)
    packed.input_data = padded(FORK, left=True)
    packed.save(tmp_path)
    assert not errors(collect(tmp_path))
    # What AReaL does: it copies from the padded row of each node's first sequence.
    for node in packed.roots[0].nodes:
        depth = sum(len(above.tokens) for above in node.ancestors)
        copied = packed.input_data["input_ids"][node.sequence_ids[0], depth : depth + len(node.tokens)]
        packed.mbs[0]["input_ids"][0, node.start_idx : node.end_idx + 1] = copied
    finding, result = only_error(tmp_path, packed)
    assert list(faults(result)) == ["left_padding"]
    assert finding.code == "tree.token_mismatch" and "on the right before packing" in finding.remedy
    trie_file(tmp_path / "call1_rank0.pt").unlink()
    assert "tree.left_padding" in codes(collect(tmp_path))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda nodes: nodes[1].children.update({1: nodes[0]}), "reached twice"),
        (lambda nodes: setattr(nodes[1], "end_idx", 30), "inclusive"),
        (lambda nodes: vars(nodes[2]).update(start_idx=29, end_idx=43), "overlap"),
        (lambda nodes: vars(nodes[2]).update(start_idx=120, end_idx=134), "within its micro-batch"),
        (lambda nodes: nodes[1].sequence_ids.append(3), "not a row"),
        (lambda nodes: setattr(nodes[2], "ancestors", [nodes[1]]), "`ancestors`"),
        (lambda nodes: nodes.pop(), "`nodes`"),
        (lambda nodes: setattr(nodes[0], "tokens", ["a"] * 20), "integers"),
    ],
)
def test_a_trie_that_contradicts_itself_is_an_error(tmp_path, edit, words):
    packed = Packed(FORK)
    edit(packed.roots[0].nodes)
    finding, result = only_error(tmp_path, packed)
    assert finding.code == "tree.trie_invalid" and words in finding.message
    assert result.metrics["mask_wrong_cells"] is None


def test_without_a_trie_it_says_which_checks_could_not_run(tmp_path):
    Packed(FORK, masks=False).save(tmp_path, tries=False)
    result = collect(tmp_path)
    (finding,) = [each for each in result.findings if each.code == "tree.unchecked"]
    assert "mask, position and token checks could not run" in finding.message
    assert (result.metrics["input_tokens"], result.metrics["ideal_packed_tokens"]) == (85, 45)
    assert result.metrics["packed_tokens"] is None and result.metrics["wrong_tokens"] is None


def test_the_tries_inside_micro_batches_serve_when_there_is_no_trie_file(tmp_path):
    packed = Packed(FORK)
    packed.mbs[0]["position_ids"][0, 3] = 0
    torch.save({"input_data": packed.input_data, "output_mbs": packed.mbs}, tmp_path / "batch.pt")
    (finding,) = errors(collect(tmp_path, path="batch.pt"))
    assert (finding.code, finding.subject) == ("tree.position_mismatch", "batch.pt, tree 0")


def test_hundreds_of_dumps_are_all_checked_and_the_faulty_drawn_first(tmp_path):
    good, bad = Packed(FORK), Packed(FORK)
    bad.mbs[0]["attention_mask"][31, 22] = True
    for call in range(1, 201):
        (bad if call > 160 else good).save(tmp_path, call)
    result = collect(tmp_path, max_detailed=3)
    assert (result.metrics["dumps"], result.metrics["mask_wrong_cells"]) == (200, 40)
    assert [detail.row.call for detail in result.facts.details] == [161, 162, 163]
    assert len(errors(result)) == 40
    assert collect(tmp_path, max_detailed=3, cores=3) == result


def test_a_faulty_tree_is_drawn_although_many_are_larger(tmp_path):
    packed = Packed([run_of(1000 * row, 128 - row) for row in range(40)])
    packed.mbs[39]["position_ids"][0, 1] = 0
    finding, result = only_error(tmp_path, packed)
    drawn = [batch.index for batch in result.facts.details[0].micro_batches if batch.mask]
    assert 39 in drawn and len(drawn) < 40
    assert finding.evidence == "call1-rank0-tree39"
