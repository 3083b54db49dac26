"""Compares variants of one thing, such as an eager and a compiled model, with the first of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.judge.compare import metric_changes, section_changes
from reportgen.judge.ranking import is_news, is_notable
from reportgen.model import Change, Document, Metric, Section, Variants

MOST_VARIANTS = 12


class Variant(NamedTuple):
    label: str
    section: Section
    changes: dict[str, Change]
    """Against the first variant. Empty for the first, and where one of the two could not be collected."""


class Figure(NamedTuple):
    """One metric of one variant, against the first."""

    variant: Variant
    name: str
    change: Change
    decides: bool
    """It is the metric that best tells its section's variants apart."""


class Weighed(NamedTuple):
    """How a variant does against the first, over all its sections. Each list has its largest change first."""

    label: str
    gains: list[Figure]
    losses: list[Figure]
    """What is worse, missing, not comparable, or changed in a direction that nobody has called good."""
    slight_losses: list[Figure]
    fault: str
    """The message of a budget that it broke, or of an error."""


def with_variants(document: Document, groups: Sequence[Variants]) -> Document:
    """Fills in the changes of each group."""
    return replace(document, variants=tuple(_compared(document, group) for group in groups))


def _compared(document: Document, group: Variants) -> Variants:
    first, *others = (variant.section for variant in members(document, group))
    changes = {
        other.id: replace(section_changes(first, other), fixed=(), curves={})
        for other in others
        if first.status == other.status == "ok"
    }
    return replace(group, changes=changes)


def contests(document: Document) -> list[list[Variants]]:
    """The groups that are sections of the same variants, and so get one verdict."""
    found: list[list[Variants]] = []
    for group in document.variants:
        for contest in found:
            taken = {section_id for each in contest for section_id in each.sections}
            if group.labels[:1] == contest[0].labels[:1] and taken.isdisjoint(group.sections):
                contest.append(group)
                break
        else:
            found.append([group])
    return found


def weigh(document: Document, groups: Sequence[Variants]) -> list[Weighed]:
    """Every variant, the first one first."""
    labels = dict.fromkeys(label for group in groups for label in group.labels)
    return [_weighed(document, groups, label) for label in labels]


def _weighed(document: Document, groups: Sequence[Variants], label: str) -> Weighed:
    gains: list[Figure] = []
    losses: list[Figure] = []
    faults: list[str] = []
    for group in groups:
        if not (variants := members(document, group)):
            continue
        first = variants[0].section
        # A variant that lacks a whole section lacks each of its metrics.
        lacking = replace(first, metrics={}, findings=(), id="")
        own = next((each for each in variants if each.label == label), None)
        own = own or Variant(label, lacking, metric_changes(first, lacking))
        deciding = deciding_metric(variants)
        for name, change in own.changes.items():
            figure, metric = Figure(own, name, change, name == deciding), first.metrics.get(name)
            if not metric or not (metric.key or first.names_from_input):
                continue
            if change.outcome == "better" and (is_notable(change) or first.names_from_input):
                # A collector knows which of its metrics matters most. The order of a file's keys says nothing.
                gains += [figure] if first.names_from_input or figure.decides else []
            elif (
                is_news(first, change)
                or (change.measured_differently and first.names_from_input)
                or (change.outcome == "worse" and _is_a_cost(first, name, deciding))
            ):
                losses.append(figure)
        faults += _faults(document, group, own.section)
    gains, losses = (sorted(each, key=_weight) for each in (gains, losses))
    slight = [each for each in losses if not is_notable(each.change)]
    losses = [each for each in losses if is_notable(each.change)]
    # A gain in the last digit is no lead for a variant that really loses something.
    gains = [each for each in gains if is_notable(each.change) or not losses]
    return Weighed(label, gains, losses, slight, "".join(faults[:1]))


def unweighed(document: Document, groups: Sequence[Variants]) -> list[str]:
    """The user's own numbers that the first variant lacks, so that nothing is known of their loss."""
    return [
        metric.label or name
        for group in groups
        if (variants := members(document, group)) and variants[0].section.names_from_input
        for name, metric in metrics_of(variants).items()
        if name not in variants[0].section.metrics
    ]


def _is_a_cost(section: Section, name: str, deciding: str | None) -> bool:
    """Of a collector's metrics, a share or a second time only explains the one that decides. Memory is a cost."""
    main = section.metrics.get(deciding or "")
    is_other_kind = section.metrics[name].unit not in ("percent", main and main.unit)
    return section.names_from_input or name == deciding or is_other_kind


def _faults(document: Document, group: Variants, section: Section) -> list[str]:
    found = [
        group.broken.get(section.id),
        *(each.message for each in document.budgets if each.failed and each.budget.section == section.id),
        section.error,
        *(each.message for each in section.findings if each.severity == "error" and each.ignored is None),
    ]
    return [message for message in found if message]


def _weight(figure: Figure) -> tuple[bool, float, str]:
    return figure.change.outcome == "changed", -size_of(figure.change), figure.name


def size_of(change: Change) -> float:
    """The same for a half and for twice as much."""
    ratio = ratio_of(change)
    return abs(math.log(ratio)) if ratio else math.inf


def is_tied(one: Figure, other: Figure) -> bool:
    """Whether two variants differ in one metric by no more than the noise."""
    if one.name != other.name:
        return False
    return metric_changes(one.variant.section, other.variant.section)[one.name].outcome in ("noise", "same")


def members(document: Document, group: Variants) -> list[Variant]:
    return [
        Variant(label, section, changes.metrics if (changes := group.changes.get(section.id)) else {})
        for label, section_id in zip(group.labels, group.sections, strict=False)
        if (section := document.section(section_id))
    ]


def metrics_of(variants: Sequence[Variant]) -> dict[str, Metric]:
    """Every metric that a variant has, those on a card first."""
    found: dict[str, Metric] = {}
    for variant in variants:
        for name, metric in variant.section.metrics.items():
            found.setdefault(name, metric)
    return dict(sorted(found.items(), key=lambda item: not item[1].key))


def deciding_metric(variants: Sequence[Variant]) -> str | None:
    """The metric that best tells one section's variants apart: the first on the card that differs."""
    ranked = [
        name
        for name, metric in metrics_of(variants).items()
        if metric.better
        and any(name in each.changes and each.changes[name].outcome != "unknown" for each in variants)
    ]
    if variants and variants[0].section.names_from_input:
        moves = {
            name: max(
                (size_of(c) for each in variants if (c := each.changes.get(name)) and c.moved), default=0
            )
            for name in ranked
        }
        ranked.sort(key=lambda name: (-moves[name], name))

    def tells_apart(name: str) -> bool:
        changes = (each.changes[name] for each in variants if name in each.changes)
        # "changed" is a figure of a step that processes more, which is neither better nor worse.
        return any(
            change.outcome in ("better", "worse", "noise") and is_notable(change) for change in changes
        )

    return next(filter(tells_apart, ranked), ranked[0] if ranked else None)


def variant_ids(document: Document) -> set[str]:
    return {section_id for group in document.variants for section_id in group.sections}


def ratio_of(change: Change) -> float | None:
    """A variant's value over the first one's. None where a ratio says nothing."""
    if change.outcome == "unknown" or not change.old or change.new is None or change.new / change.old < 0:
        return None
    return change.new / change.old
