"""Every form of mask is read cell by cell, and wrong cells are listed run by run."""

import random
import re

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention, noop_mask

import reportgen
from reportgen.errors import InputError
from tests.support import check_evidence
from tests.tree.mask_forms import TreeAttentionMeta, block_mask, intervals, pickled_block_mask, triton_data
from tests.tree.packing import FORK, Packed, run_of
from tests.tree.running import collect, errors, faults, only_error, report_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:flex_attention")

LONG = [run_of(1000, 260) + run_of(2000, 60), run_of(1000, 260) + run_of(3000, 100)]
"""A prompt at 0-259 with answers at 260-319 and 320-419, so there are full, partial and empty blocks."""
LEAK = (400, 300)

SAVED_FORMS = {
    "numpy": lambda mask: mask.numpy(),
    "numpy by columns": lambda mask: np.asfortranarray(mask.numpy()),
    "numpy additive big-endian": lambda mask: np.where(mask.numpy(), 0, -np.inf).astype(">f2")[None, None],
    "additive integers": lambda mask: np.where(mask.numpy(), 0, -10_000),
    "additive bytes": lambda mask: torch.where(mask, 0, -128).to(torch.int8),
    "true as -1": lambda mask: -mask.to(torch.int8),
    "expanded over heads": lambda mask: mask.expand(1, 4, -1, -1),
    "coo": lambda mask: mask.to_sparse(),
    "coo 3-D": lambda mask: mask[None].float().to_sparse(),
    "coo of rows": lambda mask: mask.to_sparse(1),
    "coo with stored zeros": lambda mask: mask.sparse_mask(torch.ones_like(mask).to_sparse()),
    "csr": lambda mask: mask.to_sparse_csr(),
    "csr 3-D": lambda mask: mask[None].to_sparse_csr(),
    "csc": lambda mask: mask.to_sparse_csc(),
    "bsr": lambda mask: mask.to_sparse_bsr((16, 32)),
    "bsc": lambda mask: mask.to_sparse_bsc((16, 32)),
    "triton": triton_data,
    "arguments": lambda mask: {"attention_mask": mask},
    "triton arguments": lambda mask: {"tree_triton_data": triton_data(mask)},
    "by layer type": lambda mask: {"full_attention": mask, "sliding_attention": None},
}
LIVE_FORMS = {
    **SAVED_FORMS,
    "BlockMask": block_mask,
    "BlockMask with other blocks": lambda mask: block_mask(mask, (64, 256)),
    "flex arguments": lambda mask: {"tree_block_mask": block_mask(mask)},
    "archon": lambda mask: TreeAttentionMeta(block_mask=block_mask(mask)),
    "archon triton": lambda mask: {"tree_attn_meta": TreeAttentionMeta(triton_data=triton_data(mask))},
    "reversed view": lambda mask: mask.flip(0).numpy()[::-1],
}


def long_batch():
    packed = Packed(LONG, 512)
    return packed, packed.mbs[0].pop("attention_mask")


def check_right_then_leaking(folder, mask, write):
    write(mask.clone())
    result = collect(folder)
    assert (result.metrics["mask_wrong_cells"], result.metrics["mask_true_cells"]) == (0, int(mask.sum()))
    assert not errors(result) and result.facts.checked["mask"] == 1
    mask[LEAK] = True
    write(mask)
    (fault,) = faults(collect(folder)).values()
    assert (fault.kind, fault.count, (fault.position, fault.column)) == ("leak", 1, LEAK)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_mask_that_torch_saved_is_checked(tmp_path, form):
    packed, mask = long_batch()

    def write(mask):
        packed.mbs[0]["attention_mask"] = SAVED_FORMS[form](mask)
        packed.save(tmp_path)

    check_right_then_leaking(tmp_path, mask, write)


@pytest.mark.parametrize("form", LIVE_FORMS)
def test_a_mask_given_to_write_dump_is_checked(tmp_path, form):
    packed, mask = long_batch()

    def write(mask):
        reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, call=1, masks=[LIVE_FORMS[form](mask)])

    check_right_then_leaking(tmp_path, mask, write)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda mask: {"tree_block_mask": block_mask(mask), "attention_mask": None},
        lambda mask: {"attention_mask": {"full_attention": None}, "tree_triton_data": triton_data(mask)},
        lambda mask: {"tree_attn_kwargs": {"tree_block_mask": block_mask(mask)}},
        lambda mask: {"flex": block_mask(mask), "audio": {"attention_mask": torch.ones(2, 9)}},
    ],
)
def test_write_dump_finds_the_mask_inside_a_micro_batch(tmp_path, arguments):
    packed, mask = long_batch()

    def write(mask):
        reportgen.write_dump(tmp_path, packed.input_data, [packed.mbs[0] | arguments(mask)], call=1)

    check_right_then_leaking(tmp_path, mask, write)


