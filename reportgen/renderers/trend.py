"""One number over a row of runs, and their verdicts. static/sections/archive.js zooms the former."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reportgen.renderers import svg
from reportgen.renderers.axes import TICK_SPACING_Y, Axis, Frame, Mark, ticks
from reportgen.renderers.palette import BLUE, GREEN, GREY, RED
from reportgen.renderers.svg import Chart

OUTCOME_COLOURS = {"worse": RED, "better": GREEN, "changed": GREY}
_WIDTH, _HEIGHT = 344, 124
_Y_STEPS = 1000
_MOST_DOTS = 45
_DATES = 2.6
_STRIP_HEIGHT = 30


class Cell(NamedTuple):
    """A run in a strip. Its height tells it apart as well as its colour."""

    tip: str
    href: str
    colour: str
    tall: bool


class Link(NamedTuple):
    """Makes the point of a run a link that needs no script."""

    run: int
    href: str
    tip: str


def trend_axes(values: Sequence[float | None], unit: str) -> tuple[Axis, Axis]:
    """The value axis spans a tenth of the level at least, so that noise looks like noise."""
    measured = np.array(values, dtype=np.float64)
    low, high = float(np.nanmin(measured)), float(np.nanmax(measured))
    whole = unit in ("count", "index", "bytes", "address")
    span = max((high - low) * 1.5, max(abs(low), abs(high)) * 0.1, 2.5 if whole else 1e-6 if high else 1)
    for widened in (span * 1.15**power for power in range(8)):
        # More room above than below, for the labels of marks.
        bottom = low - (widened - (high - low)) * 0.35
        bottom = max(bottom, -widened * 0.04) if low >= 0 else bottom
        y = Axis(bottom, bottom + widened, unit)
        if len(ticks(y, _HEIGHT / TICK_SPACING_Y)) > 1:
            break
    margin = max(len(values) * 0.02, 0.5)
    return Axis(-margin, len(values) - 1 + margin, "index"), y


def date_ticks(dates: Sequence[str], most: float) -> list[tuple[float, str]]:
    """At even strides back from the newest run, clear of the edge."""
    stride = max(1, math.ceil(len(dates) / most))
    return [(index, dates[index]) for index in range(len(dates) - 1 - stride // 4, -1, -stride)]


def trend(
    values: Sequence[float | None],
    dates: Sequence[str],
    unit: str,
    label: str,
    marks: Sequence[Mark] = (),
    links: Sequence[Link] = (),
    unlinked: Sequence[int] = (),
) -> Chart:
    """Runs stand at even distances, however far apart in time. The line breaks where a value is None.

    `unlinked` holds the runs, in ascending order, whose points must not lead to a neighbour's report.
    """
    frame = Frame.around(*trend_axes(values, unit), _WIDTH, _HEIGHT)
    frame = replace(frame, x_ticks=date_ticks(dates, _DATES))
    picture = frame.picture(
        label, zoom="x", shapes=_line(values, frame), pins=_links(links, unlinked, frame), marks=marks
    )
    # The hover text has three digits.
    rounded = np.array(values, dtype=np.float64)
    scale = 10.0 ** (4 - np.floor(np.log10(np.maximum(np.abs(rounded), 1e-30))))
    return Chart(picture, zoom_data={"type": "trend", "values": (np.round(rounded * scale) / scale).tolist()})


def _line(values: Sequence[float | None], frame: Frame) -> svg.Child:
    """In units of one run and a thousandth of the height, which keeps a thousand vertices small."""
    assert frame.y
    shares = (frame.y.high - np.array(values, dtype=np.float64)) / (frame.y.high - frame.y.low)
    places = np.flatnonzero(~np.isnan(shares))
    heights = np.rint(shares[places] * _Y_STEPS).astype(int)
    breaks = np.flatnonzero(np.diff(places) > 1) + 1
    lines, dots = [], []
    for xs, ys in zip(np.split(places, breaks), np.split(heights, breaks), strict=True):
        rises = np.diff(ys)
        moves = "l1 " + " 1 ".join(map(str, rises.tolist())) if rises.any() else f"h{len(rises)}"
        lines.append(f"M{xs[0]} {ys[0]}{moves}")
        if len(values) <= _MOST_DOTS or len(xs) == 1:
            dots += [f"M{x} {y}h0" for x, y in zip(xs.tolist(), ys.tolist(), strict=True)]
    stroke = {"vector_effect": "non-scaling-stroke"}
    return svg.element(
        "g",
        svg.element("path", d="".join(lines), stroke_width=1.5 if len(values) < 300 else 1, **stroke),
        svg.element("path", d="".join(dots), stroke_width=4.5, **stroke) if dots else None,
        transform=f"translate({frame.x_px(0):.3f}) scale({frame.x_px(1) - frame.x_px(0):.6f} "
        f"{frame.height / _Y_STEPS})",
        fill="none",
        stroke=BLUE,
        stroke_linecap="round",
        stroke_linejoin="round",
    )


def _links(links: Sequence[Link], unlinked: Sequence[int], frame: Frame) -> svg.Child:
    """Each takes the plot's whole height, and half the way to its neighbours."""
    runs = sorted({*(link.run for link in links), *unlinked})
    edges = [0, *(frame.x_px((left + right) / 2) for left, right in pairwise(runs)), frame.width]
    spans = dict(zip(runs, pairwise(edges), strict=False))
    areas = (
        svg.element(
            "a",
            svg.tip(link.tip),
            svg.element("path", d=f"M{left:.0f} 0H{right:.0f}V{_HEIGHT}H{left:.0f}z"),
            href=link.href,
            # The table of runs has the same links for the keyboard.
            tabindex=-1,
        )
        for link in links
        for left, right in [spans[link.run]]
    )
    return svg.element("svg", areas, class_="links", fill_opacity=0) if links else None


def strip(cells: Sequence[Cell], label: str) -> svg.Child:
    """A bar for each run, each a link. It stretches to the width that the page gives it."""
    return svg.element(
        "svg",
        _bars(cells),
        class_="strip",
        viewBox=f"0 0 {len(cells) * 10} {_STRIP_HEIGHT}",
        width=len(cells) * 18,
        height=_STRIP_HEIGHT,
        preserveAspectRatio="none",
        role="group",
        aria_label=label,
    )


def _bars(cells: Sequence[Cell]) -> Iterator[svg.Child]:
    for index, cell in enumerate(cells):
        height = _STRIP_HEIGHT if cell.tall else _STRIP_HEIGHT * 0.45
        bar = svg.element(
            "rect", x=index * 10, y=_STRIP_HEIGHT - height, width=8, height=height, fill=cell.colour
        )
        # The table of runs has the same links for the keyboard.
        link = {"href": cell.href, "tabindex": -1} if cell.href else {}
        yield svg.element("a" if link else "g", svg.tip(cell.tip), bar, **link)  # type: ignore[arg-type]
