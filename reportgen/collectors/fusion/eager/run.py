"""One run of a model on fake tensors: a forward pass, or a training step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import fx, nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.checkpoint import checkpoint

from reportgen.collectors.fusion.eager.autocast import AcceleratorAutocast
from reportgen.collectors.fusion.eager.fake_copy import FakeCopy
from reportgen.collectors.fusion.eager.gpu import gpu_kernels
from reportgen.collectors.fusion.eager.recorder import Recorder
from reportgen.collectors.fusion.eager.scopes import Scopes
from reportgen.collectors.fusion.eager.steering import (
    Intercepting,
    as_in_eager_mode,
    outside_aten,
    staying_put,
)
from reportgen.collectors.fusion.eager.tensors import tensors_in
from reportgen.collectors.fusion.facts import Caveat, Node
from reportgen.collectors.fusion.trace import Trace, matches_module
from reportgen.core.garbage import no_cycle_search
from reportgen.core.text import one_line
from reportgen.errors import InputError, did_you_mean


class Run(NamedTuple):
    trace: Trace
    result: Any
    """What the model returned, or its loss."""


def run(twin: FakeCopy, graph: fx.Graph | None = None) -> Run:
    """With `graph`, or if the model is one, that runs in place of the model's code and gives the nodes."""
    model, example, options = twin.model, twin.example, twin.options
    if graph is None and isinstance(model, fx.GraphModule) and not example.kwargs:
        graph = model.graph
    recorder, autocast = Recorder(twin), AcceleratorAutocast()
    trace = recorder.trace
    for _ in () if graph else trace.inputs:
        recorder.add_node("x", "input")
    forward = _Interpreter(model, graph, recorder).run if graph else model
    _apply_checkpointing(model, options.checkpoint, recorder.scopes)
    with _recording(twin, recorder, autocast):
        with torch.autocast("cuda", getattr(torch, options.autocast)) if options.autocast else nullcontext():
            result = forward(*example.args, **example.kwargs)
        # The model may have run its own backward pass.
        if twin.training and all(each.grad is None for each in model.parameters()):
            # The output is dropped before the backward pass, as in `model(x).loss.backward()`.
            result = _loss_of(result)
            torch.autograd.backward(result)
    trace.outputs += [recorder.value(tensor) for tensor in tensors_in(result)]
    _note_gradients(model, recorder)
    recorder.storages.stop()
    if graph:
        trace.method = "symbolic"
    else:
        trace.nodes.append(Node("output", "output"))
    trace.decisions = list(recorder.decisions.found.values())
    trace.caveats = _caveats(trace, twin, autocast)
    return Run(trace, result)


@contextmanager
def _recording(twin: FakeCopy, recorder: Recorder, autocast: AcceleratorAutocast) -> Iterator[None]:
    @contextmanager
    def intercepting() -> Iterator[None]:
        # A model may remember that it was built on meta, so not even that device is allowed.
        with staying_put("cpu"), Intercepting(autocast.call), outside_aten(recorder):
            yield

    # torch stops intercepting in `backward`, but checkpointing runs the model's code again in there.
    backward = intercepting()(torch.autograd._engine_run_backward)  # type: ignore[attr-defined]
    with (
        # The collector runs at arbitrary moments, which would make the peak differ from run to run.
        no_cycle_search(),
        gpu_kernels(recorder) if twin.training and twin.options.wants_gpu_kernels else nullcontext(),
        as_in_eager_mode(),
        recorder.scopes.following(),
        torch.inference_mode(not twin.training),
        twin.mode,
        recorder,
        autocast.redirecting(),
        patch.object(torch.autograd, "_engine_run_backward", backward),
        intercepting(),
    ):
        yield


