"""A stored comparison in words: which changes matter most, and which parts caused them."""

import math
from typing import NamedTuple

from reportgen.model import Baseline, Change, Document, Explanation, Section, SectionChanges
from reportgen.text import one_line
from reportgen.units import SCALES, counted, exact, human, signed

_OUTCOMES = ("worse", "better", "changed")
_LONGEST_NAME = 70
_MOST_CAUSES = 3
_LARGE_PERCENT = 5
_MOST_PLACES = 3
# Parts that together moved less than this share of the metric's move are no cause of it.
_SMALLEST_SHARE = 0.1


class Moved(NamedTuple):
    section: Section
    changes: SectionChanges
    name: str
    change: Change


class Cause(NamedTuple):
    key: str
    """Of the breakdown."""
    explanation: Explanation
    parts: list[Change]


def ranked_changes(document: Document) -> list[Moved]:
    """The metrics that moved beyond their noise, worse before better. A card's metrics lead, and among large
    moves the order on the card decides, as the collector knows which matters most."""
    budgeted = {(result.budget.section, result.budget.metric) for result in document.budgets if result.failed}

    def rank(moved: Moved) -> tuple[int, bool, bool, float, float]:
        card = [name for name, metric in moved.section.metrics.items() if metric.key]
        size = math.inf if moved.change.percent is None else abs(moved.change.percent)
        return (
            _OUTCOMES.index(moved.change.outcome),
            (moved.section.id, moved.name) not in budgeted,
            moved.name not in card,
            card.index(moved.name) if moved.name in card and size >= _LARGE_PERCENT else math.inf,
            -size,
        )

    found = [
        Moved(section, changes, name, change)
        for section in document.sections
        if (changes := document.changes(section.id))
        for name, change in changes.metrics.items()
        if change.moved
    ]
    return sorted(found, key=rank)


def cause(changes: SectionChanges, name: str) -> Cause | None:
    """The parts behind a metric's move. Collectors list their most specific breakdown first, so it wins
    unless a later one accounts for twice as much."""
    change = changes.metrics.get(name)
    if change is None or not change.moved or not change.delta:
        return None
    candidates = []
    for key, explanation in changes.explanations.items():
        parts = [
            part for part in explanation.parts if name in explanation.explains and _share(part, change) > 0
        ]
        if sum(_share(part, change) for part in parts) >= _SMALLEST_SHARE:
            notable = [part for part in parts if abs(part.delta) >= _SMALLEST_SHARE * abs(parts[0].delta)]
            candidates.append(Cause(key, explanation, notable[:_MOST_CAUSES]))
    shares = [_accounted(candidate.explanation, change) for candidate in candidates]
    return next(
        (each for each, share in zip(candidates, shares, strict=True) if share >= max(shares) / 2), None
    )


def _accounted(explanation: Explanation, whole: Change) -> float:
    """All parts together, so that one host operator which only waited does not outrank many slower kernels."""
    net = sum(_share(part, whole) for part in explanation.parts if part.unit == whole.unit)
    return min(1, max(_SMALLEST_SHARE, net))


def _share(part: Change, whole: Change) -> float:
    if part.unit != whole.unit:
        return _SMALLEST_SHARE if part.outcome == whole.outcome != "changed" else 0
    steps = whole.summed_steps if part.per_step and whole.summed_steps else 1
    return part.delta * steps / whole.delta


def cause_clause(changes: SectionChanges, name: str) -> str:
    """A sentence that names the largest part behind a metric's move, or nothing."""
    if not (found := cause(changes, name)):
        return ""
    part = found.parts[0]
    # A bare count, or a figure in another unit than the metric's, needs its heading to make sense.
    bare = part.unit == "count" or part.unit != changes.metrics[name].unit
    where = f" under “{one_line(found.explanation.label, _LONGEST_NAME)}”" if bare else ""
    return f"Largest cause: {code(part.label)}{copies(part)} {part_movement(part)}{where}."


