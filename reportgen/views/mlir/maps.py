"""Memory over time, and the address map of each region."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from reportgen.collectors.mlir.facts import (
    Clash,
    MemoryFacts,
    ModuleFacts,
    RegionFacts,
    TensorFacts,
    clash_name,
)
from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import counted, exact, human
from reportgen.model import Curve
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis, Mark, Spot
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.gantt import Bar, gantt
from reportgen.renderers.plots import Point, Series, from_zero, plot
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.mlir.tensors import Keys, label, op_of, stretches, way_back

_KINDS = {
    "rest": Kind("tensors not listed", palette.GREY),
    "weight": Kind("weight", palette.SKY),
    "activation": Kind("activation", palette.BLUE),
    "family": Kind("in-place family", palette.PURPLE),
    "scratch": Kind("scratch buffer", palette.YELLOW),
    "input": Kind("input", palette.GREEN),
    "output": Kind("output", palette.ORANGE),
    "outside": Kind("outside the region", palette.RED),
    "misplaced": Kind("not on its operand", palette.RED),
    "overwritten": Kind("overwritten while live", palette.RED),
    # Dark, as it lies on top of its victim.
    "overwrites": Kind("writes over another", "#6b2500"),
}
_KIND = {name: index for index, name in enumerate(_KINDS)}
# A capacity further off than this would flatten the picture.
_MOST_HEAD_ROOM = 4
_MOST_SIZE_BARS = 12


class Map(NamedTuple):
    region: RegionFacts
    chart: Callable[[], Chart]
    hint: str
    caption: str


class RegionBlock(NamedTuple):
    """The I/O region or L2. Each has a block of its own, as either can be larger than the activations."""

    id: str
    number: int
    """Its place among the module's regions."""
    title: str
    lead: str
    chart: Chart | None
    table_title: str
    is_larger: bool
    """Than the activation region."""


def timesteps(module: ModuleFacts) -> Axis:
    return Axis(0, module.steps, "index", "timestep")


def over_time(module: ModuleFacts, region: RegionFacts, capacity: int | None = None) -> Chart | None:
    timeline, peak_steps = region.timeline, [(region.peak_step, "")]
    if region.kind == "activations" and module.peak:
        timeline, peak_steps = module.timeline, [(tie.step, tie.layer) for tie in module.peak.ties]
    if not timeline:
        return None
    steps = [*timeline.steps, module.steps]
    highest = [*timeline.highest_offsets, timeline.highest_offsets[-1]]
    live = [*timeline.live_bytes, timeline.live_bytes[-1]]
    top, marks, lines = _limits(region, capacity)
    peak, first_step = region.peak_live_bytes, peak_steps[0][0]
    tips = [f"Peak: {exact(peak, 'bytes')}\nstep {step} {one_line(layer, 200)}" for step, layer in peak_steps]
    excess = [] if capacity is None else [Spot("capacity", 0, module.steps, capacity, max(top, capacity))]
    return plot(
        [
            Series("highest address in use", steps, highest, palette.ORANGE, stepped=True),
            Series("live bytes", steps, live, palette.BLUE, stepped=True, filled=True),
        ],
        timesteps(module),
        from_zero(top, "bytes"),
        f"{region.name}: live bytes and the highest address at each timestep",
        points=[
            Point(step + 0.5, peak, tip, palette.BLUE, shape="diamond")
            for (step, _), tip in zip(peak_steps, tips, strict=True)
        ],
        marks=[Mark(f"peak {human(peak, 'bytes')}", x=first_step + 0.5), *marks],
        spots=excess,
        legend=lines,
    )


def overlay(facts: MemoryFacts) -> dict[str, Curve]:
    """What variants draw over each other. They have different numbers of steps, so the axis is the share of the run."""
    timelines = [module.timeline for module in facts.modules if module.timeline and module.timeline.steps]
    if not timelines:
        return {}
    highest = max(timelines, key=lambda timeline: max(timeline.live_bytes))
    shares = tuple(100 * step / max(highest.steps[-1], 1) for step in highest.steps)
    title = "Live activations" + (" of the module with the highest peak" if timelines[1:] else "")
    return {"live": Curve(title, "bytes", "share of its steps", shares, highest.live_bytes, x_unit="percent")}


def address_map(
    module: ModuleFacts, region: RegionFacts, keys: Keys, capacity: int | None, most_alone: int
) -> Map:
    hint = f"{counted(region.tensor_count, 'tensor')}, {human(region.used_bytes, 'bytes')}"
    if region.tensor_count == len(region.tensors) == 1:
        hint = f"{one_line(region.tensors[0].name, 80)}, {human(region.used_bytes, 'bytes')}"
    caption = "Weights stay in memory throughout; a bar shows when one is read. " * (region.kind == "weights")
    if len(region.tensors) < region.tensor_count:
        caption += (
            f"{len(region.tensors):,} of {region.tensor_count:,} tensors are listed: those with a fault, "
            "those around the peak, and the largest. Grey shows where the others lie. "
            "Every figure and check covers all."
        )
    return Map(region, partial(_map, module, region, keys, capacity, most_alone), hint, caption)


