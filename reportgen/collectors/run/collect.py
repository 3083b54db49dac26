"""From the log of a run to its metrics, curves and findings."""

import re
import shlex
import signal
from collections.abc import Iterator
from itertools import chain, islice
from statistics import fmean, median
from typing import get_args

import msgspec

from reportgen.collector import Collected, Job, Sampled
from reportgen.collectors.run import RunOptions
from reportgen.collectors.run.facts import RankSteps, RunFacts, Steps
from reportgen.collectors.run.log import Kind, RankLog, RunLog
from reportgen.core.decoding import as_utf8
from reportgen.core.redaction import with_short_source_paths
from reportgen.core.text import code, one_line
from reportgen.core.units import counted, human
from reportgen.errors import InputError
from reportgen.model import Curve, Finding

_MOST_CONDITIONS = 100
_MOST_RANKS = 64
_OUT_OF_MEMORY = ("OutOfMemoryError", "MemoryError")
_KILLED = -9
_LEAST_STALL_SHARE, _LEAST_STALL_US = 0.2, 2000
_STEPS_TO_SET_UP = 2
_LEAST_LEAK_SHARE = 0.05
_WORD = re.compile(r"\w")


def collect(options: RunOptions, job: Job) -> Collected[RunFacts]:
    log = _read(job)
    first = log.ranks[0] if log.ranks else RankLog(0, (), ())
    plain, ranks = first.paces_us, list(map(_rank_steps, log.ranks))
    device = first.memory[-1][1] if first.memory else ""
    peak = max((each.peak_bytes or 0 for each in ranks), default=0)
    trace = log.trace
    facts = RunFacts(
        command=one_line(shlex.join(log.command)),
        ending=_ending(log, len(first.steps)),
        duration_us=log.duration_us,
        steps_by=log.steps_by,
        kinds=tuple(
            Steps(kind, len(times), round(median(times), 1), round(sum(times), 1))
            for kind in get_args(Kind)
            if (times := first.times_us(kind))
        ),
        ranks=tuple(ranks[:_MOST_RANKS]),
        traced=(trace.first, trace.last) if trace and trace.first and trace.last else None,
        memory_of=device,
    )
    timed = [(step, us) for step, kind, us in first.steps if kind != "recorded"]
    in_use = {step: size for step, kind, size, _ in first.memory if kind == device and size}
    curves = {
        "step_pace_us": _curve("Step time", "us", dict(timed)),
        "peak_memory_bytes": _curve("Memory in use", "bytes", in_use),
    }
    return Collected(
        facts,
        metrics={
            "step_pace_us": Sampled.median_of(plain) if plain else None,
            # The step at which `--stop` ends a run is a matter of chance.
            "steps": None if log.is_stopped else len(first.steps),
            # The process's own memory includes the profiler's, so only a GPU's is a metric.
            "peak_memory_bytes": peak if device == "cuda" else None,
        },
        findings=list(_findings(log, facts, len(first.steps))),
        # Whether the times settle is partly chance, and a run that follows its baseline does not ask.
        lingering=["run.unsettled"],
        conditions={
            one_line(name, 100): one_line(value, 200)
            for name, value in list(log.conditions.items())[:_MOST_CONDITIONS]
        },
        curves={name: curve for name, curve in curves.items() if curve.x},
    )


def _read(job: Job) -> RunLog:
    path, name = job.files[0], job.name(job.files[0])
    job.limits.check("loaded_bytes", path.stat().st_size, f"{name}: its size")
    try:
        return msgspec.json.decode(as_utf8(path.read_bytes()), type=RunLog)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{name}: not the log of a run ({error}); give what `reportgen run --keep` wrote"
        ) from None


def _unseen_stall(rank: RankLog) -> Iterator[Finding]:
    if not (waits := rank.by_round(rank.waited_us("plain"))):
        return
    wait, pace = median(waits), median(rank.paces_us)
    if wait - fmean(rank.waited_us("recorded") or [0]) > max(_LEAST_STALL_SHARE * pace, _LEAST_STALL_US):
        message = (
            f"The loop waits {human(wait, 'us')} of a step of {human(pace, 'us')} for the DataLoader's "
            f"{counted(rank.workers, 'worker')}. The trace shows less, because batches were ready in advance."
        )
        remedy = "Raise `num_workers` as far as there are free cores, or make each sample cheaper to load."
        yield Finding("warning", "run.input_stall", "DataLoader", message, remedy, "ending")


def _rank_steps(rank: RankLog) -> RankSteps:
    plain = rank.paces_us
    peak = max((peak for _, device, _, peak in rank.memory if device == rank.memory[-1][1]), default=None)
    return RankSteps(rank.rank, len(rank.steps), round(median(plain), 1) if plain else None, peak or None)


