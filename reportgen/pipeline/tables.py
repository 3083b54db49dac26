"""Finds a report's tables by name. They are those of its page, under the same ids."""

import os
from contextlib import suppress
from functools import partial

from reportgen.core.registry import working_collectors
from reportgen.errors import did_you_mean
from reportgen.model import Document, Section
from reportgen.outputs.templating import environment
from reportgen.views.kit import Detail, Page, Table
from reportgen.views.overview import page_variables
from reportgen.views.records import Records, budget_records, finding_records, metric_records, table_records
from reportgen.views.section import section_body, ui_macros
from reportgen.views.variants.page import variant_views

COMMON_TABLES = ("metrics", "findings", "budgets")
_NO_PICTURES = Detail(zoom_data=False, charts=False)


class Tables:
    """A section of None stands for the report as a whole."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._gathered: dict[str | None, dict[str, Table]] = {}

    def names(self, section_id: str | None) -> list[str]:
        return [*COMMON_TABLES, *self._on_page(self._section(section_id))]

    def get(self, section_id: str | None, name: str) -> Records:
        document, section = self._document, self._section(section_id)
        if name == "metrics":
            return metric_records(document, [section] if section else document.sections)
        if name == "findings":
            return finding_records(document, section)
        if name == "budgets":
            return budget_records(document, section)
        if (table := self._on_page(section).get(name)) is None:
            names = self.names(section_id)
            owner = f'section "{section_id}"' if section else "the report"
            raise KeyError(
                f'{owner} has no table "{name}"{did_you_mean(name, names) or "."} It has {", ".join(names)}'
            )
        return table_records(table)

    def _section(self, section_id: str | None) -> Section | None:
        section = None if section_id is None else self._document.section(section_id)
        if section_id is not None and section is None:
            ids = ", ".join(each.id for each in self._document.sections)
            raise KeyError(f'no section "{section_id}"; there are {ids}')
        return section

    def _on_page(self, section: Section | None) -> dict[str, Table]:
        key = section.id if section else None
        if key not in self._gathered:
            self._gathered[key] = _gather(self._document, section)
        return self._gathered[key]


def _gather(document: Document, section: Section | None) -> dict[str, Table]:
    """A template gives each table its id, so the owner's templates run, with macros that draw no row or chart."""
    jinja, tables = environment(), dict[str, Table]()
    own_prefix = f"{section.id}--" if section else ""

    def note(prefix: str, local_id: str, table: Table, *_: object, **__: object) -> str:
        name = (prefix.removeprefix(own_prefix) + local_id).lstrip("_-")
        if local_id != "_metrics-table":
            tables[f"{name}-table" if name in (*COMMON_TABLES, *tables) else name] = table
        return ""

    def ui_for(prefix: str, **_: object) -> object:
        ui = ui_macros(jinja, prefix, _NO_PICTURES)
        ui.table, ui.chart = partial(note, prefix), lambda *_, **__: ""
        return ui

    variables = page_variables(jinja, _NO_PICTURES) | {"document": document, "ui_for": ui_for}
    if section is None:
        for view in variant_views(document):
            jinja.get_template("parts/variants.html").render(variables, view=view)
        jinja.get_template("parts/provenance.html").render(variables)
        return tables
    collector = working_collectors({section.collector}).get(section.collector)
    # A section that cannot be drawn still has its metrics, findings and changes.
    with suppress(*(() if os.environ.get("REPORTGEN_DEBUG") else (Exception,))):
        section_body(Page(document, section, _NO_PICTURES), collector, jinja, ui_for(own_prefix))
    jinja.get_template("parts/section.html").render(variables, section=section, bodies={section.id: ""})
    return tables
