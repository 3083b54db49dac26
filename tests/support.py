"""Helpers that the tests of every collector share."""

import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import yaml

import reportgen
from reportgen.config import config_from_mapping
from reportgen.core.text import one_line
from reportgen.pipeline import provenance
from reportgen.pipeline.build import collected, judged_document
from reportgen.pipeline.discover import discover
from reportgen.views.evidence import evidence_id

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
NO_SHARED = "the real inputs in ../shared are not beside this checkout"

HOSTILE = (
    "</script><script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "</title></text></svg><svg onload='window.ran=1'>",
    "=cmd()|' /C calc'!A0",
    "a\x1b[31m\x07\x00b\r\nBcc: x@example.com",
    "\u202eגרסה العربية\u202c",
    "{{ 7*7 }} ]]> --> &amp; `x` | [a](javascript:window.ran=1)",
    "long" * 250_000,
)


def build_report(*sections, base=None, jobs=1, **settings):
    """A report through the whole pipeline. Paths in the sections are relative to `base`."""
    config = config_from_mapping({**settings, "sections": list(sections)}, base or Path.cwd())
    document = judged_document(config, collected(config, jobs=jobs, cache=False), provenance.created())
    return reportgen.Report(document, config.templates, config.settings.max_size)


def build_section(section, base=None, **settings):
    return build_report(section, base=base, **settings).sections[0]


def write_config(folder, *sections, **settings):
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump({**settings, "sections": list(sections)}), encoding="utf-8")
    return path


def run_cli(*arguments, cwd=None, env=None, **options):
    """The real command in a process of its own. No run may end in a traceback."""
    command = [sys.executable, "-m", "reportgen", *map(str, arguments)]
    environment = {key: value for key, value in os.environ.items() if key != "REPORTGEN_DEBUG"} | (env or {})
    done = subprocess.run(
        command,
        cwd=cwd,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
        **options,
    )
    assert "Traceback" not in done.stderr and "error: unexpected" not in done.stderr, done.stderr
    return done


def expected_cases(kind, file="expected.json"):
    """For parametrize: the cases of ../shared/data/KIND/FILE, or one that skips.

    Each case gains `folder`, which its paths are relative to.
    """
    path = SHARED / kind / file
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=NO_SHARED))]
    cases = json.loads(path.read_bytes())["cases"]
    return [pytest.param({**case, "folder": path.parent}, id=case["name"]) for case in cases]


def check_case(case):
    """Builds a case of an expected*.json, checks its answers, and returns the report.

    A key without a check is an error, so that no answer is skipped by accident.
    """
    folder = case.get("folder") or SHARED / case["section"]["collector"]
    report = build_report(case["section"], base=folder)
    section = report.sections[0]
    assert section.status == "ok", section.error
    for key in sorted(case.keys() - _NOT_ANSWERS - _NEED_A_BASELINE):
        if key == "quick":
            _check_quick(case[key], folder)
        else:
            _CHECKS[key](section, case[key])
    check_page(report)
    return report


def _check_metrics(section, expected):
    measured = {name: section.metrics[name].value if name in section.metrics else None for name in expected}
    assert measured == {name: _within_tolerance(value) for name, value in expected.items()}


def _check_ranges(section, expected):
    for name, (low, high) in expected.items():
        assert low <= section.metrics[name].value <= high, name


def _check_ops(section, expected):
    for wanted in expected:
        (row,) = (row for row in section.data["ops"] if row["name"] == wanted["name"])
        assert {key: row[key] for key in wanted} == {k: _within_tolerance(v) for k, v in wanted.items()}


def _check_findings(section, codes):
    assert set(codes) <= {finding.code for finding in section.findings}


def _check_no_findings(section, codes):
    assert [finding for finding in section.findings if finding.code in codes] == []


def _check_messages(section, patterns):
    for code, pattern in patterns.items():
        texts = [f"{each.message} {each.remedy}" for each in section.findings if each.code == code]
        assert any(re.search(pattern, text) for text in texts), (pattern, texts)


def _check_no_errors(section, wanted):
    assert not wanted or [finding for finding in section.findings if finding.severity == "error"] == []


def _check_breakdowns(section, expected):
    for key, parts in expected.items():
        values = section.breakdowns[key].values
        assert {name: values.get(name) for name in parts} == pytest.approx(parts, rel=0.01), key


