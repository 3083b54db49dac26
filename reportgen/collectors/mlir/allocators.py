"""The compiler's two ways of placing blocks. Each returns an offset for every block."""

from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.collectors.mlir.occupancy import Box

Conflicts = Sequence[Sequence[int]]

# The compiler's sort is quadratic on its own input. Past this, blocks born together keep their order.
_EXACTLY_SORTED = 2_000


@dataclass(frozen=True, slots=True)
class Block:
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
    for index in sorted(range(len(blocks)), key=lambda index: blocks[index].first_step):
        born = blocks[index].first_step
        live = [other for other in live if blocks[other].last_step >= born]
        pairs += len(live)
        if pairs > most_pairs:
            return None
        found[index] += live
        for other in live:
            found[other].append(index)
        live.append(index)
    return found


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
    memory: list[tuple[int | None, int]] = []  # From the bottom: a block or a hole, and its size.
    history = []
    for index in by_birth:
        memory = _without_dead(memory, blocks, blocks[index].first_step)
        size = blocks[index].size_bytes
        holes = [place for place, (owner, _) in enumerate(memory) if owner is None]
        if holes:
            place = max(holes, key=lambda hole: memory[hole][1])
            spare = memory[place][1] - size
            memory[place : place + 1] = [(index, size), (None, spare)] if spare > 0 else [(index, size)]
        else:
            memory.append((index, size))
        history.append(memory)

    offsets: dict[int, int] = {}
    for memory in reversed(history):
        top = 0
        for owner, size in memory:
            if owner is not None:
                top = max(top, offsets.setdefault(owner, top))
            top += size
    return [offsets[index] for index in range(len(blocks))]


def _without_dead(
    memory: Sequence[tuple[int | None, int]], blocks: Sequence[Block], step: int
) -> list[tuple[int | None, int]]:
    """Neighbouring holes become one, and the free space on top is no hole."""
    kept: list[tuple[int | None, int]] = []
    hole = 0
    for entry in memory:
        owner, size = entry
        if owner is None or blocks[owner].last_step < step:
            hole += size
            continue
        if hole:
            kept.append((None, hole))
            hole = 0
        kept.append(entry)
    return kept


def largest_first(blocks: Sequence[Block], by_birth: Sequence[int], neighbours: Conflicts) -> list[int]:
    """The compiler's OpSizeOrderAssign: each takes the tightest gap. Of equals, the youngest goes first."""
    order = sorted(by_birth, key=lambda index: blocks[index].size_bytes)[::-1]
    taken: list[tuple[int, int] | None] = [None] * len(blocks)
    offsets = [0] * len(blocks)
    for index in order:
        size = blocks[index].size_bytes
        top = 0
        best: tuple[int, int] | None = None
        for start, end in sorted(filter(None, map(taken.__getitem__, neighbours[index]))):
            if start - top >= size and (best is None or start - top < best[0]):
                best = (start - top, top)
            if end > top:
                top = end
        offsets[index] = offset = best[1] if best else top
        taken[index] = (offset, offset + size)
    return offsets
