"""Measured times over the estimates, from `measure` or from the trace that `measured_from` names."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from reportgen.collector import stored_facts
from reportgen.collectors.fusion.facts import Alike, FusionFacts, Operator
from reportgen.collectors.kineto.facts import KinetoFacts, Module
from reportgen.collectors.kineto.upgrades import UPGRADES
from reportgen.core.units import human
from reportgen.model import Section
from reportgen.renderers.axes import Axis
from reportgen.renderers.palette import GREY
from reportgen.renderers.plots import Series, plot
from reportgen.renderers.svg import Chart
from reportgen.roofline.aten import kind_of_name
from reportgen.views.fusion import words
from reportgen.views.fusion.charts import alike_key, alike_title, point
from reportgen.views.kit import Cell, Column, Page, Table, Text

_ROWS = 60
_LEAST_SHARE = 1e-4
"""Of the longest estimate. Smaller ones would squeeze the chart, and are in the table alone."""


class Timings(NamedTuple):
    operators_us: Sequence[float | None]
    """For each operator of the graph; None where it was not measured."""
    about: str
    """How they were measured, or why there are none."""
    counterparts: Mapping[str, tuple[str, str]] = {}
    """By an operator's name, the section of the trace and the name of its module there."""

    def linked(self, table: Table) -> Table:
        """The table with a link from each operator in it to that operator's module in the trace."""

        def with_link(read: Callable[[object], Cell], row: object) -> Cell:
            cell = read(row)
            text = Text(cell) if isinstance(cell, str) else cell
            if isinstance(text, Text) and (counterpart := self.counterparts.get(text.full or text.text)):
                return text._replace(counterpart=counterpart)
            return cell

        columns = [
            replace(column, field=partial(with_link, column.reader(position))) if column.layer else column
            for position, column in enumerate(table.columns)
        ]
        return replace(table, columns=columns)


class _Timed(NamedTuple):
    alike: Alike
    measured_us: float
    unfused_us: float
    """The estimate for its operators one by one, which is how they ran."""


def timings_of(facts: FusionFacts, page: Page) -> Timings | None:
    if facts.measured_from:
        return profiled_timings(facts, page.document.section(facts.measured_from))
    if not (run := facts.measurement):
        return None
    return Timings(
        [operator.measured_us for operator in facts.graph.operators],
        f"On {words.short(run.device)} the operators took {human(run.total_us, 'us')} "
        f"± {human(run.spread_us, 'us')}, unfused and with made-up weights: the median of {run.runs} runs. The "
        f"estimates are for `{words.short(facts.hardware.name)}`, and compare only if that is what was measured.",
    )


def measured(facts: FusionFacts, timings: Timings | None) -> dict[str, object]:
    timed = _timed(facts, timings.operators_us) if timings and timings.operators_us else []
    return {
        "measured_lead": timings and timings.about,
        "measured_chart": _chart(timed) if timed else None,
        "measured-table": _table(timed) if timed else None,
    }


def _timed(facts: FusionFacts, operators_us: Sequence[float | None]) -> list[_Timed]:
    """Only subgraphs of which every operator was measured. Those that are alike give their mean."""
    times: defaultdict[object, list[float]] = defaultdict(list)
    unfused = {}
    # In an excerpt, a subgraph can lack its last operators.
    sizes = {alike.first.likeness: alike.size for alike in facts.costliest}
    for subgraph in facts.subgraphs:
        known = [time for index in subgraph.operators if (time := operators_us[index]) is not None]
        if len(known) == sizes.get(subgraph.likeness):
            times[subgraph.likeness].append(sum(known))
            operators = (facts.graph.operators[index] for index in subgraph.operators)
            unfused[subgraph.likeness] = sum(facts.hardware.operator_us(each) for each in operators)
    timed = [
        _Timed(alike, fmean(times[key]), unfused[key])
        for alike in facts.costliest
        if (key := alike.first.likeness) in times
    ]
    return sorted(timed, key=lambda each: -each.measured_us * each.alike.count)


def _chart(timed: Sequence[_Timed]) -> Chart | None:
    least_us = max(each.alike.first.time_us for each in timed) * _LEAST_SHARE

    def tip(alike: Alike, measured_us: float) -> str:
        times = f"Measured {human(measured_us, 'us')}, estimated {human(alike.first.time_us, 'us')}"
        return f"{alike_title(alike)}\n{words.short(alike.first.pattern)}\n{times}"

    points = [
        point(alike, alike.first.time_us, measured_us, tip(alike, measured_us), radius=5)
        for alike, measured_us, _ in timed
        if measured_us > 0 and alike.first.time_us > least_us
    ]
    if not points:
        return None
    low, high = min(each.x for each in points) / 2, max(each.x for each in points) * 2
    heights = [low, high, *(each.y for each in points)]
    return plot(
        [Series("as estimated", (low, high), (low, high), GREY, dashed=True)],
        Axis(low, high, "us", "Estimated time of the fused subgraph", log=True),
        Axis(min(heights) / 1.5, max(heights) * 2, "us", log=True),
        "Measured against estimated time",
        points=points,
        legend=words.legend({each.colour for each in points}),
        zoom="xy",
        height=260,
    )


