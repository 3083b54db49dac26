"""Changes an archive, and checks it.

Every file is replaced whole, and in an order that leaves a sound archive wherever the process dies:
a report is on disk before a catalog lists it. Before it is deleted, it is out of the catalog, or its metrics
are in a file of their own.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.catalog import (
    catalog_of,
    created_of,
    keeping,
    name_of,
    read_catalog,
    series_of,
    with_entries,
)
from reportgen.archive.reader import (
    by_slug,
    described,
    is_intact,
    judged_sections,
    load_run,
    names_in,
    require_archive,
    series_slugs,
)
from reportgen.archive.records import Acceptance, Catalog, Run
from reportgen.core.stored import Stored, decode_stored, read_stored
from reportgen.errors import InputError, ReportgenError, UsageError, reason
from reportgen.files import write_atomically
from reportgen.pipeline.draw import draw_again
from reportgen.views.archive.pages import stale_pages, write_pages

LOCK_WAIT_S = 600
_LEFTOVER = re.compile(
    r"\.(?:index\.html|reportgen-archive\.json|[0-9]{4}-[0-9T-]{12}Z.*)\.[0-9a-f]{8}\.tmp", re.DOTALL
)
_LEFTOVER_CATALOG = re.compile(r"\.[a-z0-9][a-z0-9_.-]{0,39}\.[0-9a-f]{8}\.tmp")
_REBUILD = "run `reportgen archive rebuild`"
# Keeps a change quick in an archive of many JSON runs that have no page yet. `rebuild` draws them all.
_MOST_DRAWN_AT_ONCE = 10


class Added(NamedTuple):
    run: Run
    series: str
    new: bool
    """False when the archive held it already."""


def add(folder: Path, report: Path) -> Added:
    return add_all(folder, [read_stored(report)])[0]


def add_page(folder: Path, page: str) -> Added:
    """For a report that was just built, and that may have no file."""
    return add_all(folder, [decode_stored(page.encode("utf-8"), "the report")])[0]


def add_all(folder: Path, reports: Iterable[Stored]) -> list[Added]:
    """The catalogs and pages are written once, for all reports. One that cannot be read ends the adding there."""
    dated = ((report, created_of(report.document, report.name)) for report in reports)
    # A first report that cannot be read must leave no empty archive behind.
    first = list(islice(dated, 1))
    with locked(folder, create=True):
        adding = _Adding(folder)
        try:
            return [adding.add(*each) for each in chain(first, dated)]
        finally:
            adding.finish()


class _Adding:
    """An archive while reports are added to it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._catalogs = folder, by_slug(folder)
        self._entries: dict[str, list[Catalog]] = defaultdict(list)
        self._outdone: list[Run] = []
        self._by_time: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
        for slug, catalog in self._catalogs.items():
            for run in catalog.runs:
                self._by_time[slug, run.created][run.path] = run

    def add(self, report: Stored, created: str) -> Added:
        folder, series, digest = self._folder, series_of(report.document), layout.digest(report.content)
        others = self._by_time[slug := layout.slug(series), created]
        turn = max((name_of(run).turn + 1 for run in others.values()), default=0)
        run_id = layout.run_id(created, turn, report.content)
        path = f"{layout.RUNS}/{slug}/{run_id}.{'json' if report.is_json else 'html'}"
        same_bytes = (run for run in others.values() if name_of(run).digest == digest)
        run = described(next(same_bytes, Run(run_id, path, created)), report)
        # A page holds its JSON, so one night is not counted twice. The page is kept, unless it is gone.
        twins = [
            old for old in others.values() if old.data_digest == run.data_digest and old.path != run.path
        ]
        if report.is_json and run.path not in others:
            run = next((old for old in twins if is_intact(folder, old)), run)
        if new := not is_intact(folder, run):
            write_atomically(folder / run.path, report.content)
            delete(folder / (run.path + layout.PRUNED))
        for old in twins:
            if not old.has_report or (old.path.endswith(".json") and not report.is_json):
                self._outdone.append(others.pop(old.path))
                run = _write_acceptance(folder, run, old.accepted) if old.accepted else run
        others[run.path] = run
        self._entries[slug].append(catalog_of(run, report.document))
        return Added(run, series, new)

    def finish(self) -> None:
        grown = {
            slug: with_entries(self._catalogs.get(slug, Catalog(slug)), entries)
            for slug, entries in self._entries.items()
        }
        try:
            if grown:
                publish(self._folder, self._catalogs | grown, self._outdone)
        except ReportgenError as error:
            raise ReportgenError(
                f"{error}. The report itself is kept; `reportgen archive rebuild` brings the index up to date"
            ) from None


