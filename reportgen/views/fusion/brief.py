"""The model, the hardware, and what fusion saves."""

from reportgen.collector import Brief
from reportgen.collectors.fusion.facts import FusionFacts
from reportgen.core.text import one_line
from reportgen.core.units import human
from reportgen.views.fusion import words


def brief(facts: FusionFacts) -> Brief:
    before, after = facts.unfused, facts.totals
    answer = (
        f"Strategy `{facts.strategy}` saves {human(facts.saved_percent, 'percent')} of the memory traffic. "
        "The estimated time goes from "
        f"{human(before.time_us, 'us')} to {human(after.time_us, 'us')}, "
        f"of which {human(after.memory_bound_percent, 'percent')} is memory-bound."
    )
    if facts.does_not_fit:
        answer = f"The step does not fit in {human(facts.hardware.memory_bytes, 'bytes')}. {answer}"
    last = "fused_bytes" if facts.capture.mode == "eval" else "largest_batch"
    return Brief(
        f"{one_line(facts.capture.model.rpartition('/')[2], 60)} on {words.short(facts.hardware.name)}",
        ("estimated_us", "peak_memory_bytes", last),
        answer,
    )
