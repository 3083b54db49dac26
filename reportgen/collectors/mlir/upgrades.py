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


UPGRADES: tuple[Upgrade, ...] = (_with_steps,)
