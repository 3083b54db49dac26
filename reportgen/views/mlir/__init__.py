"""The memory section: for each module its verdict, maps, tables, layouts and layer groups."""

from reportgen.collectors.mlir.facts import MemoryFacts, ModuleFacts
from reportgen.views.kit import Page
from reportgen.views.mlir import allocator, groups, maps, tables
from reportgen.views.mlir.keys import Keys

# Bars that stand alone in a picture before any zoom, over the whole section.
_BARS = 700


def view(facts: MemoryFacts, page: Page) -> dict[str, object]:
    drawn = [(number, module) for number, module in enumerate(facts.modules) if module.regions]
    return {
        "overview": tables.modules(facts, page) if facts.module_count > 1 else None,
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
        "verdict": allocator.verdict(module),
        "split": allocator.split(module),
        "over_time": maps.over_time(module, capacity),
        "maps": [maps.address_map(module, region, keys, capacity, bars) for region in module.regions],
        "at_peak": tables.at_peak(module, keys),
        "largest": tables.ranked(module.largest, keys),
        "longest_lived": tables.ranked(module.longest_lived, keys),
        "weights": tables.weights(module),
        "strategies": allocator.strategies(module),
        "layouts": allocator.layouts(module, keys, bars // 5),
        "placement": allocator.placement(module, keys),
        "groups": groups.table(module, keys, page),
        "group_charts": groups.charts(module, keys),
    }
