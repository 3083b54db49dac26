import random
import re
from contextlib import suppress
from io import BytesIO

import pytest
from msgspec.structs import replace
from PIL import Image

import reportgen
from reportgen import model
from reportgen.core.stored import pack, to_json
from reportgen.errors import UsageError
from reportgen.model import Breakdown, Change, Finding, Metric
from reportgen.outputs.email.addresses import parse_addresses
from reportgen.pipeline import archiving
from reportgen.renderers import palette
from reportgen.renderers.raster import BarRow, bars_png
from tests.archive.nights import document, fill, save
from tests.email.reading import as_page, body, pictures, run_email, written
from tests.support import HOSTILE

HEADERS = [
    *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "X-Reportgen-Verdict"),
    *("MIME-Version", "Content-Type"),
]
ENCODED_BREAK = "=?utf-8?q?x=0D=0ABcc=3A_x=40example=2Ecom?="


def regression(path, text=None, count=1):
    """A failed run with one of everything, or `count`. `text` replaces every word that it holds."""

    def say(words):
        return words if text is None else text

    names = [say("time") + "x" * index for index in range(count)]
    change = Change(say("Step time"), say("us"), 1000, 1500, "worse")
    part = Change(say("aten::mm"), say("us"), 400, 900, "worse")
    finding = Finding("warning", say("a.code"), say("rank 1"), say("Rank 1 waits."), say("Feed it."))
    sections = [
        replace(
            document(1, section=say("step") + "x" * index).sections[0],
            title=say("Trace"),
            metrics={name: Metric(1500, say("us"), "lower", say("Step time"), key=True) for name in names},
            findings=(finding, replace(finding, ignored=say("Known."))) * count,
            breakdowns={"ops": Breakdown(say("Operators"), say("us"), {"relu": 300, say("aten::mm"): 900})},
        )
        for index in range(min(count, 12))
    ]
    changes = model.SectionChanges(
        dict.fromkeys(names, change),
        {"ops": model.Explanation(say("Operators"), (part,), 1, tuple(names))},
        (model.Difference(say("GPU"), say("A100"), say("H100")),) * count,
        (replace(finding, message=say("Copies were pageable.")),),
    )
    budget = model.Budget(sections[0].id, names[0], "max_increase", say("5%"))
    run = document(
        9,
        title=say("Nightly"),
        series=say("main"),
        commit=say("abc123"),
        verdict="fail",
        sections=tuple(sections),
        provenance=model.Provenance(ci_run=say("7"), ci_url=say("https://ci.example.com/7")),
        comparison=model.Comparison(
            model.Baseline(say("old.html"), say(""), say("2026-01-08T02:00:00Z"), say("def456")),
            {section.id: changes for section in sections},
        ),
        budgets=(model.BudgetResult(budget, "broken", say("Step time rose 50%."), change),) * count,
    )
    # A page of nothing but the data, which is all that an email reads.
    path.write_text(f'<script type="application/gzip" id="reportgen-data">{pack(run)}</script>', "ascii")
    return path


