"""A reader follows a lead through the page, in Chromium and in Firefox."""

import pytest

import reportgen
from tests.browsing import UNFIT_CHARTS
from tests.page.job import GEMM, HUGE, SMALL_KERNELS, job_report
from tests.support import ROOT, build_report, check_evidence

TIMELINE, OTHER_RANK, KERNELS = "#k--timeline-0", "#k--timeline-1", "#k--kernel-table"
TO_RING, TO_ROW = ".to-do a[href='#k--_f1']", ".to-do a[href='#k--_f2']"
FIND, SEARCH, LABELS = f"{TIMELINE} input", ".search input", f"{TIMELINE} .shapes text"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    report = job_report(tmp_path_factory.mktemp("job"))
    check_evidence(report)
    return report.save(tmp_path_factory.mktemp("page") / "job.html")


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """The sample of all sections, drawn by today's code."""
    return reportgen.load(ROOT / "sample_reports" / "all.html").save(
        tmp_path_factory.mktemp("all") / "all.html"
    )


def zoom_of(reader, chart):
    """The share of the x axis that is in view, by the URL."""
    value = reader.until(f"location.hash.split('{chart[1:]}@')[1]")
    return [float(edge) for edge in value.split("&")[0].split(",")[:2]]


def test_a_link_zooms_to_its_ring_and_back_returns(reader, job):
    reader.open(job)
    reader.click(TO_RING)
    reader.has(f"{TIMELINE}.zoomed")
    reader.sees(f"{TIMELINE} .ring.aimed text")
    reader.reads(f"{TIMELINE} .ring.aimed text", "3 µs")
    reader.reads(".following", "The needle takes 3 µs in step 2.")
    reader.reads(LABELS, "needle_kernel")
    ring, label = reader.box(f"{TIMELINE} .ring.aimed rect"), reader.box(LABELS, "needle_kernel")
    assert ring[0] < label[0] < ring[0] + ring[2] and ring[1] < label[1] + label[3] / 2 < ring[1] + ring[3]

    reader.back()
    reader.sees(TO_RING)
    reader.has(".zoomed, .following", 0)


def test_a_link_opens_the_fold_and_marks_the_row(reader, job):
    reader.open(job, width=375)
    reader.click(TO_ROW)
    reader.sees(f"{KERNELS} tr.aimed mark")
    reader.reads(f"{KERNELS} tr.aimed td", "small_120 170 ns a step")


@pytest.mark.parametrize("width", [375, 1280])
def test_without_scripts_the_target_is_visible_and_ringed(reader, job, width):
    reader.open(job, width=width, scripts=False)
    reader.click(TO_RING)
    reader.sees(f"{TIMELINE} {'.narrow' if width < 500 else '.canvas > svg >'} .ring text")
    reader.click(TO_ROW)
    reader.sees(f"{KERNELS} tr.marked mark")


def test_back_returns_after_a_link_between_sections(reader, everything):
    reader.open(everything, "#step--module-table")
    link = "#step--module-table .namesake"
    reader.sees(link)
    before = reader.box(link)
    reader.click(link)
    reader.sees("#model tr.found")
    reader.back()
    reader.sees(link)
    assert reader.box(link) == pytest.approx(before, abs=2)


def test_a_module_of_the_trace_leads_to_its_layer_and_back(reader, everything):
    reader.open(everything, "#step--module-table")
    reader.click("#step--module-table td[data-also$='/Stem_0/BatchNorm2d_0'] .namesake")
    reader.reads("#model tr.found", "stem.1")
    reader.click("#model tr.found .namesake")
    reader.reads("#step tr.found", "BatchNorm2d_0")
    reader.has("#step--module-table td[data-also$='/Stem_0'] .namesake", 0)


