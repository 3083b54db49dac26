"""From a document to its page, within a size if one is set."""

import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jinja2 import TemplateSyntaxError
from markupsafe import Markup
from msgspec.structs import replace

from reportgen.core.garbage import no_cycle_search
from reportgen.core.registry import working_collectors
from reportgen.core.text import one_line
from reportgen.core.units import human
from reportgen.errors import ReportgenError, UsageError
from reportgen.judge.ranking import failing_findings
from reportgen.model import Document, Finding, Work
from reportgen.outputs.assets import page_head
from reportgen.outputs.templating import environment
from reportgen.views.kit import Detail, Page
from reportgen.views.overview import page_variables
from reportgen.views.section import Outline, section_body, ui_macros
from reportgen.wording.summary import Summary, leading_section

# What `max_size` gives up, in order. Each step keeps the losses of those before it.
_SHEDDING = (
    ("zooming to single bars", Detail(zoom_data=False)),
    ("table rows after the 20th", Detail(zoom_data=False, table_rows=20)),
    ("charts", Detail(zoom_data=False, table_rows=20, charts=False)),
    ("the sections' tables", Detail(zoom_data=False, table_rows=20, charts=False, bodies=False)),
)


class Drawn(NamedTuple):
    summary: Summary
    html: str

    @property
    def document(self) -> Document:
        """As it is embedded in the page."""
        return self.summary.document


def draw_within(document: Document, max_size: int | None = None, templates: Path | None = None) -> Drawn:
    for candidate, detail, shed in _ever_smaller(document):
        drawn = _draw(candidate, detail, shed, templates)
        if max_size is None or (size := len(drawn.html.encode("utf-8"))) <= max_size:
            return drawn
    too_large = Finding(
        "warning",
        "report.too_large",
        "max_size",
        f"With only its metrics and findings this report takes about {human(size, 'bytes')}, "
        f"more than `max_size` ({human(max_size, 'bytes')}).",
        "Raise `max_size`, or split the sections over several reports.",
    )
    return _draw(_with_finding(candidate, too_large), detail, shed, templates)


def draw_again(stored: Document) -> str:
    """The page of a run that was judged earlier. What cannot be drawn is said in its place, and changes nothing."""
    return _draw(stored, Detail(), [], None, is_stored=True).html


def _ever_smaller(document: Document) -> Iterator[tuple[Document, Detail, list[str]]]:
    shed: list[str] = []
    yield document, Detail(), shed
    for loss, detail in _SHEDDING:
        shed = [*shed, loss]
        yield document, detail, shed
    yield _without_facts(document), detail, [*shed, "the embedded facts that they are drawn from"]


def _without_facts(document: Document) -> Document:
    sections = tuple(
        replace(section, data={}, curves={}, work=_unlisted(section.work), shed=section.status == "ok")
        for section in document.sections
    )
    if comparison := document.comparison:
        changes = {name: replace(each, curves={}) for name, each in comparison.sections.items()}
        comparison = replace(comparison, sections=changes)
    return replace(document, sections=sections, comparison=comparison)


def _unlisted(work: Work | None) -> Work | None:
    """Its digests still tell whether the next run does the same."""
    return replace(work, operations=(), complete=False) if work else None


def _with_finding(document: Document, finding: Finding) -> Document:
    """The verdict has to count a finding that arose after judging."""
    document = replace(document, findings=(*document.findings, finding))
    return replace(document, verdict="fail") if failing_findings(document) else document


@no_cycle_search()
def _draw(
    document: Document, detail: Detail, shed: list[str], templates: Path | None, *, is_stored: bool = False
) -> Drawn:
    jinja = environment([templates] if templates else [])
    collectors = working_collectors(kinds := {section.collector for section in document.sections})
    bodies, outlines, leading = dict[str, Markup](), dict[str, Outline](), leading_section(document)
    for section in document.sections:
        page = Page(document, section, detail)
        try:
            outlines[section.id] = Outline(page.anchor(""), section.findings, leads=section is leading)
            bodies[section.id] = section_body(
                page, collectors.get(section.collector), jinja, outlines[section.id]
            )
        except Exception as error:
            if os.environ.get("REPORTGEN_DEBUG"):
                raise
            # One view's fault, or an override's, costs that section's pictures and not the report.
            bodies[section.id], outlines[section.id] = Markup(), Outline()
            message = (
                f"The charts and tables of section `{section.id}` could not be drawn: {_explain(error)}."
            )
            remedy = "Its metrics and findings are whole. Set REPORTGEN_DEBUG=1 for a traceback."
            if is_stored:
                bodies[section.id] = ui_macros(jinja, "", detail).note(f"{message} {remedy}", "warning")
            else:
                fault = Finding("error", "report.not_drawn", section.id, message, remedy)
                document = _with_finding(document, fault)
    summary = Summary(document)
    variables = page_variables(jinja, detail, summary) | page_head(kinds, document.branding.accent)
    try:
        report = jinja.get_template("report.html")
        return Drawn(
            summary, report.render(variables, document=document, bodies=bodies, outlines=outlines, shed=shed)
        )
    except Exception as error:
        if not templates:
            raise
        remedy = "check the config's templates. If one is a copy from an earlier version, copy it again"
        raise UsageError(f"the page could not be drawn: {_explain(error)}; {remedy}") from error


def _explain(error: Exception) -> str:
    if isinstance(error, ReportgenError):
        return one_line(str(error), 300)
    if isinstance(error, TemplateSyntaxError):
        return one_line(f"{error.name or 'its template'}:{error.lineno}: {error.message}", 300)
    # Jinja gives a template's own file and line to the frames that run it.
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".html")
    ]
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: " if frames else ""
    return one_line(f"{place}{type(error).__name__}: {error}", 300)
