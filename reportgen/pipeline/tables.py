"""Finds a report's tables by name. They are those of its page, under the same ids."""

import os
from collections.abc import Mapping
from contextlib import suppress

from reportgen.core.registry import working_collectors
from reportgen.errors import did_you_mean
from reportgen.model import Document, Section
from reportgen.views import changes
from reportgen.views.kit import Detail, Page, Table
from reportgen.views.overview import inputs_table
from reportgen.views.records import Records, budget_records, finding_records, metric_records, table_records
from reportgen.views.section import section_tables
from reportgen.views.variants import variant_views
from reportgen.wording.summary import Summary

COMMON_TABLES = ("metrics", "findings", "budgets")
_NO_PICTURES = Detail(zoom_data=False, table_rows=0, charts=False)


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
            found = _of_section(self._document, section) if section else _of_report(self._document)
            self._gathered[key] = _by_name(found)
        return self._gathered[key]


def _of_report(document: Document) -> dict[str, Table]:
    views = variant_views(Summary(document))
    found = {f"{view.anchor}--{name}": table for view in views for name, table in view.tables.items()}
    return found | {"inputs": inputs_table(document)}


def _of_section(document: Document, section: Section) -> dict[str, Table]:
    collector = working_collectors({section.collector}).get(section.collector)
    page, found = Page(document, section, _NO_PICTURES), {}
    # A section that cannot be drawn still has its metrics, findings and changes.
    with suppress(*(() if os.environ.get("REPORTGEN_DEBUG") else (Exception,))):
        if collector and section.status == "ok" and not section.shed:
            found = section_tables(page, collector)
    return found | changes.tables(document, section)


def _by_name(by_id: Mapping[str, Table]) -> dict[str, Table]:
    """A name is the id without its leading underscore, and with `-table` where that is taken."""
    tables: dict[str, Table] = {}
    for table_id, table in by_id.items():
        name = table_id.lstrip("_-")
        tables[f"{name}-table" if name in (*COMMON_TABLES, *tables) else name] = table
    return tables
