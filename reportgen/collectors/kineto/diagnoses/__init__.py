"""The list of diagnoses. It loads none of them, so that a config can be checked quickly."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom
    from reportgen.collectors.kineto.tables.table import Table


class Diagnosis(NamedTuple):
    module: str
    name: str
    """Of its function in that module, and of its finding."""
    meaning: str

    @property
    def code(self) -> str:
        return f"kineto.{self.name}"

    @property
    def tables(self) -> "Sequence[Table[Any]]":
        """What its module needs from each rank beyond the common tables."""
        return getattr(import_module(f"{__name__}.{self.module}"), "TABLES", ())

    def detect(self, evidence: "Evidence") -> "list[Symptom]":
        find = getattr(import_module(f"{__name__}.{self.module}"), self.name)
        return [symptom._replace(name=self.name) for symptom in find(evidence)]


DIAGNOSES = (
    Diagnosis("ranks", "straggler", "A rank is at least a tenth of a step late, and holds up the others."),
    Diagnosis("ranks", "pipeline_bubble", "The stages of a pipeline wait for each other."),
    Diagnosis("ranks", "exposed_communication",
        "Collectives run with no compute beside them, apart from a straggler or a bubble."),
    Diagnosis("ranks", "slow_collective",
        "No collective of 1 MiB or more sends 5 GB/s. A late rank without a trace looks the same."),
    Diagnosis("host", "input_stall",
        "The step waits in a `DataLoader`, or in a range like `load_batch`, `next_batch` or `data_loading`."),
    Diagnosis("host", "host_sync", "The CPU blocks in a sync, a free or a copy, and the GPU then runs out of work."),
    Diagnosis("host", "launch_bound",
        "Ten or more kernels in a row, each under 20 µs, finish faster than they are launched."),
    Diagnosis("host", "host_bound",
        "The GPU waits for the CPU for 15% of the time, for a reason that no other finding names."),
    Diagnosis("products", "fp32_matmul", "Matmuls run in float32, on a GPU whose tensor cores would be faster."),
    Diagnosis("products", "float32_tensors", "Matmuls use TF32, on tensors that could be half as wide."),
    Diagnosis("channels_first", "channels_first",
        "Convolutions and batch norms are slowed by the layout of their images."),
    Diagnosis("repeated_work", "recomputation",
        "Checkpointing repeats the forward pass, although there is memory to spare."),
    Diagnosis("repeated_work", "no_kv_cache",
        "Warning. Each pass of `generate()` is one token longer than the one before."),
    Diagnosis("products", "slow_product",
        "A matmul or convolution is under a fifth of its roofline, or under a third with too few tiles or a bad "
        "layout, or has an unaligned size."),
    Diagnosis("pageable_copy", "pageable_copy", "Copies go through pageable CPU memory."),
    Diagnosis("unfused_operators", "unfused_operators", "Runs of memory-bound kernels could each be one kernel."),
    Diagnosis("unfused_attention", "unfused_attention",
        "Attention is written out by hand, or falls back to the math path."),
    Diagnosis("casts_and_copies", "casts_and_copies", "Casts and layout copies are a large share of the work."),
    Diagnosis("optimizer", "per_tensor_optimizer", "The optimizer launches kernels for each tensor."),
    Diagnosis("optimizer", "unfused_optimizer", "The optimizer passes over the parameters many times."),
    Diagnosis("warm_up", "warm_up",
        "Warning. First calls take 30% of a step or of the trace. A note if a part is warm."),
    Diagnosis("outlier_step", "outlier_step",
        "A step takes 1.5 times the median of its kind, and 2 ms and five deviations more. A note if it is the "
        "first, or if no step was so slow without the profiler."),
    Diagnosis("compiling", "recompile", "Warning. `torch.compile` compiles again, or has fallen back to eager mode."),
    Diagnosis("memory_growth", "memory_growth",
        "Warning. Memory rises in three of four steps, by 64 KiB or 1%. A note where a KV cache explains it."),
    Diagnosis("compiling", "graph_break", "Note. A compiled function is split into several graphs."),
    Diagnosis("recording", "unreadable",
        "Error. One of several files could not be read, or is packed with zstd, xz or the like."),
    Diagnosis("recording", "no_work",
        "Error. A trace has no operator and no kernel, as when the work ran on another thread."),
    Diagnosis("recording", "truncated",
        "Error. A trace breaks off. Every whole event counts, but totals are too low."),
    Diagnosis("recording", "damaged",
        "Error. Events are unreadable or have no valid time, or two processes wrote one file. Those are left out."),
    Diagnosis("recording", "capture_mismatch",
        "Warning. `graph_capture` does not line up with the trace that replays the graph."),
    Diagnosis("recording", "unseen_work", "Note. The CPU waits for GPU work that is not in the trace."),
    Diagnosis("recording", "heavy_capture", "Note. Counters or Python stacks are likely to lengthen the times."),
    Diagnosis("recording", "missing_kernels",
        "Note. Launches have no kernel. From 5% it is a warning, and idle time is not diagnosed."),
    Diagnosis("recording", "impossible_duration",
        "Warning. An event outlasts later ones on its stream, or the trace, and is cut short."),
    Diagnosis("recording", "clock_skew",
        "Warning. Kernels start over 20 µs before their launch, and are moved later. A note for one or two."),
    Diagnosis("recording", "mixed_processes",
        "Warning. One file holds processes that cannot be told apart, so kernels may get the wrong operator."),
    Diagnosis("recording", "unread_events",
        "Note. Events of an unknown category count in no figure. A warning from 5%."),
    Diagnosis("recording", "repaired",
        "Warning. A trace was not valid JSON, as with unescaped Windows paths, and was repaired."),
    Diagnosis("recording", "duplicate_rank", "Error. A second trace of the same rank and steps was left out."),
    Diagnosis("recording", "joined",
        "Note. Several traces of one rank were added up. A warning if their names show no cycles."),
    Diagnosis("recording", "missing_ranks",
        "Warning. The job has more ranks than traces. An error under `expect_ranks`."),
    Diagnosis("recording", "mixed_jobs", "Warning. The traces name different world sizes."),
    Diagnosis("recording", "not_in_trace",
        "Warning. An option names a step, rank, range or kernel that the traces lack."),
    Diagnosis("recording", "left_out", "Note. A file is no rank of the job: a front end, or a merged copy."),
)  # fmt: skip
