"""Everything that is worked out about one module, in full. `trim` cuts it down for the report."""

from dataclasses import dataclass
from functools import cached_property

from reportgen.collectors.mlir.facts import Allocation, GroupFacts, LayerWeights
from reportgen.collectors.mlir.faults import Faults, find_faults
from reportgen.collectors.mlir.groups import LayerGroup
from reportgen.collectors.mlir.in_place import Families, families
from reportgen.collectors.mlir.modules import Chip, Module
from reportgen.collectors.mlir.occupancy import Box, occupancy, round_up
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.program import Program, Tensor
from reportgen.collectors.mlir.regions import Region, Shares, peak_shares, regions, weights_by_layer
from reportgen.collectors.mlir.replay import Replayed, replay
from reportgen.collectors.mlir.same_addr import SameAddress, end_replaced_inputs, same_addresses
from reportgen.collectors.mlir.tracer import trace
from reportgen.core.units import exact


@dataclass(frozen=True)
class Analysis:
    module: Module
    program: Program
    families: Families
    regions: list[Region]
    peak_step: int
    peak_shares: Shares
    allocation: Allocation | None
    faults: Faults
    same_address: list[SameAddress]
    replayed: Replayed | None
    groups: list[tuple[GroupFacts, LayerGroup]]

    @property
    def file(self) -> str:
        return self.module.source.scanner.name

    @property
    def activations(self) -> Region:
        return self.regions[0]

    @property
    def live_bytes(self) -> list[int]:
        """Of the activation region, at each step."""
        return self.activations.over_time.live_bytes

    @property
    def declared_bytes(self) -> int:
        return self.activations.declared_bytes or 0

    @property
    def needed_bytes(self) -> int:
        used = round_up(self.activations.used_bytes, self.module.chip.alignment_bytes)
        return max(self.declared_bytes, used)

    @property
    def l2_bytes(self) -> int:
        return max((region.used_bytes for region in self.regions if region.kind == "l2"), default=0)

    @cached_property
    def region_number(self) -> dict[Tensor, int]:
        return {tensor: number for number, region in enumerate(self.regions) for tensor in region.tensors}

    @cached_property
    def layer_weights(self) -> list[LayerWeights]:
        return weights_by_layer(self.regions[-1])

    def family_name(self, tensor: Tensor) -> str:
        """A family is named after its largest input or output, or else its largest tensor. Empty if it has none."""
        return self._family_names.get(self.families.family[tensor.index], "")

    @cached_property
    def _family_names(self) -> dict[int, str]:
        shared = filter(self.families.shared, self.program.tensors)
        ranked = sorted(shared, key=lambda t: (t.role in ("input", "output"), t.size_bytes, -t.index))
        return {self.families.family[tensor.index]: tensor.name for tensor in ranked}

    def steps_from_peak(self, first_step: int, last_step: int) -> int:
        return max(first_step - self.peak_step, self.peak_step - last_step, 0)

    @property
    def doubt(self) -> str:
        """Why a smaller placement, if there were one, would not be proven. Empty when it would."""
        if not self.replayed:
            return "the allocator was not replayed"
        if self.faults.count:
            return "the real layout has a fault"
        if self.same_address:
            return "an output lies on an input, as with `--same_addr`, and the search would part them"
        if self.replayed.compiler_bytes != self.declared_bytes:
            mode = self.module.word("addr_mode")
            keeps_room = (
                mode in ("io_reloc", "io_tag_fuse") and self.replayed.compiler_bytes < self.declared_bytes
            )
            return (
                f"the replay gives {exact(self.replayed.compiler_bytes, 'bytes')}, not the declared "
                f"{exact(self.declared_bytes, 'bytes')}, so the compiler follows a rule that the replay lacks"
                + (f" (under {mode} it keeps room for inputs and outputs)" if keeps_room else "")
            )
        if self.program.has_control_flow:
            return "the model has branches or loops, whose lifetimes are not known for certain"
        return "" if self.replayed.verified else "the placement that was found fails the overlap check"

    @property
    def saving_bytes(self) -> int | None:
        return (
            self.declared_bytes - self.replayed.size_bytes["search"]
            if self.replayed and not self.doubt
            else None
        )


def analyse(module: Module, options: MlirOptions) -> Analysis:
    program = trace(module)
    tied = families(program.tensors)
    declared = options.same_address_pairs(module.name)
    # Under in_reuse the allocator itself gives an input's bytes to other tensors.
    by_chance = declared is None and module.word("addr_mode") == "in_reuse"
    same_address = [] if by_chance else same_addresses(program, declared)
    end_replaced_inputs(same_address)
    spaces = regions(module, program, tied)
    activations = spaces[0]
    sizes_known = not program.unplaced and set(program.unsized).isdisjoint(activations.tensors)
    groups = [LayerGroup(*group, module.source.locations, program.weight_loads) for group in program.groups]
    return Analysis(
        module=module,
        program=program,
        families=tied,
        regions=spaces,
        peak_step=activations.over_time.peak_step,
        peak_shares=peak_shares(activations),
        allocation=_allocation(activations, module.chip) if sizes_known else None,
        faults=find_faults(program, module.chip, spaces, tied, same_address),
        same_address=same_address,
        replayed=replay(module, activations, tied, options) if sizes_known else None,
        groups=[(group.summary(), group) for group in groups],
    )


def _allocation(region: Region, chip: Chip) -> Allocation:
    alignment = chip.alignment_bytes
    # Wherever an aligned allocator moves a tensor, it touches as many pages. So the peak of pages is a floor.
    pages = [
        Box(first, last, start - start % alignment, round_up(end, alignment))
        for first, last, start, end in region.boxes
    ]
    peak = region.over_time.peak_bytes
    lower_bound = peak if pages == region.boxes else occupancy(pages, region.steps).peak_bytes
    allocated = round_up(region.used_bytes, alignment)
    return Allocation(allocated, peak, lower_bound - peak, max(allocated - lower_bound, 0))
