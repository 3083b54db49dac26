"""`max_size`, branding, notes and template overrides."""

import base64
from dataclasses import replace

import pytest

import reportgen
from reportgen.errors import UsageError
from tests.support import build_report, check_page, run_cli, write_config

pytestmark = pytest.mark.usefixtures("probe")
PROBE = {"collector": "probe"}


def test_max_size_sheds_in_order_and_keeps_metrics_and_findings(tmp_path):
    whole = build_report(PROBE | {"count": 3000, "finding": "warning"})
    marks = {
        "zoom": 'class="zoom-data"',
        "late rows": ">op30</td>",
        "charts": 'class="picture',
        "tables": 'id="probe--rows"',
    }
    size, lost = len(whole.html().encode()), []
    for _ in range(5):
        path = replace(whole, max_size=size - 1).save(tmp_path / "report.html")
        assert path.stat().st_size < size
        size, html, stored = path.stat().st_size, path.read_text(encoding="utf-8"), reportgen.load(path)
        present = {name: mark in html for name, mark in marks.items()} | {"facts": stored.sections[0].data}
        lost.append([name for name in present if not present[name]])
        assert stored.sections[0].metrics == whole.sections[0].metrics
        assert stored.sections[0].findings == whole.sections[0].findings
        assert "Found <code" in html and "this copy leaves out" in html
    order = [*marks, "facts"]
    assert lost == [order[: count + 1] for count in range(5)]


def test_a_size_that_cannot_be_met_is_a_warning(tmp_path):
    done = run_cli("build", write_config(tmp_path, PROBE, max_size="1 KB", fail_on="warning"))
    assert done.returncode == 1 and "[report.too_large]" in done.stdout


def test_a_view_that_fails_costs_only_its_own_pictures(tmp_path):
    config = write_config(tmp_path, PROBE | {"id": "bad", "do": "bad_view"}, PROBE | {"count": 5})
    done = run_cli("build", config)
    assert done.returncode == 1 and "[report.not_drawn]" in done.stdout
    assert 'id="probe--timeline"' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_logo_accent_and_notes_reach_the_page_and_its_redrawing(tmp_path):
    logo = b'<svg xmlns="http://www.w3.org/2000/svg">' + b"<g/>" * 3000 + b"</svg>"
    (tmp_path / "logo.svg").write_bytes(logo)
    note = "# Read me\n**Bold** <b>raw</b> ![x](https://example.com/x.png) [y](javascript:alert(1))"
    report = build_report(
        PROBE | {"title": "Mine", "note": "_soft_"}, base=tmp_path, logo="logo.svg", accent="#036", note=note
    )
    html = check_page(reportgen.load(report.save(tmp_path / "report.html")))
    assert f'src="data:image/svg+xml;base64,{base64.b64encode(logo).decode()}"' in html
    assert "--accent-light:#003366" in html
    assert "<strong>Bold</strong> &lt;b&gt;raw&lt;/b&gt;" in html and "<em>soft</em>" in html
    assert html.count("<img") == html.count("<h1") == 1
    assert 'href="javascript' not in html


def test_a_template_can_extend_the_one_that_it_replaces(tmp_path):
    (tmp_path / "report.html").write_text(
        '{% extends "default/report.html" %}{% block footer %}Ask {{ document.title }}{% endblock %}', "ascii"
    )
    html = build_report(PROBE, title="<team>", templates=str(tmp_path)).html()
    assert "Ask &lt;team&gt;" in html and 'id="reportgen-data"' in html


def test_a_broken_template_is_named_with_its_line(tmp_path):
    (tmp_path / "report.html").write_text("\n{% if %}", "ascii")
    with pytest.raises(UsageError, match=r"report\.html:2: "):
        build_report(PROBE, templates=str(tmp_path)).html()


def test_the_page_is_bounded_whatever_the_input():
    pages = [check_page(build_report(PROBE | {"count": count})) for count in (10_000, 50_000)]
    assert pages[1].count("<") < 1.1 * pages[0].count("<")
    assert "The table holds the first 1,000 of 50,000 rows" in pages[1]
