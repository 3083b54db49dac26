"""One fused kernel for attention, which never writes the scores to memory."""

from collections.abc import Callable, Sequence

from reportgen.collectors.kineto.diagnoses.unfused_attention import unfused_attentions
from reportgen.collectors.kineto.replay.sequence import Effect, Operation, Proposal, Replayed
from reportgen.roofline import rates

_BACKWARD_PRODUCTS = 5 / 4
"""The fused backward kernel computes the scores again."""


def fused_attention(steps: Replayed) -> Proposal | None:
    if not (effect := fused(steps)).cured:
        return None
    places = effect.places(steps.length)
    line, where = (
        "torch.nn.functional.scaled_dot_product_attention(query, key, value)",
        "in place of the matmuls and the softmax; in Transformers, pass `attn_implementation='sdpa'`",
    )
    if places[0].cause == "math":
        line, where = (
            "with sdpa_kernel(SDPBackend.FLASH_ATTENTION):",
            "around the call, and mend what its error names",
        )
    assumes = "nothing else needs the scores"
    return Proposal(
        steps.change(effect.times, effect.host), line, where, assumes, places={"unfused_attention": places}
    )


def fused(steps: Replayed, only: Callable[[Sequence[Operation]], bool] = bool) -> Effect:
    """`only` judges the operations of a forward pass. Its answer also holds for the backward passes that follow."""
    effect, is_chosen = Effect(), False
    for waste, products in unfused_attentions(steps.sequence):
        is_backward = len(products) > 2
        if not (is_chosen := is_chosen if is_backward else only(waste.operations)):
            continue
        factor, time = _BACKWARD_PRODUCTS if is_backward else 1, None
        if waste.traffic:
            precision = products[0].variant.precision.replace("tf32", "float32")
            kernel = rates.attention_kernel(
                precision, dropout=any("dropout" in each.variant.name for each in waste.operations)
            )
            flops = factor * sum(each.variant.cost.flops for each in products if each.variant.cost)
            time = steps.realistic(kernel, waste.traffic[1], flops, precision)
        # Without shapes or peaks, the fused kernel is taken to last as long as the products do now.
        effect.cure(waste, time or factor * sum(each.time for each in products), kept=products)
    return effect
