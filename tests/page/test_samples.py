"""The sample reports are current, and real pages hold to what the gallery does."""

import platform
import re
import shutil
import subprocess
from importlib import metadata

import pytest
from playwright.sync_api import expect

import reportgen
from tests.browsing import label_collisions, open_folds, overflow_px, serious_violations
from tests.support import ROOT, check_page
from tools.samples import SAMPLES, build_samples

REPORTS = sorted(SAMPLES.glob("*.html"))
each_report = pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)


def _contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_samples_are_not_stale(tmp_path):
    built_with = reportgen.load(SAMPLES / "all.html").document.provenance.versions
    here = {"python": platform.python_version(), "torch": metadata.version("torch")}
    if any(built_with[name].partition("+")[0] != here[name].partition("+")[0] for name in here):
        pytest.skip(f"a report's bytes depend on versions, and the samples were built with {built_with}")
    build_samples(tmp_path / "fresh")
    fresh, kept = _contents(tmp_path / "fresh"), _contents(SAMPLES)
    stale = sorted(str(name) for name in fresh | kept if fresh.get(name) != kept.get(name))
    assert stale == [], "run `python -m tools.samples`"


@each_report
def test_a_sample_is_sound_and_names_no_local_path(path, tmp_path):
    report = reportgen.load(path)
    everything = check_page(report) + report.save(tmp_path / "data.json").read_text(encoding="utf-8")
    assert str(ROOT) not in everything and not re.search(r"/(tmp|home|root)/", everything)


@each_report
@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
def test_axe_finds_nothing_serious(open_page, path, dark):
    page = open_page(path, dark=dark)
    open_folds(page)
    assert serious_violations(page) == []


@each_report
@pytest.mark.parametrize("width", [375, 1440])
def test_nothing_overflows_and_no_label_collides(open_page, path, width):
    page = open_page(path, width=width)
    open_folds(page)
    assert (overflow_px(page), label_collisions(page)) == (0, [])


def test_every_chart_zooms_and_every_table_saves(open_page):
    page = open_page(SAMPLES / "all.html")
    open_folds(page)
    charts, tables = page.locator("figure:has(svg.picture)"), page.locator("figure:has(table)")
    assert charts.count() > 15 and tables.count() > 15
    for chart in charts.all():
        chart.locator(".canvas").press("+")
        expect(chart).to_have_class(re.compile("zoomed"))
    assert (
        page.locator("figure:has(table) .tools button:text-is('CSV')").count()
        == page.locator("table").count()
    )


def test_scripts_add_no_row_and_no_picture(open_page):
    with_scripts, without = (open_page(SAMPLES / "all.html", scripts=on) for on in (True, False))
    for selector in ("svg.picture", "tbody tr", ".finding"):
        assert without.locator(selector).count() == with_scripts.locator(selector).count() > 0


def test_a_layer_links_between_the_trace_and_the_model(open_page):
    page = open_page(SAMPLES / "all.html")
    assert page.locator("#model .namesake[href^='#step--']").count() > 0
    assert page.locator("#step .namesake[href^='#model--']").count() > 0


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler's pdftotext")
def test_print_gives_a_pdf_with_the_verdict_first_and_no_controls(open_page, tmp_path):
    page = open_page(SAMPLES / "all.html", dark=True, width=688)
    page.pdf(path=tmp_path / "all.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", tmp_path / "all.pdf", "-"], encoding="utf-8")
    assert "Fail" in text.partition("\f")[0]
    assert all(section.title in text for section in reportgen.load(SAMPLES / "all.html").sections)
    assert not re.search(r"(?m)^(Reset|CSV|Filter)$", text)
    page.emulate_media(media="print")
    assert overflow_px(page) == 0
