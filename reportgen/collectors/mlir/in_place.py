"""Which tensors share bytes on purpose."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reportgen.collectors.mlir.program import Tensor

# The compiler's `isInPlaceOp`, the ops with an `InplaceInterface`, and those that split, join or pass on
# a value between cores, devices and branches. Each is in place only where it shares an operand's bytes.
IN_PLACE_OPS = frozenset(
    f"tpu.{op}"
    for op in (
        *("Reshape", "Slice", "Concat", "Identity", "AutoIncrease", "Weight2Activation", "Insert"),
        *("BatchNormTrain", "C2CAllReduce", "C2CBroadcast"),
        *("CoreSplit", "CoreJoin", "Split", "Join", "If", "Loop"),
    )
)


@dataclass(frozen=True)
class Families:
    """Each list has an entry for every tensor, by its index."""

    family: list[int]
    """The index of the first tensor that it is tied to by in-place ops."""
    writer: list[int | None]
    """The one tensor whose bytes it is, or shows a part of. None for a join of several."""
    members: list[int]
    """For the first of a family, how many it has."""

    def shared(self, tensor: Tensor) -> bool:
        return self.members[self.family[tensor.index]] > 1


def families(tensors: Sequence[Tensor], same_address: Iterable[tuple[Tensor, Tensor]] = ()) -> Families:
    """`same_address` pairs an input with the output that the user asked to have written over it."""
    parent = list(range(len(tensors)))
    writer: list[int | None] = list(parent)
    overwritten = {output: source for source, output in same_address}

    def first(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for tensor in tensors:
        candidates = list(tensor.operands) if tensor.may_alias else []
        if tensor in overwritten:
            candidates.append(overwritten[tensor])
        bases = [base for base in candidates if _share_bytes(base, tensor)]
        for base in bases:
            older, younger = sorted((first(base.index), first(tensor.index)))
            parent[younger] = older
        if bases:
            whole = len(bases) == 1 and bases[0].address <= tensor.address and tensor.end <= bases[0].end
            writer[tensor.index] = writer[bases[0].index] if whole else None
    family = [first(index) for index in range(len(tensors))]
    members = [0] * len(tensors)
    for index in family:
        members[index] += 1
    return Families(family, writer, members)


def _share_bytes(one: Tensor, other: Tensor) -> bool:
    return max(one.address, other.address) < min(one.end, other.end)
