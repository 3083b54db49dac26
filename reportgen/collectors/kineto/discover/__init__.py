"""Which files are the ranks, cycles and graph captures of one job. Mostly, only names and first bytes are read."""

import gzip
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from reportgen.collector import FileGroup, Recognised
from reportgen.collectors.kineto.discover import sniff
from reportgen.collectors.kineto.discover.sniff import Place
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.errors import InputError
from reportgen.files import find_files, natural_order, resolve

Role = Literal["rank", "front end", "merged copy", "part of merged"]
_FRONT_END = re.compile(r"(?<![a-z])async_llm(?![a-z])")
_AFTER_ITS_REPLAY = re.compile(r"(.+?)[-_.](?:graph[-_])?capture\.")
_FOR_THE_FOLDER = re.compile(r"(cuda_?)?(graph[-_])?capture(?![a-z])")
_BLOCK_BYTES = 1 << 20


class Member(NamedTuple):
    path: Path
    role: Role
    rank: int | None = None
    """From the names. It counts only where the trace states none, unless `overrides` is set."""
    overrides: bool = False
    replica: tuple[int, int] = (0, 0)
    """Its pipeline stage and data-parallel replica. Ranks that differ in these run different work."""
    is_merged: bool = False


class _File(NamedTuple):
    path: Path
    head: sniff.Head
    place: Place


def _sniffed(paths: Iterable[Path]) -> list[_File]:
    return [_File(path, sniff.head_of(path), sniff.place_of(path)) for path in paths]


def input_files(options: KinetoOptions, base: Path) -> list[Path]:
    captures = capture_files(base, options.graph_capture)
    traces = without(trace_files(base, options.path), captures)
    if not traces:
        raise InputError(
            "`path` names only what `graph_capture` names; give `path` the trace that replays the graph"
        )
    return [*traces, *captures]


def capture_files(base: Path, typed: Iterable[str]) -> list[Path]:
    return find_files(base, typed, sniff.has_trace_name, "trace of a graph capture")


def without(files: Sequence[Path], captures: Sequence[Path]) -> list[Path]:
    excluded = {path.resolve() for path in captures}
    return [path for path in files if not excluded or path.resolve() not in excluded]


def trace_files(base: Path, typed: Iterable[str]) -> list[Path]:
    """A folder without traces of its own stands for its subfolders of cycles or ranks."""
    expanded = [
        each for text in typed for each in list(map(str, _job_folders(resolve(base, text)))) or [text]
    ]
    return find_files(base, expanded, sniff.has_trace_name, "trace")


def _job_folders(folder: Path, top: bool = True) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir(), key=natural_order)
    except OSError:
        return
    inner = [each for each in entries if sniff.JOB_SUBFOLDER.fullmatch(each.name) and each.is_dir()]
    if (inner or not top) and any(each.is_file() and sniff.has_trace_name(each) for each in entries):
        yield from () if top else (folder,)
    else:
        for each in inner:
            yield from _job_folders(each, top=False)


def members(paths: Sequence[Path]) -> list[Member]:
    """What each file of one section is."""
    files = _sniffed(paths)
    roles = _roles(files)
    if any(file.head.rank is not None and file.head.has_devices for file in files):
        unplaced = (file for file in files if file.head.rank is None and file.place == Place())
        on_host = (file for file in unplaced if file.head.has_devices is False and not file.head.is_merged)
        roles |= {file.path: "front end" for file in on_host}
    ranks = [file for file in files if roles[file.path] == "rank"]
    # Replicas that share no process group each state ranks from 0.
    stated = {(file.head.rank, file.place.pp, file.place.dp) for file in ranks if file.head.rank is not None}
    overrides = len({rank for rank, _, _ in stated}) < len(stated)
    numbers = dict(zip((file.path for file in ranks), sniff.numbered([f.place for f in ranks]), strict=True))
    separate = overrides or any(numbers[file.path] != file.place.tp for file in ranks)
    return [
        Member(
            path,
            roles[path],
            numbers.get(path),
            overrides and numbers.get(path) is not None,
            (place.pp or 0, (place.dp or 0) if separate and place.tp is not None else 0),
            head.is_merged,
        )
        for path, head, place in files
    ]


def _roles(files: Sequence[_File]) -> dict[Path, Role]:
    roles: dict[Path, Role] = {file.path: "rank" for file in files}
    workers = [file for file in files if not _FRONT_END.search(file.path.name)]
    if workers:
        roles |= {file.path: "front end" for file in files if _FRONT_END.search(file.path.name)}
    merged = [file for file in workers if file.head.is_merged]
    parts = [file for file in workers if not file.head.is_merged and roles[file.path] == "rank"]
    for file in merged:
        own = [part for part in parts if _is_part(part, file)]
        found = len({(part.head.rank, part.place) for part in own})
        if own and found >= max(part.head.world_size or 0 for part in own):
            roles[file.path] = "merged copy"
        else:
            roles |= {part.path: "part of merged" for part in own}
    return roles


