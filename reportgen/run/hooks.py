"""Tells the watcher of every optimiser's step, outermost module call, CUDA graph, loaded batch and other profiler.

torch's own global hooks do not fit. The optimiser's run inside its profiler range, so a step could not end there.
The modules' slow down every inner call, and `torch.compile` warns about them. So the same two places are wrapped.
"""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling

from reportgen.run.journal import Journal
from reportgen.run.watcher import Watcher

Function = Callable[..., Any]


def install(journal: Journal) -> None:
    watcher = Watcher(journal)

    def tell(method: Function, *arguments: object) -> None:
        """A fault of ours ends the watching, and never the training."""
        try:
            if watcher.is_watching:
                method(*arguments)
        except Exception as error:
            watcher.give_up(error)

    _never_compile(tell, with_callees=True)
    journal.on_end = lambda error: tell(watcher.end, error)
    _wrap_modules(watcher, tell)
    _wrap_optimizers(watcher, tell)
    _wrap_graphs(watcher, tell)
    _wrap_loaders(watcher, tell)
    _wrap_profilers(watcher, tell)


def _wrap_modules(watcher: Watcher, tell: Function) -> None:
    original = torch.nn.Module.__call__
    # We take the place of torch's two lines, if they are still those. A further frame would cost time, and a
    # warning with a `stacklevel` would name our line.
    is_known = original.__code__.co_names == ("_compiled_call_impl", "_call_impl")

    @wraps(original)
    def call(self: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or watcher.is_in_module:
            if is_known:
                return (self._compiled_call_impl or self._call_impl)(*arguments, **keywords)
            return original(self, *arguments, **keywords)
        tell(watcher.module_begins, self, arguments, keywords)
        watcher.is_in_module = True
        try:
            forward = (self._compiled_call_impl or self._call_impl) if is_known else original.__get__(self)
            result = forward(*arguments, **keywords)
        finally:
            watcher.is_in_module = False
        if not watcher.trains:
            tell(watcher.module_ended, self)
        return result

    torch.nn.Module.__call__ = _never_compile(call)  # type: ignore[method-assign]


def _wrap_optimizers(watcher: Watcher, tell: Function) -> None:
    original = torch.optim.Optimizer.profile_hook_step
    depth = 0

    def hooked(function: Function) -> Function:
        """torch calls this when the first optimiser of a class is made."""
        inner = original(function)
        tell(watcher.optimizer_made)

        @wraps(inner)
        def step(self: torch.optim.Optimizer, /, *arguments: Any, **keywords: Any) -> Any:
            nonlocal depth
            if is_dynamo_compiling():
                return inner(self, *arguments, **keywords)
            depth += 1
            try:
                result = inner(self, *arguments, **keywords)
            finally:
                depth -= 1
            if not depth:
                tell(watcher.optimizer_stepped, self)
            return result

        return _never_compile(step)

    torch.optim.Optimizer.profile_hook_step = staticmethod(hooked)  # type: ignore[assignment]


def _wrap_graphs(watcher: Watcher, tell: Function) -> None:
    """The replay of a CUDA graph calls no module and no optimiser."""

    def then_tell(original: Function, method: Function) -> Function:
        @wraps(original)
        def call(self: torch.cuda.CUDAGraph) -> None:
            original(self)
            # `torch.compile` has graphs for the parts of a model.
            if not watcher.is_in_module:
                tell(method, self)

        return _never_compile(call)

    graph: Any = torch.cuda.CUDAGraph
    graph.capture_end = then_tell(graph.capture_end, watcher.graph_captured)
    graph.replay = then_tell(graph.replay, watcher.graph_replayed)


def _wrap_loaders(watcher: Watcher, tell: Function) -> None:
    """A trace can miss the wait for workers, because they catch up while the profiler starts."""
    batches: Any = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
    original = batches.__next__

    @wraps(original)
    def next_batch(self: Any) -> Any:
        start = time.perf_counter_ns()
        batch = original(self)
        tell(watcher.batch_loaded, self._num_workers, (time.perf_counter_ns() - start) / 1000)
        return batch

    batches.__next__ = _never_compile(next_batch)


def _wrap_profilers(watcher: Watcher, tell: Function) -> None:
    """Every profiler of torch's goes through this class."""
    profile: Any = torch.autograd.profiler.profile
    prepare, export = profile._prepare_trace, profile.export_chrome_trace

    @wraps(prepare)
    def prepare_trace(self: Any) -> Any:
        tell(watcher.profiler_begins, self)
        return prepare(self)

    @wraps(export)
    def export_chrome_trace(self: Any, path: str, *arguments: Any, **keywords: Any) -> Any:
        result = export(self, path, *arguments, **keywords)
        tell(watcher.profiler_exported, self, path)
        return result

    profile._prepare_trace, profile.export_chrome_trace = prepare_trace, export_chrome_trace


def _never_compile(function: Function, *, with_callees: bool = False) -> Function:
    """`torch.compile` would otherwise take it for the script's own code. `torch.compiler.disable` is far slower."""
    action: Any = eval_frame._FrameAction
    strategy = eval_frame._FrameExecStrategy(action.SKIP, action.SKIP if with_callees else action.DEFAULT)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function
