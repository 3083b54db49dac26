"""Writes down each ATen call that a model makes on fake tensors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    is_traceable_wrapper_subclass,
)

from reportgen.collectors.fusion.eager.contents import (
    Basis,
    Content,
    Decisions,
    Dispatched,
    Held,
    for_real,
    given_content,
)
from reportgen.collectors.fusion.eager.decompositions import declared_cost, is_made_of_calls
from reportgen.collectors.fusion.eager.fake_copy import FakeCopy, Origin
from reportgen.collectors.fusion.eager.results import result_of
from reportgen.collectors.fusion.eager.scopes import Place, Scopes
from reportgen.collectors.fusion.eager.storages import Storage, Storages
from reportgen.collectors.fusion.eager.tensors import (
    is_sparse,
    named_arguments,
    stored_bytes,
    tensors_in,
    value_of,
)
from reportgen.collectors.fusion.facts import Node
from reportgen.collectors.fusion.trace import Source, Tf32, Trace
from reportgen.roofline import aten
from reportgen.roofline.calls import Call, Value
from reportgen.roofline.declared import operator_name

_operands = partial(tensors_in, objects=False)


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Under inference mode it sees operators whole (`linear`, `layer_norm`), and under autograd their kernels."""

    def __init__(self, twin: FakeCopy) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.on_gpu = twin.options.wants_gpu_kernels
        self._priced_by_config = set(map(operator_name, twin.options.costs))
        self.trace = Trace("eager", classes=twin.classes)
        self.storages = Storages(self.trace)
        self.scopes = Scopes(twin.model, self.trace, self.storages)
        self.decisions = Decisions(twin.name_file)
        self.adds_nodes = True
        """False while an FX graph is run, which has nodes of its own."""
        self._paused = False
        self._names: Counter[str] = Counter()
        for origin in twin.origins():
            self._declare(origin)

    def value(self, tensor: torch.Tensor) -> Value:
        return self._held(tensor).value

    def as_array(self, tensor: torch.Tensor) -> Any:
        held = self._held(tensor)
        with _disable_current_modes(), for_real():
            array = held.real().numpy().copy()
        self._decided(array.flat[0].item() if array.size else 0, held.basis)
        return array

    def add_node(self, stem: str, target: str) -> None:
        """Named as `torch.export` would: `add`, `add_1` and so on."""
        self.trace.nodes.append(Node(f"{stem}_{self._names[stem]}" if self._names[stem] else stem, target))
        self._names[stem] += 1

    def fuses_attention(self, arguments: Mapping[str, object]) -> bool:
        """The model's code can switch the fused kernels off."""
        is_enabled: bool = torch.backends.cuda.flash_sdp_enabled()  # type: ignore[no-untyped-call]
        return is_enabled and (not self.on_gpu or aten.is_fused_on_a_gpu(arguments))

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
        self._append(Call(target, named, outputs), place)
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if self._paused or func.namespace in ("prim", "profiler"):
            return func(*args, **(kwargs or {}))
        # In the backward pass, each look at a shape would otherwise go through all that intercepts torch.
        with torch._C.DisableTorchFunction():
            return self._record(func, args, kwargs or {})

    def _record(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        allocations, undeclared = self.trace.allocations, len(self.trace.allocations)
        held = [self._held(tensor) for tensor in _operands((args, tuple(kwargs.values())))]
        values, dispatched = iter(held), Dispatched(func, args, kwargs, held)
        named = named_arguments(func, args, kwargs, lambda _: next(values).value)
        place = self.scopes.place()
        result = result_of(dispatched, self._decided)
        cost = declared_cost(func, args, kwargs, result)
        if result is NotImplemented or self._is_opened(func, named, is_decomposed=cost is not None):
            with self, sdpa_kernel(SDPBackend.MATH):
                return func.decompose(*args, **kwargs)
        allocated = len(allocations)
        call = Call(str(func), named, self._outputs(dispatched, result, place), declared=cost)
        if args and type(args[0]) is torch.Tensor and not is_sparse(args[0]) and aten.is_view(call):
            # The fake view of a real tensor has memory of its own, and only one of the two counts. That is the
            # real one, such as a plain attribute, unless `torch.tensor` has just made it to hand it over.
            del allocations[
                slice(undeclared, allocated) if "lift_fresh" in call.target else slice(allocated, None)
            ]
        if call.outputs or aten.works_without_result(call.target, named):
            self._append(call, place)
        return result

    def _decided(self, result: object, basis: Basis) -> None:
        self.decisions.note(result, basis, self.scopes.module)

    def _is_opened(self, func: Any, named: Mapping[str, object], *, is_decomposed: bool) -> bool:
        """Whether to record the calls that a real run makes for it, in place of the one call."""
        if func is torch.ops.aten.scaled_dot_product_attention.default:
            return not self.fuses_attention(named)
        if func is torch.ops.aten._scaled_dot_product_attention_math.default:
            return True
        is_composite = is_decomposed and func.namespace == "aten" and is_made_of_calls(func)
        return is_composite and operator_name(str(func)) not in self._priced_by_config

    def _outputs(self, call: Dispatched, result: Any, place: Place) -> tuple[Value, ...]:
        """Also notes how the values of each output could be worked out, in case the model asks."""
        func, held = call.func, call.held
        floats_unknown = torch.Tag.nondeterministic_seeded in func.tags or (
            any(each.content is None for each in held) and aten.split_target(str(func))[0] not in aten.FILLS
        )
        outputs = []
        for position, tensor in enumerate(_operands(result)):
            known = not (floats_unknown and _is_float(tensor))
            if (storage := self.storages.of(tensor)) is None:
                storage = self._allocate(tensor, place)
                storage.content = call.recipe.output(position, storage.whole) if known else None
                outputs.append(storage.first)
            else:
                if _writes_first_argument(func) and position == 0:
                    storage.content = call.recipe.overwritten(held[0]) if known else None
                elif func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
                    storage.content = None
                outputs.append(storage.new_view(tensor))
            if is_sparse(tensor):
                storage.content = _sparse_content(tensor, call.recipe.basis)
        return tuple(outputs)

    def _allocate(self, tensor: torch.Tensor, place: Place) -> Storage:
        return self.storages.allocate(
            tensor, "temporaries" if place.phase == "backward" else "activations", place.module
        )

    def _append(self, call: Call, place: Place) -> None:
        trace = self.trace
        # Autograd detaches each tensor that it saves, which is of no interest in a listing.
        if self.adds_nodes and call.target != "aten.detach.default":
            self.add_node(call.target.split(".")[1], call.target)
        if place.phase != "forward":
            trace.phases[len(trace.calls)] = place.phase
        if place.origin is not None:
            trace.origins[len(trace.calls)] = place.origin
        trace.tf32[len(trace.calls)] = _tf32_flags()
        trace.calls.append(replace(call, module=place.module, node=len(trace.nodes) - 1))

    def _held(self, tensor: torch.Tensor) -> Held:
        # A tensor that nothing made or declared is a constant of the model's code.
        storage = self.storages.of(tensor) or self._declare(Origin(tensor, "constant", "", tensor))
        return self.storages.held(storage, tensor)

    def _declare(self, origin: Origin) -> Storage:
        tensor, value, is_input = origin.fake, value_of(origin.fake), origin.role == "input"
        if origin.stored_as:
            value = replace(value, dtype=origin.stored_as)
        elif not is_input and is_traceable_wrapper_subclass(origin.original):
            value = replace(value, stored_bytes=stored_bytes(origin.original))
        module = "" if is_input else origin.name.rpartition(".")[0]
        storage = self.storages.allocate(tensor, "inputs" if is_input else "weights", module, value)
        if is_input:
            self.trace.sources[value] = Source("input", str(len(self.trace.sources)))
        elif origin.role == "parameter":
            self.trace.parameters += value.elements
        matters = not _is_float(tensor) or not value.shape or "mask" in origin.name or not is_input
        if is_sparse(tensor):
            storage.content = _sparse_content(tensor, Basis.EXAMPLE if is_input else Basis.CONSTANT)
        elif origin.role != "parameter" and matters:
            storage.content = given_content(origin, storage.whole, self.trace.lacked_values)
        return storage


def _tf32_flags() -> Tf32:
    # The older `allow_tf32` sets these too, but raises an error when it is read after one of these was set.
    backends: Any = torch.backends
    flags = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    return Tf32(*(each.fp32_precision == "tf32" for each in flags))


def _sparse_content(tensor: torch.Tensor, basis: Basis) -> Content:
    # Another object, so that the tensor itself is freed when the model drops it.
    with _disable_current_modes():
        detached = tensor.detach()
    return Content(basis, lambda: detached)


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


@cache
def _writes_first_argument(func: Any) -> bool:
    arguments = func._schema.arguments
    aliased = arguments[0].alias_info if arguments else None
    return bool(aliased and aliased.is_write) and torch.Tag.inplace_view not in func.tags
