"""Output of the real compiler."""

import re
from itertools import combinations

import pytest

from tests.mlir.writing import COMPILED, EXAMPLES, only, read, tensors
from tests.support import check_case, expected_cases

CLEAN = sorted(
    path
    for folder in (COMPILED, EXAMPLES)
    for path in folder.glob("*.mlir")
    if not path.name.startswith(("lstm_topk_top", "same_addr"))
)


@pytest.mark.parametrize(
    "case",
    expected_cases("mlir")
    + expected_cases("mlir", "expected_simulated.json")
    + expected_cases("mlir", "field/expected.json"),
)
def test_expected_case(case):
    check_case(case)


@pytest.mark.parametrize("path", CLEAN, ids=lambda path: path.stem)
def test_a_clean_file_raises_no_alarm_and_the_replay_gives_its_size(path):
    found = read(path)
    declared = int(re.search(r"neuron_size = (\d+)", path.read_text(encoding="utf-8"))[1])
    assert [each for each in found.findings if each.severity != "info"] == []
    assert found.metrics["allocated_bytes"] == declared
    assert found.metrics["peak_live_bytes"] <= found.metrics["lower_bound_bytes"] <= declared
    replay = found.facts.modules[0].replay
    assert min(layout.size_bytes for layout in replay.layouts[1:3]) == declared


def test_a_build_with_same_addr_needs_no_option():
    found = read(COMPILED / "same_addr.mlir")
    assert found.metrics["overlaps"] == 0 and found.metrics["saving_bytes"] is None
    assert "Output `o_Add` is written over input `x`" in only(found, "mlir.same_addr").message


@pytest.mark.parametrize(
    ("name", "regions"),
    [
        ("views_bm1690", ["activations", "l2", "weights"]),
        ("scatter_cv183x", ["activations", "private", "io", "io", "io", "weights"]),
        ("attention_bm1688_two_cores", ["activations", "io", "io", "weights"]),
    ],
)
def test_each_address_range_is_a_region(name, regions):
    assert [each.kind for each in read(COMPILED / f"{name}.mlir").facts.modules[0].regions] == regions


def test_the_result_of_a_region_names_the_op_inside():
    found = tensors(read(COMPILED / "attention_bm1688_two_cores.mlir"))
    assert (found["0sm_Softmax"].op, found["0sm_Softmax"].inner_op) == ("tpu.CoreParallel", "tpu.Softmax")
    view = found["0qr_Reshape"]
    assert (view.value, view.line, view.inner_op) == ("%6#0", 23, "tpu.Reshape")
    assert view.family == found["0q_MatMul"].id


@pytest.mark.parametrize("mode", ["io_reloc", "io_tag_fuse"])
def test_no_saving_is_claimed_where_the_compiler_keeps_room_for_io(shared, mode):
    found = read(shared / "mlir" / f"resnet18_{mode}.mlir")
    assert found.metrics["saving_bytes"] is None and found.facts.modules[0].replay.placement is None
    assert f"under {mode} it keeps room" in only(found, "mlir.fragmentation").message


def test_the_replay_gives_every_real_address(shared):
    for name in ("attention_two_cores", "densenet121_no_groups", "mobilenet_v2_bm1688", "resnet18_int8"):
        layouts = read(shared / "mlir" / f"{name}.mlir", search_steps=0).facts.modules[0].replay.layouts
        assert layouts[0].offsets in (layouts[1].offsets, layouts[2].offsets), name


def test_a_group_counts_what_it_loads_and_stores(shared):
    (group,) = read(shared / "mlir" / "nonzero_subnets.mlir").facts.modules[0].groups
    assert group.loaded_bytes == 4 * (3 * 64 * 64 + 16 + 16 * 3 * 9 + 16 * 16 * 9 + 16)
    assert group.stored_bytes == 2 * 4 * 16 * 64 * 64
    assert (group.timesteps, group.slices, group.op_count) == (3, {}, 10)


def test_local_buffers_that_share_bytes_are_never_live_together(shared):
    """The compiler's own layout checks how `flow` and `stage` are read. An op may work over its operand."""
    groups = [
        group
        for path in sorted((shared / "mlir").glob("*.mlir"))
        for group in read(path, search_steps=0).facts.modules[0].groups
    ]
    assert len(groups) > 50 and all(group.buffers for group in groups)
    for group in groups:

        def steps(buffer, count=group.timesteps):
            length = (buffer.last_timestep - buffer.first_timestep) % count + 1
            return {(buffer.first_timestep + step) % count for step in range(length)}

        for (place, one), (_, other) in combinations(enumerate(group.buffers), 2):
            shares = (
                one.address < other.address + other.size_bytes
                and other.address < one.address + one.size_bytes
            )
            assert not (shares and steps(one) & steps(other)) or place in other.operands, (one, other)
