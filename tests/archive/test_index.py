import random
import re

import pytest

from reportgen.archive.records import Acceptance
from reportgen.model import Finding, Metric
from reportgen.pipeline import archiving
from reportgen.pipeline.archiving import verify
from reportgen.views.archive import pages
from tests.archive.nights import document, fill, list_runs, save
from tests.support import HOSTILE, run_cli


def noisy(count, metrics=2, step_at=19, **changes):
    rng = random.Random(0)
    for night in range(1, count + 1):
        values = {f"m{index}": rng.gauss(1000, 10) for index in range(1, metrics)}
        values["time_us"] = rng.gauss(1200 if night >= step_at else 1000, 10)
        yield document(night, values, verdict="fail" if night >= step_at else "pass", **changes)


def check_links(page):
    html = re.sub(r"<(script|style)\b.*?</\1>", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    for href in set(re.findall(r'<a href="([^"]+)"', html)):
        assert (
            href[1:] in ids if href.startswith("#") else (page.parent / href.partition("#")[0]).is_file()
        ), href
    return html


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("month"), noisy(30, metrics=8))


def test_the_index_names_the_night_and_draws_every_metric_without_scripts(month, open_page):
    check_links(month / "index.html")
    page = open_page(month / "index.html", scripts=False)
    assert "Failing since 2026-01-19, 12 runs in a row" in page.inner_text(".verdict")
    (night,) = page.locator(".night").all()
    assert re.search(r"Worse.*0019cccccccc.*time_us.*\+(19|20)", night.inner_text(), re.DOTALL)
    assert (
        night.locator("a").first.get_attribute("href") == f"{list_runs(month, None)[18].path}.html#_archive"
    )
    assert page.locator(".trend .picture").count() == 8 and page.locator("tbody tr").count() == 30


def test_a_trend_zooms_with_dates_and_leads_to_a_run(tmp_path, open_page):
    archive = fill(tmp_path / "archive", (document(night) for night in range(1, 30)))
    last = archiving.add(archive, save(tmp_path, 30, {"time_us": 1500}, suffix=".html")).run
    page = open_page(archive / "index.html")
    page.focus(".trend .canvas")
    page.keyboard.press("+")
    page.wait_for_selector(".trend .ticks :text('2026-01-22')")
    page.keyboard.press("0")
    page.keyboard.press("p")
    assert page.inner_text(".tooltip") == "1.5 ms\n2026-01-30 02:00 · 0030cccccccc · Measured"
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{last.path}#_archive")


@pytest.mark.parametrize("options", [{}, {"dark": True}, {"width": 375}])
def test_it_is_accessible_and_nothing_overflows(month, open_page, options):
    from tests.browsing import label_collisions, open_folds, overflow_px, serious_violations

    page = open_page(month / "index.html", **options)
    open_folds(page)
    assert (overflow_px(page), label_collisions(page), serious_violations(page)) == (0, [], [])


def test_the_commits_around_a_step_span_the_nights_that_did_not_measure_it(tmp_path):
    metrics = [{"a": 5}] * 4 + [{"b": 1}] * 2 + [{"a": 9}] * 2
    html = check_links(fill(tmp_path, map(document, range(1, 9), metrics)) / "index.html")
    assert "0004cccccccc..0007cccccccc" in html


def test_several_series_get_an_overview_and_pages_of_their_own(tmp_path):
    archive = fill(tmp_path, [*noisy(30, series="main"), *noisy(3, series="Dev / 7B")])
    index = check_links(archive / "index.html")
    assert "1 of 2 series is failing" in index and index.count('class="chart trend"') == 4
    own = [check_links(path) for path in archive.glob("runs/*/index.html")]
    assert sorted(html.count('.json.html#_archive">2026-') >= 30 for html in own) == [False, True]


def test_an_index_that_would_be_too_large_sheds_old_runs_and_links_to_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "LARGEST_INDEX_BYTES", 260_000)
    archive = fill(tmp_path, noisy(400, metrics=20))
    oldest = list_runs(archive, None)[0].path.rpartition("/")[2]
    index = check_links(archive / "index.html")
    assert (archive / "index.html").stat().st_size <= 260_000
    assert oldest not in index and index.count('class="chart trend"') == 20
    assert 'href="runs/default/index.html"' in index
    assert oldest in check_links(archive / "runs/default/index.html") and verify(archive)[1] == []


def test_a_thousand_nights_of_eighty_noisy_metrics_fit_whole_in_2_mb(tmp_path):
    index = fill(tmp_path, noisy(1000, metrics=80, step_at=700)) / "index.html"
    html = check_links(index)
    assert index.stat().st_size < 2_000_000 and "To stay small" not in html
    assert html.count('class="chart trend"') == 80 and html.count('class="finding night') == 1


@pytest.mark.parametrize(
    "values", [[0, 0], [-3, 4, 1e23], [5e-324, 0, 1e-320], [1e308, -1e308, 1], [10**30, 1]]
)
@pytest.mark.parametrize("unit", ["count", "bytes", "us", "percent", "address"])
def test_extreme_values_are_drawn(tmp_path, values, unit):
    fill(
        tmp_path, [document(night, {"m": Metric(value, unit, None)}) for night, value in enumerate(values, 1)]
    )
    html = check_links(tmp_path / "index.html")
    assert 'class="chart trend"' in html and not re.search(r"\b(nan|inf)\b", html)


def test_text_from_a_report_stays_text(tmp_path, open_page):
    from tests.browsing import open_folds, overflow_px

    archive = fill(
        tmp_path,
        (
            document(
                night,
                {text: Metric(1 + (night > 3), text, "lower", text, text)},
                section=text,
                series=text,
                commit=text,
                title=text,
                verdict="fail",
                findings=(Finding("error", text, text, text),),
            )
            for text in HOSTILE
            for night in range(1, 6)
        ),
    )
    for text in HOSTILE:
        archiving.accept(archive, list_runs(archive, text)[3], Acceptance(text, text))
    assert (archive / "index.html").stat().st_size < 1_000_000
    check_links(archive / "index.html")
    page = open_page(archive / "index.html", width=375)
    open_folds(page)
    assert page.locator("img, [onload], [onerror]").count() == 0 and overflow_px(page) == 0
    assert page.locator(".night").count() == len(HOSTILE) and HOSTILE[0] in page.inner_text("body")
    listed = run_cli("archive", "list", "--dir", archive).stdout
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", listed) and listed.count("\n") == 6 * len(HOSTILE)
