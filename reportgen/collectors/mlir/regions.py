"""The separate address ranges of a module, and which tensors their bytes belong to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter

from reportgen.collectors.mlir.facts import Allocation, LayerWeights, RegionKind
from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.occupancy import Box, Occupancy, occupancy, round_up
from reportgen.collectors.mlir.program import Program, Tensor

_CV18XX_PRIVATE = 2 << 40
_L2_TAG = 30
_UNTAGGED_L2 = range(0x1000_0000, 0x2000_0000)
_BM1690_L2 = 0x1E69_8000_0000
_TAGS = 32
_SIZE = attrgetter("size_bytes")
Shares = list[tuple[Tensor, int]]
"""Tensors, each with the bytes that it adds, most first."""


@dataclass(eq=False)
class Region:
    steps: int
    kind: RegionKind
    name: str
    start: int
    declared_bytes: int | None = None
    is_tag: bool = False
    """It is not the net's own memory: the runtime points the tag at the caller's tensors."""
    tensors: list[Tensor] = field(default_factory=list)

    def holds(self, address: int) -> bool:
        return self.start <= address < self.start + (self.declared_bytes or 0)

    @property
    def is_declared_io(self) -> bool:
        return self.kind == "io" and not self.is_tag

    @cached_property
    def boxes(self) -> list[Box]:
        """Its tensors while they are live, from the region's start."""
        return [
            Box(span.first_step, span.last_step, tensor.address - self.start, tensor.end - self.start)
            for tensor in self.tensors
            if tensor.size_bytes
            for span in tensor.live
        ]

    @cached_property
    def over_time(self) -> Occupancy:
        return occupancy(self.boxes, self.steps)

    @cached_property
    def peak_bytes(self) -> int:
        return max(self.over_time.live_bytes)

    @cached_property
    def peak_steps(self) -> list[int]:
        """All that tie for it."""
        return [step for step, size in enumerate(self.over_time.live_bytes) if size == self.peak_bytes]

    @cached_property
    def shares(self) -> Shares:
        """What is live at its peak. For the I/O region, its inputs and outputs: the others are views of those."""
        if self.is_declared_io:
            return shares_of(tensor for tensor in self.tensors if tensor.role in ("input", "output"))
        return self.shares_at(self.peak_steps[:1])[0]

    def shares_at(self, steps: Sequence[int]) -> list[Shares]:
        """For each of these rising steps."""
        live: list[list[Tensor]] = [[] for _ in steps]
        for tensor in self.tensors:
            if tensor.first_step <= steps[-1] and steps[0] <= tensor.last_step:
                for place in chain.from_iterable(tensor.live_among(steps)):
                    live[place].append(tensor)
        return list(map(shares_of, live))

    def outside(self) -> list[Tensor]:
        if self.declared_bytes is None:
            return []
        end = self.start + self.declared_bytes
        return [t for t in self.tensors if t.size_bytes and (t.address < self.start or t.end > end)]

    @cached_property
    def used_bytes(self) -> int:
        return max([self.start, *(tensor.end for tensor in self.tensors)]) - self.start

    def allocation(self, alignment: int) -> Allocation:
        # Wherever an aligned allocator moves a tensor, it touches as many pages. So the peak of pages is a floor.
        pages = [
            Box(
                box.first_step, box.last_step, box.start - box.start % alignment, round_up(box.end, alignment)
            )
            for box in self.boxes
        ]
        peak = self.peak_bytes
        lower_bound = peak if pages == self.boxes else max(occupancy(pages, self.steps).live_bytes)
        allocated = round_up(self.used_bytes, alignment)
        return Allocation(allocated, peak, lower_bound - peak, max(allocated - lower_bound, 0))


def regions(module: Module, program: Program) -> list[Region]:
    """Activations come first and weights last. Other regions are listed where they hold something."""
    number, new = module.number, partial(Region, max(len(program.steps), 1))
    weights = new("weights", "Weights", number("coeff_addr") or 0, number("coeff_size"))
    activations = new("activations", "Activations", number("neuron_addr") or 0, number("neuron_size"))
    declared = [activations]
    if number("io_size"):
        declared.append(new("io", "Inputs and outputs", number("io_addr") or 0, number("io_size")))
    if module.chip.cv18xx:
        declared.append(new("private", "Private activations", _CV18XX_PRIVATE, number("private_size")))
    by_tag = [new("io", f"I/O tag {tag}", 0, is_tag=True) for tag in range(_TAGS)]
    by_tag[_L2_TAG] = new("l2", "On-chip L2", 0)
    # The top bits of an address are a tag that names its region. Where they begin shows in the
    # activations' own address, so a chip that is new to us is read right too.
    start = activations.start
    shift = 40 if module.chip.cv18xx or start >= 1 << 40 else 36 if start >= 1 << 39 else None

    def region_of(address: int) -> Region:
        """An address that no region may hold goes to the one it has most likely strayed from."""
        for region in declared:
            if region.holds(address):
                return region
        if shift is None:
            on_chip = address in _UNTAGGED_L2 and address < min(weights.start, start)
            return by_tag[_L2_TAG] if on_chip else activations
        tag = address >> shift
        for region in declared:
            if region.start >> shift == tag:
                return region
        return (
            by_tag[tag if shift == 40 else tag & 7] if weights.start >> shift < tag < _TAGS else activations
        )

    of_weights = {tensor.family for tensor in program.tensors if tensor.role == "weight"} - {None}
    for tensor in program.tensors:
        is_weight = tensor.role == "weight" or (tensor.family in of_weights and weights.holds(tensor.address))
        (weights if is_weight else region_of(tensor.address)).tensors.append(tensor)
    undeclared = [region for region in by_tag if region.tensors]
    for region in undeclared:
        region.start = min(tensor.address for tensor in region.tensors)
        if region.kind == "l2" and region.start > _BM1690_L2:
            region.start = _BM1690_L2
        ends = [tensor.end for tensor in region.tensors if tensor.role in ("input", "output")]
        if region.is_tag and ends:  # The caller gives room for its inputs and outputs, and no more.
            region.declared_bytes = round_up(max(ends) - region.start, module.chip.alignment_bytes)
    return [activations, *(region for region in declared[1:] if region.tensors), *undeclared, weights]


def shares_of(tensors: Iterable[Tensor]) -> Shares:
    shares, top = [], 0
    for tensor in sorted(tensors, key=lambda tensor: (tensor.address, -tensor.size_bytes)):
        shares.append((tensor, max(tensor.end - max(top, tensor.address), 0)))
        top = max(top, tensor.end)
    return sorted(shares, key=lambda share: (-share[1], share[0].index))


def weights_by_layer(region: Region) -> list[LayerWeights]:
    """Heaviest first. A weight that several layers share counts for the first of them."""
    stored: dict[int, Tensor] = {}
    for tensor in region.tensors:
        if tensor.role == "weight":
            stored.setdefault(tensor.address, tensor)
    by_layer: dict[str, list[Tensor]] = {}
    for tensor in stored.values():
        by_layer.setdefault(tensor.layer or tensor.name, []).append(tensor)
    layers = []
    for layer, tensors in by_layer.items():
        main, total = max(tensors, key=_SIZE), sum(map(_SIZE, tensors))
        kind = main.type
        layers.append(LayerWeights(layer, total, len(tensors), main.name, kind.shape_text, kind.dtype))
    return sorted(layers, key=_SIZE, reverse=True)
