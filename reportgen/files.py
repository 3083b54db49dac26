"""Finding inputs and writing outputs."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reportgen.core.redaction import last_parts
from reportgen.core.text import stored_name
from reportgen.core.wrappers import wrapper_problem
from reportgen.errors import InputError, ReportgenError, UsageError, did_you_mean, reason

_MOST_PEEKS = 200


def resolve(base: Path, typed: str) -> Path:
    """A path as typed in a config. A path with Windows backslashes also works on other systems."""
    path = base / os.path.expanduser(typed)  # noqa: PTH111  (Path.expanduser raises on an unknown user)
    if "\\" in typed and not os.path.lexists(path):
        return resolve(base, typed.replace("\\", "/")) if os.sep == "/" else path
    return path


def display_name(path: Path, base: Path) -> str:
    """How a report names a file: relative to `base`, or by the end of its path if it lies outside."""
    climbs = ".." in path.parts
    path, base = (Path(os.path.abspath(each)) for each in (path, base))  # noqa: PTH100  (keeps links)
    if path.is_relative_to(base):
        return stored_name(path.relative_to(base).as_posix())
    # In `../../name/file`, the folder is often somebody's home.
    branches_off = climbs and path.parent.parent in base.parents[1:]
    return stored_name("/".join([path.name] if branches_off else last_parts(path.parts)))


def display_names(paths: Iterable[Path], base: Path) -> dict[Path, str]:
    """Like `display_name`, but files that would share a name keep the folders that tell them apart."""
    by_name: dict[str, dict[Path, str]] = {}
    for path in paths:
        by_name.setdefault(display_name(path, base), {})[path] = os.path.abspath(path)  # noqa: PTH100
    names: dict[Path, str] = {}
    for name, alike in by_name.items():
        if len(set(alike.values())) == 1:
            names |= dict.fromkeys(alike, name)
        else:
            common = os.path.commonpath(list(alike.values()))
            names |= {path: display_name(Path(whole), Path(common)) for path, whole in alike.items()}
    return names


def natural_order(path: Path) -> list[str | int]:
    """A sort key that puts rank2 before rank10."""
    parts = re.split(r"([0-9]{1,18})", path.as_posix())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def find_files(base: Path, typed: Iterable[str], in_folder: Callable[[Path], bool], kind: str) -> list[Path]:
    """The files that paths, folders and globs name, each once.

    `in_folder` chooses among the files of a folder. `kind` is the word for them in messages, such as "trace".
    """
    found: dict[str, Path] = {}
    for text in typed:
        files: list[Path] = []
        try:
            for path in _matches(base, text):
                files += _folder_files(path, in_folder) if path.is_dir() else [path]
        except OSError as error:
            raise InputError(f"{display_name(resolve(base, text), base)}: {reason(error)}") from None
        if not files:
            hint = wrapper_hint(resolve(base, text).glob("*")) or "; check the path"
            raise InputError(f"{display_name(resolve(base, text), base)}: no {kind} is there{hint}")
        for path in sorted(files, key=natural_order):
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def wrapper_hint(paths: Iterable[Path]) -> str:
    """A clause about the first of these files that is an archive or a Git LFS pointer, or nothing."""
    with suppress(OSError):
        for path in sorted(paths)[:_MOST_PEEKS]:
            if problem := wrapper_problem(path):
                return f", but there is {path.name}: {problem}"
    return ""


def _matches(base: Path, typed: str) -> list[Path]:
    path = resolve(base, typed)
    if path.exists():
        return [path]
    if re.search(r"[*?[]", typed):
        pattern = path.relative_to(base) if path.is_relative_to(base) else path
        return [base / match for match in glob.glob(str(pattern), root_dir=base, recursive=True)]  # noqa: PTH207
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = did_you_mean(path.name, beside, cutoff=0.75) or "; check the path"
    raise InputError(f"{display_name(path, base)}: no such file or folder{hint}")


def _folder_files(folder: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    return [
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and not path.is_dir() and wanted(path)
    ]


def check_targets(targets: Iterable[Path | None], in_use: Mapping[Path, str]) -> None:
    """Refuses an output that would overwrite an input or another output. `in_use` says what each file is."""
    taken = {identity(path): what for path, what in in_use.items()}
    for target in filter(None, targets):
        if clash := "a folder" if target.is_dir() else taken.get(identity(target)):
            raise UsageError(f"{target} is {clash}; choose another path to write to")
        taken[identity(target)] = "named for two outputs"


def identity(path: Path) -> object:
    """The same for every spelling of one file: through a link, or in another case where that is ignored."""
    with suppress(OSError, ValueError):
        if (state := path.stat()).st_ino:
            return state.st_dev, state.st_ino
    return os.path.realpath(path)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Writes all of `content` or leaves the file as it was. With `durable`, this holds after a power cut too."""
    with _staged(path, content, durable):
        pass


def write_all_atomically(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are on disk, so a full disk does not leave a mixed set."""
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(_staged(path, content, durable=True))


@contextmanager
def _staged(path: Path, content: bytes, durable: bool) -> Iterator[None]:
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.tmp")
    try:
        if path.exists() and not path.is_file():
            # A pipe or /dev/stdout cannot be replaced, only written.
            with path.open("wb") as stream:
                stream.write(content)
            yield
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as stream:
            stream.write(content)
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        yield
        temporary.replace(target)
    except OSError as error:
        raise ReportgenError(
            f"{path}: cannot be written: {reason(error)}; fix that or choose another path"
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
