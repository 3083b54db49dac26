"""What each block is for, from its stack and its life."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from reportgen.collectors.memory import facts
from reportgen.collectors.memory.growth import Pile
from reportgen.collectors.memory.replay import History
from reportgen.collectors.memory.snapshot import Mask, Numbers
from reportgen.collectors.memory.stacks import Phase
from reportgen.collectors.memory.steps import Steps

_ADAMS = ("Adam", "AdamW", "NAdam", "RAdam", "Adamax")
"""These keep two tensors for each parameter."""


def find_roles(history: History, steps: Steps, piles: Sequence[Pile]) -> Numbers:
    blocks, phase = history.blocks, history.phase
    ends_outlived = np.searchsorted(steps.ends, blocks.end) - np.searchsorted(steps.ends, blocks.start)
    is_lasting = ends_outlived > 1
    forward = blocks.start[phase == Phase.FORWARD]
    is_setup = blocks.start < (forward[0] if len(forward) else history.events + 1)
    in_a_step = ~is_setup | ((ends_outlived == 0) & (len(steps.ends) > 0))
    outlives_call = _alive_at_next(history, steps.ends) | (history.events == 0)

    roles = np.full(len(phase), facts.OTHER)
    roles[phase == Phase.UNKNOWN] = facts.UNKNOWN
    roles[((phase == Phase.FORWARD) | ((phase == Phase.PLAIN) & in_a_step)) & ~is_lasting] = facts.ACTIVATIONS
    roles[((phase == Phase.BACKWARD) | (phase == Phase.OPTIMIZER)) & ~is_lasting] = facts.TEMPORARIES
    roles[(phase == Phase.OPTIMIZER_SETUP) | ((phase == Phase.OPTIMIZER) & outlives_call)] = (
        facts.OPTIMIZER_STATE
    )
    roles[phase == Phase.LOADING] = facts.PARAMETERS

    # The backward pass also makes workspaces, which last, and temporaries, which are gone before the optimizer runs.
    backward, optimizer_starts = phase == Phase.BACKWARD, steps.optimizer_calls[0]
    pass_ends = blocks.start[backward & ~np.append(backward[1:], False)]
    is_applied = blocks.start <= optimizer_starts.max(initial=0)
    stays = np.where(
        is_applied, _alive_at_next(history, optimizer_starts), _alive_at_next(history, pass_ends)
    )
    has_parameter = np.isin(blocks.size, blocks.size[(phase == Phase.LOADING) | is_setup])
    is_cleared = is_applied & (blocks.end <= history.events)
    roles[backward & stays & (has_parameter | is_cleared)] = facts.GRADIENTS

    _match_with_gradients(history, steps, roles, is_setup & (blocks.end > history.events))
    for pile in piles:
        roles[pile.blocks] = facts.KEPT
    return roles


def _alive_at_next(history: History, moments: Numbers) -> Mask:
    """Whether each block is still alive at the first of `moments` after its allocation."""
    following = np.append(moments, history.events + 1)[np.searchsorted(moments, history.blocks.start)]
    return history.blocks.end > following


def _match_with_gradients(history: History, steps: Steps, roles: Numbers, is_old: Mask) -> None:
    """Each gradient has a parameter of its size. That finds those whose stack is missing, or says nothing."""
    if not steps.optimizer_calls.size:
        return
    sizes, alive = history.blocks.size, history.blocks.alive(steps.optimizer_calls[0, -1])
    gradients = Counter(sizes[alive & (roles == facts.GRADIENTS)].tolist())
    notes = history.recording.annotations
    optimizers = {
        note.name.partition("#")[2].partition(".")[0] for note in notes if "Optimizer.step#" in note.name
    }
    states = 2 if optimizers and optimizers.issubset(_ADAMS) else 0
    for role, each, unexplained in (
        (facts.PARAMETERS, 1, (facts.OTHER, facts.UNKNOWN)),
        (facts.OPTIMIZER_STATE, states, (facts.UNKNOWN,)),
    ):
        missing = Counter({size: each * count for size, count in gradients.items()})
        missing.subtract(sizes[alive & (roles == role)].tolist())
        for block in np.flatnonzero(is_old & np.isin(roles, unexplained)):
            if missing[sizes[block]] > 0:
                missing[sizes[block]] -= 1
                roles[block] = role
