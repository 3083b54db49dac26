"""Records every stored field in tests/formats/schemas/: python -m tools.schemas

It refuses a change that would break stored data, until that change has an upgrade step.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec
from msgspec import inspect

FOLDER = Path(__file__).parent.parent / "tests" / "formats" / "schemas"
RETIRED = {"Breakdown.former_names", "Section.agrees_with_revision"}
"""Fields that stored reports can hold, and that need not be read any more. No page ever showed them."""


class Field(TypedDict):
    record: str
    """The class that declares it. Only its path is stored, so a class is free to change its name."""
    types: list[str]
    default: NotRequired[Any]


Schema = dict[str, Field]
"""By the path of a field, such as `kernels[].max_us`."""


def stored_types() -> dict[str, tuple[type, int]]:
    """Each kind of stored data, with its current version."""
    from reportgen.archive.layout import ARCHIVE_FORMAT
    from reportgen.archive.records import Catalog
    from reportgen.core.registry import working_collectors
    from reportgen.model import FORMAT, Document

    kinds = {"document": (Document, FORMAT), "archive": (Catalog, ARCHIVE_FORMAT)}
    return kinds | {
        name: (collector.facts, collector.facts_version)
        for name, collector in working_collectors().items()
        if collector.facts.__module__.startswith("reportgen.")
    }


def schema_of(record: type) -> Schema:
    return dict(_fields(inspect.type_info(record), "", ()))


def _fields(info: inspect.Type, path: str, parents: tuple[type, ...]) -> Iterator[tuple[str, Field]]:
    if not isinstance(info, inspect.StructType):
        for step, part in _parts(info):
            yield from _fields(part, path + step, parents)
    elif info.cls not in parents:
        for position, field in enumerate(info.fields):
            own = f"{path}.{position if info.array_like else field.encode_name}".removeprefix(".")
            described = Field(record=info.cls.__name__, types=sorted(set(_types(field.type))))
            if info.array_like:
                described["types"].append(f"field {field.name}")
            if not field.required:
                made = field.default_factory is not msgspec.NODEFAULT
                default = field.default_factory() if made else field.default
                described["default"] = json.loads(msgspec.json.encode(default))
            yield own, described
            yield from _fields(field.type, own, (*parents, info.cls))


def _parts(info: inspect.Type) -> list[tuple[str, inspect.Type]]:
    match info:
        case inspect.UnionType():
            return [("", each) for each in info.types]
        case inspect.Metadata():
            return [("", info.type)]
        case inspect.CollectionType():
            return [("[]", info.item_type)]
        case inspect.TupleType():
            return [(f"[{position}]", each) for position, each in enumerate(info.item_types)]
        case inspect.DictType():
            return [("{}", info.value_type)]
    return []


def _types(info: inspect.Type) -> Iterator[str]:
    """Everything that a value can be. A later version may allow more, never less."""
    if parts := _parts(info):
        yield from (step + name for step, part in parts for name in _types(part))
        if isinstance(info, inspect.DictType):
            yield from (f"key {name}" for name in _types(info.key_type))
    elif isinstance(info, inspect.LiteralType):
        yield from map(repr, info.values)
    else:
        yield type(info).__name__.removesuffix("Type").lower()


def breaking_changes(old: Schema, new: Schema) -> list[str]:
    """What data that was stored under `old` would lose, or get wrong, if it were read under `new`."""
    problems = []
    for path, field in old.items():
        if f"{field['record']}.{path.rpartition('.')[2]}" in RETIRED:
            continue
        if path not in new:
            problems.append(f"{path} was renamed or removed")
        elif lost := set(field["types"]) - set(new[path]["types"]):
            problems.append(f"{path} no longer takes {', '.join(sorted(lost))}")
        elif "default" in field and new[path].get("default", ...) != field["default"]:
            problems.append(f"{path} has another default")
    records = {path.rpartition(".")[0] for path in old}
    return problems + [
        f"{path} is new and has no default"
        for path, field in new.items()
        if path not in old and "default" not in field and path.rpartition(".")[0] in records
    ]


def path_of(name: str, version: int, folder: Path = FOLDER) -> Path:
    return folder / f"{name}.v{version}.json"


def as_text(schema: Schema) -> str:
    """A line for each field, so that a diff shows what changed."""
    lines = (f"{json.dumps(path)}: {json.dumps(field)}" for path, field in sorted(schema.items()))
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main() -> None:
    for name, (record, version) in stored_types().items():
        path, schema = path_of(name, version), schema_of(record)
        if path.exists() and (problems := breaking_changes(json.loads(path.read_bytes()), schema)):
            raise SystemExit(f"{name}: {'; '.join(problems)}. Add an upgrade step: see docs/format.md.")
        path.write_text(as_text(schema), encoding="utf-8")


if __name__ == "__main__":
    main()
