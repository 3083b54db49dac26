"""Whether the model or the allocator sets the size, and the layouts that show it."""

from functools import partial
from typing import NamedTuple

from reportgen.collectors.mlir.facts import Layout, ModuleFacts, Patch, Replay, TensorFacts
from reportgen.core.units import counted, exact, human
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.gantt import Bar, gantt
from reportgen.renderers.svg import HALF, Chart, Kind
from reportgen.views.kit import Cell, Column, Table, Text
from reportgen.views.mlir.maps import timesteps
from reportgen.views.mlir.tensors import Keys, name

_TITLES = {
    "real": "Real layout",
    "first_fit": "First fit, replayed",
    "largest_first": "Largest first, replayed",
    "search": "Best found",
}
_PARTS = (
    Kind("live at the peak", palette.BLUE),
    Kind("alignment", palette.SKY),
    Kind("fragmentation", palette.ORANGE),
    Kind("declared but unused", palette.GREY),
)
_NEGLIGIBLE = 0.01
_WIDEST_SHARED_SCALE = 2
_PLACEMENT_ROWS = 300


def verdict(module: ModuleFacts) -> str:
    allocation, replay = module.allocation, module.replay
    declared = human(module.declared_bytes, "bytes")
    if not allocation:
        return f"Activations are declared as {declared}. Their peak is unknown, because a tensor's size is unknown."
    bound = human(allocation.lower_bound_bytes, "bytes")
    spare = module.declared_bytes - allocation.lower_bound_bytes
    if module.fault_count:
        return f"The layout has a fault, so its size of {declared} cannot be trusted. The lower bound is {bound}."
    if not module.peak:
        return "No tensor lies in the activation region" + (
            ": the activations are in L2." if module.l2_bytes else "."
        )
    if replay and replay.saving_bytes:
        best = human(module.declared_bytes - replay.saving_bytes, "bytes")
        ending = ", the least possible" if replay.saving_bytes == spare else f". None is smaller than {bound}"
        return (
            f"The allocator wastes {human(replay.saving_bytes, 'bytes')}: activations take {declared}, and a "
            f"verified placement takes {best}{ending}."
        )
    if spare <= _NEGLIGIBLE * module.declared_bytes:
        nearness = f"within {human(spare, 'bytes')} of" if spare > 0 else "exactly"
        ties = module.peak.tie_count
        where = "the peak" if ties == 1 else f"each of the {ties:,} steps that tie for the peak"
        return (
            f"The model sets the size, not the allocator: the {declared} of activations are {nearness} the "
            f"lower bound. To need less, shrink what is live at {where}."
        )
    return (
        f"Activations take {declared}, which is {human(spare, 'bytes')} above the lower bound of {bound}. "
        "No smaller placement is proven."
    )


def lead(module: ModuleFacts) -> str:
    allocation, replay = module.allocation, module.replay
    if not allocation or not replay:
        return "It was not replayed."
    if replay.saving_bytes:
        return f"A better placement saves {human(replay.saving_bytes, 'bytes')}."
    spare = module.declared_bytes - allocation.lower_bound_bytes
    return (
        f"It uses {human(spare, 'bytes')} above the lower bound." if spare > 0 else "No placement is smaller."
    )


def split(module: ModuleFacts) -> Chart | None:
    allocation = module.allocation
    if not allocation or not (allocation.allocated_bytes or module.declared_bytes):
        return None
    unused = max(module.declared_bytes - allocation.allocated_bytes, 0)
    parts = [allocation.peak_live_bytes, allocation.alignment_bytes, allocation.fragmentation_bytes, unused]
    return stacked_bars([Row("Activations", parts)], _PARTS, "bytes", "The parts of the activation region")


class _Placement(NamedTuple):
    title: str
    size_bytes: int
    remark: Cell


