"""From each version of the stored facts to the next, oldest first. A released one never changes."""

from typing import Any

from reportgen.core.upgrades import Upgrade


def _with_steps(facts: dict[str, Any]) -> dict[str, Any]:
    """A timeline had a stride in place of its steps. Reports of 2837584 knew only the first step of a peak."""
    for module in facts["modules"]:
        if (peak := module.get("peak")) and "tie_count" not in peak:
            step = {key: peak[key] for key in ("step", "layer", "op", "line")}
            peak |= {"tie_count": 1, "ties": [step | {"largest": []}]}
        for owner in (module, *module.get("regions", ())):
            if timeline := owner.get("timeline"):
                stride = timeline.pop("stride")
                timeline["steps"] = [stride * index for index in range(len(timeline["live_bytes"]))]
    return facts


def _with_totals(facts: dict[str, Any]) -> dict[str, Any]:
    """What is live at all ties was added up from the listed tensors. Reports of 2837584 had no total for the device."""
    for module in facts["modules"]:
        if peak := module.get("peak"):
            always = (share for share in peak["shares"] if share.get("tied_steps") == peak["tie_count"])
            own = {share["tensor"]: share["own_bytes"] for share in always if share["own_bytes"]}
            peak |= {"common": list(own)[:3], "common_count": len(own), "common_bytes": sum(own.values())}
    if not facts.get("device"):
        largest = max(facts["modules"], key=lambda module: module["declared_bytes"])
        facts["device"] = {
            **{"activation_bytes": largest["declared_bytes"], "largest_net": largest["name"]},
            # Without the weights, no total is shown.
            **{"weight_bytes": None, "weights_from": "declared", "instruction_bytes": None},
            **{"io_bytes": 0, "private_bytes": 0, "devices": 1, "is_llm": False},
        }
    return facts


UPGRADES: tuple[Upgrade, ...] = (_with_steps, _with_totals)
