"""Ways of placing blocks: the compiler's two, and a search for a lower one. Each gives every block an offset."""

import math
import random
from bisect import bisect_right
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import accumulate
from operator import itemgetter

from msgspec import Struct

from reportgen.collectors.mlir.occupancy import Box
from reportgen.collectors.mlir.program import Tensor

Conflicts = Sequence[Sequence[int]]

_MOST_LIVE_PAIRS = 4_000_000
# The compiler's sort is quadratic on its own input. Past this, blocks born together keep their order.
_EXACTLY_SORTED = 2_000
# How many pieces a step of the search may look at. A larger trial counts as several; each opening is always tried.
_WORK_PER_STEP = 500
_PATIENCE = 40
_START = itemgetter(0)


class Block(Struct, frozen=True, gc=False):
    """A tensor, or a whole in-place family, as the allocator sees it."""

    first_step: int
    last_step: int
    size_bytes: int
    tensors: Sequence[Tensor] = ()
    """The lowest comes first."""
    outline: Sequence[Box] = ()
    """The pieces of it that are in use, from its own start."""


_OPENINGS: tuple[Callable[[Block], float], ...] = (
    lambda block: -block.size_bytes,
    lambda block: -block.size_bytes * (block.last_step - block.first_step + 1),
    lambda block: block.first_step - block.last_step,
    lambda block: block.first_step,
)


def height(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size_bytes for block, offset in zip(blocks, offsets, strict=True)), default=0)


def conflicts(blocks: Sequence[Block] | Sequence[Box]) -> Conflicts | None:
    """For each block, those that are live with it. None when there are too many pairs to place in seconds."""
    order = sorted(range(len(blocks)), key=lambda index: blocks[index].first_step)
    births = [blocks[index].first_step for index in order]
    found: list[Sequence[int]] = [()] * len(blocks)
    live: list[int] = []
    dying_before: dict[int, list[int]] = {}
    pairs = 0
    for place, index in enumerate(order):
        for dead in dying_before.pop(place, ()):
            live.remove(dead)
        if (pairs := pairs + len(live)) > _MOST_LIVE_PAIRS:
            return None
        first_after = bisect_right(births, blocks[index].last_step)
        found[index] = live + order[place + 1 : first_after]
        live.append(index)
        dying_before.setdefault(first_after, []).append(index)
    return found


def _placed_among(
    neighbours: Sequence[int], taken: Sequence[tuple[int, int] | None]
) -> list[tuple[int, int]]:
    """The start and end of those that have a place already, from the bottom."""
    return sorted(filter(None, map(taken.__getitem__, neighbours)), key=_START)


def birth_order(blocks: Sequence[Block]) -> list[int]:
    """Blocks, given last op first, by birth.

    Both strategies are sensitive to the order of blocks that are born together, such as the results of one
    group. The compiler leaves that to a quicksort that pivots on the first item, so this is one too.
    """
    born = [block.first_step for block in blocks]
    order = list(range(len(blocks)))
    if len(blocks) > _EXACTLY_SORTED:
        return sorted(order, key=born.__getitem__)
    unsorted = [(0, len(order) - 1)]
    while unsorted:
        first, last = low, high = unsorted.pop()
        if first >= last:
            continue
        pivot = order[low]
        pivot_born = born[pivot]
        while low < high:
            while low < high and born[order[high]] > pivot_born:
                high -= 1
            order[low] = order[high]
            while low < high and born[order[low]] <= pivot_born:
                low += 1
            order[high] = order[low]
        order[low] = pivot
        unsorted += [(first, low - 1), (low + 1, last)]
    return order


