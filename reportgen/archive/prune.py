"""Deletes old reports from an archive. Their metrics and verdicts stay."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from reportgen.archive import layout, store
from reportgen.archive.good_runs import baseline_of
from reportgen.archive.reader import find_run, is_intact, select_series
from reportgen.archive.records import Catalog, Run
from reportgen.core.text import one_line
from reportgen.errors import UsageError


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


def prune(
    pages: store.Pages, folder: Path, policy: Policy, series: str | None = None, *, dry_run: bool = False
) -> list[Expired]:
    store.require_archive(folder)
    with nullcontext() if dry_run else store.locked(folder):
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
                store.drop_reports(folder, catalog, going)
        if not dry_run:
            store.remove(pages, folder, forgotten)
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
