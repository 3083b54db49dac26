"""The memory section: what the device needs, then each module's verdict, maps, tables and layer groups."""

from reportgen.collectors.mlir.facts import MemoryFacts, ModuleFacts
from reportgen.views.kit import Page
from reportgen.views.mlir import allocator, device, groups, maps, peak, regions, tensors
from reportgen.views.mlir.tensors import Keys

# How many bars the pictures of the whole section draw one by one, before any zoom.
_BARS = 700


def view(facts: MemoryFacts, page: Page) -> dict[str, object]:
    drawn = [(number, module) for number, module in enumerate(facts.modules) if module.regions]
    several = facts.module_count > 1
    return {
        "total": device.total(facts.device),
        "how_counted": device.how_counted(facts.device),
        "parts": device.parts(facts.device) if several else None,
        "overview": device.nets(facts, page) if several else None,
        "modules": [
            _module(module, Keys(number, module), facts.capacity_bytes, page, _BARS // len(drawn))
            for number, module in drawn
        ],
    }


def _module(
    module: ModuleFacts, keys: Keys, capacity: int | None, page: Page, bars: int
) -> dict[str, object]:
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
        "at_peak": peak.at_peak(module, keys),
        "ties": peak.ties(module, keys),
        "largest": tensors.ranked(module.largest, keys),
        "longest_lived": tensors.ranked(module.longest_lived, keys),
        "weights": tensors.weights(module),
        "allocator_lead": allocator.lead(module),
        "strategies": allocator.strategies(module),
        "layouts": allocator.layouts(module, keys, bars // 5),
        "placement": allocator.placement(module, keys),
        "groups": groups.table(module, keys, page),
        "group_charts": groups.charts(module, keys),
    }
