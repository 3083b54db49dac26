"""What a typical step does, when it compiles, and the memory that it keeps."""

from reportgen.collectors.kineto.facts import Compilation, CompileCause, GraphBreak, KinetoFacts, MemoryGrowth
from reportgen.core.units import counted
from reportgen.model import Work
from reportgen.views.kineto.common import unless_empty
from reportgen.views.kit import Column, Page, Table

_MOST_OPERATIONS = 200
_OPERATIONS = (
    Column("Operator", field="name", code=True),
    Column("Types", field=unless_empty("dtypes"), code=True),
    Column("Shapes", field=unless_empty("shapes"), code=True),
    Column("Where", field=unless_empty("place"), code=True),
    Column("Calls", "count", field="count"),
)
_COMPILATIONS: list[Column[Compilation]] = [
    Column("When", field="name"),
    Column("Compiling", "us", field="time_us", bar=True),
    Column("Kind", field=lambda each: "again" if each.is_repeat else "first time"),
    Column(
        "Compile ids",
        field=lambda each: ", ".join(each.function_ids) or None,
        code=True,
        help="The function's number, and how often it was compiled before.",
    ),
    Column("Called from", field=unless_empty("source"), code=True),
]
_CAUSES: list[Column[CompileCause]] = [
    Column("What", field="name"),
    Column("Reason", field="reason", code=True),
    Column("Line", field=unless_empty("code"), code=True, optional=True),
    Column("Compiles", "count", field=lambda each: each.count if each.time_us else None, optional=True),
    Column("Time lost", "us", field=unless_empty("time_us"), bar=True, optional=True),
    Column("Now runs", field=lambda each: "in eager mode" if each.is_eager else None, optional=True),
]
_BREAKS: list[Column[GraphBreak]] = [
    Column("Interrupted", field="name"),
    Column("Breaks", "count", field="breaks"),
    Column("Outside the graph", field=lambda each: ", ".join(each.eager) or None, code=True),
    Column("Where", field=unless_empty("source"), code=True),
]
_GROWTH: list[Column[MemoryGrowth]] = [
    Column("Device", field="device", code=True),
    Column("Rank", "index", field="rank"),
    Column("Growth a step", "bytes", field="step_bytes"),
    Column("Steps that grew", field=lambda each: f"{each.rising_steps} of {each.compared_steps}"),
    Column("Allocated at the end", "bytes", field="allocated_bytes"),
]
_KEPT = (
    Column("Allocated by", field="op", code=True),
    Column("Inside", field=unless_empty("called"), code=True),
    Column("Where", field=unless_empty("place"), code=True),
    Column("Kept a step", "bytes", field="size_bytes", bar=True),
)


def view(facts: KinetoFacts, page: Page) -> dict[str, object]:
    found, work, growth = facts.work, page.section.work, facts.work.growth
    operations = work.operations if work else ()
    return {
        "work_lead": _described(work) if work else "",
        "work-table": Table(_OPERATIONS, operations[:_MOST_OPERATIONS], len(operations)),
        "compilation-table": Table(_COMPILATIONS, found.compilations),
        "cause-table": Table(_CAUSES, found.compile_causes),
        "break-table": Table(_BREAKS, found.graph_breaks),
        "growth-table": Table(_GROWTH, [growth]) if growth and growth.step_bytes > 0 else None,
        "kept-table": Table(_KEPT, growth.kept) if growth and growth.kept else None,
    }


def _described(work: Work) -> str:
    calls = counted(sum(work.calls.values()), "call")
    if not work.steps:
        return f"{calls} in the whole trace, which has no steps."
    alike, steps = work.steps
    if alike == steps:
        return f"{calls}, the same in every step." if steps > 1 else f"{calls} in the only step."
    return f"{calls} in a typical step. {alike:,} of the {steps:,} steps {'does' if alike == 1 else 'do'} exactly this."
