"""Finds the baseline: a stored report, or a choice among an archive's runs."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.archive.baseline import Choice, Series
from reportgen.archive.good_runs import counts_as_passed, in_commit_order
from reportgen.archive.layout import DEFAULT_SERIES, MARKER, RUNS, data_digest, is_archive, slug
from reportgen.archive.reader import find_run, judged_sections, load_run, read_all, series_catalog
from reportgen.archive.records import Run
from reportgen.core.limits import Limits, default_limits
from reportgen.core.redaction import redacted
from reportgen.core.stored import read_document, to_json
from reportgen.core.text import and_more, code, one_line, shared_parts
from reportgen.core.units import counted
from reportgen.errors import InputError, UsageError, did_you_mean, reason
from reportgen.files import display_name, identity, resolve
from reportgen.judge.baseline import BaselineRun, Found, as_next_baseline
from reportgen.judge.budgets import with_full_name
from reportgen.judge.rules import BaselineChoice
from reportgen.model import Baseline, Budget, Document, Finding, Section

_CHOICES: tuple[Choice, ...] = ("last_passing", "latest")
_MOST_PEEKS = 20
_SHORTEST_WORD = 4


class ThisRun(NamedTuple):
    """What decides which of an archive's runs can be a run's baseline."""

    series: str | None
    created: str | None = None
    commit: str | None = None
    sections: Sequence[Section] = ()
    budgets: Sequence[Budget] = ()
    data_digest: str | None = None
    """Of a stored run. The archive may hold it already, and it is not its own baseline."""

    @classmethod
    def of(cls, document: Document, budgets: Iterable[Budget] = ()) -> "ThisRun":
        named = [with_full_name(budget, document) for budget in budgets]
        return cls(document.series, document.created, document.commit, document.sections, named)


def refuse_typo(choice: BaselineChoice | None, base: Path, series: str | None) -> None:
    """Raises what `find_baseline` would, before the slow work."""
    if choice and not (path := resolve(base, choice.path)).is_file():
        own = path / RUNS / slug(choice.series or series or DEFAULT_SERIES)
        if not own.is_dir():
            find_baseline(choice, base, ThisRun(series), default_limits())


def find_baseline(choice: BaselineChoice | None, base: Path, this: ThisRun, limits: Limits) -> Found:
    """Raises only for a typing mistake in the config. A run is still worth its report if its baseline is damaged."""
    if choice is None:
        return Found()
    path = resolve(base, choice.path)
    source = display_name(path, base)
    try:
        return _open_baseline(choice, path, source, this, limits)
    except InputError as error:
        # A report never holds a path of the builder's machine.
        why = one_line(str(error).replace(str(path), source), 1000)
        remedy = "Nothing was compared. Restore the baseline, or remove it to start afresh."
        message = f"The baseline cannot be used: {_ended(why)}"
        return Found(None, (Finding("error", "baseline.damaged", "baseline", message, remedy),))


def baseline_of_stored(document: Document, digest: str, archive: Path) -> Found:
    """Raises `InputError` if there is none. `digest` is the data digest of the run's file, if it has one."""
    this = ThisRun.of(document, (each.budget for each in document.budgets))
    this = this._replace(data_digest=digest or data_digest(to_json(document)))
    source = display_name(archive.absolute(), Path.cwd())
    if not (found := _from_archive(BaselineChoice(path=str(archive)), archive, source, this)).run:
        raise InputError(
            f"{archive}: it holds no earlier run of this series; give a report or another archive"
        )
    return found


def _open_baseline(choice: BaselineChoice, path: Path, source: str, this: ThisRun, limits: Limits) -> Found:
    """Raises `InputError` for one that is damaged."""
    try:
        if path.is_dir():
            return _from_archive(choice, path, source, this)
        path.lstat()
    except FileNotFoundError:
        if _kind(choice) == "pinned":
            raise InputError(f'{path}: there is no archive, so no run "{choice.run}" to pin') from None
        return _no_file(path, source)
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}") from None
    return Found(_from_report(read_document(path, limits), source), _no_choice(choice, source))


