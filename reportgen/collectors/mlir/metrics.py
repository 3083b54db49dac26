"""The figures of a section, the parts that explain a change in them, and what must match to compare them."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from reportgen.collector import Sampled, largest_parts
from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.facts import DeviceMemory
from reportgen.collectors.mlir.nets import Net
from reportgen.collectors.mlir.regions import io_shares, peak_shares
from reportgen.core.text import one_line
from reportgen.model import Breakdown, Only

_BREAKDOWN_PARTS = 1000
_OF_ALLOCATION = ("allocated", "peak_live", "lower_bound", "alignment", "fragmentation")
_WEIGHT_SOURCES = {"log": "model.log", "upper_bound": "an upper bound"}


def metrics(analyses: Sequence[Analysis], device: DeviceMemory) -> dict[str, int | Sampled | None]:
    values = _values(analyses, device)
    bounds: dict[str, tuple[Only, str]] = {}
    if any(analysis.program.unsized or analysis.program.unplaced for analysis in analyses):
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


def _values(analyses: Sequence[Analysis], device: DeviceMemory) -> dict[str, int | None]:
    declared = max(analysis.declared_bytes for analysis in analyses)
    groups = [group for analysis in analyses for group, _ in analysis.groups]
    proven = any(
        analysis.saving_bytes is not None for analysis in analyses if analysis.declared_bytes == declared
    )
    best = max(analysis.declared_bytes - (analysis.saving_bytes or 0) for analysis in analyses)
    return {
        "total_bytes": device.total_bytes,
        "declared_bytes": declared,
        **{
            name: _largest(getattr(analysis.allocation, name, None) for analysis in analyses)
            for name in (f"{part}_bytes" for part in _OF_ALLOCATION)
        },
        "saving_bytes": declared - best if proven else None,
        "weight_bytes": device.weight_bytes,
        "io_bytes": device.io_bytes or None,
        "l2_bytes": max(analysis.l2_bytes for analysis in analyses) or None,
        "overlaps": sum(analysis.faults.overlap_count for analysis in analyses),
        "out_of_region": sum(len(analysis.faults.outside) for analysis in analyses),
        "nets": len({analysis.file for analysis in analyses}),
        "timesteps": max(len(analysis.program.steps) for analysis in analyses),
        "layer_groups": len(groups),
        "group_loaded_bytes": _total(group.loaded_bytes for group in groups) if groups else None,
        "group_stored_bytes": _total(group.stored_bytes for group in groups) if groups else None,
    }


def breakdowns(nets: Sequence[Net], device: DeviceMemory) -> dict[str, Breakdown]:
    analyses = [net.analysis for net in nets]
    layers = [
        (layer.layer, layer.size_bytes)
        for net in nets
        if not net.shares_weights
        for layer in net.analysis.layer_weights
    ]
    found = {}
    found["layer_weights"] = _breakdown("Weights by layer", layers, "weight_bytes", revision=2)
    if device.total_bytes is not None:
        parts = _breakdown("Parts of the total", device.parts.items(), "total_bytes")
        found["device_memory"] = replace(parts, only=device.only)
    if device.io_bytes:
        regions = [region for analysis in analyses for region in analysis.regions if region.is_declared_io]
        tensors = [(tensor.name, own) for region in regions for tensor, own in io_shares(region) if own]
        if (padding := device.io_bytes - sum(own for _, own in tensors)) > 0:
            tensors.append(("padding", padding))
        found["io_tensors"] = _breakdown("Inputs and outputs in the I/O region", tensors, "io_bytes")
    if device.incomplete:
        return {key: replace(each, only="at_least", complete=False) for key, each in found.items()}
    return _of_the_largest_net(analyses) | found


def _of_the_largest_net(analyses: Sequence[Analysis]) -> dict[str, Breakdown]:
    found = {}
    sizes = ("declared_bytes", "allocated_bytes")
    highest = max(analyses, key=lambda analysis: max(analysis.live_bytes))
    if highest.allocation:
        shares = [(tensor.name, own) for tensor, own in highest.peak_shares if own]
        explained = ("peak_live_bytes", "lower_bound_bytes", *sizes)
        found["peak_tensors"] = _breakdown("Tensors live at the peak", shares, *explained, revision=2)
    largest = max(analyses, key=lambda analysis: analysis.needed_bytes)
    if allocation := largest.allocation:
        parts = {
            "live at the peak": allocation.peak_live_bytes,
            "alignment": allocation.alignment_bytes,
            "fragmentation": allocation.fragmentation_bytes,
            "declared but unused": largest.needed_bytes - allocation.allocated_bytes,
        }
        found["allocation"] = _breakdown("Parts of the activation region", parts.items(), *sizes, revision=2)
    fullest = max(analyses, key=lambda analysis: analysis.l2_bytes)
    for region in fullest.regions:
        if region.kind == "l2":
            shares = [(tensor.name, own) for tensor, own in peak_shares(region) if own]
            found["l2_tensors"] = _breakdown("Tensors in L2 at its peak", shares, "l2_bytes")
    return found


def conditions(analyses: Sequence[Analysis], device: DeviceMemory) -> Mapping[str, str]:
    def joined(values: Iterable[str]) -> str:
        return one_line(", ".join(dict.fromkeys(filter(None, values))), 200)

    modules = [analysis.module for analysis in analyses]
    inputs = [tensor for analysis in analyses for tensor in analysis.program.inputs if tensor]
    found = {
        "chip": joined(module.word("chip") for module in modules),
        "precision": joined(module.word("mode") for module in modules),
        "address mode": joined(module.word("addr_mode") for module in modules),
        "cores": joined(str(module.number("cores") or "") for module in modules),
        "input shapes": joined(tensor.type.shape_text for tensor in inputs),
        "size of the weights": _WEIGHT_SOURCES.get(device.weights_from),
    }
    return {name: value for name, value in found.items() if value}


def _breakdown(label: str, parts: Iterable[tuple[str, int]], *explains: str, revision: int = 1) -> Breakdown:
    return largest_parts(label, "bytes", parts, *explains, most=_BREAKDOWN_PARTS, revision=revision)


def _largest(values: Iterable[int | None]) -> int | None:
    """Unknown if any value is."""
    found = list(values)
    return None if None in found else max(filter(None, found), default=0)


def _total(values: Iterable[int | None]) -> int | None:
    found = list(values)
    return None if None in found else sum(filter(None, found))
