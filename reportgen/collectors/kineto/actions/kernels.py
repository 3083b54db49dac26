"""The cures that replace several kernels with one, or with none."""

from reportgen.collectors.kineto.diagnoses.casts_and_copies import needless_copies
from reportgen.collectors.kineto.diagnoses.per_tensor_optimizer import per_tensor_steps
from reportgen.collectors.kineto.diagnoses.unfused_attention import unfused_attentions
from reportgen.collectors.kineto.diagnoses.unfused_operators import fusable_runs
from reportgen.collectors.kineto.replay import Proposal
from reportgen.collectors.kineto.replay.sequence import SHORTEST_KERNEL_NS, Effect, Replayed, traffic_of

_WITHOUT_SHAPES = (
    "each run of neighbouring kernels becomes one, as long as its longest (the trace has no shapes)"
)
_SHARE_OF_PEAK = 0.3
_BACKWARD_PRODUCTS = 5 / 4
# Tensors that a fused step reads or writes, over those that the separate operators of torch.optim do.
_ADAM_TRAFFIC, _OTHER_TRAFFIC = 7 / 20, 5 / 8


def compiled(steps: Replayed) -> Proposal | None:
    effect = Effect(
        "each run becomes one kernel, which saves the memory traffic between its operators and none of their arithmetic"
        if steps.on_cpu
        else "each run becomes one kernel that moves its bytes as fast as the separate kernels do"
    )
    for waste in fusable_runs(steps.sequence):
        group, times = waste.operations, [each.time for each in waste.operations]
        if not waste.traffic:
            effect.assumes = _WITHOUT_SHAPES
            effect.merge(waste, max(times))
            continue
        before, after = waste.traffic
        # A norm or a reduction is no faster for having more work in it.
        least = [each.time for each in group if each.variant.kind in ("normalisation", "reduction")]
        # On a CPU, `tanh` takes ten times as long as its bytes. Only the fastest operator shows what a byte costs.
        byte_time = (
            min(each.time / traffic_of([each]) for each in group) if steps.on_cpu else sum(times) / before
        )
        effect.merge(waste, max(sum(times) - byte_time * (before - after), min(times), *least))
    return steps.proposal(effect)


def fused_attention(steps: Replayed) -> Proposal | None:
    effect = Effect("a fused kernel takes as long as the products do now")
    for waste, products in unfused_attentions(steps.sequence):
        factor = _BACKWARD_PRODUCTS if len(products) > 2 else 1
        time = factor * sum(each.time for each in products)
        if steps.peaks and waste.traffic:
            flops = factor * sum(each.variant.cost.flops for each in products if each.variant.cost)
            if roof_us := steps.peaks.roof_us(flops, waste.traffic[1], products[0].variant.precision):
                time = min(time, SHORTEST_KERNEL_NS + 1000 * roof_us / _SHARE_OF_PEAK)
                effect.assumes = f"a fused kernel reaches {_SHARE_OF_PEAK:.0%} of its roof"
        effect.merge(waste, time)
    return steps.proposal(effect)


def fused_optimizer(steps: Replayed) -> Proposal | None:
    effect = Effect("one fused kernel reads and writes each tensor once, as fast as the separate kernels do")
    for waste in per_tensor_steps(steps):
        shortest = min(each.time for each in waste.operations)
        streaming = sum(each.time - shortest for each in waste.operations)
        effect.merge(
            waste, shortest + streaming * (_ADAM_TRAFFIC if "Adam" in waste.what else _OTHER_TRAFFIC)
        )
    return steps.proposal(effect)


def drop_copies(steps: Replayed) -> Proposal | None:
    effect = Effect("none of them is needed", at_best=True)
    for waste in needless_copies(steps.sequence):
        effect.shorten(waste, 0)
        effect.unlaunched += waste.operations
    return steps.proposal(effect)
