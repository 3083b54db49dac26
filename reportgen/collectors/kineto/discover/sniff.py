"""What can be told of a trace from its name and its first bytes: its rank, and which stage or cycle it holds."""

import glob
import json
import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from reportgen.collectors.kineto.facts import Phase
from reportgen.core.decoding import as_utf8

LABELLED_PID = re.compile(
    r"\[?(?P<label>(?:(?:TP|DP|PP|EP)[0-9]{1,6}-?)+|(?i:rank)[-_ ]?[0-9]{1,9})(?:\] ?|[-_:/ ]+|$)"
)
"""How a merged file starts each pid: `[TP00-DP01] 4000` from SGLang, or `rank3_4000`."""
JOB_SUBFOLDER = re.compile(r"iteration_[0-9]+|(?i:rank)[-_]?[0-9]+|ASCEND_PROFILER_OUTPUT|.+_ascend_pt")
"""A folder that holds only one cycle or one rank of a job, as torchtitan and Ascend write them."""
_INDEX = re.compile(r"(rank|(?<![a-z])(?:tp|pp|dp|ep|dcp))[-_ ]?([0-9]{1,9})(?![0-9])", re.IGNORECASE)
_STAGE = re.compile(r"[-_](extend|prefill|decode)(?=\.trace\.json)", re.IGNORECASE)
# As torch.profiler.tensorboard_trace_handler names each cycle of its schedule.
_STAMP = re.compile(r"\.[0-9]{10,}(?=\.pt\.trace\.json)")
_OTHER_PACKERS = (".zst", ".zstd", ".xz", ".lzma", ".bz2", ".lz4", ".br", ".zip", ".7z")
_HEAD_BYTES = 1 << 18
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*\[\s*\{.{0,4000}?"ph"\s*:\s*"', re.DOTALL)
_HEADER = re.compile(rb'"schemaVersion"\s*:.*"(deviceProperties|distributedInfo)"\s*:', re.DOTALL)


class Place(NamedTuple):
    """The global rank, and the index in the tensor-, pipeline- and data-parallel group."""

    rank: int | None = None
    tp: int | None = None
    pp: int | None = None
    dp: int | None = None


def place_in(name: str) -> Place:
    """Of each kind the last counts, because a model's own name may hold `tp8`."""
    found = {kind.lower(): int(number) for kind, number in _INDEX.findall(name)}
    return Place(*(found.get(kind) for kind in Place._fields))


def place_of(path: Path) -> Place:
    place = place_in(path.name)
    if place == Place() and path.parent.name == "ASCEND_PROFILER_OUTPUT":
        infos = (
            re.fullmatch(r"profiler_info_([0-9]{1,9})\.json", each.name)
            for each in path.parent.parent.iterdir()
        )
        place = Place(next((int(info[1]) for info in infos if info), None))
    for folder in subfolders_of(path):
        place = place_in(folder) if place == Place() else place
    return place


def subfolders_of(path: Path) -> list[str]:
    """The folders between a trace and its job's own folder, the innermost first."""
    names: list[str] = []
    while JOB_SUBFOLDER.fullmatch((path := path.parent).name):
        names.append(path.name)
    return names


def numbered(places: Sequence[Place]) -> list[int | None]:
    """A rank for each place. The tensor-parallel index changes fastest, as in vLLM and SGLang.

    An index counts only where it is needed to tell two places apart: with data-parallel attention,
    SGLang's `TP-3-DP-1` is rank 3.
    """
    known = {place for place in places if place != Place()}
    first = {place: (place.tp if place.rank is None else place.rank) or 0 for place in known}
    ranks = first
    for outer in ("pp", "dp"):
        if len(set(ranks.values())) < len(known):
            size = max(ranks.values()) + 1
            ranks = {place: rank + size * (getattr(place, outer) or 0) for place, rank in ranks.items()}
    return [ranks.get(place) for place in places]


def phase_of_file(path: Path) -> Phase | None:
    found = _STAGE.search(path.name)
    return None if not found else "decode" if found[1].lower() == "decode" else "prefill"


def cycle_of(path: Path) -> str:
    """What tells this file from others of the same rank and run. It is empty for most files."""
    in_name = [found[0] for pattern in (_STAGE, _STAMP) if (found := pattern.search(path.name))]
    return "".join(in_name + [name for name in subfolders_of(path) if name.startswith("iteration_")])


def run_of(path: Path) -> str:
    """A file's name without its rank and cycle."""
    worker = [name for name in subfolders_of(path) if name.endswith("_ascend_pt")]
    return _INDEX.sub(r"\1", "/".join([*worker, _STAGE.sub("", _STAMP.sub("", path.name))]))


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            head = zlib.decompressobj(31).decompress(head, _HEAD_BYTES)
    except (OSError, zlib.error):
        return b""
    return as_utf8(head)


def recognise(path: Path) -> bool:
    head = _head(path)
    return head.lstrip().startswith((b"{", b"[")) and bool(
        _EVENTS.search(head) or _HEADER.search(head[:4000])
    )


def has_trace_name(path: Path) -> bool:
    """Which files of a folder are read. A damaged trace must be among them; other JSON need not."""
    name = path.name.lower()
    if not name.endswith((".json", ".json.gz")):
        return recognise(path) if name.endswith(".gz") else _is_packed_trace(path)
    return _sounds_like_a_trace(name) or recognise(path) or not _is_json(path)


def is_damaged_trace(path: Path) -> bool:
    """Broken JSON that has a trace's name or lies beside one, or a trace that is packed in an unknown way."""
    name = path.name.lower()
    if not name.endswith((".json", ".json.gz")):
        return _is_packed_trace(path)
    if _is_json(path):
        return False
    return _sounds_like_a_trace(name) or _holds_a_trace(
        path.parent.absolute(), path.parent.stat().st_mtime_ns
    )


def _is_packed_trace(path: Path) -> bool:
    """Its content cannot be seen, so it must be named like a trace, or like one beside it but for its numbers."""
    if path.suffix.lower() not in _OTHER_PACKERS or not path.stem.lower().endswith(".json"):
        return False
    if any(path.with_name(path.stem + suffix).exists() for suffix in ("", ".gz")):
        return False  # It has been unpacked.
    alike = re.sub(r"[0-9]+", "*", glob.escape(path.stem)) + "*"
    return _sounds_like_a_trace(path.name.lower()) or any(map(recognise, path.parent.glob(alike)))


def without_packing(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in (".gz", *_OTHER_PACKERS) else name


def _sounds_like_a_trace(name: str) -> bool:
    return place_in(name).rank is not None or "trace" in name


@lru_cache(maxsize=16)
def _holds_a_trace(folder: Path, changed_ns: int) -> bool:
    """`changed_ns` makes the cache forget a folder that has gained or lost a file."""
    return any(each.is_file() and recognise(each) for each in folder.glob("*.json*"))


def _is_json(path: Path) -> bool:
    head = _head(path).lstrip()
    if len(head) > _HEAD_BYTES // 4:
        return re.match(rb'\[|\{\s*("(?!schemaVersion)|\})', head) is not None
    try:
        # Only the first value, as a log may hold one on each line.
        return isinstance(json.JSONDecoder().raw_decode(head.decode(errors="replace"))[0], dict | list)
    except (ValueError, RecursionError):
        return False


def stated_place(text: bytes) -> tuple[int | None, int | None]:
    """The rank and the world size, from text that need not be whole."""
    info = text.partition(b'"distributedInfo"')[2][:1000]
    rank, world = (re.search(rb'"%b"\s*:\s*"?([0-9]{1,9})\b' % key, info) for key in (b"rank", b"world_size"))
    return int(rank[1]) if rank else None, int(world[1]) if world else None


class Head(NamedTuple):
    """What the first bytes of a trace say. A value is None where they do not hold it."""

    rank: int | None
    world_size: int | None
    has_devices: bool | None
    is_merged: bool


def head_of(path: Path) -> Head:
    head = _head(path)
    devices = re.search(rb'"deviceProperties"\s*:\s*\[\s*(.)', head)
    pid = re.search(rb'"pid"\s*:\s*"?([^",}]{0,80})', head)
    is_merged = bool(pid and LABELLED_PID.match(pid[1].decode(errors="replace")))
    rank, world_size = (None, None) if is_merged else stated_place(head)
    return Head(rank, world_size, devices[1] != b"]" if devices else None, is_merged)
