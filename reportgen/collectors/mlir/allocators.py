"""The compiler's two ways of placing blocks. Each returns an offset for every block."""

from collections.abc import Sequence
from operator import itemgetter

from msgspec import Struct

from reportgen.collectors.mlir.occupancy import Box

Conflicts = Sequence[Sequence[int]]

# The compiler's sort is quadratic on its own input. Past this, blocks born together keep their order.
_EXACTLY_SORTED = 2_000
_START = itemgetter(0)
_HOLE = -1
_Stretch = tuple[int, int, int]
"""A block's index or `_HOLE`, its size, and its last step. Memory is a list of them, from the bottom."""


class Block(Struct, frozen=True, gc=False):
    """A tensor, or a whole in-place family, as the allocator sees it."""

    first_step: int
    last_step: int
    size_bytes: int


def height(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size_bytes for block, offset in zip(blocks, offsets, strict=True)), default=0)


def conflicts(blocks: Sequence[Block] | Sequence[Box], most_pairs: int) -> Conflicts | None:
    """For each block, those that are live with it. None when there are more pairs than `most_pairs`."""
    found: list[list[int]] = [[] for _ in blocks]
    live: list[int] = []
    pairs = 0
    first_steps, last_steps = [block.first_step for block in blocks], [block.last_step for block in blocks]
    for index in sorted(range(len(blocks)), key=first_steps.__getitem__):
        born = first_steps[index]
        live = [other for other in live if last_steps[other] >= born]
        pairs += len(live)
        if pairs > most_pairs:
            return None
        found[index] += live
        for other in live:
            found[other].append(index)
        live.append(index)
    return found


def placed_among(neighbours: Sequence[int], taken: Sequence[tuple[int, int] | None]) -> list[tuple[int, int]]:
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
    widened, which lifts every block above it. So a block's offset is settled only when it dies, and is
    then lifted further, going back in time, wherever it would meet a block below it.
    """
    memory: list[_Stretch] = []
    history = []
    for index in by_birth:
        block = blocks[index]
        memory, place, hole = _without_dead(memory, block.first_step)
        spare = hole - block.size_bytes
        own = (index, block.size_bytes, block.last_step)
        memory[place : place + 1] = [own, (_HOLE, spare, -1)] if spare > 0 else [own]
        history.append(memory)

    offsets = [-1] * len(blocks)
    for memory in reversed(history):
        top = 0
        for owner, size, _ in memory:
            if owner != _HOLE:
                if offsets[owner] < 0:
                    offsets[owner] = top
                elif offsets[owner] > top:
                    top = offsets[owner]
            top += size
    return offsets


def _without_dead(memory: Sequence[_Stretch], step: int) -> tuple[list[_Stretch], int, int]:
    """Also returns the place and size of the largest hole. Holes that touch become one; the top is no hole."""
    kept: list[_Stretch] = []
    hole = largest = place = 0
    for stretch in memory:
        if stretch[2] < step:
            hole += stretch[1]
            continue
        if hole:
            if hole > largest:
                largest, place = hole, len(kept)
            kept.append((_HOLE, hole, -1))
            hole = 0
        kept.append(stretch)
    return kept, place if largest else len(kept), largest


def largest_first(blocks: Sequence[Block], by_birth: Sequence[int], neighbours: Conflicts) -> list[int]:
    """The compiler's OpSizeOrderAssign: each takes the tightest gap. Of equals, the youngest goes first."""
    order = sorted(by_birth, key=lambda index: blocks[index].size_bytes)[::-1]
    taken: list[tuple[int, int] | None] = [None] * len(blocks)
    offsets = [0] * len(blocks)
    for index in order:
        size = blocks[index].size_bytes
        top = 0
        best: tuple[int, int] | None = None
        for start, end in placed_among(neighbours[index], taken):
            if start - top >= size and (best is None or start - top < best[0]):
                best = (start - top, top)
            if end > top:
                top = end
        offsets[index] = offset = best[1] if best else top
        taken[index] = (offset, offset + size)
    return offsets
