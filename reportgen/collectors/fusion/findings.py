"""Findings. Each function looks for one thing in the facts of a whole graph."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial

from reportgen.collectors.fusion.facts import LARGE_SUBGRAPH, FusionFacts
from reportgen.core.text import code
from reportgen.core.units import counted, human
from reportgen.model import Finding, Opportunity
from reportgen.wording.capture import DIFFERENCES

_code = partial(code, limit=120)
_WORTH_JOINING = 0.05
_WHO_JOINS = {
    "all": "`torch.compile` does this by itself.",
    "edge": "`torch.compile` does only a part of this, so one kernel for all of it must be hand-written.",
    "nothing": "`torch.compile` does not do this in its default mode, so it needs a hand-written kernel.",
}
_WORTH_CHECKPOINTING = 0.2


def diagnose(facts: FusionFacts) -> list[Finding]:
    checks = (
        unknown_operators,
        assumed_values,
        capture_differences,
        does_not_fit,
        unclear_batch,
        checkpointing,
        memory_bound,
        missed_fusions,
        large_subgraphs,
    )
    return [finding for check in checks for finding in check(facts)]


def opportunities(facts: FusionFacts) -> list[Opportunity]:
    """From the estimates, which take every kernel to run at its roof."""
    before = facts.unfused.time_us
    after = facts.under("compile").time_us
    found = []
    if before - after >= _WORTH_JOINING * before > 0:
        found.append(
            Opportunity(
                f"Compile the model: an estimated {human(before, 'us')} → {human(after, 'us')}.",
                round(100 * (1 - after / before), 3),
                action="compile",
                line="model = torch.compile(model)",
                where="once, before the first step",
            )
        )
    for gain in facts.prediction.by_hand[:1] if facts.prediction else ():
        if gain.saved_us and gain.saved_us >= _WORTH_JOINING * after > 0:
            saved = human(gain.saved_us, "us")
            sentence = f"Write one kernel for {_code(gain.pattern)}: {saved} less than the compiled model."
            found.append(Opportunity(sentence, round(100 * gain.saved_us / before, 3), action="write_kernel"))
    return sorted(found, key=lambda each: -each.percent)


def memory_bound(facts: FusionFacts) -> Iterator[Finding]:
    if facts.totals.memory_bound_percent <= 50:
        return
    bound = [subgraph for subgraph in facts.subgraphs if subgraph.bound == "memory"]
    moved: Counter[str] = Counter()
    weights = 0
    for subgraph in bound:
        moved[subgraph.pattern] += subgraph.external_bytes
        reads = {read for index in subgraph.operators for read in facts.graph.operators[index].reads}
        weights += sum(read.size_bytes for read in reads if facts.graph.tensors[read.tensor].role == "weight")
    ((pattern, most),) = moved.most_common(1)
    weight_percent = min(100 * weights / moved.total(), 100)
    yield Finding(
        "info",
        "fusion.memory_bound",
        "model",
        f"On {_code(facts.hardware.name)}, memory-bound subgraphs take "
        f"{human(facts.totals.memory_bound_percent, 'percent')} of the estimated time. {_code(pattern)} moves "
        f"the most: {human(most, 'bytes')} of the {human(moved.total(), 'bytes')} that they move.",
        f"Weights are {human(weight_percent, 'percent')} of that traffic, and fusion cannot remove them. Use a larger "
        "batch or narrower weights."
        if weight_percent > 50
        else "Most of that traffic is activations. Fuse more operators, or use a narrower dtype.",
        evidence="costliest",
        about=(pattern,),
        figure=human(facts.totals.memory_bound_percent, "percent"),
    )


def missed_fusions(facts: FusionFacts) -> Iterator[Finding]:
    """The promise is what the `fuse` line of the remedy takes off `estimated_us`."""
    for missed in facts.balance.missed[:1] if facts.strategy != "unfused" else ():
        gain = missed.fuse_gain
        if not gain or not (saved_us := gain.saved_us) or saved_us < _WORTH_JOINING * facts.totals.time_us:
            continue
        places = counted(missed.pairs, "place")
        if gain.places < missed.pairs:
            places = f"{gain.places:,} of {places}"
        line = "fuse: " + json.dumps(missed.fuse, ensure_ascii=False)
        yield Finding(
            "info",
            "fusion.missed_fusion",
            missed.producer,
            f"Joining {_code(missed.producer_pattern)} with the {_code(missed.consumer_pattern)} after it "
            f"({places}) would save {human(saved_us, 'us')}, "
            f"{human(100 * saved_us / facts.totals.time_us, 'percent')} of the estimated time, and "
            f"{human(gain.saved_bytes, 'bytes')} of traffic.",
            f"{_WHO_JOINS[missed.by_compile or 'nothing']} To count it in the estimate, add {code(line, len(line))}.",
            evidence="missed",
            about=(missed.producer, missed.producer_pattern, missed.consumer_pattern),
            figure=human(saved_us, "us"),
        )


def large_subgraphs(facts: FusionFacts) -> Iterator[Finding]:
    large = [each for each in facts.subgraphs if len(each.operators) > LARGE_SUBGRAPH]
    if large:
        largest = max(large, key=lambda each: len(each.operators))
        name = facts.graph.operators[largest.operators[0]].name
        yield Finding(
            "info",
            "fusion.large_subgraph",
            name,
            f"{counted(len(large), 'subgraph has', 'subgraphs have')} over {LARGE_SUBGRAPH} operators; the one "
            f"from {_code(name)} has {len(largest.operators):,}. One kernel may not hold that many, and the "
            "saving would then be smaller.",
            "Cut it with `split_after`"
            + (", or try `strategy: epilogue`." if facts.strategy == "fusion" else "."),
            evidence="large-table",
            about=(largest.pattern,),
            figure=f"{len(largest.operators):,}",
        )


def unknown_operators(facts: FusionFacts) -> Iterator[Finding]:
    for unknown in facts.unknown:
        calls = counted(unknown.count, "call")
        lacks = (
            "has no cost rule, so the totals leave out its arithmetic"
            if unknown.sized
            else "has a size that depends on the data, so the totals leave out its arithmetic and some of its bytes"
        )
        remedy = (
            "Give its cost under `costs` in the config, or register a FLOP formula for it with torch."
            if unknown.sized
            else "`measure: true` times what can be run."
        )
        yield Finding(
            "warning",
            "fusion.unknown_operator",
            unknown.target,
            f"{code(unknown.target, 120)} {lacks} ({calls}, first at {code(unknown.first, 120)}).",
            f"Read MACs, FLOPs and estimated time as lower bounds. {remedy}",
            evidence="unknown",
            figure=calls,
        )


def assumed_values(facts: FusionFacts) -> Iterator[Finding]:
    """A guessed size changes every figure after it, while a branch is most often a rarely taken guard."""
    for decision in facts.capture.decisions:
        if decision.grounds == "assumed":
            yield Finding(
                "warning" if decision.kind == "size" else "info",
                "fusion.assumed_values",
                decision.source or decision.place,
                f"{code(decision.source, 160)} at {code(decision.place, 120)} depends on values that the capture "
                f"does not have. It went on with {code(decision.outcome, 80)}, and the figures hold for that.",
                "If real data gives another result, fix that result in a copy of the model and report on the copy.",
                evidence="decisions",
                about=(decision.place, decision.source),
            )


def capture_differences(facts: FusionFacts) -> Iterator[Finding]:
    for caveat in facts.capture.caveats:
        text, advice, severity = DIFFERENCES[caveat]
        if severity:
            yield Finding(
                severity, "fusion.capture_differs", caveat, text, advice, evidence="captured", about=(caveat,)
            )


def does_not_fit(facts: FusionFacts) -> Iterator[Finding]:
    memory, capacity, usable = facts.memory, facts.hardware.memory_bytes, facts.usable_bytes
    if not memory or usable is None or not facts.does_not_fit:
        return
    remedies = []
    if memory.batch and memory.batch.largest:
        remedies.append(f"use a batch of at most {memory.batch.largest:,}")
    elif (
        memory.peak_operator == facts.operator_count
        and memory.peak_bytes - memory.at_peak.get("temporaries", 0) <= usable
    ):
        remedies.append("try an optimiser with `fused=True`, which `fused_optimizer: true` captures")
    if fitting := [each for each in memory.checkpoints if each.peak_bytes <= usable]:
        remedies.append(f"checkpoint {code(min(fitting, key=lambda each: each.added_us).modules, 120)}")
    peak = human(memory.peak_bytes, "bytes")
    for_tensors = f", of which tensors can use about {human(usable, 'bytes')}" if memory.allowed_bytes else ""
    yield Finding(
        "info",
        "fusion.does_not_fit",
        "peak memory",
        f"The step needs {peak} at its peak, and one {code(facts.hardware.name, 80)} has "
        f"{human(capacity, 'bytes')}{for_tensors}.",
        f"To fit, {' or '.join(remedies) or 'spread the model over several devices or use a narrower dtype'}.",
        evidence="memory-chart",
        about=("total",),
        figure=peak,
    )


def unclear_batch(facts: FusionFacts) -> Iterator[Finding]:
    if facts.memory and facts.memory.batch_is_unclear:
        yield Finding(
            "info",
            "fusion.unclear_batch",
            "inputs",
            "The largest batch is unknown, because either of the first two dimensions of the input could be the batch.",
            "Say which it is, with `batch_dim: 0` or `batch_dim: 1`.",
            evidence="memory-chart",
            about=("total",),
        )


def checkpointing(facts: FusionFacts) -> Iterator[Finding]:
    if not (memory := facts.memory) or not memory.checkpoints:
        return
    best = memory.checkpoints[0]
    if memory.peak_bytes - best.peak_bytes >= _WORTH_CHECKPOINTING * memory.peak_bytes:
        lower = human(best.peak_bytes, "bytes")
        line = f"checkpoint: [{json.dumps(best.modules, ensure_ascii=False)}]"
        yield Finding(
            "info",
            "fusion.checkpointing",
            best.modules,
            f"Checkpointing {code(best.modules, 120)} ({counted(best.count, 'module')}) would lower the peak from "
            f"{human(memory.peak_bytes, 'bytes')} to {lower}. It adds at most {human(best.added_us, 'us')}, or "
            f"{human(100 * best.added_us / facts.unfused.time_us, 'percent')} of the unfused step.",
            f"If memory is short, wrap them in `torch.utils.checkpoint`. {code(line, 300)} captures that step.",
            evidence="checkpoints",
            about=(best.modules,),
            figure=lower,
        )
