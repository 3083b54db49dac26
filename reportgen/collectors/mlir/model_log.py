"""The `model.log` of `llm_convert`: what `model_tool --info` prints about the combined bmodel."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.core.text import code

NUMBER = re.compile("[0-9]+")
_NET = re.compile(r"^net +[0-9]+: \[([^\]\n]*)\]", re.MULTILINE)
_INPUT = re.compile(r"^input: [^\n]*?, \[([^\]\n]*)\]", re.MULTILINE)
_CHIP = re.compile(r"^chip: (\w+)", re.MULTILINE)
_SIZES = re.compile(
    r"^device mem size: [0-9]+ \((?:weight|coeff): ([0-9]{1,18}), instruct: ([0-9]{1,18}),", re.M
)
# The log calls a chip by the name of the one whose instructions it runs.
_SAME_CHIP = {"cv186x": "bm1688", "bm1686": "bm1688"}


@dataclass(frozen=True)
class ModelLog:
    chip: str
    input_shapes: dict[str, set[tuple[int, ...]]]
    """By net, over all its stages."""
    weight_bytes: int | None
    instruction_bytes: int | None


def parse_log(text: str) -> ModelLog:
    _, *parts = _NET.split(text)
    shapes = {
        net: {tuple(map(int, re.findall("[0-9]{1,18}", shape))) for shape in _INPUT.findall(body)}
        for net, body in zip(parts[::2], parts[1::2], strict=True)
    }
    chip, sizes = _CHIP.search(text), _SIZES.findall(text)
    # A build for several devices lists the sizes of each bmodel.
    weights, instructions = (sum(int(each[n]) for each in sizes) if sizes else None for n in (0, 1))
    return ModelLog(chip[1].lower() if chip else "", shapes, weights, instructions)


def why_unusable(log: ModelLog, analyses: Sequence[Analysis]) -> str:
    """Empty if it describes these nets, and perhaps more. Each run of `llm_convert` replaces the last one's log."""
    if log.weight_bytes is None:
        return "it has no line `device mem size`"
    for analysis in analyses:
        name, chip = analysis.module.name, analysis.module.word("chip").lower()
        # The shorter caches of a net are compiled under its name and a number, and combined as its stages.
        shapes = log.input_shapes.get(name, log.input_shapes.get(name.rpartition("_")[0]))
        if shapes is None:
            return f"it does not list {code(name)}"
        if _SAME_CHIP.get(chip, chip) != _SAME_CHIP.get(log.chip, log.chip):
            return f"it is for the chip {code(log.chip)}"
        if any(tensor.type.shape not in shapes for tensor in filter(None, analysis.program.inputs)):
            return f"it gives other input shapes for {code(name)}"
    declared = [(analysis.module.name, analysis.module.number("coeff_size") or 0) for analysis in analyses]
    largest = {NUMBER.sub("", name): size for name, size in sorted(declared, key=lambda each: each[1])}
    # A net that is missing is taken to be no larger than the largest of its kind.
    missing = sum(
        largest.get(NUMBER.sub("", net), math.inf) for net in log.input_shapes.keys() - dict(declared)
    )
    if not max(largest.values()) <= log.weight_bytes <= sum(size for _, size in declared) + missing:
        return "its size of the weights does not fit what the nets declare"
    return ""
