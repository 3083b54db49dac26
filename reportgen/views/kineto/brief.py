"""The hardware, how it spends a step, and how much faster the step could be."""

from reportgen.collector import Brief
from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.core.text import and_more
from reportgen.core.units import counted, human

_OF_THE_GPU = ("gpu_busy_percent", "mfu_percent", "peak_memory_bytes")
_WORTH_SAYING = 0.1
"""The share of the time from which waiting belongs in the answer."""


def brief(facts: KinetoFacts) -> Brief:
    answer = " ".join(filter(None, [_prospect(facts), _waiting(facts)]))
    return Brief(_hardware(facts), (*_times(facts), *_OF_THE_GPU), answer)


def _times(facts: KinetoFacts) -> tuple[str, ...]:
    if len(facts.step_times) > 2:
        return "prefill_step_us", "decode_step_us"
    if facts.step_count:
        return ("unprofiled_step_us" if facts.unprofiled_step_us else "step_pace_us",)
    return ("cpu_self_us" if facts.device_kind == "cpu" else "gpu_busy_us",)


def _hardware(facts: KinetoFacts) -> str:
    names = [name for name in dict.fromkeys(rank.device for rank in facts.ranks) if name]
    hardware = "CPU" if facts.device_kind == "cpu" else and_more(names, 2) or "GPU"
    return f"{hardware}, {counted(facts.rank_count, 'rank')}" if facts.rank_count > 1 else hardware


def _waiting(facts: KinetoFacts) -> str:
    split, whole = facts.split, facts.split.total_us
    is_cpu = facts.device_kind == "cpu"
    time, what = max(
        (split.idle_us, "runs no operator" if is_cpu else "is idle"),
        (split.exposed_us, "only communicates"),
        (split.copy_us, "only copies"),
    )
    if not whole or time < _WORTH_SAYING * whole:
        return ""
    return f"The {'CPU' if is_cpu else 'GPU'} {what} for {time / whole:.0%} of the trace."


def _prospect(facts: KinetoFacts) -> str:
    outlook = facts.efficiency.outlook
    # The timed step is the real one, even where the trace is too unlike it to predict from.
    if facts.unprofiled_step_us and not (outlook and outlook.traced_us):
        traced = f", and {human(facts.step_times[0].pace_us, 'us')} with it" if facts.step_times else ""
        return f"A step takes {human(facts.unprofiled_step_us, 'us')} without the profiler{traced}."
    if not outlook:
        return f"A step takes {human(facts.step_times[0].pace_us, 'us')}." if facts.step_times else ""
    today = f"{'A step' if facts.step_count else 'The traced work'} takes {human(outlook.step_us, 'us')}"
    # The gains are then ranges, and have no one sum.
    if outlook.likely_us:
        return f"{today} with the profiler, and likely {human(outlook.likely_us, 'us')} without."
    today += " without the profiler" if outlook.traced_us else ""
    if not outlook.gains:
        return f"{today}."
    best = "at best " if any(gain.at_best for gain in outlook.gains) else ""
    return f"{today}, and could take {best}{human(outlook.gains[-1].together_us, 'us')}."
