"""Text that is generated without a cache of keys and values, so that each pass computes all tokens again."""

from collections.abc import Iterator

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.generation import Pass, generation_passes
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.tables.table import Table
from reportgen.model import Record


class Uncached(Record, frozen=True):
    passes: int
    first_tokens: int
    last_tokens: int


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
