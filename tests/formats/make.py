"""Writes the fixtures of the current format: python -m tests.formats.make

Run it once for each new format. Those of a released format are never made again: they stand for what
users have stored.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from reportgen.model import FORMAT
from reportgen.pipeline.provenance import VARIABLES
from tests.nightly.traces import write_trace

TARGET = Path(__file__).with_name(f"format{FORMAT}")
INPUTS = Path(__file__).parents[2] / "configs" / "inputs"
FIRST_NIGHT = 1767232800
"""2026-01-01 02:00 UTC."""


def sections(regressed):
    memory = "segmenter_worse_final.mlir" if regressed else "segmenter_final.mlir"
    return [
        {"id": "step", "collector": "kineto", "path": "trace.json"},
        {"id": "memory", "collector": "mlir", "path": f"mlir/{memory}"},
        {"id": "packing", "collector": "tree", "path": "tree/grpo", "call": 1, "rank": 0},
        {
            "id": "model",
            "collector": "fusion",
            "model": "fusion/models.py:decoder",
            "args": {"layers": 1, "fused_attention": not regressed},
        },
    ]


def reportgen(folder, night, *arguments, expect=0):
    env = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    env |= {"SOURCE_DATE_EPOCH": str(FIRST_NIGHT + (night - 1) * 86400), "REPORTGEN_COMMIT": str(night) * 40}
    done = subprocess.run([sys.executable, "-m", "reportgen", *arguments], cwd=folder, env=env, check=False)
    if done.returncode != expect:
        raise SystemExit(f"reportgen {' '.join(arguments)} exited with {done.returncode}, not {expect}")


def build(folder, night, name, *, regressed, count, **settings):
    """Writes NAME.html and NAME.json, of the first `count` sections."""
    write_trace(folder / "trace.json", night, regressed)
    budgets = [{"metric": "step.step_median_us", "max_increase": "8%"}]
    config = {"title": "Nightly", "sections": sections(regressed)[:count], "budgets": budgets, **settings}
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    outputs = ("-o", f"{name}.html", "--json", f"{name}.json", "--no-cache")
    reportgen(folder, night, "build", "config.yaml", *outputs, expect=int(regressed))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(INPUTS, Path(scratch) / "inputs")
        build(folder, 1, "baseline", regressed=False, count=4)
        build(folder, 2, "report", regressed=True, count=4, baseline="baseline.json")
        for night, series, kind in (
            (1, "main", "json"),
            (2, "main", "json"),
            (3, "main", "html"),
            (4, "Dev", "json"),
        ):
            build(folder, night, "night", regressed=night == 3, count=1, series=series, baseline="archive")
            reportgen(folder, night, "archive", "add", f"night.{kind}", "--dir", "archive")
        reportgen(folder, 4, "archive", "accept", "--dir", "archive", "--series", "main", "--reason", "Meant")

        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(folder / "archive", TARGET / "archive", ignore=shutil.ignore_patterns(".*"))
        for name in ("baseline.json", "report.html"):
            shutil.copy(folder / name, TARGET)


if __name__ == "__main__":
    main()
