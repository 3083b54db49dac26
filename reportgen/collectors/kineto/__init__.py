"""Traces of torch.profiler: where a step's time goes, and why it is slow."""

from reportgen.collector import Collector, MetricSpec, lazy
from reportgen.collectors.kineto import discover
from reportgen.collectors.kineto.diagnoses import DIAGNOSES
from reportgen.collectors.kineto.discover import sniff
from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.upgrades import UPGRADES


def _time(label: str, help: str, key: bool = False, revision: int = 1) -> MetricSpec:
    return MetricSpec(label, "us", "lower", help, key, revision)


def _count(label: str, help: str) -> MetricSpec:
    return MetricSpec(label, "count", None, help)


COLLECTOR = Collector(
    title="Profiler trace",
    options=KinetoOptions,
    facts=KinetoFacts,
    upgrades=UPGRADES,
    metrics={
        "unprofiled_step_us": _time(
            "Real step time",
            "Without the profiler: timed before it started, or given as `unprofiled_step`.",
            key=True,
        ),
        "step_pace_us": _time(
            "Step time",
            "The median time from the end of one step to the end of the next. It sets the throughput.",
            key=True,
            revision=2,
        ),
        "prefill_step_us": _time(
            "Prefill latency",
            "The median latency of a server's steps that process prompts.",
            key=True,
            revision=2,
        ),
        "decode_step_us": _time(
            "Decode latency",
            "The median latency of a server's steps that only generate tokens.",
            key=True,
            revision=2,
        ),
        "step_median_us": _time(
            "Median step latency",
            "From a step's start until its GPU work ends, on its slowest rank. It exceeds the step time "
            "when the CPU runs ahead.",
            revision=2,
        ),
        "step_p95_us": _time(
            "95th percentile step latency", "95% of steps take at most this long.", revision=2
        ),
        "gpu_busy_percent": MetricSpec(
            "GPU busy",
            "percent",
            "higher",
            "The share of the steps' time in which a kernel or copy ran.",
            key=True,
            revision=3,
        ),
        "gpu_kernel_us": _time("Total kernel time", "The summed durations of all kernels."),
        "cpu_self_us": _time(
            "Total operator time",
            "CPU time in operators, without the operators and ranges nested in them.",
        ),
        "peak_memory_bytes": MetricSpec(
            "Peak memory",
            "bytes",
            "lower",
            "The most allocated on one accelerator. Without one, the most that the trace itself allocated on the CPU.",
            key=True,
            revision=2,
        ),
        "gpu_busy_us": _time("GPU busy time", "Time in which at least one kernel, copy or memset ran."),
        "gpu_idle_us": _time(
            "Gaps on the GPU", "Between a GPU's first event and its last, whether in a step or not."
        ),
        "gpu_host_wait_us": _time(
            "Gaps that wait for the CPU", "The gaps before work that was not yet launched.", revision=2
        ),
        "gpu_copy_us": _time("Copies", "The summed durations of copies and memsets."),
        "comm_us": _time("Communication", "The summed durations of all collective kernels.", revision=3),
        "exposed_comm_us": _time(
            "Exposed communication", "Time in collectives with no compute beside them.", revision=3
        ),
        "comm_overlap_percent": MetricSpec(
            "Communication hidden",
            "percent",
            "higher",
            "The share of time in collectives that compute overlaps.",
            revision=3,
        ),
        "pipeline_bubble_percent": MetricSpec(
            "Pipeline bubble",
            "percent",
            "lower",
            "The share of a step in which a stage waits for other stages.",
        ),
        "flops": MetricSpec(
            "FLOPs",
            "flops",
            None,
            "In matmuls, convolutions, attention and recurrent layers, from their shapes.",
            revision=3,
        ),
        "mfu_percent": MetricSpec(
            "MFU",
            "percent",
            "higher",
            "Model FLOPs utilization: a step's FLOPs over its time, as a share of the GPUs' dense peak.",
            key=True,
            revision=2,
        ),
        "bandwidth_percent": MetricSpec(
            "Bandwidth used",
            "percent",
            None,
            "The bytes that a step's operators move, over its pace, as a share of the devices' memory bandwidth.",
            revision=2,
        ),
        "no_cost_rule_percent": MetricSpec(
            "Without a known cost",
            "percent",
            None,
            "The share of GPU time whose FLOPs and bytes are not known.",
            revision=2,
        ),
        "memory_growth_bytes": MetricSpec(
            "Memory growth",
            "bytes",
            "lower",
            "The median rise of allocated memory from one step to the next.",
        ),
        "operators_per_step": _count(
            "Operators a step", "The operator calls that make up a typical step's work."
        ),
        "launches_per_step": _count("Launches a step", "Launches of kernels and graphs in a typical step."),
        "syncs_per_step": _count("Syncs a step", "How often the CPU waits for the GPU in a typical step."),
        "copied_bytes_per_step": MetricSpec(
            "Copied a step", "bytes", None, "Bytes copied to, from and on the GPU in a typical step."
        ),
        "collectives_per_step": _count("Collectives a step", "Collectives in a typical step."),
        "compiled_regions_per_step": _count(
            "Compiled regions a step", "The regions of `torch.compile` that a typical step runs."
        ),
        "gpu_kernels": _count("Kernels", "Kernel launches that ran."),
        "cpu_ops": _count("Operators", "Operator calls, including nested ones."),
        "steps": _count("Steps", "The steps that the trace marks, including those that did no work."),
        "ranks": _count("Ranks", "Ranks that have a trace."),
        "events": _count("Events", "Entries of traceEvents in all files."),
    },
    findings={each.code: each.meaning for each in DIAGNOSES},
    breakdowns=(
        *("device_ops", "kernels", "kinds", "phases", "copies", "collectives", "device", "annotations"),
        *("ops", "op_totals", "modules", "module_totals", "peak_memory"),
    ),
    inputs=discover.input_files,
    collect=lazy("reportgen.collectors.kineto.job:collect"),
    view=lazy("reportgen.views.kineto:view"),
    brief=lazy("reportgen.views.kineto.brief:brief"),
    template="sections/kineto.html",
    has_work=True,
    step_times=("step_pace_us", "step_median_us"),
    overlay=lazy("reportgen.views.kineto.steps:overlay"),
    recognise=sniff.recognise,
    suspect=sniff.is_damaged_trace,
    group_files=discover.group_files,
    cacheable=lambda options: True,
)
