"""The diagnoses of ranks that wait for each other."""

from collections.abc import Iterator

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, against, quoted, some
from reportgen.core.units import human


def straggler(evidence: Evidence) -> Iterator[Symptom]:
    if late := evidence.facts.straggler:
        stake = late.delay_us * evidence.facts.samples
        if late.waiting_ranks:
            peers = f"rank{'s' * (len(late.waiting_ranks) > 1)} {some(late.waiting_ranks, late.waiting or 0)}"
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
            f"Rank {late.rank} {effect} {evidence.cost(stake)}. {against(late.causes, 'on the others')}",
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
    stake = facts.split.exposed_us - late * facts.samples * (1 - 1 / facts.rank_count)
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
            f"{human(hidden, 'percent')} of it is hidden. The largest is {quoted(facts.collectives[0].name)}.",
            "Use a smaller tensor-parallel size if the model fits, or turn on the server's fused "
            "all-reduce or its overlap of two batches."
            if serves
            else "Start it earlier (`bucket_cap_mb` in DDP, prefetching in FSDP) or send less (`no_sync()` "
            "while accumulating, bf16 gradients).",
            "collectives",
            facts.collectives[0].name,
        )
