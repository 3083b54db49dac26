"""A report with no config: from paths, and from the objects of a running program."""

import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from reportgen.api.live import Rules, is_named_tuple, live_outcomes, outcomes_of_report
from reportgen.api.report import Report
from reportgen.archive.layout import RUNS, data_digest
from reportgen.config import Config, config_from_mapping
from reportgen.core.registry import working_collectors
from reportgen.core.stored import is_stored_report, read_stored
from reportgen.core.text import one_line
from reportgen.errors import InputError, UsageError
from reportgen.judge.baseline import BaselineRun, Found, as_next_baseline
from reportgen.model import Baseline, Finding
from reportgen.pipeline import provenance
from reportgen.pipeline.build import collected, judged_document
from reportgen.pipeline.collect import Outcome, files_read
from reportgen.pipeline.discover import discover, passed_over, title_for


class Against(NamedTuple):
    """A config with its baseline."""

    config: Config
    found: Found | None = None
    """The baseline, unless the config names it."""
    files: tuple[Path, ...] = ()
    """The inputs that the baseline was made from."""
    found_in: Path | None = None
    """The stored report that `found` was loaded from."""


def quick(*inputs: object, baseline: object = None, metrics: Rules = (), **settings: Any) -> Report:
    """One report of all the inputs. Nothing is written until `save`, except to an `archive`.

    An input is a path, a finished `torch.profiler.profile`, a `Recording`, a `Partition`, a dict of numbers,
    a list of such dicts, or a `Report`, which adds its sections. Sections are named after their collector:
    `kineto`, `fusion`, `metrics`, `metrics-2`.

    `baseline` is a `Report`, the path of a stored report or an archive, or another input.
    `metrics` gives your own numbers their units and directions, like that key of a `metrics` section.
    `settings` are keys of a config, such as `title`, `series`, `budgets` and `archive`.
    """
    given = list(_flattened(inputs))
    if not given:
        raise UsageError(
            "there is no input; give a path, a finished profiler, a Partition or a dict of numbers"
        )
    if "sections" in settings:
        raise UsageError("the inputs make the sections; to list sections yourself, use reportgen.build")
    created, base = provenance.created(), Path.cwd()
    paths = [os.path.expanduser(each) for each in given if isinstance(each, str)]  # noqa: PTH111
    sections = discover(paths, base) if paths else []
    for section in sections:
        if metrics and section["collector"] == "metrics":
            section["metrics"] = metrics
    taken = {str(section["id"]) for section in sections}
    objects = (live_outcomes(each, metrics) for each in given if not isinstance(each, str))
    live = [outcome for outcomes in objects for outcome in with_free_ids(outcomes, taken)]

    keys = {
        "title": title_for(paths) if paths else live[0].section.title if len(live) == 1 else "Report",
        **settings,
    }
    if sections:
        keys["sections"] = sections
    collectors = working_collectors({each.section.collector for each in live})
    declared = {each.section.id: collectors.get(each.section.collector) for each in live}
    config = config_from_mapping(keys, base, declared or None)
    config = dataclasses.replace(config, findings=passed_over(paths, files_read(config)))
    against = with_baseline(config, baseline, metrics, collectors)
    return judged_report(against, [*collected(config), *live], created)


def judged_report(against: Against, outcomes: Sequence[Outcome], created: str) -> Report:
    config = against.config
    inputs = [path for outcome in outcomes for path in outcome.files]
    report = Report(
        judged_document(config, outcomes, created, against.found),
        config.templates,
        config.settings.max_size,
        files=(*filter(None, [config.path and config.path.absolute()]), *inputs, *against.files),
        whole_breakdowns={each.section.id: each.section.breakdowns for each in outcomes},
        baseline_path=against.found_in or (None if against.found else config.baseline_path),
    )
    if config.archive:
        from reportgen.pipeline.archiving import add_page

        add_page(config.archive, report.html())
    return report


def as_report(source: object, metrics: Rules = ()) -> Report:
    """A `Report` as it is, the path of a stored report loaded, and any other input through `quick`."""
    if isinstance(source, Report):
        return source
    if isinstance(source, str | os.PathLike) and is_stored_report(path := Path(source).expanduser()):
        return _stored_input(path)
    return quick(source, metrics=metrics)


def _stored_input(path: Path) -> Report:
    return dataclasses.replace(stored_report(path), files=(path.absolute(),))


