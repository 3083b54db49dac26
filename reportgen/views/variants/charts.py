"""The charts of a comparison of variants. Each draws all of them on one scale."""

from collections.abc import Mapping, Sequence

from reportgen.core.text import matches, one_line
from reportgen.judge.variants import Variant
from reportgen.model import Curve, Variants
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.plots import Series
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.curves import curve_chart
from reportgen.views.variants.tables import differing_parts, part_value

_MOST_COLOURS = 5
_MOST_OVERLAYS = 6


def parts_chart(variants: Sequence[Variant], group: Variants, key: str) -> Chart | None:
    """A bar for each variant, split into the parts that differ most."""
    # A name with * overlaps the names that it matches, and the parts of a bar must not overlap.
    names: list[str] = []
    for name in differing_parts(group, key):
        if len(names) < _MOST_COLOURS and not any(_overlap(name, other) for other in names):
            names.append(name)
    rows, unit, label = [], "", ""
    for variant in variants:
        if breakdown := variant.section.breakdowns.get(key):
            if any(value < 0 for value in breakdown.values.values()):
                return None
            values = [part_value(breakdown, name) or 0 for name in names]
            rest = max(sum(breakdown.values.values()) - sum(values), 0)
            rows.append(Row(variant.label, [*values, rest]))
            unit, label = breakdown.unit, breakdown.label
    kinds = [Kind(one_line(name, 60), colour) for name, colour in zip(names, palette.SERIES, strict=False)]
    return stacked_bars(rows, [*kinds, Kind("other parts", palette.GREY)], unit, f"{label}, in each variant")


def _overlap(name: str, other: str) -> bool:
    return matches(name, other) or matches(other, name)


def overlays(variants: Sequence[Variant], curves: Sequence[Mapping[str, Curve]]) -> list[tuple[str, Chart]]:
    """`curves` holds each variant's. A curve is drawn if at least two variants have it."""
    charts: list[tuple[str, Chart]] = []
    for name in dict.fromkeys(name for own in curves for name in own):
        first = next(own[name] for own in curves if name in own)
        lines = [
            Series(
                variant.label,
                curve.x,
                curve.y,
                palette.SERIES[place % len(palette.SERIES)],
                dashed=place >= len(palette.SERIES),
            )
            for place, (variant, own) in enumerate(zip(variants, curves, strict=True))
            if (curve := own.get(name))
            and len(curve.x) > 1
            and (curve.unit, curve.x_label) == (first.unit, first.x_label)
        ]
        if len(lines) > 1 and len(charts) < _MOST_OVERLAYS:
            charts.append((first.label, curve_chart(first, lines)))
    return charts
