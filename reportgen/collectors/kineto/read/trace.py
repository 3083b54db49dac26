"""A trace as columns. Times are whole nanoseconds; text is an index into one of the trace's two lists."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np

from reportgen.collectors.kineto.facts import CompileCause
from reportgen.collectors.kineto.read.arrays import Array

Columns = dict[str, Array]
Lane = tuple[int | str, int | str]
"""A pid and a tid: a thread, or a device's stream."""
MOST_KEYS = 20_000
_SAMPLES = 4
DETAIL_COLUMNS = ("inputs", "concrete", "extra", "stack", "hierarchy", "launch", "collective", "group")
SPAN_TABLES = ("host", "frames", "calls", "work", "others")
TABLES = (*SPAN_TABLES, "flows", "allocations")


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    FRAME = 2
    CALL = 3
    KERNEL = 4
    COPY = 5
    FILL = 6
    MTIA = 7
    WAIT = 8
    OTHER = 9


def _no_times() -> Array:
    return np.zeros(0, np.int64)


def _absent() -> Array:
    return np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    def only(self, rows: Array) -> Self:
        """The same table with the rows of a mask, or with rows in the given order."""
        columns = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: column[rows] for name, column in columns.items() if len(column)})


@dataclass(frozen=True, eq=False, repr=False)
class Spans(Table):
    """Events with a duration, by lane, then start, the longer first. Only some tables have the later columns."""

    start: Array = field(default_factory=_no_times)
    end: Array = field(default_factory=_no_times)
    lane: Array = field(default_factory=_absent)
    name: Array = field(default_factory=_absent)
    kind: Array = field(default_factory=_absent)
    correlation: Array = field(default_factory=_absent)
    """Of calls and device work; like the next three, -1 where the event has none."""
    sequence: Array = field(default_factory=_absent)
    forward_thread: Array = field(default_factory=_absent)
    record_id: Array = field(default_factory=_absent)
    inputs: Array = field(default_factory=_absent)
    """JSON of dimensions, types and strides. This and the rest index `Trace.details`, where 0 is nothing."""
    concrete: Array = field(default_factory=_absent)
    extra: Array = field(default_factory=_absent)
    stack: Array = field(default_factory=_absent)
    hierarchy: Array = field(default_factory=_absent)
    launch: Array = field(default_factory=_absent)
    collective: Array = field(default_factory=_absent)
    """JSON of its name, the elements in and out, their type and the size of its group."""
    group: Array = field(default_factory=_absent)
    """JSON of the name and the ranks of a collective's process group."""

    def __len__(self) -> int:
        return len(self.start)

    @property
    def duration(self) -> Array:
        return self.end - self.start

    @cached_property
    def used_names(self) -> list[int]:
        return list(np.flatnonzero(np.bincount(self.name)).tolist())


@dataclass(frozen=True, eq=False, repr=False)
class Flows(Table):
    """The ends of the arrows from forward to backward operators."""

    start: Array = field(default_factory=_absent)
    lane: Array = field(default_factory=_absent)
    id: Array = field(default_factory=_absent)
    finishes: Array = field(default_factory=_absent)


@dataclass(frozen=True, eq=False, repr=False)
class Allocations(Table):
    """In order of time. A release has a negative size."""

    start: Array = field(default_factory=_absent)
    lane: Array = field(default_factory=_absent)
    device_type: Array = field(default_factory=_absent)
    device_id: Array = field(default_factory=_absent)
    size: Array = field(default_factory=_absent)
    address: Array = field(default_factory=_absent)
    allocated: Array = field(default_factory=_absent)
    reserved: Array = field(default_factory=_absent)


@dataclass
class Seen:
    """What was seen of one key of `args`."""

    example: str
    count: int = 0
    values: list[str] = field(default_factory=list)

    @property
    def wants_values(self) -> bool:
        return len(self.values) < _SAMPLES

    def note(self, value: str) -> None:
        if self.wants_values and value not in self.values:
            self.values.append(value)


@dataclass
class Tallies:
    """What is counted while reading rather than kept by event."""

    events: int = 0
    repaired: int = 0
    lost: int = 0
    repaired_example: str = ""
    categories: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)
    """Events with a duration that count in no figure, by their unknown category."""
    npu_tasks: int = 0
    """Events without a category that were read as an Ascend device's work."""
    arguments: dict[tuple[str, str], Seen] = field(default_factory=dict)
    """By category and key."""
    counters: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)
    """Count and total, by event name and counter."""
    thread_names: dict[Lane, str] = field(default_factory=dict)

    def count(self, key: tuple[str, str], times: int, total: float) -> None:
        if key in self.counters or len(self.counters) < MOST_KEYS:
            before = self.counters.get(key, (0, 0.0))
            self.counters[key] = (before[0] + times, before[1] + total)

    def add(self, other: "Tallies") -> None:
        self.events += other.events
        self.repaired += other.repaired
        self.lost += other.lost
        self.repaired_example = self.repaired_example or other.repaired_example
        self.categories.update(other.categories)
        self.unread.update(other.unread)
        self.npu_tasks += other.npu_tasks
        self.thread_names.update(other.thread_names)
        for key, counted in other.counters.items():
            self.count(key, *counted)
        for key, seen in other.arguments.items():
            if key in self.arguments or len(self.arguments) < MOST_KEYS:
                mine = self.arguments.setdefault(key, Seen(seen.example))
                mine.count += seen.count
                for value in seen.values:
                    mine.note(value)


@dataclass(frozen=True)
class Header:
    rank: int | None = None
    world_size: int | None = None
    devices: dict[str, str] = field(default_factory=dict)
    """Names by id."""
    device_sizes: dict[str, tuple[int | None, int | None]] = field(default_factory=dict)
    """The number of compute units and the bytes of memory, by id."""
    compute_major: int | None = None
    software: dict[str, str] = field(default_factory=dict)
    unprofiled_step_us: float | None = None
    unprofiled_steps_us: tuple[float, ...] = ()
    """The steps of which that is the median."""
    compile_causes: tuple[CompileCause, ...] | None = None
    """None if the trace lacks torch's account of its compiles."""
    repaired: bool = False
    overwritten: bool = False
    """More text follows the end of the trace, as when two processes write one file."""


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """Times count from the first event."""

    header: Header
    tallies: Tallies
    cut_off: bool
    names: list[str]
    details: list[str]
    lanes: list[Lane]
    host: Spans
    """Operators and annotations."""
    frames: Spans
    calls: Spans
    """Into the device's runtime or driver."""
    work: Spans
    """On a device."""
    others: Spans
    flows: Flows
    allocations: Allocations
    origin: int = 0
    """The time of the first event, as the file gives it."""

    @cached_property
    def length(self) -> int:
        tables = (self.host, self.frames, self.calls, self.work, self.others)
        return max(int(spans.end.max(initial=0)) for spans in tables)

    def named(self, spans: Spans, test: Callable[[str], object]) -> Array:
        """Which spans have a name that passes, asking once for each name."""
        passes = np.zeros(len(self.names), bool)
        passes[spans.used_names] = [bool(test(self.names[name])) for name in spans.used_names]
        return passes.take(spans.name) if passes.any() else np.zeros(len(spans), bool)
