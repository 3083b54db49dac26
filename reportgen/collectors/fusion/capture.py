"""From a live model to a trace: a run on fake tensors, and `torch.export` for what that cannot follow."""

import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Literal

import torch
from torch import fx, nn

from reportgen.collectors.fusion.batch import find_largest_batch
from reportgen.collectors.fusion.blame import blame
from reportgen.collectors.fusion.eager.fallbacks import fails_for_real
from reportgen.collectors.fusion.eager.run import Run, run
from reportgen.collectors.fusion.exported import trace_by_export
from reportgen.collectors.fusion.fake_copy import Example, FakeCopy, Shapes, is_statically_quantised
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.symbolic import take_symbolic_nodes
from reportgen.collectors.fusion.trace import Trace
from reportgen.errors import InputError

NameFile = Callable[[Path], str]
Cause = Literal["arguments", "backward", "quantised", "unknown"]

_ADVICE: dict[Cause, str] = {
    "arguments": "That call fails on real tensors too, so check the shapes and dtypes of the inputs",
    "backward": "It runs a backward pass, so add `mode: train`",
    "quantised": "Static quantisation cannot be followed; give the model before it is converted",
    "unknown": "If the model does run on such inputs, it does something here that fake tensors cannot follow",
}


def capture(model: nn.Module, example: Example, options: FusionOptions, name_file: NameFile) -> Trace:
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise InputError(
            "TorchScript can be neither traced nor exported; give the model before it is scripted"
        )
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("the model has lazy layers without a size; call it once first")
    try:
        trace = run_once(model, example, options, name_file).trace
    except CannotRunError as error:
        if error.cause == "unknown" and (exported := _exported(model, example, options, error.failure)):
            return exported
        raise
    # Export keeps such a size unknown, which is better than a guess.
    guessed = next(
        (each for each in trace.decisions if (each.kind, each.grounds) == ("size", "assumed")), None
    )
    if guessed and not trace.lacked_values:
        return _exported(model, example, options, f"{guessed.place}: a size depends on the data") or trace
    if trace.method == "eager" and _is_plain_forward_pass(options):
        try:
            with quietly(), _without_fast_paths():
                take_symbolic_nodes(trace, FakeCopy(model, example, options), options, name_file)
        except (Exception, SystemExit) as error:
            trace.fallback_reason = blame(error, name_file)
    return trace


class CannotRunError(InputError):
    def __init__(self, failure: str, cause: Cause) -> None:
        self.failure, self.cause = failure, cause
        super().__init__(f"the model cannot be captured: {failure}. {_ADVICE[cause]}")

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


def _cause(error: BaseException, model: nn.Module, options: FusionOptions) -> Cause:
    if any(map(is_statically_quantised, model.modules())):
        return "quantised"
    code = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    if options.mode != "train" and code & {torch.autograd.backward.__code__, torch.autograd.grad.__code__}:
        return "backward"
    return "arguments" if fails_for_real(error) else "unknown"


def run_once(
    model: nn.Module,
    example: Example,
    options: FusionOptions,
    name_file: NameFile,
    shapes: Shapes | None = None,
) -> Run:
    try:
        # The caller may be in inference mode, in which the copy could get no gradients.
        with quietly(), _without_fast_paths(), torch.inference_mode(False):
            twin = FakeCopy(model, example, options, shapes)
            if not isinstance(twin.model, fx.GraphModule) or example.kwargs:
                return run(twin, options, name_file)
            done = run(twin, options, name_file, twin.model.graph)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise CannotRunError(blame(error, name_file), _cause(error, model, options)) from None
    done.trace.method = "symbolic"
    return done


def fit_batch(trace: Trace, model: nn.Module, example: Example, options: FusionOptions) -> None:
    """Finds the largest batch that fits the hardware. It stays unknown if the model takes no other batch."""

    def trace_at(shapes: Shapes) -> Trace | None:
        with suppress(InputError):
            return run_once(model, example, options, str, shapes).trace
        return None

    if trace.allocations and trace.calls:
        find_largest_batch(trace, example.shapes, trace_at, options)


def _is_plain_forward_pass(options: FusionOptions) -> bool:
    """Symbolic tracing and export can follow nothing else."""
    return options.mode == "eval" and not options.autocast and not options.decode


def _exported(model: nn.Module, example: Example, options: FusionOptions, why: str) -> Trace | None:
    if not _is_plain_forward_pass(options):
        return None
    try:
        with quietly(), _without_fast_paths():
            trace = trace_by_export(FakeCopy(model, example, options))
    except (Exception, SystemExit):
        return None
    trace.fallback_reason = why
    return trace


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the long logs that torch prints about a failure, which we handle or report in one line."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


@contextmanager
def _without_fast_paths() -> Iterator[None]:
    """On torch's fast path a whole transformer layer is one operator, whose parts cannot be seen."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)
