"""`measured_from`: finds a model's operators among the modules of a Kineto section."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from reportgen.collector import stored_facts
from reportgen.collectors.fusion.facts import FusionFacts, Operator
from reportgen.collectors.kineto.facts import KinetoFacts, Module
from reportgen.collectors.kineto.upgrades import UPGRADES
from reportgen.model import Section
from reportgen.roofline.aten import kind_of_name
from reportgen.views.fusion.words import short
from reportgen.views.kit import Cell, Table, Text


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


def profiled_timings(facts: FusionFacts, source: Section | None) -> Timings:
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
        model = short(facts.graph.classes.get("", facts.capture.model))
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
