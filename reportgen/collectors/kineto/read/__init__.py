"""From the bytes of a trace file to columns: pieces → events (by pattern, or with repair) → columns → trace."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from reportgen.collectors.kineto.discover.sniff import LABELLED_PID, numbered, place_in
from reportgen.collectors.kineto.read import ascend
from reportgen.collectors.kineto.read.args import Index
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.read.columns import Batch
from reportgen.collectors.kineto.read.decoders import decoded
from reportgen.collectors.kineto.read.disk import Growing, on_disk
from reportgen.collectors.kineto.read.header import read_header
from reportgen.collectors.kineto.read.pieces import Pieces, Stream, ends_the_trace
from reportgen.collectors.kineto.read.trace import (
    DETAIL_COLUMNS,
    SPAN_TABLES,
    TABLES,
    Allocations,
    Columns,
    Flows,
    Lane,
    Spans,
    Tallies,
    Trace,
)
from reportgen.core.garbage import no_cycle_search
from reportgen.core.limits import Limits
from reportgen.errors import InputError

_Ends = dict[tuple[int, int], deque[list[int]]]
"""By lane and start: the end of each span that begins there, in the order of the file. It is empty if there is none."""


def read_trace(
    path: Path, name: str, limits: Limits, cores: int = 1, progress: Callable[[int], None] | None = None
) -> Trace:
    """`progress` hears the number of events so far."""
    with no_cycle_search(), closing(_Joined()) as joined:
        return _trace(Stream(path, name, limits), joined, cores, progress)


def _trace(stream: Stream, joined: "_Joined", cores: int, progress: Callable[[int], None] | None) -> Trace:
    name, limits = stream.name, stream.limits
    pieces, early_trailer = Pieces(stream), b""
    try:
        with closing(decoded(pieces, stream, cores)) as batches:
            for texts, batch in batches:
                if early_trailer:
                    early_trailer += b"," + b",".join(texts)
                    limits.check("record_bytes", len(early_trailer), f'{name}: the text after "traceEvents"')
                    continue
                joined.add(batch, lambda text: _check_nesting(text, name, limits))
                limits.check("items", joined.tallies.events, f"{name}: its number of events")
                if progress:
                    progress(joined.tallies.events)
                if (early_trailer := batch.trailer) and ends_the_trace(early_trailer):
                    break
        # The list of events ends early if a second writer's events follow, or another list of objects like them.
        overwritten = bool(early_trailer) and ends_the_trace(early_trailer)
        header = read_header(pieces.opening + early_trailer + pieces.trailer * (not overwritten))
    except RecursionError:
        limits.check("nesting", 1000, f"{name}: the nesting of an event")
        raise InputError(
            f"{name}: an event is nested too deeply to be read; record the trace again"
        ) from None
    if overwritten or (stream.overwritten and not pieces.cut_off):
        header = replace(header, overwritten=True)
    joined.tallies.repaired += pieces.last_repaired and not header.overwritten
    cut_off = (pieces.cut_off or stream.broken) and not early_trailer
    if not any(joined.has(table) for table in (*SPAN_TABLES, "allocations")):
        why = "it breaks off before its first timed event" if cut_off else "it has no event with a duration"
        raise InputError(
            f"{name}: {why}; record again, and see that the profiler's schedule has active steps"
        )
    if joined.tallies.unread and not any(joined.has(table) for table in ("host", "frames", "calls", "work")):
        raise InputError(
            f"{name}: none of its events is an operator, range or kernel of torch.profiler, so another profiler "
            "wrote it, such as JAX's or TensorFlow's; open it in that profiler's own viewer"
        )
    origin = joined.first_time()
    ends = _ends(joined.table("marks", origin))
    tables = {table: joined.table(table, origin, ends.get(table)) for table in TABLES}
    trace = Trace(
        header,
        joined.tallies,
        cut_off,
        list(joined.names),
        list(joined.details),
        list(joined.lanes),
        **{table: Spans(**tables[table]) for table in SPAN_TABLES},
        flows=Flows(**tables["flows"]),
        allocations=Allocations(**tables["allocations"]),
        origin=origin,
    )
    if trace.tallies.npu_tasks:
        arrows = Flows(**joined.table("launch_flows", origin))
        return ascend.with_collectives_on_the_device(ascend.with_launches(trace, arrows))
    return trace


def _check_nesting(detail: str, name: str, limits: Limits) -> None:
    if detail.startswith("[") and detail.count("[") > limits.nesting:
        depth = max(accumulate(1 if bracket == "[" else -1 for bracket in re.findall(r"[][]", detail)))
        limits.check("nesting", depth, f"{name}: the nesting of an event")


class _Joined:
    """Batches, with their text numbered alike."""

    def __init__(self) -> None:
        self.names, self.details, self.lanes = Index(), Index({"": 0}), Index()
        self.tallies = Tallies()
        self._tables: dict[str, dict[str, Growing]] = defaultdict(lambda: defaultdict(Growing))
        self._first_times: list[int] = []

    def has(self, table: str) -> bool:
        return bool(self._tables[table].get("start"))

    def close(self) -> None:
        for table in self._tables.values():
            for column in table.values():
                column.close()

    def add(self, batch: Batch, check_detail: Callable[[str], None]) -> None:
        self.tallies.add(batch.tallies)
        details = np.zeros(max(batch.details, default=0) + 1, np.int32)
        for number, text in batch.details.items():
            if text not in self.details:
                check_detail(text)
            details[number] = self.details[text]
        renumbered = {"name": self.names.of(batch.names), "lane": self.lanes.of(batch.lanes)}
        renumbered |= dict.fromkeys(DETAIL_COLUMNS, details)
        for table, columns in batch.tables.items():
            if len(columns["start"]):
                self._first_times.append(int(columns["start"].min()))
            for key, column in columns.items():
                self._tables[table][key].add(renumbered[key].take(column) if key in renumbered else column)

    def _end_open_spans(self, columns: Columns, ends: _Ends) -> None:
        """A span that never ends counts no time, like an event that Kineto found unfinished."""
        start, lane = columns["start"], columns["lane"]
        for row in np.flatnonzero(columns["end"] < start).tolist():
            end = ends[int(lane[row]), int(start[row])].popleft()
            columns["end"][row] = end[0] if end else start[row]
            self.tallies.repaired += not end

    def first_time(self) -> int:
        return min(self._first_times)

    def table(self, table: str, origin: int, ends: _Ends | None = None) -> Columns:
        growing = self._tables[table]
        if not growing:
            return {}
        columns: Columns = {key: growing[key].whole() - origin for key in ("start", "end") if key in growing}
        columns["lane"] = growing["lane"].whole()
        if ends:
            self._end_open_spans(columns, ends)
        order = _by_lane(**columns) if "end" in columns else np.argsort(columns["start"], kind="stable")
        for key in growing:
            column = columns[key] if key in columns else growing[key].whole()
            growing[key].close()
            columns[key] = on_disk(column.take(order)) if any(column.strides) else column
        return columns


def _by_lane(start: Array, end: Array, lane: Array) -> Array:
    """Then by start, and the longer first. Few start together, so sorting only those by their end is quicker."""
    order = np.lexsort((start, lane))
    together = np.diff(start.take(order)) == 0
    tied = np.flatnonzero(np.append(together, False) | np.append(False, together))
    rows = order[tied]
    order[tied] = rows[np.lexsort((-end[rows], start[rows], lane[rows]))]
    return order


def _ends(marks: Columns) -> dict[str, _Ends]:
    """By table. A `B` and the next `E` of its lane that closes no later `B` are one span."""
    found: dict[str, _Ends] = defaultdict(lambda: defaultdict(deque))
    still_open: dict[int, list[list[int]]] = defaultdict(list)
    columns = (marks[key].tolist() for key in ("start", "lane", "begins", "table")) if marks else ()
    for time, lane, begins, table in zip(*columns, strict=True):
        if begins:
            still_open[lane].append(end := list[int]())
            found[SPAN_TABLES[table] if table >= 0 else ""][lane, time].append(end)
        elif still_open[lane]:
            still_open[lane].pop().append(time)
    return found


def ranks_in(trace: Trace) -> Iterator[tuple[str, Trace]]:
    """Each rank's label and events. A file of one rank gives itself, without a label."""
    split = [_split(lane) for lane in trace.lanes]
    labels = list(dict.fromkeys(label for label, _ in split if label))
    if not labels:
        yield "", trace
        return
    ranks = dict(zip(labels, numbered([place_in(label) for label in labels]), strict=True))
    labels.sort(key=lambda label: ranks[label] or 0)
    # Lanes without a label, and the counts of the file as a whole, go with the first rank.
    owner = np.array([labels.index(label) if label else 0 for label, _ in split])
    events = sum(np.bincount(owner[getattr(trace, table).lane], minlength=len(labels)) for table in TABLES)
    sizes = np.asarray(events).tolist()
    sizes[0] = trace.tallies.events - sum(sizes[1:])
    thread_names = [(*_split(lane), name) for lane, name in trace.tallies.thread_names.items()]
    for index, label in enumerate(labels):
        names = {lane: name for own, lane, name in thread_names if own == label}
        tables = {
            name: getattr(trace, name).only(owner[getattr(trace, name).lane] == index) for name in TABLES
        }
        header = replace(trace.header, rank=ranks[label])
        part = replace(
            trace,
            header=replace(header, repaired=False, overwritten=False) if index else header,
            tallies=replace(Tallies() if index else trace.tallies, events=sizes[index], thread_names=names),
            cut_off=trace.cut_off and index == len(labels) - 1,
            lanes=[lane for _, lane in split],
            **tables,
        )
        yield label, part


def _split(lane: Lane) -> tuple[str, Lane]:
    pid, tid = lane
    found = LABELLED_PID.match(pid) if isinstance(pid, str) else None
    return (found["label"], (found.string[found.end() :], tid)) if found else ("", lane)
