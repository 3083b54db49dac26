"""Compares the estimate with a real run and a real compiler. If either fails, the section is still built."""

from functools import partial
from statistics import median, stdev

import torch
from msgspec.structs import replace

from reportgen.collector import Job
from reportgen.collectors.fusion.analyse import Analysis
from reportgen.collectors.fusion.eager.blame import blame, quietly
from reportgen.collectors.fusion.facts import STRATEGIES, Compiled, FusionFacts, Measurement
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.prediction import agreement, as_kernels, holders_of
from reportgen.collectors.fusion.replay import RUNS, operator_times_us, replay_of, require_memory
from reportgen.core.text import one_line
from reportgen.core.units import counted
from reportgen.errors import InputError
from reportgen.model import Finding


def checked_against_runs(
    facts: FusionFacts, analysis: Analysis, options: FusionOptions, job: Job
) -> tuple[FusionFacts, list[Finding]]:
    checks, failures = {"measure": _measured, "inductor": _compiled}, []
    for option in filter(partial(getattr, options), checks):
        job.progress(f"running `{option}`")
        try:
            with quietly():
                facts = checks[option](facts, analysis, _device(options.device))
        except Exception as error:
            why = str(error) if isinstance(error, InputError) else blame(error, job.name)
            message = f"`{option}` gave no result on `{one_line(options.device, 40)}`: {why}."
            remedy = f"The estimates are still valid. Change `device`, the model or its inputs, or remove `{option}`."
            code = f"fusion.{option}_failed"
            failures.append(
                Finding("error", code, "model", message, remedy, evidence="no-result", about=(option,))
            )
    return facts, failures


def _device(name: str) -> torch.device:
    device = torch.device(name)
    present = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if device.type != "cpu" and (present is None or present.type != device.type):
        raise InputError("this machine, or this build of torch, has no such device")
    return device


def _device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def _measured(facts: FusionFacts, analysis: Analysis, device: torch.device) -> FusionFacts:
    replay = replay_of(analysis.trace, analysis.flow.positions, device)
    require_memory(replay, max(operator.size_bytes for operator in facts.graph.operators), device)
    times = operator_times_us(replay, device)
    totals = [sum(run) for run in zip(*times.values(), strict=True)]
    if not any(totals):
        raise InputError("the profiler recorded no time on that device")
    operators = tuple(
        replace(operator, measured_us=round(median(times[index]), 3), spread_us=round(stdev(times[index]), 3))
        for index, operator in enumerate(facts.graph.operators)
    )
    threads = f", {counted(torch.get_num_threads(), 'thread')}" if device.type == "cpu" else ""
    measurement = Measurement(_device_name(device) + threads, RUNS, median(totals), stdev(totals))
    return replace(facts, graph=replace(facts.graph, operators=operators), measurement=measurement)


def _compiled(facts: FusionFacts, analysis: Analysis, device: torch.device) -> FusionFacts:
    # Importing Inductor takes seconds.
    from reportgen.collectors.fusion.inductor import compiled_kernels

    kernels = compiled_kernels(replay_of(analysis.trace, analysis.flow.positions, device), device)
    held = holders_of(kernels)
    operators = tuple(
        replace(operator, kernels=tuple(held.get(index, ())))
        for index, operator in enumerate(facts.graph.operators)
    )
    predictions = {each: as_kernels(analysis.groups(each)) for each in STRATEGIES}
    predictions["compile"] = holders_of(analysis.kernels)
    if facts.edited:
        predictions[facts.strategy] = as_kernels(facts.subgraphs)
    compiled = Compiled(
        device=_device_name(device),
        kernels=len(kernels),
        library_calls=sum(kernel.library for kernel in kernels),
        unplaced_operators=len(operators) - len(held),
        agreements=tuple(agreement(name, analysis.flow, each, held) for name, each in predictions.items()),
    )
    return replace(facts, graph=replace(facts.graph, operators=operators), compiled=compiled)
