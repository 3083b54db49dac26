"""A CUDA graph launches all its kernels with one call, and runs them with almost no gap.

It cannot hold a wait for the device, so it takes the longest stretch of each step that has none.
"""

import re

import numpy as np

from reportgen.collectors.kineto.model.generation import generation_passes
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read.arrays import members
from reportgen.collectors.kineto.replay import Change, HostFactors
from reportgen.collectors.kineto.replay.sequence import Proposal, Replayed

_FEWEST_KERNELS = 10
_SERVERS = {"vllm": "--enforce-eager", "sglang": "--disable-cuda-graph"}
_NEEDS_CAPTURABLE = re.compile(r"#(AdamW?|Adadelta|Adamax|ASGD|[NR]Adam|RMSprop|Rprop)\.").search
"""They count their steps on the CPU, and refuse a capture."""


def cuda_graph(steps: Replayed) -> Proposal | None:
    run, schedule = steps.run, steps.schedule
    if run.device_kind != "gpu" or 2 * steps.in_graph.sum() > len(steps.sequence):
        return None
    launched, syncs = schedule.events.launched, schedule.waits.ready[schedule.waits.is_sync]
    # The host's work before the first launch and after the last is captured too, as far as the launches beside them.
    edges = np.concatenate(([schedule.host_start], launched, [schedule.host_end]))
    captured, in_graph = [], np.zeros(len(launched), bool)
    for _, events in members(run.steps.at(launched)):
        stretch = np.searchsorted(syncs, launched[events], "right")
        longest = int(np.bincount(stretch).argmax())
        if len(own := events[stretch == longest]) >= _FEWEST_KERNELS:
            in_graph[own] = True
            captured.append((edges[own[0]], edges[own[-1] + 2]))
    if not captured:
        return None
    saved = schedule.dispatch & Intervals.union(*np.array(captured).T)
    assumes = "the shapes are the same in every step"
    if in_graph.sum() < 0.9 * len(launched):
        assumes += f", and that the graph holds the {in_graph.mean():.0%} of the kernels that no sync divides"
    return Proposal(Change(host=HostFactors.within(saved, 0), in_graph=in_graph), *_how(steps), assumes)


def _how(steps: Replayed) -> tuple[str, str]:
    """The line, and where it goes."""
    marks = steps.run.steps.marks
    if option := _SERVERS.get(marks.source if marks else ""):
        return "", f"Start the server without `{option}`, and let it capture this batch size"
    if generation_passes(steps.run.trace):
        return "model.generate(..., cache_implementation='static')", "where the text is generated"
    needs_capturable = any(map(_NEEDS_CAPTURABLE, {each.at.optimizer for each in steps.sequence}))
    return (
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): step()",
        f"after three warm-up steps{', with `capturable=True` for the optimizer' * needs_capturable}; "
        "then copy each batch into the same tensors and call `graph.replay()`",
    )
