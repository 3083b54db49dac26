"""The memory section: what the device needs, then each module's verdict, maps, tables and layer groups."""

from reportgen.collector import Brief
from reportgen.collectors.mlir.facts import MemoryFacts, ModuleFacts
from reportgen.core.units import counted
from reportgen.views.kit import Page, Table, prefixed
from reportgen.views.mlir import allocator, device, groups, maps, tensors
from reportgen.views.mlir.tensors import Keys

# How many bars the pictures of the whole section draw one by one, before any zoom.
_BARS = 700
_METRICS = ("total_bytes", "weight_bytes", "declared_bytes", "peak_live_bytes")


def brief(facts: MemoryFacts) -> Brief:
    """The chip, the memory that it needs, and whether the layout is sound."""
    modules = facts.modules
    chips = dict.fromkeys(f"{each.chip or 'unknown chip'} {each.mode or ''}".strip() for each in modules)
    nets = [counted(facts.module_count, "net")] if facts.module_count > 1 else []
    is_whole = not facts.left_out and not facts.device.incomplete
    is_sound = (
        is_whole
        and sum(len(each.alike) + 1 for each in modules) == facts.module_count
        and all(each.allocation and not (each.fault_count or each.unknown_sizes) for each in modules)
    )
    size = " ".join(fit.sentence for fit in facts.fits if not fit.fits) or device.total(facts.device)
    if not size and len(modules) == 1:
        size = allocator.verdict(modules[0])
    needed = " that is still needed" if any(each.harmless_overlaps for each in modules) else ""
    answer = f"{size} No tensor overwrites another{needed}.".strip() if is_sound else size
    is_correct = is_sound and all(fit.fits for fit in facts.fits)
    return Brief(", ".join([*chips, *nets]), _METRICS, answer, is_correct)


def view(facts: MemoryFacts, page: Page) -> dict[str, object]:
    drawn = [(number, module) for number, module in enumerate(facts.modules) if module.regions]
    several = facts.module_count > 1
    variables: dict[str, object] = {
        "total": device.total(facts.device),
        "how_counted": device.how_counted(facts.device),
        "parts": device.parts(facts.device) if several else None,
        "module-table": device.nets(facts, page) if several else None,
    }
    modules = []
    for number, module in drawn:
        keys = Keys(number, module)
        modules.append(_module(module, keys, facts.capacity_bytes, _BARS // len(drawn)))
        variables |= prefixed(f"{keys.prefix}-", _tables(module, keys, page))
    return variables | {"modules": modules}


def _module(module: ModuleFacts, keys: Keys, capacity: int | None, bars: int) -> dict[str, object]:
    return {
        "id": keys.prefix,
        "facts": module,
        "label": device.label(module),
        "hint": device.hint(module),
        "verdict": allocator.verdict(module),
        "split": allocator.split(module),
        "over_time": maps.over_time(module, module.regions[0], capacity),
        "maps": [maps.address_map(module, region, keys, capacity, bars) for region in module.regions],
        "region_blocks": maps.blocks(module, keys),
        "peak_lead": tensors.peak_lead(module, keys),
        "allocator_lead": allocator.lead(module),
        "layouts": allocator.layouts(module, keys, bars // 5),
        "group_charts": groups.charts(module, keys),
    }


def _tables(module: ModuleFacts, keys: Keys, page: Page) -> dict[str, Table | None]:
    return {
        "peak-tensors": tensors.at_peak(module, keys),
        "tie-table": tensors.ties(module, keys),
        "largest-table": tensors.ranked(module.largest, keys) if module.peak else None,
        "longest-table": tensors.ranked(module.longest_lived, keys) if module.peak else None,
        "weight-table": tensors.weights(module),
        **{
            f"{each.kind}-table": tensors.share_table(each.shares, keys)
            for each in module.regions
            if each.shares
        },
        "strategies": allocator.strategies(module),
        "placement-table": allocator.placement(module, keys),
        "group-table": groups.table(module, keys, page) if module.group_count else None,
    }
