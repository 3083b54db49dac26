"""What a build or a diff prints: the summary, changes, budgets, findings, the verdict and where the report is.

No line starts with text from an input, so that a CI runner cannot mistake such text for a command.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from reportgen.core.deltas import a_step, amount, brief, copies, from_to, movement, presence, relative
from reportgen.core.text import one_line
from reportgen.core.units import counted, human
from reportgen.judge.baseline import WORK
from reportgen.judge.ranking import changed_work, news
from reportgen.model import Change
from reportgen.wording.changes import cause_clause, describe_baseline, steps_note
from reportgen.wording.summary import Item, State, Summary, budget_items
from reportgen.wording.variants import reasons, text_table

_MOST_LINES = 10
_MOST_CHANGES = 3
_MOST_PARTS = 6
_COLOURS = {"error": "red", "worse": "red", "warning": "yellow", "good": "green", "better": "green"}
_WIDTH = 7


def print_verdict(summary: Summary, output: Path | None, size_bytes: int, *, changes: bool = True) -> None:
    document = summary.document
    click.echo(one_line(f"Summary: {summary.lead} {summary.aside}".rstrip(), 900))
    _print_items(
        [Item(State("In", "info"), each.line, section=each.section.id) for each in summary.measured], 600
    )
    _print_items(summary.to_do, with_remedies=True)
    _print_variants(summary)
    items = summary.other_findings
    _print_items([item for item in items if not item.source], 2000)
    if not any(result.failed and result.budget.metric == WORK for result in document.budgets):
        lines = [(each.id, line) for each, work in changed_work(document) for line in work.sentences]
        _print_items([Item(State("Work", "info"), line, section=section_id) for section_id, line in lines])
    if changes:
        _print_items(_moved(summary), most=_MOST_CHANGES)
    budgets = [item for item in budget_items(document) if item.state.tone != "good"]
    _print_items([Item(item.state, f"{item.message} {item.remedy}") for item in budgets], 1000)
    _print_items([item for item in items if item.source and not item.accepted_because])
    _print_items(summary.fixed, most=_MOST_CHANGES)
    click.echo(f"{_styled(summary.state.word.upper(), summary.state.tone, 0)}: {summary.tally}")
    if output:
        place, here = output.resolve(), Path.cwd().resolve()
        shown = place.relative_to(here) if place.is_relative_to(here) else place
        click.echo(f"Report: {one_line(str(shown))} ({human(size_bytes, 'bytes')})")


def _print_variants(summary: Summary) -> None:
    for conclusion in summary.other_conclusions:
        click.echo(one_line(f"Variants: {conclusion}"))
    for group in summary.groups:
        rows = [[one_line(cell, 48) for cell in row] for row in text_table(group)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("| " + "   ".join(map(str.ljust, row, widths)).rstrip())
        for label, reason in reasons(group):
            click.echo(one_line(f"In {label}: {reason}"))
        click.echo()


def _moved(summary: Summary) -> list[Item]:
    """The metrics that got worse or may have, except those that a broken budget already reports."""
    told = {result.budget.key for result in summary.document.budgets if result.failed}
    worse = [moved for moved in summary.notable if moved.change.outcome == "worse"]
    return [
        Item(
            State("Worse", "error") if change.outcome == "worse" else State("Changed", "warning"),
            f"{change.label} {movement(change)}. {cause_clause(changes, name)}",
            section=section.id,
        )
        for section, changes, name, change in [*worse[:2], *news(summary.document), *worse[2:]]
        if f"{section.id}.{name}" not in told
    ]


def print_comparison(summary: Summary) -> None:
    comparison = summary.document.comparison
    assert comparison
    click.echo(f"Against {describe_baseline(comparison.baseline)}\n")
    for section_id, changes in comparison.sections.items():
        listed = [moved.change for moved in summary.moved if moved.changes is changes]
        listed += [change for change in changes.metrics.values() if change.outcome in ("unknown", "noise")]
        same = counted(len(changes.metrics) - len(listed), "metric")
        click.echo(f"Section {one_line(section_id)}: {same} unchanged. {steps_note(changes)}".rstrip())
        _print_changes([(change, brief(change).removesuffix(", within noise")) for change in listed])
        for explanation in changes.explanations.values():
            parts = explanation.parts[:_MOST_PARTS]
            click.echo(
                f"  Parts: {one_line(explanation.label, 200)} ({len(parts)} of {explanation.moved:,} that moved)"
            )
            _print_changes([(part, _part_remark(part)) for part in parts])
        click.echo()


def _part_remark(part: Change) -> str:
    how = presence(part) or ("at least" if part.at_least else relative(part))
    return f"{amount(part)}{a_step(part)} ({how})"


def _print_changes(rows: Sequence[tuple[Change, str]]) -> None:
    cells = [[one_line(text, 100) for text in (*from_to(change), remark)] for change, remark in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for (change, _), (old, new, remark) in zip(rows, cells, strict=True):
        figures = f"{old:>{widths[0]}} → {new:<{widths[1]}}  {remark:<{widths[2]}}"
        click.echo(
            f"    {_styled(change.outcome, change.outcome)} {figures}  {one_line(change.label, 70)}{copies(change)}"
        )


def _print_items(
    items: Sequence[Item], longest: int = 400, most: int = _MOST_LINES, *, with_remedies: bool = False
) -> None:
    for item in items[:most]:
        where = f"{one_line(item.section)}: " if item.section else ""
        source = f" [{one_line(', '.join(filter(None, [item.source, item.history])))}]" if item.source else ""
        word = _styled(item.state.word.lower(), item.state.tone)
        click.echo(f"{word} {where}{one_line(item.message.rstrip(), longest)}{source}")
        if with_remedies and item.remedy:
            click.echo(f"{'':{_WIDTH}} What to do: {one_line(item.remedy, longest)}")
        if item.line:
            click.echo(f"{'':{_WIDTH}} Write: {one_line(f'{item.line} {item.place}'.rstrip(), longest)}")
    if len(items) > most:
        click.echo(f"{'':{_WIDTH}} and {len(items) - most:,} more in the report")


def _styled(word: str, tone: str, width: int = _WIDTH) -> str:
    text = word.ljust(width)
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=_COLOURS.get(tone), bold=True)
