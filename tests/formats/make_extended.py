"""Wrote format1/extended/: reports that between them fill the fields that were added to format 1 up to 56cc173.

It runs on the code of that commit, from the root of a checkout of it that has ../shared beside it:

    PYTHONPATH=. python THIS_FILE [PART...]
"""

import gzip
import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import reportgen
from tests.formats.make_filled import rank_events, section
from tests.kineto import writing as trace
from tests.kineto.test_stragglers import simulated
from tests.kineto.test_work import allocating, compiling, layer, regions
from tests.mlir import writing as mlir
from tests.mlir.test_llm import log_of, write_build
from tests.nightly.traces import write_trace
from tests.support import ROOT, SHARED, run_cli, write_config
from tests.tree.test_replicas import batch, with_wrong

TARGET = Path(__file__).with_name("format1") / "extended"
FIRST_NIGHT = 1767232800
MODELS = """
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.down = nn.Linear(64, 256), nn.LayerNorm(256), nn.Linear(256, 64)

    def forward(self, x):
        return x + self.down(self.norm(self.up(x)).relu().sin())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.layers = nn.Conv1d(8, 8, 1), nn.Sequential(Block(), Block())

    def forward(self, x):
        x = self.stem(x)
        for layer in self.layers:
            x = layer(x) if x.sum() == x.sum() else x
        return x * 2 if x.sum() > 0 else x


class Looped(Block):
    def forward(self, x):
        return torch.stack([self.up(row) for row in x])


def plain():
    return nn.Sequential(Block(), nn.ReLU(), nn.Sigmoid(), nn.LayerNorm(64), nn.Softmax(-1))
"""


def build(folder, output, *sections, night=0, **settings):
    env = {"SOURCE_DATE_EPOCH": str(FIRST_NIGHT + night * 86400), "REPORTGEN_COMMIT": str(night + 1) * 40}
    done = run_cli("build", write_config(folder, *sections, **settings), "-o", folder / output, env=env)
    print(output, done.stdout.splitlines()[-2:] or done.stderr)
    return folder / output


