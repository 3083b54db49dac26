"""The operations on an archive, joined to the views that draw its pages."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from reportgen.archive import prune as pruning
from reportgen.archive import store
from reportgen.archive import verify as verifying
from reportgen.archive.records import Catalog
from reportgen.files import write_atomically
from reportgen.pipeline.run_pages import write_run_pages
from reportgen.views.archive import pages

# Keeps a change quick in an archive of many JSON runs that have no page yet. `rebuild` draws them all.
_MOST_DRAWN_AT_ONCE = 10


class _Pages:
    def write_pages(self, folder: Path, catalogs: Mapping[str, Catalog], *, redraw: bool = False) -> None:
        write_run_pages(folder, catalogs, None if redraw else _MOST_DRAWN_AT_ONCE)
        pages.write_pages(folder, catalogs, redraw=redraw)

    def stale_pages(self, folder: Path, catalogs: Mapping[str, Catalog]) -> Iterator[str]:
        return pages.stale_pages(folder, catalogs)


def add(folder: Path, report: Path) -> store.Added:
    return add_all(folder, [report])[0]


add_all = partial(store.add, _Pages())
accept = partial(store.accept, _Pages())
rebuild = partial(store.rebuild, _Pages())
prune = partial(pruning.prune, _Pages())
verify = partial(verifying.verify, _Pages())


def add_page(folder: Path, page: str) -> store.Added:
    """For a report that was just built, and that may have no file."""
    with TemporaryDirectory(prefix="reportgen-") as scratch:
        write_atomically(path := Path(scratch, "report.html"), page.encode("utf-8"), durable=False)
        return add(folder, path)
