"""Assembles the one file: the answer, the sections' bodies, provenance and the embedded document."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from reportgen.model import Document
from reportgen.outputs.assets import scripts, style_sheet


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


def render_page(document: Document, jinja: Environment, variables: Mapping[str, object]) -> str:
    """`variables` are what the views give the page's templates."""
    head = page_head((section.collector for section in document.sections), document.branding.accent)
    return jinja.get_template("report.html").render(head, document=document, **variables)
