"""Writes the index, and a page for each series that the index does not show alone and whole."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from reportgen.archive import history, layout
from reportgen.archive.reader import names_in
from reportgen.archive.records import Catalog
from reportgen.core.version import __version__
from reportgen.files import write_atomically
from reportgen.outputs.assets import page_head
from reportgen.outputs.templating import environment
from reportgen.views.archive.series import Extent, Series, SeriesView, overview
from reportgen.views.kit import Detail
from reportgen.views.section import ui_macros
from reportgen.wording.summary import FAIL, MEASURED, PASS

LARGEST_INDEX_BYTES = 1_900_000
_INDEX = Extent(runs=1200, charts=240, charted_runs=1200, nights=400, links=3000)
_LEAST = Extent(runs=10, charts=3, charted_runs=30, nights=3, links=24)
_OWN_PAGE = Extent(runs=100_000, charts=2000, charted_runs=5000, nights=1000, links=6000)
_FEW_LINKS = 800
_MOST_SECTIONS = 24
_MOST_LISTED = 500


def write_pages(folder: Path, catalogs: Mapping[str, Catalog], *, redraw: bool = False) -> None:
    """By slug. A catalog without runs is a series that is gone."""
    everything = [
        Series(catalog, layout.drawn_pages(slug, names_in(folder / layout.RUNS / slug)))
        for slug, catalog in catalogs.items()
        if catalog.runs
    ]
    index, whole = _index(everything)
    paged = {each.slug: each for each in everything if len(everything) > 1 or not whole}
    for slug, each in paged.items():
        path = folder / layout.series_page_path(slug)
        if redraw or not _shows(path, [each.catalog]):
            write_atomically(path, _page([each], [SeriesView(each, _OWN_PAGE, "../../")], "../../"))
    write_atomically(folder / layout.INDEX, index)
    for slug in catalogs.keys() - paged.keys():
        if not layout.is_foreign(path := folder / layout.series_page_path(slug)):
            with suppress(OSError):
                path.unlink()


def stale_pages(folder: Path, catalogs: Mapping[str, Catalog]) -> Iterator[str]:
    held = {slug: catalog for slug, catalog in catalogs.items() if catalog.runs}
    if not _shows(folder / layout.INDEX, list(held.values())):
        yield layout.INDEX
    for slug, catalog in held.items():
        page = layout.series_page_path(slug)
        if (len(held) > 1 or (folder / page).exists()) and not _shows(folder / page, [catalog]):
            yield page


def _shows(page: Path, catalogs: Sequence[Catalog]) -> bool:
    return f'data-runs="{_fingerprint(catalogs)}"'.encode("ascii") in layout.page_content(page)


def _fingerprint(catalogs: Sequence[Catalog]) -> str:
    """It stands at the very end of a page, so one that is cut off lacks it."""
    runs = [
        (run.path, run.verdict, run.accepted, not run.has_report) for each in catalogs for run in each.runs
    ]
    return layout.digest(msgspec.json.encode(runs))


def _index(everything: list[Series]) -> tuple[bytes, bool]:
    """The page, and whether it leaves nothing out. Series share its size; the failing come first."""
    newest_first = sorted(everything, key=lambda each: each.catalog.runs[-1].created, reverse=True)
    shown = sorted(newest_first, key=lambda each: each.head.verdict == "pass")[:_MOST_SECTIONS]
    runs = _share([len(each.catalog.runs) for each in shown], _INDEX.runs)
    charts = _share([len(each.catalog.trends) for each in shown], _INDEX.charts)
    nights, links = (most // max(len(shown), 1) for most in (_INDEX.nights, _INDEX.links))
    extent = Extent(runs, charts, runs, max(nights, _LEAST.nights), links)
    while True:
        views = [SeriesView(each, extent) for each in shown]
        page = _page(everything, views, "")
        if len(page) <= LARGEST_INDEX_BYTES or not shown:
            return page, bool(views) and all(view.whole for view in views)
        if _smaller(extent) == extent:
            shown = shown[: len(shown) // 2]
        extent = _smaller(extent)


def _share(needs: list[int], total: int) -> int:
    """The most that each may have, when those that need less leave the rest to the others."""
    for served, need in enumerate(sorted(needs)):
        if need * (len(needs) - served) > total:
            return total // (len(needs) - served)
        total -= need
    return max(needs, default=0)


def _smaller(extent: Extent) -> Extent:
    """Links that only readers without scripts need go first. Old runs go before any metric does."""
    if extent.links > _FEW_LINKS:
        return extent._replace(links=_FEW_LINKS)
    halved = Extent(*(max(most // 2, least) for most, least in zip(extent, _LEAST, strict=True)))
    return halved._replace(charts=extent.charts) if extent.charted_runs > _LEAST.charted_runs else halved


def _page(everything: Sequence[Series], views: Sequence[SeriesView], root: str) -> bytes:
    jinja = environment()
    shown = [view.series for view in views]
    listed = [*shown, *(each for each in everything if each not in shown)]
    table = overview(listed[:_MOST_LISTED], shown)
    failing = sum(each.head.verdict != "pass" for each in everything)
    unchecked = sum(each.head.state.word == MEASURED.word for each in everything)
    page = jinja.get_template("archive/index.html").render(
        page_head(["archive"]),
        views=views,
        everything=everything,
        failing=failing,
        unchecked=unchecked,
        state=FAIL if failing else MEASURED if unchecked else PASS,
        overview=table,
        root=root,
        fingerprint=_fingerprint([each.catalog for each in everything]),
        generator=f"reportgen {__version__}",
        ui_for=lambda prefix: ui_macros(jinja, prefix, Detail(table_rows=_OWN_PAGE.runs)),
        history=history,
        own_page=layout.series_page_path,
    )
    return page.encode("utf-8")
