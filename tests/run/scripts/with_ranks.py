"""Data-parallel ranks under Accelerate, on gloo. With FAULT, it reads each gradient's norm."""

import os
import time

import torch
from accelerate import Accelerator

torch.manual_seed(0)
accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(16, 16)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
for _ in range(22):
    accelerator.backward(model(torch.ones(4, 16)).sum())
    if os.environ.get("FAULT"):
        norms = [each.grad.norm().item() for each in model.parameters()]
    optimizer.step()
    optimizer.zero_grad()
# torch aborts if gloo's thread frees its last tensor while Python exits.
time.sleep(0.5)
accelerator.end_training()
