"""Asks Inductor, the back end of `torch.compile`, which operators it puts in which kernels.

Compilation runs on fake tensors and stops once the scheduler has fused, so no code is generated or run.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config as functorch_config
from torch._inductor import config, ir
from torch._inductor.compile_fx import compile_fx
from torch._subclasses.fake_tensor import FakeTensorMode

from reportgen.collectors.fusion.prediction import Kernel
from reportgen.collectors.fusion.replay import Replay, made_up

_VIEWS = (operator.getitem, torch.ops.aten._unsafe_view.default)


class _Scheduled(Exception):
    pass


def compiled_kernels(replay: Replay, device: torch.device) -> list[Kernel]:
    """In order of launch."""
    found: list[list[Kernel]] = []

    def after_fusion(nodes: list[Any]) -> list[Any]:
        found.append(list(_kernels(nodes, replay.operator_of)))
        raise _Scheduled

    with FakeTensorMode():
        leaves = [made_up(leaf, device) for leaf in replay.leaves]
    settings = {"_post_fusion_custom_pass": after_fusion, "fx_graph_cache": False, "compile_threads": 1}
    try:
        with config.patch(settings), functorch_config.patch(enable_autograd_cache=False), torch.no_grad():
            compile_fx(replay.module, leaves)
    except Exception:
        # Inductor wraps what a pass raises in errors of its own.
        if not found:
            raise
    return found[0] if found else []


def _kernels(scheduled: Sequence[Any], operator_of: Mapping[str, int]) -> Iterator[Kernel]:
    steps = [step for node in scheduled for step in node.get_nodes()]
    results = {name: _result(step.node) for step in steps for name in step.get_buffer_names()}
    by_library = {_result(step.node) for step in steps if step.is_extern()}
    for node in scheduled:
        computed: set[fx.Node] = set()
        launched = [step for step in node.get_nodes() if _launches(step.node)]
        for step in launched:
            result = _result(step.node)
            if result and step.is_extern():
                computed.add(result)
            # A loop that only lays out a library call's argument has that call for its result.
            elif result and result not in by_library:
                loaded = {results.get(read.name) for read in step.read_writes.reads}
                computed |= _inlined(result, step.node.get_origins(), loaded)
        if launched:
            names = (name for each in computed for name in _source_names(each.meta.get("from_node", ())))
            yield Kernel(
                frozenset(operator_of[name] for name in names if name in operator_of), node.is_extern()
            )


def _launches(operation: Any) -> bool:
    """Picking one of a call's outputs is no launch, nor is a concatenation that its parts write in place."""
    return not isinstance(operation, ir.MultiOutput | ir.NopKernel) and not operation.is_no_op()


def _is_view(node: fx.Node) -> bool:
    return node.target in _VIEWS or bool(getattr(node.target, "is_view", False))


def _result(operation: Any) -> fx.Node | None:
    """The FX node whose value an operation stores."""
    node: fx.Node | None = operation.get_origin_node() or max(operation.get_origins(), default=None)
    while node and _is_view(node):
        node = node.all_input_nodes[0]
    return node


def _inlined(result: fx.Node, origins: Any, loaded: set[fx.Node | None]) -> set[fx.Node]:
    """What a loop computes. Inductor's own `origins` also name much that it only loads from memory."""
    seen, waiting = {result}, [result]
    while waiting:
        for source in waiting.pop().all_input_nodes:
            if source not in seen and source not in loaded and (source in origins or _is_view(source)):
                seen.add(source)
                waiting.append(source)
    return {node for node in seen if not _is_view(node)}


def _source_names(sources: Sequence[Any]) -> Iterator[str]:
    for source in sources:
        yield source.name
        yield from _source_names(source.from_node)
