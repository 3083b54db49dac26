"""TPU-MLIR's `final.mlir`: where every tensor lives, and how much smaller the allocation could be."""

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.mlir.facts import MemoryFacts
from reportgen.collectors.mlir.inputs import group_files, input_files, is_named_final, is_tpu_mlir
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.upgrades import UPGRADES


def _bytes(label: str, help: str, key: bool = False, revision: int = 1) -> MetricSpec:
    return MetricSpec(label, "bytes", "lower", help, key, revision)


# Revision 2 follows the runtime across subnets and branches, and counts weights that nets share once.
# Revision 3 keeps what a loop yields live, and finds no overlap between two memories.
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
            revision=3,
        ),
        "lower_bound_bytes": _bytes(
            "Lower bound", "The peak in whole aligned pages. No placement is smaller.", revision=3
        ),
        "alignment_bytes": _bytes(
            "Alignment", "What rounding tensors up to whole pages adds to the peak.", revision=3
        ),
        "fragmentation_bytes": _bytes(
            "Fragmentation", "What is allocated above the lower bound.", revision=3
        ),
        "saving_bytes": MetricSpec(
            "Proven saving",
            "bytes",
            None,
            "How much smaller a verified placement is. Absent unless the replay gives the real size.",
            key=True,
            revision=3,
        ),
        "weight_bytes": _bytes(
            "Weights",
            "What the runtime reserves for weights: coeff_size.",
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
            revision=3,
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
        "mlir.overlap": "Error. A tensor is overwritten while it is still needed, so an output can be wrong.",
        "mlir.misplaced_view": "Error. A Reshape copies nothing, yet its result does not lie on its operand.",
        "mlir.out_of_region": "Error. A tensor reaches beyond its region, or beyond the tensors of an I/O tag.",
        "mlir.capacity": "Error. The activation region is larger than `capacity`.",
        "mlir.unreadable": "Error. One of several files could not be read.",
        "mlir.does_not_fit": "Error. The build exceeds `device_memory`. A warning for a size that the file states.",
        "mlir.may_not_fit": "Warning. The size of the build is not known well enough to tell whether it fits.",
        "mlir.missing_net": "Warning. An LLM build lacks a net or a layer, so its figures are too low.",
        "mlir.unknown_size": "Warning. A tensor's size is unknown, so some figures are absent or lower bounds.",
        "mlir.input_overwritten": "Warning. An input is overwritten after its last use. The results are right.",
        "mlir.model_log": "Warning. `model.log` does not describe these nets, so it is not used.",
        "mlir.harmless_overlap": "Note. Two live tensors share bytes, but no result changes.",
        "mlir.same_addr": "Note. An output lies on an input, and this is taken to be what `--same_addr` asked for.",
        "mlir.io_at_peak": "Note. Inputs and outputs are half or more of the peak, and a compiler option helps.",
        "mlir.saving": "Note. A smaller placement exists and was verified.",
        "mlir.fragmentation": "Note. Over 5% of the size lies above the lower bound, but no saving is proven.",
    },
    breakdowns=("peak_tensors", "allocation", "layer_weights", "device_memory", "io_tensors", "l2_tensors"),
    inputs=input_files,
    collect=lazy("reportgen.collectors.mlir.collect:collect"),
    view=lazy("reportgen.views.mlir:view"),
    brief=lazy("reportgen.views.mlir:brief"),
    overlay=lazy("reportgen.views.mlir.maps:overlay"),
    template="sections/mlir.html",
    recognise=is_tpu_mlir,
    suspect=is_named_final,
    group_files=group_files,
    cacheable=lambda options: True,
)
