"""What sets the size, and what would make it smaller."""

import pytest

from reportgen.views.mlir import brief
from tests.mlir.writing import PAGE, START, at, codes, module, only, op, read, report_of, save
from tests.support import check_evidence, check_page


def test_every_step_that_ties_for_the_peak_is_named(shared):
    report = report_of(shared / "mlir" / "attention_bm1684x.mlir", search_steps=0)
    (facts,) = report.sections[0].data["modules"]
    live = facts["timeline"]["live_bytes"]
    steps = [step for step, size in enumerate(live) if size == 13_363_200]
    assert len(steps) == 6 and [tie["step"] for tie in facts["peak"]["ties"]] == steps
    assert f"6 steps tie for the peak: {', '.join(map(str, steps[:-1]))} and {steps[-1]}" in check_page(
        report
    )


@pytest.mark.parametrize(("last_pages", "ties", "next_pages"), [(3, 3, 2), (2, 2, 4)])
def test_the_peak_says_what_is_live_at_all_ties(collected, last_pages, ties, next_pages):
    lines = [op("a", "tpu.Conv2D", "x", at(1)), op("b", "tpu.Conv2D", "a", at(2, 3))]
    lines += [op("c", "tpu.Conv2D", "b", at(1)), op("d", "tpu.Conv2D", "c", at(2, last_pages))]
    peak = collected(module(*lines, pages=5, returns="d")).facts.modules[0].peak
    assert (peak.step, peak.tie_count, peak.next_bytes) == (2, ties, next_pages * PAGE)
    assert [(share.tensor, share.tied_steps) for share in peak.shares] == [(2, 2), (0, ties), (1, 1)]


def test_what_is_live_at_all_ties_counts_the_tensors_that_are_not_listed(tmp_path):
    inputs = [op(f"i{n}", "top.Input", "arg0", at(2 + n)) for n in range(99)]
    lines = [op("a", "tpu.Relu", "x", at(1)), op("b", "tpu.Relu", "x", at(1))]
    html = check_page(report_of(save(tmp_path, module(*inputs, *lines, pages=101, returns="b"))))
    assert "Only 400 KiB is live at all of them" in html and "and 97 more)" in html


def with_input(pages, precision="F32", mode="basic", chip="bm1684x", input_type="1024xf32"):
    """The input is read only at step 1, and is live with 4 more pages at step 3."""
    lines = [op("a", "tpu.Conv2D", "x", at(0)), op("b", "tpu.Conv2D", "a", at(1, 2))]
    lines += [op("c", "tpu.Conv2D", "b", at(3, 2)), op("d", "tpu.Conv2D", "c", at(0))]
    source = f"tensor<{pages}x{input_type}, {START + 5 * PAGE} : i64>"
    text = module(*lines, pages=5 + pages, returns="d", source=source, mode=mode)
    return text.replace('"bm1684x"', f'"{chip}", module.mode = "{precision}"')


@pytest.mark.parametrize(
    ("build", "options"),
    [
        ({}, ["in_reuse", "io_alone"]),
        ({"precision": "INT8"}, ["--quant_input", "in_reuse", "io_alone"]),
        ({"precision": "INT8", "input_type": "4096xi8"}, ["in_reuse", "io_alone"]),
        ({"chip": "bm1688"}, ["in_reuse", "io_tag"]),
        ({"chip": "bm1688", "mode": "io_tag"}, ["in_reuse"]),
        ({"mode": "in_reuse"}, ["io_alone"]),
        ({"chip": "bm1684", "precision": "INT8"}, ["--quant_input"]),
    ],
)
def test_an_input_that_dominates_the_peak_gets_the_options_that_help(collected, build, options):
    remedy = only(collected(with_input(4, **build)), "mlir.io_at_peak").remedy
    known = ["--quant_input", "--quant_output", "in_reuse", "io_tag", "io_alone"]
    assert [option for option in known if f"{option}`" in remedy] == options


def test_reusing_the_input_is_given_with_what_it_takes_off_the_peak(tmp_path):
    report = report_of(save(tmp_path, with_input(4)))
    finding = only(report.sections[0], "mlir.io_at_peak")
    assert finding.message == "The model's inputs take 16 KiB, which is 50% of the peak: `x`."
    assert "lowers the peak by 12 KiB" in finding.remedy
    check_evidence(report)


def test_an_input_under_half_of_the_peak_or_without_a_remedy_gets_no_note(collected):
    assert "mlir.io_at_peak" not in codes(collected(with_input(3)))
    broken = collected(with_input(4).replace(f"neuron_size = {9 * PAGE}", f"neuron_size = {8 * PAGE}"))
    assert codes(broken) == ["mlir.out_of_region"]
    assert "mlir.io_at_peak" not in codes(collected(with_input(4, chip="bm1684")))