def test_a_scipy_mask_and_a_numpy_mask_in_a_newer_pickle_are_checked(tmp_path):
    packed, mask = long_batch()

    def save(mask):
        batches = [packed.mbs[0] | {"attention_mask": mask.numpy()}]
        torch.save(
            {"input_data": packed.input_data, "output_mbs": batches},
            tmp_path / "call1_rank0.pt",
            pickle_protocol=5,
        )

    check_right_then_leaking(tmp_path, mask.clone(), save)
    sparse = pytest.importorskip("scipy.sparse")

    def write(mask):
        reportgen.write_dump(
            tmp_path, packed.input_data, packed.mbs, call=1, masks=[sparse.coo_matrix(mask.numpy())]
        )

    check_right_then_leaking(tmp_path, mask, write)


def test_the_cells_of_a_block_mask_are_those_that_flex_attention_uses(tmp_path):
    packed, mask = long_batch()
    mask[LEAK], mask[410, 5] = True, False
    flex = block_mask(mask)
    # With equal scores and one-hot values, the output shows which columns each row attends to.
    zeros = torch.zeros(1, 1, 512, 16)
    used = flex_attention(zeros, zeros, torch.eye(512)[None, None], block_mask=flex)[0, 0] > 0
    assert reportgen.visualize_attention_mask(flex, 512) == reportgen.visualize_attention_mask(used, 512)
    reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, masks=[flex])
    result = collect(tmp_path)
    assert (set(faults(result)), result.metrics["mask_true_cells"]) == ({"leak", "missing"}, int(used.sum()))


@pytest.mark.parametrize("saved_by", ["write_dump", "torch.save"])
def test_the_block_lists_overrule_a_correct_mask_mod(tmp_path, saved_by):
    packed, mask = long_batch()
    flex = packed.mbs[0]["tree_block_mask"] = pickled_block_mask(mask)

    def checked():
        if saved_by == "write_dump":
            reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, call=1)
        else:
            packed.save(tmp_path)
        return collect(tmp_path)

    assert not errors(checked())
    flex.full_kv_num_blocks[0, 0, 1] = 0
    assert {kind: fault.count for kind, fault in faults(checked()).items()} == {"missing": 128 * 128}
    flex.full_kv_num_blocks[0, 0, 1] = 2
    flex.full_kv_indices[0, 0, 1, :2] = torch.tensor([0, 1])
    assert {kind: fault.count for kind, fault in faults(checked()).items()} == {"future": 128 * 127 // 2}


def unchecked(result):
    return [(each.severity, each.subject) for each in result.findings if each.code == "tree.unchecked"]


def test_a_pickled_block_mask_is_not_called_right_because_its_function_cannot_be_run(tmp_path):
    packed, mask = long_batch()
    flex = packed.mbs[0]["attention_mask"] = pickled_block_mask(mask)
    packed.save(tmp_path)
    result = collect(tmp_path)
    assert unchecked(result) == [("warning", "mask type")] and result.metrics["mask_wrong_cells"] is None
    flex.mask_mod = noop_mask
    packed.save(tmp_path)
    result = collect(tmp_path)
    assert not unchecked(result) and result.metrics["mask_true_cells"] == 10 * 128 * 128


def test_a_mask_of_an_unknown_type_is_a_warning_and_an_absent_one_is_a_note(tmp_path):
    packed, _ = long_batch()
    reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, call=1)
    reportgen.write_dump(tmp_path, packed.input_data, [packed.mbs[0] | {"attention_mask": object()}], call=2)
    assert unchecked(collect(tmp_path)) == [("info", "mask"), ("warning", "mask type")]
    with pytest.raises(ValueError, match=r"a mask must be a tensor.*this is a dict"):
        reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, masks=[{"scale": 1}])
    assert len(list(tmp_path.iterdir())) == 4


def test_a_block_mask_that_differs_between_heads_is_refused(tmp_path):
    packed, _ = long_batch()
    by_head = create_block_mask(lambda b, h, q, k: q >= k + h, 1, 2, 512, 512, "cpu")
    with pytest.raises(ValueError, match="differs between heads"):
        reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, masks=[by_head])
    one_block = BlockMask.from_kv_blocks(torch.ones(1, 1, 1).int(), torch.zeros(1, 1, 1, 1).int())
    reportgen.write_dump(tmp_path, packed.input_data, packed.mbs, masks=[one_block])
    with pytest.raises(InputError, match=r"mask of output_mbs\[0\] has the shape"):
        collect(tmp_path)


def test_triton_padding_may_see_itself_and_an_unlisted_block_is_missing(tmp_path):
    packed, mask = long_batch()
    data = packed.mbs[0]["tree_triton_data"] = triton_data(mask | torch.eye(512, dtype=torch.bool))
    packed.save(tmp_path)
    assert collect(tmp_path).metrics["mask_wrong_cells"] == 0
    data.kv_indices[0] = 1
    fault = faults(only_error(tmp_path, packed)[1])["missing"]
    assert fault.count == int(mask[:128, :64].sum())


def test_the_compact_mask_of_megatron_is_checked(tmp_path):
    packed = Packed([*FORK, [*FORK[0][:25], 7]], dummies=1)
    for tree, batch in zip(packed.trees, packed.mbs, strict=True):
        batch["attention_mask"] = intervals(tree, 128)
    packed.save(tmp_path)
    assert collect(tmp_path).metrics["mask_wrong_cells"] == 0
    packed.mbs[0]["attention_mask"][22, 1] += 1
    (run,) = faults(only_error(tmp_path, packed)[1])["leak"].runs
    assert run.place == "row 30, column 22"


