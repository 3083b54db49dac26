"""The values that an input holds under each name, before they are reduced to one metric."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.collectors.metrics.reading.table import Mask, Numbers, as_float
from reportgen.core.limits import Limits
from reportgen.core.text import code, one_line, stored_name
from reportgen.errors import InputError
from reportgen.model import Better, Finding, Severity

Layout = Literal["repeats", "unstated", "history", "variants", "sweep"]
"""What several values without steps are, as far as the input shows.

`history` differs in a date or commit. `variants` differ in a column that may be a setting, and a `sweep` in one
that surely is.
"""

_LARGEST = 1e100
"""A larger value comes from an overflow, and squaring it would cause another, so it counts as infinite."""


@dataclass(frozen=True)
class Run:
    """The values of one run: along its steps, or measured repeatedly if `steps` is None."""

    values: Numbers
    steps: Numbers | None = None
    may_end_at: float | None = None
    """The step of the last row, if that is not the highest and the job may have been restarted."""


@dataclass(frozen=True)
class Reading:
    runs: list[Run]
    """More than one when there are several seeds, or several files that are repeats."""
    step_name: str = ""
    whole: int | None = None
    """Its only value, if that is a whole number. A float would round one of over 16 digits."""
    unit: str = ""
    better: Better = None
    spread: float | None = None
    """As the input states it: of one measurement if `repeats` is known, and otherwise of the value."""
    repeats: int | None = None
    is_median: bool = False
    method: str = ""
    """How the tool that wrote the input arrived at the value."""
    layout: Layout = "unstated"
    differs_in: tuple[str, ...] = ()
    """The columns that show the layout."""
    has_implied_steps: bool = False
    """No column is named as a step, but the writer is known to write a curve."""
    has_empty_cells: bool = False
    """Values that were due are missing, and count as NaN."""
    lost_from: float | None = None
    """The step from which it has no value, although its rows go on."""
    prominence: int = 0
    """The tool's main results have a higher one, and its details a lower one."""
    source: int = 0
    """Which of the section's inputs it is from."""


def is_finite(value: float) -> bool:
    return abs(value) < _LARGEST


def are_finite(values: Numbers) -> Mask:
    return np.abs(values) < _LARGEST


def single(value: float) -> list[Run]:
    return [Run(np.array([as_float(value)]))]


@dataclass
class Readings:
    """Everything read from one input. The readers add to it."""

    name: str
    options: MetricsOptions
    limits: Limits
    format: str = ""
    by_name: dict[str, Reading] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Each name that gave no metric, with the reason."""
    empty: list[str] = field(default_factory=list)
    """The names that the input has, with no value anywhere."""
    findings: list[Finding] = field(default_factory=list)
    conditions: dict[str, str] = field(default_factory=dict)
    _reported: set[tuple[str, str]] = field(default_factory=set)

    def add(self, name: str, reading: Reading) -> None:
        name = one_line(stored_name(name or "value"))
        if "\ufffd" in name:
            raise self.error(
                f'the name {code(name)} is not UTF-8; save the file as UTF-8 ("CSV UTF-8" in Excel)'
            )
        if name in self.by_name:
            raise self.same_name(name)
        self.by_name[name] = reading

    def add_empty(self, name: str) -> None:
        self.empty.append(name)
        self.left_out[name] = "It has no value."

    def report(
        self, severity: Severity, kind: str, message: str, remedy: str, *, figure: str = "", about: str = ""
    ) -> None:
        """A finding about this input, or `about` one name in it."""
        code_name, subject = f"metrics.{kind}", about or self.name
        self.findings.append(
            Finding(
                severity, code_name, subject, message, remedy, "sources", about=(self.name,), figure=figure
            )
        )

    def is_news(self, kind: str, step_name: str) -> bool:
        """What concerns whole rows is reported once, not once for every column."""
        is_new = (kind, step_name) not in self._reported
        self._reported.add((kind, step_name))
        return is_new

    def same_name(self, name: str) -> InputError:
        return self.error(f"two numbers get the name {code(name)}; rename one of them")

    def error(self, problem: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}{'' if line is None else f':{line}'}: {problem}")
