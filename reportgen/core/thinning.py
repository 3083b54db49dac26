"""Fewer points for a long series, without losing its spikes."""

from collections.abc import Sequence


def extremes(values: Sequence[float], most: int) -> Sequence[int]:
    """The positions of both ends, and of the lowest and highest value of each stretch. All, if there are few."""
    count = len(values)
    if count <= most:
        return range(count)
    size = -(-count * 2 // most)
    found = {0, count - 1}
    for start in range(0, count, size):
        stretch = list(values[start : start + size])
        found |= {start + stretch.index(min(stretch)), start + stretch.index(max(stretch))}
    return sorted(found)
