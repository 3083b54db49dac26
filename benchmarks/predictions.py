"""Predicted against measured gain, on workloads whose fixes were timed on a GPU without a profiler.

    python -m benchmarks.predictions [FOLDER]            the score, and the score with each workload left out
    python -m benchmarks.predictions [FOLDER] --all      also every prediction
    python -m benchmarks.predictions [FOLDER] --rates    the figures of `roofline/rates.py`, measured again

FOLDER holds `expected_gains.json`, a trace `NAME.json.gz` of each workload, and `NAME.ACTION.json.gz` after some
actions. To leave a workload out, the rates are measured on all the others, and it is predicted with those.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from reportgen.collector import Job
from reportgen.collectors.kineto.diagnoses.products import unaligned_size
from reportgen.collectors.kineto.job import collect
from reportgen.collectors.kineto.job.pricing import replayed_steps
from reportgen.collectors.kineto.model import RankModel, Source
from reportgen.collectors.kineto.model.steps import Hints
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.read import read_trace
from reportgen.collectors.kineto.tables.rooflines import MULTIPLYING
from reportgen.core.limits import Limits
from reportgen.roofline import rates

FOLDER = Path(__file__).parents[2] / "shared/data/kineto/h100"
LARGE, POINTS, BEST_ENOUGH = 10, 5, 0.8
SHORTEST_NS = 20_000
"""A shorter kernel is mostly its start, or reads from the cache."""
UNMEASURED = rates.Rate(0.5, 0.5)
"""For a kind of kernel that only the workload left out has."""


class Workload(NamedTuple):
    name: str
    path: Path
    step_us: float
    gains: dict[str, float]


def workloads(folder):
    cases = json.loads((folder / "expected_gains.json").read_bytes())["cases"]
    return [
        Workload(
            each["name"],
            folder / each["section"]["path"],
            float(each["section"]["unprofiled_step"].split()[0]),
            each["gains"],
        )
        for each in cases
    ]


def predict(workload):
    options = KinetoOptions(path=(workload.path.name,), unprofiled_step=workload.step_us)
    found = collect(options, Job(workload.path.parent, [workload.path]))
    return {each.action: each.percent for each in found.opportunities}


def is_right(predicted, measured):
    if measured >= LARGE:
        return abs(predicted - measured) <= max(POINTS, measured / 5)
    return not predicted or predicted <= measured + POINTS


def score(results):
    """From pairs of a workload and its predictions, to how many are right and how many there are."""
    right, count = Counter(), Counter()
    for workload, predicted in results:
        for action, measured in workload.gains.items():
            size = "large gains" if measured >= LARGE else "small gains"
            count[size] += 1
            right[size] += is_right(predicted.get(action, 0), measured)
        if (best := max(workload.gains.values())) > 0:
            first = max(workload.gains, key=lambda action: predicted.get(action, 0))
            count["best action first"] += 1
            right["best action first"] += workload.gains[first] >= BEST_ENOUGH * best
    return {name: (right[name], count[name]) for name in ("large gains", "small gains", "best action first")}


def steps_of(path):
    trace, source = read_trace(path, path.name, Limits()), Source(path.name, "", 0, "", (0, 0), 0)
    return replayed_steps(RankModel(trace, source, Hints(), KinetoOptions(path=(path.name,)), {}))


def kernel_of(operation):
    """The row of the table that an operation measures. None for one in a slow case, such as channels first."""
    variant, name, cost = operation.variant, operation.variant.name, operation.variant.cost
    args, precision = cost.call.args, variant.precision
    if name.startswith("triton_"):
        return "compiled"
    if name.startswith(("aten::_fused_adam", "aten::_foreach")):
        return "list_operator" if "_foreach" in name else "fused_optimizer"
    if variant.kind == "attention":
        return rates.attention_kernel(precision, bool(args.get("dropout_p")), bool(args.get("bias")))
    if variant.kind == "product":
        return (
            "unaligned_product" if unaligned_size(cost, precision) else rates.kernel_of("matmul", precision)
        )
    if variant.kind == "convolution" or "native_batch_norm" in name:
        image = args["input"]
        if len(image.shape) != 4 or image.strides[1] != 1 or image.shape[1] % 8:
            return None
        if variant.kind == "convolution":
            return (
                "depthwise_convolution"
                if args["weight"].shape[1] == 1
                else rates.kernel_of("convolution", precision)
            )
        return "batch_norm" if cost.kind == "batch_norm" else "batch_statistics"
    if (
        name == "aten::copy_"
        and len(args["self"].shape) == 4
        and args["src"].strides[1] == 1 != args["self"].strides[1]
    ):
        return "transposing"
    return rates.kernel_of(cost.kind, precision)


def kernel_times(steps):
    """Each kernel, its time in one step, and how much faster it was than the table says, apart from its start."""
    for each in steps.sequence:
        if each.time >= SHORTEST_NS and (cost := each.variant.cost) and (kernel := kernel_of(each)):
            flops = 2 * cost.macs / (2 if cost.call.args.get("is_causal") else 1)
            precision = "float32" if "depthwise" in kernel else each.variant.precision
            start = steps.realistic(kernel, 0)
            given = steps.realistic(kernel, cost.size_bytes, flops, precision)
            yield kernel, each.time / steps.length, (given - start) / (each.time - start)


def host_time(steps):
    """For the model in one step: its operations, the host's time inside libraries' calls, and its other time."""
    model = [each for each in steps.sequence if not each.at.optimizer]
    working, host = steps.schedule.dispatch - steps.schedule.waits.blocked, steps.run.trace.host
    whole = working.within(steps.turns[:-1], steps.turns[1:])[[each.position for each in model]].sum()
    rows = steps.rank.operations.row[
        steps.rows[[each.position for each in model if each.variant.kind in MULTIPLYING]]
    ]
    kept = working.within(host.start[rows], host.end[rows]).sum()
    return len(model) / steps.length, kept / steps.length, (whole - kept) / steps.length


def measure(workload):
    """What its traces say on the kernels' rates, and on the host's."""
    paths = {
        action: workload.path.with_name(f"{workload.name}.{action}.json.gz") for action in workload.gains
    }
    traces = {"": steps_of(workload.path)} | {
        action: steps_of(path) for action, path in paths.items() if path.exists()
    }
    kernels, host = [], defaultdict(list)
    calls, kept, rest = host_time(traces[""])
    for action, steps in traces.items():
        kernels += kernel_times(steps)
        real = 1000 * workload.step_us * (1 - workload.gains.get(action, 0) / 100) * steps.length
        is_host_bound = real > 1.3 * sum(each.time for each in steps.sequence)
        waits = steps.loading.total or steps.schedule.waits.blocked.total > real / 20
        if is_host_bound and not waits and action != "compile":
            host["unprofiled"].append(1 - (steps.host.total - real) / steps.schedule.dispatch.total)
        if action in ("compile", "mixed_precision"):
            calls_after, kept_after, rest_after = host_time(steps)
            if action == "compile":
                mode = "training" if any(each.at.is_backward for each in steps.sequence) else "inference"
                host[f"compiled_{mode}"].append(
                    (kept_after + rest_after - kept) / calls_after / (rest / calls)
                )
            else:
                added = (kept_after + rest_after - kept - rest) / (calls_after - calls)
                host["cast"].append(added / ((kept + rest) / calls))
    return kernels, host


def calibrated(measurements):
    """A rate keeps the proportion of its two figures, and is scaled to the median of its kernels, weighted by time.

    What an action leaves of the host's time scatters widely, so the upper quartile is taken, which promises less.
    """
    kernels, host = dict.fromkeys(rates.RATES, UNMEASURED), {}
    for kernel, rate in rates.RATES.items():
        if found := [
            (speed, time) for times, _ in measurements for name, time, speed in times if name == kernel
        ]:
            speeds, times = np.array(sorted(found)).T
            median = speeds[np.searchsorted(times.cumsum(), times.sum() / 2)]
            kernels[kernel] = rates.Rate(rate.compute * median, rate.memory * median)
    for name in rates.HOST:
        host[name] = np.percentile([value for _, each in measurements for value in each[name]] or [1], 75)
    return kernels, host


def left_out(every, measurements):
    for workload in every:
        kernels, host = calibrated([each for name, each in measurements.items() if name != workload.name])
        with patch.dict(rates.RATES, kernels), patch.dict(rates.HOST, host):
            predicted = predict(workload)
        yield workload, predicted


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--rates", action="store_true")
    arguments = parser.parse_args()
    every = workloads(arguments.folder)
    measurements = {each.name: measure(each) for each in every}
    if arguments.rates:
        kernels, host = calibrated(list(measurements.values()))
        print(
            *(
                f"{name}: {min(rate.compute, 1):.2f}, {min(rate.memory, 1):.2f}"
                for name, rate in kernels.items()
            ),
            sep="\n",
        )
        print(*(f"host, {name}: {value:.2f}" for name, value in host.items()), sep="\n")
        return
    shipped, unseen = [(each, predict(each)) for each in every], list(left_out(every, measurements))
    print("| workload | action | measured | predicted | left out |\n|---|---|---|---|---|")
    for (workload, predicted), (_, without) in zip(shipped, unseen, strict=True):
        for action, measured in workload.gains.items():
            figures = [each.get(action, 0) for each in (predicted, without)]
            if arguments.all or not all(is_right(each, measured) for each in figures):
                shown = (f"{each:.1f}%{'' if is_right(each, measured) else ', a miss'}" for each in figures)
                print(f"| {workload.name} | {action} | {measured}% | {' | '.join(shown)} |")
    print("\n| right | with all workloads | with each left out |\n|---|---|---|")
    for (name, (right, count)), (others, _) in zip(
        score(shipped).items(), score(unseen).values(), strict=True
    ):
        print(f"| {name} | {right} of {count} | {others} of {count} |")


if __name__ == "__main__":
    main()
