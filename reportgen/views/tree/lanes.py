"""Keys by which a chosen sequence lights its nodes.

Listing every node of every sequence would grow with the square of a chain. A node's sequences lie in
adjacent lanes, so it names the few aligned runs of 1, 2, 4, … lanes that make up its range, and a sequence
names the runs that hold its lane.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class LaneKeys:
    prefix: str
    """Sets one tree's keys apart from the others in its section."""
    lanes: int

    def of_range(self, first: int, count: int) -> list[str]:
        keys, stop = [], first + count
        while first < stop:
            power = min((stop - first).bit_length(), (first & -first).bit_length() or stop) - 1
            keys.append(self._run(first, power))
            first += 1 << power
        return keys

    def of_lane(self, lane: int) -> str:
        """What lights with this lane's sequence and no other."""
        return self._run(lane, 0)

    def lit_by(self, lane: int) -> str:
        return " ".join(self._run(lane, power) for power in range(self.lanes.bit_length()))

    def _run(self, lane: int, power: int) -> str:
        return f"{self.prefix}{power}.{lane >> power}"
