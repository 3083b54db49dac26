"""A search for a lower placement. It is bounded by work, not time, so every machine finds the same one."""

import random
from collections.abc import Callable, Sequence
from itertools import accumulate

from reportgen.collectors.mlir.allocators import Block, Conflicts, height, place

# How many blocks a step may look at. A larger trial counts as several steps; each opening is always tried.
_WORK_PER_STEP = 500
_PATIENCE = 40

_OPENINGS: tuple[Callable[[Block], float], ...] = (
    lambda block: -block.size_bytes,
    lambda block: -block.size_bytes * (block.last_step - block.first_step + 1),
    lambda block: block.first_step - block.last_step,
    lambda block: block.first_step,
)


def search(
    blocks: Sequence[Block], neighbours: Conflicts, known: Sequence[int], steps: int, seed: int
) -> tuple[Sequence[int], int]:
    """The lowest offsets found, `known` if none is lower, and the number of orders tried.

    A trial places the blocks in some order, each as low as it goes. The blocks that end up above the
    floor are the awkward ones, so the next trial places them earlier.
    """
    floor = _floor(blocks)
    work = 4 * len(blocks) + sum(map(len, neighbours))
    trials = min(steps, max(len(_OPENINGS), steps * _WORK_PER_STEP // max(work, 1)))
    generator = random.Random(seed)
    best, best_height = known, height(blocks, known)
    openings = [sorted(range(len(blocks)), key=lambda index: key(blocks[index])) for key in _OPENINGS]
    best_order: list[int] = []
    best_order_height = 0
    order, offsets = openings[0], list(known)
    for trial in range(trials):
        if best_height <= floor:
            return best, trial
        if trial < len(openings):
            order = openings[trial]
        else:
            awkward = [
                offset + block.size_bytes > floor for block, offset in zip(blocks, offsets, strict=True)
            ]
            restart = (trial - len(openings)) % _PATIENCE == 0
            order = _promoted(best_order if restart else order, awkward, generator)
        offsets = place(blocks, neighbours, order, tightest=False)
        reached = height(blocks, offsets)
        if not best_order or reached <= best_order_height:
            best_order, best_order_height = order, reached
        if reached < best_height:
            best, best_height = offsets, reached
    return best, trials


def _promoted(order: Sequence[int], awkward: Sequence[bool], generator: random.Random) -> list[int]:
    # Only `random()` is promised to give the same numbers in every Python release.
    ranks = {index: rank * generator.random() if awkward[index] else rank for rank, index in enumerate(order)}
    return sorted(order, key=ranks.__getitem__)


def _floor(blocks: Sequence[Block]) -> int:
    """The most bytes of blocks that are live at once, below which no order gets."""
    changes = sorted(
        change
        for block in blocks
        for change in ((block.first_step, block.size_bytes), (block.last_step + 1, -block.size_bytes))
    )
    return max(accumulate(size for _, size in changes), default=0)
