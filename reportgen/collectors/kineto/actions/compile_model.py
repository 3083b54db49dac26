"""`torch.compile` around the model, in its default mode.

Inductor fuses the memory-bound operators. It also chooses the layout of convolutions, pads products and
recognises plain attention. The host then calls fewer kernels, each about as fast as before.
"""

from collections.abc import Collection, Sequence
from itertools import groupby, takewhile

from reportgen.collectors.kineto.actions import channels_last, fused_attention, products
from reportgen.collectors.kineto.diagnoses.casts_and_copies import needless_copies
from reportgen.collectors.kineto.diagnoses.unfused_operators import fusable_runs
from reportgen.collectors.kineto.model.generation import generation_passes
from reportgen.collectors.kineto.replay.sequence import GAP_NS, Effect, Operation, Proposal, Replayed
from reportgen.collectors.kineto.tables.rooflines import MULTIPLYING
from reportgen.roofline import rates

_WITHOUT_SHAPES = 1 / 3
"""What is left of a run whose traffic is not known. It was 15 to 42% in the measured workloads."""
_NARROW_CHANNELS = 64


def compile_model(steps: Replayed) -> Proposal | None:
    model = [
        each
        for each, replayed in zip(steps.sequence, steps.in_graph.tolist(), strict=True)
        if not (replayed or each.at.optimizer)
    ]
    # On a CPU the gain depends on the compiler's `exp` and `tanh`, which a trace does not show.
    if steps.on_cpu or 2 * sum(each.at.is_compiled for each in model) >= len(model):
        return None
    attention = fused_attention.fused(steps, only=_is_plain)
    fused, fewer_calls = _fused(steps, attention.times.keys())
    copies = Effect()
    for waste in needless_copies(steps.sequence):
        copies.cure(waste, 0)
    times = channels_last.convolutions(steps).times if _turns_channels_last(model) else {}
    times |= products.padded(steps, with_copies=True).times | attention.times | fused.times
    assumes = "the loss is compiled too, with no graph break"
    if checks := _mask_checks(model):
        times |= _with_masks(steps)
        assumes += (
            ", and that attention gets slower, because compiled code cannot check whether its mask is needed"
        )
    factor = _host_factor(steps, model, fewer_calls + len(attention.host))
    # `generate()` of a compiled model still calls the plain one.
    return Proposal(
        steps.change(times, {each.position: factor for each in model}, steps.waits_in(checks)),
        "model.forward = torch.compile(model.forward, dynamic=True)"
        if generation_passes(steps.run.trace)
        else "model = torch.compile(model)",
        "once, before the first step",
        assumes,
        places={
            "unfused_operators": fused.places(steps.length),
            "casts_and_copies": copies.places(steps.length),
        },
    )


def _fused(steps: Replayed, taken: Collection[int]) -> tuple[Effect, int]:
    """With how many calls fewer the host makes. That can be negative, as a reduction over the batch is split."""
    effect, fewer_calls = Effect(), 0
    for waste, kernels in fusable_runs(steps, taken):
        group, before = waste.operations, waste.time
        time = steps.realistic("compiled", waste.traffic[1]) if waste.traffic else None
        if time is None:
            time = before * (
                min(waste.traffic[1] / waste.traffic[0], 1) if waste.traffic else _WITHOUT_SHAPES
            )
        time += (kernels - 1) * GAP_NS
        fewer_calls += len(group) - kernels
        if len(group) > 1 or time < before / 2:
            effect.cure(waste, time, kept=[max(group, key=lambda each: each.time)])
        else:
            effect.times[group[0].position] = min(time, before)
    return effect, fewer_calls


def _is_plain(attention: Sequence[Operation]) -> bool:
    """Inductor's patterns do not cover a softmax in another dtype."""
    return not any(
        each.variant.kind == "copy" and each.at.called in ("aten::to", "aten::softmax") for each in attention
    )


def _turns_channels_last(model: Sequence[Operation]) -> bool:
    """As Inductor's `decide_layout_opt` has it: in training, one grouped or narrowing convolution rules it out."""
    if not any(each.at.is_backward for each in model):
        return True
    calls = [
        each.variant.cost.call
        for each in model
        if each.variant.cost and each.variant.cost.kind == "convolution"
    ]
    shapes = {(call.args["input"].shape, call.args["weight"].shape) for call in calls}
    shapes = {(image, weight) for image, weight in shapes if len(image) == len(weight) == 4}
    grouped = any(1 < weight[1] < image[1] for image, weight in shapes)
    narrowing = any(2 * weight[0] <= weight[1] and weight[2] > 1 for _, weight in shapes)
    narrow = bool(shapes) and all(max(weight[:2]) <= _NARROW_CHANNELS for _, weight in shapes)
    return not (grouped or narrowing or narrow)


def _mask_checks(model: Sequence[Operation]) -> list[Operation]:
    """Where a step reads a flag before its first attention. Transformers does so to leave out a plain mask."""
    checks = []
    for _, operations in groupby(model, lambda each: each.step):
        step = list(operations)
        before = list(
            takewhile(
                lambda each: each.variant.kind != "attention" and "softmax" not in each.variant.name, step
            )
        )
        if len(before) < len(step):
            checks += [each for each in before if each.at.called == "aten::is_nonzero"]
    return checks


def _with_masks(steps: Replayed) -> dict[int, float]:
    """With a mask as a tensor, attention computes every score."""
    times = {}
    for each in steps.sequence:
        if each.variant.kind == "attention" and (cost := each.variant.cost):
            precision = each.variant.precision
            kernel = rates.attention_kernel(
                precision, dropout=bool(cost.call.args.get("dropout_p")), mask=True
            )
            times[each.position] = max(
                each.time, steps.realistic(kernel, cost.size_bytes, cost.flops, precision) or 0
            )
    return times


def _host_factor(steps: Replayed, model: Sequence[Operation], fewer_calls: int) -> float:
    """The time inside a library's call stays. The rest goes with the number of kernels."""
    working = steps.schedule.dispatch - steps.schedule.waits.blocked
    turns = working.within(steps.turns[:-1], steps.turns[1:])
    whole = float(turns[[each.position for each in model]].sum()) or 1
    rows = steps.rank.operations.row[
        steps.rows[[each.position for each in model if each.variant.kind in MULTIPLYING]]
    ]
    host, rows = steps.run.trace.host, rows[rows >= 0]
    kept = min(float(working.within(host.start[rows], host.end[rows]).sum()), whole)
    each_call = rates.HOST[
        "compiled_training" if any(each.at.is_backward for each in model) else "compiled_inference"
    ]
    return (kept + (whole - kept) * each_call * max(1 - fewer_calls / len(model), 0)) / whole
