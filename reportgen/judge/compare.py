"""Sets each section beside its counterpart in the baseline."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from reportgen.core.text import and_more, code, one_line
from reportgen.judge.findings import fixed, with_history
from reportgen.judge.noise import comparable, metric_change
from reportgen.judge.pairing import Pairing
from reportgen.judge.parts import explanations
from reportgen.judge.throughput import judged_by_throughput
from reportgen.judge.work import compare_work, differences
from reportgen.model import (
    Baseline,
    Change,
    Comparison,
    Difference,
    Document,
    Finding,
    Section,
    SectionChanges,
)

_MOST_NAMED = 6


def compare(document: Document, baseline: Baseline, pairing: Pairing) -> Document:
    before = pairing.before
    changes = {
        section.id: section_changes(before[section.id], section)
        for section in document.sections
        if section.id in before and section.status == before[section.id].status == "ok"
    }
    comparison = Comparison(baseline, changes, tuple(each.id for each in pairing.removed))
    return replace(
        document,
        comparison=comparison,
        sections=tuple(
            with_history(before[section.id], section) if section.id in changes else section
            for section in document.sections
        ),
        findings=(*document.findings, *_caveats(document, comparison, before)),
    )


def metric_changes(old: Section, new: Section) -> dict[str, Change]:
    old, new = comparable(old), comparable(new)
    # A number that is now a setting has not vanished.
    names = dict.fromkeys([*new.metrics, *(name for name in old.metrics if name not in new.conditions)])
    changes = {name: metric_change(name, old.metrics.get(name), new.metrics.get(name)) for name in names}
    # What one odd step sets is chance, unless the usual steps moved the same way.
    usual = {changes[name].outcome for name, metric in new.metrics.items() if metric.is_median}
    for name, metric in new.metrics.items():
        if metric.is_one_step and changes[name].moved and changes[name].outcome not in usual:
            changes[name] = replace(changes[name], outcome="noise")
    return judged_by_throughput(changes, old, new)


def section_changes(old: Section, new: Section) -> SectionChanges:
    old, new = comparable(old), comparable(new)
    before, after = _steps(old), _steps(new)
    metrics, work = metric_changes(old, new), compare_work(old, new)
    return SectionChanges(
        metrics=metrics,
        explanations=explanations(old, new),
        unlike=differences(old.conditions, new.conditions),
        fixed=fixed(old, new, metrics.values(), work),
        work=work,
        steps=(before, after) if before and after and before != after else None,
        curves={
            name: earlier
            for name, curve in new.curves.items()
            if (earlier := old.curves.get(name))
            and (earlier.unit, earlier.x_label) == (curve.unit, curve.x_label)
        },
    )


def _steps(section: Section) -> int | None:
    """The number of steps, if it affects a sum. The number of repeats behind an average does not count."""
    metrics = section.metrics.values()
    has_sums = any(each.total for each in metrics) or any(each.steps for each in section.breakdowns.values())
    return next((metric.steps for metric in metrics if metric.steps and has_sums), None)


def _caveats(document: Document, comparison: Comparison, before: Mapping[str, Section]) -> Iterator[Finding]:
    for section in document.sections:
        if changes := comparison.sections.get(section.id):
            if changes.unlike:
                yield _unlike(section.id, changes.unlike)
            if names := [name for name, change in changes.metrics.items() if change.measured_differently]:
                yield _measured_differently(section.id, names)
        elif section.status == "ok":
            why = "could not collect it" if section.id in before else "has no such section"
            message = f"Section {code(section.id)} was not compared: the baseline {why}."
            yield Finding("info", "baseline.not_compared", section.id, message)
    for section_id in comparison.removed:
        message = f"The baseline's section {code(section_id)} is not in this run."
        yield Finding("info", "baseline.not_compared", one_line(section_id), message)


def _unlike(section_id: str, unlike: Sequence[Difference]) -> Finding:
    listed = "; ".join(
        f"{one_line(each.name, 60)} {code(each.old, 120)}, now {code(each.new, 120)}"
        for each in unlike[:_MOST_NAMED]
    )
    return Finding(
        "warning",
        "baseline.unlike",
        section_id,
        f"Section {code(section_id)} did not run like its baseline: {listed}.",
        "Its changes may come from that. Compare with a like run, or make this one the new baseline.",
    )


def _measured_differently(section_id: str, names: Sequence[str]) -> Finding:
    listed = and_more([code(name) for name in names], _MOST_NAMED)
    return Finding(
        "info",
        "baseline.measured_differently",
        section_id,
        f"In section {code(section_id)} the baseline measured {listed} differently, so the values are not compared.",
        "Comparison resumes when a run like this one is the baseline.",
    )
