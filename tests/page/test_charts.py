"""All charts behave alike."""

import random
import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import reportgen
from reportgen.collectors.kineto import COLLECTOR
from reportgen.core.units import SCALES, SUFFIXES, human
from reportgen.model import Metric
from reportgen.pipeline.worker import stored_result
from reportgen.renderers.axes import Axis, ticks
from tests.judge.runs import keep, run, section
from tests.kineto.writing import launch, read, save

CHARTS = ["timeline", "map", "lines", "points"]
SMALL_CHARTS = ["histogram", "stacked", "heat"]
ZOOMED = re.compile("zoomed")


def picture(page, figure):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return figure.locator(".picture").evaluate("(node) => node.outerHTML")


def view(figure):
    return figure.evaluate("(node) => RG.charts.get(node).view")


def point_at(page, figure):
    figure.scroll_into_view_if_needed()
    box = figure.locator(".picture").bounding_box()
    middle = box["x"] + box["width"] * 0.6, box["y"] + box["height"] * 0.4
    page.mouse.move(*middle)
    figure.evaluate("(node) => RG.charts.get(node).ready().then(() => {})")
    return middle


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_zooms_pans_resets_and_saves(open_page, gallery, name):
    page = open_page(gallery, fragment=f"#probe--{name}")
    figure = page.locator(f"#probe--{name}")
    x, y = point_at(page, figure)
    whole = picture(page, figure)

    page.mouse.wheel(0, -300)
    expect(figure).to_have_class(ZOOMED)
    assert picture(page, figure) != whole
    before = view(figure)
    page.mouse.down()
    page.mouse.move(x - 40, y, steps=3)
    page.mouse.up()
    assert view(figure)["x0"] > before["x0"]

    figure.get_by_role("button", name="Reset").click()
    expect(figure).not_to_have_class(ZOOMED)
    with page.expect_download() as saved:
        figure.get_by_role("button", name="SVG").click()
    root = ElementTree.parse(saved.value.path()).getroot()
    assert root.tag == "{http://www.w3.org/2000/svg}svg" and len(root.findall(".//{*}text")) > 3


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_works_by_keyboard(open_page, gallery, name):
    page = open_page(gallery, fragment=f"#probe--{name}")
    figure = page.locator(f"#probe--{name}")
    figure.locator(".canvas").focus()
    page.keyboard.press("n")
    expect(page.locator(".tooltip")).to_contain_text(re.compile(r"\d|relu"))
    page.keyboard.press("+")
    expect(figure).to_have_class(ZOOMED)
    page.keyboard.press("ArrowRight")
    assert (view(figure)["x0"], view(figure)["x1"]) == pytest.approx((0.35, 0.85))
    page.keyboard.press("0")
    expect(figure).not_to_have_class(ZOOMED)


@pytest.mark.parametrize("name", SMALL_CHARTS)
def test_a_chart_that_shows_all_it_has_gets_no_zoom(open_page, gallery, name):
    page = open_page(gallery, fragment=f"#probe--{name}")
    figure = page.locator(f"#probe--{name}")
    expect(figure.get_by_role("button")).to_have_text(["SVG"])
    figure.locator(".canvas").press("+")
    figure.locator(".canvas").press("n")
    expect(page.locator(".tooltip")).to_contain_text(re.compile(r"\d"))
    expect(figure).not_to_have_class(ZOOMED)


def test_scrolling_the_page_past_a_chart_does_not_zoom_it(open_page, gallery):
    page = open_page(gallery, fragment="#probe--timeline")
    point_at(page, page.locator("#probe--timeline"))
    top = page.evaluate("scrollY")
    page.mouse.wheel(0, 200)
    page.wait_for_function(f"() => scrollY > {top}")
    expect(page.locator("#probe--timeline")).not_to_have_class(ZOOMED)


def test_the_fragment_brings_a_colleague_to_the_same_zoom(open_page, gallery):
    page = open_page(gallery)
    figure = page.locator("#probe--timeline")
    figure.get_by_role("searchbox").fill("op2999")
    figure.get_by_role("searchbox").press("Enter")
    expect(page).to_have_url(re.compile("#probe--timeline@"))

    again = open_page(gallery, fragment="#" + page.url.partition("#")[2]).locator("#probe--timeline")
    expect(again).to_have_class(ZOOMED)
    expect(again).to_be_in_viewport()
    assert view(again) == pytest.approx(view(figure))
    assert view(again)["x1"] - view(again)["x0"] < 0.05


