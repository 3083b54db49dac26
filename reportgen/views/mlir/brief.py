"""The chip, the memory that it needs, and whether the layout is sound."""

from reportgen.collector import Brief
from reportgen.collectors.mlir.facts import MemoryFacts
from reportgen.core.units import counted
from reportgen.views.mlir import allocator, device

_METRICS = ("total_bytes", "weight_bytes", "declared_bytes", "peak_live_bytes")


def brief(facts: MemoryFacts) -> Brief:
    modules = facts.modules
    chips = dict.fromkeys(f"{each.chip or 'unknown chip'} {each.mode or ''}".strip() for each in modules)
    nets = [counted(facts.module_count, "net")] if facts.module_count > 1 else []
    is_whole = not facts.left_out and not (facts.device and facts.device.incomplete)
    is_sound = (
        is_whole
        and sum(len(each.alike) + 1 for each in modules) == facts.module_count
        and all(each.allocation and not each.fault_count for each in modules)
    )
    size = " ".join(fit.sentence for fit in facts.fits if not fit.fits) or device.total(facts.device)
    if not size and len(modules) == 1:
        size = allocator.verdict(modules[0])
    answer = f"{size} No tensor overwrites another.".strip() if is_sound else size
    is_correct = is_sound and all(fit.fits for fit in facts.fits)
    return Brief(", ".join([*chips, *nets]), _METRICS, answer, is_correct)
