"""The phrases and colours that the page, the terminal and DOT share."""

from collections.abc import Collection

from reportgen.collector import Brief
from reportgen.collectors.fusion.facts import (
    Bound,
    Capture,
    Cause,
    Ending,
    FusionFacts,
    Hardware,
    Node,
    Operator,
    Subgraph,
    Unknown,
)
from reportgen.core.text import one_line
from reportgen.core.units import counted, human
from reportgen.renderers.palette import BLUE, GREY, ORANGE
from reportgen.renderers.svg import Kind
from reportgen.wording.capture import DIFFERENCES

BOUNDS: dict[Bound, Kind] = {
    "compute": Kind("compute-bound", BLUE),
    "memory": Kind("memory-bound", ORANGE),
    "unknown": Kind("cost unknown", GREY),
}
NAMED_AFTER = "Named after its heaviest operator: the one with most MACs, or else with most bytes."
METHODS = {
    "symbolic": "symbolic tracing",
    "eager": "a run on fake tensors",
    "export": "torch.export",
    "pt2": "torch.export, read from the file",
}
GROUNDS: dict[str, str] = {
    "example": "the example inputs",
    "routing": "an even spread of tokens over the choices",
    "assumed": "stand-in values",
}
_ENDINGS: dict[Cause, str] = {
    "unfused": "the strategy fuses nothing",
    "output": "it is a model output",
    "unused": "nothing reads its result",
    "fork": "several operators read its result (a fork)",
    "join": "{} has another input (a join)",
    "alone": "{} never fuses",
    "kind": "{} does not fuse with it",
    "heavy": "{} starts its own kernel",
    "broadcast": "{} broadcasts its result",
    "on_chip": "a tile or row does not fit on chip",
    "library": "a library runs {}, without a tail",
    "split": "split by split_after",
}


def short(name: str) -> str:
    return one_line(name, 100)


def why_it_ended(ending: Ending) -> str:
    return _ENDINGS[ending.cause].format(short(ending.at))


def why_unknown(unknown: Unknown) -> str:
    return "no cost rule" if unknown.sized else "its size depends on the data"


def capture_summary(capture: Capture) -> str:
    parts = [f"The graph comes from {METHODS[capture.method]}."]
    if count := len(capture.decisions):
        parts.append(f"The code reads a tensor's values in {counted(count, 'place')}.")
    if count := len(capture.caveats):
        parts.append(f"A real run may differ in {counted(count, 'way')}.")
    return " ".join(parts)


def differences(capture: Capture) -> list[tuple[str, str]]:
    return [
        (each, f"{DIFFERENCES[each].text} {DIFFERENCES[each].advice}".strip()) for each in capture.caveats
    ]


def why_this_method(capture: Capture) -> str:
    failed = "the run on fake tensors" if "exported" in capture.caveats else "symbolic tracing"
    return f"{failed} stopped at {capture.fallback_reason}"


def why_no_peak(facts: FusionFacts) -> str:
    if all(unknown.sized for unknown in facts.unknown):
        return "Peak memory was not recorded in this report."
    return "Peak memory is unknown, because a size depends on the data."


def hardware_line(hardware: Hardware) -> str:
    peak = human(hardware.peak_flops_per_s, "flops/s") + (f" in {hardware.dtype}" if hardware.dtype else "")
    name = short(hardware.name) + (" (the default)" if hardware.default else "")
    others = "".join(f", {human(rate, 'flops/s')} for {each}" for each, rate in hardware.other_peaks.items())
    return f"{name}: {peak}{others}, {human(hardware.bytes_per_s, 'bytes/s')}"


def brief(facts: FusionFacts) -> Brief:
    """The model, the hardware, and what fusion saves."""
    before, after = facts.unfused, facts.totals
    answer = (
        f"Strategy `{facts.strategy}` saves {human(facts.saved_percent, 'percent')} of the memory traffic. "
        "The estimated time goes from "
        f"{human(before.time_us, 'us')} to {human(after.time_us, 'us')}, "
        f"of which {human(after.memory_bound_percent, 'percent')} is memory-bound."
    )
    if facts.does_not_fit:
        answer = f"The step does not fit in {human(facts.hardware.memory_bytes, 'bytes')}. {answer}"
    last = "fused_bytes" if facts.capture.mode == "eval" else "largest_batch"
    return Brief(
        f"{one_line(facts.capture.model.rpartition('/')[2], 60)} on {short(facts.hardware.name)}",
        ("estimated_us", "peak_memory_bytes", last),
        answer,
    )


def headline(facts: FusionFacts) -> str:
    before, after = facts.unfused, facts.totals
    return (
        f"Strategy `{facts.strategy}`{', with the edits of the config,' if facts.edited else ''} turns "
        f"{counted(facts.operator_count, 'operator')} into {counted(after.subgraphs, 'subgraph')}. Memory traffic "
        f"goes from {human(before.external_bytes, 'bytes')} to {human(after.external_bytes, 'bytes')} "
        f"({human(facts.saved_percent, 'percent')} saved), and the estimated time from "
        f"{human(before.time_us, 'us')} to {human(after.time_us, 'us')}, of which "
        f"{human(after.memory_bound_percent, 'percent')} is memory-bound."
    ) + _with_launches(facts)


def _with_launches(facts: FusionFacts) -> str:
    before, after = facts.realistic_us(facts.unfused), facts.realistic_us(facts.totals)
    if before is None or after is None:
        return ""
    each = human(facts.hardware.launch_us, "us")
    rates = "" if facts.totals.achieved_us is None else " and the rates that real kernels reach"
    times = f"{human(before, 'us')} to {human(after, 'us')}"
    return f" With {each} to launch each kernel{rates}, the time goes from {times}."


def step(capture: Capture) -> str:
    """What ran."""
    if capture.mode == "eval":
        return "forward pass"
    return "forward and backward pass" + (f", with {capture.optimizer}" if capture.optimizer else "")


def result_of(operator: Operator) -> str:
    return one_line(f"{operator.dtype}[{', '.join(map(str, operator.shape))}]", 60)


def traffic_line(subgraph: Subgraph) -> str:
    saved = f"{human(subgraph.saved_bytes, 'bytes')} saved ({human(subgraph.reduction_percent, 'percent')})"
    return f"{human(subgraph.external_bytes, 'bytes')} external, {saved if subgraph.saved_bytes else 'none saved'}"


def work_line(subgraph: Subgraph) -> str:
    if subgraph.bound == "unknown":
        return f"work unknown, {human(subgraph.time_us, 'us')} or more"
    work = [human(subgraph.macs, "macs")] if subgraph.macs else []
    work += [human(subgraph.flops, "flops"), human(subgraph.intensity, "flops/byte")]
    return ", ".join([*work, human(subgraph.time_us, "us")])


def legend(colours: Collection[str]) -> list[Kind]:
    return [kind for kind in BOUNDS.values() if kind.colour in colours]


def hover(title: str, subgraph: Subgraph) -> str:
    return (
        f"{title}\n{short(subgraph.pattern)}, {BOUNDS[subgraph.bound].label}\n{work_line(subgraph)}\n"
        f"{traffic_line(subgraph)}\nEnds: {why_it_ended(subgraph.ending)}"
    )


def call_of(node: Node) -> str:
    """Such as `layer1_0_conv1: Conv2d`, or `add_3: aten.add` without the overload."""
    target = ".".join(node.target.split(".")[:2])
    return short(node.name if node.name == target else f"{node.name}: {target}")
