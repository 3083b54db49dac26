"""Memory that grows with every step. It needs no baseline and no timing."""

from collections.abc import Iterator

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.generation import generation_passes
from reportgen.collectors.kineto.tables.memory import GROWTH
from reportgen.collectors.kineto.tables.table import Table
from reportgen.core.text import code
from reportgen.core.units import counted, human
from reportgen.model import Record

_FEWEST_RISES = 2
_RISING_SHARE = 0.75
_NOTABLE_BYTES = 64 << 10
_NOTABLE_SHARE = 0.01


def memory_growth(evidence: Evidence) -> Iterator[Symptom]:
    facts, growth = evidence.facts, evidence.merged[GROWTH].heaviest
    if not growth:
        return
    notable = min(_NOTABLE_BYTES, max(_NOTABLE_SHARE * growth.allocated_bytes, 1024))
    if growth.step_bytes < notable / 3:
        return
    is_steady = growth.rising_steps >= max(_FEWEST_RISES, _RISING_SHARE * growth.compared_steps)
    size, rank = human(growth.step_bytes, "bytes"), f" of rank {growth.rank}" * (facts.rank_count > 1)
    message = (
        f"Allocated memory on {code(growth.device)}{rank} grows by {size} a step, "
        f"in {growth.rising_steps} of {counted(growth.compared_steps, 'step')}."
    )
    for kept in growth.kept[:1]:
        called = f" (in {code(kept.called)})" if kept.called else ""
        place = f", in {code(kept.place, 120)}," if kept.place else ""
        made = human(kept.size_bytes, "bytes")
        message += f" {code(kept.op)}{called}{place} makes {made} a step that is never freed."
    if growth.capacity_bytes and growth.capacity_bytes > growth.allocated_bytes:
        left = int((growth.capacity_bytes - growth.allocated_bytes) / growth.step_bytes)
        message += f" At this rate the device is full within {counted(left, 'step')}."
    has_cache = any(each.phase for each in facts.step_times) or len(evidence.merged[DECODING])
    yield Symptom(
        growth.device,
        message,
        "Look for a list, cache or metric that keeps each step's tensor. Keep `.item()`, or a small copy on the host. "
        "A KV cache grows by design.",
        evidence="growth-table",
        about=(growth.device,),
        figure=size,
        is_faint=growth.step_bytes < notable or not is_steady,
        severity="info" if has_cache else "warning",
    )


def _decoding(rank: RankModel) -> Iterator[Record]:
    """A row if each step adds one token to a text. A step that generates a whole text frees its cache."""
    if 0 < len(generation_passes(rank.trace)) <= len(rank.run.steps) + 1:
        yield Record()


DECODING = Table("decoding", _decoding)
TABLES = (DECODING,)
