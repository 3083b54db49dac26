"""What templates/parts/variants.html shows of one group of variants."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import msgspec

from reportgen.collector import stored_facts
from reportgen.core.registry import working_collectors
from reportgen.errors import ReportgenError
from reportgen.judge.causes import cause
from reportgen.judge.variants import Variant, contests, deciding_metric, members
from reportgen.model import Curve, Document, Section, Variants
from reportgen.renderers.svg import Chart
from reportgen.views.changes import work_table
from reportgen.views.kit import Table
from reportgen.views.variants import charts, tables
from reportgen.wording.summary import main_cause
from reportgen.wording.variants import conclusions, reasons


@dataclass(frozen=True)
class VariantsView:
    document: Document
    group: Variants
    anchor: str

    @cached_property
    def variants(self) -> list[Variant]:
        return members(self.document, self.group)

    @property
    def conclusion(self) -> str:
        """Empty where the verdict or an earlier group gives it."""
        told = zip(contests(self.document), conclusions(self.document), strict=True)
        own = next((text for groups, text in told if groups[0] is self.group), "")
        return "" if own in main_cause(self.document) else own

    @property
    def reasons(self) -> list[tuple[str, str]]:
        return reasons(self.variants, self.group)

    @cached_property
    def tables(self) -> dict[str, Table]:
        """By id. A variant's work is numbered by its place after the first."""
        found: dict[str, Table] = {
            "metrics-table": tables.metrics_table(self.variants, differing=True),
            "rest-table": tables.metrics_table(self.variants, differing=False),
            "conditions-table": tables.conditions_table(self.variants),
            "findings-table": tables.findings_table(self.variants),
        }
        for number, variant in enumerate(self.variants[1:], 1):
            changes = self.group.changes.get(variant.section.id)
            if changes and changes.work and changes.work.operations:
                found[f"work-{number}-table"] = work_table(changes.work)
        for number, key in enumerate(self.breakdowns, 1):
            found[f"parts-{number}-table"] = tables.parts_table(self.variants, self.group, key)
        return found

    @cached_property
    def breakdowns(self) -> dict[str, str]:
        """The labels of those with parts that differ, by key. The one that best explains the result is first."""
        name = deciding_metric(self.variants) or ""
        compared = self.group.changes.values()
        causes = (
            cause(changes, each) for each in (name, *self.variants[0].section.metrics) for changes in compared
        )
        labels = {key: found.label for changes in compared for key, found in changes.explanations.items()}
        main = next((found.key for found in causes if found), None)
        return dict(sorted(labels.items(), key=lambda item: item[0] != main))

    def parts_chart(self, key: str) -> Chart | None:
        """Only where the parts add up to a metric. Times that include nested operators do not."""
        adds_up = any(
            each.section.breakdowns[key].explains for each in self.variants if key in each.section.breakdowns
        )
        return charts.parts_chart(self.variants, self.group, key) if adds_up else None

    def overlays(self) -> list[tuple[str, Chart]]:
        return charts.overlays(self.variants, [_curves(variant.section) for variant in self.variants])


def variant_views(document: Document) -> list[VariantsView]:
    views = (VariantsView(document, group, f"_variants-{n}") for n, group in enumerate(document.variants, 1))
    return [view for view in views if len(view.variants) > 1]


def _curves(section: Section) -> Mapping[str, Curve]:
    collector = working_collectors({section.collector}).get(section.collector)
    if collector and collector.overlay and section.data:
        # The section itself says so if its facts cannot be read.
        with suppress(msgspec.ValidationError, ReportgenError):
            return {
                **section.curves,
                **collector.overlay(stored_facts(section, collector.facts, collector.upgrades)),
            }
    return section.curves
