"""Chooses the reader for a file, and parses JSON, JSON Lines and YAML."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from reportgen.collectors.metrics.reading.nested import read_nested, read_records
from reportgen.collectors.metrics.reading.readings import Readings
from reportgen.collectors.metrics.reading.rows import read_rows
from reportgen.collectors.metrics.reading.spreadsheet import spreadsheet_table
from reportgen.collectors.metrics.reading.tools import read_data
from reportgen.collectors.metrics.sniff import LINES_SUFFIXES, TABLE_SUFFIXES, YAML_SUFFIXES, other_kind
from reportgen.core.decoding import decode_text
from reportgen.core.text import code, one_line
from reportgen.core.units import counted
from reportgen.core.wrappers import wrapper_problem_in
from reportgen.errors import reason


def read_file(path: Path, found: Readings) -> None:
    try:
        found.limits.check("loaded_bytes", path.stat().st_size, f"{found.name}: its size")
        content = path.read_bytes()
    except OSError as error:
        raise found.error(reason(error)) from None
    problem, text = _packed(content, path), decode_text(content)
    del content
    if problem := problem or other_kind(text):
        raise found.error(problem)
    suffix = path.suffix.lower()
    looks_like_json = suffix not in TABLE_SUFFIXES and bool(re.match(r"\s*[{[]", text))
    try:
        if suffix in YAML_SUFFIXES:
            _read_yaml(text, found)
        elif suffix in LINES_SUFFIXES and not re.match(r"\s*\[", text):
            _read_lines(text, found)
        elif suffix == ".json" or looks_like_json:
            _read_json(text, found)
        else:
            table = spreadsheet_table(text, found)
            del text  # It is as large as the table.
            read_rows(table, found)
    except RecursionError:
        raise found.error("its lists and dicts are nested too deeply to be read") from None


def _packed(content: bytes, path: Path) -> str | None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        return "it is a workbook; save the sheet as CSV"
    is_gzip = content.startswith(b"\x1f\x8b")
    return wrapper_problem_in(content, path.name) or (
        "it is compressed; unpack it with `gunzip`" if is_gzip else None
    )


def _read_json(text: str, found: Readings) -> None:
    found.format = "JSON"
    try:
        data = json.loads(text, object_pairs_hook=lambda pairs: _unique(pairs, found))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and "\n" not in text[: error.pos].strip():
            return _read_lines(text, found)
        advice = _json_advice(text, error)
        raise found.error(
            f"not valid JSON ({error.msg.removesuffix(' at')}); {advice}", error.lineno
        ) from None
    except ValueError:
        raise found.error("it holds a number with thousands of digits") from None
    return read_data(data, found)


def _json_advice(text: str, error: json.JSONDecodeError) -> str:
    rest = text[error.pos : error.pos + 200].strip()
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
        return "the file is cut off"
    if rest.startswith(("//", "/*", "#", "```")):
        return "JSON has no comments, so remove that line"
    if rest.startswith("'"):
        return "JSON needs double quotes, so write it with json.dump and not with print"
    if rest.lstrip(", \r\n\t").startswith(("}", "]")):
        return "remove the comma before the closing bracket"
    return f"see column {error.colno}"


def _unique(pairs: list[tuple[Any, Any]], found: Readings) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping and mapping[key] != value:
            raise found.error(f'the key "{one_line(key, 80)}" has two different values; remove one of them')
        mapping[key] = value
    return mapping


def _read_lines(text: str, found: Readings) -> None:
    found.format = "JSON Lines"
    damaged: list[int] = []

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        # Not splitlines(), which also splits at characters that a JSON string may hold.
        for number, line in enumerate(text.split("\n" if "\n" in text else "\r"), 1):
            if line := line.strip().lstrip("\ufeff"):
                try:
                    record = json.loads(line)
                except ValueError:
                    record = None
                if isinstance(record, dict):
                    yield number, record
                else:
                    damaged.append(number)

    read_records(records(), found, place="line")
    if damaged and not found.by_name:
        raise found.error('not JSON Lines; each line must be one object, such as {"loss": 0.5}', damaged[0])
    if damaged:
        more = f" {counted(len(damaged) - 1, 'more line')} could not be read." if damaged[1:] else ""
        message = f"Line {damaged[0]:,} of {code(found.name)} is cut off or is not a JSON object.{more}"
        remedy = "Check that the job finished, and that only one process writes the file."
        found.report("error", "unreadable", message, remedy, figure=f"Line {damaged[0]:,}")


def _read_yaml(text: str, found: Readings) -> None:
    """From the parser's nodes: no tag can run code, and `1e-5` is a number although PyYAML reads it as text."""
    found.format = "YAML"
    nodes = 0

    def plain(node: yaml.Node) -> Any:
        nonlocal nodes
        nodes += 1
        # Only aliases can make more values than the file has characters.
        found.limits.check("config_nodes", nodes - len(text), f"{found.name}: what its aliases expand to")
        if ":python/object" in node.tag:
            advice = "write it as a plain number, with float(value)"
            raise found.error(f"a value is a Python object; {advice}", node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        own = _unique([(str(plain(key)), plain(value)) for key, value in node.value], found)
        merged = own.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            own = inherited | own if isinstance(inherited, dict) else own
        return own

    try:
        documents = [plain(node) for node in yaml.compose_all(text.replace("\u00a0", " "), yaml.BaseLoader)]
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise found.error(f"not valid YAML ({one_line(str(problem), 200)})", mark and mark.line + 1) from None
    documents = [document for document in documents if document]
    read_nested(documents[0] if len(documents) == 1 else documents, found)
