"""What every output starts with: the banner, what was measured, what to do, and on the page one picture."""

import dataclasses
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import reportgen
from reportgen.cli.verdict import print_verdict
from reportgen.collector import Brief
from reportgen.core.registry import working_collectors
from reportgen.judge import judge
from reportgen.judge.baseline import Found
from reportgen.model import Metric, Opportunity
from reportgen.outputs.markdown import to_markdown
from reportgen.wording.summary import Summary
from tests.email.reading import body, written
from tests.judge.runs import SAMPLES, budget, finding, judged, run, section, size
from tests.support import ROOT, build_report, check_page

COMPILE = Opportunity(
    "Compile it: 65 → 28 ms.", 57, "probe.slow", "compile", "net = compile(net)", "at the top"
)
PIN = Opportunity("Pin it: 65 → 60 ms.", 8, action="pin")
INPUTS = {
    "kineto": "kineto/train.json.gz",
    "out of memory": "memory/oom_logits.pickle",
    "healthy memory": "memory/healthy.pickle",
    "tree": "tree/grpo",
    "mlir": "mlir/segmenter_final.mlir",
    "metrics": "metrics/log.jsonl",
}
_WORDS_ON_SCREEN = r"""() => {
  const [texts, range] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), new Range()];
  let count = 0;
  for (let text; (text = texts.nextNode()); ) {
    if (text.parentElement.closest("figure.chart, script") || !text.parentElement.checkVisibility()) continue;
    for (const word of text.data.matchAll(/\S*[\p{L}\p{N}]\S*/gu)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      count += range.getBoundingClientRect().top < innerHeight;
    }
  }
  return count;
}"""


def sized(value=1, **more):
    return section({"time": size(value)}, **more)


def advised():
    findings = [finding("odd", "warning", "probe.odd"), finding("slow", "warning", "probe.slow")]
    return judged(None, sized(findings=[*findings, finding("aside", "info")], opportunities=(PIN, COMPILE)))


def with_brief(monkeypatch, brief):
    collector = dataclasses.replace(working_collectors({"probe"})["probe"], brief=brief)
    monkeypatch.setattr("reportgen_probe.COLLECTOR", collector)


@pytest.mark.parametrize(
    ("document", "word"),
    [
        (judged(None, sized()), "Measured"),
        (judged(None, sized(), budget("max", "2")), "Pass"),
        (judged(None, sized(), budget("max_increase", "5%")), "Measured"),
        (judged(sized(100), sized(100)), "Pass"),
        (judged(sized(100), sized(200)), "Measured"),
        (judged(sized(100), sized(200), budget("max", "300")), "Pass"),
        (judged(sized(), sized(findings=[finding("x")]), fail_on="never"), "Measured"),
    ],
    ids=["nothing", "held", "skipped", "steady", "worse", "worse but held", "an error that does not fail"],
)
def test_pass_is_said_only_where_something_passed(document, word):
    assert (Summary(document).state.word, document.verdict, document.exit_code) == (word, "pass", 0)


def test_a_check_of_correctness_passes_only_if_it_covers_the_whole_report():
    def word(*paths):
        return Summary(reportgen.quick(*(SAMPLES / path for path in paths)).document).state.word

    assert word(INPUTS["tree"], INPUTS["mlir"]) == "Pass"
    assert word(INPUTS["tree"], INPUTS["metrics"]) == "Measured"


def test_a_check_that_could_not_run_is_no_pass():
    document = reportgen.quick(SAMPLES / INPUTS["tree"]).document
    (tree,) = document.sections
    for lacking in ({"checked": tree.data["checked"] | {"mask": 0}}, {"incomplete": "rank 1 is missing"}):
        told = Summary(replace(document, sections=(replace(tree, data=tree.data | lacking),)))
        assert told.state.word == "Measured" and "As far as it can be checked" in told.lead


def test_the_largest_gain_comes_first_and_answers_its_own_warning():
    told = Summary(advised())
    assert [item.message for item in told.to_do] == [COMPILE.sentence, PIN.sentence, "Found `odd`."]
    assert told.to_do[0].finding.finding.subject == "slow"


def test_an_error_comes_before_any_gain_and_is_not_said_twice():
    errors = [finding("first"), replace(finding("second"), remedy="Mend it.")]
    told = Summary(judged(None, sized(findings=errors, opportunities=(PIN,))))
    assert told.lead == "Found `first`."
    assert [item.message for item in told.to_do] == ["Look at it.", "Found `second`.", PIN.sentence]


def test_a_long_list_is_cut_to_what_can_be_read_at_a_glance():
    wordy = [replace(finding(str(n), "warning"), remedy=f"Step {n}. " + "word " * 40) for n in range(9)]
    assert len(Summary(judged(None, sized(findings=wordy))).to_do) == 2


