"""The JSON Schema of a config, for editors and for the reference in the docs."""

from typing import Any

import msgspec
from msgspec import inspect as types

from reportgen.config.reader import struct_fields
from reportgen.config.settings import SectionHead, Settings
from reportgen.core.registry import working_collectors

Schema = dict[str, Any]

_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def config_schema() -> Schema:
    collectors = working_collectors()
    head = _struct(SectionHead)
    definitions = {}
    for name, collector in collectors.items():
        options = _struct(collector.options)
        definitions[name] = options | {
            "title": collector.title,
            "properties": head["properties"] | options["properties"],
        }
    section = {
        "type": "object",
        "required": ["collector"],
        "properties": head["properties"]
        | {"collector": head["properties"]["collector"] | {"enum": list(collectors)}},
        "allOf": [
            {"if": {"properties": {"collector": {"const": name}}}, "then": {"$ref": f"#/$defs/{name}"}}
            for name in collectors
        ],
    }
    settings = _struct(Settings)
    sections = {"description": "What to report on.", "type": "array", "minItems": 1, "items": section}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "reportgen config",
        **settings,
        "properties": settings["properties"] | {"sections": sections},
        "required": ["sections"],
        "$defs": definitions,
    }


def _struct(struct: type) -> Schema:
    properties = {}
    for field in struct_fields(struct):
        default = field.default
        has_default = default not in (msgspec.NODEFAULT, None, "", ())
        properties[field.encode_name] = _schema(field.type) | (
            {"default": msgspec.to_builtins(default)} if has_default else {}
        )
    return {
        "type": "object",
        "properties": properties,
        "required": [field.encode_name for field in struct_fields(struct) if field.required],
        "patternProperties": {"^x[-_]": {}},
        "additionalProperties": False,
    }


def _schema(kind: types.Type, unit: str | None = None) -> Schema:
    """msgspec's own schema would refuse what the reader accepts: `512 MiB`, `${N}`, one value for a list."""
    if isinstance(kind, types.Metadata):
        return _schema(kind.type, (kind.extra or {}).get("unit", unit)) | (kind.extra_json_schema or {})
    if isinstance(kind, types.UnionType):
        return {"anyOf": [_schema(choice, unit) for choice in kind.types]}
    if isinstance(kind, types.StructType):
        return _struct(kind.cls)
    if isinstance(kind, types.DictType):
        return {"type": "object", "additionalProperties": _schema(kind.value_type)}
    if isinstance(kind, types.TupleType):
        return {"type": "array", "prefixItems": [_schema(item) for item in kind.item_types], "items": False}
    if isinstance(kind, types.CollectionType):
        item = _schema(kind.item_type, unit)
        return {"anyOf": [{"type": "array", "items": item, "minItems": kind.min_length or 0}, item]}
    if isinstance(kind, types.IntType | types.FloatType):
        number: Schema = {"type": "integer" if isinstance(kind, types.IntType) else "number"}
        number |= {key: bound for name, key in _BOUNDS.items() if (bound := getattr(kind, name)) is not None}
        return {"anyOf": [number, {"type": "string", "title": f"quantity of {unit}"} if unit else _VARIABLE]}
    if isinstance(kind, types.LiteralType):
        return {"anyOf": [{"enum": list(kind.values)}, _VARIABLE]}
    if isinstance(kind, types.EnumType):
        return {"anyOf": [{"enum": [member.value for member in kind.cls]}, _VARIABLE]}
    if isinstance(kind, types.BoolType):
        return {"anyOf": [{"type": "boolean"}, _VARIABLE]}
    if isinstance(kind, types.StrType):
        pattern = {"pattern": rf"{kind.pattern}|\$\{{"} if kind.pattern else {}
        return {"type": ["string", "number"], **pattern}
    return {"type": "null"} if isinstance(kind, types.NoneType) else {}
