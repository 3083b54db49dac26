"""What a diagnosis is given and what it yields, and the phrases that diagnoses share."""

from collections.abc import Callable, Iterator, Sequence
from operator import add, attrgetter
from typing import NamedTuple

from reportgen.collectors.kineto.facts import OUTSIDE_OPERATORS, Excess, KinetoFacts, Place
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.read.arrays import Array, grouped, largest, sums, us
from reportgen.collectors.kineto.tables.files import Merged
from reportgen.collectors.kineto.tables.table import Table
from reportgen.core.text import and_more, code
from reportgen.core.units import human
from reportgen.model import Record, Severity

MENTIONED_SHARE = 0.03
WARNED_SHARE = 0.1
_LEAST_ON_A_CPU = 0.15
"""Smaller gains in its kernels were not confirmed when they were timed."""


class Symptom(NamedTuple):
    """A finding before it is priced. The first fields are those of `Finding`."""

    subject: str
    message: str
    remedy: str
    evidence: str
    about: tuple[str, ...] = ()
    figure: str = ""
    share: float | None = None
    """Of the step, that is at stake. It is reported from `threshold` on."""
    threshold: float = MENTIONED_SHARE
    least_gain: float = 0
    """It is reported only if its cure would shorten the step by this share."""
    is_faint: bool = False
    """Its cause is present, but the diagnosis finds it too small to report."""
    gain: float | None = None
    """The share of the mean step that its cure gains, for a fault in steps that are not replayed."""
    severity: Severity | None = None
    """Only for a fault that is not judged by time."""
    completeness: bool = False
    is_idle_time: bool = False
    """The profiler, first calls, slow steps and lost kernels make a device look idle too."""
    name: str = ""
    """Of its diagnosis, which fills it in."""

    @property
    def code(self) -> str:
        return f"kineto.{self.name}"


class Stake(Record, frozen=True):
    """What one culprit costs."""

    name: str
    time_us: float
    calls: int


class Evidence(NamedTuple):
    facts: KinetoFacts
    merged: Merged
    options: KinetoOptions
    step_us: float | None
    """Of the replay, if there is one."""
    diagnosis: str
    places: tuple[Place, ...]
    """Where that diagnosis found waste in the replayed steps, the largest first."""

    @property
    def a_step(self) -> str:
        return " a step" if self.facts.step_count else ""

    def share(self, total_us: float) -> float:
        return total_us / (self.facts.split.total_us or float("inf"))

    def cost(self, total_us: float) -> str:
        time, share = human(self.facts.per_step(total_us), "us"), human(100 * self.share(total_us), "percent")
        return f"{time} a step ({share})" if self.facts.step_count else f"{time} ({share} of the trace)"

    def many(self, count: int, noun: str) -> str:
        each = human(self.facts.per_step(count))
        return f"{each} {noun}{'' if each == '1' else 's'}{self.a_step}"

    def culprit(self, table: Table[Stake]) -> Stake:
        """The name with most at stake, and the time and the calls of all."""
        rows = self.merged[table]
        name = worst.name if (worst := rows.heaviest) else ""
        return Stake(name, sum(each.time_us for each in rows), sum(each.calls for each in rows))

    def timed(
        self, total_us: float, subject: str, message: str, remedy: str, evidence: str, *about: str
    ) -> Symptom:
        """A fault that takes this time over all steps and ranks. Its message states the `cost`."""
        return Symptom(
            subject, message, remedy, evidence, about or (subject,), self.cost(total_us), self.share(total_us)
        )

    @property
    def waste(self) -> str:
        """The time of all `places`."""
        return human(sum(each.time_us for each in self.places), "us") + self.a_step

    @property
    def wasted_kernels(self) -> str:
        return human(sum(each.kernels for each in self.places))

    def wasted(self, subject: str, message: str, remedy: str, figure: str = "") -> Symptom:
        """Waste in the replayed steps. What its cure saves in the kernels themselves is at stake."""
        first = self.places[0]
        return Symptom(
            subject,
            message,
            remedy,
            f"places-{self.diagnosis}",
            about=tuple(filter(None, (first.what, first.module, first.source))),
            figure=figure or self.waste,
            share=sum(each.saved_us for each in self.places) / (self.step_us or float("inf")),
            least_gain=_LEAST_ON_A_CPU if self.facts.device_kind == "cpu" else MENTIONED_SHARE,
        )


def stakes(name: str, find: Callable[[RankModel], tuple[Array, Array]]) -> Table[Stake]:
    """`find` gives the name of each event at fault, and the nanoseconds that it costs."""

    def by_name(rank: RankModel) -> Iterator[Stake]:
        names, times = find(rank)
        first, group = grouped(names)
        count, total = (sums(group, values, len(first)) for values in (None, times))
        for each in largest(total, len(first)):
            yield Stake(rank.trace.names[names[first[each]]], us(total[each]), int(count[each]))

    return Table(name, by_name, "name", {"time_us": add, "calls": add}, attrgetter("time_us"))


def quoted(name: str) -> str:
    return "Python outside any operator" if name == OUTSIDE_OPERATORS else code(name)


def against(causes: Sequence[Excess], others: str) -> str:
    if not causes:
        return "No single operator, kernel or annotation accounts for it."
    time, usual = human(causes[0].time_us, "us"), human(causes[0].usual_us, "us")
    return f"It spends {time} in {quoted(causes[0].name)}, against {usual} {others}."


def where(place: Place) -> str:
    module = f" in {code(place.module)}" if place.module else ""
    return module + (f" at {code(place.source.rpartition('/')[2])}" if place.source else "")


def numbered(noun: str, items: Sequence[object], total: int = 0) -> str:
    """`step 3`, or `steps 3 and 7`."""
    return f"{noun}{'s' * ((total or len(items)) > 1)} {some(items, total)}"


def some(items: Sequence[object], total: int = 0) -> str:
    """`total` counts all of them, where `items` holds only the first."""
    return and_more([str(each) for each in items], 8, total=total)