def stored_report(path: Path) -> Report:
    stored = read_stored(path)
    return Report(stored.document, is_stored=True, data_digest=data_digest(stored.json))


def with_baseline(
    config: Config, source: object, metrics: Rules = (), live_collectors: Collection[str] = ()
) -> Against:
    """A stored report or an archive goes into the config, where a missing one means a first run.

    Anything else is made into a report now.
    """
    if source is None:
        return Against(config)
    if isinstance(source, Mapping) and isinstance(source.get("path"), str | os.PathLike):
        # The long form of a config's `baseline`, which chooses among the runs of an archive.
        choice = config_from_mapping({"baseline": source}, Path.cwd(), {}).baseline
        chosen = dataclasses.replace(config, settings=replace(config.settings, baseline=choice))
        return Against(chosen.with_baseline(os.fspath(source["path"])))
    if isinstance(source, Report):
        comparison = source.document.comparison
        if source.loaded_from and comparison and comparison.overwritten:
            # It failed and replaced its own baseline, which is the one that still counts.
            return Against(config.with_baseline(str(source.loaded_from)))
        return Against(config, as_baseline(source), source.files, source.loaded_from)
    if not isinstance(source, str | os.PathLike):
        report = quick(source, metrics=metrics)
        return Against(config, _from_input(report), report.files)
    if _may_be_an_input(Path(source).expanduser()):
        with suppress(InputError):
            report = quick(source, metrics=metrics)
            # An error page that a download left in a report's place can pass for a file of numbers.
            own = {*live_collectors, *(section.collector_name for section in config.sections)}
            if any(section.collector in own for section in report.sections):
                return Against(config, _from_input(report), report.files)
    return Against(config.with_baseline(os.fspath(source)))


def _may_be_an_input(path: Path) -> bool:
    if path.is_dir():
        return not (path / RUNS).is_dir()
    return not is_stored_report(path) if path.is_file() else "*" in str(path)


def _from_input(report: Report) -> Found:
    """An input that cannot be read is a damaged baseline, so that the run does not pass unchecked."""
    errors = [section.error for section in report.sections if section.error]
    if not errors:
        return as_baseline(report)
    message = f"The baseline cannot be used: {one_line(errors[0])}"
    return Found(None, (Finding("error", "baseline.damaged", "baseline", message, "Correct its input."),))


def as_baseline(report: Report, name: str = "", *, alone: bool = False) -> Found:
    """Unless it stands `alone`, it has the values that it kept from its own baseline."""
    document = replace(report.document, sections=tuple(each.section for each in outcomes_of_report(report)))
    identity = Baseline(name or document.title, "", document.created, document.commit)
    return Found(BaselineRun(identity, document.sections if alone else as_next_baseline(document)))


def _flattened(inputs: Sequence[object]) -> Iterator[object]:
    """Paths come out as text. A list of dicts is one input, a table; any other list holds several inputs."""
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            path = Path(each).expanduser()
            yield _stored_input(path) if is_stored_report(path) else os.fspath(each)
        elif isinstance(each, Iterator):
            yield from _flattened([list(each)])
        elif isinstance(each, list | tuple) and not _holds_numbers(each):
            yield from _flattened(each)
        else:
            yield each


def _holds_numbers(items: Sequence[object]) -> bool:
    are_rows = all(isinstance(row, Mapping) or is_named_tuple(row) for row in items)
    return is_named_tuple(items) or (bool(items) and are_rows)


def with_free_ids(outcomes: Sequence[Outcome], taken: set[str]) -> list[Outcome]:
    """The sections of one input. One whose id is taken says its new one in its title."""
    ids = {each.section.id: free_id(each.section.id, taken) for each in outcomes}
    titles = {old: f": {new}" if new != old else "" for old, new in ids.items()}
    return [renamed(each, ids, each.section.title + titles[each.section.id]) for each in outcomes]


def free_id(wanted: str, taken: set[str]) -> str:
    """It is added to `taken`."""
    candidates = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    taken.add(free := next(each for each in candidates if each not in taken))
    return free


def renamed(outcome: Outcome, ids: Mapping[str, str], title: str) -> Outcome:
    """`ids` has the new id of each section of its input."""
    section, data = outcome.section, outcome.section.data
    if isinstance(source := data.get("measured_from"), str):
        # A model's measured times come from the trace of its own input.
        data = data | {"measured_from": ids.get(source, source)}
    return dataclasses.replace(outcome, section=replace(section, id=ids[section.id], title=title, data=data))
