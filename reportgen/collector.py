"""What a collector declares, is given and returns. docs/collectors.md shows how to write one."""

import math
import os
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from reportgen.core.limits import Limits, default_limits
from reportgen.core.text import code
from reportgen.core.upgrades import Upgrade, current_version, upgraded, with_nans
from reportgen.errors import ReportgenError
from reportgen.files import display_name, display_names, resolve
from reportgen.model import (
    NOT_FINITE,
    Better,
    Breakdown,
    Curve,
    Doubt,
    Finding,
    Only,
    Opportunity,
    Record,
    Section,
    Work,
)
from reportgen.options import Options

OptionsT = TypeVar("OptionsT", bound=Options)
FactsT = TypeVar("FactsT", bound=Record)

MAD_TO_SIGMA = 1.4826
"""Turns a median absolute deviation into a standard deviation, for normal noise."""


@dataclass(frozen=True)
class MetricSpec:
    label: str
    unit: str
    better: Better
    help: str
    """One sentence for a reader who has never seen the metric."""
    key: bool = False
    """It leads in comparisons and trends, and by default on the first screen. Choose about five such metrics."""
    revision: int = 1
    """Raise it when the same input gives a new value. Older values then count as measured differently."""
    is_setting: bool = False
    """A number that is also among the `conditions`. The report keeps it as a metric only if a budget names it."""
    take: str = ""
    """Only for the `metrics` section. See `model.Metric`."""


@dataclass(frozen=True)
class Sampled:
    """A metric's value with what a comparison needs to tell noise from change. See `model.Metric`."""

    value: float
    steps: int | None = None
    spread: float | None = None
    total: bool = False
    outside_steps: float = 0
    is_median: bool = False
    is_one_step: bool = False
    only: Only = None
    """Set it where the input gives only a bound of the value, and say why in `only_because`."""
    only_because: str = ""
    doubt: Doubt | None = None

    @classmethod
    def median_of(cls, values: Sequence[float]) -> "Sampled":
        """The median of a run's steps, with a spread that a few very slow or fast steps do not widen."""
        middle = statistics.median(values)
        deviation = MAD_TO_SIGMA * statistics.median(abs(value - middle) for value in values)
        # Of a few steps the deviation can be tiny by chance, so those within a tenth always count.
        reach = max(5 * deviation, 0.1 * abs(middle))
        usual = [value for value in values if abs(value - middle) <= reach]
        return cls(middle, len(values), statistics.stdev(usual) if len(usual) > 1 else None, is_median=True)


@dataclass(frozen=True)
class Collected(Generic[FactsT]):
    facts: FactsT
    metrics: Mapping[str, float | Sampled | None]
    """By name. None means "could not be measured", and is left out. NaN or infinity is an error finding."""
    findings: Sequence[Finding] = ()
    """All of them, most important first. The report lists the first of each code, and counts the rest."""
    breakdowns: Mapping[str, Breakdown] = field(default_factory=dict)
    conditions: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of the libraries that the facts depend on, such as torch."""
    specs: Mapping[str, MetricSpec] = field(default_factory=dict)
    """Describes the metrics whose names come from the input. The collector must set `names_from_input`.

    Without that, it can only describe a declared metric anew for this input.
    """
    curves: Mapping[str, Curve] = field(default_factory=dict)
    """By metric. Long ones are thinned. `views.curves` draws them over the baseline's."""
    opportunities: Sequence[Opportunity] = ()
    """What changes would gain. Every output lists the largest under "What to do"."""
    work: Work | None = None
    """What a typical step does. The collector must set `has_work`."""
    lingering: Sequence[str] = ()
    """The codes of findings whose cause is present but under the threshold. They do not count as fixed."""


def not_finite_word(value: float) -> str:
    return "NaN" if value != value else "infinite" if value > 0 else "minus infinity"