def accept(folder: Path, run: Run, acceptance: Acceptance | None) -> None:
    """Makes a run the baseline until a later one passes. None takes that back."""
    with locked(folder):
        if acceptance:
            judged_sections(folder, run)
            _write_acceptance(folder, run, acceptance)
        else:
            delete(folder / layout.acceptance_path(run.path))
        publish(folder, by_slug(folder))


def rebuild(folder: Path) -> list[Catalog]:
    """Derives the catalogs and the pages from the reports alone."""
    with locked(folder):
        catalogs = by_slug(folder, afresh=True)
        publish(folder, catalogs, redraw=True)
    return [catalog for catalog in catalogs.values() if catalog.runs]


def verify(folder: Path) -> tuple[int, list[str]]:
    """How many reports there are, and the archive's problems. It changes nothing."""
    require_archive(folder)
    listed, opened = by_slug(folder), by_slug(folder, afresh=True)
    problems = [] if layout.is_archive(folder) else [f"{layout.MARKER}: it is missing; {_REBUILD}"]
    for slug, catalog in listed.items():
        problems += _problems(slug, catalog, opened[slug])
    problems += [f"{page}: it is missing or out of date; {_REBUILD}" for page in stale_pages(folder, listed)]
    return sum(not run.pruned for catalog in opened.values() for run in catalog.runs), problems


def _problems(slug: str, listed: Catalog, opened: Catalog) -> Iterator[str]:
    faults = [
        *(f"{run.path}: it is missing; restore it, or {_REBUILD}" for run in listed.runs if run.missing),
        *(f"{run.path}: {run.headline}" for run in opened.runs if run.verdict is None),
    ]
    yield from faults
    if not faults and _figures(listed) != _figures(opened):
        yield f"{layout.catalog_path(slug)}: it disagrees with the reports; {_REBUILD}"


def _figures(catalog: Catalog) -> object:
    """Without what differs between versions of reportgen."""
    runs = [
        replace(run, headline="", word="", tone="info", measured_differently=(), checks={}, free={})
        for run in catalog.runs
    ]
    return runs, {name: trend.values for name, trend in catalog.trends.items()}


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


def _write_acceptance(folder: Path, run: Run, acceptance: Acceptance) -> Run:
    write_atomically(folder / layout.acceptance_path(run.path), msgspec.json.encode(acceptance) + b"\n")
    return replace(run, accepted=acceptance)


def publish(
    folder: Path, catalogs: Mapping[str, Catalog], without: Collection[Run] = (), *, redraw: bool = False
) -> None:
    """Writes the catalogs and the pages, and forgets the runs `without`. To be called within `locked`."""
    gone = {run.path for run in without}
    catalogs = {
        slug: keeping(each, lambda run: run.path not in gone) for slug, each in sorted(catalogs.items())
    }
    try:
        for slug, catalog in catalogs.items():
            _write_catalog(folder, slug, catalog)
            _write_run_pages(folder, slug, catalog, None if redraw else _MOST_DRAWN_AT_ONCE)
        write_pages(folder, catalogs, redraw=redraw)
    except ReportgenError:
        if not without:
            raise
        # On a full disk, deleting is what makes room for the rest. The reports stand in for a catalog.
        for slug in {run.path.split("/")[1] for run in without}:
            _write_catalog(folder, slug, Catalog(slug))
        _delete_runs(folder, without)
        publish(folder, catalogs, redraw=redraw)
    _delete_runs(folder, without)


def _write_catalog(folder: Path, slug: str, catalog: Catalog) -> None:
    path, content = folder / layout.catalog_path(slug), msgspec.json.encode(catalog)
    if not catalog.runs:
        if read_catalog(folder, slug):
            delete(path)
        return
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    write_atomically(path, content)


def _write_run_pages(folder: Path, slug: str, catalog: Catalog, most: int | None) -> None:
    """A run that is kept as JSON gets a page for its links to open. The newest come first, up to `most` of them."""
    wanted = {
        layout.drawn_path(run.path): run
        for run in reversed(catalog.runs)
        if run.path.endswith(".json") and run.has_report and run.verdict
    }
    present = layout.drawn_pages(slug, names_in(folder / layout.RUNS / slug))
    for path in present - wanted.keys():
        with suppress(OSError):
            (folder / path).unlink()
    for path in [path for path in wanted if path not in present][:most]:
        # `verify` reports a damaged run. Its link leads to its JSON.
        with suppress(InputError):
            write_atomically(folder / path, draw_again(load_run(folder, wanted[path])).encode("utf-8"))


def _delete_runs(folder: Path, runs: Collection[Run]) -> None:
    for run in runs:
        delete(folder / run.path)
        delete(folder / (run.path + layout.PRUNED))
        delete(folder / layout.acceptance_path(run.path))
    for emptied in {(folder / run.path).parent for run in runs}:
        with suppress(OSError):
            emptied.rmdir()


def delete(path: Path) -> None:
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
