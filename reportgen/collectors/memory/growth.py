"""Memory that outlives its step: kept for good, or piled up and freed at once."""

from typing import Literal, NamedTuple

import numpy as np

from reportgen.collectors.memory.replay import History, sums
from reportgen.collectors.memory.snapshot import Numbers
from reportgen.collectors.memory.stacks import Phase

_MOST_LINES = 200
_FEWEST_RISES = 3
_LEAST_STEP_BYTES = 16 << 10
_LEAST_SHARE_OF_PEAK = 0.005
_FEWEST_GRAPH_BLOCKS = 3
_LEAST_GRAPH_SHARE = 0.25


class Pile(NamedTuple):
    kind: Literal["tensors", "graph", "freed_late"]
    blocks: Numbers
    step_bytes: int
    steps: int
    held_bytes: int

    def matters(self, peak_bytes: int) -> bool:
        """A list of losses grows too, by four bytes a step."""
        is_fast = self.kind != "freed_late" and self.step_bytes >= _LEAST_STEP_BYTES
        return is_fast or self.held_bytes >= _LEAST_SHARE_OF_PEAK * peak_bytes


def find_piles(history: History, ends: Numbers) -> list[Pile]:
    """The largest first."""
    blocks = history.blocks
    born, freed = np.searchsorted(ends, blocks.start), np.searchsorted(ends, blocks.end)
    lasting = np.flatnonzero((freed > born) & (blocks.start > 0) & (history.phase != Phase.LOADING))
    weights = sums(history.line[lasting], blocks.size[lasting])
    total = np.append(history.live[0], history.live[ends])
    piles = []
    for line in np.argsort(-weights, kind="stable")[: min(_MOST_LINES, np.count_nonzero(weights))]:
        own = lasting[history.line[lasting] == line]
        levels = np.append(0, blocks.bytes_at(ends, own))
        pile = _leak(history, ends, own, levels, total) or _freed_late(history, ends, own, levels)
        piles += [pile] if pile else []
    return sorted(_with_graph_as_one(history, ends, piles), key=lambda pile: -pile.held_bytes)


def _leak(history: History, ends: Numbers, own: Numbers, levels: Numbers, total: Numbers) -> Pile | None:
    """`levels` and `total` hold the line's bytes and all bytes: at the start, and at the end of each step."""
    changes = np.diff(levels)
    falls = np.flatnonzero(changes < 0)
    since = falls[-1] + 1 if len(falls) else 0
    rises = since + np.flatnonzero(changes[since:] > 0)
    # A run that ran out of memory may not have lived to its third step.
    if len(rises) < (2 if history.failures and len(ends) == 2 else _FEWEST_RISES):
        return None
    has_stopped = len(changes) - 1 - rises[-1] >= np.diff(rises).max()
    held = int(levels[-1] - levels[since])
    if has_stopped or levels[-1] <= 2 * levels[: since + 1].max():
        return None
    # In a history that starts late, new blocks may only replace older ones whose line is unknown.
    if 2 * (total[-1] - total[rises[0] + 1]) < levels[-1] - levels[rises[0] + 1]:
        return None
    kept = own[history.blocks.end[own] > ends[-1]]
    is_replaced = len(np.unique(np.searchsorted(ends, history.blocks.start[kept]))) < min(
        len(rises), _FEWEST_RISES
    )
    if is_replaced and not _grows_alone(history, ends[rises], kept):
        return None
    # The first step also makes what is needed only once, such as workspaces.
    step_bytes = changes[rises[1:]].sum() / (rises[-1] - rises[0])
    return Pile("tensors", kept, round(step_bytes), len(changes) - int(rises[0]), held)


def _grows_alone(history: History, ends: Numbers, kept: Numbers) -> bool:
    """One tensor can grow, as by `torch.cat`. That is no leak in a model's cache, or if the batches grow with it."""
    if len(ends) < _FEWEST_RISES or (history.phase[kept] != Phase.PLAIN).any():
        return False
    others = (history.line != history.line[kept[0]]) & (history.blocks.start > ends[0])
    allocated = sums(
        np.searchsorted(ends, history.blocks.start[others]), history.blocks.size[others], len(ends)
    )
    return bool(allocated[len(ends) - 1] <= allocated[1])


def _freed_late(history: History, ends: Numbers, own: Numbers, levels: Numbers) -> Pile | None:
    """Blocks of several steps go at once. A queue of fixed length frees those of one step at a time."""
    blocks, changes = history.blocks, np.diff(levels)
    rises, freed = changes[changes > 0], own[blocks.end[own] <= ends[-1]]
    if len(rises) < _FEWEST_RISES or not len(freed):
        return None
    # Frees are "at once" if no allocation lies between them.
    _, burst = np.unique(np.searchsorted(blocks.start, blocks.end[freed]), return_inverse=True)
    born = np.searchsorted(ends, blocks.start[freed])
    ages = np.bincount(np.unique(burst * len(ends) + born) // len(ends))
    sizes = sums(burst, blocks.size[freed])
    together = sizes[ages > 1]
    if 2 * together.sum() <= sizes.sum() or 2 * together.max() < levels.max():
        return None
    return Pile("freed_late", own, round(np.median(rises)), int(ages.max()), int(together.max()))


def _with_graph_as_one(history: History, ends: Numbers, piles: list[Pile]) -> list[Pile]:
    """A kept graph holds what the backward pass would need: a good part of all that the model allocates."""
    leaks = [pile for pile in piles if pile.kind == "tensors"]
    if not leaks:
        return piles
    blocks, kept = history.blocks, np.concatenate([pile.blocks for pile in leaks])
    in_last_step = (history.phase == Phase.FORWARD) & (blocks.start > ends[-2]) & (blocks.start <= ends[-1])
    saved = kept[in_last_step[kept]]
    share = blocks.size[saved].sum() / max(blocks.size[in_last_step].sum(), 1)
    if len(saved) < _FEWEST_GRAPH_BLOCKS or share < _LEAST_GRAPH_SHARE:
        return piles
    step_bytes, held = sum(pile.step_bytes for pile in leaks), sum(pile.held_bytes for pile in leaks)
    graph = Pile("graph", kept, step_bytes, max(pile.steps for pile in leaks), held)
    return [graph, *(pile for pile in piles if pile.kind != "tensors")]
