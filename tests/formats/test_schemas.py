"""A change to a stored field needs an upgrade step. docs/format.md gives the rules."""

import json
from typing import Literal

import msgspec
import pytest
from msgspec import defstruct

from reportgen.archive import layout
from reportgen.collector import stored_facts
from reportgen.core import stored
from reportgen.errors import ReportgenError
from reportgen.model import Record, Section
from reportgen.pipeline import archiving
from tests.archive.nights import document, fill, save
from tests.formats.fields import read_json
from tools.schemas import FOLDER, as_text, breaking_changes, path_of, schema_of, stored_types

each_kind = pytest.mark.parametrize("name", stored_types())


@each_kind
def test_no_stored_field_changed_without_an_upgrade(name):
    record, version = stored_types()[name]
    # The copy beside a format's fixtures still holds if someone edits the current one.
    for folder in (FOLDER, *FOLDER.parent.glob("format*/**/schemas")):
        if (path := path_of(name, version, folder)).exists():
            assert breaking_changes(read_json(path), schema_of(record)) == []


@each_kind
def test_the_schemas_are_current(name):
    record, version = stored_types()[name]
    path = path_of(name, version)
    assert path.exists() and path.read_text(encoding="utf-8") == as_text(schema_of(record)), (
        "run `python -m tools.schemas`"
    )


def _schema(*fields, **options):
    row = defstruct("Row", list(fields), **options)
    return schema_of(defstruct("Facts", [("rows", dict[str, tuple[row | None, ...]])]))


NAME, SIZE, KIND = ("name", str), ("size", int, 0), ("kind", Literal["a", "b"], "a")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ((("title", str), SIZE, KIND), "name was renamed or removed"),
        ((NAME, ("size_bytes", int, 0), KIND), "size was renamed or removed"),
        ((NAME, KIND), "size was renamed or removed"),
        ((NAME, ("size", int, 1), KIND), "size has another default"),
        ((NAME, ("size", int), KIND), "size has another default"),
        ((("name", int), SIZE, KIND), "name no longer takes str"),
        ((NAME, SIZE, ("kind", Literal["a"], "a")), "kind no longer takes 'b'"),
        ((NAME, ("count", int), SIZE, KIND), "count is new and has no default"),
    ],
)
def test_a_breaking_change_is_named(fields, problem):
    assert f"rows{{}}[].{problem}" in breaking_changes(_schema(NAME, SIZE, KIND), _schema(*fields))


def test_a_new_field_with_a_default_and_a_wider_type_break_nothing():
    wider = _schema(("name", str | None), SIZE, ("kind", Literal["a", "b", "c"], "a"), ("more", int, 0))
    assert breaking_changes(_schema(NAME, SIZE, KIND), wider) == []


def test_fields_that_are_stored_by_position_cannot_change_places():
    old, new = (
        _schema(*order, array_like=True) for order in ([("a", int), ("b", int)], [("b", int), ("a", int)])
    )
    assert breaking_changes(old, new)


class Renamed(Record, frozen=True):
    longest_ms: float = 0


UPGRADES = (
    lambda data: {"longest_us": data.pop("max_us")},
    lambda data: {"longest_ms": data["longest_us"] / 1000},
)


@pytest.mark.parametrize(
    ("version", "data"), [(1, {"max_us": 2500}), (2, {"longest_us": 2500}), (3, {"longest_ms": 2.5})]
)
def test_facts_take_the_upgrades_after_their_version_and_stay_as_stored(version, data):
    section = Section("a", "made", "ok", (), {}, (), dict(data), facts_version=version)
    assert stored_facts(section, Renamed, UPGRADES) == Renamed(2.5) and section.data == data


def test_damaged_facts_fail_an_upgrade_as_they_fail_a_decoder():
    with pytest.raises(msgspec.ValidationError, match=r"version 1.*max_us"):
        stored_facts(Section("a", "made", "ok", (), {}, (), {}), Renamed, UPGRADES)


def test_facts_of_a_newer_version_are_not_guessed_at():
    with pytest.raises(ReportgenError, match="newer version"):
        stored_facts(Section("a", "made", "ok", (), {}, (), {}, facts_version=4), Renamed, UPGRADES)


def test_a_document_of_an_older_format_takes_its_upgrades(monkeypatch):
    old = json.loads(msgspec.json.encode(document(1)))
    old["heading"] = old.pop("title")
    monkeypatch.setattr(
        stored, "UPGRADES", (*stored.UPGRADES, lambda data: data | {"title": data["heading"]})
    )
    monkeypatch.setattr(stored, "FORMAT", stored.FORMAT + 1)
    opened = stored.decode_document(json.dumps(old).encode(), "old.json")
    assert (opened.title, opened.format) == ("Nightly", old["format"] + 1)


def test_an_archive_of_an_older_format_is_upgraded_once_when_it_is_changed(tmp_path, monkeypatch):
    archive, upgraded, before = fill(tmp_path / "archive", [document(1)]), [], layout.ARCHIVE_FORMAT
    monkeypatch.setattr(layout, "ARCHIVE_UPGRADES", (*layout.ARCHIVE_UPGRADES, upgraded.append))
    monkeypatch.setattr(layout, "ARCHIVE_FORMAT", before + 1)
    for night in (2, 3):
        archiving.add(archive, save(tmp_path, night))
    assert (upgraded, layout.format_of(archive)) == ([archive], before + 1)
