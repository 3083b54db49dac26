"""The block on memory: the peak, what is alive then, the largest batch and checkpointing."""

from reportgen.collectors.fusion.facts import Checkpoint, FusionFacts, Holder, Memory, Role
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.palette import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY, YELLOW
from reportgen.renderers.plots import Series, from_zero, plot
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.fusion import words
from reportgen.views.kit import Column, Table, Text

ROLES: dict[Role, Kind] = {
    "weights": Kind("weights", BLUE),
    "optimizer": Kind("optimiser state", YELLOW),
    "inputs": Kind("inputs", SKY),
    "gradients": Kind("gradients", GREEN),
    "activations": Kind("activations", ORANGE),
    "temporaries": Kind("temporaries", PURPLE),
}


def memory_block(facts: FusionFacts) -> dict[str, object]:
    if (memory := facts.memory) is None:
        return {}
    return {
        "memory_lead": peak_line(facts, memory),
        "memory_chart": _chart(facts, memory),
        "holders": holders(memory),
        "checkpoints": checkpoints(facts, memory),
    }


def peak_line(facts: FusionFacts, memory: Memory) -> str:
    shown = sorted(memory.at_peak.items(), key=lambda part: -part[1])
    parts = ", ".join(f"{human(size, 'bytes')} of {ROLES[role].label}" for role, size in shown)
    line = f"Memory peaks at {human(memory.peak_bytes, 'bytes')} in {code(memory.peak_name, 100)}: {parts}."
    if (capacity := facts.hardware.memory_bytes) is None:
        return f"{line} Set `device_memory` to get the largest batch that fits."
    sentences = [line, _fit(memory, capacity, code(facts.hardware.name, 80))]
    if memory.allowed_bytes:
        sentences.append(
            f"The report allows {human(memory.allowed_bytes, 'bytes')} for the context, the workspaces of "
            "libraries and the allocator's cache."
        )
    if others := [human(size, "bytes") for size in facts.hardware.memory_sizes if size != capacity]:
        sentences.append(f"If yours has {' or '.join(others)}, set `device_memory`.")
    return " ".join(sentences)


def _fit(memory: Memory, capacity: int, device: str) -> str:
    room = f"the {human(capacity, 'bytes')} of {device}"
    if (batch := memory.batch) is None:
        fits = "fits" if memory.peak_bytes + memory.allowed_bytes <= capacity else "does not fit"
        if memory.batch_is_unclear:
            why = "it is unclear which dimension is the batch; set `batch_dim`"
        elif memory.from_last_use:
            why = "an exported graph has fixed shapes"
        else:
            why = "the model failed at another batch, or needed no more memory there"
        return f"It {fits} in {room}. The largest batch is unknown, because {why}."
    if not batch.largest:
        return f"Not even a batch of 1 fits in {room}."
    largest = f"{'' if batch.exact else 'at least '}{batch.largest:,}"
    where = f", in dimension {batch.dimension} of the input" if batch.dimension else ""
    return f"The largest batch that fits in {room} is {largest}; this one is {batch.given:,}{where}."


def _chart(facts: FusionFacts, memory: Memory) -> Chart:
    positions, alive = [step + 1 for step in memory.steps], memory.alive
    if positions[-1:] == [facts.operator_count + 1]:
        # The optimiser's step is no operator, so it gets a width that can be seen.
        positions.append(positions[-1] + max(facts.operator_count // 25, 1))
        alive = {role: (*sizes, sizes[-1]) for role, sizes in alive.items()}
    totals = [sum(parts) for parts in zip(*alive.values(), strict=True)]
    series = [Series("total", positions, totals, GREY, stepped=True, filled=True)]
    series += [
        Series(kind.label, positions, alive[role], kind.colour, stepped=True)
        for role, kind in ROLES.items()
        if role in memory.alive
    ]
    marks = [Mark(f"peak, {human(memory.peak_bytes, 'bytes')}", y=memory.peak_bytes)]
    if memory.backward_from is not None:
        marks.append(Mark("backward pass", x=memory.backward_from + 1))
    if (usable := facts.usable_bytes) and usable < memory.peak_bytes:
        label = f"room on {words.short(facts.hardware.name)}, {human(usable, 'bytes')}"
        marks.append(Mark(label, y=usable, colour=RED))
    along = Axis(
        1, max(facts.operator_count, *positions, 2), "count", "Operators, in the order in which they run"
    )
    return plot(
        series, along, from_zero(1.15 * memory.peak_bytes or 1, "bytes"), "Memory over time", marks=marks
    )


def holders(memory: Memory) -> Table:
    columns: list[Column[Holder]] = [
        Column("Modules", field=lambda each: each.modules or Text("the model", "muted"), code=True),
        Column("Class", field=lambda each: words.short(each.module_class), code=True),
        Column("Holding", field=lambda each: ROLES[each.role].label),
        Column("Tensors", "count", field=lambda each: "" if each.role == "optimizer" else each.tensors),
        Column("Size", "bytes", field="size_bytes"),
        Column(
            "Share",
            "percent",
            field=lambda each: 100 * each.size_bytes / memory.peak_bytes,
            bar=True,
            help="The share of the peak.",
        ),
    ]
    return Table(columns, memory.holders)


def checkpoints(facts: FusionFacts, memory: Memory) -> Table:
    columns: list[Column[Checkpoint]] = [
        Column("Checkpoint", field="modules", code=True, help="What to list under the option checkpoint."),
        Column("Modules", "count", field="count"),
        Column("Peak then", "bytes", field="peak_bytes"),
        Column("Saves", "bytes", field=lambda each: memory.peak_bytes - each.peak_bytes, bar=True),
        Column("Adds at most", "us", field="added_us", help="Their forward pass once more."),
        Column(
            "Of the step",
            "percent",
            field=lambda each: 100 * each.added_us / (facts.unfused.time_us or 1),
            help="The added time, as a share of the unfused estimate.",
        ),
    ]
    return Table(
        columns, memory.checkpoints, empty="Checkpointing no module would lower the peak by 1% or more."
    )
