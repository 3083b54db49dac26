"""Steps that take far longer than the others of their kind."""

from collections.abc import Iterator

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE, Evidence, Symptom, against, some
from reportgen.collectors.kineto.diagnoses.warm_up import WARM_UP
from reportgen.collectors.kineto.facts import Excess
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.read.arrays import Array, largest, members, sums
from reportgen.collectors.kineto.tables.breakdowns import activities, excesses
from reportgen.collectors.kineto.tables.compiling import COMPILATIONS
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
    extra_us: float
    needed_us: float
    """How much longer than usual a step must take."""
    causes: tuple[Excess, ...]
    slow: dict[int, float]
    """The `extra_us` of all slow steps of its kind, by position."""

    @property
    def is_clear(self) -> bool:
        return self.extra_us > self.needed_us


def outlier_step(evidence: Evidence) -> Iterator[Symptom]:
    merged, facts = evidence.merged, evidence.facts
    files = {file.row.file: file for file in merged.files}
    # Other findings explain these steps. The other ranks wait in them too.
    explained = {each.step for each in merged[COMPILATIONS] if each.is_repeat}
    explained |= {files[cold.file].steps.numbers[at] for cold in merged[WARM_UP] for at in cold.steps}
    outliers = merged[OUTLIERS].top()
    odd = next(
        (each for each in outliers if files[each.file].steps.numbers[each.position] not in explained), None
    )
    if not odd:
        return
    file = files[odd.file]
    step = file.steps.numbers[odd.position]
    slow = {
        number: extra for at, extra in odd.slow.items() if (number := file.steps.numbers[at]) not in explained
    }
    extra_us, others = sum(slow.values()), [number for number in slow if number != step]
    mean_us = odd.usual_us + extra_us / facts.step_count
    time, usual = human(odd.usual_us + odd.extra_us, "us"), human(odd.usual_us, "us")
    rank = f" on rank {file.row.rank}" if facts.rank_count > 1 else ""
    also = f" {'Steps' if others[1:] else 'Step'} {some(others)} {'are' if others[1:] else 'is'} slow too."
    message = (
        f"Step {step} takes {time}{rank}, where {'most' if others else 'the others'} take {usual}. "
        f"{against(odd.causes, 'in the others')}{also * bool(others)}"
    )
    timed_us = file.header.unprofiled_steps_us
    if odd.position == 0 and not others:
        is_note, message = True, f"{message} It is the first of its trace, so it may not recur."
    elif timed_us and max(timed_us) < odd.usual_us + odd.needed_us:
        is_note, message = True, f"{message} No step that was timed without the profiler is so slow."
    else:
        is_note = False
        message += (
            f" Without {'them' if others else 'it'}, the mean step would take {usual} "
            f"instead of {human(mean_us, 'us')}."
        )
    yield Symptom(
        "steps",
        message,
        f"Set `steps: [{step}]` to see it alone. Warm-up, recompilation, checkpoints and garbage "
        "collection are the usual causes.",
        "steps",
        about=(f"Step {step}",),
        figure=time,
        share=evidence.share(extra_us * facts.rank_count),
        # However many steps dilute it, a step that stands out this much is worth a line.
        threshold=0 if odd.extra_us > 2 * odd.usual_us else MENTIONED_SHARE,
        is_faint=not odd.is_clear,
        gain=None if is_note else 1 - odd.usual_us / mean_us,
        severity="info" if is_note else None,
    )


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
    for step in steps[largest(extra, min(len(slow), _MOST_EXPLAINED))].tolist():
        parts = {
            name: pair
            for times in activities(rank)
            for name, pair in times.in_step(step, steps[~is_slow]).items()
        }
        yield Outlier(
            rank.source.name, step, usual, slow[step], needed, excesses(parts, slow[step] / 5), slow
        )


OUTLIERS = Table(
    "outliers", _outliers, key="file position", weight=lambda odd: (odd.is_clear, odd.extra_us), held=500
)
TABLES = (OUTLIERS,)
