"""A comparison on the page: each section's story for the top, and its tables for the section itself."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from reportgen.core.deltas import (
    a_step,
    amount,
    bounded,
    brief,
    copies,
    from_to,
    labelled,
    presence,
    told_apart,
)
from reportgen.core.units import counted, human
from reportgen.judge.parts import Cause, cause
from reportgen.judge.ranking import Moved, compared, ranked_changes
from reportgen.judge.rules import read_limit
from reportgen.model import (
    BudgetResult,
    Change,
    Document,
    Explanation,
    Only,
    OperationChange,
    Outcome,
    Section,
    SectionChanges,
    WorkChanges,
)
from reportgen.outputs.templating import BAR_STEPS
from reportgen.views.kit import Cell, Column, Quantity, Table, Text, Tone

TONES: dict[Outcome, Tone] = {"worse": "error", "better": "good", "changed": ""}
_MOST_OTHERS = 5
_NOISE = "A change this small can come from the scatter of the steps, or of the runs."


class Story(NamedTuple):
    """What happened to one section, led by the change that matters most."""

    lead: Moved
    cause: Cause | None
    others: list[Change]
    untold: int


def stories(ranked: Sequence[Moved]) -> list[Story]:
    by_section: dict[str, list[Moved]] = {}
    for moved in ranked:
        by_section.setdefault(moved.section.id, []).append(moved)
    return [
        Story(
            lead,
            cause(lead.changes, lead.name),
            [moved.change for moved in others[:_MOST_OTHERS]],
            len(others[_MOST_OTHERS:]),
        )
        for lead, *others in by_section.values()
    ]


def steady_sections(document: Document) -> list[Section]:
    return [
        section
        for section, changes in compared(document)
        if not any(
            change.moved or (change.old is not None and change.outcome == "unknown")
            for change in changes.metrics.values()
        )
        and any(change.outcome != "unknown" for change in changes.metrics.values())
    ]


def has_news(changes: SectionChanges | None) -> bool:
    """Whether the section has a block of changes."""
    if changes is None:
        return False
    outcomes = {change.outcome for change in changes.metrics.values()}
    other_work = changes.work and not changes.work.same
    return bool(changes.explanations or changes.unlike or other_work or outcomes - {"same", "noise"})


def tone(change: Change) -> Tone:
    return TONES.get(change.outcome, "muted")


def brief_cell(change: Change) -> Text:
    relative = _difference(change) if change.unit == "percent" else _percentage(change)
    return Text(brief(change), tone(change), number=relative if isinstance(relative, Quantity) else None)


def quantity(value: float | None, unit: str) -> Quantity | None:
    return None if value is None else Quantity(value, unit)


def _metrics_table(listed: Sequence[Change]) -> Table[Change]:
    return Table(
        [
            Column("Metric", field=labelled),
            Column("Baseline", "", field=lambda each: _figure(each, 0)),
            Column("This run", "", field=lambda each: _figure(each, 1)),
            Column("Change", "", field=_difference),
            Column("Relative", "", field=_percentage),
            Column(
                "Noise", "", help=_NOISE, optional=True, field=lambda each: quantity(each.noise, each.unit)
            ),
            Column(
                "Outcome",
                field=lambda each: Text(each.outcome if each.moved else brief(each), tone(each) or "muted"),
            ),
        ],
        listed,
    )


def _figure(change: Change, side: int) -> Cell:
    """The baseline's value for side 0, and this run's for 1."""
    return figure(from_to(change)[side], (change.old, change.new)[side], change.unit)


def bounded_figure(value: float | None, unit: str, only: Only) -> Cell:
    return figure(bounded(human(value, unit), only), value, unit)


def figure(text: str, value: float | None, unit: str) -> Cell:
    """A number, in the words of `text` where those say more than usual."""
    number = quantity(value, unit)
    return number if not number or text == human(value, unit) else Text(text, number=number)


def tables(document: Document, section: Section) -> dict[str, Table]:
    """Those of a section's block of changes, by id."""
    changes = document.changes(section.id)
    if not changes or not has_news(changes):
        return {}
    work, explained = changes.work, explanations(document, section)
    listed = [moved.change for moved in ranked_changes(document, section)]
    listed += [change for change in changes.metrics.values() if change.outcome == "unknown"]
    return {
        **({"_work-table": work_table(work)} if work and not work.same and work.operations else {}),
        **{f"_parts-{number}": parts_table(each) for number, (each, _) in enumerate(explained, 1)},
        **({"_moved-table": _metrics_table(listed)} if listed else {}),
    }


