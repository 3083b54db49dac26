"""What the runtime does with subnets and branches, and which ops can write over their operand."""

import pytest

from reportgen.errors import InputError
from tests.mlir.writing import (
    COMPILED,
    PAGE,
    START,
    at,
    call,
    codes,
    errors,
    in_a_row,
    module,
    only,
    op,
    read,
    report_of,
    subnet,
    tensors,
)
from tests.support import check_evidence

SIMULATED = COMPILED / "simulated"
TPU = "TPU_STATIC"


@pytest.mark.parametrize("name", ["if_sound", "calls_out_of_order", "early_output"])
def test_a_build_that_is_right_on_the_simulator_has_no_overlap(name):
    found = read(SIMULATED / f"{name}.mlir")
    assert errors(found) == [] and found.metrics["overlaps"] == 0


@pytest.mark.parametrize(
    ("name", "error", "harm"),
    [
        (
            "if_else",
            ("mlir.overlap", "stem_Softmax and e1_Sub"),
            "which `e2_Add` reads at step 9. Output `y_Softmax` can be wrong when the else branch runs.",
        ),
        (
            "early_output_cv183x",
            ("mlir.overlap", "n24_Transpose_f32 and n20_TopK"),
            "which the caller has not received yet. Output `n24_Transpose_f32` can be wrong.",
        ),
        (
            "misplaced_reshape",
            ("mlir.misplaced_view", "n3_Reshape"),
            "Outputs `n12_Softmax`, `n20_Conv`, `n30_Mul` and 1 more can be wrong.",
        ),
        ("past_io_tag", ("mlir.out_of_region", "n9_Conv"), "(I/O tag 3)"),
    ],
)
def test_a_build_that_is_wrong_on_the_simulator_names_the_harmed_tensor(name, error, harm):
    """The outputs are those that the simulator got wrong."""
    found = read(SIMULATED / f"{name}_broken.mlir", search_steps=0)
    assert errors(found)[0] == error and harm in found.findings[0].message
    assert found.metrics["saving_bytes"] is None
    assert {each.severity for each in found.findings} == {"error"}


@pytest.mark.parametrize("path", sorted(SIMULATED.glob("*_broken.mlir")), ids=lambda path: path.stem)
def test_each_fault_is_marked_on_the_page(path):
    check_evidence(report_of(path, search_steps=0))


def test_a_part_of_a_concatenation_that_another_overwrites_harms_that_output(shared):
    finding = only(read(shared / "mlir" / "simulated" / "concat_io_alone_broken.mlir"), "mlir.overlap")
    assert finding.subject == "s0_Softmax and s1_Softmax"
    assert finding.message.endswith("Output `y0_Concat` can be wrong.")


def test_subnets_run_by_next_index(collected):
    """Called in the order 0, 2, 1, `b` would overwrite `a` before subnet 1 reads it."""

    def text(after_first, after_second, after_third):
        functions = [
            subnet(0, op("a", "tpu.Conv2D", "x", at(1)), takes="x", returns="a", then=after_first),
            subnet(1, op("c", "tpu.Conv2D", "a", at(2)), takes="a", returns="c", then=after_second),
            subnet(2, op("b", "tpu.Conv2D", "x", at(1)), takes="x", returns="b", then=after_third),
        ]
        calls = [call(0, "x", "a"), call(2, "x", "b"), call(1, "a", "c")]
        return module(*calls, pages=3, returns="b c", more="\n".join(functions))

    assert errors(collected(text(1, 2, -1))) == []
    assert errors(collected(text(2, -1, 1))) == [("mlir.overlap", "a and b")]


def test_a_subnet_that_runs_before_its_operand_is_made_is_refused(collected):
    functions = [
        subnet(0, op("b", "tpu.Relu", "a", at(2)), takes="a", returns="b", then=1),
        subnet(1, op("a", "tpu.Relu", "x", at(1)), takes="x", returns="a"),
    ]
    with pytest.raises(InputError, match="%a is not made before this subnet runs"):
        collected(
            module(call(1, "x", "a"), call(0, "a", "b"), pages=3, returns="b", more="\n".join(functions))
        )


def test_an_output_leaves_with_its_subnet_but_not_before(collected):
    first, second = op("y", "tpu.Conv2D", "x", at(1)), op("z", "tpu.Conv2D", "x", at(1))
    apart = collected(in_a_row((TPU, "x", "y", first), (TPU, "x", "z", second), pages=2, returns="y z"))
    assert apart.metrics["overlaps"] == 0 and tensors(apart)["y"].last_step == 1
    text = in_a_row((TPU, "x", "y", first), (TPU, "x", "z", second), pages=2, returns="y z")
    assert errors(collected(text.replace('"basic"', '"io_reloc"'))) == [("mlir.overlap", "y and z")]
    together = collected(in_a_row((TPU, "x", "y z", first, second), (TPU, "x", "x"), pages=2, returns="y z"))
    assert errors(together) == [("mlir.overlap", "y and z")]


@pytest.mark.parametrize(
    ("reader", "between_returned", "found"),
    [
        (TPU, False, []),
        (TPU, True, [("mlir.overlap", "t and y")]),
        ("CPU", False, [("mlir.overlap", "y and t")]),
    ],
)
def test_an_output_is_copied_back_in_for_a_later_tpu_subnet(collected, reader, between_returned, found):
    text = in_a_row(
        (TPU, "x", "y", op("y", "tpu.Conv2D", "x", at(1))),
        (TPU, "x", "t u", op("t", "tpu.Conv2D", "x", at(1)), op("u", "tpu.Conv2D", "t", at(2))),
        (reader, "y t u", "z", op("z", "tpu.MatMul", "y t" if between_returned else "y u", at(3))),
        pages=4,
        returns="y z",
    )
    assert errors(collected(text)) == found
    assert found or tensors(collected(text))["y"].gaps == ((2, 3),)