def _from_report(earlier: Document, source: str) -> BaselineRun:
    if earlier.comparison and earlier.comparison.overwritten:
        named = replace(earlier.comparison.baseline, source=source, description="the last passing run")
        sections = earlier.comparison.overwritten
    else:
        named, sections = Baseline(source, "", earlier.created, earlier.commit), as_next_baseline(earlier)
    return BaselineRun(named, sections, report=lambda: earlier)


def with_overwritten(document: Document, baseline: Path | None, targets: Iterable[Path | None]) -> Document:
    """A failed run that is written over its baseline takes that along. Otherwise a plain retry would pass."""
    if (
        not (baseline and document.comparison and document.verdict == "fail")
        or document.comparison.overwritten
    ):
        return document
    if identity(baseline) not in map(identity, filter(None, targets)):
        return document
    sections = redacted(_from_report(read_document(baseline), "").sections)
    return replace(document, comparison=replace(document.comparison, overwritten=sections))


def _no_choice(choice: BaselineChoice, source: str) -> tuple[Finding, ...]:
    plain = BaselineChoice(path=choice.path)
    keys = [key for key in ("run", "median_of", "series") if getattr(choice, key) != getattr(plain, key)]
    if not keys:
        return ()
    message = (
        f"{code(source)} is one report, so the baseline's {' and '.join(map(code, keys))} had no effect."
    )
    remedy = "Name an archive's folder as the baseline, or remove what chooses among its runs."
    return (Finding("warning", "baseline.no_choice", "baseline", message, remedy),)


def _kind(choice: BaselineChoice) -> Choice:
    word = "_".join(choice.run.lower().replace("-", " ").split())
    return next((each for each in _CHOICES if each == word), "pinned")


def _from_archive(choice: BaselineChoice, folder: Path, source: str, this: ThisRun) -> Found:
    name, kind = choice.series or this.series or DEFAULT_SERIES, _kind(choice)
    catalog = series_catalog(folder, name)
    runs: Sequence[Run] = [
        run for run in in_commit_order(catalog.runs) if run.data_digest != this.data_digest
    ]
    notices: tuple[Finding, ...] = ()
    if kind == "pinned":
        if not (pinned := find_run(runs, choice.run.strip())):
            hint = did_you_mean(choice.run, _CHOICES) or "; `reportgen archive list` shows its runs"
            raise InputError(f'{folder}: the series has no run "{choice.run}" to pin{hint}')
        runs = runs[: runs.index(pinned) + 1]
    elif not runs:
        return _no_runs(choice, folder, source, name)
    elif name == (this.series or DEFAULT_SERIES) and len(earlier := _not_later(runs, this)) < len(runs):
        notices, runs = (_built_again(len(runs) - len(earlier)),), earlier
        if not runs:
            return Found(None, notices)

    series = Series(catalog, runs, this.sections, partial(judged_sections, folder), kind, choice.median_of)
    chosen = series.choose(this.budgets)
    last = chosen.runs[-1]
    if kind != "last_passing":
        description = f"the {kind} run" if last is runs[-1] else f"a run before the {kind} one"
    elif counts_as_passed(last):
        description = "the accepted run" if last.accepted else "the last passing run"
    else:
        description, notices = "the first run", (*notices, _none_passed())
    if len(chosen.runs) > 1:
        description = f"the median of {len(chosen.runs)} runs up to {description}"

    def named(used: Sequence[Run], words: str) -> Baseline:
        return Baseline(source, words, used[-1].created, used[-1].commit, tuple(run.mark for run in used))

    origins = {
        key: named(used, "the last good run that has it")
        for key, used in chosen.origins.items()
        if used[-1] is not last
    }
    sections, report = tuple(chosen.pairing.before.values()), partial(load_run, folder, last)
    run = BaselineRun(named(chosen.runs, description), sections, chosen.pairing, origins, report)
    return Found(run, notices)


