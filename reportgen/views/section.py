"""Draws one section's body from its stored facts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from reportgen.collector import Collector, stored_facts
from reportgen.errors import ReportgenError
from reportgen.model import Finding
from reportgen.outputs.assets import missing_files, template_of
from reportgen.outputs.templating import environment
from reportgen.views.evidence import Evidence
from reportgen.views.kit import Detail, Page, Table
from reportgen.views.tables import shown_rows


class Outline:
    """What the rest of the page needs to know of a section. templates/ui.html notes it while it draws."""

    def __init__(self, prefix: str = "", findings: Sequence[Finding] = (), *, leads: bool = False) -> None:
        """The picture of the section that `leads` moves to the first screen."""
        self.evidence = Evidence(prefix, findings)
        self.headings: list[tuple[str, str]] = []
        """The id and title of each block."""
        self.tables: dict[str, Table] = {}
        """By id: those of the view, and those that a template brings itself."""
        self.wants_picture = leads
        self.picture = Markup()

    def heading(self, local_id: str, title: str) -> str:
        self.headings.append((self.evidence.anchor(local_id), title))
        return self.headings[-1][0]

    def table(self, local_id: str, own: Table | None) -> Table | None:
        if own:
            self.tables[local_id] = own
        return self.tables.get(local_id)

    def take(self, picture: Markup) -> str:
        self.picture, self.wants_picture = picture, False
        return ""


def ui_macros(jinja: Environment, prefix: str, detail: Detail, outline: Outline | None = None) -> Any:
    """The macros of templates/ui.html, with `prefix` before every id that they write."""
    outline = outline or Outline(prefix)
    variables = {
        "prefix": prefix,
        "detail": detail,
        "shown_rows": shown_rows,
        "outline": outline,
        "evidence": outline.evidence,
    }
    return jinja.get_template("ui.html").make_module(variables)


def section_body(
    page: Page, collector: Collector[Any, Any] | None, jinja: Environment, outline: Outline
) -> Markup:
    section, ui = page.section, ui_macros(jinja, page.anchor(""), page.detail, outline)
    if section.status == "failed" or (collector and not collector.template):
        return Markup()
    if collector is None:
        return Markup(
            ui.note(
                f"Its charts and tables need the collector `{section.collector}`, which is not installed."
            )
        )
    if not page.detail.bodies or section.shed:
        return Markup(ui.note("Its charts and tables were left out to fit `max_size`."))
    if problem := next(missing_files(collector), None):
        raise ReportgenError(problem)
    facts = stored_facts(section, collector.facts, collector.upgrades)
    if collector.brief:
        collector.brief(facts)  # The summary does without one that fails, so its fault is reported here.
    variables = collector.view(facts, page) if collector.view else {}
    outline.tables = _tables_among(variables)
    shared = {"facts": facts, "page": page, "ui": ui, "tables": outline.tables}
    return Markup(template_of(collector, jinja).render(shared | dict(variables)))


def section_tables(page: Page, collector: Collector[Any, Any]) -> dict[str, Table]:
    """By id. Only a plug-in's own template has to run, because it may give a table an id of its own."""
    if isinstance(collector.template, Path):
        section_body(page, collector, environment(), outline := Outline())
        return outline.tables
    facts = stored_facts(page.section, collector.facts, collector.upgrades)
    return _tables_among(collector.view(facts, page)) if collector.view else {}


def _tables_among(variables: Mapping[str, object]) -> dict[str, Table]:
    """A table's id is the key under which its view gives it."""
    return {name: value for name, value in variables.items() if isinstance(value, Table)}
