"""What a document says in a few words. The page, the terminal and every other output share them."""

from typing import NamedTuple

from reportgen.model import SEVERITIES, Document, Finding, Metric, Section
from reportgen.units import counted

_FAILING = {"error": ("error",), "warning": ("error", "warning"), "never": ()}
_FEWEST_ON_A_CARD = 4


class Located(NamedTuple):
    section: Section | None
    finding: Finding


def ranked_findings(document: Document) -> list[Located]:
    """The gravest first and the accepted last. Sections take turns, so a noisy one hides no other."""
    groups = [(None, document.findings), *((section, section.findings) for section in document.sections)]
    ranked = []
    for section, findings in groups:
        turns = dict.fromkeys(SEVERITIES, 0)
        for finding in findings:
            turns[finding.severity] += 1
            rank = (finding.ignored is not None, SEVERITIES.index(finding.severity), turns[finding.severity])
            ranked.append((rank, Located(section, finding)))
    return [located for _, located in sorted(ranked, key=lambda pair: pair[0])]


def failing_findings(document: Document) -> list[Located]:
    return [
        located
        for located in ranked_findings(document)
        if located.finding.ignored is None and located.finding.severity in _FAILING[document.fail_on]
    ]


def headline(document: Document) -> str:
    """`1 section could not be collected, 2 errors, 1 warning`."""
    failed = sum(section.status == "failed" for section in document.sections)
    findings = [located.finding for located in ranked_findings(document)]
    parts = [f"{counted(failed, 'section')} could not be collected"] if failed else []
    for severity, noun in zip(SEVERITIES, ("error", "warning", "note"), strict=True):
        if count := sum(finding.severity == severity and finding.ignored is None for finding in findings):
            parts.append(counted(count, noun))
    if accepted := sum(finding.ignored is not None for finding in findings):
        parts.append(counted(accepted, "accepted finding"))
    return ", ".join(parts) or "no findings"


def key_metrics(section: Section) -> dict[str, Metric]:
    """Those that the collector marks, made up with others where few of them could be measured."""
    marked = {name: metric for name, metric in section.metrics.items() if metric.key}
    others = [(name, metric) for name, metric in section.metrics.items() if not metric.key]
    return marked | dict(others[: max(0, _FEWEST_ON_A_CARD - len(marked))])
