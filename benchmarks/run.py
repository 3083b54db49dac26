"""What `reportgen run` costs a step outside the recorded ones: python -m benchmarks.run

The same script runs twice at once, alone and under `reportgen run`. The two take turns, so that both meet the same
machine, and each turn's CPU time is compared. Every model is so small that the host limits it, which is the worst case.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

PAIRS, TURNS = 3, 100
SCRIPT = """
import sys, time
import torch
from torch import nn

torch.set_num_threads(1)
name, trains = sys.argv[1], sys.argv[2] == "training"
if name == "Transformer":
    layer = nn.TransformerEncoderLayer(64, 4, 128, activation=nn.SiLU(), batch_first=True)
    model, batch = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), torch.randn(4, 16, 64)
else:
    model, batch = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)), torch.randn(16, 64)
optimizer = torch.optim.AdamW(model.parameters(), 1e-6) if trains else None
model.train(trains)
torch.set_grad_enabled(trains)
for line in sys.stdin:
    start = time.process_time()
    for _ in range(int(line)):
        loss = model(batch).square().mean()
        if trains:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    print((time.process_time() - start) / int(line), flush=True)
"""


def turn(process, steps):
    process.stdin.write(f"{steps}\n")
    process.stdin.flush()
    return float(process.stdout.readline())


def pair(folder, arguments):
    """The seconds of a step in each turn, alone and watched."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    commands = [
        [sys.executable, *prefix, "job.py", *arguments] for prefix in ([], ["-m", "reportgen", "run"])
    ]
    alone, watched = (subprocess.Popen(command, cwd=folder, text=True, **pipes) for command in commands)
    with alone, watched:
        # These steps hold the trace.
        turn(watched, 300)
        steps = max(2, round(0.015 / turn(alone, 300)))
        return [(turn(alone, steps), turn(watched, steps)) for _ in range(TURNS)]


def main():
    print("| job | step | added | cost | middle half of the turns |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(SCRIPT, encoding="utf-8")
        for job in [("Transformer", "training"), ("Transformer", "inference"), ("MLP", "training")]:
            turns = [each for _ in range(PAIRS) for each in pair(folder, job)]
            step = median(alone for alone, _ in turns)
            low, cost, high = quantiles(watched / alone - 1 for alone, watched in turns)
            figures = (
                f"{1e3 * step:.2f} ms | {1e6 * step * cost:.0f} µs | {cost:+.1%} | {low:+.1%} to {high:+.1%}"
            )
            print(f"| {', '.join(job)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
