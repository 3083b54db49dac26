"""A model's captured calls together with the kernels that Inductor scheduled for them. Reading needs no torch."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

from reportgen.collectors.fusion.facts import Node
from reportgen.collectors.fusion.prediction import Kernel
from reportgen.collectors.fusion.trace import Source, Trace
from reportgen.roofline.calls import Call, Constant, Value

_TESTS = Path(__file__).parents[1] / "tests" / "fusion"
FOLDERS = {"cpu": _TESTS / "inductor", "cuda": _TESTS / "inductor_cuda"}


class Recording(NamedTuple):
    trace: Trace
    kernels: list[Kernel]
    made_with: str


def save(recording: Recording, path: Path) -> None:
    numbers: dict[Value, int] = {}

    def encode(item: object) -> dict[str, object]:
        if isinstance(item, Value):
            return {"value": numbers.setdefault(item, len(numbers))}
        if isinstance(item, Constant):
            return {"constant": item.name}
        raise TypeError(f"{item!r} cannot be recorded")

    trace = recording.trace
    graph = {
        "calls": [[call.target, dict(call.args), call.outputs, call.module] for call in trace.calls],
        "sources": [[value, source.role, source.name] for value, source in trace.sources.items()],
        "outputs": trace.outputs,
        "kernels": [[sorted(kernel.operators), kernel.library] for kernel in recording.kernels],
        "made_with": recording.made_with,
    }
    body = json.dumps(graph, default=encode)
    values = json.dumps([[each.shape, each.strides, each.dtype, each.offset] for each in numbers])
    path.write_bytes(gzip.compress(f"{values}\n{body}\n".encode(), mtime=0))


def load(path: Path) -> Recording:
    head, body = gzip.decompress(path.read_bytes()).splitlines()
    values = [Value(tuple(shape), tuple(strides), *rest) for shape, strides, *rest in json.loads(head)]

    def decode(item: dict[str, object]) -> object:
        match item:
            case {"value": int(number)}:
                return values[number]
            case {"constant": str(name)}:
                return Constant(name)
        return item

    graph = json.loads(body, object_hook=decode)
    trace = Trace(
        "eager",
        nodes=[Node(f"call{position}", target) for position, (target, *_) in enumerate(graph["calls"])],
        calls=[
            Call(target, args, tuple(outputs), module, position)
            for position, (target, args, outputs, module) in enumerate(graph["calls"])
        ],
        sources={value: Source(role, name) for value, role, name in graph["sources"]},
        outputs=graph["outputs"],
    )
    kernels = [Kernel(frozenset(operators), library) for operators, library in graph["kernels"]]
    return Recording(trace, kernels, graph["made_with"])
