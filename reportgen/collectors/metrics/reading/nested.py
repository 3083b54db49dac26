"""Reads the dicts and lists of JSON, YAML or Python. Nested keys are joined by dots."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from reportgen.collectors.metrics.names import (
    is_clock,
    is_sampled,
    is_training_loss,
    is_unit_of,
    joined,
    named,
    plain_name,
)
from reportgen.collectors.metrics.reading.cells import Value, read_text_value
from reportgen.collectors.metrics.reading.gaps import is_logged_now_and_then
from reportgen.collectors.metrics.reading.readings import Reading, Readings, Run
from reportgen.collectors.metrics.reading.roles import LABEL_NAMES, STEP_NAMES, SWEPT_NAMES, is_repeat
from reportgen.collectors.metrics.reading.rows import read_rows
from reportgen.collectors.metrics.reading.table import MISSING, GrowingTable, Numbers, Table, column_of

_SERVER_KEYS = ("server_info", "server_args")
"""SGLang adds its server's whole state to each result, with ports and seeds that differ in every run."""
_WANDB_KEYS = {"path", "sha256", "count", "bins", "packedBins", "ncols", "filenames", "artifact_path"}
_AS_LONG_BY_CHANCE = 4
_MOST_POSITIONS = 100
"""A longer list in a row is not given a name for each item."""
_LONG_LIST = "It is a long list in a row, and its name does not say that it holds samples."

Records = Iterable[tuple[int, dict[Any, Any]]]


def read_nested(data: Any, found: Readings, name: str = "", depth: int = 1, unit: str = "") -> None:
    found.limits.check("nesting", depth, f"{found.name}: its nesting")
    if why := _why_no_numbers(name, data):
        found.left_out[name] = why
    elif records := _as_records(data, found):
        read_records(enumerate(records, 1), found, name)
    elif isinstance(data, dict):
        _read_dict(data, found, name, depth)
    elif not isinstance(data, list):
        _read_values([data], found, name, unit)
    elif any(isinstance(item, dict) for item in data):
        for index, item in enumerate(data):
            read_nested(item, found, joined(name, index), depth + 1)
    elif not any(isinstance(item, list) for item in data):
        _read_values(data, found, name, unit)
    elif is_sampled(name) and not _are_points(data) and (samples := _samples(data)) is not None:
        found.add(name, Reading([Run(samples)], unit=unit, layout="repeats"))
    else:
        found.left_out[name] = "It is a list of lists, and nothing names its rows or columns."


def _are_points(items: list[Any]) -> bool:
    """Pairs such as a step and its time. Their mean would mix the two."""
    firsts = [item[0] for item in items if isinstance(item, list) and len(item) == 2 and type(item[0]) is int]
    return len(firsts) == len(items) > 1 and all(before < after for before, after in pairwise(firsts))


def _read_dict(data: dict[Any, Any], found: Readings, name: str, depth: int) -> None:
    columns = _parallel_lists(data, found)
    units = [
        (str(key), value)
        for key, value in data.items()
        if isinstance(value, str) and "unit" in str(key).lower()
    ]
    if columns:
        # The unit of a list is a column with one value.
        rows = (
            dict([*zip(columns, row, strict=True), *units]) for row in zip(*columns.values(), strict=True)
        )
        read_rows(replace(_table(enumerate(rows, 1), found, "item"), is_from_lists=True), found, name)
    for key, value in data.items():
        if key not in columns:
            unit = next((unit for unit_key, unit in units if is_unit_of(unit_key, str(key))), "")
            read_nested(value, found, joined(name, key), depth + 1, unit)


def _why_no_numbers(name: str, data: Any) -> str:
    if not isinstance(data, dict):
        return ""
    if isinstance(kind := data.get("_type"), str) and (kind.endswith("-file") or data.keys() & _WANDB_KEYS):
        return "It is a histogram, a table or media of Weights & Biases."
    return "It describes the server." if name.rpartition(".")[2] in _SERVER_KEYS else ""


