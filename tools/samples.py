"""Rebuilds sample_reports/ from configs/, and the README's picture: python -m tools.samples"""

import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from reportgen.pipeline.provenance import VARIABLES

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_reports"
PICTURE = ROOT / "docs" / "report.png"

_CONFIG_OF_SAMPLE = {
    "gpt2": "gpt2",
    "kineto": "kineto",
    "memory": "memory",
    "tree": "tree-faults",
    "mlir": "mlir",
    "fusion": "fusion",
    "metrics": "metrics",
    "all": "all",
}
_NIGHTS = ("segmenter",) * 4 + ("segmenter_worse",) * 2


def build_samples(target: Path) -> None:
    """Works on a copy of configs/, so that no earlier report in out/ becomes a baseline."""
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        shutil.copytree(ROOT / "configs", work / "configs")
        _reportgen(work, 1, "build configs/all-before.yaml")
        for sample, config in _CONFIG_OF_SAMPLE.items():
            _reportgen(work, 2, f"build configs/{config}.yaml -o out/sample.html")
            shutil.move(work / "out" / "sample.html", target / f"{sample}.html")
        for day, model in enumerate(_NIGHTS, 1):
            _reportgen(work, day, "build configs/nightly.yaml", MODEL=model)
        mail = "email out/nightly.html --archive out/archive --to team@example.com --from ci@example.com"
        _reportgen(work, len(_NIGHTS), f"{mail} -o out/nightly.eml")
        shutil.move(work / "out" / "nightly.eml", target)
        shutil.copytree(work / "out" / "archive", target / "archive", ignore=shutil.ignore_patterns("*.lock"))


def _reportgen(folder: Path, day: int, command: str, **variables: str) -> None:
    night = datetime(2026, 12, day, 2, tzinfo=UTC)
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    environment |= variables | {"SOURCE_DATE_EPOCH": str(int(night.timestamp()))}
    done = subprocess.run(
        [sys.executable, "-m", "reportgen", *command.split()],
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    # Some samples are meant to break a budget.
    if done.returncode not in (0, 1):
        raise SystemExit(f"reportgen {command}:\n{done.stdout}{done.stderr}")


def _photograph(report: Path) -> None:
    from PIL import Image

    from tests.browsing import chromium, new_page

    with chromium() as browser:
        page = new_page(browser, width=1280, height=600)
        page.goto(report.as_uri())
        page.screenshot(path=PICTURE)
    Image.open(PICTURE).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(PICTURE, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        build_samples(fresh := Path(scratch, "samples"))
        shutil.rmtree(SAMPLES, ignore_errors=True)
        shutil.copytree(fresh, SAMPLES)
    _photograph(SAMPLES / "gpt2.html")


if __name__ == "__main__":
    main()