def strategies(module: ModuleFacts) -> Table | None:
    replay, allocation = module.replay, module.allocation
    if not replay or not allocation:
        return None
    bound = allocation.lower_bound_bytes
    columns: list[Column[_Placement]] = [
        Column("Placement", field="title"),
        Column("Size", "bytes", field="size_bytes", bar=True),
        Column("Above the bound", "bytes", field=lambda each: each.size_bytes - bound),
        Column("Note", field="remark"),
    ]
    rows = [
        _Placement(_TITLES[each.strategy], each.size_bytes, _remark(each, replay, module))
        for each in replay.layouts
    ]
    return Table(columns, [*rows, _Placement("Lower bound", bound, "the peak, in whole aligned pages")])


def _remark(layout: Layout, replay: Replay, module: ModuleFacts) -> Cell:
    if layout.strategy == "real":
        return "as compiled"
    if layout.strategy != "search":
        if layout.size_bytes != module.declared_bytes:
            return ""
        return Text(
            "gives the real size" + (", and every real address" if layout.same_as_real else ""), "good"
        )
    effort = f"{counted(replay.orders_tried, 'order')} tried, seed {replay.seed}"
    if replay.saving_bytes:
        return Text(
            f"saves {human(replay.saving_bytes, 'bytes')}, and passes the overlap check; {effort}", "good"
        )
    if layout.size_bytes < module.declared_bytes:
        return Text("not a proven saving", "warning")
    return f"nothing smaller; {effort}" if replay.orders_tried else "nothing smaller"


def layouts(module: ModuleFacts, keys: Keys, most_alone: int) -> list[tuple[str, str, partial[Chart]]]:
    """Id, title and chart of each, on one scale. A block has one colour in all."""
    replay = module.replay
    if not replay or not replay.blocks:
        return []
    sizes = [layout.size_bytes for layout in replay.layouts]
    top = max(size for size in sizes if size <= _WIDEST_SHARED_SCALE * sizes[0])
    x = (
        Axis(replay.window[0], replay.window[1] + 1, "index", "timestep")
        if replay.window
        else timesteps(module)
    )
    kinds = [Kind("", colour) for colour in palette.SERIES]
    drawn = []
    for layout in replay.layouts:
        bars = [
            Bar(
                start=piece.first_step,
                end=piece.last_step + 1,
                low=offset + piece.offset,
                high=offset + piece.offset + piece.size_bytes,
                name=block.name,
                kind=number % len(kinds),
                tip=f"{exact(block.size_bytes, 'bytes')} at offset {offset:,}"
                + (f"\nan in-place family of {block.tensor_count:,}" if block.tensor_count > 1 else ""),
                key=f"{keys.prefix}b{number}",
            )
            for number, (block, offset) in enumerate(zip(replay.blocks, layout.offsets, strict=True))
            for piece in block.pieces or [Patch(block.first_step, block.last_step, 0, block.size_bytes)]
        ]
        title = _TITLES[layout.strategy] + (", on its own scale" if layout.size_bytes > top else "")
        y = Axis(0, max(top, layout.size_bytes) * 1.14, "bytes")
        marks = [Mark(human(layout.size_bytes, "bytes"), y=layout.size_bytes)]
        chart = partial(
            gantt, bars, x, y, kinds, title,
            marks=marks, noun="block", height=170, width=HALF, most_alone=most_alone,
        )  # fmt: skip
        drawn.append((f"{keys.prefix}-layout-{layout.strategy}", title, chart))
    return drawn


class _Move(NamedTuple):
    line: int
    value: str
    address: int
    tensor: TensorFacts | None


def placement(module: ModuleFacts, keys: Keys) -> Table | None:
    found = module.replay.placement if module.replay else None
    if not found:
        return None
    listed = {(tensor.line, tensor.value): tensor for tensor in module.regions[0].tensors}
    rows = zip(found.lines[:_PLACEMENT_ROWS], found.values, found.addresses, strict=False)
    moves = [_Move(line, value, address, listed.get((line, value))) for line, value, address in rows]
    columns: list[Column[_Move]] = [
        Column("Tensor", field=lambda move: name(move.tensor) if move.tensor else None, layer=True),
        Column("Value", field="value", code=True),
        Column("Line", "index", field="line"),
        Column("Address", "index", field="tensor.address"),
        Column("New address", "index", field="address"),
    ]
    return Table(columns, moves, len(found.lines))
