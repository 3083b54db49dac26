"""A `final.mlir` with the better placement, for the kinds of build where the simulator has confirmed it."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.modules import Module, parse_modules, read_modules
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.program import Program, Tensor
from reportgen.collectors.mlir.scanner import STRING
from reportgen.core.limits import Limits
from reportgen.core.units import human
from reportgen.errors import InputError

# Strings and comments are matched too, so that a number inside one is passed over.
_ADDRESS = re.compile(rf"{STRING}|//[^\n]*|(?P<before>,\s*)(?P<address>[0-9]{{1,19}})(?=\s*:\s*i64\s*>)")
_SIZE = re.compile(rf"{STRING}|//[^\n]*|(?P<before>module\.neuron_size\s*=\s*)[0-9]+")


class Kind(NamedTuple):
    chip: str
    address_mode: str
    features: tuple[str, ...]

    @property
    def description(self) -> str:
        with_features = f" with {' and '.join(self.features)}" if self.features else ""
        return f"{self.chip or 'an unknown chip'} under {self.address_mode}{with_features}"


_CORES, _SUBNETS, _DYNAMIC, _DEVICES = "several cores", "several subnets", "dynamic shapes", "several devices"
# For each of these, `python -m tools.mlir_simulator` found repacked builds to give the same results.
_CONFIRMED = frozenset(
    Kind(chip, mode, features)
    for (chip, mode), confirmed in {
        ("bm1684", "basic"): [(), (_SUBNETS,)],
        ("bm1684x", "basic"): [(), (_DYNAMIC,), (_SUBNETS, _DYNAMIC)],
        ("bm1684x", "in_reuse"): [(), (_DYNAMIC,), (_SUBNETS, _DYNAMIC)],
        ("bm1684x", "io_alone"): [(), (_DYNAMIC,), (_SUBNETS, _DYNAMIC)],
        ("bm1688", "basic"): [(), (_CORES,), (_SUBNETS, _DYNAMIC), (_CORES, _SUBNETS, _DYNAMIC)],
        ("bm1688", "io_alone"): [(), (_CORES,)],
        ("bm1688", "io_tag"): [(), (_CORES,)],
        ("bm1690", "basic"): [(), (_CORES,)],
        ("cv181x", "basic"): [(), (_SUBNETS,)],
        ("cv183x", "basic"): [(), (_SUBNETS,)],
    }.items()
    for features in confirmed
)


class Repacked(NamedTuple):
    text: str
    old_bytes: int
    new_bytes: int
    weight_file: str
    model_file: str


def repack(path: Path, options: MlirOptions, limits: Limits) -> Repacked:
    """Raises `InputError` with the reason where there is no better placement that can be trusted."""
    name = str(path)
    module, *others = read_modules(path, name, limits)
    if others:
        raise InputError(f"{name}: has several modules, and repacking such a file has not been checked")
    analysis = Analysis(module, options)
    if why := _why_no_saving(analysis) or why_not_offered(analysis):
        raise InputError(f"{name}: was not repacked. {why}.")
    text, new_bytes = repacked_text(analysis), analysis.smallest_bytes
    # The copy is read back, so that a type which is spelled in an unexpected way cannot give a wrong build.
    copy = Analysis(parse_modules(text, name, limits)[0], MlirOptions(path=options.path, search_steps=0))
    if copy.faults.count or _addresses(copy) != _new_addresses(analysis) or copy.declared_bytes != new_bytes:
        raise InputError(f"{name}: was not repacked. Its types are not written as model_deploy writes them.")
    model_file = "repacked.cvimodel" if module.chip.cv18xx else "repacked.bmodel"
    weight_file = module.attributes.string("module.weight_file") or ""
    return Repacked(text, analysis.declared_bytes, new_bytes, weight_file, model_file)


def kind_of(analysis: Analysis) -> Kind:
    module, subnets = analysis.module, analysis.program.subnets
    features = {
        _CORES: (module.number("cores") or 1) > 1,
        _SUBNETS: len(subnets) > 1,
        _DYNAMIC: any(subnet.mode == "TPU_DYNAMIC" for subnet in subnets),
        _DEVICES: (module.number("devices") or 1) > 1,
    }
    present = tuple(name for name, has in features.items() if has)
    return Kind(module.word("chip").lower(), module.address_mode or "basic", present)


def why_not_offered(analysis: Analysis) -> str:
    """Empty for a kind of build whose repacked copies gave the same results on the simulator."""
    kind = kind_of(analysis)
    if kind in _CONFIRMED:
        return ""
    return f"Repacking has not been checked on the simulator for {kind.description}, so it is not offered"


def repacked_text(analysis: Analysis) -> str:
    moves = dict(zip(analysis.program.tensors, _new_addresses(analysis), strict=True))
    return with_addresses(analysis.module, analysis.program, moves, analysis.smallest_bytes)


def _why_no_saving(analysis: Analysis) -> str:
    if analysis.saving_bytes:
        return ""
    size, allocation = human(analysis.declared_bytes, "bytes"), analysis.allocation
    if analysis.faults.count:
        return "Its layout has a fault; `reportgen quick` shows it"
    if allocation and allocation.lower_bound_bytes >= analysis.declared_bytes:
        return f"Its activations take {size}, and no placement is smaller"
    if analysis.doubt:
        return f"No saving is proven: {analysis.doubt}"
    return f"The search found no placement below {size}; a larger --search-steps may find one"


def _addresses(analysis: Analysis) -> list[int]:
    return [tensor.address for tensor in analysis.program.tensors]


def _new_addresses(analysis: Analysis) -> list[int]:
    addresses = _addresses(analysis)
    for tensor in analysis.replayed.moved if analysis.replayed else ():
        addresses[tensor.index] = tensor.address
    return addresses


def with_addresses(module: Module, program: Program, moves: Mapping[Tensor, int], size_bytes: int) -> str:
    """The whole file, with each tensor of `moves` at its new address and `size_bytes` as `neuron_size`.

    Many tensors have one address over time, so each number is changed by the op that it stands in.
    """
    text = module.source.content
    starts = sorted(program.mentions)
    head = _SIZE.sub(
        lambda found: f"{found['before']}{size_bytes}" if found["before"] else found[0], text[: starts[0]]
    )
    inside: dict[int, list[Tensor]] = {}
    for tensor in program.tensors:
        inside.setdefault(program.steps[tensor.first_step].operation.position, []).append(tensor)
    return head + "".join(
        _moved(text[start:end], list(filter(None, program.mentions[start])), inside.get(start, ()), moves)
        for start, end in pairwise([*starts, len(text)])
    )


def _moved(text: str, named: Sequence[Tensor], made: Sequence[Tensor], moves: Mapping[Tensor, int]) -> str:
    """`named` are the operands and results of an op. One with a region also has parts of them, and `made`."""
    addresses = [int(found["address"]) for found in _ADDRESS.finditer(text) if found["address"]]
    owners: list[Tensor | None] = list(named)
    if addresses != [tensor.address for tensor in named]:
        known = [*named, *made, *(operand for tensor in made for operand in tensor.operands)]
        owners = [next((t for t in known if t.address <= address < t.end), None) for address in addresses]
    shifts = (moves[owner] - owner.address if owner and owner in moves else 0 for owner in owners)

    def shifted(found: re.Match[str]) -> str:
        return f"{found['before']}{int(found['address']) + next(shifts)}" if found["address"] else found[0]

    return _ADDRESS.sub(shifted, text)
