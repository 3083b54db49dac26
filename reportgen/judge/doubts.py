"""What only the budgets can settle: whether an unclear input matters, and whether a setting is wanted as a metric."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reportgen.core.text import code
from reportgen.core.units import exact
from reportgen.judge.budgets import fails
from reportgen.model import Budget, Section

_FRACTION = re.compile(r"0?\.\d*[1-9]\d*|1(\.0*)?")


def without_settings(section: Section, budgets: Sequence[Budget]) -> Section:
    """A budget may name a setting by the end of its name."""
    names = [f".{budget.metric}" for budget in budgets if budget.section == section.id]
    metrics = {
        name: metric
        for name, metric in section.metrics.items()
        if not metric.is_setting or f".{name}".endswith(tuple(names))
    }
    return replace(section, metrics=metrics)


def failed_if_in_doubt(section: Section, old: Section | None, budgets: Sequence[Budget]) -> Section:
    """The section as it is, or as a failed one if another reading of its input changes a budget's result."""
    own = (each for each in budgets if each.section == section.id and each.metric in section.metrics)
    question = next((each for budget in own for each in _questions(budget, section, old)), None)
    if question is None:
        return section
    emptied = replace(section, metrics={}, findings=(), data={}, curves={}, conditions={})
    return replace(emptied, status="failed", error=question)


def _questions(budget: Budget, section: Section, old: Section | None) -> Iterator[str]:
    name, metric = budget.metric, section.metrics[budget.metric]
    if doubt := metric.doubt:
        # Only repeats have noise, so a budget that allows for it has said what the values are.
        readings = [each for each, value in doubt.readings.items() if value is None or not budget.allow_noise]
        for reading in readings:
            other, other_old = _read_as(reading, section, name), old and _read_as(reading, old, name)
            if fails(budget, other, other_old) != fails(budget, section, old):
                yield f"the budget {code(budget.name, 200)} depends on how the input is read: {doubt.question}"
    # A team that writes 0.9 in one place may well write "90%" in another.
    is_own_percent = section.names_from_input and metric.unit == "percent"
    if is_own_percent and budget.bound in ("min", "max") and _FRACTION.fullmatch(budget.limit):
        as_fraction = replace(budget, limit=exact(100 * float(budget.limit), "percent"))
        if fails(as_fraction, section, old) != fails(budget, section, old):
            yield (
                f"{code(name)} is {exact(metric.value, 'percent')}, and its budget has no unit; "
                f"write `{budget.bound}: {as_fraction.limit}` or `{budget.bound}: {budget.limit}%`"
            )


def _read_as(reading: str, section: Section, name: str) -> Section:
    metric = section.metrics.get(name)
    if not (metric and metric.doubt and reading in metric.doubt.readings):
        return section
    value = metric.doubt.readings[reading]
    metrics = {} if value is None else {name: replace(metric, value=value, spread=None, steps=None)}
    return replace(section, metrics=metrics)
