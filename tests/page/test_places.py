"""Where a link lands, and what Back and a reload keep."""

import pytest
from msgspec.structs import replace

import reportgen
from tests.judge.runs import SAMPLES
from tests.kineto.test_ranks import job
from tests.kineto.writing import report_of, save_ranks
from tests.support import build_report

ROWS = "#probe--rows"
# Whether the element is on the screen, and the finding's panel does not cover it.
_CLEAR = """(() => {
  const { top, bottom } = document.querySelector("%s")?.getBoundingClientRect() ?? {};
  return top >= 0 && bottom <= document.querySelector(".following")?.getBoundingClientRect().top;
})()"""
# The names that go on in the next line between two letters or digits.
_BROKEN_WORDS = r"""[...document.querySelectorAll("td.code")].filter((cell) => {
  const letters = [...cell.childNodes].flatMap((text) => [...(text.data ?? "")].map((letter, at) => {
    const range = new Range();
    range.setStart(text, at);
    range.setEnd(text, at + 1);
    return [/[a-z0-9]/i.test(letter), range.getBoundingClientRect().top];
  }));
  return letters.some(([isLetter, top], at) => at && isLetter && letters[at - 1][0] && top !== letters[at - 1][1]);
}).map((cell) => cell.textContent)"""


@pytest.fixture
def rows(probe, tmp_path):
    return build_report({"collector": "probe", "count": 40, "finding": "warning"}).save(
        tmp_path / "rows.html"
    )


@pytest.mark.parametrize("width", [375, 1280])
def test_a_wrong_mask_cell_lands_clear_of_the_findings_panel(reader, tmp_path, width):
    reader.open(reportgen.quick(SAMPLES / "tree" / "faults").save(tmp_path / "tree.html"), width=width)
    reader.click(".to-do .to-evidence")
    reader.reads(".following", "rows 283-289")
    reader.until(_CLEAR % ".ring.aimed")


def test_a_stragglers_table_lands_on_the_screen_with_its_ring(reader, tmp_path):
    report = report_of(save_ranks(tmp_path, job(0, 0, 400, 0)))
    index = [each.code for each in report.sections[0].findings].index("kineto.straggler")
    reader.open(report.save(tmp_path / "job.html"), f"#k--_f{index + 1}")
    reader.until(_CLEAR % ".ring.aimed")
    reader.until(_CLEAR % "#k--causes")


def test_choosing_a_point_brings_up_its_row_from_past_the_twelfth(reader, rows):
    reader.open(rows, "#probe--points")
    reader.click_on("#probe--points [data-pick=k19]", "")
    reader.reads(f"{ROWS} tbody tr.lit:first-child", "op19")
    reader.click_on("#probe--points [data-pick=k19]", "")
    reader.reads(f"{ROWS} tbody tr:first-child", "layer1.0.conv1")


def test_a_filter_and_a_found_row_survive_a_reload(reader, rows):
    reader.open(rows)
    reader.type(".search input", "op31")
    reader.reads(".results button", "op31")
    reader.click_on(".results button", "› table")
    reader.reads(f"{ROWS} tr.found", "op31")
    reader.type(f"{ROWS} input", "op3")
    fragment = reader.until("location.hash.includes('filter@op3') && location.hash")
    for again in (reader.reload, lambda: reader.open(rows, fragment)):
        again()
        reader.has(f"{ROWS} tbody tr:not([hidden])", 11)
        reader.reads(f"{ROWS} tr.found", "op31")
    reader.sees(f"{ROWS} tr.found")


def test_back_leaves_the_found_row(reader, rows):
    reader.open(rows)
    reader.type(".search input", "op31")
    reader.reads(".results button", "op31")
    reader.click_on(".results button", "› table")
    reader.until("location.hash.includes('row@31')")
    reader.back()
    reader.until("!location.hash.includes('row@') && !document.querySelector('.found')")


def test_names_break_only_after_a_separator(reader, probe, tmp_path):
    names = ["model.language_model.layers.0.linear_attn.conv1d.reduce_sum", "aten::cudnn_batch_norm_backward"]
    report = build_report({"collector": "probe", "count": 2, "names": names})
    reader.open(report.save(tmp_path / "names.html"), ROWS, width=375)
    assert reader.box(f"{ROWS} td", names[0])[3] > 40
    assert reader.js(_BROKEN_WORDS) == [] and reader.texts(f"{ROWS} td.code") == names


@pytest.mark.parametrize("scripts", [True, False], ids=["scripts", "no scripts"])
def test_equal_marks_of_one_row_are_counted_and_each_link_still_leads_there(reader, probe, tmp_path, scripts):
    document = build_report({"collector": "probe", "count": 3, "finding": "warning"}).document
    (section,) = document.sections
    (first,) = section.findings
    findings = tuple(replace(first, subject=f"net {n}", about=(first.subject,)) for n in range(17))
    report = reportgen.Report(replace(document, sections=(replace(section, findings=findings),)))
    path = report.save(tmp_path / "nets.html")
    reader.open(path, ROWS, scripts=scripts)
    shown = "[...document.querySelectorAll('mark')].filter((each) => each.checkVisibility())"
    assert reader.js(f"{shown}.map((each) => each.textContent)") == ["Warning ×17"]
    reader.open(path, "#probe--_f9", scripts=scripts)
    reader.sees("#probe--_f9")


def test_the_roofline_shows_which_points_an_action_would_move(reader, shared, tmp_path):
    report = reportgen.quick(shared / "kineto" / "h100" / "gpt2_train.json.gz")
    padded = [row for row in report.table("kineto", "roofline-table") if "Pad" in (row["Moved by"] or "")]
    # The vocabulary of 50,257 is the only unaligned size: one matmul forward, and two backward.
    assert [(row["Operator"], "50257" in row["Inputs"]) for row in padded] == [("aten::mm", True)] * 3
    reader.open(report.save(tmp_path / "gpt2.html"), "#kineto--roofline-actions")
    reader.reads("#kineto--roofline-chart .legend", "Matmuls")
    reader.reads("#kineto--roofline-chart .legend", "An action would move it")
    reader.click_on("#kineto--roofline-actions td", "Pad the unaligned sizes")
    reader.has("#kineto--roofline-chart .lit", 3)
