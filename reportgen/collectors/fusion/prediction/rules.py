"""How Inductor treats each operator: who runs it, and what its decomposition does."""

from collections.abc import Iterator
from math import prod
from typing import Literal

from reportgen.collectors.fusion.dataflow import Dataflow
from reportgen.collectors.fusion.facts import Backend, Operator
from reportgen.roofline.aten import kind_of_name, names, split_target
from reportgen.roofline.calls import Call, Value

Form = Literal["library", "pointwise", "reduction", "normalisation", "window", "lookup", "cat", "scatter"]

# The thresholds of torch/_inductor/config.py.
MOST_LOADS_WHEN_REUSED = 4
MOST_LOADS: dict[Backend, int] = {"cpu": 12, "gpu": 8}
MOST_STEPS: dict[Backend, int] = {"cpu": 50, "gpu": 30}
MOST_STEPS_ON_ONE_LOAD = 100
MOST_PARTS_OF_AN_INLINED_CAT = 8
SHORTEST_REDUCTION = 8
"""A shorter one is unrolled into pointwise code."""
MOST_LOOPS_IN_A_KERNEL = 64
FARTHEST_SIBLING = 64
MOST_SIBLINGS: dict[Backend, int] = {"cpu": 16, "gpu": MOST_LOOPS_IN_A_KERNEL}
"""The loops of a kernel that takes in another only because both read the same."""

# From `reduction_split_factor` in torch/_inductor/choices.py, and `Reduction.num_splits`.
_MULTIPROCESSORS = 132
"""Those of an H100. They matter only for a reduction with about as many results as one of the limits below."""
_LONGEST_ROW = 8192
_LONGEST_COLUMN = 128

COSTLY = names("""
    exp log log10 log1p log2 sigmoid tanh silu mish softplus glu log_sigmoid log_sigmoid_forward logit
    silu_backward mish_backward softplus_backward
""")
"""They call a function that is too slow to compute twice on a CPU."""
SOFTMAXES = names("softmax _softmax _safe_softmax")
_READ_TWICE = names("""
    gelu silu mish hardswish leaky_relu elu selu celu prelu _prelu_kernel softplus log_sigmoid nan_to_num
""")
"""Their decompositions use the input more than once."""
_STEPS = {"gelu": 8, "hardswish": 9, "hardsigmoid": 8, "silu": 5, "hardtanh": 4, "relu6": 4, "leaky_relu": 5}
_STEPS_OF_A_NORM = 10

_LIBRARY_KINDS = ("convolution", "matmul", "attention", "recurrent", "sort", "unknown")
_FALLBACKS = names("""
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _embedding_bag _embedding_bag_backward
    _embedding_bag_dense_backward adaptive_max_pool3d argwhere bincount cummax cummin cumprod cumsum
    embedding_bag grid_sampler_2d_backward grid_sampler_3d histc masked_scatter masked_select nonzero
    nonzero_numpy
""")
_CATS = names("cat concat concatenate stack hstack vstack")
_SHIFTS = names("""
    constant_pad_nd pad flip roll rot90 repeat repeat_interleave tile pixel_shuffle pixel_unshuffle
    channel_shuffle im2col reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d slice_backward select_backward
""")
_BEFORE_SOFTMAX = {
    (),
    ("mul",),
    ("div",),
    ("add",),
    ("div", "add"),
    ("div", "masked_fill"),
    ("div", "where"),
    ("div", "where", "add"),
}
"""As in torch/_inductor/fx_passes/fuse_attention.py. It has no pattern for a factor followed by a mask."""
_LONGEST = 2 + max(map(len, _BEFORE_SOFTMAX)) + 1


def name_of(call: Call) -> str:
    return split_target(call.target)[0]


def form_of(operator: Operator, call: Call) -> Form:
    name, kind = name_of(call), operator.kind
    is_foreign = not call.outputs or not call.target.startswith("aten.")
    if kind in _LIBRARY_KINDS or name in _FALLBACKS or is_foreign:
        return "library"
    if name in _CATS:
        return "cat"
    if kind in ("gather", "resampling") or name in _SHIFTS:
        return "lookup"
    if kind == "pooling":
        is_mean = name.endswith("avg_pool2d") and "adaptive" in name and operator.shape[-2:] == (1, 1)
        return "reduction" if is_mean else "window"
    if kind == "scatter":
        # A write to a slice becomes a choice between the old and the new value.
        return "pointwise" if kind_of_name(name) != "scatter" else "scatter"
    return kind if kind in ("reduction", "normalisation") else "pointwise"


def is_split(results: int, row: int, along_rows: bool) -> bool:
    """Whether a GPU reduces in two kernels, because there are too few results to keep it busy."""
    if along_rows or results == 1:
        return results < 2 * _MULTIPROCESSORS and row > _LONGEST_ROW
    return results < 64 * _MULTIPROCESSORS and row > _LONGEST_COLUMN


def added_bias(operator: Operator, call: Call, has_pointwise_readers: bool) -> Value | None:
    """The bias that a loop adds after the library call on a GPU. A product in 16 bits keeps its own."""
    bias = call.args.get("self" if name_of(call) == "addmm" else "bias")
    is_unfused = operator.kind == "matmul" and has_pointwise_readers and call.result.item_bytes > 2
    return bias if isinstance(bias, Value) and (operator.kind == "convolution" or is_unfused) else None


def taps_of(pooling: Call) -> int:
    """The elements of its window, up to the number at which its result is stored in any case."""
    size = pooling.args.get("kernel_size")
    sides = [side for side in size if isinstance(side, int)] if isinstance(size, list | tuple) else [2]
    is_square = len(sides) == 1 and "2d" in pooling.target
    return max(min(prod(sides * 2 if is_square else sides), max(MOST_LOADS.values()) + 1), 1)


def reads_twice(operator: Operator, call: Call) -> bool:
    return operator.kind == "normalisation" or name_of(call) in _READ_TWICE


def steps_of(operator: Operator, call: Call) -> int:
    """About how many scalar operations and constants its decomposition has."""
    if operator.kind in ("batch_norm", "normalisation"):
        return _STEPS_OF_A_NORM
    has_constant = isinstance(call.args.get("other"), int | float)
    return _STEPS.get(name_of(call), 1 + has_constant)


def written_out(flow: Dataflow, backend: Backend) -> Iterator[list[int]]:
    """Attention that a model writes out and Inductor replaces with one library call.

    Each chain leads from the product of queries and keys to the product with the values.
    """
    taken: set[int] = set()
    for first, operator in enumerate(flow.operators):
        if first in taken or name_of(flow.calls[first]) not in ("matmul", "bmm"):
            continue
        # A GPU's fused kernels would use TF32.
        if backend == "gpu" and operator.precision == "float32":
            continue
        chain = [first]
        while len(chain) < _LONGEST and len(flow.users[chain[-1]]) == 1 and not flow.kept[chain[-1]]:
            chain.append(flow.users[chain[-1]][0])
            *steps, last = (name_of(flow.calls[index]) for index in chain[1:])
            if last in ("matmul", "bmm") and steps and steps[-1] in SOFTMAXES:
                if tuple(steps[:-1]) in _BEFORE_SOFTMAX and len(operator.shape) in (3, 4):
                    taken.update(chain)
                    yield chain
                break
