"""Marks the findings that `ignore:` accepts."""

from collections.abc import Sequence

from msgspec.structs import replace

from reportgen.core.text import code, matches, one_line
from reportgen.judge.rules import IgnoreRule
from reportgen.model import Document, Finding

_LONGEST_REASON = 2000


def accept(document: Document, rules: Sequence[IgnoreRule]) -> Document:
    used: set[IgnoreRule] = set()

    def accepted(finding: Finding, section_id: str) -> Finding:
        fitting = [rule for rule in rules if _covers(rule, finding, section_id)]
        used.update(fitting)
        return (
            replace(finding, ignored=one_line(fitting[0].reason.strip(), _LONGEST_REASON))
            if fitting
            else finding
        )

    sections = tuple(
        replace(section, findings=tuple(accepted(finding, section.id) for finding in section.findings))
        for section in document.sections
    )
    # A finding about the comparison of a section has that section as its subject.
    findings = [accepted(finding, finding.subject) for finding in document.findings]
    if all(section.status == "ok" for section in sections):
        unused = [rule for rule in rules if rule not in used and rule.code != "ignore.unused"]
        findings += [accepted(_unused(rule), "") for rule in unused]
    return replace(document, sections=sections, findings=tuple(findings))


def accept_as_before(document: Document, stored: Document) -> Document:
    """The rules are not stored, so findings that were made again take the reasons that they had."""
    reasons = {(finding.code, finding.subject): finding.ignored for finding in stored.findings}
    findings = tuple(
        replace(finding, ignored=reasons.get((finding.code, finding.subject)))
        for finding in document.findings
    )
    return replace(document, findings=findings)


def _covers(rule: IgnoreRule, finding: Finding, section_id: str) -> bool:
    return (
        rule.code == finding.code
        and rule.section in (None, section_id)
        and (rule.subject is None or matches(rule.subject, finding.subject))
    )


def _unused(rule: IgnoreRule) -> Finding:
    about = f" about {code(rule.subject)}" if rule.subject else ""
    return Finding(
        "info",
        "ignore.unused",
        one_line(f"{rule.code} {rule.subject or ''}".strip()),
        f"`ignore:` accepts {code(rule.code)}{about}, and this run has no such finding.",
        "If it is fixed, remove the entry, so that its return is seen.",
    )
