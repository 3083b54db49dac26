"""What a comparison of runs needs: metrics with their spread, breakdowns and conditions."""

import math
from collections import defaultdict
from dataclasses import replace
from hashlib import sha256
from operator import attrgetter
from statistics import stdev

import numpy as np

from reportgen.collector import MetricSpec, Sampled, largest_parts
from reportgen.collectors.kineto import COLLECTOR
from reportgen.collectors.kineto.diagnoses.recording import lacks_many_kernels
from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.collectors.kineto.job.assemble import RankComparison
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.tables.breakdowns import BREAKDOWNS
from reportgen.collectors.kineto.tables.files import File, Merged
from reportgen.collectors.kineto.tables.memory import GROWTH, PEAK
from reportgen.collectors.kineto.tables.recording import RECORDING
from reportgen.collectors.kineto.tables.rooflines import beats_the_peak, usage_metrics
from reportgen.collectors.kineto.tables.work import highest_counts
from reportgen.model import Breakdown, Only

_STEP = ("step_pace_us", "step_median_us", "step_p95_us")
Metrics = dict[str, float | Sampled | None]
_FEW = 0.05
_REVISION = 3
"""Of the breakdowns of time."""
_MOST_PEAK_PARTS = 100
_PARTS_OF_HOST_WORK = ("ops", "op_totals", "annotations")
_OF_KERNELS = (
    *("gpu_kernels", "gpu_kernel_us", "gpu_copy_us", "gpu_busy_us", "gpu_busy_percent", "bandwidth_percent"),
    *("comm_us", "exposed_comm_us", "copied_bytes_per_step", "collectives_per_step"),
)
_OF_THE_HOST = (
    *("events", "steps", "cpu_ops", "cpu_self_us", "flops", "mfu_percent", "peak_memory_bytes"),
    *("operators_per_step", "launches_per_step", "syncs_per_step", "compiled_regions_per_step"),
)
_GAPS = ("gpu_idle_us", "gpu_host_wait_us")


def metrics(merged: Merged, across: RankComparison, facts: KinetoFacts) -> Metrics:
    steps, totals, peak = facts.step_count or None, _totals(merged, facts), merged[PEAK].heaviest
    found: Metrics = {
        "ranks": facts.rank_count,
        "events": sum(file.row.events for file in merged.files),
        "steps": len(frozenset().union(*(file.steps.marked for file in merged.files))),
        "peak_memory_bytes": peak.size_bytes if peak else None,
        "unprofiled_step_us": _unprofiled(merged, across, facts.unprofiled_step_us),
        **totals,
    }
    if steps:
        found["step_pace_us"] = _median(across.pace_us)
        found["step_median_us"] = _median(across.slowest_us)
        found["step_p95_us"] = replace(_percentile(across.slowest_us, 95), is_one_step=steps < 20)
        found |= {f"{name}_per_step": count for name, count in highest_counts(merged).items()}
    for phase in sorted(set(across.phases.values())):
        found[f"{phase}_step_us"] = _median(across.slowest_us[across.in_phase(phase)])
    overlapped = sum(file.whole.overlapped_us for file in merged.files)
    if communicating := overlapped + sum(file.whole.exposed_us for file in merged.files):
        found["comm_overlap_percent"] = round(100 * overlapped / communicating, 4)
    if facts.pipeline and (whole := facts.split.total_us):
        found["pipeline_bubble_percent"] = round(100 * facts.pipeline.bubble_us / whole, 4)
    if facts.device_kind == "gpu" and (whole := facts.split.total_us):
        shares = np.concatenate([file.steps.busy_percent for file in merged.files])
        busy = round(100 - 100 * facts.split.idle_us / whole, 4)
        found["gpu_busy_percent"] = Sampled(busy, steps, _spread(shares.tolist()) if steps else None)
    if growth := merged[GROWTH].heaviest:
        found["memory_growth_bytes"] = growth.step_bytes if growth.step_bytes % 1 else int(growth.step_bytes)
    if beats_the_peak(merged):
        found.pop("flops", None)
    flops = totals.get("flops", Sampled(0))
    pace = _percentile(across.pace_us, 50) if steps else None
    return found | usage_metrics(merged, pace, flops.value - flops.outside_steps)


