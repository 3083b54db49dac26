"""Compares a document with its baseline, checks its budgets, accepts known findings and gives the verdict."""

from collections.abc import Sequence

from msgspec.structs import replace

from reportgen.judge.baseline import BaselineRun as BaselineRun
from reportgen.judge.baseline import Found, bare, has_value, with_values
from reportgen.judge.budgets import check_budget, with_full_name
from reportgen.judge.compare import compare
from reportgen.judge.doubts import failed_if_in_doubt, without_settings
from reportgen.judge.findings import accept, accept_as_before, capped
from reportgen.judge.pairing import Pairing
from reportgen.judge.pairing import pair_sections as pair_sections
from reportgen.judge.parts import with_largest_parts
from reportgen.judge.ranking import failing_findings
from reportgen.judge.rules import IgnoreRule
from reportgen.model import Budget, BudgetResult, Document, Section


def judge(
    document: Document, baseline: Found, budgets: Sequence[Budget] = (), ignores: Sequence[IgnoreRule] = ()
) -> Document:
    budgets = [with_full_name(budget, document) for budget in budgets]
    sections = [without_settings(with_largest_parts(each, budgets), budgets) for each in document.sections]
    pairing = baseline.paired_with(sections)
    before = pairing.before if pairing else {}
    settled = tuple(failed_if_in_doubt(each, before.get(each.id), budgets) for each in sections)
    document = replace(document, sections=settled)
    return with_verdict(capped(accept(_measured(document, baseline, pairing, budgets), ignores)))


def judge_again(stored: Document, baseline: Found) -> Document:
    """A stored document against another baseline, under the budgets and acceptances that it was built with."""
    unjudged = replace(
        stored,
        comparison=None,
        findings=tuple(finding for finding in stored.findings if not finding.code.startswith("baseline.")),
        sections=tuple(
            replace(section, findings=tuple(replace(finding, history=None) for finding in section.findings))
            for section in stored.sections
        ),
    )
    budgets = [result.budget for result in stored.budgets]
    measured = _measured(unjudged, baseline, baseline.paired_with(stored.sections), budgets)
    return with_verdict(accept_as_before(measured, stored))


def with_verdict(document: Document) -> Document:
    failed = (
        any(section.status == "failed" for section in document.sections)
        or any(result.failed for result in document.budgets)
        or failing_findings(document)
    )
    return replace(document, verdict="fail" if failed else "pass")


def _measured(
    document: Document, baseline: Found, pairing: Pairing | None, budgets: Sequence[Budget]
) -> Document:
    document = replace(document, findings=(*document.findings, *baseline.findings))
    if not (pairing and (run := baseline.run)):
        return replace(document, budgets=tuple(check_budget(budget, document, None) for budget in budgets))
    document = compare(document, run.identity, pairing)
    origins = {budget: run.origins.get(budget.key) for budget in budgets if budget.needs_baseline}
    results = tuple(
        replace(check_budget(each, document, pairing), baseline=origins.get(each)) for each in budgets
    )
    assert document.comparison
    kept = _kept(document.sections, results, pairing)
    return replace(document, budgets=results, comparison=replace(document.comparison, kept=kept))


def _kept(
    sections: Sequence[Section], results: Sequence[BudgetResult], pairing: Pairing
) -> tuple[Section, ...]:
    """The next run is held to the baseline's value if this run lacks it, or if only the noise let this run pass."""

    def names(section: Section) -> set[str]:
        return {
            result.budget.metric
            for result in results
            if result.budget.section == section.id and result.budget.needs_baseline
            if result.over_limit or not has_value(section, result.budget.metric)
        }

    return tuple(
        with_values(bare(section), pairing.before[section.id], own)
        for section in sections
        if section.id in pairing.before and (own := names(section))
    )
