"""Rewrites the reference at the end of docs/config.md from the schema: python -m tools.config_reference"""

import json
from collections.abc import Iterator
from pathlib import Path

from reportgen.config.schema import Schema, config_schema

PAGE = Path(__file__).parent.parent / "docs" / "config.md"
_MARK = "<!-- The rest is written by `python -m tools.config_reference`. -->\n"
_NAMES = {"integer": "whole number", "boolean": "true or false", "object": "mapping", "string": "text"}


def current_page() -> str:
    schema = config_schema()
    shared = schema["properties"]["sections"]["items"]["properties"]
    top = {key: value for key, value in schema["properties"].items() if key != "sections"}
    tables = [
        _table("Top-level keys", {"properties": top}),
        _table("Keys of every section", {"properties": shared, "required": ["collector"]}),
    ]
    for name, options in schema["$defs"].items():
        own = {key: value for key, value in options["properties"].items() if key not in shared}
        tables.append(_table(f"Keys of a [{name}]({name}.md) section", options | {"properties": own}))
    return PAGE.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK + "".join(tables)


def _table(title: str, struct: Schema) -> str:
    return f"\n## {title}\n\n| key | takes | default | meaning |\n|---|---|---|---|\n" + "".join(
        _rows(struct)
    )


def _rows(struct: Schema, prefix: str = "") -> Iterator[str]:
    for key, schema in struct["properties"].items():
        default = "required" if key in struct.get("required", ()) else _default(schema)
        cells = [f"`{prefix}{key}`", _takes(schema), default, _meaning(schema)]
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"
        if inner := _inner_struct(schema):
            yield from _rows(inner, f"{prefix}{key}.")


def _meaning(schema: Schema) -> str:
    return str(schema.get("description") or schema["anyOf"][0]["description"])


def _default(schema: Schema) -> str:
    value = schema.get("default")
    if isinstance(value, int) and value >= 1 << 20 and value % (1 << 20) == 0:
        return f"{value >> 30} GiB" if value % (1 << 30) == 0 else f"{value >> 20} MiB"
    return "" if value in (None, {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _inner_struct(schema: Schema) -> Schema | None:
    if "properties" in schema:
        return schema
    return next(filter(None, map(_inner_struct, schema.get("anyOf", ()))), None)


def _takes(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if choices := schema.get("anyOf"):
        if choices[-1].get("title"):
            return str(choices[-1]["title"])
        if choices[0].get("type") == "array":
            return f"one or a list: {_takes(choices[0]['items'])}"
        # The schema lets any value be a variable, and null stands for the default.
        plain = [each for each in choices if each.get("type") != "null" and each.get("pattern") != r"\$\{"]
        return " or ".join(map(_takes, plain))
    kind = schema.get("type", "anything")
    return "text" if isinstance(kind, list) else "list" if kind == "array" else _NAMES.get(kind, kind)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
