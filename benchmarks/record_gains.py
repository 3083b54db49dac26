"""Times each action on the workloads of `benchmarks.workloads`, on a GPU, for `benchmarks.predictions` to score.

    python -m benchmarks.record_gains FOLDER [SET or WORKLOAD ...]

Each workload has a process. They all warm up and compile at once, and then have the GPU in turn. An action is the
line that the report prints. It is timed alone, before any profiler has run in that process.
"""

import json
import multiprocessing
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from statistics import median
from threading import BrokenBarrierError

import torch
from torch.utils.data import DataLoader, Dataset

import reportgen
from benchmarks.workloads import SETS

DEVICE = "cuda" if torch.backends.cuda.is_built() else "cpu"
TURNS, SECONDS_A_TURN, SECONDS_TO_WARM_UP = 5, 0.08, 150
ACTIONS = {
    "compile": {"compiled": True},
    "cuda_graph": {"graph": True},
    "fused_attention": {"attention": "sdpa"},
    "channels_last": {"channels_last": True},
    "mixed_precision": {"precision": "autocast"},
    "tf32": {"tf32": True},
    "pad_sizes": {"padded": True},
    "fused_optimizer": {"form": "fused"},
    "no_checkpointing": {"checkpointed": False},
    "remove_syncs": {"logs": "tensors"},
    "pin_memory": {"feed": "pinned"},
    "loader_workers": {"feed": "workers"},
}


class Samples(Dataset):
    def __init__(self, like):
        self.shape, self.dtype = like.shape[1:], like.dtype

    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return torch.rand(self.shape).sub(0.5).mul(2).to(self.dtype)


def batches(batch, feed):
    if feed in ("loader", "workers"):
        workers = 8 if feed == "workers" else 0
        for each in DataLoader(Samples(batch), len(batch), num_workers=workers, pin_memory=True):
            yield each.to(DEVICE, non_blocking=True)
    kept = {"pageable": batch.cpu, "pinned": lambda: batch.cpu().pin_memory()}.get(feed, lambda: batch)()
    while True:
        yield kept.to(DEVICE, non_blocking=feed == "pinned")


def step_of(job):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, batch, forward = job.build(job)
    model.train(bool(job.optimizer))
    if job.precision in ("bfloat16", "float16"):
        model.to(dtype := getattr(torch, job.precision))
        batch = batch.to(dtype) if batch.is_floating_point() else batch
    if job.channels_last:
        model.to(memory_format=torch.channels_last)
    if job.checkpointed:
        model.gradient_checkpointing_enable()
    parameters = [each for each in model.parameters() if each.requires_grad]
    optimizer = None
    if job.optimizer:
        keys = {"default": {}, "loop": {"foreach": False}, "fused": {"fused": True}}[job.form]
        keys |= {"momentum": 0.9} if job.optimizer == "SGD" else {"capturable": job.graph}
        optimizer = getattr(torch.optim, job.optimizer)(parameters, 1e-6, **keys)
    model, feed = torch.compile(model) if job.compiled else model, batches(batch, job.feed)

    def step():
        torch.set_float32_matmul_precision("high" if job.tf32 else "highest")
        inputs = next(feed)
        if job.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        casting = torch.autocast(DEVICE, torch.bfloat16, job.precision == "autocast")
        with torch.set_grad_enabled(bool(optimizer)), casting:
            loss = forward(model, inputs)
        if job.logs == "item":
            loss.item()
        if optimizer:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return captured(step) if job.graph else step


def captured(step):
    for _ in range(3):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    # The step keeps the graph's tensors alive.
    return lambda step=step: graph.replay()


def seconds(step, count):
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.get_device_module(DEVICE).synchronize()
    return (time.perf_counter() - start) / count


def warmed_up(name, job):
    steps = {}
    for action in ["", *job.actions.split()]:
        for _ in range(2):
            try:
                seconds(step := step_of(job._replace(**ACTIONS.get(action, {}))), 3)
                steps[action] = step
            except torch.OutOfMemoryError:
                # The others have the memory just now.
                continue
            except Exception:
                print(name, action, traceback.format_exc()[-600:])
            finally:
                torch.cuda.empty_cache()
            break
    return steps


def measure(name, job, folder, all_warm, turn):
    steps = warmed_up(name, job)
    with suppress(BrokenBarrierError):
        all_warm.wait(SECONDS_TO_WARM_UP)
    with turn:
        # A loader's workers have batches ready, which must be used up first.
        least = {action: 32 if action == "loader_workers" else 3 for action in steps}
        counts = {
            action: max(least[action], round(SECONDS_A_TURN / min(seconds(step, 1), seconds(step, 2))))
            for action, step in steps.items()
        }
        turns = {action: [] for action in steps}
        for _ in range(TURNS):
            for action, step in steps.items():
                seconds(step, least[action] // 2)
                turns[action].append(round(1e6 * seconds(step, counts[action]), 1))
        step_us = median(turns[""])
        gains = {action: round(100 - 100 * median(turns[action]) / step_us, 1) for action in steps if action}
        section = {"collector": "kineto", "path": f"{name}.json.gz", "unprofiled_step": f"{step_us} us"}
        case = {"name": name, "section": section, "gains": gains, "turns_us": turns}
        (folder / f"{name}.case.json").write_text(json.dumps(case), encoding="utf-8")
        print(name, step_us, gains, flush=True)
        for action, step in steps.items():
            # The others are what `benchmarks.predictions --rates` learns from.
            if action != "cuda_graph":
                with reportgen.record(folder / name, 3, warmup=4) as recording:
                    for _ in range(7):
                        step()
                        recording.step()
                recording.path.rename(folder / ".".join(filter(None, [name, action, "json.gz"])))
        torch.cuda.empty_cache()


def main():
    folder, chosen = Path(sys.argv[1]), set(sys.argv[2:] or SETS)
    folder.mkdir(parents=True, exist_ok=True)
    jobs = {name: job for key, each in SETS.items() for name, job in each.items() if {key, name} & chosen}
    context = multiprocessing.get_context("fork")
    shared = folder, context.Barrier(len(jobs)), context.Lock()
    processes = [context.Process(target=measure, args=(*each, *shared)) for each in jobs.items()]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    cases = [json.loads(path.read_bytes()) for path in sorted(folder.glob("*.case.json"))]
    (folder / "expected_gains.json").write_text(json.dumps({"cases": cases}), encoding="utf-8")


if __name__ == "__main__":
    main()
