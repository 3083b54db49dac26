"""The section on a whole run: how it ended, and the time and memory of its steps."""

from reportgen.collectors.run.facts import RankSteps, RunFacts, Steps
from reportgen.renderers import palette
from reportgen.renderers.axes import Mark
from reportgen.views.curves import over_baseline
from reportgen.views.kit import Column, Page, Table

_KINDS = {
    "plain": "Ordinary",
    "first": "The first",
    "compile": "Compiling",
    "validation": "With validation",
    "recorded": "Recorded",
}
_STEPS = {"optimizer": "A step ends with the optimiser's step.", "module": "A step is one call of the model."}
_MEMORY = {
    "cuda": "What tensors take on the GPU between steps.",
    "host": "What the process takes of the host's memory. It rises at the trace, which the profiler holds there.",
}


def view(facts: RunFacts, page: Page) -> dict[str, object]:
    first, last = facts.traced or (0, 0)
    label = f"trace: steps {first}–{last}" if last > first else f"trace: step {first}"
    marks = [Mark(label, x=first, colour=palette.ORANGE)] if facts.traced else []
    marked = {"step_pace_us": marks}
    charts = {name: over_baseline(page, name, marks=marked.get(name, ())) for name in page.section.curves}
    kinds: list[Column[Steps]] = [
        Column("Steps", field=lambda each: _KINDS.get(each.kind, each.kind)),
        Column("Count", "count", field="count"),
        Column("Median", "us", field="median_us"),
        Column("Total", "us", field="total_us", bar=True),
    ]
    ranks: list[Column[RankSteps]] = [
        Column("Rank", "index", field="rank"),
        Column("Steps", "count", field="steps"),
        Column("Step time", "us", field="median_us", bar=True),
        Column("Peak memory", "bytes", field="peak_bytes", optional=True),
    ]
    settings: list[Column[tuple[str, str]]] = [Column("Setting", code=True), Column("Value", code=True)]
    return {
        "times": charts.get("step_pace_us"),
        "memory": charts.get("peak_memory_bytes"),
        "step_note": _STEPS.get(facts.steps_by, ""),
        "memory_note": _MEMORY.get(facts.memory_of, ""),
        "kinds": Table(kinds, facts.kinds),
        "ranks": Table(ranks, facts.ranks) if len(facts.ranks) > 1 else None,
        "settings": Table(settings, list(page.section.conditions.items())),
    }
