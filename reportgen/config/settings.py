"""The keys of a config, and a config once it is read."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field, structs

from reportgen.core.limits import Limits
from reportgen.core.registry import AnyCollector
from reportgen.errors import UsageError
from reportgen.files import resolve
from reportgen.judge.rules import BaselineChoice, BudgetRule, IgnoreRule, baseline_problem
from reportgen.model import Branding, Budget, FailOn, Finding, PairBy
from reportgen.options import Bytes, Options


class Settings(Options, frozen=True):
    """Every top-level key except `sections`."""

    title: Annotated[str, Meta(description="The report's heading.")] = "Report"
    note: Annotated[str, Meta(description="Markdown, shown under the verdict.")] = ""
    output: Annotated[
        str, Meta(description="Where the report is written. A name that ends in `.json` gives JSON.")
    ] = "report.html"
    series: Annotated[
        str | None, Meta(description="The name that groups this run with earlier runs in an archive.")
    ] = None
    baseline: Annotated[
        str | BaselineChoice | None,
        Meta(description="An earlier report, its JSON, or an archive's folder, to compare this run with."),
    ] = None
    archive: Annotated[
        str | None,
        Meta(
            description="A folder of runs. This run is compared with them, unless `baseline` is set, and added."
        ),
    ] = None
    budgets: Annotated[
        tuple[BudgetRule, ...], Meta(description="The run fails if it exceeds one of these limits.")
    ] = ()
    ignore: Annotated[
        tuple[IgnoreRule, ...], Meta(description="Known findings that do not fail the run.")
    ] = ()
    compare: Annotated[
        tuple[tuple[str, ...], ...],
        Meta(description="Groups of section ids to show side by side, such as `[[eager, compiled]]`."),
    ] = ()
    fail_on: Annotated[FailOn, Meta(description="A finding of this severity or higher fails the run.")] = (
        "error"
    )
    max_size: Annotated[
        Bytes | None, Meta(description="Leave out detail until the report is at most this large.")
    ] = None
    logo: Annotated[str | None, Meta(description="A PNG, JPEG, GIF, WebP or SVG file for the header.")] = None
    accent: Annotated[
        Annotated[str, Meta(pattern="^#?([0-9a-fA-F]{3}){1,2}$", examples=['"#0b6bcb"'])] | None,
        Meta(description="The colour of links and highlights, in hex."),
    ] = None
    templates: Annotated[
        str | None, Meta(description="A folder whose templates replace the built-in ones of the same name.")
    ] = None
    limits: Annotated[Limits, Meta(description="An input that exceeds one of these limits is refused.")] = (
        field(default_factory=Limits)
    )


class SectionHead(Options, frozen=True):
    """The keys that every section has, in addition to its collector's options."""

    collector: Annotated[str, Meta(description="The kind of input.")]
    id: Annotated[
        str,
        Meta(
            pattern=r"^(?!_|.*--)\w[\w-]{0,63}$",
            examples=["train-step"],
            description="Names the section in budgets and between runs. The default is the collector's name.",
        ),
    ] = ""
    title: Annotated[str, Meta(description="The section's heading.")] = ""
    note: Annotated[str, Meta(description="Markdown, shown under the heading.")] = ""
    pair_by: Annotated[
        PairBy,
        Meta(description="How to find the same section in the baseline. `quick` uses `inputs`."),
    ] = "id"
    samples_per_step: Annotated[
        Annotated[int, Meta(ge=1, le=2**53)] | None,
        Meta(description="How many samples one step processes. It adds the metric `samples_per_second`."),
    ] = None
    tokens_per_step: Annotated[
        Annotated[int, Meta(ge=1, le=2**53)] | None, Meta(description="Likewise, for `tokens_per_second`.")
    ] = None


@dataclass(frozen=True)
class SectionConfig:
    id: str
    collector_name: str
    collector: AnyCollector
    options: Options
    place: str
    """`config.yaml:12`, for messages."""
    per_step: dict[str, int]
    """How many `samples` or `tokens` one step processes."""
    title: str = ""
    note: str = ""
    pair_by: PairBy = "id"


@dataclass(frozen=True)
class Config:
    path: Path | None
    base: Path
    """The folder that paths are relative to."""
    settings: Settings
    sections: tuple[SectionConfig, ...]
    limits: Limits
    branding: Branding
    templates: Path | None
    budgets: tuple[Budget, ...] = ()
    """One for each limit under `budgets:`, checked against the sections. `settings` only describes that key."""
    findings: tuple[Finding, ...] = ()
    """About the run as a whole, from whoever made this config, such as the files that `quick` passed over."""

    @property
    def baseline(self) -> BaselineChoice | None:
        typed = self.settings.baseline or self.settings.archive
        return BaselineChoice(path=typed) if isinstance(typed, str) else typed

    @property
    def baseline_path(self) -> Path | None:
        return resolve(self.base, self.baseline.path) if self.baseline else None

    @property
    def archive(self) -> Path | None:
        return resolve(self.base, self.settings.archive) if self.settings.archive else None

    def with_archive(self, typed: str, option: str = "archive") -> "Config":
        """The run is compared with that archive, and added to it. `typed` is relative to the working folder."""
        config = self.with_baseline(typed, option)
        if config.baseline_path and config.baseline_path.is_file():
            raise UsageError(f"{option}: {typed} is a file; name a folder")
        return replace(config, settings=structs.replace(config.settings, archive=str(config.baseline_path)))

    def with_baseline(self, typed: str, option: str = "baseline") -> "Config":
        """`typed` is relative to the working folder. The config's choice among an archive's runs still holds."""
        if problem := baseline_problem(typed):
            raise UsageError(f"{option}: {problem}")
        path = os.path.abspath(resolve(Path.cwd(), typed))  # noqa: PTH100  (resolving would rename a link)
        choice = structs.replace(self.baseline or BaselineChoice(path=path), path=path)
        return replace(self, settings=structs.replace(self.settings, baseline=choice))
