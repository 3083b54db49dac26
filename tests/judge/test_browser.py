import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import pytest
from PIL import Image

import reportgen
from tests.judge.runs import SAMPLES, SEGMENTER, WORSE_SEGMENTER, eventful
from tests.support import HOSTILE, build_report, check_page

browsing = pytest.importorskip("tests.browsing", reason="browser tests need playwright")

JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    def report(compiled, dumps, **settings):
        return build_report(
            {"id": "memory", "collector": "mlir", "path": str(compiled)},
            {"id": "packing", "collector": "tree", "path": str(SAMPLES / "tree" / dumps)},
            jobs=2,
            **settings,
        )

    old = report(SEGMENTER, "multi_turn").save(tmp_path_factory.mktemp("old") / "old.json")
    budgets = [{"metric": "memory.peak_live_bytes", "max_increase": "5%", "max": "1 GiB"}]
    ignore = [{"code": "baseline.unlike", "reason": "The workload rotates"}]
    return report(WORSE_SEGMENTER, "grpo", baseline=str(old), budgets=budgets, ignore=ignore)


@pytest.fixture
def on_jenkins(browser, regressed):
    content = regressed.html().encode("utf-8")

    class Artifacts(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Security-Policy", JENKINS_POLICY)
            self.end_headers()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Artifacts) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page = browsing.new_page(browser)
        page.goto(f"http://127.0.0.1:{server.server_port}/report.html")
        yield page
        page.context.close()
        server.shutdown()


def test_under_jenkins_policy_verdict_tables_and_charts_stay_readable(on_jenkins):
    page = on_jenkins
    # The policy is in force: neither the script nor the style sheet ran.
    assert page.locator(".search").count() == 0
    assert page.evaluate("getComputedStyle(document.body).marginLeft") == "8px"

    verdict = page.locator(".verdict")
    assert verdict.bounding_box()["y"] < 200
    assert "Fail" in verdict.inner_text() and "stem.act_Relu" in verdict.inner_text()
    assert "4.75 MiB → 6.75 MiB" in page.locator("#_top").inner_text()

    table = page.locator("#memory--_parts-1 table")
    assert table.is_visible() and "+2 MiB" in table.inner_text()
    assert table.locator("td").first.evaluate("cell => getComputedStyle(cell).borderTopStyle") != "none"

    charts = page.locator("svg.picture:visible").all()
    assert len(charts) >= 4
    for chart in charts:
        picture = Image.open(BytesIO(chart.screenshot())).convert("RGB")
        colours = picture.getcolors(1 << 24)
        coloured = sum(count for count, pixel in colours if max(pixel) - min(pixel) > 30)
        black = sum(count for count, pixel in colours if max(pixel) < 20)
        assert coloured > 100 and black < 0.05 * picture.width * picture.height, chart.get_attribute(
            "aria-label"
        )
    browsing.open_folds(page)
    assert browsing.label_collisions(page) == []
    assert browsing.overflow_px(page) <= 0


def test_the_first_screen_gives_verdict_budget_change_and_cause(open_page, regressed):
    check_page(regressed)
    page = open_page(regressed)
    for words in ("Fail", "Broken", "4.75 MiB → 6.75 MiB", "Tensors live at the peak"):
        assert page.locator("#_top").get_by_text(words).first.bounding_box()["y"] < 700, words
    assert "Accepted because: The workload rotates" in " ".join(page.locator("#_top").text_content().split())
    page.locator(".story a").first.click()
    assert page.locator("#memory--_parts-1").bounding_box()["y"] < 400


def test_every_metric_shows_its_change(open_page, regressed):
    page = open_page(regressed)
    assert page.locator(".measured .delta").count() == page.locator(".measured .value").count() > 0
    for section in regressed.sections:
        cells = page.locator(f"#{section.id}--_metrics-table td:nth-child(4)").all_text_contents()
        assert len(cells) == len(section.metrics) and "–" not in cells


@pytest.mark.parametrize("dark", [False, True])
def test_the_summary_is_accessible(open_page, dark):
    if not browsing.AXE.exists():
        pytest.skip("axe-core is not installed; run npm ci")
    page = open_page(reportgen.Report(eventful(count=2)), dark=dark)
    browsing.open_folds(page)
    assert browsing.serious_violations(page) == []


@pytest.mark.parametrize("text", HOSTILE, ids=lambda text: ascii(text[:12]))
def test_text_stays_text_and_fits_a_phone(open_page, text):
    page = open_page(reportgen.Report(eventful(text)), width=375)
    browsing.open_folds(page)
    assert len(page.locator(".layout").inner_text()) < 200_000
    assert page.locator("body img, body svg, body script:not([type])").count() == 0
    assert browsing.overflow_px(page) <= 0
