"""Places the activation region again: as the compiler does, then as low as a search can."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reportgen.collectors.mlir import allocators
from reportgen.collectors.mlir.allocators import Block
from reportgen.collectors.mlir.facts import Strategy
from reportgen.collectors.mlir.in_place import Families
from reportgen.collectors.mlir.lifetimes import Tensor
from reportgen.collectors.mlir.occupancy import round_up
from reportgen.collectors.mlir.overlaps import find_overlaps
from reportgen.collectors.mlir.regions import Region
from reportgen.collectors.mlir.search import search

MOST_LIVE_PAIRS = 4_000_000


@dataclass(frozen=True)
class Replayed:
    blocks: list[Block]
    members: list[list[Tensor]]
    """The tensors of each block."""
    offsets: dict[Strategy, Sequence[int]]
    seed: int
    orders_tried: int
    moved: list[Tensor]
    """The region's tensors at the addresses that the search gives them."""
    verified: bool
    """`moved` passes the overlap check."""

    def size_bytes(self, strategy: Strategy) -> int:
        return allocators.height(self.blocks, self.offsets[strategy])

    @property
    def compiler_bytes(self) -> int:
        return min(self.size_bytes("first_fit"), self.size_bytes("largest_first"))


def replay(region: Region, families: Families, alignment: int, steps: int, seed: int) -> Replayed | None:
    """None when too many tensors are live together for it to finish in seconds."""
    blocks, members = _blocks(region.tensors, families, alignment)
    neighbours = allocators.conflicts(blocks, MOST_LIVE_PAIRS)
    if neighbours is None:
        return None
    by_birth = allocators.birth_order(blocks)
    first_fit = allocators.first_fit(blocks, by_birth)
    largest_first = allocators.largest_first(blocks, by_birth, neighbours)
    kept = min(first_fit, largest_first, key=lambda offsets: allocators.height(blocks, offsets))
    found, tried = search(blocks, neighbours, kept, steps, seed)
    real = [min((tensor.address - region.start for tensor in tensors), default=0) for tensors in members]
    moved = [
        replace(tensor, address=tensor.address - old + new)
        for tensors, old, new in zip(members, real, found, strict=True)
        for tensor in tensors
    ]
    moved.sort(key=lambda tensor: tensor.index)
    offsets: dict[Strategy, Sequence[int]] = {
        "real": real,
        "first_fit": first_fit,
        "largest_first": largest_first,
        "search": found,
    }
    return Replayed(blocks, members, offsets, seed, tried, moved, not find_overlaps(moved, families).count)


def _blocks(
    tensors: Sequence[Tensor], families: Families, alignment: int
) -> tuple[list[Block], list[list[Tensor]]]:
    """What the compiler hands to its allocator, last op first.

    The lowest part of a concatenation asks for the room of all. The other parts stay in the list with no
    size, where they still split holes and sway the order, so they stay here too.
    """
    by_family: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        by_family.setdefault(families.family[tensor.index], []).append(tensor)
    entries: list[tuple[Tensor, Block, list[Tensor]]] = []
    for family in by_family.values():
        first_step = min(tensor.first_step for tensor in family)
        last_step = max(tensor.last_step for tensor in family)
        extent = max(tensor.end for tensor in family) - min(tensor.address for tensor in family)
        written = [tensor for tensor in family if families.writer[tensor.index] == tensor.index] or family[:1]
        lowest, *others = sorted(written, key=lambda tensor: tensor.address)
        entries.append((lowest, Block(first_step, last_step, round_up(extent, alignment)), family))
        entries += [(other, Block(first_step, last_step, 0), []) for other in others]
    entries.sort(key=lambda entry: (-entry[0].producer.position, entry[0].index))
    return [block for _, block, _ in entries], [family for _, _, family in entries]
