"""The Kineto section beside Holistic Trace Analysis and an earlier commit, on long traces and on many ranks.

python -m benchmarks.kineto [PART...] [--hta PYTHON] [--earlier CHECKOUT] [--folder DIR]
"""

import argparse
import gzip
import json
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isal import igzip

from benchmarks.earlier import in_turns, installed
from benchmarks.measure import REPORTGEN, Run, machine, measure

ROOT = Path(__file__).parent.parent
PUBLIC = ROOT.parent / "shared" / "data" / "kineto" / "public"
LARGE = PUBLIC / "large.json.gz"
ONE_RANK = PUBLIC / "two_ranks" / "rank0.json.gz"
OWN = ROOT / "configs" / "inputs" / "kineto" / "train.json.gz"
EVENTS_IN_A_TILE = 216_000

_HTA = Path(__file__).with_name("kineto_hta.py")
_MOVING = re.compile(r'("(?:ts|id|correlation|External id|Sequence number)": |ProfilerStep#)([0-9]+)')


class Peers(NamedTuple):
    hta: str | None
    earlier: Path | None


@cache
def _template(source: Path) -> tuple[dict, bytes, np.ndarray, np.ndarray, int]:
    """The header, the events with `%d` for each number that a tile shifts, those numbers and shifts, and the count."""
    trace = json.loads(gzip.decompress(source.read_bytes()))
    events = trace.pop("traceEvents")
    text = json.dumps(events)[1:-1].replace("%", "%%")
    keys, numbers = zip(*_MOVING.findall(text), strict=True)
    keys, numbers = np.array(keys), np.array([*map(int, numbers)])
    shifts = np.zeros_like(numbers)
    for key in set(keys.tolist()):
        shifts[keys == key] = np.ptp(numbers[keys == key]) + 1 + 1000 * (key == '"ts": ')
    ids = np.isin(keys, ('"id": ', '"correlation": ', '"External id": '))
    shifts[ids] = numbers[ids].max() + 1
    return trace, _MOVING.sub(r"\1%d", text).encode(), numbers, shifts, len(events)


def generate(folder: Path, tiles: int = 10, rank: int = 0, ranks: int = 1, source: Path = LARGE) -> Path:
    """A trace repeated in time. Without ../shared, the example trace to as many events."""
    path = folder / f"rank{rank}.json.gz"
    if not path.exists():
        source = source if source.exists() else OWN
        header, text, numbers, shifts, events = _template(source)
        header = header | {"distributedInfo": {"rank": rank, "world_size": ranks}}
        folder.mkdir(parents=True, exist_ok=True)
        with igzip.open(partial := path.with_suffix(".partial"), "wb", compresslevel=2) as file:
            file.write(json.dumps(header)[:-1].encode() + b', "traceEvents": [')
            for tile in range(tiles * round(EVENTS_IN_A_TILE / events)):
                file.write(b", " * bool(tile) + text % tuple((numbers + tile * shifts).tolist()))
            file.write(b"]}")
        partial.replace(path)
    return path


def _build(traces: Path, repeat: int = 1, **options: object) -> tuple[Run, dict, float]:
    """The run, the section, and the page's size in MB."""
    config, page, data = (traces.with_suffix(suffix) for suffix in (".yaml", ".html", ".out"))
    section = {"id": "step", "collector": "kineto", "path": traces.name, **options}
    config.write_text(json.dumps({"sections": [section]}), encoding="utf-8")
    command = [*REPORTGEN, "build", config, "-o", page, "--no-cache"]
    run = measure([*command, "--json", data], ok=(0, 1))
    if repeat > 1:
        # Watching the memory takes time from a command that uses every core.
        timed = measure(command, repeat=repeat, ok=(0, 1), memory=False)
        run = run._replace(seconds=timed.seconds, cpu_seconds=timed.cpu_seconds)
    return run, json.loads(data.read_bytes())["sections"][0], page.stat().st_size / 1e6


def _hta(python: str, traces: Path, *flags: str) -> tuple[Run, dict]:
    run = measure([python, _HTA, traces, *flags])
    return run, json.loads(next(line for line in run.output.splitlines() if line.startswith('{"idle_us"')))


def _figures(section: dict) -> dict[str, object]:
    splits = [rank["split"] for rank in section["data"]["ranks"]]
    hidden = [(split.get("overlapped_us", 0), split.get("exposed_us", 0)) for split in splits]
    return {
        "idle_us": section["metrics"]["gpu_idle_us"]["value"],
        "kernel_us": section["metrics"]["gpu_kernel_us"]["value"],
        "overlap_percent": [
            round(100 * both / (both + alone), 2) if both + alone else None for both, alone in hidden
        ],
    }


