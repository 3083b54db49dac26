"""Turns a table into readings: a curve where the rows have a step, and a list of values where not."""

import math
from dataclasses import replace

import numpy as np

from reportgen.collectors.metrics.names import is_unit_of, joined, named, plain_name, spelled
from reportgen.collectors.metrics.reading.cells import Value, WithUnit
from reportgen.collectors.metrics.reading.gaps import Cells, RowKinds, due_on_curve, due_without_steps
from reportgen.collectors.metrics.reading.readings import Layout, Reading, Readings, Run, are_finite
from reportgen.collectors.metrics.reading.repeats import layout_of, without_summaries
from reportgen.collectors.metrics.reading.roles import (
    STEP_NAMES,
    SWEPT_NAMES,
    Roles,
    is_wandb_chart,
    roles_of,
)
from reportgen.collectors.metrics.reading.table import MISSING, NUMBER, Numbers, Positions, Table, split
from reportgen.core.text import code
from reportgen.core.units import conversion, counted, exact
from reportgen.errors import LimitError

_MOST_NAMES_READ = 200_000


def read_rows(table: Table, found: Readings, prefix: str = "") -> None:
    table, summaries = without_summaries(table, found)
    roles = roles_of(table, found, options_must_fit=not prefix and not table.is_from_lists)
    found.left_out.update({joined(prefix, name): why for name, why in roles.unused.items()})
    found.left_out.update(
        {joined(prefix, table.row_name(row)): "It sums up other rows." for row in summaries}
    )
    for name in table.columns:
        if name and not table.columns[name]:
            found.add_empty(joined(prefix, name))
    groups = split(np.delete(np.arange(len(table)), summaries), table.groups(roles.labels))
    if len(groups) * len(roles.values) > _MOST_NAMES_READ and roles.labels:
        raise LimitError(
            f"{found.name}: {code(roles.labels[0])} gives its rows {len(groups):,} names; "
            "name other columns in `by`, or set `by: []` to treat the rows as repeats"
        )
    labels = [
        joined(*(_label_text(name, table.columns[name].value(rows[0])) for name in roles.labels))
        for rows in groups
    ]
    reader = _Reader(table, roles, found)
    for column in roles.values:
        # In a table of names and values, the heading "value" adds nothing to a name.
        own_name = "" if roles.labels and plain_name(column) == "value" else column
        reader.choose(column)
        for label, rows in zip(labels, groups, strict=True):
            reader.add(joined(prefix, label, own_name), rows, is_entry=not own_name)


def _label_text(column: str, value: Value) -> str:
    name = plain_name(column) if plain_name(column) in SWEPT_NAMES else column
    if value is None or isinstance(value, str):
        return value or ("max_concurrency=none" if name == "max_concurrency" else "")
    text = str(value.value if isinstance(value, WithUnit) else value).removesuffix(".0")
    return f"{name}={text}" if name else text


def curve(steps: Numbers, values: Numbers, step_name: str, found: Readings) -> Run:
    """If a step comes again after later ones, the job was restarted, and the newer rows count."""
    if (steps[1:] > steps[:-1]).all():
        return Run(values, steps)
    if len(np.unique(steps)) == len(steps):
        order = np.argsort(steps)
        if not _may_be_restarted(steps):
            return Run(values[order], steps[order])
        if found.is_news("repeated_steps", step_name):
            figure = f"ends at {exact(steps[-1])}"
            found.report(
                "warning",
                "repeated_steps",
                f"In {code(found.name)}, {code(step_name)} reaches {exact(steps.max())}, goes back, and {figure}. "
                "No step comes twice, so the rows were sorted.",
                "If the job was restarted, remove the rows that it gave up. Otherwise sort the rows.",
                figure=figure,
            )
        return Run(values[order], steps[order], may_end_at=float(steps[-1]))
    lowest_later = np.append(np.minimum.accumulate(steps[::-1])[-2::-1], math.inf)
    # A NaN stays when a row of the same step follows it, so that it is still reported.
    kept = (steps < lowest_later) | ((steps == lowest_later) & ~are_finite(values))
    if not kept.all() and found.is_news("repeated_steps", step_name):
        back = np.flatnonzero(np.diff(steps) < 0)
        what = "has the same value on several rows"
        if len(back):
            what = f"goes back from {exact(steps[back[0]])} to {exact(steps[back[0] + 1])}"
        replaced = counted(int(np.count_nonzero(~kept)), "earlier value")
        found.report(
            "warning" if len(back) else "info",
            "repeated_steps",
            f"In {code(found.name)}, {code(step_name)} {what}. Later rows replaced {replaced}.",
            "Nothing, if the job was resumed. If the rows are different runs, add a column `seed` for "
            "repeats, or name the column that tells them apart in `by`.",
            figure=replaced,
        )
    return Run(values[kept], steps[kept])


