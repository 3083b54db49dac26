"""An optimiser that reads and writes each tensor once, in a few kernels for all parameters."""

from reportgen.collectors.kineto.diagnoses.optimizer import unfused_steps
from reportgen.collectors.kineto.replay.sequence import Effect, Proposal, Replayed
from reportgen.roofline import rates

_FUSED_PASSES = {"Adam": 7, "AdamW": 7, "SGD": 5, "Adagrad": 5}
"""How often the fused kernel reads or writes a tensor of the parameters' size."""
_SEPARATE_PASSES = {"Adam": 18, "AdamW": 20, "SGD": 8, "Adagrad": 13}
"""Likewise, the separate operators of `torch.optim`, with momentum but otherwise by default."""
_ONLY_FOREACH = ("Adadelta", "Adafactor", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
"""The others, such as Muon and those of other libraries, have neither form."""
_CALLS_FOR_LISTS = 8


def fused_optimizer(steps: Replayed) -> Proposal | None:
    effects, line = {"per_tensor_optimizer": Effect(), "unfused_optimizer": Effect()}, ""
    for waste in unfused_steps(steps):
        name, group, effect = waste.op, waste.operations, effects[waste.cause]
        is_loop = waste.cause == "per_tensor_optimizer"
        # In a loop, much of each kernel is its start.
        start = min(each.time for each in group) if is_loop else 0
        streaming = waste.time - start * len(group)
        # Adagrad is fused only on a CPU.
        if name in _FUSED_PASSES and (name != "Adagrad" or steps.on_cpu):
            has_state = len({each.variant.name for each in group}) > 1
            if is_loop or has_state:
                left = _FUSED_PASSES[name] / _SEPARATE_PASSES[name] * _slowdown(steps) if has_state else 1
                effect.cure(waste, start + streaming * left, kept=group[:1])
                line = f"torch.optim.{name}(parameters, fused=True)"
        elif is_loop and name in (*_ONLY_FOREACH, "Adagrad") and not steps.on_cpu:
            effect.cure(waste, start * _CALLS_FOR_LISTS + streaming, kept=group[:_CALLS_FOR_LISTS])
            line = f"torch.optim.{name}(parameters, foreach=True)"
    if not line:
        return None
    loop, lists = effects.values()
    return Proposal(
        steps.change(loop.times | lists.times, loop.host | lists.host),
        line,
        "where the optimizer is made, with its other arguments",
        "the parameters are floating-point tensors on one kind of device",
        places={name: effect.places(steps.length) for name, effect in effects.items()},
    )


def _slowdown(steps: Replayed) -> float:
    """The fused kernel has more arithmetic for each byte."""
    return 1 if steps.on_cpu else rates.RATES["list_operator"].memory / rates.RATES["fused_optimizer"].memory
