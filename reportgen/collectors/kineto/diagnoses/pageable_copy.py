"""Copies that go through pageable host memory."""

import re
from collections.abc import Iterator

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, quoted, stakes
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.linked import COPY, Linked
from reportgen.collectors.kineto.read.arrays import Array

_IS_PAGEABLE = re.compile(r"Memcpy(.*Pageable| M2D| D2M)").match


def pageable_copy(evidence: Evidence) -> Iterator[Symptom]:
    worst = evidence.culprit(COPIES)
    yield evidence.timed(
        worst.time_us,
        worst.name,
        f"Copies through pageable memory take {evidence.cost(worst.time_us)}, and hold up the CPU too: "
        f"{quoted(worst.name)}.",
        "From pinned memory a copy is faster, and the CPU does not wait for it.",
        "kernels",
    )


def is_pageable_copy(run: Linked) -> Array:
    return np.asarray((run.work_kind == COPY) & run.trace.named(run.trace.work, _IS_PAGEABLE))


def _copies(rank: RankModel) -> tuple[Array, Array]:
    run = rank.run
    rows = np.flatnonzero(is_pageable_copy(run) & (run.work_step >= 0))
    return run.trace.work.name[rows], run.work_time[rows] / max(len(run.devices), 1)


COPIES = stakes("pageable copies", _copies)
TABLES = (COPIES,)
