"""The diagnoses of ranks that wait for each other."""

from collections.abc import Iterator, Sequence

from reportgen.collectors.kineto.diagnoses.evidence import (
    MENTIONED_SHARE,
    Evidence,
    Symptom,
    against,
    numbered,
    quoted,
    some,
)
from reportgen.collectors.kineto.facts import Collective
from reportgen.collectors.kineto.tables.collectives import COLLECTIVES
from reportgen.core.units import human

_LARGE_BYTES = 2**20
_SLOWEST_LINK_BYTES_PER_US = 5000
"""5 GB/s. PCIe gives several times as much, and so does a cluster's network."""


def straggler(evidence: Evidence) -> Iterator[Symptom]:
    stragglers = evidence.facts.stragglers
    if evidence.facts.has_faint_straggler:
        yield Symptom("ranks", "", "", "ranks", is_faint=True)
    for late in stragglers:
        others = [each.rank for each in stragglers if each is not late]
        who = f"Ranks {some(others)} are" if len(others) > 1 else f"Rank {some(others)} is"
        also = f" {who} late too, so fixing only one gains nothing." if others else ""
        stake = late.delay_us * evidence.facts.samples
        if late.waiting_ranks:
            peers = numbered("rank", late.waiting_ranks, late.waiting or 0)
            effect = f"keeps its process group ({peers}) waiting in collectives for"
        elif late.waiting:
            effect = "keeps the other ranks waiting in collectives for"
        elif evidence.facts.pipeline:
            effect = "is the slowest stage of the pipeline: it computes longer than the others by"
        else:
            effect = "is slower than the other ranks by"
        yield evidence.timed(
            stake,
            f"rank {late.rank}",
            f"Rank {late.rank} {effect} {evidence.cost(stake)}. {against(late.causes, 'on the others')}{also}",
            "Even out that work between the ranks. If the same work is slower there, check that "
            "machine's disk, CPU and clocks.",
            "ranks",
            f"Rank {late.rank}",
        )


def pipeline_bubble(evidence: Evidence) -> Iterator[Symptom]:
    if pipeline := evidence.facts.pipeline:
        mean = ", as the mean of the ranks" if evidence.facts.rank_count > 1 else ""
        yield evidence.timed(
            pipeline.bubble_us,
            "pipeline",
            f"The pipeline's bubble takes {evidence.cost(pipeline.bubble_us)}{mean}. In that time a stage "
            "computes nothing, and waits to receive from another or for the others to finish.",
            "Use more micro-batches a step, or an interleaved or zero-bubble schedule. With p stages and "
            "m micro-batches, a plain schedule idles for (p - 1) / (m + p - 1) of the step.",
            "step-split",
            "Mean step" if evidence.facts.step_count else "Whole trace",
            "Exposed communication",
            "Idle",
        )


def exposed_communication(evidence: Evidence) -> Iterator[Symptom]:
    facts = evidence.facts
    # What the others spend waiting for a straggler is that finding's.
    late = facts.straggler.delay_us if facts.straggler and facts.straggler.waiting else 0
    stake = facts.split.exposed_us - late * facts.samples * (1 - len(facts.stragglers) / facts.rank_count)
    stake -= facts.pipeline.waiting_us if facts.pipeline else 0
    if facts.collectives and stake > 0:
        hidden = 100 * facts.split.overlapped_us / (facts.split.overlapped_us + facts.split.exposed_us)
        apart = ", apart from waiting for the straggler" if late else ""
        apart = ", apart from the pipeline's bubble" if facts.pipeline else apart
        serves = any(each.phase for each in facts.step_times)
        yield evidence.timed(
            stake,
            "collectives",
            f"Communication runs with no compute beside it for {evidence.cost(stake)}{apart}; "
            f"{human(hidden, 'percent')} of it is hidden. The largest is {quoted(facts.collective_totals[0].name)}.",
            "Use a smaller tensor-parallel size if the model fits, or turn on the server's fused "
            "all-reduce or its overlap of two batches."
            if serves
            else "Start it earlier (`bucket_cap_mb` in DDP, prefetching in FSDP) or send less (bf16 gradients; while "
            "accumulating, `no_sync()` in DDP or `set_requires_gradient_sync(False)` in FSDP2).",
            "collectives",
            facts.collective_totals[0].name,
        )


def slow_collective(evidence: Evidence) -> Iterator[Symptom]:
    if evidence.facts.device_kind == "gpu" and (slow := slow_collectives(evidence.merged[COLLECTIVES].top())):
        worst = slow[0]
        rate, stake = human(worst.best_bytes_per_s, "bytes/s"), sum(each.total_us for each in slow)
        yield evidence.timed(
            stake,
            "collectives",
            f"Large collectives take {evidence.cost(stake)}, far longer than a link between GPUs needs. "
            f"Even the fastest {quoted(worst.name)} of {human(worst.size_bytes or 0, 'bytes')} moves only {rate}.",
            "They may go through sockets or the host's memory. Check peer-to-peer access, the container's "
            "shared memory and the network interface. A rank that is always late looks the same, "
            "unless its trace is here too.",
            "collectives",
            worst.name,
        )._replace(least_gain=MENTIONED_SHARE)


def slow_collectives(collectives: Sequence[Collective]) -> list[Collective]:
    """The large ones, if not one of their calls is fast. A single fast call shows that the link is sound."""
    large = [
        each for each in collectives if (each.size_bytes or 0) >= _LARGE_BYTES and (each.group_size or 0) > 1
    ]
    is_slow = all(each.sent_bytes < _SLOWEST_LINK_BYTES_PER_US * each.fastest_us for each in large)
    return large if is_slow else []
