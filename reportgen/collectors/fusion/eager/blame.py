"""Turns a failure in a model's code into one line that names the place."""

import io
import logging
import re
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from reportgen.core.text import one_line

NameFile = Callable[[Path], str]
"""How a report names a file of the user's."""
_ABSOLUTE_FOLDER = re.compile(r"(?<![\w.:/])(?:[A-Za-z]:\\|/)(?:[^\s/\\'\"]+[/\\])+")
_INSTALLED = ("site-packages", "dist-packages")


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the long logs that torch prints about a failure, which we handle or report in one line."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def blame(error: BaseException, name_file: NameFile) -> str:
    """`net.py:12: TypeError: …`, at the innermost frame of the user's own code, or else of a library's."""
    frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((Path(error.filename), error.lineno))
    places = [(place_of(path, line, name_file), _path_in_package(path) is None) for path, line in frames]
    own = [place for place, is_own in places if place and is_own]
    place = (own or [place for place, _ in places if place] or [""])[-1]
    message = next((line for line in str(error).splitlines() if line.strip()), "")
    # A report names no folder of the machine that built it.
    message = one_line(_ABSOLUTE_FOLDER.sub("", message[:2000]).strip().rstrip("."), 240)
    return ": ".join(filter(None, (place, type(error).__name__, message)))


def place_of(path: Path, line: int | None, name_file: NameFile) -> str:
    """`net.py:12`, or nothing for a file of torch's, Python's or ours."""
    if package := _path_in_package(path):
        skipped = package.parts[0] in ("torch", "reportgen", "sympy", "click")
        return "" if skipped else f"{package.as_posix()}:{line}"
    is_own = path.is_file() and not _is_ours_or_pythons(path)
    return f"{one_line(name_file(path), 200)}:{line}" if is_own else ""


def _path_in_package(path: Path) -> Path | None:
    places = [place for place, part in enumerate(path.parts[:-1]) if part in _INSTALLED]
    return Path(*path.parts[places[-1] + 1 :]) if places else None


def _is_ours_or_pythons(path: Path) -> bool:
    return path.is_relative_to(Path(__file__).parents[2]) or path.is_relative_to(sysconfig.get_path("stdlib"))
