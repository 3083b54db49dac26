"""From a module to a trace: a run on fake tensors, and `torch.export` for what that cannot follow."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Literal, TypeVar

import torch

from reportgen.collectors.fusion.capture.exported import trace_by_export
from reportgen.collectors.fusion.capture.symbolic import take_symbolic_nodes
from reportgen.collectors.fusion.eager.blame import blame, quietly
from reportgen.collectors.fusion.eager.fake_copy import FakeCopy, Shapes, Subject, is_statically_quantised
from reportgen.collectors.fusion.eager.results import fails_for_real
from reportgen.collectors.fusion.eager.run import run
from reportgen.collectors.fusion.memory.batch import find_largest_batch
from reportgen.collectors.fusion.trace import Trace
from reportgen.errors import InputError

T = TypeVar("T")
Cause = Literal["arguments", "backward", "quantised", "unknown"]

_ADVICE: dict[Cause, str] = {
    "arguments": "That call fails on real tensors too, so check the shapes and dtypes of the inputs",
    "backward": "It runs a backward pass, so add `mode: train`",
    "quantised": "Static quantisation cannot be followed; give the model before it is converted",
    "unknown": "If the model does run on such inputs, it does something here that fake tensors cannot follow",
}


class CannotRunError(InputError):
    def __init__(self, failure: str, cause: Cause) -> None:
        self.failure, self.cause = failure, cause
        super().__init__(f"the model cannot be captured: {failure}. {_ADVICE[cause]}")

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


def capture(subject: Subject) -> Trace:
    model, options = subject.model, subject.options
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise InputError(
            "TorchScript can be neither traced nor exported; give the model before it is scripted"
        )
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        raise InputError("the model has lazy layers without a size; call it once first")
    if options.mode == "train" or options.autocast or options.decode:
        # Symbolic tracing and export follow a plain forward pass alone.
        return on_a_copy(subject, run).trace
    try:
        trace = on_a_copy(subject, run).trace
    except CannotRunError as error:
        if error.cause == "unknown" and (exported := _exported(subject, error.failure)):
            return exported
        raise
    # Export keeps such a size unknown, which is better than a guess.
    guessed = [each.place for each in trace.decisions if (each.kind, each.grounds) == ("size", "assumed")]
    if guessed and not trace.lacked_values:
        return _exported(subject, f"{guessed[0]}: a size depends on the data") or trace
    if trace.method == "eager":
        try:
            on_a_copy(subject, partial(take_symbolic_nodes, trace))
        except CannotRunError as error:
            trace.fallback_reason = error.failure
    return trace


def fit_batch(trace: Trace, subject: Subject) -> None:
    def trace_at(shapes: Shapes) -> Trace | None:
        with suppress(InputError):
            return on_a_copy(subject, run, shapes).trace
        return None

    if trace.allocations and trace.calls:
        find_largest_batch(trace, subject.example.shapes, trace_at, subject.options)


def on_a_copy(subject: Subject, way: Callable[[FakeCopy], T], shapes: Shapes | None = None) -> T:
    """Every way of capturing gets a fresh copy, and fails with a `CannotRunError`."""
    try:
        # The caller may be in inference mode, in which the copy could get no gradients.
        with quietly(), torch.inference_mode(False), ExitStack() as undo:
            # On torch's fast path a whole transformer layer is one operator, whose parts cannot be seen.
            undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            return way(FakeCopy(subject, shapes))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise CannotRunError(blame(error, subject.name_file), _cause(error, subject)) from None


def _cause(error: BaseException, subject: Subject) -> Cause:
    if any(map(is_statically_quantised, subject.model.modules())):
        return "quantised"
    code = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    runs_backward = code & {torch.autograd.backward.__code__, torch.autograd.grad.__code__}
    if runs_backward and subject.options.mode != "train":
        return "backward"
    return "arguments" if fails_for_real(error) else "unknown"


def _exported(subject: Subject, why: str) -> Trace | None:
    try:
        trace = on_a_copy(subject, trace_by_export)
    except CannotRunError:
        return None
    trace.fallback_reason = why
    return trace
