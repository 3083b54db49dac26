"""The tables of operators, kernels and annotations, and of operators by their inputs."""

from collections.abc import Collection, Sequence

from reportgen.collectors.kineto.facts import Kernel, KinetoFacts, Op, Shape
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.views.kineto.common import (
    brief,
    name_column,
    named,
    per_step,
    percent,
    share,
    stored,
    table,
    total_rows,
    unless_empty,
)
from reportgen.views.kit import Cell, Column, Table, Text

_MOST_ROWS = {"ops": 70, "kernels": 50}
_NAMED_LAUNCHERS = 3
_PRODUCTS: list[Column[Shape]] = [
    name_column("Operator", "op", 60),
    name_column("Inputs", "inputs", 110),
    Column("Calls", "count", field="count"),
    Column(
        "Time", "us", field="time_us", bar=True, help="On the GPU where it launched work, or else on the CPU."
    ),
    Column("FLOPs a call", "flops", field=lambda each: each.flops and each.flops / each.count),
    Column("Achieved", "flops/s", field="flops_per_s", bar=True),
]


def view(facts: KinetoFacts, in_findings: Collection[str]) -> dict[str, object]:
    def largest(field: str, columns: Sequence[Column]) -> Table | None:
        """The first rows, and any other that a finding names."""
        rows = enumerate(getattr(facts, field))
        kept = [row for place, row in rows if place < _MOST_ROWS[field] or row.name in in_findings]
        return table(columns, kept, total_rows(facts, field), lit_by="name")

    return {
        "ops_lead": _ops_lead(facts),
        "op-table": largest("ops", _op_columns(facts)),
        "kernel_lead": _kernel_lead(facts) if facts.kernels else "",
        "kernel-table": largest("kernels", _kernel_columns(facts)),
        "annotation-table": stored(facts, "annotations", _annotation_columns(facts), lit_by="name"),
        "product-table": stored(facts, "products", _PRODUCTS),
        "shape-table": stored(facts, "shapes", _shape_columns()),
    }


def _ops_lead(facts: KinetoFacts) -> str:
    if not facts.ops:
        return "The trace has annotated ranges, but no operators."
    top = facts.ops[0]
    time, side = max((top.self_us, "CPU"), (top.device_us, "GPU"))
    return f"{code(brief(top.name, 50))} takes most: {human(time, 'us')} on the {side}, over all steps and ranks."


def _kernel_lead(facts: KinetoFacts) -> str:
    top = facts.kernels[0]
    part = percent(top.total_us, facts.device_us)
    return f"{code(brief(top.name, 50))} takes most: {part} of the GPU time, over all steps and ranks."


def _a_step(header: str, what: str) -> Column:
    help = f"In one step of one rank: what a budget on this {what} judges."
    return Column(header, "us", field="step_us", help=help)


def _on_device(help: str = "") -> Column:
    return Column("Device", "us", field=unless_empty("device_us"), bar=True, help=help)


def _op_columns(facts: KinetoFacts) -> list[Column[Op]]:
    side, whole = "host" if facts.device_kind == "cpu" else "device", facts.cpu_self_us
    return [
        Column("Operator", field=lambda op: named(op.name, 48), layer=True),
        Column("Calls", "count", field="count"),
        Column("Self", "us", field="self_us", bar=True, help="On the CPU, without nested operators."),
        Column("Share", "percent", field=lambda op: share(op.self_us, whole), help="Of all self time."),
        _a_step("Self a step", "operator"),
        Column("Total", "us", field="total_us", help="On the CPU, with nested operators."),
        _on_device("The kernels and copies that it launched itself."),
        Column(
            "Its backward",
            "us",
            field=unless_empty(f"backward_{side}_us"),
            help=f"{side.capitalize()} time of the backward operators that it gave rise to.",
        ),
        name_column("Source", "source", 48, "The function of your own code under which it spent most."),
    ]


def _kernel_columns(facts: KinetoFacts) -> list[Column[Kernel]]:
    return [
        name_column("Kernel or copy", "name", 60),
        Column("Calls", "count", field="count"),
        Column("Total", "us", field="total_us", bar=True),
        Column("Share", "percent", field=lambda each: share(each.total_us, facts.device_us)),
        _a_step("A step", "name"),
        Column("Longest", "us", field="max_us"),
        Column(
            "Launched by",
            field=_launched_by,
            code=True,
            help="Where several operators launch it, each one's share of its time.",
        ),
        Column(
            "Grid",
            field=_grid,
            help="Of the launches that took most time. Hover for block, registers and occupancy.",
        ),
    ]


def _launched_by(kernel: Kernel) -> Text | None:
    if len(kernel.launchers) < 2:
        return named(kernel.launchers[0].name, 26) if kernel.launchers else None
    shares = {each.name: percent(each.time_us, kernel.total_us) for each in kernel.launchers}
    shown = [f"{brief(name, 26)} {part}" for name, part in shares.items()][:_NAMED_LAUNCHERS]
    more = " and others" if len(shares) > _NAMED_LAUNCHERS else ""
    whole = ", ".join(f"{name} {part}" for name, part in shares.items())
    return Text(", ".join(shown) + more, full=whole, also=list(shares))


def _grid(kernel: Kernel) -> Text | None:
    grid = kernel.grid.removesuffix("×1").removesuffix("×1")
    return Text(grid or "–", tip=kernel.launch) if kernel.launch else None


def _annotation_columns(facts: KinetoFacts) -> list[Column]:
    help = "The CPU's time, divided by the steps of all ranks."
    return [
        name_column("Range", "name", 90),
        Column("Calls", "count", field="count"),
        Column("Host", "us", field="total_us", bar=True),
        *(
            [Column("Host a step", "us", field=per_step(facts, "total_us"), help=help)]
            if facts.step_count
            else []
        ),
        _on_device("What was launched inside it, on its own thread."),
    ]


def _shape_columns() -> list[Column[Shape]]:
    return [
        name_column("Operator", "op", 40),
        name_column("Inputs", "inputs", 90),
        Column("Calls", "count", field="count"),
        Column("Host", "us", field="host_us", bar=True),
        _on_device(),
        Column("Strides", field=_layout, help="Inputs count from 0."),
        name_column("Concrete inputs", "concrete", 40),
        name_column("Keywords and metadata", "extra", 60),
        Column("Record function id", field=unless_empty("record_ids")),
    ]


def _layout(shape: Shape) -> Cell:
    if not shape.non_contiguous:
        return Text("contiguous", "muted", tip=f"Strides {shape.strides}") if shape.strides else None
    which = ", ".join(map(str, shape.non_contiguous))
    return Text(f"input {which} not contiguous: {shape.strides}", "warning")
