"""Where things lie in an archive, and which names are the archive's own."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from reportgen.errors import InputError, reason

ARCHIVE_UPGRADES: tuple[Callable[[Path], None], ...] = ()
"""Each brings an archive's folder from one format to the next. It runs under the lock, and may run twice."""
ARCHIVE_FORMAT = len(ARCHIVE_UPGRADES) + 1
MARKER = "reportgen-archive.json"
INDEX = "index.html"
LOCK = ".reportgen.lock"
RUNS = "runs"
CATALOGS = "catalogs"
DEFAULT_SERIES = "default"
PRUNED = ".pruned"
"""Follows the name of a deleted report, on the file that keeps its metrics and verdict."""

_PAGE_SIGNATURE = b'id="reportgen-archive"'
_DIGEST_LENGTH = 16
_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,79}")
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|com[0-9]|lpt[0-9]")
_REPORT = re.compile(
    r"(([0-9]{4}-[0-9]{2}-[0-9]{2})T([0-9]{2})([0-9]{2})([0-9]{2})Z(?:\.([0-9]{1,9}))?-([0-9a-f]{16}))\.(?:html|json)"
)


class ReportName(NamedTuple):
    """The parts of a stored report's name, in the order that runs are sorted by."""

    created: str
    turn: int
    """Orders runs that were built in the same second."""
    digest: str
    id: str


class _Marker(msgspec.Struct):
    format: int


def slug(series: str) -> str:
    """A folder name that is safe on every system and in a URL, and differs whenever the series does."""
    if len(series) <= 60 and _SLUG.fullmatch(series) and not _RESERVED_ON_WINDOWS.fullmatch(series):
        return series
    words = "-".join(re.findall("[a-z0-9]+", series[:200].lower()))[:40].rstrip("-") or "series"
    return f"{words}--{digest(series.encode('utf-8', 'surrogatepass'))}"


def is_slug(name: str) -> bool:
    return bool(_SLUG.fullmatch(name))


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:_DIGEST_LENGTH]


def data_digest(stored_json: bytes) -> str:
    """The same for a report and for its JSON."""
    return digest(msgspec.json.format(stored_json, indent=-1))


def moment(created: str) -> datetime:
    """Raises ValueError or OverflowError for what is not a time."""
    parsed = datetime.fromisoformat(created)
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def timestamp(when: datetime) -> str:
    return when.isoformat(timespec="seconds").replace("+00:00", "Z")


def run_id(created: str, turn: int, content: bytes) -> str:
    return f"{created.replace(':', '')}{f'.{turn}' if turn else ''}-{digest(content)}"


def parse_name(file_name: str) -> ReportName | None:
    """None for a file that the archive did not store."""
    if not (found := _REPORT.fullmatch(file_name)):
        return None
    created = f"{found[2]}T{found[3]}:{found[4]}:{found[5]}Z"
    try:
        datetime.fromisoformat(created)
    except ValueError:
        return None
    return ReportName(created, int(found[6] or 0), found[7], found[1])


def acceptance_path(report_path: str) -> str:
    return f"{report_path.rpartition('.')[0]}.accepted"


def drawn_path(json_path: str) -> str:
    """Of the page that is drawn for a run that was added as JSON."""
    return f"{json_path}.html"


def drawn_pages(series_slug: str, file_names: Iterable[str]) -> set[str]:
    """The paths of such pages, among the files of a series."""
    drawn = (
        name for name in file_names if name.endswith(".json.html") and parse_name(name.removesuffix(".html"))
    )
    return {f"{RUNS}/{series_slug}/{name}" for name in drawn}


def catalog_path(series_slug: str) -> str:
    return f"{CATALOGS}/{series_slug}.json"


def series_page_path(series_slug: str) -> str:
    return f"{RUNS}/{series_slug}/{INDEX}"


def is_foreign(page: Path) -> bool:
    """Whether a file is there that no archive wrote."""
    return _PAGE_SIGNATURE not in page_content(page) and page.exists()


def page_content(page: Path) -> bytes:
    try:
        return page.read_bytes()
    except OSError:
        return b""


def marker_content(archive_format: int) -> bytes:
    return msgspec.json.encode(_Marker(archive_format)) + b"\n"


def is_archive(folder: Path) -> bool:
    """Whether anything was ever stored there. Raises if this version must not touch it."""
    return format_of(folder) is not None


def format_of(folder: Path) -> int | None:
    """None where no archive is. Raises if it is newer than this version can read."""
    path = folder / MARKER
    try:
        stored_format = msgspec.json.decode(path.read_bytes(), type=_Marker).format
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{folder}: {reason(error)}; give the folder of an archive") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InputError(
            f"{path}: it is damaged; restore it, or delete it and run `reportgen archive rebuild`"
        ) from None
    if stored_format > ARCHIVE_FORMAT:
        raise InputError(
            f"{folder}: the archive has format {stored_format}, and this version reads up to format "
            f"{ARCHIVE_FORMAT}; upgrade reportgen"
        )
    return max(stored_format, 1)
