"""Puts findings, budgets and changes in the order in which a reader should see them."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.model import (
    SEVERITIES,
    BudgetResult,
    Change,
    Document,
    Finding,
    Section,
    SectionChanges,
    WorkChanges,
)

_OUTCOMES = ("worse", "better", "changed")
_FAILING = {"error": ("error",), "warning": ("error", "warning"), "never": ()}
_LARGE_PERCENT = 5
NOTABLE_PERCENT = 0.5
"""A smaller change is listed, but is no headline."""


class Moved(NamedTuple):
    section: Section
    changes: SectionChanges
    name: str
    change: Change


class Located(NamedTuple):
    section: Section | None
    finding: Finding


def compared(document: Document) -> Iterator[tuple[Section, SectionChanges]]:
    return ((each, changes) for each in document.sections if (changes := document.changes(each.id)))


def metric_moves(document: Document) -> Iterator[Moved]:
    """Every metric of the compared sections, whether it moved or not."""
    for section, changes in compared(document):
        yield from (Moved(section, changes, *named) for named in changes.metrics.items())


def ranked_findings(document: Document) -> list[Located]:
    """The gravest first and new before old; then notes on completeness, and the accepted last.

    Sections take turns, so that none hides another.
    """
    groups = [(None, document.findings), *((section, section.findings) for section in document.sections)]
    ranked = []
    for section, findings in groups:
        turns: Counter[tuple[str, bool]] = Counter()
        for finding in findings:
            turns[kind := (finding.severity, finding.stands_apart)] += 1
            rank = (
                finding.ignored is not None,
                finding.stands_apart,
                SEVERITIES.index(finding.severity),
                finding.history == "persisting",
                turns[kind],
            )
            ranked.append((rank, Located(section, finding)))
    return [located for _, located in sorted(ranked, key=lambda pair: pair[0])]


def failing_findings(document: Document) -> list[Located]:
    return [
        located
        for located in ranked_findings(document)
        if located.finding.ignored is None and located.finding.severity in _FAILING[document.fail_on]
    ]


def fixed_findings(document: Document) -> list[Located]:
    return [Located(section, finding) for section, changes in compared(document) for finding in changes.fixed]


def ranked_budgets(document: Document) -> list[BudgetResult]:
    order = ("broken", "unmeasured", "skipped", "held")
    return sorted(document.budgets, key=lambda result: order.index(result.status))


def ranked_changes(document: Document, only: Section | None = None) -> list[Moved]:
    """The metrics that moved beyond their noise, worse before better. A card's metrics lead, and among large
    moves the order on the card decides, as the collector knows which matters most."""
    budgeted = {(result.budget.section, result.budget.metric) for result in document.budgets if result.failed}
    sections = (only,) if only else document.sections
    on_card = {
        (section.id, name): place
        for section in sections
        for place, name in enumerate(name for name, metric in section.metrics.items() if metric.key)
    }

    def rank(moved: Moved) -> tuple[bool, int, bool, bool, float, float]:
        key = moved.section.id, moved.name
        size = math.inf if moved.change.percent is None else abs(moved.change.percent)
        return (
            not is_notable(moved.change) and key not in budgeted,
            _OUTCOMES.index(moved.change.outcome),
            key not in budgeted,
            key not in on_card,
            on_card.get(key, math.inf) if size >= _LARGE_PERCENT else math.inf,
            -size,
        )

    moves = metric_moves(replace(document, sections=sections))
    return sorted((each for each in moves if each.change.moved), key=rank)


def is_notable(change: Change) -> bool:
    return change.percent is None or abs(change.percent) >= NOTABLE_PERCENT


def is_news(section: Section, change: Change) -> bool:
    """A change that is not known to be for the worse, and that must be said all the same.

    That is a metric that is gone, or one of the user's own that moved and has no direction.
    """
    moved = change.outcome == "changed" and section.names_from_input and is_notable(change)
    return moved or change.new is None


def news(document: Document) -> list[Moved]:
    """What is gone comes first, and then the largest change."""
    return sorted(
        (each for each in metric_moves(document) if is_news(each.section, each.change)),
        key=lambda each: (each.change.new is not None, -abs(each.change.percent or math.inf)),
    )


def changed_work(document: Document) -> list[tuple[Section, WorkChanges]]:
    return [(section, each.work) for section, each in compared(document) if each.work and not each.work.same]
