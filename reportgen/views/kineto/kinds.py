"""Device time by phase and by kind, and what a graph capture adds to it."""

from reportgen.collectors.kineto.facts import GraphCapture, KindTime, KinetoFacts
from reportgen.core.units import counted, human
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import FAMILY_KINDS, per_step, percent, share, table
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
    phases = {_PHASES[each.name]: each.time_us for each in facts.phases}
    kinds = {FAMILY_KINDS[each.kind]: facts.per_step(each.time_us) for each in facts.efficiency.kinds}
    said = [f"{kind.label[0].lower()}{kind.label[1:]} {human(time, 'us')}" for kind, time in phases.items()]
    largest = [f"{kind.label.lower()} {percent(time, sum(kinds.values()))}" for kind, time in kinds.items()]
    whose = "the operators" if facts.device_kind == "cpu" else "the GPU"
    return {
        "phase_lead": f"For {whose}, in {'a traced step' if facts.step_count else 'the trace'}: {', '.join(said)}.",
        "phase_chart": _one_bar(facts, phases, "Time by phase"),
        "kinds_lead": f"The largest: {', '.join(largest[:3])}.",
        "kinds_chart": _one_bar(facts, kinds, "Time by kind of work"),
        "kind-table": _kind_table(facts),
        "graph_note": _graphs(facts.efficiency.graphs),
    }


def _one_bar(facts: KinetoFacts, times: dict[Kind, float], title: str) -> Chart | None:
    row = Row("A step" if facts.step_count else "The trace", list(times.values()))
    return stacked_bars([row], list(times), "us", title) if times else None


def _kind_table(facts: KinetoFacts) -> Table | None:
    lost, unjudged = per_step(facts, "lost_us"), per_step(facts, "unjudged_us")
    columns: list[Column[KindTime]] = [
        Column("Kind", field=lambda each: FAMILY_KINDS[each.kind].label),
        Column("Time", "us", field=per_step(facts, "time_us"), bar=True),
        Column("Share", "percent", field=lambda each: share(each.time_us, facts.efficiency.total_us)),
        Column(
            "Lost to the roof",
            "us",
            field=lambda each: lost(each) or None,
            bar=True,
            help="The time beyond what its operators need at their roofs.",
        ),
        Column("Without a roof", "us", field=lambda each: unjudged(each) or None),
    ]
    return table(columns, facts.efficiency.kinds)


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
