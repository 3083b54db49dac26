"""CPU time and peak memory of reading a large training log, beside pandas and an earlier checkout.

python -m benchmarks.metrics [--old PYTHON]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas

from benchmarks.measure import machine, measure

_ROWS = 200_000
_NAMES = ("loss", "acc", "grad_norm", "step_time", "tokens_per_second", "memory", "mfu", "val_loss")


def _log() -> pandas.DataFrame:
    """A value for each step, but for `val_loss`, which comes every 100 steps."""
    frame = pandas.DataFrame(np.random.default_rng(0).random((_ROWS, len(_NAMES))).round(8), columns=_NAMES)
    frame.insert(0, "step", range(1, _ROWS + 1))
    frame.loc[frame["step"] % 100 != 0, "val_loss"] = np.nan
    return frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", help="the Python of another checkout")
    pythons = {"reportgen quick": sys.executable, "the other checkout": parser.parse_args().old}
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        _log().to_csv(path, index=False)
        print(f"{path.stat().st_size / 1e6:.1f} MB, {_ROWS:,} rows")
        commands = {
            name: [python, "-m", "reportgen", "quick", path, "-o", "out.html", "--no-cache"]
            for name, python in pythons.items()
            if python
        }
        commands["pandas.read_csv"] = [sys.executable, "-c", "import pandas; pandas.read_csv('log.csv')"]
        for name, command in commands.items():
            run = measure(command, repeat=3, cwd=Path(folder))
            print(f"{name}: {run.cpu_seconds:.2f} s of CPU, {run.peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
