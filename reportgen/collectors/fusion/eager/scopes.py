"""Which module, and which pass, an operator belongs to."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from reportgen.collectors.fusion.eager.storages import Storages
from reportgen.collectors.fusion.eager.tensors import tensors_in
from reportgen.collectors.fusion.facts import Phase
from reportgen.collectors.fusion.trace import Allocation, Trace, Visit


class Place(NamedTuple):
    module: str
    phase: Phase = "forward"
    origin: int | None = None
    """Of a backward call: the position of the forward call that it differentiates."""


class Scopes:
    def __init__(self, model: nn.Module, trace: Trace, storages: Storages) -> None:
        self.outermost = ""
        """The module of calls outside any hook. An FX graph knows it from its nodes."""
        self._trace, self._storages = trace, storages
        self._paths = {module: path for path, module in model.named_modules()}
        self._owners = {id(weight): name.rpartition(".")[0] for name, weight in model.named_parameters()}
        self._stack: list[tuple[str, int, tuple[Allocation, ...]]] = []
        # Autograd numbers its nodes as it makes them. These lists pair each number with the call that made it.
        self._numbers: list[int] = []
        self._makers: list[Place] = []

    @property
    def module(self) -> str:
        """The one whose forward code is running."""
        return self._stack[-1][0] if self._stack else self.outermost

    def place(self) -> Place:
        """Of the call that is being recorded."""
        node = torch._C._current_autograd_node()
        inner = self._stack[-1][0] if self._stack else None
        if node is None:
            return self._noted(Place(inner or self.outermost))
        if hasattr(node, "variable"):
            return Place(self._owners.get(id(node.variable), ""), "backward")
        earlier = bisect_right(self._numbers, node._sequence_nr())
        maker = self._makers[earlier - 1] if earlier else Place("")
        # During the backward pass, only checkpointing enters a module or turns gradients on.
        if inner or torch.is_grad_enabled():
            return self._noted(Place(inner or maker.module, "recompute"))
        return Place(maker.module, "backward", maker.origin)

    def _noted(self, place: Place) -> Place:
        number = torch._C._autograd._get_sequence_nr() - 1
        if not self._numbers or number > self._numbers[-1]:
            self._numbers.append(number)
            self._makers.append(place._replace(origin=len(self._trace.calls)))
        return place

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in self._paths:
                hooks.enter_context(
                    module.register_forward_pre_hook(self._enter, with_kwargs=True, prepend=True)
                )
                # Checkpointing ends a second forward pass early, by an exception.
                hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            yield

    @contextmanager
    def inside(self, module: nn.Module) -> Iterator[None]:
        """For code that calls a module's `forward` without its hooks."""
        self._stack.append((self._paths[module], 0, ()))
        try:
            yield
        finally:
            self._stack.pop()

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
            sequence = args[0] if args else kwargs.get("input", kwargs.get("query"))
            if isinstance(sequence, torch.Tensor) and sequence.dim() == 3:
                first, second, _ = sequence.shape
                self._trace.sequences.add((first, second) if module.batch_first else (second, first))
        self._stack.append((self._paths[module], len(self._trace.calls), self._memory_of((args, kwargs))))

    def _leave(self, module: nn.Module, args: Any, result: Any) -> None:
        path, first, inputs = self._stack.pop()
        if path and torch.is_grad_enabled() and torch._C._current_autograd_node() is None:
            self._trace.visits.append(
                Visit(path, first, len(self._trace.calls), inputs, self._memory_of(result))
            )

    def _memory_of(self, tensors: object) -> tuple[Allocation, ...]:
        if not torch.is_grad_enabled():
            return ()
        storages = map(self._storages.of, tensors_in(tensors, objects=False))
        return tuple(storage.allocation for storage in storages if storage)
