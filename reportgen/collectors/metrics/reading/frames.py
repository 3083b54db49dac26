"""A DataFrame as the records of a table, and a Series as a dict or a list. This does not import pandas."""

from collections import Counter
from typing import Any

from reportgen.collectors.metrics.names import is_clock, is_sampled, joined, named
from reportgen.collectors.metrics.reading.roles import STEP_NAMES, is_repeat, is_row_number
from reportgen.core.text import code
from reportgen.errors import InputError

_MOST_SETTINGS = 200
"""An index with more values is more likely the axis of a curve."""


def records_of(frame: Any) -> list[dict[str, Any]]:
    """An index of row numbers says nothing. Any other holds the steps, the repeats or the names of the rows."""
    says_nothing = frame.index.names == [None] and frame.index.dtype.kind == "i"
    levels = [name for name in frame.index.names if name is not None]
    table = frame if says_nothing or any(name in frame.columns for name in levels) else frame.reset_index()
    names = [joined(*label) if isinstance(label, tuple) else str(label) for label in table.columns]
    if twice := next((name for name, count in Counter(names).items() if count > 1), None):
        raise InputError(f"several columns of the DataFrame are named {code(twice)}; rename them")
    has_steps = bool(named(names, STEP_NAMES))
    columns = {}
    for name, (_, column) in zip(names, table.items(), strict=True):
        cells, is_missing = column.tolist(), column.isna()
        if name in levels and _is_setting(name, column):
            cells = _labels(name, cells)
        # NaN is also how pandas fills the steps at which a number was not logged.
        gap = None if column.dtype.kind not in "if" or (has_steps and not is_missing.all()) else float("nan")
        columns[name] = [gap if missing else cell for cell, missing in zip(cells, is_missing, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def parts_of(series: Any) -> dict[str, Any] | list[Any]:
    """By label if its index names the values, as text or a setting does. Values of one label make a list."""
    labels, values, name = series.index.tolist(), list(series.tolist()), series.index.name
    if name is not None and _is_setting(str(name), series.index):
        labels = _labels(name, labels)
    if not any(isinstance(label, str | tuple) for label in labels):
        return values
    parts: dict[str, list[Any]] = {}
    for label, value in zip(labels, values, strict=True):
        parts.setdefault(joined(*label) if isinstance(label, tuple) else str(label), []).append(value)
    return {label: own if own[1:] else own[0] for label, own in parts.items()}


def _labels(setting: str, numbers: list[float]) -> list[str]:
    return [f"{setting}={number}".removesuffix(".0") for number in numbers]


def _is_setting(name: str, level: Any) -> bool:
    if level.dtype.kind not in "if":
        return False
    has_other_role = named([name], STEP_NAMES) or is_repeat(name) or is_row_number(name)
    return not (has_other_role or is_clock(name) or is_sampled(name)) and level.nunique() <= _MOST_SETTINGS
