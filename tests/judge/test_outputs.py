import html
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from cmarkgfm import Options, github_flavored_markdown_to_html

from reportgen.judge import judge
from reportgen.judge.baseline import Found
from reportgen.model import Finding
from reportgen.outputs.junit import to_junit
from reportgen.outputs.markdown import to_markdown
from reportgen.wording.summary import Summary
from tests.judge.runs import (
    budget,
    eventful,
    failed_section,
    finding,
    judged,
    parts,
    run,
    section,
    size,
    timed,
)
from tests.support import HOSTILE

MARKDOWN_TRICKS = (
    "a|b\\|c\\\\|d",
    "`a``b` ``` c",
    "`a``b`",
    "x\n\n# heading\n- item\n/close",
    "**bold** _it_ ~~no~~ $x$ [^1] ![i](http://example.com/i.png)",
    "</details><h1>x</h1><!--",
    "https://example.com www.example.com",
    "ends with \\",
    "\ud800 lone",
    "[[ATTACHMENT|report.html]]",
)
TEXTS = [pytest.param(text, id=ascii(text[:20])) for text in (*HOSTILE, *MARKDOWN_TRICKS)]


def rendered(document):
    """By GitHub's own parser, with raw HTML let through so that none can hide."""
    return github_flavored_markdown_to_html(to_markdown(Summary(document)).decode(), Options.CMARK_OPT_UNSAFE)


def structure(page):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_comment = tags.append
    parser.feed(page)
    return [tag for tag in tags if tag != "code"]


def regression():
    old = section(
        {"time": timed(1000, 0)}, breakdowns={"ops": parts({"aten::mm": 800})}, findings=[finding("x")]
    )
    new = section({"time": timed(1500, 0)}, breakdowns={"ops": parts({"aten::mm": 1300})})
    return judged(old, new, budget("max_increase", "5%"), budget("max", "1 s"))


def test_markdown_opens_with_the_verdict_and_its_cause():
    lines = to_markdown(Summary(regression())).decode().splitlines()
    assert lines[0] == "## ❌ Fail: Nightly"
    assert lines[2] == (
        "**Summary:** Step time in `a` rose 50%, from 1 ms to 1.5 ms; its budget is +5%. "
        "Largest cause: `aten::mm` (+500 µs a step), all of the change."
    )
    assert "| `aten::mm` | 800 µs | 1.3 ms | +500 µs a step |" in lines
    assert "- **✅ Fixed** in `a`: Found `x`. (`probe.found`)" in lines


@pytest.mark.parametrize("text", TEXTS)
def test_text_adds_no_markup_to_markdown(text):
    assert structure(rendered(eventful(text))) == structure(rendered(eventful()))
    assert not re.search("[\x00-\x08\x0b-\x1f\u202e]", to_markdown(Summary(eventful(text))).decode())


@pytest.mark.parametrize("name", ["a|b\\|c\\\\|d", "<b>*x*</b> &amp;", "ends with \\"])
def test_a_name_reads_back_unchanged_from_a_markdown_table(name):
    cells = [html.unescape(cell) for cell in re.findall("<td>(.*)</td>", rendered(eventful(name)))]
    assert name in cells and f"<code>{name}</code>" in cells


def test_markdown_mentions_nobody():
    outside_code = re.sub("<code>.*?</code>", "", rendered(eventful("@team #12 :tada:")))
    assert "team" in outside_code and not re.search("@team|#12|:tada:", outside_code)


def test_markdown_fits_a_comment_however_large_the_run():
    content = to_markdown(Summary(eventful("𝕏*" * 3000, count=60)))
    assert len(content) <= 64_000
    text = content.decode()
    assert text.count("<details>") == text.count("</details>") and "more.*" in text and "❌ Broken" in text


def cases(document):
    root = ElementTree.fromstring(to_junit(Summary(document)))
    found = {
        case.get("name"): next((child.tag for child in case if child.tag != "system-out"), "passed")
        for case in root.iter("testcase")
    }
    for element in (root, *root):
        assert int(element.get("tests")) == len(element.findall(".//testcase"))
        assert int(element.get("failures")) == len(element.findall(".//failure"))
        assert int(element.get("errors")) == len(element.findall(".//error"))
    assert (document.verdict == "fail") == bool({"failure", "error"} & set(found.values()))
    return found


def test_junit_has_a_case_for_each_section_and_budget():
    sections = (
        section({"time": size(5)}, findings=[finding("x", "warning")]),
        section(id="b", findings=[finding("x")]),
        failed_section("c"),
    )
    budgets = [
        budget("max", "9"),
        budget("max", "1"),
        budget("max_increase", "5%"),
        budget("max", "1", "other"),
    ]
    assert cases(judge(run(*sections), Found(), budgets)) == {
        "a": "passed",
        "b": "failure",
        "c": "error",
        "a.time max 9": "passed",
        "a.time max 1": "failure",
        "a.time max_increase 5%": "skipped",
        "a.other max 1": "failure",
    }


@pytest.mark.parametrize(
    ("fail_on", "outcome"), [("warning", "failure"), ("error", "passed"), ("never", "passed")]
)
def test_junit_follows_fail_on(fail_on, outcome):
    assert cases(judged(None, section(findings=[finding("x", "warning")]), fail_on=fail_on)) == {"a": outcome}


def test_junit_fails_on_a_damaged_baseline():
    damaged = Found(None, (Finding("error", "baseline.damaged", "baseline", "It is cut off."),))
    assert cases(judge(run(section()), damaged)) == {"a": "passed", "baseline and report": "failure"}


def test_a_junit_failure_names_the_cause():
    assert (
        "Largest cause: aten::mm"
        in ElementTree.fromstring(to_junit(Summary(regression()))).find(".//failure").text
    )


@pytest.mark.parametrize("text", TEXTS)
def test_text_adds_no_markup_to_junit(text):
    hostile, plain = (
        ElementTree.fromstring(to_junit(Summary(document))) for document in (eventful(text), eventful())
    )
    assert [element.tag for element in hostile.iter()] == [element.tag for element in plain.iter()]
    assert len(to_junit(Summary(eventful(text)))) < 100_000
    assert "[[ATTACHMENT" not in "".join(hostile.itertext())
