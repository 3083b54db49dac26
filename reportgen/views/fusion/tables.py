"""The section's tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from reportgen.collectors.fusion.facts import (
    Alike,
    Capture,
    Decision,
    FusionFacts,
    Hardware,
    MissedFusion,
    Pattern,
    Totals,
    Unknown,
)
from reportgen.views.fusion import words
from reportgen.views.fusion.charts import alike_key, compared_totals, strategy_name
from reportgen.views.kit import Column, Table, Text

_BRIEF_ROWS = 36
_DETAILS = ("Ops", "MACs", "FLOPs", "Saved", "Reduction", "Time")
_OF_THE_TIME = "The share of the estimated time."
_BY_COMPILE: dict[str | None, Text] = {
    "all": Text("yes", "good"),
    "edge": Text("partly"),
    "nothing": Text("no", "muted"),
}


def subgraphs(facts: FusionFacts) -> Table:
    def known(alike: Alike, amount: float) -> float | None:
        return None if alike.first.bound == "unknown" else amount

    def bound(alike: Alike) -> Text:
        return Text(alike.first.bound, "" if alike.first.bound == "compute" else "warning")

    columns: list[Column[Alike]] = [
        Column("Subgraph", field="name", layer=True, help=words.NAMED_AFTER),
        Column("Pattern", field="first.pattern", code=True),
        Column(
            "Alike",
            "count",
            field="count",
            help="How many subgraphs have this pattern and these costs. Figures are for one.",
        ),
        Column("Ops", "count", field="size"),
        Column("MACs", "macs", field=lambda alike: known(alike, alike.first.macs)),
        Column("FLOPs", "flops", field=lambda alike: known(alike, alike.first.flops)),
        Column(
            "External",
            "bytes",
            field="first.external_bytes",
            help="Weights, and tensors that cross its boundary.",
        ),
        Column(
            "Saved",
            "bytes",
            field="first.saved_bytes",
            help="The extra bytes that its operators would move if each ran on its own.",
        ),
        Column(
            "Reduction",
            "percent",
            field="first.reduction_percent",
            help="The share of its traffic that fusion removes.",
        ),
        Column("Intensity", "flops/byte", field="first.intensity", help="FLOPs per external byte."),
        Column("Bound", field=bound),
        Column(
            "Time",
            "us",
            field="first.time_us",
            help="The longer of its arithmetic at the peak and its external bytes at the bandwidth.",
        ),
        Column(
            "Share",
            "percent",
            field=lambda alike: 100 * alike.first.time_us * alike.count / (facts.totals.time_us or 1),
            bar=True,
            help="The share of the estimated time that all alike subgraphs take.",
        ),
        Column("Why it ended", field=lambda alike: words.why_it_ended(alike.first.ending)),
    ]
    return Table(
        columns, facts.costliest, facts.alike_count, keys=[alike_key(each) for each in facts.costliest]
    )


def in_brief(subgraphs: Table) -> Table:
    """The first rows, and the columns that fit the page's width."""
    columns = [column for column in subgraphs.columns if column.header not in _DETAILS]
    return replace(subgraphs, columns=columns, rows=subgraphs.rows[:_BRIEF_ROWS])


def strategies(facts: FusionFacts) -> Table:
    before = facts.unfused.external_bytes
    columns: list[Column[Totals]] = [
        Column("Strategy", field=lambda each: strategy_name(facts, each)),
        Column("Subgraphs", "count", field="subgraphs"),
        Column("MACs", "macs", field="macs"),
        Column("FLOPs", "flops", field="flops"),
        Column("Traffic", "bytes", field="external_bytes"),
        Column("Saved", "percent", field=lambda each: 100 * (before - each.external_bytes) / (before or 1)),
        Column("Time", "us", field="time_us"),
        Column("Memory-bound", "percent", field="memory_bound_percent", help=_OF_THE_TIME),
        Column(
            "Realistic",
            "us",
            field=facts.realistic_us,
            help="With the cost of starting each kernel, and on a GPU at the rates that real kernels reach.",
        ),
    ]
    return Table(columns, compared_totals(facts))


class _Target(NamedTuple):
    hardware: Hardware
    totals: Totals


def targets(facts: FusionFacts) -> Table:
    columns: list[Column[_Target]] = [
        Column("Hardware", field="hardware.name", code=True),
        Column("Peak", "flops/s", field="hardware.peak_flops_per_s"),
        Column("In", field="hardware.dtype", help="The precision for which the peak is given."),
        Column("Bandwidth", "bytes/s", field="hardware.bytes_per_s"),
        Column(
            "On chip",
            "bytes",
            field="hardware.on_chip_bytes",
            help="One core's fast memory, for the tiles and rows of epilogue.",
        ),
        Column("Subgraphs", "count", field="totals.subgraphs"),
        Column("Traffic", "bytes", field="totals.external_bytes"),
        Column("Time", "us", field="totals.time_us", bar=True),
        Column("Memory-bound", "percent", field="totals.memory_bound_percent", help=_OF_THE_TIME),
        Column("Source", field=lambda each: Text(each.hardware.source, "muted")),
    ]
    return Table(columns, sorted(map(_Target._make, facts.targets), key=lambda each: each.totals.time_us))


def patterns(found: Sequence[Pattern]) -> Table:
    columns: list[Column[Pattern]] = [
        Column("Pattern", field="pattern", code=True),
        Column("Subgraphs", "count", field="subgraphs", bar=True),
        Column("Traffic", "bytes", field="external_bytes"),
        Column("Time", "us", field="time_us"),
    ]
    return Table(columns, found)


def missed(facts: FusionFacts) -> Table:
    def named(name: str, tip: str = "") -> Text:
        return Text(words.short(name), tip=tip, full=name)

    columns: list[Column[MissedFusion]] = [
        Column("Subgraph", field=lambda each: named(each.producer_pattern), code=True),
        Column("Could take in", field=lambda each: named(each.consumer_pattern), code=True),
        Column("Places", "count", field="pairs"),
        Column(
            "Traffic",
            "bytes",
            field="gain.saved_bytes",
            help="The traffic that joining would save, in all these places.",
        ),
        Column(
            "Time",
            "us",
            field="gain.saved_us",
            bar=True,
            help="The estimated time that joining would save, in all these places.",
        ),
        Column(
            "First at",
            field=lambda each: named(each.producer, f"Feeds {words.short(each.consumer)}"),
            layer=True,
        ),
        Column(
            "Free",
            field=lambda each: _BY_COMPILE.get(each.by_compile),
            help="Whether torch.compile is predicted to make this join by itself.",
        ),
        Column("Why it ended", field=lambda each: words.why_it_ended(each.ending)),
    ]
    return Table(columns, facts.balance.missed, empty="No two neighbours could be joined to save anything.")


def unknown(facts: FusionFacts) -> Table:
    columns: list[Column[Unknown]] = [
        Column("Operator", field="target", code=True),
        Column("Calls", "count", field="count"),
        Column("First at", field="first", layer=True),
        Column("Bytes counted", "bytes", field="size_bytes"),
        Column("Why", field=words.why_unknown),
    ]
    return Table(columns, facts.unknown)


def decisions(capture: Capture) -> Table:
    columns: list[Column[Decision]] = [
        Column("Where", field="place", code=True),
        Column("Code", field="source", code=True),
        Column("Got", field="outcome", code=True),
        Column("Times", "count", field="times"),
        Column(
            "From",
            field=lambda each: words.GROUNDS[each.grounds],
            help="Fake tensors have no values. This is what stood in for them.",
        ),
    ]
    return Table(columns, capture.decisions)
