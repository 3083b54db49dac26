"""Finds the steps of a script, times each, and records those that the plan chooses."""

import os
import shutil
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from itertools import chain
from typing import Any

import torch

from reportgen.capture import devices
from reportgen.capture.clock import StepClock
from reportgen.capture.compiles import CompileLog
from reportgen.capture.profiler import StepProfiler, is_profiling, rank_and_world_size
from reportgen.run.journal import WORKERS, Journal
from reportgen.run.plan import LATEST_FIRST_STEP, Plan

# Asking for the memory and writing the journal take up to 0.5 ms, which is little beside this.
_SECONDS_BETWEEN_ENTRIES = 0.25
_STEPS_WITH_HISTORY_AT_START = 2
_STEPS_WITH_HISTORY_AFTER_TRACE = 3
_STEPS_FOR_LEARNING_RATE = 3
_STEPS_FOR_USUAL_PASSES = 8
_MOST_CALLS_IN_A_STEP = 16


class StepEnds:
    """Several optimisers, or several models, take turns in one step. It ends with the one that joined last."""

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._last, self._calls = 0, 0

    def ends_step(self, actor: object) -> bool:
        self._calls += 1
        if id(actor) not in self._known or self._calls > _MOST_CALLS_IN_A_STEP + len(self._known):
            self._known[id(actor)] = actor
            self._last = id(actor)
        if id(actor) != self._last:
            return False
        self._calls = 0
        return True

    @property
    def actors(self) -> int:
        return len(self._known)


