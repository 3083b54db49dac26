"""Compares a document with its baseline, checks its budgets, accepts known findings and gives the verdict."""

from collections.abc import Sequence

from msgspec.structs import replace

from reportgen.judge.baseline import Found
from reportgen.judge.budgets import check_budget
from reportgen.judge.compare import compare
from reportgen.judge.findings import capped
from reportgen.judge.ignores import accept, accept_as_before
from reportgen.judge.pairing import pair_sections
from reportgen.judge.parts import with_largest_parts
from reportgen.judge.rules import IgnoreRule
from reportgen.judge.verdict import with_verdict
from reportgen.model import Budget, Document


def judge(
    document: Document, baseline: Found, budgets: Sequence[Budget] = (), ignores: Sequence[IgnoreRule] = ()
) -> Document:
    document = replace(document, sections=tuple(map(with_largest_parts, document.sections)))
    return with_verdict(capped(accept(_measured(document, baseline, budgets), ignores)))


def judge_again(stored: Document, baseline: Found) -> Document:
    """A stored document against another baseline, under the budgets and acceptances that it was built with."""
    bare = replace(
        stored,
        comparison=None,
        findings=tuple(finding for finding in stored.findings if not finding.code.startswith("baseline.")),
        sections=tuple(
            replace(section, findings=tuple(replace(finding, history=None) for finding in section.findings))
            for section in stored.sections
        ),
    )
    measured = _measured(bare, baseline, [result.budget for result in stored.budgets])
    return with_verdict(accept_as_before(measured, stored))


def _measured(document: Document, baseline: Found, budgets: Sequence[Budget]) -> Document:
    document = replace(document, findings=(*document.findings, *baseline.findings))
    before = None
    if baseline.run:
        pairing = pair_sections(document.sections, baseline.run.sections)
        before = pairing.before
        document = compare(document, baseline.run, pairing)
    return replace(document, budgets=tuple(check_budget(budget, document, before) for budget in budgets))
