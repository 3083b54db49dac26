"""The options of a `kineto` section."""

from typing import Annotated, Literal

from msgspec import Meta, field

from reportgen.options import Options, Paths, quantity
from reportgen.roofline.declared import OwnCost
from reportgen.roofline.hardware import OwnHardware, PresetName

MOST_DRAWN_RANKS = 4
_Number = Annotated[int, Meta(ge=0)]


class KinetoOptions(Options, frozen=True):
    path: Paths
    steps: Annotated[
        tuple[_Number, ...],
        Meta(description="The numbers of the steps that the timeline shows. Totals cover all steps."),
    ] = ()
    ranks: Annotated[
        tuple[_Number, ...],
        Meta(
            max_length=MOST_DRAWN_RANKS,
            description="The ranks that get a timeline; by default the first and the straggler. Totals cover all.",
        ),
    ] = ()
    step_range: Annotated[
        str,
        Meta(
            description="The name of the range that marks one step; `*` matches any text. By default "
            "ProfilerStep#N, the ranges of vLLM or SGLang, or else a range that repeats."
        ),
    ] = ""
    collectives: Annotated[
        tuple[Annotated[str, Meta(min_length=1)], ...],
        Meta(
            description="More kernels that count as communication. Give a part of the kernel's name, or of "
            "the operator that launches it."
        ),
    ] = ()
    hardware: Annotated[
        PresetName | OwnHardware | None,
        Meta(description="A preset or your own peaks. By default the device is recognised from the trace."),
    ] = None
    costs: Annotated[
        dict[str, OwnCost],
        Meta(description="The arithmetic of custom operators, by name, such as `mylib::scan`."),
    ] = field(default_factory=dict)
    graph_capture: Annotated[
        tuple[str, ...],
        Meta(
            description="The trace of a CUDA graph's capture, which gives the replayed kernels their operators, "
            "shapes and modules. A file, folder or glob, or a list of them."
        ),
    ] = ()
    unprofiled_step: Annotated[
        Annotated[float, quantity("us"), Meta(gt=0, le=1e12)] | None,
        Meta(
            description="How long a step takes without the profiler, such as `22.6 ms`. `record` and `profile` "
            "measure it themselves."
        ),
    ] = None
    expect_ranks: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="How many ranks there must be. Fewer is an error."),
    ] = None
    executor: Annotated[
        Literal["local", "dask"], Meta(description="What reads the ranks: local processes or a Dask cluster.")
    ] = "local"
    scheduler: Annotated[
        str,
        Meta(description="A Dask scheduler's address. Without one, `executor: dask` starts a local cluster."),
    ] = ""
    worker_timeout: Annotated[
        float,
        quantity("s"),
        Meta(
            gt=0,
            description="How long a Dask cluster may have no worker: seconds, or a time such as `10 min`.",
        ),
    ] = 60

    def __post_init__(self) -> None:
        if self.scheduler and self.executor != "dask":
            raise ValueError("scheduler is for a Dask cluster; add `executor: dask`")