def test_a_wordy_new_warning_does_not_push_out_the_largest_gain():
    wordy = replace(finding("odd", "warning", "probe.odd"), remedy="word " * 200)
    new = sized(findings=[wordy, finding("slow", "warning", "probe.slow")], opportunities=(PIN, COMPILE))
    assert [item.message for item in Summary(judged(sized(), new)).to_do] == [
        "Found `odd`.",
        COMPILE.sentence,
    ]


def test_the_answer_gives_the_timed_step_even_if_the_trace_does_not_fit_it():
    section = {"collector": "kineto", "path": INPUTS["kineto"], "unprofiled_step": "1 ms"}
    lead = Summary(build_report(section, base=SAMPLES).document).lead
    assert lead.startswith("A step takes 1 ms without the profiler, and ")


def test_every_output_starts_with_the_same_lines(tmp_path, capsys):
    report = reportgen.Report(advised())
    print_verdict(Summary(report.document), None, 0)
    mail = written(report.save(tmp_path / "r.html"))
    page = check_page(report).partition('id="_top"')[2]
    texts = [capsys.readouterr().out, to_markdown(Summary(report.document)).decode(), body(mail, "plain")]
    texts += [re.sub(r"<[^>]*>", "", each) for each in (page, body(mail, "html"))]
    lines = ["Size 1 B", COMPILE.sentence, COMPILE.line, COMPILE.where, PIN.sentence, "Found aside"]
    for text in texts:
        assert re.search(".*".join(map(re.escape, lines)), " ".join(text.replace("`", "").split())), text
        assert "Pass" not in text and "PASS" not in text
    assert mail["Subject"].startswith("[MEASURED] ") and mail["X-Reportgen-Verdict"] == "pass"


def test_the_email_of_a_comparison_has_its_table(tmp_path):
    report = reportgen.compare({"latency_ms": 40}, {"latency_ms": 10}, names=["eager", "compiled"])
    mail = written(report.save(tmp_path / "r.html"))
    assert re.search(r"latency_ms\n +eager: 40 ms\n +compiled: 10 ms \(0.25×, better\)", body(mail, "plain"))
    cells = re.findall(r"<t[hd] align[^>]*>([^<]+)</t", body(mail, "html"))
    assert cells == ["Metric", "eager", "compiled", "latency_ms", "40 ms", "10 ms (0.25×, better)"]


def test_a_failing_variant_is_named():
    report = reportgen.compare(
        {"latency": 40, "loss": 0.7}, {"latency": 10, "loss": float("nan")}, names=["a", "b"]
    )
    assert report.verdict == "fail" and "`b` fails" in Summary(report.document).lead


def test_a_longer_run_is_no_news():
    old, new = (section({"time": size(1), "steps": Metric(n, "count", None, "Steps")}) for n in (3, 6))
    assert Summary(judged(old, new)).lead == "No metric got worse."


def test_a_plug_in_words_its_own_first_screen(probe, monkeypatch):
    with_brief(
        monkeypatch, lambda facts: Brief(facts.names[1], ("absent", "size_bytes"), "It is `fine`.", True)
    )
    told = Summary(build_report({"collector": "probe"}).document)
    assert (told.state.word, told.lead, told.measured[0].line) == (
        "Pass",
        "It is `fine`.",
        "relu · Size 1 KiB",
    )


def test_a_brief_that_raises_is_reported_and_costs_only_its_section(probe, monkeypatch):
    monkeypatch.delenv("REPORTGEN_DEBUG", raising=False)
    with_brief(monkeypatch, lambda facts: 1 / 0)
    html = build_report({"collector": "probe"}).html()
    assert "could not be drawn: ZeroDivisionError" in html and "1 KiB" in html


def test_a_report_of_an_earlier_release_gets_todays_first_screen():
    stored = reportgen.load(ROOT / "tests" / "formats" / "format1" / "report.html").document
    for each in stored.sections:
        if each.status == "ok" and each.collector != "metrics":
            (measured,) = Summary(judge(run(each), Found(), ())).measured
            assert measured.brief.subject and measured.brief.answer and measured.figures, each.id


def test_the_line_to_write_can_be_copied(open_page):
    page = open_page(reportgen.Report(advised()))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.locator(".line button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == COMPILE.line


@pytest.mark.parametrize("name", INPUTS)
def test_the_first_screen_has_a_picture_and_few_words(open_page, name):
    page = open_page(reportgen.quick(SAMPLES / INPUTS[name]), width=1280, height=800)
    expect(page.locator("#_top svg.picture")).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".measured")).to_be_in_viewport()
    assert page.evaluate(_WORDS_ON_SCREEN) < 220