def test_a_chosen_kernel_shows_its_origin_and_the_url_keeps_it(reader, job):
    reader.open(job, TIMELINE)
    reader.click_on(LABELS, "gemm")
    reader.reads(f"{TIMELINE} .chosen code", GEMM)
    details = dict(zip(*(reader.texts(f"{TIMELINE} .chosen {tag}") for tag in ("dt", "dd")), strict=True))
    assert details.pop("Step") in "123"
    assert details == {
        "Launched by": "aten::addmm",
        "Inside": "aten::linear",
        "Input shapes": "float[10], float[32, 64], float[64, 10]",
        "Module": "Linear_0",
        "Source": "train.py(12): main",
        "Time since its launch": "8.7 ms",
    }
    reader.click(f"{TIMELINE} .chosen button")
    low, high = zoom_of(reader, TIMELINE)
    reader.reads(LABELS, "aten::addmm")
    line, launcher = reader.box(f"{TIMELINE} path.cause"), reader.box(LABELS, "aten::addmm")
    assert launcher[0] < line[0] < launcher[0] + launcher[2] and line[1] > launcher[1]

    fragment = reader.js("location.hash")
    for again in (reader.reload, lambda: reader.open(job, fragment)):
        again()
        reader.reads(f"{TIMELINE} .chosen code", GEMM)
        reader.has(f"{TIMELINE}.zoomed path.cause", 1)
        reader.has(f"{KERNELS} tr.lit", 1)
        assert zoom_of(reader, TIMELINE) == zoom_of(reader, OTHER_RANK) == [low, high]


def test_choosing_an_operator_lights_its_kernels(reader, job):
    reader.open(job, TIMELINE)
    reader.click_on(LABELS, "ProfilerStep#2")
    reader.reads(f"{TIMELINE} .chosen dd", f"{SMALL_KERNELS + 5}, taking")
    reader.open(job, f"{TIMELINE}@0,0.4,0,1")
    reader.reads(LABELS, "aten::linear")
    reader.click_on(LABELS, "aten::linear")
    reader.reads(f"{TIMELINE} .chosen dd", "1, taking 3 ms")
    lit_kernels = f"{TIMELINE} .shapes path[fill='#0072b2'][opacity='1']"
    left, _, width, _ = reader.box(lit_kernels)
    assert left < reader.box(LABELS, "gemm")[0] < left + 10 and width < 300


def test_steps_are_marked_on_the_stream_and_can_be_zoomed_to(reader, job):
    reader.open(job, TIMELINE)
    # The kernels under the host's second step are those of the first.
    host, device = reader.box(LABELS, "ProfilerStep#2"), reader.box(LABELS, "step 1")
    assert abs(host[0] - device[0]) < 40 and device[1] > host[1]
    merged = reader.texts(f"{TIMELINE} .remark")[0]

    reader.type(FIND, "ProfilerStep#2", enter=True)
    low, high = zoom_of(reader, TIMELINE)
    assert 0.2 < low < 0.3 and 0.5 < high < 0.6
    reader.has(f"{OTHER_RANK}.zoomed")
    reader.reads(f"{TIMELINE} .remark", "in view")
    assert reader.texts(f"{TIMELINE} .remark")[0] != merged

    reader.open(job, TIMELINE)
    reader.click_on(LABELS, "step 3", times=2)
    low, high = zoom_of(reader, TIMELINE)
    assert 0.7 < low < 0.8 and high == 1


def test_the_kernel_table_has_whole_names_and_every_launcher(reader, job):
    reader.open(job, KERNELS)
    heading, *rows = reader.csv_of(KERNELS)
    by_name = {row[0]: dict(zip(heading, row, strict=True)) for row in rows}
    assert by_name[GEMM]["Total (us)"] == "18000"
    assert by_name["elementwise"]["Launched by"] == "aten::add 75%, aten::mul 25%"
    reader.type(f"{KERNELS} input", GEMM)
    reader.has(f"{KERNELS} tbody tr:not([hidden])", 1)
    reader.reads(f"{KERNELS} [role=status]", "cut for size")

    reader.open(job, "#k--_metrics-table")
    heading, *rows = reader.csv_of("#k--_metrics-table")
    assert heading[1:3] == ["Value", "Value (unit)"]
    assert all(float(row[1]) >= 0 and row[2] for row in rows)


