"""The fixture `reportgen`, which holds what one test measured."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import pytest

from reportgen.api import Report, profile, quick
from reportgen.api.live import numbers_outcome, outcomes_of_report, plain_data
from reportgen.judge.ranking import failing_findings
from reportgen.model import Budget, Document, Record, Section


class Numbers(Record, frozen=True):
    name: str | None
    """None stands for the name of the test."""
    values: dict[str, Any]
    unit: str | None
    better: str | None


class NamedSection(Record, frozen=True):
    name: str | None
    section: Section
    versions: dict[str, str]
    budgets: list[Budget]


class Measured(Record, frozen=True):
    numbers: list[Numbers] = []  # noqa: RUF012
    sections: list[NamedSection] = []  # noqa: RUF012
    files: list[str] = []  # noqa: RUF012
    failures: list[str] = []  # noqa: RUF012
    """Why a report failed by its own baseline or settings, which the report of the run does not have."""


class Recorder:
    def __init__(self, *, is_reported: bool) -> None:
        self.measured = Measured()
        self._is_reported = is_reported

    def record(
        self,
        numbers: Mapping[str, Any] | None = None,
        /,
        *,
        name: str | None = None,
        unit: str | None = None,
        better: Literal["lower", "higher", "neither"] | None = None,
        **more: Any,
    ) -> None:
        """Each number becomes the metric `metrics.TEST.KEY`. `name` replaces TEST.

        A list holds repeated measurements. `unit` and `better` apply to all numbers of this call.
        """
        values = plain_data({**(numbers or {}), **more})
        # A mistake then fails this test, and not the report at the end of the run.
        numbers_outcome(values, [{"name": "*", "unit": unit, "better": better}], "the dict")
        self.measured.numbers.append(Numbers(name, values, unit, better))

    def profile(
        self, step: Callable[[], object], steps: int = 5, *, name: str | None = None, **keys: Any
    ) -> Report:
        """Like `reportgen.profile`. The section's id is `name`, or else the name of the test."""
        return self.add(profile(step, steps, **keys), name=name)

    def add(self, source: object, *, name: str | None = None) -> Report:
        """Adds any input of `reportgen.quick`, such as a path or a `Partition`, and returns its report."""
        report = source if isinstance(source, Report) and not source.is_stored else quick(source)
        document = report.document
        # With a baseline of its own, a report has judged its changes already.
        budgets = [
            result.budget
            for result in document.budgets
            if not document.comparison or result.budget.bound in ("max", "min")
        ]
        for outcome in outcomes_of_report(report):
            own = [budget for budget in budgets if budget.section == outcome.section.id]
            self.measured.sections.append(NamedSection(name, outcome.section, outcome.versions, own))
        self.measured.files.extend(map(str, report.files))
        self.measured.failures.extend(_own_failures(document, budgets))
        if not self._is_reported and (broken := [each.message for each in document.budgets if each.failed]):
            pytest.fail(" ".join(broken), pytrace=False)
        return report


def _own_failures(document: Document, passed_on: list[Budget]) -> list[str]:
    return [
        *(each.message for each in document.budgets if each.failed and each.budget not in passed_on),
        *(
            finding.message
            for section, finding in failing_findings(document)
            if section is None or finding.severity != "error"
        ),
    ]


RECORDER = pytest.StashKey[Recorder]()