def _map(
    module: ModuleFacts, region: RegionFacts, keys: Keys, capacity: int | None, most_alone: int
) -> Chart:
    main = region.kind == "activations"
    unlisted = "Tensors that are not listed lie in this area"
    bars = [
        Bar(p.first_step, p.last_step + 1, p.offset, p.offset + p.size_bytes, "", _KIND["rest"], unlisted)
        for p in region.rest
    ]
    bars += [bar for tensor in region.tensors if tensor.size_bytes for bar in _bars(tensor, region, keys)]
    top, marks, lines = _limits(region, capacity if main else None)
    if main and module.peak:
        first_of_several = len(module.peak.ties) > 1
        marks.insert(0, Mark("first peak" if first_of_several else "peak", x=module.peak.step + 0.5))
    bottom = min([0, *(bar.low for bar in bars)])
    chart = gantt(
        bars,
        timesteps(module),
        Axis(bottom, top + (top - bottom) * 0.07, "bytes", f"offset from {human(region.start, 'address')}"),
        list(_KINDS.values()),
        f"{region.name}: the address and lifetime of each tensor",
        marks=marks,
        spots=[_spot(clash, region, keys) for clash in region.clashes],
        noun="tensor",
        height=420 if main else min(60 + 24 * len(bars), 280),
        most_alone=most_alone // (2 if main else 6),
    )
    return replace(chart, legend=[*chart.legend, *lines])


def _limits(region: RegionFacts, capacity: int | None) -> tuple[int, list[Mark], list[Kind]]:
    """The top of the picture, and its lines. One below the top is named in the legend, clear of the data."""
    top = max(region.used_bytes, region.declared_bytes or 0, 1)
    marks = []
    if region.declared_bytes:
        marks.append(Mark(f"declared {human(region.declared_bytes, 'bytes')}", y=region.declared_bytes))
    if capacity is not None:
        text = f"capacity {human(capacity, 'bytes')}"
        in_reach = capacity <= _MOST_HEAD_ROOM * top
        line = capacity if in_reach else top + top // 5
        marks.append(Mark(text if in_reach else f"{text}, far above this scale", y=line, colour=palette.RED))
        top = max(top, line)
    lower = [mark for number, mark in enumerate(marks) if mark.y != top or (number and marks[0].y == top)]
    legend = [Kind(f"dashed: {mark.label}", mark.colour) for mark in lower]
    return top, [mark._replace(label="") if mark in lower else mark for mark in marks], legend


def _bars(tensor: TensorFacts, region: RegionFacts, keys: Keys) -> list[Bar]:
    """One for each stretch of its life."""
    in_place = tensor.role == "activation" and tensor.family is not None
    low = tensor.address - region.start
    high, kind = (
        low + (tensor.size_bytes or 0),
        _KIND[tensor.fault or ("family" if in_place else tensor.role)],
    )
    name, lives = label(tensor), stretches(tensor)
    texts = _tip(tensor, lives), keys.of(tensor), keys.lit_by(tensor)
    full = "" if name == tensor.name else tensor.name
    return [Bar(first, last + 1, low, high, name, kind, *texts, full=full) for first, last in lives]


def _spot(clash: Clash, region: RegionFacts, keys: Keys) -> Spot:
    """The bytes that both have, at the step of the write."""
    both = victim, writer = keys.tensors[clash.victim], keys.tensors[clash.writer]
    low = max(each.address for each in both) - region.start
    high = min(each.address + (each.size_bytes or 0) for each in both) - region.start
    return Spot(clash_name(victim.name, writer.name), clash.step, clash.step + 1, low, high)


@lru_cache(maxsize=256)
def _size_text(size_bytes: int) -> str:
    """Thousands of tensors have a few dozen sizes."""
    return f"{human(size_bytes, 'bytes')} ({exact(size_bytes, 'bytes')})"


def _tip(tensor: TensorFacts, lives: list[tuple[int, int]]) -> str:
    role = f" ({_KINDS[tensor.role].label})" if tensor.role in ("input", "output", "scratch") else ""
    steps = ", ".join(f"{first}–{last}" for first, last in lives)
    lines = [
        f"{op_of(tensor)}{role}, {tensor.shape} {tensor.dtype}",
        f"{_size_text(tensor.size_bytes or 0)} at {human(tensor.address, 'address')}",
        f"{'read' if tensor.role == 'weight' else 'live'} in steps {steps}",
    ]
    if tensor.readers:
        lines.append(f"read by {and_more(tensor.readers, len(tensor.readers), total=tensor.reader_count)}")
    if tensor.family is not None:
        family = tensor.family_name
        lines.append(f"in place, in the family of {one_line(family, 80)}" if family else "in place")
    if tensor.fault:
        lines.append(f"Fault: {_KINDS[tensor.fault].label}")
    return "\n".join([*lines, way_back(tensor.value, tensor.location, tensor.line)])


def blocks(module: ModuleFacts, keys: Keys) -> list[RegionBlock]:
    return [_block(module, number, keys) for number, region in enumerate(module.regions) if region.shares]


def _block(module: ModuleFacts, number: int, keys: Keys) -> RegionBlock:
    region = module.regions[number]
    size = region.declared_bytes or region.used_bytes
    largest = f"{code(label(keys.tensors[region.shares[0].tensor]))}, with {human(region.shares[0].own_bytes, 'bytes')}"
    is_larger = size > module.declared_bytes
    if region.kind == "l2":
        lead = (
            f"Activations use {human(size, 'bytes')} of the chip's own L2 memory. Its peak is "
            f"{human(region.peak_live_bytes, 'bytes')} at step {region.peak_step}, where the largest is {largest}."
        )
        chart = over_time(module, region)
        return RegionBlock("l2", number, "L2", lead, chart, "Live at the peak of L2", is_larger)
    lead = f"Inputs and outputs have {human(size, 'bytes')} of their own. The largest is {largest}."
    roles = ("input", "output")
    rows = [
        Row(label(tensor), [share.own_bytes * (tensor.role == role) for role in roles])
        for share in region.shares
        if share.own_bytes and (tensor := keys.tensors[share.tensor])
    ]
    kinds = [_KINDS[role] for role in roles]
    sizes = stacked_bars(rows, kinds, "bytes", "The size of each input and output", most_rows=_MOST_SIZE_BARS)
    return RegionBlock("io", number, "I/O region", lead, sizes, "Inputs and outputs", is_larger)
