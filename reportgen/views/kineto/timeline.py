"""The timeline and the critical path of each drawn rank."""

from functools import partial
from typing import NamedTuple

from reportgen.collectors.kineto.facts import CriticalPath, Detail, KinetoFacts, PathKind, PathPart, Timeline
from reportgen.core.units import counted, human
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import COMMUNICATION, COMPUTE, COPY, HOST, name_column, share, table
from reportgen.views.kineto.timeline_chart import timeline_chart
from reportgen.views.kit import Column, Table

_PATH: dict[PathKind, Kind] = {
    "host": Kind("CPU", HOST),
    "launch": Kind("Launch delay", palette.YELLOW),
    "compute": Kind("Compute", COMPUTE),
    "communication": Kind("Communication", COMMUNICATION),
    "copy": Kind("Copies", COPY),
    "gap": Kind("Gaps", palette.GREY),
}
_ALONE = 500
_PATH_ROWS = 12


class DrawnRank(NamedTuple):
    number: int
    title: str
    chart: partial[Chart]
    caption: str
    path_chart: Chart | None


def view(facts: KinetoFacts) -> dict[str, object]:
    paths = {detail.rank: detail.critical_path for detail in facts.details}
    whole = "the median step" if facts.step_count else "the trace"
    return {
        "drawn": [_drawn(facts, detail) for detail in facts.details],
        "path_lead": f"The chain of events that set the length of {whole}. "
        "Only work on this chain can make it shorter.",
        **{f"path-table-{rank}": _path_table(path) for rank, path in paths.items() if path},
    }


def _drawn(facts: KinetoFacts, detail: Detail) -> DrawnRank:
    late = " (the straggler)" if facts.straggler and facts.straggler.rank == detail.rank else ""
    # One axis for all ranks, so that they can zoom together.
    timelines = [each.timeline for each in facts.details]
    time = Axis(min(each.start_us for each in timelines), max(each.end_us for each in timelines), "us")
    return DrawnRank(
        detail.rank,
        f"Rank {detail.rank}{late}" if facts.rank_count > 1 else "",
        partial(timeline_chart, detail.timeline, time, _ALONE // len(timelines)),
        _caption(detail.timeline),
        _path_chart(detail.critical_path) if detail.critical_path else None,
    )


def _caption(timeline: Timeline) -> str:
    if timeline.single == timeline.events:
        return f"Zooming reaches each of its {counted(timeline.events, 'event')}."
    text = f"Zooming reaches {timeline.single:,} of {counted(timeline.events, 'event')} singly, the longest first."
    if timeline.merged:
        text += (
            f" {timeline.merged:,} of at most {human(timeline.longest_merged_us, 'us')} stay merged in runs."
        )
    if hidden := timeline.events - timeline.single - timeline.merged:
        why = "too short or too deeply nested" if timeline.merged else "too deeply nested"
        if timeline.lanes_left_out:
            why += f", or on one of {counted(timeline.lanes_left_out, 'quieter lane')}"
        text += f" {hidden:,} are not drawn, being {why}."
    if timeline.merged:
        text += " Runs are the thin bars. Narrow it with `steps:` or `ranks:` to reach more."
    return text


def _path_chart(path: CriticalPath) -> Chart:
    label = "Whole trace" if path.step is None else f"Step {path.step}"
    row = Row(label, [path.by_kind.get(kind, 0) for kind in _PATH])
    return stacked_bars([row], list(_PATH.values()), "us", "What the critical path consists of")


def _path_table(path: CriticalPath) -> Table | None:
    columns: list[Column[PathPart]] = [
        name_column("On the path", "name"),
        Column("Kind", field=lambda part: _PATH[part.kind].label),
        Column("Time", "us", field="time_us", bar=True),
        Column("Share", "percent", field=lambda part: share(part.time_us, path.length_us)),
    ]
    return table(columns, path.parts[:_PATH_ROWS], lit_by="name")
