"""Changes an archive.

Every file is replaced whole, and in an order that leaves a sound archive wherever the process dies:
a report is on disk before a catalog lists it. Before it is deleted, it is out of the catalog, or its metrics
are in a file of their own.
"""

import errno
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.catalog import (
    Entry,
    alone,
    created_of,
    entry_for,
    keeping,
    name_of,
    read_catalog,
    series_of,
    with_entries,
)
from reportgen.archive.reader import (
    decode_report,
    holds_an_archive,
    is_intact,
    is_json,
    judged_sections,
    names_in,
    read_report,
    read_series,
    series_slugs,
)
from reportgen.archive.records import Acceptance, Catalog, Run
from reportgen.errors import InputError, ReportgenError, UsageError, reason
from reportgen.files import write_atomically
from reportgen.judge.baseline import for_verdicts
from reportgen.model import Document

LOCK_WAIT_S = 600
_LEFTOVER = re.compile(
    r"\.(?:index\.html|reportgen-archive\.json|[0-9]{4}-[0-9T-]{12}Z.*)\.[0-9a-f]{8}\.tmp", re.DOTALL
)
_LEFTOVER_CATALOG = re.compile(r"\.[a-z0-9][a-z0-9_.-]{0,39}\.[0-9a-f]{8}\.tmp")


class Pages(Protocol):
    """The pages that show an archive. `reportgen.pipeline.archiving` supplies them."""

    def write_pages(self, folder: Path, catalogs: Mapping[str, Catalog], *, redraw: bool = False) -> None: ...

    def stale_pages(self, folder: Path, catalogs: Mapping[str, Catalog]) -> Iterator[str]: ...


class Added(NamedTuple):
    run: Run
    series: str
    new: bool
    """False when the archive held it already."""


def add(pages: Pages, folder: Path, reports: Iterable[Path]) -> list[Added]:
    """The catalogs and pages are written once, for all reports. One that cannot be read ends the adding there."""
    read = map(_read_new, reports)
    # A first report that cannot be read must leave no empty archive behind.
    first = list(islice(read, 1))
    added: list[Added] = []
    with locked(folder, create=True):
        catalogs = _read(folder)
        growing: dict[str, _Growing] = {}
        try:
            for report in chain(first, read):
                slug = layout.slug(series_of(report.document))
                if slug not in growing:
                    growing[slug] = _Growing(folder, slug, catalogs.get(slug, Catalog(slug)))
                added.append(growing[slug].add(report))
        finally:
            if added:
                _publish_grown(pages, folder, catalogs, growing)
    return added


class _NewReport(NamedTuple):
    content: bytes
    data_digest: str
    document: Document
    created: str


def _read_new(report: Path) -> _NewReport:
    content = read_report(report, "give the path of a report or its JSON")
    data_digest, document = decode_report(content, str(report))
    return _NewReport(content, data_digest, document, created_of(document, str(report)))


class _Growing:
    """A series while reports are added to it."""

    def __init__(self, folder: Path, slug: str, catalog: Catalog) -> None:
        self._folder, self._slug, self.catalog = folder, slug, catalog
        self.entries: list[Entry] = []
        self.outdone: list[Run] = []
        """The JSON of runs whose page has come. A page holds its JSON, so one night is not counted twice."""
        self._by_time: dict[str, dict[str, Run]] = defaultdict(dict)
        for run in catalog.runs:
            self._by_time[run.created][run.path] = run

    def add(self, report: _NewReport) -> Added:
        folder, content, others = self._folder, report.content, self._by_time[report.created]
        same_data = [run for run in others.values() if run.data_digest == report.data_digest]
        digest, suffix = layout.digest(content), "json" if is_json(content) else "html"
        kept = next((run for run in others.values() if name_of(run).digest == digest), None)
        if not kept and suffix == "json":
            kept = next((run for run in same_data if is_intact(folder, run)), None)
        turn = max((name_of(run).turn + 1 for run in others.values()), default=0)
        run_id = layout.run_id(report.created, turn, content)
        run = kept or Run(run_id, f"{layout.RUNS}/{self._slug}/{run_id}.{suffix}", report.created)
        if new := not (kept and is_intact(folder, kept)):
            write_atomically(folder / run.path, content)
            run = replace(
                run, bytes=len(content), data_digest=report.data_digest, missing=False, pruned=False
            )
            _delete(folder / (run.path + layout.PRUNED))
        outdone = [old for old in same_data if old.path.endswith(".json") and suffix == "html"]
        if acceptance := next((old.accepted for old in outdone if old.accepted), None):
            run = _write_acceptance(folder, run, acceptance)
        for old in outdone:
            self.outdone.append(others.pop(old.path))
        others[run.path] = run
        self.entries.append(entry_for(run, report.document))
        return Added(run, series_of(report.document), new)


