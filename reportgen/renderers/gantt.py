"""Bars over an axis, in named lanes or on a second axis: timelines, memory maps, flame graphs.

The picture has a bounded number of elements: the largest bars stand alone and the rest merge into one
path for each kind. static/gantt.js redraws by the same rule from all the bars as the reader zooms.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from heapq import nlargest
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from reportgen.core.text import one_line
from reportgen.core.units import counted, human
from reportgen.renderers import svg
from reportgen.renderers.axes import Axis, Frame, Mark, Spot
from reportgen.renderers.bars import RUN_HEIGHT, Bar, Cause, Lane, zoom_data
from reportgen.renderers.narrow import also_narrow
from reportgen.renderers.palette import ink_on
from reportgen.renderers.svg import Chart, Kind

__all__ = ["Bar", "Cause", "Lane", "gantt"]

_LANE_GAP = 8
_LANE_HEADING = 16
_NARROWEST_BAR = 4
_MOST_RUNS = 6000
_DENSE = 0.5
_AREA = attrgetter("area")

_Rows = dict[tuple[int, float, float], list[tuple[float, float]]]
"""The left and right edges of boxes, by kind, top and bottom."""


class _Box(Struct, eq=False, gc=False):
    left: float
    right: float
    top: float
    bottom: float
    area: float
    bar: Bar


@also_narrow
def gantt(
    bars: Sequence[Bar],
    x: Axis,
    y: Axis | Sequence[Lane],
    kinds: Sequence[Kind],
    label: str,
    *,
    marks: Sequence[Mark] = (),
    spots: Sequence[Spot] = (),
    noun: str = "bar",
    cause_words: tuple[str, str] = ("Since its cause", "Gave rise to"),
    row_height: int = 18,
    height: int = 380,
    width: int = svg.WIDE,
    most_alone: int = 500,
) -> Chart:
    """`row_height` counts for lanes and `height` for an axis.

    `cause_words` label, for a chosen bar, the time since its cause and the number of its effects.
    """
    is_narrow = width <= svg.NARROW
    row_tops: list[float]
    if isinstance(y, Axis):
        frame, row_tops, lanes = Frame.around(x, y, width, min(height, width)), [], None
    else:
        frame, row_tops, lanes = _lane_frame(x, y, width, row_height)
    boxes = list(_boxes(bars, frame, row_tops, row_height))
    alone = [
        box for box in nlargest(most_alone, boxes, _AREA) if len(boxes) <= most_alone or _is_visible(box)
    ]
    drawn, own = sorted(alone, key=lambda box: box.bar.kind), set(alone)
    merged = [box for box in boxes if box not in own]

    shapes = [
        _merged_paths(merged, kinds, _MOST_RUNS * width // svg.WIDE if is_narrow else _MOST_RUNS),
        # Phones have no hover, and with scripts a tap is answered from the zoom data.
        _outlines(drawn, kinds) if is_narrow else (_rectangle(box, kinds, frame.x) for box in drawn),
        _labels(drawn, kinds),
    ]
    picture = frame.picture(
        label,
        zoom="xy" if frame.y else "x",
        under=lanes,
        shapes=shapes,
        marks=marks,
        kind="gantt",
        data_rows=" ".join(map(svg.number, row_tops)) or None,
    )
    used = {bar.kind for bar in bars}
    note = f"At this scale {len(merged):,} of {counted(len(bars), noun)} are merged with their neighbours."
    settings = {"rowHeight": row_height, "noun": noun, "causeWords": cause_words}
    return Chart(
        picture,
        legend=[kind for index, kind in enumerate(kinds) if index in used and kind.label],
        note=note if merged else "",
        zoom_data=None if is_narrow else zoom_data(bars, () if isinstance(y, Axis) else y, kinds, **settings),
        locate=partial(_locate, boxes, frame, frame.named_areas(marks, spots)),
    )


def _locate(
    boxes: Sequence[_Box], frame: Frame, spots: Mapping[str, svg.Area], names: Sequence[str]
) -> list[svg.Area]:
    """The largest bar of each name or key. Of two that overlap, the part that they share."""
    found = [
        max(named, key=_AREA)
        for name in names
        if name not in spots and (named := [box for box in boxes if _is_called(box.bar, name)])
    ]
    areas = [frame.area(box.left, box.right, box.top, box.bottom) for box in found]
    if not frame.y:
        areas = [
            area._replace(name=box.bar.name, value=human(box.bar.end - box.bar.start, frame.x.unit))
            for area, box in zip(areas, found, strict=True)
        ]
    if len(found) == 2:
        lefts, rights, tops, bottoms = zip(
            *((box.left, box.right, box.top, box.bottom) for box in found), strict=True
        )
        if max(lefts) < min(rights) and max(tops) < min(bottoms):
            areas = [frame.area(max(lefts), min(rights), max(tops), min(bottoms))]
    return [*(spots[name] for name in names if name in spots), *areas]


def _is_called(bar: Bar, name: str) -> bool:
    return name in (bar.full, bar.name) or (name in bar.key and name in bar.key.split())


def _lane_frame(
    x: Axis, lanes: Sequence[Lane], width: int, row_height: int
) -> tuple[Frame, list[float], svg.Child]:
    """A lane's label stands on its left. On a phone it stands above, so that the bars get the whole width."""
    heading = _LANE_HEADING if width <= svg.NARROW else 0
    widest = 0 if heading else max((svg.text_width(one_line(lane.label, 60)) for lane in lanes), default=0)
    row_tops: list[float] = []
    spans = []
    top = 0.0
    for lane in lanes:
        above = heading if lane.label else 0
        row_tops += [top + above + _LANE_GAP / 2 + row * row_height for row in range(lane.rows)]
        spans.append((top, above + max(lane.rows * row_height, 12) + _LANE_GAP))
        top += spans[-1][1]
    frame = Frame.around(x, None, width, max(top, row_height), left=min(widest, 190) + 14 if widest else 6)
    room = width - 12 if heading else frame.left - 14
    under = [
        svg.element(
            "g",
            svg.element("rect", y=frame.top + top, width=width, height=height - 1, opacity=0.04),
            svg.text(
                svg.fitted(lane.label, room), 6, frame.top + top + min(height / 2, 10 if heading else 13)
            ),
            svg.tip(lane.label) if svg.text_width(lane.label) > room else None,
        )
        for lane, (top, height) in zip(lanes, spans, strict=True)
        if lane.label
    ]
    return frame, row_tops, under


