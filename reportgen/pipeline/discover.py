"""Makes config sections from paths, by recognising each file's content. The time is linear in the files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from reportgen.collector import FileGroup, Recognised
from reportgen.core.registry import AnyCollector, working_collectors
from reportgen.core.stored import is_stored_report
from reportgen.core.text import and_more, code
from reportgen.core.units import counted
from reportgen.core.wrappers import wrapper_problem
from reportgen.errors import InputError, reason
from reportgen.files import display_name, find_files, natural_order, wrapper_hint
from reportgen.model import Finding

_SKIPPED_FOLDERS = {"node_modules", "__pycache__", "site-packages", "venv"}
_REPORT_SUFFIXES = (".html", ".htm", ".json")
# Such files are named first, because they are the most likely to have been meant as inputs.
_DATA_SUFFIXES = {".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".mlir", ".pickle"}
_MOST_NAMED = 5

Collectors = Mapping[str, AnyCollector]
KindAndGroup = tuple[str, FileGroup]


def discover(paths: Sequence[str], base: Path) -> list[dict[str, object]]:
    """A file that is named must be recognised. A folder may also hold files of no known kind."""
    collectors = working_collectors()
    files_of = {typed: _files(typed) for typed in paths}
    files = list(dict.fromkeys(path for each in files_of.values() for path in each))
    named = frozenset(Path(typed) for typed in paths if Path(typed).is_file())
    # If the only input is damaged, an error that says why is more use than a report of one failed section.
    keep_damaged = len(paths) > 1 or not named

    groups: list[KindAndGroup] = []
    taken: set[Path] = set()
    for fallback in (False, True):
        asked = {name: each for name, each in collectors.items() if each.fallback == fallback}
        left = _unclaimed(files, taken, groups, named) if asked else []
        for name, own in _by_kind(left, asked, keep_damaged).items():
            taken.update(own)
            groups += [(name, group) for group in _groups_of(asked[name], Recognised(own, base, named))]

    # A collector can pass over a file that it recognised, such as a model's config.json.
    taken = {path for _, group in groups for path in group.files} | (taken & named)
    for typed, found in files_of.items():
        if taken.isdisjoint(found):
            why = _why_not(Path(typed), collectors) if Path(typed) in named else _nothing(found, collectors)
            raise InputError(f"{typed}: {why}")
    folders = {path.parent for typed in paths if Path(typed).is_dir() for path in files_of[typed]}
    return _sections_from(groups, collectors, Recognised(files, base, named), folders)


def passed_over(paths: Sequence[str], read: Iterable[Path]) -> tuple[Finding, ...]:
    """Names the files under `paths` that are not among those `read`."""
    left = {os.path.realpath(path): path for typed in paths for path in _files(typed)}
    for path in read:
        left.pop(os.path.realpath(path), None)
    # An earlier report is left out, so that building twice gives the same result.
    files = [
        path
        for path in left.values()
        if path.suffix.lower() not in _REPORT_SUFFIXES or not is_stored_report(path)
    ]
    if not files:
        return ()
    files.sort(key=lambda path: _DATA_SUFFIXES.isdisjoint(path.suffixes))
    names = [code(display_name(path, Path.cwd())) for path in files]
    message = f"No section reads {counted(len(files), 'file')}: {and_more(names, _MOST_NAMED)}."
    remedy = "If one of them is an input, give its own path. It is then read, or refused with the reason."
    return (Finding("info", "quick.passed_over", "files", message, remedy, completeness=True),)


def title_for(paths: Sequence[str]) -> str:
    return and_more(list(dict.fromkeys(Path(path).resolve().name for path in paths)), 3)


def _files(typed: str) -> list[Path]:
    if Path(typed).is_dir():
        return list(_walk(Path(typed)))
    return find_files(Path(), [typed], Path.is_file, "file")


def _walk(folder: Path) -> Iterator[Path]:
    """Also yields each folder that it cannot search or that a link leads out to, so that the report names it."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        names += [name for name in folders if _is_closed(Path(parent, name), folder)]
        yield from sorted((Path(parent, name) for name in names if name[0] != "."), key=natural_order)


def _is_closed(path: Path, top: Path) -> bool:
    return not (os.access(path, os.R_OK) and path.resolve().is_relative_to(top.resolve()))


def _unclaimed(
    files: Iterable[Path], taken: set[Path], groups: Iterable[KindAndGroup], named: frozenset[Path]
) -> list[Path]:
    claimed = {path for _, group in groups for path in group.claims}
    return [
        path
        for path in files
        if path not in taken and (path in named or not claimed or claimed.isdisjoint([path, *path.parents]))
    ]


def _by_kind(files: Iterable[Path], collectors: Collectors, keep_damaged: bool) -> dict[str, list[Path]]:
    by_kind: dict[str, list[Path]] = {}
    for path in files:
        if name := _kind(path, collectors) or (keep_damaged and _suspected_kind(path, collectors)):
            by_kind.setdefault(name, []).append(path)
    return by_kind