def _table(timed: Sequence[_Timed]) -> Table:
    def excess(each: _Timed) -> float | None:
        return each.measured_us / each.alike.first.time_us if each.alike.first.time_us else None

    columns: list[Column[_Timed]] = [
        Column("Subgraph", field="alike.name", layer=True, help=words.NAMED_AFTER),
        Column("Pattern", field="alike.first.pattern", code=True),
        Column("Alike", "count", field="alike.count"),
        Column(
            "Measured",
            "us",
            field="measured_us",
            bar=True,
            help="Its operators' times, summed; the mean of those that are alike.",
        ),
        Column(
            "Estimate unfused",
            "us",
            field="unfused_us",
            help="Each operator at its roofline, which is how they ran.",
        ),
        Column("Estimate fused", "us", field="alike.first.time_us"),
        Column("Over the estimate", "ratio", field=excess, help="Measured over the fused estimate."),
    ]
    return Table(columns, timed[:_ROWS], len(timed), keys=[alike_key(each.alike) for each in timed])


def profiled_timings(facts: FusionFacts, source: Section | None) -> Timings:
    """Finds the model's operators among the modules of a Kineto section."""
    name = f"Section `{facts.measured_from}`"
    if source is None or source.status != "ok" or source.shed:
        return Timings((), f"{name} has no data in this report, so there are no measured times.")
    if not facts.complete:
        return Timings(
            (), "The report holds only a part of this graph, which cannot be matched with a trace."
        )
    trace = stored_facts(source, KinetoFacts, UPGRADES)
    if not trace.modules:
        return Timings((), f"{name} names no modules. Profile with `with_stack=True` to get measured times.")
    modules = _matching_modules(facts.graph.classes, trace.modules, "modules" in trace.left_out)
    on_device = trace.device_kind != "cpu"
    operators = facts.graph.operators
    training = facts.capture.mode == "train"
    times = [_time_us(each, modules.get(each.module), on_device, training) for each in operators]
    if not (found := sum(time is not None for time in times)):
        model = words.short(facts.graph.classes.get("", facts.capture.model))
        return Timings((), f"{name} has no operators of a `{model}`. Is it a trace of the same model?")
    return Timings(
        times,
        f"{name} gives the {'device' if on_device else 'host'} time of {found:,} of {len(times):,} operators: the "
        "mean forward call of that name in its module. The two compare only if shapes, dtype and hardware are "
        "those of the trace.",
        {
            each.name: (source.id, "/".join(modules[each.module].path))
            for each in operators
            if each.module in modules
        },
    )


def _time_us(operator: Operator, module: Module | None, on_device: bool, by_kind: bool) -> float | None:
    """`by_kind` is for a training step. Its graph has `addmm` where the trace has the outer call, `linear`."""
    if module is None or operator.phase != "forward":
        return None
    calls = {op.name.replace("::", ".").removesuffix("_"): op for op in module.ops if op.calls}
    found = calls.get(operator.target.removesuffix("_"))
    if found is None and by_kind and operator.kind not in ("pointwise", "copy", "unknown"):
        alike = [
            op for name, op in calls.items() if kind_of_name(name.removeprefix("aten.")) == operator.kind
        ]
        found = alike[0] if len(alike) == 1 else None
    return None if found is None else (found.device_us if on_device else found.host_us) / found.calls


def _matching_modules(
    classes: Mapping[str, str], profiled: Sequence[Module], partial: bool
) -> dict[str, Module]:
    """By path in the model. Eager frames name a module by its class and the order of first calls."""
    root_class = classes.get("")
    if scripted := [module for module in profiled if module.path[0] == root_class]:
        return {".".join(module.path[1:]): module for module in scripted}
    root = next(
        (module.path for module in profiled if module.path[-1].rpartition("_")[0] == root_class), None
    )
    theirs: defaultdict[str, list[tuple[int, Module]]] = defaultdict(list)
    for module in profiled:
        kind, _, number = module.path[-1].rpartition("_")
        if root and module.path[: len(root)] == root and number.isdecimal() and len(number) < 10:
            theirs[kind].append((int(number), module))
    ours: defaultdict[str, list[str]] = defaultdict(list)
    for path, kind in classes.items():
        ours[kind].append(path)
    matched: dict[str, Module] = {}
    for kind, paths in ours.items():
        numbered = sorted(theirs[kind], key=lambda pair: pair[0])
        if len(numbered) == len(paths):
            matched |= {path: module for path, (_, module) in zip(paths, numbered, strict=True)}
        elif partial and all(number < len(paths) for number, _ in numbered):
            matched |= {paths[number]: module for number, module in numbered}
    return matched
