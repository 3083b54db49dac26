"""The tables that every report has, whatever its collectors."""

from typing import NamedTuple

from jinja2 import Environment

from reportgen.core import deltas
from reportgen.judge import ranking
from reportgen.judge.variants import variant_ids
from reportgen.model import Document, Input, Section
from reportgen.views import changes
from reportgen.views.kit import Cell, Column, Detail, Table, Text
from reportgen.views.section import ui_macros
from reportgen.views.variants import variant_views
from reportgen.wording import changes as change_sentences
from reportgen.wording import summary

_MOST_INPUTS = 50


def page_variables(jinja: Environment, detail: Detail, told: summary.Summary) -> dict[str, object]:
    """For templates/parts/. Macros that are asked for `whole` ignore `max_size`, which never sheds metrics."""
    return {
        "ui_for": lambda prefix, whole=False: ui_macros(jinja, prefix, Detail() if whole else detail),
        "told": told,
        "summary": summary,
        "ranking": ranking,
        "deltas": deltas,
        "sentences": change_sentences,
        "compared": changes,
        "variant_views": variant_views,
        "variant_ids": variant_ids,
        "metrics_table": metrics_table,
        "inputs_table": inputs_table,
        "provenance_facts": provenance_facts,
    }


def metrics_table(document: Document, section: Section) -> Table[str]:
    metrics, compared = section.metrics, document.changes(section.id)

    def value(name: str) -> Cell:
        return changes.bounded_figure(metrics[name].value, metrics[name].unit, metrics[name].only)

    def before(name: str) -> Cell:
        change = compared.metrics.get(name) if compared else None
        is_plain = change and not (change.per_step or change.per_rank)
        return (
            changes.bounded_figure(change.old, change.unit, change.old_only) if change and is_plain else None
        )

    def moved(name: str) -> Cell:
        return changes.brief_cell(compared.metrics[name]) if compared and name in compared.metrics else None

    def meaning(name: str) -> str:
        because = metrics[name].only_because
        return (
            f"{metrics[name].help} It is only a bound, because {because}." if because else metrics[name].help
        )

    return Table(
        [
            Column("Metric", field=lambda name: metrics[name].label or name),
            Column("Value", "", field=value),
            Column("Baseline", "", field=before, optional=not compared),
            Column("Change", "", field=moved, optional=not compared),
            Column("Meaning", field=meaning),
            Column("Name in budgets", code=True, field=lambda name: Text(f"{section.id}.{name}", "muted")),
        ],
        list(metrics),
    )


class _File(NamedTuple):
    section: str
    input: Input


def inputs_table(document: Document) -> Table[_File]:
    unread = "unknown: the file could not be read"
    return Table(
        [
            Column("Section", field="section"),
            Column("File", code=True, field="input.path"),
            Column("Size", "bytes", field="input.bytes"),
            Column("SHA-256", code=True, field=lambda file: Text(file.input.sha256 or unread, "muted")),
        ],
        [_File(section.id, file) for section in document.sections for file in section.inputs[:_MOST_INPUTS]],
        total_rows=sum(len(section.inputs) for section in document.sections),
        empty="No file was read.",
    )


def provenance_facts(document: Document) -> list[tuple[str, str]]:
    facts = {
        "Built": document.created,
        "Generator": document.generator,
        **document.provenance.versions,
        "Series": document.series,
        "Commit": document.commit,
        "CI run": document.provenance.ci_run,
    }
    return [(label, value) for label, value in facts.items() if value]
