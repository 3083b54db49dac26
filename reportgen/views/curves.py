"""Charts of curves: this run's over the baseline's, or several variants together."""

import math
from collections.abc import Sequence
from statistics import median

from reportgen.model import Curve
from reportgen.renderers import palette, svg
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.plots import Point, Series, plot
from reportgen.renderers.svg import Chart
from reportgen.views.kit import Page

_PEAK_FOR_LOG_AXIS = 30
_MOST_DASHED_POINTS = 100
_PADDING = 0.06


def over_baseline(page: Page, name: str, points: Sequence[Point] = (), marks: Sequence[Mark] = ()) -> Chart:
    """The section's curve of that name, over the baseline's if there is one."""
    curve = page.section.curves[name]
    changes = page.document.changes(page.section.id)
    earlier = changes.curves.get(name) if changes else None
    lines = [Series("This run", curve.x, curve.y, palette.BLUE)]
    if earlier:
        # A dense curve is never dashed, as it would look like a cloud.
        is_sparse = len(earlier.x) <= _MOST_DASHED_POINTS
        lines.insert(0, Series("Baseline", earlier.x, earlier.y, palette.GREY, dashed=is_sparse))
    return curve_chart(curve, lines, points, marks)


def curve_chart(
    described: Curve, lines: Sequence[Series], points: Sequence[Point] = (), marks: Sequence[Mark] = ()
) -> Chart:
    """A half-width chart. `described` gives the label, the unit and the name of the x axis."""
    xs = [*(x for each in lines for x in each.x), *(mark.x for mark in marks if mark.x is not None)] or [0]
    ys = [*(y for each in lines for y in each.y), *(point.y for point in points)] or [0]
    # An axis of counts has ticks at whole numbers only.
    x_unit = "" if described.x_unit == "count" and any(x != int(x) for x in xs) else described.x_unit
    x_axis = Axis(min(xs), max(xs) + (max(xs) - min(xs)) * _PADDING / 3, x_unit, described.x_label)
    label = f"{described.label} by {described.x_label}"
    return plot(
        lines,
        x_axis,
        _y_axis(ys, described.unit),
        label,
        points=points,
        marks=marks,
        width=svg.HALF,
        height=170,
    )


def _y_axis(values: Sequence[float], unit: str) -> Axis:
    """It does not start at zero, because the small gap between two curves is what readers look for."""
    low, high = min(values), max(values)
    # On a linear axis, one spike or a steep start would press all the other values flat.
    if low > 0 and high >= median(values) * _PEAK_FOR_LOG_AXIS:
        return Axis(low / 1.5, high * 1.5, unit, log=True)
    room = (high - low) * _PADDING if not math.isclose(low, high) else abs(high) * _PADDING or 1
    return Axis(max(low - room, 0) if low >= 0 else low - room, high + room, unit)
