"""Tells a value that was due and is missing from one that is logged only now and then.

pandas and many JSON libraries write NaN as an empty cell or as `null`, so a value that was due counts as NaN.
"""

from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from reportgen.collectors.metrics.names import direction_of, is_best_so_far, is_quality, is_training_loss
from reportgen.collectors.metrics.reading.table import Mask, Numbers, Positions, Table


class Cells(NamedTuple):
    """One column on some rows."""

    has_value: Mask
    is_empty: Mask
    """The row has the cell, with nothing in it. A row of JSON may also lack the key."""
    is_alike: Mask
    """The row holds only numbers that come with this one elsewhere. A row of final results does not."""
    is_bare: Mask
    """The row holds no number at all."""
    has_only_rarer: Mask
    """The row holds only numbers that are logged less often, as a last evaluation does."""

    def of(self, rows: Positions) -> "Cells":
        return Cells(*(each[rows] for each in self))


class RowKinds:
    """Rows are of one kind if the same columns have a value on them."""

    def __init__(self, table: Table, values: list[str]) -> None:
        self._table, self._values = table, values

    @cached_property
    def _kinds(self) -> tuple[Positions, list[int], Positions]:
        """The kind of each row. For each kind, a bit for each of its columns, and the length of the longest."""
        columns = [self._table.columns[name] for name in self._values]
        marks = np.random.default_rng(0).integers(2**63, size=len(columns), dtype=np.uint64)
        sums = np.zeros(len(self._table), np.uint64)
        for column, mark in zip(columns, marks, strict=True):
            sums[column.rows] += mark
        distinct, kind_of_row = np.unique(sums, return_inverse=True)
        bits, longest = [0] * len(distinct), np.zeros(len(distinct), np.intp)
        for index, column in enumerate(columns):
            kinds = np.flatnonzero(np.bincount(kind_of_row[column.rows]))
            longest[kinds] = np.maximum(longest[kinds], len(column))
            for kind in kinds.tolist():
                bits[kind] |= 1 << index
        return kind_of_row, bits, longest

    @cached_property
    def _has_text(self) -> Mask:
        has_text = np.zeros(len(self._table), bool)
        for column in self._table.columns.values():
            has_text[column.rows] |= column.holds_text and len(column) < len(self._table)
        return has_text

    def cells(self, name: str) -> Cells:
        column, (kind_of_row, bits, longest) = self._table.columns[name], self._kinds
        has_value, is_empty = np.zeros(len(self._table), bool), np.full(len(self._table), self._table.is_grid)
        has_value[column.rows], is_empty[column.nulls], is_empty[column.rows] = True, True, False
        own = np.flatnonzero(np.bincount(kind_of_row[column.rows])).tolist()
        strangers = ~reduce(or_, (bits[kind] for kind in own), 0)
        is_alike = np.array([not each & strangers for each in bits])[kind_of_row]
        is_bare = longest[kind_of_row] == 0
        # A record that holds only a message or a picture says nothing about the numbers.
        is_alike &= is_empty | ~(is_bare & self._has_text)
        return Cells(has_value, is_empty, is_alike, is_bare, ~is_bare & (longest[kind_of_row] < len(column)))


def _period(logged: Positions) -> int | None:
    """The rows from one value to the next, if that is regular. The first gap may be shorter: 1, 10, 20."""
    gaps = np.diff(logged)
    return int(gaps[-1]) if len(gaps) and (gaps[1:] == gaps[-1]).all() and gaps[0] <= gaps[-1] else None


def is_logged_now_and_then(has_value: Mask) -> bool:
    """Such as `[null, 0.5, null, 0.4]`. Three rows are too few to show a rhythm."""
    logged = np.flatnonzero(has_value)
    period = _period(logged) or 1
    return (
        period > 1 and len(has_value) > 3 and bool(max(logged[0], len(has_value) - 1 - logged[-1]) < period)
    )


def due_without_steps(name: str, cells: Cells, repeat_of_row: Positions | None, *, is_list: bool) -> Mask:
    """Each repeat owes a value. Where nothing numbers the repeats, only an empty cell can have been one."""
    if repeat_of_row is not None:
        return cells.is_alike & ~np.isin(repeat_of_row, repeat_of_row[cells.has_value])
    is_owed = is_list | (cells.is_alike & (cells.is_bare | bool(direction_of(name))))
    return cells.is_empty & is_owed & (not is_logged_now_and_then(cells.has_value))


def due_on_curve(name: str, cells: Cells, steps: Numbers) -> tuple[Positions, int | None]:
    """The rows whose value was due, and the row from which the value may be lost although the file does not show it."""
    # Frameworks write several rows for one step, each with some of the numbers.
    step_of_row = np.cumsum(np.diff(steps, prepend=steps[0]) != 0)
    is_logged = np.isin(step_of_row, step_of_row[cells.has_value])
    rows = np.flatnonzero(cells.has_value | (cells.is_alike & ~is_logged))
    rows = rows[np.unique(step_of_row[rows], return_index=True)[1]]
    logged = np.flatnonzero(is_logged[rows])
    if len(logged) == len(rows) or is_best_so_far(name):
        return rows[:0], None
    is_owed = cells.is_empty & (cells.is_bare | is_training_loss(name))
    gaps = np.diff(logged)
    holes = rows[logged[0] : logged[-1]]
    holes = holes[is_owed[holes] & ~is_logged[holes] & (2 * np.count_nonzero(gaps == 1) >= len(gaps))]

    period = _period(logged) if len(gaps) else int(logged[0]) + 1
    # Without a rhythm, only a pause far longer than any before is a sign.
    every = period or 2 * int(gaps.max()) + 1
    late = rows[logged[-1] + every :: every]
    if not len(late):
        return holes, None
    first = int(late[0])
    may_be_last_evaluation = first == rows[-1] and len(gaps) > 0 and cells.has_only_rarer[first]
    if period and cells.is_empty[first] and (len(gaps) or is_owed[first]) and not may_be_last_evaluation:
        return np.concatenate([holes, late]), None
    # A size or a time of set-up is logged once, and a last evaluation has no key for the training loss.
    is_sound = (may_be_last_evaluation and not cells.is_empty[first]) or not (len(gaps) or is_quality(name))
    return holes, None if is_sound else first
