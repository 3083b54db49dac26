"""Turns a few pieces of a trace into columns. This is the hot path, and may run in another process."""

import gc
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, count
from operator import attrgetter

import numpy as np

from reportgen.collectors.kineto.read.args import Args, Index, as_text, integers, numbers
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.read.ascend import task_kind
from reportgen.collectors.kineto.read.events import NO_TIME, Event, decode, nanoseconds
from reportgen.collectors.kineto.read.trace import SPAN_TABLES, Columns, Kind, Lane, Tallies
from reportgen.core.local_paths import with_short_source_paths
from reportgen.core.text import shorten, stored_name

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
    **dict.fromkeys(("overhead", "cuda_profiler_range", "cuda_event"), ("others", Kind.OTHER)),
    **dict.fromkeys(("mtia_insight", "mtia_counters", "xpu_scope_profiler"), ("others", Kind.OTHER)),
    # The Python exporter gives these a duration, which means nothing.
    "cpu_instant_event": ("instants", Kind.OTHER),
    # An echo of an annotation, and the window of the whole trace.
    "gpu_user_annotation": ("", Kind.OTHER),
    "trace": ("", Kind.OTHER),
}
_FLOWS = {"fwdbwd": "flows", "forward_backward": "flows", "async_npu": "launch_flows"}
# The profiler's own bookkeeping, and what follows from other keys.
_PLUMBING = frozenset(
    {"External id", "external id", "external ts", "Ev Idx", "Profiler Event Index", "Trace name"}
    | {"Trace iteration", "Python id", "Python parent id", "Python module id", "Python thread", "Call stack"}
    | {"cbid", "correlation", "device", "context", "queued", "finished"}
)
_OF_WORK = _PLUMBING | {"stream", "blocks per SM", "warps per SM", "memory bandwidth (GB/s)"}
_COLLECTIVE = ("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size")
_GROUP = ("Process Group Name", "Process Group Ranks")
_TABLE_NUMBERS = {table: number for number, table in enumerate(SPAN_TABLES)} | {
    "unknown": SPAN_TABLES.index("others")
}
_LONGEST_NS = 10**16
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r", "\b": "\\b", "\f": "\\f"})


@dataclass(frozen=True)
class Batch:
    """Its columns index its own lists."""

    tables: dict[str, Columns]
    names: list[str]
    details: dict[int, str]
    lanes: list[Lane]
    tallies: Tallies
    trailer: bytes
    """The text from the end of the list of events on, if that end lies in these pieces."""


def read_pieces(texts: Sequence[bytes]) -> Batch:
    # Nothing here makes a cycle, and the collector would walk every `args` again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        builder = _Builder()
        for text in texts:
            if builder.trailer:
                builder.trailer += b"," + text
            else:
                builder.add(text)
        return builder.batch()
    finally:
        if collecting:
            gc.enable()


def _place(phase: str, category: str, pid: int | str) -> tuple[str, Kind]:
    category = category.lower()
    if phase in ("X", "B"):
        if not category and pid == "CPU functions":  # A build of torch without Kineto.
            return _SPANS["cpu_op"]
        is_call = category.endswith(("_runtime", "_driver"))
        return _SPANS.get(category, ("calls", Kind.CALL) if is_call else ("unknown", Kind.OTHER))
    if phase in ("s", "f"):
        return _FLOWS.get(category, ""), Kind.OTHER
    return {"i": "instants", "I": "instants", "M": "metadata"}.get(phase, ""), Kind.OTHER


def _without_accidents(text: str) -> str:
    """Drops the addresses of objects and the start of absolute source paths."""
    if " at 0x" in text:
        text = _ADDRESS.sub("", text)
    if ".py(" in text and not text.isprintable():
        text = text.translate(_ESCAPES)  # A Windows path, whose `\t` was read as an escape.
    return with_short_source_paths(text)


def _starts(events: Sequence[Event]) -> Array:
    return nanoseconds([event.ts for event in events])


