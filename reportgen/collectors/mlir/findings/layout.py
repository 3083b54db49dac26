"""Findings on where the tensors lie."""

from collections.abc import Iterator, Sequence

from reportgen.collectors.mlir.facts import clash_name
from reportgen.collectors.mlir.faults import Dependents, later_reads
from reportgen.collectors.mlir.findings.case import Case, described, listed, name_of
from reportgen.collectors.mlir.overlaps import Overlap, by_victim
from reportgen.collectors.mlir.program import Program, Tensor
from reportgen.core.text import code
from reportgen.core.units import counted, human
from reportgen.model import Finding

_RECOMPILE = (
    "Do not deploy this build. Compile it with another `--addr_mode` or compiler release, check the results "
    "with `model_deploy --test_input`, and report the file to the compiler's makers."
)


def overlaps(case: Case) -> Iterator[Finding]:
    """One for each tensor that is harmed. It names the first write, as that is the one to explain."""
    program, harmful = case.analysis.program, case.analysis.faults.harmful
    if not harmful.count:
        return
    dependents = Dependents(program)
    for first, *later in by_victim(harmful.pairs):
        message = f"{_what_happens(first)}, {_why_needed(first, program)}."
        if outputs := dependents.after(first):
            message += f" {_can_be_wrong(outputs)}{_in_which_branch(first, program)}."
        if later:
            message += f" It is also overwritten by {listed([each.writer.name for each in later])}."
        yield case.finding(
            "error", "mlir.overlap", _subject(first), message, _RECOMPILE,
            block=case.map_of(first.writer), about=[_clash(first)], figure=_shared(first),
        )  # fmt: skip
    if uncounted := harmful.count - len(harmful.pairs):
        message = f"Another {counted(uncounted, 'pair')} of live tensors share bytes."
        remedy = "Deal with the named overlaps first. They often have one cause."
        yield case.finding(
            "error",
            "mlir.overlap",
            "other tensors",
            message,
            remedy,
            block="map0",
            about=(),
            stands_for=uncounted,
        )


def harmless_overlaps(case: Case) -> Iterator[Finding]:
    for first, *_ in by_victim(case.analysis.faults.harmless):
        # The runtime copies an input in anew for each subnet, so it can be on either side of the pair.
        on_input = "input" in (first.victim.role, first.writer.role)
        if on_input:
            consequence = "The results are right, but the input does not survive the run."
            remedy = (
                "This matters only if your program keeps its input in the net's own memory. If the build "
                "was made with `--same_addr`, set the section's `same_addr` too."
            )
        else:
            consequence = (
                "By then those bytes have been read, or are kept elsewhere, so the results are right."
            )
            remedy = "Nothing needs to change."
        yield case.finding(
            "warning" if on_input else "info", "mlir.input_overwritten" if on_input else "mlir.harmless_overlap",
            _subject(first), f"{_what_happens(first)}. {consequence}", remedy,
            block=case.map_of(first.writer), about=[_clash(first)], figure=_shared(first),
        )  # fmt: skip


def strays(case: Case) -> Iterator[Finding]:
    remedy = "Do not deploy this build. Compile it again, and check that the file was not edited or merged."
    for tensor, region in case.analysis.faults.outside:
        place = _addresses(tensor.address, tensor.size_bytes)
        message = (
            f"{described(tensor)} lies at {place}, but only "
            f"{_addresses(region.start, region.declared_bytes or 0)} is declared for its region ({region.name}), "
            "so it touches memory that is not its own."
        )
        yield case.finding(
            "error", "mlir.out_of_region", name_of(tensor), message, remedy,
            block=case.map_of(tensor), about=[tensor.name], figure=place,
        )  # fmt: skip


def misplaced_views(case: Case) -> Iterator[Finding]:
    views = case.analysis.faults.misplaced_views
    if not views:
        return
    dependents = Dependents(case.analysis.program)
    for view in views:
        source, place = view.operands[0], human(view.address, "address")
        message = (
            f"{described(view)} is a `Reshape`, which copies nothing. It lies at {place}, but its operand "
            f"{code(source.name, 120)} lies at {human(source.address, 'address')}, so it holds the wrong bytes."
        )
        if outputs := dependents.of(view):
            message += f" {_can_be_wrong(outputs)}."
        yield case.finding(
            "error", "mlir.misplaced_view", name_of(view), message, _RECOMPILE,
            block=case.map_of(view), about=[view.name], figure=place,
        )  # fmt: skip


def unknown_sizes(case: Case) -> Iterator[Finding]:
    program = case.analysis.program
    if names := [tensor.name for tensor in program.unsized] + program.unplaced:
        count = counted(len(names), "tensor")
        message = (
            f"The size or address of {count} is unknown. The first is {code(names[0], 120)}: its shape has a "
            "`?`, or reportgen does not know its type. No check covers them, and figures that depend on "
            "them are left out."
        )
        remedy = "Compile with the largest input shapes given, or report the type to reportgen."
        yield case.finding(
            "warning", "mlir.unknown_size", "tensors", message, remedy,
            block="over-time", about=["unknown sizes"], figure=count,
        )  # fmt: skip


def assumed_same_addr(cases: Sequence[Case]) -> Iterator[Finding]:
    """One for all nets that have the same pairs."""
    by_pairs: dict[str, list[Case]] = {}
    for case in cases:
        pairs = ",".join(f"{pair.input_number}:{pair.output_number}" for pair in case.analysis.same_address)
        if pairs and case.options.same_address_pairs(case.analysis.module.name) is None:
            by_pairs.setdefault(pairs, []).append(case)
    for pairs, alike in by_pairs.items():
        case, first = alike[0], alike[0].analysis.same_address[0]
        where = "this build" if case.is_alone else listed([each.net.name for each in alike], most=2)
        message = (
            f"Output {code(first.output.name)} is written over input {code(first.source.name)} after its last "
            f"use. That is what `--same_addr {pairs}` does, so it is taken as intended in {where}."
        )
        remedy = (
            "Nothing needs to change. To state it rather than have it assumed, set the section's `same_addr`."
        )
        yield case.finding(
            "info", "mlir.same_addr", "inputs and outputs", message, remedy,
            block=case.map_of(first.output), about=[first.output.name],
        )  # fmt: skip


def _can_be_wrong(outputs: Sequence[Tensor]) -> str:
    noun = "Output" if len(outputs) == 1 else "Outputs"
    return f"{noun} {listed([output.name for output in outputs])} can be wrong"


def _subject(overlap: Overlap) -> str:
    return f"{name_of(overlap.victim)} and {name_of(overlap.writer)}"


def _clash(overlap: Overlap) -> str:
    return clash_name(overlap.victim.name, overlap.writer.name)


def _shared(overlap: Overlap) -> str:
    victim, writer, _ = overlap
    return human(min(victim.end, writer.end) - max(victim.address, writer.address), "bytes")


def _what_happens(overlap: Overlap) -> str:
    victim, writer, step = overlap
    verb = "written" if step == writer.first_step else "copied in"
    return f"{described(writer)} is {verb} at step {step} over {_shared(overlap)} of {described(victim)}"


def _why_needed(overlap: Overlap, program: Program) -> str:
    if reads := later_reads(overlap, program):
        step = next((step for step in reads if step != overlap.writer.first_step), None)
        if step is not None:
            reader = program.steps[step]
            return f"which {code(reader.name or reader.operation.name, 120)} reads at step {step}"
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
