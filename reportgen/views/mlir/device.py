"""What the device needs in all, and the table of the nets that add up to it."""

import re
from collections.abc import Sequence

from reportgen.collectors.mlir.facts import DeviceMemory, MemoryFacts, ModuleFacts
from reportgen.core.text import and_more, code
from reportgen.core.units import counted, human
from reportgen.renderers import palette
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kit import Column, Page, Quantity, Table, Text

_LAYER_NUMBER = re.compile("[0-9]+")


def total(device: DeviceMemory) -> str:
    if device.total_bytes is None:
        why = "Nets are missing, and no `model.log` says which weights are shared."
        return (
            f"What the device needs is unknown. {why}"
            if device.weights_from == "upper_bound" and device.incomplete
            else ""
        )
    bound = {"at_least": "at least ", "at_most": "at most ", None: ""}[device.only]
    weights, activations, io = (human(size, "bytes") for size in device.parts.values())
    at_least = bound if device.incomplete else ""
    parts = [
        f"{'' if device.weights_from == 'log' else bound}{weights} of weights",
        f"{at_least}{activations} of activations",
    ]
    if device.io_bytes:
        parts.append(f"{at_least}{io} for {'the KV cache and other ' * device.is_llm}inputs and outputs")
    who = "The device needs" if device.devices == 1 else f"The {device.devices} devices together need"
    return f"{who} {bound}{human(device.total_bytes, 'bytes')}: {and_more(parts, 3)}."


def how_counted(device: DeviceMemory) -> str:
    weights = {
        "log": "The size of the weights is from `model.log`, which counts shared weights once.",
        "upper_bound": "The weights are an upper bound, as there is no usable `model.log`: those of a net and its "
        "`_cache` twin count once, but a `lm_head` that is tied to the embedding counts again.",
        "declared": "The weights are summed.",
    }
    sentences = [
        "" if device.weight_bytes is None else weights[device.weights_from],
        f"Nets run one at a time and share the activation region, so the largest, {code(device.largest_net)}, "
        "sets its size.",
    ]
    if device.instruction_bytes:
        sentences.append(f"Instructions take {human(device.instruction_bytes, 'bytes')} more.")
    return " ".join(filter(None, sentences))


def parts(device: DeviceMemory) -> Chart | None:
    if not device.total_bytes:
        return None
    kinds = [
        Kind("weights, at most" if device.weights_from == "upper_bound" else "weights", palette.SKY),
        Kind("activations", palette.BLUE),
        Kind("KV cache and other I/O" if device.is_llm else "inputs and outputs", palette.GREEN),
    ]
    return stacked_bars(
        [Row("Total, at least" if device.incomplete else "Total", list(device.parts.values()))],
        kinds,
        "bytes",
        "What the device needs",
    )


def nets(facts: MemoryFacts, page: Page) -> Table:
    def net(module: ModuleFacts) -> Text:
        link = f"#{page.anchor(f'm{facts.modules.index(module)}')}" if module.regions else ""
        return Text(label(module), href=link, also=[module.name, *module.alike])

    def faults(module: ModuleFacts) -> Quantity:
        return Quantity(module.fault_count, "count", "error" if module.fault_count else "")

    folded = sum(len(module.alike) for module in facts.modules)
    count: Column[ModuleFacts] = Column(
        "Nets",
        "count",
        field=lambda each: len(each.alike) + 1,
        help="Nets that differ only by their layer's number share a row",
    )
    columns: list[Column[ModuleFacts]] = [
        Column("Net", field=net),
        *([count] if folded else []),
        Column("Activations", "bytes", field="declared_bytes", bar=True, help="Declared by each"),
        Column("Peak live", "bytes", field="allocation.peak_live_bytes"),
        Column(
            "I/O region",
            "bytes",
            field=lambda each: each.io_bytes or None,
            optional=True,
            bar=True,
            help="Of each. In an LLM it holds the KV cache",
        ),
        Column("L2", "bytes", field=lambda each: each.l2_bytes or None, optional=True),
        Column("Weights", "bytes", field="weight_bytes", help="Of each"),
        Column(
            "Counted",
            field=lambda each: Text("with its twin", "muted") if each.shares_weights else "",
            optional=True,
            help="Nets with the same weights load them once",
        ),
        Column("Timesteps", "count", field="steps"),
        Column("Faults", "count", field=faults, help="Harmful overlaps, and tensors in the wrong place"),
    ]
    return Table(columns, facts.modules, facts.module_count - folded)


def label(module: ModuleFacts) -> str:
    """`block_{0–2, 4}` for a net and those that are like it."""
    names = [module.name, *module.alike]
    split = [_LAYER_NUMBER.split(name, maxsplit=1) for name in names]
    if not module.alike or len(split[0]) < 2 or any(each != split[0] for each in split):
        return and_more(names, 1, "like it")
    numbers = sorted({int(_LAYER_NUMBER.findall(name)[0]) for name in names})
    return f"{split[0][0]}{{{_ranges(numbers)}}}{split[0][1]}"


def hint(module: ModuleFacts) -> str:
    shown = (
        f"; {module.name} is drawn for all {counted(len(module.alike) + 1, 'net')}" if module.alike else ""
    )
    return f"{human(module.declared_bytes, 'bytes')} of activations{shown}"


def _ranges(numbers: Sequence[int]) -> str:
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    return ", ".join(str(a) if a == b else f"{a}–{b}" for a, b in zip(starts, ends, strict=True))
