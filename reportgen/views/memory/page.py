"""For each device: one sentence and memory over time, then what is alive at the peak, and the address map."""

from reportgen.collector import Brief
from reportgen.collectors.memory.facts import (
    ROLES,
    Contents,
    Device,
    DeviceDetail,
    Growth,
    LineShare,
    Pool,
    SnapshotFacts,
    Stack,
)
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.views.kit import Column, Page, Table, Text, prefixed
from reportgen.views.memory import charts

# How many bars the maps of the whole section draw one by one, before any zoom.
_BARS = 400
_CAUSES = {
    "too_large": "the step is too large",
    "leak": "tensors of earlier steps fill it",
    "fragmentation": "what is free lies in holes",
    "other_process": "another process holds part of the GPU",
}
_GROWTHS = {"tensors": "kept tensors", "graph": "kept autograd graph", "freed_late": "freed late"}


def brief(facts: SnapshotFacts) -> Brief:
    name, count = facts.details[0].device.name, len(facts.devices)
    return Brief(
        name if count == 1 else f"The largest of {count:,} GPUs",
        ("peak_bytes", "peak_reserved_bytes", "live_bytes", "growth_bytes"),
        _lead(facts.details[0]) if count == 1 else f"{code(name)}: {_lead(facts.details[0])}",
    )


def view(facts: SnapshotFacts, page: Page) -> dict[str, object]:
    variables: dict[str, object] = {
        "details": [_detail(each, _BARS // len(facts.details)) for each in facts.details],
        "devices": _devices(facts) if len(facts.devices) > 1 else None,
    }
    for number, detail in enumerate(facts.details):
        variables |= prefixed(f"d{number}-", _tables(detail))
    return variables


def _detail(detail: DeviceDetail, bars: int) -> dict[str, object]:
    return {
        "facts": detail,
        "lead": _lead(detail),
        "over_time": charts.over_time(detail),
        "by_role": charts.by_role(detail.contents),
        "map": charts.address_map(detail, bars),
    }


def _tables(detail: DeviceDetail) -> dict[str, Table | None]:
    at_failure = detail.failure.contents if detail.failure else detail.contents
    differs = at_failure.role_bytes != detail.contents.role_bytes
    return {
        "growth": _growths(detail) if detail.growths else None,
        "lines": _lines(detail, detail.contents),
        "failure-lines": _lines(detail, at_failure) if differs else None,
        "pool-table": _pools(detail) if len(detail.pools) > 1 else None,
    }


def _lead(detail: DeviceDetail) -> str:
    failure, contents = detail.failure, detail.contents
    if failure:
        line, asked = code(detail.stacks[failure.stack].site, 160), human(failure.asked_bytes, "bytes")
        return f"Memory ran out{_in_step(failure.contents)} when {line} asked for {asked}: {_CAUSES[failure.cause]}."
    live, reserved = human(contents.live_bytes, "bytes"), human(contents.reserved_bytes, "bytes")
    size, role = max(zip(contents.role_bytes, ROLES, strict=True))
    share = f", and {human(100 * size / contents.live_bytes, 'percent')} of it is {role}" if size else ""
    if not detail.timeline:
        return f"When the snapshot was taken, {live} of the {reserved} reserved was in use."
    leaks = sum(each.step_bytes for each in detail.growths if each.kind != "freed_late")
    growth = f"Memory grows by {human(leaks, 'bytes')} a step, to a peak of" if leaks else "The peak is"
    return f"{growth} {live}{_in_step(contents)}{share}."


def _in_step(contents: Contents) -> str:
    return f" in step {contents.step:,}" if contents.step else ""


def _line(stack: Stack) -> Text:
    return Text(stack.site, tip="\n".join(stack.frames))


def _lines(detail: DeviceDetail, contents: Contents) -> Table[LineShare]:
    stacks, total = detail.stacks, contents.live_bytes or 1
    return Table(
        [
            Column("Line", code=True, field=lambda row: _line(stacks[row.stack])),
            Column("Size", "bytes", field="size_bytes", bar=True),
            Column("Share", "percent", field=lambda row: 100 * row.size_bytes / total),
            Column("Blocks", "count", field="blocks"),
            Column("Role", field=lambda row: ROLES[row.role]),
            Column("Function", code=True, field=lambda row: stacks[row.stack].function, optional=True),
        ],
        contents.lines,
        contents.line_count,
        keys=[charts.key_of(stacks[row.stack], row.role) for row in contents.lines],
        empty="No block is in use.",
    )


def _growths(detail: DeviceDetail) -> Table[Growth]:
    return Table(
        [
            Column("Line", code=True, field=lambda row: _line(detail.stacks[row.stack])),
            Column("Kind", field=lambda row: _GROWTHS[row.kind]),
            Column("A step", "bytes", field="step_bytes"),
            Column("Steps", "count", field="steps"),
            Column("Holds", "bytes", field="held_bytes", bar=True, help="The most that it held"),
        ],
        detail.growths,
    )


def _pools(detail: DeviceDetail) -> Table[Pool]:
    return Table(
        [
            Column("Stream", field=lambda row: f"side stream {row.stream}" if row.stream else "default"),
            Column("Private pool", field="private", optional=True),
            Column("Segments", "count", field="segments"),
            Column("Reserved", "bytes", field="reserved_bytes", bar=True),
            Column("In use", "bytes", field="live_bytes"),
        ],
        detail.pools,
    )


def _devices(facts: SnapshotFacts) -> Table[Device]:
    return Table(
        [
            Column("Device", code=True, field="name"),
            Column("Peak", "bytes", field="peak_bytes", bar=True, optional=True),
            Column("Peak reserved", "bytes", field="peak_reserved_bytes", optional=True),
            Column("Alive at the end", "bytes", field="live_bytes"),
            Column("Reserved at the end", "bytes", field="reserved_bytes"),
            Column("Growth a step", "bytes", field="growth_bytes", signed=True, optional=True),
            Column("Steps", "count", field="steps", optional=True),
            Column("Failed allocations", "count", field="failed_allocations", optional=True),
        ],
        facts.devices,
    )
