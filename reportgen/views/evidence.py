"""Finds the rows and marks that a section's findings name, while templates/ui.html draws the section."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from reportgen.model import Finding
from reportgen.renderers.rings import Ring, ringed
from reportgen.renderers.svg import Area, Chart
from reportgen.views.kit import Table, row_names

_MOST_MARKED_ROWS = 20


def evidence_id(prefix: str, index: int) -> str:
    """The id of the mark on the thing that a section's finding names."""
    return f"{prefix}_f{index + 1}"


class Lead(NamedTuple):
    """A finding, at the place that shows it."""

    id: str
    """Empty where an earlier row is the one that its link leads to."""
    severity: str
    subject: str
    names: Sequence[str]
    figure: str
    message: str
    is_own: bool = False
    """`subject` and `figure` are those of the ringed bar."""
    alike: int = 1
    """How many equal marks it stands for. At 0 it shows only while a link leads to it."""


class RingedChart(NamedTuple):
    svg: Markup
    narrow: Markup | None
    leads: list[Lead]


class Evidence:
    """Each finding goes to the first table or chart that lies within its `evidence` and has what it names."""

    def __init__(self, prefix: str = "", findings: Sequence[Finding] = ()) -> None:
        self._prefix = prefix
        self._marks = {finding: evidence_id(prefix, index) for index, finding in enumerate(findings)}
        self._drawn: set[str] = set()
        self._targets = {finding.evidence for finding in findings}
        self._open: list[str] = []
        self._reached: set[str] = set()
        self._waiting = [
            (finding.evidence, _lead(evidence_id(prefix, index), finding))
            for index, finding in enumerate(findings)
            if finding.evidence and not finding.stands_for
        ]

    def anchor(self, local_id: str) -> str:
        """The id of an element that is being drawn."""
        self._drawn.add(self._prefix + local_id)
        return self._prefix + local_id

    def link(self, finding: Finding) -> str | None:
        """Detail can be capped or shed. Then the link leads to the nearest thing that was drawn."""
        nearest = (self._marks.get(finding), self._prefix + finding.evidence)
        return next((each for each in nearest if each in self._drawn), None)

    def enter(self, local_id: str) -> str:
        """Called before the content of a block or fold is drawn, as `leave` is after it."""
        self._open.append(local_id)
        self._visit(local_id)
        return ""

    def leave(self) -> str:
        self._open.pop()
        return ""

    def is_in(self, local_id: str) -> bool:
        """Whether a link leads to this fold or into it. Ask after its content is drawn."""
        return local_id in self._reached

    def in_table(self, local_id: str, table: Table) -> dict[int, list[Lead]]:
        """By the row's index. The rows that have the most of a finding's names are marked."""
        leads = self._within(local_id)
        names = [row_names(table, index) for index in range(len(table.rows))] if leads else []
        marked: dict[int, list[Lead]] = {}
        for lead in leads:
            for row, shown in _marked_rows(lead, names).items():
                marked.setdefault(row, []).append(shown)
                self._place(lead)
        return {row: _counted(each) for row, each in marked.items()}

    def in_chart(self, local_id: str, chart: Chart) -> RingedChart:
        leads = [lead for lead in self._within(local_id) if chart.locate(lead.names)]
        for lead in leads:
            self._place(lead)
        leads = [_as_drawn(lead, chart.locate(lead.names)[0]) for lead in leads]

        def with_rings(layout: Chart) -> Markup:
            # A chart without zoom has its values written on it, and a label would cover them.
            rings = [
                Ring(number, layout.locate(lead.names), lead.figure if chart.zooms else "")
                for number, lead in enumerate(leads, 1)
            ]
            return ringed(layout.svg, rings) if rings else layout.svg

        return RingedChart(with_rings(chart), with_rings(chart.narrow) if chart.narrow else None, leads)

    def at(self, local_id: str, names: Iterable[str] | None) -> list[Lead]:
        """For markup of a template's own: the findings that name one of `names`, or with None all."""
        self.anchor(local_id)
        known = None if names is None else set(names)
        leads = [lead for lead in self._within(local_id) if known is None or known.intersection(lead.names)]
        for lead in leads:
            self._place(lead)
        return leads

    def _visit(self, local_id: str) -> None:
        if local_id in self._targets:
            self._reached.update(self._open)

    def _within(self, local_id: str) -> list[Lead]:
        self._visit(local_id)
        return [lead for target, lead in self._waiting if target == local_id or target in self._open]

    def _place(self, lead: Lead) -> None:
        self._drawn.add(lead.id)
        self._reached.update(self._open)
        self._waiting = [each for each in self._waiting if each[1] is not lead]


def _as_drawn(lead: Lead, area: Area) -> Lead:
    """A finding's figure can be a sum over many bars, and must not pass for that of the one in the ring."""
    return lead._replace(subject=area.name, figure=area.value, is_own=True) if area.name else lead


def _counted(leads: Sequence[Lead]) -> list[Lead]:
    """Of the marks that look alike in one row, the first stands for all."""
    looks = [(lead.severity, lead.figure) if lead.id else None for lead in leads]
    return [
        lead._replace(alike=looks.count(look) if looks.index(look) == place else 0)
        for place, (lead, look) in enumerate(zip(leads, looks, strict=True))
    ]


def _marked_rows(lead: Lead, names: Sequence[set[str]]) -> dict[int, Lead]:
    """The link leads to the row of the finding's first name, and only that row shows the figure."""
    shared = [frozenset(row.intersection(lead.names)) for row in names]
    if not (most := max(map(len, shared), default=0)):
        return {}
    rows = [index for index, each in enumerate(shared) if len(each) == most][:_MOST_MARKED_ROWS]
    first = min(rows, key=lambda row: [name not in shared[row] for name in lead.names])
    # Where rows share the name, the figure must not pass for the first row's own.
    is_total = lead.figure and sum(shared[row] == shared[first] for row in rows) > 1
    shown = lead._replace(figure=f"{lead.figure} in all") if is_total else lead
    return {row: shown if row == first else lead._replace(id="") for row in rows}


def _lead(anchor: str, finding: Finding) -> Lead:
    names = finding.about or (finding.subject,)
    return Lead(anchor, finding.severity, finding.subject, names, finding.figure, finding.message)