def code(name: str, limit: int = _LONGEST_NAME) -> str:
    """A name from an input, for a sentence in which backticks mark code."""
    return f"`{one_line(name, limit).replace('`', chr(39)) or ' '}`"


def amount(change: Change) -> str:
    """`+8.1 ms`. A share moves by points, so that it is not taken for a relative change."""
    if change.unit == "percent":
        return f"{signed(change.delta)} pt"
    return signed(change.delta, change.unit)


def relative(change: Change) -> str:
    """`+23%`, or the amount where a percentage would say nothing or mislead."""
    percent = change.percent
    if percent is None or change.unit == "percent" or abs(percent) < 0.05:
        return amount(change)
    if percent >= 900:
        return f"×{human(percent / 100 + 1)}"
    return signed(round(percent) if percent >= 100 else percent, "percent")


def a_step(change: Change) -> str:
    return " a step" if change.per_step else ""


def brief(change: Change) -> str:
    """`+23%`, `no change`: what stands beside a value."""
    if change.outcome == "unknown":
        return "not in the baseline" if change.old is None else "no longer measured"
    if change.outcome == "same":
        return "no change"
    noise = ", within noise" if change.outcome == "noise" else ""
    return f"{relative(change)}{a_step(change)}{noise}"


def from_to(change: Change) -> tuple[str, str]:
    """Both values, with more digits where rounding would make them look equal."""
    return distinct(change.old, change.new, change.unit)


def distinct(first: float | None, second: float | None, unit: str) -> tuple[str, str]:
    shown = human(first, unit), human(second, unit)
    if first is None or second is None or first == second or shown[0] != shown[1]:
        return shown
    factor, name = next((step for step in SCALES.get(unit, ()) if shown[0].endswith(f" {step[1]}")), (1, ""))
    if name and (places := _places(first - second, factor)) <= _MOST_PLACES:
        return f"{first / factor:,.{places}f} {name}", f"{second / factor:,.{places}f} {name}"
    digits = _places(first - second)
    return exact(round(first, digits), unit), exact(round(second, digits), unit)


def _places(difference: float, factor: float = 1) -> int:
    """How many decimals show a difference."""
    return max(0, -math.floor(math.log10(abs(difference)) - math.log10(factor)))


def movement(change: Change) -> str:
    """`rose 23% from 40 ms to 49.2 ms a step`."""
    old, new = from_to(change)
    if not change.delta:
        return f"stayed at {new}{a_step(change)}"
    size = relative(change).lstrip("+−") if change.percent is not None else ""
    size = f"{size[1:]}-fold" if size.startswith("×") else size
    verb = "rose" if change.delta > 0 else "fell"
    return f"{verb} {size}{', ' if size else ''}from {old} to {new}{a_step(change)}"


def presence(part: Change) -> str:
    """`appeared`, `vanished` or nothing."""
    return "appeared" if part.old == 0 else "vanished" if part.new == 0 else ""


def copies(part: Change) -> str:
    """What follows the name of a sum of numbered parts."""
    return f" ×{part.members:,}" if part.members > 1 else ""


def part_movement(part: Change) -> str:
    """`(+8.1 ms a step)`, `(appeared, +3 MiB)`."""
    lead = "at least " if part.at_least else f"{presence(part)}, " if presence(part) else ""
    return f"({lead}{amount(part)}{a_step(part)})"


def steps_note(changes: SectionChanges) -> str:
    if not changes.steps:
        return ""
    return (
        f"The baseline has {counted(changes.steps[0], 'step')} and this run {changes.steps[1]:,}, "
        "so sums are compared per step."
    )


def describe_baseline(baseline: Baseline) -> str:
    """Which run, where it is kept, and its date and commit."""
    when = one_line(f"{baseline.created[:10]} {baseline.created[11:16]} UTC")
    commit = f", commit {code(baseline.commit[:12])}" if baseline.commit else ""
    where = f"{baseline.description} in " if baseline.description else ""
    return f"{where}{code(baseline.source)} ({when}{commit})"
