"""The cures for a device that waits for its input or for the host's own work."""

import numpy as np

from reportgen.collectors.kineto.replay import Change, HostFactors
from reportgen.collectors.kineto.replay.sequence import Proposal, Replayed


def loader_workers(steps: Replayed) -> Proposal | None:
    if not steps.loading.total:
        return None
    return Proposal(
        Change(host=HostFactors.within(steps.loading, 0)),
        "DataLoader(dataset, num_workers=8, pin_memory=True)",
        "where the loader is made, with more workers than today",
        "the workers have enough cores to keep up",
    )


def remove_syncs(steps: Replayed) -> Proposal | None:
    if not len(syncs := np.flatnonzero(steps.schedule.waits.is_sync)):
        return None
    reads = {
        each.position: 0.0 for each in steps.sequence if each.variant.name == "aten::_local_scalar_dense"
    }
    is_read = any(
        each.variant.is_transfer and each.at.called in ("aten::item", "aten::to") for each in steps.sequence
    )
    return Proposal(
        steps.change(reads, reads, syncs.tolist()),
        "values.append(value.detach())" if is_read else "torch.cuda.set_sync_debug_mode('warn')",
        "in place of `.item()` or `.cpu()`"
        if is_read
        else "once, to find each `if tensor:` or other sync, and take those out of the step",
        "the CPU never needs a value within the step",
    )


def less_host_work(steps: Replayed) -> Proposal | None:
    """What the host does besides calling operators and loading input."""
    if steps.on_cpu:
        return None
    other = HostFactors.within(steps.host - steps.loading - steps.schedule.dispatch, 0)
    where = "Move it to the GPU, to the loader's workers, or out of most steps"
    return Proposal(Change(host=other), "", where, "that work takes no time", at_best=True)
