"""What was checked, and what is wrong."""

from collections.abc import Callable
from typing import NamedTuple

from reportgen.collectors.tree.facts import (
    CHECK_NAMES,
    CellRun,
    Check,
    DumpFault,
    Fault,
    ReplicaDifference,
    TreeFacts,
)
from reportgen.core.units import counted
from reportgen.views.kit import Column, Page, Table, Text

_RULES: dict[Check, str] = {
    "mask": "A token sees itself and the tokens before it on its path, and nothing else.",
    "positions": "A token's position id is its depth. Padding has 0.",
    "tokens": "The tokens on each sequence's path, in the trie and packed, equal its row of the input.",
    "values": "Each value equals the input's, and is finite.",
}
_MAX_RUN_ROWS = 100


def is_right(facts: TreeFacts) -> bool:
    """Every check ran on every dump, and found no fault."""
    is_whole = not (facts.unreadable_count or facts.incomplete)
    return (
        is_whole
        and not facts.faulty_count
        and min(facts.checked.values(), default=0) >= max(facts.dump_count, 1)
    )


def answer(facts: TreeFacts) -> str:
    dumps = counted(facts.dump_count, "dump")
    wrong = "wrong or damaged" if facts.unreadable_count else "wrong"
    if facts.faulty_count == facts.dump_count == 1:
        return f"No: the dump is {wrong}."
    if facts.faulty_count:
        return f"No: {facts.faulty_count:,} of {dumps} {'is' if facts.faulty_count == 1 else 'are'} {wrong}."
    if facts.unreadable_count:
        return (
            f"Unknown: {counted(facts.unreadable_count, 'dump')} could not be read. The rest show no fault."
        )
    if not any(facts.checked.values()):
        return "Unknown: nothing can be checked without the tries."
    if facts.incomplete:
        return "As far as it can be checked: there is no fault, but some dumps are missing."
    if min(facts.checked.values()) < facts.dump_count:
        return "As far as it can be checked: there is no fault, but some checks could not run."
    if facts.checked_keys:
        return f"Yes: every mask cell, position id, token and other tensor of {dumps} is right."
    return f"Yes: every mask cell, position id and token of {dumps} is right."


def replicas_note(facts: TreeFacts) -> str:
    if not facts.replica_count:
        return ""
    verb = "is" if facts.replica_count == 1 else "are"
    return (
        f"{counted(facts.replica_count, 'dump')} {verb} left out of the totals, because another rank packed "
        "the same batch, as tensor-parallel ranks do. All were checked, and exact copies are listed once."
    )


def _result(facts: TreeFacts, check: Check) -> Text:
    totals = facts.totals
    wrong, noun = {
        "mask": (totals.mask_wrong_cells, "cell"),
        "positions": (totals.wrong_positions, "id"),
        "tokens": (totals.wrong_tokens, "token"),
        "values": (totals.wrong_values, "value"),
    }[check]
    faults = [f"{counted(wrong, noun)} wrong"] if wrong else []
    if check == "values" and totals.not_finite_values:
        faults.append(f"{counted(totals.not_finite_values, 'value')} not finite")
    if check == "tokens" and not wrong and any(each.fault.kind == "path" for each in facts.faults):
        faults.append("sequences not whole")
    if faults:
        return Text(", ".join(faults), "error")
    if wrong is None or not facts.checked.get(check):
        return Text("not checked" if wrong is None else "partly checked", "warning")
    return (
        Text("none in the dumps", "muted")
        if check == "values" and not facts.checked_keys
        else Text("right", "good")
    )


def checks_table(facts: TreeFacts) -> Table:
    keys = f" Checked: {', '.join(facts.checked_keys)}." if facts.checked_keys else ""
    columns: list[Column[Check]] = [
        Column("Check", field=CHECK_NAMES.get),
        Column("Result", field=lambda check: _result(facts, check)),
        Column(
            "Dumps checked", field=lambda check: f"{facts.checked.get(check, 0):,} of {facts.dump_count:,}"
        ),
        Column("What must hold", field=lambda check: _RULES[check] + (keys if check == "values" else "")),
    ]
    return Table(columns, list(CHECK_NAMES))


def _place(fault: Fault) -> str | None:
    if fault.column is not None:
        return f"row {fault.position}, column {fault.column}"
    values = "" if fault.found is None else f": {fault.found}, not {fault.expected}"
    return fault.example or (None if fault.position is None else f"position {fault.position}{values}")


def _dump_links(facts: TreeFacts, page: Page) -> Callable[[DumpFault], Text]:
    anchors: dict[tuple[str, int | None], str] = {
        (detail.row.name, batch.index): f"#{page.anchor(detail.row.anchor(batch.index))}"
        for detail in facts.details
        for batch in detail.micro_batches
        if batch.mask
    }
    return lambda entry: Text(
        entry.dump, href=anchors.get((entry.dump, entry.fault.tree), ""), also=[f"tree {entry.fault.tree}"]
    )


def faults_table(facts: TreeFacts, page: Page) -> Table:
    columns: list[Column[DumpFault]] = [
        Column("Dump", field=_dump_links(facts, page)),
        Column("Tree", "index", field="fault.tree"),
        Column("Fault", field=lambda each: Text(each.fault.name, "error")),
        Column("Count", "count", field="fault.count", help="Mask cells, positions, values or sequences."),
        Column("First at", field=lambda each: _place(each.fault)),
        Column("Sequences harmed", field=lambda each: str(each.fault.sequences)),
    ]
    return Table(columns, facts.faults, facts.fault_count)


class _Run(NamedTuple):
    entry: DumpFault
    run: CellRun


def _runs(facts: TreeFacts) -> list[_Run]:
    return [_Run(entry, run) for entry in facts.faults for run in entry.fault.runs][:_MAX_RUN_ROWS]


def runs_table(facts: TreeFacts, page: Page) -> Table:
    link = _dump_links(facts, page)
    columns: list[Column[_Run]] = [
        Column("Dump", field=lambda each: link(each.entry)),
        Column("Tree", "index", field="entry.fault.tree"),
        Column("Fault", field="entry.fault.name"),
        Column("Place", field="run.place"),
        Column("Wrong cells", "count", field="run.cells"),
        Column("Rows belong to", field="run.sequences.owners", help="The sequences that attend."),
        Column(
            "Columns belong to",
            field="run.seen_sequences.owners",
            help="The sequences that they wrongly see, or cannot see.",
        ),
    ]
    return Table(columns, _runs(facts))


def runs_caption(facts: TreeFacts) -> str:
    rest = (facts.totals.mask_wrong_cells or 0) - sum(run.cells for _, run in _runs(facts))
    more = f" Not listed: {counted(rest, 'more wrong cell')}." if rest else ""
    return f"Each row is one cell, or cells that touch and belong to the same pair of trie nodes.{more}"


def differences_table(facts: TreeFacts) -> Table:
    columns: list[Column[ReplicaDifference]] = [
        Column("Dump", field="dump"),
        Column("Should equal", field=lambda each: f"that of {each.reference}"),
        Column("Ranks that agree on that", "count", field="agreeing"),
        Column("Differs in", field=lambda each: ", ".join(each.parts).replace("`", "")),
    ]
    return Table(columns, facts.differences, facts.difference_count)


def unreadable_table(facts: TreeFacts) -> Table:
    columns = [Column("Dump", field="dump"), Column("What is wrong with it", field="reason")]
    return Table(columns, facts.unreadable, facts.unreadable_count)
