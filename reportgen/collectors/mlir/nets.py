"""The modules of a section as one build: their names, which are alike, and what the device needs for all."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.facts import DeviceMemory, Fit
from reportgen.collectors.mlir.model_log import NUMBER, ModelLog
from reportgen.collectors.mlir.modules import Module
from reportgen.core.text import code, one_line

_BLOCK = re.compile("(block(?:_cache|_prompt)?)_([0-9]{1,4})")
_LAYER_WEIGHT = re.compile(r"(.+?)\.\w+\.[0-9]+\..*(?:norm|ln_)")
_FINAL_NORM = re.compile(r"(.+)\.\w*(?:norm|ln_f)\w*\.weight")


class Net(Analysis):
    """A module with its part in the section. `relate` and the collector fill that in."""

    name = ""
    is_alone = True
    """It is the section's only module."""
    shares_weights = False
    """An earlier net has the same weights."""
    alike: tuple[str, ...] = ()
    """The names of later nets that differ only by their layer's number. This one is drawn for them all."""
    is_folded = False
    number: int | None = None
    """Its place among the section's modules, if it is drawn."""


def relate(nets: Sequence[Net]) -> None:
    """Gives each net a name of its own, and finds those that share their weights or are alike."""
    per_file = Counter(net.file for net in nets)
    files_of_name = Counter(name for name, _ in {(net.module.name, net.file) for net in nets})
    seen = Counter[str]()
    owners: dict[Hashable, Net] = {}
    firsts: dict[Hashable, Net] = {}
    for net in nets:
        module = net.module
        has_own_name = len(per_file) == 1 or (module.is_llm and files_of_name[module.name] == 1)
        name = module.name if has_own_name else one_line(net.file, 120)
        if per_file[net.file] > 1:
            name += f", device {module.device}, step {module.number('step') or 0}"
        seen[name] += 1
        net.name, net.is_alone = name if seen[name] == 1 else f"{name} ({seen[name]})", len(nets) == 1
        if module.is_llm:
            owner = owners.setdefault(_weights(net), net)
            net.shares_weights = owner.file != net.file and bool(module.number("coeff_size"))
            has_overlaps = net.faults.count or net.faults.overlap_count
            if not has_overlaps and (first := firsts.setdefault(_outline(net), net)) is not net:
                first.alike += (net.name,)
                net.is_folded = True


def missing_nets(nets: Sequence[Net], log: ModelLog | None) -> list[str]:
    """What an LLM build lacks, with names in backticks. Without a log, the nets that are there tell."""
    names = {net.module.name for net in nets}
    if log:
        return [code(net) for net in log.input_shapes if net not in names]
    blocks = [found for name in names if (found := _BLOCK.fullmatch(name))]
    if len(names) < 2 or not any(net.module.is_llm for net in nets):
        return []
    if not blocks:
        return ["every layer"] if names >= {"embedding", "lm_head"} else []
    kinds = sorted({"block", "block_cache", *(block[1] for block in blocks)})
    last_layer = max(int(block[2]) for block in blocks)
    wanted = [f"{kind}_{layer}" for layer in range(last_layer + 1) for kind in kinds]
    # With `--embedding_disk` there is neither embedding.
    wanted += ["embedding", "embedding_cache"] if names & {"embedding", "embedding_cache"} else []
    missing = [code(net) for net in [*wanted, "lm_head"] if net not in names]
    if "lm_head" in names and _lacks_final_norm(nets):
        missing.append(f"every layer after layer {last_layer}")
    return missing


def _lacks_final_norm(nets: Sequence[Net]) -> bool:
    """The last layer, or else `lm_head`, holds `model.norm` where each layer has a `model.layers.N.…norm`."""
    weights = [(each.module.name, tensor.name) for each in nets for tensor in each.weights.tensors]
    models = {found[1] for net, name in weights if _BLOCK.match(net) and (found := _LAYER_WEIGHT.match(name))}
    return bool(models) and models.isdisjoint(
        found[1] for _, name in weights if (found := _FINAL_NORM.match(name))
    )


def device_memory(nets: Sequence[Net], log: ModelLog | None, incomplete: str) -> DeviceMemory:
    """Nets run one at a time and share one activation region. Each keeps its own I/O region."""
    largest: dict[int, Net] = {}
    for net in sorted(nets, key=lambda net: -net.declared_bytes):
        largest.setdefault(net.module.device, net)
    modules = [net.module for net in nets]
    own = [net.module.number("coeff_size") for net in nets if not net.shares_weights]
    declared = None if None in own else sum(filter(None, own))
    is_llm = len({net.file for net in nets}) > 1 and any(module.is_llm for module in modules)
    return DeviceMemory(
        # Shared weights make the sum too high, and a missing net too low. With both, it says nothing.
        weight_bytes=log.weight_bytes if log else None if is_llm and incomplete else declared,
        weights_from="log" if log else "upper_bound" if is_llm else "declared",
        activation_bytes=sum(net.declared_bytes for net in largest.values()),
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
        by_device.setdefault(net.module.device, []).append(net)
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
        stated = own[0].module.attributes.integer
        if size := stated("tpu.weight_memory_bytes"):
            yield Fit(f"the weight memory of {place}", size, least, most, is_from_file=True)
        if size := stated("tpu.gmem_bytes"):
            yield Fit(
                f"the global memory of {place}", size, rest, None if incomplete else rest, is_from_file=True
            )


def _least_weight_bytes(nets: Sequence[Net]) -> int:
    """Layers never share weights. The nets of one layer can, and so can all nets without a number."""
    by_layer: Counter[str] = Counter()
    for net in nets:
        layer = _layer(net.module)
        by_layer[layer] = max(by_layer[layer], net.module.number("coeff_size") or 0)
    return by_layer.total()


def _layer(module: Module) -> str:
    return "".join(NUMBER.findall(module.name)[:1])


def _weights(net: Net) -> Hashable:
    """The runtime loads equal blocks of weights once. Their values are not in the file, but their names are."""
    tensors = frozenset((t.name, t.address, t.size_bytes) for t in net.weights.tensors if t.role == "weight")
    return net.module.device, net.module.number("coeff_size"), _layer(net.module), tensors


def _outline(net: Net) -> Hashable:
    module, live_bytes = net.module, tuple(net.activations.over_time.live_bytes)
    sizes = tuple(module.number(key) for key in ("device_id", "step", "neuron_size", "io_size", "coeff_size"))
    words = tuple(module.word(key) for key in ("chip", "mode", "addr_mode"))
    return NUMBER.sub("", module.name), sizes, words, net.shares_weights, live_bytes, net.l2_bytes
