"""A pandas DataFrame as the records of a table. This module does not import pandas."""

from typing import Any

from reportgen.collectors.metrics.names import is_clock, is_sampled, named
from reportgen.collectors.metrics.reading.readings import joined
from reportgen.collectors.metrics.reading.roles import STEP_NAMES, is_repeat, is_row_number

_MOST_SETTINGS = 200
"""An index with more values is more likely the axis of a curve."""


def records_of(frame: Any) -> list[dict[str, Any]]:
    """An index of row numbers says nothing. Any other holds the steps, the repeats or the names of the rows."""
    says_nothing = frame.index.names == [None] and frame.index.dtype.kind == "i"
    levels = [name for name in frame.index.names if name is not None]
    table = frame if says_nothing or any(name in frame.columns for name in levels) else frame.reset_index()
    names = [joined(*label) if isinstance(label, tuple) else str(label) for label in table.columns]
    has_steps = bool(named(names, STEP_NAMES))
    columns = {}
    for name, (_, column) in zip(names, table.items(), strict=True):
        cells, is_missing = column.tolist(), column.isna()
        if name in levels and column.dtype.kind in "if" and _is_setting(name, column):
            cells = [f"{name}={cell}".removesuffix(".0") for cell in cells]
        # NaN is also how pandas fills the steps at which a number was not logged.
        gap = None if column.dtype.kind not in "if" or (has_steps and not is_missing.all()) else float("nan")
        columns[name] = [gap if missing else cell for cell, missing in zip(cells, is_missing, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_setting(name: str, level: Any) -> bool:
    has_other_role = named([name], STEP_NAMES) or is_repeat(name) or is_row_number(name)
    return not (has_other_role or is_clock(name) or is_sampled(name)) and level.nunique() <= _MOST_SETTINGS
