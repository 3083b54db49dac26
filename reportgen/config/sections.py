"""The `sections:` of a config, each checked against its own collector's options."""

from importlib.metadata import EntryPoint
from typing import Any

from yaml import Node, SequenceNode

from reportgen.config.reader import INVALID, Entry, Reader
from reportgen.config.settings import SectionConfig, SectionHead
from reportgen.core.registry import AnyCollector, installed, load_collector
from reportgen.errors import ReportgenError, did_you_mean
from reportgen.judge.throughput import ITEMS

_HEAD_KEYS = SectionHead.__struct_fields__
_NAMING_KEYS = {"id", "title", "note"}

Declared = dict[str, AnyCollector | None]
"""The id of every section, including sections with mistakes, and its collector if that is known."""


def read_sections(reader: Reader, entry: Entry | None) -> tuple[tuple[SectionConfig, ...], Declared]:
    if entry is None or not isinstance(entry.value, SequenceNode) or not entry.value.value:
        reader.mistake(
            entry.key if entry else reader.source.root,
            '"sections" must list at least one, such as `- {id: step, collector: kineto, path: trace.json}`',
        )
        return (), {}

    points = installed()
    sections = []
    declared: Declared = {}
    places: dict[str, str] = {}
    kinds: dict[str, str] = {}
    for node in entry.value.value:
        if (entries := reader.entries(node, "a section")) is None:
            continue
        name, collector = _collector(reader, node, entries, points)
        options = reader.struct(node, entries, collector.options, _HEAD_KEYS) if collector else INVALID
        # A collector's own option wins over a common key of that name, unless the key names the section.
        own = {"collector", *(collector.options.__struct_fields__ if collector else ())} - _NAMING_KEYS
        common = {key: entry for key, entry in entries.items() if key in _HEAD_KEYS and key not in own}
        head = reader.fields(common, SectionHead)
        section_id = head.pop("id", name or INVALID)
        if section_id in places:
            where = entries["id"].value if "id" in entries else node
            reader.mistake(
                where, f'duplicate section id "{section_id}" (first at {places[section_id]}); rename one'
            )
        elif section_id is not INVALID:
            place = places[section_id] = reader.source.place(node)
            kinds[section_id], declared[section_id] = name, collector
            if collector and options is not INVALID:
                per_step = _take_amounts(reader, entries, head, collector)
                sections.append(SectionConfig(section_id, name, collector, options, place, per_step, **head))

    for node, section_id, wanted in reader.section_references:
        if kinds.get(section_id) not in (wanted, ""):
            fitting = [other for other, kind in kinds.items() if kind == wanted]
            reader.mistake(
                node, f'no {wanted} section has the id "{section_id}"{did_you_mean(section_id, fitting)}'
            )
    return tuple(sections), declared


def _take_amounts(
    reader: Reader, entries: dict[str, Entry], head: dict[str, Any], collector: AnyCollector
) -> dict[str, int]:
    amounts = {item: n for item in ITEMS if isinstance(n := head.pop(f"{item}_per_step", None), int)}
    for key in () if collector.step_times else map("{}_per_step".format, amounts):
        reader.mistake(
            entries[key].key, f"{key} needs a step time, which this collector does not measure; remove it"
        )
    return amounts


def _collector(
    reader: Reader, node: Node, entries: dict[str, Entry], points: dict[str, EntryPoint]
) -> tuple[str, AnyCollector | None]:
    given = {key: entries[key] for key in ["collector"] if key in entries}
    typed = reader.fields(given, SectionHead).get("collector")
    choices = f"; the installed ones are {', '.join(points)}"
    if typed is None:
        misspelt = [
            key
            for name, (key, _) in entries.items()
            if name != "collector" and did_you_mean(name, ["collector"])
        ]
        if misspelt:
            reader.mistake(misspelt[0], f'unknown key "{misspelt[0].value}"; did you mean "collector"?')
        else:
            reader.mistake(node, f'"collector" is missing{choices}')
    elif typed is not INVALID:
        where = entries["collector"].value
        name = next((name for name in points if name.lower() == typed.strip().lower()), None)
        if name is None:
            reader.mistake(where, f'unknown collector "{typed}"{did_you_mean(typed, points) or choices}')
        else:
            try:
                return name, load_collector(points[name])
            except ReportgenError as error:
                reader.mistake(where, str(error))
    return "", None
