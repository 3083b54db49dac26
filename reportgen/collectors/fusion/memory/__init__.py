"""The peak of memory while the operators run one after another, and what is alive then."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from reportgen.collectors.fusion.dataflow import Dataflow, grouped
from reportgen.collectors.fusion.facts import Hardware, Holder, Memory, Role
from reportgen.collectors.fusion.hardware import allowed_bytes
from reportgen.collectors.fusion.memory.checkpoints import checkpoint_gains
from reportgen.collectors.fusion.memory.lifetimes import alive_bytes, allocations_of
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.collectors.fusion.trace import Allocation, Trace, numbered_alike
from reportgen.core.text import stored_name
from reportgen.core.thinning import extremes

_MOST_STEPS = 400
_LISTED_HOLDERS = 30


def memory_of(trace: Trace, flow: Dataflow, hardware: Hardware, options: FusionOptions) -> Memory:
    operators, allocations = flow.operators, allocations_of(trace, options)
    positions = [*flow.positions, *([len(trace.calls)] if options.optimizer else [])]
    capacity = hardware.memory_bytes
    by_role = {
        role: alive_bytes(held, len(trace.calls))[positions]
        for role in get_args(Role)
        if (held := [each for each in allocations if each.role == role])
    }
    total = np.sum(list(by_role.values()), axis=0)
    peak = int(total.argmax())
    steps = list(extremes(total, _MOST_STEPS))
    return Memory(
        peak_bytes=int(total[peak]),
        peak_operator=peak,
        peak_name=operators[peak].name if peak < len(operators) else "optimizer.step",
        at_peak={role: int(alive[peak]) for role, alive in by_role.items() if alive[peak]},
        holders=_holders(allocations, positions[peak], trace),
        steps=tuple(steps),
        alive={role: tuple(map(int, alive[steps])) for role, alive in by_role.items()},
        backward_from=next((index for index, each in enumerate(operators) if each.phase != "forward"), None),
        batch=trace.batch,
        checkpoints=checkpoint_gains(trace, flow, hardware, allocations),
        from_last_use=not trace.allocations,
        allowed_bytes=allowed_bytes(capacity, allocations, options) if capacity else 0,
        batch_is_unclear=trace.batch_is_unclear,
    )


def _holders(allocations: Sequence[Allocation], position: int, trace: Trace) -> tuple[Holder, ...]:
    def key(each: Allocation) -> tuple[str, str, Role]:
        return (
            stored_name(numbered_alike(each.module)),
            stored_name(trace.classes.get(each.module, "")),
            each.role,
        )

    alive = (
        each for each in allocations if each.born <= position and (each.died is None or position < each.died)
    )
    holders = [
        Holder(*same, len(held), sum(each.size_bytes for each in held))
        for same, held in grouped(alive, key).items()
    ]
    return tuple(
        each
        for each in sorted(holders, key=lambda each: -each.size_bytes)[:_LISTED_HOLDERS]
        if each.size_bytes
    )
