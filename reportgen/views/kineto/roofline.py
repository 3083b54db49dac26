"""Each operator and shape against the peaks of the device."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from reportgen.collectors.kineto.facts import (
    Efficiency,
    Gain,
    KinetoFacts,
    Peaks,
    RooflineRow,
    Uncosted,
    call_key,
)
from reportgen.core.text import code
from reportgen.core.units import counted, human
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis
from reportgen.renderers.plots import Point, Series, plot
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import FAMILY_KINDS, brief, named, rounded, share, table
from reportgen.views.kineto.kinds import percent_of_all
from reportgen.views.kit import Cell, Column, Table, Text

_MOST_POINTS = 60
_SMALLEST_DRAWN = 0.001
"""A share of the time. Tiny calls have rates so low that they would stretch the axis."""
_MOST_ROWS = 100
_POINTS = (
    "Left of the roof's bend, memory is the limit. A larger point takes more time. "
    "Copies, and calls with under 0.1% of the time, are only in the table."
)
_MOVED = Kind("An action would move it", palette.GREY, "diamond")
_ORIGINS = {
    "name": "recognised by its name",
    "size": "recognised by its compute units and memory",
    "config": "from `hardware`",
}
_UNCOSTED = {
    "no operator": "No operator launched it",
    "no shapes": "The trace has no shapes for it",
    "no rule": "No cost rule covers it",
}


class Drawn(NamedTuple):
    lead: str
    chart: Chart | None
    caption: str


def view(facts: KinetoFacts) -> dict[str, object]:
    efficiency = facts.efficiency
    if efficiency is None or not efficiency.kinds:
        return {"roofline": None}
    costed = [row for row in facts.roofline if row.bytes and row.device_us]
    gains = [gain for gain in efficiency.outlook.gains if gain.moves] if efficiency.outlook else []
    peaks = efficiency.peaks
    return {
        "roofline": Drawn(_lead(efficiency, costed), _chart(costed, peaks, gains), _caption(facts, peaks)),
        "roofline-actions": _actions(facts, costed, gains),
        "roofline-table": _rows(facts, costed, peaks, gains) if costed else None,
        "uncosted": _uncosted(facts, efficiency) if efficiency.uncosted else None,
    }


def _lead(efficiency: Efficiency, costed: Sequence[RooflineRow]) -> str:
    uncosted = f"{percent_of_all(efficiency, efficiency.uncosted_us)} of the time has no known cost."
    if not costed:
        missing_shapes = any(each.why == "no shapes" for each in efficiency.uncosted)
        return uncosted + (" Record with `record_shapes=True`." if missing_shapes else "")
    lost: Counter[str] = Counter()
    for row in costed:
        lost[row.op] += row.lost_us or 0  # type: ignore[assignment]
    ((op, lost_us),) = lost.most_common(1)
    first = (
        "" if efficiency.peaks else "The hardware's peaks are not known, so only achieved rates are shown."
    )
    if lost_us:
        own = [row for row in costed if row.op == op and row.roof_us]
        reached = share(sum((row.roof_us or 0) * row.calls for row in own), sum(row.device_us for row in own))
        bound = max(own, key=lambda row: row.lost_us or 0).bound
        first = f"{code(brief(op, 50))} loses most time, at {human(reached, 'percent')} of its {bound} roof."
    return f"{first} {uncosted if efficiency.uncosted_us else ''}".strip()


def _caption(facts: KinetoFacts, peaks: Peaks | None) -> str:
    if peaks is None:
        return f"No peaks are known for {code(facts.ranks[0].device)}. Give them with `hardware`."
    source = f" ({peaks.source})" if peaks.source else ""
    return f"The roofs are those of {code(peaks.name)}, {_ORIGINS[peaks.origin]}{source}. {_POINTS}"


def _dims(row: RooflineRow) -> str:
    return ", ".join(json.dumps(each) for each in row.dims if each)


def _key(position: int) -> str:
    return f"roof{position}"


def _by_time_lost(costed: Sequence[RooflineRow]) -> list[RooflineRow]:
    return sorted(costed, key=lambda row: (-(row.lost_us or 0), -row.device_us))[:_MOST_ROWS]


def _rate(amount: int | None, row: RooflineRow) -> float:
    return (amount or 0) * row.calls / row.device_us * 1e6


def _moved_by(row: RooflineRow, gains: Sequence[Gain]) -> list[str]:
    key = call_key(row.op, row.dims)
    return [gain.label for gain in gains if key in gain.moves]


def _actions(facts: KinetoFacts, costed: Sequence[RooflineRow], gains: Sequence[Gain]) -> Table | None:
    """Choosing one highlights its points and rows."""
    rows = dict(enumerate(_by_time_lost(costed)))
    moved = {gain.label: [at for at, row in rows.items() if _moved_by(row, [gain])] for gain in gains}
    labels = [label for label, positions in moved.items() if positions]
    columns: list[Column[str]] = [
        Column("Action", field=str),
        Column("Points and rows", "count", field=lambda label: len(moved[label])),
        Column(
            "Their time",
            "us",
            field=lambda label: round(facts.per_step(sum(rows[at].device_us for at in moved[label])), 3),
        ),
    ]
    own = [f"action{number}" for number in range(len(labels))]
    lights = [" ".join([key, *map(_key, moved[label])]) for key, label in zip(own, labels, strict=True)]
    return Table(columns, labels, keys=own, lights=lights) if labels else None


def _chart(costed: Sequence[RooflineRow], peaks: Peaks | None, gains: Sequence[Gain]) -> Chart | None:
    """A copy does no arithmetic, so it has no place on a logarithmic axis. The table has it."""
    least_us = _SMALLEST_DRAWN * sum(row.device_us for row in costed)
    placed = [
        (position, row)
        for position, row in enumerate(_by_time_lost(costed))
        if row.flops and row.device_us >= least_us
    ]
    placed = sorted(placed, key=lambda pair: -pair[1].device_us)[:_MOST_POINTS]
    if not placed:
        return None
    whole = sum(row.device_us for _, row in placed)
    points = [
        Point(
            (row.flops or 0) / (row.bytes or 1),
            _rate(row.flops, row),
            f"{brief(row.op)} {brief(_dims(row), 90)}\n{human(row.device_us, 'us')} in {counted(row.calls, 'call')}\n"
            f"{human(_rate(row.flops, row), 'flops/s')}, {human(_rate(row.bytes, row), 'bytes/s')}"
            + "".join(f"\nMoved by: {label}" for label in _moved_by(row, gains)),
            FAMILY_KINDS[row.kind].colour,
            radius=3 + 12 * (row.device_us / whole) ** 0.5,
            shape="diamond" if _moved_by(row, gains) else "circle",
            key=_key(position),
        )
        for position, row in placed
    ]
    times: Counter[str] = Counter()
    for _, row in placed:
        times[row.precision] += (
            round(row.device_us) if row.kind in ("product", "attention", "convolution") else 0
        )
    precisions = [precision for precision, time in times.most_common(2) if time] or ["float32"]
    roofs = {peak: precision for precision in precisions[::-1] if peaks and (peak := peaks.peak(precision))}
    ridges = [peak / peaks.bytes_per_s for peak in roofs if peaks]
    low, high = (
        min([point.x for point in points] + ridges) / 2,
        max([point.x for point in points] + ridges) * 3,
    )
    lines = [
        Series(
            f"Roof: {human(peak, 'flops/s')} in {precision}, {human(peaks.bytes_per_s, 'bytes/s')}",
            (low, peak / peaks.bytes_per_s, high),
            (low * peaks.bytes_per_s, peak, peak),
            palette.GREY,
            dashed=peak < max(roofs),
        )
        for peak, precision in roofs.items()
        if peaks
    ]
    rates = [point.y for point in points]
    return plot(
        lines,
        Axis(low, high, "flops/byte", "Arithmetic intensity, FLOP per byte", log=True),
        Axis(min(rates) / 2, max([*rates, *roofs]) * 3, "flops/s", log=True),
        "Roofline",
        points=points,
        legend=[
            *(FAMILY_KINDS[kind] for kind in dict.fromkeys(row.kind for _, row in placed)),
            *[_MOVED] * any(point.shape == "diamond" for point in points),
        ],
        zoom="xy",
        height=280,
    )


def _why_above(row: RooflineRow, peaks: Peaks | None) -> Cell:
    if not (peaks and row.roof_us and row.roof_us * row.calls > row.device_us):
        return None
    if row.causal:
        return Text("A causal mask skips about half of these FLOPs", "muted")
    if row.bound == "compute":
        return Text("It skips some of these FLOPs, or the peak is set too low", "muted")
    if (row.bytes or 0) <= 2 * peaks.cache_bytes:
        return Text("Its tensors come partly from the cache", "muted")
    return Text("It moves only a part of its tensors, or the bandwidth is set too low", "muted")


def _rows(
    facts: KinetoFacts, costed: Sequence[RooflineRow], peaks: Peaks | None, gains: Sequence[Gain]
) -> Table:
    def module(row: RooflineRow) -> Text | None:
        return Text(row.module, tip=row.source) if row.module else None

    def reached(row: RooflineRow) -> float | None:
        return row.roof_us and share(row.roof_us * row.calls, row.device_us)

    columns: list[Column[RooflineRow]] = [
        Column("Operator", field=lambda row: named(row.op, 36), code=True),
        Column("Inputs", field=lambda row: named(f"{row.dtypes} {_dims(row)}".strip(), 60), code=True),
        Column("Calls", "count", field="calls"),
        Column("Time", "us", field="device_us"),
        Column(
            "At the roof",
            "us",
            field=lambda row: row.roof_us and round(row.roof_us * row.calls, 3),
            help="What these calls would take at the roof that binds them.",
        ),
        Column("Lost", "us", field=lambda row: rounded(row.lost_us), bar=True),
        Column("Of the roof", "percent", field=reached),
        Column("Roof", field="bound"),
        Column("Moved by", field=lambda row: ", ".join(_moved_by(row, gains)) or None),
        Column("FLOP/s", "flops/s", field=lambda row: round(_rate(row.flops, row)) or None),
        Column("Bytes/s", "bytes/s", field=lambda row: round(_rate(row.bytes, row))),
        Column("FLOPs a call", "flops", field=lambda row: row.flops or None),
        Column(
            "Bytes a call", "bytes", field="bytes", help="Each input read once, and each output written once."
        ),
        Column("Module", field=module, code=True),
        Column("Above the roof", field=lambda row: _why_above(row, peaks)),
    ]
    rows, total = _by_time_lost(costed), len(costed) + facts.left_out.get("roofline", 0)
    return replace(table(columns, rows, total), keys=[_key(position) for position in range(len(rows))])


def _uncosted(facts: KinetoFacts, efficiency: Efficiency) -> Table:
    whole = sum(each.time_us for each in efficiency.kinds)
    columns: list[Column[Uncosted]] = [
        Column("Operator or kernel", field=lambda each: named(each.name), code=True),
        Column("Why", field=lambda each: _UNCOSTED[each.why]),
        Column("Time", "us", field=lambda each: rounded(facts.per_step(each.time_us)), bar=True),
        Column("Share", "percent", field=lambda each: share(each.time_us, whole)),
    ]
    return table(columns, efficiency.uncosted)
