"""What an email says about a report. The plain body and the HTML body are both written from this."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from reportgen.core.deltas import amount, copies, from_to, labelled, part_movement, relative
from reportgen.core.text import code, one_line
from reportgen.core.units import human
from reportgen.judge import ranking
from reportgen.judge.parts import Cause, cause
from reportgen.model import Breakdown, Document, Section
from reportgen.renderers import palette
from reportgen.renderers.raster import BarRow, Png, bars_png
from reportgen.renderers.trend import OUTCOME_COLOURS
from reportgen.wording import changes
from reportgen.wording.summary import Summary, budget_items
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


class Content:
    """What the bodies need besides the summary."""

    def __init__(self, summary: Summary, history: History) -> None:
        document, causes = summary.document, _cause_figures(summary.moved)
        self.history = history
        self.baseline = changes.describe_baseline(document.comparison.baseline) if document.comparison else ""
        self.unlike = list(_unlike(document))
        self.budgets = [item for item in budget_items(document) if item.state.tone != "good"]
        self.held = len(document.budgets) - len(self.budgets)
        self.changes, self.none_moved = list(_change_rows(summary.moved)), changes.none_moved(document)
        self.findings = [*summary.other_findings, *summary.fixed]
        self.variants = [(group.title, text_table(group), reasons(group)) for group in summary.groups]
        self.figures = causes or _composition_figures(document)
        self.explained = bool(causes)
        """Whether the figures show the causes of changes, or else what the sections are made of."""


def _unlike(document: Document) -> Iterator[str]:
    for section, work in ranking.changed_work(document):
        yield f"The work of {code(section.id)} changed. {work.summary(4)}"
    for section, each in ranking.compared(document):
        for difference in each.unlike:
            yield (
                f"The runs of {code(section.id)} are not alike: {one_line(difference.name, 60)} was "
                f"{code(difference.old)} and is {code(difference.new)}."
            )


def _change_rows(moved: Sequence[ranking.Moved]) -> Iterator[ChangeRow]:
    told = set()
    for each in moved:
        # Several metrics often have one cause, which is said once.
        cause = changes.cause_clause(each.changes, each.name)
        yield ChangeRow(
            labelled(each.change),
            each.section.id,
            *from_to(each.change),
            relative(each.change),
            each.change.outcome,
            "" if (each.section.id, cause) in told else cause,
        )
        told.add((each.section.id, cause))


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
        Figure(
            f"{breakdown.label} in {code(section_id)}",
            "The largest parts, per step." if breakdown.steps else "The largest parts.",
            _alt(_largest(breakdown)),
            bars_png(_largest(breakdown)),
        )
        for section_id, breakdown in firsts[:_MOST_CHARTS]
    ]


def _largest(breakdown: Breakdown) -> list[BarRow]:
    parts = sorted(breakdown.values.items(), key=lambda part: -part[1])[:_MOST_BARS]
    return [BarRow(name, value, human(value, breakdown.unit)) for name, value in parts]


def _alt(rows: list[BarRow]) -> str:
    return "; ".join(f"{one_line(row.label, 80)}: {one_line(row.text, 80)}" for row in rows)
