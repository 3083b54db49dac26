"""What the parts of the section share: colours, names and the keys that tie tables to the timeline."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace

from reportgen.collectors.kineto.facts import LONGEST_BAR_NAME, KinetoFacts
from reportgen.core.text import shorten
from reportgen.renderers import palette
from reportgen.renderers.svg import Kind
from reportgen.roofline.kinds import Family
from reportgen.views.kit import Column, Row, Table, Text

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
    parts = ("compute_us", "overlapped_us", "exposed_us", "copy_us", "idle_us")
    return [
        Column(kind.label, "us", field=f"split.{part}")
        for kind, part in zip(split_kinds(facts), parts, strict=True)
    ]


def brief(name: str, limit: int = 70) -> str:
    """C++ names without their namespaces. Of a long one the start says most."""
    name = _NOISE.sub("", name) or name
    return name if len(name) <= limit else f"{name[: limit - 1]}…"


def named(name: str, limit: int = 70) -> Text | None:
    shown = brief(name, limit)
    return Text(shown, full=name if shown != name else "") if name else None


def key(name: str) -> str:
    return f"{zlib.crc32(shorten(name, LONGEST_BAR_NAME).encode('utf-8', 'replace')):x}"


def share(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 3) if whole else None


def rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


def a_step(facts: KinetoFacts, total: float) -> float | None:
    """The part of a total that falls in one step of one rank. None where there are no steps."""
    return rounded(facts.per_step(total)) if facts.step_count else None


def table(
    columns: Sequence[Column[Row]], rows: Sequence[Row], total: int | None = None, *, lit_by: str = ""
) -> Table:
    """Without the columns that are empty or zero throughout.

    `lit_by` is the field that holds a row's name. Choosing the row lights that name in the timeline.
    """
    first, *others = columns
    keys = [key(getattr(row, lit_by)) for row in rows] if lit_by else []
    return Table([first, *(replace(each, optional=True) for each in others)], rows, total, keys)


def total_rows(facts: KinetoFacts, field: str) -> int:
    return len(getattr(facts, field)) + facts.left_out.get(field, 0)
