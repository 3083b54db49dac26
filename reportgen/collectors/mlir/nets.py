"""The modules of a section as one build: their names, which are alike, and what the device needs for all."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.facts import DeviceMemory, Fit
from reportgen.collectors.mlir.model_log import NUMBER, ModelLog
from reportgen.core.text import code, one_line

_BLOCK = re.compile("(block(?:_cache|_prompt)?)_([0-9]{1,4})")
_LAYER_WEIGHT = re.compile(r"(.+?)\.\w+\.[0-9]+\..*(?:norm|ln_)")
_FINAL_NORM = re.compile(r"(.+)\.\w*(?:norm|ln_f)\w*\.weight")


@dataclass(eq=False)
class Net:
    analysis: Analysis
    name: str
    shares_weights: bool = False
    """An earlier net has the same weights."""
    alike: list["Net"] = field(default_factory=list)
    """Later nets that differ only by their layer's number. This one is drawn for them all."""
    is_folded: bool = False


def as_nets(analyses: Sequence[Analysis]) -> list[Net]:
    nets = [Net(analysis, name) for analysis, name in zip(analyses, _names(analyses), strict=True)]
    owners: dict[Hashable, Net] = {}
    firsts: dict[Hashable, Net] = {}
    for net in nets:
        if not net.analysis.module.is_llm:
            continue
        owner = owners.setdefault(_weights(net.analysis), net)
        if owner.analysis.file != net.analysis.file and net.analysis.module.number("coeff_size"):
            net.shares_weights = True
        has_overlaps = net.analysis.faults.count or net.analysis.faults.overlap_count
        if not has_overlaps and (first := firsts.setdefault(_outline(net), net)) is not net:
            first.alike.append(net)
            net.is_folded = True
    return nets


def missing_nets(analyses: Sequence[Analysis], log: ModelLog | None) -> list[str]:
    """What an LLM build lacks, with names in backticks. Without a log, the nets that are there tell."""
    names = {analysis.module.name for analysis in analyses}
    if log:
        return [code(net) for net in log.input_shapes if net not in names]
    blocks = [found for name in names if (found := _BLOCK.fullmatch(name))]
    if len(names) < 2 or not any(analysis.module.is_llm for analysis in analyses):
        return []
    if not blocks:
        return ["every layer"] if names >= {"embedding", "lm_head"} else []
    kinds = sorted({"block", "block_cache", *(block[1] for block in blocks)})
    last_layer = max(int(block[2]) for block in blocks)
    wanted = [f"{kind}_{layer}" for layer in range(last_layer + 1) for kind in kinds]
    # With `--embedding_disk` there is neither embedding.
    wanted += ["embedding", "embedding_cache"] if names & {"embedding", "embedding_cache"} else []
    missing = [code(net) for net in [*wanted, "lm_head"] if net not in names]
    if "lm_head" in names and _lacks_final_norm(analyses):
        missing.append(f"every layer after layer {last_layer}")
    return missing


def _lacks_final_norm(analyses: Sequence[Analysis]) -> bool:
    """The last layer, or else `lm_head`, holds `model.norm` where each layer has a `model.layers.N.…norm`."""
    weights = [(each.module.name, tensor.name) for each in analyses for tensor in each.regions[-1].tensors]
    models = {found[1] for net, name in weights if _BLOCK.match(net) and (found := _LAYER_WEIGHT.match(name))}
    return bool(models) and models.isdisjoint(
        found[1] for _, name in weights if (found := _FINAL_NORM.match(name))
    )


