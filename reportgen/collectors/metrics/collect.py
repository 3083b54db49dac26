"""The steps of a metrics section: read the files, choose the numbers, and reduce each to a metric."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from reportgen.collector import Collected, Job
from reportgen.collectors.metrics import findings as checks
from reportgen.collectors.metrics.facts import LeftOut, MetricsFacts, Source
from reportgen.collectors.metrics.merging import merged
from reportgen.collectors.metrics.metrics import (
    Reduced,
    curve_of,
    has_curve,
    reduced,
    without_harmless_overflows,
)
from reportgen.collectors.metrics.names import is_loss, is_setting
from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.collectors.metrics.reading.formats import read_file
from reportgen.collectors.metrics.reading.readings import Reading, Readings, single
from reportgen.collectors.metrics.reading.tensorboard import read_events
from reportgen.collectors.metrics.sniff import is_event_file, logs_among
from reportgen.core.text import one_line
from reportgen.core.units import exact
from reportgen.errors import InputError, LimitError
from reportgen.model import Finding

MOST_METRICS = 10_000
_MOST_CURVES = 24
_MOST_LEFT_OUT = 100
_MOST_CONDITIONS = 100
_KEY_METRICS = 6


def collect(options: MetricsOptions, job: Job) -> Collected[MetricsFacts]:
    logs = logs_among(job.files)
    return summed_up([_read(paths, options, job, is_only=len(logs) == 1) for paths in logs], options)


def _read(paths: Sequence[Path], options: MetricsOptions, job: Job, *, is_only: bool) -> Readings:
    found = Readings(job.name(paths[0]), options, job.limits)
    try:
        if is_event_file(paths[0]):
            read_events(paths, found)
        else:
            read_file(paths[0], found)
        if not (found.by_name or found.findings or any(map(is_loss, found.empty)) or _holds_settings(found)):
            raise found.error("it holds no number")
    except InputError as error:
        if is_only:
            raise
        found = Readings(found.name, options, job.limits, "unreadable")
        message = f"A file could not be read: {error}."
        found.report("error", "unreadable", message, "Correct the file, or take it out of `path`.")
    return found


def summed_up(inputs: Sequence[Readings], options: MetricsOptions) -> Collected[MetricsFacts]:
    """Also for numbers that come from Python rather than from files."""
    for found in inputs:
        _add_lost_losses(found)
    everything = merged(inputs, options)
    wanted = _chosen(everything, inputs, options)
    settings = _settings(wanted, inputs, options)
    chosen = {
        name: without_harmless_overflows(name, each) for name, each in wanted.items() if name not in settings
    }
    metrics = {name: _reduced(name, each, inputs[each.source]) for name, each in chosen.items()}
    metrics = dict(sorted(metrics.items(), key=lambda item: _importance(item[1])))
    with_curves = sorted(filter(has_curve, metrics.values()), key=lambda each: not each.number.problem)
    findings = [
        *(finding for each in metrics.values() for finding in checks.about_number(each)),
        *(each for found in inputs for each in found.findings if _matters(each, found)),
        *checks.unused_patterns(options, everything),
    ]
    left_out = {
        name: why for found in inputs for name, why in found.left_out.items() if name not in everything
    }
    left_out |= {name: "`include` or `exclude` leaves it out." for name in everything if name not in wanted}
    left_out |= {name: f"It is a setting: {text}." for name, text in settings.items()}
    counts = Counter(each.source for each in chosen.values())
    facts = MetricsFacts(
        sources=tuple(
            Source(found.name, found.format, len(found.by_name) if options.repeats else counts[index])
            for index, found in enumerate(inputs)
        ),
        numbers=tuple(each.number for each in metrics.values()),
        left_out=tuple(
            LeftOut(one_line(name, 200), why) for name, why in islice(left_out.items(), _MOST_LEFT_OUT)
        ),
        left_out_count=len(left_out),
        curves=len(with_curves),
    )
    stated = (condition for found in inputs for condition in found.conditions.items())
    conditions = [*_last_steps(chosen.values()).items(), *stated, *settings.items()]
    key = _key_names(metrics)
    # The judge keeps a setting among the metrics only if a budget names it.
    for name in settings:
        metrics[name] = reduced(name, replace(wanted[name], layout="repeats"), options.metrics)
    return Collected(
        facts,
        metrics={name: each.sample for name, each in metrics.items()},
        findings=findings,
        conditions=dict(islice(conditions, _MOST_CONDITIONS)),
        specs={
            name: replace(each.spec, key=name in key, is_setting=name in settings)
            for name, each in metrics.items()
        },
        curves={each.number.name: curve_of(each) for each in with_curves[:_MOST_CURVES]},
    )


def _add_lost_losses(found: Readings) -> None:
    """A loss without a value may not have been computed. But if no loss has a value, they were NaN."""
    if not (any(map(is_loss, found.by_name)) or _holds_settings(found)):
        for name in filter(is_loss, found.empty):
            found.add(name, Reading(single(math.nan), has_empty_cells=True))


def _reduced(name: str, reading: Reading, found: Readings) -> Reduced:
    try:
        return reduced(name, reading, found.options.metrics)
    except InputError as error:
        # Numbers from Python have no section to set options in.
        is_sweep_in_python = found.format == "Python" and reading.layout == "sweep"
        advice = ". In Python, make those columns the index of a DataFrame, or set `take`"
        raise found.error(f"{error}{advice * is_sweep_in_python}") from None


def _holds_settings(found: Readings) -> bool:
    """Lightning writes this file beside each log, even if it has nothing to put in it."""
    return PurePosixPath(found.name).name == "hparams.yaml"


def _settings(
    numbers: Mapping[str, Reading], inputs: Sequence[Readings], options: MetricsOptions
) -> dict[str, str]:
    """A number that the config names in full is a metric, and so are all numbers if there are only settings."""
    asked = {*options.include, *(rule.name for rule in options.metrics)}
    settings = {
        name: _setting_text(each)
        for name, each in numbers.items()
        if name not in asked and (is_setting(name) or _holds_settings(inputs[each.source]))
    }
    return settings if len(settings) < len(numbers) else {}


def _setting_text(reading: Reading) -> str:
    """Of a schedule, its peak: most schedules end near zero, whatever was chosen."""
    return f"{np.fmax.reduce(np.concatenate([run.values for run in reading.runs])):.10g}"


def _last_steps(numbers: Iterable[Reading]) -> dict[str, str]:
    """The last values of a run that stopped early do not compare with those of a whole run."""
    last: dict[str, float] = {}
    for reading in numbers:
        # An axis of time ends elsewhere in every run.
        for run in () if re.search(r"time(?!.*steps)", reading.step_name.lower()) else reading.runs:
            if run.steps is not None:
                last[reading.step_name] = max(run.steps[-1], last.get(reading.step_name, run.steps[-1]))
    return {f"last {one_line(name, 60)}": exact(step) for name, step in last.items()}


def _matters(finding: Finding, found: Readings) -> bool:
    """A fault in a number that the config leaves out does not."""
    return finding.subject == found.name or found.options.wants(finding.subject)


def _chosen(
    everything: Mapping[str, Reading], inputs: Sequence[Readings], options: MetricsOptions
) -> dict[str, Reading]:
    chosen = {name: each for name, each in everything.items() if options.wants(name)}
    where = inputs[0].name + (" and the other files" if inputs[1:] else "")
    if not everything:
        why = next((finding.message for found in inputs for finding in found.findings), "")
        raise InputError(why or f"{where}: it holds no number")
    if not chosen:
        names = one_line(", ".join(islice(everything, 5)), 200)
        raise InputError(f"{where}: `include` and `exclude` leave no number; the names are like {names}")
    if len(chosen) > MOST_METRICS:
        raise LimitError(
            f"{where}: it has {len(chosen):,} named numbers, and a section holds at most {MOST_METRICS:,}; "
            "choose among them with `include`, or set `by: []` to treat its rows as repeats"
        )
    return chosen


def _importance(metric: Reduced) -> tuple[bool, int, bool]:
    """The most important sorts first. Otherwise the order is that of the input."""
    return not metric.rule.key, -metric.reading.prominence, metric.spec.better is None


def _key_names(metrics: Mapping[str, Reduced]) -> list[str]:
    marked = [name for name, each in metrics.items() if each.rule.key]
    return (
        marked
        or [name for name, each in metrics.items() if each.rule.key is None and each.sample][:_KEY_METRICS]
    )