def check_bounds(report, message):
    raw = report.with_suffix(".eml").read_bytes()
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) < 999
    assert not re.search(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\r(?!\n)|(?<!\r)\n", raw)
    assert list(message) == HEADERS
    assert sum(len(message.get_body((kind,)).get_payload()) for kind in ("plain", "html")) < 100_000


def test_both_bodies_give_the_verdict_the_changes_and_the_findings(tmp_path):
    message = written(regression(tmp_path / "r.html"), "--link", "https://example.com/r?a=1&b=2")
    first = "FAIL: Step time rose 50%. Largest cause: aten::mm (+500 µs), all of the change. The runs differ in GPU."
    assert body(message, "plain").splitlines()[0] == first
    assert message["Subject"] == first.replace("FAIL:", "[FAIL] Nightly:")
    for kind in ("plain", "html"):
        for words in ("1.5 ms", "+50%", "Rank 1 waits.", "Feed it.", "Known.", "pageable", "H100", "/r?a=1"):
            assert words in body(message, kind), (kind, words)


def test_the_html_has_inline_styles_and_cid_pictures_only(tmp_path):
    message = written(regression(tmp_path / "r.html"))
    html = body(message, "html")
    assert not re.search(r"<(script|svg|style|link)|class=|data:|url\(", html)
    assert re.findall(r'src="([^"]*)"', html) == [f"cid:{name}" for name in pictures(message)]
    assert 'alt="aten::mm: 400 µs to 900 µs (+500 µs); relu: 300 µs"' in html
    assert [Image.open(BytesIO(png)).format for png in pictures(message).values()] == ["PNG"]
    assert [part.get_content_type() for part in message.walk()] == [
        *("multipart/mixed", "multipart/alternative", "text/plain"),
        *("multipart/related", "text/html", "image/png", "text/html"),
    ]


def test_bars_are_as_long_as_their_values():
    rows = [BarRow("a", 100, "", palette.RED), BarRow("b", 25, "", palette.BLUE)]
    image = Image.open(BytesIO(bars_png(rows).content))
    areas = {"#" + bytes(colour).hex(): count for count, colour in image.getcolors(1 << 16)}
    assert areas[palette.RED] / areas[palette.BLUE] == pytest.approx(4, rel=0.01)


def test_on_a_phone_pictures_keep_their_size_and_causes_are_text(tmp_path, open_page):
    message = written(regression(tmp_path / "r.html"))
    page = open_page(as_page(message, tmp_path / "body.html"), width=375)
    cause = "400 µs to 900 µs (+500 µs)"
    assert f"aten::mm: {cause}" in page.locator("body").inner_text() and cause in body(message, "plain")
    # The letters of a label without descenders are about three quarters as high as their font.
    label = Image.open(BytesIO(bars_png([BarRow("HHH", 0, "")]).content)).convert("L")
    _, top, _, bottom = label.point(lambda shade: 255 * (shade < 128)).getbbox()
    assert (bottom - top) * page.locator("img").bounding_box()["width"] / label.width >= 11 * 0.72


def test_the_report_is_attached_byte_for_byte(tmp_path):
    report = save(tmp_path, 1, suffix=" ü.html", title="Größe")
    (attached,) = written(report).iter_attachments()
    assert attached.get_filename() == "night1-0.html"
    assert attached.get_payload(decode=True) == report.read_bytes()


def test_from_json_the_page_is_drawn_and_attached(tmp_path):
    report = save(tmp_path, 1)
    (attached,) = written(report).iter_attachments()
    assert attached.get_payload(decode=True).decode() == reportgen.load(report).html()


def test_a_section_that_failed_leads(tmp_path):
    failed = replace(document(1).sections[0], status="failed", metrics={}, error="t.json: no such file")
    (tmp_path / "r.json").write_bytes(to_json(document(1, sections=(failed,), verdict="fail")))
    first = body(written(tmp_path / "r.json", "--only-on-failure"), "plain").splitlines()[0]
    assert first.startswith("FAIL: Section step could not be collected: t.json")


def test_trends_end_at_this_run_whether_or_not_it_is_archived_yet(tmp_path):
    levels = {night: {"time_us": 1000 if night < 5 else 1300} for night in range(1, 10)}
    verdicts = {night: "pass" if night < 5 else "fail" for night in levels}
    archive = fill(
        tmp_path / "archive", [document(n, levels[n], verdict=verdicts[n]) for n in levels if n != 7]
    )
    report = save(tmp_path, 7, levels[7], verdict="fail")
    before = written(report, "--archive", archive)
    archiving.add(archive, report)
    assert body(written(report, "--archive", archive), "html") == body(before, "html")
    assert "Failing since 2026-01-05, 3 runs in a row" in body(before, "plain")
    assert "(+30%) began with the run of 2026-01-05" in body(before, "html") and len(pictures(before)) == 1
    assert (
        "no earlier run" in run_email(report, "-o", tmp_path / "m.eml", "--archive", tmp_path / "new").output
    )


@pytest.mark.parametrize("text", ["Rank 1 waits. " * 200, "界" * 1000, "'" * 3000, "`a`" * 1000], ids=len)
def test_a_huge_report_gives_a_body_that_is_not_clipped(tmp_path, text):
    report = regression(tmp_path / "r.html", text, count=40)
    message = written(report)
    check_bounds(report, message)
    assert re.search(r"The report has [\d,]+ more", body(message, "html"))


@pytest.mark.parametrize("text", [*HOSTILE, ENCODED_BREAK, "\n--=_reportgen_0_--\n.\n"], ids=len)
def test_text_from_a_report_stays_text(tmp_path, open_page, text):
    from tests.browsing import overflow_px

    report = regression(tmp_path / "r.html", text)
    earlier = replace(reportgen.load(report).document, created="2026-01-01T00:00:00Z")
    message = written(report, "--archive", fill(tmp_path / "archive", [earlier]))
    check_bounds(report, message)
    assert message["Subject"].isprintable() and len(list(message.iter_attachments())) == 1
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", body(message, "plain"))
    page = open_page(as_page(message, tmp_path / "body.html"), width=375)
    assert page.locator("script, svg, a, [onerror]").count() == 0 and overflow_px(page) == 0
    assert page.locator("img").count() == len(pictures(message)) == 2


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("a\r\nBcc: x@example.com", r"a\r\nBcc: x@example.com"),
        (ENCODED_BREAK, ENCODED_BREAK),
        ("Größe 界 " * 20 + "end", "Größe 界 " * 20 + "end"),
        ("x" * 400, "x" * 400),
        ("not utf-8: \udcff", r"not utf-8: \udcff"),
        ("", ""),
    ],
)
def test_a_subject_arrives_as_typed_and_adds_no_header(tmp_path, typed, read):
    report = regression(tmp_path / "r.html")
    message = written(report, "--subject", typed)
    check_bounds(report, message)
    assert message["Subject"].strip() == read


