"""The words for what one device's analysis found: the cause, the line and the cure."""

from collections.abc import Iterator

import numpy as np

from reportgen.collectors.memory import facts
from reportgen.collectors.memory.analysis import MOST_PILES, Analysis
from reportgen.collectors.memory.facts import FAILURE, HOLES, ROLES, Stack
from reportgen.collectors.memory.growth import Pile
from reportgen.collectors.memory.shortage import Holes, Shortage
from reportgen.collectors.memory.stacks import Phase
from reportgen.core.text import and_more, code
from reportgen.core.units import counted, human
from reportgen.model import Finding, Severity

PILE_CODES = {"tensors": "memory.leak", "graph": "memory.leak", "freed_late": "memory.freed_late"}
_PILE_CURES = {
    "graph": "Run the loop under `torch.no_grad()` if it does not train. Otherwise keep `loss.detach()` or "
    "`loss.item()`, not the loss itself.",
    "tensors": "Find the list, dict or reference cycle that holds these tensors. Keep only `.item()` or "
    "`.detach().cpu()`, or clear it in each step.",
    "freed_late": "If a reference cycle holds them, only the garbage collector frees them: break the cycle, for "
    "example with `weakref`, or `del` the tensor when the step is done. If you collect them on purpose, move them "
    "to the CPU.",
}
_RECORD = "Call `torch.cuda.memory._record_memory_history()` before the work, "
_GAPS = {
    "no_history": (
        "The snapshot has no history, so only its last state is known: no peak, steps or leaks.",
        f"{_RECORD}and dump the snapshot after it.",
    ),
    "events_missing": (
        "The history lacks allocations or frees, so it was left out, and only the last state is known.",
        f"{_RECORD}with `clear_history=True` if it was on before, and without `skip_actions`.",
    ),
    "stopped_early": (
        "The history does not lead to the last state, so blocks older than it are unknown, and the peak is a lower "
        "bound.",
        "Dump the snapshot before you switch the history off.",
    ),
}


def findings(analysis: Analysis) -> Iterator[Finding]:
    """Their `evidence` lacks the device's prefix."""
    if analysis.shortage:
        yield _out_of_memory(analysis, analysis.shortage)
    if analysis.fragmentation:
        yield _fragmentation(analysis, analysis.fragmentation)
    subjects = set()
    for pile in analysis.piles[:MOST_PILES]:
        stack = analysis.stack_of(pile)
        subject = stack.site if (pile.kind, _subject(stack)) in subjects else _subject(stack)
        subjects.add((pile.kind, subject))
        remedy = f"{_PILE_CURES[pile.kind]} That frees {_size(pile.held_bytes)}."
        figure = f"{_size(pile.step_bytes)} a step"
        message = _pile_message(pile, _place(stack), figure)
        yield Finding(
            "warning",
            PILE_CODES[pile.kind],
            subject,
            message,
            remedy,
            "growth",
            about=(stack.site,),
            figure=figure,
        )
    if gap := analysis.history.gap:
        severity: Severity = "info" if gap == "no_history" else "warning"
        yield Finding(severity, "memory.incomplete", "history", *_GAPS[gap], "history", completeness=True)


def _size(size: float) -> str:
    return human(size, "bytes")


def _subject(stack: Stack) -> str:
    """Without the line's number, which changes whenever the file is edited."""
    return f"{stack.function}() in {stack.line.rpartition(':')[0]}" if stack.function else stack.line


def _place(stack: Stack) -> str:
    return code(stack.site, 160) if stack.function else "code with no recorded line"


def _pile_message(pile: Pile, place: str, figure: str) -> str:
    held = f"{_size(pile.held_bytes)} after {counted(pile.steps, 'step')}"
    if pile.kind == "graph":
        return f"The autograd graph of every forward pass from {place} is kept. Memory grows by {figure}: {held}."
    if pile.kind == "tensors":
        return f"Tensors from {place} are kept from step to step. Memory grows by {figure}: {held}."
    return f"Tensors from {place} pile up at {figure}, to {held}, and are then freed at once."


def _holes_clause(holes: Holes) -> str:
    free = f"{_size(holes.free_bytes)} is free in {counted(len(holes.size), 'hole')}"
    if 2 * holes.private_bytes > holes.free_bytes:
        return f"{free}, mostly in private pools, which only their CUDA graphs can use"
    if holes.size[0] >= holes.asked_bytes:
        return f"{free}, but those that are large enough belong to other streams or pools"
    return f"{free}, but the largest has only {_size(holes.size[0])}"


def _holes_cure(analysis: Analysis, holes: Holes) -> str:
    if 2 * holes.private_bytes > holes.free_bytes:
        cure = "Let the CUDA graphs share one pool with `torch.cuda.graph(graph, pool=…)`, or delete unused ones."
    elif analysis.history.recording.settings.expandable_segments:
        cure = "`expandable_segments` is on already. Allocate long-lived tensors first, or as one buffer."
    else:
        cure = "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, so that the allocator can join the holes."
    return f"{cure} That frees up to {_size(holes.free_bytes)}."


def _fragmentation(analysis: Analysis, holes: Holes) -> Finding:
    stack = analysis.history.calls[holes.stack].stack
    outcome = "fails" if analysis.shortage else "makes the allocator reserve more"
    message = (
        f"{_holes_clause(holes)}. So a request for {_size(holes.asked_bytes)} from {_place(stack)} {outcome}."
    )
    cure, figure = _holes_cure(analysis, holes), _size(holes.free_bytes)
    return Finding("warning", "memory.fragmentation", HOLES, message, cure, "map", figure=figure)


