"""Gathers what the tests measured, and writes one report at the end of the run."""

import json
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from reportgen.config import Config, config_from_mapping, load_config
from reportgen.core.stored import file_content
from reportgen.core.text import code, one_line
from reportgen.errors import ReportgenError, UsageError
from reportgen.files import resolve, write_atomically
from reportgen.judge.ranking import failing_findings, ranked_budgets
from reportgen.model import Document, Finding
from reportgen.pipeline import provenance
from reportgen.pipeline.build import collected, judged_document
from reportgen.pipeline.draw import draw_within
from reportgen.pytest_plugin.recorder import RECORDER
from reportgen.pytest_plugin.sections import Measured, outcomes_of
from reportgen.wording.summary import budget_cause, headline

_MOST_LINES = 10


def register(config: pytest.Config) -> None:
    config.pluginmanager.register(_Sender(), "reportgen-sender")
    # The workers of pytest-xdist only send.
    if not hasattr(config, "workerinput"):
        try:
            config.pluginmanager.register(_Writer(config), "reportgen-writer")
        except ReportgenError as error:
            raise pytest.UsageError(f"reportgen: {error}") from None


class _Sender:
    """The measurements travel on pytest's own test reports, which pytest-xdist carries between processes."""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, None, None]:
        report = (yield).get_result()  # type: ignore[attr-defined]
        report.reportgen_is_used = "reportgen" in getattr(item, "fixturenames", ())
        if call.when == "teardown" and (recorder := item.stash.get(RECORDER, None)):
            # The standard library's JSON keeps NaN, which must reach the report as an error.
            report.reportgen_measured = json.dumps(
                msgspec.to_builtins(Measured(recorder.numbers, recorder.sections))
            )


class _Writer:
    def __init__(self, options: pytest.Config) -> None:
        """Reads the config now, so that a mistake in it stops the run before the first test."""
        folder = options.invocation_params.dir
        output, config_path = options.getoption("reportgen"), options.getoption("reportgen_config")
        if not (output or config_path):
            raise UsageError("--reportgen-baseline needs --reportgen=PATH, which says where the report goes")
        self._config: Config = (
            load_config(resolve(folder, config_path), {})
            if config_path
            else config_from_mapping({"title": f"Tests of {options.rootpath.name}"}, folder, {})
        )
        if baseline := options.getoption("reportgen_baseline"):
            self._config = self._config.with_baseline(baseline, "--reportgen-baseline")
        self._output = (
            resolve(folder, output) if output else resolve(self._config.base, self._config.settings.output)
        )
        if self._output.suffix not in (".html", ".htm", ".json"):
            # In `pytest --reportgen tests/test_a.py`, the test file would otherwise be overwritten.
            raise UsageError(
                f"{output or self._output} must end in .html or .json; write --reportgen=report.html"
            )
        self._created = provenance.created()
        self._measured: dict[str, Measured] = {}
        self._failed: set[str] = set()
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and getattr(report, "reportgen_is_used", False):
            self._failed.add(report.nodeid)
        if sent := getattr(report, "reportgen_measured", None):
            self._measured[report.nodeid] = msgspec.convert(json.loads(sent), Measured)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.getoption("collectonly"):
            return
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            self._lines = ["No report was written, because the tests did not run to their end."]
            return
        try:
            has_passed = self._write()
        except ReportgenError as error:
            self._lines, has_passed = [f"No report was written: {error}"], False
        if not has_passed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._lines:
            terminalreporter.section("reportgen")
            for line in self._lines:
                terminalreporter.write_line(one_line(line))

    def _write(self) -> bool:
        config = self._config
        outcomes = [*outcomes_of(self._measured, {each.id for each in config.sections}), *collected(config)]
        if not outcomes:
            unchecked = ", so the budgets cannot be checked" if config.budgets else ""
            self._lines = [
                f"No report was written: no test measured anything with the fixture `reportgen`{unchecked}."
            ]
            return not config.budgets
        document = judged_document(
            config, outcomes, self._created, findings=list(map(_failure, sorted(self._failed)))
        )
        drawn = draw_within(document, config.settings.max_size, config.templates)
        write_atomically(self._output, file_content(self._output, drawn.document, lambda: drawn.html))
        self._lines = _summary(drawn.document, self._output)
        return drawn.document.exit_code == 0


def _failure(node_id: str) -> Finding:
    message = f"The test {code(node_id, 200)} failed, so what it measures is missing or may be wrong."
    return Finding("error", "pytest.failed", one_line(node_id), message, "See pytest's output for the cause.")


def _summary(document: Document, output: Path) -> list[str]:
    """Each line starts with a word of ours, so that a name is never taken for a CI runner's command."""
    problems = [
        *(f"failed  {each.id}: {each.error}" for each in document.sections if each.error),
        *(
            f"budget  {' '.join(filter(None, [each.message, budget_cause(document, each), each.remedy]))}"
            for each in ranked_budgets(document)
            if each.status != "held"
        ),
        *(f"{each.severity:7} {each.message}" for _, each in failing_findings(document)),
    ]
    more = (
        [f"        and {len(problems) - _MOST_LINES:,} more in the report"] if problems[_MOST_LINES:] else []
    )
    return [
        *problems[:_MOST_LINES],
        *more,
        f"{document.verdict.upper()}: {headline(document)}",
        f"Report: {output}",
    ]
