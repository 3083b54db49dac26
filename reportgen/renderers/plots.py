"""Lines and points between two numeric axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from reportgen.core.text import one_line
from reportgen.core.thinning import extremes
from reportgen.renderers import svg
from reportgen.renderers.axes import Axis, Frame, Mark, Spot
from reportgen.renderers.narrow import also_narrow
from reportgen.renderers.palette import BLUE
from reportgen.renderers.svg import Chart, Kind

_MOST_VERTICES = 2000
_MOST_NARROW_VERTICES = 600
_FEW_VALUES = 24


class Series(NamedTuple):
    label: str
    x: Sequence[float]
    """In ascending order."""
    y: Sequence[float]
    colour: str = BLUE
    stepped: bool = False
    """Each value holds until the next."""
    filled: bool = False
    dashed: bool = False
    stacked: bool = False
    """A band on top of the stacked series before it. They all need the same `x`, and are never thinned."""


class Point(NamedTuple):
    x: float
    y: float
    tip: str
    colour: str = BLUE
    radius: float = 4
    shape: Literal["circle", "diamond"] = "circle"
    key: str = ""
    """Choosing the point highlights whatever has this key, and the other way around."""


@also_narrow
def plot(
    series: Sequence[Series],
    x: Axis,
    y: Axis,
    label: str,
    *,
    points: Sequence[Point] = (),
    marks: Sequence[Mark] = (),
    spots: Sequence[Spot] = (),
    legend: Sequence[Kind] = (),
    zoom: Literal["x", "xy"] = "x",
    width: int = svg.WIDE,
    height: int = 200,
) -> Chart:
    """`legend` adds entries for the points. Long series keep the lowest and highest value of each stretch."""
    most = _MOST_NARROW_VERTICES if width <= svg.NARROW else _MOST_VERTICES
    frame = Frame.around(x, y, width, min(height, width))
    kept = [drawn for line in series if (drawn := line if line.stacked else _thinned(line, most)).x]
    picture = frame.picture(
        label,
        zoom=zoom,
        shapes=(_line(line, frame) for line in _piled_up(kept)),
        pins=(_point(point, frame) for point in points),
        marks=marks,
    )
    named = [
        Kind(line.label, line.colour, "square" if line.stacked or line.filled else "line")
        for line in kept
        if line.label
    ]
    thinned = any(len(line.x) > most and not line.stacked for line in series)
    readout = [[one_line(line.label, 100), line.x, line.y, line.stepped] for line in kept]
    return Chart(
        picture,
        legend=[*named, *legend] if len(named) > 1 or legend else (),
        note="Each stretch of a long series is drawn by its lowest and highest value." if thinned else "",
        zoom_data={"type": "lines", "series": readout} if kept and zoom == "x" else None,
        locate=svg.by_name(frame.named_areas(marks, [*_named_places(kept, points), *spots])),
        zooms=zoom == "xy" or max([len(points), *(len(line.x) for line in kept)]) > _FEW_VALUES,
    )


def _named_places(lines: Sequence[Series], points: Sequence[Point]) -> Iterator[Spot]:
    """A line at its highest value. A point by its keys and by the heading of its hover text."""
    for line in lines:
        x, y = max(zip(line.x, line.y, strict=True), key=lambda vertex: vertex[1])
        yield Spot(line.label, x, x, y, y)
    for point in reversed(points):
        for name in (point.tip.partition("\n")[0], *point.key.split()):
            yield Spot(name, point.x, point.x, point.y, point.y)


def from_zero(highest: float, unit: str, label: str = "") -> Axis:
    """An axis with head room for the labels of marks."""
    return Axis(0, highest * 1.12, unit, label)


def _thinned(line: Series, most: int) -> Series:
    """Points that are NaN or infinite cannot be drawn, and are left out."""
    points = [(x, y) for x, y in zip(line.x, line.y, strict=True) if math.isfinite(x) and math.isfinite(y)]
    kept = [points[index] for index in extremes([y for _, y in points], most)]
    return line._replace(x=[x for x, _ in kept], y=[y for _, y in kept])


def _piled_up(lines: Sequence[Series]) -> list[Series]:
    """In the order of painting: each band reaches down to the axis, and the lower ones cover it."""
    bands: list[Series] = []
    for line in lines:
        if line.stacked:
            below = bands[-1].y if bands else [0] * len(line.y)
            bands.append(line._replace(y=[low + own for low, own in zip(below, line.y, strict=True)]))
    return [*reversed(bands), *(line for line in lines if not line.stacked)]


def _line(line: Series, frame: Frame) -> Iterator[svg.Child]:
    vertices = [
        (svg.number(frame.x_px(x)), f"{frame.y_px(y):.1f}") for x, y in zip(line.x, line.y, strict=True)
    ]
    path = "M{} {}".format(*vertices[0]) + "".join(
        f"H{x}V{y}" if line.stepped else f"L{x} {y}" for x, y in vertices[1:]
    )
    if line.filled or line.stacked:
        area = f"{path}V{frame.height:.0f}H{vertices[0][0]}z"
        yield svg.element("path", d=area, fill=line.colour, opacity=None if line.stacked else 0.18)
    if line.stacked:
        return
    yield svg.element(
        "path",
        d=path,
        fill="none",
        stroke=line.colour,
        stroke_width=1.75,
        stroke_linejoin="round",
        stroke_dasharray="6 4" if line.dashed else None,
        vector_effect="non-scaling-stroke",
    )


def _point(point: Point, frame: Frame) -> svg.Child:
    reach = svg.number(point.radius * 1.35)
    if point.shape == "diamond":
        shape = svg.element("path", d=f"M0 -{reach}L{reach} 0 0 {reach} -{reach} 0z", fill=point.colour)
    else:
        shape = svg.element("circle", r=point.radius, fill=point.colour, fill_opacity=0.85)
    return frame.pin(
        frame.x_px(point.x),
        frame.y_px(point.y),
        svg.tip(point.tip),
        shape,
        data_key=point.key or None,
        data_pick=point.key or None,
    )
