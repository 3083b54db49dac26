"""A stored comparison in words: its baseline, and the cause of a change."""

from reportgen.core.deltas import copies, part_movement
from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import counted, human
from reportgen.judge.causes import Cause, cause
from reportgen.model import Baseline, Difference, SectionChanges

_LONGEST_NAME = 70


def cause_clause(changes: SectionChanges, name: str) -> str:
    """A sentence that names the largest part behind a metric's move and its share of it, or nothing."""
    if not (found := cause(changes, name)):
        return ""
    if found.is_spread:
        return f"No single part explains it: the largest is {_largest_part(changes, name, found)}."
    return f"Largest cause: {_largest_part(changes, name, found)}."


def cause_cell(changes: SectionChanges, name: str) -> str:
    """The same for a table's column of causes."""
    found = cause(changes, name)
    return "" if not found else "no single part" if found.is_spread else _largest_part(changes, name, found)


def share_text(found: Cause) -> str:
    """`72% of the change`. A part can move further than the whole, where others moved the other way."""
    if found.share is None:
        return ""
    if found.share > 1.1:
        return "more than the whole change"
    return (
        "all of the change" if found.share >= 0.995 else f"{max(round(100 * found.share), 1)}% of the change"
    )


def _largest_part(changes: SectionChanges, name: str, found: Cause) -> str:
    part = found.parts[0]
    # A bare count, or a figure in another unit than the metric's, needs its heading to make sense.
    bare = part.unit == "count" or part.unit != changes.metrics[name].unit
    where = f" under “{one_line(found.explanation.label, _LONGEST_NAME)}”" if bare else ""
    share = "" if found.share is None else f", {share_text(found)}"
    return f"{code(part.label)}{copies(part)} {part_movement(part)}{where}{share}"


def conditions_clause(changes: SectionChanges | None, besides: str = "") -> str:
    """How the two runs were not alike, or nothing."""
    unlike = [each for each in changes.unlike if each.name != besides] if changes else []
    moves = {each.name: move for each in unlike if (move := _move_of_setting(each))}
    names = [one_line(each.name, 60) for each in unlike if each.name not in moves]
    listed = [*list(moves.values())[:2], *[f"The runs differ in {and_more(names, 3)}."] * bool(names)]
    return " ".join(listed)


def _move_of_setting(difference: Difference) -> str:
    """Empty unless both values are numbers."""
    try:
        old, new = float(difference.old), float(difference.new)
    except ValueError:
        return ""
    low, high = sorted((old, new))
    times = f" {human(high / low)}-fold," if 0 < 2 * low <= high else ""
    values = f"from {one_line(difference.old, 30)} to {one_line(difference.new, 30)}"
    return f"{code(difference.name)} {'rose' if new > old else 'fell'}{times} {values}."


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
