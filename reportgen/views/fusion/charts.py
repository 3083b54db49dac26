"""The section's bar charts and its roofline."""

from collections.abc import Sequence
from itertools import accumulate

from reportgen.collectors.fusion.facts import LARGE_SUBGRAPH, Alike, FusionFacts, Totals
from reportgen.core.text import and_more
from reportgen.core.units import human
from reportgen.model import Curve
from reportgen.renderers import svg
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.charts import Row, histogram, stacked_bars
from reportgen.renderers.palette import GREEN, GREY, PURPLE
from reportgen.renderers.plots import Point, Series, plot
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.fusion import words

_TRAFFIC = (Kind("still moved", PURPLE), Kind("saved", GREEN))


def alike_key(alike: Alike) -> str:
    """Highlights a subgraph, and those like it, in every chart and table."""
    return f"s{alike.position}"


def alike_title(alike: Alike) -> str:
    return and_more([words.short(alike.name)], 1, "like it", total=alike.count)


def point(alike: Alike, x: float, y: float, tip: str, radius: float) -> Point:
    bound = alike.first.bound
    return Point(
        x,
        y,
        tip,
        words.BOUNDS[bound].colour,
        radius,
        "circle" if bound == "compute" else "diamond",
        alike_key(alike),
    )


def compared_totals(facts: FusionFacts) -> list[Totals]:
    return [*facts.strategies, *([facts.totals] if facts.edited else [])]


def strategy_name(facts: FusionFacts, totals: Totals) -> str:
    return f"{facts.strategy}, edited" if facts.edited and totals is facts.totals else totals.strategy


def traffic_by_strategy(facts: FusionFacts) -> Chart:
    rows = [Row(strategy_name(facts, each), [each.external_bytes]) for each in compared_totals(facts)]
    return stacked_bars(rows, _TRAFFIC[:1], "bytes", "Memory traffic under each strategy", width=svg.HALF)


def time_by_strategy(facts: FusionFacts) -> Chart:
    rows = [
        Row(strategy_name(facts, each), [max(each.time_us - each.memory_bound_us, 0), each.memory_bound_us])
        for each in compared_totals(facts)
    ]
    compute = words.BOUNDS["compute"]
    kinds = [
        compute._replace(label="compute-bound or unknown") if facts.unknown else compute,
        words.BOUNDS["memory"],
    ]
    return stacked_bars(rows, kinds, "us", "Estimated time under each strategy", width=svg.HALF)


def traffic_by_pattern(facts: FusionFacts) -> Chart:
    rows = [
        Row(
            f"{words.short(each.pattern)} ×{each.subgraphs:,}",
            [each.external_bytes, each.unfused_bytes - each.external_bytes],
            full=each.pattern,
        )
        for each in facts.traffic[:8]
    ]
    return stacked_bars(rows, _TRAFFIC, "bytes", "Memory traffic before and after fusion, by pattern")


def sizes(facts: FusionFacts) -> Chart:
    counts = dict(facts.balance.histogram)
    bins = [
        (str(size), counts.get(size, 0)) for size in range(1, min(facts.balance.largest, LARGE_SUBGRAPH) + 1)
    ]
    bins += [(f">{LARGE_SUBGRAPH}", facts.balance.large_count)] if facts.balance.large_count else []
    return histogram(bins, "Subgraphs by their number of operators", axis="Operators in a subgraph")


def roofline(facts: FusionFacts) -> Chart | None:
    """None when no subgraph does arithmetic, as an intensity of 0 has no place on a logarithmic axis."""
    hardware = facts.hardware
    placed = [(alike, intensity) for alike in facts.costliest if (intensity := alike.first.intensity)]
    if not placed:
        return None
    intensities = [hardware.ridge, *(intensity for _, intensity in placed)]
    low, high = min(intensities) / 3, max(intensities) * 3

    def roof(intensity: float) -> float:
        return min(hardware.peak_flops_per_s, intensity * hardware.bytes_per_s)

    points = [
        # A product in another precision has its own roof.
        point(
            alike,
            intensity,
            alike.first.flops / alike.first.time_us * 1e6,
            words.hover(alike_title(alike), alike.first),
            radius=3.5 + 16 * (alike.first.time_us * alike.count / facts.totals.time_us) ** 0.5,
        )
        for alike, intensity in placed
    ]
    corners: Sequence[float] = (low, hardware.ridge, high)
    return plot(
        [Series("", corners, [roof(corner) for corner in corners], GREY)],
        Axis(low, high, "flops/byte", "Arithmetic intensity, FLOP per external byte", log=True),
        Axis(
            min(roof(low), *(each.y / 3 for each in points)),
            max([hardware.peak_flops_per_s, *hardware.other_peaks.values()]) * 5,
            "flops/s",
            log=True,
        ),
        f"Roofline of {hardware.name}",
        points=points,
        marks=[Mark(f"ridge, {human(hardware.ridge, 'flops/byte')}", x=hardware.ridge)],
        legend=[words.BOUNDS["memory"], words.BOUNDS["compute"]],
        zoom="xy",
        height=260,
    )


def overlay(facts: FusionFacts) -> dict[str, Curve]:
    """The curve by which variants of a model are drawn over each other."""
    if not (facts.complete and facts.subgraphs):
        return {}
    operators = accumulate((len(subgraph.operators) for subgraph in facts.subgraphs), initial=0)
    times = accumulate((subgraph.time_us for subgraph in facts.subgraphs), initial=0.0)
    shares = tuple(100 * count / facts.operator_count for count in operators)
    return {
        "time": Curve(
            "Estimated time so far", "us", "share of its operators", shares, tuple(times), x_unit="percent"
        )
    }