class _Builder:
    def __init__(self) -> None:
        self.names, self.details, self.lanes = Index(), Index({"": 0}), Index()
        self.tallies = Tallies()
        self.trailer = b""
        self._has_begins = False
        self._parts: dict[str, list[Columns]] = defaultdict(list)

    def add(self, text: bytes) -> None:
        events, repaired, lost, example, self.trailer = decode(text)
        self.tallies.add(Tallies(len(events) + lost, repaired, lost, stored_name(example)))
        # One look-up gives an event's table, kind and lane. It is a sixth faster in a `defaultdict` than in an `Index`.
        sorts: dict[tuple[str, str, int | str, int | str], int] = defaultdict(count().__next__)
        sort_of = numbers([sorts[each.ph, each.cat, each.pid, each.tid] for each in events])
        places = [_place(phase, category, pid) for phase, category, pid, _ in sorts]
        for (phase, category, _, _), size in zip(sorts, np.bincount(sort_of).tolist(), strict=True):
            self.tallies.categories[shorten(category or f"ph {phase}", 100)] += size
        kinds = np.array([kind for _, kind in places], np.int8)
        self._has_begins = any(phase == "B" for phase, *_ in sorts)
        if self._has_begins or any(phase == "E" for phase, *_ in sorts):
            self._parts["marks"].append(self._marks(events, [places[sort][0] for sort in sort_of.tolist()]))
        for table in dict.fromkeys(table for table, _ in places if table):
            wanted = np.array([place == table for place, _ in places])
            rows = np.flatnonzero(wanted[sort_of])
            members = [events[row] for row in rows.tolist()]
            if table == "metadata":
                self._thread_names(members)
            elif table == "instants":
                self._parts["allocations"].append(self._allocations(members))
            elif table == "unknown":
                self._unknown(members)
            else:
                lanes = np.zeros(len(sorts), np.int32)
                lanes[wanted] = self.lanes.of(sort[2:] for sort in compress(sorts, wanted))
                own = sort_of[rows]
                is_flow = table in ("flows", "launch_flows")
                columns = self._flows(members) if is_flow else self._spans(table, members, kinds[own])
                self._parts[table].append(columns | {"lane": lanes[own]})

    def batch(self) -> Batch:
        return Batch(
            {
                table: self._timed({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
                for table, parts in self._parts.items()
            },
            [stored_name(_without_accidents(name)) for name in self.names],
            {
                number: _without_accidents(text) if isinstance(text, str) else text.decode()
                for text, number in self.details.items()
                if number
            },
            list(self.lanes),
            self.tallies,
            self.trailer,
        )

    def _unknown(self, events: Sequence[Event]) -> None:
        """Events of no known category. They are drawn, but only an Ascend device's tasks are measured."""
        kinds = np.array(
            [task_kind(each) if each.ph == "X" and not each.cat else Kind.OTHER for each in events], np.int8
        )
        self.tallies.unread.update(shorten(each.cat, 100) for each in compress(events, kinds == Kind.OTHER))
        is_work = np.isin(kinds, (Kind.KERNEL, Kind.COPY))
        self.tallies.npu_tasks += int(is_work.sum())
        for table, chosen in (("work", is_work), ("others", ~is_work)):
            if members := list(compress(events, chosen)):
                lanes = self.lanes.of(map(attrgetter("pid", "tid"), members))
                self._parts[table].append(self._spans(table, members, kinds[chosen]) | {"lane": lanes})

    def _timed(self, columns: Columns) -> Columns:
        timed: Array = columns["start"] != NO_TIME
        self.tallies.lost += int((~timed).sum())
        return columns if timed.all() else {name: column[timed] for name, column in columns.items()}

    def _spans(self, table: str, events: Sequence[Event], kinds: Array) -> Columns:
        columns = {"start": _starts(events)}
        duration = nanoseconds([event.dur for event in events])
        begins = np.flatnonzero([event.ph == "B" for event in events] if self._has_begins else [])
        duration[begins] = 0
        columns["start"][(duration == NO_TIME) | (duration > _LONGEST_NS)] = NO_TIME
        # Kineto gives an event that had not ended a negative duration.
        self.tallies.repaired += int(((duration < 0) & (duration != NO_TIME)).sum())
        columns["end"] = columns["start"] + np.maximum(duration, 0)
        columns["end"][begins] -= 1  # This marks it as open, until its `E` is known.
        names = self.names
        columns["name"] = numbers([names[event.name] for event in events])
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
        if table == "calls":
            columns["launch"] = args.json("kernel", "grid")
        if table == "work":
            columns["launch"] = args.json(
                "grid", "block", "registers per thread", "shared memory", "est. achieved occupancy %", "bytes"
            )
        if table in ("host", "work"):
            stated = args.json if table == "work" else partial(args.json_where, _COLLECTIVE[0])
            columns["collective"] = stated(*_COLLECTIVE)
            columns["group"] = args.json_where(_GROUP[0], *_GROUP)
        extra = args.unknown(_OF_WORK if table == "work" else _PLUMBING, self.tallies, keep=table == "host")
        return columns | {"extra": extra} if table == "host" else columns

    def _marks(self, events: Sequence[Event], tables: Sequence[str]) -> Columns:
        """The `B` and `E` events, which begin and end a span, in the order of the file."""
        marks = [(each, table) for each, table in zip(events, tables, strict=True) if each.ph in ("B", "E")]
        return {
            "start": _starts([each for each, _ in marks]),
            "lane": self.lanes.of((each.pid, each.tid) for each, _ in marks),
            "begins": np.array([each.ph == "B" for each, _ in marks]),
            "table": np.array([_TABLE_NUMBERS.get(table, -1) for _, table in marks], np.int8),
        }

    def _flows(self, events: Sequence[Event]) -> Columns:
        ids = [event.id for event in events]
        if isinstance(ids[0], str):  # Ascend's ids are times, which can have a decimal point.
            ids = [str(each).replace(".", "") for each in ids]
        return {
            "start": _starts(events),
            "id": integers(ids),
            "finishes": np.array([event.ph == "f" for event in events]),
        }

    def _allocations(self, instants: Sequence[Event]) -> Columns:
        events = [event for event in instants if event.name == "[memory]"]
        if len(events) < len(instants):
            others = [event for event in instants if event.name != "[memory]"]
            Args(others, self.details).unknown(_PLUMBING, self.tallies, keep=False)
        args = Args(events, self.details)
        lanes = self.lanes
        columns = {
            "start": _starts(events),
            "lane": numbers([lanes[event.pid, event.tid] for event in events]),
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