def test_a_wide_output_at_the_peak_gets_quant_output(collected):
    text = module(
        op("y", "tpu.Cast", "x", at(1, 8)), pages=9, returns="y", source=f"tensor<4xi8, {START} : i64>"
    )
    found = collected(text.replace('"bm1684x"', '"bm1684x", module.mode = "INT8"'))
    remedy = only(found, "mlir.io_at_peak").remedy
    assert remedy.startswith("`--quant_output`") and "in_reuse" not in remedy


@pytest.mark.parametrize(("pages", "noted"), [(20, False), (21, True)])
def test_over_five_percent_above_the_lower_bound_is_noted(tmp_path, pages, noted):
    text = module(op("a", "tpu.Conv2D", "x", at(pages - 18, 18)), pages=pages, returns="x")
    report = report_of(save(tmp_path, text))
    assert ("mlir.fragmentation" in codes(report.sections[0])) == noted
    check_evidence(report)


def test_a_region_that_is_declared_but_empty_is_drawn_as_unused(tmp_path):
    io = f", module.io_addr = {2 * START} : i64, module.io_size = {PAGE} : i64"
    text = module(pages=4, returns="x", source=f"tensor<4xf32, {2 * START} : i64>", attributes=io)
    report = report_of(save(tmp_path, text))
    assert codes(report.sections[0]) == ["mlir.fragmentation"]
    check_evidence(report)


def test_a_family_has_one_label_in_the_map_the_tables_and_the_layouts(tmp_path):
    lines = [op("left", "tpu.Relu", "x", at(1)), op("right", "tpu.Relu", "x", at(2))]
    path = save(
        tmp_path,
        module(*lines, op("joined", "tpu.Concat", "left right", at(1, 2)), pages=3, returns="joined"),
    )
    html = check_page(report_of(path))
    for block in ("map0", "peak-tensors", "largest-table"):
        assert "left (in joined)" in html.partition(f'id="m--m0-{block}"')[2].partition("</figure>")[0], block
    assert {block.name for block in read(path).facts.modules[0].replay.blocks} == {"x", "joined"}


def test_a_proven_saving_is_offered_as_a_command(shared):
    (offer,) = read(shared / "mlir" / "field" / "io_tag_concat.mlir").opportunities
    assert (offer.sentence, round(offer.percent)) == ("Repack the activations: 192 KiB → 128 KiB.", 33)
    assert offer.line == "reportgen repack io_tag_concat.mlir -o repacked_final.mlir"
    assert not read(shared / "mlir" / "resnet18_io_reloc.mlir").opportunities


def test_steps_in_the_other_branch_do_not_count_as_live(tmp_path):
    then = [op(f"t{n}", "tpu.Conv2D", "x", at(2 + n)) for n in range(3)]
    arms = [
        [*then, '"tpu.Yield"(%t2) : () -> ()'],
        [op("e", "tpu.Conv2D", "a", at(2)), '"tpu.Yield"(%e) : () -> ()'],
    ]
    regions = ", ".join("{" + "\n".join(arm) + "}" for arm in arms)
    choice = f'%y = "tpu.If"(%x) ({regions}) : () -> {at(5)} loc("y")'
    report = report_of(
        save(tmp_path, module(op("a", "tpu.Conv2D", "x", at(1)), choice, pages=6, returns="y"))
    )
    # It is made, is live at the `If`, and is read in the else branch.
    assert {row["Tensor"]: row["Steps live"] for row in report.table("m", "m0-longest-table")}["a"] == 3


def test_the_first_screen_does_not_pass_a_build_with_an_unknown_size_outside_the_activations(collected):
    def first_screen(described):
        io = f", module.io_addr = {2 * START} : i64, module.io_size = {PAGE} : i64"
        output = op("y", "tpu.Relu", "x", f"tensor<{described}, {2 * START} : i64>")
        return brief(collected(module(output, pages=1, returns="y", attributes=io)).facts)

    assert first_screen("4xf32").is_correct and "No tensor overwrites" in first_screen("4xf32").answer
    assert not first_screen("?xf32").is_correct and "No tensor overwrites" not in first_screen("?xf32").answer


def test_the_first_screen_does_not_deny_a_harmless_overlap(collected):
    lines = [
        op("a", "tpu.Conv2D", "x", at(1)),
        op("b", "tpu.Conv2D", "a", at(0)),
        op("c", "tpu.Conv2D", "b", at(2)),
    ]
    found = collected(module(*lines, pages=3, returns="c"))
    assert "mlir.input_overwritten" in codes(found)
    assert brief(found.facts).answer.endswith("No tensor overwrites another that is still needed.")
