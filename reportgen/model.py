"""The stored format: what `--json` writes and every report embeds. docs/format.md describes it."""

import re
from typing import Any, Literal

from msgspec import Struct

from reportgen.core.upgrades import Upgrade, current_version

UPGRADES: tuple[Upgrade, ...] = ()
"""From each format of the document to the next. A collector's facts have their own upgrades."""
FORMAT = current_version(UPGRADES)

Severity = Literal["error", "warning", "info"]
Better = Literal["lower", "higher"] | None
FailOn = Literal["error", "warning", "never"]
Verdict = Literal["pass", "fail"]
Outcome = Literal["worse", "better", "changed", "noise", "same", "unknown"]
"""`changed` has no good direction; `noise` is too small to tell; `unknown` has no two values to compare."""
PairBy = Literal["id", "inputs"]
Only = Literal["at_least", "at_most"] | None
"""Marks a figure that is only a bound: the true value is at least, or at most, that much."""
History = Literal["new", "persisting"]
Bound = Literal["max", "min", "max_increase", "max_decrease", "unchanged"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
NOT_FINITE = "metrics.not_finite"
"""The code of the finding about a NaN or infinite metric. A section of any collector can have it."""


class Record(Struct, frozen=True, omit_defaults=True):
    """Base of all data that passes between stages: frozen, typed and JSON-able."""


class Input(Record, frozen=True):
    path: str
    bytes: int
    sha256: str


class Doubt(Record, frozen=True):
    """The input can be read in several ways. The section fails if that decides a budget."""

    question: str
    """What is unclear, and the key that settles it."""
    readings: dict[str, float | None]
    """The metric's value under each other reading, such as `last`. None means that it would have no value."""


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
    outside_steps: int | float = 0
    """The part of a total that belongs to no step, such as work launched before the first."""
    revision: int = 1
    """Of its definition. Values of different revisions were measured differently, and are not compared."""
    is_median: bool = False
    """The value is the median of its steps, which varies more from run to run than their mean does."""
    is_one_step: bool = False
    """One odd step sets the value, as it does the 95th percentile of a few steps."""
    only: Only = None
    only_because: str = ""
    """Why the value is only a bound, as a clause: "there is no `model.log`"."""
    ranks: int | None = None
    """How many ranks a total sums. The default is the section's metric `ranks`."""
    doubt: Doubt | None = None
    is_setting: bool = False
    """It was chosen, not measured. It is among the `conditions`, and stays a metric only if a budget names it."""
    take: str = ""
    """Of a user's own number: the option `take`, or `default`. Its revision also follows the form of the input, so
    values with the same `take` are compared whatever their revisions are."""

    @property
    def per_step(self) -> int | float:
        return (self.value - self.outside_steps) / self.steps if self.total and self.steps else self.value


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
    history: History | None = None
    """Against the baseline. None where there is nothing to compare with."""
    stands_for: int = 0
    """On a finding that sums up others with its code: how many they are."""
    digests: tuple[str, ...] = ()
    """Short hashes of their subjects, so that the next run can tell which are new. It may lack some."""
    about: tuple[str, ...] = ()
    """The full names of the rows, bars or points in `evidence` that the page marks. The default is `subject`."""
    figure: str = ""
    """Its main number, worded as in `message`, such as "40 ms a step". The page shows it at the mark."""
    completeness: bool = False
    """It says how complete the input is, not what is wrong with the work. Unless it is an error, it comes last."""

    @property
    def stands_apart(self) -> bool:
        return self.completeness and self.severity != "error" and self.ignored is None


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
    revision: int = 1
    """As for a metric."""
    keep: int | None = None
    """How many of the largest parts a report stores. Budgets see all of them first."""
    only: Only = None
    """As for a metric. It holds for every part."""
    sums: dict[str, int | float] = {}
    """For the name in each budget, the sum of all parts that it matches, stored or not."""


class Curve(Record, frozen=True):
    """A quantity over the course of one run, such as the loss by step. It is drawn over the baseline's."""

    label: str
    unit: str
    x_label: str
    x: tuple[int | float, ...]
    """In ascending order."""
    y: tuple[int | float, ...]
    points: int = 0
    """How many points the run had, if only some of them are kept here."""
    x_unit: str = "count"


class Opportunity(Record, frozen=True):
    """A change that the user can make. Every output lists the largest under "What to do"."""

    sentence: str
    """The action and its gain, such as "Compile the model: 65 → 28 ms a step"."""
    percent: float
    """0 where the sentence says that little is left to gain."""
    code: str = ""
    """Of the finding that it comes from. It is not mentioned while the config accepts that finding."""
    action: str = ""
    """A stable name for programs, such as `compile`."""
    line: str = ""
    """The code or command to copy."""
    where: str = ""
    """Where the line goes, such as "once, before the first step"."""


class Operation(Record, frozen=True):
    """The calls of one operator in one step, with the same inputs and from the same place."""

    name: str
    count: int
    dtypes: str = ""
    shapes: str = ""
    place: str = ""
    """Its module and source line. Moving code changes no work, so this is not compared."""


class Trait(Record, frozen=True):
    """One property of the work in a user's words, such as its batch or the type of its products."""

    value: str
    place: str = ""


class WorkCount(Record, frozen=True):
    singular: str
    plural: str
    value: int
    unit: str = "count"
    leads: bool = False
    """Its change says more than those of the operators, and comes before them."""


class Work(Record, frozen=True):
    """What a typical step does. Two recordings of one program agree on it, however busy the machine is."""

    digest: str
    """Of all that must be equal for the work to be the same, listed or not."""
    names_digest: str
    """The same without types and shapes, for a run that did not record them."""
    operations: tuple[Operation, ...]
    calls: dict[str, int]
    """By operator, the slowest first."""
    complete: bool = True
    """False when `operations` holds only the slowest."""
    counts: tuple[WorkCount, ...] = ()
    traits: dict[str, Trait] = {}
    has_shapes: bool = True
    steps: tuple[int, int] | None = None
    """How many steps do exactly this work, and how many there are. None where the whole run counts as one."""
    software: dict[str, str] = {}
    revision: int = 1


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
    facts_version: int = 1
    """Of `data`. The collector's upgrades bring older facts up to date when they are read."""
    curves: dict[str, Curve] = {}
    """By the name of the metric that each one leads to."""
    names_from_input: bool = False
    """The input gave the metrics their names, so a name that is missing may be a typing mistake."""
    pair_by: PairBy = "id"
    """How its counterpart in the baseline is found. The ids that `quick` gives depend on position."""
    opportunities: tuple[Opportunity, ...] = ()
    per_step: dict[str, float] = {}
    """How many `samples` or `tokens` one step processes, where the user said so."""
    work: Work | None = None
    lingering: tuple[str, ...] = ()
    """The codes of findings whose cause is present, but too small to report in this run."""
    covers_run: bool = False
    """It describes the run that the other sections come from. See `Collector.covers_run`."""


class Change(Record, frozen=True):
    """One metric, or one part of a breakdown, in the baseline and in this run."""

    label: str
    unit: str
    old: int | float | None
    new: int | float | None
    outcome: Outcome
    noise: float | None = None
    """The largest difference that the scatter of steps, or of runs, would explain."""
    per_step: bool = False
    summed_steps: int | None = None
    """Both values are sums over this many steps."""
    at_least: bool = False
    """The smaller value is only a ceiling: that run kept its largest parts, and this was not among them."""
    members: int = 1
    """More than 1 for the sum of numbered parts that moved alike, such as `layers.*.softmax`."""
    measured_differently: bool = False
    """The two values follow different definitions, so the outcome is `unknown`."""
    per_rank: bool = False
    old_only: Only = None
    new_only: Only = None

    @property
    def delta(self) -> float:
        return 0 if self.old is None or self.new is None else self.new - self.old

    @property
    def percent(self) -> float | None:
        """None from a baseline of zero, or as good as zero."""
        if self.measured_differently:
            return None
        if self.old is None or self.new is None or abs(self.old) <= 1e-15 * abs(self.delta):
            return None
        return 100 * self.delta / abs(self.old)

    @property
    def moved(self) -> bool:
        return self.outcome in ("worse", "better", "changed")


class Explanation(Record, frozen=True):
    """The parts of one breakdown that moved, the largest move first. One that appeared or vanished has a 0."""

    label: str
    parts: tuple[Change, ...]
    moved: int
    """How many moved in all, of which `parts` holds the largest."""
    explains: tuple[str, ...] = ()


class Difference(Record, frozen=True):
    """A condition under which the two runs were not alike."""

    name: str
    old: str
    new: str


class OperationChange(Record, frozen=True):
    name: str
    dtypes: str
    shapes: str
    old: int
    new: int
    place: str = ""


class WorkChanges(Record, frozen=True):
    same: bool
    with_shapes: bool = True
    """False when a run lacks types and shapes, so that only names and counts were compared."""
    sentences: tuple[str, ...] = ()
    """What changed, the most telling first, with names in backticks."""
    operations: tuple[OperationChange, ...] = ()
    changed: int = 0
    """How many rows changed, of which `operations` holds the first."""
    software: tuple[Difference, ...] = ()

    def summary(self, most: int) -> str:
        """The first sentences. A semicolon goes before a number, as "not 0. 3 more" would read as 0.3."""
        return re.sub(r"\.\n(?=[0-9])", "; ", "\n".join(self.sentences[:most])).replace("\n", " ")


class SectionChanges(Record, frozen=True):
    metrics: dict[str, Change]
    explanations: dict[str, Explanation] = {}
    """By the breakdown's key. A breakdown in which nothing moved is left out."""
    unlike: tuple[Difference, ...] = ()
    fixed: tuple[Finding, ...] = ()
    """The baseline's findings that this run no longer has."""
    steps: tuple[int, int] | None = None
    """The baseline's and this run's, when they differ."""
    curves: dict[str, Curve] = {}
    """The baseline's versions of this run's curves, so that the report can be drawn without the baseline."""
    work: WorkChanges | None = None
    """None unless both runs stored their work."""


class Baseline(Record, frozen=True):
    source: str
    """The file or archive, as the config names it."""
    description: str
    """Such as "the last passing run"."""
    created: str
    """Of its newest run, like `commit`."""
    commit: str | None = None
    runs: tuple[str, ...] = ()
    """In an archive, the last digits of the data digest of each run that it is made of."""


class Comparison(Record, frozen=True):
    baseline: Baseline
    sections: dict[str, SectionChanges]
    """By id, for the sections that were collected in both runs."""
    removed: tuple[str, ...] = ()
    """The ids of the baseline's sections that this run does not have."""
    kept: tuple[Section, ...] = ()
    """Values of the baseline that stand in for this run's own when this report is the next baseline."""
    overwritten: tuple[Section, ...] = ()
    """The baseline's sections, if this run failed and was written over it. They stay the baseline."""


class Variants(Record, frozen=True):
    """Sections of one collector that are shown side by side."""

    title: str
    sections: tuple[str, ...]
    """Their ids. The others are compared with the first."""
    labels: tuple[str, ...]
    changes: dict[str, SectionChanges] = {}
    """By id, for each later section that was collected."""
    broken: dict[str, str] = {}
    """By id, the first budget that a variant broke in its own report."""


class Budget(Record, frozen=True):
    section: str
    metric: str
    """A metric's name, or with `part` a breakdown's key."""
    bound: Bound
    limit: str
    """As typed: `512 MiB`, `5%`."""
    part: str | None = None
    per_step: bool = False
    allow_noise: bool = False

    @property
    def key(self) -> str:
        """Names the value that it judges."""
        return f"{self.section}.{self.metric}" + ("" if self.part is None else f"[{self.part}]")

    @property
    def target(self) -> str:
        return self.key + (" per step" if self.per_step else "")

    @property
    def needs_baseline(self) -> bool:
        return self.bound not in ("max", "min")

    @property
    def name(self) -> str:
        return f"{self.target} {self.bound}" + ("" if self.bound == "unchanged" else f" {self.limit}")


class BudgetResult(Record, frozen=True):
    budget: Budget
    status: Literal["held", "broken", "unmeasured", "skipped"]
    """`unmeasured`: this run lacks the value, which fails it. `skipped`: no baseline value compares with it."""
    message: str
    """A whole sentence with the figures, and names in backticks."""
    change: Change | None = None
    """The values that were judged."""
    remedy: str = ""
    too_noisy: bool = False
    """It was skipped because the noise is wider than its limit."""
    over_limit: bool = False
    """With `too_noisy`: the bare value would have broken it."""
    revised: bool = False
    """It was skipped because the baseline measured the value differently."""
    baseline: Baseline | None = None
    """The run that its baseline value comes from, if that is not the comparison's own."""

    @property
    def state(self) -> str:
        """`status`, or `too_noisy`."""
        return "too_noisy" if self.too_noisy else self.status

    @property
    def failed(self) -> bool:
        return self.status in ("broken", "unmeasured")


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
    comparison: Comparison | None = None
    budgets: tuple[BudgetResult, ...] = ()
    variants: tuple[Variants, ...] = ()

    def section(self, section_id: str) -> Section | None:
        return next((section for section in self.sections if section.id == section_id), None)

    def changes(self, section_id: str) -> SectionChanges | None:
        return self.comparison.sections.get(section_id) if self.comparison else None

    @property
    def exit_code(self) -> int:
        if any(section.status == "failed" for section in self.sections):
            return 3
        return 0 if self.verdict == "pass" else 1
