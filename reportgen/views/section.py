"""Draws one section's body from its stored facts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from reportgen.collector import Collector, stored_facts
from reportgen.core.decoding import decode_text
from reportgen.errors import ReportgenError
from reportgen.model import Finding
from reportgen.outputs.assets import missing_files
from reportgen.views.evidence import Evidence
from reportgen.views.kit import Detail, Page
from reportgen.views.tables import shown_rows


class Outline:
    """What the rest of the page needs to know of a section. templates/ui.html notes it while it draws."""

    def __init__(self, prefix: str = "", findings: Sequence[Finding] = (), *, leads: bool = False) -> None:
        """The picture of the section that `leads` moves to the first screen."""
        self.evidence = Evidence(prefix, findings)
        self.headings: list[tuple[str, str]] = []
        """The id and title of each block."""
        self.wants_picture = leads
        self.picture = Markup()

    def heading(self, local_id: str, title: str) -> str:
        self.headings.append((self.evidence.anchor(local_id), title))
        return self.headings[-1][0]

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


def section_body(page: Page, collector: Collector[Any, Any] | None, jinja: Environment, ui: Any) -> Markup:
    section = page.section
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
    if isinstance(collector.template, Path):
        template = jinja.from_string(decode_text(collector.template.read_bytes()))
    else:
        template = jinja.get_template(str(collector.template))
    return Markup(template.render({"facts": facts, "page": page, "ui": ui, **variables}))
