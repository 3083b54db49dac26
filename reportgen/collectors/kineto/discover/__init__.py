"""Which files are the ranks, cycles and graph captures of one job. Only names and first bytes are read."""

import gzip
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from reportgen.collector import FileGroup, Recognised
from reportgen.collectors.kineto.discover import jobs, sniff
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.errors import InputError
from reportgen.files import find_files, natural_order

_AFTER_ITS_REPLAY = re.compile(r"(.+?)[-_.](?:graph[-_])?capture\.")
_FOR_THE_FOLDER = re.compile(r"(cuda_?)?(graph[-_])?capture(?![a-z])")
_BLOCK_BYTES = 1 << 20


def capture_files(base: Path, typed: Iterable[str]) -> list[Path]:
    return find_files(base, typed, sniff.has_trace_name, "trace of a graph capture")


def input_files(options: KinetoOptions, base: Path) -> list[Path]:
    captures = capture_files(base, options.graph_capture)
    traces = without(jobs.trace_files(base, options.path), captures)
    if not traces:
        raise InputError(
            "`path` names only what `graph_capture` names; give `path` the trace that replays the graph"
        )
    return [*traces, *captures]


def without(files: Sequence[Path], captures: Sequence[Path]) -> list[Path]:
    excluded = {path.resolve() for path in captures}
    return [path for path in files if not excluded or path.resolve() not in excluded]


def captures_of(trace: Path, captures: Sequence[Path]) -> list[Path]:
    """Those of the trace's own rank. Without any, those of one other rank, since ranks run the same graphs."""
    if not captures:
        return []
    ranks = {path: _rank(path) for path in captures}
    wanted = own if (own := _rank(trace)) in ranks.values() else ranks[captures[0]]
    return [path for path in captures if ranks[path] == wanted]


def _rank(path: Path) -> int | None:
    stated, place = sniff.head_of(path).rank, sniff.place_of(path)
    return next((rank for rank in (stated, place.rank, place.tp) if rank is not None), None)


def group_files(found: Recognised) -> list[FileGroup]:
    """For `quick`: a capture joins the section of the trace that replays its graph."""
    candidates, holds = cache(_named_like_captures), cache(_holds)

    def beside(trace: Path) -> list[Path]:
        stem = trace.name.partition(".")[0]
        named = [path for path, replay in candidates(trace.parent).items() if replay in ("", stem)]
        if not named or trace in candidates(trace.parent) or not holds(trace, b"GraphLaunch"):
            return []
        return [path for path in named if holds(path, b"StreamBeginCapture")]

    captures = {trace: beside(trace) for trace in found.files}
    joined = {path for paths in captures.values() for path in paths}
    groups = []
    for group in jobs.group_files(replace(found, files=[path for path in found.files if path not in joined])):
        if own := list(dict.fromkeys(path for trace in group.files for path in captures[trace])):
            options = {"path": [*map(found.typed, group.files)], "graph_capture": [*map(found.typed, own)]}
            given = [path for path in own if path in captures]
            title = group.title or (group.files[0].name.partition(".")[0] if len(group.files) == 1 else "")
            group = replace(group, files=[*group.files, *given], options=options, title=title)
        groups.append(group)
    return groups


def _named_like_captures(folder: Path) -> dict[Path, str]:
    """Each with the stem of the replay that its name gives. It is empty for a capture of any replay there."""
    found: dict[Path, str] = {}
    with suppress(OSError):
        for path in sorted(folder.glob("*capture*"), key=natural_order):
            if _FOR_THE_FOLDER.match(path.name):
                found |= dict.fromkeys(
                    sorted(path.glob("*.json*"), key=natural_order) if path.is_dir() else [path], ""
                )
            elif named := _AFTER_ITS_REPLAY.match(path.name):
                found[path] = named[1]
    return {path: replay for path, replay in found.items() if path.is_file() and sniff.recognise(path)}


def _holds(path: Path, text: bytes) -> bool:
    with suppress(OSError, EOFError, zlib.error), path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        tail = b""
        while block := stream.read(_BLOCK_BYTES):
            if text in tail + block:
                return True
            tail = block[-len(text) :]
    return False