def _caveats(trace: Trace, twin: FakeCopy, autocast: AcceleratorAutocast) -> list[Caveat]:
    targets = {call.target.split(".")[1] for call in trace.calls}
    training, on_gpu = twin.training, twin.options.wants_gpu_kernels
    holds: dict[Caveat, bool] = {
        "autocast": autocast.used,
        "autocast_lost": autocast.maybe_lost,
        "cpu_dropout": training and not on_gpu and "bernoulli_" in targets,
        "unfused_attention": not on_gpu and "_safe_softmax" in targets,
        "math_attention": on_gpu and "_safe_softmax" in targets,
        "unrolled_recurrence": training
        and any(isinstance(each, nn.RNNBase) for each in twin.model.modules()),
        "flex_attention": "flex_attention" in targets,
        "grouped_experts": any("grouped_mm" in target for target in targets),
        "packed_weights": any(is_traceable_wrapper_subclass(each.original) for each in twin.weights),
    }
    return [caveat for caveat, found in holds.items() if found]


class _Interpreter(fx.Interpreter):
    def __init__(self, model: torch.nn.Module, graph: fx.Graph, recorder: Recorder) -> None:
        super().__init__(model, graph=graph)
        self.extra_traceback = False
        self._recorder = recorder
        recorder.adds_nodes = False

    def run_node(self, n: fx.Node) -> Any:
        if n.op != "get_attr":
            self._recorder.trace.nodes.append(Node(n.name, self._target(n)))
        stack = list(n.meta.get("nn_module_stack", {}).values())
        self._recorder.scopes.outermost = stack[-1][0] if stack else ""
        # A backward pass follows the graph's last node, and each of its calls is a node.
        self._recorder.adds_nodes = n.op == "output"
        return super().run_node(n)

    def _target(self, node: fx.Node) -> str:
        if node.op == "call_module":
            return type(self.module.get_submodule(str(node.target))).__name__
        if node.op == "call_method":
            return f".{node.target}()"
        if node.op == "call_function":
            return f"{getattr(node.target, '__name__', 'function')}()"
        return "input" if node.op == "placeholder" else "output"


def _loss_of(output: object) -> torch.Tensor:
    """The output's `loss`, or else the sum of all its tensors that have a gradient."""
    named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    tensors = list(tensors_in(output if named is None else named, objects=False)) or list(tensors_in(output))
    terms = [tensor.sum() if tensor.dim() else tensor for tensor in tensors if tensor.requires_grad]
    if not terms:
        raise InputError(
            "`mode: train` needs an output that depends on a trainable parameter, and the model has none; "
            "check `requires_grad` and `torch.no_grad`"
        )
    total: torch.Tensor = sum(terms[1:], terms[0])
    return total


def _note_gradients(model: nn.Module, recorder: Recorder) -> None:
    """They are what a training step leaves behind."""
    for parameter in model.parameters():
        if parameter.grad is not None and (storage := recorder.storages.of(parameter.grad)):
            storage.allocation.role = "gradients"
            recorder.trace.outputs.append(recorder.value(parameter.grad))
            recorder.trace.trained.append(recorder.value(parameter))


def _apply_checkpointing(model: nn.Module, patterns: Sequence[str], scopes: Scopes) -> None:
    modules = {path: module for path, module in model.named_modules() if path}
    chosen: dict[nn.Module, None] = {}
    for pattern in patterns:
        found = [each for path, each in modules.items() if matches_module(pattern, path, type(each).__name__)]
        if not found:
            hint = did_you_mean(pattern, modules) or "; give a class, or a path such as model.layers.*"
            raise InputError(
                one_line(f'checkpoint: the model has no module "{one_line(pattern, 200)}"{hint}')
            )
        chosen.update(dict.fromkeys(found))
    for module in chosen:
        module.forward = partial(checkpoint, scopes.inside(module)(module.forward), use_reentrant=False)
    # A second forward pass would fill the key-value cache twice. Hugging Face turns it off too.
    # The language model inside a multimodal one has a config of its own.
    for module in model.modules() if patterns else ():
        if hasattr(config := getattr(module, "config", None), "use_cache"):
            config.use_cache = False  # type: ignore[union-attr]