def headline(folder: Path, peers: Peers) -> None:
    """reportgen runs before and after the peer, which shows whether the load on the machine changed."""
    traces = generate(folder / "x10").parent
    ours, section, page_mb = _build(traces, repeat=5)
    print(f"reportgen: {ours}, page {page_mb:.2f} MB, {section['metrics']['events']['value']:,} events")
    print(f"  {_figures(section)}")
    if peers.hta:
        theirs, answers = _hta(peers.hta, traces)
        ratios = f"{theirs.seconds / ours.seconds:.1f}× the time, {theirs.cpu_seconds / ours.cpu_seconds:.1f}× the CPU"
        print(f"HTA: {theirs}, {ratios}\n  {answers}\nreportgen again: {_build(traces, repeat=5)[0]}")


def earlier(folder: Path, peers: Peers) -> None:
    """Shows whether a change made things slower."""
    if not peers.earlier:
        print("earlier needs --earlier")
        return
    small = [path for name in ("qwen_h100", "owl_h100") if (path := PUBLIC / f"{name}.json.gz").exists()]
    turns = dict.fromkeys(small or [OWN], 9) | {generate(folder / "x10"): 7, generate(folder / "x43", 43): 1}
    with tempfile.TemporaryDirectory() as scratch:
        copies = installed(ROOT, Path(scratch, "now")), installed(peers.earlier, Path(scratch, "earlier"))
        for trace, count in turns.items():
            print(
                f"{trace.parent.name}/{trace.name}\n{in_turns(trace, *copies, count, memory=trace.parent != PUBLIC)}"
            )


def stacks(folder: Path, peers: Peers) -> None:
    """The headline's trace is minimal. This one has shapes, Python frames, memory and fractional times."""
    run, section, page_mb = _build(generate(folder / "stacks", source=OWN).parent, repeat=5)
    print(f"with stacks: {run}, page {page_mb:.2f} MB, {section['metrics']['events']['value']:,} events")


def growth(folder: Path, peers: Peers) -> None:
    for tiles in (1, 10, 43, 186):
        path = generate(folder / f"x{tiles}", tiles)
        run, section, page_mb = _build(path.parent)
        events = section["metrics"]["events"]["value"]
        print(f"{events:,} events: {run}, page {page_mb:.2f} MB")


def ranks(folder: Path, peers: Peers) -> None:
    """Each rank is a copy of one real rank of a distributed job."""
    trace = json.loads(gzip.decompress((ONE_RANK if ONE_RANK.exists() else OWN).read_bytes()))
    events = igzip.compress(f', "traceEvents": {json.dumps(trace.pop("traceEvents"))}}}'.encode())
    for count, executor in ((64, "local"), (64, "dask"), (256, "dask"), (1024, "dask")):
        (traces := folder / f"ranks{count}").mkdir(parents=True, exist_ok=True)
        for rank in range(count):
            header = json.dumps(trace | {"distributedInfo": {"rank": rank, "world_size": count}})
            (traces / f"rank{rank}.json.gz").write_bytes(igzip.compress(header[:-1].encode()) + events)
        run, section, page_mb = _build(traces, executor=executor)
        print(
            f"{count} ranks, {executor}: {run}, of which the parent {run.parents_mb:.0f} MB, "
            f"{section['metrics']['events']['value']:,} events, page {page_mb:.2f} MB"
        )


def agreement(folder: Path, peers: Peers) -> None:
    if not peers.hta or not PUBLIC.exists():
        print("agreement needs --hta and ../shared")
        return
    for name in ("large", "before", "after", "two_ranks", "nccl", "alexnet", "amd_mi250"):
        (traces := folder / name).mkdir(parents=True, exist_ok=True)
        for path in (PUBLIC / name).glob("*.gz") if name == "two_ranks" else [PUBLIC / f"{name}.json.gz"]:
            shutil.copyfile(path, traces / path.name)
        section = _build(traces)[1]
        idles = [stream["idle"] for detail in section["data"]["details"] for stream in detail["streams"]]
        causes = {
            cause: round(sum(idle.get(f"{cause}_us", 0) for idle in idles), 3)
            for cause in ("host", "kernel", "other")
        }
        print(
            f"{name}\n  reportgen {_figures(section)} {causes}\n  HTA       {_hta(peers.hta, traces, '--idle')[1]}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (headline, earlier, stacks, growth, ranks, agreement)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--hta", help="the Python of an environment with HolisticTraceAnalysis==0.5.0")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier commit")
    parser.add_argument("--folder", type=Path, help="keeps the generated traces for another run")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts or parts:
            parts[name](arguments.folder or Path(scratch), Peers(arguments.hta, arguments.earlier))


if __name__ == "__main__":
    main()
