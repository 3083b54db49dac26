"""Works out what each column of a table is for: a step, a repeat, a part of the names, or values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reportgen.collectors.metrics.names import (
    LOAD_SETTINGS,
    is_clock,
    is_quality,
    is_sampled,
    named,
    plain_name,
    unit_in,
)
from reportgen.collectors.metrics.reading.readings import Readings
from reportgen.collectors.metrics.reading.table import MISSING, Column, Numbers, Table, is_sorted
from reportgen.core.text import one_line
from reportgen.errors import did_you_mean

STEP_NAMES = (
    *("step", "global_step", "trainer_global_step", "train_global_step", "train_step", "steps"),
    *("current_steps", "total_timesteps", "time_total_timesteps", "timesteps"),
    *("iteration", "iter", "training_iteration", "update", "num_updates", "batch_idx", "batch_index"),
    *("epoch", "epochs", "checkpoint", "ckpt"),
)
_WANDB_AXES = ("relative_time_process", "relative_time_wall")
_METRIC_NAMES = ("metric", "metric_name", "name", "key", "tag")
_VARIANTS = ("model", "variant", "method", "experiment", "config", "run", "run_name", "task", "dataset")
LABEL_NAMES = (*_VARIANTS, *_METRIC_NAMES)
SWEPT_NAMES = (
    *("batch_size", "batch", "seq_len", "sequence_length", "size", "threads", "num_threads", "gpus"),
    *("world_size", "rank", *LOAD_SETTINGS, "concurrency"),
)
"""Numbers that go into the names where they tell rows apart. Earlier ones are tried first."""
_HISTORY_NAMES = ("date", "day", "commit", "sha", "git_sha", "git_hash", "version")
_REMARK = re.compile(r"notes?|note_in_column_\d+|comments?|message|msg|level|status|host")

# `squared_error` and `MeanSquaredError` are the names of losses.
_FAILURE = re.compile(
    r"(?i)out.?of.?memory|^(error|runtimeerror)\b|error:"
    r"|\b(oom|fail(ed|ure)?|crash(ed)?|time[d ]*out|killed|diverged|dnf)\b"
)
_OUTCOME = re.compile(r"(^|_)(errors?|err|code|reason|result|outcome)$")

_REPEAT = re.compile(
    r"(random_)?(seeds?|repeat|rep|repetition|trial|run|round|fold|attempt)(_(id|idx|index|no|number))?"
    r"|(request|sample)_(id|idx|index)"
)
_ROW_NUMBER = re.compile(r"|unnamed_0|index|idx|id|i")
_DATE_OR_TIME = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}|\d{1,2}:\d\d")
_MEASUREMENT = re.compile(r"[-+]?\d+[.,]\d+ +\S|[-+]?[\d.,]+ *(±|\+/?-| (W|[kMG]Hz|°C)$)")


class Roles(NamedTuple):
    steps: list[str]
    """The best first. A value follows the first of them that its rows have."""
    repeats: list[str]
    labels: list[str]
    values: list[str]
    units: list[str]
    history: list[str]
    """Such as `date` or `commit`. Rows that differ in them are probably not repeats."""
    other_texts: list[str]
    """No labels, as each has one word. It may still set rows apart, as `int8` does beside `none`."""
    unused: dict[str, str]
    """Every other column that holds something, with the reason."""


def is_repeat(name: str) -> bool:
    return bool(_REPEAT.fullmatch(plain_name(name)))


def is_row_number(name: str) -> bool:
    return name in ("", "#") or bool(plain_name(name) and _ROW_NUMBER.fullmatch(plain_name(name)))


def is_wandb_chart(table: Table) -> bool:
    """Its export has the x axis first, and the range of each line beside the line."""
    return any(f"{name}__MIN" in table.columns for name in table.columns)


def roles_of(table: Table, found: Readings, *, options_must_fit: bool) -> Roles:
    """The options `step` and `by` must fit a table that is the whole file. Other tables use what they have."""
    columns, options = table.columns, found.options
    asked_steps = _asked("step", [options.step] if options.step else [], table, found, options_must_fit)
    asked_labels = _asked("by", options.by or (), table, found, options_must_fit)
    free = [name for name in columns if name not in (*asked_steps, *asked_labels) and columns[name]]
    usual_steps = _usual_steps(table, free)
    steps = asked_steps or usual_steps
    repeats = [name for name in free if is_repeat(name) and not _is_label_run(name, columns[name])]
    history = named(free, _HISTORY_NAMES)
    units = [name for name in free if re.search("units?$", plain_name(name)) and columns[name].holds_text]
    taken = {*usual_steps, *repeats, *history, *units}
    rest = [name for name in free if name not in taken and not is_clock(name)]
    texts = [name for name in rest if _names_rows(name, columns[name])] if options.by is None else []
    labels = asked_labels if options.by is not None else _labels(table, rest, texts, steps)
    values = [name for name in rest if name not in labels and _holds_values(name, columns[name])]
    used = {*steps, *repeats, *labels, *values}
    unused = {
        name: _why_unused(columns[name]) for name in columns if name and name not in used and columns[name]
    }
    return Roles(
        steps, repeats, labels, values, units, history, [name for name in texts if name not in labels], unused
    )


def _usual_steps(table: Table, free: list[str]) -> list[str]:
    axes = named(free, STEP_NAMES) or named(free, _WANDB_AXES) or (free[:1] if is_wandb_chart(table) else [])
    steps = [name for name in axes if not table.columns[name].holds_text]
    batches = named(free, ["batch"]) if named(steps, ["epoch"]) else []
    return [*(name for name in batches if _counts_batches(table.columns[name])), *steps]


def _counts_batches(column: Column) -> bool:
    """A column `batch` holds a batch's size or its number. Numbers start at 0, or go up evenly."""
    numbers = np.unique(column.numbers[np.isfinite(column.numbers)])
    is_even = len(numbers) > 2 and len(np.unique(np.diff(numbers))) == 1
    return len(numbers) > 1 and bool(numbers[0] == 0 or (is_even and (numbers[0] == 1 or len(numbers) > 4)))