def _is_part(part: _File, merged: _File) -> bool:
    """SGLang names the merged file after an id that the names of its parts hold too."""
    named = re.fullmatch(r"merged-(.+)\.trace\.json(?:\.gz)?", merged.path.name)
    return part.place != Place() and (not named or named[1] in part.path.name)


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
    """For `quick`: one section for each job, and one for each stage of a server.

    A capture joins the section of the trace that replays its graph.
    """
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
    for files, title in _jobs(_sniffed(path for path in found.files if path not in joined)):
        if own := list(dict.fromkeys(path for trace in files for path in captures[trace])):
            options = {"path": [*map(found.typed, files)], "graph_capture": [*map(found.typed, own)]}
            title = files[0].name.partition(".")[0] if len(files) == 1 else title
            given = [path for path in own if path in captures]
            groups.append(FileGroup([*files, *given], options=options, title=title))
        else:
            groups.append(FileGroup(files, title=title))
    return groups


def _jobs(found: Iterable[_File]) -> Iterator[tuple[list[Path], str]]:
    """The files of each job, and its title."""
    for files in _split(found, lambda file: file.path.parents[len(sniff.subfolders_of(file.path))]):
        roles = _roles(files)
        ranks = [file for file in files if roles[file.path] == "rank"]
        jobs = [job for alike in _alike(ranks) for job in _runs(alike)]
        for file in files:
            if roles[file.path] != "rank":
                _home(file, jobs).append(file)
        for job in jobs:
            yield sorted((file.path for file in job), key=natural_order), _title(job) if len(jobs) > 1 else ""


def _split(files: Iterable[_File], key: Callable[[_File], Hashable]) -> list[list[_File]]:
    groups: dict[Hashable, list[_File]] = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())


def _alike(files: Sequence[_File]) -> list[list[_File]]:
    """Files that may be ranks of one job: they state the same world size, or are named alike."""

    def name(file: _File) -> str:
        """Older versions of SGLang start each rank's name with its own time."""
        run = sniff.without_packing(sniff.run_of(file.path))
        return run if file.place == Place() else re.sub(r"^.*_ascend_pt/|^[0-9]{10}\.[0-9]+", "", run)

    # A damaged file states nothing, and goes with the job whose files are named like it.
    worlds = {name(file): file.head.world_size for file in files if (file.head.world_size or 0) > 1}
    # Without an index of 0, `tp2` and `tp4` are more likely the sizes of two runs.
    indexed = {name(file) for file in files if file.place.rank is not None or not any(file.place)}

    def key(file: _File) -> Hashable:
        world = file.head.world_size if (file.head.world_size or 0) > 1 else None
        if file.head.is_merged or not (world or name(file) in indexed or name(file) in worlds):
            return file.path
        world = world or (worlds.get(name(file)) if file.place != Place() else None)
        return world or name(file), sniff.phase_of_file(file.path)

    return _split(files, key)


def _runs(files: list[_File]) -> list[list[_File]]:
    """Splits files in which a rank appears twice, unless these are cycles of one run."""

    def rank(file: _File) -> Hashable:
        return file.place if file.head.rank is None else (file.head.rank, file.place.pp, file.place.dp)

    def source(file: _File) -> tuple[Hashable, str]:
        return rank(file), sniff.run_of(file.path) if sniff.cycle_of(file.path) else str(file.path)

    sources = dict.fromkeys(map(source, files))
    if len({each for each, _ in sources}) == len(sources):
        return [files]
    if all(sniff.cycle_of(file.path) and file.place == Place() for file in files):
        # Each process has a name of its own, so the order of their times pairs them.
        seen, turn = Counter[Hashable](), {}
        for each in dict.fromkeys(map(source, sorted(files, key=lambda file: sniff.cycle_of(file.path)))):
            turn[each] = seen[each[0]]
            seen[each[0]] += 1
        return _split(files, lambda file: turn[source(file)])
    return _split(files, lambda file: sniff.run_of(file.path))


def _home(file: _File, jobs: list[list[_File]]) -> list[_File]:
    """The job whose section will say that this file was left out."""

    def is_related(other: _File) -> bool:
        return (
            _is_part(other, file) if file.head.is_merged else other.head.is_merged and _is_part(file, other)
        )

    related = (job for job in jobs if any(map(is_related, job)))
    return next(related, None) or max(jobs, key=len)


def _title(job: Sequence[_File]) -> str:
    """For a folder that holds several jobs. One file goes by its own name."""
    if len(job) == 1:
        return ""
    phase, run = sniff.phase_of_file(job[0].path), sniff.run_of(job[0].path)
    name = re.sub(r"[-_](?i:(?:rank|tp|pp|dp|ep|dcp)\b.*)|(\.pt)?(\.trace)?\.json.*", "", run)
    return f"{name}, {phase}" if phase else name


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
