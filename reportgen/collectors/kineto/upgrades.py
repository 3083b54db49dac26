"""From each version of the stored facts to the next, oldest first. A released one never changes."""

from collections import Counter
from math import isclose
from statistics import median
from typing import Any

from reportgen.core.upgrades import Upgrade

_ACTIONS = {
    "straggler": ("even_ranks", "Even out the ranks"),
    "pipeline_bubble": ("smaller_bubble", "Shrink the pipeline's bubble"),
    "input_stall": ("loader_workers", "Load the input ahead"),
    "host_sync": ("remove_syncs", "Remove the host's syncs"),
    "launch_bound": ("cuda_graph", "Launch tiny kernels as a graph"),
    "host_bound": ("less_host_work", "Take host work out of the step"),
    "exposed_communication": ("overlap", "Overlap the communication"),
    "fp32_matmul": ("mixed_precision", "Run the matmuls in 16 bits"),
    "pageable_copy": ("pin_memory", "Pin the host's memory"),
    "unfused_operators": ("compile", "Fuse the memory-bound operators"),
    "unfused_attention": ("fused_attention", "Use fused attention"),
    "slow_product": ("tune_products", "Speed up the slow matmuls"),
    "casts_and_copies": ("drop_copies", "Drop casts and layout copies"),
    "per_tensor_optimizer": ("fused_optimizer", "Use a fused optimiser"),
}


def _with_steps_and_origins(facts: dict[str, Any]) -> dict[str, Any]:
    """Reports of 2837584 stored no medians of steps, one launcher of a kernel, and no origin of a bar."""
    if facts.get("step_count") and "step_times" not in facts:
        _describe_steps(facts)
    for kernel in facts.get("kernels", ()):
        if op := kernel.pop("op", ""):
            kernel.setdefault("launchers", [{"name": op, "time_us": kernel["total_us"]}])
        if kernel.get("launch", "").startswith("grid "):
            kernel["grid"] = kernel["launch"].partition(",")[0].removeprefix("grid ")
    totals: Counter[str] = Counter()
    for collective in facts.get("collectives", ()):
        totals[collective["name"]] += collective["total_us"]
    facts["collective_totals"] = [{"name": name, "time_us": time} for name, time in totals.most_common(5)]
    for detail in facts.get("details", ()):
        for lane in detail["timeline"]["lanes"]:
            for column in ("origins", "steps"):
                lane.setdefault(column, [-1] * len(lane["rows"]))
    if "idle" in facts and facts["step_count"]:
        # Idle time was counted between a device's first event and its last, whether in a step or not.
        in_steps_us = facts.get("split", {}).get("idle_us", 0)
        facts["idle_ignores_steps"] = not isclose(sum(facts["idle"].values()), in_steps_us, rel_tol=0.1)
    facts.setdefault("work", {})
    if outlook := facts.setdefault("efficiency", {"peaks": None}).get("outlook"):
        _name_actions(outlook)
    return facts


def _name_actions(outlook: dict[str, Any]) -> None:
    """Gains were by diagnosis, and held its places."""
    for gain in outlook["gains"]:
        diagnosis = gain.pop("fix")
        gain["action"], gain["label"] = _ACTIONS[diagnosis]
        if places := gain.pop("places", None):
            outlook.setdefault("places", {})[diagnosis] = places


def _describe_steps(facts: dict[str, Any]) -> None:
    facts["step_marks"] = {"source": "profiler", "name": "ProfilerStep#N"}
    if "grid" in facts:
        facts["rank_basis"] = "steps"
    if len(steps := facts.get("steps", ())) == facts["step_count"]:
        pace = median(round(sum(step["split"].values()), 3) for step in steps)
        facts["step_times"] = [
            {"count": len(steps), "pace_us": pace, "wall_us": median(step["wall_us"] for step in steps)}
        ]


UPGRADES: tuple[Upgrade, ...] = (_with_steps_and_origins,)
