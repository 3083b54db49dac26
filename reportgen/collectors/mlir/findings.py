"""What is wrong with a build or with where its tensors lie, and what would make its activations smaller."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reportgen.collectors.mlir.facts import DeviceMemory, Fit, clash_name
from reportgen.collectors.mlir.faults import Overlap, by_victim, later_reads
from reportgen.collectors.mlir.nets import Net
from reportgen.collectors.mlir.occupancy import Box, occupancy
from reportgen.collectors.mlir.program import Program, Tensor
from reportgen.collectors.mlir.repack import why_not_offered
from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import counted, exact, human
from reportgen.errors import InputError
from reportgen.model import Finding, Opportunity, Severity

_NOTABLE_SHARE = 0.05
_DOMINANT_SHARE = 0.5
# The chips whose compiler takes `--addr_mode io_tag`, as far as the simulator has confirmed it.
_CHIPS_WITH_TAGS = ("bm1688", "cv186x")
_ROLES = {"input": "input", "output": "output", "scratch": "scratch buffer", "weight": "weight"}
_RECOMPILE = (
    "Do not deploy this build. Compile it with another `--addr_mode` or compiler release, check the results "
    "with `model_deploy --test_input`, and report the file to the compiler's makers."
)


def unreadable_file(name: str, error: InputError) -> Finding:
    remedy = "Replace the file, or narrow the section's path. The figures leave it out."
    return Finding("error", "mlir.unreadable", name, str(error), remedy, "left-out")


def unusable_log(name: str, why: str) -> Finding:
    message = (
        f"{code(name)} does not describe these nets: {why}. So the exact size of the weights is unknown."
    )
    remedy = "Give the section every net of the build, and the log of the same run of `llm_convert`."
    return Finding("warning", "mlir.model_log", "model.log", message, remedy, "left-out")


def missing_nets(missing: Sequence[str]) -> Iterator[Finding]:
    if missing:
        message = f"The build lacks {and_more(missing, 6)}, so the device needs more than these nets show."
        remedy = "Give the section the whole folder that `llm_convert` made, after it has finished."
        yield Finding("warning", "mlir.missing_net", "nets", message, remedy, "total")


def of_fits(fits: Sequence[Fit], device: DeviceMemory) -> Iterator[Finding]:
    for fit in fits:
        if fit.fits is False:
            remedy = "Quantise the weights further, or use shorter sequences, smaller inputs or more devices."
            # The user has not asked for a check against a size that only the file states.
            severity: Severity = "warning" if fit.is_from_file else "error"
            yield Finding(severity, "mlir.does_not_fit", fit.memory, fit.sentence, remedy, "total")
        elif fit.fits is None:
            why = device.incomplete or "the files do not show which weights the nets share"
            message = f"{fit.sentence} The exact size is unknown, because {why}."
            remedy = "Give the section every net of the build, and the `model.log` of the same run."
            yield Finding("warning", "mlir.may_not_fit", fit.memory, message, remedy, "total")


def of_nets(nets: Sequence[Net]) -> Iterator[Finding]:
    largest = max(net.needed_bytes for net in nets)
    for net in nets:
        checks = [_overlaps, _misplaced_views, _strays, _capacity, _harmless_overlaps, _unknown_sizes]
        # The nets of an LLM share one activation region, so only the largest can make it smaller.
        sets_size = not net.module.is_llm or net.needed_bytes == largest
        if sets_size and not net.is_folded and not net.faults.count:
            checks += [_waste, _io_at_peak]
        yield from (_in_section(net, finding) for check in checks for finding in check(net))
    yield from _assumed_same_addr(nets)


def _in_section(net: Net, finding: Finding) -> Finding:
    """Says which net it is about. One that is not drawn has only its row in the table of nets to show."""
    if not net.is_alone:
        where = "" if finding.severity == "info" else f"In {code(net.name, 120)}: "
        finding = replace(finding, subject=f"{net.name}: {finding.subject}", message=where + finding.message)
    if net.number is None:
        return replace(finding, evidence="module-table", about=(net.name,))
    return replace(finding, evidence=f"m{net.number}-{finding.evidence}")


def _overlaps(net: Net) -> Iterator[Finding]:
    """One for each tensor that is harmed. It names the first write, as that is the one to explain."""
    program, faults = net.program, net.faults
    for first, *later in by_victim(faults.harmful):
        message = f"{_what_happens(first)}, {_why_needed(first, program)}."
        if outputs := net.dependents.after(first):
            message += f" {_can_be_wrong(outputs)}{_in_which_branch(first, program)}."
        if later:
            message += f" It is also overwritten by {_listed([each.writer.name for each in later])}."
        yield _about(net, first, "error", "mlir.overlap", message, _RECOMPILE)
    if uncounted := faults.harmful_count - len(faults.harmful):
        message = f"Another {counted(uncounted, 'pair')} of live tensors share bytes."
        remedy = "Deal with the named overlaps first. They often have one cause."
        yield Finding("error", "mlir.overlap", "other tensors", message, remedy, "map0", stands_for=uncounted)


def _harmless_overlaps(net: Net) -> Iterator[Finding]:
    for first, *_ in by_victim(net.faults.harmless):
        # The runtime copies an input in anew for each subnet, so it can be on either side of the pair.
        if "input" in (first.victim.role, first.writer.role):
            message = (
                f"{_what_happens(first)}. The results are right, but the input does not survive the run."
            )
            remedy = (
                "This matters only if your program keeps its input in the net's own memory. If the build "
                "was made with `--same_addr`, set the section's `same_addr` too."
            )
            yield _about(net, first, "warning", "mlir.input_overwritten", message, remedy)
        else:
            why = "By then those bytes have been read, or are kept elsewhere, so the results are right."
            message = f"{_what_happens(first)}. {why}"
            yield _about(net, first, "info", "mlir.harmless_overlap", message, "Nothing needs to change.")


def _strays(net: Net) -> Iterator[Finding]:
    remedy = "Do not deploy this build. Compile it again, and check that the file was not edited or merged."
    for tensor, region in net.faults.outside:
        place = _addresses(tensor.address, tensor.size_bytes)
        message = (
            f"{_described(tensor)} lies at {place}, but only "
            f"{_addresses(region.start, region.declared_bytes or 0)} is declared for its region ({region.name}), "
            "so it touches memory that is not its own."
        )
        yield _at(net, tensor, "mlir.out_of_region", message, remedy, place)


def _misplaced_views(net: Net) -> Iterator[Finding]:
    for view in net.faults.misplaced_views:
        source, place = view.operands[0], human(view.address, "address")
        message = (
            f"{_described(view)} is a `Reshape`, which copies nothing. It lies at {place}, but its operand "
            f"{code(source.name, 120)} lies at {human(source.address, 'address')}, so it holds the wrong bytes."
        )
        if outputs := net.dependents.of(view):
            message += f" {_can_be_wrong(outputs)}."
        yield _at(net, view, "mlir.misplaced_view", message, _RECOMPILE, place)


def _unknown_sizes(net: Net) -> Iterator[Finding]:
    program = net.program
    if names := [tensor.name for tensor in program.unsized] + program.unplaced:
        count = counted(len(names), "tensor")
        message = (
            f"The size or address of {count} is unknown. The first is {code(names[0], 120)}: its shape has a "
            "`?`, or reportgen does not know its type. No check covers them, and figures that depend on "
            "them are left out."
        )
        remedy = "Compile with the largest input shapes given, or report the type to reportgen."
        yield Finding(
            "warning", "mlir.unknown_size", "tensors", message, remedy,
            evidence="over-time", about=("unknown sizes",), figure=count,
        )  # fmt: skip


def _assumed_same_addr(nets: Sequence[Net]) -> Iterator[Finding]:
    """One for all nets that have the same pairs."""
    by_pairs: dict[str, list[Net]] = {}
    for net in nets:
        pairs = ",".join(f"{pair.input_number}:{pair.output_number}" for pair in net.same_address)
        if pairs and net.options.same_address_pairs(net.module.name) is None:
            by_pairs.setdefault(pairs, []).append(net)
    for pairs, alike in by_pairs.items():
        net, first = alike[0], alike[0].same_address[0]
        where = "this build" if net.is_alone else _listed([each.name for each in alike], most=2)
        message = (
            f"Output {code(first.output.name)} is written over input {code(first.source.name)} after its last "
            f"use. That is what `--same_addr {pairs}` does, so it is taken as intended in {where}."
        )
        remedy = (
            "Nothing needs to change. To state it rather than have it assumed, set the section's `same_addr`."
        )
        evidence, about = _map_of(net, first.output), (first.output.name,)
        finding = Finding(
            "info", "mlir.same_addr", "inputs and outputs", message, remedy, evidence, about=about
        )
        yield _in_section(net, finding)


def _can_be_wrong(outputs: Sequence[Tensor]) -> str:
    noun = "Output" if len(outputs) == 1 else "Outputs"
    return f"{noun} {_listed([output.name for output in outputs])} can be wrong"


def _about(net: Net, overlap: Overlap, severity: Severity, kind: str, message: str, remedy: str) -> Finding:
    victim, writer, _ = overlap
    subject, about = f"{_name_of(victim)} and {_name_of(writer)}", (clash_name(victim.name, writer.name),)
    evidence = _map_of(net, writer)
    return Finding(severity, kind, subject, message, remedy, evidence, about=about, figure=_shared(overlap))


def _at(net: Net, tensor: Tensor, kind: str, message: str, remedy: str, place: str) -> Finding:
    evidence, about = _map_of(net, tensor), (tensor.name,)
    return Finding("error", kind, _name_of(tensor), message, remedy, evidence, about=about, figure=place)


def _map_of(net: Net, tensor: Tensor) -> str:
    return f"map{net.region_number[tensor]}"


def _shared(overlap: Overlap) -> str:
    victim, writer, _ = overlap
    return human(min(victim.end, writer.end) - max(victim.address, writer.address), "bytes")


def _what_happens(overlap: Overlap) -> str:
    victim, writer, step = overlap
    verb = "written" if step == writer.first_step else "copied in"
    return f"{_described(writer)} is {verb} at step {step} over {_shared(overlap)} of {_described(victim)}"


def _why_needed(overlap: Overlap, program: Program) -> str:
    if reads := later_reads(overlap, program):
        step = next((step for step in reads if step != overlap.writer.first_step), None)
        if step is not None:
            reader = program.steps[step].operation
            return f"which {code(reader.layer or reader.name, 120)} reads at step {step}"
        if overlap.victim.kept_through < overlap.step:
            return "which the same op is still reading"
    if overlap.victim.role == "output":
        return "which the caller has not received yet"
    return f"which is live until step {overlap.victim.last_step}"


def _in_which_branch(overlap: Overlap, program: Program) -> str:
    for branches in reversed(program.choices):
        for word, branch in zip(("then", "else"), branches, strict=False):
            if overlap.step in branch:
                return f" when the {word} branch runs"
    return ""


def _addresses(start: int, size_bytes: int) -> str:
    return f"{human(start, 'address')}–{human(start + size_bytes, 'address')}"


def _capacity(net: Net) -> Iterator[Finding]:
    limit = net.options.capacity
    if limit is None or net.needed_bytes <= limit:
        return
    needed, allocation = net.needed_bytes, net.allocation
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
            f"{_listed([tensor.name for tensor, own in net.activations.shares[:3] if own])}."
        )
    elif net.saving_bytes and net.smallest_bytes <= limit:
        fitting = human(net.smallest_bytes, "bytes")
        message += f" The allocator is the cause: a placement of {fitting} exists, and fits."
        remedy = _how_to_repack(net)
    elif allocation:
        bound = human(allocation.lower_bound_bytes, "bytes")
        message += f" The lower bound of {bound} would fit, but no placement that fits is proven."
    yield Finding(
        "error", "mlir.capacity", "activations", message, remedy,
        evidence="timeline" if net.activations.shares else "over-time", about=("capacity",), figure=excess,
    )  # fmt: skip


def _waste(net: Net) -> Iterator[Finding]:
    declared, allocation, saving = net.declared_bytes, net.allocation, net.saving_bytes
    if saving:
        figure = f"saves {human(saving, 'bytes')}"
        message = (
            f"The same tensors fit in {exact(declared - saving, 'bytes')} instead of "
            f"{exact(declared, 'bytes')}, which {figure} ({human(100 * saving / declared, 'percent')}). "
            "The replay reproduces the compiler's size, and the new placement passes the overlap check."
        )
        yield Finding(
            "info", "mlir.saving", "activations", message, _how_to_repack(net),
            evidence="strategies", about=("Best found",), figure=figure,
        )  # fmt: skip
    elif allocation and (spare := declared - allocation.lower_bound_bytes) > _NOTABLE_SHARE * declared:
        why = f"No saving is proven: {net.doubt}." if net.doubt else "The search found nothing smaller."
        figure = human(spare, "bytes")
        message = f"{figure} of {human(declared, 'bytes')} lie above the lower bound. {why}"
        remedy = "Compare the layouts. Another `--addr_mode`, or layer groups, may need less."
        yield Finding(
            "info", "mlir.fragmentation", "activations", message, remedy,
            evidence="split", about=("Activations",), figure=figure,
        )  # fmt: skip


def opportunities(nets: Sequence[Net]) -> list[Opportunity]:
    """Only for a section of one module, where one command gives the whole saving."""
    net, *others = nets
    if others or not (saving := net.saving_bytes) or why_not_offered(net):
        return []
    now, then = (human(size, "bytes") for size in (net.declared_bytes, net.declared_bytes - saving))
    sentence, percent = f"Repack the activations: {now} → {then}.", 100 * saving / net.declared_bytes
    line = f"reportgen repack {shlex.quote(net.file)} -o repacked_final.mlir"
    return [Opportunity(sentence, percent, "mlir.saving", "repack", line, "after `model_deploy`")]


def _io_at_peak(net: Net) -> Iterator[Finding]:
    peak = net.activations.peak_bytes
    ends = [
        (tensor, own) for tensor, own in net.activations.shares if own and tensor.role in ("input", "output")
    ]
    size = sum(own for _, own in ends)
    if not net.allocation or not ends or size < _DOMINANT_SHARE * peak:
        return
    tensors = [tensor for tensor, _ in ends]
    if options := list(_compiler_options(net, tensors)):
        roles = " and ".join(f"{role}s" for role in sorted({tensor.role for tensor in tensors}))
        figure = f"{human(100 * size / peak, 'percent')} of the peak"
        message = (
            f"The model's {roles} take {human(size, 'bytes')}, which is {figure}: "
            f"{_listed([tensor.name for tensor in tensors])}."
        )
        yield Finding(
            "info", "mlir.io_at_peak", "inputs and outputs", message, " ".join(options),
            evidence="peak-tensors", about=tuple(tensor.name for tensor in tensors[:3]), figure=figure,
        )  # fmt: skip


def _compiler_options(net: Net, tensors: list[Tensor]) -> Iterator[str]:
    """Each option of `model_deploy` that helps, with its price."""
    module = net.module
    precision, mode = module.word("mode"), module.address_mode
    for role, duty in (("input", "supply"), ("output", "accept")):
        is_wide = any(tensor.role == role and tensor.type.dtype == "f32" for tensor in tensors)
        if is_wide and precision not in ("F32", ""):
            yield (
                f"`--quant_{role}` keeps the {role}s in the model's own precision instead of f32; "
                f"your program must then {duty} them in that type."
            )
    if module.chip.cv18xx or module.word("chip").lower() == "bm1684":  # These have no address modes.
        return
    peak = net.activations.peak_bytes
    if (gain := peak - _peak_if_inputs_are_reused(net)) > _NOTABLE_SHARE * peak:
        yield (
            f"`--addr_mode in_reuse` frees an input after its last use, which lowers the peak by "
            f"{human(gain, 'bytes')}; the run then overwrites the input."
        )
    if module.word("chip").lower() in _CHIPS_WITH_TAGS and not mode.startswith("io_tag"):
        yield "`--addr_mode io_tag` uses your own tensors for the five largest, so they need no room here."
    elif mode != "io_alone" and not mode.startswith("io_tag"):
        yield "`--addr_mode io_alone` moves them to a region of their own, which your program can use directly."


def _peak_if_inputs_are_reused(net: Net) -> int:
    boxes = [
        Box(span.first_step, span.last_step, tensor.address, tensor.end)
        if tensor.role != "input"
        else Box(0, max([0, tensor.kept_through, *tensor.read_at]), tensor.address, tensor.end)
        for tensor in net.activations.tensors
        for span in tensor.live
    ]
    return max(occupancy(boxes, net.activations.steps).live_bytes)


def _how_to_repack(net: Net) -> str:
    if why := why_not_offered(net):
        return f"`reportgen extract` gives the new addresses, under `replay.placement`. {why}."
    return "`reportgen repack FILE -o NEW_final.mlir` writes a copy with this placement, and says how to compile it."


def _name_of(tensor: Tensor) -> str:
    return one_line(tensor.name, 120)


def _described(tensor: Tensor) -> str:
    role = f"{_ROLES[tensor.role]}, " if tensor.role in _ROLES else ""
    return f"{code(tensor.name, 120)} ({role}{one_line(tensor.value, 30)} on line {tensor.producer.line})"


def _listed(names: Sequence[str], most: int = 3) -> str:
    return and_more([code(name, 120) for name in names], most)
