"""Fewer points for a long series, without losing its spikes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


def extremes(values: "Sequence[float] | NDArray[Any]", most: int) -> Sequence[int]:
    """The positions of both ends, and of the lowest and highest value of each stretch. All, if there are few."""
    count = len(values)
    if count <= most:
        return range(count)
    size = -(-count * 2 // most)
    found = {0, count - 1}
    for start in range(0, count, size):
        found.update(start + place for place in _lowest_and_highest(values[start : start + size]))
    return sorted(found)


def _lowest_and_highest(values: Any) -> tuple[int, int]:
    """An array finds them itself, many times faster. Drawing has only lists, and does not import numpy."""
    if hasattr(values, "argmin"):
        return int(values.argmin()), int(values.argmax())
    return values.index(min(values)), values.index(max(values))
