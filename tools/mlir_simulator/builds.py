"""A build on disk: what the simulator made of it, what reportgen makes of it, and changed copies of it."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.modules import read_modules
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.repack import with_addresses
from reportgen.core.limits import Limits

COMPILED, MOVED, REPACKED = "final", "moved_final", "repacked_final"
# Of an output's largest value.
_TOLERANCE = {"f32": 1e-3, "bf16": 0.1}


@dataclass
class Build:
    folder: Path
    settings: dict

    def save(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "build.json").write_text(json.dumps(self.settings), encoding="utf-8")

    def has(self, name):
        return (self.folder / name).exists()

    def write(self, variant, text):
        """A copy that has changed since the last run must be simulated again."""
        path = self.folder / f"{variant}.mlir"
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            for result in self.folder.glob(f"{variant}.npz*"):
                result.unlink()
            path.write_text(text, encoding="utf-8")

    def analysis(self, variant=COMPILED, **options):
        (module,) = read_modules(self.folder / f"{variant}.mlir", variant, Limits())
        return Analysis(module, MlirOptions(path=(variant,), **options))

    def wrong_outputs(self, variant=COMPILED):
        """Their numbers, or None if the file could not be run.

        The compiler's own file is compared with onnxruntime, and a changed copy exactly with that file.
        """
        if not self.has(f"{variant}.npz"):
            return None
        reference = "expected" if variant == COMPILED else COMPILED
        tolerance = _TOLERANCE[self.settings["precision"]] if variant == COMPILED else 0
        got, right = (dict(np.load(self.folder / f"{name}.npz")) for name in (variant, reference))
        if len(got) < len(right):  # The compiler has merged outputs that are equal.
            right = {key: right[key.partition("_")[0]] for key in got}
        per_run = sum(key.startswith("0:") for key in right)
        pairs = enumerate(zip(got.values(), right.values(), strict=True))
        return {number % per_run for number, pair in pairs if _differ(*pair, tolerance)}

    def move_one_address(self):
        """Moves one tensor of the activation region, with its views, onto another or to any page."""
        choose = random.Random(self.settings["seed"])
        analysis = self.analysis(search_steps=0)
        region = analysis.activations
        for _ in range(100 if region.tensors else 0):
            chosen = choose.choice(region.tensors)
            members = [each for each in analysis.program.tensors if each.family == chosen.family]
            members = [chosen] if chosen.family is None else members
            page = choose.randrange(0, region.declared_bytes, analysis.module.chip.alignment_bytes)
            target = choose.choice(region.tensors).address if choose.random() < 0.7 else region.start + page
            moves = {each: each.address + target - chosen.address for each in members}
            fits = all(region.holds(new) and region.holds(new + t.size_bytes - 1) for t, new in moves.items())
            if fits and target != chosen.address:
                text = with_addresses(analysis.module, analysis.program, moves, region.declared_bytes)
                self.write(MOVED, text)
                return


def _differ(got, right, tolerance):
    if got.size != right.size:
        return True
    return not np.allclose(
        got.ravel(), right.ravel(), rtol=0, atol=tolerance * np.abs(right).max(), equal_nan=True
    )
