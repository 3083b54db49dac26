"""A report from a config, or from the file that holds it."""

import dataclasses
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from reportgen.api.inputs import judged_report, stored_report, with_baseline
from reportgen.api.report import Report
from reportgen.config import config_from_mapping, load_config
from reportgen.errors import UsageError
from reportgen.pipeline import provenance
from reportgen.pipeline.build import collected


def build(
    config: str | PathLike[str] | Mapping[str, Any],
    *,
    baseline: object = None,
    archive: str | PathLike[str] | None = None,
    jobs: int | None = None,
    cache: bool = True,
) -> Report:
    """Collects and judges a config file, or the same keys as a dict. Nothing is written until `save`.

    `baseline` replaces the config's, and can be anything that `quick` takes as its baseline.
    With `archive`, or that key in the config, the run is compared with the archive and added to it at once.
    A wrong config raises `ConfigError`. A section that cannot be collected does not raise: see its `status`.
    """
    if jobs is not None and jobs < 1:
        raise UsageError("jobs must be at least 1")
    if isinstance(config, Mapping) and isinstance(config.get("baseline"), Report):
        baseline = config["baseline"] if baseline is None else baseline
        config = {key: value for key, value in config.items() if key != "baseline"}
    loaded = (
        config_from_mapping(config, Path.cwd()) if isinstance(config, Mapping) else load_config(Path(config))
    )
    if archive:
        loaded = loaded.with_archive(fspath(archive))
    created = provenance.created()
    against = with_baseline(loaded, baseline)
    return judged_report(against, collected(loaded, jobs=jobs, cache=cache), created)


def load(path: str | PathLike[str]) -> Report:
    """Opens a stored report or its JSON. It needs neither the inputs nor torch."""
    return dataclasses.replace(stored_report(Path(path)), loaded_from=Path(path).absolute())
