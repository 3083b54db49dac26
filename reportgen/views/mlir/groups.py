"""Layer groups: a table of all, and the local memory of each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from reportgen.collectors.mlir.facts import GroupFacts, LocalBuffer, ModuleFacts
from reportgen.core.units import counted, exact, human
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.gantt import Bar, gantt
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kit import Column, Page, Table, Text
from reportgen.views.mlir.tensors import Keys, way_back

_KINDS = {
    "computed": Kind("computed", palette.BLUE),
    "loaded": Kind("loaded activation", palette.GREEN),
    "stored": Kind("computed, then stored", palette.ORANGE),
    "scratch": Kind("scratch", palette.YELLOW),
    "weight": Kind("weight", palette.SKY),
}
_KIND = {role: index for index, role in enumerate(_KINDS)}


class GroupChart(NamedTuple):
    id: str
    group: GroupFacts
    hint: str
    slicing: str
    chart: Callable[[], Chart]


def table(module: ModuleFacts, keys: Keys, page: Page) -> Table:
    def step(group: GroupFacts) -> Text:
        link = f"#{page.anchor(_id(keys, module.groups.index(group)))}" if group.buffers else ""
        return Text(str(group.step), href=link)

    columns: list[Column[GroupFacts]] = [
        Column("Group", field="name", layer=True, help="Named after its first result"),
        Column("Step", "index", field=step),
        Column("Ops", "count", field="op_count"),
        Column("Slices", field=_slicing),
        Column("Timesteps", "count", field="timesteps", help="Of the group's own pipeline, for each slice"),
        Column("Loaded", "bytes", field="loaded_bytes", bar=True),
        Column("Stored", "bytes", field="stored_bytes", bar=True),
        Column("Local memory", "bytes", field="local_bytes", help="The highest byte in use, in each lane"),
    ]
    own = [keys.of_step(group.step) for group in module.groups]
    return Table(columns, module.groups, module.group_count, own)


def charts(module: ModuleFacts, keys: Keys) -> list[GroupChart]:
    return [
        GroupChart(
            _id(keys, number),
            group,
            _hint(group),
            _slicing(group),
            partial(_chart, module, group, _id(keys, number)),
        )
        for number, group in enumerate(module.groups)
        if group.buffers
    ]


def _id(keys: Keys, number: int) -> str:
    return f"{keys.prefix}-group{number}"


def _slicing(group: GroupFacts) -> str:
    return " × ".join(f"{count:,} along {axis}" for axis, count in group.slices.items()) or "none"


def _hint(group: GroupFacts) -> str:
    return (
        f"step {group.step}, {counted(group.op_count, 'op')}, loads {human(group.loaded_bytes, 'bytes')}, "
        f"stores {human(group.stored_bytes, 'bytes')}"
    )


def _chart(module: ModuleFacts, group: GroupFacts, key: str) -> Chart:
    limit = module.local_bytes
    return gantt(
        [bar for place in range(len(group.buffers)) for bar in _bars(group, place, key)],
        Axis(0, group.timesteps, "index", "timestep of the group"),
        Axis(0, max(group.local_bytes, limit or 0) * 1.1, "bytes", "address in each lane"),
        list(_KINDS.values()),
        f"Local memory of the group at step {group.step}",
        marks=[Mark(f"local memory {human(limit, 'bytes')}", y=limit)] if limit else [],
        noun="buffer",
        height=240,
        most_alone=100,
    )


def _bars(group: GroupFacts, place: int, key: str) -> Iterator[Bar]:
    buffer = group.buffers[place]
    first, last = buffer.first_timestep, buffer.last_timestep
    readers = [other for other, reader in enumerate(group.buffers) if place in reader.operands]
    lights = " ".join(f"{key}b{other}" for other in (*buffer.operands, *readers))
    if first == last + 1:
        first, last = 0, group.timesteps - 1
    for start, end in [(first, last + 1)] if first <= last else [(first, group.timesteps), (0, last + 1)]:
        low, high = buffer.address, buffer.address + buffer.size_bytes
        yield Bar(
            start, end, low, high, buffer.name, _KIND[buffer.role], _tip(buffer), f"{key}b{place}", lights
        )


def _tip(buffer: LocalBuffer) -> str:
    life = f"timesteps {buffer.first_timestep}–{buffer.last_timestep}"
    if buffer.held:
        life = "loaded once, and kept for every slice"
    elif buffer.last_timestep < buffer.first_timestep:
        life += " of the next round"
    what = (
        f"scratch space of {buffer.op}"
        if buffer.role == "scratch"
        else f"{buffer.op}, {buffer.shape} {buffer.dtype}"
    )
    return "\n".join(
        [
            what,
            f"{exact(buffer.size_bytes, 'bytes')} a lane at {human(buffer.address, 'address')}",
            life,
            way_back(buffer.value, buffer.location, buffer.line),
        ]
    )
