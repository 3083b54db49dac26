"""What a user can do. Each action names the diagnoses that it cures, and says how it changes the replayed steps."""

from collections.abc import Callable
from typing import NamedTuple

from reportgen.collectors.kineto.actions import (
    channels_last,
    compile_model,
    cuda_graph,
    fused_attention,
    fused_optimizer,
    host,
    kv_cache,
    no_checkpointing,
    pin_memory,
    precision,
    products,
    ranks,
)
from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.collectors.kineto.replay.sequence import Proposal, Replayed


class Action(NamedTuple):
    name: str
    label: str
    cures: str
    """The names of the diagnoses that are its evidence, the most telling first."""
    propose: Callable[[Replayed], Proposal | None]
    """Runs where the rank is read. None means that the action does not apply."""
    saves: Callable[[KinetoFacts], float] | None = None
    """The time a step, for a gain that only a comparison of the ranks shows. It is then not replayed."""
    is_promised: bool = True
    """False where the gain is a guess. The replay then only decides whether the diagnosis matters."""


ACTIONS = (
    Action("compile", "Compile the model", "unfused_operators casts_and_copies", compile_model.compile_model),
    Action("cuda_graph", "Capture a CUDA graph", "launch_bound host_bound", cuda_graph.cuda_graph),
    Action("fused_attention", "Use fused attention", "unfused_attention", fused_attention.fused_attention),
    Action("channels_last", "Put the channels last", "channels_first", channels_last.channels_last),
    Action("mixed_precision", "Use mixed precision", "fp32_matmul float32_tensors", precision.mixed_precision),
    Action("tf32", "Allow TF32", "fp32_matmul", precision.tf32),
    Action("pad_sizes", "Pad the unaligned sizes", "slow_product", products.pad_sizes),
    Action("tune_products", "Tune the slow matmuls", "slow_product", products.tune_products, is_promised=False),
    Action("fused_optimizer", "Fuse the optimizer", "per_tensor_optimizer unfused_optimizer",
        fused_optimizer.fused_optimizer),
    Action("no_checkpointing", "Turn off checkpointing", "recomputation", no_checkpointing.no_checkpointing),
    Action("kv_cache", "Cache the keys and values", "no_kv_cache", kv_cache.kv_cache),
    Action("remove_syncs", "Remove the syncs", "host_sync", host.remove_syncs),
    Action("pin_memory", "Pin the batch's memory", "pageable_copy", pin_memory.pin_memory),
    Action("loader_workers", "Load the input in workers", "input_stall", host.loader_workers),
    Action("less_host_work", "Take CPU work out of the step", "host_bound", host.less_host_work),
    Action("faster_link", "Repair the link between the ranks", "slow_collective", ranks.faster_link),
    Action("overlap", "Overlap the communication", "exposed_communication", ranks.overlap),
    Action("even_ranks", "Even out the ranks", "straggler", ranks.even_ranks, saves=ranks.straggler_delay_us),
    Action("smaller_bubble", "Shrink the pipeline's bubble", "pipeline_bubble", ranks.smaller_bubble,
        saves=ranks.bubble_us),
)  # fmt: skip
