"""Pinning the host's memory makes copies faster, and lets the host go on while they run."""

import numpy as np

from reportgen.collectors.kineto.diagnoses.pageable_copy import is_pageable_copy
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.args import parsed
from reportgen.collectors.kineto.read.events import integer
from reportgen.collectors.kineto.replay import Change, HostFactors
from reportgen.collectors.kineto.replay.sequence import Proposal, Replayed
from reportgen.roofline.hardware import link_gb_per_s


def pin_memory(steps: Replayed) -> Proposal | None:
    run, work, trace = steps.run, steps.window.work, steps.run.trace
    pageable = is_pageable_copy(run)
    if not len(copies := np.flatnonzero(pageable[work])):
        return None
    rate, factors = link_gb_per_s(steps.peaks.name if steps.peaks else ""), np.ones(len(work))
    for event, detail in zip(copies.tolist(), trace.work.launch[work[copies]].tolist(), strict=True):
        if (size_bytes := integer(parsed(trace.details[detail], 6)[5])) > 0:
            factors[event] = min(size_bytes / rate / max(steps.schedule.events.duration[event], 1), 1)
    # The host still needs the result of a copy from the device.
    uploads = pageable & trace.named(trace.work, lambda name: "HtoD" in name)
    calls = run.work_call[work[uploads[work] & (run.work_call[work] >= 0)]]
    waits = frozenset(np.flatnonzero(np.isin(steps.schedule.waits.call, calls)).tolist())
    waits |= steps.waits_in(steps.sequence[position] for position in np.flatnonzero(steps.time_of(uploads)))
    return Proposal(
        Change(factors, HostFactors.within(Intervals.of(trace.calls, calls), 0), waits),
        "batch.to('cuda', non_blocking=True)",
        "for each batch, from a `DataLoader` with `pin_memory=True`",
        f"the copies run at {rate} GB/s, and the batch is pinned outside the step",
    )
