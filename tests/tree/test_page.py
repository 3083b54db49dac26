"""The section as a whole report holds it."""

import json
import re
from base64 import b64decode
from io import BytesIO

import pytest
import torch
from PIL import Image

import reportgen
from reportgen.collectors.tree import COLLECTOR
from reportgen.core.stored import to_json
from reportgen.errors import InputError
from reportgen.renderers.mask import EMPTY, FULL, WRONGLY_FALSE, WRONGLY_TRUE
from reportgen.views.tree.trees import LaneKeys
from tests.support import ROOT, build_report, check_case, check_evidence, check_page, expected_cases
from tests.tree.packing import FORK, Packed, padded, run_of, trie_file
from tests.tree.running import collect, report_of, write_tokenizer

INPUTS = ROOT / "configs" / "inputs" / "tree"


@pytest.mark.parametrize("case", expected_cases("tree") + expected_cases("tree", "field/expected.json"))
def test_real_dumps_give_the_expected_answers(case):
    check_evidence(check_case(case))


def test_the_replay_reproduces_what_the_real_packer_did():
    result = collect(INPUTS / "grpo")
    trial, totals = result.facts.what_if, result.facts.totals
    assert (trial.present.trees, trial.present.dummy_trees) == (7, 1)
    assert trial.present.packed_tokens == totals.packed_tokens == 5969


def test_the_examples_build_and_the_faulty_one_has_all_three_faults():
    assert reportgen.build(ROOT / "configs" / "tree.yaml").document.verdict == "pass"
    report = reportgen.build(ROOT / "configs" / "tree-faults.yaml")
    assert [finding.code for finding in report.sections[0].findings if finding.severity == "error"] == [
        "tree.mask_mismatch",
        "tree.position_mismatch",
        "tree.token_mismatch",
    ]
    assert "No: 3 of 3 dumps are wrong." in check_page(report)


def test_the_png_has_the_masks_cells_and_its_wrong_ones(tmp_path):
    packed = Packed(FORK)
    mask = packed.mbs[0]["attention_mask"]
    expected = [FULL if cell else EMPTY for cell in mask.flatten()]
    mask[31, 22], mask[40, 3] = True, False
    expected[31 * 128 + 22], expected[40 * 128 + 3] = WRONGLY_TRUE, WRONGLY_FALSE
    packed.save(tmp_path)
    encoded = re.findall(r'<img src="data:image/png;base64,([^"]+)', report_of(tmp_path).html())[0]
    pixels = Image.open(BytesIO(b64decode(encoded))).convert("RGBA").convert("RGB").tobytes()
    assert ["#" + each for each in pixels.hex(" ", 3).split()] == expected


def test_a_lane_lights_exactly_the_ranges_that_hold_it():
    for lanes in range(1, 20):
        keys = LaneKeys("t", lanes)
        for first in range(lanes):
            for stop in range(first + 1, lanes + 1):
                own = set(keys.of_range(first, stop - first))
                lit = [lane for lane in range(lanes) if own & set(keys.lit_by(lane).split())]
                assert lit == list(range(first, stop))


def test_every_state_of_a_dump_is_drawn_and_none_is_called_right_unchecked(tmp_path):
    Packed(FORK, masks=False).save(tmp_path, call=1)
    assert "As far as it can be checked" in check_page(report_of(tmp_path))
    Packed(FORK, dummies=1).save(tmp_path, call=2, tries=False)
    Packed(FORK, masks=False).save(tmp_path, call=3, tries=False)
    Packed(FORK).save(tmp_path, call=4).write_bytes(b"PK")
    html = check_page(report_of(tmp_path))
    assert "Unknown: 1 dump could not be read" in html and "Nothing could be checked" in html
    trie_file(Packed(FORK).save(tmp_path, call=5)).write_bytes(b"")
    dropped = Packed(FORK)
    dropped.input_data = padded([*FORK, [7]])
    dropped.save(tmp_path, call=6)
    nothing = {key: torch.zeros(0, 4, dtype=torch.long) for key in ("input_ids", "attention_mask")}
    torch.save({"input_data": nothing, "output_mbs": []}, tmp_path / "call7_rank0.pt")
    html = check_page(report_of(tmp_path, max_detailed=10))
    assert "No: 2 of 6 dumps are wrong" in html and "sequences not whole" in html
    assert "Dump: call" not in check_page(report_of(tmp_path, max_detailed=0))
    check_page(report_of(tmp_path, call=7))


