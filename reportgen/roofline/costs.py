"""The arithmetic of one call, and which of its arguments it reads."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from math import prod
from typing import Any

from reportgen.roofline import aten
from reportgen.roofline.calls import Call, Kind, Value, values_in

# Per element: a batch norm scales and shifts; the others also take a mean, a deviation or a maximum.
_BATCH_NORM_FLOPS = 2
_NORMALISATION_FLOPS = 5
_TAPS = {"nearest": 0, "bicubic": 16, "trilinear": 8, "bilinear": 4, "linear": 2, "grid": 4}


# These take batch, sequence, heads, size. The other attention operators have the heads before the sequence.
_SEQUENCE_FIRST = ("aten._flash_attention", "aten._efficient_attention")
_LONGEST_SEARCHED_CHAIN = 100
"""The search takes cubic time, so a longer chain of matrices counts from the left."""
_RECURRENT_WEIGHTS = ("params", "weight", "w_ih", "w_hh", "weight0", "weight1", "weight2")


def macs_of(call: Call, kind: Kind) -> int:
    """A backward operator does the forward work once for each of the two operands that gets a gradient."""
    if call.declared:
        return call.declared.macs if kind != "unknown" else 0
    backward = aten.split_target(call.target)[0] in aten.BACKWARD
    if kind == "convolution":
        # Each element on the dense side meets one filter's worth of weights.
        output = call.args["grad_output"] if backward else call.result
        dense = call.args["input"] if aten.is_transposed(call) else output
        passes = sum(map(bool, call.args["output_mask"][:2])) if backward else 1
        return int(dense.elements * prod(call.args["weight"].shape[1:])) * passes
    if kind == "matmul":
        macs = _product_macs(call)
        for sparse in (each for each in call.inputs if each.entries is not None):
            macs = macs * sparse.stored_elements // max(sparse.elements, 1)
        return macs
    passes = 2 if backward else 1
    if kind == "attention":
        return _scores(call) * int(call.args["query"].shape[-1] + call.args["value"].shape[-1]) * passes
    if kind == "recurrent":
        steps = prod(call.inputs[0].shape[:-1])
        weights = values_in([call.args.get(name) for name in _RECURRENT_WEIGHTS])
        return steps * sum(weight.elements for weight in weights if len(weight.shape) == 2) * passes
    return 0


def product_dtype(call: Call, kind: Kind) -> str | None:
    """The dtype in which the multiply-adds run, which chooses their peak. None for an operator without any.

    That is the dtype of the activations: a weight-only product widens its weights to it, and an FP8 product
    takes both sides in FP8. A dynamically quantised product narrows its activations to int8 itself.
    """
    if kind not in ("convolution", "matmul", "attention", "recurrent") or not call.inputs:
        return None
    if any(value.dtype == "qint8" for value in call.inputs):
        return "int8"
    return call.inputs[0].dtype


def recomputed_macs_of(call: Call, kind: Kind) -> int:
    """The backward kernel of a fused attention computes the scores again, because they were never stored."""
    if kind == "attention" and aten.split_target(call.target)[0] in aten.BACKWARD:
        return _scores(call) * int(call.args["query"].shape[-1])
    return 0


def pointwise_flops_of(call: Call, kind: Kind) -> int:
    """The work besides multiply-adds. Moving, casting and filling count as none."""
    if call.declared:
        return call.declared.flops if kind != "unknown" else 0
    name, _ = aten.split_target(call.target)
    elements = call.result.stored_elements
    if name in aten.BACKWARD and kind in ("pooling", "resampling"):
        elements = call.inputs[0].elements
    if kind == "pointwise":
        return 0 if name in aten.FILLS or name in aten.CASTS else elements
    if kind in ("batch_norm", "normalisation"):
        return elements * (_BATCH_NORM_FLOPS if kind == "batch_norm" else _NORMALISATION_FLOPS)
    if kind == "attention":
        return _scores(call) * _NORMALISATION_FLOPS
    if kind == "pooling" and (window := call.args.get("kernel_size")):
        sides = [window] if isinstance(window, int) else window
        return elements * int(prod(sides) if len(sides) > 1 else sides[0] ** int(name.split("pool")[1][0]))
    if kind in ("reduction", "pooling", "sort"):
        return call.inputs[0].stored_elements
    if kind == "gather" and "bag" in name:
        return _looked_up(call)
    if kind == "resampling":
        return elements * 2 * next(taps for mode, taps in _TAPS.items() if mode in name)
    return 0


def row_bytes_of(call: Call, kind: Kind) -> int:
    """How much of its input goes into one mean, sum or maximum."""
    if kind not in ("normalisation", "reduction") or not (source := call.inputs[0]).elements:
        return 0
    name, _ = aten.split_target(call.target)
    if "softmax" in name:
        elements = source.shape[call.args["dim"]] if source.shape else 1
    elif "normalized_shape" in call.args:
        elements = prod(source.shape[-len(call.args["normalized_shape"]) :])
    elif "group_norm" in name:
        elements = prod(source.shape[1:]) // int(call.args.get("num_groups") or call.args["group"])
    elif name == "instance_norm":
        elements = prod(source.shape[2:])
    elif "batch_norm" in name:
        elements = source.elements // source.shape[1]
    else:
        statistics = call.args["g"] if name == "_weight_norm" else call.result
        elements = source.elements // max(statistics.elements, 1)
    return int(elements * source.item_bytes)


def reads_of(call: Call, kind: Kind) -> list[tuple[Value, int]]:
    """Each tensor that the call reads, with how many of its bytes."""
    name, _ = aten.split_target(call.target)
    unread = {"out"}
    if name in aten.FILLS or name == "copy":
        unread.add("self")
    elif name in aten.CASTS or name in aten.RESHAPES:
        unread.add("other")
    elif name == "convolution_backward":
        for_input, for_weight, _ = call.args["output_mask"]
        unread |= {key for key, needed in (("weight", for_input), ("input", for_weight)) if not needed}
    elif name in aten.BACKWARD and kind in ("pooling", "scatter", "copy"):
        unread.add("self")
    if name in aten.BACKWARD:
        # Here `out` is the result of the forward pass.
        unread.remove("out")
    values = [
        value for key, argument in call.args.items() if key not in unread for value in values_in(argument)
    ]
    reads = [(value, value.size_bytes) for value in values]
    if kind == "gather":
        table = values[0]
        reads[0] = (table, min(table.size_bytes, _looked_up(call) * table.item_bytes))
    elif kind == "matmul" and "grouped" in name and not call.declared:
        tokens, experts = values[:2]
        if len(tokens.shape) < len(experts.shape) and tokens.shape[0] < experts.shape[0]:
            # Each row goes to one expert, so with few rows the other experts' weights are never read.
            reads[1] = (experts, experts.size_bytes // experts.shape[0] * tokens.shape[0])
    return reads


def _looked_up(gather: Call) -> int:
    """Elements of the table. A bag sums several rows into each of its own."""
    if "bag" in gather.target:
        table, indices, *_ = gather.inputs
        return indices.elements * table.shape[-1]
    return gather.outputs[0].elements


def sequence_offsets(args: Mapping[str, Any]) -> Value | None:
    """The tensor that says where each sequence starts, for attention over packed sequences."""
    offsets = args.get("cum_seq_k") or args.get("cu_seqlens_k")
    return offsets if isinstance(offsets, Value) and offsets.elements > 1 else None


def _scores(attention: Call) -> int:
    key = attention.args["key"].shape
    if not attention.target.startswith(_SEQUENCE_FIRST):
        keys = key[-2]
    elif sequence_offsets(attention.args):
        keys = attention.args.get("max_k") or attention.args["max_seqlen_k"]
    else:
        keys = key[-3]
    return prod(attention.outputs[0].shape[:-1]) * int(keys)


def _product_macs(call: Call) -> int:
    name, _ = aten.split_target(call.target)
    operands, elements = call.inputs, call.outputs[0].elements
    if name == "einsum":
        return _einsum_macs(call.args["equation"], operands, call.args.get("path"))
    if name == "tensordot":
        return elements * prod(operands[0].shape[dimension] for dimension in call.args["dims_self"])
    if name == "bilinear":
        _, left, right = call.args["weight"].shape
        return int(elements * right * (left + 1))
    if name in ("linalg_multi_dot", "chain_matmul"):
        return _chain_macs(operands)
    if name.endswith("matrix_power"):
        # By repeated squaring. The inverse of a negative power is left out.
        power = abs(int(call.args["n"]))
        return elements * operands[0].shape[-1] * max(power.bit_length() + power.bit_count() - 2, 0)
    if name in ("outer", "ger"):
        return elements
    if "grouped" in name:
        # Each row or column belongs to one group, so it meets one matrix.
        left, right = operands[:2]
        return left.elements * right.shape[-1] // (left.shape[0] if len(left.shape) > len(right.shape) else 1)
    if name == "addbmm":
        return elements * operands[1].shape[0] * operands[1].shape[-1]
    left = operands[1] if "add" in name else operands[0]
    return elements * prod(left.shape[-1:]) * (2 if left.dtype.endswith("_x2") else 1)


def _chain_macs(matrices: list[Value]) -> int:
    """In the cheapest order, which torch looks for too. A vector at either end is one row or column."""
    first, *others = matrices
    sides = [*(1, *first.shape)[-2:], *((*each.shape, 1)[1] for each in others)]
    if len(matrices) > _LONGEST_SEARCHED_CHAIN:
        return sides[0] * sum(map(prod, pairwise(sides[1:])))
    cheapest = {(start, start + 1): 0 for start in range(len(matrices))}
    for length in range(2, len(sides)):
        for start, end in enumerate(range(length, len(sides))):
            cheapest[start, end] = min(
                cheapest[start, cut] + cheapest[cut, end] + sides[start] * sides[cut] * sides[end]
                for cut in range(start + 1, end)
            )
    return cheapest[0, len(matrices)]


def _einsum_macs(equation: str, operands: list[Value], path: list[int] | None) -> int:
    """Contracts two operands at a time, in the order given or else from the left, as torch does."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    sizes = [
        _einsum_sizes(term, operand.shape) for term, operand in zip(terms.split(","), operands, strict=True)
    ]
    once = {letter for letter, count in Counter(terms).items() if count == 1}
    wanted = set(result) if arrow else once
    if "..." in result or not arrow:
        wanted |= {index for term in sizes for index in term if index.startswith(".")}
    macs = 0
    for step in range(len(sizes) - 1):
        first, second = sorted(path[2 * step : 2 * step + 2]) if path else (0, 1)
        right, left = sizes.pop(second), sizes.pop(first)
        needed = wanted.union(*sizes)
        # An index that only one side has, and nothing needs, is summed before the product.
        both = {
            key: size
            for key, size in (left | right).items()
            if key in needed or (key in left and key in right)
        }
        macs += prod(both.values())
        sizes.insert(len(sizes) if path else 0, {key: size for key, size in both.items() if key in needed})
    return macs


def _einsum_sizes(term: str, shape: tuple[int, ...]) -> dict[str, int]:
    before, _, after = term.partition("...")
    hidden = [f".{place}" for place in range(len(shape) - len(before) - len(after), 0, -1)]
    return {index: size for index, size in zip([*before, *hidden, *after], shape, strict=True) if size != 1}
