"""`reportgen quick` of this checkout beside that of an earlier one, in turns and with the same libraries."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import REPORTGEN, Run, measure

ROOT = Path(__file__).parent.parent
_COMPILE_TEMPLATES = (
    "from reportgen.outputs.templating import COMPILED, compile_built_in; "
    "COMPILED.mkdir(); compile_built_in(COMPILED)"
)


def installed(checkout: Path, folder: Path) -> Path:
    """A copy with what `pip install` adds: bytecode, and the compiled templates if it has that step."""
    for name in ("reportgen", "templates", "static"):
        shutil.copytree(checkout / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    if (checkout / "tools" / "build_hook.py").exists():
        subprocess.run([sys.executable, "-c", _COMPILE_TEMPLATES], cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


def in_turns(trace: Path, now: Path, earlier: Path, turns: int, *, memory: bool) -> str:
    """No run leaves anything behind for the next, so each is a first run."""
    runs: dict[Path, list[Run]] = {now: [], earlier: []}
    for turn in range(turns):
        for copy in (now, earlier) if turn % 2 else (earlier, now):
            command = [*REPORTGEN, "quick", trace.absolute(), "-o", copy.parent / "report.html", "--no-cache"]
            runs[copy].append(
                measure(command, ok=(0, 1), env={"PYTHONDONTWRITEBYTECODE": "1"}, cwd=copy, memory=memory)
            )
    wall, cpu = (
        sorted(
            getattr(ours, time) / getattr(theirs, time) for ours, theirs in zip(*runs.values(), strict=True)
        )
        for time in ("seconds", "cpu_seconds")
    )
    load = f", load {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    return (
        f"  now:     {_summary(runs[now])}\n  earlier: {_summary(runs[earlier])}\n"
        f"  {_spread(wall)} of the time, {_spread(cpu)} of the CPU, in {turns} turns{load}"
    )


def _spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def _summary(runs: list[Run]) -> str:
    seconds = statistics.median(run.seconds for run in runs)
    cpu_seconds = statistics.median(run.cpu_seconds for run in runs)
    peak_mb = max(run.peak_mb for run in runs)
    return f"{seconds:.2f} s, {cpu_seconds:.2f} s of CPU" + (f", {peak_mb:,.0f} MB" if peak_mb else "")
