"""The cures for ranks that wait for each other."""

import numpy as np

from reportgen.collectors.kineto.diagnoses.ranks import slow_collectives
from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.collectors.kineto.model.linked import COMMUNICATION
from reportgen.collectors.kineto.replay import Change, HostFactors
from reportgen.collectors.kineto.replay.sequence import Proposal, Replayed
from reportgen.collectors.kineto.tables.collectives import COLLECTIVES
from reportgen.roofline.hardware import link_gb_per_s

_RANKS_IN_A_MACHINE = 8
_NETWORK_GB_PER_S = 12.5


def overlap(steps: Replayed) -> Proposal | None:
    if steps.on_cpu:
        use = steps.rank.uses[0]
        change = Change(host=HostFactors.within(steps.host & (use.communication - use.compute), 0))
    elif (communicates := steps.run.work_kind[steps.window.work] == COMMUNICATION).any():
        change = Change(hidden=communicates)
    else:
        return None
    where = "Start the collectives earlier, or send less"
    return Proposal(change, "", where, "all communication runs beside compute", at_best=True)


def faster_link(steps: Replayed) -> Proposal | None:
    if steps.on_cpu or not (slow := slow_collectives(list(COLLECTIVES.compute(steps.rank)))):
        return None
    is_local = all((each.group_size or 0) <= _RANKS_IN_A_MACHINE for each in slow)
    rate = link_gb_per_s(steps.peaks.name if steps.peaks else "") if is_local else _NETWORK_GB_PER_S
    left = sum(each.sent_bytes * each.count / rate for each in slow) / sum(
        1000 * each.total_us for each in slow
    )
    # The trace may lack the size of some, which are then known by being as slow.
    is_slow = steps.schedule.events.duration >= 500 * min(each.fastest_us or 0 for each in slow)
    is_slow &= steps.run.work_kind[steps.window.work] == COMMUNICATION
    link = "PCIe" if is_local else "a network of 100 Gbit/s"
    return Proposal(
        Change(np.where(is_slow, left, 1.0)),
        "NCCL_DEBUG=INFO",
        "in the job's environment, and mend what keeps it from a direct transport",
        f"the collectives reach {rate:g} GB/s, as {link} does, and no rank is always late",
    )


def even_ranks(steps: Replayed) -> Proposal:
    where = "Give each rank the same work, or replace a slow machine"
    return Proposal(Change(), "", where, "every late rank becomes as fast as the others")


def straggler_delay_us(facts: KinetoFacts) -> float:
    return facts.straggler.delay_us if facts.straggler else 0


def smaller_bubble(steps: Replayed) -> Proposal:
    return Proposal(
        Change(),
        "",
        "Use more micro-batches a step, or an interleaved schedule",
        "no stage ever waits for another",
        at_best=True,
    )


def bubble_us(facts: KinetoFacts) -> float:
    return facts.per_step(facts.pipeline.bubble_us) if facts.pipeline else 0
