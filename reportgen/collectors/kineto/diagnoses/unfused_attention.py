"""Attention that runs as a product, a softmax and another product, with the scores going through memory."""

from collections.abc import Iterator, Sequence

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, where
from reportgen.collectors.kineto.replay.sequence import Operation, Waste, traffic_of
from reportgen.core.units import human

_FARTHEST = 12
"""Scaling, masks, casts, dropout and copies may lie between the softmax and a product."""
_COPYING = ("aten::matmul", "aten::einsum")
_WORDS = {
    "math": (
        "`scaled_dot_product_attention` falls back to its math path",
        "Run it under `torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION)`, which says why the fused "
        "kernel refuses. The usual causes are inputs that do not have four dimensions, the dtype and the head size.",
    ),
    "by_hand": (
        "Attention is written as a matmul, a softmax and a matmul",
        "Call `torch.nn.functional.scaled_dot_product_attention`. In Hugging Face Transformers, pass "
        "`attn_implementation='sdpa'`.",
    ),
}


def unfused_attention(evidence: Evidence) -> Iterator[Symptom]:
    if places := evidence.places:
        how, remedy = _WORDS[places[0].cause]
        message = f"{how}{where(places[0])}, and takes {evidence.waste}."
        if saved := sum(each.saved_bytes for each in places):
            message += (
                f" Its scores make {human(saved, 'bytes')} of memory traffic that a fused kernel avoids."
            )
        yield evidence.wasted("attention", message, remedy)


def unfused_attentions(sequence: Sequence[Operation]) -> Iterator[tuple[Waste, list[Operation]]]:
    """Each with its products: two in the forward pass, and four in the backward pass."""
    # A backward operator has the source of its forward one.
    in_math_path: dict[str, bool] = {}
    for group, products in _attentions(sequence):
        traffic, calls = None, [each.variant.cost.call for each in products if each.variant.cost]
        if len(calls) == len(products):
            # The largest tensor of each product is the scores, which a fused kernel does not store.
            sizes = [sorted(each.size_bytes for each in (*call.inputs[-2:], call.result)) for call in calls]
            traffic = (traffic_of(group), sum(sum(each[:2]) for each in sizes))
        if not (backward := len(products) > 2):
            in_math_path[group[0].at.source] = any(each.at.in_math_attention for each in group)
        cause, what = (
            ("math", "math path") if in_math_path.get(group[0].at.source) else ("by_hand", "written by hand")
        )
        yield Waste(group, what + ", backward" * backward, traffic, cause=cause), products


def _attentions(sequence: Sequence[Operation]) -> Iterator[tuple[list[Operation], list[Operation]]]:
    """All the operations of each, and its products."""
    forward_seen, free = False, 0
    for softmax in sequence:
        name = softmax.variant.name
        if "softmax" not in name or "log_softmax" in name or softmax.position < free:
            continue
        # The backward pass has two products on each side.
        count = 2 if "backward" in name else 1
        before = _products(sequence[max(softmax.position - _FARTHEST, free) : softmax.position][::-1], count)[
            ::-1
        ]
        after = _products(sequence[softmax.position + 1 : softmax.position + _FARTHEST], count)
        if len(before + after) < 2 * count or (count == 2 and not forward_seen):
            continue
        if not _carry_the_scores(before, softmax, after):
            continue
        # A product of several heads first copies its operands together, which a fused kernel does not need.
        first = before[0].position
        while (
            first > free
            and sequence[first - 1].variant.kind == "copy"
            and sequence[first - 1].at.called in _COPYING
        ):
            first -= 1
        forward_seen, free = True, after[-1].position + 1
        yield list(sequence[first:free]), before + after


def _products(nearby: Sequence[Operation], count: int) -> list[Operation]:
    return [each for each in nearby if each.variant.kind in ("product", "attention", "convolution")][:count]


def _carry_the_scores(before: list[Operation], softmax: Operation, after: list[Operation]) -> bool:
    """Without shapes, two batched products around a softmax are taken for attention."""
    names = [each.variant.name for each in before + after]
    if not all("bmm" in name or name == "aten::mm" for name in names):
        return False
    cost = softmax.variant.cost
    costs = [each.variant.cost for each in before + after]
    if cost is None or not all(costs):
        return "aten::mm" not in names
    scores = max(value.elements for value in (*cost.call.inputs, cost.call.result))
    writes = any(each and each.call.result.elements == scores for each in costs[: len(before)])
    return writes and all(
        each and any(value.elements == scores for value in each.call.inputs) for each in costs[len(before) :]
    )
