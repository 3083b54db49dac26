"""Pinning the host's memory makes copies faster, and lets the host go on while they run."""

import numpy as np

from reportgen.collectors.kineto.diagnoses.pageable_copy import is_pageable_copy
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.args import integer, parsed
from reportgen.collectors.kineto.replay import Change, Proposal
from reportgen.collectors.kineto.replay.sequence import Replayed

_PINNED_BYTES_PER_NS = 25
"""What PCIe 4.0 with 16 lanes delivers. Newer links are faster, so the gain errs on the low side."""


def pin_memory(steps: Replayed) -> Proposal:
    run, window = steps.run, steps.window
    trace, durations = run.trace, window.schedule.events.duration.copy()
    copies = np.flatnonzero(is_pageable_copy(run)[window.work])
    for event, detail in zip(copies.tolist(), trace.work.launch[window.work[copies]].tolist(), strict=True):
        if (size_bytes := integer(parsed(trace.details[detail], 6)[5])) > 0:
            durations[event] = min(durations[event], size_bytes / _PINNED_BYTES_PER_NS)
    calls = run.work_call[window.work[copies]]
    # The host still needs the result of a copy from the device.
    calls = calls[(calls >= 0) & trace.named(trace.work, lambda name: "HtoD" in name)[window.work[copies]]]
    waits = frozenset(np.flatnonzero(np.isin(window.schedule.waits.call, calls)).tolist())
    change = Change(durations, Intervals.of(trace.calls, calls), waits)
    return Proposal(
        change, f"the copies run at {_PINNED_BYTES_PER_NS} GB/s and the host does not wait for them"
    )
