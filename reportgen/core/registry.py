"""The collectors installed under the entry-point group `reportgen.collectors`."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, reduce
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reportgen.collector import Collector, stored_facts
from reportgen.errors import ReportgenError
from reportgen.model import Section

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "reportgen.collectors"
AnyCollector = Collector[Any, Any]
T = TypeVar("T")


def installed() -> dict[str, "EntryPoint"]:
    return dict(_installed(tuple(map(_with_change_time, sys.path))))


def _with_change_time(folder: str) -> tuple[str, int]:
    try:
        return folder, Path(folder).stat().st_mtime_ns
    except (OSError, ValueError):
        return folder, 0


@lru_cache(maxsize=1)
def _installed(folders: tuple[tuple[str, int], ...]) -> dict[str, "EntryPoint"]:
    """This reads a file of every installed package, so it is done again only when a folder has changed."""
    from importlib.metadata import entry_points  # It is slow to import, and workers do not need it.

    return {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}


def load_collector(point: "EntryPoint") -> AnyCollector:
    return collector_at(point.name, point.value)


def collector_at(name: str, reference: str) -> AnyCollector:
    """`reference` is an entry point's value: `module:attribute`, which `[extras]` may follow."""
    module, _, attribute = (part.strip() for part in reference.partition("[")[0].partition(":"))
    try:
        collector = reduce(getattr, filter(None, attribute.split(".")), import_module(module))
    except Exception as error:
        raise ReportgenError(
            f'the collector "{name}" ({reference}) cannot be loaded: {type(error).__name__}: {error}; '
            "reinstall its package"
        ) from error
    if not isinstance(collector, Collector):
        raise ReportgenError(f'the entry point "{name}" must name a Collector, and {reference} is not one')
    return collector


def working_collectors(names: set[str] | None = None) -> dict[str, AnyCollector]:
    """The collectors that can be loaded. A broken plug-in must not stop a build that does not use it."""
    working = {}
    for name, point in installed().items():
        if names is None or name in names:
            try:
                working[name] = load_collector(point)
            except ReportgenError:
                continue
    return working


def from_facts(section: Section, hook: Callable[[AnyCollector], Callable[[Any], T] | None]) -> T | None:
    """What one of its collector's optional functions makes of a section's facts. None if that cannot be had."""
    collector = working_collectors({section.collector}).get(section.collector)
    if collector and section.data and (function := hook(collector)):
        # Drawing the section reports facts that cannot be read. The rest of the report does without them.
        with suppress(*(() if os.environ.get("REPORTGEN_DEBUG") else (Exception,))):
            return function(stored_facts(section, collector.facts, collector.upgrades))
    return None