def _out_of_memory(analysis: Analysis, shortage: Shortage) -> Finding:
    holes, freed = shortage.holes, _size(shortage.freed_bytes)
    call, figure = analysis.history.calls[holes.stack], _size(holes.asked_bytes)
    if shortage.cause == "fragmentation":
        why, cure = f"The cause is fragmentation: {_holes_clause(holes)}.", _holes_cure(analysis, holes)
    elif shortage.cause == "leak":
        pile = analysis.piles[0]
        what = "autograd graphs" if pile.kind == "graph" else "tensors"
        why = f"The cause is a leak: {what} from {_place(analysis.stack_of(pile))} pile up, and hold {freed}."
        cure = f"{_PILE_CURES[pile.kind]} That frees {freed}."
    elif shortage.cause == "other_process":
        why = f"The cause is another process, or memory outside PyTorch's allocator, which holds {freed} of the GPU."
        cure = f"Find it with `nvidia-smi`, and end it or choose another GPU. That frees up to {freed}."
    else:
        why, cure = _too_large(analysis, shortage)
    where = {Phase.BACKWARD: " in the backward pass"}.get(call.phase, "")
    where = " in the optimizer's step" if call.phase >= Phase.OPTIMIZER else where
    message = f"Out of memory{where}: {_place(call.stack)} asked for {figure}. {why}"
    if shortage.survived:
        message += " The program caught the error and went on."
    return Finding(
        "warning" if shortage.survived else "error",
        "memory.out_of_memory",
        _subject(call.stack),
        message,
        cure,
        "timeline",
        about=(FAILURE,),
        figure=figure,
    )


def _too_large(analysis: Analysis, shortage: Shortage) -> tuple[str, str]:
    history, moment = analysis.history, shortage.holes.moment
    held = analysis.role_bytes(moment)
    largest = [role for role in np.argsort(-held, kind="stable")[:3] if held[role] > held.sum() / 10]
    parts = and_more([f"{ROLES[role]} {_size(held[role])}" for role in largest], 3)
    why = f"The step is too large: {_size(held.sum())} was in use already{f' ({parts})' if parts else ''}."
    if shortage.holes.asked_bytes > (shortage.capacity or 1 << 40):
        return "That is more than the GPU has.", "Check the shapes on that line, for example for a broadcast."
    if batch := shortage.larger_batch:
        why = (
            f"The step is too large: its batch takes {batch.times:.1f} times the memory of the one before, so it would "
            f"need about {_size(batch.needed_bytes)}."
        )
        cure = (
            "Cap the length or the size of a batch, or split large ones and accumulate gradients. At the earlier "
            f"size the step needs about {_size(batch.excess_bytes)} less."
        )
    else:
        cure = _smaller_step(analysis, shortage.holes, [int(each) for each in held])
    if shortage.device_free is None:
        return (
            why,
            f"{cure} Or raise the limit on this process (`set_per_process_memory_fraction`): the GPU had room.",
        )
    if not shortage.capacity:
        usable = _size(history.reserved[moment] + shortage.device_free)
        cure += (
            f" PyTorch could use {usable} in all; if the GPU has much more, another process holds the rest."
        )
    return why, cure


def _smaller_step(analysis: Analysis, request: Holes, held: list[int]) -> str:
    history, blocks, asked = analysis.history, analysis.history.blocks, request.asked_bytes
    phase = history.calls[request.stack].phase
    if phase == Phase.OPTIMIZER:
        own = blocks.alive(request.moment) & (analysis.roles == facts.TEMPORARIES) & (history.phase == phase)
        return (
            "Pass `fused=True` to the optimizer, or else `foreach=False`, so that it does not copy all parameters. "
            f"That frees at least {_size(blocks.size[own].sum() + asked)}."
        )
    # A history that starts at the model's first call has no stacks for the weights.
    is_weight = (analysis.roles == facts.PARAMETERS) | (
        (analysis.roles == facts.UNKNOWN) & (blocks.start == 0)
    )
    own = blocks.size[is_weight & blocks.alive(request.moment)]
    is_gradient = phase == Phase.BACKWARD and asked in own
    batch = held[facts.ACTIVATIONS] + held[facts.TEMPORARIES] + (0 if is_gradient else asked)
    weights = own.sum() + held[facts.GRADIENTS] + held[facts.OPTIMIZER_STATE]
    if phase in (Phase.LOADING, Phase.OPTIMIZER_SETUP) or weights > 9 * batch:
        return (
            "A smaller batch will not help. Keep the model and the optimizer's state in 16 bits rather than 32, or "
            f"shard them over two GPUs. Either frees about {_size((weights + asked) / 2)}."
        )
    if not held[facts.ACTIVATIONS] and phase != Phase.FORWARD:
        largest = next(iter(analysis.shares(request.moment)), None)
        holder = (
            largest and f" {_place(history.calls[largest.stack].stack)} holds {_size(largest.size_bytes)}."
        )
        return f"Make this tensor smaller, or free others before it.{holder or ''}"
    no_training = (
        "" if (history.phase >= Phase.BACKWARD).any() else " If it does not train, use `torch.no_grad()`."
    )
    cure = f"Halve the batch and accumulate gradients, which frees about {_size(batch / 2)} at this point."
    if activations := held[facts.ACTIVATIONS]:
        cure += f" Or checkpoint the layers, which frees up to {_size(activations)} of activations."
    return cure + no_training