def _asked(option: str, names: Sequence[str], table: Table, found: Readings, must_fit: bool) -> list[str]:
    chosen = []
    for name in names:
        if matching := ([name] if name in table.columns else named(table.columns, [plain_name(name)])):
            chosen += matching
        elif must_fit:
            hint = (
                did_you_mean(name, table.columns)
                or f"; the columns are {one_line(', '.join(table.columns), 200)}"
            )
            raise found.error(f'`{option}` names the column "{name}", which is not there{hint}')
    return chosen


def _is_label_run(name: str, column: Column) -> bool:
    """Runs with names, such as `baseline` and `fused`, are variants. Runs with numbers are repeats."""
    return plain_name(name).startswith("run") and column.holds_text


def _holds_values(name: str, column: Column) -> bool:
    return not is_row_number(name) and (not column.holds_text or _is_mostly_failed(name, column))


def _is_mostly_failed(name: str, column: Column) -> bool:
    """A column of measurements in which most rows say `OOM` must still be reported."""
    if _REMARK.fullmatch(plain_name(name)) or is_row_number(name):
        return False
    if column.has_fractions:
        return True
    # Whole numbers also occur among labels, as `32` does beside `bf16`, so the words must tell of failures.
    is_measured = column.texts < len(column) or is_sampled(name) or is_quality(name) or unit_in(name)
    words = (column.words[tag] for tag in np.unique(column.tags[column.tags > MISSING]).tolist())
    return bool(is_measured) and not _OUTCOME.search(plain_name(name)) and all(map(_FAILURE.search, words))


def _labels(table: Table, candidates: list[str], texts: list[str], steps: list[str]) -> list[str]:
    columns = table.columns
    if (metric := named(texts, _METRIC_NAMES)[:1]) and not steps and _is_unique(columns[metric[0]]):
        return metric
    varying = [name for name in texts if name not in metric and columns[name].distinct > 1]
    settings = [
        name
        for name in named(candidates, SWEPT_NAMES)
        if name not in texts and len(candidates) > 1 and _is_swept(name, columns[name])
    ]
    if steps:
        # Text that differs on every row of a curve is a remark, and would cut the curve into single points.
        repeated = not _is_unique(columns[steps[0]])
        varying = [
            name
            for name in varying
            if repeated or not _is_unique(columns[name]) or plain_name(name) in _VARIANTS
        ] or (varying[:1] if not metric and not _is_in_order(columns[steps[0]].numbers) else [])
        # A batch size that grows during a run is a schedule. It is a label only if it tells rows of one step apart.
        settings = [name for name in settings if repeated and _tells_rows_apart(name, steps[0], table)]
        return [*varying, *settings, *metric]
    labels: list[str] = []
    for name in [*varying, *settings]:
        # Further columns, such as a description, add nothing once the rows can be told apart.
        if not labels or _groups(table, [*labels, name]) > _groups(table, labels):
            labels.append(name)
    return [*labels, *metric]


def _names_rows(name: str, column: Column) -> bool:
    if is_row_number(name) or (plain_name(name) in (*_VARIANTS, "name") and column.texts < len(column)):
        # scikit-learn numbers its classes, and then adds the row `macro avg`. A model may be called `1.5`.
        return column.texts > 0
    if not column.holds_text or _REMARK.fullmatch(plain_name(name)) or _is_mostly_failed(name, column):
        return False
    first = column.words[int(column.tags[column.tags > MISSING][0])]
    # `250.1 W` differs from run to run, so it cannot be part of a name.
    is_measured = plain_name(name) not in LABEL_NAMES and _MEASUREMENT.match(first)
    return not is_measured and not _DATE_OR_TIME.match(first)


def _is_swept(name: str, column: Column) -> bool:
    """A load of `null` has no limit. A `concurrency` or a `size` with a fraction was measured, not set."""
    if plain_name(name) in LOAD_SETTINGS:
        return column.distinct + bool(len(column.nulls)) > 1
    return (
        column.distinct > 1 and not column.samples and not np.any(column.numbers > np.floor(column.numbers))
    )


def _tells_rows_apart(setting: str, step: str, table: Table) -> bool:
    """Whether rows of one step differ in the setting, and no row lacks it."""
    has_all_rows = bool(np.isin(table.columns[step].rows, table.columns[setting].rows).all())
    return has_all_rows and _groups(table, [step, setting]) > _groups(table, [step])


def _is_unique(column: Column) -> bool:
    return column.distinct == len(column)


def _is_in_order(steps: Numbers) -> bool:
    return is_sorted(steps[np.isfinite(steps)])


def _groups(table: Table, labels: list[str]) -> int:
    first = table.columns[labels[0]]
    return table.distinct(labels, np.concatenate([first.rows, first.nulls]))


def _why_unused(column: Column) -> str:
    return "It is text." if column.holds_text else "It tells when or what was measured."
