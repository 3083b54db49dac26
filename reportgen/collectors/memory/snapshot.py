"""Reads a snapshot into columns, and checks every value that is used."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from reportgen.collectors.memory.options import GZIP_MARK
from reportgen.collectors.memory.stacks import Call, Calls
from reportgen.core.garbage import no_cycle_search
from reportgen.core.limits import Limits
from reportgen.core.text import one_line
from reportgen.core.unpickle import unpickle_plain
from reportgen.core.wrappers import wrapper_problem_in
from reportgen.errors import InputError

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

IGNORED, ALLOC, FREE_REQUESTED, FREE_COMPLETED, RESERVE, RELEASE, OUT_OF_MEMORY = range(7)
_ACTIONS = {
    "alloc": ALLOC,
    "free_requested": FREE_REQUESTED,
    "free_completed": FREE_COMPLETED,
    "segment_alloc": RESERVE,
    "segment_map": RESERVE,
    "segment_free": RELEASE,
    "segment_unmap": RELEASE,
    "oom": OUT_OF_MEMORY,
}
_LARGEST_SIZE = 1 << 42
_LARGEST_NUMBER = 1 << 62
_CACHED_EVENTS = 2048
_Size = Annotated[int, Meta(ge=0, le=_LARGEST_SIZE)]
_Number = Annotated[int, Meta(ge=0, le=_LARGEST_NUMBER)]


class Block(Struct):
    size: _Size
    state: str
    address: _Number | None = None
    requested_size: _Size | None = None
    frames: Any = ()


class Segment(Struct):
    address: _Number
    total_size: _Size
    blocks: list[Block]
    device: _Number = 0
    stream: _Number = 0
    segment_pool_id: tuple[_Number, _Number] = (0, 0)
    is_expandable: bool = False


class RareEvent(Struct):
    """An event of a segment, or a failed allocation."""

    action: str
    size: _Number
    addr: _Number = 0
    stream: _Number = 0
    device_free: _Number = 0
    pool_id: tuple[_Number, _Number] = (0, 0)


class Annotation(Struct):
    name: str = ""
    stage: str = ""
    time_us: _Number = 0


class Settings(Struct):
    expandable_segments: bool = False
    roundup_power2_divisions: dict[str, Annotated[int, Meta(ge=0, le=1024)]] = {}


class _Snapshot(Struct):
    segments: list[Segment]
    device_traces: list[Any] = []
    external_annotations: list[Annotation] = []
    allocator_settings: Settings = msgspec.field(default_factory=Settings)
    device_capacity: list[_Number] = []


class Events(NamedTuple):
    action: Numbers
    address: Numbers
    size: Numbers
    time_us: Numbers
    stack: Numbers


@dataclass(frozen=True)
class Recording:
    """One device of a snapshot."""

    index: int
    events: Events
    rare: dict[int, RareEvent]
    """By the event's index."""
    segments: list[Segment]
    last_blocks: Numbers
    """The address, requested size, stack and segment of each block in use, as four rows."""
    calls: list[Call]
    annotations: list[Annotation]
    settings: Settings
    capacity: int | None


def read_snapshot(path: Path, name: str, limits: Limits) -> list[Recording]:
    # Searching millions of new dicts for cycles takes several times as long as making them.
    try:
        with no_cycle_search():
            return list(_recordings(*_unpickled(path, name, limits), name, limits))
    except (msgspec.ValidationError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name}: this is no CUDA memory snapshot, or a damaged one ({one_line(str(error), 200)}); "
            "write it with `torch.cuda.memory._dump_snapshot`"
        ) from None


def _unpickled(path: Path, name: str, limits: Limits) -> tuple[Any, int]:
    limits.check("loaded_bytes", path.stat().st_size, f"{name}: its size")
    data = path.read_bytes()
    if problem := wrapper_problem_in(data[:4096], name) if data else "the file is empty; dump it again":
        raise InputError(f"{name}: {problem}")
    if data.startswith(GZIP_MARK):
        try:
            with gzip.open(path) as packed:
                data = packed.read(limits.loaded_bytes + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{name}: the gzip file is damaged or cut short; copy it again") from None
        limits.check("loaded_bytes", len(data), f"{name}: its decompressed size")
        limits.check_expansion(path.stat().st_size, len(data), name)
    return unpickle_plain(data, name, limits), len(data)


def _recordings(raw: Any, file_bytes: int, name: str, limits: Limits) -> Iterator[Recording]:
    # `torch.cuda.memory_snapshot()` gives the segments alone.
    raw = {"segments": raw} if isinstance(raw, list) else raw
    if not isinstance(raw, dict) or "segments" not in raw:
        raise ValueError("it has no `segments`")
    lists = [*raw.get("device_traces", ()), *map(dict.get, raw["segments"], repeat("blocks"), repeat(()))]
    items = sum(map(len, lists))
    limits.check("items", items, f"{name}: its number of events and blocks")
    if items > file_bytes:
        raise ValueError("it lists the same events or blocks over and over")
    snapshot, calls = msgspec.convert(raw, _Snapshot), Calls()
    traces = {index: trace for index, trace in enumerate(snapshot.device_traces) if trace}
    segments: dict[int, list[Segment]] = defaultdict(list)
    for segment in snapshot.segments:
        segments[segment.device].append(segment)
    capacities = dict(enumerate(snapshot.device_capacity))
    for index in sorted(traces.keys() | segments.keys()):
        trace = msgspec.convert(traces.get(index, []), list)
        events = _events(trace, calls)
        rare = np.flatnonzero(events.action >= RESERVE).tolist()
        yield Recording(
            index,
            events,
            {each: msgspec.convert(trace[each], RareEvent) for each in rare},
            segments[index],
            np.array(list(_blocks_in_use(segments[index], calls)), np.int64).reshape(-1, 4).T,
            calls.calls,
            snapshot.external_annotations,
            snapshot.allocator_settings,
            capacities.get(index),
        )


def _events(trace: list[Any], calls: Calls) -> Events:
    events = Events(*np.zeros((len(Events._fields), len(trace)), np.int64))
    # A few events at a time stay in the processor's cache while each field is read.
    for start in range(0, len(trace), _CACHED_EVENTS):
        some, rows = trace[start : start + _CACHED_EVENTS], slice(start, start + _CACHED_EVENTS)
        actions = [_ACTIONS.get(name, IGNORED) for name in map(dict.get, some, repeat("action"), repeat(""))]
        events.action[rows] = action = np.fromiter(actions, np.int64)
        for column, key in ((events.address, "addr"), (events.size, "size"), (events.time_us, "time_us")):
            column[rows] = np.fromiter(map(dict.get, some, repeat(key), repeat(0)), np.int64)
        asking = np.flatnonzero((action == ALLOC) | (action == OUT_OF_MEMORY))
        events.stack[start + asking] = [calls.number(some[each].get("frames")) for each in asking.tolist()]
    too_large = (events.size > _LARGEST_SIZE) & (events.action != OUT_OF_MEMORY)
    impossible = too_large | (events.size < 0) | (events.address < 0) | (events.address > _LARGEST_NUMBER)
    if impossible.any():
        raise ValueError(f"event {impossible.argmax():,} has an impossible size or address")
    return events


def _blocks_in_use(segments: list[Segment], calls: Calls) -> Iterator[tuple[int, int, int, int]]:
    for number, segment in enumerate(segments):
        address = segment.address
        for block in segment.blocks:
            address = address if block.address is None else block.address
            if block.state != "inactive":
                size = block.size if block.requested_size is None else block.requested_size
                yield address, size, calls.number(block.frames), number
            address += block.size
        segment.blocks = []
