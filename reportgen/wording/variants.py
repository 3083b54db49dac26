"""What a comparison of variants says in a few words."""

from collections.abc import Iterator, Sequence

from reportgen.core.deltas import a_step, bounded, from_to, told_apart
from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import human
from reportgen.judge.ranking import NOTABLE_PERCENT, is_notable
from reportgen.judge.variants import Figure, Group, Weighed, is_tied, ratio_of, size_of, weigh
from reportgen.model import Change, SectionChanges
from reportgen.wording.changes import cause_clause, joined, same_work_clause, work_clause

_MOST_LOSSES = 2
_MOST_FAULTS = 2
_MOST_ROWS = 12


def ratio(change: Change) -> str:
    """`0.52×`, or nothing."""
    if (value := ratio_of(change)) is None:
        return ""
    if not 0.1 <= value < 10:
        return human(value, "ratio")
    places = next((places for places in (2, 3, 4) if round(value, places) != 1), 2)
    return f"{value:.{places}f}×"


def against_first(change: Change) -> str:
    """`0.52×, better`."""
    if change.measured_differently:
        return "measured differently"
    words = {"better": "better", "worse": "worse", "noise": "within noise"}
    if change.outcome == "same":
        return "same"
    return ", ".join(
        filter(None, [ratio(change) and ratio(change) + a_step(change), words.get(change.outcome)])
    )


def conclusion(groups: Sequence[Group]) -> str:
    """Of the groups of one contest, with names in backticks."""
    return joined(*_sentences(groups))


def _sentences(groups: Sequence[Group]) -> Iterator[str]:
    """Which variant leads, what it loses, which is the best that loses nothing, and which have a fault."""
    first, *others = weighed = weigh(groups)
    ranked = sorted((each for each in others if each.gains), key=lambda each: -size_of(each.gains[0].change))
    sound = [each for each in ranked if not (each.losses or each.fault)]
    if not ranked:
        yield _only_losses(first.label, others) or _all_alike(groups, first.label)
    else:
        leader = ranked[0]
        tied = [each for each in ranked[1:] if is_tied(leader.gains[0], each.gains[0])]
        # Of those that the noise cannot tell apart, the one that costs nothing is the choice.
        leader = next((each for each in sound if each in (leader, *tied)), leader)
        rivals = [code(each.label) for each in (ranked[0], *tied) if each is not leader]
        yield _lead(leader, first.label, rivals)
        if leader not in sound and len(others) > 1:
            yield _best_without_loss(sound, first.label)
        yield _other_lead(ranked, told=[leader, *sound[:1]])
    # Nothing is known of the loss in one of the user's own numbers that the first variant lacks.
    if lacking := [
        metric.label or name
        for group in groups
        for name, metric in group.metrics.items()
        if group.first.names_from_input and name not in group.first.metrics
    ]:
        yield f"{code(first.label)} lacks {and_more(lacking, _MOST_LOSSES)}, which the verdict leaves out."
    for each in [each for each in weighed if each.fault][:_MOST_FAULTS]:
        yield f"{code(each.label)} fails: {one_line(each.fault, 200)}"


def _lead(leader: Weighed, first: str, rivals: Sequence[str]) -> str:
    change = leader.gains[0].change
    word = "lowest" if change.delta < 0 else "highest"
    where = code(leader.label)
    if rivals:
        where = f"{and_more([where, *rivals], 4)}, which differ only within the noise"
    losses = _losses(leader.all_losses)
    but = f", but {f'in {code(leader.label)} ' if rivals else ''}{losses}" if losses else ""
    return f"{change.label} is {word} in {where}: {_against(change, first)}{but}."


def _against(change: Change, first: str) -> str:
    """`50 B, against 100 B in `x` (0.50×)`."""
    old, new = from_to(change)
    times = f" ({ratio(change)})" if ratio(change) else ""
    return f"{new}{a_step(change)}, against {old} in {code(first)}{times}"


def _other_lead(ranked: Sequence[Weighed], told: Sequence[Weighed]) -> str:
    """The largest gain of another variant, in a metric in which those that were named gain nothing."""
    known = {figure.change.label for each in told for figure in each.gains}
    for each in ranked:
        if each.gains[0].change.label not in known and is_notable(each.gains[0].change):
            losses = _losses(each.all_losses)
            return f"In {code(each.label)}, {_told(each.gains[0].change)}{losses and f', but {losses}'}."
    return ""


def _losses(figures: Sequence[Figure]) -> str:
    return and_more([_told(each.change) for each in figures], _MOST_LOSSES, "more got worse or changed")


def _told(change: Change) -> str:
    if change.new is None:
        return f"{change.label} is missing"
    if change.measured_differently:
        return f"{change.label} was measured differently"
    old, new = from_to(change)
    return f"{change.label} {'rose' if change.delta > 0 else 'fell'} from {old} to {new}"


