"""Kineto traces of a made-up training job, with the noise of a shared machine."""

import json
import random

CULPRIT = "aten::addmm"
_OPERATORS_US = {"aten::conv2d": 9000, CULPRIT: 5000, "aten::batch_norm": 3000, "aten::relu": 1000}
_GAP_US = 50


def write_trace(path, night, regressed):
    """The machine's speed varies by 0.7% a night and each operator's by 3% a step. `regressed` adds 4 ms."""
    rng = random.Random(night)
    speed, now, events = rng.gauss(1, 0.007), 1_000_000.0, []

    def event(category, name, start):
        place = {"pid": 1, "tid": 1, "ts": round(start, 3), "dur": round(now - start, 3)}
        events.append({"ph": "X", "cat": category, "name": name, **place, "args": {}})

    for step in range(rng.randint(6, 10)):
        step_start = now
        for name, usual_us in _OPERATORS_US.items():
            start = now + _GAP_US
            now = start + (usual_us + 4000 * (regressed and name == CULPRIT)) * speed * rng.gauss(1, 0.03)
            event("cpu_op", name, start)
        now += _GAP_US
        event("user_annotation", f"ProfilerStep#{step}", step_start)
        now += _GAP_US
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}), encoding="utf-8")
