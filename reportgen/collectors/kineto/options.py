"""The options of a `kineto` section."""

from typing import Annotated, Literal

from msgspec import Meta

from reportgen.options import Options, Paths

MOST_DRAWN_RANKS = 4
_Number = Annotated[int, Meta(ge=0)]


class KinetoOptions(Options, frozen=True):
    path: Paths
    steps: Annotated[
        tuple[_Number, ...],
        Meta(description="The steps that the timeline shows, by the N of ProfilerStep#N. Totals cover all."),
    ] = ()
    ranks: Annotated[
        tuple[_Number, ...],
        Meta(
            max_length=MOST_DRAWN_RANKS,
            description="The ranks that get a timeline; by default the first and the straggler. Totals cover all.",
        ),
    ] = ()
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

    def __post_init__(self) -> None:
        if self.scheduler and self.executor != "dask":
            raise ValueError("scheduler is for a Dask cluster; add `executor: dask`")
