"""Writes down each ATen call that a model makes on fake tensors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
)
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from reportgen.collectors.fusion.eager.contents import (
    Basis,
    Content,
    Decisions,
    Held,
    Recipe,
    assumed_input,
    for_real,
)
from reportgen.collectors.fusion.eager.scopes import Place, Scopes
from reportgen.collectors.fusion.eager.storages import Storage, Storages
from reportgen.collectors.fusion.facts import Node
from reportgen.collectors.fusion.fake_copy import FakeCopy, Origin
from reportgen.collectors.fusion.tensors import named_arguments, registered_cost, tensors_in, value_of
from reportgen.collectors.fusion.trace import Source, Trace
from reportgen.roofline import aten
from reportgen.roofline.calls import Call, Declared, Value

_operands = partial(tensors_in, objects=False)


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Under inference mode it sees operators whole (`linear`, `layer_norm`), and under autograd their kernels."""

    def __init__(self, twin: FakeCopy, name_file: Callable[[Path], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace = Trace("eager", twin.parameters, classes=twin.classes)
        self.storages = Storages(self.trace)
        self.scopes = Scopes(twin.model, self.trace, self.storages)
        self.decisions = Decisions(name_file)
        self.adds_nodes = True
        """False while an FX graph is run, which has nodes of its own."""
        self._paused = False
        self._names: Counter[str] = Counter()
        for tensor, origin in twin.tensors():
            self._declare(tensor, origin)

    def value(self, tensor: torch.Tensor) -> Value:
        return self._held(tensor).value

    def as_array(self, tensor: torch.Tensor) -> Any:
        held, module = self._held(tensor), self.scopes.place().module
        with _disable_current_modes(), for_real():
            array = held.real().numpy().copy()
        first = array.flat[0].item() if array.size else 0
        self.decisions.note(first, held.content.basis if held.content else Basis.ASSUMED, module)
        return array

    def add_node(self, stem: str, target: str) -> None:
        """Named as `torch.export` would: `add`, `add_1` and so on."""
        self.trace.nodes.append(Node(f"{stem}_{self._names[stem]}" if self._names[stem] else stem, target))
        self._names[stem] += 1

    def one_kernel(self, target: str, args: Mapping[str, torch.Tensor], allocate: Callable[[], Any]) -> Any:
        """Records a kernel that is no ATen operator. `allocate` makes its outputs."""
        named = {name: self.value(tensor) for name, tensor in args.items()}
        self._paused = True
        try:
            result = allocate()
        finally:
            self._paused = False
        place = self.scopes.place()
        outputs = tuple(self._allocate(tensor, place).first for tensor in _operands(result))
        self._append(target, named, outputs, place)
        return result

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._paused or func.namespace in ("prim", "profiler"):
            return func(*args, **kwargs)
        held = [self._held(tensor) for tensor in _operands((args, tuple(kwargs.values())))]
        values = iter(held)
        named = named_arguments(func, args, kwargs, lambda _: next(values).value)
        place = self.scopes.place()
        try:
            result = SHAPE_RULES.get(func, func)(*args, **kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            result = self._from_values(Recipe(func, args, kwargs, held), place)
        outputs = self._outputs(func, args, kwargs, held, result, place)
        if outputs or aten.works_without_result(str(func), named):
            self._append(str(func), named, outputs, place, registered_cost(func, args, kwargs, result))
        return result

    def _from_values(self, recipe: Recipe, place: Place) -> Any:
        """The result of a call that fake tensors cannot answer, such as `item` or `nonzero`."""
        with for_real():
            real = recipe.run()
        self.decisions.note(real, recipe.basis, place.module)
        return pytree.tree_map_only(
            torch.Tensor, lambda each: torch.empty(each.shape, dtype=each.dtype), real
        )

    def _outputs(
        self,
        func: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        held: list[Held],
        result: Any,
        place: Place,
    ) -> tuple[Value, ...]:
        """Also notes how the values of each output could be worked out, in case the model asks."""
        recipe = cache(lambda: Recipe(func, args, kwargs, held))
        floats_unknown = torch.Tag.nondeterministic_seeded in func.tags or (
            any(each.content is None for each in held) and aten.split_target(str(func))[0] not in aten.FILLS
        )
        outputs = []
        for position, tensor in enumerate(_operands(result)):
            known = not (floats_unknown and _is_float(tensor))
            if (storage := self.storages.of(tensor)) is None:
                storage = self._allocate(tensor, place)
                made = Held(storage.first, storage.allocation.size_bytes, None)
                storage.content = recipe().output(position, made) if known else None
                outputs.append(storage.first)
                continue
            if _writes_first_argument(func) and position == 0:
                storage.content = recipe().overwritten(held[0]) if known else None
            elif func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
                storage.content = None
            outputs.append(self.storages.new_view(storage, tensor))
        return tuple(outputs)

    def _allocate(self, tensor: torch.Tensor, place: Place) -> Storage:
        return self.storages.allocate(
            tensor, "temporaries" if place.phase == "backward" else "activations", place.module
        )

    def _append(
        self,
        target: str,
        args: Mapping[str, object],
        outputs: tuple[Value, ...],
        place: Place,
        cost: Declared | None = None,
    ) -> None:
        trace = self.trace
        # Autograd detaches each tensor that it saves, which is of no interest in a listing.
        if self.adds_nodes and target != "aten.detach.default":
            self.add_node(target.split(".")[1], target)
        if place.phase != "forward":
            trace.phases[len(trace.calls)] = place.phase
        if place.origin is not None:
            trace.origins[len(trace.calls)] = place.origin
        trace.calls.append(Call(target, args, outputs, place.module, len(trace.nodes) - 1, cost))

    def _held(self, tensor: torch.Tensor) -> Held:
        # A tensor that nothing made or declared is a constant of the model's code.
        storage = self.storages.of(tensor) or self._declare(tensor, Origin("constant", "", tensor))
        return self.storages.held(storage, tensor)

    def _declare(self, tensor: torch.Tensor, origin: Origin) -> Storage:
        value = value_of(tensor, origin.stored_as)
        is_input = origin.role == "input"
        module = "" if is_input else origin.name.rpartition(".")[0]
        storage = self.storages.allocate(tensor, "inputs" if is_input else "weights", module, value)
        if is_input:
            self.trace.sources[value] = Source("input", str(len(self.trace.sources)))
        matters = (
            not _is_float(tensor) or not value.shape or "mask" in origin.name or origin.role == "constant"
        )
        if origin.role != "parameter" and matters:
            storage.content = _given(origin, Held(value, storage.allocation.size_bytes, None), self.trace)
        return storage


def _given(origin: Origin, held: Held, trace: Trace) -> Content:
    """The values of an input or a constant."""
    original, is_input = origin.original, origin.role == "input"
    if not original.is_meta and not isinstance(original, FakeTensor):

        def copied() -> torch.Tensor:
            resized = original.shape != held.value.shape
            rows = torch.arange(held.value.shape[0]) % len(original) if resized else ...
            return held.holding(original.cpu()[rows])

        return Content(Basis.EXAMPLE if is_input else Basis.CONSTANT, copied)
    role, name = origin.role, origin.name

    def assumed() -> torch.Tensor:
        trace.lacked_values.add(role)
        return held.holding(assumed_input(name, held.value) if is_input else held.real())

    return Content(Basis.ASSUMED, assumed)


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


@cache
def _writes_first_argument(func: Any) -> bool:
    arguments = func._schema.arguments
    aliased = arguments[0].alias_info if arguments else None
    return bool(aliased and aliased.is_write) and torch.Tag.inplace_view not in func.tags


def _grouped_mm(
    left: torch.Tensor, right: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> torch.Tensor:
    """torch's own rule takes bfloat16 alone. Offsets cut a dimension of each matrix that has only two."""
    count = len(offs) if left.dim() == 2 else len(left)
    groups = [count] if left.dim() == right.dim() else []
    return torch.empty([*groups, left.shape[-2], right.shape[-1]], dtype=out_dtype or left.dtype)


SHAPE_RULES: dict[Any, Callable[..., Any]] = {torch.ops.aten._grouped_mm.default: _grouped_mm}
