"""The one builder of SVG, and of the rows of tables. Every string that is not `Markup` is escaped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from markupsafe import Markup, escape

from reportgen.core.text import one_line, printable, shorten
from reportgen.renderers.palette import INK

WIDE = 1080
HALF = 520
NARROW = 316
"""What a section leaves of a phone's 360 px."""
FONT_SIZE = 12
CHARACTER_WIDTH = 7.0
"""On the wide side for the fonts that readers have, so that text judged to fit does."""

Child = str | Iterable["Child"] | None


class Kind(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    shape: Literal["square", "line", "diamond"] = "square"


class Area(NamedTuple):
    """A part of a picture, in its pixels."""

    x: float
    y: float
    width: float
    height: float
    name: str = ""
    value: str = ""
    """With `name`, what is drawn there. A ring's label says that, and not the figure of the finding."""


Locate = Callable[[Sequence[str]], Sequence[Area]]
"""From the names that a finding gives to where those things are drawn, the most telling place first."""


def by_name(areas: Mapping[str, Area]) -> Locate:
    return lambda names: [areas[name] for name in names if name in areas]


def _nowhere(names: Sequence[str]) -> Sequence[Area]:
    return ()


class Picture(Markup):
    """A whole <svg> element."""

    is_wide = False
    """It needs more room than a tablet has."""


@dataclass(frozen=True)
class Chart:
    svg: Markup
    legend: Sequence[Kind] = ()
    note: str = ""
    """What was merged or left out."""
    zoom_data: object = None
    """What the page's script needs beyond the picture."""
    locate: Locate = field(default=_nowhere, compare=False)
    zooms: bool = True
    """False where the picture already shows all that there is, so that it gets no zoom controls."""
    narrow: "Chart | None" = None
    """The same chart, drawn for a phone."""


def number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def element(tag: str, *children: Child, **attributes: str | float | None) -> Markup:
    """`element("rect", x=1, fill_opacity=0.5, class_="a")`. Children that are None are skipped."""
    written = "".join([_attribute(name, value) for name, value in attributes.items() if value is not None])
    content = "".join([_joined(child) for child in children if child is not None])
    # HTML cannot close a cell or a link in its opening tag.
    return Markup(f"<{tag}{written}>{content}</{tag}>" if content or "" in children else f"<{tag}{written}/>")


# A chart repeats most of its attributes. Adding 0 turns -0.0 into 0.0, which is the same key.
@lru_cache(maxsize=4096, typed=True)
def _attribute(name: str, value: str | float) -> str:
    shown = _escaped(value) if isinstance(value, str) else number(value + 0)
    return f' {name.rstrip("_").replace("_", "-")}="{shown}"'


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return str(escape(printable(text)))


def _joined(child: Child) -> str:
    if isinstance(child, str):
        return child if isinstance(child, Markup) else _escaped(child)
    return "" if child is None else "".join(map(_joined, child))


def tip(content: str) -> Markup:
    """Hover text, as a child of the mark that it explains. The first line is its heading."""
    return element("title", shorten(content, 1200))


def text(
    content: str, x: float, y: float, anchor: str | None = None, **attributes: str | float | None
) -> Markup:
    """One line whose middle, in height, is at `y`. `anchor` is start, middle or end."""
    return element(
        "text", one_line(content, 300), x=x, y=y + FONT_SIZE * 0.35, text_anchor=anchor, **attributes
    )


def text_width(content: str) -> float:
    # East Asian characters and emoji take about two places.
    return CHARACTER_WIDTH * (
        len(content) + (0 if content.isascii() else sum(c >= "\u2e80" for c in content))
    )


def fitted(content: str, width: float) -> str:
    """As much of a name as fits, or nothing where too little would."""
    if width < CHARACTER_WIDTH:
        return ""
    content = one_line(content, 300)
    if not content or text_width(content) <= width:
        return content
    room = int(width / text_width(content) * len(content))
    return shorten(content, room) if room >= 5 else ""


def _size_class(width: float) -> str:
    """By which static/components.css tells when a screen is too small for a picture."""
    return "wide" if width > 760 else "medium" if width > 420 else "phone" if width == NARROW else ""


def centred(content: str, x: float, y: float, width: float, **attributes: str | float | None) -> Markup:
    """A line of text as near to `x` as a picture of this width allows."""
    content = fitted(content, width - 8)
    half = text_width(content) / 2 + 4
    return text(content, min(max(x, half), width - half), y, "middle", **attributes)


def document(
    width: float, height: float, label: str, *children: Child, **attributes: str | float | None
) -> Markup:
    """A whole picture. `label` says what it shows to those who cannot see it."""
    picture = Picture(
        element(
            "svg",
            *children,
            class_=f"picture {_size_class(width)}".rstrip(),
            viewBox=f"0 0 {number(width)} {number(height)}",
            width=width,
            height=height,
            role="img",
            aria_label=shorten(label, 400),
            font_family="system-ui, sans-serif",
            font_size=FONT_SIZE,
            fill=INK,
            **attributes,
        )
    )
    picture.is_wide = _size_class(width) == "wide"
    return picture
