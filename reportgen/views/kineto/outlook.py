"""How much faster the step could be: from today's step down to the hardware's floor, action by action."""

from reportgen.collectors.kineto.facts import Gain, KinetoFacts, Outlook, Place
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import brief, name_column, table, unless_empty
from reportgen.views.kit import Column, Table, Text

_MEASURED = Kind("Measured", palette.BLUE)
_PREDICTED = Kind("Predicted", palette.SKY)
_AT_ROOF = Kind("Work with a roof, at that roof", palette.GREEN)
_UNJUDGED = Kind("Work without a known roof, as measured", palette.PURPLE)
_OUTSIDE = Kind("Waiting for work outside the file", palette.GREY)
_WORTH_A_BAR = 0.005
_PLACES: list[Column[Place]] = [
    name_column("Work", "what", 80),
    name_column("Module", "module", 40),
    Column("Source", field=lambda place: _file_name(place.source), code=True),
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
    Column("Traffic saved", "bytes", field=lambda place: place.size_bytes and round(place.saved_bytes)),
    Column("Why", field=unless_empty("reason")),
]


def view(facts: KinetoFacts) -> dict[str, object]:
    outlook = facts.efficiency.outlook
    if outlook is None or not (outlook.gains or outlook.places or outlook.floor_us or outlook.outside_us):
        return {"outlook_lead": ""}
    return {
        "outlook_lead": _lead(facts, outlook),
        "outlook_chart": _chart(outlook),
        "outlook_caption": _caption(facts, outlook),
        "gains": _gains(outlook),
        **{f"places-{name}": table(_PLACES, places) for name, places in outlook.places.items()},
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
        unknown = facts.efficiency.uncosted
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


def _chart(outlook: Outlook) -> Chart | None:
    today = {_MEASURED: outlook.step_us}
    bars = {"Today": today}
    # A wait that is much longer than the step would leave no room for the other bars.
    if 0 < outlook.outside_us < 2 * outlook.step_us:
        bars = {"As recorded": today | {_OUTSIDE: outlook.outside_us}, "The step itself": today}
    for gain, saved_us in _useful(outlook):
        bars[f"{gain.label} (−{human(saved_us, 'us')})"] = {_PREDICTED: gain.together_us}
    if outlook.floor_us:
        unjudged_us = min(outlook.unjudged_us, outlook.floor_us)
        unjudged_us *= unjudged_us >= _WORTH_A_BAR * outlook.step_us
        bars["The hardware's floor"] = {_AT_ROOF: outlook.floor_us - unjudged_us, _UNJUDGED: unjudged_us}
    kinds = (_MEASURED, _PREDICTED, _AT_ROOF, _UNJUDGED, _OUTSIDE)
    rows = [Row(label, [parts.get(kind, 0) for kind in kinds]) for label, parts in bars.items()]
    return stacked_bars(rows, kinds, "us", "From today's step to the hardware's floor") if rows[1:] else None


def _caption(facts: KinetoFacts, outlook: Outlook) -> str:
    what, steps = "the trace", outlook.steps
    if steps:
        what = f"steps {steps[0]} to {steps[-1]}" if steps[1:] else f"step {steps[0]}"
    rank = f" of rank {outlook.rank}" if facts.rank_count > 1 else ""
    sentences = [
        "Each bar includes the changes above it." if len(_useful(outlook)) > 1 else "",
        f"Predicted by replaying {what}{rank}; with nothing changed, the replay gives "
        f"{human(outlook.replayed_us, 'us')} for the measured {human(outlook.measured_us, 'us')}.",
        "The CPU's time is then scaled to the step without the profiler." if outlook.traced_us else "",
        "Every rank is taken to gain the same." if rank else "",
    ]
    return " ".join(filter(None, sentences))


def _gains(outlook: Outlook) -> Table | None:
    def shorter(gain: Gain) -> str:
        least, most = (max(round(each), 0) for each in outlook.percents(gain))
        return ("at best " if gain.at_best else "") + (f"{least} to {most}%" if least < most else f"{most}%")

    columns: list[Column[Gain]] = [
        Column("Action", field="label"),
        Column("Shorter by", field=shorter, help="With only this action."),
        Column("Write", field=unless_empty("line"), code=True),
        Column("Where", field=lambda gain: gain.where.replace("`", "") or None),
        Column("It assumes that", field=lambda gain: gain.assumes.replace("`", "")),
    ]
    return table(columns, outlook.gains)


def _file_name(source: str) -> Text | None:
    return Text(source.rpartition("/")[2], full=source) if source else None
