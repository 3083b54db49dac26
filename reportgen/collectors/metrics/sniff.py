"""Tells files of results from the other JSON, YAML and CSV files that lie in a folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from reportgen.collector import FileGroup, Recognised, lazy
from reportgen.collectors.metrics.names import is_quality, plain_name
from reportgen.core.decoding import decode_text
from reportgen.core.wrappers import wrapper_problem

YAML_SUFFIXES = (".yaml", ".yml")
LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
_SUFFIXES = (".json", *YAML_SUFFIXES, *LINES_SUFFIXES, *TABLE_SUFFIXES)
_HEAD_BYTES = 16_384
_RESULTS_NAME = re.compile(r"(.*[._-])?(metrics|results)|trainer_state", re.IGNORECASE)
_TOOL_MARKS = re.compile(
    r'^\s*\{\s*"machine_info"\s*:|"\w+_stderr(,[^"]+)?"\s*:.*"(alias|versions)"|"\w+,none"\s*:', re.DOTALL
)
_BENCHMARK_MARKS = re.compile(
    r'"(mean_ttft_ms|time_unit|library_build_type)"\s*:|"command"\s*:.*"stddev"\s*:', re.DOTALL
)
_has_scalars = lazy("reportgen.collectors.metrics.reading.tensorboard:has_scalars")
_OTHER_KINDS = {
    r'"generator"\s*:\s*"reportgen ': "it is a stored report; use it as a baseline, or with `reportgen diff`",
    r'"(traceEvents|deviceProperties)"\s*:|"ph"\s*:\s*"[A-Za-z]"': "it is a profiler trace; use `collector: kineto`",
    r'(?ms)^(\{?\s*"?)sections"?\s*:.*\bcollector"?\s*:': "it is a reportgen config; use `reportgen build`",
    r"\x00": "it is a binary file; give JSON, JSON Lines, YAML or CSV",
}


def _has_results_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_event_file(path: Path) -> bool:
    """TensorBoard itself goes by the name."""
    return ".tfevents." in path.name and not path.name.endswith(".profile-empty")


def logs_among(paths: Sequence[Path]) -> list[list[Path]]:
    """Each file alone, but the event files of one folder together, oldest first: they are one run."""
    logs: dict[Path, list[Path]] = {}
    for path in paths:
        logs.setdefault(path.parent if is_event_file(path) else path, []).append(path)
    return [sorted(each) for each in logs.values()]


def is_results_file(path: Path) -> bool:
    """For a folder in `path`. lm-evaluation-harness keeps its prompts and answers beside its results."""
    return is_event_file(path) or (_has_results_suffix(path) and not path.match("samples_*.jsonl"))


def other_kind(text: str) -> str | None:
    """Why a file that begins with this text cannot be a file of results."""
    if not text or text.isspace():
        return "the file is empty"
    head = text[:_HEAD_BYTES]
    return next((problem for pattern, problem in _OTHER_KINDS.items() if re.search(pattern, head)), None)


def recognise(path: Path) -> bool:
    """Whether the file could hold results. `group_files` is stricter with the files that nobody named."""
    if is_event_file(path):
        return True
    head = _head(path) if _has_results_suffix(path) else ""
    # A long header can fill the head.
    may_have_numbers = re.search(r"\d|\bnan\b|\binf", head, re.IGNORECASE) or len(head) >= _HEAD_BYTES // 4
    return not other_kind(head) and not wrapper_problem(path) and bool(may_have_numbers)


def is_named_as_results(path: Path) -> bool:
    """Such a file must not be passed over if it is empty, or cut off before its first number."""
    is_named = _has_results_suffix(path) and bool(
        _RESULTS_NAME.fullmatch(path.stem) or _is_named_as_a_metric(path)
    )
    return is_named and not _is_of_another_kind(path)


def _is_of_another_kind(path: Path) -> bool:
    try:
        head = _head(path)
    except OSError:
        return False
    return bool(head.strip() and other_kind(head))


def _is_named_as_a_metric(path: Path) -> bool:
    """`accuracy.json` or `val_loss.csv`, but not `reward_data.jsonl`, `label_map.json` or a log of errors."""
    last = plain_name(path.stem).rpartition("_")[2]
    is_metric = last in ("latency", "throughput") or (
        is_quality(last) and not last.startswith(("map", "err"))
    )
    return is_metric and is_results_file(path)


def group_files(found: Recognised) -> list[FileGroup]:
    """One section for each file. In a folder, a file counts only if its name or its tool says what it is."""
    first = [
        path
        for path in found.files
        if path in found.named or _RESULTS_NAME.fullmatch(path.stem) or _has_marks(path, _TOOL_MARKS)
    ]
    # These come after the others, so that a new one does not take the id of a folder's main results.
    further = [
        path
        for path in found.files
        if is_event_file(path) or _is_named_as_a_metric(path) or _has_marks(path, _BENCHMARK_MARKS)
    ]
    logs = logs_among(list(dict.fromkeys([*first, *further])))
    return [
        FileGroup(log)
        for log in logs
        if not is_event_file(log[0]) or found.named & {*log} or _has_scalars(log)
    ]


def _has_marks(path: Path, marks: re.Pattern[str]) -> bool:
    return path.suffix in (".json", ".jsonl") and os.access(path, os.R_OK) and bool(marks.search(_head(path)))


def _head(path: Path) -> str:
    with path.open("rb") as stream:
        return decode_text(stream.read(_HEAD_BYTES))
