"""What holds for the page as a whole. Every `open_page` also fails on a request or a console error."""

import re

import pytest
from playwright.sync_api import expect

from tests.browsing import label_collisions, new_page, open_folds, overflow_px, serious_violations
from tests.support import HOSTILE, build_report, check_page


def test_the_policy_forbids_every_request_and_every_other_script(browser, gallery, tmp_path):
    (tmp_path / "beside.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>', encoding="ascii")
    (tmp_path / "beside.js").write_text("window.ran = 1", encoding="ascii")
    slipped_in = (
        '<img src="beside.svg"><script src="beside.js"></script><script>window.ran = 1</script></body>'
    )
    (tmp_path / "page.html").write_text(gallery.html().replace("</body>", slipped_in), encoding="utf-8")
    page = new_page(browser)
    page.goto((tmp_path / "page.html").as_uri())
    assert page.evaluate("[window.ran, document.querySelector('body > img').naturalWidth]") == [None, 0]
    expect(page.locator("html")).to_have_class("js")
    page.context.close()


def test_without_scripts_every_row_and_picture_is_there(open_page, gallery):
    page = open_page(gallery, scripts=False)
    expect(page.locator(".verdict")).to_be_in_viewport()
    expect(page.locator(".to-do li")).to_be_in_viewport()
    page.locator("#probe--more summary").click()
    expect(page.locator("svg.picture:visible")).to_have_count(7)
    expect(page.locator("#probe--rows tbody tr:visible")).to_have_count(1000)
    expect(page.locator("button:visible, input:visible")).to_have_count(0)


def test_a_finding_links_to_its_evidence(open_page, gallery):
    page = open_page(gallery)
    page.locator(".to-do a").click()
    expect(page.locator("#probe--rows tr.aimed")).to_be_in_viewport()


@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
@pytest.mark.parametrize("accent", [None, "#ff0", "#003"])
def test_axe_finds_nothing_serious_in_any_accent(open_page, probe, dark, accent):
    page = open_page(
        build_report({"collector": "probe", "count": 20, "finding": "error"}, accent=accent), dark=dark
    )
    open_folds(page)
    assert serious_violations(page) == []


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_text_stays_text_in_every_field(open_page, probe, monkeypatch, text):
    typed = text.replace("\0", "")
    monkeypatch.setenv("GIT_COMMIT", typed[:10_000])
    monkeypatch.setenv("BUILD_URL", typed[:10_000])
    section = {"collector": "probe", "count": 9, "finding": "error", "names": [typed, typed + "2"]}
    report = build_report(section | {"title": typed, "note": typed}, title=typed, note=typed, series=typed)
    assert not re.search("[\x00-\x08\x1b\u202e]", check_page(report))
    page = open_page(report, width=375)
    open_folds(page)
    page.locator("#probe--timeline .canvas").press("n")
    page.locator("#probe--timeline .canvas").press("+")
    page.get_by_role("searchbox", name="Search the report").fill(re.findall(r"\w+", text)[0][:20])
    expect(page.locator(".results button").first).to_be_visible()
    expect(page.locator("img, a[href^='javascript'], body script:not([type])")).to_have_count(0)
    expect(page.locator("h1")).to_contain_text(re.findall(r"[ -~]+|\w+", text)[0][:100])
    assert (overflow_px(page), label_collisions(page)) == (0, [])


def test_a_notebook_shows_the_report_in_a_frame(browser, gallery):
    page = new_page(browser)
    page.set_content(gallery._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator(".to-do a").click()
    frame.locator("#probe--rows").get_by_role("searchbox").fill("relu")
    expect(frame.locator("#probe--rows tbody tr:visible")).to_have_count(1)
    page.context.close()
