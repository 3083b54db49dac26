"""What each action would gain, alone and together with the larger ones, by replaying one rank's steps."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.actions import ACTIONS, Action
from reportgen.collectors.kineto.diagnoses.evidence import MENTIONED_SHARE
from reportgen.collectors.kineto.diagnoses.host import loading
from reportgen.collectors.kineto.diagnoses.warm_up import warmth
from reportgen.collectors.kineto.facts import Gain, KinetoFacts, Outlook, Place, call_key
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.replay import Change, HostFactors, Schedule, combined
from reportgen.collectors.kineto.replay.sequence import Proposal, Replayed
from reportgen.collectors.kineto.replay.window import choose_window
from reportgen.collectors.kineto.tables.rooflines import roof_of, stored_dims
from reportgen.roofline import rates

_FEWEST_JUDGED = 0.1
"""With a roof for less of the work than this, a floor would only repeat today's step."""
_LIKE_THE_PACE = 0.25
_HOST_MATTERS = 0.05
_WORTH_A_RANGE = 0.02
_AGREES = (0.97, 1.06)
"""A timed step against the replay. A device that works without a pause gets warm, and a little slower."""
_LOWEST_HOST_SCALE = 0.25
_MOVED = 0.9
"""The share of its time that a call keeps, at most, if an action is said to move it."""
_MOST_MOVED = 60
_HALVINGS = 7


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
    moves: dict[str, tuple[str, ...]]
    """By action, as `Gain.moves`."""


def replayed_steps(rank: RankModel) -> Replayed | None:
    """None where no warm step has any work."""
    is_warm, launched, _ = warmth(rank)
    during = loading(rank).during
    window = choose_window(rank.run, launched, is_warm, during - rank.busy)
    return window and Replayed(rank, window, during)


def plan_for(rank: RankModel) -> Plan | None:
    if not (steps := replayed_steps(rank)):
        return None
    run, sequence = rank.run, steps.sequence
    proposals = {action.name: proposal for action in ACTIONS if (proposal := action.propose(steps))}
    alike = {id(each.variant): each for each in sequence}
    roofs = {key: roof_of(each.variant, each.time / 1000, steps.peaks) for key, each in alike.items()}
    at_roofs = {
        each.position: min(each.time, 1000 * roof.time_us)
        for each in sequence
        if (roof := roofs[id(each.variant)])
    }
    judged = sum(sequence[position].time for position in at_roofs)
    work = sum(each.time for each in sequence if each.variant.kind != "communication")
    floor, unjudged = None, sum(each.time for each in sequence) - judged
    if not steps.on_cpu and judged > _FEWEST_JUDGED * work:
        floor = Change(steps.change(at_roofs, {}).device, HostFactors.within(steps.host, 0))
        if (link := proposals.get("faster_link")) and link.change.device is not None:
            floor = combined([floor, link.change])
            unjudged -= float(np.sum(steps.schedule.events.duration[link.change.device != 1]))
    numbers = tuple(run.steps.numbers[step] for step in steps.window.steps) if run.steps.numbers else ()
    return Plan(
        rank.source.rank,
        steps.schedule,
        numbers,
        steps.length,
        steps.window.outside,
        proposals,
        floor,
        max(unjudged, 0),
        {name: _moved_calls(steps, proposal.change) for name, proposal in proposals.items()},
    )


def _moved_calls(steps: Replayed, change: Change) -> tuple[str, ...]:
    if change.device is None:
        return ()
    operations = steps.rank.operations
    # The last entry is for events that belong to no operation.
    factor = np.ones(len(operations.time) + 1)
    factor[operations.work_operation[steps.window.work]] = change.device
    variants, first, own = np.unique(operations.variant[steps.rows], return_index=True, return_inverse=True)
    time = operations.time[steps.rows]
    before, after = (np.bincount(own, each, len(variants)) for each in (time, time * factor[steps.rows]))
    moved = [each for each in np.argsort(-before, kind="stable") if after[each] < _MOVED * before[each]]
    alike = (steps.sequence[first[each]].variant for each in moved[:_MOST_MOVED])
    return tuple(dict.fromkeys(call_key(variant.name, stored_dims(variant)) for variant in alike))


