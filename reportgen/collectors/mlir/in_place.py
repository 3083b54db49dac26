"""Which tensors share bytes on purpose: those of in-place ops, a result over an operand that is spent, and an
output on an input because `model_deploy` got `--same_addr`.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from reportgen.collectors.mlir.attributes import integers
from reportgen.collectors.mlir.parser import ENDINGS, GROUP, Operation
from reportgen.collectors.mlir.program import Program, Span, Tensor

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
# It shifts a state along and appends to it, and is made to do so in place.
_UPDATES_STATE = "tpu.ConcatSlice"


def join_families(tensors: Sequence[Tensor]) -> None:
    """Sets `writer`, `family` and `family_name` of the tensors that in-place ops tie together."""
    parent: dict[int, int] = {}

    def oldest(index: int) -> int:
        while parent.setdefault(index, index) != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for tensor in tensors:
        if tensor.may_alias and (bases := _bases(tensor)):
            for base in bases:
                older, younger = sorted((oldest(base.index), oldest(tensor.index)))
                parent[younger] = older
            whole = len(bases) == 1 and bases[0].address <= tensor.address and tensor.end <= bases[0].end
            tensor.writer = bases[0].writer if whole else None
    # A family is named after its largest input or output, or else its largest tensor.
    members = [tensors[index] for index in parent]
    names: dict[int, str] = {}
    for tensor in sorted(members, key=lambda t: (t.role not in ("input", "output"), -t.size_bytes, t.index)):
        tensor.family = oldest(tensor.index)
        tensor.family_name = names.setdefault(tensor.family, tensor.name)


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
        for operand in _spent_operands(result)
        if (operand.address, operand.size_bytes, operand.type.bits)
        == (result.address, result.size_bytes, result.type.bits)
    ]
    return exact if exact and _is_elementwise(result.producer) else []


def safely_overwritten(result: Tensor) -> list[Tensor]:
    """Also the operands that a layer group has loaded whole before it stores this result."""
    safe = elementwise_operands(result)
    group = result.producer
    if group.name == GROUP and _is_one_slice(group):
        safe += set(_loaded_before(result)).intersection(_spent_operands(result))
    return safe


def _spent_operands(result: Tensor) -> list[Tensor]:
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
    has_schedule = bool(integers(group.attributes.raw("flow")))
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


class SameAddress(NamedTuple):
    input_number: int
    output_number: int
    source: Tensor
    output: Tensor


def replace_inputs(program: Program, declared: Sequence[tuple[int, int]] | None) -> list[SameAddress]:
    """The declared pairs, or else those that look like it: an output of an input's size at its address.

    The file does not record the option. The input of a pair is live until its output is written, and not to the
    end. An input that is still needed then really is harmed, so it makes no pair.
    """
    if declared is None:
        at_address = {source.address: number for number, source in enumerate(program.inputs) if source}
        candidates = [
            (at_address[output.address], number)
            for number, output in enumerate(program.outputs)
            if output and output.address in at_address
        ]
    else:
        candidates = [(i, o) for i, o in declared if i < len(program.inputs) and o < len(program.outputs)]
    pairs = []
    for input_number, output_number in candidates:
        source, output = program.inputs[input_number], program.outputs[output_number]
        if source and output and _replaces(output, source, is_declared=declared is not None):
            pairs.append(SameAddress(input_number, output_number, source, output))
    for pair in pairs:
        pair.source.last_step = min(pair.source.last_step, pair.output.first_step)
        pair.source.live = [Span(0, pair.source.last_step)]
    return pairs


def _replaces(output: Tensor, source: Tensor, *, is_declared: bool) -> bool:
    is_view = output.may_alias and source in output.operands
    if output.role != "output" or output.address != source.address or is_view:
        return False
    last_read = max([source.kept_through, *source.read_at])
    if is_declared:
        return last_read <= output.first_step
    in_place = output.producer.name == _UPDATES_STATE or source in safely_overwritten(output)
    done_with = last_read < output.first_step or (last_read == output.first_step and in_place)
    return done_with and output.size_bytes == source.size_bytes and source.last_step >= output.first_step
