"""What an email says about a report. The plain body and the HTML body are both written from this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from reportgen.core.deltas import amount, copies, from_to, part_movement, relative
from reportgen.core.text import code, one_line
from reportgen.core.units import human
from reportgen.judge import ranking
from reportgen.judge.causes import Cause, cause
from reportgen.judge.variants import members
from reportgen.model import Breakdown, Document, Section, Variants
from reportgen.renderers import palette
from reportgen.renderers.raster import BarRow, Png, bars_png
from reportgen.renderers.trend import OUTCOME_COLOURS
from reportgen.wording import changes, summary
from reportgen.wording.summary import Item, Summary
from reportgen.wording.variants import reasons, text_table

_MOST_CHARTS = 2
_MOST_BARS = 5


class Figure(NamedTuple):
    title: str
    caption: str
    alt: str
    """All that the picture says, for the plain body and for readers that block pictures."""
    png: Png
    lines: Sequence[str] = ()
    """The causes that the picture shows, as text that can be copied and searched."""

    @property
    def content_id(self) -> str:
        return f"{sha256(self.png.content).hexdigest()[:16]}@reportgen.invalid"


class History(NamedTuple):
    """What an archive adds to the email: how long the verdict has been the same, and trends."""

    streak: str = ""
    figures: Sequence[Figure] = ()


class ChangeRow(NamedTuple):
    label: str
    section: str
    old: str
    new: str
    amount: str
    outcome: str
    cause: str


class VariantTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    reasons: list[tuple[str, str]]


@dataclass(frozen=True)
class Content:
    document: Document
    summary: Summary
    first_line: str
    baseline: str
    unlike: list[str]
    budgets: list[Item]
    held: int
    changes: list[ChangeRow]
    findings: list[Item]
    variants: list[VariantTable]
    figures: list[Figure]
    explained: bool
    """Whether the figures show the causes of changes, or else what the sections are made of."""
    history: History


def content_of(document: Document, history: History) -> Content:
    moved = ranking.ranked_changes(document)
    causes = _cause_figures(moved)
    comparison, told = document.comparison, summary.summarise(document)
    return Content(
        document=document,
        summary=told,
        first_line=summary.first_line(document),
        baseline=changes.describe_baseline(comparison.baseline) if comparison else "",
        unlike=[*_changed_work(document), *_unlike(document)],
        budgets=[item for item in summary.budget_items(document) if item.state.tone != "good"],
        held=sum(result.status == "held" for result in document.budgets),
        changes=list(_change_rows(moved)),
        findings=[*summary.other_findings(document, told), *summary.fixed_items(document)],
        variants=[_variant_table(document, group) for group in document.variants],
        figures=causes or _composition_figures(document),
        explained=bool(causes),
        history=history,
    )


def _changed_work(document: Document) -> Iterator[str]:
    for section, work in ranking.changed_work(document):
        yield f"The work of {code(section.id)} changed. {work.summary(4)}"


def _unlike(document: Document) -> Iterator[str]:
    for section_id, each in document.comparison.sections.items() if document.comparison else ():
        for difference in each.unlike:
            yield (
                f"The runs of {code(section_id)} are not alike: {one_line(difference.name, 60)} was "
                f"{code(difference.old)} and is {code(difference.new)}."
            )


def _change_rows(moved: Sequence[ranking.Moved]) -> Iterator[ChangeRow]:
    told = set()
    for each in moved:
        # Several metrics often have one cause, which is said once.
        cause = changes.cause_clause(each.changes, each.name)
        yield ChangeRow(
            each.change.label + (", per step" if each.change.per_step else ""),
            each.section.id,
            *from_to(each.change),
            relative(each.change),
            each.change.outcome,
            "" if (each.section.id, cause) in told else cause,
        )
        told.add((each.section.id, cause))


def _variant_table(document: Document, group: Variants) -> VariantTable:
    variants = members(document, group)
    header, *rows = text_table(variants)
    return VariantTable(group.title, header, rows, reasons(variants, group))


def _cause_figures(moved: Sequence[ranking.Moved]) -> list[Figure]:
    """One chart for each section, of the breakdown that explains its most serious change."""
    causes: dict[str, tuple[Section, Cause]] = {}
    for each in moved:
        if found := cause(each.changes, each.name):
            causes.setdefault(each.section.id, (each.section, found))
    return [_cause_figure(*pair) for pair in list(causes.values())[:_MOST_CHARTS]]


def _cause_figure(section: Section, cause: Cause) -> Figure:
    parts = cause.explanation.parts
    rows = [
        BarRow(
            part.label + copies(part),
            part.new or 0,
            amount(part),
            OUTCOME_COLOURS.get(part.outcome, palette.BLUE),
            part.old or None,
        )
        for part in parts[:_MOST_BARS]
    ]
    # The largest unchanged parts give the scale. They are known only if every changed part is named.
    breakdown = section.breakdowns.get(cause.key)
    if breakdown and all(part.label in breakdown.values or not part.new for part in parts):
        named = {part.label for part in parts}
        rows += [row for row in _largest(breakdown) if row.label not in named]
    rows = rows[:_MOST_BARS]
    notes = [
        "A thin grey bar is the baseline." if any(row.before for row in rows) else "",
        "The blue bars are the largest of the other parts." if len(rows) > len(parts) else "",
    ]
    title = f"{cause.explanation.label} in {code(section.id)}"
    moves = ["{} to {} ".format(*from_to(part)) + part_movement(part) for part in parts[:_MOST_BARS]]
    told = [row._replace(text=move) for row, move in zip(rows, moves, strict=False)]
    lines = [f"{code(row.label, 160)}: {one_line(row.text, 80)}" for row in told]
    return Figure(
        title, " ".join(filter(None, notes)), _alt([*told, *rows[len(told) :]]), bars_png(rows), lines
    )


def _composition_figures(document: Document) -> list[Figure]:
    firsts = [
        (section.id, breakdown)
        for section in document.sections
        if (breakdown := next((each for each in section.breakdowns.values() if each.values), None))
    ]
    return [
        _bars(
            f"{breakdown.label} in {code(section_id)}",
            "The largest parts, per step." if breakdown.steps else "The largest parts.",
            _largest(breakdown),
        )
        for section_id, breakdown in firsts[:_MOST_CHARTS]
    ]


def _largest(breakdown: Breakdown) -> list[BarRow]:
    parts = sorted(breakdown.values.items(), key=lambda part: -part[1])[:_MOST_BARS]
    return [BarRow(name, value, human(value, breakdown.unit)) for name, value in parts]


def _bars(title: str, caption: str, rows: list[BarRow]) -> Figure:
    return Figure(title, caption, _alt(rows), bars_png(rows))


def _alt(rows: list[BarRow]) -> str:
    return "; ".join(f"{one_line(row.label, 80)}: {one_line(row.text, 80)}" for row in rows)
