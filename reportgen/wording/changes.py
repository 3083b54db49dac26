"""A stored comparison in words: its baseline, what changed, and the cause."""

from contextlib import suppress

from msgspec.structs import replace

from reportgen.core.deltas import copies, movement, part_movement, presence
from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import counted, human, is_timed
from reportgen.judge.baseline import WORK
from reportgen.judge.parts import Cause, cause
from reportgen.judge.ranking import Moved, metric_moves, news
from reportgen.model import Baseline, BudgetResult, Difference, Document, Section, SectionChanges

_LONGEST_NAME = 70
_MOST_NAMED = 3


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def worse_story(document: Document, moved: Moved) -> str:
    """A metric that got worse although the work did not change: its cause, and where else to look."""
    changes = _explaining_changes(document, moved)
    same = same_work_clause(changes, moved.name)
    unlike = conditions_clause(document, "" if same else moved.section.id)
    return joined(told(moved), cause_clause(changes, moved.name), unlike, same)


def work_story(document: Document, moved: Moved | None) -> str:
    """A change of the work comes before the times, unless something else got worse in another section."""
    is_worse = moved is not None and moved.change.outcome == "worse"
    own = moved and _explaining(document, moved.section, moved.name)
    for section in [own] if own and is_worse else document.sections:
        if clause := work_clause(document.changes(section.id)):
            is_own = moved and own is section and moved.change.outcome != "changed"
            effect = f"{moved.change.label} {movement(moved.change)}." if moved and is_own else ""
            # The clause has told of the shapes, but other hardware also explains a time.
            unlike = conditions_clause(document, section.id if effect else "", besides="shapes")
            return joined(f"The work of {code(section.id)} changed.", clause, effect, unlike)
    return ""


def news_story(document: Document) -> str:
    """The first metric that is gone, and the largest change that has no known direction."""
    found = news(document)
    first = [
        *[each for each in found if each.change.new is None][:1],
        *[each for each in found if each.change.moved][:1],
    ]
    rest = [each.change.label for each in found if each not in first]
    return joined(*map(told, first), f"Also changed: {and_more(rest, _MOST_NAMED)}." if rest else "")


def told(moved: Moved) -> str:
    return f"{moved.change.label} in {code(moved.section.id)} {movement(moved.change)}."


def none_moved(document: Document) -> str:
    """For a list of changes that is empty. A metric that has no two values to compare is not known to be steady."""
    changes = [each.change for each in metric_moves(document)]
    if all(change.outcome == "unknown" for change in changes):
        return "No metric could be compared."
    is_partial = any(change.outcome == "unknown" and change.old is not None for change in changes)
    return f"No metric {'that could be compared ' * is_partial}moved beyond its noise."


def budget_cause(document: Document, result: BudgetResult) -> str:
    """A sentence on the parts behind a broken budget, or nothing."""
    section, changes = document.section(result.budget.section), document.changes(result.budget.section)
    if not (section and changes) or result.status != "broken" or result.budget.metric == WORK:
        return ""
    if result.budget.part is not None:
        return work_clause(changes, 1)
    change = changes.metrics.get(name := result.budget.metric)
    upper = result.budget.bound in ("max", "max_increase")
    if not change or ((change.delta > 0) != upper and result.budget.bound != "unchanged"):
        return ""
    changes = _explaining_changes(document, Moved(section, changes, name, change))
    return joined(work_clause(changes, 1), cause_clause(changes, name), same_work_clause(changes, name))


def _explaining(document: Document, section: Section, name: str) -> Section:
    """The step time of a whole run has no parts. The trace of the same run has them."""
    traces = (each for each in document.sections if each.breakdowns and name in each.metrics)
    return next(traces, section) if section.covers_run else section


def _explaining_changes(document: Document, moved: Moved) -> SectionChanges:
    changes = document.changes(_explaining(document, moved.section, moved.name).id) or moved.changes
    # The few steps of a trace can be faster in a run that is slower. Their parts are then not the cause.
    traced = changes.metrics.get(moved.name)
    is_opposite = traced and traced.delta * moved.change.delta < 0
    return replace(changes, metrics={}) if is_opposite else changes


def work_clause(changes: SectionChanges | None, most: int = 2) -> str:
    """The main changes of the work, or nothing."""
    return changes.work.summary(most) if changes and changes.work else ""


def same_work_clause(changes: SectionChanges, metric: str) -> str:
    """For a time that moved although the work did not: where else to look. Otherwise nothing."""
    change = changes.metrics.get(metric)
    if not (changes.work and changes.work.same and change and change.moved and is_timed(change.unit)):
        return ""
    # Something outside the typical step, such as a recompile, came or went. The machine is not to blame for that.
    if (found := cause(changes, metric)) and not found.is_spread and presence(found.parts[0]):
        return ""
    same = (
        "The work is the same"
        if changes.work.with_shapes
        else "The operators are the same (shapes were not recorded)"
    )
    hardware = [each for each in changes.unlike if each.name == "hardware"]
    differences = [
        f"{one_line(each.name.replace('_', ' '), 40)} {code(each.old)}, now {code(each.new)}"
        for each in [*hardware, *changes.work.software][:3]
    ]
    if differences:
        return f"{same}, and these differ: {'; '.join(differences)}."
    return f"{same}, so look at the machine, the libraries, and code outside the operators."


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


def conditions_clause(document: Document, section_id: str = "", besides: str = "") -> str:
    """How the runs were not alike in one section, and in that which covers the run, or nothing."""
    run = next((section.id for section in document.sections if section.covers_run), "")
    of_run, own = (
        changes.unlike if (changes := document.changes(each)) else () for each in (run, section_id)
    )
    # A script's option and its log often repeat what the optimiser has told, by moving by the same factor.
    main = [each for each in of_run if not each.name.startswith("-")]
    factors = set(map(_factor, main)) - {None}
    others = [
        each for each in dict.fromkeys([*of_run, *own]) if each not in main and _factor(each) not in factors
    ]
    unlike = [each for each in (*main, *others) if each.name != besides]
    moves = {each.name: move for each in unlike if (move := _move_of_setting(each))}
    names = [one_line(each.name, 60) for each in unlike if each.name not in moves]
    return joined(*list(moves.values())[:2], f"The runs differ in {and_more(names, 3)}." if names else "")


def _factor(difference: Difference) -> float | None:
    with suppress(ValueError, ZeroDivisionError):
        return float(f"{float(difference.new) / float(difference.old):.4g}")
    return None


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


def other_baseline(result: BudgetResult) -> str:
    return f"Its baseline is {describe_baseline(result.baseline)}." if result.baseline else ""
