"""The work of a step, and its comparison, in words."""

from reportgen.core.deltas import presence
from reportgen.core.text import code, one_line
from reportgen.core.units import counted, is_timed
from reportgen.judge.causes import cause
from reportgen.model import SectionChanges, Work


def describe(work: Work) -> str:
    calls = counted(sum(work.calls.values()), "call")
    if not work.steps:
        return f"{calls} in the whole trace, which has no steps."
    alike, steps = work.steps
    if alike == steps:
        return f"{calls}, the same in every step." if steps > 1 else f"{calls} in the only step."
    return f"{calls} in a typical step. {alike:,} of the {steps:,} steps {'does' if alike == 1 else 'do'} exactly this."


def work_clause(changes: SectionChanges | None, most: int = 2) -> str:
    """The main changes of the work, or nothing."""
    return changes.work.summary(most) if changes and changes.work else ""


def same_work_clause(changes: SectionChanges | None, metric: str) -> str:
    """For a time that moved although the work did not: where else to look. Otherwise nothing."""
    change = changes.metrics.get(metric) if changes else None
    if not (
        changes and changes.work and changes.work.same and change and change.moved and is_timed(change.unit)
    ):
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
