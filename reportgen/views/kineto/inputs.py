"""Operators by their inputs, and the FLOP rates that follow from them."""

from reportgen.collectors.kineto.facts import KinetoFacts, Shape
from reportgen.views.kineto.common import named, table, total_rows
from reportgen.views.kit import Cell, Column, Table, Text


def view(facts: KinetoFacts) -> dict[str, object]:
    return {
        "products": _products(facts) if facts.products else None,
        "shapes": _shapes(facts) if facts.shapes else None,
    }


def _products(facts: KinetoFacts) -> Table:
    columns = [
        Column("Operator", code=True),
        Column("Inputs", code=True),
        Column("Calls", "count"),
        Column("Time", "us", bar=True, help="On the device where it launched work, or else on the host."),
        Column("FLOPs a call", "flops"),
        Column("Achieved", "flops/s", bar=True),
    ]
    rows = [
        [
            named(shape.op, 60),
            named(shape.inputs, 110),
            shape.count,
            shape.device_us or shape.host_us,
            shape.flops and shape.flops / shape.count,
            shape.flops_per_second and round(shape.flops_per_second),
        ]
        for shape in facts.products
    ]
    return table(columns, rows, total=total_rows(facts, "products"))


def _layout(shape: Shape) -> Cell:
    if not shape.non_contiguous:
        return Text("contiguous", "muted", tip=f"Strides {shape.strides}") if shape.strides else None
    which = ", ".join(map(str, shape.non_contiguous))
    return Text(f"input {which} not contiguous: {shape.strides}", "warning")


def _shapes(facts: KinetoFacts) -> Table:
    columns = [
        Column("Operator", code=True),
        Column("Inputs", code=True),
        Column("Calls", "count"),
        Column("Host", "us", bar=True),
        Column("Device", "us", bar=True),
        Column("Strides", help="Inputs count from 0."),
        Column("Concrete inputs", code=True),
        Column("Keywords and metadata", code=True),
        Column("Record function id"),
    ]
    rows = [
        [
            named(shape.op, 40),
            named(shape.inputs, 90),
            shape.count,
            shape.host_us,
            shape.device_us or None,
            _layout(shape),
            named(shape.concrete, 40),
            named(shape.extra, 60),
            shape.record_ids or None,
        ]
        for shape in facts.shapes
    ]
    return table(columns, rows, total=total_rows(facts, "shapes"))
