"""How much faster the step could be: from today's step down to the hardware's floor, action by action."""

from typing import NamedTuple

from reportgen.collectors.kineto.facts import Gain, KinetoFacts, Outlook, Place
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import brief, named, table
from reportgen.views.kit import Column, Table, Text

_BARS = (
    Kind("Measured", palette.BLUE),
    Kind("Predicted", palette.SKY),
    Kind("Work with a roof, at that roof", palette.GREEN),
    Kind("Work without a known roof, as measured", palette.PURPLE),
    Kind("Waiting for work outside the file", palette.GREY),
)
_MEASURED, _PREDICTED, _AT_ROOF, _UNJUDGED, _OUTSIDE = range(5)
_WORTH_A_BAR = 0.005


class Drawn(NamedTuple):
    lead: str
    chart: Chart | None
    caption: str


def view(facts: KinetoFacts) -> dict[str, object]:
    outlook = facts.efficiency.outlook if facts.efficiency else None
    if outlook is None or not (outlook.gains or outlook.places or outlook.floor_us or outlook.outside_us):
        return {"outlook": None}
    return {
        "outlook": Drawn(_lead(facts, outlook), _chart(outlook), _caption(facts, outlook)),
        "gains": _gains(outlook) if outlook.gains else None,
        **{f"places-{name}": _places(places) for name, places in outlook.places.items()},
    }


def _lead(facts: KinetoFacts, outlook: Outlook) -> str:
    what, today = "step" if facts.step_count else "traced work", human(outlook.step_us, "us")
    sentences = [f"{'A' if facts.step_count else 'The'} {what} takes {today}."]
    if outlook.traced_us:
        sentences = [
            f"Without the profiler, a step takes {today}; in this trace, {human(outlook.traced_us, 'us')}."
        ]
    elif outlook.outside_us:
        wait = human(outlook.outside_us, "us")
        sentences = [
            f"The {what} first waits {wait} for earlier work that is not in the file, which is no time to gain.",
            f"It then takes {today}.",
        ]
    useful = _useful(outlook)
    if useful:
        best = "at best " if any(gain.at_best for gain, _ in useful) else ""
        fixes = "this change" if len(useful) == 1 else f"these {len(useful)} changes"
        sentences.append(f"With {fixes} it would take {best}{human(useful[-1][0].together_us, 'us')}.")
    else:
        sentences.append("No known fix would shorten it noticeably.")
    if outlook.floor_us:
        sentences.append(f"The hardware's floor is {human(outlook.floor_us, 'us')}.")
        unknown = facts.efficiency.uncosted if facts.efficiency else ()
        if unknown and facts.per_step(unknown[0].time_us) > outlook.floor_us / 4:
            time = human(facts.per_step(unknown[0].time_us), "us")
            sentences.append(
                f"That includes {time} in {code(brief(unknown[0].name, 50))}, whose roof is not known."
            )
    if facts.unprofiled_step_us and not outlook.traced_us:
        timed = human(facts.unprofiled_step_us, "us")
        sentences.append(
            f"The step of {timed} without the profiler does not fit this trace, and is not used."
        )
    if outlook.likely_us:
        sentences.append(
            f"The profiler slows the CPU, so the real {what} is likely shorter, "
            f"about {human(outlook.likely_us, 'us')}."
        )
    if outlook.likely_us or any(gain.other_percent is not None for gain in outlook.gains):
        sentences.append(
            "A gain that depends on the profiler's cost is a range; set `unprofiled_step` to narrow it."
        )
    return " ".join(sentences)


def _useful(outlook: Outlook) -> list[tuple[Gain, float]]:
    """The gains that add something to those before them, with how much."""
    before = [outlook.step_us, *(gain.together_us for gain in outlook.gains)]
    added = [(gain, earlier - gain.together_us) for gain, earlier in zip(outlook.gains, before, strict=False)]
    return [(gain, saved_us) for gain, saved_us in added if saved_us >= _WORTH_A_BAR * outlook.step_us]


