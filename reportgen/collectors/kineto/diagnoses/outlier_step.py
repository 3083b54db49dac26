"""One step that takes far longer than the others."""

from collections.abc import Iterator

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE, Evidence, Symptom, against
from reportgen.collectors.kineto.diagnoses.warm_up import WARM_UP
from reportgen.collectors.kineto.facts import Excess
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.tables.breakdowns import activities, excesses
from reportgen.collectors.kineto.tables.compiling import COMPILATIONS
from reportgen.collectors.kineto.tables.table import Table
from reportgen.core.units import human
from reportgen.model import Record

_FEWEST_STEPS = 3
_OUTLIER_RATIO = 1.5
_OUTLIER_DEVIATIONS = 5


class Outlier(Record, frozen=True):
    file: str
    position: int
    """Among the steps of its file."""
    time_us: float
    usual_us: float
    causes: tuple[Excess, ...]
    is_clear: bool


def outlier_step(evidence: Evidence) -> Iterator[Symptom]:
    if not (odd := evidence.merged[OUTLIERS].heaviest):
        return
    facts, file = evidence.facts, next(each for each in evidence.merged.files if each.row.file == odd.file)
    step, extra_us = file.steps.numbers[odd.position], odd.time_us - odd.usual_us
    if any(each.is_repeat and each.step == step for each in evidence.merged[COMPILATIONS]):
        return  # The finding about compiling again explains it.
    if (cold := evidence.merged[WARM_UP].heaviest) and odd.position in cold.steps:
        return
    rank = f" on rank {file.row.rank}" if facts.rank_count > 1 else ""
    time, usual, mean_us = (
        human(odd.time_us, "us"),
        human(odd.usual_us, "us"),
        odd.usual_us + extra_us / facts.step_count,
    )
    yield Symptom(
        "steps",
        f"Step {step} takes {time}{rank}, where the others take {usual}. {against(odd.causes, 'in the others')} "
        f"Without it, the mean step would take {usual} instead of {human(mean_us, 'us')}.",
        f"Set `steps: [{step}]` to see it alone. Warm-up, recompilation, checkpoints and garbage "
        "collection are the usual causes.",
        "steps",
        about=(f"Step {step}",),
        figure=time,
        share=evidence.share(extra_us * facts.rank_count),
        # However many steps dilute it, a step that stands out this much is worth a line.
        threshold=0 if odd.time_us > 3 * odd.usual_us else MENTIONED_SHARE,
        is_faint=not odd.is_clear,
        gain=1 - odd.usual_us / mean_us,
    )


def _outlier(rank: RankModel) -> Iterator[Outlier]:
    """Judged by pace, because a host that runs ahead makes later steps look longer.

    A server's prefill steps are not judged: their length follows that of their prompts.
    """
    judged = np.flatnonzero([phase != "prefill" for phase in rank.run.steps.phases])
    if len(judged) < _FEWEST_STEPS:
        return
    start, end = rank.run.step_turns
    time = (end - start) / 1000
    worst = int(judged[time[judged].argmax()])
    others = judged[judged != worst]
    usual = float(np.median(time[others]))
    deviation = np.median(np.abs(time[others] - usual))
    extra, needed = (
        float(time[worst] - usual),
        float(max(usual * (_OUTLIER_RATIO - 1), _OUTLIER_DEVIATIONS * deviation)),
    )
    if extra > needed / 2:
        parts = {
            name: pair for times in activities(rank) for name, pair in times.in_step(worst, others).items()
        }
        yield Outlier(
            rank.source.name, worst, float(time[worst]), usual, excesses(parts, extra / 5), extra > needed
        )


OUTLIERS = Table(
    "outliers", _outlier, key="file", weight=lambda odd: (odd.is_clear, odd.time_us - odd.usual_us), held=1
)
TABLES = (OUTLIERS,)
