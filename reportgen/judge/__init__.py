"""Decides a document's verdict."""

from msgspec.structs import replace

from reportgen.model import Document
from reportgen.summary import failing_findings


def judge(document: Document) -> Document:
    failed = any(section.status == "failed" for section in document.sections) or failing_findings(document)
    return replace(document, verdict="fail" if failed else "pass")
