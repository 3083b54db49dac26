"""Compares variants of one thing, such as an eager and a compiled model, with the first of them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.judge.compare import metric_changes, section_changes
from reportgen.judge.ranking import is_news, is_notable
from reportgen.model import Change, Document, Metric, Section, SectionChanges, Variants

MOST_VARIANTS = 12


class Variant(NamedTuple):
    label: str
    section: Section
    changes: SectionChanges
    """Against the first variant. Empty for the first, and where one of the two could not be collected."""
    fault: str = ""
    """The message of a budget that it broke, or of an error."""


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

    @property
    def all_losses(self) -> list[Figure]:
        return [*self.losses, *self.slight_losses]


class Group:
    """One of a document's `variants`, with its sections at hand."""

    def __init__(self, document: Document, stored: Variants) -> None:
        self.title = stored.title
        self.variants = [
            Variant(
                label,
                section,
                stored.changes.get(name, SectionChanges({})),
                _fault(document, stored, section),
            )
            for label, name in zip(stored.labels, stored.sections, strict=False)
            if (section := document.section(name))
        ]

    @property
    def first(self) -> Section:
        return self.variants[0].section

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Every metric that a variant has, those on a card first."""
        found: dict[str, Metric] = {}
        for variant in self.variants:
            for name, metric in variant.section.metrics.items():
                found.setdefault(name, metric)
        return dict(sorted(found.items(), key=lambda item: not item[1].key))

    def changes(self, name: str) -> list[Change]:
        return [change for each in self.variants if (change := each.changes.metrics.get(name))]

    @cached_property
    def deciding(self) -> str:
        """The metric that best tells the variants apart: the first on the card that differs. It can be empty."""
        ranked = [
            name
            for name, metric in self.metrics.items()
            if metric.better and any(each.outcome != "unknown" for each in self.changes(name))
        ]
        if self.first.names_from_input:
            ranked.sort(
                key=lambda name: (-max(size_of(c) if c.moved else 0 for c in self.changes(name)), name)
            )
        # "changed" is a figure of a step that processes more, which is neither better nor worse.
        telling = (
            name
            for name in ranked
            if any(
                each.outcome in ("better", "worse", "noise") and is_notable(each)
                for each in self.changes(name)
            )
        )
        return next(telling, ranked[0] if ranked else "")


def with_variants(document: Document, groups: Sequence[Variants]) -> Document:
    """Fills in the changes of each group."""
    return replace(document, variants=tuple(_compared(document, group) for group in groups))


def _compared(document: Document, stored: Variants) -> Variants:
    group = Group(document, stored)
    changes = {
        other.section.id: replace(section_changes(group.first, other.section), fixed=(), curves={})
        for other in group.variants[1:]
        if group.first.status == other.section.status == "ok"
    }
    return replace(stored, changes=changes)


def groups_of(document: Document) -> list[Group]:
    return [group for stored in document.variants if (group := Group(document, stored)).variants]


def variant_ids(document: Document) -> set[str]:
    return {section_id for group in document.variants for section_id in group.sections}


def contests(groups: Sequence[Group]) -> list[list[Group]]:
    """The groups that are sections of the same variants, and so get one verdict."""
    found: list[list[Group]] = []
    for group in groups:
        ids = {variant.section.id for variant in group.variants}
        for contest in found:
            taken = (variant.section.id for each in contest for variant in each.variants)
            if group.variants[0].label == contest[0].variants[0].label and ids.isdisjoint(taken):
                contest.append(group)
                break
        else:
            found.append([group])
    return found


def weigh(groups: Sequence[Group]) -> list[Weighed]:
    """Every variant, the first one first."""
    labels = dict.fromkeys(variant.label for group in groups for variant in group.variants)
    return [_weighed(groups, label) for label in labels]


def _weighed(groups: Sequence[Group], label: str) -> Weighed:
    gains: list[Figure] = []
    losses: list[Figure] = []
    fault = ""
    for group in groups:
        first = group.first
        if not (own := next((each for each in group.variants if each.label == label), None)):
            # A variant that lacks a whole section lacks each of its metrics.
            lacking = replace(first, metrics={})
            own = Variant(label, lacking, SectionChanges(metric_changes(first, lacking)))
        for name, change in own.changes.metrics.items():
            figure, metric = Figure(own, name, change, name == group.deciding), first.metrics.get(name)
            if not metric or not (metric.key or first.names_from_input):
                continue
            if change.outcome == "better":
                # A collector knows which of its metrics matters most. The order of a file's keys says nothing.
                gains += [figure] if first.names_from_input or (figure.decides and is_notable(change)) else []
            elif (
                is_news(first, change)
                or (change.measured_differently and first.names_from_input)
                or (change.outcome == "worse" and _is_a_cost(group, name))
            ):
                losses.append(figure)
        fault = fault or own.fault
    gains, losses = (sorted(each, key=_weight) for each in (gains, losses))
    slight = [each for each in losses if not is_notable(each.change)]
    losses = [each for each in losses if is_notable(each.change)]
    # A gain in the last digit is no lead for a variant that really loses something.
    gains = [each for each in gains if is_notable(each.change) or not losses]
    return Weighed(label, gains, losses, slight, fault)


def _is_a_cost(group: Group, name: str) -> bool:
    """Of a collector's metrics, a share or a second time only explains the one that decides. Memory is a cost."""
    main = group.first.metrics.get(group.deciding)
    is_other_kind = group.first.metrics[name].unit not in ("percent", main and main.unit)
    return group.first.names_from_input or name == group.deciding or is_other_kind


def _fault(document: Document, stored: Variants, section: Section) -> str:
    found = [
        stored.broken.get(section.id),
        *(each.message for each in document.budgets if each.failed and each.budget.section == section.id),
        section.error,
        *(each.message for each in section.findings if each.severity == "error" and each.ignored is None),
    ]
    return next(filter(None, found), "")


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


def ratio_of(change: Change) -> float | None:
    """A variant's value over the first one's. None where a ratio says nothing."""
    if change.outcome == "unknown" or not change.old or change.new is None or change.new / change.old < 0:
        return None
    return change.new / change.old