class Predictor:
    """Gives times for one step: the one timed without the profiler, or else the section's pace."""

    def __init__(self, plan: Plan, facts: KinetoFacts) -> None:
        self._plan, self._facts = plan, facts
        self._replayed_us, self._gain = cache(self._replay_unchanged), cache(self._replay_alone)
        self.actions = [action for action in ACTIONS if action.name in plan.proposals]
        self.places: dict[str, tuple[Place, ...]] = {}
        for action in self.actions:
            for name, places in plan.proposals[action.name].places.items():
                self.places[name] = self.places.get(name, ()) + places
        measured_us = self._per_step(plan.schedule.measured)
        pace_us = facts.step_times[0].pace_us if facts.step_times else 0
        is_typical = not plan.outside_ns and abs(pace_us / measured_us - 1) < _LIKE_THE_PACE
        self.step_us = self._traced_us = pace_us if is_typical else measured_us
        self._scale, self._usual_scale, self.is_timed = 1.0, 1.0, False
        usual = rates.HOST["unprofiled"] if facts.device_kind == "gpu" else 1
        timed_us = facts.unprofiled_step_us
        scale = self._scale_for(timed_us, usual) if timed_us else 1
        if timed_us and abs(self._replayed_us(scale) / timed_us - 1) < _LIKE_THE_PACE:
            self.step_us, self._scale, self._usual_scale, self.is_timed = timed_us, scale, scale, True
        elif (1 - usual) * plan.schedule.dispatch.total > _HOST_MATTERS * plan.schedule.measured:
            self._usual_scale = usual

    def _per_step(self, nanoseconds: float) -> float:
        return nanoseconds / 1000 / self._plan.length

    def _replay_unchanged(self, scale: float) -> float:
        return self._per_step(self._plan.schedule.replay(Change(), scale))

    def _scale_for(self, timed_us: float, usual: float) -> float:
        """What is left of the host's time without the profiler. A step that the device limits does not tell."""
        ratio = timed_us / (self._replayed_us(usual) or 1)
        low, high = (usual, 1.0) if ratio > 1 else (_LOWEST_HOST_SCALE, usual)
        if _AGREES[0] <= ratio <= _AGREES[1] or self._replayed_us(low) > _AGREES[0] * self._replayed_us(high):
            return usual
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if self._replayed_us(middle) > timed_us else (middle, high)
        return high

    def _left(self, change: Change, scale: float) -> float:
        """The share of the step that remains."""
        return self._per_step(self._plan.schedule.replay(change, scale)) / (self._replayed_us(scale) or 1)

    def _replay_alone(self, action: Action, scale: float) -> float:
        if action.saves:
            return min(action.saves(self._facts) / self.step_us, 1)
        return 1 - self._left(self._plan.proposals[action.name].change, scale)

    def _other_gain(self, action: Action) -> float | None:
        """If the profiler slowed the host as it usually does. None where that changes little."""
        other = self._gain(action, self._usual_scale)
        return other if abs(other - self._gain(action, self._scale)) >= _WORTH_A_RANGE else None

    def gain(self, action: Action) -> float:
        """As a share of the step. Where the profiler's cost is not known, it is the middle of the range."""
        traced, other = self._gain(action, self._scale), self._other_gain(action)
        return traced if other is None else (traced + other) / 2

    def cures(self, diagnosis: str) -> list[Action]:
        """The best first."""
        return sorted(
            (each for each in self.actions if diagnosis in each.cures.split()), key=self.gain, reverse=True
        )

    def is_firm(self, action: Action) -> bool:
        """Its gain is neither a guess nor an upper limit."""
        return action.is_promised and not self._plan.proposals[action.name].at_best

    def outlook(self, diagnoses: Collection[str]) -> Outlook:
        """With the actions that cure these, as far as they gain something alone or after the larger ones."""
        plan, gains, applied, together = self._plan, list[Gain](), Change(), 1.0
        offered = (
            each
            for each in self.actions
            if each.is_promised and any(cure in diagnoses for cure in each.cures.split())
        )
        for action in sorted(offered, key=self.gain, reverse=True):
            proposal, alone = plan.proposals[action.name], 1 - self._gain(action, self._scale)
            both = combined([applied, proposal.change])
            # A rank's other faults may be why it is late, so their gains are never added to that of evening it out.
            left = min(together, alone, self._left(both, self._scale) if gains and not action.saves else 1)
            if max(self.gain(action), together - left) < MENTIONED_SHARE:
                continue
            applied, together, other = both, left, self._other_gain(action)
            gains.append(
                Gain(
                    action.name,
                    action.label,
                    alone_us=round(self.step_us * alone, 3),
                    together_us=round(self.step_us * together, 3),
                    assumes=proposal.assumes,
                    at_best=proposal.at_best,
                    line=proposal.line,
                    where=proposal.where,
                    moves=plan.moves[action.name],
                    other_percent=None if other is None else round(100 * other, 3),
                )
            )
        floor = plan.floor and min(together, self._left(combined([applied, plan.floor]), self._scale))
        likely = self._replayed_us(self._usual_scale) / (self._replayed_us(self._scale) or 1)
        outside_us = self._per_step(plan.outside_ns)
        return Outlook(
            plan.rank,
            step_us=round(self.step_us, 3),
            outside_us=round(outside_us, 3),
            gains=tuple(gains),
            floor_us=round(self.step_us * floor, 3) if floor else None,
            unjudged_us=round(self._per_step(plan.unjudged_ns), 3),
            steps=plan.steps,
            measured_us=round(self._per_step(plan.schedule.measured) + outside_us, 3),
            replayed_us=round(self._replayed_us(1) + outside_us, 3),
            places={name: places for name, places in self.places.items() if places and name in diagnoses},
            traced_us=round(self._traced_us, 3) if self.is_timed else None,
            likely_us=round(self.step_us * likely, 3) if likely < 1 - _HOST_MATTERS else None,
        )
