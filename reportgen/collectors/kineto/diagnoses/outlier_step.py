"""Steps that take far longer than the others of their kind."""

from collections.abc import Iterator

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import (
    MENTIONED_SHARE,
    Evidence,
    Symptom,
    against,
    numbered,
)
from reportgen.collectors.kineto.diagnoses.warm_up import WARM_UP
from reportgen.collectors.kineto.facts import Excess
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.read.arrays import Array, largest, members, sums
from reportgen.collectors.kineto.tables.breakdowns import activities, excesses, step_splits
from reportgen.collectors.kineto.tables.compiling import COMPILATIONS
from reportgen.collectors.kineto.tables.files import File, Merged
from reportgen.collectors.kineto.tables.table import Table
from reportgen.core.units import human
from reportgen.model import Record

_FEWEST_STEPS = 3
_OUTLIER_RATIO = 1.5
_OUTLIER_DEVIATIONS = 5
_SHORTEST_DELAY_US = 2000
"""The profiler's start, or another process on the same core, delays any step by less."""
_MOST_EXPLAINED = 8


class Outlier(Record, frozen=True):
    file: str
    position: int
    """Among the steps of its file."""
    usual_us: float
    needed_us: float
    """How much longer than usual a slow step takes, at least."""
    slow: dict[int, float]
    """How much longer it and the other slow steps of its kind take, by position."""
    causes: tuple[Excess, ...]
    waits: bool
    """It loses the time in collectives, so the cause is on another rank."""

    @property
    def extra_us(self) -> float:
        return self.slow[self.position]

    @property
    def is_clear(self) -> bool:
        return self.extra_us > self.needed_us


def outlier_step(evidence: Evidence) -> Iterator[Symptom]:
    if not (found := _unexplained(evidence.merged)):
        return
    (odd, file, slow), facts, doubt = found, evidence.facts, ""
    if (timed_us := file.header.unprofiled_steps_us) and max(timed_us) < odd.usual_us + odd.needed_us:
        doubt = "No step that was timed without the profiler is so slow."
    elif list(slow) == file.steps.numbers[:1]:
        doubt = "It is the first of its trace, so it may not recur."
    step, rank = file.steps.numbers[odd.position], file.row.rank
    extra_us, others = sum(slow.values()), [number for number in slow if number != step]
    mean_us = odd.usual_us + extra_us / facts.step_count
    time, usual, mean = (human(each, "us") for each in (odd.usual_us + odd.extra_us, odd.usual_us, mean_us))
    where, rest = f" on rank {rank}" * (facts.rank_count > 1), "most" if others else "the others"
    sentences = [
        f"Step {step} takes {time}{where}, where {rest} take {usual}.",
        against(odd.causes, "in the others"),
        f"{numbered('Step', others)} {'are' if others[1:] else 'is'} slow too." * bool(others),
        doubt or f"Without {'them' if others else 'it'}, the mean step would take {usual} instead of {mean}.",
    ]
    yield Symptom(
        "steps",
        " ".join(filter(None, sentences)),
        f"Set `steps: [{step}]` to see it alone. Warm-up, recompilation, checkpoints and garbage "
        "collection are the usual causes.",
        "steps",
        about=(f"Step {step}",),
        figure=time,
        share=evidence.share(extra_us * facts.rank_count),
        # However many steps dilute it, a step that stands out this much is worth a line.
        threshold=0 if odd.extra_us > 2 * odd.usual_us else MENTIONED_SHARE,
        is_faint=not odd.is_clear,
        gain=None if doubt else 1 - odd.usual_us / mean_us,
        severity="info" if doubt else None,
    )


def _unexplained(merged: Merged) -> tuple[Outlier, File, dict[int, float]] | None:
    """The slowest step that no other finding explains, and by number the extra time of all such steps beside it."""
    files = {file.row.file: file for file in merged.files}
    # While one rank compiles or makes first calls, the others wait for it.
    explained = {each.step for each in merged[COMPILATIONS] if each.is_repeat}
    explained |= {files[cold.file].steps.numbers[at] for cold in merged[WARM_UP] for at in cold.steps}
    for odd in merged[OUTLIERS].top():
        numbers = files[odd.file].steps.numbers
        slow = {numbers[at]: extra_us for at, extra_us in odd.slow.items() if numbers[at] not in explained}
        if numbers[odd.position] in slow:
            return odd, files[odd.file], slow
    return None


def _outliers(rank: RankModel) -> Iterator[Outlier]:
    """Judged by pace, because a host that runs ahead makes later steps look longer.

    A step with the optimiser's is not compared with one that only accumulates or validates.
    A server's prefill steps are not judged: their length follows that of their prompts.
    """
    run, (start, end) = rank.run, rank.run.step_turns
    judged = np.flatnonzero([phase != "prefill" for phase in run.steps.phases])
    updates = sums(run.host_step[rank.origin.optimizer_step >= 0], None, len(run.steps)) > 0
    for _, alike in members(updates[judged]):
        if len(alike) >= _FEWEST_STEPS:
            yield from _among(rank, judged[alike], (end - start)[judged[alike]] / 1000)


def _among(rank: RankModel, steps: Array, time_us: Array) -> Iterator[Outlier]:
    """Also the slowest step if it is half way to being one, so that a comparison can say that it lingers."""
    others = np.sort(time_us)[:-1]
    usual = float(np.median(others))
    deviation = float(np.median(np.abs(others - usual)))
    needed = max(usual * (_OUTLIER_RATIO - 1), _OUTLIER_DEVIATIONS * deviation, _SHORTEST_DELAY_US)
    extra = time_us - usual
    is_slow = (extra > needed) | ((extra == extra.max()) & (extra > needed / 2))
    slow = dict(zip(steps[is_slow].tolist(), extra[is_slow].tolist(), strict=True))
    normal, (_, _, exposed_us, _, _) = steps[~is_slow], step_splits(rank).T / 1000
    for step in steps[largest(extra, min(len(slow), _MOST_EXPLAINED))].tolist():
        parts = {
            name: pair for times in activities(rank) for name, pair in times.in_step(step, normal).items()
        }
        waits = bool(exposed_us[step] - exposed_us[normal].mean() > slow[step] / 2)
        yield Outlier(rank.source.name, step, usual, needed, slow, excesses(parts, slow[step] / 5), waits)


OUTLIERS = Table(
    "outliers",
    _outliers,
    "file position",
    weight=lambda odd: (odd.is_clear, not odd.waits, odd.extra_us),
    held=500,
)
TABLES = (OUTLIERS,)
