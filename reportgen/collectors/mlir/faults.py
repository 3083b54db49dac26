"""Checks a layout: which tensors share bytes, which of those change a result, and which outputs that reaches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from reportgen.collectors.mlir.in_place import Families, elementwise_operands, is_view, safely_overwritten
from reportgen.collectors.mlir.modules import Chip
from reportgen.collectors.mlir.overlaps import Overlap, Overlaps, find_overlaps
from reportgen.collectors.mlir.program import Program, Span, Tensor
from reportgen.collectors.mlir.regions import Region
from reportgen.collectors.mlir.same_addr import SameAddress


@dataclass(frozen=True)
class Faults:
    overlap_count: int
    """All pairs of live tensors that share bytes, whether that does harm or not."""
    harmful: Overlaps
    harmless: list[Overlap]
    """Listed only if the layout has no fault, as they may otherwise be its side effects."""
    outside: list[tuple[Tensor, Region]]
    misplaced_views: list[Tensor]
    """Results of a `Reshape` that do not lie on its operand. Nothing ever writes them."""

    @property
    def count(self) -> int:
        return self.harmful.count + len(self.outside) + len(self.misplaced_views)


def find_faults(
    program: Program, chip: Chip, regions: Sequence[Region], families: Families, same: Sequence[SameAddress]
) -> Faults:
    """Over all regions at once, as a tensor that strays from one may land on another's."""
    *others, weights = regions
    # The compiler stores equal weights once, so weights at one address are one tensor.
    stored = {tensor.address: tensor for tensor in weights.tensors if tensor.role == "weight"}
    moving = [tensor for region in others for tensor in region.tensors]
    tensors = [*stored.values(), *moving] if _can_meet(stored.values(), moving) else moving
    replaced = {pair.output: [pair.source] for pair in same}
    misplaced = dict.fromkeys(_misplaced_views(program) if chip.reshape_never_copies else ())
    harmful = every = find_overlaps(
        ((span, tensor) for tensor in tensors for span in tensor.live),
        families,
        lambda writer: elementwise_operands(writer) + replaced.get(writer, []),
    )
    if every.count:
        harmful = find_overlaps(
            ((span, tensor) for tensor in tensors if tensor not in misplaced for span in _needed(tensor)),
            families,
            lambda writer: safely_overwritten(writer) + replaced.get(writer, []),
        )
    outside = [(tensor, region) for region in regions for tensor in region.outside()]
    return Faults(
        overlap_count=max(every.count, harmful.count),
        harmful=harmful,
        harmless=[] if harmful.count or misplaced or outside else every.pairs,
        outside=outside,
        misplaced_views=list(misplaced),
    )


def _can_meet(weights: Iterable[Tensor], others: Sequence[Tensor]) -> bool:
    """False if the weights lie one after another, with nothing else between the first and the last."""
    edges = [edge for weight in weights for edge in (weight.address, weight.end)]
    return bool(edges) and (
        edges != sorted(edges) or any(t.address < edges[-1] and edges[0] < t.end for t in others)
    )


def _misplaced_views(program: Program) -> Iterator[Tensor]:
    for tensor in program.tensors:
        if tensor.producer.name == "tpu.Reshape" and tensor.operands:
            subnet = program.steps[tensor.first_step].subnet
            if subnet and subnet.mode == "TPU_STATIC" and tensor.address != tensor.operands[0].address:
                yield tensor


def _needed(tensor: Tensor) -> Iterator[Span]:
    """A view writes nothing, so it can be harmed but does no harm."""
    for span in tensor.needed:
        yield (
            span._replace(written=False) if span.first_step == tensor.first_step and is_view(tensor) else span
        )


def later_reads(overlap: Overlap, program: Program) -> list[int]:
    """The steps that can read the victim after it was overwritten. Those of another branch cannot."""
    others = [
        branch
        for branches in program.choices
        if any(overlap.step in branch for branch in branches)
        for branch in branches
        if overlap.step not in branch
    ]
    # A weight is not loaded again, so the next run finds it damaged from the start.
    start = 0 if overlap.victim.role == "weight" or program.has_loop else overlap.step
    return [step for step in overlap.victim.read_at if step >= start and not any(step in b for b in others)]


class Dependents:
    """Which outputs are computed from a tensor. A layer group counts as one op."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._outputs = list(dict.fromkeys(filter(None, program.outputs)))
        self._own_bit = {output: 1 << number for number, output in enumerate(self._outputs)}
        self._bits = dict(self._own_bit)
        self._consumers: dict[Tensor, list[Tensor]] = {}
        for tensor in reversed(program.tensors):
            for operand in tensor.operands:
                self._bits[operand] = self._bits.get(operand, 0) | self._bits.get(tensor, 0)
                self._consumers.setdefault(operand, []).append(tensor)

    def of(self, tensor: Tensor) -> list[Tensor]:
        return self._named(self._bits.get(tensor, 0))

    def after(self, overlap: Overlap) -> list[Tensor]:
        """Only those that get the victim's bytes after they were overwritten."""
        victim, reads = overlap.victim, set(later_reads(overlap, self._program))
        bits = self._own_bit.get(victim, 0) if overlap.step <= victim.kept_through else 0
        if victim.first_step == overlap.step:  # One op writes both, and either may be the later one.
            bits |= self._bits.get(overlap.writer, 0)
        for consumer in self._consumers.get(victim, ()):
            if consumer.first_step in reads or consumer.producer.name == "tpu.If":
                bits |= self._bits.get(consumer, 0)
        return self._named(bits)

    def _named(self, bits: int) -> list[Tensor]:
        return [output for output in self._outputs if bits & self._own_bit[output]]