def _boxes(bars: Iterable[Bar], frame: Frame, row_tops: Sequence[float], row_height: int) -> Iterator[_Box]:
    """Each is cut to the frame. This loop is hot, and in lanes `min` and `max` would double its time."""
    share, width, height = frame.x.share, frame.width, frame.height
    for bar in bars:
        if frame.y:
            top, bottom = max(frame.y_px(bar.high), 0), min(frame.y_px(bar.low), height)
        else:
            bottom = row_tops[int(bar.high) - 1] + row_height
            top = bottom - RUN_HEIGHT if bar.is_run else row_tops[int(bar.low)]
        left, right = share(bar.start) * width, share(bar.end) * width
        left, right = 0 if left < 0 else left, width if right > width else right
        right = right if right > left else left
        yield _Box(left, right, top, bottom, (right - left) * (bottom - top), bar)


def _is_visible(box: _Box) -> bool:
    return box.right - box.left >= _NARROWEST_BAR and box.bottom - box.top >= 2


def _rectangle(box: _Box, kinds: Sequence[Kind], x: Axis) -> svg.Child:
    bar, width, height = box.bar, box.right - box.left, box.bottom - box.top
    about = bar.tip or f"{human(bar.end - bar.start, x.unit)}, from {human(bar.start, x.unit)}"
    return svg.element(
        "rect",
        svg.tip(f"{one_line(bar.name, 200)}\n{about}"),
        x=round(box.left, 1),
        y=round(box.top, 1),
        width=_parted(width),
        height=_parted(height),
        fill=kinds[bar.kind].colour,
    )


def _outlines(boxes: Sequence[_Box], kinds: Sequence[Kind]) -> Iterator[svg.Child]:
    for kind, alike in groupby(boxes, lambda box: box.bar.kind):
        path = "".join(
            f"M{box.left:.1f} {box.top:.1f}h{_parted(box.right - box.left):g}"
            f"v{_parted(box.bottom - box.top):g}H{box.left:.1f}z"
            for box in alike
        )
        yield svg.element("path", d=path, fill=kinds[kind].colour)


def _parted(size: float) -> float:
    """The missing pixel separates a bar from its neighbours on any background."""
    return round(size - 1 if size >= _NARROWEST_BAR else max(size, 1), 1)


def _labels(boxes: Sequence[_Box], kinds: Sequence[Kind]) -> Iterator[svg.Child]:
    """From the topmost bar down, as bars may cover one another."""
    taken: list[tuple[float, float, float]] = []
    for box in reversed(boxes):
        name = svg.fitted(box.bar.name, box.right - box.left - 8) if box.bottom - box.top >= 13 else ""
        left, middle = box.left + 4, (box.top + box.bottom - 1) / 2
        right = left + svg.text_width(name)
        if name and not any(a < right and left < b and abs(middle - c) < 13 for a, b, c in taken):
            taken.append((left, right, middle))
            fill = ink_on(kinds[box.bar.kind].colour)
            yield svg.text(
                name, round(left, 1), round(middle, 1), fill=fill, font_size=11, pointer_events="none"
            )


def _merged_paths(boxes: Sequence[_Box], kinds: Sequence[Kind], most_runs: int) -> Iterator[svg.Child]:
    rows: _Rows = defaultdict(list)
    for box in boxes:
        rows[box.bar.kind, box.top, box.bottom].append((box.left, box.right))
    grid = 1
    while len(runs := list(_runs(rows, grid))) > most_runs:
        grid *= 2
    paths: dict[tuple[int, bool], list[str]] = defaultdict(list)
    for kind, dense, path in runs:
        paths[kind, dense].append(path)
    for (kind, dense), pieces in sorted(paths.items()):
        yield svg.element("path", d="".join(pieces), fill=kinds[kind].colour, opacity=None if dense else 0.5)


def _runs(exact: _Rows, grid: int) -> Iterator[tuple[int, bool, str]]:
    """Neighbours of one kind and height, joined. A run that is mostly gaps is marked, to be drawn paler."""
    rows: dict[tuple[int, int, int], list[tuple[float, float]]] = defaultdict(list)
    for (kind, exact_top, bottom), spans in exact.items():
        top = int(exact_top // grid * grid)
        rows[kind, top, max(int((bottom - 1 - top) // grid * grid), grid)] += spans
    for (kind, top, height), spans in rows.items():
        spans.sort()
        start, end, busy = spans[0][0], spans[0][0], 0.0
        for left, right in [*spans, (float("inf"), 0.0)]:
            if left - end > grid:
                width = max(round(end - start), 1)
                yield kind, busy >= _DENSE * width, f"M{start:.0f} {top}h{width}v{height}h-{width}z"
                start, end, busy = left, left, 0.0
            end, busy = right if right > end else end, busy + right - left
