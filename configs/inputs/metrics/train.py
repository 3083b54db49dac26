"""Trains a small classifier on a CPU, writes its log, and reports on the run in one line.

python configs/inputs/metrics/train.py FOLDER [LEARNING_RATE]

log.jsonl beside this file is from the default rate, and log_low_rate.jsonl from 0.001.
"""

import json
import sys
from pathlib import Path

import torch

import reportgen

folder = Path(sys.argv[1])
learning_rate = float(sys.argv[2]) if sys.argv[2:] else 0.01

torch.manual_seed(0)
points = torch.rand(2048, 2) * 2 - 1
labels = (torch.sin(6 * points[:, 0]) > 2 * points[:, 1]).long()
model = torch.nn.Sequential(
    torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2)
)
optimizer = torch.optim.Adam(model.parameters(), lr=learning_rate)


def train_step():
    batch = torch.randint(1024, (128,))
    loss = torch.nn.functional.cross_entropy(model(points[batch]), labels[batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def accuracy():
    return (model(points[1024:]).argmax(1) == labels[1024:]).float().mean().item()


log = []
for step in range(1, 201):
    loss = train_step()
    if step % 5 == 0:
        log.append({"step": step, "loss": round(loss, 4), "eval": {"accuracy": round(accuracy(), 4)}})

reportgen.quick(reportgen.profile(train_step), log, archive=folder / "archive").save(folder / "report.html")
(folder / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in log), encoding="utf-8")
