"""A trace as a graph that torch can run and time, on made-up values. It runs none of the model's own code."""

import operator
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.profiler import ProfilerActivity, profile, record_function

from reportgen.collectors.fusion.trace import Trace
from reportgen.core.text import one_line
from reportgen.core.units import human
from reportgen.errors import InputError
from reportgen.roofline import aten
from reportgen.roofline.calls import Call, Constant, Opaque, Value

RUNS = 7
_WARM_UP_RUNS = 2
_SCOPE = "reportgen operator "


class Replay(NamedTuple):
    module: fx.GraphModule
    leaves: list[Value]
    """Its arguments: the inputs, weights and constants."""
    operator_of: dict[str, int]
    """By node name."""


def replay_of(trace: Trace, operators: Sequence[int], device: torch.device) -> Replay:
    """`operators` gives the position of each operator among the trace's calls."""
    operator_at = {call: index for index, call in enumerate(operators)}
    graph = fx.Graph()
    made = {value for call in trace.calls for value in call.outputs}
    leaves = list(dict.fromkeys(value for call in trace.calls for value in call.inputs if value not in made))
    nodes = {value: graph.placeholder(f"leaf{place}") for place, value in enumerate(leaves)}

    def live(argument: object) -> Any:
        if isinstance(argument, Value):
            if argument.stored_bytes is not None:
                raise InputError(
                    "a tensor is sparse, packed or inside an exported `vmap`, and cannot be made up"
                )
            return nodes[argument]
        if isinstance(argument, list | tuple):
            return [live(item) for item in argument]
        if isinstance(argument, Constant):
            return device if argument.name == "device" else getattr(torch, argument.name)
        if isinstance(argument, Opaque):
            raise InputError("a size or an argument is known only from real data")
        return argument

    operator_of = {}
    for position, call in enumerate(trace.calls):
        function = _function(call, trusted=trace.method != "pt2")
        args: list[Any] = []
        kwargs = {}
        for place, parameter in enumerate(function._schema.arguments):
            if parameter.name in call.args and not parameter.kwarg_only and place == len(args):
                args.append(live(call.args[parameter.name]))
            elif parameter.name in call.args:
                kwargs[parameter.name] = live(call.args[parameter.name])
        node = graph.create_node("call_function", function, tuple(args), kwargs, name=f"call{position}")
        if position in operator_at:
            operator_of[node.name] = operator_at[position]
        returns = function._schema.returns
        if len(returns) != 1 or isinstance(returns[0].type, torch.ListType):
            for place, value in enumerate(call.outputs):
                nodes[value] = graph.call_function(operator.getitem, (node, place))
        else:
            nodes[call.outputs[0]] = node
    graph.output([nodes[value] for value in trace.outputs if value in made])
    return Replay(fx.GraphModule(torch.nn.Module(), graph), leaves, operator_of)


def _function(call: Call, trusted: bool) -> Any:
    """Some ATen operators open files, so a graph from a file may call only those known to compute."""
    if not trusted and not aten.is_known(call.target):
        raise InputError(
            f"{one_line(call.target, 80)} is unknown, and from a .pt2 file only known operators run"
        )
    function: Any = torch.ops
    for part in call.target.split("."):
        function = getattr(function, part, None)
    if not isinstance(function, torch._ops.OpOverload):
        raise InputError(f"{one_line(call.target, 80)} cannot be run on its own")
    return function


def require_memory(replay: Replay, largest_operator_bytes: int, device: torch.device) -> None:
    """A GPU refuses what it cannot hold, but a host would swap, or kill the build."""
    needed = largest_operator_bytes + sum(leaf.span * leaf.item_bytes for leaf in replay.leaves)
    with suppress(AttributeError, ValueError, OSError):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if device.type == "cpu" and needed > 0.75 * memory:
            raise InputError(
                f"its weights and largest operator need {human(needed, 'bytes')}, too much of this machine's memory"
            )


def made_up(value: Value, device: torch.device) -> torch.Tensor:
    """Values that keep a run clear of NaN and denormals, which are slow, and of indices out of range."""
    storage = torch.empty(value.span, dtype=getattr(torch, value.dtype), device=device)
    if not storage.is_floating_point() or value.item_bytes == 1:
        storage.fill_(value.dtype == "bool")
    elif len(value.shape) < 2:
        storage.uniform_(0.75, 1.25)
    else:
        reach = max(prod(value.shape[1:]), 1) ** -0.5
        storage.uniform_(-reach, reach)
    return storage.as_strided(value.shape, value.strides)


class _Scoped(fx.Interpreter):
    def __init__(self, replay: Replay) -> None:
        super().__init__(replay.module)
        self.extra_traceback = False
        self._operator_of = replay.operator_of

    def run_node(self, n: fx.Node) -> Any:
        if n.name not in self._operator_of:
            return super().run_node(n)
        with record_function(f"{_SCOPE}{self._operator_of[n.name]}"):
            return super().run_node(n)


def operator_times_us(replay: Replay, device: torch.device) -> dict[int, list[float]]:
    """For each operator, its time in each run: of its kernels on a GPU, of its ATen call on a CPU."""
    on_host = device.type == "cpu"
    activities = [ProfilerActivity.CPU] if on_host else None
    # Otherwise the profiler logs each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch.manual_seed(0)
    with torch.inference_mode():
        leaves = [made_up(leaf, device) for leaf in replay.leaves]
        for _ in range(_WARM_UP_RUNS):
            _Scoped(replay).run(*leaves)
        with profile(activities=activities) as profiler:
            for _ in range(RUNS):
                _Scoped(replay).run(*leaves)
            if not on_host:
                torch.accelerator.synchronize(device)
    times: defaultdict[int, list[float]] = defaultdict(list)
    for event in profiler.events() or ():
        if event.name.startswith(_SCOPE) and event.device_type.name == "CPU":
            spent = (
                call.cpu_time_total if on_host else call.device_time_total for call in event.cpu_children
            )
            times[int(event.name.removeprefix(_SCOPE))].append(float(sum(spent)))
    return times
