"""`pytest --every-finding`: every finding code leads to its evidence, on the inputs of each collector's own tests.

Whenever a test makes a built-in collector report a finding, the section is drawn after that test and must mark what the
finding names. Each test file does that once for a code and a place. The run fails if a declared code never occurs.
"""

import re
import sys
from functools import cache

import pytest
from msgspec.structs import replace

import reportgen
from reportgen.collector import Collected
from reportgen.core.registry import working_collectors
from reportgen.judge.findings import capped
from reportgen.model import FORMAT, Document
from reportgen.pipeline import collect
from reportgen.pipeline.worker import stored_result
from tests.support import SHARED, check_evidence

BUILT_IN = ("kineto", "mlir", "tree", "fusion", "metrics", "memory", "run")
_PROPERTY = "finding with evidence"
_made = []
"""Functions that give the sections which wait for their check."""
_checked, _codes = set(), set()


@cache
def _collectors():
    return working_collectors(set(BUILT_IN))


def _kinds(findings):
    return {(each.code, re.sub(r"\d+", "", each.evidence)) for each in findings if not each.stands_for}


def _document(section):
    return capped(Document(FORMAT, "", "reportgen", "2026-01-01T00:00:00Z", None, None, "pass", (section,)))


@pytest.fixture(scope="session", autouse=True)
def _watch_collectors():
    """Both ways to collect: in this process, and in a worker of a build."""
    construct, run = Collected.__init__, collect._Run.collect

    def in_process(collected, *arguments, **fields):
        construct(collected, *arguments, **fields)
        caller = sys._getframe(1).f_globals["__name__"].removeprefix("reportgen.collectors.")
        if (name := caller.partition(".")[0]) in BUILT_IN:
            collector = _collectors()[name]
            _note(
                collected.findings,
                lambda: stored_result(collector, collected).section("s", name, collector),
            )

    def in_worker(*arguments):
        outcome = run(*arguments)
        if outcome.section.collector in BUILT_IN:
            _note(outcome.section.findings, lambda: replace(outcome.section, id="s"))
        return outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Collected, "__init__", in_process)
        patch.setattr(collect._Run, "collect", in_worker)
        yield


def _note(findings, section):
    if new := _kinds(findings) - _checked:
        _checked.update(new)
        _made.append(section)


@pytest.fixture(scope="module", autouse=True)
def _start_afresh():
    _checked.clear()


@pytest.fixture(autouse=True)
def _check_findings(request):
    yield
    made = _made.copy()
    _made.clear()
    # Which damaged input a fuzz test makes first depends on the number of seeds.
    for section in () if "fuzz_seeds" in request.fixturenames else made:
        document = _document(section())
        check_evidence(reportgen.Report(document))
        request.node.user_properties += [(_PROPERTY, each.code) for each in document.sections[0].findings]


def pytest_runtest_logreport(report):
    _codes.update(value for name, value in report.user_properties if name == _PROPERTY)


def pytest_sessionfinish(session):
    # Some codes occur only in the real inputs.
    if SHARED.is_dir() and not hasattr(session.config, "workerinput"):
        declared = {code for collector in _collectors().values() for code in collector.findings}
        if missing := sorted(declared - _codes):
            session.config.get_terminal_writer().line(f"\nNo test made these findings: {', '.join(missing)}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
