"""The result of a call: from fake tensors where they can answer, and else from a rule or from real tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)
from torch.utils import _pytree as pytree

from reportgen.collectors.fusion.eager.contents import LARGEST_BYTES, Basis, Dispatched, for_real
from reportgen.collectors.fusion.eager.decompositions import is_made_of_calls
from reportgen.collectors.fusion.eager.tensors import is_sparse, tensors_in, value_of
from reportgen.roofline.aten import is_known, split_target

_aten = torch.ops.aten
_MISSING = (NotImplementedError, UnsupportedOperatorException)
_FAILS_FOR_REAL = "reportgen_fails_for_real"
"""An attribute of an exception. It keeps its class, because the model's code may catch it."""


def _grouped_mm(
    left: torch.Tensor, right: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> torch.Tensor:
    """torch's own rule takes bfloat16 alone. Offsets cut a dimension of each matrix that has only two."""
    count = len(offs) if left.dim() == 2 else len(left)
    groups = [count] if left.dim() == right.dim() else []
    return torch.empty([*groups, left.shape[-2], right.shape[-1]], dtype=out_dtype or left.dtype)


def _ctc_loss(
    scores: torch.Tensor, targets: Any, _: Any, lengths: Any, blank: int = 0, reduction: int = 1, *rest: Any
) -> Any:
    """One loss for each sequence, unless they are reduced. torch takes these sizes to depend on values."""
    return scores.new_empty(() if reduction else scores.shape[1:-1])


def _ctc_kernel(scores: torch.Tensor, targets: Any, _: Any, lengths: Sequence[int], *rest: Any) -> Any:
    """The losses, and a table of all alignments for the backward pass."""
    steps, batch, _ = scores.shape
    return scores.new_empty(batch), scores.new_empty(batch, steps, 2 * max(lengths) + 1)


_SHAPE_RULES: dict[Any, Callable[..., Any]] = {
    _aten._grouped_mm.default: _grouped_mm,
    _aten.ctc_loss.IntList: _ctc_loss,
    _aten.ctc_loss.Tensor: _ctc_loss,
    _aten._ctc_loss.default: _ctc_kernel,
}

_AS_IF_DENSE: dict[str, Callable[..., Any]] = {
    **{name: getattr(_aten, name) for name in ("addmm", "addmv", "bmm", "linear", "matmul", "mm", "mv")},
    "_sparse_addmm": _aten.addmm,
    "_sparse_mm": lambda left, right, *_: left @ right,
    **dict.fromkeys(("to_dense", "_to_dense"), lambda tensor, *_, **__: tensor),
}
"""With one sparse operand, these give the dense result that they would give without any."""


Note = Callable[[object, Basis], None]
"""Told of each number or size that comes from values."""


def result_of(call: Dispatched, note: Note) -> Any:
    """`NotImplemented` asks to record the calls that it is made of."""
    func = call.func
    if _involves_sparse(call):
        return _with_sparse(call, note)
    try:
        return _SHAPE_RULES.get(func, func)(*call.args, **call.kwargs)
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        # Most often a check inside it reads one value, and no size depends on that.
        if (
            isinstance(error, DataDependentOutputException)
            and is_made_of_calls(func)
            and not is_known(str(func))
        ):
            return NotImplemented
        with for_real():
            real = call.recipe.run()
        first = next(tensors_in(real, objects=False), None)
        note(real if first is None else first.shape, call.recipe.basis)
        return _as_fake(real)
    except Exception as error:
        return _after_failure(error, call)


def _as_fake(real: Any) -> Any:
    """Sparse tensors stay real."""
    return pytree.tree_map_only(
        torch.Tensor, lambda each: each if is_sparse(each) else _empty_like(each), real
    )


def _empty_like(tensor: torch.Tensor) -> torch.Tensor:
    strides = value_of(tensor).strides
    if is_sparse(tensor) or 0 in strides:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype)


def _involves_sparse(call: Dispatched) -> bool:
    makes_one = split_target(str(call.func))[0].lstrip("_").startswith(("sparse_", "to_sparse"))
    is_asked_for = call.kwargs.get("layout") not in (None, torch.strided)
    return makes_one or is_asked_for or any(each.value.entries is not None for each in call.held)


def _with_sparse(call: Dispatched, note: Note) -> Any:
    args, (name, in_place) = call.args, split_target(str(call.func))
    sparse = list(filter(is_sparse, tensors_in(args, objects=False)))
    if in_place and not is_sparse(args[0]):
        return args[0]
    if name in _AS_IF_DENSE and len(sparse) == 1:
        return _AS_IF_DENSE[name](
            *(_empty_like(each) if each is sparse[0] else each for each in args), **call.kwargs
        )
    with for_real():
        # In place, it must change the tensor that the model holds.
        real = call.recipe.run({id(call.held[0]): args[0]} if in_place else {})
    if isinstance(real, torch.Tensor) and is_sparse(real):
        entries = value_of(real).entries or 0
        follows_shapes = any(entries in (each.value.entries, each.value.elements) for each in call.held)
        if "to_sparse" in name or not follows_shapes:
            note(torch.Size([entries]), call.recipe.basis)
    return _as_fake(real)


def _after_failure(error: Exception, call: Dispatched) -> Any:
    """Tries a call that failed on fake tensors again on real ones, which tells whose fault that was."""
    func = call.func
    if func.namespace != "aten" or sum(each.storage_bytes for each in call.held) > LARGEST_BYTES:
        raise error
    try:
        with for_real():
            real = call.recipe.run({id(each): each.laid_out() for each in call.held})
    except Exception as real_error:
        # An operator that is missing, for fake tensors or for a CPU, says nothing about its arguments.
        if isinstance(error, _MISSING) or isinstance(real_error, _MISSING):
            raise error from None
        setattr(real_error, _FAILS_FOR_REAL, True)
        raise
    is_alias = any(each.alias_info for each in func._schema.returns)
    is_quantised = any(each.is_quantized for each in tensors_in(real))
    if is_alias or is_quantised or torch.Tag.dynamic_output_shape in func.tags:
        raise error
    return _as_fake(real)


def fails_for_real(error: BaseException) -> bool:
    return hasattr(error, _FAILS_FOR_REAL)
