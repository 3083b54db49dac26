"""What a typical step does, when it compiles, and the memory that it keeps."""

from reportgen.collectors.kineto.facts import (
    Compilation,
    CompileCause,
    GraphBreak,
    KeptMemory,
    KinetoFacts,
    MemoryGrowth,
    WorkFacts,
)
from reportgen.model import Operation
from reportgen.views.kit import Column, Page, Table
from reportgen.wording.work import describe

_MOST_OPERATIONS = 200


def view(facts: KinetoFacts, page: Page) -> dict[str, object]:
    found, work = facts.work or WorkFacts(), page.section.work
    return {
        "work_lead": describe(work) if work else "",
        "work-table": _operations(page),
        "compilation-table": _compilations(found),
        "cause-table": _compile_causes(found),
        "break-table": _graph_breaks(found),
        "growth-table": _growth(found.growth) if found.growth and found.growth.step_bytes > 0 else None,
        "kept-table": _kept(found.growth) if found.growth and found.growth.kept else None,
    }


def _operations(page: Page) -> Table:
    operations = page.section.work.operations if page.section.work else ()
    columns: list[Column[Operation]] = [
        Column("Operator", field="name", code=True),
        Column("Types", field=lambda each: each.dtypes or None, code=True),
        Column("Shapes", field=lambda each: each.shapes or None, code=True),
        Column("Where", field=lambda each: each.place or None, code=True),
        Column("Calls", "count", field="count"),
    ]
    return Table(columns, operations[:_MOST_OPERATIONS], len(operations))


def _compilations(found: WorkFacts) -> Table:
    columns: list[Column[Compilation]] = [
        Column("When", field="name"),
        Column("Compiling", "us", field="time_us", bar=True),
        Column("Kind", field=lambda each: "again" if each.is_repeat else "first time"),
        Column(
            "Compile ids",
            field=lambda each: ", ".join(each.function_ids) or None,
            code=True,
            help="The function's number, and how often it was compiled before.",
        ),
        Column("Called from", field=lambda each: each.source or None, code=True),
    ]
    return Table(columns, found.compilations)


def _compile_causes(found: WorkFacts) -> Table:
    columns: list[Column[CompileCause]] = [
        Column("What", field="name"),
        Column("Reason", field="reason", code=True),
        Column("Line", field=lambda each: each.code or None, code=True, optional=True),
        Column("Compiles", "count", field=lambda each: each.count if each.time_us else None, optional=True),
        Column("Time lost", "us", field=lambda each: each.time_us or None, bar=True, optional=True),
        Column("Now runs", field=lambda each: "in eager mode" if each.is_eager else None, optional=True),
    ]
    return Table(columns, found.compile_causes)


def _graph_breaks(found: WorkFacts) -> Table:
    columns: list[Column[GraphBreak]] = [
        Column("Interrupted", field="name"),
        Column("Breaks", "count", field="breaks"),
        Column("Outside the graph", field=lambda each: ", ".join(each.eager) or None, code=True),
        Column("Where", field=lambda each: each.source or None, code=True),
    ]
    return Table(columns, found.graph_breaks)


def _growth(growth: MemoryGrowth) -> Table:
    columns: list[Column[MemoryGrowth]] = [
        Column("Device", field="device", code=True),
        Column("Rank", "index", field="rank"),
        Column("Growth a step", "bytes", field="step_bytes"),
        Column("Steps that grew", field=lambda each: f"{each.rising_steps} of {each.compared_steps}"),
        Column("Allocated at the end", "bytes", field="allocated_bytes"),
    ]
    return Table(columns, [growth])


def _kept(growth: MemoryGrowth) -> Table:
    columns: list[Column[KeptMemory]] = [
        Column("Allocated by", field="op", code=True),
        Column("Inside", field=lambda each: each.called or None, code=True),
        Column("Where", field=lambda each: each.place or None, code=True),
        Column("Kept a step", "bytes", field="size_bytes", bar=True),
    ]
    return Table(columns, growth.kept)
