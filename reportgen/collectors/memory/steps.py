"""Where the steps end: by the optimizer, by the backward passes, or by what repeats."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from reportgen.collectors.memory.replay import History, numbered
from reportgen.collectors.memory.snapshot import Mask, Numbers
from reportgen.collectors.memory.stacks import Phase

_NONE: Numbers = np.zeros(0, np.int64)
_MOST_OPTIMIZERS = 4
_FEWEST_TURNS = 3


class Steps(NamedTuple):
    ends: Numbers
    """The moment before each next step's first allocation, when the step has freed all that it will."""
    source: str
    optimizer_calls: Numbers
    """The first and the last moment of each call of an optimizer, as two rows."""

    def number_at(self, moment: int) -> int | None:
        return int(np.searchsorted(self.ends, moment)) + 1 if len(self.ends) else None


def find_steps(history: History) -> Steps:
    starts, phase = history.blocks.start, history.phase
    calls = _annotated_calls(history)
    if not calls.size:
        calls = _runs(history, phase >= Phase.OPTIMIZER, phase < Phase.OPTIMIZER)
    failures = np.array(history.failures, np.int64)
    if calls.size:
        # A call that an error ended is annotated like any other.
        failed = np.searchsorted(failures, calls[0]) < np.searchsorted(failures, calls[1], "right")
        source, last = "the optimizer", _one_for_each_turn(history, calls[1][~failed])
    else:
        source, last = (
            "the backward passes",
            _runs(history, phase == Phase.BACKWARD, phase == Phase.FORWARD)[1],
        )
        last = last[~np.isin(last, _last_allocations(starts, failures))]
    # An evaluation can follow the training, or be all that there is.
    rest = starts > (last[-1] if len(last) else 0)
    if not (phase[rest] == Phase.BACKWARD).any():
        places = numbered([(call.outer_stack, call.phase) for call in history.calls])[history.blocks.stack]
        # A training step that the history's end cut short has loops of its own.
        is_new = rest & (phase != Phase.LOADING) & ~np.isin(places, places[~rest & (starts > 0)])
        repeats = _repeats(history, np.flatnonzero(is_new), places[is_new])
        source, last = source if len(last) else "the pattern of allocations", np.append(last, repeats)
    return Steps(_settled(history, last), source if len(last) else "", calls)


def _last_allocations(starts: Numbers, moments: Numbers) -> Numbers:
    return np.append(0, starts)[np.searchsorted(starts, moments, "right")]


def _annotated_calls(history: History) -> Numbers:
    times = np.maximum.accumulate(history.recording.events.time_us[: history.events])
    if not times.any():
        return np.zeros((2, 0), np.int64)
    ranges, depth, start = [], 0, 0
    for note in sorted(history.recording.annotations, key=lambda note: note.time_us):
        if note.name.startswith("Optimizer.step#"):
            # One optimizer can call another.
            start = start if depth else note.time_us
            depth = depth + 1 if note.stage == "START" else max(depth - 1, 0)
            # The annotations reach further back than a history that has wrapped.
            if not depth and note.time_us >= times[0]:
                ranges.append((start, note.time_us))
    return np.searchsorted(times, np.array(ranges, np.int64).reshape(-1, 2).T).astype(np.int64)


def _runs(history: History, inside: Mask, between: Mask) -> Numbers:
    """The moments around each run of `inside` allocations that none of `between` interrupts."""
    chosen = np.flatnonzero((inside | between) & (history.blocks.start > 0))
    edges = np.diff(inside[chosen].astype(np.int8), prepend=0, append=0)
    starts = history.blocks.start[chosen]
    return np.array([starts[np.flatnonzero(edges > 0)] - 1, starts[np.flatnonzero(edges < 0) - 1]])


def _one_for_each_turn(history: History, ends: Numbers) -> Numbers:
    """A loop can call several optimizers: one after the other, or each after its own passes, as for a GAN."""
    working = np.flatnonzero((history.phase < Phase.OPTIMIZER) & (history.blocks.start > 0))
    following = np.searchsorted(history.blocks.start[working], ends, "right")
    is_last = np.diff(following, append=len(working) + 1) > 0
    ends, following = ends[is_last], following[is_last]
    next_lines = history.line[working[following[following < len(working)]]]
    for period in range(1, min(_MOST_OPTIMIZERS, len(next_lines) // 2) + 1):
        if (next_lines[period:] == next_lines[:-period]).all():
            return ends[(len(ends) - 1) % period :: period]
    return ends


def _repeats(history: History, blocks: Numbers, places: Numbers) -> Numbers:
    """The last allocation of each whole turn of a loop without an optimizer.

    The layers of a model repeat too, so a whole call of the model counts as one place in the loop.
    """
    stacks, starts = history.blocks.stack[blocks], history.blocks.start[blocks]
    in_model = history.phase[blocks] == Phase.FORWARD
    firsts = _turns(places)
    if not len(firsts) and in_model.any():
        # The loop may call only the model. Then the lines of its `forward` repeat, and the layers within them.
        lines = numbered([call.model_line for call in history.calls])[stacks]
        visits = _visits(lines)
        again = visits[lines[visits] == lines[in_model][0]]
        if len(again) >= _FEWEST_TURNS and np.bincount(stacks[_visits(stacks)]).max() >= 2 * len(again):
            firsts = again
    # A loop that only fills buffers, and frees nothing, is setting up.
    if not len(firsts) or not (
        in_model.any() or (history.blocks.end[blocks[firsts[0] :]] <= starts[-1]).any()
    ):
        return _NONE
    ends = firsts[1:] - 1
    final = firsts[-1] + ends[-1] - firsts[-2]
    is_whole = final < len(blocks) and places[final] == places[ends[-1]]
    return starts[np.append(ends, final) if is_whole else ends]


def _visits(places: Numbers) -> Numbers:
    return np.flatnonzero(np.diff(places, prepend=-2))


def _turns(places: Numbers) -> Numbers:
    """Where each turn starts, in the outermost loop that most of the allocations belong to."""
    visits = _visits(places)
    _, first, counts = np.unique(places[visits], return_index=True, return_counts=True)
    last = len(visits) - 1 - np.unique(places[visits][::-1], return_index=True)[1]
    span = visits[last] - visits[first]
    spans_most = (counts >= _FEWEST_TURNS) & (2 * span * counts >= len(places) * (counts - 1))
    if not spans_most.any():
        return _NONE
    # A place that is visited only now and then, such as a line that logs, is outvoted.
    votes = Counter(counts[spans_most].tolist())
    turns = min(votes, key=lambda count: (-votes[count] - votes[count + 1] - votes[count - 1], count))
    anchor = first[spans_most & (abs(counts - turns) <= 1)].min()
    return visits[np.flatnonzero(places[visits] == places[visits[anchor]])]


def _settled(history: History, last: Numbers) -> Numbers:
    """Moves each end past the frees that follow it."""
    if not len(last):
        return _NONE
    starts = history.blocks.start
    ends = np.append(starts - 1, history.events)[np.searchsorted(starts, last, "right")]
    if len(last) > 1 and ends[-1] == history.events:
        # What the program frees when its loop is over is no part of the last step.
        frees = np.sort(history.blocks.end[history.blocks.end > last[-2]])
        usual = int(np.searchsorted(frees, ends[-2], "right"))
        ends[-1] = min(ends[-1], np.append(frees[frees > last[-1]], ends[-1] + 1)[: usual + 1][-1] - 1)
    return np.unique(ends)