def _publish_grown(
    pages: Pages, folder: Path, catalogs: Mapping[str, Catalog], grown: Mapping[str, _Growing]
) -> None:
    changed = {slug: with_entries(each.catalog, each.entries) for slug, each in grown.items()}
    try:
        _publish(
            pages, folder, {**catalogs, **changed}, [run for each in grown.values() for run in each.outdone]
        )
    except ReportgenError as error:
        raise ReportgenError(
            f"{error}. The report itself is kept; `reportgen archive rebuild` brings the index up to date"
        ) from None


def accept(pages: Pages, folder: Path, run: Run, acceptance: Acceptance | None) -> None:
    """Makes a run the baseline until a later one passes. None takes that back."""
    with locked(folder):
        if acceptance:
            judged_sections(folder, run)
            _write_acceptance(folder, run, acceptance)
        else:
            _delete(folder / layout.acceptance_path(run.path))
        _publish(pages, folder, _read(folder))


def rebuild(pages: Pages, folder: Path) -> list[Catalog]:
    """Derives the catalogs and the pages from the reports alone."""
    with locked(folder):
        catalogs = {slug: read_series(folder, slug, afresh=True) for slug in series_slugs(folder)}
        _publish(pages, folder, catalogs, redraw=True)
    return [catalog for catalog in catalogs.values() if catalog.runs]


def remove(pages: Pages, folder: Path, runs: Collection[Run]) -> None:
    """Forgets runs altogether. To be called within `locked`, where the runs were chosen."""
    _publish(pages, folder, _read(folder), runs)


def drop_reports(folder: Path, catalog: Catalog, runs: Collection[Run]) -> None:
    """Replaces each report with a small file of all that trends and verdicts need. `remove` then updates the pages."""
    for run in runs:
        readable = run.verdict and not run.missing
        sections = tuple(map(for_verdicts, judged_sections(folder, run))) if readable else ()
        path = folder / (run.path + layout.PRUNED)
        content = msgspec.json.encode(replace(alone(catalog, run), sections=sections))
        try:
            write_atomically(path, content)
        except ReportgenError as error:
            if not _is_room_for(folder / run.path, error):
                raise
            _write_in_room_of(folder / run.path, path, content)
        _delete(folder / run.path)