def _best_without_loss(sound: Sequence[Weighed], first: str) -> str:
    if not sound:
        return f"No variant gains on {code(first)} without a loss or a fault."
    best, change = sound[0], sound[0].gains[0].change
    gain = f"{change.label} is {from_to(change)[1]}{a_step(change)}"
    if best.slight_losses:
        lost = _losses(best.slight_losses)
        return f"Of those that lose under {NOTABLE_PERCENT}%, {code(best.label)} is best: {gain}, and {lost}."
    return f"Of those that lose nothing, {code(best.label)} is best: {gain}."


def _only_losses(first: str, others: Sequence[Weighed]) -> str:
    losers = sorted(
        (each for each in others if each.all_losses), key=lambda each: -size_of(each.all_losses[0].change)
    )
    lead = ""
    if worse := [figure for each in losers for figure in each.all_losses if figure.change.outcome == "worse"]:
        # The first variant leads by the metric that its collector puts first, or else by the largest gap.
        main = next((each for each in worse if each.decides), worse[0])
        alike = [each for each in worse if (each.name, each.change.old) == (main.name, main.change.old)]
        lead = _first_leads(first, alike, len(others))
        losers = [each for each in losers if each.all_losses[1:] or each.all_losses[0] not in alike]
    return joined(
        lead, *(f"In {code(each.label)}, {_losses(each.all_losses)}." for each in losers[:_MOST_LOSSES])
    )


def _all_alike(groups: Sequence[Group], first: str) -> str:
    for group in groups:
        changes = group.changes(group.deciding)
        outcomes = {change.outcome for change in changes}
        if not changes or "unknown" in outcomes:
            continue
        metric = group.metrics[group.deciding]
        label = metric.label or group.deciding
        values = told_apart([changes[0].old, *(change.new for change in changes)], metric.unit)
        if outcomes == {"same"}:
            return f"{label} is the same in the variants, and is {values[0]} in {code(first)}."
        how = (
            "is about the same"
            if any(change.moved for change in changes)
            else "differs only within the noise"
        )
        return f"{label} {how} in the variants: {and_more(values, 4)}{a_step(changes[0])}."
    return f"No metric of {code(first)} says which variant is better."


def _first_leads(first: str, worse: Sequence[Figure], others: int) -> str:
    """`worse` holds one metric, for each variant in which it is worse."""
    if len(worse) < others:
        variant, _, change, _ = worse[0]
        return f"{change.label} is worse in {code(variant.label)}: {_against(change, first)}."
    variant, _, change, _ = min(worse, key=lambda each: size_of(each.change))
    old, new = from_to(change)
    times = f", which is {ratio(change)} that" if ratio(change) else ""
    return (
        f"{change.label} is {'lowest' if change.delta > 0 else 'highest'} in {code(first)}: {old}{a_step(change)}, "
        f"against {new} in {code(variant.label)}{times}."
    )


def is_per_step(group: Group, name: str) -> bool:
    return any(change.per_step for change in group.changes(name))


def row_label(group: Group, name: str) -> str:
    return (group.metrics[name].label or name) + ", a step" * is_per_step(group, name)


def shown_values(group: Group, name: str) -> list[tuple[float | None, str]]:
    """Each variant's value of one metric, and its text with enough digits to tell it from the others."""
    metrics = [variant.section.metrics.get(name) for variant in group.variants]
    unit, per_step = group.metrics[name].unit, is_per_step(group, name)
    values = [(metric.per_step if per_step else metric.value) if metric else None for metric in metrics]
    return [
        (
            value,
            bounded(text if metric.unit == unit else human(value, metric.unit), metric.only)
            if metric
            else text,
        )
        for text, value, metric in zip(told_apart(values, unit), values, metrics, strict=True)
    ]


def reasons(group: Group) -> list[tuple[str, str]]:
    """For each variant after the first that has one, its label and the cause of its difference."""
    return [
        (label, reason)
        for label, _, changes, _ in group.variants
        for unlike in [same_work_clause(changes, group.deciding) or _conditions(changes)]
        if (reason := joined(work_clause(changes, 3), unlike, cause_clause(changes, group.deciding)))
    ]


def _conditions(changes: SectionChanges) -> str:
    listed = [
        f"{one_line(each.name, 60)} {code(each.new)}, not {code(each.old)}" for each in changes.unlike[:3]
    ]
    return f"It has {'; '.join(listed)}." if listed else ""


def text_table(group: Group) -> list[list[str]]:
    """A header, and a row for each metric on a card: every variant's value, with its ratio to the first."""

    def cells(name: str) -> Iterator[str]:
        for variant, (_, value) in zip(group.variants, shown_values(group, name), strict=True):
            remark = against_first(change) if (change := variant.changes.metrics.get(name)) else ""
            yield f"{value} ({remark})" if remark else value

    moved = {name for name in group.metrics if any(each.outcome != "same" for each in group.changes(name))}
    is_own = group.first.names_from_input
    shown = [name for name, each in group.metrics.items() if each.key or (is_own and name in moved)]
    if len(shown := shown or list(group.metrics)) > _MOST_ROWS:
        shown.sort(key=lambda name: name not in moved)
    rows = [[row_label(group, name), *cells(name)] for name in shown[:_MOST_ROWS]]
    return [["Metric", *(variant.label for variant in group.variants)], *rows]
