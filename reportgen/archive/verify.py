"""Checks an archive against its reports. It changes nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.archive import layout
from reportgen.archive.reader import read_series, series_slugs
from reportgen.archive.records import Catalog
from reportgen.archive.store import Pages, require_archive

_REBUILD = "run `reportgen archive rebuild`"


class Verified(NamedTuple):
    runs: int
    problems: list[str]


def verify(pages: Pages, folder: Path) -> Verified:
    require_archive(folder)
    listed = {slug: read_series(folder, slug) for slug in series_slugs(folder)}
    opened = {slug: read_series(folder, slug, afresh=True) for slug in listed}
    problems = [] if layout.is_archive(folder) else [f"{layout.MARKER}: it is missing; {_REBUILD}"]
    for slug, catalog in listed.items():
        problems += _problems(slug, catalog, opened[slug])
    problems += [
        f"{page}: it is missing or out of date; {_REBUILD}" for page in pages.stale_pages(folder, listed)
    ]
    return Verified(sum(not run.pruned for catalog in opened.values() for run in catalog.runs), problems)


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
    runs = [replace(run, headline="", measured_differently=(), checks={}) for run in catalog.runs]
    return runs, {name: trend.values for name, trend in catalog.trends.items()}