def _is_room_for(report: Path, error: ReportgenError) -> bool:
    """Whether the disk is full, and deleting the report would free its blocks. A backup's hard link keeps them."""
    is_full = getattr(error.__context__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return is_full and report.exists() and report.stat().st_nlink == 1


def _write_in_room_of(report: Path, path: Path, content: bytes) -> None:
    """Until the file is written, the catalog still has the run's metrics."""
    whole = read_report(report, "fix that and try again")
    _delete(report)
    try:
        write_atomically(path, content)
    except ReportgenError:
        write_atomically(report, whole, durable=False)
        raise


@contextmanager
def locked(folder: Path, *, create: bool = False) -> Iterator[None]:
    """The system lets go of the lock when its holder dies, so none is ever stale."""
    if not create:
        require_archive(folder)
    if not layout.is_archive(folder) and layout.is_foreign(folder / layout.INDEX):
        raise UsageError(
            f"{folder / layout.INDEX} is not an archive's index, and would be overwritten; choose another folder"
        )
    lock = FileLock(folder / layout.LOCK, timeout=LOCK_WAIT_S)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise ReportgenError(
            f"{folder}: another reportgen has been changing it for {LOCK_WAIT_S} s; end that one, or try later"
        ) from None
    except (OSError, NotImplementedError) as error:
        why = reason(error) if isinstance(error, OSError) else "its file system has no locks"
        raise ReportgenError(
            f"{folder}: cannot be written: {why}; fix that or choose another folder"
        ) from None
    try:
        _sweep(folder)
        _upgrade(folder)
        yield
    finally:
        lock.release()


def _upgrade(folder: Path) -> None:
    """An archive without a marker is new, or of any format, so it takes every upgrade."""
    if (stored := layout.format_of(folder)) is None:
        write_atomically(folder / layout.MARKER, layout.marker_content(stored := 1))
    for reached, upgrade in enumerate(layout.ARCHIVE_UPGRADES[stored - 1 :], stored + 1):
        upgrade(folder)
        write_atomically(folder / layout.MARKER, layout.marker_content(reached))


def require_archive(folder: Path) -> None:
    if not holds_an_archive(folder):
        raise InputError(f"{folder}: no archive is there; check --dir, or start one with `archive add`")


def _write_acceptance(folder: Path, run: Run, acceptance: Acceptance) -> Run:
    write_atomically(folder / layout.acceptance_path(run.path), msgspec.json.encode(acceptance) + b"\n")
    return replace(run, accepted=acceptance)


def _read(folder: Path) -> dict[str, Catalog]:
    return {slug: read_series(folder, slug) for slug in series_slugs(folder)}


def _publish(
    pages: Pages,
    folder: Path,
    catalogs: dict[str, Catalog],
    without: Collection[Run] = (),
    *,
    redraw: bool = False,
) -> None:
    gone = {run.path for run in without}
    catalogs = {
        slug: keeping(each, lambda run: run.path not in gone) for slug, each in sorted(catalogs.items())
    }
    try:
        for slug, catalog in catalogs.items():
            _write_catalog(folder, slug, catalog)
        pages.write_pages(folder, catalogs, redraw=redraw)
    except ReportgenError:
        if not without:
            raise
        # On a full disk, deleting is what makes room for the rest. The reports stand in for a catalog.
        for slug in {run.path.split("/")[1] for run in without}:
            _write_catalog(folder, slug, Catalog(slug))
        _delete_runs(folder, without)
        _publish(pages, folder, catalogs, redraw=redraw)
    _delete_runs(folder, without)


def _write_catalog(folder: Path, slug: str, catalog: Catalog) -> None:
    path, content = folder / layout.catalog_path(slug), msgspec.json.encode(catalog)
    if not catalog.runs:
        if read_catalog(folder, slug):
            _delete(path)
        return
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    write_atomically(path, content)


def _delete_runs(folder: Path, runs: Collection[Run]) -> None:
    for run in runs:
        _delete(folder / run.path)
        _delete(folder / (run.path + layout.PRUNED))
        _delete(folder / layout.acceptance_path(run.path))
    for emptied in {(folder / run.path).parent for run in runs}:
        with suppress(OSError):
            emptied.rmdir()


def _delete(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise ReportgenError(f"{path}: cannot be deleted: {reason(error)}; fix that and try again") from None


def _sweep(folder: Path) -> None:
    """Deletes what a killed writer left half written. Under the lock, no living one has any."""
    places: Sequence[tuple[Path, re.Pattern[str]]] = [
        (folder, _LEFTOVER),
        (folder / layout.CATALOGS, _LEFTOVER_CATALOG),
        *((folder / layout.RUNS / slug, _LEFTOVER) for slug in series_slugs(folder)),
    ]
    for place, pattern in places:
        for name in filter(pattern.fullmatch, names_in(place)):
            with suppress(OSError):
                (place / name).unlink()
