"""One run of a model on fake tensors: a forward pass, or a training step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from reportgen.collectors.fusion.eager.autocast import AcceleratorAutocast
from reportgen.collectors.fusion.eager.functions import OutsideAten
from reportgen.collectors.fusion.eager.gpu import gpu_kernels
from reportgen.collectors.fusion.eager.kernels import StayingPut, as_in_eager_mode
from reportgen.collectors.fusion.eager.recorder import Recorder
from reportgen.collectors.fusion.eager.scopes import Scopes
from reportgen.collectors.fusion.facts import Caveat, Node
from reportgen.collectors.fusion.fake_copy import FakeCopy
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.tensors import tensors_in
from reportgen.collectors.fusion.trace import Trace, matches_module
from reportgen.core.garbage import no_cycle_search
from reportgen.core.text import one_line
from reportgen.errors import InputError, did_you_mean


class Run(NamedTuple):
    trace: Trace
    result: Any
    """What the model returned, or its loss."""


def run(
    twin: FakeCopy, options: FusionOptions, name_file: Callable[[Path], str], graph: fx.Graph | None = None
) -> Run:
    """With `graph`, that runs in place of the model's code, and its nodes are the trace's."""
    recorder, autocast = Recorder(twin, options, name_file), AcceleratorAutocast()
    trace = recorder.trace
    if graph is None:
        for _ in trace.inputs:
            recorder.add_node("x", "input")
    apply_checkpointing(twin.model, options.checkpoint, recorder.scopes)
    with _recording(twin, recorder, autocast, options):
        result = _forward(twin, recorder, options, graph)
        # The model may have run its own backward pass.
        if options.mode == "train" and all(each.grad is None for each in twin.model.parameters()):
            # The output is dropped before the backward pass, as in `model(x).loss.backward()`.
            result = loss_of(result)
            torch.autograd.backward(result)
    trace.outputs += [recorder.value(tensor) for tensor in tensors_in(result)]
    note_gradients(twin.model, recorder)
    recorder.storages.stop()
    if graph is None:
        trace.nodes.append(Node("output", "output"))
    trace.decisions = recorder.decisions.all()
    trace.caveats = _caveats(trace, twin, autocast, options)
    return Run(trace, result)


def _forward(twin: FakeCopy, recorder: Recorder, options: FusionOptions, graph: fx.Graph | None) -> Any:
    with ExitStack() as region:
        if options.autocast:
            region.enter_context(torch.autocast("cuda", getattr(torch, options.autocast)))
        if graph is None:
            return twin.model(*twin.example.args, **twin.example.kwargs)
        return _Interpreter(twin.model, graph, recorder).run(*twin.example.args)


@contextmanager
def _recording(
    twin: FakeCopy, recorder: Recorder, autocast: AcceleratorAutocast, options: FusionOptions
) -> Iterator[None]:
    training = options.mode == "train"
    with ExitStack() as stack:
        # The collector runs at arbitrary moments, which would make the peak differ from run to run.
        stack.enter_context(no_cycle_search())
        if training and options.wants_gpu_kernels:
            stack.enter_context(gpu_kernels(recorder))
        for context in (
            as_in_eager_mode(),
            recorder.scopes.following(),
            torch.inference_mode(not training),
            twin.mode,
            recorder,
            autocast.redirecting(),
            _in_both_passes(StayingPut(meta_too=True), autocast, OutsideAten(recorder)),
        ):
            stack.enter_context(context)
        yield


@contextmanager
def _in_both_passes(*modes: TorchFunctionMode) -> Iterator[None]:
    """torch leaves the modes when `backward` is called, but checkpointing runs the model's code again in there."""
    run_backward = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

    @contextmanager
    def entered() -> Iterator[None]:
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode)
            yield

    with patch.object(torch.autograd, "_engine_run_backward", entered()(run_backward)), entered():
        yield


def _caveats(
    trace: Trace, twin: FakeCopy, autocast: AcceleratorAutocast, options: FusionOptions
) -> list[Caveat]:
    targets = {call.target.split(".")[1] for call in trace.calls}
    training = options.mode == "train"
    holds: dict[Caveat, bool] = {
        "autocast": autocast.used,
        "autocast_lost": autocast.maybe_lost,
        "cpu_dropout": training and not options.wants_gpu_kernels and "bernoulli_" in targets,
        "unfused_attention": not options.wants_gpu_kernels and "_safe_softmax" in targets,
        "math_attention": options.wants_gpu_kernels and "_safe_softmax" in targets,
        "unrolled_recurrence": training
        and any(isinstance(each, torch.nn.RNNBase) for each in twin.model.modules()),
        "flex_attention": "flex_attention" in targets,
        "grouped_experts": any("grouped_mm" in target for target in targets),
        "packed_weights": twin.has_tensor_subclasses,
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


def loss_of(output: object) -> torch.Tensor:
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


def note_gradients(model: nn.Module, recorder: Recorder) -> None:
    """They are what a training step leaves behind."""
    for parameter in model.parameters():
        if parameter.grad is not None and (storage := recorder.storages.of(parameter.grad)):
            storage.allocation.role = "gradients"
            recorder.trace.outputs.append(recorder.value(parameter.grad))
            recorder.trace.trained.append(recorder.value(parameter))


def apply_checkpointing(model: nn.Module, patterns: Sequence[str], scopes: Scopes) -> None:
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
        again = partial(_forward_inside, scopes, module, module.forward)
        module.forward = partial(checkpoint, again, use_reentrant=False)
    # A second forward pass would fill the key-value cache twice. Hugging Face turns it off too.
    # The language model inside a multimodal one has a config of its own.
    for module in model.modules() if patterns else ():
        if hasattr(config := getattr(module, "config", None), "use_cache"):
            config.use_cache = False  # type: ignore[union-attr]


def _forward_inside(
    scopes: Scopes, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    with scopes.inside(module):
        return forward(*args, **kwargs)
