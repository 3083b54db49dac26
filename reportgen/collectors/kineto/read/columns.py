"""Turns a few pieces of a trace into columns. This is the hot path, and may run in another process."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from reportgen.collectors.kineto.read.args import Args, Index, as_text
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.read.ascend import task_kind
from reportgen.collectors.kineto.read.events import NO_TIME, Events, decode
from reportgen.collectors.kineto.read.patterns import by_pattern
from reportgen.collectors.kineto.read.trace import SPAN_TABLES, Columns, Kind, Lane, Tallies
from reportgen.core.redaction import with_short_source_paths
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
    tallies, parts, trailer = Tallies(), [], b""
    for text in texts:
        if trailer:
            trailer += b"," + text
        elif events := by_pattern(text):
            parts.append(events)
        else:
            listed, repaired, lost, example, trailer = decode(text)
            tallies.add(Tallies(lost, repaired, lost, stored_name(example)))
            parts.append(Events.apart(listed))
    return _Builder(Events.joined(parts), tallies).batch(trailer)


@lru_cache(maxsize=1024)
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


@lru_cache(maxsize=1 << 14)
def _stored(name: str) -> str:
    return stored_name(_without_accidents(name))


def _starts(events: Events) -> Array:
    return events.times([each.ts for each in events.patterns])


class _Builder:
    """Its loops run over the patterns. Only numpy goes through all the events."""

    def __init__(self, events: Events, tallies: Tallies) -> None:
        self.names, self.details, self.lanes = Index(), Index({"": 0}), Index()
        self.tallies = tallies
        self._parts: dict[str, list[Columns]] = defaultdict(list)
        tallies.events += len(events)
        for each, count in zip(events.patterns, events.counts, strict=True):
            tallies.categories[shorten(each.cat or f"ph {each.ph}", 100)] += count
        if marks := events.only([each.ph in ("B", "E") for each in events.patterns]):
            self._parts["marks"].append(self._marks(marks))
        places = [_place(each.ph, each.cat, each.pid) for each in events.patterns]
        for table in dict.fromkeys(table for table, _ in places if table):
            members = events.only([place == table for place, _ in places])
            if table == "metadata":
                self._thread_names(members)
            elif table == "instants":
                self._parts["allocations"].append(self._allocations(members))
            elif table == "unknown":
                self._unknown(members)
            elif table in ("flows", "launch_flows"):
                self._parts[table].append(self._flows(members))
            else:
                kinds = np.array([kind for place, kind in places if place == table], np.int8)
                self._parts[table].append(self._spans(table, members, kinds))

    def batch(self, trailer: bytes) -> Batch:
        return Batch(
            {
                table: self._timed({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
                for table, parts in self._parts.items()
            },
            [_stored(name) for name in self.names],
            {
                number: _without_accidents(text) if isinstance(text, str) else text.decode()
                for text, number in self.details.items()
                if number
            },
            list(self.lanes),
            self.tallies,
            trailer,
        )

    def _lanes(self, events: Events) -> Array:
        return events.column(self.lanes.of((each.pid, each.tid) for each in events.patterns))

    def _unknown(self, events: Events) -> None:
        """Events of no known category. They are drawn, but only an Ascend device's tasks are measured."""
        kinds = np.array(
            [task_kind(each) if each.ph == "X" and not each.cat else Kind.OTHER for each in events.patterns],
            np.int8,
        )
        unread = events.only(kinds == Kind.OTHER)
        for each, count in zip(unread.patterns, unread.counts, strict=True):
            self.tallies.unread[shorten(each.cat, 100)] += count
        is_work = np.isin(kinds, (Kind.KERNEL, Kind.COPY))
        self.tallies.npu_tasks += int(events.column(is_work).sum())
        for table, chosen in (("work", is_work), ("others", ~is_work)):
            if members := events.only(chosen):
                self._parts[table].append(self._spans(table, members, kinds[chosen]))

    def _timed(self, columns: Columns) -> Columns:
        timed: Array = columns["start"] != NO_TIME
        self.tallies.lost += int((~timed).sum())
        return columns if timed.all() else {name: column[timed] for name, column in columns.items()}

    def _spans(self, table: str, events: Events, kinds: Array) -> Columns:
        columns = {"start": _starts(events), "lane": self._lanes(events), "kind": events.column(kinds)}
        duration = events.times([each.dur for each in events.patterns])
        begins = events.column([each.ph == "B" for each in events.patterns])
        duration[begins] = 0
        columns["start"][(duration == NO_TIME) | (duration > _LONGEST_NS)] = NO_TIME
        # Kineto gives an event that had not ended a negative duration.
        self.tallies.repaired += int(((duration < 0) & (duration != NO_TIME)).sum())
        columns["end"] = columns["start"] + np.maximum(duration, 0)
        columns["end"][begins] -= 1  # This marks it as open, until its `E` is known.
        columns["name"] = events.column(self.names.of(each.name for each in events.patterns))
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

    def _marks(self, events: Events) -> Columns:
        """The `B` and `E` events, which begin and end a span, in the order of the file."""
        tables = [_place(each.ph, each.cat, each.pid)[0] for each in events.patterns]
        return {
            "start": _starts(events),
            "lane": self._lanes(events),
            "begins": events.column([each.ph == "B" for each in events.patterns]),
            "table": events.column([_TABLE_NUMBERS.get(table, -1) for table in tables], np.int8),
        }

    def _flows(self, events: Events) -> Columns:
        # Ascend's ids are times in quotes, which can have a decimal point.
        ids = [each.id.replace(".", "") if isinstance(each.id, str) else each.id for each in events.patterns]
        return {
            "start": _starts(events),
            "lane": self._lanes(events),
            "id": events.integers(ids),
            "finishes": events.column([each.ph == "f" for each in events.patterns]),
        }

    def _allocations(self, instants: Events) -> Columns:
        is_memory = np.array([each.name == "[memory]" for each in instants.patterns])
        if not is_memory.all():
            Args(instants.only(~is_memory), self.details).unknown(_PLUMBING, self.tallies, keep=False)
        events = instants.only(is_memory)
        args = Args(events, self.details)
        columns = {
            "start": _starts(events),
            "lane": self._lanes(events),
            "device_type": args.integers("Device Type", 0).astype(np.int16),
            "device_id": args.integers("Device Id").astype(np.int16),
            "size": args.integers("Bytes", 0),
            "address": args.integers("Addr"),
            "allocated": args.integers("Total Allocated"),
            "reserved": args.integers("Total Reserved", 0),
        }
        args.unknown(_PLUMBING, self.tallies, keep=False)
        return columns

    def _thread_names(self, events: Events) -> None:
        # A thread that is named several times keeps its last name.
        for event in map(events.patterns.__getitem__, events.which.tolist()):
            if event.name == "thread_name" and "name" in event.args:
                self.tallies.thread_names[event.pid, event.tid] = shorten(as_text(event.args["name"]), 100)
