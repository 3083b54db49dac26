"""The cures for slow products."""

from reportgen.collectors.kineto.diagnoses.products import slow_products, unaligned_products
from reportgen.collectors.kineto.replay.sequence import Effect, Operation, Proposal, Replayed
from reportgen.roofline import rates

_WITHOUT_SHAPES = 0.3
"""What is left of an unaligned product. It was 15 to 32% in the measured workloads."""
_MULTIPLE = 64


def pad_sizes(steps: Replayed) -> Proposal | None:
    if not (effect := padded(steps)).cured:
        return None
    sizes = [size for _, size in sorted(unaligned_products(steps), key=lambda pair: -pair[0].time)]
    line = f"size = {-(-sizes[0] // _MULTIPLE) * _MULTIPLE}  # was {sizes[0]}" if sizes[0] else ""
    return Proposal(
        steps.change(effect.times, {}),
        line,
        "where that width, vocabulary or length is set"
        if line
        else f"Round widths and vocabularies up to a multiple of {_MULTIPLE}",
        "every unaligned size is padded",
        places={"slow_product": effect.places(steps.length)},
    )


def padded(steps: Replayed, with_copies: bool = False) -> Effect:
    """A compiler cannot change the model's sizes, so it copies the operands into padded ones at each call."""
    effect = Effect()
    for waste, _ in unaligned_products(steps):
        (each,) = waste.operations
        time = _usual_time(steps, each) or each.time * _WITHOUT_SHAPES
        if with_copies and each.variant.cost:
            time += steps.realistic("compiled", each.variant.cost.size_bytes) or 0
        if time < each.time:
            effect.cure(waste, time)
    return effect


def tune_products(steps: Replayed) -> Proposal | None:
    effect = Effect()
    for waste in slow_products(steps):
        effect.cure(waste, min(_usual_time(steps, waste.operations[0]) or waste.time, waste.time))
    places = {"slow_product": effect.places(steps.length)}
    return Proposal(steps.change(effect.times, {}), "", "", "", places=places) if effect.cured else None


def _usual_time(steps: Replayed, each: Operation) -> float | None:
    cost, precision = each.variant.cost, each.variant.precision
    return (
        steps.realistic(rates.kernel_of(cost.kind, precision), cost.size_bytes, cost.flops, precision)
        if cost
        else None
    )
