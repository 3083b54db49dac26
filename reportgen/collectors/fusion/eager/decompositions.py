"""The cost of an operator that has no rule, from what torch knows of it: a FLOP formula, or a decomposition."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.flop_counter import flop_registry

from reportgen.collectors.fusion.eager.tensors import is_sparse, named_arguments, tensors_in, value_of
from reportgen.roofline import aten, costs
from reportgen.roofline.calls import Call, Declared, Kind

_PRIMITIVES_WITHOUT_A_RULE = ("fft_", "svd")


def declared_cost(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Declared | None:
    """None for an operator that has a rule of its own, and for one whose cost stays unknown."""
    if func.namespace != "aten":
        # torch's formulas count the products alone, at two FLOPs for a multiply-add.
        formula = flop_registry.get(func._overloadpacket)
        return Declared("matmul", int(formula(*args, **kwargs, out_val=result)) // 2) if formula else None
    if aten.is_known(str(func)) or not (outputs := list(tensors_in(result))):
        return None
    if any(map(is_sparse, tensors_in([args, kwargs, outputs], objects=False))):
        return None
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        return _decomposed(func, *pytree.tree_map(_on_meta, (tuple(args), dict(kwargs), outputs[0])))


def is_made_of_calls(func: Any) -> bool:
    """Whether a real run makes the calls of its decomposition, and has no kernel for the operator itself."""
    return bool(func.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd))


def _on_meta(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        value = value_of(argument)
        return torch.empty_strided(value.shape, value.strides, dtype=argument.dtype, device="meta")
    return torch.device("meta") if isinstance(argument, torch.device) else argument


def _decomposed(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], output: torch.Tensor
) -> Declared | None:
    if torch.Tag.pointwise in func.tags:
        return Declared("pointwise", flops=output.numel())
    for decomposition in _decompositions(func):
        # It fails if it needs values, or if it leads to another operator whose cost is unknown.
        with suppress(Exception), _Parts() as parts:
            decomposition(*args, **kwargs)
            if parts.found or is_made_of_calls(func):
                return _summed(parts.found)
    return None


def _decompositions(func: Any) -> Iterator[Callable[..., Any]]:
    """What a real run does comes first, and then what compilers do."""
    if is_made_of_calls(func):
        yield func.decompose
    # With a meta kernel of its own, its other kernel may need real memory.
    if not func.has_kernel_for_dispatch_key(DispatchKey.Meta):
        keys = DispatchKey.CompositeExplicitAutograd, DispatchKey.CompositeExplicitAutogradNonFunctional
        yield from (partial(func._op_dk, key) for key in keys if func.has_kernel_for_dispatch_key(key))
    if func in decomposition_table:
        yield decomposition_table[func]


def _summed(parts: Sequence[Declared]) -> Declared:
    macs, flops = sum(each.macs for each in parts), sum(each.flops for each in parts)
    reduces = any(each.kind not in ("pointwise", "copy", "gather") for each in parts)
    kind: Kind = "matmul" if macs else "copy" if not flops else "reduction" if reduces else "pointwise"
    return Declared(kind, macs, flops)


class _Parts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes the cost of each call, and raises at one whose cost is unknown."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: list[Declared] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        outputs = list(tensors_in(result))
        call = Call(str(func), named_arguments(func, args, kwargs, value_of), tuple(map(value_of, outputs)))
        if not outputs or aten.is_view(call) or aten.split_target(call.target)[0] in aten.ALLOCATIONS:
            return result
        if func.namespace == "prims":
            cost = _of_primitive(call)
        elif (kind := aten.kind_of(call)) != "unknown":
            cost = Declared(kind, costs.macs_of(call, kind), costs.pointwise_flops_of(call, kind))
        else:
            cost = _decomposed(func, args, kwargs, outputs[0])
        if cost is None:
            raise LookupError(call.target)
        self.found.append(cost)
        return result


def _of_primitive(call: Call) -> Declared | None:
    """torch's primitives compute under the names of ATen's operators. The others move or cast data."""
    name = call.target.split(".")[1]
    if name.startswith(_PRIMITIVES_WITHOUT_A_RULE):
        return None
    kind = aten.kind_of_name(name)
    if kind not in ("pointwise", "reduction"):
        return Declared("copy")
    return Declared(kind, flops=max(each.elements for each in (call.result, *call.inputs)))