@pytest.mark.parametrize("width", [375, 900])
def test_it_reads_well_in_a_browser(tmp_path, open_page, width):
    from tests.browsing import overflow_px, serious_violations

    page = open_page(as_page(written(regression(tmp_path / "r.html")), tmp_path / "body.html"), width=width)
    assert page.inner_text("body").strip().startswith("FAIL: Step time rose 50%.")
    assert (overflow_px(page), serious_violations(page)) == (0, [])


def test_addresses_are_read_as_people_paste_them(tmp_path):
    to = '"Perf; night, team" <a@example.com>; Zoë <b@example.com>, c+ci@example.com, a@example.com;'
    message = written(regression(tmp_path / "r.html"), "--from", "Nächtlich <ci@example.com>", to=to)
    assert [(each.display_name, each.addr_spec) for each in message["To"].addresses] == [
        ("Perf; night, team", "a@example.com"),
        ("Zoë", "b@example.com"),
        ("", "c+ci@example.com"),
    ]
    assert message["From"] == "Nächtlich <ci@example.com>"


@pytest.mark.parametrize(
    "typed",
    [
        *("", "team", "a@", "@b.org", "a@b.org c@d.org", "a@b..org", "<a@b.org", "a@b.org, team"),
        *("a@b.org\r\nBcc: c@d.org", f"{ENCODED_BREAK} <a@b.org>", "a" * 300 + "@b.org", "(" * 5000),
    ],
    ids=len,
)
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(UsageError, match="is not a mail address"):
        parse_addresses([typed], "--to")


def test_fuzzed_addresses_are_refused_or_fit_on_one_line(fuzz_seeds):
    pieces = [*'<>@,;:"\\()[]. \t', "a", "b.org", "a@b.org", "é", "=?utf-8?q?=0A?="]
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        with suppress(UsageError):
            found = parse_addresses(["".join(rng.choices(pieces, k=rng.randint(1, 7)))], "--to")
            assert all(str(each).isprintable() and "@" in each.addr_spec for each in found), seed


def test_the_report_is_not_overwritten_and_a_bad_one_writes_nothing(tmp_path):
    report = save(tmp_path, 1)
    assert run_email(report, "-o", report).exit_code == 2
    report.write_bytes(report.read_bytes()[:50])
    assert run_email(report, "-o", tmp_path / "m.eml").exit_code == 3 and not (tmp_path / "m.eml").exists()
