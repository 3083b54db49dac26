"""A rank's timeline as a Gantt chart whose bars know their step, operator and launch."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate, repeat

from reportgen.collectors.kineto import facts
from reportgen.collectors.kineto.facts import BAR_KINDS, Timeline
from reportgen.core.units import counted, human
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis
from reportgen.renderers.gantt import Bar, Cause, Lane, gantt
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import COMPUTE, FAMILY_KINDS, HOST, brief, key

_BARS: dict[str, Kind] = {
    **{str(family): kind for family, kind in FAMILY_KINDS.items()},
    "step": Kind("Step", "#4d5866"),
    "annotation": Kind("Annotation", palette.SKY),
    "operator": Kind("Operator", HOST),
    "runtime": Kind("Runtime call", palette.YELLOW),
    "compute": Kind("Kernel", COMPUTE),
    "wait": Kind("Wait", palette.GREY),
    "other": Kind("Other", "#8c6d46"),
}
_STEP, _OPERATOR = BAR_KINDS.index("step"), BAR_KINDS.index("operator")
_LEFT_OUT = -2

Details = tuple[tuple[str, str], ...]


def timeline_chart(timeline: Timeline, time: Axis, most_alone: int) -> Chart:
    drawing = _Drawing(timeline)
    bars, lanes, first_row = [], [], 0
    for lane in timeline.lanes:
        marks = list(_step_marks(lane, timeline, first_row))
        bars += [*marks, *drawing.bars(lane, first_row + bool(marks))]
        lanes.append(Lane(lane.name, max(lane.rows) + 1 + bool(marks)))
        first_row += lanes[-1].rows
    return gantt(
        bars,
        time,
        lanes,
        [_BARS[kind] for kind in BAR_KINDS],
        "Timeline of threads and streams",
        cause_words=("Time since its launch", "Kernels and copies launched"),
        row_height=16,
        most_alone=most_alone,
    )


def _step_key(number: int) -> str:
    return f"step{number}"


def _step_marks(lane: facts.Lane, timeline: Timeline, row: int) -> Iterator[Bar]:
    """When the host runs ahead, the kernels under a step's bar on the host belong to an earlier step."""
    for span in lane.step_spans:
        start, end = max(span.start_ns / 1000, timeline.start_us), min(span.end_ns / 1000, timeline.end_us)
        details = (("Shows", f"when this stream ran what step {span.number} launched"),)
        yield Bar(
            start,
            end,
            row,
            row + 1,
            f"step {span.number}",
            _STEP,
            key=_step_key(span.number),
            details=details,
        )


class _Drawing:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._labels = [
            (kind, short := brief(name, 160), key(name), "" if short == name else name)
            for kind, name in zip(timeline.kinds, timeline.names, strict=True)
        ]
        self._details = cache(self._described)

    def bars(self, lane: facts.Lane, first_row: int) -> Iterator[Bar]:
        # Only a stream has launches.
        launches = (each or repeat(-1) for each in (lane.launch_lanes, lane.launch_leads_ns))
        columns = zip(
            accumulate(lane.gaps_ns),
            lane.durations_ns,
            lane.rows,
            lane.labels,
            lane.merged,
            lane.origins,
            lane.steps,
            *launches,
            strict=False,
        )
        for start, duration, row, label, merged, origin, step, launch_lane, lead in columns:
            kind, name, lit_by, whole = self._labels[label]
            if merged:
                name, lit_by, whole = counted(merged, "short event"), "", ""
            is_step = kind == _STEP and step >= 0
            yield Bar(
                start / 1000,
                (start + duration) / 1000,
                first_row + row,
                first_row + row + 1,
                name,
                kind,
                f"spread over {human(duration / 1000, 'us')}, with gaps" if merged > 1 else "",
                key=_step_key(step) if is_step else lit_by,
                full=whole,
                details=self._details(origin, step, kind == _OPERATOR, bool(lane.launch_lanes)),
                cause=Cause((start - lead) / 1000, launch_lane) if launch_lane >= 0 else None,
                causes_all=is_step,
                is_run=merged > 1,
            )

    def _described(self, origin: int, step: int, is_operator: bool, on_device: bool) -> Details:
        lines = [("Step", str(step) if step >= 0 else "")]
        if origin == _LEFT_OUT:
            lines.append(
                ("Operator, shapes and source", "cut for size; narrow the timeline with the option steps")
            )
        elif origin >= 0:
            found = self._timeline.origins[origin]
            lines += [
                ("Launched by" if on_device else "Operator", "" if is_operator else found.op),
                ("Inside", found.within),
                ("Input shapes", found.inputs),
                ("Module", found.module),
                ("Source", found.source),
            ]
        return tuple(line for line in lines if line[1])
