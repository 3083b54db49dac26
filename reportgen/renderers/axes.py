"""Axes, and the frame that holds a plot between them. static/axes.js redraws the ticks after a zoom."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from markupsafe import Markup

from reportgen.core.units import SCALES, SUFFIXES, human
from reportgen.renderers import svg
from reportgen.renderers.palette import INK

TICK_SPACING_X = 115
_LONGEST_UNIT = 12
TICK_SPACING_Y = 44
_FEWEST_TICKS_X = 3.2
# Below these, the labels of ticks outgrow the chart, and the ratio of the two ends overflows.
_SMALLEST_SPAN = 1e-30
_LOWEST_ON_LOG_AXIS = 1e-200


class Axis(NamedTuple):
    low: float
    high: float
    unit: str = "count"
    label: str = ""
    log: bool = False

    def share(self, value: float) -> float:
        """Where a value lies, from 0 at the low end to 1 at the high end."""
        if self.log:
            return math.log(max(value, self.low * 1e-3) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def widened(self) -> "Axis":
        """With some room, should both ends be the same. An end that is NaN or infinite is replaced."""
        if not math.isfinite(self.low + self.high):
            low = self.low if math.isfinite(self.low) else int(self.log)
            return self._replace(low=low, high=low).widened()
        if self.log:
            low = max(self.low, _LOWEST_ON_LOG_AXIS)
            return self._replace(low=low, high=self.high if self.high > low else low * 10)
        return self if self.high - self.low > _SMALLEST_SPAN else self._replace(high=self.low + 1)


class Mark(NamedTuple):
    """A labelled line across a plot: upright at `x`, or level at `y`."""

    label: str
    x: float | None = None
    y: float | None = None
    colour: str = INK


class Spot(NamedTuple):
    """A part of a plot that a finding can name, in the axes' units. Without `low` it has the plot's height."""

    name: str
    start: float
    end: float
    low: float | None = None
    high: float | None = None


def ticks(axis: Axis, most: float) -> list[tuple[float, str]]:
    if axis.log and axis.high / axis.low >= 5:
        factors = (1,) if axis.high / axis.low >= 30 else (1, 2, 5)
        powers = range(math.floor(math.log10(axis.low)), math.floor(math.log10(axis.high)) + 1)
        rounded = (factor * 10.0**power for power in powers for factor in factors)
        values = [value for value in rounded if axis.low * (1 - 1e-9) <= value <= axis.high * (1 + 1e-9)]
        # The axis's own label names this unit, which is too long to repeat.
        unit = "count" if axis.unit == "flops/byte" else axis.unit
        return [(value, human(value, unit)) for value in values[:: math.ceil(len(values) / (most + 1.5))]]
    step = _step((axis.high - axis.low) / max(most, 2), axis.unit)
    values = [
        step * index for index in range(math.ceil(axis.low / step), math.floor(axis.high / step + 1e-9) + 1)
    ]
    return [(value, _tick_text(value, step, axis)) for value in values]


def _step(least: float, unit: str) -> float:
    if unit in ("bytes", "address"):
        return float(2 ** max(0, math.ceil(math.log2(least))))
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))
    return max(step, 1) if unit in ("count", "index") else step


def _tick_text(value: float, step: float, axis: Axis) -> str:
    if axis.unit in ("address", "index"):
        return human(value, axis.unit)
    if value == 0:
        return "0"
    is_own = axis.unit not in SCALES and len(axis.unit) <= _LONGEST_UNIT
    own = f" {axis.unit}".rstrip() if is_own else ""
    factor, suffix = 1.0, SUFFIXES.get(axis.unit, own) if axis.unit != "flops/byte" else ""
    for size, name in SCALES.get(axis.unit, ()):
        if size <= max(abs(axis.low), abs(axis.high)):
            factor, suffix = size, f" {name}"
    decimals = max(0, math.ceil(-math.log10(step / factor) - 1e-9)) + (2 if axis.unit == "bytes" else 0)
    digits = f"{value / factor:,.{decimals}f}"
    return (digits.rstrip("0").rstrip(".") if decimals else digits) + suffix


@dataclass(frozen=True)
class Frame:
    """A plot area. Marks are drawn in its own pixels, from its top left corner."""

    left: float
    top: float
    width: float
    height: float
    x: Axis
    y: Axis | None
    """None where the rows are named lanes."""
    outer_width: float
    x_ticks: Sequence[tuple[float, str]] = ()
    """In place of round numbers, where the x axis counts named things."""

    @classmethod
    def around(cls, x: Axis, y: Axis | None, width: float, height: float, left: float = 0) -> "Frame":
        """`width` is the whole picture's, `height` the plot's alone."""
        y = y.widened() if y else None
        if y:
            # With room for the longer labels of a zoomed axis.
            left = 26 + max(
                (svg.text_width(label) for _, label in ticks(y, height / TICK_SPACING_Y)), default=20
            )
        return cls(left, 26 if y and y.label else 10, width - left - 14, height, x.widened(), y, width)

    def x_px(self, value: float) -> float:
        return self.x.share(value) * self.width

    def y_px(self, value: float) -> float:
        assert self.y
        return (1 - self.y.share(value)) * self.height

    def area(self, left: float, right: float, top: float, bottom: float) -> svg.Area:
        """From the plot's own pixels to the picture's."""
        return svg.Area(self.left + left, self.top + top, right - left, bottom - top)

    def named_areas(self, marks: Sequence[Mark], spots: Sequence[Spot]) -> dict[str, svg.Area]:
        lines = [
            Spot(mark.label, self.x.low, self.x.high, mark.y, mark.y)
            if mark.x is None
            else Spot(mark.label, mark.x, mark.x)
            for mark in marks
        ]
        return {
            spot.name: self.area(
                self.x_px(spot.start),
                self.x_px(spot.end),
                self.y_px(spot.high) if self.y and spot.high is not None else 0,
                self.y_px(spot.low) if self.y and spot.low is not None else self.height,
            )
            for spot in [*lines, *spots]
        }

    def pin(self, x_px: float, y_px: float, *children: svg.Child, **attributes: str | float | None) -> Markup:
        """Something drawn around its own origin, which moves with a zoom but keeps its size."""
        return svg.element(
            "g", *children, transform=f"translate({svg.number(x_px)} {svg.number(y_px)})", **attributes
        )

    def picture(
        self,
        label: str,
        *,
        zoom: Literal["x", "xy"],
        under: svg.Child = None,
        shapes: svg.Child = None,
        pins: svg.Child = None,
        marks: Sequence[Mark] = (),
        kind: str | None = None,
        **attributes: str | None,
    ) -> Markup:
        """`under` is in the picture's pixels and never moves; `shapes` stretch with a zoom; `pins` move."""
        area = {"x": self.left, "y": self.top, "width": self.width, "height": self.height}
        view = f"0 0 {svg.number(self.width)} {svg.number(self.height)}"
        plot = area | {"zoom": zoom, "xAxis": self.x._asdict(), "yAxis": self.y and self.y._asdict()}
        bottom = self.top + self.height
        return svg.document(
            self.outer_width,
            bottom + (44 if self.x.label else 26),
            label,
            under,
            svg.element("g", self._x_ticks(), self._y_ticks(), class_="ticks"),
            svg.centred(self.x.label, self.left + self.width / 2, bottom + 35, self.outer_width, opacity=0.75)
            if self.x.label
            else None,
            svg.text(svg.fitted(self.y.label, self.outer_width - 4), 2, 9, opacity=0.75)
            if self.y and self.y.label
            else None,
            svg.element("svg", shapes, class_="shapes", viewBox=view, preserveAspectRatio="none", **area),
            svg.element("svg", self._marks(marks), pins, class_="pins", **area),
            data_kind=kind,
            data_plot=json.dumps(plot, separators=(",", ":")),
            **attributes,
        )

    def _x_ticks(self) -> Iterator[svg.Child]:
        bottom = self.top + self.height
        placed = [
            (self.left + self.x_px(value), text)
            for value, text in self.x_ticks
            or ticks(self.x, max(self.width / TICK_SPACING_X, _FEWEST_TICKS_X))
        ]
        yield _grid(
            "".join(f"M{svg.number(x)} {svg.number(self.top)}V{svg.number(bottom + 4)}" for x, _ in placed)
        )
        yield (svg.centred(text, x, bottom + 15, self.outer_width, opacity=0.75) for x, text in placed)

    def _y_ticks(self) -> Iterator[svg.Child]:
        if self.y:
            placed = [
                (self.top + self.y_px(v), text) for v, text in ticks(self.y, self.height / TICK_SPACING_Y)
            ]
            yield _grid(
                "".join(
                    f"M{svg.number(self.left - 4)} {svg.number(y)}h{self.width + 4:.0f}" for y, _ in placed
                )
            )
            yield (svg.text(text, self.left - 8, y, "end", opacity=0.75) for y, text in placed)

    def _marks(self, marks: Sequence[Mark]) -> Iterator[svg.Child]:
        """A label that would collide with an earlier one is left to the hover text."""
        taken: list[tuple[float, float, float]] = []
        for mark in marks:
            upright = mark.x is not None
            x, y = (self.x_px(mark.x), 0.0) if mark.x is not None else (0.0, self.y_px(mark.y or 0))
            label = svg.fitted(mark.label, self.width - 14)
            width = svg.text_width(label) + 8
            if upright:
                left = 5 if x + width < self.width else max(-width, 2 - x)
                places = [(left, 9.0 + 15 * row) for row in range(2)]
            else:
                lefts = (6, self.width - width, min(self.width / 2, self.width - width))
                places = [(left, -9 if y > 18 else 10) for left in lefts]
            caption = None
            for left, middle in places:
                if not any(
                    a < x + left + width and x + left < b and abs(y + middle - c) < 14 for a, b, c in taken
                ):
                    taken.append((x + left, x + left + width, y + middle))
                    caption = svg.text(label, left, middle, class_="halo", font_weight="600")
                    break
            path = f"M0 0V{self.height:.0f}" if upright else f"M0 0H{self.width:.0f}"
            line = svg.element("path", d=path, stroke=mark.colour, stroke_width=1.25, stroke_dasharray="5 3")
            yield self.pin(x, y, svg.tip(mark.label), line, caption, data_follows="x" if upright else "y")


def _grid(path: str) -> Markup:
    return svg.element("path", d=path, stroke=INK, stroke_opacity=0.12, fill="none")