def not_finite_finding(name: str, what: str, evidence: str = "") -> Finding:
    """`what` is a `not_finite_word`, and where it occurs. The core makes this finding for a metric's own value."""
    remedy = "Look for a run that diverged, an overflow or a division by zero."
    return Finding("error", NOT_FINITE, name, f"{code(name, 200)} is {what}.", remedy, evidence)


def largest_parts(
    label: str,
    unit: str,
    parts: Iterable[tuple[str, float]],
    *explains: str,
    most: int,
    most_characters: float = math.inf,
    revision: int = 1,
) -> Breakdown:
    """Adds up the parts that share a name. A report stores the largest, up to a count and a total length of names."""
    summed: Counter[str] = Counter()
    for name, value in parts:
        summed[name] += value  # type: ignore[assignment]
    values: dict[str, int | float] = dict(summed.most_common())
    keep = sum(length <= most_characters for length in accumulate(map(len, islice(values, most))))
    return Breakdown(label, unit, values, explains=explains, revision=revision, keep=keep)


def _silent(message: str) -> None:
    pass


@dataclass(frozen=True)
class Job:
    """What a collector is given for one section, apart from its options."""

    base: Path
    """The folder that typed paths are relative to."""
    files: Sequence[Path] = ()
    """What the collector's `inputs` returned."""
    cores: int = 1
    """How many processes or threads it may keep busy. The facts must not depend on it."""
    limits: Limits = field(default_factory=default_limits)
    progress: Callable[[str], None] = _silent

    def resolve(self, typed: str) -> Path:
        return resolve(self.base, typed)

    def name(self, path: Path) -> str:
        """How facts and messages name a file."""
        return self._names.get(path) or display_name(path, self.base)

    @cached_property
    def _names(self) -> dict[Path, str]:
        return display_names(self.files, self.base)


@dataclass(frozen=True)
class Recognised:
    """The files that `quick` or `init` recognised for one collector, in all folders."""

    files: Sequence[Path]
    """They can be opened as they are. They come folder by folder, and by name within a folder."""
    base: Path
    """The folder that the paths in the options will be relative to."""
    named: frozenset[Path] = frozenset()
    """The files that the user named one by one. The others were found in a folder or by a glob."""

    def typed(self, path: Path) -> str:
        """A file or folder as an option must give it."""
        if path.is_absolute():
            return (path.relative_to(self.base) if path.is_relative_to(self.base) else path).as_posix()
        return Path(os.path.relpath(path, self.base)).as_posix()

    def by_folder(self) -> dict[Path, list[Path]]:
        folders: dict[Path, list[Path]] = {}
        for path in self.files:
            folders.setdefault(path.parent, []).append(path)
        return folders


@dataclass(frozen=True)
class FileGroup:
    """The files that make one section of `quick` or `init`."""

    files: Sequence[Path]
    options: Mapping[str, object] | None = None
    """The section's options. By default `path` lists the files."""
    title: str = ""
    """Follows the collector's title in the heading. By default it is the name of the file or folder."""
    claims: Sequence[Path] = ()
    """Other files or whole folders that belong to the group, and that no `fallback` collector should take."""


@dataclass(frozen=True)
class Brief:
    """What the page, the terminal, Markdown and the email say first about a section."""

    subject: str = ""
    """What was measured, in a few words: the GPU, the model or the chip."""
    metrics: Sequence[str] = ()
    """The names of about four metrics that follow it. Absent ones are skipped. The default is the `key` metrics."""
    answer: str = ""
    """The result in one or two short sentences, with names in backticks."""
    is_correct: bool = False
    """A check of correctness covered the whole input and found no fault, so the report may say "Pass"."""


