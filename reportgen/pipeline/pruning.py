"""Deletes old reports from an archive. Their metrics and verdicts stay."""

import errno
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.baseline import baseline_of
from reportgen.archive.catalog import keeping
from reportgen.archive.reader import (
    by_slug,
    find_run,
    is_intact,
    judged_sections,
    require_archive,
    select_series,
)
from reportgen.archive.records import Catalog, Run
from reportgen.core.stored import read_bytes
from reportgen.core.text import one_line
from reportgen.errors import ReportgenError, UsageError
from reportgen.files import write_atomically
from reportgen.judge.baseline import for_verdicts
from reportgen.pipeline.archiving import delete, locked, publish


@dataclass(frozen=True)
class Policy:
    """A run stays if either rule keeps it."""

    keep: int | None = None
    """The newest of each series."""
    since: datetime | None = None
    spare: Collection[str] = ()
    """Runs as a user names them, such as those that a config pins."""
    spare_baseline: bool = True

    def drops_series(self, catalog: Catalog) -> bool:
        """Whether it keeps nothing of a series, not even its history."""
        recent = any(self.is_recent(run) for run in catalog.runs)
        return self.keep == 0 and not (self.spare_baseline or self.spare or recent)

    def is_recent(self, run: Run) -> bool:
        return self.since is not None and layout.moment(run.created) >= self.since


class Expired(NamedTuple):
    run: Run
    spared: str
    """Why it stays all the same. Empty if it goes."""


def prune(folder: Path, policy: Policy, series: str | None = None, *, dry_run: bool = False) -> list[Expired]:
    require_archive(folder)
    with nullcontext() if dry_run else locked(folder):
        catalogs = select_series(folder, series)
        named = {run.path for reference in policy.spare for run in _named(catalogs, reference)}
        expired, forgotten = [], []
        for catalog in catalogs:
            own = list(_expired(folder, catalog, policy, named))
            going = [run for run, spared in own if not spared]
            expired += own
            if policy.drops_series(catalog):
                forgotten += [*going, *(run for run in catalog.runs if run.pruned)]
            elif not dry_run:
                for run in going:
                    _drop_report(folder, catalog, run)
        if not dry_run:
            publish(folder, by_slug(folder), forgotten)
    return expired


def _named(catalogs: list[Catalog], reference: str) -> list[Run]:
    if runs := [run for catalog in catalogs if (run := find_run(catalog.runs, reference))]:
        return runs
    raise UsageError(
        f'--spare "{one_line(reference, 80)}" names no run, so nothing was deleted; see `reportgen archive list`'
    )


def _expired(folder: Path, catalog: Catalog, policy: Policy, named: set[str]) -> Iterator[Expired]:
    baseline = baseline_of(catalog) if policy.spare_baseline else None
    runs = [run for run in catalog.runs if not run.pruned]
    for run in runs[: max(0, len(runs) - (policy.keep or 0))]:
        if policy.is_recent(run):
            continue
        if run is baseline:
            yield Expired(run, "it is the baseline of its series")
        elif run.path in named:
            yield Expired(run, "--spare names it")
        elif not run.missing and not is_intact(folder, run):
            yield Expired(run, "it is not the file that the archive stored")
        else:
            yield Expired(run, "")


def _drop_report(folder: Path, catalog: Catalog, run: Run) -> None:
    """Replaces it with a small file of all that trends and verdicts need."""
    readable = run.verdict and not run.missing
    sections = tuple(map(for_verdicts, judged_sections(folder, run))) if readable else ()
    report, path = folder / run.path, folder / (run.path + layout.PRUNED)
    content = msgspec.json.encode(replace(keeping(catalog, lambda each: each is run), sections=sections))
    try:
        write_atomically(path, content)
    except ReportgenError as error:
        if not _is_room_for(report, error):
            raise
        _write_in_room_of(report, path, content)
    delete(report)


def _is_room_for(report: Path, error: ReportgenError) -> bool:
    """Whether the disk is full, and deleting the report would free its blocks. A backup's hard link keeps them."""
    is_full = getattr(error.__context__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return is_full and report.exists() and report.stat().st_nlink == 1


def _write_in_room_of(report: Path, path: Path, content: bytes) -> None:
    """Until the file is written, the catalog still has the run's metrics."""
    whole = read_bytes(report, "fix that and try again")
    delete(report)
    try:
        write_atomically(path, content)
    except ReportgenError:
        write_atomically(report, whole, durable=False)
        raise
