"""A plain training loop. With FAULT, its compiled model branches on a tensor."""

import json
import os
from pathlib import Path

import torch
from torch.utils.data import DataLoader

fault = os.environ.get("FAULT")
torch.manual_seed(0)
torch.set_num_threads(1)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(16, 32), torch.nn.Linear(32, 16)

    def forward(self, x):
        hidden = self.first(x).relu()
        if fault and hidden.sum() < 0:
            hidden = -hidden
        return self.second(hidden)


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
model = torch.compile(model, backend="eager")
for batch in DataLoader(torch.randn(22 * 8, 16), batch_size=8, shuffle=True):
    loss = (model(batch) - batch).square().mean() * 16
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(loss.item(), torch.rand(1).item())
Path("results.json").write_text(json.dumps({"loss": loss.item()}), encoding="utf-8")
