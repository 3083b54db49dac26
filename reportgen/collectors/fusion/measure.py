"""Times each operator of a replayed graph under torch's profiler."""

import os
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch.profiler import ProfilerActivity, profile, record_function

from reportgen.collectors.fusion.replay import Replay, made_up

RUNS = 7
_WARM_UP_RUNS = 2
_SCOPE = "reportgen operator "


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
