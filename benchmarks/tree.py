"""A whole report of a 1.9 GB dump, beside torch: python -m benchmarks.tree [--folder D] [--repeat N]"""

import json
import sys
from pathlib import Path

from benchmarks.measure import REPORTGEN, machine, measure, run_from_options

# Each prints the number of true cells. {density} gives the true cells of each 128 × 128 block of `mask`.
_TORCH = """
import sys, torch
dump = torch.load(sys.argv[1], map_location="cpu")
masks = (batch["attention_mask"] for batch in dump["output_mbs"])
print(sum(int(({density}).long().sum()) for mask in masks))
"""
_DENSITY_PASSES = {
    "sum over blocks": "mask.view(128, 128, 128, 128).sum(dim=(1, 3))",
    "mean as floats": "mask.float().view(128, 128, 128, 128).mean(dim=(1, 3)) * 128**2",
    "tuned, in bytes": "mask.view(torch.uint8).view(128, 128, -1).sum(1, dtype=torch.uint8).view(128, 128, 128).sum(2)",
}
_HASH = "import sys, hashlib; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"


def run(folder: Path, repeat: int) -> None:
    dump = folder / "call1_rank0.pt"
    if not dump.exists():
        # In a process of its own, which gives the masks' memory back.
        write = "import sys, pathlib, benchmarks.tree_dumps as d; d.write_large(pathlib.Path(sys.argv[1]))"
        measure([sys.executable, "-c", write, folder])
    config, data = folder / "tree.yaml", folder / "tree.json"
    config.write_text("sections: [{id: packing, collector: tree, path: .}]\n", encoding="utf-8")
    print(f"{machine()}\n{dump.stat().st_size / 1e9:.2f} GB, median of {repeat}")
    print(f"SHA-256 of the dump alone: {measure([sys.executable, '-c', _HASH, dump], repeat=repeat)}")

    build = [*REPORTGEN, "build", config, "--no-cache", "-o", folder / "tree.html", "--json", data]
    ours = measure(build, repeat=repeat)
    metrics = json.loads(data.read_bytes())["sections"][0]["metrics"]
    assert metrics["mask_wrong_cells"]["value"] == 0
    print(f"reportgen build --no-cache: {ours}")
    terminal = [*REPORTGEN, "tree", "--dump-dir", folder, "--call", 1]
    print(f"reportgen tree, the same checks without page and SHA-256: {measure(terminal, repeat=repeat)}")
    for name, density in _DENSITY_PASSES.items():
        peer = measure([sys.executable, "-c", _TORCH.format(density=density), dump], repeat=repeat)
        assert int(peer.output.split()[-1]) == metrics["mask_true_cells"]["value"]
        print(f"torch.load, then {name}: {peer}, {peer.seconds / ours.seconds:.1f} times as long")


if __name__ == "__main__":
    run_from_options(run, __doc__)