def test_search_takes_a_pasted_name_and_prefers_the_exact_one(reader, job):
    reader.open(job)
    reader.type(SEARCH, HUGE, enter=True)
    reader.sees(f"{KERNELS} tr.found")
    reader.reads(f"{KERNELS} tr.found", "cutlass::Kernel")

    reader.type(SEARCH, "aten::add", enter=True)
    reader.until("document.querySelector('#k--op-table tr.found td')?.textContent === 'aten::add'")
    reader.type(FIND, "aten::add", enter=True)
    reader.reads(f"{TIMELINE} .tools", "3 found")


def test_search_says_that_a_name_was_cut_for_size(reader, job, probe, tmp_path):
    report = build_report(
        {"collector": "probe", "count": 2, "names": ["first", "second", "only in the data"]}
    )
    reader.open(report.save(tmp_path / "cut.html"))
    reader.type(SEARCH, "only in the data")
    reader.reads(".results p", "cut from the page for size")
    reader.open(job)
    reader.type(SEARCH, "never_seen")
    reader.reads(".results p", "rows that were cut for size")


def test_search_finds_fx_names_in_folded_blocks_and_edits_survive_a_reload(reader, everything):
    nodes = reportgen.load(everything).document.section("model").data["graph"]["nodes"]
    name = [node["name"] for node in nodes if "blocks_1" in node["name"]][-1]
    reader.open(everything)
    reader.type(SEARCH, name)
    reader.reads(".results button", name)
    reader.click_on(".results button", "› list")
    reader.reads("#model--editor .found", name)

    total = "document.querySelector('[data-total=subgraphs]')?.value"
    before = int(reader.until(total))
    reader.click("#model--editor .fusion-group button[title^='Split']")
    reader.until("location.hash.includes('editor@s')")
    reader.reload()
    reader.until(f"{total} === '{before + 1}'")


@pytest.mark.parametrize("scripts", [True, False], ids=["scripts", "no scripts"])
def test_every_chart_fits_a_phone(reader, everything, scripts):
    reader.open(everything, width=375, scripts=scripts)
    reader.js("[...document.querySelectorAll('details')].map((fold) => fold.open = true)")
    visible = "[...document.querySelectorAll('svg.picture')].filter((each) => each.checkVisibility()).length"
    assert reader.js(visible) == len(reader.texts("figure.chart")) > 15
    assert reader.js(UNFIT_CHARTS) == []


def test_back_keeps_the_edits_of_a_graph(reader, everything):
    total = "document.querySelector('[data-total=subgraphs]')?.value"
    reader.open(everything)
    reader.js("document.querySelector(\".contents a[href='#model--partition']\").click()")
    before = int(reader.until(total))
    reader.click("#model--editor .fusion-group button[title^='Split']")
    reader.until("location.hash.includes('editor@s')")
    reader.back()
    reader.until("scrollY === 0 && location.hash.includes('editor@s')")
    assert reader.js(total) == str(before + 1)


@pytest.mark.parametrize("label", ["ProfilerStep#2", "step 2"], ids=["on the thread", "on the stream"])
def test_a_steps_panel_names_its_longest_kernels(reader, job, label):
    reader.open(job, TIMELINE)
    reader.click_on(LABELS, label)
    reader.reads(f"{TIMELINE} .chosen dt", "The longest")
    longest = reader.texts(f"{TIMELINE} .chosen dd")[-1].split("\n")
    assert longest[0].startswith("3 ms: gemm") and "400 µs: elementwise ×2" in longest


def test_find_stays_in_the_zoomed_step_and_chooses_what_it_found(reader, job):
    reader.open(job, f"{TIMELINE}@0.78,1,0,1")
    reader.has(f"{TIMELINE}.zoomed")
    reader.type(FIND, "gemm", enter=True)
    reader.reads(f"{TIMELINE} .chosen code", GEMM)
    assert reader.texts(f"{TIMELINE} .chosen dd")[0] == "3"
