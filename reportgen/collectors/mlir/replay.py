"""Places the activation region again: as the compiler does, then as low as a search can."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from msgspec.structs import replace

from reportgen.collectors.mlir import allocators
from reportgen.collectors.mlir.allocators import Block
from reportgen.collectors.mlir.facts import Strategy
from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.occupancy import Box, round_up
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.program import Tensor
from reportgen.collectors.mlir.regions import Region

_MOST_PIECES = 64


@dataclass(frozen=True)
class Replayed:
    blocks: list[Block]
    offsets: dict[Strategy, Sequence[int]]
    size_bytes: dict[Strategy, int]
    orders_tried: int

    @property
    def compiler_bytes(self) -> int:
        return min(self.size_bytes["first_fit"], self.size_bytes["largest_first"])

    @cached_property
    def moved(self) -> list[Tensor]:
        """The region's tensors at the addresses that the search gives them."""
        moved = [
            replace(tensor, address=tensor.address - old + new, end=tensor.end - old + new)
            for block, old, new in zip(self.blocks, self.offsets["real"], self.offsets["search"], strict=True)
            for tensor in block.tensors
        ]
        return sorted(moved, key=lambda tensor: tensor.index)


def replay(module: Module, region: Region, options: MlirOptions) -> Replayed | None:
    """None when too many tensors are live together for it to finish in seconds."""
    for_each_part = _blocks(region.tensors, module.chip.alignment_bytes)
    # The lowest part of a concatenation asks for the room of all. The other parts stay in the list with no size,
    # where they still split holes and sway the order.
    blocks = [block if block.tensors else replace(block, size_bytes=0) for block in for_each_part]
    if (neighbours := allocators.conflicts(blocks)) is None:
        return None
    by_birth = allocators.birth_order(blocks)
    # Under io_tag the compiler reserves a whole concatenation for each of its parts. Older releases do not.
    is_tagged = module.address_mode == "io_tag" and for_each_part != blocks
    for requests in (for_each_part, blocks) if is_tagged else (blocks,):
        offsets: dict[Strategy, Sequence[int]] = {
            "first_fit": allocators.first_fit(requests, by_birth),
            "largest_first": allocators.largest_first(requests, by_birth, neighbours),
        }
        sizes = {strategy: allocators.height(requests, each) for strategy, each in offsets.items()}
        if min(sizes.values()) == region.declared_bytes:
            break
    kept = offsets[min(sizes, key=sizes.__getitem__)]
    # A block without tensors takes no room in a placement of ours.
    kept = [offset if block.tensors else 0 for offset, block in zip(kept, blocks, strict=True)]
    offsets["search"], tried = allocators.search(blocks, kept, options.search_steps, options.seed)
    sizes["search"] = allocators.height(blocks, offsets["search"])
    real = [block.tensors[0].address - region.start if block.tensors else 0 for block in blocks]
    return Replayed(blocks, {"real": real, **offsets}, sizes, tried)


def _blocks(tensors: Sequence[Tensor], alignment: int) -> list[Block]:
    """What the compiler hands to its allocator, last op first: a family once for each part that is written."""
    asking: list[tuple[Tensor, Block]] = []
    families: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        if tensor.family is None:
            life, size = (tensor.first_step, tensor.last_step), round_up(tensor.size_bytes, alignment)
            asking.append((tensor, Block(*life, size, (tensor,), (Box(*life, 0, size),) if size else ())))
        else:
            families.setdefault(tensor.family, []).append(tensor)
    for family in families.values():
        by_address = sorted(family, key=lambda tensor: tensor.address)
        life = min(tensor.first_step for tensor in family), max(tensor.last_step for tensor in family)
        size = round_up(max(tensor.end for tensor in family) - by_address[0].address, alignment)
        lowest, *others = [tensor for tensor in by_address if tensor.writer == tensor.index] or family[:1]
        outline = _outline(by_address, alignment) or [Box(*life, 0, size)]
        asking.append((lowest, Block(*life, size, by_address, outline)))
        asking += [(other, Block(*life, size)) for other in others]
    asking.sort(key=lambda pair: (-pair[0].producer.position, pair[0].index))
    return [block for _, block in asking]


def _outline(by_address: Sequence[Tensor], alignment: int) -> list[Box]:
    """A family's pages, in runs that are in use for the same time. Empty if there would be too many."""
    base = by_address[0].address
    pages = [
        (tensor, (tensor.address - base) // alignment * alignment, round_up(tensor.end - base, alignment))
        for tensor in by_address
    ]
    edges = sorted({edge for _, *both in pages for edge in both})
    pieces: list[Box] = []
    for start, end in pairwise(edges) if len(edges) <= _MOST_PIECES + 1 else ():
        if over := [tensor for tensor, low, high in pages if low <= start < high]:
            life = min(tensor.first_step for tensor in over), max(tensor.last_step for tensor in over)
            goes_on = pieces and pieces[-1] == Box(*life, pieces[-1].start, start)
            pieces.append(Box(*life, pieces.pop().start if goes_on else start, end))
    return pieces
