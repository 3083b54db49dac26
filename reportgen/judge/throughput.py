"""Samples or tokens a second, so that runs with different batch sizes compare fairly."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from reportgen.core.units import conversion
from reportgen.model import Change, Metric, Only, Section

ITEMS = ("tokens", "samples")
"""What a step can be said to process."""
_REVISIONS_OF_ONE_TIME = 100
_INVERSE: dict[Only, Only] = {"at_least": "at_most", "at_most": "at_least", None: None}


def metric_name(item: str) -> str:
    return f"{item}_per_second"


def with_throughput(section: Section, per_step: Mapping[str, float], step_times: Sequence[str]) -> Section:
    """`step_times` names the metrics that can be the time of a step, best first."""
    per_step = {
        item: amount for item in ITEMS if (amount := per_step.get(item) or section.per_step.get(item))
    }
    times = (
        (place, metric) for place, name in enumerate(step_times) if (metric := section.metrics.get(name))
    )
    place, time = next(times, (0, None))
    if not (per_step and time and time.value > 0):
        return replace(section, per_step=per_step)
    rates = {metric_name(item): _rate(item, amount, time, place) for item, amount in per_step.items()}
    others = {name: metric for name, metric in section.metrics.items() if name not in rates}
    return replace(section, per_step=per_step, metrics=rates | others)


def _rate(item: str, amount: float, time: Metric, place: int) -> Metric:
    rate = amount * 1e6 / (time.value * (conversion(time.unit, "us") or 1))
    return Metric(
        value=rate,
        unit=f"{item}/s",
        better="higher",
        label=f"{item.capitalize()} a second",
        help=f"`{item}_per_step` divided by “{time.label}”.",
        spread=None if time.spread is None else rate * time.spread / time.value,
        steps=time.steps,
        key=True,
        # A rate from a predicted time says nothing about one from a measured time.
        revision=time.revision + _REVISIONS_OF_ONE_TIME * place,
        is_median=time.is_median,
        only=_INVERSE[time.only],
        only_because=time.only_because,
    )


def judged_by_throughput(changes: dict[str, Change], old: Section, new: Section) -> dict[str, Change]:
    """A step that processes more may take longer. Then only the throughput is better or worse."""
    shared = [item for item in new.per_step if item in old.per_step and metric_name(item) in changes]
    if all(old.per_step[item] == new.per_step[item] for item in shared):
        return changes
    rates = set(map(metric_name, ITEMS))
    return {
        name: replace(change, outcome="changed") if change.moved and name not in rates else change
        for name, change in changes.items()
    }