def _curve(label: str, unit: str, values: dict[int, float] | dict[int, int]) -> Curve:
    return Curve(label, unit, "step", tuple(values), tuple(values.values()))


def _ending(log: RunLog, steps: int) -> str:
    when = f"after {counted(steps, 'step')}" if steps else "before its first step ended"
    if crash := log.crash:
        who = f"Rank {crash.rank}" if crash.rank is not None and len(log.ranks) > 1 else "The script"
        what = "ran out of memory" if crash.error in _OUT_OF_MEMORY else "crashed"
        what = "was interrupted" if crash.error == "KeyboardInterrupt" else what
        place = f", at {code(with_short_source_paths(crash.place), 200)}" if crash.place else ""
        said = with_short_source_paths(next(filter(_WORD.search, crash.message.splitlines()), "").strip())
        return f"{who} {what} {when}{place}: {code(f'{crash.error}: {said}' if said else crash.error, 400)}."
    if log.exit_code < 0:
        name = next((each.name for each in signal.Signals if each == -log.exit_code), -log.exit_code)
        why = " The system does that when it runs out of memory." if log.exit_code == _KILLED else ""
        # It could not write down its last steps.
        when = f"after at least {counted(steps, 'step')}" if steps else when
        return f"The script was killed by {name} {when}.{why}"
    if log.exit_code:
        return f"The script failed with exit code {log.exit_code} {when}."
    return f"`--stop` ended the script {when}." if log.is_stopped else "The script ran to its end."


def _after_failure(log: RunLog) -> str:
    error, failed = (log.crash.error, log.crash.rank) if log.crash else ("", None)
    if error == "AcceleratorError":
        return "A GPU reports an error late, so the cause may be an earlier line. `CUDA_LAUNCH_BLOCKING=1` shows it."
    if log.exit_code != _KILLED and error not in _OUT_OF_MEMORY:
        return "See the script's own output."
    if log.is_explained:
        return ""
    rank = next((each for each in log.ranks if failed in (None, each.rank)), RankLog(0, (), ()))
    # The first steps make the optimizer's state, and the last entry is from the middle of the failed step.
    device = "cuda" if error == "OutOfMemoryError" else "host"
    between = {
        step: size for step, kind, size, _ in rank.memory[:-1] if step > _STEPS_TO_SET_UP and kind == device
    }
    if not between:
        return (
            "Lower the batch size, or checkpoint activations. If the weights alone do not fit, use 16 bits."
        )
    # The host's memory rises once, at the trace, so a leak must show in both halves of the run.
    first, last = min(between), max(between)
    start, end = between[first], between[last]
    middle = between[min(between, key=lambda step: abs(2 * step - first - last))]
    if min(middle - start, end - middle) > _LEAST_LEAK_SHARE * max(rank.memory[-1][3], end, 0):
        return (
            f"Find the leak: what stays from step to step grew from {human(start, 'bytes')} to {human(end, 'bytes')}, "
            f"or {human((end - start) / (last - first), 'bytes')} a step. A smaller batch would only fail later."
        )
    return (
        "The steps before it fitted, so find what this one does differently: cap the length of a batch, and evaluate "
        "under `torch.no_grad()`."
        + (device == "cuda")
        * " If the error says that much is reserved but unallocated, set "
        "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
    )


def _findings(log: RunLog, facts: RunFacts, steps: int) -> Iterator[Finding]:
    if log.exit_code:
        yield Finding("error", "run.crashed", "script", facts.ending, _after_failure(log), "ending")
    for fault in log.faults[:1]:
        message = f"reportgen stopped watching, so later steps are missing: {code(fault, 300)}."
        remedy = "The script was not affected. Use `reportgen.record` in the loop instead."
        yield Finding("warning", "run.fault", "reportgen", message, remedy, "ending")
    # Any rank that waits holds up the others.
    yield from islice(chain.from_iterable(map(_unseen_stall, log.ranks)), 1)
    if not (log.trace or log.exit_code or log.faults):
        if steps:
            message = f"None of the run's {counted(steps, 'step')} was recorded."
            remedy = "Run 20 steps or more, on the main thread."
        else:
            message = "No step was seen: no optimiser stepped, and no model was called without one."
            remedy = "Check that the script runs torch. If it does, use `reportgen.record` in its loop."
        yield Finding("warning", "run.no_trace", "trace", message, remedy, "ending")
    if log.trace and not log.trace.is_settled:
        message = (
            "The step time had not settled when the trace was recorded, so those steps may not be typical."
        )
        yield Finding(
            "info", "run.unsettled", "trace", message, "Run more steps.", "ending", completeness=True
        )
