"""How tensors lie in memory, and in which order a loop reads them.

Two loops fuse only if one reads what the other has just written.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from math import prod

from reportgen.collectors.fusion.dataflow import Dataflow
from reportgen.collectors.fusion.facts import Backend
from reportgen.collectors.fusion.prediction.rules import form_of, name_of
from reportgen.roofline.calls import Call, Value

Index = tuple[object, ...]
"""The steps from a loop's position to the element that it reads. Equal steps lead to the same element."""
SAME: Index = ()
BY_ROW: Index = ("row",)
"""One element for each row of the loop, such as the mean of that row."""
ELSEWHERE: Index = ("elsewhere",)
ChannelStrides = dict[int, int]
"""For each such tensor, the stride that its channels have in eager mode."""
_TIME_WITH_CHANNELS_LAST = {"grouped": 1.358, "small": 0.783, "narrowing": 0.725, "other": 0.823}
_SMALL_CHANNELS = 64


def composed(outer: Index, inner: Index) -> Index:
    return outer if outer == inner == BY_ROW else outer + inner


def index_of(value: Value, whole_bytes: int, result: Value, channel_stride: int | None) -> Index:
    """How a pointwise operator reads `value`, a view of a tensor of `whole_bytes`. `channel_stride` is
    that of the result, as in `innermost`."""
    if value.size_bytes < whole_bytes:
        return (("part", value.offset, value.shape, value.strides),)
    if value.size_bytes == result.elements * value.item_bytes:
        in_order = value.layout == result.layout or (is_contiguous(value) and is_contiguous(result))
        return SAME if in_order else (("permuted", value.strides),)
    missing = len(result.shape) - len(value.shape)
    varying = {missing + dim for dim, size in enumerate(value.shape) if size > 1 and value.strides[dim]}
    repeated = [dim for dim in range(len(result.shape)) if dim not in varying]
    return (
        BY_ROW if varying and innermost(result, repeated, channel_stride) else (("broadcast", value.shape),)
    )


def is_contiguous(value: Value) -> bool:
    elements = 1
    for size, stride in reversed(value.layout):
        if stride != elements:
            return False
        elements *= size
    return True


def innermost(value: Value, dims: Collection[int], channel_stride: int | None) -> bool:
    """Whether `dims` vary fastest in memory. Inductor stores what a convolution gives with the channels last;
    the dimension that has `channel_stride` in eager mode then comes before all others."""
    order = sorted(
        (dim for dim, size in enumerate(value.shape) if size > 1),
        key=lambda dim: (value.strides[dim] != channel_stride, value.strides[dim]),
    )
    return all(dim in dims for dim in order[: sum(dim in dims for dim in order)])


def reduced_dims(call: Call, source: Value) -> Sequence[int]:
    name, rank = name_of(call), len(source.shape)
    dim = call.args.get("dim")
    if isinstance(dim, int):
        dim = [dim]
    if isinstance(dim, list | tuple) and dim and rank and all(isinstance(each, int) for each in dim):
        return sorted({each % rank for each in dim})
    if isinstance(shape := call.args.get("normalized_shape"), list | tuple):
        return range(max(rank - len(shape), 0), rank)
    if "batch_norm" in name:
        return [each for each in range(rank) if each != 1]
    if "pool" in name or name == "instance_norm":
        return range(min(2, max(rank - 2, 0)), rank)
    return range(1 if "group_norm" in name else 0, rank)


def folds_into_matrix(value: Value) -> bool:
    """Whether a product can take it without a copy: its leading dimensions are one run in memory."""
    leading = [
        (size, stride) for size, stride in zip(value.shape[:-2], value.strides, strict=False) if size > 1
    ]
    return all(outer == prod(inner) for (_, outer), inner in pairwise(leading))


def prefers_channels_last(flow: Dataflow, backend: Backend) -> bool:
    """A CPU always does. A GPU weighs the convolutions, as `decide_layout_opt` in torch/_inductor/graph.py."""
    convolutions = [
        (_sort_of(call), operator.macs)
        for operator, call in zip(flow.operators, flow.calls, strict=True)
        if operator.kind == "convolution" and operator.phase == "forward"
    ]
    if backend == "cpu":
        return True
    if flow.operators[-1].phase == "forward":
        return sum((_TIME_WITH_CHANNELS_LAST[sort] - 1) * macs for sort, macs in convolutions) <= 0
    sorts = {sort for sort, _ in convolutions}
    return "other" in sorts and sorts <= {"small", "other"}


def _sort_of(convolution: Call) -> str:
    outputs, inputs, height, *_ = convolution.args["weight"].shape
    if convolution.args.get("groups", 1) > 1 and inputs > 1:
        return "grouped"
    if max(outputs, inputs) <= _SMALL_CHANNELS:
        return "small"
    return "narrowing" if 2 * outputs <= inputs and height > 1 else "other"


def channel_strides(flow: Dataflow) -> ChannelStrides:
    """A convolution gives its result that way, and most operators pass the layout on."""
    found: ChannelStrides = {}
    for operator, call, tensors in zip(flow.operators, flow.calls, flow.views, strict=True):
        result, form = call.result, form_of(operator, call)
        sources = {value: tensor for value, tensor in tensors.items() if tensor in found}
        if form in ("pointwise", "normalisation"):
            stride = next(
                (found[each] for value, each in sources.items() if value.layout == result.layout), None
            )
        else:
            is_passed_on = form not in ("library", "cat") and sources
            is_fixed = form == "cat" and any(_meets_convolution(flow, each) for each in sources.values())
            is_last = operator.kind == "convolution" or is_passed_on or is_fixed
            stride = result.strides[1] if is_last and len(result.shape) == 4 else None
        if stride:
            found.update((write.tensor, stride) for write in operator.writes)
    return found


def _meets_convolution(flow: Dataflow, tensor: int) -> bool:
    """That fixes its layout. A concatenation takes over only a layout that is fixed."""
    return any(
        flow.operators[each].kind == "convolution" for each in (flow.writer[tensor], *flow.readers[tensor])
    )


def has_channels_first(image: Value) -> bool:
    return (
        len(image.shape) == 4 and image.shape[1] > 1 and prod(image.shape[2:]) > 1 and image.strides[1] != 1
    )
