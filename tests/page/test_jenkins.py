"""An archive as Jenkins serves it, with scripts and styles blocked, in Chromium and in Firefox."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reportgen.pipeline import archiving
from reportgen.pipeline.pruning import Policy, prune
from tests.archive.nights import list_runs, save

POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"
WAY_BACK = "#_archive a"


class Artifacts(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Content-Security-Policy", POLICY)
        super().end_headers()

    def log_message(self, *arguments):
        pass


def archive_in(folder):
    """The third night is a page, and the others are JSON."""
    for night in range(1, 5):
        report = save(folder, night, {"time_us": 1000 * night}, suffix=".html" if night == 3 else ".json")
        archiving.add(folder / "archive", report)
    return folder / "archive"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return archive_in(tmp_path_factory.mktemp("nights"))


@pytest.fixture(scope="module")
def jenkins(archive):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Artifacts, directory=archive)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/index.html"
        server.shutdown()


@pytest.mark.parametrize("night", [2, 3], ids=["added as JSON", "added as a page"])
def test_a_trends_point_leads_to_its_report_and_that_back_to_the_index(reader, jenkins, night):
    reader.open(jenkins)
    reader.js("document.querySelector('.trend').scrollIntoView()")
    reader.click_on(".trend .links a", f"{night} ms")
    reader.reads(".byline", f"2026-01-0{night}")
    reader.sees(WAY_BACK)
    reader.click(WAY_BACK)
    reader.has(".trend")


def test_the_way_back_shows_only_in_an_archive(reader, archive):
    reader.open(archive / list_runs(archive, None)[2].path)
    reader.sees(WAY_BACK)
    reader.open(next(archive.parent.glob("night3*.html")))
    reader.sees(".verdict")
    assert not reader.js(f"document.querySelector('{WAY_BACK}').checkVisibility()")


def test_the_page_of_a_json_run_goes_with_the_run_and_comes_back_with_a_rebuild(tmp_path):
    archive = archive_in(tmp_path)
    drawn = {path: path.read_bytes() for path in archive.glob("runs/*/*.json.html")}
    assert len(drawn) == 3
    min(drawn).unlink()
    archiving.rebuild(archive)
    assert {path: path.read_bytes() for path in archive.glob("runs/*/*.json.html")} == drawn
    prune(archive, Policy(keep=1))
    assert list(archive.glob("runs/*/*.json.html")) == [max(drawn)]
    assert archiving.verify(archive)[1] == []