def with_bounds(found: Metrics, merged: Merged) -> Metrics:
    """Marks the figures that are only bounds because the traces lack events, and drops those that are not even that."""
    missing, damaged = "kernels are missing from the trace", "a trace is cut off or damaged"
    bounds: dict[str, dict[Only, str]] = defaultdict(dict)
    for lacks, because, too_low, too_high in (
        (attrgetter("missing"), missing, _OF_KERNELS, _GAPS),
        # A step ends with its last kernel, which may be missing.
        (lacks_many_kernels, missing, (*_STEP, "prefill_step_us", "decode_step_us"), ("mfu_percent",)),
        (_lacks_events, damaged, _OF_KERNELS + _OF_THE_HOST, _GAPS),
        (attrgetter("cut_off"), damaged, _GAPS, ()),
    ):
        if any(map(lacks, merged.files)):
            for name in (*too_low, *too_high):
                bounds[name]["at_least" if name in too_low else "at_most"] = because
    found = dict(found)
    if bounds and "comm_overlap_percent" in found and "comm_us" in found:
        # A lost collective lowers the exposed time, and a lost kernel beside one raises it.
        found["comm_overlap_percent"] = found["exposed_comm_us"] = None
    for name, ways in bounds.items():
        if (value := found.get(name)) is not None:
            (only, because), *other_way = ways.items()
            sampled = value if isinstance(value, Sampled) else Sampled(value)
            found[name] = None if other_way else replace(sampled, only=only, only_because=because)
    return found


def _lacks_events(file: File) -> bool:
    return bool(file.cut_off or file.tallies.lost or file.corrections.untimed)


def specs(merged: Merged, facts: KinetoFacts) -> dict[str, MetricSpec]:
    found = {}
    # Without steps there is no step time, and a comparison needs some time to go by.
    if not facts.step_count:
        name = "cpu_self_us" if facts.device_kind == "cpu" else "gpu_kernel_us"
        found[name] = replace(COLLECTOR.metrics[name], key=True)
    # Beside a real step time, a change in these must not read as one of the real step.
    for name in (*_STEP, "gpu_idle_us", "gpu_host_wait_us") if facts.unprofiled_step_us else ():
        found[name] = replace(
            COLLECTOR.metrics[name], label=f"{COLLECTOR.metrics[name].label} under the profiler"
        )
    if (peak := merged[PEAK].heaviest) and peak.on_host:
        found["peak_memory_bytes"] = replace(
            COLLECTOR.metrics["peak_memory_bytes"],
            label="Peak of new host memory",
            help="The most that was allocated while recording, at one time. "
            "Older tensors, such as weights, are not in it.",
        )
    return found


def _totals(merged: Merged, facts: KinetoFacts) -> dict[str, Sampled]:
    return {
        name: Sampled(
            round(total.whole, 3),
            steps=facts.step_count or None,
            spread=_spread(list(total.by_step.values())),
            total=True,
            outside_steps=round(total.outside_steps, 3) if facts.step_count else 0,
        )
        for name, total in merged.totals.items()
    }


def _unprofiled(merged: Merged, across: RankComparison, step_us: float | None) -> float | Sampled | None:
    """So few steps were timed that they can agree by chance. The traced ones also show how much steps vary."""
    headers = (file.header for file in merged.files)
    timed = next((each.unprofiled_steps_us for each in headers if each.unprofiled_step_us == step_us), ())
    if not (step_us and timed and len(across.pace_us)):
        return step_us
    samples = Sampled.median_of(timed), Sampled.median_of(across.pace_us.tolist())
    share = max((each.spread or 0) / each.value for each in samples if each.value)
    return Sampled(step_us, len(timed), share * step_us or None, is_median=True)


def _median(times: Array) -> Sampled:
    median = Sampled.median_of(times.tolist())
    return replace(median, value=round(median.value, 3), spread=median.spread and round(median.spread, 3))


def _percentile(times: Array, percent: int) -> Sampled:
    return Sampled(round(float(np.percentile(times, percent)), 3), len(times), _spread(times.tolist()))


