"""Writes down each ATen call that a model makes on fake tensors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
)
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    is_traceable_wrapper_subclass,
)

from reportgen.collectors.fusion.decompositions import declared_cost, is_made_of_calls
from reportgen.collectors.fusion.eager import fallbacks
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
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.tensors import (
    is_sparse,
    named_arguments,
    stored_bytes,
    tensors_in,
    value_of,
)
from reportgen.collectors.fusion.trace import Source, Trace
from reportgen.roofline import aten
from reportgen.roofline.calls import Call, Declared, Value
from reportgen.roofline.declared import operator_name

_operands = partial(tensors_in, objects=False)


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Under inference mode it sees operators whole (`linear`, `layer_norm`), and under autograd their kernels."""

    def __init__(self, twin: FakeCopy, options: FusionOptions, name_file: Callable[[Path], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._on_gpu = options.wants_gpu_kernels
        self._priced_by_config = set(map(operator_name, options.costs))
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
        result = self._result(func, args, kwargs, held, place)
        cost = declared_cost(func, args, kwargs, result)
        if result is NotImplemented or self._is_opened(func, named, cost):
            with self, sdpa_kernel(SDPBackend.MATH):
                return func.decompose(*args, **kwargs)
        allocated = len(self.trace.allocations)
        outputs = self._outputs(func, args, kwargs, held, result, place)
        if args and _stays_real(args[0], func) and aten.is_view(Call(str(func), named, outputs)):
            # The fake view of a real tensor has memory of its own, which a real one would not take.
            del self.trace.allocations[allocated:]
        if outputs or aten.works_without_result(str(func), named):
            self._append(str(func), named, outputs, place, cost)
        return result

    def _is_opened(self, func: Any, named: Mapping[str, object], cost: Declared | None) -> bool:
        """Whether to record the calls that a real run makes for it, in place of the one call."""
        if func is torch.ops.aten.scaled_dot_product_attention.default:
            return self._on_gpu and not aten.is_fused_on_a_gpu(named)
        if func is torch.ops.aten._scaled_dot_product_attention_math.default:
            return True
        is_decomposed = cost and func.namespace == "aten" and is_made_of_calls(func)
        return bool(is_decomposed) and operator_name(str(func)) not in self._priced_by_config

    def _result(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], held: Sequence[Held], place: Place
    ) -> Any:
        """From fake tensors where they can answer, and else from real ones. `NotImplemented` asks to open it."""
        recipe = partial(Recipe, func, args, kwargs, held)
        if fallbacks.involves_sparse(func, kwargs, held):
            result = fallbacks.with_sparse(func, args, kwargs, recipe())
            if (entries := fallbacks.new_entries(func, held, result)) is not None:
                self.decisions.note(torch.Size([entries]), recipe().basis, place.module)
            return result
        try:
            return fallbacks.SHAPE_RULES.get(func, func)(*args, **kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            # Most often a check inside it reads one value, and no size depends on that.
            if (
                isinstance(error, DataDependentOutputException)
                and is_made_of_calls(func)
                and not aten.is_known(str(func))
            ):
                return NotImplemented
            with for_real():
                real = recipe().run()
            first = next(_operands(real), None)
            self.decisions.note(real if first is None else first.shape, recipe().basis, place.module)
            return fallbacks.as_fake(real)
        except Exception as error:
            return fallbacks.after_failure(error, func, recipe())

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
        for tensor in filter(is_sparse, _operands(result)):
            self._hold_sparse(tensor, recipe().basis)
        return tuple(outputs)

    def _hold_sparse(self, tensor: torch.Tensor, basis: Basis) -> None:
        # Another object, so that the tensor itself is freed when the model drops it.
        with _disable_current_modes():
            detached = tensor.detach()
        if storage := self.storages.of(tensor):
            storage.content = Content(basis, lambda: detached)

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
        value = value_of(tensor)
        if origin.stored_as:
            value = replace(value, dtype=origin.stored_as)
        elif origin.role != "input" and is_traceable_wrapper_subclass(origin.original):
            value = replace(value, stored_bytes=stored_bytes(origin.original))
        is_input = origin.role == "input"
        module = "" if is_input else origin.name.rpartition(".")[0]
        storage = self.storages.allocate(tensor, "inputs" if is_input else "weights", module, value)
        if is_input:
            self.trace.sources[value] = Source("input", str(len(self.trace.sources)))
        matters = (
            not _is_float(tensor) or not value.shape or "mask" in origin.name or origin.role == "constant"
        )
        if is_sparse(tensor):
            self._hold_sparse(tensor, Basis.EXAMPLE if is_input else Basis.CONSTANT)
        elif origin.role != "parameter" and matters:
            storage.content = _given(origin, Held(value, storage.allocation.size_bytes, None), self.trace)
        return storage


def _given(origin: Origin, held: Held, trace: Trace) -> Content:
    """The values of an input or a constant."""
    original, is_input = origin.original, origin.role == "input"
    if not original.is_meta and not isinstance(original, FakeTensor):

        def copied() -> torch.Tensor:
            values = original.cpu()
            # At another batch size, the example's samples repeat.
            for dim, size in enumerate(held.value.shape):
                if size != values.shape[dim]:
                    values = values.index_select(dim, torch.arange(size) % values.shape[dim])
            return held.holding(values)

        return Content(Basis.EXAMPLE if is_input else Basis.CONSTANT, copied)
    role, name = origin.role, origin.name

    def assumed() -> torch.Tensor:
        trace.lacked_values.add(role)
        return held.holding(assumed_input(name, held.value) if is_input else held.real())

    return Content(Basis.ASSUMED, assumed)


def _stays_real(argument: object, func: Any) -> bool:
    """A tensor in a plain attribute or a global, and not one that `torch.tensor` hands over to become fake."""
    return type(argument) is torch.Tensor and not is_sparse(argument) and "lift_fresh" not in str(func)


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


@cache
def _writes_first_argument(func: Any) -> bool:
    arguments = func._schema.arguments
    aliased = arguments[0].alias_info if arguments else None
    return bool(aliased and aliased.is_write) and torch.Tag.inplace_view not in func.tags
