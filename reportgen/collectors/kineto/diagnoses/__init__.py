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
        return list(getattr(import_module(f"{__name__}.{self.module}"), self.name)(evidence))


DIAGNOSES = (
    Diagnosis("ranks", "straggler", "One rank holds up the others."),
    Diagnosis("ranks", "pipeline_bubble", "The stages of a pipeline wait for each other."),
    Diagnosis("ranks", "exposed_communication", "Collectives run with no compute beside them."),
    Diagnosis(
        "ranks",
        "slow_collective",
        "Collectives move far fewer bytes a second than a link between GPUs gives.",
    ),
    Diagnosis("host", "input_stall", "The step waits for its input."),
    Diagnosis("host", "host_sync", "The host waits for the device, which then has no work."),
    Diagnosis("host", "launch_bound", "Runs of tiny kernels finish faster than they are launched."),
    Diagnosis(
        "host", "host_bound", "The device waits for the host, for a reason that no other finding names."
    ),
    Diagnosis("products", "fp32_matmul", "Matmuls run in float32, without tensor cores."),
    Diagnosis("products", "float32_tensors", "Matmuls use TF32, on tensors that could be half as wide."),
    Diagnosis(
        "channels_first",
        "channels_first",
        "Convolutions and batch norms are slowed by the layout of their images.",
    ),
    Diagnosis(
        "recomputation",
        "recomputation",
        "Checkpointing repeats the forward pass, although there is memory to spare.",
    ),
    Diagnosis("no_kv_cache", "no_kv_cache", "Text is generated without a cache of keys and values."),
    Diagnosis("products", "slow_product", "A matmul or convolution is far below its roof."),
    Diagnosis("pageable_copy", "pageable_copy", "Copies go through pageable host memory."),
    Diagnosis(
        "unfused_operators", "unfused_operators", "Runs of memory-bound kernels could each be one kernel."
    ),
    Diagnosis(
        "unfused_attention",
        "unfused_attention",
        "Attention is written out by hand, or falls back to the math path.",
    ),
    Diagnosis(
        "casts_and_copies", "casts_and_copies", "Casts and layout copies are a large share of the work."
    ),
    Diagnosis("optimizer", "per_tensor_optimizer", "The optimiser launches kernels for each tensor."),
    Diagnosis("optimizer", "unfused_optimizer", "The optimiser passes over the parameters many times."),
    Diagnosis(
        "warm_up", "warm_up", "First calls, which load kernels and make plans, take much of the trace."
    ),
    Diagnosis("outlier_step", "outlier_step", "One step takes far longer than the others."),
    Diagnosis("compiling", "recompile", "`torch.compile` compiles again, or has fallen back to eager mode."),
    Diagnosis("memory_growth", "memory_growth", "Allocated memory grows with every step."),
    Diagnosis("compiling", "graph_break", "A compiled function is split into several graphs."),
    Diagnosis("files", "unreadable", "One of several files could not be read."),
    Diagnosis("recording", "no_work", "A trace holds no operator and no kernel."),
    Diagnosis("recording", "truncated", "A trace breaks off, so its totals are too low."),
    Diagnosis(
        "recording",
        "damaged",
        "Some events could not be read or have no valid time, or two processes wrote one file.",
    ),
    Diagnosis(
        "recording",
        "capture_mismatch",
        "The graph capture does not line up with the trace that replays the graph.",
    ),
    Diagnosis("recording", "unseen_work", "The host waits for device work that is not in the trace."),
    Diagnosis("recording", "heavy_capture", "What the profiler recorded is likely to distort the times."),
    Diagnosis("recording", "missing_kernels", "Some launches have no kernel, so device time is too low."),
    Diagnosis("recording", "impossible_duration", "An event claims a duration that later events contradict."),
    Diagnosis("recording", "clock_skew", "Kernels start before their launch, so the two clocks disagree."),
    Diagnosis("recording", "mixed_processes", "One file holds several processes that cannot be told apart."),
    Diagnosis("recording", "unread_events", "Some events have no category that reportgen knows."),
    Diagnosis("recording", "repaired", "A trace was not valid and was repaired."),
    Diagnosis("files", "duplicate_rank", "A second trace of the same rank and steps was left out."),
    Diagnosis("files", "joined", "Several cycles or stages of one rank were added up."),
    Diagnosis("files", "missing_ranks", "The job has more ranks than there are traces."),
    Diagnosis("files", "mixed_jobs", "The traces name different world sizes."),
    Diagnosis("files", "not_in_trace", "An option names a step, rank, range or kernel that the traces lack."),
    Diagnosis("files", "left_out", "A file is no rank of the job: a front end, or a merged copy."),
)
