"""Large language models from their configs to a report, beside running them with torch alone."""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import REPORTGEN, machine, measure

_LLAMA_70B = {
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "use_cache": False,
}
_TOKENS = [{"name": name, "shape": [1, 4096], "dtype": "int64"} for name in ("input_ids", "labels")]
STEPS = {
    "Llama 70B, training step": {
        "model": "timed.py:LlamaForCausalLM",
        "args": {"config": _LLAMA_70B},
        "inputs": _TOKENS,
        "mode": "train",
        "optimizer": "adamw",
    },
    # The config's defaults are those of Mixtral 8x7B.
    "Mixtral 8x7B, decode step": {
        "model": "timed.py:MixtralForCausalLM",
        "decode": {"batch": 8, "context": 2048},
    },
}
_TIMED = """
import pathlib, psutil
from transformers import LlamaForCausalLM, MixtralForCausalLM
from reportgen.collectors.fusion import collect

def noting_the_time(*arguments, analysis=collect.Analysis):
    ours = [each for each in (psutil.Process(), psutil.Process().parent()) if "--no-cache" in each.cmdline()]
    seconds = sum(sum(each.cpu_times()[:4]) for each in (ours[-1], *ours[-1].children(recursive=True)))
    pathlib.Path(__file__).with_name("traced").write_text(str(seconds))
    return analysis(*arguments)

collect.Analysis = noting_the_time
"""
_TORCH_ALONE = f"""
import torch, transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
with FakeTensorMode():
    torch.set_default_dtype(torch.bfloat16)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**{_LLAMA_70B}))
    tokens = torch.zeros(1, 4096, dtype=torch.int64)
    with MemTracker():
        model(input_ids=tokens, labels=tokens).loss.backward()
"""


def generate(folder: Path, blocks: int = 1200) -> Path:
    """A .pt2 file for the largest page: seven operators a block, and no two blocks alike, so none folds."""
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self, wide):
            super().__init__()
            self.norm, self.down = nn.LayerNorm(8), nn.Linear(wide, 8)
            self.gate, self.up = nn.Linear(8, wide), nn.Linear(8, wide)

        def forward(self, x):
            y = self.norm(x)
            return x + self.down(self.gate(y).sigmoid() * self.up(y))

    model = nn.Sequential(*map(Block, random.Random(0).choices(range(8, 200), k=blocks)))
    path = folder / "largest.pt2"
    torch.export.save(torch.export.export(model.eval(), (torch.zeros(512, 8),)), path)
    return path


def speed(folder: Path, repeat: int) -> None:
    """The model's file notes the CPU time when its trace is handed over, so one real build gives both parts."""
    (folder / "timed.py").write_text(_TIMED, encoding="utf-8")
    config, page = folder / "config.yaml", folder / "report.html"
    print(
        "| step | wall | CPU until traced | all the rest (target: under 25%) | memory (under 2,000 MB) | page |"
    )
    for name, keys in STEPS.items():
        section = {"collector": "fusion", "dtype": "bfloat16", "hardware": "h200", **keys}
        config.write_text(json.dumps({"output": page.name, "sections": [section]}), encoding="utf-8")
        runs, befores = [], []
        for _ in range(repeat):
            runs.append(measure([*REPORTGEN, "build", config, "--no-cache"]))
            befores.append(float((folder / "traced").read_text(encoding="utf-8")))
        wall, before = statistics.median(run.seconds for run in runs), statistics.median(befores)
        after = statistics.median(run.cpu_seconds - each for run, each in zip(runs, befores, strict=True))
        times = f"{wall:.1f} s | {before:.1f} s | {after:.1f} s, {after / before:.0%}"
        sizes = f"{max(run.peak_mb for run in runs):,.0f} MB | {page.stat().st_size / 1e3:,.0f} kB"
        print(f"| {name} | {times} | {sizes} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="leave out MemTracker, which takes minutes")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        speed(Path(folder), arguments.repeat)
    if not arguments.no_peer:
        print(f"The Llama step under MemTracker alone: {measure([sys.executable, '-c', _TORCH_ALONE])}")


if __name__ == "__main__":
    main()
