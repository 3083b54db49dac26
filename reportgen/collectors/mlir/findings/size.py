"""Findings on the size of the activation region, and on what would make it smaller."""

import shlex
from collections.abc import Iterator, Sequence

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.findings.case import Case, listed
from reportgen.collectors.mlir.occupancy import Box, occupancy
from reportgen.collectors.mlir.program import Tensor
from reportgen.collectors.mlir.repack import why_not_offered
from reportgen.core.units import exact, human
from reportgen.model import Finding, Opportunity

_NOTABLE_SHARE = 0.05
_DOMINANT_SHARE = 0.5
# The chips whose compiler takes `--addr_mode io_tag`, as far as the simulator has confirmed it.
_CHIPS_WITH_TAGS = ("bm1688", "cv186x")


def capacity(case: Case) -> Iterator[Finding]:
    analysis, limit = case.analysis, case.options.capacity
    if limit is None or analysis.needed_bytes <= limit:
        return
    needed, allocation = analysis.needed_bytes, analysis.allocation
    excess = f"{human(needed - limit, 'bytes')} more"
    message = (
        f"Activations take {human(needed, 'bytes')}, {excess} than the capacity of {human(limit, 'bytes')}."
    )
    remedy = (
        "Shrink what is live at the peak: quantise, lower the batch or input size, or allow layer groups."
    )
    if allocation and allocation.lower_bound_bytes > limit:
        bound = human(allocation.lower_bound_bytes, "bytes")
        message += (
            f" The model is the cause: no placement is smaller than {bound}. Largest at the peak: "
            f"{listed([tensor.name for tensor, own in analysis.peak_shares[:3] if own])}."
        )
    elif analysis.saving_bytes and needed - analysis.saving_bytes <= limit:
        fitting = human(needed - analysis.saving_bytes, "bytes")
        message += f" The allocator is the cause: a placement of {fitting} exists, and fits."
        remedy = _how_to_repack(analysis)
    elif allocation:
        bound = human(allocation.lower_bound_bytes, "bytes")
        message += f" The lower bound of {bound} would fit, but no placement that fits is proven."
    yield case.finding(
        "error", "mlir.capacity", "activations", message, remedy,
        block="timeline" if analysis.peak_shares else "over-time", about=["capacity"], figure=excess,
    )  # fmt: skip


def waste(case: Case) -> Iterator[Finding]:
    analysis = case.analysis
    declared, allocation, saving = analysis.declared_bytes, analysis.allocation, analysis.saving_bytes
    if analysis.faults.count:
        return
    if saving:
        figure = f"saves {human(saving, 'bytes')}"
        message = (
            f"The same tensors fit in {exact(declared - saving, 'bytes')} instead of "
            f"{exact(declared, 'bytes')}, which {figure} ({human(100 * saving / declared, 'percent')}). "
            "The replay reproduces the compiler's size, and the new placement passes the overlap check."
        )
        yield case.finding(
            "info", "mlir.saving", "activations", message, _how_to_repack(analysis),
            block="strategies", about=["Best found"], figure=figure,
        )  # fmt: skip
    elif allocation and (spare := declared - allocation.lower_bound_bytes) > _NOTABLE_SHARE * declared:
        why = (
            f"No saving is proven: {analysis.doubt}."
            if analysis.doubt
            else "The search found nothing smaller."
        )
        figure = human(spare, "bytes")
        message = f"{figure} of {human(declared, 'bytes')} lie above the lower bound. {why}"
        remedy = "Compare the layouts. Another `--addr_mode`, or layer groups, may need less."
        yield case.finding(
            "info", "mlir.fragmentation", "activations", message, remedy,
            block="split", about=["Activations"], figure=figure,
        )  # fmt: skip


def opportunities(analyses: Sequence[Analysis]) -> list[Opportunity]:
    """Only for a section of one module, where one command gives the whole saving."""
    analysis, *others = analyses
    if others or not (saving := analysis.saving_bytes) or why_not_offered(analysis):
        return []
    now, then = (human(size, "bytes") for size in (analysis.declared_bytes, analysis.declared_bytes - saving))
    sentence, percent = f"Repack the activations: {now} → {then}.", 100 * saving / analysis.declared_bytes
    line = f"reportgen repack {shlex.quote(analysis.file)} -o repacked_final.mlir"
    return [Opportunity(sentence, percent, "mlir.saving", "repack", line, "after `model_deploy`")]


def io_at_peak(case: Case) -> Iterator[Finding]:
    analysis = case.analysis
    peak = max(analysis.live_bytes)
    ends = [
        (tensor, own) for tensor, own in analysis.peak_shares if own and tensor.role in ("input", "output")
    ]
    size = sum(own for _, own in ends)
    if analysis.faults.count or not analysis.allocation or not ends or size < _DOMINANT_SHARE * peak:
        return
    tensors = [tensor for tensor, _ in ends]
    if options := list(_compiler_options(analysis, tensors)):
        roles = " and ".join(f"{role}s" for role in sorted({tensor.role for tensor in tensors}))
        figure = f"{human(100 * size / peak, 'percent')} of the peak"
        message = (
            f"The model's {roles} take {human(size, 'bytes')}, which is {figure}: "
            f"{listed([tensor.name for tensor in tensors])}."
        )
        yield case.finding(
            "info", "mlir.io_at_peak", "inputs and outputs", message, " ".join(options),
            block="peak-tensors", about=[tensor.name for tensor in tensors[:3]], figure=figure,
        )  # fmt: skip


def _compiler_options(analysis: Analysis, tensors: list[Tensor]) -> Iterator[str]:
    """Each option of `model_deploy` that helps, with its price."""
    module = analysis.module
    precision, mode = module.word("mode"), module.word("addr_mode")
    for role, duty in (("input", "supply"), ("output", "accept")):
        is_wide = any(tensor.role == role and tensor.type.dtype == "f32" for tensor in tensors)
        if is_wide and precision not in ("F32", ""):
            yield (
                f"`--quant_{role}` keeps the {role}s in the model's own precision instead of f32; "
                f"your program must then {duty} them in that type."
            )
    if module.chip.cv18xx or module.word("chip").lower() == "bm1684":  # These have no address modes.
        return
    peak = max(analysis.live_bytes)
    if (gain := peak - _peak_if_inputs_are_reused(analysis)) > _NOTABLE_SHARE * peak:
        yield (
            f"`--addr_mode in_reuse` frees an input after its last use, which lowers the peak by "
            f"{human(gain, 'bytes')}; the run then overwrites the input."
        )
    if module.word("chip").lower() in _CHIPS_WITH_TAGS and not mode.startswith("io_tag"):
        yield "`--addr_mode io_tag` uses your own tensors for the five largest, so they need no room here."
    elif mode != "io_alone" and not mode.startswith("io_tag"):
        yield "`--addr_mode io_alone` moves them to a region of their own, which your program can use directly."


def _peak_if_inputs_are_reused(analysis: Analysis) -> int:
    boxes = [
        Box(span.first_step, span.last_step, tensor.address, tensor.end)
        if tensor.role != "input"
        else Box(0, max([0, tensor.kept_through, *tensor.read_at]), tensor.address, tensor.end)
        for tensor in analysis.activations.tensors
        for span in tensor.live
    ]
    return occupancy(boxes, analysis.activations.steps).peak_bytes


def _how_to_repack(analysis: Analysis) -> str:
    if why := why_not_offered(analysis):
        return f"`reportgen extract` gives the new addresses, under `replay.placement`. {why}."
    return "`reportgen repack FILE -o NEW_final.mlir` writes a copy with this placement, and says how to compile it."
