"""The memory section: what the device needs, then each module's verdict, maps, tables and layer groups."""

from reportgen.collectors.mlir.facts import MemoryFacts, ModuleFacts
from reportgen.views.kit import Page, Table, prefixed
from reportgen.views.mlir import allocator, device, groups, maps, peak, regions, tensors
from reportgen.views.mlir.tensors import Keys

# How many bars the pictures of the whole section draw one by one, before any zoom.
_BARS = 700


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
        "over_time": maps.over_time(module, capacity),
        "maps": [maps.address_map(module, region, keys, capacity, bars) for region in module.regions],
        "region_blocks": regions.blocks(module, keys),
        "peak_lead": peak.lead(module, keys),
        "allocator_lead": allocator.lead(module),
        "layouts": allocator.layouts(module, keys, bars // 5),
        "group_charts": groups.charts(module, keys),
    }


def _tables(module: ModuleFacts, keys: Keys, page: Page) -> dict[str, Table | None]:
    return {
        "peak-tensors": peak.at_peak(module, keys),
        "tie-table": peak.ties(module, keys),
        "largest-table": tensors.ranked(module.largest, keys) if module.peak else None,
        "longest-table": tensors.ranked(module.longest_lived, keys) if module.peak else None,
        "weight-table": tensors.weights(module),
        **regions.tables(module, keys),
        "strategies": allocator.strategies(module),
        "placement-table": allocator.placement(module, keys),
        "group-table": groups.table(module, keys, page) if module.group_count else None,
    }
