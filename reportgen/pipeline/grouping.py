"""Turns the recognised files into config sections: which files go together, under which id and title."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from reportgen.collector import FileGroup, Recognised
from reportgen.core.registry import AnyCollector
from reportgen.errors import InputError
from reportgen.files import display_name

KindAndGroup = tuple[str, FileGroup]


def groups_of(collector: AnyCollector, found: Recognised) -> Sequence[FileGroup]:
    if collector.group_files:
        return collector.group_files(found)
    groups = []
    for files in found.by_folder().values():
        by_typed = {found.typed(path): path for path in files}
        for options in collector.sections_for(list(by_typed)):
            own = [by_typed[key] for text in _texts(options) if (key := text.removeprefix("./")) in by_typed]
            groups.append(FileGroup(own or files, options))
    return groups


def sections_from(
    groups: Sequence[KindAndGroup],
    collectors: Mapping[str, AnyCollector],
    found: Recognised,
    searched: set[Path],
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
