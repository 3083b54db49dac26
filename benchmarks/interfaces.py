"""Each command, each function of the Python interface and the pytest plug-in, on a small and a very large input.

python -m benchmarks.interfaces [WORD...] [--folder DIR]

A WORD chooses the lines that hold it. The large inputs are about ten times the usual size.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import REPORTGEN, machine, measure

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "configs" / "inputs"
# Each line runs in a folder that `prepare` has filled. Later lines use what earlier ones wrote.
COMMANDS = """
--help
schema
init trace.json.gz snapshot.pickle dumps final.mlir log.jsonl -o made.yaml --force
check all.yaml
quick trace.json.gz -o quick.html --no-cache
quick snapshot.pickle -o quick.html --no-cache
quick dumps -o quick.html --no-cache
quick final.mlir -o quick.html --no-cache
quick log.jsonl -o quick.html --no-cache
build all.yaml -o old.html
build all.yaml -o new.html --baseline old.html --json new.json --markdown new.md --junit new.xml
extract new.html -o extracted.json
diff old.html new.html -o diff.html
compare old.html new.html -o compare.html
export new.html --table trace.op-table -o ops.csv
email new.html --to team@example.com -o new.eml
repack final.mlir -o repacked.mlir
tree --dump-dir dumps --list
tree --dump-dir dumps --call 1
fusion --model model.py:build --no-pager
run -o run.html train.py
archive add new.html --dir archive
archive list --dir archive
archive accept --dir archive
archive verify --dir archive
archive rebuild --dir archive
export archive -o history.csv
archive prune --keep 5 --dir archive
""".strip().splitlines()
CALLS = """
report = reportgen.load("new.html")
report.save("saved.html")
report.table("trace", "op-table")
reportgen.build("all.yaml")
reportgen.quick(rows)
reportgen.diff("old.html", report)
reportgen.compare("old.html", report)
[step() for _ in range(7)]  # The floor of the next two.
reportgen.profile(step)
with reportgen.record("recorded") as recording: [(step(), recording.step()) for _ in range(7)]
reportgen.partition(model, batch)
reportgen.write_dump("written", packed.input_data, packed.mbs, call=1)
reportgen.visualize_forest(packed.roots)
reportgen.visualize_trie(packed.roots[0])
reportgen.visualize_attention_mask(packed.mbs[0]["attention_mask"])
""".strip().splitlines()
MODULES = ["train", "pytest -k plain", "pytest -k recording --reportgen=tests.html"]
"""For `python -m`. The first two are the floors of `run` and of the plug-in."""

_MODEL = """
import torch

torch.set_num_threads(1)  # Idle threads spin, which would count as CPU time.

def build():
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return torch.nn.TransformerEncoder(layer, {layers}, enable_nested_tensor=False), torch.randn(2, 16, 64)
"""
_TRAINING = """
import torch
from model import build

model, batch = build()
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for _ in range(20):
    model(batch).sum().backward()
    optimizer.step()
"""
_TESTS = """
import pytest

@pytest.mark.parametrize("number", range({count}))
def test_plain(number):
    pass

@pytest.mark.parametrize("number", range({count}))
def test_recording(reportgen, number):
    reportgen.record(accuracy=number / 7, latency=[41.5, 40.2, number])
"""
_CALLER = """
import json, os, random, sys
import reportgen, reportgen.api, reportgen.fusion, reportgen.tree
from model import build
from tests.tree.packing import Packed

rows = [json.loads(line) for line in open("log.jsonl")]
model, batch = build()
step = lambda: model(batch).sum().backward()
packed = Packed([random.choices(range(1, 4), k=200) for _ in range({count})], {tokens})
for call in sys.argv[1:]:
    before = sum(os.times()[:4])
    exec(call)
    print("took", sum(os.times()[:4]) - before)
