"""Chart colours: Okabe and Ito's set, which colour-blind readers can tell apart, on light and on dark.

Text and lines take `INK`, so that they follow the page's theme without a style sheet of their own.
"""

from functools import lru_cache

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
YELLOW = "#f0e442"
RED = "#d55e00"
"""Kept for faults and limits."""
GREY = "#98a1ad"
INK = "currentColor"
HAZE = f"{GREY}50"
"""For a background that must suit both themes, and let what is under it show."""

SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW)

_RAMP = ((0xDD, 0xEC, 0xF7), (0x56, 0xB4, 0xE9), (0x00, 0x5A, 0x9C))


def ramp(share: float, stops: tuple[tuple[int, int, int], ...] = _RAMP) -> str:
    """From pale to deep blue, or along other stops, for a share from 0 to 1."""
    position = min(max(share, 0.0), 1.0) * (len(stops) - 1)
    stop = min(int(position), len(stops) - 2)
    pairs = zip(stops[stop], stops[stop + 1], strict=True)
    return "#" + "".join(f"{round(low + (high - low) * (position - stop)):02x}" for low, high in pairs)


def luminance(colour: str) -> float:
    """WCAG's relative luminance of `#rrggbb`."""
    channels = (byte / 255 for byte in bytes.fromhex(colour[1:7]))
    red, green, blue = (
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in channels
    )
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


@lru_cache(maxsize=256)
def ink_on(fill: str) -> str:
    """Black or white, whichever reads better on `fill`."""
    return "#000" if luminance(fill) > 0.179 else "#fff"
