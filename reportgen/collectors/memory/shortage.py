"""Why the allocator had no room for a request: the holes at that moment, and the cause of a failure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reportgen.collectors.memory.facts import ACTIVATIONS, TEMPORARIES, Cause
from reportgen.collectors.memory.growth import Pile
from reportgen.collectors.memory.replay import History, block_sizes
from reportgen.collectors.memory.snapshot import RESERVE, Numbers
from reportgen.collectors.memory.stacks import Phase
from reportgen.collectors.memory.steps import Steps
from reportgen.core.limits import GIB, MIB

_PAGE_BYTES = 20 * MIB
"""Expandable segments give memory back in pages of this size. A new segment for a small request is no larger."""
_CONTEXT_BYTES = 2 * GIB
"""What a process's own CUDA context and libraries can hold outside the allocator."""
_LEAST_HOLE_SHARE = 0.05
_LEAST_FIRST_HOLE_SHARE = 0.2
"""Until a step has fitted, nothing says how much more it needs."""
_LEAST_WASTE_SHARE = 0.2
_LEAST_WASTE_BYTES = 128 * MIB
_LEAST_BATCH_RATIO = 1.1
_MOST_CHECKED_MOMENTS = 8
_ALLOCATIONS_OF_A_RUN = 200


class Holes(NamedTuple):
    """The free parts of the segments that cannot be given back, because a block or a private pool holds them."""

    moment: int
    asked_bytes: int
    stack: int
    address: Numbers
    size: Numbers
    """The largest first."""
    private_bytes: int
    held_bytes: int
    """The size of those segments."""

    @property
    def free_bytes(self) -> int:
        return int(self.size.sum())


class LargerBatch(NamedTuple):
    times: float
    needed_bytes: int
    """What the whole step would need, scaled up from the step before."""
    excess_bytes: int


class Shortage(NamedTuple):
    holes: Holes
    cause: Cause
    freed_bytes: int
    """What removing the cause frees. 0 for a step that is too large."""
    device_free: int | None
    """None where the device had room, so that a limit on the process refused the request."""
    capacity: int | None
    survived: bool
    larger_batch: LargerBatch | None


def holes_at(history: History, moment: int, asked_bytes: int, stack: int) -> Holes:
    segments, blocks = history.segments, history.blocks
    held = np.flatnonzero(segments.alive(moment))
    low, high = segments.address[held], (segments.address + segments.size)[held]
    # Neighbouring pieces of an expandable segment are one.
    joined = np.flatnonzero((low[1:] == high[:-1]) & (segments.expandable[held[1:]] > 0))
    low, high, held = np.delete(low, joined + 1), np.delete(high, joined), np.delete(held, joined + 1)
    alive = blocks.alive(moment)
    starts = blocks.address[alive]
    ends = starts + block_sizes(blocks.size[alive], history.recording.settings)
    # A hole runs from a segment's start or a block's end to the next block's start or the segment's end.
    address = np.sort(np.append(low, ends))
    size = np.sort(np.append(high, starts)) - address
    owner = np.searchsorted(low, address, "right") - 1
    is_private = np.append(segments.private[held], 0) > 0
    in_use = np.bincount(np.searchsorted(low, starts, "right"), minlength=len(low) + 1)[1:] > 0
    is_stuck = np.append(in_use, False) | is_private
    # The allocator leaves a remainder of up to 1 MiB in the block.
    found = np.flatnonzero((size > MIB) & is_stuck[owner])
    found = found[np.argsort(-size[found], kind="stable")]
    private = int(size[found][is_private[owner[found]]].sum())
    return Holes(
        moment,
        asked_bytes,
        stack,
        address[found],
        size[found],
        private,
        int((high - low)[is_stuck[:-1]].sum()),
    )


def wasteful_holes(history: History) -> Holes | None:
    """Holes that made the allocator reserve far more than the peak needs, in a run that did not fail of it."""
    events, blocks = history.recording.events, history.blocks
    moments = np.flatnonzero(events.action[: history.events] == RESERVE)
    least = max(history.live.max() * (1 + _LEAST_WASTE_SHARE), history.live.max() + _LEAST_WASTE_BYTES)
    moments = moments[(history.reserved[moments + 1] > least) & (moments < blocks.start.max(initial=0))]
    for moment in moments[np.argsort(-history.reserved[moments + 1], kind="stable")][:_MOST_CHECKED_MOMENTS]:
        block = np.searchsorted(blocks.start, moment, "right")
        holes = holes_at(history, int(moment), int(blocks.size[block]), int(blocks.stack[block]))
        could_fit = holes.free_bytes - holes.private_bytes >= holes.asked_bytes > _PAGE_BYTES
        # One cached segment that just misses the request is an ordinary cache.
        is_scattered = could_fit and holes.size[0] < min(holes.asked_bytes, holes.free_bytes / 2)
        if is_scattered and 3 * holes.free_bytes > holes.held_bytes > least - holes.asked_bytes:
            return holes
    return None


