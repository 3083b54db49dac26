"""The ranks side by side: which one is late, and in what."""

from reportgen.collectors.kineto.facts import KinetoFacts, Rank, Split, StepGrid
from reportgen.core.units import human
from reportgen.renderers import svg
from reportgen.renderers.charts import Row, heat_map, stacked_bars
from reportgen.renderers.svg import Chart
from reportgen.views.kineto.common import named, rounded, share, split_columns, split_kinds, table, total_rows
from reportgen.views.kit import Column, Table, Text

_MOST_BARS = 12
_NO_STRAGGLER = {
    "collectives": "No rank keeps the others waiting in collectives for a tenth of the time.",
    "stages": "No stage computes for a tenth of a step longer than the others.",
    "steps": "No rank's steps are a tenth longer than those of the others.",
}


def view(facts: KinetoFacts) -> dict[str, object]:
    several = len(facts.ranks) > 1
    return {
        "rank_lead": _lead(facts),
        "rank-table": _rank_table(facts) if several else None,
        "rank_bars": _rank_bars(facts) if several and len(facts.ranks) <= _MOST_BARS else None,
        "heat_maps": _heat_maps(facts, facts.grid) if facts.grid else (),
        "causes": _causes(facts),
    }


def _lead(facts: KinetoFacts) -> str:
    said = []
    if facts.pipeline:
        bubble = human(share(facts.pipeline.bubble_us, sum(facts.split.parts)) or 0, "percent")
        said.append(f"The ranks form a pipeline, and its bubble takes {bubble} of the time.")
    which = "a" if facts.further_stragglers else "the"
    for late in facts.stragglers:
        when = "in each step" if facts.step_count else "over the whole trace"
        said.append(f"Rank {late.rank} is {which} straggler: it is {human(late.delay_us, 'us')} late {when}.")
    if facts.rank_basis and not facts.straggler:
        said.append(_NO_STRAGGLER[facts.rank_basis])
    elif facts.rank_count > 1 and not facts.straggler:
        said.append("The ranks share no steps and too few collectives, so a straggler cannot be found.")
    return " ".join(said) or "These traces are cycles or stages of one rank."


def _rank_table(facts: KinetoFacts) -> Table:
    def name(rank: Rank) -> Text:
        if any(rank.rank == late.rank for late in facts.stragglers):
            return Text(f"{rank.rank} (straggler)", "warning", also=[f"Rank {rank.rank}"])
        return Text(str(rank.rank))

    columns = [
        Column("Rank", field=name),
        Column("File", field="file", code=True),
        Column("Device", field="device"),
        Column(
            "Step time",
            "us",
            field="step_pace_us",
            bar=True,
            help="The median time between the ends of two steps.",
        ),
        Column(
            "Latency",
            "us",
            field="step_median_us",
            help="The median time from a step's start until its GPU work ends.",
        ),
        *split_columns(facts),
    ]
    return table(columns, facts.ranks, total_rows(facts, "ranks"))


def _rank_bars(facts: KinetoFacts) -> Chart:
    parts: dict[int, list[float]] = {}
    for rank in facts.ranks:
        before = parts.get(rank.rank, Split().parts)
        parts[rank.rank] = [sum(pair) for pair in zip(before, rank.split.parts, strict=True)]
    rows = [Row(f"Rank {rank}", times) for rank, times in parts.items()]
    return stacked_bars(rows, split_kinds(facts), "us", "How each rank's time divides")


def _heat_maps(facts: KinetoFacts, grid: StepGrid) -> list[tuple[str, Chart]]:
    def in_collectives(split: Split | None) -> float | None:
        return rounded(split.overlapped_us + split.exposed_us) if split else None

    waits = [[in_collectives(split) for split in row] for row in grid.splits]
    of_waits = (
        "Time in communication" if facts.pipeline else "Time in collectives: the last to arrive waits least"
    )
    maps = {of_waits: waits} if any(map(any, waits)) else {}
    maps["Step time"] = [
        [rounded(sum(split.parts)) if split else None for split in row] for row in grid.splits
    ]
    ranks, steps = [f"Rank {rank}" for rank in grid.ranks], [f"Step {step}" for step in grid.steps]
    width = svg.HALF if len(maps) > 1 else svg.WIDE
    return [
        (title, heat_map(values, ranks, steps, "us", title, width=width)) for title, values in maps.items()
    ]


def _causes(facts: KinetoFacts) -> Table | None:
    if not facts.straggler or not facts.straggler.causes:
        return None
    columns = [
        Column("In", field=lambda each: named(each.name), code=True),
        Column(f"Rank {facts.straggler.rank}", "us", field="time_us"),
        Column("Median of the others", "us", field="usual_us"),
    ]
    return Table(columns, facts.straggler.causes)
