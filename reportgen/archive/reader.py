"""Reads an archive. The files in runs/ decide what it holds; a catalog only saves opening them."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.catalog import (
    catalog_of,
    name_of,
    read_catalog,
    sections_of_trends,
    series_of,
    with_entries,
)
from reportgen.archive.records import Acceptance, Catalog, Run
from reportgen.core.stored import Stored, decode_stored, read_bytes
from reportgen.core.text import one_line, stored_name
from reportgen.errors import InputError, UsageError, did_you_mean, reason
from reportgen.model import Document, Section

_SHORTEST_COMMIT = 4


def series_catalog(folder: Path, series: str | None) -> Catalog:
    """Raises `InputError` if the archive cannot be read."""
    layout.is_archive(folder)
    return read_series(folder, layout.slug(stored_name(series or layout.DEFAULT_SERIES)))


def load_run(folder: Path, run: Run) -> Document:
    """Raises `InputError` unless the report is there, byte for byte as it was added."""
    return _open_run(folder, run).document


def judged_sections(folder: Path, run: Run) -> tuple[Section, ...]:
    """Without their facts. Raises `InputError` unless its report, or what pruning kept of it, is whole."""
    if not run.pruned:
        return tuple(replace(section, data={}) for section in load_run(folder, run).sections)
    kept = read_catalog(folder, run.path.split("/")[1], run.path + layout.PRUNED)
    if not kept:
        raise InputError(f"{folder / run.path}{layout.PRUNED}: it is damaged; restore it, or delete it")
    return kept.sections or sections_of_trends(kept, run)


def find_run(runs: Sequence[Run], reference: str) -> Run | None:
    """The newest run that is `latest`, or whose id, date or commit starts with `reference`."""
    if reference == "latest":
        return runs[-1] if runs else None
    if len(reference) < _SHORTEST_COMMIT:
        return next((run for run in reversed(runs) if run.commit == reference), None)
    for is_meant in (
        lambda run: reference in (run.id, run.commit),
        lambda run: (run.commit or "").startswith(reference),
        lambda run: (
            len(reference) >= len("2026-01-31")
            and (run.id.startswith(reference) or run.created.startswith(reference))
        ),
    ):
        if found := next(filter(is_meant, reversed(runs)), None):
            return found
    return None


def read_all(folder: Path) -> list[Catalog]:
    """The series that have runs."""
    layout.is_archive(folder)
    return [catalog for catalog in by_slug(folder).values() if catalog.runs]


def by_slug(folder: Path, *, afresh: bool = False) -> dict[str, Catalog]:
    return {slug: read_series(folder, slug, afresh=afresh) for slug in series_slugs(folder)}


def select_series(folder: Path, series: str | None) -> list[Catalog]:
    """All of them, or the one that a user named."""
    catalogs = read_all(folder)
    if series is None:
        return catalogs
    if chosen := [catalog for catalog in catalogs if catalog.series == stored_name(series)]:
        return chosen
    hint = did_you_mean(series, (catalog.series for catalog in catalogs)) or "; see `reportgen archive list`"
    raise UsageError(f'{folder}: it has no series "{one_line(series, 100)}"{hint}')


def holds_an_archive(folder: Path) -> bool:
    """A folder that has lost its marker still counts while it holds reports."""
    return layout.is_archive(folder) or any(
        layout.parse_name(name.removesuffix(layout.PRUNED))
        for slug in series_slugs(folder)
        for name in names_in(folder / layout.RUNS / slug)
    )


def require_archive(folder: Path) -> None:
    if not holds_an_archive(folder):
        raise InputError(f"{folder}: no archive is there; check --dir, or start one with `archive add`")


def series_slugs(folder: Path) -> list[str]:
    names = names_in(folder / layout.RUNS)
    names += [name[:-5] for name in names_in(folder / layout.CATALOGS) if name.endswith(".json")]
    return sorted(set(filter(layout.is_slug, names)))


def read_series(folder: Path, slug: str, *, afresh: bool = False) -> Catalog:
    """The catalog, brought in line with the files. `afresh` opens every report instead."""
    catalog = (None if afresh else read_catalog(folder, slug)) or Catalog(slug)
    present = {f"{layout.RUNS}/{slug}/{name}" for name in names_in(folder / layout.RUNS / slug)}
    reports = {path.removesuffix(layout.PRUNED) for path in present}
    # An unreadable report is tried again, as it may have been restored, or reportgen upgraded.
    known = {run.path for run in catalog.runs if run.verdict}
    catalog = with_entries(
        catalog,
        (
            (_entry if path in present else _pruned_entry)(folder, slug, Run(name.id, path, name.created))
            for path in sorted(reports - known)
            if (name := layout.parse_name(path.rpartition("/")[2]))
        ),
    )
    return replace(catalog, runs=tuple(_as_on_disk(folder, run, present) for run in catalog.runs))


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208  (a Path for each of thousands of names is slow)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"{folder}: {reason(error)}; the archive must be readable") from None


def is_intact(folder: Path, run: Run) -> bool:
    try:
        return layout.digest(read_bytes(folder / run.path, "")) == name_of(run).digest
    except InputError:
        return False


def described(run: Run, stored: Stored) -> Run:
    """The run, with this report in its file."""
    digest = layout.data_digest(stored.json)
    return replace(run, bytes=len(stored.content), data_digest=digest, missing=False, pruned=False)


def _open_run(folder: Path, run: Run) -> Stored:
    path = folder / run.path
    content = read_bytes(path, "restore it, or run `reportgen archive rebuild` to go on without it")
    if layout.digest(content) != name_of(run).digest:
        raise InputError(
            f"{path}: it has changed since it was added; add the original again, or delete it and run "
            "`reportgen archive rebuild`"
        )
    return decode_stored(content, str(path))


def _entry(folder: Path, slug: str, run: Run) -> Catalog:
    try:
        stored = _open_run(folder, run)
    except InputError as error:
        return _unreadable(run, one_line(str(error).removeprefix(f"{folder / run.path}: "), 300))
    if layout.slug(series_of(stored.document)) != slug:
        return _unreadable(run, "it belongs to another series; add it again and delete this copy")
    return catalog_of(described(run, stored), stored.document)


def _pruned_entry(folder: Path, slug: str, run: Run) -> Catalog:
    kept = read_catalog(folder, slug, run.path + layout.PRUNED)
    if kept and [each.path for each in kept.runs] == [run.path]:
        return kept
    return _unreadable(run, f"its {layout.PRUNED} file is damaged; restore it, or delete it")


def _unreadable(run: Run, why: str) -> Catalog:
    return Catalog("", (replace(run, headline=why),))


def _as_on_disk(folder: Path, run: Run, present: set[str]) -> Run:
    path = layout.acceptance_path(run.path)
    accepted = _acceptance(folder / path) if path in present else None
    pruned = run.path not in present and run.path + layout.PRUNED in present
    return replace(run, accepted=accepted, missing=run.path not in present and not pruned, pruned=pruned)


def _acceptance(path: Path) -> Acceptance:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Acceptance)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # That the file is there is the decision. Its content only explains it.
        return Acceptance(date="")
