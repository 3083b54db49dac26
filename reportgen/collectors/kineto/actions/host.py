"""The cures for a device that waits for its input or for the host."""

import numpy as np

from reportgen.collectors.kineto.diagnoses.host import launching, loading
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.replay import Change, Proposal
from reportgen.collectors.kineto.replay.sequence import Replayed


def loader_workers(steps: Replayed) -> Proposal:
    return Proposal(Change(host_saved=_loading(steps)), "the input is always ready when the step asks for it")


def remove_syncs(steps: Replayed) -> Proposal:
    syncs = frozenset(np.flatnonzero(steps.schedule.waits.is_sync).tolist())
    return Proposal(Change(waits_removed=syncs), "the host never waits for the device")


def cuda_graph(steps: Replayed) -> Proposal:
    change = Change(host_saved=_tiny_launches(steps))
    return Proposal(change, "a CUDA graph launches those kernels at no cost to the host")


def less_host_work(steps: Replayed) -> Proposal:
    change = Change(host_saved=steps.host - _loading(steps) - _tiny_launches(steps))
    return Proposal(change, "the host's other work takes no time", at_best=True)


def _loading(steps: Replayed) -> Intervals:
    return steps.host & loading(steps.rank).during


def _tiny_launches(steps: Replayed) -> Intervals:
    """The host's time from the launch before to that of each tiny kernel that the device waited for."""
    start, launched = steps.run.trace.work.start[steps.window.work], steps.schedule.events.launched
    late = np.flatnonzero(launching(steps.rank).during.within(start - 1, start) > 0)
    return Intervals.union(launched[np.maximum(late - 1, 0)], launched[late]) - _loading(steps)