def first_fit(blocks: Sequence[Block], by_birth: Sequence[int]) -> list[int]:
    """The compiler's FitFirstAssign.

    In order of birth, a block takes the largest hole, whether it fits or not: a hole that is too small is
    widened, which lifts every block above it. So a block's offset is settled only when it dies, as its
    distance from the block below it, which is settled later.
    """
    live: list[int] = []
    # The one under each live block, from the bottom. The last entry is the top, which is no hole.
    holes = [0]
    deaths: list[tuple[int, int]] = []
    rests_on: list[tuple[int, int | None, int]] = []

    def settle_before(step: float) -> None:
        while deaths and deaths[0][0] < step:
            place = live.index(heappop(deaths)[1])
            dead, hole = live.pop(place), holes.pop(place)
            rests_on.append((dead, live[place - 1] if place else None, hole))
            if place < len(live):
                holes[place] += hole + blocks[dead].size_bytes

    for index in by_birth:
        block = blocks[index]
        settle_before(block.first_step)
        place = holes.index(largest) if (largest := max(holes)) else len(live)
        live.insert(place, index)
        holes[place : place + 1] = 0, max(largest - block.size_bytes, 0)
        heappush(deaths, (block.last_step, index))
    settle_before(math.inf)
    offsets = [0] * len(blocks)
    for index, below, hole in reversed(rests_on):
        offsets[index] = hole + (0 if below is None else offsets[below] + blocks[below].size_bytes)
    return offsets


def largest_first(blocks: Sequence[Block], by_birth: Sequence[int], neighbours: Conflicts) -> list[int]:
    """The compiler's OpSizeOrderAssign: each takes the tightest gap. Of equals, the youngest goes first."""
    order = sorted(by_birth, key=lambda index: blocks[index].size_bytes)[::-1]
    taken: list[tuple[int, int] | None] = [None] * len(blocks)
    offsets = [0] * len(blocks)
    for index in order:
        size = blocks[index].size_bytes
        top = 0
        best: tuple[int, int] | None = None
        for start, end in _placed_among(neighbours[index], taken):
            if start - top >= size and (best is None or start - top < best[0]):
                best = (start - top, top)
            if end > top:
                top = end
        offsets[index] = offset = best[1] if best else top
        taken[index] = (offset, offset + size)
    return offsets


def search(blocks: Sequence[Block], known: Sequence[int], steps: int, seed: int) -> tuple[Sequence[int], int]:
    """The lowest offsets found, `known` if none is lower, and the number of orders tried.

    A trial places the blocks in some order, each as low as it goes. The blocks that end up above the
    floor are the awkward ones, so the next trial places them earlier. The search is bounded by work, not
    time, so every machine finds the same placement.

    The compiler reserves the whole of a concatenation from the birth of its first part. The search moves a
    family as one too, but by its real outline, so that other tensors can use a part's bytes until it is born.
    """
    outlines = [block.outline for block in blocks]
    pieces = [piece for outline in outlines for piece in outline]
    floor = _floor(pieces)
    best, best_height = known, height(blocks, known)
    neighbours = conflicts(pieces) if steps and best_height > floor else None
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
    outlines: Sequence[Sequence[Box]], neighbours: Conflicts, order: Sequence[int], ceiling: float
) -> list[int] | None:
    """Puts each block in turn as low as it goes without meeting another. None once one reaches `ceiling`."""
    first_piece = [0, *accumulate(map(len, outlines))]
    taken: list[tuple[int, int] | None] = [None] * first_piece[-1]
    offsets = [0] * len(outlines)
    for index in order:
        pieces, first = outlines[index], first_piece[index]
        if len(pieces) == 1 and not pieces[0].start:  # Nearly all are, and then the gaps need no shifting.
            size, forbidden = pieces[0].end, _placed_among(neighbours[first], taken)
        else:
            shifted = (
                (start - piece.end, end - piece.start)
                for number, piece in enumerate(pieces, first)
                for start, end in _placed_among(neighbours[number], taken)
            )
            size, forbidden = 0, sorted(shifted, key=_START)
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
    changes = [0] * (2 + max((piece.last_step for piece in pieces), default=0))
    for piece in pieces:
        changes[piece.first_step] += piece.end - piece.start
        changes[piece.last_step + 1] -= piece.end - piece.start
    return max(accumulate(changes))
