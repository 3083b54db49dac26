"""A trace's steps, and the ranges that mark them.

In order of preference those are the config's `step_range`, `ProfilerStep#N`, a server's own ranges, an
annotation that repeats, and the passes of `generate()`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.facts import Phase, StepMarks
from reportgen.collectors.kineto.model import vocabulary
from reportgen.collectors.kineto.model.generation import generation_passes
from reportgen.collectors.kineto.read.arrays import Array, members, sums
from reportgen.collectors.kineto.read.trace import Kind, Spans, Trace
from reportgen.core.text import matches

FEWEST_REPEATS = 3
NEARLY_ALL = 0.85
_VLLM = re.compile(
    r"execute_(?:[0-9]+_)?(?:context|new)_(?P<prefill>[0-9]+)(?:\(\w*\))?_(?:generation|cached)_(?P<decode>[0-9]+)"
)
_SGLANG = re.compile(r"step\[(?P<mode>[A-Z][A-Z0-9_]*)[ \]]")
_SGLANG_PREFILL = ("EXTEND", "MIXED", "SPLIT_PREFILL", "PREFILL", "DLLM_EXTEND")
_COUNTED = re.compile(r"(?i)((?:step|iter|iteration|batch)[ _#:=-]*)[0-9]+$")
_SOUNDS_LIKE_A_STEP = re.compile(r"(?i)step|iter")


class Hints(NamedTuple):
    """What the config and a file's name say about a trace, beyond its own events."""

    step_range: str = ""
    collectives: tuple[str, ...] = ()
    phase: Phase | None = None
    """Of all steps, for a file that holds one stage of a server."""
    steps_before: int = 0
    """Steps without a number of their own continue after this many, which earlier files of the rank had."""


class Ranges(NamedTuple):
    """In order of time."""

    marks: StepMarks
    numbers: list[int]
    start: Array
    end: Array
    host_rows: Array
    """The events that mark them, unless those are Python frames."""
    phases: Sequence[Phase | None] = ()
    """Where the ranges themselves tell them."""


class Launched(NamedTuple):
    """When each piece of work was launched, and how long it took."""

    launched: Array
    time: Array


def find_ranges(trace: Trace, work: Launched, hints: Hints) -> Ranges | None:
    host = trace.host
    if hints.step_range:
        for spans in (host, trace.frames):
            if len(rows := np.flatnonzero(trace.named(spans, partial(matches, hints.step_range)))):
                ranges = _counted(StepMarks("config", hints.step_range), spans, rows, hints)
                return ranges if spans is host else ranges._replace(host_rows=rows[:0])
    if len(rows := np.flatnonzero(trace.named(host, vocabulary.step_number))):
        return _numbered(trace, rows)
    of_sglang = trace.named(host, _SGLANG.match)
    # Some builds of SGLang put a range like vLLM's around their own.
    if len(rows := np.flatnonzero(of_sglang | trace.named(host, _VLLM.match))):
        marks = StepMarks("sglang", "step[…]") if of_sglang.any() else StepMarks("vllm", "execute_context_…")
        return _with_drafts_joined(trace, _counted(marks, host, rows, hints))
    if repeated := _repeated(trace, work):
        return _counted(StepMarks("repeated", repeated[0]), host, repeated[1], hints)
    if passes := generation_passes(trace):
        start, end, _, is_prefill = map(np.array, zip(*passes, strict=True))
        numbers = [hints.steps_before + 1 + index for index in range(len(passes))]
        phases: list[Phase | None] = ["prefill" if each else "decode" for each in is_prefill]
        return Ranges(StepMarks("generate", "aten::embedding"), numbers, start, end, rows[:0], phases)
    return None


def _numbered(trace: Trace, rows: Array) -> Ranges:
    """Several threads may mark one step. Lightning marks a number again on the same thread, for another step."""
    host, seen = trace.host, Counter[tuple[int, int]]()
    windows: dict[tuple[int, int], tuple[int, int]] = {}
    columns = (host.name, host.lane, host.start, host.end)
    for name, lane, start, end in zip(*(each[rows].tolist() for each in columns), strict=True):
        number = int(trace.names[name].partition("#")[2])
        if start >= windows.get((number, seen[number, lane]), (0, 0))[1] or not seen[number, lane]:
            seen[number, lane] += 1
        before = windows.get(key := (number, seen[number, lane]), (start, end))
        windows[key] = (min(before[0], start), max(before[1], end))
    keys = sorted(windows, key=windows.__getitem__)
    numbers = [number for number, _ in keys]
    if len(set(numbers)) < len(numbers):
        numbers = [max(numbers[-1] + 1 - len(numbers), 0) + position for position in range(len(numbers))]
    starts, ends = np.array([windows[key] for key in keys], np.int64).T
    return Ranges(StepMarks("profiler", "ProfilerStep#N"), numbers, starts, ends, rows)


def _counted(marks: StepMarks, spans: Spans, rows: Array, hints: Hints) -> Ranges:
    """Numbered from 1. Ranges that nest or overlap make one step."""
    rows = rows[np.argsort(spans.start[rows], kind="stable")]
    start, reach = spans.start[rows], np.maximum.accumulate(spans.end[rows])
    first = np.append(True, start[1:] >= reach[:-1])
    numbers = [hints.steps_before + 1 + index for index in range(int(first.sum()))]
    return Ranges(marks, numbers, start[first], reach[np.append(first[1:], True)], rows)