def _row(label: str, parts: dict[int, float]) -> Row:
    return Row(label, [parts.get(kind, 0) for kind in range(len(_BARS))])


def _chart(outlook: Outlook) -> Chart | None:
    rows = [_row("Today", {_MEASURED: outlook.step_us})]
    # A wait that is much longer than the step would leave no room for the other bars.
    if 0 < outlook.outside_us < 2 * outlook.step_us:
        rows = [
            _row("As recorded", {_MEASURED: outlook.step_us, _OUTSIDE: outlook.outside_us}),
            rows[0]._replace(label="The step itself"),
        ]
    for gain, saved_us in _useful(outlook):
        rows.append(_row(f"{gain.label} (−{human(saved_us, 'us')})", {_PREDICTED: gain.together_us}))
    if outlook.floor_us:
        unjudged_us = min(outlook.unjudged_us, outlook.floor_us)
        unjudged_us *= unjudged_us >= _WORTH_A_BAR * outlook.step_us
        rows.append(
            _row("The hardware's floor", {_AT_ROOF: outlook.floor_us - unjudged_us, _UNJUDGED: unjudged_us})
        )
    return (
        stacked_bars(rows, _BARS, "us", "From today's step to the hardware's floor")
        if len(rows) > 1
        else None
    )


def _caption(facts: KinetoFacts, outlook: Outlook) -> str:
    steps = outlook.steps
    what = (
        "the trace"
        if not steps
        else f"step {steps[0]}"
        if len(steps) == 1
        else f"steps {steps[0]} to {steps[-1]}"
    )
    rank = f" of rank {outlook.rank}" if facts.rank_count > 1 else ""
    sentences = [
        "Each bar includes the changes above it." if len(_useful(outlook)) > 1 else "",
        f"Predicted by replaying {what}{rank}; with nothing changed, the replay gives "
        f"{human(outlook.replayed_us, 'us')} for the measured {human(outlook.measured_us, 'us')}.",
        "The CPU's time is then scaled to the step without the profiler." if outlook.traced_us else "",
        "Every rank is taken to gain the same." if rank else "",
    ]
    return " ".join(filter(None, sentences))


def _gains(outlook: Outlook) -> Table:
    def shorter(gain: Gain) -> str:
        least, most = (max(round(each), 0) for each in outlook.percents(gain))
        return ("at best " if gain.at_best else "") + (f"{least} to {most}%" if least < most else f"{most}%")

    columns: list[Column[Gain]] = [
        Column("Action", field="label"),
        Column("Shorter by", field=shorter, help="With only this action."),
        Column("Write", field=lambda gain: gain.line or None, code=True),
        Column("Where", field=lambda gain: gain.where.replace("`", "") or None),
        Column("It assumes that", field=lambda gain: gain.assumes.replace("`", "")),
    ]
    return table(columns, outlook.gains)


def _places(places: tuple[Place, ...]) -> Table:
    def source(place: Place) -> Text | None:
        return Text(place.source.rpartition("/")[2], full=place.source) if place.source else None

    def saved_bytes(place: Place) -> float | None:
        return place.size_bytes and round(place.size_bytes - (place.fixed_bytes or 0))

    columns: list[Column[Place]] = [
        Column("Work", field=lambda place: named(place.what, 80), code=True),
        Column("Module", field=lambda place: named(place.module, 40), code=True),
        Column("Source", field=source, code=True),
        Column("Times", "count", field="count", help="How often it occurs, over all layers."),
        Column("Kernels", "count", field="kernels"),
        Column("Time", "us", field="time_us"),
        Column(
            "Time saved",
            "us",
            field=lambda place: round(place.saved_us, 3),
            bar=True,
            help="In these kernels. The step gains less if it waits for something else.",
        ),
        Column("Traffic", "bytes", field=lambda place: place.size_bytes and round(place.size_bytes)),
        Column("Traffic saved", "bytes", field=saved_bytes),
        Column("Why", field=lambda place: place.reason or None),
    ]
    return table(columns, places)
