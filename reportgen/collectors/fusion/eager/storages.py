"""Follows each piece of fake memory from its allocation until Python frees it."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from reportgen.collectors.fusion.eager.contents import Content, Held
from reportgen.collectors.fusion.eager.tensors import is_sparse, memory_of, value_of
from reportgen.collectors.fusion.facts import Role
from reportgen.collectors.fusion.trace import Allocation, Trace
from reportgen.roofline.calls import Call, Value


@dataclass(slots=True)
class Storage:
    allocation: Allocation
    first: Value
    watcher: object
    content: Content | None = None
    views: dict[object, Value] = field(default_factory=dict)
    """The latest value of each layout. Autograd hands back a saved tensor as a new object."""

    @property
    def whole(self) -> Held:
        """Its first tensor, without values."""
        return Held(self.first, self.allocation.size_bytes, None)

    def new_view(self, tensor: torch.Tensor) -> Value:
        value = self.views[_layout(tensor)] = value_of(tensor)
        return value


class Storages:
    """It holds no tensor, so each is freed exactly when it would be in a real run."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._alive: dict[int, Storage] = {}

    def of(self, tensor: torch.Tensor) -> Storage | None:
        # Inside `torch.vmap` or `torch.func.grad`, a module gets wrappers that have no memory of their own.
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return self._alive.get(memory_of(tensor))

    def allocate(self, tensor: torch.Tensor, role: Role, module: str, value: Value | None = None) -> Storage:
        memory = tensor if is_sparse(tensor) else tensor.untyped_storage()
        calls, alive = self._trace.calls, self._alive
        key, value = memory_of(tensor), value or value_of(tensor)
        size_bytes = value.stored_bytes
        if size_bytes is None:
            size_bytes = tensor.untyped_storage().nbytes() * value.item_bytes // tensor.element_size()
        born = len(calls) if role in ("activations", "temporaries") else 0
        allocation = Allocation(size_bytes, role, module, born)
        self._trace.allocations.append(allocation)

        def freed(_: Any) -> None:
            if alive.pop(key, None):
                allocation.died = len(calls)

        alive[key] = Storage(allocation, value, weakref.ref(memory, freed), views={_layout(tensor): value})
        return alive[key]

    def held(self, storage: Storage, tensor: torch.Tensor) -> Held:
        if (value := storage.views.get(_layout(tensor))) is None:
            # No recorded call made this view, so one is added that ties it to its memory.
            value = storage.new_view(tensor)
            layout = {
                "size": list(value.shape),
                "stride": list(value.strides),
                "storage_offset": value.offset,
            }
            self._trace.calls.append(
                Call("aten.as_strided.default", {"self": storage.first, **layout}, (value,))
            )
        return Held(value, storage.allocation.size_bytes, storage.content)

    def stop(self) -> None:
        """What is alive now stays alive in the trace."""
        self._alive.clear()


def _layout(tensor: torch.Tensor) -> object:
    return is_sparse(tensor) or (tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype)
