"""The keys of `baseline:`, `budgets:` and `ignore:`, and how their limits are read."""

import re
from typing import Annotated, NamedTuple

from msgspec import Meta

from reportgen.core.units import parse_quantity
from reportgen.model import Bound
from reportgen.options import Options

BOUNDS: tuple[Bound, ...] = ("max", "min", "max_increase", "max_decrease")
RELATIVE: tuple[Bound, ...] = ("max_increase", "max_decrease")

RUN_FINDINGS = {
    "baseline.missing": "Note. There is no baseline yet, as on a first night.",
    "baseline.damaged": "Error. The baseline is there and cannot be read, or a pinned run is gone.",
    "baseline.no_choice": "Warning. The baseline is one report, so `run`, `median_of` or `series` had no effect.",
    "baseline.none_passed": "Note. No run of the series is good, so its first run is the baseline.",
    "baseline.later_runs": "Note. The archive has runs that come after this one, and they were left out.",
    "baseline.unlike": "Warning. Hardware, shapes, capture level or another condition differs from the baseline's.",
    "baseline.not_compared": "Note. A section is in only one of the two runs.",
    "baseline.measured_differently": (
        "Note. A metric has another definition or covers other files, so it is not compared."
    ),
    "pytest.failed": "Error. A test that uses the fixture `reportgen` failed, or the tests did not all run.",
    "quick.passed_over": "Note. A folder holds files that no section reads.",
    "ignore.unused": "Note. An entry of `ignore:` matches no finding.",
}


class BaselineChoice(Options, frozen=True):
    path: Annotated[str, Meta(description="An earlier report, its JSON, or an archive's folder.")]
    run: Annotated[
        str,
        Meta(description="Of an archive: last_passing, latest, or the id, date or commit of a run to pin."),
    ] = "last_passing"
    median_of: Annotated[
        int, Meta(ge=1, le=100, description="Take the median of this many runs, ending with `run`.")
    ] = 1
    series: Annotated[str | None, Meta(description="The archive's series, if not this run's own.")] = None
    new_series: Annotated[
        bool, Meta(description="The series is new, although the archive has one with nearly the same name.")
    ] = False

    def __post_init__(self) -> None:
        if self.run.lower().startswith("median"):
            raise ValueError("for a median, write `median_of: 7` in place of `run`")


class BudgetRule(Options, frozen=True):
    metric: Annotated[str, Meta(description="SECTION.METRIC, or SECTION.BREAKDOWN together with `name`.")]
    name: Annotated[
        str | None,
        Meta(description="One operator, kernel or other part of the breakdown; * matches anything."),
    ] = None
    max: Annotated[str | None, Meta(description="The highest value allowed, such as 512 MiB.")] = None
    min: Annotated[str | None, Meta(description="The lowest value allowed.")] = None
    max_increase: Annotated[
        str | None, Meta(description="How far it may rise above the baseline: 5%, or a quantity.")
    ] = None
    max_decrease: Annotated[
        str | None, Meta(description="How far it may fall below the baseline: 5%, or a quantity.")
    ] = None
    unchanged: Annotated[
        bool, Meta(description="It must equal the baseline's. For `SECTION.work` and for exact metrics.")
    ] = False
    per_step: Annotated[bool, Meta(description="Divide a sum over steps by the number of steps.")] = False
    allow_noise: Annotated[bool, Meta(description="Hold when the change is within the runs' noise.")] = False


class IgnoreRule(Options, frozen=True):
    code: Annotated[str, Meta(description="The finding's code.")]
    reason: Annotated[str, Meta(description="Why it is accepted. The report shows this.")]
    subject: Annotated[
        str | None, Meta(description="Only the finding about this tensor, op or rank; * matches anything.")
    ] = None
    section: Annotated[str | None, Meta(description="Only in the section with this id.")] = None

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("the reason is blank; say why the finding is accepted")


class Limit(NamedTuple):
    number: float
    of_baseline: bool
    """`number` is a percentage of the baseline's value."""


def baseline_problem(path: str) -> str | None:
    """What would otherwise look like a first night, every night."""
    if re.match(r"[A-Za-z][\w+.-]+://", path):
        return "reportgen makes no requests; download the report first, and give its path"
    if variable := re.search(r"(?:^|[/\\])\$([A-Z_][A-Z0-9_]+)(?=$|[/\\.])", path):
        return f"${variable[1]} was not replaced by its value; in a config, write ${{{variable[1]}}}"
    return "it must name one report or one archive, without a *" if "*" in path else None


def read_limit(text: str, bound: Bound, unit: str) -> Limit:
    """Raises ValueError with what is wrong."""
    bare = text.strip().lower()
    percent = bare.endswith(("%", "％", "percent"))
    if percent and bound not in RELATIVE and unit != "percent":
        relative = "max_increase" if bound == "max" else "max_decrease"
        raise ValueError(
            f'"{text}" is a share of nothing; give a quantity, or use {relative} against a baseline'
        )
    if percent:
        bare, unit = bare.removesuffix("percent").rstrip("%％") + "%", "percent"
    elif unit == "percent":
        bare = bare.removesuffix("points").removesuffix("point").removesuffix("pt").removesuffix("pp")
    else:
        bare = text
    number = parse_quantity(bare, unit)
    if number < 0 and bound in RELATIVE:
        raise ValueError(f'"{text}" cannot be negative; write how far it may move, without a sign')
    return Limit(number, percent and bound in RELATIVE)
