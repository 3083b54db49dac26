"""A square matrix as a PNG of densities, and a close view of single cells."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from reportgen.renderers import svg
from reportgen.renderers.axes import Axis, ticks
from reportgen.renderers.narrow import also_narrow, by_fill, stretched
from reportgen.renderers.palette import GREY, INK, ORANGE, RED, ramp
from reportgen.renderers.png import data_url, indexed_png
from reportgen.renderers.svg import Chart, Kind

EMPTY = "#f8fafc"
FULL = ramp(1)
WRONGLY_TRUE = RED
WRONGLY_FALSE = "#7a1f8f"

_LEFT, _RIGHT, _TOP, _STRIP = 84, 24, 50, 10
_EDGE = "#33404f"
_SHADES = 31
_STAND_IN_SIDE = 32
_MOST_RINGS = 6
_MOST_SIGNS = 128
_FEW_SQUARES = 64
_RING = 11
_TICK_SPACING = 82
# Even the faintest share is well apart from EMPTY, as one true cell makes attention pay for its block.
_COLOURS = (
    EMPTY,
    *(ramp(0.12 + 0.7 * shade / (_SHADES - 1)) for shade in range(_SHADES)),
    FULL,
    WRONGLY_TRUE,
    WRONGLY_FALSE,
)
_HALF = _COLOURS[16]
_PIXEL_OF_LEVEL = bytes([0, *(1 + level * _SHADES // 254 for level in range(254)), _SHADES + 1])


class Densities(NamedTuple):
    size: int
    """Rows of the matrix."""
    cell: int
    """Rows of the matrix in one square."""
    side: int
    levels: bytes
    """Each square, row by row: 0 is empty and 255 is full."""
    wrong: bytes = b""
    """Each square: bit 0 for a wrongly true cell in it, bit 1 for a wrongly false one."""


class Segment(NamedTuple):
    """A range of rows and of columns, shown along both edges."""

    start: int
    stop: int
    colour: str
    tip: str
    key: str = ""
    lights: str = ""


class Rows(NamedTuple):
    """Ranges of rows that show when their key is lit."""

    spans: Sequence[tuple[int, int]]
    key: str


@also_narrow
def density_map(
    densities: Densities,
    label: str,
    segments: Sequence[Segment] = (),
    rows: Sequence[Rows] = (),
    *,
    width: int = svg.HALF,
) -> Chart:
    length = width - _LEFT - _RIGHT
    scale, is_narrow = length / densities.size, width <= svg.NARROW
    square = densities.cell * scale
    pixels = bytearray(densities.levels.translate(_PIXEL_OF_LEVEL))
    wrong = [flags.start() for flags in re.finditer(rb"[^\0]", densities.wrong)]
    for at in wrong:
        pixels[at] = _COLOURS.index(WRONGLY_TRUE if densities.wrong[at] & 1 else WRONGLY_FALSE)
    png = indexed_png(bytes(pixels), densities.side, densities.side, _COLOURS)
    # The last squares can reach past the matrix; the inner picture cuts them to its edge.
    extent = densities.side * square
    matrix = svg.element(
        "svg",
        # A server that blocks images blocks styles too, and without those the narrow picture never shows.
        None if is_narrow else _stand_in(bytes(pixels), densities.side, square),
        _image(png, extent),
        _boundaries(segments, scale, length),
        stretched(None if is_narrow else (_rows(each, scale, length) for each in rows), length, length),
        width=length,
        height=length,
        data_matrix=f"{_LEFT} {_TOP} {length}",
    )
    marked = [(value * scale, text) for value, text in ticks(Axis(0, densities.size), length / _TICK_SPACING)]
    strips = (
        by_fill((segment.colour, _strips(segment, scale)) for segment in segments)
        if is_narrow
        else (_segment(segment, scale) for segment in segments)
    )
    drawn = [
        matrix,
        stretched(strips, length, length),
        _axes(marked, marked, _STRIP + 4 if segments else 2, length),
        _rings(wrong, densities.side, square, length),
    ]
    legend = [Kind("empty", EMPTY), Kind("few", _COLOURS[1]), Kind("half", _HALF)]
    legend += [Kind("full", FULL), *_wrong_kinds({densities.wrong[at] for at in wrong})]
    readout = {"type": "mask", "size": densities.size, "cell": densities.cell, "levels": densities.levels}
    fault = _fault([(at % densities.side, at // densities.side) for at in wrong[:1]], square)
    return Chart(_framed(label, drawn, length), legend, zoom_data=readout, locate=fault)


@also_narrow
def cell_map(
    rows: Sequence[str], top: int, left: int, label: str, *, name: str = "fault", width: int = svg.HALF
) -> Chart:
    """A character for each cell: `.` false, `#` true, `+` wrongly true, `-` wrongly false.

    A finding calls the first wrong cell by `name`.
    """
    side = len(rows)
    length = width - _LEFT - _RIGHT
    step = length / side
    every = 5 * math.ceil((svg.text_width(f"{left + side:,}") + 4) / (5 * step))
    colours = {"#": FULL, "+": WRONGLY_TRUE, "-": WRONGLY_FALSE}
    wrong = {(x, y): mark for y, row in enumerate(rows) for x, mark in enumerate(row) if mark in "+-"}
    lines = "".join(f"M{at} 0v{side}M0 {at}h{side}" for at in range(1, side))
    cells = svg.element(
        "g",
        _filled((colours.get(mark, EMPTY) for mark in row) for row in rows),
        svg.element("path", d=lines, stroke=GREY, stroke_width=0.04),
        _signs(wrong),
        transform=f"scale({step:.4f})",
    )

    def marked(first: int) -> list[tuple[float, str]]:
        return [((at + 0.5) * step, f"{first + at:,}") for at in range(side) if (first + at) % every == 0]

    present = {1 if mark == "+" else 2 for mark in wrong.values()}
    return Chart(
        _framed(label, [cells, _axes(marked(left), marked(top), 2, length)], length),
        [Kind("false", EMPTY), Kind("true", FULL), *_wrong_kinds(present)],
        locate=_fault(list(wrong)[:1], step, name),
        zooms=False,
    )


def _fault(squares: Sequence[tuple[int, int]], side: float, name: str = "fault") -> svg.Locate:
    areas = [svg.Area(_LEFT + x * side, _TOP + y * side, side, side) for x, y in squares]
    return lambda names: areas if name in names else []


def _wrong_kinds(flags: set[int]) -> list[Kind]:
    kinds = ((1, Kind("wrongly true", WRONGLY_TRUE)), (2, Kind("wrongly false", WRONGLY_FALSE)))
    return [kind for bit, kind in kinds if any(each & bit for each in flags)]


def _framed(label: str, drawn: svg.Child, length: float) -> Markup:
    area = {"width": length, "height": length}
    return svg.document(
        _LEFT + length + _RIGHT,
        _TOP + length + _RING + 2,
        label,
        svg.element(
            "g",
            svg.element("rect", fill=EMPTY, stroke=GREY, **area),
            drawn,
            transform=f"translate({_LEFT} {_TOP})",
        ),
    )


def _axes(
    columns: Sequence[tuple[float, str]], rows: Sequence[tuple[float, str]], gap: float, length: float
) -> svg.Child:
    marks = [*(f"M{x:.1f} {-gap}v-4" for x, _ in columns), *(f"M{-gap} {y:.1f}h-4" for y, _ in rows)]
    return svg.element(
        "g",
        svg.element("path", d="".join(marks), stroke=INK),
        (svg.text(text, x, -gap - 12, "middle") for x, text in columns),
        (svg.text(text, -gap - 6, y, "end") for y, text in rows),
        svg.text("column: the token that is seen", length / 2, 9 - _TOP, "middle"),
        svg.text(
            "row: the token that looks",
            0,
            0,
            "middle",
            transform=f"translate({7 - _LEFT} {length / 2}) rotate(-90)",
        ),
        font_size=11,
        opacity=0.75,
    )


def _filled(rows: Iterable[Iterable[str]]) -> Iterator[svg.Child]:
    """From the colour of each cell to one path for each colour, in units of cells."""
    runs = []
    for y, row in enumerate(rows):
        x = 0
        for fill, run in groupby(row):
            length = len(list(run))
            runs.append((fill, f"M{x} {y}h{length}v1H{x}z"))
            x += length
    return by_fill(run for run in runs if run[0] != EMPTY)


def _signs(wrong: dict[tuple[int, int], str]) -> svg.Child:
    """A plus or a minus on each wrong cell, for those who cannot tell the colours apart."""
    strokes = {"+": "h.6m-.3-.3v.6", "-": "h.6"}
    path = "".join(f"M{x}.2 {y}.5{strokes[mark]}" for (x, y), mark in wrong.items())
    return svg.element("path", d=path if len(wrong) <= _MOST_SIGNS else "", stroke="#fff", stroke_width=0.14)


def _image(png: bytes, extent: float) -> svg.Child:
    """HTML's own element, which vanishes when blocked. SVG's would paint a torn page over the stand-in."""
    image = svg.element("img", src=data_url(png), alt="", width="100%", align="top", draggable="false")
    return svg.element("foreignObject", image, width=extent, height=extent, image_rendering="pixelated")


def _stand_in(pixels: bytes, side: int, square: float) -> svg.Child:
    """A coarser copy in plain shapes. It lies under the PNG, and shows where images are blocked."""
    step = -(-side // _STAND_IN_SIDE)

    def fill(block: set[int]) -> str:
        colours = {_COLOURS[pixel] for pixel in block}
        if wrong := [colour for colour in (WRONGLY_TRUE, WRONGLY_FALSE) if colour in colours]:
            return wrong[0]
        return colours.pop() if colours in ({EMPTY}, {FULL}) else _HALF

    rows = []
    for top in range(0, side, step):
        columns = [pixels[top * side + left : (top + step) * side : side] for left in range(side)]
        rows.append([fill(set().union(*columns[left : left + step])) for left in range(0, side, step)])
    return svg.element("g", _filled(rows), transform=f"scale({step * square:.4f})", class_="stand-in")


def _boundaries(segments: Sequence[Segment], scale: float, length: float) -> svg.Child:
    """A line where each segment starts, if they are far enough apart to be told from one another."""
    path, last = "", 0.0
    for edge in sorted({at * scale for segment in segments for at in (segment.start, segment.stop)}):
        if edge - last >= 5:
            path, last = f"{path}M{edge:.1f} 0V{length}M0 {edge:.1f}H{length}", edge
    return svg.element("path", d=path, stroke=GREY, stroke_width=0.5, opacity=0.5) if path else None


def _strips(segment: Segment, scale: float) -> str:
    start, length = svg.number(segment.start * scale), svg.number((segment.stop - segment.start) * scale)
    near, far = -3, -3 - _STRIP
    return f"M{start} {near}V{far}h{length}V{near}zM{near} {start}H{far}v{length}H{near}z"


def _segment(segment: Segment, scale: float) -> svg.Child:
    return svg.element(
        "path",
        svg.tip(segment.tip),
        d=_strips(segment, scale),
        fill=segment.colour,
        stroke=_EDGE,
        stroke_width=min(0.4, (segment.stop - segment.start) * scale / 6),
        data_key=segment.key or None,
        data_pick=segment.lights or None,
    )


def _rows(rows: Rows, scale: float, length: float) -> svg.Child:
    path = "".join(
        f"M0 {start * scale:.1f}H{length}v{max((stop - start) * scale, 1):.1f}H0z"
        for start, stop in rows.spans
    )
    return svg.element("path", d=path, fill=ORANGE, visibility="hidden", class_="rows", data_key=rows.key)


def _rings(wrong: Sequence[int], side: int, square: float, length: float) -> Iterator[svg.Child]:
    """A square can be smaller than a pixel of the screen, so rings point at the first wrong ones."""
    centres: list[tuple[float, float]] = []
    for at in wrong:
        x, y = (min((index + 0.5) * square, length) for index in (at % side, at // side))
        if all(max(abs(x - a), abs(y - b)) > 4 * _RING for a, b in centres):
            centres.append((x, y))
            for colour, width in (("#fff", 5), (RED, 2.5)):
                yield svg.element(
                    "circle", cx=x, cy=y, r=_RING, fill="none", stroke=colour, stroke_width=width
                )
            if len(centres) == _MOST_RINGS or len(wrong) > _FEW_SQUARES:
                return
