"""Places the activation region again: as the compiler does, then as low as a search can."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from msgspec.structs import replace

from reportgen.collectors.mlir import allocators
from reportgen.collectors.mlir.allocators import Block
from reportgen.collectors.mlir.facts import Strategy
from reportgen.collectors.mlir.in_place import Families
from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.occupancy import Box, round_up
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.overlaps import find_overlaps
from reportgen.collectors.mlir.program import Tensor
from reportgen.collectors.mlir.regions import Region
from reportgen.collectors.mlir.search import Outlines, search

MOST_LIVE_PAIRS = 4_000_000
_MOST_PIECES = 64
_ADDRESS = attrgetter("address")


@dataclass(frozen=True)
class Replayed:
    blocks: list[Block]
    members: list[list[Tensor]]
    """The tensors of each block."""
    outlines: Outlines
    offsets: dict[Strategy, Sequence[int]]
    size_bytes: dict[Strategy, int]
    seed: int
    orders_tried: int
    moved: list[Tensor]
    """The region's tensors at the addresses that the search gives them."""
    verified: bool
    """`moved` passes the overlap check."""

    @property
    def compiler_bytes(self) -> int:
        return min(self.size_bytes["first_fit"], self.size_bytes["largest_first"])


def _as_compiled(blocks: Sequence[Block]) -> dict[Strategy, Sequence[int]]:
    """The offsets by each of the compiler's strategies. Empty when too many blocks are live together."""
    if (neighbours := allocators.conflicts(blocks, MOST_LIVE_PAIRS)) is None:
        return {}
    by_birth = allocators.birth_order(blocks)
    return {
        "first_fit": allocators.first_fit(blocks, by_birth),
        "largest_first": allocators.largest_first(blocks, by_birth, neighbours),
    }


def replay(module: Module, region: Region, families: Families, options: MlirOptions) -> Replayed | None:
    """None when too many tensors are live together for it to finish in seconds."""
    alignment = module.chip.alignment_bytes
    blocks, members, for_each_part = _blocks(region.tensors, families, alignment)
    # Under io_tag the compiler reserves a whole concatenation for each of its parts. Older releases do not.
    is_tagged = module.word("addr_mode") == "io_tag" and for_each_part != blocks
    for requests in (for_each_part, blocks) if is_tagged else (blocks,):
        if not (compiled := _as_compiled(requests)):
            return None
        sizes = {strategy: allocators.height(requests, each) for strategy, each in compiled.items()}
        if min(sizes.values()) == region.declared_bytes:
            break
    kept = compiled[min(sizes, key=sizes.__getitem__)]
    outlines = [_outline(block, tensors, alignment) for block, tensors in zip(blocks, members, strict=True)]
    # A block without tensors takes no room in a placement of ours.
    kept = [offset if tensors else 0 for offset, tensors in zip(kept, members, strict=True)]
    found, tried = search(blocks, outlines, kept, options.search_steps, options.seed, MOST_LIVE_PAIRS)
    real = [min(map(_ADDRESS, tensors)) - region.start if tensors else 0 for tensors in members]
    moved = [
        replace(tensor, address=tensor.address - old + new, end=tensor.end - old + new)
        for tensors, old, new in zip(members, real, found, strict=True)
        for tensor in tensors
    ]
    moved.sort(key=lambda tensor: tensor.index)
    offsets: dict[Strategy, Sequence[int]] = {"real": real, **compiled, "search": found}
    verified = not find_overlaps(((span, t) for t in moved for span in t.live), families).count
    sizes["search"] = allocators.height(blocks, found)
    return Replayed(blocks, members, outlines, offsets, sizes, options.seed, tried, moved, verified)


def _outline(block: Block, tensors: Sequence[Tensor], alignment: int) -> list[Box]:
    """A block's pages, in runs that are in use for the same time."""
    whole = [Box(block.first_step, block.last_step, 0, block.size_bytes)] if block.size_bytes else []
    if len(tensors) < 2:
        return whole
    base = min(tensor.address for tensor in tensors)
    pages = [
        Box(
            t.first_step,
            t.last_step,
            (t.address - base) // alignment * alignment,
            round_up(t.end - base, alignment),
        )
        for t in tensors
    ]
    edges = sorted({edge for box in pages for edge in (box.start, box.end)})
    if len(edges) > _MOST_PIECES + 1:
        return whole
    pieces: list[Box] = []
    for start, end in pairwise(edges):
        if over := [box for box in pages if box.start <= start < box.end]:
            life = min(box.first_step for box in over), max(box.last_step for box in over)
            goes_on = pieces and pieces[-1][:2] == life and pieces[-1].end == start
            pieces.append(Box(*life, pieces.pop().start if goes_on else start, end))
    return pieces


def _blocks(
    tensors: Sequence[Tensor], families: Families, alignment: int
) -> tuple[list[Block], list[list[Tensor]], list[Block]]:
    """What the compiler hands to its allocator, last op first.

    The lowest part of a concatenation asks for the room of all. The other parts stay in the list with no
    size, where they still split holes and sway the order. In the second list of blocks, they ask for it too.
    """
    by_family: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        by_family.setdefault(families.family[tensor.index], []).append(tensor)
    entries: list[tuple[Tensor, Block, list[Tensor]]] = []
    for family in by_family.values():
        if len(family) == 1:
            (only,) = family
            block = Block(only.first_step, only.last_step, round_up(only.size_bytes, alignment))
            entries.append((only, block, family))
            continue
        first_step = min(tensor.first_step for tensor in family)
        last_step = max(tensor.last_step for tensor in family)
        extent = max(tensor.end for tensor in family) - min(tensor.address for tensor in family)
        written = [tensor for tensor in family if families.writer[tensor.index] == tensor.index] or family[:1]
        lowest, *others = sorted(written, key=lambda tensor: tensor.address)
        entries.append((lowest, Block(first_step, last_step, round_up(extent, alignment)), family))
        entries += [(other, entries[-1][1], []) for other in others]
    entries.sort(key=lambda entry: (-entry[0].producer.position, entry[0].index))
    blocks = [block if family else replace(block, size_bytes=0) for _, block, family in entries]
    return blocks, [family for _, _, family in entries], [block for _, block, _ in entries]
