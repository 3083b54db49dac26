"""Joins what several files hold into one set of names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from msgspec import structs

from reportgen.collectors.metrics.names import joined, spelled
from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.collectors.metrics.reading.readings import Reading, Readings
from reportgen.core.text import and_more, code
from reportgen.core.units import conversion

_SPREAD_ENDINGS = ("_std", "_stdev", "_stddev", ".std", ".stdev", ".stddev")
_ERROR_ENDINGS = ("_stderr", "_sem", ".stderr", ".sem")
_COUNT_KEYS = ("n", "count", "runs", "rounds", "repeats")


def merged(inputs: Sequence[Readings], options: MetricsOptions) -> dict[str, Reading]:
    """A name that several files have starts with each file's name, unless the files are repeats."""
    if options.repeats:
        return _as_repeats(inputs, options)
    counts = Counter(name for found in inputs for name in found.by_name)
    prefixes = _short_names([found.name for found in inputs])
    numbers: dict[str, Reading] = {}
    for source, found in enumerate(inputs):
        shared = {name: joined(prefixes[source], name) for name in found.by_name if counts[name] > 1}
        found.findings = [
            structs.replace(each, subject=shared.get(each.subject, each.subject)) for each in found.findings
        ]
        for name, reading in _with_stated_spreads(found.by_name).items():
            if (full_name := shared.get(name, name)) in numbers:
                raise found.error(f"another file also gives the name {code(full_name)}; give each a section")
            numbers[full_name] = replace(reading, source=source)
    return numbers


def _with_stated_spreads(readings: dict[str, Reading]) -> dict[str, Reading]:
    """`time_std` is the spread of `time` or `time_mean`, and `time.std` that of `time.mean`."""

    def only_value(name: str) -> float | None:
        runs = readings[name].runs if name in readings else []
        return float(runs[0].values[0]) if len(runs) == 1 and len(runs[0].values) == 1 else None

    found = dict(readings)
    for name in readings:
        if not name.endswith((*_SPREAD_ENDINGS, *_ERROR_ENDINGS)) or (spread := only_value(name)) is None:
            continue
        cut = max(name.rfind("_"), name.rfind("."))
        stem, separator = name[:cut], name[cut]
        counts = (
            only_value(f"{stem}{separator}{key}") for key in _COUNT_KEYS if name.endswith(_SPREAD_ENDINGS)
        )
        repeats = next((int(count) for count in counts if count and 1 < count < 2**53), None)
        for owner in (stem, f"{stem}{separator}mean"):
            is_open = only_value(owner) is not None and readings[owner].spread is None
            if is_open and readings[owner].unit == readings[name].unit:
                found[owner] = replace(readings[owner], spread=spread, repeats=repeats)
    return found


def _as_repeats(inputs: Sequence[Readings], options: MetricsOptions) -> dict[str, Reading]:
    numbers: dict[str, Reading] = {}
    for source, found in enumerate(inputs):
        for name, reading in found.by_name.items():
            if name in numbers and not options.wants(name):
                continue
            first = numbers.get(name) or replace(reading, runs=[], source=source)
            factor = conversion(spelled(reading.unit), spelled(first.unit))
            if factor is None or bool(first.step_name) != bool(reading.step_name):
                other = inputs[first.source].name
                raise found.error(
                    f"{code(name)} differs from {other} in its unit or steps, so they are no repeats"
                )
            numbers[name] = replace(
                first,
                runs=[*first.runs, *(replace(run, values=run.values * factor) for run in reading.runs)],
                lost_from=reading.lost_from if first.lost_from is None else first.lost_from,
                has_empty_cells=first.has_empty_cells or reading.has_empty_cells,
            )
    for found in inputs:
        if lacking := [name for name in numbers if name not in found.by_name and options.wants(name)]:
            message = (
                f"{code(found.name)} lacks {and_more(list(map(code, lacking)), 1)}, which other repeats have."
            )
            found.report("error", "incomplete_repeat", message, "Check that this run finished.")
    return numbers


def _short_names(names: Sequence[str]) -> list[str]:
    """The shortest of the usual ways to tell the files apart."""
    paths = [PurePosixPath(name) for name in names]
    choices = ([path.stem for path in paths], [path.parent.name for path in paths])
    return next((each for each in choices if len(set(each)) == len(each) and all(each)), list(names))
