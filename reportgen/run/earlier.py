"""Finds the steps that the baseline recorded, so that this run can record the same."""

from contextlib import suppress

import msgspec

from reportgen.config import Config
from reportgen.errors import InputError
from reportgen.pipeline.baseline import ThisRun, find_baseline


def steps_of_baseline(config: Config) -> tuple[int, ...]:
    """The first and the last, or none. A damaged baseline is for the report to tell."""
    with suppress(InputError, msgspec.ValidationError):
        found = find_baseline(
            config.baseline, config.base, ThisRun(config.settings.series), config.limits
        ).run
        if found and found.report:
            traced = (each.data.get("traced") for each in found.report().sections if each.collector == "run")
            return msgspec.convert(next(traced, None), tuple[int, int])
    return ()
