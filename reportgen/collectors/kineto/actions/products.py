"""The cures for slow products and convolutions."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from reportgen.collectors.kineto.diagnoses.products import is_fp32_product, slow_products
from reportgen.collectors.kineto.facts import Peaks
from reportgen.collectors.kineto.replay import Proposal
from reportgen.collectors.kineto.replay.sequence import SHORTEST_KERNEL_NS, Effect, Operation, Replayed

_REACHABLE = 0.5


def faster_products(steps: Replayed) -> Proposal | None:
    effect = Effect(f"they reach {_REACHABLE:.0%} of their roof")
    for waste, roof in slow_products(steps):
        effect.shorten(waste, SHORTEST_KERNEL_NS + 1000 * roof.time_us / _REACHABLE)
    return steps.proposal(effect)


def mixed_precision(steps: Replayed) -> Proposal | None:
    in_fp32 = np.isin(steps.rows, steps.rank.operations.work_operation[is_fp32_product(steps.run)])
    return steps.proposal(_in_half_precision(list(compress(steps.sequence, in_fp32)), steps.peaks))


def _in_half_precision(products: Sequence[Operation], peaks: Peaks | None) -> Effect:
    single, half = (peaks.flops_per_s.get(each) if peaks else None for each in ("float32", "float16"))
    if not (peaks and single and half):
        no_time = dict.fromkeys((each.position for each in products), 0.0)
        return Effect(
            "they take no time, since the device's peaks are not known", at_best=True, times=no_time
        )
    effect = Effect("they run in 16 bits, at the same share of that peak; other operators stay as they are")
    for each in products:
        size_bytes = each.variant.cost.size_bytes / 2 if each.variant.cost else 0
        by_memory = 1e9 * size_bytes / peaks.bytes_per_s / _REACHABLE
        effect.times[each.position] = min(
            each.time, SHORTEST_KERNEL_NS + max(each.time * single / half, by_memory)
        )
    return effect
