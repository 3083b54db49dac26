"""A search for a lower placement. It is bounded by work, not time, so every machine finds the same one.

The compiler reserves the whole of a concatenation from the birth of its first part. The search moves a
family as one too, but by its real outline, so that other tensors can use a part's bytes until it is born.
"""

import math
import random
from collections.abc import Callable, Sequence
from itertools import accumulate

from reportgen.collectors.mlir.allocators import Block, Conflicts, conflicts, height, placed_among
from reportgen.collectors.mlir.occupancy import Box

Outlines = Sequence[Sequence[Box]]
"""For each block, the pieces of it that are in use, from its own start."""

# How many pieces a step may look at. A larger trial counts as several steps; each opening is always tried.
_WORK_PER_STEP = 500
_PATIENCE = 40

_OPENINGS: tuple[Callable[[Block], float], ...] = (
    lambda block: -block.size_bytes,
    lambda block: -block.size_bytes * (block.last_step - block.first_step + 1),
    lambda block: block.first_step - block.last_step,
    lambda block: block.first_step,
)


def search(
    blocks: Sequence[Block], outlines: Outlines, known: Sequence[int], steps: int, seed: int, most_pairs: int
) -> tuple[Sequence[int], int]:
    """The lowest offsets found, `known` if none is lower, and the number of orders tried.

    A trial places the blocks in some order, each as low as it goes. The blocks that end up above the
    floor are the awkward ones, so the next trial places them earlier.
    """
    pieces = [piece for outline in outlines for piece in outline]
    floor = _floor(pieces)
    best, best_height = known, height(blocks, known)
    neighbours = conflicts(pieces, most_pairs) if steps and best_height > floor else None
    if neighbours is None:
        return best, 0
    work = 4 * len(pieces) + sum(map(len, neighbours))
    trials = min(steps, max(len(_OPENINGS), steps * _WORK_PER_STEP // max(work, 1)))
    generator = random.Random(seed)
    sized = [index for index, outline in enumerate(outlines) if outline]
    openings = [sorted(sized, key=lambda index: key(blocks[index])) for key in _OPENINGS]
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
        # Without later trials that learn from it, one that is already too high need not be finished.
        placed = _place(outlines, neighbours, order, best_height if trials <= len(openings) else math.inf)
        if placed is None:
            continue
        offsets = placed
        reached = height(blocks, offsets)
        if not best_order or reached <= best_order_height:
            best_order, best_order_height = order, reached
        if reached < best_height:
            best, best_height = offsets, reached
    return best, trials


def _place(
    outlines: Outlines, neighbours: Conflicts, order: Sequence[int], ceiling: float
) -> list[int] | None:
    """Puts each block in turn as low as it goes without meeting another. None once one reaches `ceiling`."""
    first_piece = [0, *accumulate(map(len, outlines))]
    taken: list[tuple[int, int] | None] = [None] * first_piece[-1]
    offsets = [0] * len(outlines)
    for index in order:
        pieces, first = outlines[index], first_piece[index]
        if len(pieces) == 1 and not pieces[0].start:  # Nearly all are, and then the gaps need no shifting.
            size, forbidden = pieces[0].end, placed_among(neighbours[first], taken)
        else:
            size, forbidden = (
                0,
                sorted(
                    (start - high, end - low)
                    for number, (_, _, low, high) in enumerate(pieces, first)
                    for start, end in placed_among(neighbours[number], taken)
                ),
            )
        offset = 0
        for above, below in forbidden:
            if offset + size <= above:
                break
            if offset < below:
                offset = below
        if offset + pieces[-1].end >= ceiling:
            return None
        offsets[index] = offset
        for number, piece in enumerate(pieces, first):
            taken[number] = (offset + piece.start, offset + piece.end)
    return offsets


def _promoted(order: Sequence[int], awkward: Sequence[bool], generator: random.Random) -> list[int]:
    # Only `random()` is promised to give the same numbers in every Python release.
    ranks = {index: rank * generator.random() if awkward[index] else rank for rank, index in enumerate(order)}
    return sorted(order, key=ranks.__getitem__)


def _floor(pieces: Sequence[Box]) -> int:
    """The most bytes of pieces that are live at once, below which no order gets."""
    changes = sorted(
        change
        for first, last, start, end in pieces
        for change in ((first, end - start), (last + 1, start - end))
    )
    return max(accumulate(size for _, size in changes), default=0)
