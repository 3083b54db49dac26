"""Small made-up runs."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from reportgen import Report
from reportgen.archive import layout
from reportgen.archive.catalog import series_of
from reportgen.archive.good_runs import in_commit_order
from reportgen.archive.reader import series_catalog
from reportgen.core.stored import to_json
from reportgen.model import FORMAT, Document, Metric, Section
from reportgen.pipeline import archiving

FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=UTC)
_MOST_WITH_PAGES = 100


def document(night, metrics=None, *, section="step", **changes):
    """Night 1 is 2026-01-01. `metrics` holds times, or whole Metrics."""
    measured = {
        name: value if isinstance(value, Metric) else Metric(value, "us", "lower", key=True)
        for name, value in (metrics or {"time_us": 1000}).items()
    }
    fields = {
        "format": FORMAT,
        "title": "Nightly",
        "generator": "reportgen 0.1.0",
        "created": f"{FIRST_NIGHT + timedelta(days=night - 1):%Y-%m-%dT%H:%M:%SZ}",
        "series": None,
        "commit": f"{night:04d}" + "c" * 36,
        "verdict": "pass",
        "sections": (Section(section, "made-up", "ok", (), measured, (), {}),),
    }
    return Document(**fields | changes)


def save(folder, night, metrics=None, *, suffix=".json", **changes):
    path = folder / f"night{night}-{len(list(folder.glob('night*')))}{suffix}"
    return Report(document(night, metrics, **changes)).save(path)


def fill(archive, documents):
    """The same archive as from adding each, with the index drawn once. Very many runs get no pages."""
    for each in documents:
        content = to_json(each)
        folder = archive / "runs" / layout.slug(series_of(each))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{layout.run_id(each.created, 0, content)}.json").write_bytes(content)
    is_large = len(list(archive.glob("runs/*/*.json"))) > _MOST_WITH_PAGES
    with patch.object(archiving, "_write_run_pages") if is_large else nullcontext():
        archiving.rebuild(archive)
    return archive


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".reportgen.lock"
    }


def list_runs(archive, series):
    """Those that were not pruned, oldest commit first."""
    return tuple(run for run in in_commit_order(series_catalog(archive, series).runs) if not run.pruned)
