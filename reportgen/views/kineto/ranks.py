"""The ranks side by side: which one is late, and in what."""

from collections import defaultdict
from collections.abc import Callable

from reportgen.collectors.kineto.facts import KinetoFacts, Rank, Split, StepGrid
from reportgen.core.units import human
from reportgen.renderers import svg
from reportgen.renderers.charts import Row, heat_map, stacked_bars
from reportgen.renderers.svg import Chart
from reportgen.views.kineto.common import name_column, percent, split_columns, split_kinds, stored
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
        bubble = percent(facts.pipeline.bubble_us, facts.split.total_us)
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


def _rank_table(facts: KinetoFacts) -> Table | None:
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
    return stored(facts, "ranks", columns)


def _rank_bars(facts: KinetoFacts) -> Chart:
    files: dict[int, list[tuple[float, ...]]] = defaultdict(list)
    for each in facts.ranks:
        files[each.rank].append(each.split.parts)
    rows = [Row(f"Rank {rank}", list(map(sum, zip(*parts, strict=True)))) for rank, parts in files.items()]
    return stacked_bars(rows, split_kinds(facts), "us", "How each rank's time divides")


def _heat_maps(facts: KinetoFacts, grid: StepGrid) -> list[tuple[str, Chart]]:
    def cells(time_us: Callable[[Split], float]) -> list[list[float | None]]:
        return [[round(time_us(split), 3) if split else None for split in row] for row in grid.splits]

    waits = cells(lambda split: split.overlapped_us + split.exposed_us)
    of_waits = (
        "Time in communication" if facts.pipeline else "Time in collectives: the last to arrive waits least"
    )
    maps = {of_waits: waits} if any(map(any, waits)) else {}
    maps["Step time"] = cells(lambda split: split.total_us)
    ranks, steps = [f"Rank {rank}" for rank in grid.ranks], [f"Step {step}" for step in grid.steps]
    width = svg.HALF if len(maps) > 1 else svg.WIDE
    return [
        (title, heat_map(values, ranks, steps, "us", title, width=width)) for title, values in maps.items()
    ]


def _causes(facts: KinetoFacts) -> Table | None:
    if not facts.straggler or not facts.straggler.causes:
        return None
    columns = [
        name_column("In", "name"),
        Column(f"Rank {facts.straggler.rank}", "us", field="time_us"),
        Column("Median of the others", "us", field="usual_us"),
    ]
    return Table(columns, facts.straggler.causes)
