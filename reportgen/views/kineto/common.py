"""What the parts of the section share: colours, names and the keys that tie tables to the timeline."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reportgen.collectors.kineto.facts import LONGEST_BAR_NAME, KinetoFacts, Split
from reportgen.core.text import shorten
from reportgen.core.units import human
from reportgen.renderers import palette
from reportgen.renderers.svg import Kind
from reportgen.roofline.calls import Family
from reportgen.views.kit import Cell, Column, Row, Table, Text

COMPUTE, COMMUNICATION, COPY, HOST = palette.BLUE, palette.ORANGE, palette.GREEN, palette.PURPLE
SPLIT_KINDS = (
    Kind("Compute", COMPUTE),
    Kind("Overlapped communication", palette.SKY),
    Kind("Exposed communication", COMMUNICATION),
    Kind("Copies", COPY),
    Kind("Idle", palette.GREY),
)
# More kinds than the palette has colours. Most of the others are from Paul Tol's sets for colour-blind readers.
FAMILY_KINDS: dict[Family, Kind] = {
    "product": Kind("Matmuls", COMPUTE),
    "attention": Kind("Attention", "#aa3377"),
    "convolution": Kind("Convolutions", "#77aadd"),
    "normalisation": Kind("Norms and softmax", "#999933"),
    "elementwise": Kind("Elementwise", "#ffaabb"),
    "reduction": Kind("Reductions", "#8866dd"),
    "copy": Kind("Copies", COPY),
    "communication": Kind("Communication", COMMUNICATION),
    "other": Kind("Other kernels", "#8c6d46"),
}
_NOISE = re.compile(
    r"^void |\bat::native::|\(anonymous namespace\)::|\bc10::|autograd::engine::|gpu_kernel_impl\w*<"
)


def split_kinds(facts: KinetoFacts) -> Sequence[Kind]:
    if facts.device_kind != "cpu":
        return SPLIT_KINDS
    return (Kind("Operators", COMPUTE), *SPLIT_KINDS[1:4], Kind("Outside operators", palette.GREY))


def split_columns(facts: KinetoFacts) -> list[Column]:
    """For rows that have a `split`."""
    parts = zip(split_kinds(facts), Split.__struct_fields__, strict=True)
    return [Column(kind.label, "us", field=f"split.{part}") for kind, part in parts]


def brief(name: str, limit: int = 70) -> str:
    """C++ names without their namespaces. Of a long one the start says most."""
    name = _NOISE.sub("", name) or name
    return name if len(name) <= limit else f"{name[: limit - 1]}…"


def named(name: str, limit: int = 70) -> Text | None:
    shown = brief(name, limit)
    return Text(shown, full=name if shown != name else "") if name else None


def name_column(header: str, field: str, limit: int = 70, help: str = "") -> Column:
    """For a field that holds a name from the trace, which can be of any length."""
    return Column(header, field=lambda row: named(getattr(row, field), limit), code=True, help=help)


def unless_empty(field: str) -> Callable[[Any], Cell]:
    """For a field in which 0 or an empty text means that there is none."""
    return lambda row: getattr(row, field) or None


def rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def per_step(facts: KinetoFacts, field: str) -> Callable[[Any], float | None]:
    """The part of a row's total that falls in one step of one rank."""
    return lambda row: None if (total := getattr(row, field)) is None else round(facts.per_step(total), 3)


def key(name: str) -> str:
    return f"{zlib.crc32(shorten(name, LONGEST_BAR_NAME).encode('utf-8', 'replace')):x}"


def share(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 3) if whole else None


def percent(part: float, whole: float) -> str:
    return human(share(part, whole) or 0, "percent")


def table(
    columns: Sequence[Column[Row]], rows: Sequence[Row], total: int | None = None, *, lit_by: str = ""
) -> Table | None:
    """Without the columns that are empty or zero throughout. Without rows there is no table.

    `lit_by` is the field that holds a row's name. Choosing the row lights that name in the timeline.
    """
    first, *others = columns
    keys = [key(getattr(row, lit_by)) for row in rows] if lit_by else []
    shown = [first, *(replace(each, optional=True) for each in others)]
    return Table(shown, rows, total, keys) if rows else None


def total_rows(facts: KinetoFacts, field: str) -> int:
    return len(getattr(facts, field)) + facts.left_out.get(field, 0)


def stored(facts: KinetoFacts, field: str, columns: Sequence[Column], lit_by: str = "") -> Table | None:
    """The table of all the rows that a field of the facts holds."""
    return table(columns, getattr(facts, field), total_rows(facts, field), lit_by=lit_by)