def test_a_merged_bar_shows_alone_once_zoomed_to(open_page, gallery):
    page = open_page(gallery, fragment="#probe--timeline")
    figure = page.locator("#probe--timeline")
    assert "op1500" not in picture(page, figure)
    figure.get_by_role("searchbox").fill("op1500")
    figure.get_by_role("searchbox").press("Enter")
    label = figure.locator(".shapes text", has_text="op1500")
    box = label.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    expect(page.locator(".tooltip b")).to_have_text("op1500")


def test_choosing_a_row_lights_its_mark(open_page, gallery):
    page = open_page(gallery)
    page.locator("#probe--rows tr", has_text="relu").click()
    expect(page.locator("#probe--points .lit")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator(".lit")).to_have_count(0)


def test_a_turned_phone_gets_the_other_picture_with_the_same_zoom_and_hover_texts(open_page, gallery):
    page = open_page(gallery, fragment="#probe--timeline@0.5,0.52,0,1")
    figure = page.locator("#probe--timeline")
    expect(figure).to_have_class(ZOOMED)
    page.set_viewport_size({"width": 375, "height": 800})
    expect(figure.locator(".picture.phone .shapes text").first).to_have_text(re.compile(r"op1\d{3}"))
    expect(figure.locator(".picture")).to_have_count(1)
    page.locator("#probe--stacked .phone rect").first.click()
    expect(page.locator(".tooltip")).to_contain_text("layer1.0.conv1")


def test_scripts_write_numbers_as_python_does(open_page, gallery):
    rng = random.Random(0)
    values = [0, 1, 999.5, 1023, 1024, 1e7, *(10 ** rng.uniform(-3, 16) for _ in range(300))]
    cases = [(value, unit) for value in values for unit in [*SCALES, *SUFFIXES] if value < 1e15]
    written = open_page(gallery).evaluate("(cases) => cases.map((each) => RG.human(...each))", cases)
    assert written == [human(*case) for case in cases]


@pytest.mark.parametrize("name", ["timeline", "map", "lines", "points"])
def test_scripts_draw_the_ticks_that_python_drew(open_page, gallery, name):
    page = open_page(gallery, fragment=f"#probe--{name}")
    figure = page.locator(f"#probe--{name}")
    drawn = figure.locator(".ticks text").all_text_contents()
    figure.evaluate(
        "async (node) => (await RG.charts.get(node).ready()).painter.draw(RG.charts.get(node).view)"
    )
    assert len(drawn) > 3 and figure.locator(".ticks text").all_text_contents() == drawn


@pytest.mark.parametrize(
    ("low", "high", "marked"),
    [(4, 90, [5, 10, 20, 50]), (1, 1000, [1, 10, 100, 1000]), (20, 60, [20, 30, 40, 50, 60])],
)
def test_a_log_axis_has_ticks_along_its_whole_length(open_page, gallery, low, high, marked):
    axis = Axis(low, high, log=True)
    drawn = [list(tick) for tick in ticks(axis, 6)]
    assert [value for value, _ in drawn] == marked
    assert open_page(gallery).evaluate("(axis) => RG.ticks(axis, 6)", axis._asdict()) == drawn


def test_a_run_of_short_events_is_thin_before_and_after_a_zoom(reader, tmp_path, monkeypatch):
    monkeypatch.setattr("reportgen.collectors.kineto.job.TIMELINE_BARS", 60)
    copies = [launch("Memcpy DtoD", 25 + 9 * n, 30 + 9 * n, 0.5) for n in range(400)]
    collected = read(save(tmp_path, [launch("gemm", 1, 3700, 300), copies]))
    report = reportgen.Report(run(stored_result(COLLECTOR, collected).section("k", "kineto", COLLECTOR)))
    reader.open(report.save(tmp_path / "copies.html"), "#k--timeline-0")
    tips = "[...document.querySelectorAll('#k--timeline-0 rect > :is(title, desc)')]"
    runs = f"{tips}.filter((tip) => tip.textContent.includes('short events'))"
    assert 0 < max(reader.js(f"{runs}.map((tip) => tip.parentNode.getBBox().height)")) < 4
    reader.type("#k--timeline-0 input", "short events", enter=True)
    assert reader.box("#k--timeline-0 path.outline")[3] < 10


def test_an_axis_names_a_unit_of_the_users_own(open_page, tmp_path):
    for night, rate in enumerate([50, 52, 51, 50, 53, 52]):
        metrics = {"rate": Metric(rate, "req/s", "higher", "Rate")}
        keep(tmp_path / "archive", run(section(metrics), night=night))
    page = open_page(tmp_path / "archive" / "index.html")
    for _ in ("as Python drew it", "as the script draws it"):
        expect(page.locator(".trend .ticks text", has_text="req/s").first).to_be_visible()
        page.locator(".trend .canvas").press("+")
        expect(page.locator(".trend.zoomed")).to_be_visible()
