"""Trains one attention layer on a CPU, more slowly than it could. docs/tutorial.md finds out why."""

import argparse
import json
from pathlib import Path

import torch
from torch.nn import functional

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fused", action="store_true", help="use torch's fused attention")
options = parser.parse_args()


def attention(query, key, value):
    if options.fused:
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    scores = query @ key.transpose(-2, -1) / query.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ value


class Layer(torch.nn.Module):
    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads = heads
        self.project, self.out = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)

    def forward(self, x):
        query, key, value = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return x + self.out(attention(query, key, value).transpose(1, 2).flatten(2))


torch.manual_seed(0)
torch.set_num_threads(1)
model = Layer()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(25):
    batch = torch.randn(1, 1024, 64)
    loss = functional.mse_loss(model(batch), batch + 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

Path("out").mkdir(exist_ok=True)
Path("out/results.json").write_text(json.dumps({"loss": loss.item()}), encoding="utf-8")
