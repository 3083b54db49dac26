"""Device time by phase and by kind, and what a graph capture adds to it."""

from reportgen.collectors.kineto.facts import Efficiency, GraphCapture, KindTime, KinetoFacts
from reportgen.core.units import counted, human
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import FAMILY_KINDS, share, table
from reportgen.views.kit import Column, Table

_PHASES = {
    "forward": Kind("Forward", palette.SKY),
    "backward": Kind("Backward", palette.BLUE),
    "optimizer": Kind("Optimizer", palette.GREEN),
    "input": Kind("Waiting for input", palette.ORANGE),
    "host": Kind("Waiting for the CPU", palette.GREY),
    "gaps": Kind("Other gaps", palette.PURPLE),
}


def view(facts: KinetoFacts) -> dict[str, object]:
    efficiency = facts.efficiency
    note = _graphs(efficiency.graphs) if efficiency else ""
    variables: dict[str, object] = {"graph_note": note, "phases": _phases(facts) if facts.phases else None}
    if efficiency and efficiency.kinds:
        variables |= {
            "kinds_lead": _kinds_lead(efficiency),
            "kinds_chart": _kinds(facts, efficiency),
            "kind-table": _kind_table(facts, efficiency),
        }
    return variables


def _phases(facts: KinetoFacts) -> tuple[str, Chart]:
    kinds, times = [_PHASES[each.name] for each in facts.phases], [each.time_us for each in facts.phases]
    parts = [
        f"{kind.label[0].lower()}{kind.label[1:]} {human(time, 'us')}"
        for kind, time in zip(kinds, times, strict=True)
    ]
    whose = "the operators" if facts.device_kind == "cpu" else "the GPU"
    lead = f"For {whose}, in {'a traced step' if facts.step_count else 'the trace'}: {', '.join(parts)}."
    return lead, stacked_bars(
        [Row("A step" if facts.step_count else "The trace", times)], kinds, "us", "Time by phase"
    )


def percent_of_all(efficiency: Efficiency, time_us: float) -> str:
    return human(share(time_us, sum(each.time_us for each in efficiency.kinds)), "percent")


def _kinds_lead(efficiency: Efficiency) -> str:
    parts = [
        f"{FAMILY_KINDS[each.kind].label.lower()} {percent_of_all(efficiency, each.time_us)}"
        for each in efficiency.kinds[:3]
    ]
    return f"The largest: {', '.join(parts)}."


def _kinds(facts: KinetoFacts, efficiency: Efficiency) -> Chart:
    kinds = [FAMILY_KINDS[each.kind] for each in efficiency.kinds]
    row = Row(
        "A step" if facts.step_count else "The trace",
        [facts.per_step(each.time_us) for each in efficiency.kinds],
    )
    return stacked_bars([row], kinds, "us", "Time by kind of work")


def _kind_table(facts: KinetoFacts, efficiency: Efficiency) -> Table:
    def per_step(time_us: float) -> float:
        return round(facts.per_step(time_us), 3)

    whole = sum(each.time_us for each in efficiency.kinds)
    columns: list[Column[KindTime]] = [
        Column("Kind", field=lambda each: FAMILY_KINDS[each.kind].label),
        Column("Time", "us", field=lambda each: per_step(each.time_us), bar=True),
        Column("Share", "percent", field=lambda each: share(each.time_us, whole)),
        Column(
            "Lost to the roof",
            "us",
            field=lambda each: per_step(each.lost_us) or None,
            bar=True,
            help="The time beyond what its operators need at their roofs.",
        ),
        Column("Without a roof", "us", field=lambda each: per_step(each.unjudged_us) or None),
    ]
    return table(columns, efficiency.kinds)


def _graphs(graphs: GraphCapture | None) -> str:
    if graphs is None:
        return ""
    launches = counted(graphs.launches, "graph launch", "graph launches")
    if not graphs.given:
        return (
            f"The kernels of {launches} have no operators, so their kinds come from their names. "
            "Set `graph_capture` to a trace of the graph's capture to get their operators, shapes and modules."
        )
    if not graphs.mismatch:
        return f"The capture gives the kernels of {launches} their operators, shapes and modules."
    return f"The capture lines up with {graphs.matched:,} of {launches}: {graphs.mismatch}."
