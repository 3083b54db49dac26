"""Each operator and shape against the peaks of the device."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest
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
from reportgen.views.kineto.common import (
    FAMILY_KINDS,
    brief,
    name_column,
    named,
    per_step,
    percent,
    rounded,
    share,
    table,
    unless_empty,
)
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


class _Listed(NamedTuple):
    """A row of the table. Most also have a point in the chart."""

    row: RooflineRow
    key: str
    moved_by: list[str]
    """The labels of actions."""


def view(facts: KinetoFacts) -> dict[str, object]:
    efficiency, peaks = facts.efficiency, facts.efficiency.peaks
    gains = efficiency.outlook.gains if efficiency.outlook else ()
    costed = [row for row in facts.roofline if row.bytes and row.device_us]
    listed: list[_Listed] = []
    for row in sorted(costed, key=lambda row: (-(row.lost_us or 0), -row.device_us))[:_MOST_ROWS]:
        call = call_key(row.op, row.dims)
        listed.append(
            _Listed(row, f"roof{len(listed)}", [gain.label for gain in gains if call in gain.moves])
        )
    # A copy does no arithmetic, so it has no place on a logarithmic axis.
    least_us = _SMALLEST_DRAWN * sum(row.device_us for row in costed)
    placed = [each for each in listed if each.row.flops and each.row.device_us >= least_us]
    placed = nlargest(_MOST_POINTS, placed, key=lambda each: each.row.device_us)
    return {
        "roofline_lead": _lead(efficiency, costed),
        "roofline_chart": _chart(placed, peaks) if placed else None,
        "roofline_caption": _caption(facts, peaks),
        "roofline-actions": _actions(facts, listed, gains),
        "roofline-table": _rows(facts, listed, len(costed) + facts.left_out.get("roofline", 0)),
        "uncosted": _uncosted(facts),
    }


def _lead(efficiency: Efficiency, costed: Sequence[RooflineRow]) -> str:
    uncosted = f"{percent(efficiency.uncosted_us, efficiency.total_us)} of the time has no known cost."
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
        reached = percent(sum(row.at_roof_us or 0 for row in own), sum(row.device_us for row in own))
        bound = max(own, key=lambda row: row.lost_us or 0).bound
        first = f"{code(brief(op, 50))} loses most time, at {reached} of its {bound} roof."
    return f"{first} {uncosted if efficiency.uncosted_us else ''}".strip()


def _caption(facts: KinetoFacts, peaks: Peaks | None) -> str:
    if peaks is None:
        return f"No peaks are known for {code(facts.ranks[0].device)}. Give them with `hardware`."
    source = f" ({peaks.source})" if peaks.source else ""
    return f"The roofs are those of {code(peaks.name)}, {_ORIGINS[peaks.origin]}{source}. {_POINTS}"


def _dims(row: RooflineRow) -> str:
    return ", ".join(json.dumps(each) for each in row.dims if each)


def _actions(facts: KinetoFacts, listed: Sequence[_Listed], gains: Sequence[Gain]) -> Table | None:
    """Choosing one highlights its points and rows."""
    moved = {
        gain.label: own for gain in gains if (own := [each for each in listed if gain.label in each.moved_by])
    }
    rows = [
        (label, len(own), round(facts.per_step(sum(each.row.device_us for each in own)), 3))
        for label, own in moved.items()
    ]
    columns = [Column("Action"), Column("Points and rows", "count"), Column("Their time", "us")]
    keys = [f"action{number}" for number in range(len(rows))]
    lights = [
        " ".join([key, *(each.key for each in own)]) for key, own in zip(keys, moved.values(), strict=True)
    ]
    return Table(columns, rows, keys=keys, lights=lights) if rows else None


def _point(listed: _Listed, whole_us: float) -> Point:
    row, key, moved_by = listed
    return Point(
        (row.flops or 0) / (row.bytes or 1),
        row.flops_per_s,
        f"{brief(row.op)} {brief(_dims(row), 90)}\n{human(row.device_us, 'us')} in {counted(row.calls, 'call')}\n"
        f"{human(row.flops_per_s, 'flops/s')}, {human(row.bytes_per_s, 'bytes/s')}"
        + "".join(f"\nMoved by: {label}" for label in moved_by),
        FAMILY_KINDS[row.kind].colour,
        radius=3 + 12 * (row.device_us / whole_us) ** 0.5,
        shape="diamond" if moved_by else "circle",
        key=key,
    )


def _roofs(rows: Sequence[RooflineRow], peaks: Peaks) -> dict[float, str]:
    """The peaks of the two precisions in which most is multiplied."""
    times: Counter[str] = Counter()
    for row in rows:
        times[row.precision] += round(row.device_us) * (row.kind in ("product", "attention", "convolution"))
    precisions = [precision for precision, time in times.most_common(2) if time] or ["float32"]
    return {peak: precision for precision in precisions[::-1] if (peak := peaks.peak(precision))}


def _chart(placed: Sequence[_Listed], peaks: Peaks | None) -> Chart:
    rows = [each.row for each in placed]
    whole_us = sum(row.device_us for row in rows)
    points = [_point(each, whole_us) for each in placed]
    roofs, bandwidth = (_roofs(rows, peaks), peaks.bytes_per_s) if peaks else ({}, 1)
    intensities = [point.x for point in points] + [peak / bandwidth for peak in roofs]
    low, high, rates = min(intensities) / 2, max(intensities) * 3, [point.y for point in points]
    lines = [
        Series(
            f"Roof: {human(peak, 'flops/s')} in {precision}, {human(bandwidth, 'bytes/s')}",
            (low, peak / bandwidth, high),
            (low * bandwidth, peak, peak),
            palette.GREY,
            dashed=peak < max(roofs),
        )
        for peak, precision in roofs.items()
    ]
    kinds = [FAMILY_KINDS[kind] for kind in dict.fromkeys(row.kind for row in rows)]
    return plot(
        lines,
        Axis(low, high, "flops/byte", "Arithmetic intensity, FLOP per byte", log=True),
        Axis(min(rates) / 2, max([*rates, *roofs]) * 3, "flops/s", log=True),
        "Roofline",
        points=points,
        legend=kinds + [_MOVED] * any(each.moved_by for each in placed),
        zoom="xy",
        height=280,
    )


def _why_above(row: RooflineRow, peaks: Peaks | None) -> Cell:
    if not (peaks and row.at_roof_us and row.at_roof_us > row.device_us):
        return None
    if row.causal:
        return Text("A causal mask skips about half of these FLOPs", "muted")
    if row.bound == "compute":
        return Text("It skips some of these FLOPs, or the peak is set too low", "muted")
    if (row.bytes or 0) <= 2 * peaks.cache_bytes:
        return Text("Its tensors come partly from the cache", "muted")
    return Text("It moves only a part of its tensors, or the bandwidth is set too low", "muted")


def _rows(facts: KinetoFacts, listed: Sequence[_Listed], total: int) -> Table | None:
    moved_by = {each.row: ", ".join(each.moved_by) for each in listed}
    columns: list[Column[RooflineRow]] = [
        name_column("Operator", "op", 36),
        Column("Inputs", field=lambda row: named(f"{row.dtypes} {_dims(row)}".strip(), 60), code=True),
        Column("Calls", "count", field="calls"),
        Column("Time", "us", field="device_us"),
        Column(
            "At the roof",
            "us",
            field=lambda row: rounded(row.at_roof_us),
            help="What these calls would take at the roof that binds them.",
        ),
        Column("Lost", "us", field=lambda row: rounded(row.lost_us), bar=True),
        Column(
            "Of the roof",
            "percent",
            field=lambda row: row.at_roof_us and share(row.at_roof_us, row.device_us),
        ),
        Column("Roof", field="bound"),
        Column("Moved by", field=lambda row: moved_by[row] or None),
        Column("FLOP/s", "flops/s", field=lambda row: round(row.flops_per_s) or None),
        Column("Bytes/s", "bytes/s", field=lambda row: round(row.bytes_per_s)),
        Column("FLOPs a call", "flops", field=unless_empty("flops")),
        Column(
            "Bytes a call", "bytes", field="bytes", help="Each input read once, and each output written once."
        ),
        Column(
            "Module", field=lambda row: Text(row.module, tip=row.source) if row.module else None, code=True
        ),
        Column("Above the roof", field=lambda row: _why_above(row, facts.efficiency.peaks)),
    ]
    rows = table(columns, [each.row for each in listed], total)
    return rows and replace(rows, keys=[each.key for each in listed])


def _uncosted(facts: KinetoFacts) -> Table | None:
    columns: list[Column[Uncosted]] = [
        name_column("Operator or kernel", "name"),
        Column("Why", field=lambda each: _UNCOSTED[each.why]),
        Column("Time", "us", field=per_step(facts, "time_us"), bar=True),
        Column("Share", "percent", field=lambda each: share(each.time_us, facts.efficiency.total_us)),
    ]
    return table(columns, facts.efficiency.uncosted)