def _may_be_restarted(steps: Numbers) -> bool:
    """Steps that mostly rise, and end below their highest. Checkpoints listed by name, as 1000, 1500, 500, are not."""
    if steps[-1] == steps.max() or 3 * np.count_nonzero(np.diff(steps) < 0) > len(steps) - 1:
        return False
    names = steps.astype(str)
    return not (names[1:] > names[:-1]).all()


class _Reader:
    """Reads one column at a time, and in it the rows of one name at a time."""

    def __init__(self, table: Table, roles: Roles, found: Readings) -> None:
        self._table, self._roles, self._found = table, roles, found
        self._kinds = RowKinds(table, roles.values)
        self._repeat_of_row = table.groups(roles.repeats)
        self._layouts: dict[int, tuple[Layout, tuple[str, ...]]] = {}
        steps = {name: table.columns[name].on_all_rows(len(table))[0] for name in roles.steps}
        self._steps = {name: np.where(are_finite(each), each, math.nan) for name, each in steps.items()}
        self._epochs = next((self._steps[name] for name in named(self._steps, ["epoch"])), None)
        # The chart's lines are runs of different lengths, and its export spells NaN out.
        self._has_sound_gaps = is_wandb_chart(table)
        self._is_implied = bool(roles.steps) and not (found.options.step or named(roles.steps, STEP_NAMES))
        if self._is_keras_history():
            self._steps, self._is_implied = {"epoch": np.arange(1.0, len(table) + 1)}, True

    def _is_keras_history(self) -> bool:
        roles = self._roles
        is_plain = not (roles.steps or roles.repeats or roles.labels or roles.history)
        is_history = {"loss", "val_loss"} <= {*roles.values} and self._found.options.by is None
        if not (is_plain and is_history and (len(self._table) > 1 or self._table.is_from_lists)):
            return False
        # Keras logs the learning rate beside the losses. A table of other settings is a sweep.
        layout, columns = layout_of(self._table, roles, np.arange(len(self._table)))
        return layout != "sweep" or {*columns} <= {"lr", "learning_rate"}

    def choose(self, name: str) -> None:
        self._name, self._column = name, self._table.columns[name]
        self._numbers, self._tags = self._column.on_all_rows(len(self._table))
        has_gaps = len(self._column) < len(self._table) and not self._has_sound_gaps
        self._cells: Cells | None = self._kinds.cells(name) if has_gaps else None
        is_alone = len(self._roles.values) == 1
        units = (
            each
            for each in self._roles.units
            if is_unit_of(each, name) or (is_alone and plain_name(each) == "unit")
        )
        self._units = next((self._table.columns[each] for each in units), None)

    def add(self, name: str, rows: Positions, *, is_entry: bool) -> None:
        """`is_entry` marks a table of names and values, whose entries may be empty or text like those of a dict."""
        filled = rows[self._tags[rows] != MISSING]
        if is_entry and not len(filled):
            self._found.add_empty(name)
        elif is_entry and (self._tags[filled] > MISSING).all():
            self._found.left_out[name] = "It is text."
            return
        sound, unit = self._readable(name, filled)
        if not len(sound):
            return
        unit = unit or self._convert_to_unit_beside(name, sound) or self._table.units.get(self._name, "")
        step_name = max(self._steps, key=lambda each: _fit(self._steps[each][sound]), default="")
        if step_name and not np.isnan(self._steps[step_name][sound]).all():
            reading = self._curves(name, rows, sound, step_name)
        else:
            reading = self._values(name, rows, sound)
        is_range = self._has_sound_gaps and name.endswith(("__MIN", "__MAX"))
        self._found.add(name, replace(reading, unit=unit, prominence=-is_range))

    def _values(self, name: str, rows: Positions, sound: Positions) -> Reading:
        if samples := self._column.samples:
            pooled = [samples.get(row, self._numbers[row : row + 1]) for row in sound.tolist()]
            return Reading([Run(np.concatenate(pooled))], layout="repeats")
        if len(rows) == 1:
            return Reading([Run(self._numbers[sound])])
        if rows[0] not in self._layouts:
            self._layouts[rows[0]] = layout_of(self._table, self._roles, rows)
        layout, columns = self._layouts[rows[0]]
        if self._found.options.by == () or self._name in columns:
            layout, columns = "repeats", ()
        due = rows[:0]
        if self._cells:
            repeats = self._repeat_of_row[rows] if self._roles.repeats else None
            due = rows[
                due_without_steps(name, self._cells.of(rows), repeats, is_list=self._table.is_from_lists)
            ]
        run = Run(self._numbers[np.union1d(sound, due)])
        return Reading([run], layout=layout, differs_in=columns, has_empty_cells=bool(len(due)))

    def _curves(self, name: str, rows: Positions, sound: Positions, step_name: str) -> Reading:
        steps = self._steps[step_name]
        if len(without_step := sound[np.isnan(steps[sound])]) and self._found.is_news("no_step", step_name):
            message = (
                f"Rows without a number in {code(step_name)} were left out of the curves. "
                f"The first is {self._place(without_step[0])}."
            )
            remedy = "Give every row its step, or write final results under names of their own."
            self._found.report(
                "warning", "no_step", message, remedy, figure=self._table.row_name(without_step[0])
            )
        rows = rows[~np.isnan(steps[rows])]
        repeats = split(rows, self._repeat_of_row)
        if (
            len(repeats) > 1
            and len(repeats) == len(np.unique(steps[rows]))
            and _one_step_each(repeats, steps)
        ):
            # A column such as `round` that changes with every step marks no repeats.
            repeats = [rows]
        runs, lost_from, has_empty_cells = [], None, False
        for each in (self._oldest_first(steps, rows) for rows in repeats):
            due, lost = self._due(name, each, steps)
            if len(kept := each[np.isin(each, sound) | np.isin(each, due)]):
                runs.append(curve(self._counted_on(steps, kept), self._numbers[kept], step_name, self._found))
            lost_from = lost if lost_from is None else lost_from
            has_empty_cells |= bool(len(due))
        return Reading(
            runs,
            step_name,
            lost_from=lost_from,
            has_empty_cells=has_empty_cells,
            has_implied_steps=self._is_implied,
        )

    def _due(self, name: str, rows: Positions, steps: Numbers) -> tuple[Positions, float | None]:
        """The rows of one run whose value is missing, and the step from which it may be."""
        if not self._cells:
            return rows[:0], None
        cells = self._cells.of(rows)
        if not cells.has_value.any():
            return rows[cells.is_alike & cells.is_empty], None
        due, lost = due_on_curve(name, cells, steps[rows])
        return rows[due], None if lost is None else float(steps[rows[lost]])

    def _oldest_first(self, steps: Numbers, rows: Positions) -> Positions:
        """Steps that only go down are no restarts: the newest row is on top."""
        moves = np.diff(self._counted_on(steps, rows))
        return rows[::-1] if (moves <= 0).all() and moves.any() else rows

    def _counted_on(self, steps: Numbers, rows: Positions) -> Numbers:
        """The rows' steps. If they start again in each epoch, the count goes on across the epochs."""
        own = steps[rows]
        if self._epochs is None:
            return own
        starts_again = (np.diff(own) < 0) & (np.diff(self._epochs[rows]) > 0)
        if not starts_again.any():
            return own
        offsets: Numbers = np.append(0, np.cumsum(starts_again * (own[:-1] + (own[1:] == 0))))
        return own + offsets

    def _readable(self, name: str, rows: Positions) -> tuple[Positions, str]:
        """The rows that hold a number, and its unit. A cell that is text, or has another unit, is reported."""
        tags = self._tags[rows]
        if not tags.any():
            return rows, ""
        unit, numbers = int(next(iter(tags[tags < NUMBER]), NUMBER)), self._numbers[rows]
        is_sound = (tags == unit) | ((tags == NUMBER) & ((numbers == 0) | ~are_finite(numbers)))
        if len(unreadable := rows[~is_sound]):
            cell = self._column.value(unreadable[0])
            what = (
                f"is {code(cell)}, which is not a number"
                if isinstance(cell, str)
                else "lacks the unit of the others"
            )
            more = (
                f" {counted(len(unreadable) - 1, 'more cell')} could not be read."
                if len(unreadable) > 1
                else ""
            )
            self._found.report(
                "error",
                "unreadable",
                f"{code(name)} {self._place(unreadable[0])} {what}.{more}",
                "Correct the cell, or remove its row. The metric uses the other rows.",
                figure=self._table.row_name(unreadable[0]),
                about=name,
            )
        return rows[is_sound], self._column.words.get(unit, "")

    def _convert_to_unit_beside(self, name: str, rows: Positions) -> str:
        """Gives all rows the unit that a column such as `unit` names on the first of them."""
        if self._units is None:
            return ""
        units = [spelled(str(self._units.value(row) or "")) for row in rows]
        factors = {each: conversion(each, units[0]) for each in set(units)}
        for row, unit in zip(rows.tolist(), units, strict=True) if len(factors) > 1 else ():
            if (factor := factors[unit]) is None:
                raise self._found.error(
                    f"the rows of {code(name)} have the units {code(units[0])} and {code(unit)}; use one unit for all"
                )
            self._numbers[row] *= factor
            if row in self._column.samples:
                self._column.samples[row] *= factor
        return units[0]

    def _place(self, row: int) -> str:
        preposition = "on" if self._table.place == "line" else "in"
        return f"{preposition} {self._table.row_name(row)} of {code(self._found.name)}"


def _fit(steps: Numbers) -> tuple[int, bool]:
    """How well a column of steps suits some values: how many of them it covers, and whether it moves."""
    covered = steps[~np.isnan(steps)]
    return len(covered), bool(len(covered) and covered.min() < covered.max())


def _one_step_each(repeats: list[Positions], steps: Numbers) -> bool:
    return all(steps[rows].min() == steps[rows].max() for rows in repeats)
