"""Follows findings from run to run, marks those that `ignore:` accepts, and only then caps their number."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2s

from msgspec.structs import replace

from reportgen.core.text import and_more, code, matches, one_line
from reportgen.core.units import counted
from reportgen.judge.rules import IgnoreRule
from reportgen.model import SEVERITIES, Change, Document, Finding, History, Section, WorkChanges

MOST_LISTED = 20
"""Of one code in one section."""
_MOST_DIGESTS = 2000
_MOST_NAMED = 5
_OTHERS = "others"
_LONGEST_REASON = 2000


class _Known:
    """The findings that a section had, listed or not."""

    def __init__(self, section: Section) -> None:
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._incomplete: set[str] = set()
        for finding in section.findings:
            digests = _digests(finding)
            self._digests[finding.code].update(digests)
            if len(digests) < max(finding.stands_for, 1):
                self._incomplete.add(finding.code)

    def has(self, finding_code: str, digest: str) -> bool | None:
        """None where it may be among those that were only counted."""
        if digest in self._digests[finding_code]:
            return True
        return None if finding_code in self._incomplete else False


def with_history(old: Section, new: Section) -> Section:
    known = _Known(old)

    def history(finding: Finding) -> History | None:
        answers = {known.has(finding.code, digest) for digest in _digests(finding)}
        return "persisting" if answers == {True} else "new" if answers == {False} else None

    return replace(new, findings=tuple(replace(each, history=history(each)) for each in new.findings))


def fixed(
    old: Section, new: Section, changes: Collection[Change], work: WorkChanges | None
) -> tuple[Finding, ...]:
    """The findings of `old` whose cause is certainly gone in `new`."""
    present = _Known(new)
    # A cause cannot be seen to go by a run that records less, or that does the same work no faster.
    sees_less = bool(old.work and new.work and old.work.has_shapes and not new.work.has_shapes)
    is_alike = bool(work and work.same) and not any(change.outcome == "better" for change in changes)
    gone = []
    for finding in old.findings:
        if finding.code in new.lingering:
            continue
        if (sees_less or is_alike) and finding.severity != "error" and not finding.completeness:
            continue
        digests = _digests(finding)
        count = sum(present.has(finding.code, digest) is False for digest in digests)
        if finding.stands_for and count:
            message = f"{counted(count, 'more finding')} of this kind, which the baseline did not list."
            gone.append(Finding(finding.severity, finding.code, _OTHERS, message, stands_for=count))
        elif count or not (digests or any(each.code == finding.code for each in new.findings)):
            gone.append(Finding(finding.severity, finding.code, finding.subject, finding.message))
    return tuple(gone)


def accept(document: Document, rules: Sequence[IgnoreRule]) -> Document:
    used: set[IgnoreRule] = set()

    def accepted(finding: Finding, section_id: str) -> Finding:
        fitting = [rule for rule in rules if _covers(rule, finding, section_id)]
        used.update(fitting)
        if not fitting:
            return finding
        return replace(finding, ignored=one_line(fitting[0].reason.strip(), _LONGEST_REASON))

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


def capped(document: Document) -> Document:
    """To be called after `ignore:` is applied, so that an accepted finding never hides one that is not."""
    return replace(
        document, sections=tuple(replace(each, findings=_capped(each.findings)) for each in document.sections)
    )


def _capped(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    by_code: dict[str, list[int]] = defaultdict(list)
    for index, finding in enumerate(findings):
        if not finding.stands_for:
            by_code[finding.code].append(index)
    unlisted: set[int] = set()
    summaries: list[Finding] = []
    for indexes in by_code.values():
        rest = sorted(indexes, key=lambda index: _urgency(findings[index]))[MOST_LISTED:]
        if len(rest) > 1:
            unlisted.update(rest)
            summaries += _summaries([findings[index] for index in sorted(rest)])
    return (*(each for index, each in enumerate(findings) if index not in unlisted), *summaries)


def _urgency(finding: Finding) -> tuple[bool, int, bool]:
    return finding.ignored is not None, SEVERITIES.index(finding.severity), finding.history != "new"


def _summaries(findings: Sequence[Finding]) -> Iterator[Finding]:
    groups: dict[tuple[bool, int, bool], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[_urgency(finding)].append(finding)
    for group in groups.values():
        names = and_more([code(each.subject) for each in group], _MOST_NAMED)
        yield replace(
            group[0],
            subject=_OTHERS,
            message=f"{counted(len(group), 'more finding')} of this kind: {names}.",
            history=group[0].history if len({each.history for each in group}) == 1 else None,
            stands_for=len(group),
            digests=tuple(_digest(each.subject) for each in group[:_MOST_DIGESTS]),
        )


def _digests(finding: Finding) -> tuple[str, ...]:
    return finding.digests if finding.stands_for else (_digest(finding.subject),)


def _digest(subject: str) -> str:
    return blake2s(subject.encode("utf-8", "surrogatepass"), digest_size=5).hexdigest()
