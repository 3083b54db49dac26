"""Gives a trace the nodes of `torch.fx` symbolic tracing, which are the names that people know from FX."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import fx

from reportgen.collectors.fusion.eager.fake_copy import Example, FakeCopy
from reportgen.collectors.fusion.eager.run import run
from reportgen.collectors.fusion.eager.tensors import tensors_in
from reportgen.collectors.fusion.trace import Trace
from reportgen.roofline import aten


def take_symbolic_nodes(trace: Trace, twin: FakeCopy) -> None:
    """Changes `trace` only if symbolic tracing finds the same work, and raises otherwise."""
    graph = _Tracer(twin).trace(twin.model)
    twin.example = Example(twin.inputs, {})
    traced = run(twin, graph).trace
    work, traced_work = _work(trace), _work(traced)
    # A proxy is no Tensor to `isinstance`, so tracing can take another branch without an error.
    if list(work.values()) != list(traced_work.values()):
        raise RuntimeError("the traced graph does other work than the model does when it is called")
    nodes = {ours: traced.calls[theirs].node for ours, theirs in zip(work, traced_work, strict=True)}
    # Work that tracing folds into a constant is listed under the next node that does any.
    node = len(traced.nodes) - 1
    for position in reversed(range(len(trace.calls))):
        node = nodes.get(position, node)
        trace.calls[position] = replace(trace.calls[position], node=node)
    trace.method, trace.nodes = traced.method, traced.nodes


def _work(trace: Trace) -> dict[int, tuple[str, tuple[int, ...]]]:
    """The operators that depend on an input, by position."""
    live, work = set(trace.inputs), {}
    for position, call in enumerate(trace.calls):
        if live.intersection(call.inputs):
            live.update(call.outputs)
            if not aten.is_view(call) and not aten.is_creation(call):
                work[position] = aten.label_of(call), call.result.shape
    return work


class _Tracer(fx.Tracer):
    """Passes just the example's arguments, so that `if mask is None` sees the default and not a proxy."""

    proxy_buffer_attributes = True

    def __init__(self, twin: FakeCopy) -> None:
        super().__init__()
        self._twin = twin

    def create_args_for_root(
        self, root_fn: Callable[..., Any], is_module: bool, concrete_args: Any = None
    ) -> tuple[Callable[[], list[Any]], list[Any]]:
        names = [f"x{place or ''}" for place in range(len(self._twin.inputs))]
        proxies = [self.create_proxy("placeholder", name, (), {}) for name in names]
        example = self._twin.example.with_tensors(proxies)
        return lambda: list(tensors_in(self.root.forward(*example.args, **example.kwargs))), []
