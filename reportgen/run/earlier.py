"""Finds the steps that the baseline recorded, so that this run can record the same."""

from contextlib import suppress

import msgspec

from reportgen.archive.layout import DEFAULT_SERIES
from reportgen.archive.reader import load_run, series_catalog
from reportgen.config import Config
from reportgen.core.stored import read_document
from reportgen.errors import InputError
from reportgen.model import Document
from reportgen.pipeline.baseline import ThisRun, find_baseline


def steps_of_baseline(config: Config) -> tuple[int, ...]:
    """The first and the last, or none. A damaged baseline is for the report to tell."""
    with suppress(InputError, msgspec.ValidationError):
        if document := _baseline(config):
            traced = (each.data.get("traced") for each in document.sections if each.collector == "run")
            return msgspec.convert(next(traced, None), tuple[int, int])
    return ()


def _baseline(config: Config) -> Document | None:
    """The whole report, as a comparison's baseline has no facts."""
    choice, path, series = config.baseline, config.baseline_path, config.settings.series
    if not (choice and path):
        return None
    if path.is_file():
        return read_document(path, config.limits)
    if not (found := find_baseline(choice, config.base, ThisRun(series), config.limits).run):
        return None
    runs = series_catalog(path, choice.series or series or DEFAULT_SERIES).runs
    return next((load_run(path, run) for run in runs if run.mark in found.identity.runs[-1:]), None)
