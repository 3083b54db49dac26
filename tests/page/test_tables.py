"""Tables, the one search, and links between layers."""

import csv
import re

from playwright.sync_api import expect

from reportgen.outputs.csv import to_csv
from tests.support import build_report


def saved_rows(page, table):
    with page.expect_download() as saved:
        table.get_by_role("button", name="CSV").click()
    with saved.value.path().open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def test_a_table_sorts_by_value_and_saves_exact_numbers(open_page, probe):
    report = build_report({"collector": "probe", "count": 40})
    sizes = [length * 4097 for length in report.sections[0].data["lengths"]]
    page = open_page(report)
    table = page.locator("#probe--rows")
    for wanted in (sorted(sizes, reverse=True), sorted(sizes), sizes):
        table.get_by_role("button", name="Size").click()
        heading, *rows = saved_rows(page, table)
        assert [int(row[2]) for row in rows] == wanted
    assert heading == ["Layer", "Time (us)", "Size (bytes)"]


def test_a_long_table_folds_and_filters(open_page, gallery):
    page = open_page(gallery)
    table = page.locator("#probe--rows")
    expect(table.locator("tbody tr:visible")).to_have_count(12)
    table.get_by_role("searchbox").fill("OP99")
    expect(table.locator("tbody tr:visible")).to_have_count(11)
    assert [row[0] for row in saved_rows(page, table)[1:]] == ["op99", *(f"op99{n}" for n in range(10))]


def test_a_name_like_a_formula_stays_text_in_csv(open_page, probe):
    names = ["=cmd()", "+1", "-2", "@SUM(A1)", 'a,"b"', "x" * 500, "0.10", "12e3456", "1-2", "0.conv"]
    page = open_page(build_report({"collector": "probe", "count": len(names), "names": names}))
    rows = saved_rows(page, page.locator("#probe--rows"))
    protected = [
        "'=cmd()",
        "'+1",
        "'-2",
        "'@SUM(A1)",
        'a,"b"',
        "x" * 500,
        "'0.10",
        "'12e3456",
        "'1-2",
        "0.conv",
    ]
    assert [row[0] for row in rows[1:]] == protected
    assert [row[0] for row in csv.reader(to_csv([], zip(names)).decode().splitlines()[1:])] == protected


def test_one_search_finds_a_name_in_any_section(open_page, probe):
    sections = [{"id": name, "collector": "probe", "count": 2000, "names": [name * 5, "b"]} for name in "xy"]
    page = open_page(build_report(*sections))
    page.keyboard.press("/")
    page.keyboard.type("yyyy")
    page.locator(".results button", has_text="table").first.click()
    expect(page.locator("#y--rows tr.found")).to_be_in_viewport()

    # This one is in no table, and merged in the picture.
    page.get_by_role("searchbox", name="Search the report").fill("op1999")
    expect(page.locator(".results button")).to_have_count(2)
    page.keyboard.press("Enter")
    expect(page.locator("#x--timeline")).to_have_class(re.compile("zoomed"))
    expect(page.locator("#x--timeline .shapes text", has_text="op1999")).to_be_in_viewport()


def test_search_finds_a_layer_in_the_row_that_folds_it(open_page, probe):
    names = ["layers.3.mlp.up", "layers.*.mlp ×12"]
    page = open_page(build_report({"collector": "probe", "count": 2, "names": names}))
    page.get_by_role("searchbox", name="Search the report").fill("layers.3.mlp")
    page.keyboard.press("Enter")
    expect(page.locator("tr.found")).to_contain_text("×12")


def test_a_layer_links_to_its_namesake_under_its_exported_name(open_page, probe):
    names = {
        "torch": ["layer1.0.conv1", "fc"],
        "onnx": ["/other/Relu", "/layer1/layer1.0/conv1/Conv_output_0"],
    }
    page = open_page(
        build_report(*({"id": key, "collector": "probe", "count": 2, "names": names[key]} for key in names))
    )
    expect(page.locator(".namesake")).to_have_count(2)
    page.locator("#torch--rows .namesake").click()
    expect(page.locator("#onnx--rows tr.found")).to_contain_text("Conv_output_0")


def test_a_metric_explains_itself_and_gives_its_exact_value(open_page, gallery):
    page = open_page(gallery)
    page.locator(".measured .explained").focus()
    expect(page.locator(".tooltip")).to_have_text("The size that the config asked for.")
    expect(page.locator(".measured data")).to_have_attribute("title", "1,024 bytes")
