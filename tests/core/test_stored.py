import json
import re

import pytest

import reportgen
from tests.support import build_report


@pytest.fixture
def stored(probe, tmp_path):
    report = build_report({"collector": "probe", "count": 200}, title="日本")
    return report.save(tmp_path / "report.html"), report.save(tmp_path / "report.json")


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda page: b"", "the file is empty"),
        (lambda page: b"<html>404</html>", "holds no reportgen data"),
        (lambda page: page[:-200], "damaged or cut off"),
        (lambda page: page[:-200] + b"AAAA" + page[-196:], "damaged or cut off"),
        (lambda page: b'{"traceEvents": []}', "not a whole reportgen report"),
        (lambda page: b'{"format": 2, "generator": "reportgen 9"}', "reportgen 9 in format 2.*upgrade"),
    ],
)
def test_what_is_no_whole_report_is_refused_by_name(stored, harm, words):
    page, _ = stored
    page.write_bytes(harm(page.read_bytes()))
    with pytest.raises(reportgen.InputError, match=f"^{re.escape(str(page))}: .*{words}"):
        reportgen.load(page)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_passed_through_windows_opens(stored, encoding):
    for path in stored:
        path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
        assert reportgen.load(path).title == "日本"


def test_keys_added_later_within_the_format_are_passed_over(stored):
    _, path = stored
    document = json.loads(path.read_bytes())
    document["later"] = document["sections"][0]["later"] = document["sections"][0]["data"]["later"] = [1]
    path.write_text(json.dumps(document), encoding="ascii")
    assert "layer1.0.conv1" in reportgen.load(path).html()


def test_a_section_whose_collector_is_not_installed_keeps_its_metrics(stored):
    _, path = stored
    path.write_bytes(path.read_bytes().replace(b'"collector": "probe"', b'"collector": "gone"'))
    html = reportgen.load(path).html()
    assert "which is not installed" in html and ">1 KiB<" in html
