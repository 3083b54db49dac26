"""Between torch's objects and the plain values of a trace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch.fx import Proxy
from torch.utils.flop_counter import flop_registry

from reportgen.roofline.calls import Constant, Declared, Opaque, Value

_DEEPEST_OUTPUT = 8


def known(size: Any) -> Any:
    """A dynamic size counts as that of the example. None when it depends on the data."""
    return size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) else size


def value_of(tensor: torch.Tensor, dtype: str | None = None) -> Value:
    sizes = [known(size) for size in tensor.shape]
    strides = tensor.stride() if tensor.layout == torch.strided else [1] * len(sizes)
    return Value(
        shape=tuple(int(size or 0) for size in sizes),
        strides=tuple(1 if known(stride) is None else int(known(stride)) for stride in strides),
        dtype=dtype or str(tensor.dtype).removeprefix("torch."),
        offset=int(known(tensor.storage_offset()) or 0),
        sized=None not in sizes,
    )


def named_arguments(
    target: Any, args: Sequence[object], kwargs: Mapping[str, object], resolve: Callable[[Any], object]
) -> dict[str, object]:
    """A call's arguments by their names in its schema. `resolve` gives what a tensor or node stands for."""

    def plain(argument: object) -> object:
        if isinstance(argument, torch.Tensor | torch.fx.Node):
            return resolve(argument)
        if isinstance(argument, list | tuple):
            return [plain(item) for item in argument]
        if isinstance(argument, torch.dtype | torch.layout | torch.memory_format):
            return Constant(str(argument).removeprefix("torch."))
        if isinstance(argument, torch.device):
            return Constant("device")
        return argument if isinstance(argument, int | float | complex | str | None) else Opaque()

    schema = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else ()
    names = [argument.name for argument in schema] or [f"_{place}" for place in range(len(args))]
    return {name: plain(argument) for name, argument in (*zip(names, args, strict=False), *kwargs.items())}


def tensors_in(result: object, depth: int = 0, *, objects: bool = True) -> Iterator[Any]:
    """The tensors in whatever a model takes or returns. `objects` also looks into a key-value cache and the like."""
    if isinstance(result, torch.Tensor | Proxy):
        yield result
    elif depth < _DEEPEST_OUTPUT and not isinstance(result, torch.nn.Module | type | ModuleType):
        fields = result if isinstance(result, Mapping) else getattr(result, "__dict__", {}) if objects else {}
        for item in result if isinstance(result, list | tuple) else fields.values():
            yield from tensors_in(item, depth + 1, objects=objects)


def registered_cost(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
) -> Declared | None:
    """torch's formulas count the products alone, at two FLOPs for a multiply-add."""
    formula = flop_registry.get(func._overloadpacket) if func.namespace != "aten" else None
    return Declared("matmul", macs=int(formula(*args, **kwargs, out_val=result)) // 2) if formula else None
