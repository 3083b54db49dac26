"""Decides which steps are recorded. The ranks agree through files, because a collective would change the job."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

LATEST_FIRST_STEP = 15
"""With the default five steps, a run of 20 then has a whole trace."""

_STEPS_TO_COMPARE = 3
_SETTLED_WITHIN = 0.1
# A rank learns of a decision at the end of a step, and may be one step ahead.
_NOTICE_FOR_RANKS = 2
_MOST_TRACES = 3
_WARMED_UP = 0.5
# They hold the steps with memory history, and the notice for the ranks.
_STEPS_BETWEEN_TRACES = 6
_MOST_STEPS_BEFORE_STOP = 200


class Decision(NamedTuple):
    first_step: int
    """Of a trace, or the first that no longer runs."""
    is_settled: bool = False
    is_stop: bool = False
    is_baselines: bool = False


class Plan:
    """`baselines` are the first and the last step of the baseline's trace.

    They come before the clock's choice, which differs from night to night. Other steps have other batches and
    other places in the epoch, so an unchanged job would seem to do other work.
    """

    def __init__(
        self, stem: Path, ranks: int, local_ranks: int, steps: int, baselines: Sequence[int], *, stop: bool
    ) -> None:
        self._stem, self._wants_stop = stem, stop
        self._notice = _NOTICE_FOR_RANKS if ranks > 1 else 0
        # Ranks on other machines cannot see the files, so they all keep to the latest step.
        self._may_choose = local_ranks >= ranks
        self._steps, self._baselines = steps, baselines if self._may_choose else ()
        self._compiled_in = 0
        self._recent: deque[float] = deque(maxlen=2 * _STEPS_TO_COMPARE)
        self._taken, self._traced_us = 0, 0.0
        self._has_trace = self._is_final = False
        self.next: Decision | None = None

    @property
    def recent_us(self) -> list[float]:
        """The latest steps that ran undisturbed."""
        return list(self._recent)

    def timed(self, step: int, step_us: float) -> None:
        if step > self._compiled_in:
            self._recent.append(step_us)
        # Times can be steady and still cold, as while cuDNN makes a plan for each new length.
        if self._traced_us and self._is_settled() and median(self._recent) < _WARMED_UP * self._traced_us:
            self._is_final, self._traced_us = False, 0

    def needs_times(self, steps_done: int) -> bool:
        """It is about to give up waiting for them to settle, maybe only because the host is far ahead of the GPU."""
        return not (self._taken or self._is_final) and steps_done + 1 + self._notice == LATEST_FIRST_STEP

    def compiled(self, step: int) -> None:
        self._compiled_in = step
        self._recent.clear()

    def traced(self, last_step: int, *, is_whole: bool) -> bool:
        """Returns whether these were the baseline's steps. Validation may have cut both traces short."""
        assert self.next
        done, self.next = self.next, None
        is_alike = done.is_baselines and done.is_settled and (is_whole or last_step >= self._baselines[1])
        self._has_trace |= is_whole
        is_good = is_alike or (is_whole and (done.is_settled or not self._may_choose))
        self._is_final = is_good or self._taken >= _MOST_TRACES
        # Ranks could disagree on that, and then on the steps.
        may_repeat = self._recent and not (self._notice or is_alike) and self._taken < _MOST_TRACES
        self._traced_us = median(self._recent) if may_repeat else 0
        return is_alike

    def needs_no_trace(self) -> None:
        self._is_final, self._traced_us = True, 0
        self.next = self.next if self.next and self.next.is_stop else None

    def update(self, steps_done: int) -> None:
        """Sets `next` to the decision that another rank has made, or else to the one that is due."""
        if self.next or (self._is_final and not self._wants_stop):
            return
        due = self._due(steps_done + 1 + self._notice)
        if self._notice:
            path = self._stem.with_suffix(f".{self._taken}")
            if due:
                with suppress(FileExistsError), path.open("x", encoding="ascii") as stream:
                    stream.write(json.dumps(due))
            try:
                due = Decision(*json.loads(path.read_bytes()))
            except (FileNotFoundError, ValueError):
                due = None
        self.next, self._taken = due, self._taken + bool(due)

    def _due(self, first_step: int) -> Decision | None:
        if self._is_final or (self._wants_stop and self._has_trace and first_step > _MOST_STEPS_BEFORE_STOP):
            return Decision(first_step, is_stop=True) if self._wants_stop else None
        if self._baselines and first_step <= self._baselines[0]:
            return self._due_for_baseline(first_step, self._baselines[0])
        if self._may_choose and self._is_settled():
            return Decision(first_step, is_settled=True)
        if not self._has_trace and first_step >= LATEST_FIRST_STEP:
            return Decision(first_step, self._is_settled())
        return None

    def _due_for_baseline(self, first_step: int, wanted: int) -> Decision | None:
        if first_step == wanted:
            has_compiled = self._compiled_in >= max(1, wanted - self._notice - 2 * _STEPS_TO_COMPARE)
            return Decision(first_step, is_settled=not has_compiled, is_baselines=True)
        # This run may be too short to get there.
        spare = min(LATEST_FIRST_STEP, wanted - self._steps - _STEPS_BETWEEN_TRACES)
        return Decision(first_step) if first_step == spare and wanted > LATEST_FIRST_STEP else None

    def _is_settled(self) -> bool:
        times = self.recent_us
        if len(times) < 2 * _STEPS_TO_COMPARE:
            return False
        earlier, later = median(times[:_STEPS_TO_COMPARE]), median(times[_STEPS_TO_COMPARE:])
        return abs(later - earlier) <= _SETTLED_WITHIN * later
