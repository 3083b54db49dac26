"""A whole report on a million events, beside `pickle.load`: python -m benchmarks.memory [--folder D] [--repeat N]"""

import json
import pickle
import sys
from pathlib import Path

from benchmarks.measure import REPORTGEN, machine, measure, run_from_options

_SNAPSHOTS = Path(__file__).parent.parent / "configs" / "inputs" / "memory"
_EVENTS = 1_000_000
# It leaves without freeing the objects, which would add to its time.
_LOAD = "import os, pickle, sys; snapshot = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


def write_long(path: Path, more_frames: int) -> None:
    """Repeats the last step of a real snapshot. As in torch's files, stacks are lists of shared frames."""
    snapshot = pickle.loads((_SNAPSHOTS / "healthy.pickle").read_bytes())
    (events,), notes = snapshot["device_traces"], snapshot["external_annotations"]
    start, end = [note["time_us"] for note in notes if note["stage"] == "END" and ".step" in note["name"]][
        -2:
    ]
    step, step_notes = (
        [each for each in whole if start < each["time_us"] <= end] for whole in (events, notes)
    )
    rest = [each for each in events if each["time_us"] > end]
    del events[len(events) - len(rest) :]
    notes[:] = [note for note in notes if note["time_us"] <= end]
    outer = [{"name": "run", "filename": "/src/trainer.py", "line": line} for line in range(more_frames)]
    for each in [*events, *rest]:
        each["frames"] = each["frames"] and each["frames"] + outer
    shift = 0
    while len(events) < _EVENTS:
        shift += end - start
        frames = []
        for each in step:
            frames = frames if each["action"] == "free_completed" else list(each["frames"])
            fresh = {"time_us": each["time_us"] + shift, "frames": frames, "compile_context": b"N/A".decode()}
            events.append(each | fresh)
        notes += [note | {"time_us": note["time_us"] + shift} for note in step_notes]
    events += [each | {"time_us": each["time_us"] + shift} for each in rest]
    path.write_bytes(pickle.dumps(snapshot))


def run(folder: Path, repeat: int) -> None:
    print(f"{machine()}\n{_EVENTS:,} events, median of {repeat}")
    for more_frames in (0, 40):
        path, page, data = (folder / f"frames{more_frames}.{kind}" for kind in ("pickle", "html", "json"))
        if not path.exists():
            # In a process of its own, which gives the memory back.
            write = f"import sys, benchmarks.memory as m; m.write_long(m.Path(sys.argv[1]), {more_frames})"
            measure([sys.executable, "-c", write, path])
        config = path.with_suffix(".yaml")
        config.write_text(f"sections: [{{collector: memory, path: {path.name}}}]\n", encoding="utf-8")
        ours = measure([*REPORTGEN, "build", config, "--no-cache", "-o", page, "--json", data], repeat=repeat)
        peer = measure([sys.executable, "-c", _LOAD, path], repeat=repeat)
        # torch's own counter for the recorded run.
        assert json.loads(data.read_bytes())["sections"][0]["metrics"]["peak_bytes"]["value"] == 4173638712
        print(f"Stacks with {more_frames} more frames, {path.stat().st_size / 1e6:.0f} MB:")
        print(f"  pickle.load: {peer}")
        print(f"  reportgen build --no-cache: {ours}")
        print(
            f"  {ours.seconds / peer.seconds:.2f} times the time, {ours.peak_mb / peer.peak_mb:.2f} times the memory, "
            f"a page of {page.stat().st_size / 1e6:.2f} MB"
        )


if __name__ == "__main__":
    run_from_options(run, __doc__)
