"""The cures for ranks that wait for each other."""

from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.collectors.kineto.model.linked import COMMUNICATION
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.replay import Change, Proposal
from reportgen.collectors.kineto.replay.sequence import Replayed


def overlap(steps: Replayed) -> Proposal:
    if steps.on_cpu:
        use = steps.rank.uses[0]
        change = Change(host_saved=steps.host & (use.communication - use.compute))
    else:
        work = steps.window.work
        communicates = steps.run.work_kind[work] == COMMUNICATION
        # Collectives that are hidden still take their time, one after another.
        at_least = Intervals.of(steps.run.trace.work, work[communicates]).total
        change = Change(steps.schedule.events.duration * ~communicates, at_least=at_least)
    return Proposal(change, "all communication runs beside compute", at_best=True)


def even_ranks(steps: Replayed) -> Proposal:
    return Proposal(Change(), "this rank becomes as fast as the others")


def straggler_delay_us(facts: KinetoFacts) -> float:
    return facts.straggler.delay_us if facts.straggler else 0


def smaller_bubble(steps: Replayed) -> Proposal:
    return Proposal(Change(), "no stage ever waits for another", at_best=True)


def bubble_us(facts: KinetoFacts) -> float:
    return facts.per_step(facts.pipeline.bubble_us) if facts.pipeline else 0