def device_memory(nets: Sequence[Net], log: ModelLog | None, incomplete: str) -> DeviceMemory:
    """Nets run one at a time and share one activation region. Each keeps its own I/O region."""
    largest: dict[int, Net] = {}
    for net in sorted(nets, key=lambda net: -net.analysis.declared_bytes):
        largest.setdefault(net.analysis.module.number("device_id") or 0, net)
    modules = [net.analysis.module for net in nets]
    own = [net.analysis.module.number("coeff_size") for net in nets if not net.shares_weights]
    declared = None if None in own else sum(filter(None, own))
    is_llm = len({net.analysis.file for net in nets}) > 1 and any(module.is_llm for module in modules)
    return DeviceMemory(
        # Shared weights make the sum too high, and a missing net too low. With both, it says nothing.
        weight_bytes=log.weight_bytes if log else None if is_llm and incomplete else declared,
        weights_from="log" if log else "upper_bound" if is_llm else "declared",
        activation_bytes=sum(net.analysis.declared_bytes for net in largest.values()),
        io_bytes=sum(module.number("io_size") or 0 for module in modules),
        private_bytes=sum(module.number("private_size") or 0 for module in modules),
        largest_net=next(iter(largest.values())).name,
        devices=len(largest),
        is_llm=any(module.is_llm for module in modules),
        instruction_bytes=log.instruction_bytes if log else None,
        incomplete=incomplete,
    )


def fits(nets: Sequence[Net], log: ModelLog | None, incomplete: str, size_bytes: int | None) -> Iterator[Fit]:
    """For each device, the whole build in a memory of `size_bytes`, and its parts in those that the file states."""
    by_device: dict[int, list[Net]] = {}
    for net in nets:
        by_device.setdefault(net.analysis.module.number("device_id") or 0, []).append(net)
    for number, own in sorted(by_device.items()):
        # The log does not say which device holds which weights.
        device = device_memory(own, log if len(by_device) == 1 else None, incomplete)
        is_exact = device.weight_bytes is not None and device.weights_from != "upper_bound"
        least = (device.weight_bytes or 0) if is_exact else _least_weight_bytes(own)
        rest = device.activation_bytes + device.private_bytes + device.io_bytes
        most = None if incomplete else device.weight_bytes
        place = "the device" if len(by_device) == 1 else f"device {number}"
        if size_bytes:
            others = rest + (device.instruction_bytes or 0)
            yield Fit(place, size_bytes, least + others, None if most is None else most + others)
        stated = own[0].analysis.module.attributes.integer
        if size := stated("tpu.weight_memory_bytes"):
            yield Fit(f"the weight memory of {place}", size, least, most, is_from_file=True)
        if size := stated("tpu.gmem_bytes"):
            yield Fit(
                f"the global memory of {place}", size, rest, None if incomplete else rest, is_from_file=True
            )


def _least_weight_bytes(nets: Sequence[Net]) -> int:
    """Layers never share weights. The nets of one layer can, and so can all nets without a number."""
    by_layer: Counter[str] = Counter()
    for module in (net.analysis.module for net in nets):
        layer = "".join(NUMBER.findall(module.name)[:1])
        by_layer[layer] = max(by_layer[layer], module.number("coeff_size") or 0)
    return by_layer.total()


def _weights(analysis: Analysis) -> Hashable:
    """The runtime loads equal blocks of weights once. Their values are not in the file, but their names are."""
    module, region = analysis.module, analysis.regions[-1]
    tensors = frozenset((t.name, t.address, t.size_bytes) for t in region.tensors if t.role == "weight")
    return (
        module.number("device_id"),
        module.number("coeff_size"),
        tuple(NUMBER.findall(module.name)[:1]),
        tensors,
    )


def _outline(net: Net) -> Hashable:
    analysis, module = net.analysis, net.analysis.module
    sizes = tuple(module.number(key) for key in ("device_id", "step", "neuron_size", "io_size", "coeff_size"))
    words = tuple(module.word(key) for key in ("chip", "mode", "addr_mode"))
    return (
        NUMBER.sub("", module.name),
        sizes,
        words,
        net.shares_weights,
        tuple(analysis.live_bytes),
        analysis.l2_bytes,
    )


def _names(analyses: Sequence[Analysis]) -> list[str]:
    per_file = Counter(analysis.file for analysis in analyses)
    files_of_name = Counter(name for name, _ in {(each.module.name, each.file) for each in analyses})
    names, seen = [], Counter[str]()
    for analysis in analyses:
        module = analysis.module
        has_own_name = len(per_file) == 1 or (module.is_llm and files_of_name[module.name] == 1)
        name = module.name if has_own_name else one_line(analysis.file, 120)
        if per_file[analysis.file] > 1:
            name += f", device {module.number('device_id') or 0}, step {module.number('step') or 0}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
