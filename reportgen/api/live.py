"""Sections from the objects of a running program. This module never imports torch."""

import dataclasses
import inspect
import math
import numbers
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from reportgen.api.recording import Recording
from reportgen.api.report import Report
from reportgen.collector import Collected
from reportgen.collectors.metrics.options import MetricsOptions
from reportgen.config import config_from_mapping
from reportgen.core.registry import installed, load_collector
from reportgen.errors import InputError, UsageError
from reportgen.pipeline.build import collected
from reportgen.pipeline.collect import Outcome
from reportgen.pipeline.numbers import plain_number
from reportgen.pipeline.worker import SectionResult, stored_result

Rules = Sequence[Mapping[str, Any]]
"""The entries of `metrics` in a section of that collector."""

_PLAIN_TYPES = {float, int, str, bool, type(None)}
# torch lets a trace be exported only once, and a profiler is often used again, as in `diff(before, after)`.
_READ_PROFILERS: "weakref.WeakKeyDictionary[Any, Outcome]" = weakref.WeakKeyDictionary()


def live_outcomes(source: object, rules: Rules = ()) -> list[Outcome]:
    if isinstance(source, Report):
        return outcomes_of_report(source)
    if isinstance(source, Mapping | list | tuple):
        return [numbers_outcome(source, rules, "the dict" if isinstance(source, Mapping) else "the list")]
    if _is_from_pandas(source):
        return [numbers_outcome(source, rules, f"the {type(source).__name__}")]
    if isinstance(source, Recording):
        ranks = source.ranks if source.ranks > 1 else None
        trace = files_outcome("kineto", source.traces(), expect_ranks=ranks)
        return [trace, *([files_outcome("memory", [source.snapshot])] if source.snapshot else [])]
    if _is_a(source, "reportgen.fusion", "Partition"):
        from reportgen.collectors.fusion.collect import summed_up

        return [_outcome("fusion", summed_up(cast(Any, source).facts))]
    if _is_a(source, "torch.profiler", "profile") or _is_a(source, "torch.autograd.profiler", "profile"):
        return [_profiler_outcome(source)]
    raise UsageError(f"a {type(source).__name__} is not an input; {_what_to_give(source)}")


def outcomes_of_report(report: Report) -> list[Outcome]:
    """Its sections as they were before they were judged, as far as the report still knows that."""
    versions = {name: each for name, each in report.document.provenance.versions.items() if name != "python"}
    sections = [
        replace(
            section,
            findings=tuple(replace(each, history=None) for each in section.findings),
            breakdowns=report.whole_breakdowns.get(section.id, section.breakdowns),
        )
        for section in report.sections
    ]
    return [Outcome(section, versions, report.files) for section in sections]


def numbers_outcome(data: object, rules: Rules, name: str) -> Outcome:
    from reportgen.collectors.metrics.collect import summed_up
    from reportgen.collectors.metrics.reading.readings import Readings
    from reportgen.collectors.metrics.reading.tools import read_data

    if isinstance(data, Mapping) and isinstance(data.get("sections"), list):
        raise UsageError("this dict is a config, not a dict of numbers; pass it to reportgen.build")
    config = config_from_mapping(
        {"sections": [{"collector": "metrics", "path": "-", "metrics": rules}]}, Path()
    )
    options = cast(MetricsOptions, config.sections[0].options)
    found = Readings(name, options, config.limits, "Python")
    read_data(plain_data(data), found)
    return _outcome("metrics", summed_up([found], options))


def plain_data(data: Any) -> Any:
    """Dicts, lists, text and Python's own numbers, in place of tensors, arrays and their scalars."""
    if type(data) in _PLAIN_TYPES:
        return data
    if isinstance(data, Mapping):
        return {str(key): plain_data(value) for key, value in data.items()}
    # As a list, these would lose their names, and an accuracy would be averaged with a loss.
    if is_named_tuple(data):
        return plain_data(data._asdict())
    if dataclasses.is_dataclass(type(data)):
        return {field.name: plain_data(getattr(data, field.name)) for field in dataclasses.fields(data)}
    if _is_from_pandas(data):
        from reportgen.collectors.metrics.reading.frames import parts_of, records_of

        return plain_data(parts_of(data) if data.ndim == 1 else records_of(data))
    if isinstance(data, list | tuple | range | deque):
        return [plain_data(item) for item in data]
    # numpy would give a date or a duration as a count of nanoseconds.
    if getattr(getattr(data, "dtype", None), "kind", "") in ("m", "M"):
        return "a date or a duration"
    if hasattr(data, "tolist"):
        return data.tolist()
    if isinstance(data, str | int | float):
        return data
    if data is getattr(sys.modules.get("pandas"), "NA", None):
        return math.nan
    return float(data) if isinstance(data, numbers.Real | Decimal) else f"a {type(data).__name__}"


def is_named_tuple(data: object) -> bool:
    return isinstance(data, tuple) and hasattr(data, "_asdict")


def _is_from_pandas(data: object) -> bool:
    return _is_a(data, "pandas", "DataFrame") or _is_a(data, "pandas", "Series")


def files_outcome(collector: str, files: Sequence[Path], **options: object) -> Outcome:
    """The report names the files alone, because their folder may be a temporary one."""
    section = {"collector": collector, "path": [path.name for path in files], **options}
    return collected(config_from_mapping({"sections": [section]}, files[0].parent), cache=False)[0]


def _outcome(collector_name: str, found: Collected[Any]) -> Outcome:
    collector = load_collector(installed()[collector_name])
    # Through JSON, as from a worker, so that the report equals its stored copy.
    encoded = msgspec.json.encode(stored_result(collector, found), enc_hook=plain_number)
    result = msgspec.json.decode(encoded, type=SectionResult)
    return Outcome(result.section(collector_name, collector_name, collector), result.versions)


def _is_a(source: object, module: str, name: str) -> bool:
    """If the module was never imported, no object can be of its class."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def _what_to_give(source: object) -> str:
    if _is_a(source, "torch.nn", "Module"):
        return "for a model, pass `reportgen.partition(model, *example_inputs)`"
    if callable(source):
        return "to profile a function, use `reportgen.profile(step)`"
    return "give a path, a finished torch.profiler.profile, a Partition, a dict of numbers or a Report"


def _profiler_outcome(profiler: Any) -> Outcome:
    # `torch.profiler.profile` makes a new autograd profiler for each cycle of its schedule.
    cycle = getattr(profiler, "profiler", profiler)
    if cycle is None:
        raise InputError(
            "the profiler recorded nothing; use it in a `with` block, and with a schedule call its step() "
            "at least wait + warmup + active times"
        )
    if cycle.kineto_results is None:
        raise InputError("the profiler is still running; make the report after its `with` block")
    if cycle not in _READ_PROFILERS:
        with tempfile.TemporaryDirectory(prefix="reportgen-") as folder:
            path = Path(folder, "profile.json")
            _export(profiler, path)
            _READ_PROFILERS[cycle] = files_outcome("kineto", [path])
    return _READ_PROFILERS[cycle]


def _export(profiler: Any, path: Path) -> None:
    try:
        profiler.export_chrome_trace(str(path))
    except RuntimeError as error:
        if "already saved" not in str(error):
            raise
        if "use_python_export" not in inspect.signature(profiler.export_chrome_trace).parameters:
            raise InputError(
                "the profiler's trace was already exported, and this version of torch can do that only once; "
                "give the path of that file"
            ) from None
        profiler.export_chrome_trace(str(path), use_python_export=True)
