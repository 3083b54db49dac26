"""Rings around the parts of a picture that findings name. static/evidence.js moves them with a zoom."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from reportgen.renderers import svg
from reportgen.renderers.palette import RED
from reportgen.renderers.svg import Area

MOST_RINGS = 6
"""For one finding in one picture."""
_SMALLEST = 22
_MARGIN = 3
_SIZE = re.compile(r'viewBox="0 0 ([\d.]+) ([\d.]+)"')


class Ring(NamedTuple):
    number: int
    """Of its finding, among those that the picture shows."""
    areas: Sequence[Area]
    label: str


def ringed(picture: Markup, rings: Iterable[Ring]) -> Markup:
    size = _SIZE.search(picture)
    head, end, tail = picture.rpartition("</svg>")
    if not size or not end:
        return picture
    width, height = map(float, size.groups())
    drawn = Markup().join(
        _ring(ring.number, area, "" if index else ring.label, width, height)
        for ring in rings
        for index, area in enumerate(ring.areas[:MOST_RINGS])
    )
    return Markup(head) + drawn + Markup("</svg>") + Markup(tail)


def _ring(number: int, area: Area, label: str, picture_width: float, picture_height: float) -> Markup:
    left, right = _widened(area.x, area.width, picture_width)
    top, bottom = _widened(area.y, area.height, picture_height)
    outline = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rx": 8}
    above, below = top - 10, bottom + 11
    level = above if above >= 8 else below if below <= picture_height - 8 else (top + bottom) / 2
    return svg.element(
        "g",
        svg.element("rect", fill="none", stroke="#fff", stroke_width=5.5, **outline),
        svg.element("rect", fill="none", stroke=RED, stroke_width=2.25, **outline),
        # Shown for the finding that the reader followed, as the labels of neighbours would collide.
        svg.centred(
            label, (left + right) / 2, level, picture_width, class_="halo", font_weight="700", display="none"
        )
        if label
        else None,
        class_=f"ring n{number}",
        pointer_events="none",
        data_area=" ".join(f"{edge:.12g}" for edge in area[:4]),
    )


def _widened(start: float, length: float, limit: float) -> tuple[float, float]:
    half = max(length / 2 + _MARGIN, _SMALLEST / 2)
    return max(start + length / 2 - half, 1.5), min(start + length / 2 + half, limit - 1.5)
