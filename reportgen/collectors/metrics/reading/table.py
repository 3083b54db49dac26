"""Rows of a CSV file, JSON Lines or a list of records, kept column by column in arrays."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.collectors.metrics.names import tidy
from reportgen.collectors.metrics.reading.cells import Value, WithUnit

Numbers = NDArray[np.float64]
Positions = NDArray[np.intp]
Mask = NDArray[np.bool_]

NUMBER, MISSING = 0, 1
"""The tags of a plain number and of no value. A higher tag is a text, and a negative one a unit."""


@dataclass(frozen=True)
class Column:
    """Only the cells that hold a value, because most names of a wide log are on few of its rows."""

    rows: NDArray[np.intc]
    numbers: Numbers
    tags: NDArray[np.intc]
    words: dict[int, str]
    """The text or the unit of each tag."""
    nulls: NDArray[np.intc]
    """The rows that have its key, with no value."""
    samples: dict[int, Numbers]
    """By row, where a cell is a list of measurements. Its number is their mean."""
    has_fractions: bool

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def texts(self) -> int:
        return int(np.count_nonzero(self.tags > MISSING))

    @property
    def holds_text(self) -> bool:
        """A column of numbers may have a few words in it, such as `OOM`."""
        return 2 * self.texts > len(self)

    def at(self, rows: Positions, values: NDArray[Any], missing: float) -> NDArray[Any]:
        """Of `values`, which has one for each cell, those of these rows."""
        if not len(self):
            return np.full(len(rows), missing)
        cells = np.searchsorted(self.rows, rows.astype(np.intc)).clip(max=len(self) - 1)
        return np.where(self.rows[cells] == rows, values[cells], missing)

    def value(self, row: int) -> Value:
        cell = int(np.searchsorted(self.rows, np.intc(row)))
        if cell == len(self) or self.rows[cell] != row:
            return None
        tag, number = int(self.tags[cell]), float(self.numbers[cell])
        return self.words[tag] if tag > MISSING else WithUnit(number, self.words[tag]) if tag else number

    def on_all_rows(self, count: int) -> tuple[Numbers, NDArray[np.intc]]:
        """A number and a tag for each row. The number is NaN where there is none."""
        if len(self) == count:
            return self.numbers, self.tags
        numbers, tags = np.full(count, math.nan), np.full(count, MISSING, np.intc)
        numbers[self.rows], tags[self.rows] = self.numbers, self.tags
        return numbers, tags

    @cached_property
    def codes(self) -> Positions:
        """For each cell, a number from 0 that equal cells share."""
        numbers = np.unique(self.numbers, return_inverse=True)[1]
        return np.unique(np.where(self.tags > MISSING, -self.tags, numbers), return_inverse=True)[1]

    @property
    def distinct(self) -> int:
        return int(self.codes.max(initial=-1)) + 1

    def without(self, rows: Sequence[int]) -> "Column":
        kept = ~np.isin(self.rows, rows)
        return replace(self, rows=self.rows[kept], numbers=self.numbers[kept], tags=self.tags[kept])


@dataclass(frozen=True)
class Table:
    place: str
    """What a row's number counts: "line" or "item"."""
    places: Sequence[int]
    """The number of each row in the file."""
    columns: dict[str, Column]
    is_grid: bool
    """Every row has a cell in every column, so a cell without a value was left empty."""
    is_from_lists: bool = False
    units: dict[str, str] = field(default_factory=dict)
    """By column, from a row of units below the names."""

    def __len__(self) -> int:
        return len(self.places)

    def groups(self, names: Iterable[str], rows: Positions | None = None) -> Positions:
        """For each of the rows, or of all, a number from 0 that rows share if they are equal in these columns."""
        rows = np.arange(len(self)) if rows is None else rows
        groups = np.zeros(len(rows), np.intp)
        for column in (self.columns[name] for name in names):
            combined = groups * (len(column) + 1) + column.at(rows, column.codes, -1)
            groups = np.unique(combined, return_inverse=True)[1]
        return groups

    def distinct(self, names: Iterable[str], rows: Positions) -> int:
        return int(self.groups(names, rows).max(initial=-1)) + 1

    def row_name(self, row: int) -> str:
        return f"{self.place} {self.places[row]:,}"


def split(rows: Positions, groups: Positions) -> list[Positions]:
    """The rows of each group, in the order in which the groups first appear."""
    own = groups[rows]
    if not len(own) or own.min() == own.max():
        return [rows] if len(own) else []
    order = np.argsort(own, kind="stable")
    return sorted(np.split(rows[order], np.flatnonzero(np.diff(own[order])) + 1), key=lambda each: each[0])


def is_sorted(numbers: Numbers) -> bool:
    """Up or down."""
    moves = np.diff(numbers)
    return bool((moves >= 0).all() or (moves <= 0).all())


def as_float(number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


class _GrowingColumn:
    def __init__(self) -> None:
        self.rows, self.numbers, self.tags, self.nulls = array("i"), array("d"), array("i"), array("i")
        self.samples: dict[int, Numbers] = {}
        self.has_fractions = False
        self._texts: dict[str, int] = {}
        self._units: dict[str, int] = {}

    def add(self, row: int, value: Value | Numbers) -> None:
        if value is None:
            self.nulls.append(row)
            return
        if isinstance(value, float):
            number, tag, self.has_fractions = value, NUMBER, True
        elif isinstance(value, int):
            number, tag = as_float(value), NUMBER
        elif isinstance(value, str):
            number, tag = math.nan, self._texts.setdefault(tidy(value), MISSING + 1 + len(self._texts))
        elif isinstance(value, WithUnit):
            number, tag = value.value, self._units.setdefault(value.unit, -1 - len(self._units))
            self.has_fractions = True
        else:
            self.samples[row] = value
            number, tag = sum(value.tolist()) / len(value), NUMBER
        self.rows.append(row)
        self.numbers.append(number)
        self.tags.append(tag)

    def add_numbers(self, rows: Iterable[int], numbers: "array[float]", *, has_fractions: bool) -> None:
        self.rows.extend(rows)
        self.numbers.extend(numbers)
        self.tags.extend(array("i", [NUMBER]) * len(numbers))
        self.has_fractions |= has_fractions

    def finished(self) -> Column:
        rows, tags, nulls = (np.asarray(each, np.intc) for each in (self.rows, self.tags, self.nulls))
        words = {tag: word for each in (self._texts, self._units) for word, tag in each.items()}
        return Column(rows, np.asarray(self.numbers), tags, words, nulls, self.samples, self.has_fractions)


def column_of(values: Iterable[Value]) -> Column:
    column = _GrowingColumn()
    for row, value in enumerate(values):
        column.add(row, value)
    return column.finished()


@dataclass
class GrowingTable:
    """A reader adds each row's place, and its cells."""

    places: "array[int]" = field(default_factory=lambda: array("i"))
    columns: dict[str, _GrowingColumn] = field(default_factory=lambda: defaultdict(_GrowingColumn))

    def finished(self, place: str, *, is_grid: bool) -> Table:
        return Table(
            place, self.places, {name: each.finished() for name, each in self.columns.items()}, is_grid
        )
