"""A 7B-parameter Llama from its config to a report, beside capturing it with torch alone.

python -m benchmarks.fusion              time and memory
python -m benchmarks.fusion --inductor   agreement with torch.compile, on the models that are installed
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from benchmarks.measure import REPORTGEN, machine, measure

MODELS = Path(__file__).with_name("fusion_models.py")
LLAMA = {"collector": "fusion", "model": "timed.py:llama", "dtype": "bfloat16"}
_TIMED = """
import pathlib, time
from fusion_models import llama
from reportgen.collectors.fusion import collect

def noting_the_time(*arguments, analysis=collect.Analysis):
    pathlib.Path(__file__).with_name("traced").write_text(str(time.time()))
    return analysis(*arguments)

collect.Analysis = noting_the_time
"""
_TORCH_ALONE = """
import torch
from benchmarks.fusion_models import llama
with torch.device("meta"):
    model, inputs = llama()
torch.export.export(model.bfloat16().eval(), (), inputs | {"use_cache": False})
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
    """The model's file notes the clock when its trace is handed over, so one real build gives both spans."""
    (folder / "timed.py").write_text(_TIMED, encoding="utf-8")
    shutil.copy(MODELS, folder)
    config = folder / "llama.yaml"
    config.write_text(json.dumps({"output": "llama.html", "sections": [LLAMA]}), encoding="utf-8")
    befores, afters, peaks = [], [], []
    for _ in range(repeat):
        start = time.time()
        run = measure([*REPORTGEN, "build", config, "--no-cache"])
        befores.append(float((folder / "traced").read_text(encoding="utf-8")) - start)
        afters.append(run.seconds - befores[-1])
        peaks.append(run.peak_mb)
    before, after = statistics.median(befores), statistics.median(afters)
    print(f"start, imports and trace   {before:.2f} s")
    print(f"everything after           {after:.2f} s, {after / before:.0%} of that (target: under 25%)")
    print(f"peak memory                {max(peaks):,.0f} MB (target: under 2,000)")
    print(f"report                     {(folder / 'llama.html').stat().st_size / 1e3:,.0f} kB")
    print(f"torch.export alone         {measure([sys.executable, '-c', _TORCH_ALONE], repeat=repeat)}")


def agreement(device: str) -> None:
    from reportgen.collector import Job
    from reportgen.collectors.fusion import COLLECTOR

    models = {}
    if find_spec("torchvision"):
        models |= {
            name: {"model": name}
            for name in ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "vit_b_16")
        }
    if find_spec("transformers"):
        models |= {name: {"model": f"{MODELS}:{name}"} for name in ("gpt2", "bert")}
        models["llama, 4 layers"] = {
            "model": f"{MODELS}:llama",
            "args": {"length": 128, "num_hidden_layers": 4},
        }
    print(
        "| model | operators | `epilogue` subgraphs | Inductor's kernels | `unfused` | `fusion` | `epilogue` |"
    )
    for name, section in models.items():
        options = COLLECTOR.options(**section, strategy="epilogue", inductor=True, device=device)
        result = COLLECTOR.collect(options, Job(Path.cwd()))
        if not (compiled := result.facts.compiled):
            raise SystemExit(f"{name}: {result.findings[0].message}")
        counts = (result.metrics["operators"], result.metrics["subgraphs"], compiled.kernels)
        shares = (f"{each.percent:.0f}%" for each in compiled.agreements)
        print("|", " | ".join(map(str, (name, *counts, *shares))), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--inductor", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeat", type=int, default=3)
    arguments = parser.parse_args()
    print(machine())
    if arguments.inductor:
        agreement(arguments.device)
    else:
        with tempfile.TemporaryDirectory() as folder:
            speed(Path(folder), arguments.repeat)


if __name__ == "__main__":
    main()
