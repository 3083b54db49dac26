"""Memory over time, by role, and the address map."""

from collections.abc import Sequence

from reportgen.collectors.memory.facts import (
    FAILURE,
    HOLES,
    ROLES,
    Box,
    Contents,
    DeviceDetail,
    SnapshotFacts,
    Stack,
)
from reportgen.core.units import exact, human
from reportgen.model import Curve
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis, Mark, Spot
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.gantt import Bar, gantt
from reportgen.renderers.plots import Point, Series, from_zero, plot
from reportgen.renderers.svg import Chart, Kind

_COLOURS = {
    "parameters": palette.BLUE,
    "optimizer state": palette.GREEN,
    "other": "#6f63b8",
    "unknown": "#5f6874",
    "kept across steps": palette.ORANGE,
    "gradients": palette.YELLOW,
    "activations": palette.SKY,
    "temporaries": palette.PURPLE,
}
_ROLE_KINDS = [Kind(role, _COLOURS[role]) for role in ROLES]
_EVENTS = "allocator events"


def over_time(detail: DeviceDetail) -> Chart | None:
    timeline, peak, failure = detail.timeline, detail.contents, detail.failure
    if not timeline:
        return None
    # The last state holds for one more moment, so that it has a width.
    moments = [*timeline.moments, timeline.moments[-1] + 1]
    series = [
        Series(kind.label, moments, [*sizes, sizes[-1]], kind.colour, stepped=True, stacked=True)
        for kind, sizes in zip(_ROLE_KINDS, timeline.role_bytes, strict=True)
        if any(sizes)
    ]
    reserved = [*timeline.reserved_bytes, timeline.reserved_bytes[-1]]
    series.append(Series("reserved", moments, reserved, palette.GREY, stepped=True))
    points = [
        Point(
            peak.moment,
            peak.live_bytes,
            f"Peak: {exact(peak.live_bytes, 'bytes')}",
            palette.INK,
            shape="diamond",
        )
    ]
    top, spots = max(*reserved, peak.live_bytes), []
    marks = [
        Mark(f"step {number + 2}" if end < timeline.moments[-1] - 1 else "", x=end, colour=palette.GREY)
        for number, end in enumerate(timeline.step_ends[: len(timeline.step_ends) - (not failure)])
    ]
    if failure:
        moment, live = failure.contents.moment, failure.contents.live_bytes
        # A request far beyond the device would flatten the picture.
        wanted = min(live + failure.asked_bytes, 3 * top or failure.asked_bytes)
        top = max(top, wanted)
        tip = f"Out of memory\nasked for {exact(failure.asked_bytes, 'bytes')}"
        points.append(Point(moment, wanted, tip, palette.RED))
        marks.insert(
            0,
            Mark(f"out of memory: {human(failure.asked_bytes, 'bytes')} more", x=moment, colour=palette.RED),
        )
        spots.append(Spot(FAILURE, moment, moment, live, wanted))
    return plot(
        series,
        Axis(0, moments[-1] * 1.015, "count", _EVENTS),
        from_zero(top * 1.05, "bytes"),
        "Memory in use by role, and reserved memory",
        points=points,
        marks=marks,
        spots=spots,
        height=260,
    )


def by_role(contents: Contents) -> Chart:
    cached = max(contents.reserved_bytes - contents.live_bytes, 0)
    kinds = [*_ROLE_KINDS, Kind("reserved, not in use", palette.GREY)]
    return stacked_bars([Row("Reserved", [*contents.role_bytes, cached])], kinds, "bytes", "Memory by role")


def key_of(stack: Stack, role: int) -> str:
    """Joins a row of the table of lines to its blocks in the map."""
    return f"{role}:{stack.site.replace(' ', '_')}"


def address_map(detail: DeviceDetail, most_alone: int) -> Chart:
    layout = detail.address_map
    kinds = [Kind("reserved, free", palette.HAZE), *_ROLE_KINDS, Kind("hole", palette.RED)]
    bars = [_bar(box, "", 0, f"A segment of {human(box.size_bytes, 'bytes')}") for box in layout.segments]
    bars += [_block(box, detail.stacks[box.stack]) for box in layout.blocks]
    bars += [_bar(box, "hole", len(kinds) - 1, human(box.size_bytes, "bytes")) for box in layout.holes]
    moments = [("peak", detail.contents.moment, palette.INK)] if detail.timeline else []
    moments += [("out of memory", detail.failure.contents.moment, palette.RED)] if detail.failure else []
    return gantt(
        bars,
        Axis(layout.start, layout.end, "count", _EVENTS if detail.timeline else "the last state"),
        Axis(0, 1.07 * max((bar.high for bar in bars), default=1), "bytes", "segments, end to end"),
        kinds,
        "The address and lifetime of each block",
        marks=[
            Mark(label, x=x, colour=colour)
            for label, x, colour in reversed(moments)
            if layout.start <= x < layout.end
        ],
        spots=_around(layout.holes),
        noun="block",
        height=420,
        most_alone=most_alone,
    )


def _bar(box: Box, name: str, kind: int, tip: str, key: str = "") -> Bar:
    return Bar(box.start, box.end, box.offset, box.offset + box.size_bytes, name, kind, tip, key, key)


def _block(box: Box, stack: Stack) -> Bar:
    tip = "\n".join([f"{human(box.size_bytes, 'bytes')}, {ROLES[box.role]}", *stack.frames])
    key = key_of(stack, box.role)
    return _bar(box, stack.site, box.role + 1, tip, key)


def _around(holes: Sequence[Box]) -> list[Spot]:
    if not holes:
        return []
    low, high = min(box.offset for box in holes), max(box.offset + box.size_bytes for box in holes)
    return [Spot(HOLES, holes[0].start, holes[0].end, low, high)]


def overlay(facts: SnapshotFacts) -> dict[str, Curve]:
    """Variants have different numbers of events, so the axis is the share of the history."""
    timeline = max(facts.details, key=lambda detail: detail.contents.live_bytes).timeline
    if not timeline:
        return {}
    shares = tuple(100 * moment / timeline.moments[-1] for moment in timeline.moments)
    live = tuple(map(sum, zip(*timeline.role_bytes, strict=True)))
    return {"live": Curve("Memory in use", "bytes", "share of its history", shares, live, x_unit="percent")}
