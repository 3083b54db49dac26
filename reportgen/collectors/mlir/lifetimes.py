"""When the runtime needs the bytes of each tensor.

With several subnets (`launch_multi_subnet` in libsophon), some tensors are kept outside the activation
region between subnets: inputs and outputs in the caller's own tensors, and results of the CPU in host
memory. The runtime copies such a tensor to its address at the start of each TPU subnet that reads it.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.program import Program, Span, Subnet, Tensor


def settle_lifetimes(program: Program, module: Module) -> None:
    """Sets each tensor's `live` and `needed`. Before, it lasts from its birth to its last reader."""
    last_step = max(len(program.steps) - 1, 0)
    # Under io_reloc the address of an output stands for the caller's tensor in every subnet.
    copies = len(program.subnets) > 1 and not module.chip.cv18xx and module.address_mode != "io_reloc"
    inputs_are_reused = module.address_mode == "in_reuse"
    returned = set(program.outputs)
    throughout = [Span(0, last_step)]
    for tensor in program.tensors:
        if tensor.role == "weight":
            tensor.live = tensor.needed = throughout
            tensor.last_step = tensor.kept_through = last_step
            continue
        if tensor.last_step > last_step:  # It waits for a merge that no subnet does.
            tensor.first_step, tensor.last_step = min(tensor.first_step, last_step), last_step
        if tensor.role == "input":
            tensor.first_step = 0
            tensor.kept_through = last_step if tensor in returned else tensor.kept_through
        elif tensor in returned:
            tensor.role = "output"
            subnet = program.steps[tensor.first_step].subnet
            tensor.kept_through = max(
                tensor.kept_through, subnet.last_step if copies and subnet else last_step
            )
        whole = [Span(tensor.first_step, max(tensor.last_step, tensor.kept_through))]
        needed = _when_copied_in(tensor, program) if copies and _is_kept_outside(tensor, program) else whole
        live = needed if tensor.role == "output" and needed else whole
        if tensor.role == "input" and not inputs_are_reused:
            tensor.live = throughout
        else:
            tensor.live = _on_its_own_paths(live, tensor, program)
        tensor.needed = tensor.live if needed is tensor.live else _on_its_own_paths(needed, tensor, program)
        tensor.last_step = tensor.live[-1].last_step


def _is_kept_outside(tensor: Tensor, program: Program) -> bool:
    if program.has_loop and tensor.kept_through > tensor.first_step:
        return False
    return tensor.role in ("input", "output") or _is_on_cpu(program.steps[tensor.first_step].subnet)


def _is_on_cpu(subnet: Subnet | None) -> bool:
    return subnet is not None and subnet.mode == "CPU"


def _when_copied_in(tensor: Tensor, program: Program) -> list[Span]:
    home = program.steps[tensor.first_step].subnet
    made_on_tpu = tensor.role == "output" and not _is_on_cpu(home)
    spans = [Span(tensor.first_step, tensor.kept_through)] if made_on_tpu else []
    for subnet, reads in groupby(tensor.read_at, key=lambda step: program.steps[step].subnet):
        last_read = max(reads)
        free_from = spans[-1].last_step + 1 if spans else 0
        if last_read < free_from:
            continue
        if subnet and subnet.mode.startswith("TPU") and subnet.first_step >= free_from:
            spans.append(Span(subnet.first_step, last_read))
        elif made_on_tpu or subnet is None or subnet.mode.startswith("TPU"):
            # A subnet that is not on the TPU fetches an output from its address, not from the caller.
            start = spans.pop().first_step if spans else tensor.first_step
            spans.append(Span(start, last_read))
    return spans


def _on_its_own_paths(spans: Sequence[Span], tensor: Tensor, program: Program) -> Sequence[Span]:
    """Only one branch of an `If` runs, so a tensor is not live in a branch after which nothing reads it."""
    for branches in program.choices:
        spans = [part for span in spans for part in _without_other_branches(span, tensor, branches)]
    return spans


def _without_other_branches(span: Span, tensor: Tensor, branches: Sequence[range]) -> Iterator[Span]:
    first, last, written = span.first_step, span.last_step, span.written
    born_inside = branches[0].start <= tensor.first_step < branches[-1].stop
    for branch in branches:
        if not branch or branch.stop <= first or last < branch.start:
            continue
        if born_inside and tensor.first_step not in branch:
            used_until = branch.start - 1
        elif branch.stop <= last < branches[-1].stop:
            uses = (
                step for step in (tensor.first_step, *tensor.read_at, tensor.kept_through) if step in branch
            )
            used_until = max(uses, default=branch.start - 1)
        else:
            continue
        if used_until < branch.stop - 1:
            if first <= used_until:
                yield Span(first, used_until, written)
            first, written = branch.stop, False
    if first <= last:
        yield Span(first, last, written)
