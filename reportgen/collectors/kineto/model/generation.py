"""The passes of a language model that generates text, in a trace that does not mark them.

A pass starts by embedding its tokens and ends by choosing the next one, which is then appended to the text.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.model.vocabulary import is_backward
from reportgen.collectors.kineto.read.args import dims, listed, parsed
from reportgen.collectors.kineto.read.trace import Trace

_FEWEST_PASSES = 3
_CHOOSES = ("aten::argmax", "aten::multinomial", "aten::topk")


class Pass(NamedTuple):
    start: int
    end: int
    tokens: int
    """Of each sequence. It is 0 in a trace without shapes."""
    is_prefill: bool


def generation_passes(trace: Trace) -> list[Pass]:
    host = trace.host
    embeddings = np.flatnonzero(trace.named(host, "aten::embedding".__eq__))
    if len(embeddings) < _FEWEST_PASSES or trace.named(host, is_backward).any():
        return []
    embeddings = embeddings[np.argsort(host.start[embeddings], kind="stable")]
    choices, appends = (
        np.sort(host.start[trace.named(host, names.__contains__)]) for names in (_CHOOSES, ["aten::cat"])
    )
    # A model may embed positions too, so only the first embedding after a choice starts a pass.
    chosen_before = np.searchsorted(choices, host.start[embeddings])
    is_first = np.diff(chosen_before, prepend=-1) > 0
    rows, chosen_before = embeddings[is_first], chosen_before[is_first]
    if len(rows) < _FEWEST_PASSES:
        return []
    starts, tokens = host.start[rows], [_tokens(trace, row) for row in rows.tolist()]
    appended = np.searchsorted(appends, starts[1:]) > np.searchsorted(appends, choices[chosen_before[1:] - 1])
    decodes = [
        now in (1, before + 1) if now else is_appended
        for (before, now), is_appended in zip(pairwise(tokens), appended.tolist(), strict=True)
    ]
    if 2 * sum(decodes) < len(rows):
        return []
    ends = [*starts[1:].tolist(), int(host.end[trace.named(host, lambda name: "::" in name)].max())]
    return list(map(Pass, starts.tolist(), ends, tokens, [True, *(not each for each in decodes)]))


def _tokens(trace: Trace, row: int) -> int:
    sizes = listed(parsed(trace.details[trace.host.inputs[row]], 3)[0])
    return ((dims(sizes[1]) or (0,)) if len(sizes) > 1 else (0,))[-1]