def _spread(values: list[float]) -> float | None:
    return round(stdev(values), 3) if len(values) > 1 else None


def breakdowns(merged: Merged, facts: KinetoFacts) -> dict[str, Breakdown]:
    """Per step and rank; without steps, summed over the ranks like the metrics."""
    found, on_device = {}, facts.device_kind != "cpu"
    cut, missing = (
        any(map(_lacks_events, merged.files)),
        on_device and any(file.missing for file in merged.files),
    )
    samples, freedom = facts.samples if facts.step_count else 1, facts.samples - len(merged.files)
    for key, (label, explains) in _described(merged, on_device).items():
        rows = merged[BREAKDOWNS[key]]
        parts, lacks = rows.top(), cut or (missing and key not in _PARTS_OF_HOST_WORK)
        if key == "device" and lacks:
            continue  # Its idle part is too high and the others are too low.
        # A run without copies must be able to say that its baseline's have vanished.
        if parts or (on_device and key in ("copies", "collectives")):
            found[key] = Breakdown(
                label,
                "us",
                values={each.name: round(each.total_us / samples, 3) for each in parts},
                spreads={each.name: round(math.sqrt(each.squares / freedom), 3) for each in parts if freedom},
                steps=facts.step_count or None,
                complete=rows.complete,
                explains=explains,
                revision=_REVISION,
                keep=rows.table.stored,
                only="at_least" if lacks else None,
            )
    if (peak := merged[PEAK].heaviest) and peak.parts:
        label = "Memory at the peak, by the operator that allocated it"
        found["peak_memory"] = largest_parts(
            label, "bytes", peak.parts.items(), "peak_memory_bytes", most=_MOST_PEAK_PARTS, revision=2
        )
    return found


def _described(merged: Merged, on_device: bool) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Each breakdown's label, and the metrics that all its parts count in. The most telling comes first."""
    busy, side = (*_STEP, "gpu_busy_us"), "device" if on_device else "host"
    in_kernels, in_operators = (*busy, "gpu_kernel_us"), ("cpu_self_us", *_STEP)
    copies, kernels = (
        sum(each.total_us for each in merged[BREAKDOWNS[key]]) for key in ("copies", "kernels")
    )
    return {
        "device_ops": ("Device time, by launching operator", in_kernels if copies < _FEW * kernels else busy),
        "kernels": ("Kernels", in_kernels),
        "kinds": ("Device time, by kind", busy),
        "phases": (f"{side.capitalize()} time, by phase", busy if on_device else in_operators),
        "copies": ("Copies", ("gpu_copy_us",)),
        "collectives": ("Collectives", ("comm_us", "exposed_comm_us")),
        # With a device, host time in operators is mostly waiting, and explains no step.
        "ops": ("Operators, self time on the host", ("cpu_self_us",) if on_device else in_operators),
        "modules": (f"Modules, own {side} time", in_kernels if on_device else (*_STEP, "cpu_self_us")),
        "annotations": ("Annotated ranges on the host", (*_STEP, "gpu_idle_us", "gpu_host_wait_us")),
        **({"device": ("Device time", _STEP)} if on_device else {}),
        # These overlap, so they explain nothing. They are what a budget on one name usually means.
        "op_totals": ("Operators, total time on the host", ()),
        "module_totals": (f"Modules, {side} time with submodules", ()),
    }


def conditions(merged: Merged, facts: KinetoFacts) -> dict[str, str]:
    capture, (recording,) = facts.capture, merged[RECORDING]
    recorded = ", ".join(feature for feature in capture.features if feature not in ("steps", "device"))
    found = {
        "hardware": ", ".join(sorted({file.row.device for file in merged.files})[:4]),
        "ranks": f"{facts.rank_count} of {max(facts.world_size or 0, facts.rank_count)}",
        "capture level": f"{capture.level} ({recorded})" if recorded else capture.level,
    }
    if recording.input_shapes:
        digest = sha256(repr(sorted(recording.input_shapes)).encode()).hexdigest()[:6]
        found["shapes"] = f"{len(recording.input_shapes)} distinct ({digest})"
    return found
