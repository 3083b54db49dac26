"""TPU-MLIR's `final.mlir`: where every tensor lives, and how much smaller the allocation could be."""

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.mlir.facts import MemoryFacts
from reportgen.collectors.mlir.inputs import group_files, input_files, is_named_final, is_tpu_mlir
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.upgrades import UPGRADES


def _bytes(label: str, help: str, key: bool = False, revision: int = 1) -> MetricSpec:
    return MetricSpec(label, "bytes", "lower", help, key, revision)


# Revision 2 follows the runtime across subnets and branches, and counts weights that nets share once.
COLLECTOR = Collector(
    title="TPU memory",
    options=MlirOptions,
    facts=MemoryFacts,
    upgrades=UPGRADES,
    metrics={
        "total_bytes": _bytes(
            "Total",
            "What the device needs: weights, activations and the I/O region with its KV cache.",
            key=True,
        ),
        "declared_bytes": _bytes(
            "Declared", "What the runtime reserves for activations: neuron_size.", key=True
        ),
        "allocated_bytes": _bytes(
            "Allocated", "The highest activation byte in use, rounded up to the alignment.", revision=2
        ),
        "peak_live_bytes": _bytes(
            "Peak live",
            "The most activation bytes needed at one step. Shared bytes count once.",
            key=True,
            revision=2,
        ),
        "lower_bound_bytes": _bytes(
            "Lower bound", "The peak in whole aligned pages. No placement is smaller.", revision=2
        ),
        "alignment_bytes": _bytes(
            "Alignment", "What rounding tensors up to whole pages adds to the peak.", revision=2
        ),
        "fragmentation_bytes": _bytes(
            "Fragmentation", "What is allocated above the lower bound.", revision=2
        ),
        "saving_bytes": MetricSpec(
            "Proven saving",
            "bytes",
            None,
            "How much smaller a verified placement is. Absent unless the replay gives the real size.",
            key=True,
            revision=2,
        ),
        "weight_bytes": _bytes(
            "Weights",
            "What the runtime reserves for weights.",
            key=True,
            revision=2,
        ),
        "io_bytes": _bytes(
            "I/O region",
            "Inputs and outputs with memory of their own, such as a KV cache: io_size.",
            key=True,
        ),
        "l2_bytes": _bytes("L2", "The highest byte in use in the chip's own L2 memory.", key=True),
        "overlaps": MetricSpec(
            "Overlaps",
            "count",
            "lower",
            "Pairs of live tensors that share bytes without being in place.",
            key=True,
            revision=2,
        ),
        "out_of_region": MetricSpec(
            "Outside their region", "count", "lower", "Tensors that reach beyond the range declared for them."
        ),
        "nets": MetricSpec("Nets", "count", None, "How many different nets the section has."),
        "timesteps": MetricSpec("Timesteps", "count", None, "Top-level ops; a whole layer group is one."),
        "layer_groups": MetricSpec(
            "Layer groups", "count", None, "Runs of layers that stay in local memory."
        ),
        "group_loaded_bytes": _bytes(
            "Loaded by groups", "Bytes that layer groups read, over all their slices."
        ),
        "group_stored_bytes": _bytes(
            "Stored by groups", "Bytes that layer groups write, over all their slices."
        ),
    },
    findings={
        "mlir.overlap": "A tensor is overwritten while it is still needed, so a result can be wrong.",
        "mlir.misplaced_view": "The result of a Reshape does not lie on its operand, so it holds the wrong bytes.",
        "mlir.out_of_region": "A tensor reaches beyond the region declared for it.",
        "mlir.capacity": "The activation region is larger than the section's capacity.",
        "mlir.unreadable": "One of several files could not be read.",
        "mlir.does_not_fit": "The whole build needs more than the device's memory.",
        "mlir.may_not_fit": "The size of the build is not known well enough to tell whether it fits.",
        "mlir.missing_net": "An LLM build lacks a net or a layer, so its figures are too low.",
        "mlir.unknown_size": "The size or address of a tensor cannot be told from its type.",
        "mlir.input_overwritten": "An input is overwritten after its last use. The results are right.",
        "mlir.model_log": "The model.log does not describe these nets, so it is not used.",
        "mlir.harmless_overlap": "Two live tensors share bytes, but no result changes.",
        "mlir.same_addr": "An output lies on an input, and this is taken to be what --same_addr asked for.",
        "mlir.io_at_peak": "Inputs and outputs are half or more of the peak, and a compiler option helps.",
        "mlir.saving": "A smaller placement exists and was verified.",
        "mlir.fragmentation": "Over 5% of the size lies above the lower bound, but no saving is proven.",
    },
    breakdowns=("peak_tensors", "allocation", "layer_weights", "device_memory", "io_tensors", "l2_tensors"),
    inputs=input_files,
    collect=lazy("reportgen.collectors.mlir.collect:collect"),
    view=lazy("reportgen.views.mlir:view"),
    overlay=lazy("reportgen.views.mlir.maps:overlay"),
    template="sections/mlir.html",
    recognise=is_tpu_mlir,
    suspect=is_named_final,
    group_files=group_files,
    cacheable=lambda options: True,
)
