"""JUnit XML: a case for each section and each budget. It has a failure if and only if the run failed."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from reportgen.core.deltas import brief, shown
from reportgen.core.text import one_line
from reportgen.judge.ranking import failing_findings
from reportgen.model import BudgetResult, Document, Finding, Section
from reportgen.wording.changes import budget_cause
from reportgen.wording.summary import Summary

_MOST_FINDINGS = 100
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(summary: Summary) -> bytes:
    document = summary.document
    root = Element("testsuites", name=one_line(document.title))
    sections = _suite(root, "sections", document)
    failing = failing_findings(document)
    for section in document.sections:
        _section_case(
            sections, document, section, [each.finding for each in failing if each.section is section]
        )
    if document.findings:
        run = _case(_suite(root, "run", document), "baseline and report")
        if summary.not_compared:
            SubElement(run, "skipped", message=_plain(summary.not_compared))
        _report_findings(run, document.findings, [each.finding for each in failing if each.section is None])
    if document.budgets:
        budgets = _suite(root, "budgets", document)
        for result in document.budgets:
            _budget_case(budgets, document, result)
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTED.items():
            # Jenkins's schema has no `skipped` on the root.
            if element is not root or tag != "skipped":
                element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return (
        b'<?xml version="1.0" encoding="UTF-8"?>\n'
        + tostring(root, encoding="unicode").encode("utf-8")
        + b"\n"
    )


def _suite(root: Element, name: str, document: Document) -> Element:
    created = one_line(document.created.removesuffix("Z"))
    return SubElement(root, "testsuite", name=f"reportgen.{name}", timestamp=created, time="0")


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=one_line(name), time="0")


def _outcome(case: Element, tag: str, kind: str, message: str, lines: Sequence[str]) -> None:
    SubElement(case, tag, type=one_line(kind), message=_plain(message)).text = "\n".join(lines)


def _section_case(suite: Element, document: Document, section: Section, failing: Sequence[Finding]) -> None:
    case = _case(suite, section.id)
    if section.status == "failed":
        why = section.error or "it could not be collected"
        _outcome(case, "error", "not collected", why, [_plain(why)])
        return
    changes = document.changes(section.id)
    metrics = [
        _plain(
            f"{name} = {shown(metric)}"
            + (f" ({brief(changes.metrics[name])})" if changes and name in changes.metrics else "")
        )
        for name, metric in section.metrics.items()
    ]
    _report_findings(case, section.findings, failing, metrics)


def _report_findings(
    case: Element, findings: Sequence[Finding], failing: Sequence[Finding], also: Sequence[str] = ()
) -> None:
    if failing:
        _outcome(case, "failure", failing[0].code, failing[0].message, _listed(failing))
    told = set(failing)
    if lines := [*_listed([finding for finding in findings if finding not in told]), *also]:
        SubElement(case, "system-out").text = "\n".join(lines)


def _listed(findings: Sequence[Finding]) -> list[str]:
    lines = [
        _plain(f"{finding.severity} [{finding.code}] {finding.message} {finding.remedy}")
        if finding.ignored is None
        else _plain(f"accepted [{finding.code}] {finding.message} Because: {finding.ignored}")
        for finding in findings[:_MOST_FINDINGS]
    ]
    more = len(findings) - len(lines)
    return [*lines, f"and {more:,} more in the report"] if more else lines


def _budget_case(suite: Element, document: Document, result: BudgetResult) -> None:
    case = _case(suite, result.budget.name)
    lines = [_plain(text) for text in (result.message, budget_cause(document, result), result.remedy) if text]
    if result.failed:
        _outcome(case, "failure", f"budget {result.status}", result.message, lines)
    elif result.status == "skipped":
        SubElement(case, "skipped", message=lines[0])
    else:
        SubElement(case, "system-out").text = "\n".join(lines)


def _plain(message: str) -> str:
    # Jenkins and GitLab read [[ATTACHMENT|path]] in a case's output as a file to publish.
    return one_line(message.replace("`", "").strip(), 2000).replace("[[ATTACHMENT", "[ [ATTACHMENT")
