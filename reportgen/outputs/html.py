"""Assembles the one file: the answer, the sections' bodies, provenance and the embedded document."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from reportgen.judge.ranking import ranked_findings
from reportgen.model import Document, Finding, Section
from reportgen.outputs.assets import scripts, style_sheet
from reportgen.wording.summary import headline, key_metrics

# Both come from templates/ui.html. Text from an input cannot look like them, as its < and " are escaped.
_HEADING = re.compile(
    r'<section class="block" id="([^"]+)">\s*(?:<details[^>]*>\s*<summary>\s*)?<h3>([^<]*)</h3>'
)
_ID = re.compile(r' id="([^"]+)"')


def evidence_id(prefix: str, index: int) -> str:
    """The id of the mark on the thing that a section's finding names."""
    return f"{prefix}_f{index + 1}"


def page_head(features: Iterable[str] = (), accent: str | None = None) -> dict[str, Any]:
    """The variables of templates/base.html."""
    features = tuple(features)
    code = scripts(features)
    digests = (b64encode(sha256(each.encode("utf-8")).digest()).decode("ascii") for each in code)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    policy = (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return {
        "policy": Markup(policy),
        "style": style_sheet(features, accent),
        "scripts": list(map(Markup, code)),
    }


def render_page(
    document: Document,
    bodies: Mapping[str, Markup],
    jinja: Environment,
    variables: Mapping[str, object],
) -> str:
    """`variables` are what the views add for the page's own templates."""
    anchors = {anchor for body in bodies.values() for anchor in _ID.findall(body)}

    def evidence(section: Section, finding: Finding) -> str:
        """Detail can be capped or shed. Then the link leads to the nearest thing that is left."""
        prefix = f"{section.id}--"
        marks = [evidence_id(prefix, section.findings.index(finding))] if finding in section.findings else []
        return next((each for each in [*marks, prefix + finding.evidence] if each in anchors), section.id)

    return jinja.get_template("report.html").render(
        page_head((section.collector for section in document.sections), document.branding.accent),
        document=document,
        bodies=bodies,
        outlines={
            section_id: [(anchor, Markup(title)) for anchor, title in _HEADING.findall(body)]
            for section_id, body in bodies.items()
        },
        headline=headline(document),
        findings=ranked_findings(document),
        key_metrics=key_metrics,
        evidence=evidence,
        **variables,
    )
