"""With a cache of keys and values, each pass of `generate()` computes only its new token."""

from reportgen.collectors.kineto.diagnoses.repeated_work import uncached_passes
from reportgen.collectors.kineto.replay.sequence import GAP_NS, Proposal, Replayed


def kv_cache(steps: Replayed) -> Proposal | None:
    passes, times = uncached_passes(steps.run), {}
    if not passes or steps.on_cpu:
        return None
    for each, launched in zip(steps.sequence, steps.turns[1:].tolist(), strict=True):
        if tokens := next((one.tokens for one in passes if one.start <= launched < one.end), 0):
            # The weights, and the keys and values, are still read in full.
            cost = each.variant.cost
            kept_bytes = sum(size for _, size in cost.reads[1:]) if cost and cost.macs else 0
            least = steps.realistic("product", kept_bytes) or GAP_NS
            times[each.position] = min(max(each.time / tokens, least), each.time)
    line = "model.generate(..., use_cache=True)"
    return Proposal(
        steps.change(times, {}), line, "where the text is generated", "the memory holds the cache"
    )