class Watcher:
    def __init__(self, journal: Journal) -> None:
        self.is_watching = True
        self._journal, self._compile_log, self._history = journal, CompileLog(), devices.MemoryHistory()
        self.trains = self.is_in_module = False
        self._profiler: StepProfiler | None = None
        self._is_starting_profiler = self._has_snapshot = False
        self._scripts_profiler: Any = None
        self._model: weakref.ref[torch.nn.Module] | None = None
        self._captured: list[weakref.ref[object]] = []
        self._graphs: weakref.WeakKeyDictionary[object, list[weakref.ref[object]]] = (
            weakref.WeakKeyDictionary()
        )
        self._begin()
        # A worker of a data loader is a copy of this process, and has no steps.
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_watching", False))

    def _begin(self) -> None:
        self._ends, self._steps, self._next_entry = StepEnds(), 0, 0.0
        self._clock: StepClock[tuple[int, str, float]] | None = None
        self._plan: Plan | None = None
        self._conditions: dict[str, Any] = {}
        self._history_until = _STEPS_WITH_HISTORY_AT_START
        self._passes, self._wait_us = 0, 0.0
        self._earlier_passes: deque[int] = deque(maxlen=_STEPS_FOR_USUAL_PASSES)
        self._has_seen_profiler = self._is_spoilt = self._has_captured = False
        self._unprofiled_us: list[float] = []

    def optimizer_made(self) -> None:
        """From now on only optimisers end steps. Earlier calls of the model were an evaluation."""
        if not self.trains:
            self.trains = True
            self._stop_profiler()
            self._begin()

    def module_begins(
        self, module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        if self.trains and not torch.is_grad_enabled() and self._is_model(module):
            self._passes += 1
            if self._profiler and self._has_validated and not devices.is_capturing_graph():
                self._end_trace(step_is_done=False)
        elif not self._clock and self._is_model(module) and not devices.is_capturing_graph():
            self._history.start()
            self._clock = StepClock()
            tensors = (each for each in chain(arguments, keywords.values()) if isinstance(each, torch.Tensor))
            if (batch := next(tensors, None)) is not None and batch.dim() and not batch.is_nested:
                self._conditions["batch size"] = batch.shape[0]

    def module_ended(self, module: torch.nn.Module) -> None:
        # A data loader's worker that was not forked can call a model too, such as a feature extractor.
        if self._is_model(module) and not torch.utils.data.get_worker_info():
            self._acted(module)

    def optimizer_stepped(self, optimizer: torch.optim.Optimizer) -> None:
        if self._steps < _STEPS_FOR_LEARNING_RATE and optimizer.param_groups:
            self._note_settings(optimizer)
        self._acted(optimizer)

    def batch_loaded(self, workers: int, wait_us: float) -> None:
        # A thread that fetches ahead holds up no step.
        if threading.current_thread() is threading.main_thread():
            self._wait_us += wait_us
            self._conditions[WORKERS] = workers

    def graph_captured(self, graph: object) -> None:
        """Like a compile, a capture that holds a step starts the settling anew."""
        self._graphs[graph], self._captured = self._captured, []
        if self._graphs[graph] and self._plan:
            if self._profiler:
                self._end_trace(step_is_done=False)
            self._has_captured = True

    def graph_replayed(self, graph: object) -> None:
        for reference in self._graphs.get(graph, ()):
            if (actor := reference()) is not None:
                self._acted(actor)

    def profiler_begins(self, profiler: Any) -> None:
        """torch allows one profiler, and the script's own comes first."""
        if not self._is_starting_profiler:
            if self._profiler:
                self._end_trace(step_is_done=False)
            self._scripts_profiler, self._has_seen_profiler = profiler, False

    def profiler_exported(self, profiler: Any, path: str) -> None:
        if profiler is not self._scripts_profiler:
            return
        self._scripts_profiler = None
        # A library may profile one kernel. A trace of the job holds the end of a step.
        if self._has_seen_profiler or not self._steps:
            target = self._journal.file("script.json")
            if os.fspath(path) != str(target):
                shutil.copyfile(path, target)
            times = self._plan.recent_us if self._plan else []
            self._journal.write(trace={"file": target.name, "is_scripts": True, "unprofiled_us": times})

    def end(self, error: BaseException | None) -> None:
        self._write_entry(is_last=True)
        self._note_compiles(self._steps + 1)
        # Without a history, the last state has no lines and no cause. Then the earlier snapshot says more.
        if devices.is_out_of_memory(error) and (devices.has_history() or not self._has_snapshot):
            self._write_snapshot(has_failure=devices.has_history())
        if self._profiler:
            self._end_trace(step_is_done=False)
        elif self._scripts_profiler and self._scripts_profiler.kineto_results and not is_profiling():
            self._scripts_profiler.export_chrome_trace(str(self._journal.file("script.json")))
        self._history.stop()
        self.is_watching = False

    def give_up(self, error: Exception) -> None:
        self.is_watching = False
        # A kernel of the script has failed. Ours was only the next call, and the script's next will fail too.
        if not isinstance(error, torch.AcceleratorError):
            self._journal.write(fault=f"{type(error).__name__}: {error}")
        with suppress(Exception):
            self._stop_profiler()
        with suppress(Exception):
            self._history.stop()

    def _acted(self, actor: object) -> None:
        # While a CUDA graph is captured nothing runs, and an event or a wait would spoil the capture.
        if devices.is_capturing_graph():
            self._captured.append(weakref.ref(actor))
            return
        actors = self._ends.actors
        ends_step, has_joined = self._ends.ends_step(actor), self._ends.actors > actors
        # The first step goes on while others join.
        if ends_step and not (self._steps == 1 and has_joined):
            self._end_step()
        elif self._steps == 1 and self._clock and has_joined:
            self._clock.restart()
        if has_joined:
            # The steps so far were only parts of one, such as the turns of a critic.
            self._earlier_passes.clear()

    def _end_step(self) -> None:
        self._steps = step = self._steps + 1
        self._clock = clock = self._clock or StepClock()
        self._plan = plan = self._plan or self._first_plan()
        has_compiled, self._has_captured = self._note_compiles(step) or self._has_captured, False
        if has_compiled:
            plan.compiled(step)
        clock.end_step((step, self._kind_of_step(has_compiled), self._wait_us))
        if step > 1:
            self._earlier_passes.append(self._passes)
        self._passes, self._wait_us = 0, 0.0
        if plan.needs_times(step):
            devices.synchronize()
        if not self._profiler and (step < LATEST_FIRST_STEP or time.monotonic() > self._next_entry):
            self._write_entry()
            clock.restart()
        if self._profiler and plan.next:
            if step + 1 < plan.next.first_step + self._journal.steps:
                self._profiler.step()
                return
            self._end_trace(step_is_done=True)
        elif self._history.is_on and step >= self._history_until:
            # The replays of a CUDA graph allocate nothing, so there is no history.
            if step > _STEPS_WITH_HISTORY_AT_START and not any(self._graphs.values()):
                self._write_snapshot()
            self._history.stop()
            clock.restart()
        if not self._history.is_on:
            self._follow(plan)

    @property
    def _has_validated(self) -> bool:
        """A teacher runs without gradients in every step. Passes beyond those are validation."""
        return self._passes > min(self._earlier_passes, default=self._passes)

    def _kind_of_step(self, has_compiled: bool) -> str:
        is_profiled = is_profiling()
        if is_profiled and not self._profiler and self._plan and self._scripts_profiler:
            self._has_seen_profiler = True
            self._plan.needs_no_trace()
        if self._steps == 1 or has_compiled:
            return "compile" if has_compiled else "first"
        if is_profiled or self._history.is_on or self._is_spoilt:
            self._is_spoilt = False
            return "recorded"
        return "validation" if self._has_validated else "plain"

    def _follow(self, plan: Plan) -> None:
        plan.update(self._steps)
        if not plan.next or plan.next.first_step > self._steps + 1 or is_profiling():
            return
        if plan.next.is_stop:
            self._journal.write(is_stopped=True)
            raise SystemExit(0)
        # A profiler must be stopped by the thread that started it, which at exit is the main one.
        if threading.current_thread() is threading.main_thread():
            devices.synchronize()
            self._write_entry()
            self._is_starting_profiler = True
            self._profiler = StepProfiler(self._steps + 1, {}, is_quiet=True)
            self._is_starting_profiler = False
            self._unprofiled_us = plan.recent_us
            assert self._clock
            self._clock.restart()

    def _end_trace(self, *, step_is_done: bool) -> None:
        profiler, plan = self._profiler, self._plan
        assert profiler and plan and plan.next and self._clock
        self._stop_profiler(step_is_done=step_is_done)
        decision, last = plan.next, profiler.number - (not step_is_done)
        is_baselines = plan.traced(last, is_whole=step_is_done)
        if profiler.steps_done:
            profiler.export(path := self._journal.file(f"{decision.first_step}.json"))
            trace = {"file": path.name, "first": last - profiler.steps_done + 1, "last": last}
            unfinished = None if step_is_done else profiler.number
            timing = {"is_settled": decision.is_settled, "unprofiled_us": self._unprofiled_us}
            self._journal.write(
                trace=trace | timing | {"unfinished_step": unfinished, "is_baselines": is_baselines}
            )
        if step_is_done:
            self._write_entry()
            self._history.start()
            self._history_until = self._steps + _STEPS_WITH_HISTORY_AFTER_TRACE
            self._clock.restart()
        else:
            self._is_spoilt = True

    def _stop_profiler(self, *, step_is_done: bool = False) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler:
            profiler.stop(step_is_done=step_is_done)

    def _first_plan(self) -> Plan:
        rank, ranks = rank_and_world_size()
        steps_by = "optimizer" if self.trains else "module"
        self._journal.write(
            begin={"rank": rank, "ranks": ranks, "steps_by": steps_by, "torch": torch.__version__}
        )
        local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or ranks)
        journal = self._journal
        stem = journal.folder / steps_by
        return Plan(stem, ranks, local_ranks, journal.steps, journal.baselines, stop=journal.stop)

    def _write_entry(self, *, is_last: bool = False) -> None:
        if not (self._clock and self._plan):
            return
        times = self._clock.rest() if is_last else self._clock.finished()
        steps = [(step, kind, round(us, 1), round(wait_us)) for (step, kind, wait_us), us in times]
        for step, kind, us, _ in steps:
            if kind == "plain":
                self._plan.timed(step, us)
        conditions = self._conditions if self._steps <= _STEPS_FOR_LEARNING_RATE else {}
        self._journal.write(
            steps=steps, memory=[self._steps, *devices.memory_in_use()], conditions=conditions
        )
        self._next_entry = time.monotonic() + _SECONDS_BETWEEN_ENTRIES

    def _note_compiles(self, step: int) -> bool:
        if news := self._compile_log.news(step):
            self._journal.write(compiles=news)
        return bool(news)

    def _note_settings(self, optimizer: torch.optim.Optimizer) -> None:
        group = optimizer.param_groups[0]
        # A scheduler keeps the rate that the user gave as `initial_lr`. A warm-up by hand starts at 0.
        rate = group.get("initial_lr", group.get("lr"))
        self._conditions.setdefault("optimizer", type(optimizer).__name__)
        if isinstance(rate, int | float):
            self._conditions["learning rate"] = max(rate, self._conditions.get("learning rate", 0))
        if isinstance(decay := group.get("weight_decay"), int | float):
            self._conditions.setdefault("weight decay", decay)

    def _write_snapshot(self, *, has_failure: bool = False) -> None:
        if devices.write_snapshot(path := self._journal.file("pickle")):
            self._has_snapshot = True
            self._journal.write(snapshot=path.name, rank=rank_and_world_size()[0], has_failure=has_failure)

    def _is_model(self, module: torch.nn.Module) -> bool:
        """A loss or a transform is a module too, but has no weights."""
        if self._model and self._model() is module:
            return True
        if next(module.parameters(), None) is None:
            return False
        self._model = weakref.ref(module)
        return True
