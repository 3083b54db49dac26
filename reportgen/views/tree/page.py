"""The first screen, and the variables of templates/sections/tree.html."""

from reportgen.collector import Brief
from reportgen.collectors.tree.facts import TreeFacts
from reportgen.core.units import counted, human
from reportgen.views.kit import Page
from reportgen.views.tree import checks, dumps, waste


def brief(facts: TreeFacts) -> Brief:
    is_right = checks.is_right(facts)
    answer = "The packing is right." if is_right else f"Is the packing right? {checks.answer(facts)}"
    if ratio := facts.totals.effective_ratio:
        answer += (
            f" It gains {human(ratio, 'ratio')}."
            if ratio >= 1
            else " Its padding adds more than its sharing saves."
        )
    metrics = ("input_tokens", "padded_tokens", "effective_ratio", "padding_percent")
    return Brief(counted(facts.dump_count, "dump"), metrics, answer, is_right)


def view(facts: TreeFacts, page: Page) -> dict[str, object]:
    trial = facts.what_if
    drawn = [dumps.DumpView(detail, number, page) for number, detail in enumerate(facts.details)]
    return {
        "checks_answer": checks.answer(facts),
        "check-results": checks.checks_table(facts),
        "faults": checks.faults_table(facts, page),
        "runs": checks.runs_table(facts, page),
        "runs_caption": checks.runs_caption(facts),
        "replicas": checks.differences_table(facts),
        "replicas_note": checks.replicas_note(facts),
        "unreadable": checks.unreadable_table(facts),
        "waste_answer": waste.answer(facts),
        "tokens_chart": waste.tokens_chart(facts),
        "blocks_chart": waste.blocks_chart(facts.totals),
        "ranks": waste.ranks_table(facts),
        "capacities_answer": trial and waste.capacities_answer(trial, facts.counted_dumps),
        "capacities_chart": trial and waste.capacities_chart(trial),
        "capacity-table": trial and waste.capacities_table(trial),
        "overview_lead": dumps.overview_lead(facts),
        "dump-table": dumps.overview_table(facts, page),
        "overview_map": dumps.overview_map(facts),
        "dumps": drawn,
        **{name: table for dump in drawn for name, table in dump.tables.items()},
    }
