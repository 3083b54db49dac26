"""Between torch's objects and the plain values of a trace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Proxy
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from reportgen.roofline.calls import Constant, Opaque, Value

_DEEPEST_OUTPUT = 8
_LITERALS = (int, float, complex, str, type(None))
_WITHOUT_TENSORS = (*_LITERALS, torch.nn.Module, type, ModuleType)


def known(size: Any) -> Any:
    """A dynamic size counts as that of the example. None when it depends on the data."""
    return size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) else size


def is_sparse(tensor: torch.Tensor) -> bool:
    return tensor.layout != torch.strided


def memory_of(tensor: torch.Tensor) -> int:
    """A number that the views of one piece of memory share. A sparse or a packed tensor has its own."""
    is_composed = is_sparse(tensor) or is_traceable_wrapper_subclass(tensor)
    return int((tensor if is_composed else tensor.untyped_storage())._cdata)


def value_of(tensor: torch.Tensor) -> Value:
    sizes, dtype = [known(size) for size in tensor.shape], str(tensor.dtype).removeprefix("torch.")
    shape = tuple(int(size or 0) for size in sizes)
    if is_sparse(tensor) and isinstance(tensor, FakeTensor):
        # An exported graph does not keep the number of entries.
        return Value(shape, (1,) * len(shape), dtype, sized=False, stored_bytes=0)
    if is_sparse(tensor):
        parts = _parts_of_sparse(tensor)
        stored = sum(each.nbytes for each in parts)
        return Value(shape, (1,) * len(shape), dtype, stored_bytes=stored, entries=parts[0].numel())
    strides = tuple(1 if known(stride) is None else int(known(stride)) for stride in tensor.stride())
    return Value(shape, strides, dtype, int(known(tensor.storage_offset()) or 0), sized=None not in sizes)


def _parts_of_sparse(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Its values, and then its indices."""
    with _disable_current_modes():
        if tensor.is_sparse:
            return [tensor._values(), tensor._indices()]
        if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
            return [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
        return [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]


def stored_bytes(tensor: torch.Tensor) -> int:
    """For a subclass, such as torchao's packed weights, those of the plain tensors inside it."""
    if is_traceable_wrapper_subclass(tensor):
        return sum(
            map(stored_bytes, tensors_in([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]))
        )
    return value_of(tensor).size_bytes


def named_arguments(
    target: Any, args: Sequence[object], kwargs: Mapping[str, object], resolve: Callable[[Any], object]
) -> dict[str, object]:
    """A call's arguments by their names in its schema. `resolve` gives what a tensor or node stands for."""

    def plain(argument: object) -> object:
        if isinstance(argument, _LITERALS):
            return argument
        if isinstance(argument, (torch.Tensor, torch.fx.Node)):
            return resolve(argument)
        if isinstance(argument, (list, tuple)):
            return [plain(item) for item in argument]
        if isinstance(argument, torch.dtype | torch.layout | torch.memory_format):
            return Constant(str(argument).removeprefix("torch."))
        return Constant("device") if isinstance(argument, torch.device) else Opaque()

    names = _argument_names(target) or [f"_{place}" for place in range(len(args))]
    return {name: plain(argument) for name, argument in (*zip(names, args, strict=False), *kwargs.items())}


@cache
def _argument_names(target: Any) -> list[str]:
    return (
        [each.name for each in target._schema.arguments] if isinstance(target, torch._ops.OpOverload) else []
    )


def tensors_in(result: object, depth: int = 0, *, objects: bool = True) -> Iterator[Any]:
    """The tensors in whatever a model takes or returns. `objects` also looks into a key-value cache and the like."""
    if isinstance(result, (torch.Tensor, Proxy)):
        yield result
    elif depth < _DEEPEST_OUTPUT and not isinstance(result, _WITHOUT_TENSORS):
        if not isinstance(result, (list, tuple)):
            fields = (
                result if isinstance(result, Mapping) else getattr(result, "__dict__", {}) if objects else {}
            )
            result = tuple(fields.values())
        for item in result:
            yield from tensors_in(item, depth + 1, objects=objects)
