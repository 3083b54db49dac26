"""Everything that is worked out about one module, in full. `trim` cuts it down for the report."""

from functools import cached_property

from reportgen.collectors.mlir.facts import LayerWeights
from reportgen.collectors.mlir.faults import Dependents, Faults, find_overlaps
from reportgen.collectors.mlir.groups import LayerGroup
from reportgen.collectors.mlir.in_place import join_families, replace_inputs
from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.occupancy import round_up
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.program import Tensor
from reportgen.collectors.mlir.regions import regions, weights_by_layer
from reportgen.collectors.mlir.replay import replay
from reportgen.collectors.mlir.tracer import trace
from reportgen.core.units import exact


class Analysis:
    def __init__(self, module: Module, options: MlirOptions) -> None:
        self.module, self.options, self.file = module, options, module.source.name
        self.program = program = trace(module)
        join_families(program.tensors)
        declared = options.same_address_pairs(module.name)
        # Under in_reuse the allocator itself gives an input's bytes to other tensors.
        by_chance = declared is None and module.address_mode == "in_reuse"
        self.same_address = [] if by_chance else replace_inputs(program, declared)
        self.regions = regions(module, program)
        self.activations, self.weights = self.regions[0], self.regions[-1]
        self.faults = Faults(program, module.chip, self.regions, self.same_address)
        self.groups = [LayerGroup(*each, program.weight_loads) for each in program.groups]

        sizes_known = not program.unplaced and set(program.unsized).isdisjoint(self.activations.tensors)
        self.allocation = self.activations.allocation(module.chip.alignment_bytes) if sizes_known else None
        self.replayed = replay(module, self.activations, options) if sizes_known else None
        self.declared_bytes = self.activations.declared_bytes or 0
        used_bytes = round_up(self.activations.used_bytes, module.chip.alignment_bytes)
        self.needed_bytes = max(self.declared_bytes, used_bytes)
        self.l2_bytes = max((region.used_bytes for region in self.regions if region.kind == "l2"), default=0)

    @cached_property
    def region_number(self) -> dict[Tensor, int]:
        return {tensor: number for number, region in enumerate(self.regions) for tensor in region.tensors}

    @cached_property
    def layer_weights(self) -> list[LayerWeights]:
        return weights_by_layer(self.weights)

    @cached_property
    def dependents(self) -> Dependents:
        return Dependents(self.program)

    @cached_property
    def doubt(self) -> str:
        """Why a smaller placement, if there were one, would not be proven. Empty when it would."""
        if not self.replayed:
            return "the allocator was not replayed"
        if self.faults.count:
            return "the real layout has a fault"
        if self.same_address:
            return "an output lies on an input, as with `--same_addr`, and the search would part them"
        if self.replayed.compiler_bytes != self.declared_bytes:
            mode = self.module.address_mode
            keeps_room = (
                mode in ("io_reloc", "io_tag_fuse") and self.replayed.compiler_bytes < self.declared_bytes
            )
            return (
                f"the replay gives {exact(self.replayed.compiler_bytes, 'bytes')}, not the declared "
                f"{exact(self.declared_bytes, 'bytes')}, so the compiler follows a rule that the replay lacks"
                + (f" (under {mode} it keeps room for inputs and outputs)" if keeps_room else "")
            )
        if self.program.has_loop or self.program.choices:
            return "the model has branches or loops, whose lifetimes are not known for certain"
        if self.replayed.size_bytes["search"] < self.declared_bytes and find_overlaps(self.replayed.moved)[0]:
            return "the placement that was found fails the overlap check"
        return ""

    @property
    def saving_bytes(self) -> int | None:
        if not self.replayed or self.doubt:
            return None
        return self.declared_bytes - self.replayed.size_bytes["search"]

    @property
    def smallest_bytes(self) -> int:
        """The size of the activations after the proven saving, if there is one."""
        return self.declared_bytes - (self.saving_bytes or 0)
