"""Finds each section's counterpart in the baseline: by id, or for the sections of `quick` by their inputs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.core.text import shared_parts
from reportgen.model import Input, Section

_NO_REVISION = 0
"""No metric has this revision, so a baseline value that has it counts as measured differently."""
_MOST_PARTS = 6
# What differs between two runs of one job: TensorBoard's host, process and time, a date, or a long number.
_RUN_STAMP = re.compile(
    r"(?<=\.tfevents\.)[^/]*|[^/]*_\d+(?=\.\d{10,}\.pt\.trace)|\d{4}-\d\d-\d\d(?:[T_-][\d:-]{4,8})?|\d{6,}"
)

Key = Callable[[Input], Hashable]
Links = dict[str, list[Section]]
"""For the id of a section of this run, the baseline's sections that read the same inputs."""


class Pairing(NamedTuple):
    before: dict[str, Section]
    """The counterpart of each section that has one, by the section's id in this run."""
    removed: tuple[Section, ...]
    """The baseline's sections that this run does not have."""


def pair_sections(sections: Sequence[Section], earlier: Sequence[Section]) -> Pairing:
    links: Links = {}
    for collector in dict.fromkeys(section.collector for section in sections):
        new = [each for each in sections if each.collector == collector]
        old = [each for each in earlier if each.collector == collector]
        by_id = _link_by_id([each for each in new if each.pair_by == "id"], old)
        links |= by_id | _link_by_inputs(
            [each for each in new if each.pair_by != "id"], _unlinked(old, by_id)
        )
    uses = Counter(each.id for linked in links.values() for each in linked)
    before = {
        section.id: linked[0] if len(linked) == uses[linked[0].id] == 1 else _regrouped(linked)
        for section in sections
        if (linked := links.get(section.id))
    }
    return Pairing(before, tuple(_unlinked(earlier, links)))


def _unlinked(old: Sequence[Section], links: Links) -> list[Section]:
    taken = {each.id for linked in links.values() for each in linked}
    return [each for each in old if each.id not in taken]


def _regrouped(parts: Sequence[Section]) -> Section:
    """The counterpart of a section that was merged or split. Its figures cover other files, so none compares."""
    first = next((each for each in parts if each.status == "ok"), parts[0])
    return replace(
        first,
        metrics={name: replace(each, revision=_NO_REVISION, take="") for name, each in first.metrics.items()},
        breakdowns={key: replace(each, revision=_NO_REVISION) for key, each in first.breakdowns.items()},
        work=first.work and replace(first.work, revision=_NO_REVISION),
        findings=tuple({(f.code, f.subject): f for each in parts for f in each.findings}.values()),
        conditions={},
        curves={},
    )


def _link_by_id(new: Sequence[Section], old: Sequence[Section]) -> Links:
    """Sections that are left over on both sides were renamed, if their inputs tell which is which."""
    old_by_id = {each.id: each for each in old}
    links = {each.id: [old_by_id[each.id]] for each in new if each.id in old_by_id}
    links |= _link_by_inputs([each for each in new if each.id not in links], _unlinked(old, links))
    new_left, old_left = [each for each in new if each.id not in links], _unlinked(old, links)
    if len(new_left) == len(old_left) == 1:
        return links | {new_left[0].id: old_left}
    for section in new:
        if section.id in links:
            added = _paths(section) - _paths(links[section.id][0])
            links[section.id] += [each for each in old_left if each.inputs and _paths(each) <= added]
    return links


def _paths(section: Section) -> set[str]:
    return {file.path for file in section.inputs}


def _link_by_inputs(new: Sequence[Section], old: Sequence[Section]) -> Links:
    """Tries the surest sign first. A section that no sign fits is not compared, which is better than a guess."""
    links: Links = {}
    if not (new and old):
        return links
    for key in (_path, _unstamped_path):
        links |= _new_links(new, old, links, key, key)
    if not links:
        # No path is the same, so the inputs lie in another folder, such as one for each night.
        for new_key, old_key in _keys_without_top_folder(new, old):
            links |= _new_links(new, old, links, new_key, old_key)
    links |= _new_links(new, old, links, _content, _content)
    # The files of a folder of dumps change from run to run. A single file with a new name may be another model.
    several = [each for each in new if len(each.inputs) > 1]
    by_folder = _new_links(new, old, links, _folder, _folder)
    links |= {each.id: by_folder[each.id] for each in several if each.id in by_folder}
    return links or ({new[0].id: [old[0]]} if len(new) == len(old) == 1 else {})


def _new_links(
    new: Sequence[Section], old: Sequence[Section], known: Links, new_key: Key, old_key: Key
) -> Links:
    """Links sections that have no link yet, through each key that only one section on either side has."""
    free = {each.id: index for index, each in enumerate(_unlinked(old, known))}
    old_owners = _sole_owners(old, old_key)
    found: dict[str, dict[str, Section]] = defaultdict(dict)
    for key, section in _sole_owners(new, new_key).items():
        if section.id not in known and (owner := old_owners.get(key)) and owner.id in free:
            found[section.id][owner.id] = owner
    return {
        section_id: sorted(owners.values(), key=lambda each: free[each.id])
        for section_id, owners in found.items()
    }


def _sole_owners(sections: Sequence[Section], key: Key) -> Mapping[Hashable, Section]:
    owners: dict[Hashable, dict[str, Section]] = defaultdict(dict)
    for section in sections:
        for file in section.inputs:
            owners[key(file)][section.id] = section
    return {each: next(iter(own.values())) for each, own in owners.items() if each and len(own) == 1}


def _path(file: Input) -> str:
    return file.path


def _unstamped_path(file: Input) -> str:
    return _RUN_STAMP.sub("#", file.path)


def _content(file: Input) -> str:
    return file.sha256 if file.bytes else ""


def _folder(file: Input) -> str:
    """Files at the top are in no folder of their own, so that says nothing about them."""
    return _unstamped_path(file).rpartition("/")[0]


def _keys_without_top_folder(new: Sequence[Section], old: Sequence[Section]) -> Iterator[tuple[Key, Key]]:
    def last(count: int) -> Key:
        return lambda file: tuple(_unstamped_path(file).split("/")[-count:])

    def below_common_folder(sections: Sequence[Section]) -> Key:
        folders = [file.path.split("/")[:-1] for section in sections for file in section.inputs]
        common = shared_parts(folders)
        return lambda file: tuple(_unstamped_path(file).split("/")[common:])

    for count in range(_MOST_PARTS, 0, -1):
        yield last(count), last(count)
    yield below_common_folder(new), below_common_folder(old)