def explanations(document: Document, section: Section) -> list[tuple[Explanation, bool]]:
    """Each with whether it stands first and open, as the one behind the section's main change does."""
    changes = document.changes(section.id)
    assert changes
    causes = (cause(changes, moved.name) for moved in ranked_changes(document, section))
    main = next((found.key for found in causes if found), None)
    listed = [(each, key == main) for key, each in changes.explanations.items() if each.parts]
    return sorted(listed, key=lambda each: not each[1])


def metrics_tally(changes: SectionChanges) -> str:
    """`3 of 20 metrics moved, and 2 could not be compared`."""
    moved = sum(change.moved for change in changes.metrics.values())
    unknown = sum(change.outcome == "unknown" for change in changes.metrics.values())
    if not (moved or unknown):
        return "No metric moved beyond its noise"
    rest = f", and {unknown:,} could not be compared" if unknown else ""
    return f"{moved:,} of {counted(len(changes.metrics), 'metric')} moved{rest}"


def limited_value(result: BudgetResult, change: Change) -> str:
    """The value that a `max` or `min` judged, with enough digits to be told from the limit."""
    limit = None
    with suppress(ValueError):
        limit = read_limit(result.budget.limit, result.budget.bound, change.unit).number
    return bounded(told_apart([change.new, limit], change.unit)[0], change.new_only)


def parts_table(explanation: Explanation) -> Table[Change]:
    first = explanation.parts[0]
    return Table(
        [
            Column("Name", code=True, field=lambda part: part.label + copies(part)),
            Column("Baseline", first.unit, field=lambda part: _side(part, part.old)),
            Column("This run", first.unit, field=lambda part: _side(part, part.new)),
            Column(
                f"Change,{a_step(first)}" if a_step(first) else "Change",
                first.unit,
                bar=True,
                signed=True,
                field=_difference,
            ),
            Column(
                "Relative",
                "",
                field=lambda part: Text(presence(part), tone(part)) if presence(part) else _percentage(part),
            ),
            Column("Noise", first.unit, help=_NOISE, optional=True, field="noise"),
        ],
        explanation.parts,
        total_rows=explanation.moved,
    )


def bar_step(part: Change, among: list[Change]) -> int:
    return round(BAR_STEPS * abs(part.delta) / max(abs(each.delta) for each in among))


def parts_hint(explanation: Explanation) -> str:
    return f"{counted(explanation.moved, 'part')} moved, the largest by {amount(explanation.parts[0])}"


def _difference(change: Change) -> Cell:
    if change.outcome == "unknown":
        return None
    return Quantity(
        change.delta, "pt" if change.unit == "percent" else change.unit, tone(change), signed=True
    )


def _percentage(change: Change) -> Cell:
    if change.outcome == "unknown" or change.percent is None or change.unit == "percent" or change.at_least:
        return None
    return Quantity(change.percent, "percent", signed=True)


def _side(part: Change, value: float | None) -> Cell:
    if part.at_least and value == min(part.old or 0, part.new or 0):
        return Text(
            f"≤ {human(value, part.unit)}", "muted", tip="Not among the largest, which that run kept."
        )
    return value or None


def work_table(work: WorkChanges) -> Table[OperationChange]:
    return Table(
        [
            Column("Operator", code=True, field="name"),
            Column("Types", code=True, field=lambda each: each.dtypes or None),
            Column("Shapes", code=True, field=lambda each: each.shapes or None),
            Column("Where", code=True, field=lambda each: each.place or None),
            Column("Calls before", "count", field="old"),
            Column("Calls now", "count", field="new"),
        ],
        work.operations,
        total_rows=work.changed,
    )