def last_shortage(
    history: History, steps: Steps, roles: Numbers, piles: Sequence[Pile], capacity: int | None
) -> Shortage | None:
    if not history.failures:
        return None
    moment, blocks = history.failures[-1], history.blocks
    event = history.recording.rare[moment]
    holes = holes_at(history, moment, event.size, int(history.recording.events.stack[moment]))
    live, reserved = int(history.live[moment]), int(history.reserved[moment])
    is_limited = event.device_free > event.size + 2 * _PAGE_BYTES
    # The limit is not in the file, but it is no lower than what was reserved before.
    most_reserved = int(history.reserved[: moment + 1].max())
    lacking = max(event.size - (most_reserved - reserved if is_limited else event.device_free), 1)
    fitted_before = int(history.live[: moment + 1].max())

    frees: dict[Cause, int] = {"too_large": 0}
    if not is_limited:
        usable = reserved + event.device_free
        lost = most_reserved - usable if most_reserved - usable > _CONTEXT_BYTES / 2 else 0
        outside = max(capacity - usable if capacity else 0, 0)
        is_foreign = (
            outside > max(_CONTEXT_BYTES, (capacity or 0) / 10) and outside - _CONTEXT_BYTES / 2 >= lacking
        )
        frees["other_process"] = outside if is_foreign else lost if lost >= lacking else 0
    kept = sum(int(blocks.size[pile.blocks[blocks.alive(moment)[pile.blocks]]].sum()) for pile in piles)
    if live + event.size - kept <= fitted_before or kept >= max(lacking, live / 4):
        frees["leak"] = kept
    # A full device always has some holes. Closing them must do more than move the failure to a later allocation.
    larger = _larger_batch(history, steps.ends, roles, holes)
    least_share = (
        _LEAST_HOLE_SHARE if steps.ends.min(initial=moment + 1) <= moment else _LEAST_FIRST_HOLE_SHARE
    )
    most_usable = reserved + (event.size if is_limited else event.device_free)
    would_fail_later = frees.get("leak", 0) >= lacking or (larger and larger.needed_bytes > most_usable)
    are_enough = holes.free_bytes >= max(lacking, least_share * reserved, 2 * _PAGE_BYTES)
    if are_enough and not would_fail_later and not history.gap:
        frees["fragmentation"] = holes.free_bytes
    cause = max(frees, key=frees.__getitem__)

    later = blocks.start[blocks.start > moment]
    survived = len(later) > 0 and (
        steps.ends.max(initial=0) >= later[0] or len(later) >= _ALLOCATIONS_OF_A_RUN
    )
    device_free = None if is_limited else event.device_free
    return Shortage(holes, cause, frees[cause], device_free, capacity, bool(survived), larger)


def _larger_batch(history: History, ends: Numbers, roles: Numbers, request: Holes) -> LargerBatch | None:
    """Compares the failed step with the one before, at the same point."""
    blocks, ends = history.blocks, np.append(0, ends[ends <= request.moment])
    if len(ends) < 2:
        return None
    first, own, after = np.searchsorted(blocks.start, [*ends[-2:], request.moment], "right")
    earlier = first + np.flatnonzero(blocks.stack[first:own] == request.stack)
    turn = np.count_nonzero(blocks.stack[own:after] == request.stack)
    scales = np.isin(roles, (ACTIVATIONS, TEMPORARIES)) & (history.phase < Phase.OPTIMIZER)
    if turn >= len(earlier) or not scales[earlier[turn]]:
        return None
    before = blocks.bytes_at(blocks.start[first:own], scales & (blocks.start > ends[-2]))
    now = int(blocks.size[scales & (blocks.start > ends[-1]) & blocks.alive(request.moment)].sum())
    times = (now + request.asked_bytes) / max(before[earlier[turn] - first], 1)
    needed = history.live[request.moment] - now + times * before.max()
    larger = LargerBatch(times, round(needed), round((times - 1) * before.max()))
    return larger if times > _LEAST_BATCH_RATIO else None
