"""The time, commit and CI run of a report. No other environment variable gets into a report."""

import os
import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlsplit

from reportgen.core.text import one_line
from reportgen.errors import UsageError
from reportgen.model import Provenance

_COMMIT = (
    "REPORTGEN_COMMIT",
    "GITHUB_SHA",
    "CI_COMMIT_SHA",
    "GIT_COMMIT",
    "BUILDKITE_COMMIT",
    "CIRCLE_SHA1",
    "BUILD_SOURCEVERSION",
    "GIT_SHA",
)
_RUN = ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_NUMBER", "CIRCLE_BUILD_NUM", "BUILD_NUMBER")
_RUN_URL = ("CI_PIPELINE_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")
_GITHUB_URL = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")

VARIABLES = frozenset(_COMMIT + _RUN + _RUN_URL + _GITHUB_URL)


def created() -> str:
    epoch = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        moment = datetime.fromtimestamp(int(epoch), UTC) if epoch else datetime.now(UTC)
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f'SOURCE_DATE_EPOCH is "{epoch}"; set it to seconds since 1970, or unset it'
        ) from None
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def commit() -> str | None:
    return _first(_COMMIT)


def provenance(versions: Mapping[str, str]) -> Provenance:
    return Provenance({"python": platform.python_version(), **versions}, _first(_RUN), _run_url())


def _first(names: tuple[str, ...]) -> str | None:
    return next((one_line(value, 500) for name in names if (value := os.environ.get(name, "").strip())), None)


def _run_url() -> str | None:
    github = [_first((name,)) for name in _GITHUB_URL]
    url = "{}/{}/actions/runs/{}".format(*github) if all(github) else _first(_RUN_URL)
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    if parts.scheme not in ("http", "https"):
        return None
    return parts._replace(query="", fragment="").geturl()
