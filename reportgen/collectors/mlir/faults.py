"""Checks a layout: which tensors share bytes, which of those change a result, and which outputs that reaches."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from reportgen.collectors.mlir.in_place import SameAddress, elementwise_operands, is_view, safely_overwritten
from reportgen.collectors.mlir.modules import Chip
from reportgen.collectors.mlir.occupancy import Ranges
from reportgen.collectors.mlir.program import Program, Span, Tensor
from reportgen.collectors.mlir.regions import Region

_MOST_LISTED = 2_000
"""A file can have billions of pairs. Past this number they are only counted."""


class Overlap(NamedTuple):
    victim: Tensor
    writer: Tensor
    step: int


class Faults:
    """It checks all regions at once, as a tensor that strays from one may land on another's."""

    def __init__(
        self, program: Program, chip: Chip, regions: Sequence[Region], same: Sequence[SameAddress]
    ) -> None:
        *others, weights = regions
        # The compiler stores equal weights once, so weights at one address are one tensor.
        stored = {tensor.address: tensor for tensor in weights.tensors if tensor.role == "weight"}
        moving = [tensor for region in others for tensor in region.tensors]
        tensors = [*stored.values(), *moving] if _can_meet(stored.values(), moving) else moving
        replaced = {pair.output: [pair.source] for pair in same}
        self.misplaced_views = dict.fromkeys(_misplaced_views(program) if chip.reshape_never_copies else ())
        """Results of a `Reshape` that do not lie on its operand. Nothing ever writes them."""
        self.outside = [(tensor, region) for region in regions for tensor in region.outside()]
        count, every = find_overlaps(tensors, lambda t: elementwise_operands(t) + replaced.get(t, []))
        written = [tensor for tensor in tensors if tensor not in self.misplaced_views] if count else []
        self.harmful_count, self.harmful = find_overlaps(
            written, lambda t: safely_overwritten(t) + replaced.get(t, []), _needed
        )
        self.overlap_count = max(count, self.harmful_count)
        """All pairs of live tensors that share bytes, whether that does harm or not."""
        self.count = self.harmful_count + len(self.outside) + len(self.misplaced_views)
        self.harmless = [] if self.count else every
        """Listed only if the layout has no fault, as they may otherwise be its side effects."""


def find_overlaps(
    tensors: Iterable[Tensor],
    may_overwrite: Callable[[Tensor], Collection[Tensor]] = lambda writer: (),
    spans_of: Callable[[Tensor], Iterable[Span]] = attrgetter("live"),
) -> tuple[int, list[Overlap]]:
    """The writes to the bytes of a live tensor, except to those that `may_overwrite` gives: how many, and the first.

    It counts without listing, so a file in which all tensors overlap takes no longer than a clean one.
    """
    lives = [(span, tensor) for tensor in tensors if tensor.size_bytes for span in spans_of(tensor)]
    # What is there already comes before what is written in the same step.
    starting = sorted(lives, key=lambda pair: 2 * pair[0].first_step + pair[0].written)
    ending = sorted(lives, key=lambda pair: pair[0].last_step, reverse=True)
    sets: defaultdict[Hashable, Ranges] = defaultdict(Ranges)
    live: dict[Tensor, Sequence[tuple[Ranges, int]]] = {}
    count = 0
    pairs: dict[frozenset[Tensor], Overlap] = {}
    for span, tensor in starting:
        while ending[-1][0].last_step < span.first_step:
            _, dead = ending.pop()
            for ranges, _ in live.pop(dead):
                ranges.remove(dead.address, dead.end)
        live[tensor], clashes = _sets_of(tensor, sets), 0
        for ranges, sign in live[tensor]:
            clashes += sign * ranges.touching(tensor.address, tensor.end)
            ranges.add(tensor.address, tensor.end)
        if clashes and span.written:
            allowed = set(may_overwrite(tensor)) if span.first_step == tensor.first_step else set()
            clashes -= sum(other in live and _clash(other, tensor) for other in allowed)
            victims = (each for each in live if _clash(each, tensor) and each not in allowed)
            for victim in islice(victims, max(min(clashes, _MOST_LISTED - len(pairs)), 0)):
                # A tensor that is copied in for each subnet can meet the same one again.
                clashes -= frozenset((victim, tensor)) in pairs
                pairs.setdefault(frozenset((victim, tensor)), Overlap(victim, tensor, span.first_step))
            count += clashes
    return count, list(pairs.values())


def _clash(one: Tensor, other: Tensor) -> bool:
    """Whether two live tensors harm each other. Two parts of one concatenation can, too."""
    if one is other or not one.shares_bytes(other):
        return False
    is_family = one.family is not None and one.family == other.family
    return not is_family or (None not in (one.writer, other.writer) and one.writer != other.writer)


def _sets_of(tensor: Tensor, sets: Mapping[Hashable, Ranges]) -> Sequence[tuple[Ranges, int]]:
    """`_clash` as a sum: its memory, less its family, plus the family's written tensors, less its own writer's."""
    terms = [(sets[tensor.in_weight_memory], 1)]
    if tensor.family is not None:
        terms.append((sets["family", tensor.family], -1))
        if tensor.writer is not None:
            terms += [(sets["written", tensor.family], 1), (sets["writer", tensor.writer], -1)]
    return terms


def by_victim(overlaps: Iterable[Overlap]) -> list[list[Overlap]]:
    groups: dict[Tensor, list[Overlap]] = {}
    for overlap in overlaps:
        groups.setdefault(overlap.victim, []).append(overlap)
    return list(groups.values())


def _can_meet(weights: Iterable[Tensor], others: Sequence[Tensor]) -> bool:
    """False if the weights lie one after another, with nothing else between the first and the last."""
    edges = [
        edge for weight in sorted(weights, key=attrgetter("address")) for edge in (weight.address, weight.end)
    ]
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
        only_shows = span.first_step == tensor.first_step and is_view(tensor)
        yield Span(span.first_step, span.last_step, written=False) if only_shows else span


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
