"""What each section measured and found, in its collector's words."""

from typing import NamedTuple

from reportgen.collector import Brief
from reportgen.core import deltas
from reportgen.core.registry import from_facts
from reportgen.core.text import one_line
from reportgen.judge.variants import variant_ids
from reportgen.model import Change, Document, Metric, Section

_FEWEST_FIGURES = 4
_MOST_FIGURES_IN_TEXT = 8


class Figure(NamedTuple):
    label: str
    metric: Metric
    change: Change | None

    @property
    def text(self) -> str:
        moved = f" ({deltas.brief(self.change)})" if self.change else ""
        return one_line(f"{self.label} {deltas.shown(self.metric)}{moved}", 120)


class Measured(NamedTuple):
    section: Section
    brief: Brief
    figures: list[Figure]

    @property
    def line(self) -> str:
        """`NVIDIA H100 · Step time 65.4 ms · MFU 21%`."""
        figures = [figure.text for figure in self.figures[:_MOST_FIGURES_IN_TEXT]]
        return " · ".join(filter(None, [one_line(self.brief.subject, 120), *figures]))


def measured(document: Document) -> list[Measured]:
    """Variants are left out, because their table has the same figures."""
    found, variants = [], variant_ids(document)
    for section in document.sections:
        if section.metrics and section.id not in variants:
            brief = from_facts(section, lambda collector: collector.brief) or Brief()
            changes = document.changes(section.id)
            names = [name for name in brief.metrics if name in section.metrics] or _key_metrics(section)
            figures = [
                Figure(metric.label or name, metric, changes.metrics.get(name) if changes else None)
                for name in names
                for metric in [section.metrics[name]]
            ]
            found.append(Measured(section, brief, figures))
    return found


def _key_metrics(section: Section) -> list[str]:
    """Those that the collector marks, and others where few of them could be measured."""
    marked = [name for name, metric in section.metrics.items() if metric.key]
    others = [name for name, metric in section.metrics.items() if not metric.key]
    return marked + others[: max(0, _FEWEST_FIGURES - len(marked))]
