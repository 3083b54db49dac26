"""Time by the user's code: the tree of modules and the flame graph."""

from collections.abc import Callable, Sequence
from functools import partial
from heapq import nlargest
from operator import attrgetter

from reportgen.collectors.kineto.facts import Frame, KinetoFacts, Module
from reportgen.core.units import human
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis
from reportgen.renderers.gantt import Bar, Lane, gantt
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kineto.common import HOST, brief, key, named, per_step, percent, share, table, total_rows
from reportgen.views.kit import Column, Table, Text

_MODULE_ROWS = 80
_FLAME_ROWS = 48
_FLAME_KINDS = (Kind("Python", palette.SKY), Kind("Module", palette.BLUE), Kind("Operator", HOST))


def view(facts: KinetoFacts) -> dict[str, object]:
    sides = [side for side in ("device", "host") if _whole_us(facts.flame, side)]
    return {
        "module-table": _modules(facts),
        "flames": [(side, partial(_flame, facts.flame, side)) for side in sides],
    }


def _modules(facts: KinetoFacts) -> Table | None:
    side = "host" if facts.device_kind == "cpu" else "device"
    time: Callable[[Module], float] = attrgetter(f"{side}_us")
    # A parent is listed first and takes no less, so none of the largest loses its parent.
    kept = {module.path for module in nlargest(_MODULE_ROWS, facts.modules, key=time)}
    whole = sum(time(module) for module in facts.modules if len(module.path) == 1)

    def kind(module: Module) -> Text | None:
        return None if module.path[-1].startswith(module.type) else named(module.type)

    # Eager frames number the modules of a class, so `Stem_0` is not the layer `stem.0`. They have call counts.
    are_layers = all(module.calls is None for module in facts.modules)
    host = Column(
        "Host time", "us", field=per_step(facts, "host_us"), help="In its operators, forward and backward."
    )
    columns: list[Column[Module]] = [
        Column("Module", field=_module_name, code=True, layer=are_layers),
        Column("Type", field=kind),
        Column("Calls", "count", field=per_step(facts, "calls")),
        Column(f"{side.capitalize()} time", "us", field=per_step(facts, f"{side}_us"), bar=True),
        Column(
            "Share", "percent", field=lambda each: share(time(each), whole), help="Of all time in modules."
        ),
        Column("Forward", "us", field=per_step(facts, f"forward_{side}_us")),
        Column("Backward", "us", field=per_step(facts, f"backward_{side}_us")),
        *([host] if side == "device" else []),
    ]
    return table(columns, [each for each in facts.modules if each.path in kept], total_rows(facts, "modules"))


def _module_name(module: Module) -> Text:
    path = module.path
    # The timeline, budgets and comparisons spell it with slashes.
    return Text(
        brief(path[-1]), indent=len(path) - 1, layer=".".join(path[1:] or path), also=["/".join(path)]
    )


def _whole_us(frames: Sequence[Frame], side: str) -> float:
    return sum(getattr(frame, f"{side}_us") for frame in frames if frame.depth == 0)


def _flame(frames: Sequence[Frame], side: str) -> Chart:
    time, whole = attrgetter(f"{side}_us"), _whole_us(frames, side)
    bars: list[Bar] = []
    next_start = [0.0]
    for frame in frames:
        start = next_start[frame.depth]
        next_start[frame.depth :] = [start + time(frame), start]
        if time(frame) > 0 and frame.depth < _FLAME_ROWS:
            kind = 2 if frame.operator else int(frame.name.startswith("nn.Module: "))
            tip = f"{human(time(frame), 'us')} on the {side}, {percent(time(frame), whole)}"
            name = brief(frame.name.removeprefix("nn.Module: "), 160)
            place = (start, start + time(frame), frame.depth, frame.depth + 1)
            lit_by = key(frame.name) if frame.operator else ""
            bars.append(Bar(*place, name, kind, tip, lit_by, full=frame.name if name != frame.name else ""))
    rows, title = [Lane("", int(max(bar.high for bar in bars)))], f"Flame graph of {side} time"
    return gantt(bars, Axis(0, whole, "us"), rows, _FLAME_KINDS, title, noun="frame", most_alone=250)
