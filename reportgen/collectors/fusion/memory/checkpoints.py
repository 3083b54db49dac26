"""Predicts the peak of a training step if some modules used activation checkpointing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from reportgen.collectors.fusion.dataflow import Dataflow, grouped
from reportgen.collectors.fusion.facts import Checkpoint, Hardware
from reportgen.collectors.fusion.memory.lifetimes import alive_bytes
from reportgen.collectors.fusion.trace import Allocation, Trace, Visit, matches_module, numbered_alike
from reportgen.core.text import stored_name

_LISTED = 8
_WORTH_LISTING = 0.01
_MOST_CANDIDATES = 200


def checkpoint_gains(
    trace: Trace, flow: Dataflow, hardware: Hardware, allocations: Sequence[Allocation]
) -> tuple[Checkpoint, ...]:
    """The choices that would lower the peak most."""
    if not trace.origins:
        return ()
    step = _Step(trace, flow, allocations)
    elapsed_us = [0.0, *accumulate(map(hardware.operator_us, flow.operators))]
    found = []
    for pattern, visits in _candidates(trace).items():
        if (peak := step.peak_with(visits)) <= step.peak * (1 - _WORTH_LISTING):
            spans = (_during(visit, flow.positions) for visit in visits)
            added_us = sum(elapsed_us[span.stop] - elapsed_us[span.start] for span in spans)
            modules = {visit.module for visit in visits}
            found.append(Checkpoint(stored_name(pattern), len(modules), peak, added_us))
    return tuple(sorted(found, key=lambda each: (each.peak_bytes, each.added_us))[:_LISTED])


def _candidates(trace: Trace) -> dict[str, list[Visit]]:
    """By the text that names them in a config: a path with `*`, or a class that several such paths share."""
    alike = grouped(trace.visits, lambda visit: (numbered_alike(visit.module), trace.classes[visit.module]))
    largest = sorted(alike, key=lambda key: -sum(each.end - each.first for each in alike[key]))
    shared_classes = [name for name, paths in Counter(name for _, name in largest).items() if paths > 1]
    found = {}
    for pattern in [*dict.fromkeys(path for path, _ in largest[:_MOST_CANDIDATES]), *shared_classes]:
        visits = [visit for key, same in alike.items() if matches_module(pattern, *key) for visit in same]
        # Modules of one class can contain each other, and the prediction does not cover that.
        in_order = sorted(visits, key=lambda each: each.first)
        if all(before.end <= after.first for before, after in pairwise(in_order)):
            found[pattern] = visits
    return found


def _during(visit: Visit, positions: Sequence[int]) -> slice:
    """The part of these sorted positions of calls that the visit covers."""
    return slice(bisect_left(positions, visit.first), bisect_left(positions, visit.end))


class _Step:
    def __init__(self, trace: Trace, flow: Dataflow, allocations: Sequence[Allocation]) -> None:
        self._calls = len(trace.calls)
        self._operators = np.array([*flow.positions, self._calls])
        self._alive = alive_bytes(allocations, self._calls)
        self.peak = int(self._alive[self._operators].max())
        self._backward_from = min(trace.phases)
        # In order of birth, as they were recorded.
        self._saved = [
            each
            for each in allocations
            if each.role == "activations" and each.born < self._backward_from < (each.died or 0)
        ]
        self._births = [each.born for each in self._saved]
        pairs = sorted((origin, call) for call, origin in trace.origins.items())
        self._origins = [origin for origin, _ in pairs]
        self._backward_calls = [call for _, call in pairs]

    def peak_with(self, visits: Sequence[Visit]) -> int:
        """What a module saves is dropped at the end of its forward pass, and made again before its backward pass."""
        changes = np.zeros(self._calls + 1)
        held_until: dict[Allocation, int] = {}
        for visit in visits:
            if not (backward := self._backward_calls[_during(visit, self._origins)]):
                continue
            start, end = min(backward), max(backward) + 1
            for each in self._saved[_during(visit, self._births)]:
                if each not in visit.outputs and (each.died or 0) > start:
                    changes[visit.end] -= each.size_bytes
                    changes[start] += each.size_bytes
            for each in visit.inputs:
                held_until[each] = max(held_until.get(each, 0), end)
        # The module's inputs are kept for the second forward pass.
        for each, end in held_until.items():
            if each.died is not None and each.died < end:
                changes[each.died] += each.size_bytes
                changes[end] -= each.size_bytes
        return int((self._alive + np.cumsum(changes))[self._operators].max())
