"""The figures of a section, the parts that explain a change in them, and what must match to compare them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from reportgen.collector import Sampled, largest_parts
from reportgen.collectors.mlir.facts import DeviceMemory
from reportgen.collectors.mlir.nets import Net
from reportgen.collectors.mlir.regions import Shares
from reportgen.core.text import one_line
from reportgen.model import Breakdown, Only

_BREAKDOWN_PARTS = 1000
_OF_ALLOCATION = ("allocated", "peak_live", "lower_bound", "alignment", "fragmentation")
_WEIGHT_SOURCES = {"log": "model.log", "upper_bound": "an upper bound"}


def metrics(nets: Sequence[Net], device: DeviceMemory) -> dict[str, int | Sampled | None]:
    values = _values(nets, device)
    bounds: dict[str, tuple[Only, str]] = {}
    if any(net.program.unsized or net.program.unplaced for net in nets):
        why = "the size or address of a tensor is unknown"
        bounds |= dict.fromkeys(("overlaps", "out_of_region", "l2_bytes"), ("at_least", why))
    if device.only == "at_most":
        why = "no `model.log` says which weights the nets share"
        bounds |= dict.fromkeys(("total_bytes", "weight_bytes"), ("at_most", why))
    if device.incomplete:
        # Each figure is a sum over the nets or the largest of them, but the log has all the weights.
        exact = {"nets", "weight_bytes"} if device.weights_from == "log" else {"nets"}
        bounds |= dict.fromkeys(values.keys() - exact, ("at_least", device.incomplete))
        values["saving_bytes"] = None
    return values | {
        name: Sampled(value, only=only, only_because=why)
        for name, (only, why) in bounds.items()
        if (value := values[name]) is not None
    }


def _values(nets: Sequence[Net], device: DeviceMemory) -> dict[str, int | None]:
    declared = max(net.declared_bytes for net in nets)
    groups = [group for net in nets for group in net.groups]
    proven = any(net.saving_bytes is not None for net in nets if net.declared_bytes == declared)
    return {
        "total_bytes": device.total_bytes,
        "declared_bytes": declared,
        **{
            name: _if_known(max, [getattr(net.allocation, name, None) for net in nets])
            for name in (f"{part}_bytes" for part in _OF_ALLOCATION)
        },
        "saving_bytes": declared - max(net.smallest_bytes for net in nets) if proven else None,
        "weight_bytes": device.weight_bytes,
        "io_bytes": device.io_bytes or None,
        "l2_bytes": max(net.l2_bytes for net in nets) or None,
        "overlaps": sum(net.faults.overlap_count for net in nets),
        "out_of_region": sum(len(net.faults.outside) for net in nets),
        "nets": len({net.file for net in nets}),
        "timesteps": max(len(net.program.steps) for net in nets),
        "layer_groups": len(groups),
        "group_loaded_bytes": _if_known(sum, [group.loaded_bytes for group in groups]),
        "group_stored_bytes": _if_known(sum, [group.stored_bytes for group in groups]),
    }


def breakdowns(nets: Sequence[Net], device: DeviceMemory) -> dict[str, Breakdown]:
    layers = [
        (layer.layer, layer.size_bytes)
        for net in nets
        if not net.shares_weights
        for layer in net.layer_weights
    ]
    found = {"layer_weights": _breakdown("Weights by layer", layers, "weight_bytes", revision=2)}
    if device.total_bytes is not None:
        parts = _breakdown("Parts of the total", device.parts.items(), "total_bytes")
        found["device_memory"] = replace(parts, only=device.only)
    if device.io_bytes:
        regions = [region for net in nets for region in net.regions if region.is_declared_io]
        tensors = [part for region in regions for part in _by_name(region.shares)]
        if (padding := device.io_bytes - sum(own for _, own in tensors)) > 0:
            tensors.append(("padding", padding))
        found["io_tensors"] = _breakdown("Inputs and outputs in the I/O region", tensors, "io_bytes")
    if device.incomplete:
        return {key: replace(each, only="at_least", complete=False) for key, each in found.items()}
    return _of_the_largest_net(nets) | found


def _of_the_largest_net(nets: Sequence[Net]) -> dict[str, Breakdown]:
    found = {}
    sizes = ("declared_bytes", "allocated_bytes")
    highest = max(nets, key=lambda net: net.activations.peak_bytes)
    if highest.allocation:
        shares = _by_name(highest.activations.shares)
        explained = ("peak_live_bytes", "lower_bound_bytes", *sizes)
        found["peak_tensors"] = _breakdown("Tensors live at the peak", shares, *explained, revision=3)
    largest = max(nets, key=lambda net: net.needed_bytes)
    if allocation := largest.allocation:
        parts = {
            "live at the peak": allocation.peak_live_bytes,
            "alignment": allocation.alignment_bytes,
            "fragmentation": allocation.fragmentation_bytes,
            "declared but unused": largest.needed_bytes - allocation.allocated_bytes,
        }
        found["allocation"] = _breakdown("Parts of the activation region", parts.items(), *sizes, revision=3)
    fullest = max(nets, key=lambda net: net.l2_bytes)
    for region in fullest.regions:
        if region.kind == "l2":
            found["l2_tensors"] = _breakdown("Tensors in L2 at its peak", _by_name(region.shares), "l2_bytes")
    return found


def conditions(nets: Sequence[Net], device: DeviceMemory) -> Mapping[str, str]:
    def joined(values: Iterable[str]) -> str:
        return one_line(", ".join(dict.fromkeys(filter(None, values))), 200)

    modules = [net.module for net in nets]
    inputs = [tensor for net in nets for tensor in net.program.inputs if tensor]
    found = {
        "chip": joined(module.word("chip") for module in modules),
        "precision": joined(module.word("mode") for module in modules),
        "address mode": joined(module.address_mode for module in modules),
        "cores": joined(str(module.number("cores") or "") for module in modules),
        "input shapes": joined(tensor.type.shape_text for tensor in inputs),
        "size of the weights": _WEIGHT_SOURCES.get(device.weights_from),
    }
    return {name: value for name, value in found.items() if value}


def _breakdown(label: str, parts: Iterable[tuple[str, int]], *explains: str, revision: int = 1) -> Breakdown:
    return largest_parts(label, "bytes", parts, *explains, most=_BREAKDOWN_PARTS, revision=revision)


def _by_name(shares: Shares) -> list[tuple[str, int]]:
    return [(tensor.name, own) for tensor, own in shares if own]


def _if_known(combine: Callable[[list[int]], int], values: Sequence[int | None]) -> int | None:
    """Unknown if there is no value, or if any is."""
    known = [value for value in values if value is not None]
    return combine(known) if known and len(known) == len(values) else None