def _with_drafts_joined(trace: Trace, passes: Ranges) -> Ranges:
    """Under speculative decoding, a step is one pass of the target model with the draft model's passes around it.

    The first draft after the target only catches up with it. The later ones propose the next step's tokens.
    """
    host, rows = trace.host, passes.host_rows
    modes = [found["mode"] if (found := _SGLANG.match(trace.names[name])) else "" for name in host.name[rows]]
    # Older versions name a draft after its mode, and only they call the target's pass TARGET_VERIFY.
    drafting = ("DRAFT", "DECODE") if "TARGET_VERIFY" in modes else ("DRAFT",)
    drafts = rows[[mode.startswith(drafting) for mode in modes]]
    is_draft = np.isin(np.arange(len(passes.start)), _holding(passes.start, passes.end, host.start[drafts]))
    if not len(targets := np.flatnonzero(~is_draft)):
        return passes
    last = targets + np.append(is_draft, False)[targets + 1]
    first = np.append(0, last[:-1] + 1)
    return passes._replace(
        numbers=passes.numbers[: len(targets)], start=passes.start[first], end=passes.end[last]
    )


def _repeated(trace: Trace, work: Launched) -> tuple[str, Array] | None:
    """The annotation that repeats, never overlaps itself and holds nearly all the work."""
    host = trace.host
    rows = np.flatnonzero((host.kind == Kind.ANNOTATION) & ~trace.named(host, vocabulary.is_host_collective))
    families: dict[str, list[Array]] = {}
    for number, own in members(host.name[rows]):
        families.setdefault(_COUNTED.sub(r"\1N", trace.names[number]), []).append(rows[own])
    calls = {name: np.concatenate(parts) for name, parts in families.items()}
    calls = {name: own for name, own in calls.items() if len(own) >= FEWEST_REPEATS}
    if not calls or not work.time.any():
        return None
    order = np.argsort(work.launched, kind="stable")
    launched, so_far = work.launched[order], np.append(0, np.cumsum(work.time[order]))
    candidates = []
    for name, own in calls.items():
        start, end = np.sort(host.start[own]), np.sort(host.end[own])
        held = (so_far[np.searchsorted(launched, end)] - so_far[np.searchsorted(launched, start)]).sum()
        if (start[1:] >= end[:-1]).all() and (share := held / so_far[-1]) >= NEARLY_ALL:
            # Of `epoch`, `train_step` and `forward`, which can all hold all the work, the name decides.
            merit = (round(share, 2), bool(_SOUNDS_LIKE_A_STEP.search(name)), int((end - start).sum()))
            candidates.append((merit, name))
    best = max(candidates)[1] if candidates else None
    return None if best is None else (best, calls[best])


def phase_of(name: str) -> Phase | None:
    """A batch that holds both counts as prefill, because the prompts set its length."""
    if found := _VLLM.match(name):
        return "prefill" if found["prefill"].strip("0") else "decode" if found["decode"].strip("0") else None
    if (found := _SGLANG.match(name)) and found["mode"] != "IDLE":
        return "prefill" if found["mode"] in _SGLANG_PREFILL else "decode"
    return None


@dataclass(frozen=True)
class Steps:
    """The steps that did work, in order of time. If there are none, the whole trace counts as one."""

    numbers: list[int]
    marked: frozenset[int]
    """Every step number in the trace, including steps that did no work."""
    start: Array
    host_end: Array
    follows: Array
    """Whether each comes directly after the one before. Then what happens between the two belongs to it."""
    phases: tuple[Phase | None, ...] = (None,)
    marks: StepMarks | None = None

    def __len__(self) -> int:
        return len(self.start)

    def at(self, times: Array) -> Array:
        begin = np.where(self.follows, np.minimum(np.roll(self.host_end, 1), self.start), self.start)
        return _holding(begin, self.host_end, times)


def _holding(start: Array, end: Array, times: Array) -> Array:
    latest = np.searchsorted(start, times, "right") - 1
    # A time before the first range reads the added end, and stays -1 either way.
    latest[times >= np.append(end, 0)[latest]] = -1
    return latest.astype(np.int32)


def steps_of(trace: Trace, ranges: Ranges | None, active: Array, phase: Phase | None) -> Steps:
    """`active` holds the times of all operators and launches. A range without any is a stub."""
    marked = frozenset(ranges.numbers if ranges else ())
    ran = np.flatnonzero(
        sums(_holding(ranges.start, ranges.end, active), None, len(marked)) if ranges else []
    )
    if not ranges or not len(ran):
        return Steps([], marked, np.array([0]), np.array([trace.length + 1]), np.array([False]))
    numbers, start, end = np.array(ranges.numbers)[ran], ranges.start[ran], ranges.end[ran]
    host, phases = trace.host, [ranges.phases[each] if ranges.phases else phase for each in ran.tolist()]
    follows = np.append(False, np.diff(numbers) == 1)
    rows = np.flatnonzero(trace.named(host, phase_of))
    for row, step in zip(rows.tolist(), _holding(start, end, host.start[rows]).tolist(), strict=True):
        if step < 0:
            # A step of the server that `step_range` did not choose is no part of the next one.
            after = int(np.searchsorted(start, host.start[row]))
            follows[after : after + 1] = False
        elif phases[step] != "prefill":
            phases[step] = phase_of(trace.names[host.name[row]])
    return Steps(numbers.tolist(), marked, start, end, follows, tuple(phases), ranges.marks)