"""


def prepare(folder: Path, large: bool) -> None:
    from benchmarks import archive, kineto, memory, mlir, tree_dumps

    folder.mkdir(parents=True)
    trace = INPUTS / "kineto" / "train_slow.json.gz"
    if large:
        kineto.generate(folder, source=trace).rename(folder / "trace.json.gz")
        memory.write_long(folder / "snapshot.pickle", 0)
        (folder / "dumps").mkdir()
        tree_dumps.write_many(folder / "dumps")
        mlir.generate(folder).rename(folder / "final.mlir")
    else:
        shutil.copyfile(trace, folder / "trace.json.gz")
        shutil.copyfile(INPUTS / "memory" / "healthy.pickle", folder / "snapshot.pickle")
        shutil.copytree(INPUTS / "tree" / "grpo", folder / "dumps")
        shutil.copyfile(INPUTS / "mlir" / "segmenter_final.mlir", folder / "final.mlir")
    archive.generate(folder, 3650 if large else 10)[0].rename(folder / "nights")
    names, value = ("loss", "accuracy", "grad_norm", "step_time", "lr"), random.Random(0).random
    rows = ({"step": step} | {name: value() for name in names} for step in range(200_000 if large else 200))
    sections = [
        {"id": path.partition(".")[0], "collector": collector, "path": path}
        for collector, path in zip(
            ("kineto", "memory", "tree", "mlir", "metrics"),
            ("trace.json.gz", "snapshot.pickle", "dumps", "final.mlir", "log.jsonl"),
            strict=True,
        )
    ]
    for name, text in {
        "log.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "all.yaml": json.dumps({"series": "main", "fail_on": "never", "sections": sections}),
        "model.py": _MODEL.format(layers=120 if large else 2),
        "train.py": _TRAINING,
        "test_many.py": _TESTS.format(count=2000 if large else 10),
        "caller.py": _CALLER.format(count=320 if large else 8, tokens=4096 if large else 512),
    }.items():
        (folder / name).write_text(text, encoding="utf-8")


def timings(folder: Path, words: list[str]) -> Iterator[tuple[str, str]]:
    def chosen(lines: list[str]) -> list[str]:
        return [line for line in lines if not words or any(word in line for word in words)]

    for written in ("archive", "cache"):
        shutil.rmtree(folder / written, ignore_errors=True)
    shutil.copytree(folder / "nights", folder / "archive")
    env = {"REPORTGEN_CACHE_DIR": str(folder / "cache")}
    for line in chosen(COMMANDS + MODULES):
        start = (sys.executable, "-m") if line in MODULES else REPORTGEN
        # `repack` exits with 3 if it finds nothing smaller.
        ok = (0, 3) if line.startswith("repack") else (0, 1)
        run = measure([*start, *line.split()], ok=ok, env=env, cwd=folder)
        yield line, f"{run.cpu_seconds:6.2f} s {run.peak_mb:6,.0f} MB"
    if calls := chosen(CALLS):
        calls = list(dict.fromkeys([CALLS[0], *calls]))
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        output = measure([sys.executable, "caller.py", *calls], env=env, cwd=folder, memory=False).output
        seconds = [float(line.split()[1]) for line in output.splitlines() if line.startswith("took ")]
        yield from ((call, f"{each:6.2f} s {'':9}") for call, each in zip(calls, seconds, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--folder", type=Path, help="keeps the inputs and reports for another run")
    options = parser.parse_args()
    print(f"{machine()}\nCPU time and peak memory of one run: the small input, then the large one")
    with tempfile.TemporaryDirectory() as scratch:
        small, large = ((options.folder or Path(scratch)).resolve() / size for size in ("small", "large"))
        for folder in (small, large):
            if not folder.exists():
                # In a process of its own, which gives the memory back.
                code = f"import sys, benchmarks.interfaces as m; m.prepare(m.Path(sys.argv[1]), {folder is large})"
                subprocess.run([sys.executable, "-c", code, folder], check=True, cwd=ROOT)
        both = zip(timings(small, options.words), timings(large, options.words), strict=True)
        for (line, little), (_, much) in both:
            print(f"{little}   {much}   {line}")


if __name__ == "__main__":
    main()
