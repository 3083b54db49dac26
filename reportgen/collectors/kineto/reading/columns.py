"""Turns one piece of a trace into columns. This is the hot path, and may run in another process."""

import gc
import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from reportgen.collectors.kineto.reading.args import Args, Index, as_text, integers
from reportgen.collectors.kineto.reading.events import NO_TIME, Event, decode, nanoseconds
from reportgen.collectors.kineto.reading.tables import Array, Columns, Kind, Lane, Tallies
from reportgen.text import shorten, stored_name

_SPANS = {
    "cpu_op": ("host", Kind.OPERATOR),
    "operator": ("host", Kind.OPERATOR),
    "user_annotation": ("host", Kind.ANNOTATION),
    "python_function": ("frames", Kind.FRAME),
    "runtime": ("calls", Kind.CALL),
    "kernel": ("work", Kind.KERNEL),
    "gpu_memcpy": ("work", Kind.COPY),
    "memcpy": ("work", Kind.COPY),
    "gpu_memset": ("work", Kind.FILL),
    "memset": ("work", Kind.FILL),
    "mtia_ccp_events": ("work", Kind.MTIA),
    "cuda_sync": ("others", Kind.WAIT),
    # An echo of an annotation, and the window of the whole trace.
    "gpu_user_annotation": ("", Kind.OTHER),
    "trace": ("", Kind.OTHER),
}
# The profiler's own bookkeeping, and what follows from other keys.
_PLUMBING = frozenset(
    {"External id", "external id", "external ts", "Ev Idx", "Profiler Event Index", "Trace name"}
    | {"Trace iteration", "Python id", "Python parent id", "Python module id", "Python thread", "Call stack"}
    | {"cbid", "correlation", "device", "context", "queued", "finished"}
)
_OF_WORK = _PLUMBING | {"stream", "blocks per SM", "warps per SM", "memory bandwidth (GB/s)"}
_LONGEST_NS = 10**16
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r", "\b": "\\b", "\f": "\\f"})


@dataclass(frozen=True)
class Piece:
    """Its columns index its own lists."""

    tables: dict[str, Columns]
    names: list[str]
    details: dict[int, str]
    lanes: list[Lane]
    tallies: Tallies


def read_piece(text: bytes) -> Piece:
    # Nothing here makes a cycle, and the collector would walk every `args` again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _Builder().build(text)
    finally:
        if collecting:
            gc.enable()


def _place(phase: str, category: str) -> tuple[str, Kind]:
    category = category.lower()
    if phase == "X":
        is_call = category.endswith(("_runtime", "_driver"))
        return _SPANS.get(category, ("calls", Kind.CALL) if is_call else ("others", Kind.OTHER))
    if phase in ("s", "f") and category in ("fwdbwd", "forward_backward"):
        return "flows", Kind.OTHER
    return {"i": "instants", "I": "instants", "M": "metadata"}.get(phase, ""), Kind.OTHER


def _without_accidents(text: str) -> str:
    """Drops the addresses of objects, and restores a Windows path whose `\\t` was read as an escape."""
    if " at 0x" in text:
        text = _ADDRESS.sub("", text)
    return text.translate(_ESCAPES) if ".py(" in text and not text.isprintable() else text


