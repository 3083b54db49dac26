"""Inductor's scheduler: fuses loops that share data, where their shapes agree and no cycle forms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.collectors.fusion.facts import Backend
from reportgen.collectors.fusion.prediction import rules
from reportgen.collectors.fusion.prediction.lowering import Load, Loop

_FARTHEST_PRODUCER = 256
"""Not a limit of Inductor. It keeps the search for cycles linear."""
_FUSABLE = ("pointwise", "reduction")


@dataclass(eq=False)
class _Kernel:
    position: int
    loops: list[int]


def fused_loops(loops: Sequence[Loop], backend: Backend) -> list[list[Loop]]:
    """The loops of each kernel, in an order in which the kernels can run."""
    schedule = _Schedule(loops, backend)
    readers: defaultdict[tuple[Load, int, int], list[int]] = defaultdict(list)
    for index, loop in enumerate(loops):
        if loop.runs not in _FUSABLE:
            continue
        for producer in sorted(loop.sources, reverse=True):
            schedule.fuse(producer, index, _FARTHEST_PRODUCER, rules.MOST_LOOPS_IN_A_KERNEL)
        shared = [readers[load, loop.elements, loop.row] for load in loop.loads]
        for sibling in sorted({each[-1] for each in shared if each}, reverse=True):
            schedule.fuse(sibling, index, rules.FARTHEST_SIBLING, rules.MOST_SIBLINGS[backend])
        for each in shared:
            each.append(index)
    return [[loops[index] for index in kernel.loops] for kernel in schedule.order if kernel.loops]


def _follows(producer: Loop, consumer: Loop, load: Load, backend: Backend) -> bool:
    """Whether the consumer can run in the producer's loop, or row by row after it."""
    if any(step != "row" for step in load.order):
        return False
    # A loop that reads everything in order has one dimension, so it has no rows to share. A GPU splits it.
    is_flat = (
        producer.runs == "pointwise" and producer.loads and not any(each.order for each in producer.loads)
    )
    if is_flat and backend == "cpu" and 1 < consumer.row < consumer.elements:
        return False
    return bool(load.order) or producer.elements // producer.row == consumer.elements


class _Schedule:
    def __init__(self, loops: Sequence[Loop], backend: Backend) -> None:
        self._loops, self._backend = loops, backend
        self.order = [_Kernel(index, [index]) for index in range(len(loops))]
        self._kernel = list(self.order)

    def fuse(self, one: int, other: int, farthest: int, most_loops: int) -> None:
        first, second = sorted((self._kernel[one], self._kernel[other]), key=lambda each: each.position)
        if (
            first is second
            or second.position - first.position > farthest
            or len(first.loops) + len(second.loops) > most_loops
            or not self._can_fuse(first, second)
        ):
            return
        needed = self._needed_between(first, second)
        if needed is None:
            return
        # What the second needs moves before the first, so the order stays one in which they can run.
        start, end = first.position, second.position + 1
        self.order[start:end] = sorted(self.order[start:end], key=lambda each: each not in needed)
        for position in range(start, end):
            self.order[position].position = position
        for index in second.loops:
            self._kernel[index] = first
        first.loops += second.loops
        second.loops = []

    def _can_fuse(self, first: _Kernel, second: _Kernel) -> bool:
        loops = self._loops
        ours, theirs = loops[first.loops[0]], loops[second.loops[0]]
        return (
            ours.runs in _FUSABLE
            and theirs.runs in _FUSABLE
            and ours.backward == theirs.backward
            and all(
                _follows(loops[load.buffer], loops[index], load, self._backend)
                for index in second.loops
                for load in loops[index].loads
                if load.buffer >= 0 and self._kernel[load.buffer] is first
            )
        )

    def _needed_between(self, first: _Kernel, second: _Kernel) -> set[_Kernel] | None:
        """The kernels after `first` that `second` needs. None if one of them needs `first`."""
        needed: set[_Kernel] = set()
        waiting = [second]
        while waiting:
            kernel = waiting.pop()
            for source in (
                self._kernel[each] for index in kernel.loops for each in self._loops[index].sources
            ):
                if source is first and kernel is not second:
                    return None
                if source.position > first.position and source is not kernel and source not in needed:
                    needed.add(source)
                    waiting.append(source)
        return needed
