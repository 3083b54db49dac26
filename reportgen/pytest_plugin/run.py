"""Gathers what the tests measured, and writes one report at the end of the run."""

import json
from collections.abc import Generator
from dataclasses import replace
from itertools import starmap
from pathlib import Path

import msgspec
import pytest

from reportgen.config import Config, config_from_mapping, load_config
from reportgen.core.redaction import without_secrets
from reportgen.core.stored import file_content
from reportgen.core.text import code, one_line
from reportgen.core.units import counted
from reportgen.errors import ReportgenError, UsageError
from reportgen.files import check_targets, resolve, write_atomically
from reportgen.model import Finding
from reportgen.pipeline import provenance
from reportgen.pipeline.archiving import add_page
from reportgen.pipeline.baseline import with_overwritten
from reportgen.pipeline.build import collected, judged_document
from reportgen.pipeline.collect import files_read
from reportgen.pipeline.draw import draw_within
from reportgen.pytest_plugin.recorder import RECORDER, Measured
from reportgen.pytest_plugin.sections import outcomes_of
from reportgen.wording.summary import Summary, budget_items, finding_items

_MOST_LINES = 10
_SO_MISSING = "so what it measures is missing or may be wrong."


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
            report.reportgen_measured = json.dumps(msgspec.to_builtins(recorder.measured))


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
        if self._output.suffix.lower() not in (".html", ".htm", ".json"):
            # In `pytest --reportgen tests/test_a.py`, the test file would otherwise be overwritten.
            raise UsageError(
                f"{output or self._output} must end in .html or .json; write --reportgen=report.html"
            )
        check_targets([self._output], files_read(self._config))
        self._created = provenance.created()
        self._measured: dict[str, Measured] = {}
        self._failures: dict[str, str] = {}
        self._ended: set[str] = set()
        self._lines: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failures[report.nodeid] = f"{code(report.nodeid, 200)} could not be loaded, {_SO_MISSING}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = f"The test {code(report.nodeid, 200)}"
        # When a worker of pytest-xdist dies, the main process makes the test's report, without our mark.
        has_crashed = report.failed and not hasattr(report, "reportgen_is_used")
        if has_crashed or report.when == "teardown":
            self._ended.add(report.nodeid)
        if has_crashed or (report.failed and report.reportgen_is_used):
            self._failures[report.nodeid] = f"{test} {'crashed' if has_crashed else 'failed'}, {_SO_MISSING}"
        if sent := getattr(report, "reportgen_measured", None):
            measured = self._measured[report.nodeid] = msgspec.convert(json.loads(sent), Measured)
            if measured.failures:
                self._failures.setdefault(report.nodeid, f"{test}: {' '.join(measured.failures[:3])}")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.getoption("collectonly"):
            return
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            self._lines = ["No report was written, because the tests did not run to their end."]
            return
        if session.testsfailed and (left := session.testscollected - len(self._ended)) > 0:
            self._failures["the run"] = f"The run stopped before {counted(left, 'test')}, {_SO_MISSING}"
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
                terminalreporter.write_line(one_line(without_secrets(line)))

    def _write(self) -> bool:
        files = [Path(name) for each in self._measured.values() for name in each.files]
        check_targets([self._output], dict.fromkeys(files, "an input of a test"))
        outcomes, budgets = outcomes_of(self._measured, {each.id for each in self._config.sections})
        budgets = list(dict.fromkeys([*self._config.budgets, *budgets]))
        findings = (*self._config.findings, *starmap(_failure, sorted(self._failures.items())))
        config = replace(self._config, budgets=tuple(budgets), findings=findings)
        outcomes += collected(config)
        if not outcomes and not self._failures:
            unchecked = ", so the budgets cannot be checked" if config.budgets else ""
            self._lines = [
                f"No report was written: no test measured anything with the fixture `reportgen`{unchecked}."
            ]
            return not config.budgets
        document = judged_document(config, outcomes, self._created)
        document = with_overwritten(document, config.baseline_path, [self._output])
        drawn = draw_within(document, config.settings.max_size, config.templates)
        write_atomically(self._output, file_content(self._output, drawn.document, lambda: drawn.html))
        if config.archive:
            add_page(config.archive, drawn.html)
        self._lines = _summary(drawn.summary, self._output)
        return drawn.document.exit_code == 0


def _failure(node_id: str, message: str) -> Finding:
    return Finding("error", "pytest.failed", one_line(node_id), message, "See pytest's output for the cause.")


def _summary(summary: Summary, output: Path) -> list[str]:
    """Each line starts with a word of ours, so that a name is never taken for a CI runner's command."""
    document = summary.document
    failing = {"error"} | ({"warning"} if document.fail_on == "warning" else set())
    items = [
        *(item for item in budget_items(document) if item.state.tone != "good"),
        *(item for item in finding_items(document) if item.state.tone in failing),
    ]
    lines = [f"{item.state.word.lower():7} {item.message} {item.remedy}".rstrip() for item in items]
    return [
        *filter(None, [summary.not_compared]),
        *lines[:_MOST_LINES],
        *([f"        and {len(lines) - _MOST_LINES:,} more in the report"] if lines[_MOST_LINES:] else []),
        f"{summary.state.word.upper()}: {summary.tally}",
        f"Report: {output}",
    ]
