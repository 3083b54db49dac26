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


def ui_macros(jinja: Environment, prefix: str, detail: Detail, findings: Sequence[Finding] = ()) -> Any:
    """The macros of templates/ui.html, with `prefix` before every id that they write."""
    variables = {
        "prefix": prefix,
        "detail": detail,
        "shown_rows": shown_rows,
        "evidence": Evidence(prefix, findings),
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
    variables = collector.view(facts, page) if collector.view else {}
    if isinstance(collector.template, Path):
        template = jinja.from_string(decode_text(collector.template.read_bytes()))
    else:
        template = jinja.get_template(str(collector.template))
    return Markup(template.render({"facts": facts, "page": page, "ui": ui, **variables}))