def test_a_sparse_mask_with_an_index_outside_it_is_refused(tmp_path):
    packed, mask = long_batch()
    packed.mbs[0]["attention_mask"] = sparse = mask.to_sparse()
    sparse._indices()[1, 0] = 512
    packed.save(tmp_path)
    with pytest.raises(InputError, match="do not fit together"):
        collect(tmp_path)


THREE = [run_of(100, 10) + run_of(first, 10) for first in (200, 300, 400)]
"""A prompt at 0-9 with answers at 10-19, 20-29 and 30-39."""


def test_each_run_of_wrong_cells_has_its_own_pair_of_sequences(tmp_path):
    packed = Packed(THREE)
    mask = packed.mbs[0]["attention_mask"]
    mask[22, 12] = mask[28:32, 14:16] = mask[35, 18:23] = True
    finding, result = only_error(tmp_path, packed)
    assert [
        (r.place, r.cells, str(r.sequences), str(r.seen_sequences)) for r in faults(result)["leak"].runs
    ] == [
        ("row 22, column 12", 1, "#1", "#0"),
        ("rows 28-29, columns 14-15", 4, "#1", "#0"),
        ("rows 30-31, columns 14-15", 4, "#2", "#0"),
        ("row 35, columns 18-19", 2, "#2", "#0"),
        ("row 35, columns 20-22", 3, "#2", "#1"),
    ]
    assert (
        "#1 attend to tokens of sequence #0 at row 22, column 12; and 13 more cells (14 cells in all)"
        in finding.message
    )


def test_with_several_faults_in_one_mask_the_verdict_keeps_to_one(tmp_path):
    packed = Packed(THREE)
    mask = packed.mbs[0]["attention_mask"]
    mask[22, 12] = mask[28:32, 14:16] = mask[35, 18:23] = mask[3, 7] = True
    mask[33, 1] = False
    packed.save(tmp_path)
    report = report_of(tmp_path)
    findings = errors(report.sections[0])
    named = [
        (each.message.split(": ")[1], re.findall(r"row \d+, column \d+", each.message)) for each in findings
    ]
    assert named == [
        ("Leak between branches", ["row 22, column 12"]),
        ("Tokens attend to later tokens of their own path", ["row 3, column 7"]),
        ("Missing edge", ["row 33, column 1"]),
    ]
    assert len({each.subject for each in findings}) == 3
    verdict = report.html().partition('<div class="verdict')[2].partition("</p>")[0]
    assert findings[0].message in verdict
    check_evidence(report)


def test_a_triangle_or_a_diagonal_is_one_run_and_the_list_has_a_cap(tmp_path):
    packed = Packed([run_of(1, 200)], 256)
    mask = packed.mbs[0]["attention_mask"]
    mask[:200, :200] = ~torch.eye(200, dtype=torch.bool)
    mask[201::2, 0] = True
    packed.save(tmp_path)
    found = faults(collect(tmp_path))
    assert [(run.place, run.cells) for run in found["future"].runs] == [("rows 0-198, columns 1-199", 19_900)]
    assert [(run.place, run.cells) for run in found["missing"].runs] == [("rows 0-199, columns 0-199", 200)]
    assert (found["padding"].count, len(found["padding"].runs)) == (28, 16)


@pytest.mark.parametrize("seed", range(10))
def test_the_runs_cover_every_wrong_cell_once(tmp_path, seed):
    rng, packed = random.Random(seed), Packed(THREE)
    leaks = torch.zeros(128, 128, dtype=torch.bool)
    for _ in range(4):
        top, left = rng.randrange(30, 38), rng.randrange(10, 27)
        leaks[top : top + rng.randint(1, 3), left : left + rng.randint(1, 4)] = True
    packed.mbs[0]["attention_mask"] |= leaks
    runs = faults(only_error(tmp_path, packed)[1])["leak"].runs
    assert sum(run.cells for run in runs) == int(leaks.sum())
    for run in runs:
        assert {f"#{column // 10 - 1}" for column in run.columns} == {str(run.seen_sequences)}
        leaks[run.rows[0] : run.rows[1] + 1, run.columns[0] : run.columns[1] + 1] = False
    assert not leaks.any()


@pytest.mark.parametrize("penalty", [-1.0, -5.0, -100.0, -1e4])
def test_an_additive_mask_leaks_if_a_softmax_still_sees_the_hidden_tokens(tmp_path, penalty):
    packed = Packed(FORK)
    mask = packed.mbs[0]["attention_mask"]
    additive = packed.mbs[0]["attention_mask"] = torch.where(mask, 0.0, penalty)
    packed.save(tmp_path)
    leaks = bool(additive.softmax(-1)[31, 22] > 1e-9)
    assert collect(tmp_path).metrics["mask_wrong_cells"] == (int((~mask).sum()) if leaks else 0)
