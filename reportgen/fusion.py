"""Operator fusion from Python: partition a live model and look at the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from reportgen.collectors.fusion.analyse import Analysis
from reportgen.collectors.fusion.collect import require_torch
from reportgen.collectors.fusion.facts import (
    Balance,
    FusionFacts,
    Memory,
    Mode,
    Operator,
    Strategy,
    Subgraph,
    Totals,
)
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.config import config_from_mapping
from reportgen.errors import UsageError
from reportgen.views.fusion import terminal, words
from reportgen.views.fusion.dot import dot_text
from reportgen.views.fusion.screen import standard_output

__all__ = ["Partition", "partition"]

_NARROWEST = 80
_CONFIG_ONLY = {"collector", "id", "args", "inputs", "measure", "measured_from", "inductor"}


@dataclass(frozen=True, repr=False)
class Partition:
    """The methods return plain text. Their `ascii` defaults to what standard output can show."""

    facts: FusionFacts

    @property
    def operators(self) -> Sequence[Operator]:
        return self.facts.graph.operators

    @property
    def subgraphs(self) -> Sequence[Subgraph]:
        """Each gives its operators as positions in `operators`."""
        return self.facts.subgraphs

    @property
    def totals(self) -> Totals:
        return self.facts.totals

    @property
    def balance(self) -> Balance:
        return self.facts.balance

    @property
    def memory(self) -> Memory | None:
        """None when a size depends on the data."""
        return self.facts.memory

    def analyze_memory(self, *, ascii: bool | None = None) -> str:
        """`memory` as text: the peak, what is alive then, and what checkpointing would gain."""
        return terminal.memory_text(self.facts, standard_output(ascii, _NARROWEST))

    def visualize_partitioning(self, max_nodes: int | None = None, *, ascii: bool | None = None) -> str:
        """The FX graph beside its subgraphs."""
        return terminal.partition_text(self.facts, standard_output(ascii, _NARROWEST), _checked(max_nodes))

    def compare_visual(self, max_nodes: int | None = None, *, ascii: bool | None = None) -> str:
        """FX, unfused and fused in three columns."""
        return terminal.columns_text(self.facts, standard_output(ascii, _NARROWEST), _checked(max_nodes))

    def compare(self, *, ascii: bool | None = None) -> str:
        """The totals of each strategy."""
        return terminal.strategies_text(self.facts, standard_output(ascii, _NARROWEST))

    def analyze_balance(self, *, ascii: bool | None = None) -> str:
        """`balance` as text: sizes, patterns and missed fusions."""
        return terminal.balance_text(self.facts, standard_output(ascii, _NARROWEST))

    def to_dot(self) -> str:
        return dot_text(self.facts)

    def __repr__(self) -> str:
        return f"<Partition: {words.headline(self.facts).replace('`', '')}>"


def partition(
    model: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    strategy: Strategy = "fusion",
    hardware: str | Mapping[str, Any] | None = None,
    split_after: Sequence[str] = (),
    fuse: Sequence[Sequence[str]] = (),
    mode: Mode = "eval",
    **options: Any,
) -> Partition:
    """Partitions `model(*inputs, **kwargs)` without changing the model or its weights.

    `model` is an `nn.Module`, an `fx.GraphModule`, its `Graph`, or an `ExportedProgram`. A graph that carries
    its shapes needs no inputs. The other arguments are the keys of a config, such as `mode="train"`,
    `optimizer="adamw"` or `hardware={"peak": "40 TFLOP/s", "bandwidth": "1 TB/s"}`. Raises `ReportgenError`.
    """
    if unusable := sorted(options.keys() & _CONFIG_ONLY):
        raise UsageError(f"partition does not take `{unusable[0]}`; use it in a config")
    options |= {
        "strategy": strategy,
        "hardware": hardware,
        "split_after": split_after,
        "fuse": fuse,
        "mode": mode,
    }
    checked = checked_options({"model": "live", **options})
    require_torch("partitioning a model needs")
    from reportgen.collectors.fusion.capture.live import trace_live_model

    analysis = Analysis(type(model).__name__, trace_live_model(model, inputs, kwargs or {}, checked), checked)
    return Partition(analysis.facts(checked.strategy))


def checked_options(keys: Mapping[str, Any]) -> FusionOptions:
    """Reads the keys of a fusion section as a config would, with the same units and the same messages."""
    config = config_from_mapping({"sections": [{"collector": "fusion", **keys}]}, Path())
    return cast(FusionOptions, config.sections[0].options)


def _checked(max_nodes: int | None) -> int | None:
    if max_nodes is not None and max_nodes < 1:
        raise ValueError(f"max_nodes is at least 1, or None for all, not {max_nodes}")
    return max_nodes