def _kind(path: Path, collectors: Collectors) -> str | None:
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises where the folder cannot be read)
        return None
    for name, collector in collectors.items():
        try:
            if collector.recognise and collector.recognise(path):
                return name
        except (OSError, InputError):
            continue
    return None


def _suspected_kind(path: Path, collectors: Collectors) -> str | None:
    if path.exists() and not path.is_file():
        return None
    return next((name for name, each in collectors.items() if each.suspect and each.suspect(path)), None)


def _nothing(files: Sequence[Path], collectors: Collectors) -> str:
    return f"nothing there is an input of a known kind ({', '.join(collectors)}){wrapper_hint(files)}"


def _why_not(path: Path, collectors: Collectors) -> str:
    try:
        with path.open("rb") as stream:
            empty = not stream.read(1)
    except OSError as error:
        return reason(error)
    if empty:
        return "the file is empty"
    if problem := wrapper_problem(path):
        return problem
    if path.suffix == ".py":
        return (
            f"a model's code is run only when asked; use `reportgen fusion --model {path}:NAME`, or a config"
        )
    if path.suffix in (".yaml", ".yml"):
        return f"for a config use `reportgen build {path}`"
    return f"its content is of no known kind ({', '.join(collectors)}); name its collector in a config to learn why"


def _groups_of(collector: AnyCollector, found: Recognised) -> Sequence[FileGroup]:
    if collector.group_files:
        return collector.group_files(found)
    groups = []
    for files in found.by_folder().values():
        by_typed = {found.typed(path): path for path in files}
        for options in collector.sections_for(list(by_typed)):
            own = [by_typed[key] for text in _texts(options) if (key := text.removeprefix("./")) in by_typed]
            groups.append(FileGroup(own or files, options))
    return groups


def _sections_from(
    groups: Sequence[KindAndGroup], collectors: Collectors, found: Recognised, searched: set[Path]
) -> list[dict[str, object]]:
    """`found` holds every file that was looked at, and `searched` the folders that were searched whole."""
    of_kind = Counter(name for name, _ in groups)
    sharers = Counter((name, folder) for name, group in groups for folder in _folders(group))
    sources = Counter((name, _source(group.files)) for name, group in groups)
    sections: list[dict[str, object]] = []
    for section_id, (name, group) in _with_ids(groups, found.files).items():
        collector = collectors[name]
        options = dict(group.options or {"path": [found.typed(path) for path in group.files]})
        # A folder that holds several sections of one kind cannot stand for any of them.
        if all(folder in searched and sharers[name, folder] == 1 for folder in _folders(group)):
            options = _with_folders(options, group, collector, found)
        source = _source(group.files)
        if sources[name, source] > 1:
            source = display_name(group.files[0], found.base) + (" and others" if group.files[1:] else "")
        if group.title or of_kind[name] > 1:
            options.setdefault("title", f"{collector.title}: {group.title or source}")
        sections.append({"id": section_id, "collector": name, "pair_by": "inputs", **options})
    return sections


def _with_ids(groups: Sequence[KindAndGroup], files: Sequence[Path]) -> dict[str, KindAndGroup]:
    """Numbers the sections of each collector folder by folder: `mlir`, `mlir-2`, `mlir-3`."""
    place = {folder: index for index, folder in enumerate(dict.fromkeys(path.parent for path in files))}
    numbers: Counter[str] = Counter()
    with_ids = {}
    for name, group in sorted(groups, key=lambda each: place.get(each[1].files[0].parent, len(place))):
        numbers[name] += 1
        with_ids[name if numbers[name] == 1 else f"{name}-{numbers[name]}"] = name, group
    return with_ids


def _texts(options: Mapping[str, object]) -> Iterable[str]:
    for value in options.values():
        yield from map(str, value if isinstance(value, list | tuple) else [value])


def _source(files: Sequence[Path]) -> str:
    """The file or folder that tells a section from others of its kind."""
    return files[0].name if len(files) == 1 else files[0].absolute().parent.name


def _folders(group: FileGroup) -> list[Path]:
    return list(dict.fromkeys(path.parent for path in group.files))


def _with_folders(
    options: dict[str, object], group: FileGroup, collector: AnyCollector, found: Recognised
) -> dict[str, object]:
    """Names the folders instead of their files, if the collector then reads exactly the same files."""
    listed, folders = options.get("path"), _folders(group)
    if not isinstance(listed, list | tuple) or len(listed) <= len(folders):
        return options
    with suppress(InputError, msgspec.ValidationError):
        own = {key: value for key, value in options.items() if key != "title"}
        trial = msgspec.convert(own | {"path": [str(each.absolute()) for each in folders]}, collector.options)
        if set(collector.inputs(trial, found.base)) == {path.absolute() for path in group.files}:
            typed = [found.typed(folder) for folder in folders]
            return options | {"path": typed[0] if len(typed) == 1 else typed}
    return options
