"""From each version of the stored facts to the next, oldest first. A released one never changes."""

from typing import Any

from reportgen.core.upgrades import Upgrade


def _with_gains(facts: dict[str, Any]) -> dict[str, Any]:
    """Reports of 2837584 stored what the first pair of a missed fusion saves, and their pairs were of one size."""
    for missed in facts["balance"]["missed"]:
        pattern, pairs = f"{missed['producer_pattern']} + {missed['consumer_pattern']}", missed["pairs"]
        gain = {
            "pattern": pattern,
            "places": pairs,
            "saved_us": None,
            "saved_bytes": missed["saved_bytes"] * pairs,
        }
        missed["gain"] = missed.get("gain") or gain
    return facts


UPGRADES: tuple[Upgrade, ...] = (_with_gains,)
