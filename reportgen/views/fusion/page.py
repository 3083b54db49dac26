"""From the facts to the variables of templates/sections/fusion.html."""

from functools import partial

from reportgen.collectors.fusion.facts import FusionFacts
from reportgen.views.fusion import charts, tables, words
from reportgen.views.fusion.compiled import comparison, gains
from reportgen.views.fusion.dataflow import dataflow_chart, stretches
from reportgen.views.fusion.dot import dot_text
from reportgen.views.fusion.listing import MOST_LINES, editor_data, entries, three_columns
from reportgen.views.fusion.measured import measured, timings_of
from reportgen.views.fusion.memory import memory_block
from reportgen.views.kit import Page, Table

_LISTED_LINES = 200
_MOST_OPERATORS_AS_DOT = 2500


def view(facts: FusionFacts, page: Page) -> dict[str, object]:
    keys: dict[object, str] = {alike.first.likeness: charts.alike_key(alike) for alike in facts.costliest}
    parts, subgraphs = stretches(facts), tables.subgraphs(facts)
    scripted = page.detail.zoom_data and facts.complete
    timings = timings_of(facts, page)
    variables: dict[str, object] = {
        "words": words,
        "traffic_by_strategy": charts.traffic_by_strategy(facts),
        "time_by_strategy": charts.time_by_strategy(facts),
        "traffic_by_pattern": charts.traffic_by_pattern(facts),
        "strategy-table": tables.strategies(facts),
        **memory_block(facts),
        "captured": words.capture_summary(facts.capture),
        "differences": words.differences(facts.capture),
        "decisions": tables.decisions(facts.capture),
        "roofline": charts.roofline(facts),
        "subgraph-table": subgraphs,
        "costliest": tables.in_brief(subgraphs),
        "target-table": tables.targets(facts),
        **measured(facts, timings),
        **gains(facts),
        **comparison(facts),
        "dataflow": partial(dataflow_chart, facts, parts, keys),
        "dot": dot_text(facts) if scripted and facts.operator_count <= _MOST_OPERATORS_AS_DOT else None,
        "listing": entries(facts, min(_LISTED_LINES, page.detail.table_rows)),
        "editor": editor_data(facts, keys) if scripted else None,
        "column-table": three_columns(facts, {at: part.copies for part in parts for at in part.shown}, keys),
        "most_lines": MOST_LINES,
        "sizes": charts.sizes(facts),
        "patterns": tables.patterns(facts.balance.patterns),
        "single-table": tables.patterns(facts.balance.singles),
        "large-table": tables.patterns(facts.balance.large),
        "missed": tables.missed(facts),
        "unknown-table": tables.unknown(facts),
    }
    if timings and timings.counterparts:
        variables |= {
            name: timings.linked(each) for name, each in variables.items() if isinstance(each, Table)
        }
    return variables
