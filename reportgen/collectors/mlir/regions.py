"""The separate address ranges of a module, and which tensors their bytes belong to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from reportgen.collectors.mlir.facts import LayerWeights, RegionKind
from reportgen.collectors.mlir.in_place import Families
from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.occupancy import Box, Occupancy, occupancy, round_up
from reportgen.collectors.mlir.program import Program, Tensor

_CV18XX_PRIVATE = 2 << 40
_L2_TAG = 30
_UNTAGGED_L2 = range(0x1000_0000, 0x2000_0000)
_BM1690_L2 = 0x1E69_8000_0000
_TAGS = 32
Shares = list[tuple[Tensor, int]]
"""Tensors, each with the bytes that it adds, most first."""


@dataclass(eq=False)
class Region:
    kind: RegionKind
    name: str
    start: int
    declared_bytes: int | None = None
    tensors: list[Tensor] = field(default_factory=list)
    steps: int = 1
    is_tag: bool = False
    """It is not the net's own memory: the runtime points the tag at the caller's tensors."""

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

    def outside(self) -> list[Tensor]:
        if self.declared_bytes is None:
            return []
        end = self.start + self.declared_bytes
        return [t for t in self.tensors if t.size_bytes and (t.address < self.start or t.end > end)]

    @cached_property
    def used_bytes(self) -> int:
        return max([self.start, *(tensor.end for tensor in self.tensors)]) - self.start


def regions(module: Module, program: Program, families: Families) -> list[Region]:
    """Activations come first and weights last. Other regions are listed where they hold something."""
    space, tensors = _AddressSpace(module), program.tensors
    of_weights = {families.family[tensor.index] for tensor in tensors if tensor.role == "weight"}
    for tensor in tensors:
        shows_weight = families.family[tensor.index] in of_weights and space.weights.holds(tensor.address)
        region = space.weights if tensor.role == "weight" or shows_weight else space.region_of(tensor.address)
        region.tensors.append(tensor)
    for region in space.undeclared.values():
        region.start = min(tensor.address for tensor in region.tensors)
        if region.kind == "l2" and region.start > _BM1690_L2:
            region.start = _BM1690_L2
        ends = [tensor.end for tensor in region.tensors if tensor.role in ("input", "output")]
        if region.is_tag and ends:  # The caller gives room for its inputs and outputs, and no more.
            region.declared_bytes = round_up(max(ends) - region.start, module.chip.alignment_bytes)
    others = [*space.declared[1:], *(space.undeclared[tag] for tag in sorted(space.undeclared))]
    found = [space.activations, *(region for region in others if region.tensors), space.weights]
    return [replace(region, steps=max(len(program.steps), 1)) for region in found]


class _AddressSpace:
    def __init__(self, module: Module) -> None:
        number = module.number
        self.weights = Region("weights", "Weights", number("coeff_addr") or 0, number("coeff_size"))
        self.activations = Region(
            "activations", "Activations", number("neuron_addr") or 0, number("neuron_size")
        )
        self.declared = [self.activations]
        if number("io_size"):
            self.declared.append(
                Region("io", "Inputs and outputs", number("io_addr") or 0, number("io_size"))
            )
        if module.chip.cv18xx:
            self.declared.append(
                Region("private", "Private activations", _CV18XX_PRIVATE, number("private_size"))
            )
        self.undeclared: dict[int, Region] = {}
        # The top bits of an address are a tag that names its region. Where they begin shows in the
        # activations' own address, so a chip that is new to us is read right too.
        start = self.activations.start
        self.tag_shift = 40 if module.chip.cv18xx or start >= 1 << 40 else 36 if start >= 1 << 39 else None

    def region_of(self, address: int) -> Region:
        """An address that no region may hold goes to the one it has most likely strayed from."""
        for region in self.declared:
            if region.holds(address):
                return region
        if self.tag_shift is None:
            on_chip = address in _UNTAGGED_L2 and address < min(self.weights.start, self.activations.start)
            return self._undeclared(_L2_TAG) if on_chip else self.activations
        tag = address >> self.tag_shift
        for region in self.declared:
            if region.start >> self.tag_shift == tag:
                return region
        if self.weights.start >> self.tag_shift < tag < _TAGS:
            return self._undeclared(tag if self.tag_shift == 40 else tag & 7)
        return self.activations

    def _undeclared(self, tag: int) -> Region:
        if tag not in self.undeclared:
            on_chip = tag == _L2_TAG
            self.undeclared[tag] = (
                Region("l2", "On-chip L2", 0) if on_chip else Region("io", f"I/O tag {tag}", 0, is_tag=True)
            )
        return self.undeclared[tag]


def shares_at(region: Region, step: int) -> Shares:
    return _shares(t for t in region.tensors if t.first_step <= step <= t.last_step and t.is_live_at(step))


def peak_shares(region: Region) -> Shares:
    return shares_at(region, region.over_time.peak_step)


def io_shares(region: Region) -> Shares:
    """Its inputs and outputs, at whatever step. Its other tensors are views of those."""
    return _shares(tensor for tensor in region.tensors if tensor.role in ("input", "output"))


def _shares(tensors: Iterable[Tensor]) -> Shares:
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
        main = max(tensors, key=lambda tensor: tensor.size_bytes)
        total = sum(tensor.size_bytes for tensor in tensors)
        layers.append(
            LayerWeights(layer, total, len(tensors), main.name, main.type.shape_text, main.type.dtype)
        )
    return sorted(layers, key=lambda layer: -layer.size_bytes)
