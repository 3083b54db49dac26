"""What a comparison of two runs works from: metrics, their parts, and the conditions of the run."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from reportgen.collector import Sampled, largest_parts
from reportgen.collectors.fusion.facts import FusionFacts, Unknown, heaviest
from reportgen.core.text import and_more, code, shorten
from reportgen.core.units import human
from reportgen.model import Breakdown, Only

_largest = partial(largest_parts, most=1500, most_characters=120_000, revision=2)
_LARGE_SHARE = 0.05
"""Of the unfused traffic."""
_ARITHMETIC = ("macs", "flops", "estimated_us", "unfused_estimated_us", "realistic_us")


def metrics(facts: FusionFacts) -> dict[str, float | Sampled | None]:
    found = _figures(facts)
    for name, (only, because) in _bounds(facts).items():
        if isinstance(value := found[name], int | float):
            found[name] = Sampled(value, only=only, only_because=because)
    return found


def _bounds(facts: FusionFacts) -> dict[str, tuple[Only, str]]:
    """The metrics of which the graph gives only a bound, each with the reason."""
    bounds: dict[str, tuple[Only, str]] = {}
    # A budget cannot be checked against a bound, so a small operator does not make one.
    large_bytes = _LARGE_SHARE * facts.unfused.external_bytes
    if large := [each for each in facts.unknown if each.size_bytes >= large_bytes]:
        bounds["flops"] = "at_least", f"the arithmetic of {_named(large)} is unknown"
    if products := [each for each in facts.unknown if each.may_multiply]:
        bounds |= dict.fromkeys(_ARITHMETIC, ("at_least", f"the arithmetic of {_named(products)} is unknown"))
    if unsized := [each for each in facts.unknown if not each.sized]:
        because = f"a size in {_named(unsized)} depends on the data"
        bounds |= dict.fromkeys(("fused_bytes", "unfused_bytes"), ("at_least", because))
        bounds["saved_percent"] = "at_most", because
    if facts.memory and facts.memory.batch and not facts.memory.batch.exact:
        bounds["largest_batch"] = "at_least", "the model does other work at other batch sizes"
    return bounds


def _named(unknown: Sequence[Unknown]) -> str:
    return and_more([code(each.target) for each in unknown], 2)


def _figures(facts: FusionFacts) -> dict[str, float | Sampled | None]:
    totals, run, compiled, memory = facts.totals, facts.measurement, facts.compiled, facts.memory
    agreements = {each.strategy: each.percent for each in compiled.agreements} if compiled else {}
    return {
        "fused_bytes": totals.external_bytes,
        "unfused_bytes": facts.unfused.external_bytes,
        "saved_percent": facts.saved_percent,
        "estimated_us": totals.time_us,
        "realistic_us": facts.realistic_us(totals),
        "peak_memory_bytes": memory.peak_bytes if memory else None,
        "largest_batch": memory.batch.largest if memory and memory.batch else None,
        "subgraphs": totals.subgraphs,
        "operators": facts.operator_count,
        "unfused_estimated_us": facts.unfused.time_us,
        "memory_bound_percent": totals.memory_bound_percent,
        "parameters": facts.capture.parameters,
        "macs": totals.macs,
        "flops": totals.flops,
        "single_operator_subgraphs": facts.balance.single_count,
        "unknown_operators": sum(unknown.count for unknown in facts.unknown),
        "measured_us": Sampled(run.total_us, run.runs, run.spread_us) if run else None,
        "predicted_kernels": facts.prediction.kernels if facts.prediction else None,
        "inductor_kernels": compiled.kernels if compiled else None,
        "inductor_agreement_percent": agreements.get(facts.strategy),
    }


def breakdowns(facts: FusionFacts) -> dict[str, Breakdown]:
    """Needs the whole graph. A subgraph's name includes its pattern, so one that changed counts as new."""
    operators = facts.graph.operators
    named = [
        (f"{heaviest(operators[index] for index in each.operators).name} ({each.pattern})", each)
        for each in facts.subgraphs
    ]
    found = {
        "subgraph_bytes": _largest(
            "Traffic by subgraph",
            "bytes",
            ((name, each.external_bytes) for name, each in named),
            "fused_bytes",
            "saved_percent",
        ),
        "subgraph_time": _largest(
            "Estimated time by subgraph",
            "us",
            ((name, each.time_us) for name, each in named),
            "estimated_us",
            "realistic_us",
            revision=3,
        ),
        "pattern_counts": _largest(
            "Subgraphs by pattern",
            "count",
            ((each.pattern, 1) for _, each in named),
            "subgraphs",
            "single_operator_subgraphs",
        ),
        "operator_bytes": _largest(
            "Unfused traffic by operator",
            "bytes",
            ((each.name, each.size_bytes) for each in operators),
            "unfused_bytes",
            "operators",
        ),
        "operator_macs": _largest(
            "MACs by operator",
            "macs",
            ((each.name, each.macs) for each in operators if each.macs),
            "macs",
            "flops",
        ),
    }
    if memory := facts.memory:
        found["peak_memory"] = _largest(
            "Memory at the peak", "bytes", memory.at_peak.items(), "peak_memory_bytes", "largest_batch"
        )
    if run := facts.measurement:
        times = _largest(
            "Measured time by operator",
            "us",
            ((each.name, each.measured_us or 0) for each in operators),
            "measured_us",
        )
        spreads = {each.name: each.spread_us for each in operators}
        found["measured_time"] = replace(times, spreads=spreads, steps=run.runs)
    bounds = _bounds(facts)
    return {
        key: replace(each, only=bounds[each.explains[0]][0]) if each.explains[0] in bounds else each
        for key, each in found.items()
    }


def conditions(facts: FusionFacts) -> dict[str, str]:
    hardware = facts.hardware
    rates = f"{human(hardware.peak_flops_per_s, 'flops/s')}, {human(hardware.bytes_per_s, 'bytes/s')}"
    return {
        # A preset's peak follows the precision, which is no change of hardware.
        "hardware": hardware.name if hardware.dtype else f"{hardware.name} ({rates})",
        "precision of the peak": hardware.dtype or "as configured",
        "inputs": shorten(", ".join(facts.capture.inputs), 400),
        "strategy": facts.strategy,
        "capture": facts.capture.method,
        "mode": facts.capture.mode,
        "optimizer": facts.capture.optimizer or "none",
    } | ({"measured on": facts.measurement.device} if facts.measurement else {})