def _as_records(data: Any, found: Readings) -> list[dict[Any, Any]]:
    """The rows of a table in any of the shapes that JSON gives one."""
    if isinstance(data, list):
        if all(_is_tensorboard_point(row) for row in data):
            return [{"step": step, "value": value} for _, step, value in data]
        return data if all(isinstance(item, dict) for item in data) else []
    if not isinstance(data, dict) or not data:
        return []
    if {"columns", "data"} <= data.keys() <= {"columns", "data", "index"}:
        return _from_split(data["columns"], data["data"], data.get("index"))
    if not all(isinstance(part, dict) for part in data.values()):
        return []
    # pandas numbers its rows, but so does a score for each class. Only the columns tell which this is.
    first = next(iter(data.values()))
    if (
        _are_numbers(first)
        and _shows_a_table(data, found, by_loss=_counts_rows(first))
        and all(each.keys() == first.keys() for each in data.values())
    ):
        return [{"": row} | {name: column[row] for name, column in data.items()} for row in first]
    if _are_numbers(data) and _shows_a_table(first, found, by_loss=_counts_rows(data)):
        return [{"": row} | record for row, record in data.items()] if _is_flat(first) else []
    return []


def _is_tensorboard_point(row: Any) -> bool:
    """A Unix time, a step and a value."""
    is_triple = isinstance(row, list) and len(row) == 3
    return is_triple and isinstance(row[0], float) and 1e9 < row[0] < 1e10 and isinstance(row[1], int)


def _from_split(columns: Any, rows: Any, index: Any) -> list[dict[Any, Any]]:
    """`orient="split"` of pandas, and a table of Weights & Biases."""
    if not isinstance(columns, list) or not isinstance(rows, list):
        return []
    if not all(isinstance(row, list) and len(row) == len(columns) for row in rows):
        return []
    names = [joined(*name) if isinstance(name, list) else str(name) for name in columns]
    if len(set(names)) < len(names):
        return []
    index = index if isinstance(index, list) and len(index) == len(rows) else range(len(rows))
    labels = (joined(*label) if isinstance(label, list) else label for label in index)
    return [{"": label} | dict(zip(names, row, strict=True)) for label, row in zip(labels, rows, strict=True)]


def _are_numbers(keys: Iterable[Any]) -> bool:
    return bool(keys) and all(str(key).isdecimal() for key in keys)


def _counts_rows(keys: Iterable[Any]) -> bool:
    return all(str(key) == str(row) for row, key in enumerate(keys))


def _is_flat(record: dict[Any, Any]) -> bool:
    return not any(isinstance(value, dict | list) for value in record.values())


def _shows_a_table(keys: Iterable[Any], found: Readings, *, by_loss: bool) -> bool:
    names = list(map(str, keys))
    asked = [plain_name(name) for name in (found.options.step or "", *(found.options.by or ())) if name]
    telling = named(names, [*asked, *STEP_NAMES, *SWEPT_NAMES, *LABEL_NAMES])
    return bool(telling) or any(is_repeat(name) or (by_loss and is_training_loss(name)) for name in names)


def _parallel_lists(data: dict[Any, Any], found: Readings) -> dict[Any, list[Any]]:
    """Lists of one length are the columns of a table, as in `{"epoch": [1, 2], "loss": [0.9, 0.7]}`."""
    lists = {
        key: value
        for key, value in data.items()
        if isinstance(value, list) and isinstance(key, str) and value
    }
    flat = [key for key, value in lists.items() if not any(isinstance(item, dict | list) for item in value)]
    if steps := [key for key in flat if key == found.options.step] or named(flat, STEP_NAMES):
        length = len(lists[steps[0]])
    else:
        # Without steps, a list of text is as likely to be tags or answers as the names of the rows.
        labels = named(flat, [*LABEL_NAMES, *map(plain_name, found.options.by or ())])
        lists = {
            key: lists[key]
            for key in flat
            if key in labels or not any(isinstance(_value(item), str) for item in lists[key])
        }
        lengths = Counter(map(len, lists.values()))
        length = max(lengths, key=lengths.__getitem__, default=0)
    columns = {key: value for key, value in lists.items() if len(value) == length}
    return columns if len(columns) > 1 else {}