def keep(path):
    (TARGET / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def copied(folder, path):
    """The name of its copy. A report names an input outside its config's folder less exactly."""
    (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    return path.name


def save_steps(folder, name, *bodies, length=lambda number: 2000, **header):
    starts = [sum(map(length, range(number))) for number in range(4)]
    events = [
        [
            trace.step(n, at, length(n)),
            trace.frame("train.py(7): step", at + 2, 1900),
            [body(at + 10, n) for body in bodies],
        ]
        for n, at in enumerate(starts)
    ]
    trace.save(folder, events, name, **header)
    return name


def kineto(folder):
    early = [trace.launch("earlier", -9000, -8000, 14000)[1], trace.launch("early", 900, 700, 9)]
    odd = [
        trace.span("strange", "x", 5, 1),
        trace.call("cudaLaunchKernel", 7, 1) | {"args": {"correlation": 9**9}},
    ]
    trace.save(folder, [early, odd, rank_events(0, 1)], "early.json", rank=1, world_size=4)
    device = [{"id": 0, "name": "GPU", "totalGlobalMem": 1 << 30}]
    bodies = (compiling(2, "0/1"), allocating([1, 2, 3, 4]), lambda at, n: regions(100)(at + 1000, n))
    save_steps(folder, "busy.json", *bodies, deviceProperties=device)
    phases = ["context_1(9)_generation_0(0)", *["context_0(0)_generation_1(1)"] * 3]
    served = [
        [trace.annotation(f"execute_{each}", 1000 * n, 900), layer(1000 * n + 5)]
        for n, each in enumerate(phases)
    ]
    trace.save(folder, served, "served.json")
    trace.save_ranks(folder / "groups", simulated([500, 500, 500, 900], [(0, 1), (2, 3), (0, 2), (1, 3)]))
    heads = [[2, 8, 512, 64]] * 3
    causal = trace.inputs(*heads, [], [], [], [], concrete=["", "", "", "0.", "True", "False", ""])
    attention = trace.op("aten::_scaled_dot_product_flash_attention", 0, 50, args=causal)
    trace.save(folder, [attention, trace.launch("flash_fwd", 5, 20, 90)], "causal.json")
    paths = [
        *("odd/pipeline_balanced", "odd/sglang_stages", "odd/straggler_custom", "odd/flash_forward.json"),
        *(
            "odd/cut_off.json",
            "odd/dropped_kernels.json",
            "odd/impossible_duration.json",
            "odd/bad_bytes.json",
        ),
        *(
            "odd/ts_zero.json",
            "h100/gpt2_train.stacks.json.gz",
        ),
    ]
    names = [
        "early.json",
        "busy.json",
        "served.json",
        "groups",
        "causal.json",
        *(copied(folder, SHARED / "kineto" / path) for path in paths),
    ]
    graph = copied(folder, SHARED / "kineto/h100/decode_graph.json.gz")
    capture = copied(folder, SHARED / "kineto/h100/decode_graph_capture.json.gz")
    other = copied(folder, SHARED / "kineto/odd/graph_only_steps.json")
    sections = [
        *(section("kineto", f"k{n}", path=name) for n, name in enumerate(names)),
        section("kineto", "graph", path=graph, graph_capture=capture),
        section("kineto", "mismatch", path=other, graph_capture=capture),
    ]
    keep(build(folder, "kineto.json", *sections))


def memory(folder):
    paths = ("llm/tiny", "llm/cache_bm1690.mlir", "simulated/if_sound.mlir", "simulated/if_else_broken.mlir")
    names = [copied(folder, SHARED / "mlir" / path) for path in paths]
    names += [copied(folder, mlir.COMPILED / "simulated" / "misplaced_reshape_broken.mlir"), "harmless.mlir"]
    first, second = (
        mlir.op("a", "tpu.Conv2D", "x", mlir.at(1)),
        mlir.op("b", "tpu.GenericCpu", "a", mlir.at(1)),
    )
    last = ("TPU_STATIC", "b", "c", mlir.op("c", "tpu.Conv2D", "b", mlir.at(2)))
    text = mlir.in_a_row(
        ("TPU_STATIC", "x", "a", first), ("CPU", "a", "b", second), last, pages=3, returns="c"
    )
    mlir.save(folder, text, "harmless.mlir")
    log = log_of(write_build(folder / "logged", layers=2), weights=1_400_000)
    mlir.save(folder / "logged", log, "model.log")
    (folder / "cut").mkdir()
    mlir.save(folder / "cut", text[:200], "a_final.mlir")
    mlir.save(folder / "cut", text, "b_final.mlir")
    names += ["logged", "cut"]
    sections = (section("mlir", f"m{n}", path=name, search_steps=0) for n, name in enumerate(names))
    keep(build(folder, "mlir.json", *sections))


def tree(folder):
    odd = with_wrong("attention_mask", (31, 22))
    odd.mbs[0]["logprobs"][3], odd.mbs[0]["logprobs"][5] = 7, float("nan")
    for rank, each in enumerate([batch(0), batch(0), odd, batch(1), batch(1), batch(1)]):
        each.save(folder / "replicas", 1, rank)
    small = {"max_detailed": 1, "mask_granularity": 16}
    sections = (
        section("tree", "replicas", path="replicas", **small),
        section("tree", "ranks", path="tree/scattered", call=1, **small),
    )
    keep(build(folder, "tree.json", *sections))


def fusion(folder):
    (folder / "net.py").write_text(MODELS, encoding="utf-8")
    torch.export.save(torch.export.export(torch.nn.Linear(8, 8), (torch.ones(2, 8),)), folder / "plain.pt2")
    given = {"inputs": [{"shape": [32, 8, 64]}], "hardware": "h100"}
    sections = (
        section("fusion", "train", model="net.py:Net", mode="train", optimizer="adamw", **given),
        section("fusion", "looped", model="net.py:Looped", inputs=[{"shape": [2, 64]}], hardware="h100"),
        section("fusion", "exported", model="plain.pt2"),
        section("fusion", "plain", model="net.py:plain", device_memory="8 MiB", **given),
    )
    keep(build(folder, "fusion.json", *sections))


def numbers(folder, name, scale):
    rows = [
        {"step": n, "loss": scale / (n + 1), "norm": 1 if n < 2000 else None, "tag": [n]} for n in range(2100)
    ]
    results = {"accuracy": 0.9 / scale, "model": "net", **{f"broken{n}": float("nan") for n in range(40)}}
    text = "\n".join(map(json.dumps, rows)).replace("null", "NaN")
    (folder / f"{name}.jsonl").write_text(text, encoding="utf-8")
    (folder / f"{name}.json").write_text(json.dumps(results), encoding="utf-8")
    described = [{"name": "loss", "unit": "ms", "take": "last" if scale == 1 else "mean"}]
    return section("metrics", "train", path=[f"{name}.jsonl", f"{name}.json"], metrics=described)


def judged(folder):
    """A comparison, variants, the work of a step and curves. It is kept as a page too."""

    def crowded(at, n):
        return [trace.op("aten::add", at + 100 + k, 0.5, args=trace.inputs([k + 1])) for k in range(1100)]

    noisy = {"length": lambda number: 2000 + 900 * (number % 2)}
    old = save_steps(folder, "old.json", lambda at, n: layer(at), cuda_runtime_version=12010, **noisy)
    new = save_steps(
        folder, "new.json", lambda at, n: layer(at, batch=16), cuda_runtime_version=12040, **noisy
    )
    bare = save_steps(folder, "bare.json", lambda at, n: trace.op("aten::mm", at, 50))
    paired = {"samples_per_step": 32, "pair_by": "inputs"}
    before = (section("kineto", "step", path=old, **paired), section("kineto", "other", path=bare))
    keep(build(folder, "baseline.json", *before, numbers(folder, "before", 1)))
    after = (
        section("kineto", "step", path=new, samples_per_step=32),
        section("kineto", "other", path=save_steps(folder, "crowded.json", crowded)),
        numbers(folder, "after", 2),
    )
    budgets = [
        {"metric": "step.step_median_us", "max_increase": "0.01%", "allow_noise": True},
        {"metric": "step.work", "unchanged": True},
    ]
    settings = {"baseline": "baseline.json", "budgets": budgets, "compare": [["other", "step"]]}
    for output in ("judged.json", "judged.html"):
        keep(build(folder, output, *after, night=1, **settings))


def archive(folder):
    """Four runs: the first two are pruned, and the third failed and was accepted."""
    kept = TARGET / "archive"
    shutil.rmtree(kept, ignore_errors=True)
    first = Path(reportgen.__file__).parents[1] / "tests/formats/format1/archive/runs/main"
    run_cli("archive", "add", min(first.glob("*.json")), "--dir", kept)
    budgets = [{"metric": "step.step_median_us", "max_increase": "8%"}]
    for night in (1, 2, 3):
        write_trace(folder / "trace.json", night, regressed=night > 1)
        step = section("kineto", "step", path="trace.json")
        own = numbers(folder, "log", min(night, 2)) | {"include": "loss"}
        settings = {"series": "main", "baseline": str(kept), "budgets": budgets}
        run_cli(
            "archive", "add", build(folder, "night.json", step, own, night=night, **settings), "--dir", kept
        )
        if night == 2:
            run_cli("archive", "accept", "--dir", kept, "--series", "main", "--reason", "Meant")
    print(run_cli("archive", "prune", "--keep", 2, "--dir", kept).stdout)
    (kept / ".reportgen.lock").unlink(missing_ok=True)


def main():
    assert Path(reportgen.__file__).is_relative_to(Path.cwd())
    shutil.copytree(ROOT / "tests" / "formats" / "schemas", TARGET / "schemas", dirs_exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(ROOT / "configs" / "inputs", Path(scratch) / "inputs")
        for make in (kineto, memory, tree, fusion, judged, archive):
            if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
                make(folder)


if __name__ == "__main__":
    main()
