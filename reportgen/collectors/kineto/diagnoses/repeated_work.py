"""Results that are computed again and not kept: checkpointed activations, and the keys and values of a text."""

from collections.abc import Iterator
from itertools import groupby

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.generation import Pass, generation_passes
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.replay.sequence import Replayed, Waste
from reportgen.collectors.kineto.tables.table import Table
from reportgen.model import Record

_NEARLY_ALL = 0.9


class Uncached(Record, frozen=True):
    passes: int
    first_tokens: int
    last_tokens: int


def recomputation(evidence: Evidence) -> Iterator[Symptom]:
    if evidence.places:
        yield evidence.wasted(
            "checkpointing",
            f"The backward pass runs {evidence.wasted_kernels} kernels of the forward pass again, in {evidence.waste}.",
            "If memory gets short, keep it only for some layers.",
        )


def recomputed_runs(steps: Replayed) -> Iterator[Waste]:
    """A backward pass with `create_graph=True` is recorded by autograd too, but repeats no forward operators."""
    again = [each for each in steps.sequence if each.at.is_recomputed]
    forward = {
        (each.variant.name, str(each.variant.dims))
        for each in steps.sequence
        if again and not each.at.is_backward
    }
    repeated = sum(each.time for each in again if (each.variant.name, str(each.variant.dims)) in forward)
    if again and repeated >= _NEARLY_ALL * sum(each.time for each in again):
        for is_recomputed, run in groupby(steps.sequence, lambda each: each.at.is_recomputed):
            if is_recomputed:
                yield Waste(list(run), "the forward pass, again")


def no_kv_cache(evidence: Evidence) -> Iterator[Symptom]:
    if found := evidence.merged[UNCACHED].heaviest:
        yield Symptom(
            "generate",
            f"Each of {found.passes:,} decode passes computes the whole text again, from {found.first_tokens:,} to "
            f"{found.last_tokens:,} tokens, to add one.",
            "Keep the keys and values of the earlier tokens. The longer the text, the more that gains.",
            "step-split",
            about=("Compute", "Operators"),
            severity="warning",
        )


def uncached_passes(run: Linked) -> list[Pass]:
    return [each for each in generation_passes(run.trace) if not each.is_prefill and each.tokens > 1]


def _uncached(rank: RankModel) -> Iterator[Uncached]:
    if len(passes := uncached_passes(rank.run)) > 1:
        yield Uncached(len(passes), passes[0].tokens, passes[-1].tokens)


UNCACHED = Table("uncached passes", _uncached)
TABLES = (UNCACHED,)
