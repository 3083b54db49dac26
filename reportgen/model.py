"""The stored format: what `--json` writes and every report embeds. docs/format.md describes it."""

from typing import Any, Literal

from msgspec import Struct

FORMAT = 1

Severity = Literal["error", "warning", "info"]
Better = Literal["lower", "higher"] | None
FailOn = Literal["error", "warning", "never"]
Verdict = Literal["pass", "fail"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class Record(Struct, frozen=True, omit_defaults=True):
    """Base of all data that passes between stages: frozen, typed and JSON-able."""


class Input(Record, frozen=True):
    path: str
    bytes: int
    sha256: str


class Metric(Record, frozen=True):
    value: int | float
    unit: str
    better: Better
    label: str = ""
    help: str = ""
    spread: float | None = None
    """Standard deviation of one step's value, where the run has several steps."""
    steps: int | None = None
    """How many steps the value was measured over."""
    total: bool = False
    """The value is a sum over `steps`, so runs of different lengths compare per step."""
    key: bool = False
    """Stands on the section's card."""


class Finding(Record, frozen=True):
    severity: Severity
    code: str
    subject: str
    """The tensor, op or rank it is about, without figures: with `code`, its identity between runs."""
    message: str
    remedy: str = ""
    evidence: str = ""
    """The id of the block, table or chart of its section that shows it."""
    ignored: str | None = None
    """The config's reason for accepting it."""


class Breakdown(Record, frozen=True):
    """The named parts of a quantity (time by operator, bytes by tensor). A diff names those that moved."""

    label: str
    unit: str
    values: dict[str, int | float]
    """Per step where the run has steps."""
    spreads: dict[str, float] = {}
    steps: int | None = None
    complete: bool = True
    """False when only the largest parts were kept, so a missing name is unknown rather than zero."""
    explains: tuple[str, ...] = ()
    """The metrics whose changes it accounts for."""


class Section(Record, frozen=True):
    id: str
    collector: str
    status: Literal["ok", "failed"]
    inputs: tuple[Input, ...]
    metrics: dict[str, Metric]
    findings: tuple[Finding, ...]
    data: dict[str, Any]
    title: str = ""
    note: str = ""
    error: str | None = None
    breakdowns: dict[str, Breakdown] = {}
    conditions: dict[str, str] = {}
    """What must be equal for two runs to be alike: hardware, shapes, capture level."""
    shed: bool = False
    """`data` was emptied to fit `max_size`."""


class Provenance(Record, frozen=True):
    versions: dict[str, str] = {}
    ci_run: str | None = None
    ci_url: str | None = None


class Branding(Record, frozen=True):
    logo: str | None = None
    """A `data:` URL."""
    accent: str | None = None


class Document(Record, frozen=True):
    format: int
    title: str
    generator: str
    created: str
    series: str | None
    commit: str | None
    verdict: Verdict
    sections: tuple[Section, ...]
    fail_on: FailOn = "error"
    note: str = ""
    provenance: Provenance = Provenance()
    branding: Branding = Branding()
    findings: tuple[Finding, ...] = ()
    """Findings about the run as a whole, such as a damaged baseline."""

    def section(self, section_id: str) -> Section | None:
        return next((section for section in self.sections if section.id == section_id), None)

    @property
    def exit_code(self) -> int:
        if any(section.status == "failed" for section in self.sections):
            return 3
        return 0 if self.verdict == "pass" else 1
