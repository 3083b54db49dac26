"""The tables of operators, kernels and annotations, and of operators by their inputs."""

from collections.abc import Collection

from reportgen.collectors.kineto.facts import Annotation, Kernel, KinetoFacts, Op, Shape
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.views.kineto.common import a_step, brief, named, share, table, total_rows
from reportgen.views.kit import Cell, Column, Table, Text

_OP_ROWS = 70
_KERNEL_ROWS = 50
_NAMED_LAUNCHERS = 3


def view(facts: KinetoFacts, in_findings: Collection[str]) -> dict[str, object]:
    return {
        "ops_lead": _ops_lead(facts),
        "op-table": _ops(facts, in_findings) if facts.ops else None,
        "kernel-table": _kernels(facts, in_findings) if facts.kernels else None,
        "annotation-table": _annotations(facts) if facts.annotations else None,
        "product-table": _products(facts) if facts.products else None,
        "shape-table": _shapes(facts) if facts.shapes else None,
    }


def _ops_lead(facts: KinetoFacts) -> str:
    if not facts.ops:
        return "The trace has annotated ranges, but no operators."
    top = facts.ops[0]
    time, side = max((top.self_us, "CPU"), (top.device_us, "GPU"))
    return f"{code(brief(top.name, 50))} takes most: {human(time, 'us')} on the {side}, over all steps and ranks."


def _ops(facts: KinetoFacts, in_findings: Collection[str]) -> Table:
    side = "host" if facts.device_kind == "cpu" else "device"
    columns: list[Column[Op]] = [
        Column("Operator", field=lambda op: named(op.name, 48), layer=True),
        Column("Calls", "count", field="count"),
        Column("Self", "us", field="self_us", bar=True, help="On the CPU, without nested operators."),
        Column(
            "Share",
            "percent",
            field=lambda op: share(op.self_us, facts.cpu_self_us),
            help="Of all self time.",
        ),
        Column(
            "Self a step",
            "us",
            field="step_us",
            help="In one step of one rank: what a budget on this operator judges.",
        ),
        Column("Total", "us", field="total_us", help="On the CPU, with nested operators."),
        Column(
            "Device",
            "us",
            field=lambda op: op.device_us or None,
            bar=True,
            help="The kernels and copies that it launched itself.",
        ),
        Column(
            "Its backward",
            "us",
            field=lambda op: getattr(op, f"backward_{side}_us") or None,
            help=f"{side.capitalize()} time of the backward operators that it gave rise to.",
        ),
        Column(
            "Source",
            field=lambda op: named(op.source, 48),
            code=True,
            help="The function of your own code under which it spent most.",
        ),
    ]
    ops = [op for place, op in enumerate(facts.ops) if place < _OP_ROWS or op.name in in_findings]
    return table(columns, ops, total_rows(facts, "ops"), lit_by="name")


def _kernels(facts: KinetoFacts, in_findings: Collection[str]) -> Table:
    columns: list[Column[Kernel]] = [
        Column("Kernel or copy", field=lambda each: named(each.name, 60), code=True),
        Column("Calls", "count", field="count"),
        Column("Total", "us", field="total_us", bar=True),
        Column("Share", "percent", field=lambda each: share(each.total_us, facts.device_us)),
        Column(
            "A step",
            "us",
            field="step_us",
            help="In one step of one rank: what a budget on this name judges.",
        ),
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
    kernels = [
        each for place, each in enumerate(facts.kernels) if place < _KERNEL_ROWS or each.name in in_findings
    ]
    return table(columns, kernels, total_rows(facts, "kernels"), lit_by="name")


def _launched_by(kernel: Kernel) -> Text | None:
    if len(kernel.launchers) < 2:
        return named(kernel.launchers[0].name, 26) if kernel.launchers else None
    shares = [
        (each.name, human(share(each.time_us, kernel.total_us), "percent")) for each in kernel.launchers
    ]
    shown = [f"{brief(name, 26)} {percent}" for name, percent in shares[:_NAMED_LAUNCHERS]]
    more = " and others" if len(shares) > _NAMED_LAUNCHERS else ""
    whole = ", ".join(f"{name} {percent}" for name, percent in shares)
    return Text(", ".join(shown) + more, full=whole, also=[name for name, _ in shares])


def _grid(kernel: Kernel) -> Text | None:
    grid = kernel.grid.removesuffix("×1").removesuffix("×1")
    return Text(grid or "–", tip=kernel.launch) if kernel.launch else None


def _annotations(facts: KinetoFacts) -> Table:
    columns: list[Column[Annotation]] = [
        Column("Range", field=lambda each: named(each.name, 90), code=True),
        Column("Calls", "count", field="count"),
        Column("Host", "us", field="total_us", bar=True),
        Column(
            "Host a step",
            "us",
            field=lambda each: a_step(facts, each.total_us),
            help="The CPU's time, divided by the steps of all ranks.",
        ),
        Column(
            "Device",
            "us",
            field=lambda each: each.device_us or None,
            bar=True,
            help="What was launched inside it, on its own thread.",
        ),
    ]
    return table(columns, facts.annotations, total_rows(facts, "annotations"), lit_by="name")


def _products(facts: KinetoFacts) -> Table:
    columns: list[Column[Shape]] = [
        Column("Operator", field=lambda each: named(each.op, 60), code=True),
        Column("Inputs", field=lambda each: named(each.inputs, 110), code=True),
        Column("Calls", "count", field="count"),
        Column(
            "Time",
            "us",
            field=lambda each: each.device_us or each.host_us,
            bar=True,
            help="On the GPU where it launched work, or else on the CPU.",
        ),
        Column("FLOPs a call", "flops", field=lambda each: each.flops and each.flops / each.count),
        Column(
            "Achieved",
            "flops/s",
            field=lambda each: (rate := each.flops_per_second) and round(rate),
            bar=True,
        ),
    ]
    return table(columns, facts.products, total_rows(facts, "products"))


def _layout(shape: Shape) -> Cell:
    if not shape.non_contiguous:
        return Text("contiguous", "muted", tip=f"Strides {shape.strides}") if shape.strides else None
    which = ", ".join(map(str, shape.non_contiguous))
    return Text(f"input {which} not contiguous: {shape.strides}", "warning")


def _shapes(facts: KinetoFacts) -> Table:
    columns: list[Column[Shape]] = [
        Column("Operator", field=lambda each: named(each.op, 40), code=True),
        Column("Inputs", field=lambda each: named(each.inputs, 90), code=True),
        Column("Calls", "count", field="count"),
        Column("Host", "us", field="host_us", bar=True),
        Column("Device", "us", field=lambda each: each.device_us or None, bar=True),
        Column("Strides", field=_layout, help="Inputs count from 0."),
        Column("Concrete inputs", field=lambda each: named(each.concrete, 40), code=True),
        Column("Keywords and metadata", field=lambda each: named(each.extra, 60), code=True),
        Column("Record function id", field=lambda each: each.record_ids or None),
    ]
    return table(columns, facts.shapes, total_rows(facts, "shapes"))
