"""Operator fusion in a PyTorch model: what fuses, the memory traffic that saves, and what stays memory-bound."""

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.fusion.facts import FusionFacts
from reportgen.collectors.fusion.options import FusionOptions, model_files
from reportgen.collectors.fusion.upgrades import UPGRADES

METRICS = {
    "fused_bytes": MetricSpec(
        "Traffic fused",
        "bytes",
        "lower",
        "The bytes of weights, and of tensors that cross a subgraph's boundary.",
        key=True,
        revision=2,
    ),
    "unfused_bytes": MetricSpec(
        "Traffic unfused",
        "bytes",
        "lower",
        "The bytes that the operators read and write when each runs on its own.",
        key=True,
        revision=2,
    ),
    "saved_percent": MetricSpec(
        "Traffic saved",
        "percent",
        "higher",
        "The share of memory traffic that fusion removes.",
        key=True,
        revision=2,
    ),
    "estimated_us": MetricSpec(
        "Estimated time",
        "us",
        "lower",
        "The sum of each subgraph's time at the hardware's peaks. A real run takes longer.",
        key=True,
        revision=3,
    ),
    "realistic_us": MetricSpec(
        "Realistic time",
        "us",
        "lower",
        "The time at the rates that real kernels reach, plus the cost of starting each.",
        revision=2,
    ),
    "peak_memory_bytes": MetricSpec(
        "Peak memory",
        "bytes",
        "lower",
        "The most bytes of weights, gradients, inputs and activations that are alive at once, unfused.",
        key=True,
        revision=2,
    ),
    "largest_batch": MetricSpec(
        "Largest batch",
        "count",
        "higher",
        "The largest batch that fits in the hardware's memory, with what a GPU needs besides.",
        key=True,
        revision=2,
    ),
    "subgraphs": MetricSpec(
        "Subgraphs", "count", "lower", "Kernel launches after fusion.", key=True, revision=2
    ),
    "operators": MetricSpec("Operators", "count", "lower", "Kernel launches before fusion.", revision=2),
    "unfused_estimated_us": MetricSpec(
        "Estimated time unfused",
        "us",
        "lower",
        "The sum of each operator's time at the hardware's peaks.",
        revision=3,
    ),
    "memory_bound_percent": MetricSpec(
        "Memory-bound time",
        "percent",
        None,
        "The share of estimated time in memory-bound subgraphs.",
        revision=3,
    ),
    "parameters": MetricSpec(
        "Parameters", "count", None, "Elements of the parameters; shared ones count once.", revision=2
    ),
    "macs": MetricSpec("MACs", "macs", "lower", "Multiply-adds of convolutions and matmuls.", revision=2),
    "flops": MetricSpec(
        "FLOPs", "flops", "lower", "Twice the multiply-adds, plus the pointwise work.", revision=2
    ),
    "single_operator_subgraphs": MetricSpec(
        "Single-operator subgraphs", "count", "lower", "Operators that fused with nothing.", revision=2
    ),
    "unknown_operators": MetricSpec(
        "Unknown operators",
        "count",
        "lower",
        "Operators whose arithmetic is in no total, because they have no cost rule.",
        revision=2,
    ),
    "measured_us": MetricSpec(
        "Measured time",
        "us",
        "lower",
        "The median time of all operators in an unfused run under the profiler.",
    ),
    "predicted_kernels": MetricSpec(
        "Predicted kernels",
        "count",
        "lower",
        "The kernels that default torch.compile is predicted to launch.",
        revision=2,
    ),
    "inductor_kernels": MetricSpec(
        "Inductor kernels",
        "count",
        "lower",
        "Fused loops and library calls that torch.compile schedules.",
        revision=2,
    ),
    "inductor_agreement_percent": MetricSpec(
        "Agreement with Inductor",
        "percent",
        "higher",
        "The share of edges between operators that the strategy and torch.compile both fuse or both cut.",
        revision=2,
    ),
}

FINDINGS = {
    "fusion.unknown_operator": "Warning. An operator has no cost rule, or its size depends on the data.",
    "fusion.assumed_values": "Note. A branch depends on values that the capture assumed. A warning if a size does.",
    "fusion.capture_differs": "Note. Dropout, `autocast` or attention may differ from a real run, and change totals.",
    "fusion.does_not_fit": "Note. The peak exceeds one device. It says what would fit.",
    "fusion.unclear_batch": "Note. Either of two dimensions could be the batch. Set `batch_dim`.",
    "fusion.checkpointing": "Note. Activation checkpointing would lower the peak of memory by 20% or more.",
    "fusion.memory_bound": "Note. Memory-bound subgraphs take over half of the estimated time.",
    "fusion.missed_fusion": "Note. Joining neighbouring subgraphs would save 5% of the estimated time or more.",
    "fusion.large_subgraph": "Note. A subgraph has over 10 operators, more than one kernel is likely to hold.",
    "fusion.measure_failed": "Error. `measure` is set, but the model did not run. The estimates are still valid.",
    "fusion.inductor_failed": (
        "Error. `inductor` is set, but the model did not compile. The estimates are still valid."
    ),
}

COLLECTOR = Collector(
    title="Operator fusion",
    options=FusionOptions,
    facts=FusionFacts,
    upgrades=UPGRADES,
    metrics=METRICS,
    findings=FINDINGS,
    inputs=model_files,
    collect=lazy("reportgen.collectors.fusion.collect:collect"),
    view=lazy("reportgen.views.fusion.page:view"),
    brief=lazy("reportgen.views.fusion.words:brief"),
    template="sections/fusion.html",
    step_times=("measured_us", "realistic_us", "estimated_us"),
    overlay=lazy("reportgen.views.fusion.charts:overlay"),
    breakdowns=(
        "subgraph_bytes",
        "subgraph_time",
        "pattern_counts",
        "operator_bytes",
        "operator_macs",
        "measured_time",
        "peak_memory",
    ),
    recognise=lazy("reportgen.collectors.fusion.capture.pt2:is_archive"),
    suspect=lambda path: path.suffix == ".pt2",
    sections_for=lambda paths: [{"model": f"./{path}" if path.isidentifier() else path} for path in paths],
    cacheable=lambda options: options.is_archive and not options.measure and not options.inductor,
)
