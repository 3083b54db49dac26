"""What an archive knows of its runs without opening their reports."""

from typing import Literal

from reportgen.model import Better, Only, Record, Section, Verdict
from reportgen.wording.summary import FAIL, PASS, State, Tone

Check = Literal["held", "revised", "skipped", "exceeded", "unmeasured"]
"""How the budgets that compare one value with the baseline ended, from the best to the worst."""


class Acceptance(Record, frozen=True):
    """Someone made a run the new normal."""

    date: str
    reason: str = ""


class Run(Record, frozen=True):
    id: str
    """The time that it was built, and the start of its report's SHA-256."""
    path: str
    """Of its report, from the archive's folder."""
    created: str
    verdict: Verdict | None = None
    """None when its report cannot be read."""
    commit: str | None = None
    headline: str = ""
    """Or why its report cannot be read."""
    bytes: int = 0
    data_digest: str = ""
    """The same for a report and for its JSON."""
    accepted: Acceptance | None = None
    missing: bool = False
    """The catalog lists it, and its report is gone."""
    pruned: bool = False
    """`prune` deleted its report, and kept its metrics and verdict."""
    measured_differently: tuple[str, ...] = ()
    """The metrics that it could not compare with its baseline, because their definition had changed."""
    checks: dict[str, Check] = {}  # noqa: RUF012
    """By a budget's `key`."""
    against: tuple[str, ...] = ()
    """The `mark` of each run that its baseline was made of."""
    others: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """The same by a budget's `key`, where that value had another baseline."""
    is_late: bool = False
    """It was built when the archive already had runs that come after it, by date or by commit."""
    free: dict[str, Better] = {}  # noqa: RUF012
    """By a budget's `key`, the way in which its budgets let the value move without a limit."""
    word: str = ""
    tone: Tone = "info"
    """With `word`, the `state` of its report. The catalogs of version 0.1 have neither."""

    @property
    def state(self) -> State:
        if self.word:
            return State(self.word, self.tone)
        return {"pass": PASS, "fail": FAIL, None: State("Unreadable", "warning")}[self.verdict]

    @property
    def mark(self) -> str:
        """Unlike the id, it stays when a page takes the place of its JSON."""
        return self.data_digest[-8:]

    @property
    def has_report(self) -> bool:
        return not (self.missing or self.pruned)


class Trend(Record, frozen=True):
    """One metric over a series. Its description is that of the newest run that has it."""

    name: str
    """As in budgets."""
    section: str
    label: str
    unit: str
    better: Better
    values: list[int | float | None]
    """One for each run, None where it was not measured."""
    per_step: bool = False
    key: bool = False
    help: str = ""
    place: int = 0
    """Among the metrics of its report."""
    revision: int = 1
    take: str = ""
    only: Only = None
    total: bool = False
    """As for a metric. So it is also a sum over ranks."""
    per_rank: bool = False
    """Its values were divided by the ranks. Only `catalog.per_rank` does that, and no file stores it."""

    @property
    def identity(self) -> str:
        """A metric that changes its unit or its definition, or is only a bound, starts a new trend."""
        revision = f" revision {self.revision}" if self.revision > 1 else ""
        only = f" {self.only}" if self.only else ""
        return f"{self.name} {self.unit}{' per step' if self.per_step else ''}{revision}{only}"


class Catalog(Record, frozen=True):
    """A series, oldest run first. All of it can be derived again from the files in runs/."""

    series: str
    runs: tuple[Run, ...] = ()
    trends: dict[str, Trend] = {}  # noqa: RUF012
    """By their `identity`."""
    sections: tuple[Section, ...] = ()
    """Only in the file of a pruned run: what a verdict needs of its report."""