@pytest.mark.parametrize(("mode", "code"), [("CPU", "mlir.harmless_overlap"), (TPU, "mlir.overlap")])
def test_a_result_of_the_cpu_stays_on_the_host_until_a_tpu_subnet_reads_it(collected, mode, code):
    text = in_a_row(
        (TPU, "x", "a", op("a", "tpu.Conv2D", "x", at(1))),
        (mode, "a", "b", op("b", "tpu.GenericCpu", "a", at(1))),
        (TPU, "b", "c", op("c", "tpu.Conv2D", "b", at(2))),
        pages=3,
        returns="c",
    )
    assert only(collected(text), code).subject == "a and b"


@pytest.mark.parametrize(
    ("kind", "result", "returns", "harmed"),
    [
        ("Add", at(1, 2), "b", False),
        ("Active", at(1, 2), "b", False),
        ("Conv2D", at(1, 2), "b", True),
        ("Add", at(2, 2), "b", True),
        ("Add", at(1, 3), "b", True),
        ("Cast", f"tensor<4096xf16, {START + PAGE} : i64>", "b", True),
        ("Add", at(1, 2), "a b", True),
    ],
    ids=["add", "active", "not elementwise", "shifted", "broadcast", "other width", "operand is an output"],
)
def test_an_elementwise_op_may_write_exactly_over_an_operand_at_its_last_use(
    collected, kind, result, returns, harmed
):
    lines = [op("a", "tpu.Conv2D", "x", at(1, 2)), op("b", f"tpu.{kind}", "a x", result)]
    found = collected(module(*lines, pages=4, returns=returns))
    assert (errors(found), found.metrics["overlaps"]) == ([("mlir.overlap", "a and b")] * harmed, harmed)


def test_an_elementwise_op_may_not_write_over_an_operand_that_a_loop_reads_again(collected):
    loop = [
        '%r = "tpu.Loop"(%x) ({',
        op("b", "tpu.Add", "a", at(1)),
        '"tpu.Yield"(%b) : () -> ()',
        "}) : () -> none",
    ]
    found = collected(module(op("a", "tpu.Relu", "x", at(1)), *loop, pages=2, returns="x"))
    assert errors(found) == [("mlir.overlap", "a and b")]


@pytest.mark.parametrize(("page", "expected"), [(1, [("mlir.overlap", "carried and late")]), (2, [])])
def test_what_a_loop_yields_is_live_to_the_end_of_its_body(collected, page, expected):
    body = [op("carried", "tpu.Conv2D", "x", at(1)), op("late", "tpu.Conv2D", "x", at(page))]
    loop = ['%r = "tpu.Loop"(%x) ({', *body, '"tpu.Yield"(%carried) : () -> ()', f"}}) : () -> {at(3)}"]
    assert errors(collected(module(*loop, pages=4, returns="r"))) == expected


@pytest.mark.parametrize(
    ("kind", "slices", "expected"),
    [("Add", 2, []), ("Conv2D", 1, ["mlir.harmless_overlap"]), ("Conv2D", 2, ["mlir.overlap"])],
)
def test_a_layer_group_may_store_over_what_it_has_loaded_whole(collected, kind, slices, expected):
    group = [
        '%g = "tpu.Group"(%a) ({',
        op("in", "tpu.Load", "a", "tensor<4x1024xf32>"),
        op("mid", f"tpu.{kind}", "in", "tensor<4x1024xf32>"),
        op("out", "tpu.Store", "mid", at(1, 4)),
        '"tpu.Yield"(%out) : (none) -> ()',
        f"}}) {{flow = [-1, 0, -2, 1, -3, 2], hsecs = {slices} : i64}} : (none) -> {at(1, 4)}",
    ]
    found = collected(module(op("a", "tpu.Relu", "x", at(1, 4)), *group, pages=5, returns="g"))
    assert [code for code in codes(found) if "overlap" in code] == expected


def test_a_tensor_is_not_live_in_the_branch_that_does_not_read_it():
    found = tensors(read(SIMULATED / "if_sound.mlir"))
    then_steps = found["t1_Add"].first_step, found["t2_Mul"].first_step
    assert found["only_else_Softmax"].gaps == (then_steps,)
    assert found["y_If_0"].first_step == found["e1_Sub"].first_step + 1 == found["t2_Mul"].last_step


@pytest.mark.parametrize(
    ("mode", "page", "misplaced"), [(TPU, 1, False), (TPU, 2, True), ("TPU_DYNAMIC", 2, False)]
)
def test_a_static_reshape_must_lie_on_its_operand(collected, mode, page, misplaced):
    lines = [op("a", "tpu.Relu", "x", at(1)), op("v", "tpu.Reshape", "a", at(page))]
    text = in_a_row((mode, "x", "v", *lines), pages=3, returns="v")
    assert errors(collected(text)) == [("mlir.misplaced_view", "v")] * misplaced
    assert errors(collected(text.replace("bm1684x", "bm1684"))) == []


def test_a_view_of_overwritten_bytes_is_not_blamed_for_the_write(collected):
    lines = [
        op("a", "tpu.Relu", "x", at(1)),
        op("thief", "tpu.Relu", "x", at(1)),
        op("v", "tpu.Reshape", "a", at(1)),
    ]
    assert errors(collected(module(*lines, pages=2, returns="thief v"))) == [("mlir.overlap", "a and thief")]