def _not_later(runs: Sequence[Run], this: ThisRun) -> Sequence[Run]:
    """A night that is built again has its old date, or at least its old commit."""
    earlier = [run for run in runs if this.created is None or run.created <= this.created]
    same_commit = [index for index, run in enumerate(earlier) if run.commit and run.commit == this.commit]
    return earlier[: same_commit[-1] + 1] if same_commit else earlier


def _no_file(path: Path, source: str) -> Found:
    beside: list[str] = []
    with suppress(OSError):
        beside = sorted(os.listdir(path.parent))  # noqa: PTH208
    for name in beside:
        if _is_typo(path.name, name) and (path.parent / name / MARKER).exists():
            raise UsageError(
                f'the baseline "{one_line(source)}" does not exist; did you mean the archive "{one_line(name)}"? '
                "To start another archive, make its folder first"
            )
    return _missing(f"{code(source)} does not exist{one_line(did_you_mean(path.name, beside, cutoff=0.85))}")


def _no_runs(choice: BaselineChoice, folder: Path, source: str, series: str) -> Found:
    others = [catalog.series for catalog in read_all(folder)]
    for other in others:
        if _is_typo(series, other) and not choice.new_series:
            raise UsageError(
                f'{one_line(source)} has no series "{one_line(series, 100)}"; did you mean "{one_line(other, 100)}"? '
                "If it is a new series, add `new_series: true` to `baseline:`"
            )
    if others:
        hint = did_you_mean(series, others) or f", only of {and_more([code(each) for each in others], 5)}"
        return _missing(f"{code(source)} has no run of the series {code(series)}{one_line(hint)}")
    if not is_archive(folder) and (report := _report_in(folder)):
        raise InputError(f"{folder}: this folder is no archive; name the report in it, such as {report.name}")
    return _missing(f"{code(source)} holds no run")


def _report_in(folder: Path) -> Path | None:
    stored = (
        path for path in sorted(folder.iterdir()) if path.suffix in (".html", ".json") and path.is_file()
    )
    for path in islice(stored, _MOST_PEEKS):
        with suppress(InputError):
            read_document(path)
            return path
    return None


def _is_typo(typed: str, known: str) -> bool:
    """They differ in case, in punctuation, or by one slip of a finger in a word.

    Another number or another short tag, as in `h100` beside `a100` or `vit-l` beside `vit-b`, is another thing.
    """
    first, second = (re.findall(r"\d+|[^\W\d_]+", name.casefold()) for name in (typed, known))
    if "".join(first) == "".join(second):
        # A point tells `1.3b` from `13b`.
        return re.findall(r"\d+", typed) == re.findall(r"\d+", known)
    differing = [pair for pair in zip_longest(first, second, fillvalue="") if pair[0] != pair[1]]
    return len(differing) == 1 and _is_slip(*differing[0])


def _is_slip(typed: str, word: str) -> bool:
    """One letter is added, lost or replaced, or two are swapped."""
    start = shared_parts([typed, word])
    end = shared_parts([typed[start:][::-1], word[start:][::-1]])
    one, other = typed[start : len(typed) - end], word[start : len(word) - end]
    is_near = max(len(one), len(other)) == 1 or (len(one) == 2 and one == other[::-1])
    return is_near and word.isalpha() and len(word) >= _SHORTEST_WORD


def _ended(sentence: str) -> str:
    return sentence if sentence.endswith("?") else f"{sentence}."


def _missing(why: str) -> Found:
    message = f"There is no baseline yet: {_ended(why)}"
    remedy = "Nothing, on a first run. Otherwise check the path, and that the job fetches the earlier report."
    return Found(None, (Finding("info", "baseline.missing", "baseline", message, remedy),))


def _none_passed() -> Finding:
    return Finding(
        "info",
        "baseline.none_passed",
        "baseline",
        "No such run of the series has passed, so the first is the baseline.",
        "`reportgen archive accept` makes a run the new normal.",
    )


def _built_again(later: int) -> Finding:
    return Finding(
        "info",
        "baseline.later_runs",
        "baseline",
        f"By its date or commit, this run comes before {counted(later, 'run')} in the archive. "
        "It is compared only with what came before it.",
        "To compare it with a later run, pin that run with `baseline: {run: …}`.",
    )
