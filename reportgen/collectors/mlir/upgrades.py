"""From each version of the stored facts to the next, oldest first. A released one never changes."""

from typing import Any

from reportgen.core.upgrades import Upgrade


def _with_tied_steps(facts: dict[str, Any]) -> dict[str, Any]:
    """The first release knew only the first step of a peak, and showed it as the only one."""
    for module in facts["modules"]:
        if (peak := module.get("peak")) and "tie_count" not in peak:
            step = {key: peak[key] for key in ("step", "layer", "op", "line")}
            peak |= {"tie_count": 1, "ties": [step | {"largest": []}]}
    return facts


UPGRADES: tuple[Upgrade, ...] = (_with_tied_steps,)
