"""What each action would gain, alone and together with the larger ones, by replaying one rank's steps."""

from collections.abc import Collection
from typing import NamedTuple

from reportgen.collectors.kineto.actions import ACTIONS, Action
from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE
from reportgen.collectors.kineto.facts import FIX_LABELS, Gain, KinetoFacts, Outlook, Place
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.replay import Change, Proposal, Schedule, combined
from reportgen.collectors.kineto.replay.sequence import Effect, Replayed
from reportgen.collectors.kineto.tables.rooflines import roof_of
from reportgen.core.text import code, shorten
from reportgen.core.units import human
from reportgen.model import Opportunity

_FEWEST_JUDGED = 0.1
"""With a roof for less of the work than this, a floor would only repeat today's step."""
_LIKE_THE_PACE = 0.25
_MUCH_UNKNOWN = 0.25


class Plan(NamedTuple):
    """Its size has a ceiling, so that it can travel from a worker to where the ranks are merged."""

    rank: int
    schedule: Schedule
    steps: tuple[int, ...]
    """The numbers of the replayed steps."""
    length: float
    """How many steps the schedule holds."""
    outside_ns: int
    proposals: dict[str, Proposal]
    """By action."""
    floor: Change | None
    unjudged_ns: float


def plan_for(rank: RankModel) -> Plan | None:
    if not (steps := Replayed.of(rank)):
        return None
    run, sequence = rank.run, steps.sequence
    roofs = ((each, roof_of(each.variant, each.time / 1000, steps.peaks)) for each in sequence)
    at_roofs = {each.position: min(each.time, 1000 * roof.time_us) for each, roof in roofs if roof}
    judged = sum(sequence[position].time for position in at_roofs)
    work = sum(each.time for each in sequence if each.variant.kind != "communication")
    has_floor = not steps.on_cpu and judged > _FEWEST_JUDGED * work
    return Plan(
        rank.source.rank,
        steps.schedule,
        steps=tuple(run.steps.numbers[step] for step in steps.window.steps) if run.steps.numbers else (),
        length=steps.length,
        outside_ns=steps.window.outside,
        proposals={action.name: proposal for action in ACTIONS if (proposal := action.propose(steps))},
        floor=Change(steps.change(Effect("", times=at_roofs)).durations, steps.host) if has_floor else None,
        unjudged_ns=sum(each.time for each in sequence) - judged,
    )


class Predictor:
    """Gives times for one step, on the basis of the section's pace, so that all shares on the page agree."""

    def __init__(self, plan: Plan, facts: KinetoFacts) -> None:
        self._plan, self._facts = plan, facts
        self._unchanged = plan.schedule.replay(Change())
        self._alone: dict[str, float] = {}
        self.actions = [action for action in ACTIONS if action.name in plan.proposals]
        self.places: dict[str, tuple[Place, ...]] = {
            cure: plan.proposals[each.name].places for each in self.actions for cure in each.cures
        }
        measured_us = self._per_step(plan.schedule.measured)
        pace_us = facts.step_times[0].pace_us if facts.step_times else 0
        is_typical = not plan.outside_ns and abs(pace_us / measured_us - 1) < _LIKE_THE_PACE
        self.step_us = pace_us if is_typical else measured_us

    def _per_step(self, nanoseconds: float) -> float:
        return nanoseconds / 1000 / self._plan.length

    def _time_us(self, change: Change) -> float:
        return round(self.step_us * min(self._plan.schedule.replay(change) / (self._unchanged or 1), 1), 3)

    def alone_us(self, action: Action) -> float:
        if action.saves:
            return round(max(self.step_us - action.saves(self._facts), 0), 3)
        if action.name not in self._alone:
            self._alone[action.name] = self._time_us(self._plan.proposals[action.name].change)
        return self._alone[action.name]

    def best_cure(self, diagnosis: str) -> Action | None:
        return min(
            (each for each in self.actions if diagnosis in each.cures), key=self.alone_us, default=None
        )

    def outlook(self, diagnoses: Collection[str]) -> Outlook:
        """With the actions that cure these."""
        plan, gains, applied, together_us = self._plan, list[Gain](), Change(), self.step_us
        offered = (action for action in self.actions if any(cure in diagnoses for cure in action.cures))
        for action in sorted(offered, key=self.alone_us):
            change, assumes, at_best, places = plan.proposals[action.name]
            applied, alone_us = combined([applied, change]), self.alone_us(action)
            # A rank's other faults may be why it is late, so their gains are never added to that of evening it out.
            together_us = min(together_us, self._time_us(applied) if gains and not action.saves else alone_us)
            gains.append(Gain(action.cures[0], alone_us, together_us, assumes, at_best, places))
        return Outlook(
            plan.rank,
            step_us=round(self.step_us, 3),
            outside_us=round(self._per_step(plan.outside_ns), 3),
            gains=tuple(gains),
            floor_us=min(together_us, self._time_us(combined([applied, plan.floor]))) if plan.floor else None,
            unjudged_us=round(self._per_step(plan.unjudged_ns), 3),
            steps=plan.steps,
            measured_us=round(self._per_step(plan.schedule.measured + plan.outside_ns), 3),
            replayed_us=round(self._per_step(self._unchanged + plan.outside_ns), 3),
        )


def effect_of(gain: Gain, outlook: Outlook, unit: str) -> str:
    return (
        f"{unit} would take {'at best ' if gain.at_best else ''}{human(gain.alone_us, 'us')} instead of "
        f"{human(outlook.step_us, 'us')} ({outlook.percent(gain.alone_us):.0f}% less)"
    )


def opportunities(outlook: Outlook, facts: KinetoFacts, unit: str) -> list[Opportunity]:
    found = [
        Opportunity(
            f"{FIX_LABELS[gain.fix]}, and {effect_of(gain, outlook, unit)}.",
            round(percent, 3),
            f"kineto.{gain.fix}",
        )
        for gain in outlook.gains
        if (percent := outlook.percent(gain.alone_us)) >= 100 * MENTIONED_SHARE
    ]
    if found or facts.device_kind != "gpu" or not facts.efficiency:
        return found
    sentence = f"No known fix would shorten {unit} by {MENTIONED_SHARE:.0%} or more."
    unknown = [each for each in facts.efficiency.uncosted if each.why != "no shapes"]
    if (graphs := facts.efficiency.graphs) and not graphs.given:
        sentence += " Set `graph_capture` to see into its CUDA graphs."
    elif unknown and (share := facts.per_step(unknown[0].time_us) / outlook.step_us) >= _MUCH_UNKNOWN:
        name = code(shorten(unknown[0].name, 60))
        sentence += (
            f" Look next at {name}: it takes {min(share, 1):.0%} of the time, and its roof is not known."
        )
    elif "shapes" not in facts.capture.features:
        sentence += " Record with `record_shapes=True` to measure its kernels against the hardware."
    elif outlook.floor_us:
        today, floor = human(outlook.step_us, "us"), human(outlook.floor_us, "us")
        sentence += f" It takes {today}, and the hardware's floor is {floor}."
    return [Opportunity(sentence, 0)]
