"""Helpers that the tests of every collector share."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import reportgen
from reportgen.config import config_from_mapping
from reportgen.pipeline.build import build_document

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
    document = build_document(config, jobs=jobs, cache=False)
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


def expected_cases(kind):
    """For parametrize: the cases of ../shared/data/KIND/expected.json, or one that skips."""
    path = SHARED / kind / "expected.json"
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=NO_SHARED))]
    return [pytest.param(case, id=case["name"]) for case in json.loads(path.read_bytes())["cases"]]


def check_case(case):
    """Builds a case of expected.json, holds it to its answers, and returns the report."""
    report = build_report(case["section"], base=SHARED / case["section"]["collector"])
    section = report.sections[0]
    assert section.status == "ok", section.error
    measured = {name: metric.value for name, metric in section.metrics.items()}
    for name, expected in case.get("metrics", {}).items():
        assert measured.get(name) == _within_tolerance(expected), name
    for expected in case.get("ops", []):
        (row,) = (row for row in section.data["ops"] if row["name"] == expected["name"])
        assert {key: row[key] for key in expected} == {k: _within_tolerance(v) for k, v in expected.items()}
    assert set(case.get("findings", [])) <= {finding.code for finding in section.findings}
    if case.get("no_errors"):
        assert [finding for finding in section.findings if finding.severity == "error"] == []
    check_page(report)
    return report


def _within_tolerance(expected):
    return pytest.approx(expected, rel=1e-6) if isinstance(expected, float) else expected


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
    assert "report.not_drawn" not in markup
    return html