@dataclass(frozen=True, kw_only=True)
class Collector(Generic[OptionsT, FactsT]):
    """The object that an entry point of the group `reportgen.collectors` names."""

    title: str
    """The heading of a section that has no title of its own."""
    options: type[OptionsT]
    facts: type[FactsT]
    metrics: Mapping[str, MetricSpec]
    findings: Mapping[str, str]
    """Each code, with what it means."""
    inputs: Callable[[OptionsT, Path], Sequence[Path]]
    """Every file that `collect` will read, given the base folder. It can raise `InputError`."""
    collect: Callable[[OptionsT, Job], Collected[FactsT]]
    """Runs in a worker process. Raises `InputError` when there is nothing to report."""
    view: Callable[[FactsT, Any], Mapping[str, object]] | None = None
    """Returns the template's variables, given the facts and a `views.kit.Page`. `facts` is always added."""
    brief: Callable[[FactsT], Brief] | None = None
    """Without it, the first screen shows the `key` metrics, and the largest opportunity as the answer."""
    template: str | Path | None = None
    """A name under reportgen's templates, or a file. Without one, only metrics and findings are shown."""
    scripts: Sequence[Path] = ()
    """JavaScript files for a page that has a section of this collector. They run after reportgen's own."""
    styles: Sequence[Path] = ()
    """CSS files for such a page."""
    names_from_input: bool = False
    """The input names further metrics, in `Collected.specs`. Their budgets are checked after it is read."""
    breakdowns: Sequence[str] = ()
    """The keys of `Collected.breakdowns`, so that a budget on one part can be checked."""
    recognise: Callable[[Path], bool] | None = None
    """For `quick` and `init`: whether a file is of this kind, judged by a little of its content."""
    suspect: Callable[[Path], bool] | None = None
    """Whether a file that nothing recognised is a damaged one of this kind, and must not be skipped."""
    sections_for: Callable[[Sequence[str]], Sequence[Mapping[str, object]]] = lambda paths: [{"path": paths}]
    """The options of the sections that the recognised files of one folder make."""
    group_files: Callable[[Recognised], Sequence[FileGroup]] | None = None
    """Used instead of `sections_for`, by a collector that opens the files or groups them across folders."""
    fallback: bool = False
    """It is offered only the files that no other collector recognised, suspected or claimed."""
    cacheable: Callable[[OptionsT], bool] = lambda options: False
    """Whether the facts depend only on the options and on the content of the `inputs`."""
    upgrades: Sequence[Upgrade] = ()
    """Each turns stored facts into the next version. Add one if you rename, remove or redefine a field."""
    has_work: bool = False
    """It returns `Collected.work`, so that a budget can name `SECTION.work`."""
    step_times: Sequence[str] = ()
    """The metrics that give the time of one step, best first. `samples_per_step` turns it into a throughput."""
    overlay: Callable[[FactsT], Mapping[str, Curve]] | None = None
    """Curves from the facts, by name, which a comparison of variants draws over each other."""
    covers_run: bool = False
    """Its section describes the run that the other sections come from. So its errors are told first, its
    `conditions` hold for all sections, and their breakdowns explain its metrics of the same name."""

    @property
    def facts_version(self) -> int:
        return current_version(self.upgrades)


def stored_facts(section: Section, facts: type[FactsT], upgrades: Sequence[Upgrade]) -> FactsT:
    """A section's facts as today's classes, whichever version stored them."""
    if section.facts_version > current_version(upgrades):
        raise ReportgenError(
            f'a newer version of the collector "{section.collector}" stored them; upgrade it'
        )
    data = upgraded(section.data, section.facts_version, upgrades)
    try:
        return msgspec.convert(data, facts)
    except msgspec.ValidationError:
        return msgspec.convert(with_nans(data, msgspec.inspect.type_info(facts)), facts)


class Lazy:
    """What `lazy` returns. A build reads `module`, to import it while it has nothing else to do."""

    def __init__(self, reference: str) -> None:
        self.module, _, self._name = reference.partition(":")

    def __call__(self, *args: object) -> Any:
        return getattr(import_module(self.module), self._name)(*args)


def lazy(reference: str) -> Callable[..., Any]:
    """The function `package.module:name`, imported when first called, so that declarations load fast."""
    return Lazy(reference)
