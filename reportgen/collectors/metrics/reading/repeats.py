"""Whether rows without steps are repeats, which may be averaged, or a sheet's summary or a sweep, which may not."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reportgen.collectors.metrics.names import (
    direction_of,
    is_sampled,
    is_setting,
    named,
    plain_name,
    unit_in,
)
from reportgen.collectors.metrics.reading.readings import Layout, Readings, are_finite
from reportgen.collectors.metrics.reading.roles import STEP_NAMES, Roles, is_repeat, is_row_number
from reportgen.collectors.metrics.reading.table import (
    MISSING,
    NUMBER,
    Column,
    Numbers,
    Positions,
    Table,
    is_sorted,
)
from reportgen.core.text import code

_SUMMARY = re.compile(
    r"((grand|overall|sample)_)?(total|sum|mean|average|avg|median|min|minimum|max|maximum|count|var|variance"
    r"|s_?d|s_?e|sem|(st|std|standard)_?(dev|deviation|err|error)?(_[sp])?)"
)
_MOST_SUMMARIES = 1000
_MOST_WORDED_ROWS = 20
_ROUNDING = 0.02


def without_summaries(table: Table, found: Readings) -> tuple[Table, list[int]]:
    """Takes out rows such as `Mean` and `SD`, which stand where the other rows have their number."""
    steps, asked = named(table.columns, STEP_NAMES), {plain_name(name) for name in found.options.by or ()}
    summaries: set[int] = set()
    for name, column in table.columns.items():
        has_numbers = bool((column.tags == NUMBER).any())
        is_counter = name in steps or (is_repeat(name) and (has_numbers or plain_name(name) != "run"))
        tags = [tag for tag, word in column.words.items() if _SUMMARY.fullmatch(plain_name(word))]
        marked = column.rows[np.isin(column.tags, tags)]
        is_note = len(marked) == len(column) < len(table) and table.is_grid
        if plain_name(name) not in asked and (is_counter or is_note or (is_row_number(name) and has_numbers)):
            summaries.update(marked.tolist())
            if is_repeat(name) and has_numbers and not steps and table.is_grid:
                summaries.update(_other_summaries(table, name, summaries, found))
    rows = sorted(summaries)
    columns = (
        {name: column.without(rows) for name, column in table.columns.items()} if rows else table.columns
    )
    return replace(table, columns=columns), rows


def _other_summaries(table: Table, counter: str, known: set[int], found: Readings) -> list[int]:
    """Beside the numbered repeats, a row with any other word, or none, is a summary if its numbers show that."""
    column = table.columns[counter]
    numbered = column.rows[column.tags <= MISSING].astype(np.intp)
    others = [each for name, each in table.columns.items() if name != counter]
    if column.texts > max(len(numbered), _MOST_WORDED_ROWS):
        return []  # They are ids such as `3fa1`, of which a few have only digits.
    summaries, above = [], column.rows[column.rows < numbered[0]].tolist()
    for row in [*above, *range(numbered[-1] + 1, len(table))[:_MOST_SUMMARIES]]:
        if row in known or all(_sums_up(each, row, numbered) for each in others):
            summaries.append(row)
        elif isinstance(word := column.value(row), str) and found.options.by is None:
            raise found.error(
                f"{code(counter)} is {code(word)} here and a number on other rows, so this row may not be a repeat; "
                f"remove the row, or set `by: [{counter}]` to keep the rows apart, or `by: []` to average them all",
                table.places[row],
            )
    return summaries


def _sums_up(column: Column, row: int, above: Positions) -> bool:
    index = np.flatnonzero((column.rows == row) & (column.tags <= MISSING))
    values = column.numbers[np.isin(column.rows, above) & are_finite(column.numbers)]
    if not len(index) or len(values) < 2:
        return not len(index)
    deviation = values.std(ddof=1)
    statistics = (values.mean(), values.sum(), deviation, values.std(), deviation / len(values) ** 0.5)
    return bool(np.isclose(column.numbers[index[0]], statistics, rtol=_ROUNDING, atol=0).any())


def layout_of(table: Table, roles: Roles, rows: Positions) -> tuple[Layout, tuple[str, ...]]:
    """What several rows of one name are, and the columns that show it."""
    if roles.repeats and table.distinct(roles.repeats, rows) == len(rows):
        return "repeats", ()
    axes = dict(_axes(table, roles, rows))
    chosen = [name for name, numbers in axes.items() if is_setting(name) or _are_sizes(numbers)]
    if chosen:
        sizes = np.bincount(table.groups(chosen, rows))
        # A plan runs each combination equally often, and one setting in order.
        if sizes.min() == sizes.max() and (chosen[1:] or is_sorted(axes[chosen[0]]) or is_setting(chosen[0])):
            return "sweep", tuple(chosen)
    if history := [name for name in roles.history if table.distinct([name], rows) > 1]:
        return "history", tuple(history[:1])
    likely = [name for name, numbers in axes.items() if name in chosen or is_sorted(numbers)]
    likely += [name for name in roles.other_texts if table.distinct([name], rows) > 1]
    return ("variants", tuple(likely)) if likely else ("unstated", ())


def _axes(table: Table, roles: Roles, rows: Positions) -> Iterator[tuple[str, Numbers]]:
    """The columns that may have been set, not measured: their names say nothing else, and they vary widely."""
    for name in roles.values if roles.values[1:] else ():
        if table.is_from_lists and "shape" in name.lower():
            continue  # It is as long as the other lists by chance.
        column = table.columns[name]
        numbers = column.at(rows, column.numbers, np.nan)
        if not np.isfinite(numbers).all() or numbers.min() == numbers.max():
            continue
        is_measured = (
            direction_of(name) or is_sampled(name) or column.samples or unit_in(name) not in ("", "bytes")
        )
        is_wide = numbers.max() >= 1.5 * numbers.min() >= 0
        # Settings come before their results, unless they are sizes.
        if is_setting(name) or (
            not is_measured and is_wide and (name != roles.values[-1] or _are_sizes(numbers))
        ):
            yield name, numbers


def _are_sizes(numbers: Numbers) -> bool:
    """Round numbers, such as 8, 768 or 5,000, that do not merely count the rows."""
    distinct = np.unique(numbers)
    is_round = (
        (distinct % 32 == 0) | (distinct % 10 == 0) | np.isin(distinct, [1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 48])
    )
    return bool(distinct[0] > 0 and is_round.all() and (np.diff(distinct) > 1).any())
