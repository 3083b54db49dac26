"""Which tensors share bytes on purpose: those of in-place ops, and a result over an operand that is spent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from reportgen.collectors.mlir.parser import ENDINGS, GROUP, Operation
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
# Each element of the result depends only on the same element of an operand of the same shape.
_ELEMENTWISE = frozenset(
    f"tpu.{op}"
    for op in (
        *("Add", "Sub", "Mul", "Div", "Max", "Min", "Compare", "BinaryShift", "CastAdd", "LogicalAnd"),
        *("AddConst", "SubConst", "MulConst", "MaxConst", "MinConst", "CompareConst", "BinaryConstShift"),
        *("Active", "Relu", "LeakyRelu", "PReluOp", "Clip", "Reciprocal", "Lut", "LutBF16", "MulShift"),
        *("Cast", "DtypeCast", "FusedActiveCast", "RequantFp", "RequantInt", "DequantInt"),
        *("RequantFpAxis", "RequantIntAxis", "DequantIntAxis", "Scale", "ScaleLut", "Where", "MaskedFill"),
    )
)
# Inside a layer group or a parallel region, these move elements without mixing them.
_MOVES = frozenset(
    ("tpu.Load", "tpu.Store", "tpu.CoreSplit", "tpu.CoreJoin", "tpu.Split", "tpu.Join", "top.None", *ENDINGS)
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


def families(tensors: Sequence[Tensor]) -> Families:
    parent = list(range(len(tensors)))
    writer: list[int | None] = list(parent)

    def first(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for tensor in tensors:
        bases = _bases(tensor)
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


def is_view(tensor: Tensor) -> bool:
    """Whether all of its bytes are its operands' own, so that making it writes nothing new."""
    shown = sum(min(base.end, tensor.end) - max(base.address, tensor.address) for base in _bases(tensor))
    return shown >= tensor.size_bytes


def _bases(tensor: Tensor) -> list[Tensor]:
    """The operands whose bytes it shares on purpose."""
    if not tensor.may_alias:
        return []
    bases = [base for base in tensor.operands if base.shares_bytes(tensor)]
    if tensor.producer.name != "tpu.Concat" or len(tensor.operands) < len(tensor.producer.operands):
        return bases
    # A part that lies where another belongs is overwritten when the parts are copied.
    places = accumulate((part.size_bytes for part in tensor.operands), initial=tensor.address)
    in_place = {part for part, place in zip(tensor.operands, places, strict=False) if part.address == place}
    return [base for base in bases if base in in_place]


def elementwise_operands(result: Tensor) -> list[Tensor]:
    """The operands that an elementwise op writes exactly over, at their last use."""
    exact = [
        operand
        for operand in spent_operands(result)
        if (operand.address, operand.size_bytes, operand.type.bits)
        == (result.address, result.size_bytes, result.type.bits)
    ]
    return exact if exact and _is_elementwise(result.producer) else []


def safely_overwritten(result: Tensor) -> list[Tensor]:
    """Also the operands that a layer group has loaded whole before it stores this result."""
    safe = elementwise_operands(result)
    group = result.producer
    if group.name == GROUP and _is_one_slice(group):
        safe += set(_loaded_before(result)).intersection(spent_operands(result))
    return safe


def spent_operands(result: Tensor) -> list[Tensor]:
    """Those that nothing needs after the step that makes `result`."""
    step = result.first_step
    return [
        operand
        for operand in result.operands
        if operand.kept_through < step and any(span.last_step == step for span in operand.needed)
    ]


def _is_elementwise(operation: Operation) -> bool:
    if not operation.regions:
        return operation.name in _ELEMENTWISE
    inner = {each.name for each in operation.nested()} - _MOVES
    return bool(inner) and inner <= _ELEMENTWISE


def _is_one_slice(group: Operation) -> bool:
    has_schedule = bool(group.attributes.integers("flow"))
    return has_schedule and all((group.attributes.integer(f"{axis}secs") or 1) == 1 for axis in "ncdhw")


def _loaded_before(result: Tensor) -> Iterator[Tensor]:
    """Loads and stores share one queue, and stand in the file in the order in which they run."""
    stores = [
        inner.position
        for inner in result.producer.nested()
        if inner.name == "tpu.Store" and any(kind and kind.address == result.address for kind in inner.types)
    ]
    for operand in result.operands:
        if stores and operand.read_at[-1] == result.first_step and operand.last_reader < stores[0]:
            yield operand
