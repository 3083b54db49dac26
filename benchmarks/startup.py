"""How long `reportgen --help` takes, and a rebuild from the cache, beside Python doing nothing."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import kineto
from benchmarks.measure import REPORTGEN, machine, measure


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(machine())
    print(f"python -c pass: {measure([sys.executable, '-c', 'pass'], repeat=11).seconds:.3f} s")
    print(f"reportgen --help: {measure([*REPORTGEN, '--help'], repeat=11).seconds:.3f} s (target: 0.3)")
    with tempfile.TemporaryDirectory() as scratch:
        quick = [*REPORTGEN, "quick", kineto.generate(Path(scratch, "traces")), "-o", Path(scratch, "r.html")]
        cache = {"REPORTGEN_CACHE_DIR": str(Path(scratch, "cache"))}
        print(f"the large trace, first build: {measure(quick, env=cache)}")
        print(f"again, from the cache: {measure(quick, env=cache, repeat=3)}")


if __name__ == "__main__":
    main()
