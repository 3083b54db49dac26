"""The options of a `metrics` section."""

from typing import Annotated, Literal

from msgspec import Meta

from reportgen.core.text import matches
from reportgen.options import Options, Paths

Take = Literal["last", "best", "mean", "median", "min", "max"]
DecimalMark = Literal["point", "comma"]


class MetricRule(Options, frozen=True):
    name: Annotated[str, Meta(min_length=1, description="A number's name in the file; * matches anything.")]
    unit: Annotated[
        Annotated[str, Meta(max_length=20)] | None,
        Meta(description="The unit of the file's values, such as ms, bytes, percent or tokens/s."),
    ] = None
    better: Annotated[
        Literal["lower", "higher", "neither"] | None,
        Meta(description="Which direction is good. By default it follows from words such as loss or acc."),
    ] = None
    take: Annotated[
        Take | None,
        Meta(description="Which value counts. By default the last of a curve, and the mean of repeats."),
    ] = None
    label: Annotated[str | None, Meta(description="What the report calls it. By default its name.")] = None
    key: Annotated[bool | None, Meta(description="Show it among the key metrics at the top.")] = None

    def __post_init__(self) -> None:
        if self.label and "*" in self.name:
            raise ValueError("a label is for one number, but this name has a *; remove one of the two")
        if self.take == "best" and self.better == "neither":
            raise ValueError("`take: best` needs a direction; write `better: lower` or `better: higher`")


class MetricsOptions(Options, frozen=True):
    path: Paths
    metrics: Annotated[
        tuple[MetricRule, ...],
        Meta(description="Units and directions. For each key, the first matching entry that sets it wins."),
    ] = ()
    include: Annotated[
        tuple[str, ...], Meta(description="Keep only the numbers with these names; * matches anything.")
    ] = ()
    exclude: Annotated[tuple[str, ...], Meta(description="Leave out the numbers with these names.")] = ()
    step: Annotated[
        str | None,
        Meta(description="The column that orders the rows. By default step, iteration, epoch or the like."),
    ] = None
    by: Annotated[
        tuple[str, ...] | None,
        Meta(description="The columns whose values go into the names. By default those that hold text."),
    ] = None
    repeats: Annotated[
        bool, Meta(description="The files are repeats of one measurement, such as one for each seed.")
    ] = False
    decimal: Annotated[
        DecimalMark | None, Meta(description="The decimal mark of a CSV file, if the file does not show it.")
    ] = None

    def wants(self, name: str) -> bool:
        is_included = not self.include or any(matches(pattern, name) for pattern in self.include)
        return is_included and not any(matches(pattern, name) for pattern in self.exclude)
