"""The last lines of a build: the findings, the verdict and where the report is."""

import os
from pathlib import Path

import click

from reportgen.model import Document
from reportgen.summary import headline, ranked_findings
from reportgen.text import one_line
from reportgen.units import human

_MOST_FINDINGS = 10
_COLOURS = {"error": "red", "failed": "red", "warning": "yellow", "fail": "red", "pass": "green"}


def print_verdict(document: Document, output: Path, size_bytes: int) -> None:
    for section in document.sections:
        if section.error:
            click.echo(f"{_styled('failed', 'failed ')} {section.id}: {one_line(section.error, 2000)}")
    findings = [located for located in ranked_findings(document) if located.finding.ignored is None]
    for owner, finding in findings[:_MOST_FINDINGS]:
        where = f"{owner.id}: " if owner else ""
        severity = _styled(finding.severity, finding.severity.ljust(7))
        click.echo(f"{severity} {where}{one_line(finding.message, 400)} [{finding.code}]")
    if len(findings) > _MOST_FINDINGS:
        click.echo(f"        and {len(findings) - _MOST_FINDINGS:,} more in the report")
    click.echo(f"{_styled(document.verdict, document.verdict.upper())}: {headline(document)}")
    shown = output.relative_to(Path.cwd()) if output.is_relative_to(Path.cwd()) else output
    click.echo(f"Report: {one_line(str(shown))} ({human(size_bytes, 'bytes')})")


def _styled(kind: str, text: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=_COLOURS.get(kind), bold=True)
