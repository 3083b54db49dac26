"""What a user can do. Each action names the diagnoses that it cures, and says how it changes the replayed steps."""

from collections.abc import Callable
from typing import NamedTuple

from reportgen.collectors.kineto.actions import host, kernels, pin_memory, products, ranks
from reportgen.collectors.kineto.facts import Fix, KinetoFacts
from reportgen.collectors.kineto.replay import Proposal
from reportgen.collectors.kineto.replay.sequence import Replayed


class Action(NamedTuple):
    name: str
    cures: tuple[Fix, ...]
    """It is priced where one of these diagnoses is found."""
    propose: Callable[[Replayed], Proposal | None]
    """Runs where the rank is read. None means that the action does not apply."""
    saves: Callable[[KinetoFacts], float] | None = None
    """The time a step, for a gain that only a comparison of the ranks shows. It is then not replayed."""


ACTIONS = (
    Action("loader_workers", ("input_stall",), host.loader_workers),
    Action("remove_syncs", ("host_sync",), host.remove_syncs),
    Action("cuda_graph", ("launch_bound",), host.cuda_graph),
    Action("less_host_work", ("host_bound",), host.less_host_work),
    Action("overlap", ("exposed_communication",), ranks.overlap),
    Action("pin_memory", ("pageable_copy",), pin_memory.pin_memory),
    Action("mixed_precision", ("fp32_matmul",), products.mixed_precision),
    Action("compile", ("unfused_operators",), kernels.compiled),
    Action("fused_attention", ("unfused_attention",), kernels.fused_attention),
    Action("faster_products", ("slow_product",), products.faster_products),
    Action("drop_copies", ("casts_and_copies",), kernels.drop_copies),
    Action("fused_optimizer", ("per_tensor_optimizer",), kernels.fused_optimizer),
    Action("even_ranks", ("straggler",), ranks.even_ranks, saves=ranks.straggler_delay_us),
    Action("smaller_bubble", ("pipeline_bubble",), ranks.smaller_bubble, saves=ranks.bubble_us),
)