def _check_roofline(section, expected):
    rows = json.loads(json.dumps(section.data["roofline"]))  # Tuples become lists.
    for wanted in expected:
        figures = {key: value for key, value in wanted.items() if key not in ("op", "dims")}
        alike = [row for row in rows if (row["op"], row.get("dims")) == (wanted["op"], wanted["dims"])]
        found = [{key: row.get(key) for key in figures} for row in alike]
        assert pytest.approx(figures, rel=0.01) in found, (wanted, found)


def _check_straggler(section, rank):
    assert [each.subject for each in section.findings if each.code == "kineto.straggler"] == [f"rank {rank}"]


def _check_quick(expected, folder):
    assert expected.keys() <= {"path", "sections", "ranks_by_section", "no_findings"}
    sections = build_report(*discover([str(folder / expected["path"])], folder), base=folder).sections
    assert [section.error for section in sections if section.status != "ok"] == []
    if "sections" in expected:
        assert len(sections) == expected["sections"]
    if "ranks_by_section" in expected:
        assert [section.metrics["ranks"].value for section in sections] == expected["ranks_by_section"]
    for section in sections:
        _check_no_findings(section, expected.get("no_findings", ()))


_CHECKS = {
    "metrics": _check_metrics,
    "ranges": _check_ranges,
    "ops": _check_ops,
    "findings": _check_findings,
    "no_findings": _check_no_findings,
    "messages": _check_messages,
    "no_errors": _check_no_errors,
    "breakdowns": _check_breakdowns,
    "roofline": _check_roofline,
    "straggler_rank": _check_straggler,
}
_NOT_ANSWERS = {"name", "section", "folder", "why"}
_NEED_A_BASELINE = {"baseline", "same_work", "names"}
"""The test that builds the baseline checks these."""


def _within_tolerance(expected):
    return pytest.approx(expected, rel=1e-6) if isinstance(expected, float) else expected


def check_evidence(report, markup=None, every=True):
    """Each finding's link leads to a marked row or a ring, with its figure or the ringed bar's, in no closed fold.

    With `every=False`, only the findings that say what they are `about` are held to it.
    """
    page = _Marks(markup or report.html())
    for section in report.sections:
        for index, finding in enumerate(section.findings):
            if finding.stands_for or not (every or finding.about):
                continue
            what = f"{finding.code} on {finding.subject}"
            assert finding.figure in finding.message, f"{what}: its figure is not in its message"
            anchor = evidence_id(f"{section.id}--", index)
            assert anchor in page.marks, (
                f"{what}: nothing in `{finding.evidence}` has the name {finding.about or finding.subject}"
            )
            assert anchor not in page.hidden, f"{what}: a closed fold hides it"
            is_shown = anchor in page.own_figures or one_line(finding.figure, 120) in page.marks[anchor]
            assert is_shown, f"{what}: its figure is not shown"


class _Marks(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.marks, self.hidden, self._folds, self._inside = {}, set(), [], None
        self.own_figures = set()
        self.feed(re.sub(r"<svg\b[^>]*(?<!/)>.*?</svg>", "", markup, flags=re.DOTALL))

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if tag == "details":
            self._folds.append("open" in attributes)
        elif "evidence" in attributes.get("class", "").split():
            self._inside = attributes["id"]
            self.marks[self._inside] = ""
            if "own" in attributes["class"].split():
                self.own_figures.add(self._inside)
            if not all(self._folds):
                self.hidden.add(self._inside)

    def handle_endtag(self, tag):
        if tag == "details":
            self._folds.pop()
        elif tag in ("mark", "p"):
            self._inside = None

    def handle_data(self, data):
        if self._inside:
            self.marks[self._inside] += data


def check_page(report):
    """What must hold of any page: unique ids, links that land, evidence that exists, no inline style."""
    html = report.html()
    markup = re.sub(r"<(script|style)\b([^>]*)>.*?</\1>", r"<\1\2>", html, flags=re.DOTALL)
    ids = re.findall(r' id="([^"]+)"', markup)
    assert len(ids) == len(set(ids)), sorted({each for each in ids if ids.count(each) > 1})
    assert set(re.findall(r' href="#([^"@]+)', markup)) <= set(ids)
    evidence = {f"{s.id}--{f.evidence}" for s in report.sections for f in s.findings if f.evidence}
    assert evidence <= set(ids), evidence - set(ids)
    assert ' style="' not in markup
    check_evidence(report, html, every=False)
    assert "report.not_drawn" not in markup
    return html