class _Builder:
    def __init__(self) -> None:
        self.names, self.details, self.lanes = Index(), Index({"": 0}), Index()
        self.tallies = Tallies()

    def build(self, text: bytes) -> Piece:
        events, repaired, lost, example = decode(text)
        self.tallies = Tallies(len(events) + lost, repaired, lost, stored_name(example))
        sorts = Index()
        sort_of = sorts.of(map(attrgetter("ph", "cat"), events))
        places = [_place(*sort) for sort in sorts]
        for (phase, category), count in zip(sorts, np.bincount(sort_of).tolist(), strict=True):
            self.tallies.categories[shorten(category or f"ph {phase}", 100)] += count
        kinds = np.array([kind for _, kind in places], np.int8)[sort_of]
        tables = {}
        for table in dict.fromkeys(table for table, _ in places if table):
            rows = np.flatnonzero(np.array([place == table for place, _ in places])[sort_of])
            members = [events[row] for row in rows.tolist()]
            if table == "metadata":
                self._thread_names(members)
            elif table == "flows":
                tables[table] = self._flows(members)
            elif table == "instants":
                tables["allocations"] = self._allocations(members)
            else:
                tables[table] = self._spans(table, members, kinds[rows])
        return Piece(
            {table: self._timed(columns) for table, columns in tables.items()},
            [stored_name(_without_accidents(name)) for name in self.names],
            {
                number: _without_accidents(text) if isinstance(text, str) else text.decode()
                for text, number in self.details.items()
                if number
            },
            list(self.lanes),
            self.tallies,
        )

    def _moments(self, events: Sequence[Event]) -> Columns:
        return {
            "start": nanoseconds([event.ts for event in events]),
            "lane": self.lanes.of(map(attrgetter("pid", "tid"), events)),
        }

    def _timed(self, columns: Columns) -> Columns:
        timed: Array = columns["start"] != NO_TIME
        self.tallies.lost += int((~timed).sum())
        return columns if timed.all() else {name: column[timed] for name, column in columns.items()}

    def _spans(self, table: str, events: Sequence[Event], kinds: Array) -> Columns:
        columns = self._moments(events)
        duration = nanoseconds([event.dur for event in events])
        columns["start"][(duration == NO_TIME) | (duration > _LONGEST_NS)] = NO_TIME
        # Kineto gives an event that had not ended a negative duration.
        self.tallies.repaired += int(((duration < 0) & (duration != NO_TIME)).sum())
        columns["end"] = columns["start"] + np.maximum(duration, 0)
        columns["name"] = self.names.of([event.name for event in events])
        columns["kind"] = kinds
        args = Args(events, self.details)
        if table == "host":
            columns |= {
                "sequence": args.integers("Sequence number"),
                "forward_thread": args.integers("Fwd thread id"),
                "record_id": args.integers("Record function id"),
                "inputs": args.json("Input Dims", "Input type", "Input Strides"),
                "concrete": args.json("Concrete Inputs"),
                "stack": args.text("Call stack"),
                "hierarchy": args.text("Module Hierarchy"),
            }
        if table in ("calls", "work"):
            columns["correlation"] = args.integers("correlation")
        if table == "work":
            columns["launch"] = args.json(
                "grid", "block", "registers per thread", "shared memory", "est. achieved occupancy %", "bytes"
            )
            columns["collective"] = args.json(
                "Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size"
            )
        extra = args.unknown(_OF_WORK if table == "work" else _PLUMBING, self.tallies, keep=table == "host")
        return columns | {"extra": extra} if table == "host" else columns

    def _flows(self, events: Sequence[Event]) -> Columns:
        return self._moments(events) | {
            "id": integers([event.id for event in events]),
            "finishes": np.array([event.ph == "f" for event in events]),
        }

    def _allocations(self, instants: Sequence[Event]) -> Columns:
        events = [event for event in instants if event.name == "[memory]"]
        if len(events) < len(instants):
            others = [event for event in instants if event.name != "[memory]"]
            Args(others, self.details).unknown(_PLUMBING, self.tallies, keep=False)
        args = Args(events, self.details)
        columns = self._moments(events) | {
            "device_type": args.integers("Device Type", 0).astype(np.int16),
            "device_id": args.integers("Device Id").astype(np.int16),
            "size": args.integers("Bytes", 0),
            "address": args.integers("Addr"),
            "allocated": args.integers("Total Allocated"),
            "reserved": args.integers("Total Reserved", 0),
        }
        args.unknown(_PLUMBING, self.tallies, keep=False)
        return columns

    def _thread_names(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.name == "thread_name" and "name" in event.args:
                self.tallies.thread_names[event.pid, event.tid] = shorten(as_text(event.args["name"]), 100)