def test_every_kind_of_finding_leads_to_its_evidence(tmp_path):
    def batch():
        return Packed(FORK, 512).with_loss_inputs()

    wrong, differing, left, invalid = batch(), batch(), batch(), batch()
    wrong.mbs[0]["attention_mask"][31, 22], wrong.mbs[0]["position_ids"][0, 3] = True, 9
    wrong.mbs[0]["loss_mask"][0], wrong.mbs[0]["logprobs"][1], wrong.mbs[0]["input_ids"][0, 0] = (
        1,
        torch.nan,
        7,
    )
    wrong.save(tmp_path, call=1)
    batch().save(tmp_path, call=2)
    differing.add("rewards", torch.ones(3)).save(tmp_path, call=2, rank=1)
    Packed([run_of(0, 9)], dummies=3).save(tmp_path, call=2, rank=2)
    left.input_data = padded(FORK, left=True)
    left.save(tmp_path, call=3, tries=False)
    invalid.roots[0].nodes.pop()
    invalid.save(tmp_path, call=4)
    batch().save(tmp_path, call=5).write_bytes(b"PK")
    reports = [report_of(tmp_path), report_of(tmp_path, max_detailed=0), report_of(INPUTS / "scattered")]
    Packed([run_of(0, 9)], masks=False).save(tmp_path / "alone", tries=False)
    for report in [*reports, report_of(tmp_path / "alone")]:
        check_page(report)
        check_evidence(report)
    seen = {finding.code for report in reports for finding in report.sections[0].findings}
    assert set(COLLECTOR.findings) - seen == {"tree.little_sharing"}
    assert "<td>row 31, column 22</td>" in reports[0].html()


def test_the_card_has_the_gain_after_padding():
    metrics = report_of(INPUTS / "grpo").sections[0].metrics
    assert metrics["effective_ratio"].value == pytest.approx(11_481 / 8192)
    assert metrics["effective_ratio"].key and not metrics["compression_ratio"].key


def test_show_tokens_off_keeps_every_token_out_of_the_page_and_its_data(tmp_path):
    secret = [run_of(987_600, 20) + run_of(987_700, 9), run_of(987_600, 20) + run_of(987_800, 9)]
    packed = Packed(secret)
    packed.mbs[0]["input_ids"][0, 3] = packed.roots[0].nodes[1].tokens[2] = 987_999
    packed.add("labels", packed.input_data["input_ids"]).mbs[0]["labels"][5] = 987_998
    packed.input_data["prompt"] = "merger"
    packed.save(tmp_path)
    write_tokenizer(tmp_path, {"merger": 987_600})

    def everything(show_tokens):
        report = report_of(tmp_path, show_tokens=show_tokens, tokenizer="tokenizer.json")
        return report.html() + to_json(report.document).decode()

    leaks = re.compile(r"\b987,?\d{3}\b|merger")
    assert {"987600", "987998", "987999", "merger"} <= set(leaks.findall(everything(True)))
    assert leaks.findall(everything(False)) == []


def test_a_tokenizer_shows_text_and_marks_ids_that_it_lacks(tmp_path):
    Packed(FORK).save(tmp_path)
    write_tokenizer(tmp_path, {"Solve": 100, "für": 101})
    result = collect(tmp_path, tokenizer=".", max_tokens_display=3)
    assert result.facts.details[0].micro_batches[0].trie.nodes[0].text == "Solve für⟨102⟩"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tokenizer_saved_by_a_windows_editor_is_read(tmp_path, encoding):
    Packed(FORK).save(tmp_path)
    path = write_tokenizer(tmp_path, {"für": 100})
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding)
    result = collect(tmp_path, tokenizer=path.name, max_tokens_display=1)
    assert result.facts.details[0].micro_batches[0].trie.nodes[0].text == "für"


def test_a_missing_or_wrong_tokenizer_is_one_clear_error(tmp_path):
    pytest.importorskip("tokenizers")
    Packed(FORK).save(tmp_path)
    with pytest.raises(InputError, match="names a local tokenizer"):
        collect(tmp_path, tokenizer="Qwen/Qwen3")
    (tmp_path / "config.json").write_text(json.dumps({"vocab_size": 5}), encoding="utf-8")
    with pytest.raises(InputError, match=r"^config\.json: this is not a tokenizer"):
        collect(tmp_path, tokenizer="config.json")


def test_a_comparison_is_per_call_and_names_the_sharing_that_was_lost(tmp_path):
    def build(name, **settings):
        return build_report({"id": "p", "collector": "tree", "path": name}, base=INPUTS, **settings)

    before = build("grpo").save(tmp_path / "before.html")
    changes = build("scattered", baseline=str(before)).document.changes("p")
    assert changes.metrics["input_tokens"].outcome == "same" and not changes.unlike
    assert changes.metrics["compression_ratio"].outcome == changes.metrics["lost_tokens"].outcome == "worse"
    parts = {part.label: part for part in changes.explanations["computed_by_cause"].parts}
    assert parts["prefixes repeated in another tree"].old == (5969 - 5551) / 2
    assert parts["prefixes repeated in another tree"].outcome == "worse"


def test_twice_the_calls_is_no_change_but_one_wrong_cell_is(tmp_path):
    for folder, calls in (("short", 4), ("long", 8)):
        for call in range(calls):
            packed = Packed([*FORK, run_of(500, 1 + call % 2)])
            packed.mbs[0]["attention_mask"][31, 22] = call == 7
            packed.save(tmp_path / folder, call)
    before = report_of(tmp_path / "short").save(tmp_path / "before.html")
    section = {"id": "p", "collector": "tree", "path": "long"}
    changes = build_report(section, base=tmp_path, baseline=str(before)).document.changes("p").metrics
    assert (changes["packed_tokens"].outcome, changes["packed_tokens"].new) == ("same", 46.5)
    assert changes["mask_wrong_cells"].outcome == "worse"