def read_records(records: Records, found: Readings, prefix: str = "", place: str = "item") -> None:
    read_rows(_table(records, found, place), found, prefix)


def _table(records: Records, found: Readings, place: str) -> Table:
    table = GrowingTable()
    # Every row repeats the same keys, so each name is joined only once.
    columns, name_of = table.columns, cache(joined)

    def add_cells(row: int, record: Any, prefix: str, depth: int) -> None:
        for key, value in record.items() if isinstance(record, dict) else enumerate(record):
            name = name_of(prefix, key)
            if type(value) is float:  # Most cells of a long log are, so they take the shortest way.
                columns[name].add(row, value)
            elif not isinstance(value, dict | list):
                columns[name].add(row, _value(value))
            elif isinstance(value, list) and _holds_samples(name, value, record):
                columns[name].add(row, "a list" if (samples := _samples(value)) is None else samples)
            elif _why_no_numbers(name, value):
                columns[name].add(row, "an object")
            elif isinstance(value, list) and len(value) > _MOST_POSITIONS:
                found.left_out[name] = _LONG_LIST
            else:
                found.limits.check("nesting", depth + 1, f"{found.name}: its nesting")
                add_cells(row, value, name, depth + 1)

    for row, (number, record) in enumerate(records):
        table.places.append(number)
        add_cells(row, record, "", 1)
    for name, column in (whole := table.finished(place, is_grid=False)).columns.items():
        if not np.diff(column.rows).all():
            raise found.same_name(name)
    return whole


def _holds_samples(name: str, items: list[Any], record: Any) -> bool:
    """Times are samples. So is a list with an item for each of those times, such as the size of each request."""
    if any(isinstance(item, dict) for item in items):
        return False
    neighbours = record.items() if isinstance(record, dict) and len(items) > _AS_LONG_BY_CHANCE else ()
    return is_sampled(name) or any(
        isinstance(other, list) and len(other) == len(items) and is_sampled(str(key))
        for key, other in neighbours
    )


def _samples(items: list[Any]) -> Numbers | None:
    """The numbers of a list, or of a list of lists. None unless it holds plain numbers, and only those."""
    flat = [each for item in items for each in (item if isinstance(item, list) else [item])]
    column = column_of(map(_value, flat))
    return column.on_all_rows(len(flat))[0] if column and not column.words else None


def _value(item: Any) -> Value:
    if isinstance(item, bool):
        return "true" if item else "false"
    if isinstance(item, str):
        return read_text_value(item)
    return item if item is None or isinstance(item, int | float) else str(item)


def _read_values(items: list[Any], found: Readings, name: str, unit_beside: str) -> None:
    """One number, or a list of measurements. A `null` in the list is a NaN, unless it has a rhythm."""
    column = column_of(map(_value, items))
    if is_clock(name):
        found.left_out[name] = "It tells the time."
    elif not items:
        found.left_out[name] = "It is an empty list."
    elif not column:
        found.add_empty(name)
    elif column.texts == len(column):
        found.left_out[name] = "It is text."
    elif np.ptp(column.tags):
        found.left_out[name] = "Its list mixes numbers with text or with other units."
    else:
        numbers, tags = column.on_all_rows(len(items))
        has_gaps = len(column) < len(items) and not is_logged_now_and_then(tags != MISSING)
        whole = first if len(items) == 1 and isinstance(first := _value(items[0]), int) else None
        run, unit = Run(numbers if has_gaps else column.numbers), column.words.get(column.tags[0])
        found.add(name, Reading([run], whole=whole, unit=unit or unit_beside, has_empty_cells=has_gaps))
