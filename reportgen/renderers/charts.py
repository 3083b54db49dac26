"""Charts over named rows and columns: bars, histograms and heat maps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from reportgen.core.text import one_line
from reportgen.core.units import exact, human
from reportgen.renderers import svg
from reportgen.renderers.narrow import also_narrow, by_fill
from reportgen.renderers.palette import BLUE, INK, ink_on, ramp
from reportgen.renderers.svg import Area, Chart, Kind

_ROW = 26
_LABEL_LINE = 20
_WIDEST_NARROW_LABEL = 84
_MOST_NARROW_CELLS = 200
_SMALLEST_CELL = 10


class Row(NamedTuple):
    label: str
    values: Sequence[float]
    """One for each kind; none negative."""
    full: str = ""
    """Its whole name, where `label` is a short form. Findings and the search go by it."""


@also_narrow
def stacked_bars(
    rows: Sequence[Row],
    kinds: Sequence[Kind],
    unit: str,
    label: str,
    *,
    width: int = svg.WIDE,
    most_rows: int = 64,
) -> Chart:
    """Level bars on one scale, each with its total at its end. One kind makes a plain bar chart."""
    shown = rows[:most_rows]
    left = _label_room([row.label for row in shown], width * 0.36)
    # On a phone a long label stands above its bar, so that both get the whole width.
    above = _LABEL_LINE if width <= svg.NARROW and left > _WIDEST_NARROW_LABEL + 16 else 0
    left, pitch = 0 if above else left, _ROW + above
    totals = [sum(row.values) for row in shown]
    right = 12 + max((svg.text_width(human(total, unit)) for total in totals), default=0)
    scale = (width - left - right) / (max(totals, default=0) or 1)
    drawn: list[svg.Child] = []
    cells: dict[tuple[str, str], Area] = {}
    for index, (row, total) in enumerate(zip(shown, totals, strict=True)):
        x, middle = left, index * pitch + above + _ROW / 2
        drawn.append(
            svg.text(svg.fitted(row.label, width), 0, middle - 19)
            if above
            else _row_label(row.label, left, middle)
        )
        name = row.full or row.label
        for kind, value in zip(kinds, row.values, strict=True):
            if value > 0:
                share = f" ({human(100 * value / total, 'percent')})" if len(kinds) > 1 else ""
                hover = svg.tip(f"{one_line(name)}\n{kind.label}: {exact(round(value, 3), unit)}{share}")
                length = value * scale
                what = row.label if len(kinds) == 1 else f"{row.label}, {kind.label}"
                cells.setdefault(
                    (name, kind.label), Area(x, middle - 10, length, 20, what, human(value, unit))
                )
                drawn.append(
                    svg.element(
                        "rect",
                        hover,
                        x=x,
                        y=middle - 10,
                        width=max(length - 1, 1),
                        height=20,
                        fill=kind.colour,
                    )
                )
                if value < total:
                    drawn.append(_inside(human(value, unit), x + length / 2, middle, length, kind.colour))
                x += length
        drawn.append(svg.text(human(total, unit), x + 9, middle, font_weight="600"))
    used = [kind for index, kind in enumerate(kinds) if any(row.values[index] > 0 for row in shown)]
    return Chart(
        svg.document(width, max(len(shown), 1) * pitch, label, drawn),
        legend=used if len(kinds) > 1 else (),
        note=f"The first {len(shown):,} of {len(rows):,} rows are drawn." if len(rows) > len(shown) else "",
        locate=partial(_locate, cells),
        zooms=False,
    )


@also_narrow
def histogram(
    bins: Sequence[tuple[str, float]],
    label: str,
    *,
    axis: str = "",
    unit: str = "count",
    width: int = svg.HALF,
) -> Chart:
    """Upright bars, one for each (name, value). `axis` says what the names are."""
    top, height = 18, 140
    step = min(width / max(len(bins), 1), 72)
    left = (width - step * len(bins)) / 2
    tallest = max((value for _, value in bins), default=0) or 1
    every = math.ceil((max((svg.text_width(name) for name, _ in bins), default=0) + 6) / step)
    drawn: list[svg.Child] = [
        svg.element("path", d=f"M0 {top + height}H{width}", stroke=INK, stroke_opacity=0.3)
    ]
    areas = {}
    for index, (name, value) in enumerate(bins):
        middle, rise = left + (index + 0.5) * step, max(value / tallest * height, 1) if value else 0
        areas[name] = Area(
            middle - step * 0.4,
            top + height - rise,
            step * 0.8,
            rise,
            f"{axis} {name}".strip(),
            human(value, unit),
        )
        hover = svg.tip(f"{axis} {name}\n{exact(value, unit)}".strip())
        drawn.append(
            svg.element(
                "rect",
                hover,
                x=middle - step * 0.4,
                y=top + height - rise,
                width=step * 0.8,
                height=rise,
                fill=BLUE,
            )
        )
        if value and svg.text_width(human(value, unit)) <= step:
            drawn.append(svg.text(human(value, unit), middle, top + height - rise - 9, "middle"))
        if index % every == 0:
            drawn.append(svg.centred(name, middle, top + height + 13, width, opacity=0.75))
    drawn.append(svg.centred(axis, width / 2, top + height + 33, width, opacity=0.75) if axis else None)
    picture = svg.document(width, top + height + (44 if axis else 24), label, drawn)
    return Chart(picture, locate=svg.by_name(areas), zooms=step < _SMALLEST_CELL)


@also_narrow
def heat_map(
    values: Sequence[Sequence[float | None]],
    rows: Sequence[str],
    columns: Sequence[str],
    unit: str,
    label: str,
    *,
    width: int = svg.WIDE,
) -> Chart:
    """`values[row][column]`, shaded from the lowest to the highest. Keep it to some thousand cells."""
    known = [value for row in values for value in row if value is not None]
    lowest, highest = min(known, default=0), max(known, default=0)
    is_narrow = width <= svg.NARROW
    left, top = _label_room(rows, _WIDEST_NARROW_LABEL if is_narrow else 200), 22
    cell_width = min((width - left) / max(len(columns), 1), 150)
    cell_height = min(_ROW, max(4, 640 // max(len(rows), 1)))
    drawn: list[svg.Child] = [_column_labels(columns, left, cell_width)]
    cells: dict[tuple[str, str], Area] = {}
    outlines = []
    for index, (name, row) in enumerate(zip(rows, values, strict=True)):
        y = top + index * cell_height
        if index % math.ceil(15 / cell_height) == 0:
            drawn.append(_row_label(name, left, y + cell_height / 2))
        for place, (column, value) in enumerate(zip(columns, row, strict=True)):
            if value is None:
                continue
            cell = cells[name, column] = Area(
                left + place * cell_width, y, cell_width, cell_height, f"{name}, {column}", human(value, unit)
            )
            fill = ramp((value - lowest) / (highest - lowest or 1))
            if is_narrow and len(known) > _MOST_NARROW_CELLS:
                # Too small for a finger anyway, so they need no elements of their own.
                outlines.append((fill, f"M{cell.x:.1f} {y}h{cell_width:.1f}v{cell_height - 1}H{cell.x:.1f}z"))
            else:
                drawn.append(_cell(cell, fill))
    drawn += by_fill(outlines)
    shares = (0, 0.5, 1) if highest > lowest else (0,)
    return Chart(
        svg.document(left + cell_width * max(len(columns), 1), top + cell_height * len(rows), label, drawn),
        legend=[Kind(human(lowest + (highest - lowest) * share, unit), ramp(share)) for share in shares],
        locate=partial(_locate, cells),
        zooms=min(cell_width, cell_height) < _SMALLEST_CELL,
    )


def _column_labels(columns: Sequence[str], left: float, cell_width: float) -> Iterator[svg.Child]:
    labels = [svg.fitted(name, cell_width * len(columns) - 8) for name in columns]
    every = math.ceil((max(map(svg.text_width, labels), default=0) + 8) / cell_width)
    for index, name in enumerate(labels):
        if index % every == 0 and index + every <= max(len(columns), every):
            x = left + (index + 0.5) * cell_width if every == 1 else left + index * cell_width
            yield svg.text(name, x, 10, "middle" if every == 1 else None, opacity=0.75)


def _cell(cell: Area, fill: str) -> Iterator[svg.Child]:
    x, y, width, height, name, value = cell
    hover = svg.tip(f"{name}\n{value}")
    yield svg.element("rect", hover, x=x, y=y, width=max(width - 1, 1), height=height - 1, fill=fill)
    if height >= 16:
        yield _inside(value, x + width / 2, y + height / 2, width, fill)


def _locate(cells: Mapping[tuple[str, str], Area], names: Sequence[str]) -> list[Area]:
    """The cells whose row and column are both named, or else whole rows, or else whole columns."""
    if both := [cells[row, column] for row in names for column in names if (row, column) in cells]:
        return both
    for side in (0, 1):
        lines = [[area for key, area in cells.items() if key[side] == name] for name in names]
        if any(lines):
            return [_hull(areas, name) for areas, name in zip(lines, names, strict=True) if areas]
    return []


def _hull(areas: Sequence[Area], name: str) -> Area:
    """It has no one value, unless it is one cell."""
    if len(areas) == 1:
        return areas[0]
    left, top = min(area.x for area in areas), min(area.y for area in areas)
    right, bottom = max(area.x + area.width for area in areas), max(area.y + area.height for area in areas)
    return Area(left, top, right - left, bottom - top, name)


def _label_room(labels: Sequence[str], most: float) -> float:
    return min(max((svg.text_width(one_line(label, 300)) for label in labels), default=0), most) + 16


def _row_label(label: str, left: float, middle: float) -> svg.Child:
    shown = svg.fitted(label, left - 15)
    drawn = svg.text(shown, left - 8, middle, "end")
    return drawn if shown == label else svg.element("g", svg.tip(label), drawn)


def _inside(content: str, x: float, y: float, room: float, fill: str) -> svg.Child:
    if svg.text_width(content) + 6 > room:
        return None
    return svg.text(content, x, y, "middle", fill=ink_on(fill), font_size=11, pointer_events="none")
