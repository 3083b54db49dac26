"""The bars of a Gantt chart, and the columns from which static/gantt.js draws them again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from operator import attrgetter, sub
from typing import NamedTuple

from msgspec import Struct

from reportgen.core.text import printable, shorten
from reportgen.renderers.palette import ink_on
from reportgen.renderers.svg import Kind

RUN_HEIGHT = 4


class Cause(Struct, frozen=True, gc=False):
    """When and where a bar was set off, such as the launch of a kernel."""

    x: float
    lane: int


class Bar(Struct, frozen=True, gc=False):
    """A timeline has tens of thousands, and a `Struct` is made several times faster than a named tuple."""

    start: float
    end: float
    low: float
    """In lanes, the row, counted from 0 through all lanes from the top. On an axis, the lower edge."""
    high: float
    """In lanes, the row after its last: usually `low + 1`."""
    name: str
    kind: int = 0
    """An index into `kinds`. Later kinds are drawn over earlier ones."""
    tip: str = ""
    """Hover lines under the name. Without them, its length and start are shown."""
    key: str = ""
    """Words, separated by spaces, by which a choice anywhere in the section highlights this bar."""
    lights: str = ""
    """The keys that choosing this bar highlights."""
    full: str = ""
    """Its whole name, where `name` is a short form. Findings and the search go by it."""
    details: tuple[tuple[str, str], ...] = ()
    """Labels with their texts, which the page shows when the bar is chosen."""
    cause: Cause | None = None
    """Choosing the bar draws a line to its cause. Choosing a bar that spans the cause highlights this one."""
    causes_all: bool = False
    """It spans the causes in every lane, not only those in its own. A step does."""
    is_run: bool = False
    """In lanes: it stands for short things with gaps between them, so it is drawn thin."""


class Lane(NamedTuple):
    label: str
    rows: int = 1


def zoom_data(
    bars: Sequence[Bar], lanes: Sequence[Lane], kinds: Sequence[Kind], **settings: object
) -> dict[str, object]:
    """Columns of small whole numbers, which compress well."""
    bars = sorted(bars, key=attrgetter("low", "start") if lanes else attrgetter("start"))
    starts, ends = [bar.start for bar in bars], [bar.end for bar in bars]
    scale = 1 if all(map(float.is_integer, map(float, starts + ends))) else 1000
    starts, ends = [round(each * scale) for each in starts], [round(each * scale) for each in ends]
    texts: dict[str, int] = defaultdict(count(1).__next__, {"": 0})

    def indices(column: Iterable[str]) -> list[int]:
        return list(map(texts.__getitem__, column))

    columns: dict[str, object] = {
        "gaps": list(map(sub, starts, [0, *starts])),
        "lengths": list(map(sub, ends, starts)),
        "lows": [bar.low for bar in bars],
        "heights": [bar.high - bar.low for bar in bars],
        "kinds": [bar.kind for bar in bars],
        "names": indices([bar.name for bar in bars]),
        "fulls": indices([bar.full for bar in bars]),
        "tips": indices([bar.tip for bar in bars]),
        "keys": indices([bar.key for bar in bars]),
        "lights": indices([bar.lights for bar in bars]),
    }
    if any(bar.is_run for bar in bars):
        columns |= {"runs": [int(bar.is_run) for bar in bars], "runHeight": RUN_HEIGHT}
    if any(bar.details for bar in bars):
        sets: dict[tuple[tuple[str, str], ...], int] = {}
        columns["details"] = [sets.setdefault(bar.details, len(sets)) for bar in bars]
        columns["detailSets"] = [[indices(pair) for pair in details] for details in sets]
    if lanes and any(bar.cause for bar in bars):
        columns |= {
            "causeLeads": [
                start - round(bar.cause.x * scale) if bar.cause else 0
                for bar, start in zip(bars, starts, strict=True)
            ],
            "causeLanes": [bar.cause.lane if bar.cause else -1 for bar in bars],
            "causesAll": [int(bar.causes_all) for bar in bars],
            "laneOfRow": [index for index, lane in enumerate(lanes) for _ in range(lane.rows)],
        }
    return {
        "type": "gantt",
        "scale": scale,
        **columns,
        "texts": [printable(shorten(text, 4000)) for text in texts],
        "colours": [[kind.colour, ink_on(kind.colour)] for kind in kinds],
        **settings,
    }
