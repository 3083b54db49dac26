"""What `reportgen run` costs a step outside the recorded ones: python -m benchmarks.run

The same script runs twice at once, alone and under `reportgen run`. The two take turns, so that both meet the same
machine, and each turn's time is compared: the CPU time, or with a GPU the wall time. Every model is so small that the
host limits it, which is the worst case.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from statistics import median, quantiles

PAIRS, TURNS = 3, 100
SCRIPT = """
import os, sys, time
import torch
from torch import nn

torch.set_num_threads(1)
has_gpu = torch.cuda.is_available()
device, now = ("cuda", time.perf_counter) if has_gpu else ("cpu", time.process_time)
name, trains = sys.argv[1], sys.argv[2] == "training"
if name == "Transformer":
    layer = nn.TransformerEncoderLayer(64, 4, 128, activation=nn.SiLU(), batch_first=True)
    model, batch = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), torch.randn(4, 16, 64)
else:
    model, batch = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)), torch.randn(16, 64)
model, batch = model.to(device), batch.to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-6) if trains else None
model.train(trains)
torch.set_grad_enabled(trains)
if has_gpu:
    # Cores differ by more than what is measured.
    os.sched_setaffinity(0, {int(sys.argv[3])})
for line in sys.stdin:
    start = now()
    for _ in range(int(line)):
        loss = model(batch).square().mean()
        if trains:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.get_device_module(device).synchronize()
    print((now() - start) / int(line), flush=True)
"""


def turn(process, steps):
    process.stdin.write(f"{steps}\n")
    process.stdin.flush()
    return float(process.stdout.readline())


def start(stack, folder, arguments):
    """The script alone, and the same under `reportgen run`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    commands = [
        [sys.executable, *prefix, "job.py", *arguments] for prefix in ([], ["-m", "reportgen", "run"])
    ]
    return [stack.enter_context(subprocess.Popen(each, cwd=folder, text=True, **pipes)) for each in commands]


def turns_of(alone, watched):
    """The seconds of a step in each turn."""
    # These steps hold the trace.
    turn(watched, 60)
    turn(alone, 60)
    steps = max(2, round(0.015 / turn(alone, 20)))
    return [(turn(alone, steps), turn(watched, steps)) for _ in range(TURNS)]


def main():
    print("| job | step | added | cost | middle half of the turns |\n|---|--:|--:|--:|--:|")
    jobs = [("Transformer", "training"), ("Transformer", "inference"), ("MLP", "training")]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "job.py").write_text(SCRIPT, encoding="utf-8")
        pairs = {job: [start(stack, folder, [*job, str(core)]) for core in range(PAIRS)] for job in jobs}
        for process in chain.from_iterable(chain(*pairs.values())):
            turn(process, 1)
        for job, own in pairs.items():
            turns = [each for pair in own for each in turns_of(*pair)]
            step = median(alone for alone, _ in turns)
            low, cost, high = quantiles(watched / alone - 1 for alone, watched in turns)
            figures = (
                f"{1e3 * step:.2f} ms | {1e6 * step * cost:.0f} µs | {cost:+.1%} | {low:+.1%} to {high:+.1%}"
            )
            print(f"| {', '.join(job)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
