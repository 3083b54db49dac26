"""Ascend's trace_view.json. Its device tasks have no category, and only arrows tie them to their operators."""

import re
from dataclasses import replace

import numpy as np

from reportgen.collectors.kineto.read.events import Event
from reportgen.collectors.kineto.read.trace import Flows, Kind, Spans, Trace

LAUNCH = "(launch)"
_TASK_TYPES = (
    (re.compile(r"WAIT|EVENT|NOTIFY"), Kind.WAIT),
    (re.compile(r"DMA|MEMCPY"), Kind.COPY),
    (re.compile(r"AI_?(CORE|CPU|VEC)|AI[CV]\b|DSA|HCCL|COMMUNICATION"), Kind.KERNEL),
)


def task_kind(event: Event) -> Kind:
    """`OTHER` for an event that is no task of the device."""
    stated = event.args.get("Task Type")
    if not isinstance(stated, str):
        return Kind.KERNEL if event.name.startswith("hcom_") else Kind.OTHER
    return next((kind for pattern, kind in _TASK_TYPES if pattern.search(stated)), Kind.OTHER)


def with_launches(trace: Trace, arrows: Flows) -> Trace:
    """Each arrow's start becomes a launch call of no length, and its id the task's correlation."""
    work, starts, ends = trace.work, np.flatnonzero(arrows.finishes == 0), arrows.finishes != 0
    if not len(work) or not len(starts) or len(trace.calls):
        return trace
    arrives = zip(arrows.lane[ends].tolist(), arrows.start[ends].tolist(), strict=True)
    ids = dict(zip(arrives, arrows.id[ends].tolist(), strict=True))
    correlation = [ids.get(place, -1) for place in zip(work.lane.tolist(), work.start.tolist(), strict=True)]
    starts = starts[np.argsort(arrows.lane[starts], kind="stable")]
    calls = Spans(
        start=arrows.start[starts],
        end=arrows.start[starts],
        lane=arrows.lane[starts],
        name=np.full(len(starts), len(trace.names), np.int32),
        kind=np.full(len(starts), Kind.CALL, np.int8),
        correlation=arrows.id[starts],
    )
    work = replace(work, correlation=np.array(correlation, np.int64))
    return replace(trace, names=[*trace.names, LAUNCH], calls=calls, work=work)


def with_collectives_on_the_device(trace: Trace) -> Trace:
    """HCCL's collectives have a process of their own. Some versions list them on the device as well."""
    work = trace.work
    is_collective = trace.named(work, lambda name: name.startswith("hcom_"))
    devices = {trace.lanes[lane][0] for lane in np.unique(work.lane[~is_collective]).tolist()}
    if len(devices) != 1:
        return trace
    (device,) = devices
    apart = np.array([pid != device for pid, _ in trace.lanes])[work.lane]
    if (is_collective & ~apart).any():
        return replace(trace, work=work.only(~apart))
    moved = set(work.lane[apart].tolist())
    lanes = [
        (device, f"HCCL {lane[1]}") if index in moved else lane for index, lane in enumerate(trace.lanes)
    ]
    return replace(trace, lanes=lanes)
